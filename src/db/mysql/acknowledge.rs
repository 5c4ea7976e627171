//! Sets flags, and deletes messages and the tracker's entries.
//!
//! Invariant: a row is touched only under our lock, and only if it reads as it was published.

use super::quote::{identifier, joined, list, qualified};
use super::session::Session;
use super::values::types::MyType;
use super::{columns, tracker};
use crate::db::rowwise::syntax::flag;
use crate::db::rowwise::{Connection, Pending, SqlType};
use crate::error::Result;
use crate::plan::Table;
use crate::source::Acknowledgement;

const ROWS_A_STATEMENT: usize = 1000;

/// Returns how many rows it met.
pub(super) fn run(session: &Session, pending: &Pending<MyType>) -> Result<u64> {
    // READ COMMITTED locks no gaps, so the application's inserts never wait for us.
    session
        .begin("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION READ WRITE")?;
    let table = pending.table;
    let name = qualified(&table.name);
    let met = match pending.how {
        Acknowledgement::DeleteTracked => delete_tracked(session, table, pending.ack_tokens)?,
        Acknowledgement::SetFlag { column, value } => {
            let assignments = assignments(session, table, column, value)?;
            let update = format!("UPDATE {name} SET {assignments}");
            on_unchanged_rows(session, pending, &update)?
        }
        Acknowledgement::DeleteMessages => {
            on_unchanged_rows(session, pending, &format!("DELETE FROM {name}"))?
        }
    };
    session.end("COMMIT")?;
    Ok(met)
}

fn on_unchanged_rows(session: &Session, pending: &Pending<MyType>, statement: &str) -> Result<u64> {
    let mut met = 0;
    for ack_tokens in pending.ack_tokens.chunks(ROWS_A_STATEMENT) {
        let keys = pending.unchanged(session, ack_tokens, "FOR UPDATE SKIP LOCKED")?;
        met += keys.len() as u64;
        let on_row = |key| format!("{statement} WHERE {}", pending.naming.condition([key]));
        run_each(session, keys.iter().map(on_row))?;
    }
    Ok(met)
}

/// An update moves each `ON UPDATE CURRENT_TIMESTAMP` column that it does not set.
pub(super) fn assignments(
    session: &Session,
    table: &Table,
    column: &str,
    value: &str,
) -> Result<String> {
    let value = flag(table, column, value, MyType::sql)?;
    let flag = format!("{} = {value}", identifier(column));
    let columns = columns::columns(session, &table.name.schema, Some(&table.name.table))?
        .into_values()
        .flatten();
    let stamps = columns.filter(|column| column.stamps_updates && column.may_update);
    Ok(list([flag].into_iter().chain(stamps.map(|stamp| {
        format!("{0} = {0}", identifier(&stamp.name))
    }))))
}

fn delete_tracked(session: &Session, table: &Table, ack_tokens: &[String]) -> Result<u64> {
    let Some(state) = &table.source.tracker else {
        return Ok(0);
    };
    let ids = ack_tokens.iter().filter_map(|id| id.parse::<i64>().ok());
    run_each(session, ids.map(|id| tracker::deletion(state, id)))?;
    Ok(ack_tokens.len() as u64)
}

/// For several keys MariaDB would scan a small table, and wait for every open transaction's rows.
fn run_each(session: &Session, statements: impl Iterator<Item = String>) -> Result<()> {
    let script = joined(statements, ";");
    if !script.is_empty() {
        session.run(&script)?;
    }
    Ok(())
}
