//! The SQL that reads a table's rows. Pure; every name and value in it is quoted.

use super::quote::{identifier, joined, list, literal, qualified, subquery};
use super::tracker;
use super::values::spelling;
use super::values::types::{Family, MyType};
use crate::config::{StampUnit, TableConfig, TableName, ident};
use crate::db::rowwise::SqlType;
use crate::error::{Kind, Result};
use crate::event::json::micros;
use crate::plan::Table;
use crate::source::{Read, Rows, Stamp};

const UTC: &str = "'+00:00'";

/// A table keeps its own name, so that `where` can use it.
pub(super) fn from(name: &TableName, settings: &TableConfig) -> String {
    settings.query.as_deref().map_or_else(|| qualified(name), subquery)
}

/// A stray parenthesis cannot end a `CASE`.
pub(super) fn whole(condition: &str) -> String {
    format!("CASE WHEN {condition}\n THEN 1 END")
}

/// The server knows UTC by its name only if its tables of zones are loaded.
pub(super) fn zone(name: &str) -> String {
    let name = name.trim();
    if ["UTC", "Etc/UTC", "GMT", "Z"].iter().any(|utc| utc.eq_ignore_ascii_case(name)) {
        UTC.to_owned()
    } else {
        literal(name)
    }
}

pub(super) struct Statements<'a> {
    pub(super) table: &'a Table,
    /// The server's time zone.
    pub(super) zone: &'a str,
}

