//! A cycle's changes: found by [`diff`], kept on disk, and put in [`order`]. No client is used.
//!
//! Invariant: memory use is bounded in bytes, whatever the size of a table. Everything that grows
//! with the rows goes through a [`spool::Spool`] or an [`index::HashIndex`], which spill to files.

pub(crate) mod cascade;
mod change;
mod cursor;
mod dependency;
pub(crate) mod diff;
pub(crate) mod digest;
mod earlier;
pub(crate) mod index;
pub(crate) mod initial_rows;
mod key_change;
pub(crate) mod matching;
pub(crate) mod merge;
pub(crate) mod order;
pub(crate) mod prefilter;
pub(crate) mod reference;
mod ring;
mod schedule;
pub(crate) mod sort;
pub(crate) mod spool;
pub(crate) mod withhold;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use crate::error::Result;
use crate::event::envelope::Op;
pub(crate) use change::{Change, Step};
use spool::Spool;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    /// Keys that the mirror does not have.
    pub(crate) creates: u64,
    pub(crate) updates: u64,
    pub(crate) deletes: u64,
    /// The updates that go out as `r` events, in a resync.
    pub(crate) resent: u64,
    /// Creates and updates that only a sweep could find.
    pub(crate) missed: u64,
}

impl Counts {
    #[inline]
    fn add(&mut self, change: &Change) {
        match (change.replaces, change.after) {
            (None, _) => self.creates += 1,
            (_, None) => self.deletes += 1,
            _ => self.updates += 1,
        }
        self.resent += u64::from(change.op == Op::Read && change.replaces.is_some());
    }

    pub(crate) fn total(&self) -> u64 {
        self.creates + self.updates + self.deletes
    }
}

/// Every table's changes, each table's in the order of its keys.
pub(crate) struct Delta {
    spool: Spool,
    tables: Vec<Section>,
}

/// Where one table's changes are in the spool.
#[derive(Clone, Default)]
struct Section {
    places: Range<u64>,
    /// Where the keys begin to ascend anew, as they can in a table from [`initial_rows`].
    second_run: Option<u64>,
    counts: Counts,
}

impl Section {
    /// No changes yet. They will follow what the spool has now.
    fn at_end_of(spool: &Spool) -> Self {
        Self {
            places: spool.end()..spool.end(),
            ..Self::default()
        }
    }

    /// The table's earlier changes must be the last in the spool.
    #[inline]
    fn push(&mut self, spool: &mut Spool, change: &Change) -> Result<()> {
        change.write(spool)?;
        self.places.end = spool.end();
        self.counts.add(change);
        Ok(())
    }
}

impl Delta {
    pub(crate) fn new(spill: &Path, tables: usize) -> Self {
        Self {
            spool: Spool::new(spill),
            tables: vec![Section::default(); tables],
        }
    }

    pub(crate) fn counts(&self, table: usize) -> Counts {
        self.tables[table].counts
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tables.iter().all(|changes| changes.places.is_empty())
    }

    pub(crate) fn bytes(&self) -> u64 {
        let places = self.tables.iter().map(|changes| &changes.places);
        places.map(|places| places.end - places.start).sum()
    }

    pub(crate) fn each(
        &self,
        table: usize,
        mut visit: impl FnMut(Change) -> Result<()>,
    ) -> Result<()> {
        self.each_placed(table, |_, change| visit(change))
    }

    /// Offers the changes from `place` on, in the order in which they were written, until one is
    /// not taken. Moves `place` to that change.
    pub(crate) fn offer_from(
        &self,
        place: &mut u64,
        mut take: impl FnMut(Change) -> Result<bool>,
    ) -> Result<()> {
        let mut reader = self.spool.reader(*place..self.spool.end());
        while reader.advance()? && take(Change::read(reader.record())?)? {
            *place = reader.next_place();
        }
        Ok(())
    }

    /// Only the changes that pass the test.
    pub(crate) fn filtered(&self, is_kept: impl Fn(&Change) -> bool) -> Result<Self> {
        self.filtered_by_place(|_, change| Ok(is_kept(change)))
    }

    fn filtered_by_place(&self, is_kept: impl Fn(u64, &Change) -> Result<bool>) -> Result<Self> {
        let mut kept = Self::new(self.spool.directory(), self.tables.len());
        for table in 0..self.tables.len() {
            let mut changes = Section::at_end_of(&kept.spool);
            self.each_placed(table, |place, change| {
                if is_kept(place, &change)? {
                    changes.push(&mut kept.spool, &change)?;
                }
                Ok(())
            })?;
            // A change does not record whether a sweep found it.
            let written = changes.counts.creates + changes.counts.updates;
            changes.counts.missed = self.counts(table).missed.min(written);
            kept.tables[table] = changes;
        }
        Ok(kept)
    }

    fn any(&self, table: usize, test: impl Fn(&Change) -> bool) -> Result<bool> {
        let mut found = false;
        self.each(table, |change| {
            found = found || test(&change);
            Ok(())
        })?;
        Ok(found)
    }

    /// The number of changes in these tables.
    fn total(&self, tables: &BTreeSet<usize>) -> u64 {
        tables.iter().map(|&table| self.counts(table).total()).sum()
    }

    /// Also gives each change's place, by which [`Self::at`] finds it again.
    fn each_placed(
        &self,
        table: usize,
        mut visit: impl FnMut(u64, Change) -> Result<()>,
    ) -> Result<()> {
        let places = &self.tables[table].places;
        let middle = self.tables[table].second_run.unwrap_or(places.end);
        let mut second = self.spool.reader(middle..places.end);
        let mut has_second = second.advance()?;
        self.spool.each(places.start..middle, |place, record| {
            let change = Change::read(record)?;
            while has_second && Change::read(second.record())?.key < change.key {
                visit(second.place(), Change::read(second.record())?)?;
                has_second = second.advance()?;
            }
            visit(place, change)
        })?;
        while has_second {
            visit(second.place(), Change::read(second.record())?)?;
            has_second = second.advance()?;
        }
        Ok(())
    }

    fn new_index(&self, capacity: u64) -> index::HashIndex {
        index::HashIndex::new(self.spool.directory(), capacity)
    }

    fn at<'a>(&self, place: u64, buffer: &'a mut Vec<u8>) -> Result<Change<'a>> {
        Change::read(self.spool.record_at(place, buffer)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_keeps_the_count_of_missed_rows_up_to_what_remains() {
        let mut delta = Delta::new(&std::env::temp_dir(), 1);
        let mut rows = initial_rows::InitialRows::new(&mut delta, 0);
        (1..=3).for_each(|key| rows.push(&[key], b"row").unwrap());
        rows.finish(&mut |_| Ok(())).unwrap();
        delta.tables[0].counts.missed = 2;
        for (last_key, missed) in [(3, 2), (1, 1), (0, 0)] {
            let kept = delta.filtered(|change| change.key[0] <= last_key);
            assert_eq!(kept.unwrap().counts(0).missed, missed);
        }
    }
}
