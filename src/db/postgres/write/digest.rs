//! Digests of rows. It only reads, and needs no index and no temporary table.
//!
//! Invariant: both sides are hashed as the server would print them, so equal values match. A
//! published value goes to the server for that, unless its [`Printing`] is known.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::incoming::{TextArrays, texts_by_column};
use super::printing::Printing;
use super::session::WriteSession;
use super::table::{PgColumn, PgTable};
use crate::db::postgres::sql::list;
use crate::db::write::{RowHasher, VisitDigest, key_as_json, malformed};
use crate::target::{EventRow, RowDigest, WriteResult};

pub(super) fn of_stored(
    session: &WriteSession,
    table: &PgTable,
    visit: VisitDigest,
) -> WriteResult {
    let texts = list(table.columns.iter().map(|it| it.stored_text("t")));
    let query = format!("SELECT {texts} FROM {}", table.current_rows());
    session.each_row(&query, &[], |row| {
        let texts = (0..row.len()).map(|place| text_at(row, place));
        visit(digest(table, &Vec::from_iter(texts)))
    })
}

pub(super) fn of_published(
    session: &WriteSession,
    table: &PgTable,
    rows: &[EventRow],
) -> WriteResult<Vec<RowDigest>> {
    // An original is spelt as its source has it.
    let originals = rows
        .iter()
        .flat_map(|it| table.mapping.row.split(it.image).1);
    let with_originals = BTreeSet::from_iter(originals.map(|(field, _)| field));
    let printing = |it: &PgColumn| Printing::of(it).filter(|_| !with_originals.contains(&it.field));
    let printings = Vec::from_iter(table.columns.iter().map(printing));

    let printed = printed_by_server(session, table, |it| printing(it).is_none(), rows)?;
    let known = Vec::from_iter(table.columns.iter().filter(|it| printing(it).is_some()));
    let known = texts_by_column(table, &known, rows.iter().map(|row| row.image))?;
    let digest = |row: usize| {
        let (mut known, mut asked) = (known.iter(), 0..);
        let text = |printing: &Option<Printing>| match printing {
            Some(printing) => Some(printing.apply(known.next()?.get(row)?)),
            None => text_at(&printed[row], asked.next()?),
        };
        digest(table, &Vec::from_iter(printings.iter().map(text)))
    };
    Ok((0..rows.len()).map(digest).collect())
}

/// The wanted columns of each row. With no such column there is no answer.
fn printed_by_server(
    session: &WriteSession,
    table: &PgTable,
    is_wanted: impl Fn(&PgColumn) -> bool,
    rows: &[EventRow],
) -> WriteResult<Vec<tokio_postgres::Row>> {
    let text = |column: &PgColumn| {
        let (new, raw) = (column.new_text(), column.incoming());
        match column.holds_incoming() {
            Some(holds) => format!("CASE WHEN {holds} THEN {new} ELSE 'not ' || {raw} END"),
            None => new,
        }
    };
    let texts = list(table.columns.iter().filter(|it| is_wanted(it)).map(text));
    if texts.is_empty() {
        return Ok(Vec::new());
    }
    let mut parameters = TextArrays::default();
    let incoming = parameters.add(table, is_wanted, rows)?;
    let query = format!("SELECT {texts} FROM {incoming} i ORDER BY n");
    let printed = session.rows(&query, &parameters.typed())?;
    if printed.len() != rows.len() {
        return Err(malformed().into());
    }
    Ok(printed)
}

fn text_at(row: &tokio_postgres::Row, place: usize) -> Option<Cow<'_, str>> {
    row.get::<_, Option<&str>>(place).map(Cow::from)
}

fn digest(table: &PgTable, texts: &[Option<Cow<str>>]) -> RowDigest {
    let mut hasher = RowHasher::new(table);
    for (column, text) in table.columns.iter().zip(texts) {
        hasher.push(column, text.as_deref());
    }
    RowDigest {
        key: key_as_json(table, texts.iter().map(Option::as_deref)),
        ..hasher.finish()
    }
}
