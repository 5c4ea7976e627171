//! Sets flags, and deletes messages and the tracker's entries.
//!
//! Invariant: a row is touched only while we hold its lock, and only if it reads as it did when it was published.
//! No row has a version here, so its digest stands for one.

use std::collections::{BTreeMap, HashMap};
use std::iter::once;

use mysql_async::Value;

use super::columns;
use super::quote::{identifier, joined, list, qualified};
use super::session::Session;
use super::sql::Statements;
use super::values::row::{RowDecoder, digest};
use super::values::spelling;
use super::values::types::MyType;
use crate::error::Result;
use crate::plan::Table;
use crate::source::{Acknowledgement, Read, Rows};

const ROWS_A_STATEMENT: usize = 1000;

/// The columns that name a row: an outbox's id, or else the key.
pub(super) struct Naming<'a> {
    columns: Vec<(usize, &'a str, MyType)>,
}

impl<'a> Naming<'a> {
    pub(super) fn of(table: &'a Table) -> Self {
        let fields = if table.entry.needs.is_outbox { &[0] } else { table.key_fields() };
        let column = |&field: &usize| {
            (field, table.row.columns[field].name.as_str(), MyType::of(&table.row.columns[field].data_type))
        };
        Self { columns: fields.iter().map(column).collect() }
    }

    /// `None` if a part has no text. Such a row was never published.
    fn texts(&self, row: &[Value]) -> Option<Vec<String>> {
        let text = |(field, _, my_type): &(usize, &str, MyType)| {
            Some(spelling::text(my_type, row.get(*field)?).ok()?.into_owned())
        };
        self.columns.iter().map(text).collect()
    }

    /// For a flagged row.
    pub(super) fn receipt(&self, row: &[Value]) -> Option<String> {
        serde_json::to_string(&(self.texts(row)?, digest(row))).ok()
    }

    fn condition<'k>(&self, keys: impl Iterator<Item = &'k Vec<String>>) -> String {
        let columns: Vec<_> = self.columns.iter().map(|(_, name, my_type)| (*name, my_type)).collect();
        let in_sql = |key: &Vec<String>| {
            columns.iter().zip(key).map(|((_, my_type), text)| spelling::sql(my_type, text)).collect()
        };
        spelling::is_one_of(&columns, &keys.filter_map(in_sql).collect::<Vec<_>>())
    }
}

/// Returns how many rows it met.
pub(super) fn run(
    session: &Session,
    table: &Table,
    how: &Acknowledgement,
    receipts: &[String],
    max_event_bytes: usize,
) -> Result<u64> {
    let name = qualified(&table.name);
    let naming = Naming::of(table);
    let (read, statement, versions): (_, _, Vec<_>) = match how {
        Acknowledgement::DeleteTracked => return delete_tracked(session, table, receipts),
        Acknowledgement::SetFlag { column, value } => {
            let read = Read::Images { rows: &Rows::All, expected: None };
            let statement = format!("UPDATE {name} SET {}", assignments(session, table, column, value)?);
            (read, statement, receipts.iter().filter_map(|receipt| serde_json::from_str(receipt).ok()).collect())
        }
        Acknowledgement::DeleteMessages => {
            let version = |receipt: &String| {
                let [writer, _place, id] = receipt.splitn(3, ' ').collect::<Vec<_>>().try_into().ok()?;
                Some((vec![id.to_owned()], writer.parse().ok()?))
            };
            (Read::Messages(&Rows::All), format!("DELETE FROM {name}"), receipts.iter().filter_map(version).collect())
        }
    };
    let columns = RowDecoder::new(table, read, max_event_bytes).columns;
    let mut met = 0;
    for versions in versions.chunks(ROWS_A_STATEMENT) {
        let published: HashMap<&Vec<String>, u64> = versions.iter().map(|(key, digest)| (key, *digest)).collect();
        let held = format!(
            "SELECT {columns} FROM {name} WHERE {} FOR UPDATE SKIP LOCKED",
            naming.condition(published.keys().copied())
        );
        let mut unchanged = BTreeMap::new();
        session.each_values(&held, &mut |row| {
            let Some((&key, &version)) = naming.texts(row).and_then(|key| published.get_key_value(&key)) else {
                return Ok(());
            };
            *unchanged.entry(key).or_insert(true) &= version == digest(row);
            Ok(())
        })?;
        unchanged.retain(|_, is_unchanged| *is_unchanged);
        met += unchanged.len() as u64;
        one_by_one(
            session,
            unchanged.into_keys().map(|key| format!("{statement} WHERE {}", naming.condition(once(key)))),
        )?;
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

fn delete_tracked(session: &Session, table: &Table, receipts: &[String]) -> Result<u64> {
    let tracker = table.source.tracker.as_ref().map(|tracker| qualified(&tracker.table)).unwrap_or_default();
    let ids = receipts.iter().filter_map(|id| id.parse::<i64>().ok());
    one_by_one(session, ids.map(|id| format!("DELETE FROM {tracker} WHERE id = {id}")))?;
    Ok(receipts.len() as u64)
}

/// For several keys, MariaDB would scan a small table whatever it is told, and wait for every open transaction's rows.
fn one_by_one(session: &Session, statements: impl Iterator<Item = String>) -> Result<()> {
    let script = joined(statements, ";");
    if script.is_empty() { Ok(()) } else { Ok(session.run(&script)?) }
}
