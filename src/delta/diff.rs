//! The one diff that decides every event: a method's candidates against the mirror.
//!
//! Invariant: a change is recorded only where the mirror and the database really differ. So a
//! method may nominate too much, and an initial load is just a diff against nothing. A row is
//! deleted only on evidence: its key was nominated as gone, or the candidates are complete and do
//! not hold it.

use std::collections::BTreeSet;
use std::ops::Deref;

use super::cursor::MirrorCursor;
use super::digest::{Digest, MirrorEntry};
use super::earlier::EarlierSchemas;
use super::prefilter::Prefilter;
use super::sort::{Sorted, Sorter};
use super::spool::Spool;
use super::{Change, Delta, Section};
use crate::error::Result;
use crate::event::avro::SchemaId;
use crate::event::envelope::Op;
use crate::event::ignored::{self, IgnoredWithin};
use crate::event::key;
use crate::event::layout::Layout;
use crate::event::projection::Renames;
use crate::event::wire::RowForm;

/// What a read says about a key, as the first byte of a value in the sorter; a row's image follows.
pub(crate) mod candidate {
    pub(crate) const ROW: u8 = 0;
    /// A row that the table's own method would not have nominated.
    pub(crate) const SWEPT_ROW: u8 = 1;
    /// The key exists, and its row has not been written since it was last compared.
    pub(crate) const UNCHANGED: u8 = 2;
    /// The key exists, but its row cannot be published; what was published before stays.
    pub(crate) const BAD: u8 = 3;
    /// The key no longer exists, unless another candidate says that it does.
    /// If the database has named the key, its variant follows, in little-endian.
    pub(crate) const GONE: u8 = 4;
    /// A row that is to be published again, changed or not.
    pub(crate) const REPEATED_ROW: u8 = 5;
}

/// Keys and their entries, in order.
pub(crate) type MirrorScan<Bytes> = Box<dyn Iterator<Item = Result<(Bytes, Bytes)>>>;

/// One table's rows in the mirror, each in the form that [`MirrorEntry::parse`] reads.
pub(crate) trait MirrorRows {
    type Bytes: Deref<Target = [u8]>;
    fn digest(&self) -> Digest;
    fn get(&self, key: &[u8]) -> Result<Option<Self::Bytes>>;
    /// From the first key that is not below this one.
    fn scan_from(&self, key: &[u8]) -> MirrorScan<Self::Bytes>;
    fn layout(&self, schema: SchemaId) -> Result<Option<Layout>>;

    fn scan(&self) -> MirrorScan<Self::Bytes> {
        self.scan_from(&[])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DiffMode {
    Changes,
    /// New keys are `r` events.
    Load,
    /// Every row is an `r` event, changed or not.
    Resync,
}

pub(crate) struct Rules<'a> {
    pub(crate) table: usize,
    pub(crate) layout: &'a Layout,
    pub(crate) form: &'a RowForm,
    /// Fields whose change alone is no event.
    pub(crate) ignored: &'a [usize],
    pub(crate) ignored_within: &'a [IgnoredWithin],
    /// Fields that carry on the values of a column which has gone from their place.
    pub(crate) renamable: &'a [usize],
    pub(crate) renames: Option<&'a Renames>,
    /// Columns in which subscribers may hold values that later events did not replace.
    pub(crate) stale_columns: Option<&'a BTreeSet<String>>,
    /// Equal keys are copies of one row, to be numbered.
    pub(crate) count_copies: bool,
    /// A row that has gone stays as it was published.
    pub(crate) skips_deletes: bool,
    pub(crate) mode: DiffMode,
    /// The most bytes of key and images that one event can carry.
    pub(crate) max_bytes: usize,
}

/// What the diff cannot decide by itself. The caller may stop the diff by returning an error.
pub(crate) enum Finding<'a> {
    Duplicate {
        key: &'a [u8],
    },
    /// The change is left out of the delta.
    Oversized(Oversized<'a>),
    /// A change replaces a row that had a value in this column, which today's layout lacks.
    StaleColumn {
        column: &'a str,
    },
    /// A key was said to be unchanged, but was never published.
    Unpublished {
        key: &'a [u8],
    },
    /// The database has named another key than the mirror's row has, and the two are published as
    /// one. Only all rows can tell whether that row is still there.
    Lookalike,
}

/// Takes each finding as it is made.
pub(crate) type OnFinding<'a> = &'a mut dyn FnMut(Finding) -> Result<()>;

/// A row whose event would be too large.
pub(crate) struct Oversized<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) image: &'a [u8],
    /// Of the event's keys and images.
    pub(crate) bytes: usize,
}

