//! How MySQL and MariaDB spell what a read needs. Pure.

use super::quote::{identifier, list, literal, qualified, subquery};
use super::tracker;
use super::values::types::{Family, MyType};
use crate::config::{StampUnit, TableConfig, TableName};
use crate::db::rowwise::syntax::{Syntax, is_utc};
use crate::error::Result;
use crate::event::json::micros;
use crate::plan::Table;
use crate::source::Stamp;

const UTC: &str = "'+00:00'";

/// A table keeps its own name, so that `where` can use it.
pub(super) fn from(name: &TableName, settings: &TableConfig) -> String {
    settings
        .query
        .as_deref()
        .map_or_else(|| qualified(name), subquery)
}

/// An unpaired parenthesis cannot end a `CASE`.
pub(super) fn whole(condition: &str) -> String {
    format!("CASE WHEN {condition}\n THEN 1 END")
}

/// The server knows UTC by its name only if its tables of zones are loaded.
pub(super) fn zone(name: &str) -> String {
    if is_utc(name.trim()) {
        UTC.to_owned()
    } else {
        literal(name.trim())
    }
}

pub(super) struct MySqlSyntax {
    /// The server's time zone.
    pub(super) zone: String,
}

impl Syntax for MySqlSyntax {
    type Type = MyType;

    fn identifier(&self, name: &str) -> String {
        identifier(name)
    }

    /// A prepared statement is only one, and locking has shown `where` to be a whole expression.
    fn enclosed(&self, sql: &str) -> Result<String> {
        Ok(format!("({sql}\n)"))
    }

    fn matching(&self, condition: &str) -> Result<String> {
        Ok(whole(condition))
    }

    fn is_true(&self, enclosed: &str) -> String {
        format!("SELECT (SELECT * FROM {enclosed} t) IS TRUE")
    }

    fn config_rows(&self, table: &TableName) -> String {
        let table = qualified(table);
        format!("SELECT name, settings FROM {table} WHERE enabled ORDER BY name")
    }

    fn first_rows(&self, rest: &str, order: &str, count: usize) -> String {
        format!("SELECT {rest} ORDER BY {order} LIMIT {count}")
    }

    fn one_row(&self, skipped: u64) -> String {
        format!("LIMIT 1 OFFSET {skipped}")
    }

    fn row_count(&self, _: Option<&Table>) -> String {
        "COUNT(*)".to_owned()
    }

    fn add_index(&self, table: &TableName, column: &str) -> String {
        let table = qualified(table);
        format!("ALTER TABLE {table} ADD INDEX ({})", identifier(column))
    }

    fn stamp(&self, column_type: &MyType, bound: Stamp, own_zone: Option<&str>) -> String {
        let zone = zone(own_zone.unwrap_or(&self.zone));
        // Whole seconds, because a column of low precision rounds its stamps.
        let seconds = bound.div_euclid(1_000_000).max(1);
        let time = |hours: i64| micros((seconds + 3600 * hours) * 1_000_000);
        let instant = |hours| format!("TIMESTAMP '{}'", time(hours).strftime("%F %T"));
        let converted = |hours| format!("CONVERT_TZ({}, {UTC}, {zone})", instant(hours));
        let local = |hours| format!("{} - INTERVAL {hours} HOUR", converted(hours));
        // If clocks go back soon after the bound, later rows carry earlier wall-clock times.
        let earliest = format!("LEAST({}, {})", local(0), local(3));
        match column_type.family {
            Family::DateTime => earliest,
            Family::Date => format!("DATE({earliest})"),
            _ => instant(0),
        }
    }

    fn seconds(
        &self,
        column: &str,
        column_type: &MyType,
        unit: Option<StampUnit>,
        own_zone: Option<&str>,
    ) -> String {
        let zone = zone(own_zone.unwrap_or(&self.zone));
        let in_utc = match (unit, column_type.family) {
            (Some(StampUnit::Seconds), _) => return format!("CAST({column} AS SIGNED)"),
            (Some(StampUnit::Millis), _) => return format!("CAST({column} DIV 1000 AS SIGNED)"),
            (None, Family::Timestamp) => column.to_owned(),
            (None, _) => format!("CONVERT_TZ({column}, {zone}, {UTC})"),
        };
        format!("TIMESTAMPDIFF(SECOND, '1970-01-01', {in_utc})")
    }

    fn tracker_entries(&self, table: &Table) -> String {
        tracker::entries(table)
    }

    fn is_tracked(&self, table: &Table) -> String {
        let key = list(table.key_columns().map(|column| identifier(&column.name)));
        format!("({key}) IN ({})", tracker::keys(table))
    }

    fn tracked_keys(&self, table: &Table, _: &str) -> String {
        tracker::keys_as_sent(table)
    }
}
