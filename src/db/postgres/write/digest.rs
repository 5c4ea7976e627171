//! Digests of rows. It only reads, and needs no index and no temporary table.
//!
//! The server writes stored and published rows as text by the same types, so equal values match.

use super::incoming::TextArrays;
use super::session::WriteSession;
use super::table::{PgColumn, PgTable};
use crate::db::postgres::sql::list;
use crate::db::write::{RowHasher, VisitDigest, malformed};
use crate::target::{EventRow, RowDigest, WriteResult};

pub(super) fn of_stored(
    session: &WriteSession,
    table: &PgTable,
    visit: VisitDigest,
) -> WriteResult {
    let value = |column: &PgColumn| format!("t.{}", column.quoted());
    let select = select(table, |column| column.stored_text("t"), value);
    let query = format!("{select} FROM {}", table.current_rows());
    session.each_row(&query, &[], |row| visit(digest(table, row)))
}

pub(super) fn of_published(
    session: &WriteSession,
    table: &PgTable,
    rows: &[EventRow],
) -> WriteResult<Vec<RowDigest>> {
    let text = |column: &PgColumn| {
        let (new, raw) = (column.new_text(), column.incoming());
        match column.holds_incoming() {
            Some(holds) => format!("CASE WHEN {holds} THEN {new} ELSE 'not ' || {raw} END"),
            None => new,
        }
    };
    let select = select(table, text, |column| column.value(&column.incoming()));
    let mut parameters = TextArrays::default();
    let incoming = parameters.add(table, |_| true, rows)?;
    let query = format!("{select} FROM {incoming} i ORDER BY n");
    let texts = session.rows(&query, &parameters.typed())?;
    if texts.len() != rows.len() {
        return Err(malformed().into());
    }
    Ok(texts.iter().map(|row| digest(table, row)).collect())
}

/// Selects the `text` of every column, and the `value` of the key's columns as JSON.
fn select(
    table: &PgTable,
    text: fn(&PgColumn) -> String,
    value: fn(&PgColumn) -> String,
) -> String {
    let texts = list(table.columns.iter().map(text));
    let named = |column| format!("{} AS {}", value(column), column.quoted());
    let key = list(table.identifying().map(named));
    format!("SELECT ARRAY[{texts}], (SELECT to_json(key.*)::text FROM (SELECT {key}) key)")
}

fn digest(table: &PgTable, row: &tokio_postgres::Row) -> RowDigest {
    let mut hasher = RowHasher::new(table);
    for (column, text) in table.columns.iter().zip(row.get::<_, Vec<_>>(0)) {
        hasher.push(column, text);
    }
    RowDigest {
        key: row.get(1),
        ..hasher.finish()
    }
}
