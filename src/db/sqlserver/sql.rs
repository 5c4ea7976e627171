//! The SQL that reads a table's rows. Pure; every name and value in it is quoted.

use jiff::fmt::temporal::Pieces;

use super::history::version_literal;
use super::offset::Offsets;
use super::quote::{enclosed, identifier, literal, qualified};
use super::tracker;
use super::values::types::{Family, MsType};
use crate::config::{StampUnit, TableConfig, TableName, ident};
use crate::db::rowwise::{SqlType, joined};
use crate::error::{Kind, Result};
use crate::event::json::micros;
use crate::plan::Table;
use crate::source::{Read, Rows, Stamp};

const ALWAYS: &str = "1 = 1";

/// A table keeps its own name, so that `where` can use it.
pub(super) fn from(name: &TableName, settings: &TableConfig) -> Result<String> {
    settings.query.as_deref().map_or_else(|| Ok(qualified(name)), |query| Ok(format!("{} t", enclosed(query)?)))
}

pub(super) fn method_type(table: &Table) -> MsType {
    table.source.method_type.as_deref().map(MsType::of).unwrap_or_default()
}

pub(super) fn flag(table: &Table, column: &str, value: &str) -> Result<String> {
    let flag_type = method_type(table);
    let is_counted = matches!(flag_type.family, Family::Bit | Family::Integer { .. } | Family::Decimal);
    let text = value.parse::<bool>().ok().filter(|_| is_counted).map_or(value, |truth| if truth { "1" } else { "0" });
    flag_type.sql(text).ok_or_else(|| {
        let (column, declared) = (ident(column), &flag_type.declared);
        Kind::Config
            .error(format!("column {column} is of type {declared}, which has no value {value:?}; correct `flag`"))
    })
}

/// That of a stamp without one.
#[derive(Debug, PartialEq)]
pub(super) enum Zone<'a> {
    /// In seconds.
    Offset(i64),
    Named(&'a str),
}

impl<'a> Zone<'a> {
    /// Without a name, it is the offset of the server's clock, in minutes.
    fn of(name: Option<&'a str>, offset: i16) -> Self {
        name.map_or(Self::Offset(60 * i64::from(offset)), Self::parse)
    }

    pub(super) fn parse(name: &'a str) -> Self {
        let name = name.trim();
        let is_utc = ["UTC", "Etc/UTC", "GMT", "Z"].iter().any(|utc| utc.eq_ignore_ascii_case(name));
        let instant = format!("1970-01-01T00:00{}", if is_utc { "+00" } else { name });
        let offset = Pieces::parse(&instant).ok().and_then(|pieces| pieces.to_numeric_offset());
        offset.map_or(Self::Named(name), |offset| Self::Offset(offset.seconds().into()))
    }
}

pub(super) struct Statements<'a> {
    pub(super) table: &'a Table,
    pub(super) offsets: Offsets,
}

