//! Gives a table its whole contents.
//!
//! Invariant: a table with a key is scanned once for its stale rows, and memory does not grow with
//! it. The keys of both sides are sorted on disk and merged.

use super::{RowServer, TableSteps, Values, each_stored, is_live, rows_a_part};
use crate::db::write::TableLoad;
use crate::delta::sort::Sorter;
use crate::error::Error;
use crate::event::envelope::Op;
use crate::source::Stamp;
use crate::target::{Contents, EventRow, RefusalKind, WriteError, WriteResult, verdict};

/// Without a key, a row's key is all of it.
const KEY_BYTES_A_PART: usize = 4 << 20;

pub(super) fn run<S: RowServer>(
    server: &mut S,
    load: &TableLoad<S::Type>,
    prunes: bool,
    at: Stamp,
) -> WriteResult {
    let (table, contents) = load;
    if prunes {
        prune(server, load, at)?;
    }
    let mut write = |only_deletes: bool| {
        each_chunk(*contents, |rows| {
            for rows in rows.chunks(rows_a_part(table)) {
                let mut change = TableSteps::new(table, at).plan(server, Op::Read, rows, false)?;
                if only_deletes {
                    change = change.split_off_deletes();
                }
                change.carry_out(server)?;
            }
            Ok(())
        })
    };
    match write(false) {
        Err(WriteError::Refused(refusal)) if refusal.kind == RefusalKind::Collision => {
            write(true)?;
            write(false)
        }
        result => result,
    }
}

/// Ends the rows that the topic lacks.
fn prune<S: RowServer>(server: &mut S, load: &TableLoad<S::Type>, at: Stamp) -> WriteResult {
    let (table, _) = load;
    let mut keys = keys(server, load)?;
    let mut keys = keys.sorted()?;
    let mut identity = Vec::new();
    // Each published row answers for one stored copy.
    let mut unmatched = 0;
    let mut is_published = false;
    let mut stale = TableSteps::new(table, at);
    let mut stale_bytes = 0;
    while let Some((next, stored_key)) = keys.current() {
        if next != identity {
            next.clone_into(&mut identity);
            unmatched = 0;
            is_published = stored_key.is_empty();
        }
        let mut stale_row = None;
        if stored_key.is_empty() {
            unmatched += 1;
        } else if unmatched > 0 {
            unmatched -= 1;
        } else {
            let texts = serde_json::from_slice(stored_key).map_err(Error::storage)?;
            stale_row = Some(Values::new(table, texts));
            stale_bytes += stored_key.len();
        }
        keys.advance()?;
        if let Some(row) = stale_row {
            let has_more = keys.current().is_some_and(|(next, _)| next == identity);
            stale.end(row, !is_published && !has_more);
        }
        if stale.steps.len() == rows_a_part(table) || stale_bytes > KEY_BYTES_A_PART {
            stale.carry_out(server)?;
            stale = TableSteps::new(table, at);
            stale_bytes = 0;
        }
    }
    stale.carry_out(server)
}

/// Under each identity: an empty value for each published row, then the key of each stored row.
fn keys<S: RowServer>(server: &S, (table, contents): &TableLoad<S::Type>) -> WriteResult<Sorter> {
    let mut keys = Sorter::new(&std::env::temp_dir());
    each_chunk(*contents, |rows| {
        for row in rows {
            let values = Values::of_event(table, row.image)?;
            keys.push(&values.identity.to_be_bytes(), [&[], &[]])?;
        }
        Ok(())
    })?;
    each_stored(server, table, &is_live(table), &mut |row, _| {
        let mut values = Values::of_stored(table, row);
        for (column, text) in table.columns.iter().zip(&mut values.texts) {
            text.take_if(|_| !column.identifies);
        }
        let key = serde_json::to_vec(&values.texts).map_err(Error::storage)?;
        keys.push(&values.identity.to_be_bytes(), [&key, &[]])
    })?;
    Ok(keys)
}

fn each_chunk(
    rows: &dyn Contents,
    mut visit: impl FnMut(&[EventRow]) -> WriteResult,
) -> WriteResult {
    let mut refused = None;
    let visited = rows.each_chunk(&mut |chunk| {
        refused = verdict(visit(chunk))?.err();
        let stop = refused.clone().map(|it| it.into_error(rows.about()));
        stop.map_or(Ok(()), Err)
    });
    match refused {
        Some(refusal) => Err(refusal.into()),
        None => Ok(visited?),
    }
}
