//! Removes the rows that a load has left behind because it went row by row.
//!
//! That takes a whole load, which is tried as soon as it may pass. It cannot await the last parked
//! row, since a row that is to be removed may hold the very value that a parked one needs.
//!
//! Invariant: no table is unpruned once nothing is parked.

use std::collections::{BTreeMap, BTreeSet};

use super::load::Load;
use super::session::Session;
use crate::config::TableName;
use crate::error::{Result, some_of};

#[derive(Default)]
pub(super) struct Pruning {
    /// How many rows were parked when these tables' load was refused. The next try awaits fewer.
    refused: BTreeMap<BTreeSet<TableName>, usize>,
}

impl Pruning {
    pub(super) fn run(&mut self, session: &mut Session) -> Result<()> {
        if session.position.unpruned.is_empty() {
            self.refused.clear();
            return Ok(());
        }
        self.try_load(session)?;
        if !session.position.unpruned.is_empty() {
            let names = Vec::from_iter(session.position.unpruned.iter().map(ToString::to_string));
            session.feed.warn_once(format!(
                "rows that the topics lack stay in {} while rows are parked; \
                 see `strandline parked`",
                some_of(&names)
            ));
        }
        Ok(())
    }

    fn was_refused(&self, tables: &BTreeSet<TableName>, parked: usize) -> bool {
        self.refused.get(tables).is_some_and(|then| parked >= *then)
    }

    /// Tries all the tables, and then those that have no parked row.
    fn try_load(&mut self, session: &mut Session) -> Result<()> {
        let parked = &session.position.parked;
        let count = parked.len();
        let mut tables = session.position.unpruned.clone();
        if session.has_hopeless_row || self.was_refused(&tables, count) {
            for row in parked {
                tables.remove(&row.table);
            }
        }
        if tables.is_empty() || self.was_refused(&tables, count) {
            return Ok(());
        }
        let start = session.position.clone();
        let load = Load::in_place(session, &|table| tables.contains(table), true)?;
        let verdict = load.uncounted().try_whole(session, &|next, left_out| {
            for (table, columns) in left_out {
                next.left_out.entry(table).or_default().extend(columns);
            }
            next.unpruned.retain(|table| !tables.contains(table));
        })?;
        match verdict {
            Err(_) if count > 0 => {
                self.refused.insert(tables, count);
                session.start_over(&start)?;
                self.try_load(session)
            }
            verdict => verdict,
        }
    }
}
