//! What a server's error means for us. The code decides, never the words. Pure.

use mysql_async::ServerError;

use super::Address;
pub(super) use crate::db::rowwise::failure::{Answered, Failure};
use crate::db::rowwise::failure::{Cause, Reply};
use crate::error::{Kind, root_cause};

const DEADLOCK: u16 = 1213;
/// Under MariaDB's `innodb_snapshot_isolation`, it ends the transaction.
const CHANGED_SINCE_READ: u16 = 1020;
/// The class of states in which the server has rolled the transaction back.
const ROLLED_BACK: &str = "40";
const DENIED: [u16; 5] = [1044, 1142, 1143, 1227, 1370];

pub(super) fn from_driver(address: &Address, error: mysql_async::Error) -> Failure {
    let server = address.server();
    match error {
        mysql_async::Error::Server(refusal) => {
            let (kind, remedy) = classify(&refusal);
            let reply = Reply {
                number: refusal.code.into(),
                words: without_value(&refusal),
                cause: cause(&refusal),
            };
            Failure::refused(&server, kind, remedy, reply)
        }
        mysql_async::Error::Driver(mysql_async::DriverError::StmtParamsMismatch { .. }) => {
            Kind::Config
                .error("the SQL has a parameter; write its value in its place")
                .into()
        }
        _ => Failure::lost(&server, root_cause(&error)),
    }
}

fn cause(refusal: &ServerError) -> Cause {
    match refusal.code {
        code if DENIED.contains(&code) => Cause::Denied,
        // A database, a table or a function.
        1049 | 1146 | 1305 => Cause::Missing,
        DEADLOCK | CHANGED_SINCE_READ => Cause::RolledBack,
        _ if refusal.state.starts_with(ROLLED_BACK) => Cause::RolledBack,
        1062 | 1586 => Cause::UniqueValue,
        1216 | 1217 | 1451 | 1452 => Cause::ForeignKey,
        _ => Cause::Other,
    }
}

/// What happens next, and the remedy.
fn classify(refusal: &ServerError) -> (Kind, &'static str) {
    match refusal.code {
        1205 | DEADLOCK | 3572 => (
            Kind::Conflict,
            "another session holds a lock, and we give way until it is done",
        ),
        CHANGED_SINCE_READ | 1412 | 1615 => (
            Kind::Conflict,
            "a table changed while it was being read, and the read is tried again",
        ),
        1317 | 1969 | 3024 => (
            Kind::Conflict,
            "if this keeps happening, raise the user's limit on a statement's time",
        ),
        1290 | 1836 => (
            Kind::Database,
            "we must write to it; unless a failover is under way, connect to the primary",
        ),
        1792 => (Kind::Fatal, "a `query` may not write"),
        1419 => (
            Kind::Fatal,
            "use an account with SUPER, or set log_bin_trust_function_creators",
        ),
        1153 | 1301 => (Kind::Fatal, "raise the server's max_allowed_packet"),
        1356 | 1449 => (Kind::Config, "correct the view, or its definer"),
        code if DENIED.contains(&code) => {
            (Kind::Fatal, "GRANT the privilege to the user in the URL")
        }
        1021 | 1030 | 1037 | 1038 | 1040 | 1041 | 1114 | 1180 | 1203 | 1226 | 1461 | 1927
        | 4031 => (Kind::Database, "check the server"),
        // A client's errors that a proxy passes on, a group's refusal of a commit, and ProxySQL's.
        2000..=2999 | 3100 | 9000..=9999 => (
            Kind::Database,
            "check the server, and any proxy in front of it",
        ),
        _ if refusal.state.starts_with(ROLLED_BACK) => (
            Kind::Conflict,
            "the transaction lost to another, and is tried again",
        ),
        _ if refusal.state.starts_with("08") => (Kind::Database, "check the server"),
        _ if refusal.state.starts_with("42") => {
            (Kind::Config, "correct the configuration, or the database")
        }
        _ => (Kind::Fatal, "correct the data or the configuration"),
    }
}

/// The server quotes a value that it refuses, and that may be one of an excluded or hashed column.
fn without_value(refusal: &ServerError) -> String {
    const QUOTES_A_VALUE: [u16; 9] = [1062, 1292, 1300, 1366, 1367, 1411, 1525, 1586, 3854];
    match refusal.message.split_once('\'') {
        Some((before, rest)) if QUOTES_A_VALUE.contains(&refusal.code) => {
            let after = rest.rfind("' for ").map_or("", |end| &rest[end + 1..]);
            format!("{before}'…'{after}")
        }
        _ => refusal.message.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::WriteError;

    fn sent(code: u16, message: &str, state: &str) -> ServerError {
        ServerError {
            code,
            message: message.into(),
            state: state.into(),
        }
    }

    #[test]
    fn what_a_cluster_or_a_proxy_refuses_is_tried_again_in_a_new_transaction() {
        let address = Address::parse("mysql://reader@db/shop", None).unwrap();
        for (code, state, kind) in [
            (3101, "40000", Kind::Conflict),
            (1020, "HY000", Kind::Conflict),
            (3100, "HY000", Kind::Database),
            (2013, "HY000", Kind::Database),
            (9001, "HY000", Kind::Database),
        ] {
            let failure = from_driver(&address, mysql_async::Error::Server(sent(code, "", state)));
            assert_eq!(
                (failure.error.kind, failure.spares_transaction()),
                (kind, false),
                "{code}"
            );
            assert!(
                matches!(WriteError::from(failure), WriteError::Failed(_)),
                "{code} is not about a row"
            );
        }
    }

    #[test]
    fn a_message_keeps_its_object_and_loses_its_value() {
        for (code, message, shown) in [
            (
                1062,
                "Duplicate entry 'it' for me' for key 'code'",
                "Duplicate entry '…' for key 'code'",
            ),
            (
                1292,
                "Truncated incorrect DOUBLE value: 'secret'",
                "Truncated incorrect DOUBLE value: '…'",
            ),
            (
                1048,
                "Column 'name' cannot be null",
                "Column 'name' cannot be null",
            ),
        ] {
            assert_eq!(without_value(&sent(code, message, "")), shown);
        }
    }
}