impl Statements<'_> {
    /// `columns` are those of the read's fields.
    pub(super) fn read(&self, read: Read, columns: &str) -> Result<String> {
        match read {
            Read::Images { rows, expected: Some(expected) } => {
                self.select(&format!("{columns}, {}", as_number(&self.condition(expected)?)), rows)
            }
            Read::Images { rows, .. } | Read::Messages(rows) | Read::Keys(rows) => self.select(columns, rows),
            Read::KeysAtRisk(Rows::Tracked) => Ok(format!("SELECT {columns} FROM ({}) t", tracker::keys(self.table))),
            Read::KeysAtRisk(rows) => {
                let (passes, condition) = (as_number(&self.filter()?), self.condition(rows)?);
                Ok(format!("SELECT {columns} FROM {} WHERE {passes} = 0 AND {condition}", self.from()?))
            }
        }
    }

    pub(super) fn select(&self, columns: &str, rows: &Rows) -> Result<String> {
        let rest = format!("{columns} FROM {} WHERE {} AND {}", self.from()?, self.filter()?, self.condition(rows)?);
        Ok(match rows {
            Rows::Oldest { column, count } => format!("SELECT TOP ({count}) {rest} ORDER BY {}", self.own(column)),
            _ => format!("SELECT {rest}"),
        })
    }

    pub(super) fn count(&self, rows: &Rows) -> Result<String> {
        Ok(match rows {
            Rows::Tracked => format!("SELECT COUNT_BIG(*) FROM {}", tracker::entries(self.table)),
            _ => format!("SELECT {} FROM {} WHERE {}", self.row_count(), self.from()?, self.condition(rows)?),
        })
    }

    /// Of all that pass `where`.
    pub(super) fn count_published(&self) -> Result<String> {
        self.select(&self.row_count(), &Rows::All)
    }

    /// It takes the locks that a read does, and reads nothing.
    pub(super) fn probe(&self) -> Result<String> {
        self.select(&format!("TOP (0) {}", self.one()), &Rows::All)
    }

    fn row_count(&self) -> String {
        format!("COUNT_BIG({})", self.one())
    }

    /// A number for each row. A statement that selects no column would need the permission for all of them.
    pub(super) fn one(&self) -> String {
        let column = self.table.key_columns().chain(&self.table.row.columns).next();
        column.map_or("1".to_owned(), |column| as_number(&format!("{} IS NULL", identifier(&column.name))))
    }

    pub(super) fn from(&self) -> Result<String> {
        from(&self.table.name, self.table.settings())
    }

    /// For a method that writes, which never has a query. The bare name is ambiguous if it is selected twice.
    fn own(&self, column: &str) -> String {
        format!("{}.{}", identifier(&self.table.name.table), identifier(column))
    }

    fn filter(&self) -> Result<String> {
        let filter = self.table.settings().filter.as_deref();
        filter.map_or(Ok(ALWAYS.to_owned()), |filter| enclosed(filter).map_err(|error| error.about("`where`")))
    }

    pub(super) fn condition(&self, rows: &Rows) -> Result<String> {
        Ok(match rows {
            // No row says which transaction wrote it, so any may be new.
            Rows::All | Rows::Oldest { .. } | Rows::UnseenAt(_) | Rows::AlsoIn { .. } => ALWAYS.to_owned(),
            Rows::AllOf(parts) => {
                joined(parts.iter().map(|part| self.condition(part)).collect::<Result<Vec<_>>>()?, " AND ")
            }
            Rows::Except(rows) => format!("{} = 0", as_number(&self.condition(rows)?)),
            Rows::Described(condition) => condition.clone(),
            Rows::Matching(condition) => enclosed(condition)?,
            Rows::StampedSince { column, unit, zone, bound } => {
                format!("{} >= {}", identifier(column), self.stamp(*bound, *unit, zone.as_deref()))
            }
            Rows::VersionedSince { column, position } => {
                format!("{} >= {}", identifier(column), version_literal(position.read().unwrap_or(0)))
            }
            Rows::Flagged { column, value } => {
                let value = flag(self.table, column, value)?;
                format!("{} = {}", identifier(column), method_type(self.table).comparable(&value))
            }
            Rows::Tracked => {
                let is_equal =
                    |column: &str| format!("[strandline keys].{} = {}", identifier(column), self.own(column));
                let key = joined(self.table.key_columns().map(|column| is_equal(&column.name)), " AND ");
                format!("EXISTS (SELECT 1 FROM ({}) [strandline keys] WHERE {key})", tracker::keys(self.table))
            }
            Rows::Listed(ids) => {
                let id_type = MsType::of(&self.table.row.columns[0].data_type);
                let ids: Vec<_> = ids.iter().filter_map(|id| Some(vec![id_type.sql(id)?])).collect();
                MsType::is_one_of(&[("id", &id_type)], &ids)
            }
            Rows::OnPages(pages) if pages.end == crate::checkpoint::load::END => ALWAYS.to_owned(),
            Rows::OnPages(_) | Rows::WrittenAfter(_) => "1 = 0".to_owned(),
        })
    }

    /// The bound in the column's own type and zone, so that the column's index serves.
    fn stamp(&self, bound: Stamp, unit: Option<StampUnit>, own_zone: Option<&str>) -> String {
        let MsType { family, name, .. } = method_type(self.table);
        // A column of low precision rounds its stamps, and `smalldatetime` to the minute.
        let step = if name == "smalldatetime" { 60 } else { 1 };
        let seconds = (bound.div_euclid(1_000_000) / step * step).max(0);
        let text = |later: i64| micros((seconds + later) * 1_000_000).strftime("%FT%T").to_string();
        let instant = |later: i64| format!("CAST('{}+00:00' AS datetimeoffset(0))", text(later));
        match (unit, family, Zone::of(own_zone, self.offsets.since(bound))) {
            (Some(StampUnit::Seconds), ..) => seconds.to_string(),
            (Some(StampUnit::Millis), ..) => (seconds * 1000).to_string(),
            (None, Family::Version, _) => version_literal(0),
            (None, Family::DateTimeOffset, _) => instant(0),
            (None, _, Zone::Offset(offset)) => format!("CAST(CAST('{}' AS datetime2(0)) AS {name})", text(offset)),
            (None, _, Zone::Named(zone)) => {
                let local = |hours: i64| {
                    format!(
                        "DATEADD(hour, -{hours}, CAST({} AT TIME ZONE {} AS datetime2(0)))",
                        instant(3600 * hours),
                        literal(zone)
                    )
                };
                // If clocks go back soon after the bound, later rows carry earlier wall-clock times.
                format!("(SELECT CAST(MIN(wall) AS {name}) FROM (VALUES ({}), ({})) w (wall))", local(0), local(3))
            }
        }
    }

    /// A row's stamp, in seconds since 1970.
    pub(super) fn seconds(&self, column: &str, unit: Option<StampUnit>, own_zone: Option<&str>) -> String {
        let column = identifier(column);
        let local = format!("CAST({column} AS datetime2)");
        let since_1970 = |time: &str| format!("DATEDIFF_BIG(second, CAST('1970-01-01' AS datetime2), {time})");
        let of_instant = |instant: &str| since_1970(&format!("CAST(SWITCHOFFSET({instant}, '+00:00') AS datetime2)"));
        match (unit, method_type(self.table).family, Zone::of(own_zone, self.offsets.present)) {
            (Some(StampUnit::Seconds), ..) => column,
            (Some(StampUnit::Millis), ..) => format!("{column} / 1000"),
            (None, Family::DateTimeOffset, _) => of_instant(&column),
            (None, _, Zone::Offset(offset)) => format!("{} - ({offset})", since_1970(&local)),
            (None, _, Zone::Named(zone)) => of_instant(&format!("{local} AT TIME ZONE {}", literal(zone))),
        }
    }
}

/// T-SQL has no value for a condition.
fn as_number(condition: &str) -> String {
    format!("CASE WHEN {condition} THEN 1 ELSE 0 END")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_is_an_offset_or_the_servers_name_for_it() {
        let zones = [" utc", "-03:30", "+02", "Tokyo Standard Time"].map(Zone::parse);
        assert_eq!(
            zones,
            [Zone::Offset(0), Zone::Offset(-12_600), Zone::Offset(7200), Zone::Named("Tokyo Standard Time")]
        );
    }
}