impl Delta {
    /// Sets a table's changes, in place of any that an earlier read of this cycle found.
    ///
    /// With a `prefilter` the candidates are complete: every key in the table is among them, or the
    /// prefilter has dropped it. After an error the table keeps the changes that it had.
    pub(crate) fn diff<M: MirrorRows>(
        &mut self,
        rules: &Rules,
        candidates: &mut Sorter,
        mirror: &M,
        mut prefilter: Option<Prefilter<M>>,
        report: OnFinding,
    ) -> Result<()> {
        let mut key_diff = KeyDiff {
            rules,
            report,
            changes: Section::at_end_of(&self.spool),
            spool: &mut self.spool,
            schemas: EarlierSchemas::new(mirror, rules),
            is_complete: prefilter.is_some(),
            buffer: Vec::new(),
        };
        let mut cursor = MirrorCursor::new(mirror);
        let mut candidates = Distinct::new(candidates, rules.count_copies)?;
        while let Some(candidate) = candidates.next(key_diff.report)? {
            let key = candidate.key;
            let stored = match &mut prefilter {
                None => cursor.get(key)?,
                Some(prefilter) if prefilter.has_passed(key) => {
                    let stored = cursor.get(key)?;
                    // The prefilter has dropped another row with this key.
                    if stored.is_some() && !candidate.was_gone {
                        (key_diff.report)(Finding::Duplicate { key })?;
                    }
                    stored
                }
                Some(prefilter) => key_diff.delete_below(Some(key), prefilter)?,
            };
            key_diff.decide(key, stored.as_deref(), candidate.value)?;
        }
        if let Some(prefilter) = &mut prefilter {
            key_diff.delete_below(None, prefilter)?;
            prefilter.check_sum()?;
        }
        self.tables[rules.table] = key_diff.changes;
        Ok(())
    }
}

struct Candidate<'a> {
    key: &'a [u8],
    value: &'a [u8],
    /// The key was nominated as gone, whether or not a row has overruled that.
    was_gone: bool,
}

/// The candidates in order, one for each key.
struct Distinct<'a> {
    sorted: Sorted<'a>,
    count_copies: bool,
    key: Vec<u8>,
    value: Vec<u8>,
    /// The length of `key` without its copy's number, and that number.
    copy: (usize, i64),
}

impl<'a> Distinct<'a> {
    fn new(candidates: &'a mut Sorter, count_copies: bool) -> Result<Self> {
        Ok(Self {
            sorted: candidates.sorted()?,
            count_copies,
            key: Vec::new(),
            value: Vec::new(),
            copy: (0, 0),
        })
    }

    #[inline]
    fn next(&mut self, report: OnFinding) -> Result<Option<Candidate<'_>>> {
        let Some((key, value)) = self.sorted.current() else {
            return Ok(None);
        };
        let repeats = self.count_copies && *key == self.key[..self.copy.0];
        self.copy = (key.len(), if repeats { self.copy.1 + 1 } else { 1 });
        key.clone_into(&mut self.key);
        value.clone_into(&mut self.value);
        self.sorted.advance()?;
        if self.count_copies {
            key::push_integer(&mut self.key, self.copy.1);
        }
        let mut was_gone = self.value[0] == candidate::GONE;
        while let Some((key, value)) = self.sorted.current().filter(|(key, _)| **key == self.key) {
            was_gone |= value[0] == candidate::GONE;
            match (self.value[0], value[0]) {
                (_, candidate::GONE) => {}
                (candidate::GONE, _) => value.clone_into(&mut self.value),
                _ => report(Finding::Duplicate { key })?,
            }
            self.sorted.advance()?;
        }
        Ok(Some(Candidate {
            key: &self.key,
            value: &self.value,
            was_gone,
        }))
    }
}

/// Decides one key at a time.
struct KeyDiff<'a, M> {
    rules: &'a Rules<'a>,
    report: OnFinding<'a>,
    changes: Section,
    spool: &'a mut Spool,
    schemas: EarlierSchemas<'a, M>,
    /// Every key in the table is among the candidates.
    is_complete: bool,
    buffer: Vec<u8>,
}

