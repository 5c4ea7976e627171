//! Gives a table its whole contents.
//!
//! Invariant: the table is scanned once for its stale rows, and memory does not grow with it. The
//! keys of both sides are sorted on disk and merged.

use std::rc::Rc;

use super::change::{Change, each_stored};
use super::statements::is_live;
use super::values::Values;
use super::{ROWS_A_PART, RowServer, WrittenType};
use crate::db::write::table::TargetTable;
use crate::delta::sort::Sorter;
use crate::error::Error;
use crate::event::envelope::Op;
use crate::source::Stamp;
use crate::target::{Batch, Contents, RefusalKind, Row, WriteError, WriteResult, verdict};

/// Without a key, a row's key is all of it.
const KEY_BYTES_A_PART: usize = 4 << 20;

pub(super) struct TableLoad<'a, T: WrittenType> {
    pub(super) table: &'a Rc<TargetTable<T>>,
    pub(super) contents: &'a dyn Contents,
    pub(super) at: Stamp,
}

impl<T: WrittenType> TableLoad<'_, T> {
    pub(super) fn run<S: RowServer<Type = T>>(&self, server: &mut S, prunes: bool) -> WriteResult {
        if prunes {
            self.prune(server)?;
        }
        let write =
            |server: &mut S| self.each_chunk(|rows| self.plan(server, rows)?.carry_out(server));
        match write(server) {
            Err(WriteError::Refused(refusal)) if refusal.kind == RefusalKind::Collision => {
                self.each_chunk(|rows| {
                    self.plan(server, rows)?
                        .split_off_deletes()
                        .carry_out(server)
                })?;
                write(server)
            }
            result => result,
        }
    }

    fn plan(&self, server: &impl RowServer<Type = T>, rows: &[Row]) -> WriteResult<Change<T>> {
        let batch = Batch {
            mapping: self.contents.mapping(),
            op: Op::Read,
            at: self.at,
            rows: rows.to_vec(),
        };
        Change::plan(server, self.table, &batch, false)
    }

    /// Ends the rows that the topic lacks.
    fn prune(&self, server: &mut impl RowServer<Type = T>) -> WriteResult {
        let mut keys = self.keys(server)?;
        let mut keys = keys.sorted()?;
        let mut identity = Vec::new();
        // Each published row answers for one stored copy.
        let mut unmatched = 0;
        let mut stale = Vec::new();
        let mut stale_bytes = 0;
        while let Some((next, stored_key)) = keys.current() {
            if next != identity {
                next.clone_into(&mut identity);
                unmatched = 0;
            }
            if stored_key.is_empty() {
                unmatched += 1;
            } else if unmatched > 0 {
                unmatched -= 1;
            } else {
                let texts = serde_json::from_slice(stored_key).map_err(Error::storage)?;
                stale.push(Values::new(self.table, texts));
                stale_bytes += stored_key.len();
            }
            if stale.len() == ROWS_A_PART || stale_bytes > KEY_BYTES_A_PART {
                Change::ending(self.table, std::mem::take(&mut stale), self.at)
                    .carry_out(server)?;
                stale_bytes = 0;
            }
            keys.advance()?;
        }
        Change::ending(self.table, stale, self.at).carry_out(server)
    }

    /// Under each identity: an empty value for each published row, and then the key of each stored
    /// row.
    fn keys(&self, server: &impl RowServer<Type = T>) -> WriteResult<Sorter> {
        let table = self.table;
        let mut keys = Sorter::new(&std::env::temp_dir());
        self.each_chunk(|rows| {
            for row in rows {
                let values = Values::of_event(table, self.contents.mapping(), row.image)?;
                keys.push(&values.identity.to_be_bytes(), [&[], &[]])?;
            }
            Ok(())
        })?;
        each_stored(server, table, &is_live(table), &mut |values, _| {
            let identity = values.identity.to_be_bytes();
            let key = serde_json::to_vec(&values.into_key_texts(table)).map_err(Error::storage)?;
            keys.push(&identity, [&key, &[]])
        })?;
        Ok(keys)
    }

    fn each_chunk(&self, mut visit: impl FnMut(&[Row]) -> WriteResult) -> WriteResult {
        let mut refused = None;
        let visited = self.contents.each_chunk(&mut |rows| {
            let Err(refusal) = verdict(visit(rows))? else {
                return Ok(());
            };
            refused = Some(refusal.clone());
            Err(refusal.into_error(self.contents.about()))
        });
        match refused {
            Some(refusal) => Err(refusal.into()),
            None => Ok(visited?),
        }
    }
}
