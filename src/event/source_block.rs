//! The forms of an envelope's `source`. Debezium has one for each of its connectors.
//!
//! Invariant: all forms agree up to `ts_ns`, and each has the event's number. A schema tells which
//! form it has.

use serde_json::{Value, json};

use super::fixed;
use crate::config::TableName;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum SourceBlock {
    /// With `schema` and `lsn`, as for PostgreSQL.
    #[default]
    Usual,
    /// With the table's database in `db`, and the event's number in `pos`.
    MySql,
    /// MySQL's form under another name.
    MariaDb,
    /// With `schema`, and the event's number in `change_lsn` and `commit_lsn`.
    SqlServer,
}

/// Stands for the binary log's file, so that positions compare as Debezium's do.
pub(super) const LOG_FILE: &str = "strandline.000001";

/// An event's number, written as a place in SQL Server's log. Such texts sort as their numbers do.
pub(super) fn as_log_sequence(number: i64) -> String {
    format!(
        "{:08x}:{:08x}:{:04x}",
        number >> 48,
        (number >> 16) & 0xffff_ffff,
        number & 0xffff
    )
}

pub(super) fn from_log_sequence(text: &str) -> Option<i64> {
    i64::from_str_radix(&text.replace(':', ""), 16).ok()
}

impl SourceBlock {
    /// What `db` holds.
    pub(super) fn database<'a>(self, database: &'a str, table: &'a TableName) -> &'a str {
        if matches!(self, Self::MySql | Self::MariaDb) {
            &table.schema
        } else {
            database
        }
    }

    fn namespace(self) -> &'static str {
        match self {
            Self::Usual => "io.debezium.connector.postgresql",
            Self::MySql => "io.debezium.connector.mysql",
            Self::MariaDb => "io.debezium.connector.mariadb",
            Self::SqlServer => "io.debezium.connector.sqlserver",
        }
    }

    pub(super) fn of(envelope: &Value) -> Self {
        let namespace = &envelope["fields"][2]["type"]["namespace"];
        [Self::MySql, Self::MariaDb, Self::SqlServer]
            .into_iter()
            .find(|block| namespace == block.namespace())
            .unwrap_or_default()
    }

    pub(super) fn schema(self) -> Value {
        let mut schema = match self {
            Self::Usual => fixed::SOURCE.json(),
            Self::MySql | Self::MariaDb => fixed::MYSQL_SOURCE.json(),
            Self::SqlServer => fixed::SQLSERVER_SOURCE.json(),
        };
        schema["namespace"] = json!(self.namespace());
        schema["connect.name"] = json!(format!("{}.Source", self.namespace()));
        schema
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_sequence_keeps_the_number_and_its_order() {
        let numbers = [0, 0xffff, 0x1_0000, 1 << 48, i64::MAX];
        let texts = numbers.map(as_log_sequence);
        assert!(texts.is_sorted());
        assert_eq!(texts[2], "00000000:00000001:0000");
        assert_eq!(texts.map(|text| from_log_sequence(&text).unwrap()), numbers);
    }
}
