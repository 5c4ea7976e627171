//! What a server's error means for us. The number decides, never the words. Pure.

use mssql_tds::error::{Error as DriverError, SqlErrorInfo};

use super::Address;
pub(super) use crate::db::rowwise::failure::{Answered, Failure};
use crate::db::rowwise::failure::{Cause, Reply};
use crate::error::Kind;

const DENIED: [u32; 9] = [229, 230, 262, 297, 300, 916, 1088, 15151, 15247];
const SYNTAX: i32 = 15;
/// From this severity on, the fault is the server's own.
const OUT_OF_RESOURCES: i32 = 17;

pub(super) fn from_driver(address: &Address, error: DriverError) -> Failure {
    let server = address.server();
    match &error {
        DriverError::SqlServerError { diagnostics } if !diagnostics.errors.is_empty() => {
            // The server may first say what became of the statement, and only then why.
            let mut errors = diagnostics.errors.iter();
            let gravest = errors.find(|error| classify(error).0 == Kind::Database);
            let refusal = gravest.unwrap_or(&diagnostics.errors[0]);
            let (kind, remedy) = classify(refusal);
            let number = refusal.number;
            let words = without_value(number, &refusal.message)
                .trim_end_matches('.')
                .to_owned();
            let reply = Reply {
                number,
                words,
                cause: cause(number),
            };
            Failure::refused(&server, kind, remedy, reply)
        }
        DriverError::UnimplementedFeature { .. }
        | DriverError::TypeConversionError(_)
        | DriverError::UnsupportedEncoding { .. } => {
            let remedy = "cast it in a `query`, or exclude it";
            let message = format!("{server} sent a value that cannot be read: {error}; {remedy}");
            Kind::Fatal.error(message).into()
        }
        _ => Failure::lost(&server, error),
    }
}

/// For an error that killed the connection. Whatever the server said, a new one may fare better.
pub(super) fn from_dead_connection(address: &Address, error: DriverError) -> Failure {
    let failure = from_driver(address, error);
    let Some(reply) = &failure.reply else {
        return failure;
    };
    let message = format!("{} ended the connection: {}", address.server(), reply.words);
    Kind::Database.error(message).into()
}

fn cause(number: u32) -> Cause {
    match number {
        _ if DENIED.contains(&number) => Cause::Denied,
        208 => Cause::Missing,
        2601 | 2627 => Cause::UniqueValue,
        // A CHECK constraint has this number too, and is then still in the way when the cycle ends.
        547 => Cause::ForeignKey,
        // Babelfish's number for every error that it has no counterpart for.
        33_557_097 => Cause::Unnumbered,
        _ => Cause::Other,
    }
}

/// What happens next, and the remedy.
fn classify(refusal: &SqlErrorInfo) -> (Kind, &'static str) {
    match refusal.number {
        // A view or a query can reach another database than the URL's.
        3952 => (
            Kind::Fatal,
            "on the database named, run ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON",
        ),
        605 if refusal.class < OUT_OF_RESOURCES => (
            Kind::Conflict,
            "pages moved under a read without locks, and it is tried again",
        ),
        41301 | 41302 | 41305 | 41325 | 41839 => (
            Kind::Conflict,
            "another transaction wrote the same memory-optimized rows, and ours is tried again",
        ),
        1205 | 1222 | 3960 => (
            Kind::Conflict,
            "another session holds a lock, and we give way until it is done",
        ),
        539 | 601 | 2801 | 3961 => (
            Kind::Conflict,
            "a table changed while it was being read, and the read is tried again",
        ),
        3958 | 3966 => (
            Kind::Conflict,
            "if this keeps happening, give the server's version store more room",
        ),
        3941 | 3947..=3950 | 3953 | 3956 | 3957 => (
            Kind::Conflict,
            "the snapshot is lost, and the read is tried again",
        ),
        3906 => (
            Kind::Database,
            "we must write to it; unless a failover is under way, connect to the primary",
        ),
        number if DENIED.contains(&number) => {
            (Kind::Fatal, "GRANT the permission to the user in the URL")
        }
        number if is_unavailable(number) || refusal.class >= OUT_OF_RESOURCES => {
            (Kind::Database, "check the server")
        }
        207..=209 | 4104 | 4121 | 4413 | 8120 | 8155 | 8156 | 9820 => {
            (Kind::Config, "correct the configuration, or the database")
        }
        _ if refusal.class == SYNTAX => {
            (Kind::Config, "correct the configuration, or the database")
        }
        _ => (Kind::Fatal, "correct the data or the configuration"),
    }
}

