//! Sets flags, and deletes messages and the tracker's entries.
//!
//! Invariant: a row is touched only under our lock, and only if it reads as it was published.

use super::quote::{identifier, joined, list, qualified};
use super::session::Session;
use super::values::types::MyType;
use super::{columns, sets, tracker};
use crate::config::TableName;
use crate::db::rowwise::syntax::flag;
use crate::db::rowwise::{Connection, Pending, SqlType};
use crate::error::Result;
use crate::plan::Table;
use crate::source::Acknowledgement;

const ROWS_A_READ: usize = 1000;
const ROWS_A_WRITE: usize = 250;

/// Returns how many rows it met.
pub(super) fn run(session: &Session, pending: &Pending<MyType>) -> Result<u64> {
    // READ COMMITTED locks no gaps, so the application's inserts never wait for us.
    session
        .begin("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION READ WRITE")?;
    let table = pending.table;
    let met = match pending.how {
        Acknowledgement::DeleteTracked => delete_tracked(session, table, pending.ack_tokens)?,
        Acknowledgement::SetFlag { column, value } => {
            let assignments = assignments(session, table, column, value)?;
            on_unchanged_rows(session, pending, Action::Set(&assignments))?
        }
        Acknowledgement::DeleteMessages => on_unchanged_rows(session, pending, Action::Delete)?,
    };
    session.end("COMMIT")?;
    Ok(met)
}

#[derive(Clone, Copy)]
enum Action<'a> {
    Set(&'a str),
    Delete,
}

/// A table, and the columns that name its rows.
struct Named<'a> {
    table: String,
    columns: Vec<(&'a str, &'a MyType)>,
    are_primary_key: bool,
}

impl Named<'_> {
    /// For a list of keys MariaDB would scan a small table, and wait for every open transaction's
    /// rows. So rows share a statement only where it can be held to the primary key.
    fn script(&self, action: Action, keys: &[Vec<String>]) -> String {
        let Self { table, columns, .. } = self;
        let joint = self
            .are_primary_key
            .then(|| sets::by_primary_key(table, columns, keys));
        let alone = match (joint.flatten(), action) {
            (Some(rows), Action::Set(values)) => return format!("UPDATE {rows} SET {values}"),
            (Some(rows), Action::Delete) => return format!("DELETE {table} FROM {rows}"),
            (None, Action::Set(values)) => format!("UPDATE {table} SET {values}"),
            (None, Action::Delete) => format!("DELETE FROM {table}"),
        };
        let on_row = |key| format!("{alone} WHERE {}", MyType::is_one_of(columns, key));
        joined(keys.chunks(1).map(on_row), ";")
    }

    fn run(&self, session: &Session, action: Action, keys: &[Vec<String>]) -> Result<()> {
        for keys in keys.chunks(ROWS_A_WRITE) {
            session.run(&self.script(action, keys))?;
        }
        Ok(())
    }
}

fn on_unchanged_rows(session: &Session, pending: &Pending<MyType>, action: Action) -> Result<u64> {
    let name = &pending.table.name;
    let columns = pending.naming.columns();
    let named = Named {
        table: qualified(name),
        are_primary_key: pending.ack_tokens.len() > 1 && is_primary_key(session, name, &columns)?,
        columns,
    };
    let mut met = 0;
    for ack_tokens in pending.ack_tokens.chunks(ROWS_A_READ) {
        let keys = pending.unchanged(session, ack_tokens, "FOR UPDATE SKIP LOCKED")?;
        met += keys.len() as u64;
        named.run(session, action, &pending.naming.in_sql(&keys))?;
    }
    Ok(met)
}

fn is_primary_key(session: &Session, table: &TableName, named: &[(&str, &MyType)]) -> Result<bool> {
    let indexes = columns::indexes(session, &table.schema, Some(&table.table))?;
    let is_named = |column: &Option<String>| named.iter().any(|it| Some(it.0) == column.as_deref());
    let mut indexes = indexes.get(&table.table).into_iter().flatten();
    Ok(indexes.any(|index| index.is_primary && index.columns.iter().all(is_named)))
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
    let id_type = MyType::parse("bigint", None);
    let ids = ack_tokens.iter().filter_map(|id| id.parse().ok());
    for (table, ids) in tracker::by_table(state, ids) {
        let named = Named {
            table,
            columns: vec![("id", &id_type)],
            are_primary_key: true,
        };
        let keys = Vec::from_iter(ids.iter().map(|id| vec![id.to_string()]));
        named.run(session, Action::Delete, &keys)?;
    }
    Ok(ack_tokens.len() as u64)
}
