//! The forms of an envelope's `source`. Debezium has one for each of its connectors.
//!
//! Invariant: all forms agree up to `ts_ns`, and each has the event's number. A schema tells which form it has.

use serde_json::{Value, json};

use super::fixed;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum SourceBlock {
    /// With `schema` and `lsn`, as for PostgreSQL.
    #[default]
    Usual,
    /// With the table's database in `db`, and its number in `pos`.
    MySql,
    /// The same under another name.
    MariaDb,
}

/// Stands for the binary log's file, so that positions compare as Debezium's do.
pub(super) const LOG_FILE: &str = "strandline.000001";

impl SourceBlock {
    fn namespace(self) -> &'static str {
        match self {
            Self::Usual => "io.debezium.connector.postgresql",
            Self::MySql => "io.debezium.connector.mysql",
            Self::MariaDb => "io.debezium.connector.mariadb",
        }
    }

    pub(super) fn of(envelope: &Value) -> Self {
        let namespace = &envelope["fields"][2]["type"]["namespace"];
        [Self::MySql, Self::MariaDb].into_iter().find(|block| namespace == block.namespace()).unwrap_or_default()
    }

    pub(super) fn schema(self) -> Value {
        let mut schema = if self == Self::Usual { fixed::SOURCE.json() } else { fixed::MYSQL_SOURCE.json() };
        schema["namespace"] = json!(self.namespace());
        schema["connect.name"] = json!(format!("{}.Source", self.namespace()));
        schema
    }
}