impl<M: MirrorRows> KeyDiff<'_, M> {
    /// The mirror's keys below `wanted` have no candidate. Returns the entry of `wanted` itself.
    #[inline]
    fn delete_below(
        &mut self,
        wanted: Option<&[u8]>,
        prefilter: &mut Prefilter<M>,
    ) -> Result<Option<M::Bytes>> {
        while let Some((key, entry)) = prefilter.next_up_to(wanted)? {
            if wanted == Some(&key) {
                return Ok(Some(entry));
            }
            self.decide(&key, Some(&entry), &[candidate::GONE])?;
        }
        Ok(None)
    }

    #[inline]
    fn decide(&mut self, key: &[u8], stored: Option<&[u8]>, candidate: &[u8]) -> Result<()> {
        let rules = self.rules;
        let entry = stored.map(MirrorEntry::parse);
        let after = match (candidate[0], entry) {
            (candidate::ROW | candidate::SWEPT_ROW | candidate::REPEATED_ROW, _) => {
                Some(&candidate[1..])
            }
            (candidate::GONE, Some(entry))
                if rules.skips_deletes && entry != MirrorEntry::FOREIGN =>
            {
                return Ok(());
            }
            (candidate::GONE, Some(_)) => None,
            (candidate::UNCHANGED, None) => return (self.report)(Finding::Unpublished { key }),
            _ => return Ok(()),
        };
        let earlier = match entry {
            Some(entry) => self.schemas.get(entry.schema)?,
            None => None,
        };
        let published = entry.map_or(&[][..], |entry| entry.image);
        let mut before = None;
        let mut is_rekeyed = false;
        let mut is_resent =
            rules.mode == DiffMode::Resync || candidate[0] == candidate::REPEATED_ROW;
        if let Some(earlier) = &earlier
            && let Some(old) = earlier.projection.apply(published, &mut self.buffer)
        {
            is_rekeyed = rules.names_another_key(candidate, old.row);
            if is_rekeyed && !self.is_complete {
                (self.report)(Finding::Lookalike)?;
            }
            if !old.lossy && after.is_some_and(|after| rules.are_alike(old.row, after)) {
                is_resent |= earlier.lacks_stale_column;
                if !is_resent {
                    return Ok(());
                }
            }
            before = Some(old.row);
        }
        if let Some(earlier) = earlier {
            earlier.report_stale_columns(published, self.report)?;
        }
        let op = match (entry, after, rules.mode) {
            (_, None, _) => Op::Delete,
            // Only an update tells subscribers the key that they have the row under.
            _ if is_rekeyed => Op::Update,
            _ if is_resent => Op::Read,
            (None, _, DiffMode::Load) => Op::Read,
            (None, _, _) => Op::Create,
            (Some(_), _, _) => Op::Update,
        };
        let sent_before = if op == Op::Update { before } else { None };
        if let Some(row) = after.and_then(|image| rules.oversized(key, sent_before, image)) {
            return (self.report)(Finding::Oversized(row));
        }
        let change = Change {
            table: rules.table,
            op,
            key,
            replaces: entry.map(|entry| entry.checksum(key)),
            before,
            after,
        };
        self.changes.counts.missed += u64::from(candidate[0] == candidate::SWEPT_ROW);
        self.changes.push(self.spool, &change)
    }
}

impl Rules<'_> {
    #[inline]
    pub(crate) fn oversized<'r>(
        &self,
        key: &'r [u8],
        before: Option<&[u8]>,
        image: &'r [u8],
    ) -> Option<Oversized<'r>> {
        if self.form.most_bytes(key, before, image) <= self.max_bytes {
            return None;
        }
        let bytes = self.form.bytes(key, before, image);
        (bytes > self.max_bytes).then_some(Oversized { key, image, bytes })
    }

    /// Whether a candidate's key differs in the database from the key of the image that is
    /// published under it.
    #[inline]
    fn names_another_key(&self, candidate: &[u8], published: &[u8]) -> bool {
        match candidate {
            [candidate::GONE, variant @ ..] => {
                !variant.is_empty() && *variant != self.layout.key_variant(published).to_le_bytes()
            }
            [_, image @ ..] => self.layout.is_rekeyed(published, image),
            [] => false,
        }
    }

    /// Copies are numbered in the sort, and a resync publishes unchanged rows too.
    pub(super) fn may_drop_unchanged(&self) -> bool {
        !self.count_copies && self.mode != DiffMode::Resync
    }

    #[inline]
    pub(super) fn are_alike(&self, before: &[u8], after: &[u8]) -> bool {
        let ignored = (self.ignored, self.ignored_within);
        ignored::are_alike(self.layout, ignored, [before, after])
    }
}
