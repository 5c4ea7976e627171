//! Sets flags, and deletes messages and the tracker's entries.
//!
//! Invariant: a row is touched only while we hold its lock, and only if it reads as it did when it was published.

use super::quote::{identifier, joined, list, qualified};
use super::session::Session;
use super::sql::Statements;
use super::values::types::MyType;
use super::{columns, tracker};
use crate::db::rowwise::ack_tokens::{self, Naming};
use crate::db::rowwise::decoder::RowDecoder;
use crate::error::Result;
use crate::plan::Table;
use crate::source::Acknowledgement;

const ROWS_A_STATEMENT: usize = 1000;

/// Returns how many rows it met.
pub(super) fn run(
    session: &Session,
    table: &Table,
    how: &Acknowledgement,
    ack_tokens: &[String],
    max_event_bytes: usize,
) -> Result<u64> {
    let name = qualified(&table.name);
    let statement = match how {
        Acknowledgement::DeleteTracked => return delete_tracked(session, table, ack_tokens),
        Acknowledgement::SetFlag { column, value } => {
            format!("UPDATE {name} SET {}", assignments(session, table, column, value)?)
        }
        Acknowledgement::DeleteMessages => format!("DELETE FROM {name}"),
    };
    let naming = Naming::<MyType>::of(table);
    let (read, versions) = ack_tokens::versions(how, ack_tokens);
    let columns = RowDecoder::<MyType>::new(table, read, max_event_bytes).columns;
    let mut met = 0;
    for versions in versions.chunks(ROWS_A_STATEMENT) {
        let unchanged = naming.unchanged(versions, |rows, each| {
            session.each_values(&format!("SELECT {columns} FROM {name} WHERE {rows} FOR UPDATE SKIP LOCKED"), each)
        })?;
        met += unchanged.len() as u64;
        one_by_one(session, unchanged.into_iter().map(|key| format!("{statement} WHERE {}", naming.condition([key]))))?;
    }
    Ok(met)
}

/// An update moves each `ON UPDATE CURRENT_TIMESTAMP` column that it does not set.
pub(super) fn assignments(session: &Session, table: &Table, column: &str, value: &str) -> Result<String> {
    let flag = format!("{} = {}", identifier(column), Statements { table, zone: "" }.flag(column, value)?);
    let columns = columns::columns(session, &table.name.schema, Some(&table.name.table))?.into_values().flatten();
    let stamps = columns.filter(|column| column.stamps_updates && column.may_update);
    Ok(list([flag].into_iter().chain(stamps.map(|stamp| format!("{0} = {0}", identifier(&stamp.name))))))
}

fn delete_tracked(session: &Session, table: &Table, ack_tokens: &[String]) -> Result<u64> {
    let Some(state) = &table.source.tracker else { return Ok(0) };
    let ids = ack_tokens.iter().filter_map(|id| id.parse::<i64>().ok());
    one_by_one(session, ids.map(|id| tracker::deletion(state, id)))?;
    Ok(ack_tokens.len() as u64)
}

/// For several keys, MariaDB would scan a small table whatever it is told, and wait for every open transaction's rows.
fn one_by_one(session: &Session, statements: impl Iterator<Item = String>) -> Result<()> {
    let script = joined(statements, ";");
    if script.is_empty() { Ok(()) } else { Ok(session.run(&script)?) }
}
