//! A cycle's changes: found by [`diff`], kept on disk, and put in [`order`]. No client is imported here.
//!
//! Invariant: memory use is bounded in bytes, whatever the size of a table. Everything that grows with
//! the rows goes through a [`spool::Spool`] or an [`index::Index`], which spill to files.

mod cursor;
mod dependency;
pub(crate) mod diff;
pub(crate) mod digest;
mod earlier;
mod index;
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
mod withhold;

use std::ops::Range;
use std::path::Path;

use crate::error::{Error, Result};
use crate::event::avro;
use crate::event::envelope::Op;
use spool::Spool;

/// One row's difference between the mirror and the database. Both images are in today's layout.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Change<'a> {
    /// The table's position in the plan.
    pub(crate) table: usize,
    pub(crate) op: Op,
    pub(crate) key: &'a [u8],
    /// The checksum of the mirror's entry that this change replaces.
    pub(crate) replaces: Option<u64>,
    /// `None` for a new key, and for one whose record somebody else wrote.
    pub(crate) before: Option<&'a [u8]>,
    pub(crate) after: Option<&'a [u8]>,
}

impl<'a> Change<'a> {
    fn write(&self, spool: &mut Spool) -> Result<()> {
        self.with_parts(|parts| spool.push(parts))
    }

    #[inline]
    fn with_parts<T>(&self, take: impl FnOnce(&[&[u8]]) -> T) -> T {
        let before = self.before.unwrap_or_default();
        let after = self.after.unwrap_or_default();
        let mut head = [0; 20];
        head[0] = self.op as u8;
        head[1] = self.replaces.is_some().into();
        head[2..4].copy_from_slice(&(self.key.len() as u16).to_le_bytes());
        head[4..8].copy_from_slice(&(self.table as u32).to_le_bytes());
        head[8..12].copy_from_slice(&(before.len() as u32).to_le_bytes());
        head[12..].copy_from_slice(&self.replaces.unwrap_or_default().to_le_bytes());
        take(&[&head, self.key, before, after])
    }

    fn read(record: &'a [u8]) -> Result<Self> {
        let parse = || {
            let (head, rest) = record.split_first_chunk::<20>()?;
            let (key, rest) = rest.split_at_checked(u16::from_le_bytes(*head[2..].first_chunk()?).into())?;
            let (before, after) = rest.split_at_checked(u32::from_le_bytes(*head[8..].first_chunk()?) as usize)?;
            Some(Self {
                table: u32::from_le_bytes(*head[4..].first_chunk()?) as usize,
                op: Op::from_byte(head[0])?,
                key,
                replaces: (head[1] == 1).then_some(u64::from_le_bytes(*head.last_chunk()?)),
                // A row has at least one field, so no image is empty.
                before: Some(before).filter(|image| !image.is_empty()),
                after: Some(after).filter(|image| !image.is_empty()),
            })
        };
        parse().ok_or_else(Error::changed_file)
    }
}

/// What a subscriber applies in one statement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step<'a> {
    Single(Change<'a>),
    /// The create takes over a unique value of the deleted row.
    KeyChange {
        delete: Change<'a>,
        create: Change<'a>,
    },
}

impl<'a> Step<'a> {
    /// In the order of their events.
    pub(crate) fn changes(self) -> impl Iterator<Item = Change<'a>> {
        let changes = match self {
            Self::Single(change) => [Some(change), None],
            Self::KeyChange { delete, create } => [Some(delete), Some(create)],
        };
        changes.into_iter().flatten()
    }

    /// The row before the step and after it.
    fn net(self) -> Change<'a> {
        match self {
            Self::Single(change) => change,
            Self::KeyChange { delete, create } => Change { before: delete.before, ..create },
        }
    }

    fn to_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for change in self.changes() {
            change.with_parts(|parts| avro::put_bytes(&mut bytes, &parts.concat()));
        }
        bytes
    }

    fn read(mut bytes: &'a [u8]) -> Option<Self> {
        let first = Change::read(avro::take_bytes(&mut bytes)?).ok()?;
        Some(match avro::take_bytes(&mut bytes) {
            None => Self::Single(first),
            Some(second) => Self::KeyChange { delete: first, create: Change::read(second).ok()? },
        })
    }
}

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
    tables: Vec<Changes>,
}

/// Where one table's changes are in the spool.
#[derive(Clone, Default)]
struct Changes {
    places: Range<u64>,
    /// Where the keys begin to ascend anew, as those of [`initial_rows`] rows can.
    second_run: Option<u64>,
    counts: Counts,
}

impl Changes {
    fn starting_at(place: u64) -> Self {
        Self { places: place..place, ..Self::default() }
    }
}

impl Delta {
    pub(crate) fn new(spill: &Path, tables: usize) -> Self {
        Self { spool: Spool::new(spill), tables: vec![Changes::default(); tables] }
    }

    pub(crate) fn counts(&self, table: usize) -> Counts {
        self.tables[table].counts
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tables.iter().all(|changes| changes.places.is_empty())
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.tables.iter().map(|changes| changes.places.end - changes.places.start).sum()
    }

    pub(crate) fn each(&self, table: usize, mut visit: impl FnMut(Change) -> Result<()>) -> Result<()> {
        self.each_placed(table, |_, change| visit(change))
    }

    /// Only the changes that pass the test.
    pub(crate) fn filtered(&self, is_kept: impl Fn(&Change) -> bool) -> Result<Self> {
        let mut kept = Self::new(self.spool.directory(), self.tables.len());
        for table in 0..self.tables.len() {
            let mut changes = Changes::starting_at(kept.spool.end());
            self.each(table, |change| {
                if !is_kept(&change) {
                    return Ok(());
                }
                changes.counts.add(&change);
                change.write(&mut kept.spool)
            })?;
            changes.places.end = kept.spool.end();
            kept.tables[table] = changes;
        }
        Ok(kept)
    }

    /// Also gives each change's place, by which [`Self::at`] finds it again.
    fn each_placed(&self, table: usize, mut visit: impl FnMut(u64, Change) -> Result<()>) -> Result<()> {
        let Changes { places, second_run, .. } = &self.tables[table];
        let middle = second_run.unwrap_or(places.end);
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
        let rest = if has_second { second.place() } else { places.end };
        self.spool.each(rest..places.end, |place, record| visit(place, Change::read(record)?))
    }

    fn new_index(&self, capacity: u64) -> Result<index::Index> {
        index::Index::new(self.spool.directory(), capacity)
    }

    fn at<'a>(&self, place: u64, buffer: &'a mut Vec<u8>) -> Result<Change<'a>> {
        Change::read(self.spool.record_at(place, buffer)?)
    }
}
