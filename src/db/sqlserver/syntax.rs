//! How T-SQL spells what a read needs. Pure.

use jiff::fmt::temporal::Pieces;

use super::history::version_literal;
use super::offset::UtcOffsets;
use super::quote::{enclosed, identifier, literal, qualified};
use super::tracker;
use super::values::types::{Family, MsType};
use crate::checkpoint::SnapshotPosition;
use crate::config::{StampUnit, TableName};
use crate::db::rowwise::joined;
use crate::db::rowwise::syntax::{Syntax, as_number, is_utc};
use crate::error::Result;
use crate::event::json::micros;
use crate::plan::Table;
use crate::source::Stamp;

/// A number for each row. Selecting no column would need the permission for all of them.
pub(super) fn any_number(table: &Table) -> String {
    let column = table.key_columns().chain(&table.row.columns).next();
    column.map_or("1".to_owned(), |column| {
        as_number(&format!("{} IS NULL", identifier(&column.name)))
    })
}

/// The zone of a stamp that does not carry one.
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
        let suffix = if is_utc(name) { "+00" } else { name };
        let instant = format!("1970-01-01T00:00{suffix}");
        let offset = Pieces::parse(&instant)
            .ok()
            .and_then(|pieces| pieces.to_numeric_offset());
        offset.map_or(Self::Named(name), |offset| {
            Self::Offset(offset.seconds().into())
        })
    }
}

pub(super) struct SqlServerSyntax {
    pub(super) offsets: UtcOffsets,
}

impl Syntax for SqlServerSyntax {
    type Type = MsType;

    fn identifier(&self, name: &str) -> String {
        identifier(name)
    }

    fn enclosed(&self, sql: &str) -> Result<String> {
        enclosed(sql)
    }

    fn is_true(&self, enclosed: &str) -> String {
        format!("SELECT CAST((SELECT ready FROM {enclosed} t (ready)) AS bit)")
    }

    fn config_rows(&self, table: &TableName) -> String {
        let columns = "CAST(name AS nvarchar(max)), CAST(settings AS nvarchar(max))";
        let table = qualified(table);
        format!("SELECT {columns} FROM {table} WHERE enabled = 1 ORDER BY 1")
    }

    fn first_rows(&self, rest: &str, order: &str, count: usize) -> String {
        format!("SELECT TOP ({count}) {rest} ORDER BY {order}")
    }

    fn one_row(&self, skipped: u64) -> String {
        format!("OFFSET {skipped} ROWS FETCH NEXT 1 ROWS ONLY")
    }

    fn row_count(&self, table: Option<&Table>) -> String {
        format!("COUNT_BIG({})", table.map_or("*".to_owned(), any_number))
    }

    fn add_index(&self, table: &TableName, column: &str) -> String {
        let index = identifier(&format!("{}_{column}", table.table));
        let table = qualified(table);
        format!("CREATE INDEX {index} ON {table} ({})", identifier(column))
    }

    fn stamp(
        &self,
        MsType { family, name, .. }: &MsType,
        bound: Stamp,
        own_zone: Option<&str>,
    ) -> String {
        // A column of low precision rounds its stamps, and `smalldatetime` to the minute.
        let step = if name == "smalldatetime" { 60 } else { 1 };
        let seconds = (bound.div_euclid(1_000_000) / step * step).max(0);
        let text = |later: i64| micros((seconds + later) * 1_000_000).strftime("%FT%T");
        let instant = |later: i64| format!("CAST('{}+00:00' AS datetimeoffset(0))", text(later));
        match (family, Zone::of(own_zone, self.offsets.since(bound))) {
            (Family::Version, _) => version_literal(0),
            (Family::DateTimeOffset, _) => instant(0),
            (_, Zone::Offset(offset)) => {
                format!("CAST(CAST('{}' AS datetime2(0)) AS {name})", text(offset))
            }
            (_, Zone::Named(zone)) => {
                let local = |hours: i64| {
                    let zoned = format!("{} AT TIME ZONE {}", instant(3600 * hours), literal(zone));
                    format!("DATEADD(hour, -{hours}, CAST({zoned} AS datetime2(0)))")
                };
                // If clocks go back soon after the bound, later rows carry earlier local times.
                let both = format!("VALUES ({}), ({})", local(0), local(3));
                format!("(SELECT CAST(MIN(wall) AS {name}) FROM ({both}) w (wall))")
            }
        }
    }

    fn seconds(
        &self,
        column: &str,
        column_type: &MsType,
        unit: Option<StampUnit>,
        own_zone: Option<&str>,
    ) -> String {
        let local = format!("CAST({column} AS datetime2)");
        let since_1970 =
            |time: &str| format!("DATEDIFF_BIG(second, CAST('1970-01-01' AS datetime2), {time})");
        let in_utc =
            |instant: &str| format!("CAST(SWITCHOFFSET({instant}, '+00:00') AS datetime2)");
        let of_instant = |instant: &str| since_1970(&in_utc(instant));
        let zone = Zone::of(own_zone, self.offsets.present);
        match (unit, column_type.family, zone) {
            (Some(StampUnit::Seconds), ..) => column.to_owned(),
            (Some(StampUnit::Millis), ..) => format!("{column} / 1000"),
            (None, Family::DateTimeOffset, _) => of_instant(column),
            (None, _, Zone::Offset(offset)) => format!("{} - ({offset})", since_1970(&local)),
            (None, _, Zone::Named(zone)) => {
                of_instant(&format!("{local} AT TIME ZONE {}", literal(zone)))
            }
        }
    }

    fn for_open_transactions(self, bound: Stamp, clock: Stamp) -> Self {
        Self {
            offsets: self.offsets.for_open_transactions(bound, clock),
        }
    }

    fn version(&self, position: &SnapshotPosition) -> Option<String> {
        Some(version_literal(position.read().unwrap_or(0)))
    }

    fn tracker_entries(&self, table: &Table) -> String {
        tracker::entries(table)
    }

    fn is_tracked(&self, table: &Table) -> String {
        let own = identifier(&table.name.table);
        let names = table.key_columns().map(|column| identifier(&column.name));
        let is_equal = |name| format!("[strandline keys].{name} = {own}.{name}");
        let key = joined(names.map(is_equal), " AND ");
        let keys = tracker::keys(table);
        format!("EXISTS (SELECT 1 FROM ({keys}) [strandline keys] WHERE {key})")
    }

    fn tracked_keys(&self, table: &Table, columns: &str) -> String {
        format!("SELECT {columns} FROM ({}) t", tracker::keys(table))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_is_an_offset_or_the_servers_name_for_it() {
        assert_eq!(Zone::parse(" utc"), Zone::Offset(0));
        assert_eq!(Zone::parse("-03:30"), Zone::Offset(-12_600));
        assert_eq!(Zone::parse("+02"), Zone::Offset(7200));
        let name = "Tokyo Standard Time";
        assert_eq!(Zone::parse(name), Zone::Named(name));
    }
}