/// A server that stops; a database in recovery, offline, or changing its role; and Azure's limits.
fn is_unavailable(number: u32) -> bool {
    matches!(number, 904 | 913 | 921 | 922 | 924 | 926 | 927 | 941)
        || matches!(number, 942 | 945 | 947 | 952..=956 | 976..=979 | 982 | 983)
        || matches!(number, 988 | 1219 | 3635 | 3940 | 3971 | 3980 | 6005)
        || matches!(number, 10922 | 10928 | 10929 | 10936 | 40143 | 40197)
        || matches!(number, 40501 | 40540 | 40549..=40553 | 40613)
        || matches!(number, 49918..=49920)
}

/// The server quotes a value that it refuses, and that may be one of an excluded or hashed column.
fn without_value(number: u32, message: &str) -> &str {
    const QUOTES_A_VALUE: [u32; 9] = [220, 232, 244, 245, 248, 1505, 2601, 2627, 2628];
    let starts = [
        " The duplicate key",
        " Truncated value",
        " value '",
        ", value =",
    ];
    let start = starts.iter().filter_map(|start| message.find(start)).min();
    match start {
        Some(start) if QUOTES_A_VALUE.contains(&number) => &message[..start],
        _ => message,
    }
}

#[cfg(test)]
mod tests {
    use mssql_tds::error::SqlServerDiagnostics;

    use super::*;
    use crate::error::Error;

    fn sent(errors: &[(u32, i32, &str)]) -> (Address, DriverError) {
        let refusal = |&(number, class, message): &(u32, i32, &str)| SqlErrorInfo {
            message: message.to_owned(),
            state: 1,
            class,
            number,
            server_name: None,
            proc_name: None,
            line_number: None,
        };
        let diagnostics = SqlServerDiagnostics {
            errors: errors.iter().map(refusal).collect(),
            info_messages: vec![],
        };
        let address = Address::parse("sqlserver://me@db/shop", None).unwrap();
        (address, DriverError::SqlServerError { diagnostics })
    }

    fn error(number: u32, class: i32, message: &str) -> Error {
        let (address, cause) = sent(&[(number, class, message)]);
        from_driver(&address, cause).error
    }

    #[test]
    fn what_passes_by_itself_is_retried() {
        for number in [
            904, 913, 924, 926, 941, 945, 947, 1219, 3635, 3940, 3971, 3980, 6005, 10922, 10936,
            40540, 40553,
        ] {
            assert_eq!(error(number, 16, "").kind, Kind::Database, "{number}");
        }
        assert_eq!(
            [41301, 41302, 41305, 41325, 41839].map(|number| error(number, 16, "").kind),
            [Kind::Conflict; 5]
        );
        assert_eq!(
            [12, 21].map(|class| error(605, class, "").kind),
            [Kind::Conflict, Kind::Database]
        );
    }

    #[test]
    fn a_grave_error_anywhere_or_a_dead_connection_is_the_servers_fault() {
        let statement = (50_000, 16, "cancelled");
        assert_eq!(
            error(statement.0, statement.1, statement.2).kind,
            Kind::Fatal
        );

        let (address, cause) = sent(&[statement, (596, 21, "killed")]);
        assert_eq!(from_driver(&address, cause).error.kind, Kind::Database);

        let (address, cause) = sent(&[statement]);
        let last = from_dead_connection(&address, cause);
        assert_eq!(
            (last.error.kind, last.is_the_servers()),
            (Kind::Database, false)
        );
    }

    #[test]
    fn a_message_keeps_its_object_and_loses_its_value() {
        for (number, message) in [
            (
                2627,
                "Violation of constraint 'code'. The duplicate key value is (hush).",
            ),
            (
                2628,
                "Data would be truncated in column 'code'. Truncated value: 'hush'.",
            ),
            (
                245,
                "Converting 'code' failed for the varchar value 'hush' to data type int.",
            ),
        ] {
            let shown = error(number, 16, message).to_string();
            assert!(
                shown.contains("'code'") && !shown.contains("hush"),
                "{shown}"
            );
        }
    }

    #[test]
    fn a_change_to_a_table_is_retried_and_snapshots_that_are_off_are_not() {
        assert_eq!(error(3961, 16, "").kind, Kind::Conflict);
        let off = error(
            3952,
            16,
            "Snapshot isolation is not allowed in database 'archive'.",
        );
        assert_eq!(off.kind, Kind::Fatal);
        assert!(
            off.message.contains("'archive'; on the database named")
                && !off.message.contains("[shop]")
        );
    }
}