impl Statements<'_> {
    /// `columns` are those of the read's fields.
    pub(super) fn read(&self, read: Read, columns: &str) -> Result<String> {
        match read {
            Read::Images { rows, expected: Some(expected) } => {
                self.select(&format!("{columns}, ({}) IS TRUE", self.condition(expected)?), rows)
            }
            Read::Images { rows, .. } | Read::Messages(rows) | Read::Keys(rows) => self.select(columns, rows),
            Read::KeysAtRisk(Rows::Tracked) => Ok(tracker::keys_as_sent(self.table)),
            Read::KeysAtRisk(rows) => {
                let condition = self.condition(rows)?;
                Ok(format!(
                    "SELECT {columns} FROM {} WHERE ({} IS NOT TRUE) AND {condition}",
                    self.from(),
                    self.filter()
                ))
            }
        }
    }

    pub(super) fn select(&self, columns: &str, rows: &Rows) -> Result<String> {
        let limit = match rows {
            Rows::Oldest { column, count } => format!(" ORDER BY {} LIMIT {count}", identifier(column)),
            _ => String::new(),
        };
        Ok(format!(
            "SELECT {columns} FROM {} WHERE {} AND {}{limit}",
            self.from(),
            self.filter(),
            self.condition(rows)?
        ))
    }

    pub(super) fn count(&self, rows: &Rows) -> Result<String> {
        Ok(match rows {
            Rows::Tracked => format!("SELECT COUNT(*) FROM {}", tracker::entries(self.table)),
            _ => format!("SELECT COUNT(*) FROM {} WHERE {}", self.from(), self.condition(rows)?),
        })
    }

    pub(super) fn from(&self) -> String {
        from(&self.table.name, self.table.settings())
    }

    /// Locking the table has shown that it is one whole expression.
    fn filter(&self) -> String {
        self.table.settings().filter.as_ref().map_or("true".to_owned(), |filter| format!("({filter}\n)"))
    }

    fn method_type(&self) -> MyType {
        self.table.source.method_type.as_deref().map(MyType::of).unwrap_or_default()
    }

    pub(super) fn condition(&self, rows: &Rows) -> Result<String> {
        Ok(match rows {
            // No row says when it was written, so any may be new.
            Rows::All | Rows::Oldest { .. } | Rows::UnseenAt(_) | Rows::VersionedSince { .. } | Rows::AlsoIn { .. } => {
                "true".to_owned()
            }
            Rows::AllOf(parts) => {
                joined(parts.iter().map(|part| self.condition(part)).collect::<Result<Vec<_>>>()?, " AND ")
            }
            Rows::Except(rows) => format!("(({}) IS NOT TRUE)", self.condition(rows)?),
            Rows::Described(condition) => condition.clone(),
            Rows::Matching(condition) => whole(condition),
            Rows::StampedSince { column, unit, zone, bound } => {
                format!("{} >= {}", identifier(column), self.stamp(*bound, *unit, zone.as_deref()))
            }
            Rows::Flagged { column, value } => format!("{} = {}", identifier(column), self.flag(column, value)?),
            Rows::Tracked => {
                let key = list(self.table.key_columns().map(|column| identifier(&column.name)));
                format!("({key}) IN ({})", tracker::keys(self.table))
            }
            Rows::Listed(ids) => {
                let id_type = MyType::of(&self.table.row.columns[0].data_type);
                let ids: Vec<_> = ids.iter().filter_map(|id| Some(vec![spelling::sql(&id_type, id)?])).collect();
                spelling::is_one_of(&[("id", &id_type)], &ids)
            }
            Rows::OnPages(pages) if pages.end == crate::checkpoint::load::END => "true".to_owned(),
            Rows::OnPages(_) | Rows::WrittenAfter(_) => "false".to_owned(),
        })
    }

    pub(super) fn flag(&self, column: &str, value: &str) -> Result<String> {
        let flag_type = self.method_type();
        let is_counted = flag_type.is_number() || flag_type.family == Family::Bit;
        let text =
            value.parse::<bool>().ok().filter(|_| is_counted).map_or(value, |truth| if truth { "1" } else { "0" });
        spelling::sql(&flag_type, text).ok_or_else(|| {
            let (column, declared) = (ident(column), &flag_type.declared);
            Kind::Config
                .error(format!("column {column} is of type {declared}, which has no value {value:?}; correct `flag`"))
        })
    }

    /// The bound in the column's own type and zone, so that the column's index serves.
    fn stamp(&self, bound: Stamp, unit: Option<StampUnit>, own_zone: Option<&str>) -> String {
        // Whole seconds, because a column of low precision rounds its stamps.
        let seconds = bound.div_euclid(1_000_000).max(1);
        let instant =
            |hours: i64| format!("TIMESTAMP '{}'", micros((seconds + 3600 * hours) * 1_000_000).strftime("%F %T"));
        let local = |hours| {
            format!(
                "CONVERT_TZ({}, {UTC}, {}) - INTERVAL {hours} HOUR",
                instant(hours),
                zone(own_zone.unwrap_or(self.zone))
            )
        };
        // If clocks go back soon after the bound, later rows carry earlier wall-clock times.
        let earliest = format!("LEAST({}, {})", local(0), local(3));
        match (unit, self.method_type().family) {
            (Some(StampUnit::Seconds), _) => seconds.to_string(),
            (Some(StampUnit::Millis), _) => (seconds * 1000).to_string(),
            (None, Family::DateTime) => earliest,
            (None, Family::Date) => format!("DATE({earliest})"),
            (None, _) => instant(0),
        }
    }

    /// A row's stamp, in seconds since 1970.
    pub(super) fn seconds(&self, column: &str, unit: Option<StampUnit>, own_zone: Option<&str>) -> String {
        let column = identifier(column);
        let in_utc = match (unit, self.method_type().family) {
            (Some(StampUnit::Seconds), _) => return format!("CAST({column} AS SIGNED)"),
            (Some(StampUnit::Millis), _) => return format!("CAST({column} DIV 1000 AS SIGNED)"),
            (None, Family::Timestamp) => column,
            (None, _) => format!("CONVERT_TZ({column}, {}, {UTC})", zone(own_zone.unwrap_or(self.zone))),
        };
        format!("TIMESTAMPDIFF(SECOND, '1970-01-01', {in_utc})")
    }
}
