//! What a server's error means for us. The number decides, never the words. Pure.

use std::ops::RangeInclusive;

use mssql_tds::error::{Error as DriverError, SqlErrorInfo};

use super::Address;
use super::quote::identifier;
use crate::db::rowwise::write::refusal::Setback;
use crate::error::{Error, Kind};
use crate::target::{Obstacle, Refusal};

/// An error, with its number and words if it was the server's.
#[derive(Debug, Clone)]
pub(super) struct Failure {
    pub(super) error: Error,
    refusal: Option<(u32, String)>,
}

pub(super) type Attempt<T = ()> = Result<T, Failure>;

const DENIED: [u32; 9] = [229, 230, 262, 297, 300, 916, 1088, 15151, 15247];
/// A database in recovery, offline, or changing its role; and Azure's limits.
const UNAVAILABLE: [RangeInclusive<u32>; 13] = [
    921..=922,
    927..=927,
    942..=942,
    952..=956,
    976..=979,
    982..=983,
    988..=988,
    10928..=10929,
    40197..=40197,
    40501..=40501,
    40549..=40552,
    40613..=40613,
    49918..=49920,
];
/// Babelfish's number for every error that it has no counterpart for, a lock's timeout among them.
const UNNUMBERED: u32 = 33_557_097;
const SYNTAX: i32 = 15;
/// From this severity on, the fault is the server's own.
const OUT_OF_RESOURCES: i32 = 17;

impl Failure {
    pub(super) fn new(address: &Address, cause: DriverError) -> Self {
        let server = address.server();
        match &cause {
            DriverError::SqlServerError { diagnostics } if !diagnostics.errors.is_empty() => {
                let refusal = &diagnostics.errors[0];
                let (kind, remedy) = classify(refusal, &address.login.database);
                let words = without_value(refusal.number, &refusal.message).trim_end_matches('.');
                let error = kind.error(format!("{server}: {words}; {remedy}"));
                Self { error, refusal: Some((refusal.number, words.to_owned())) }
            }
            DriverError::UnimplementedFeature { .. }
            | DriverError::TypeConversionError(_)
            | DriverError::UnsupportedEncoding { .. } => Kind::Fatal
                .error(format!(
                    "{server} sent a value that cannot be read: {cause}; cast it in a `query`, or exclude it"
                ))
                .into(),
            _ => Kind::Database.error(format!("lost the connection to {server}: {cause}")).into(),
        }
    }

    pub(super) fn may_be_of_a_lock(&self) -> bool {
        self.error.kind == Kind::Conflict || self.refusal.as_ref().is_some_and(|(number, _)| *number == UNNUMBERED)
    }

    pub(super) fn is_the_servers(&self) -> bool {
        self.refusal.is_some()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, refusal: None }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl From<Failure> for Setback {
    fn from(Failure { error, refusal }: Failure) -> Self {
        let is_about_the_row = |(number, _): &(u32, String)| error.kind == Kind::Fatal && !DENIED.contains(number);
        let Some((number, words)) = refusal.filter(is_about_the_row) else { return Self::Failed(error) };
        let (obstacle, remedy) = match number {
            2601 | 2627 => (
                Obstacle::Collision,
                Some("if the values differ only in case or accents, give the column a binary collation"),
            ),
            // A CHECK constraint has this number too, and is then still in the way when the cycle ends.
            547 => (Obstacle::Reference, None),
            _ => (Obstacle::Permanent, None),
        };
        Self::Refused(Refusal { obstacle, remedy: remedy.map(str::to_owned), ..Refusal::because(words) })
    }
}

pub(super) fn allow_snapshots(database: &str) -> String {
    format!("run ALTER DATABASE {} SET ALLOW_SNAPSHOT_ISOLATION ON", identifier(database))
}

/// What happens next, and the remedy.
fn classify(refusal: &SqlErrorInfo, database: &str) -> (Kind, String) {
    let (kind, remedy) = match refusal.number {
        3952 => return (Kind::Fatal, allow_snapshots(database)),
        1205 | 1222 | 3960 => (Kind::Conflict, "another session holds a lock, and we give way until it is done"),
        539 | 601 | 2801 | 3961 => {
            (Kind::Conflict, "a table changed while it was being read, and the read is tried again")
        }
        3958 | 3966 => (Kind::Conflict, "if this keeps happening, give the server's version store more room"),
        3941 | 3947..=3950 | 3953 | 3956 | 3957 => {
            (Kind::Conflict, "the snapshot is lost, and the read is tried again")
        }
        3906 => (Kind::Database, "we must write to it; unless a failover is under way, connect to the primary"),
        number if DENIED.contains(&number) => (Kind::Fatal, "GRANT the permission to the user in the URL"),
        number if UNAVAILABLE.iter().any(|numbers| numbers.contains(&number)) => (Kind::Database, "check the server"),
        _ if refusal.class >= OUT_OF_RESOURCES => (Kind::Database, "check the server"),
        207..=209 | 4104 | 4121 | 4413 | 8120 | 8155 | 8156 | 9820 => {
            (Kind::Config, "correct the configuration, or the database")
        }
        _ if refusal.class == SYNTAX => (Kind::Config, "correct the configuration, or the database"),
        _ => (Kind::Fatal, "correct the data or the configuration"),
    };
    (kind, remedy.to_owned())
}

/// The server quotes a value that it refuses, and that may be one of an excluded or hashed column.
fn without_value(number: u32, message: &str) -> &str {
    const QUOTES_A_VALUE: [u32; 9] = [220, 232, 244, 245, 248, 1505, 2601, 2627, 2628];
    let starts = [" The duplicate key", " Truncated value", " value '", ", value ="];
    let start = starts.iter().filter_map(|start| message.find(start)).min();
    &message[..start.filter(|_| QUOTES_A_VALUE.contains(&number)).unwrap_or(message.len())]
}

#[cfg(test)]
mod tests {
    use mssql_tds::error::SqlServerDiagnostics;

    use super::*;

    fn error(number: u32, class: i32, message: &str) -> Error {
        let message = message.to_owned();
        let refusal =
            SqlErrorInfo { message, state: 1, class, number, server_name: None, proc_name: None, line_number: None };
        let diagnostics = SqlServerDiagnostics { errors: vec![refusal], info_messages: Vec::new() };
        let address = Address::parse("sqlserver://me@db/shop", None).unwrap();
        Failure::new(&address, DriverError::SqlServerError { diagnostics }).error
    }

    #[test]
    fn a_message_keeps_its_object_and_loses_its_value() {
        for (number, message) in [
            (2627, "Violation of constraint 'code'. The duplicate key value is (hush)."),
            (2628, "Data would be truncated in column 'code'. Truncated value: 'hush'."),
            (245, "Converting 'code' failed for the varchar value 'hush' to data type int."),
        ] {
            let shown = error(number, 16, message).to_string();
            assert!(shown.contains("'code'") && !shown.contains("hush"), "{shown}");
        }
    }

    #[test]
    fn a_change_to_a_table_is_retried_and_snapshots_that_are_off_are_not() {
        assert_eq!(error(3961, 16, "").kind, Kind::Conflict);
        let off = error(3952, 16, "");
        assert_eq!(off.kind, Kind::Fatal);
        assert!(off.to_string().ends_with("ALTER DATABASE [shop] SET ALLOW_SNAPSHOT_ISOLATION ON"));
    }
}
