//! Reads what a table has, before a write and after it.

use super::{RowServer, Values, statements};
use crate::db::rowwise::{SqlType, list};
use crate::db::write::{TargetColumn, TargetTable};
use crate::error::Result;
use crate::prehashed::{PrehashedMap, PrehashedSet};
use crate::target::WriteResult;

/// Takes a row that begins with the table's columns, and whether it is live.
type VisitStored<'a, T> = &'a mut dyn FnMut(&[<T as SqlType>::Value], bool) -> Result<()>;

/// What a table has under one key.
pub(super) struct StoredRow {
    pub(super) values: Values,
    /// The number of rows that are not marked as deleted.
    pub(super) copies: i64,
}

/// What the table has for these rows, by identity.
pub(super) fn look_up<S: RowServer>(
    server: &S,
    table: &TargetTable<S::Type>,
    rows: Vec<&Values>,
) -> WriteResult<PrehashedMap<u128, StoredRow>> {
    let wanted = PrehashedSet::from_iter(rows.iter().map(|row| row.identity));
    let mut stored = PrehashedMap::default();
    stored.reserve(wanted.len());
    each_found(server, table, rows, &mut |row, is_live| {
        let values = Values::of_stored(table, row);
        if wanted.contains(&values.identity) {
            let entry = stored.entry(values.identity);
            entry.or_insert(StoredRow { values, copies: 0 }).copies += i64::from(is_live);
        }
        Ok(())
    })?;
    Ok(stored)
}

/// Visits what the table has for these rows, and perhaps others. One without a key is scanned.
pub(super) fn each_found<S: RowServer>(
    server: &S,
    table: &TargetTable<S::Type>,
    mut rows: Vec<&Values>,
    visit: VisitStored<S::Type>,
) -> WriteResult {
    if table.is_keyless {
        return each_stored(server, table, table.is_latest(), visit);
    }
    let mut named = PrehashedSet::default();
    rows.retain(|row| named.insert(row.identity));
    if let Some(range) = server.dense_range(table, &rows)? {
        return each_stored(server, table, &range, visit);
    }
    let conditions = statements::finding(table, rows.into_iter())?;
    conditions
        .iter()
        .try_for_each(|it| each_stored(server, table, it, visit))
}

/// Visits the latest version of each row that meets the condition.
pub(super) fn each_stored<S: RowServer>(
    server: &S,
    table: &TargetTable<S::Type>,
    condition: &str,
    visit: VisitStored<S::Type>,
) -> WriteResult {
    let selection = |it: &TargetColumn<S::Type>| it.sql_type.selection(&it.name, None).value;
    let query = format!(
        "SELECT {}, CASE WHEN {} THEN 1 END FROM {} WHERE {condition} AND {}",
        list(table.columns.iter().map(selection)),
        statements::is_live(table),
        table.sql,
        table.is_latest()
    );
    server.select(&query, &mut |row| {
        visit(row, !row.last().is_none_or(S::Type::is_null))
    })
}
