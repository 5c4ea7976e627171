//! The one diff that decides every event: a method's candidates against the mirror.
//!
//! Invariant: a change is recorded only where the mirror and the database really differ. So a method may
//! nominate too much, and an initial load is just a diff against nothing. A row is deleted only on evidence:
//! its key was nominated as gone, or the candidates are complete and do not hold it.
//!
//! One difference the mirror cannot show. An event that lacks a column does not clear it in a subscriber's table,
//! so when that column returns, the rows that were last published without it are published again.

use std::collections::BTreeSet;
use std::ops::Deref;

use super::digest::{Digest, Entry};
use super::sort::Sorter;
use super::{Change, Counts, Delta};
use crate::error::{Kind, Result};
use crate::event::avro::SchemaId;
use crate::event::envelope::Op;
use crate::event::key;
use crate::event::layout::Layout;
use crate::event::projection::Projection;

/// A look-up costs about as much as scanning this many of the mirror's rows.
const ROWS_A_LOOK_UP: u64 = 24;

/// What a read says about a key. It is the first byte of each value in the sorter; a row's image follows.
pub(crate) mod candidate {
    pub(crate) const ROW: u8 = 0;
    /// A row that the table's own method would not have nominated.
    pub(crate) const SWEPT_ROW: u8 = 1;
    /// The key exists, and its row has not been written since it was last compared.
    pub(crate) const UNCHANGED: u8 = 2;
    /// The key exists, but its row cannot be published; what was published before stays.
    pub(crate) const BAD: u8 = 3;
    /// The key no longer exists, unless another candidate says that it does.
    pub(crate) const GONE: u8 = 4;
    /// A row that is to be published again, changed or not.
    pub(crate) const REPEATED_ROW: u8 = 5;
}

/// Keys and their entries, in order.
pub(crate) type Scan<Bytes> = Box<dyn Iterator<Item = Result<(Bytes, Bytes)>>>;

/// One table's rows in the mirror, each in the form that [`Entry::parse`] reads.
pub(crate) trait Published {
    type Bytes: Deref<Target = [u8]>;
    fn digest(&self) -> Digest;
    fn get(&self, key: &[u8]) -> Result<Option<Self::Bytes>>;
    fn scan(&self) -> Scan<Self::Bytes>;
    fn layout(&self, schema: SchemaId) -> Result<Option<Layout>>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Changes,
    /// New keys are `r` events.
    Load,
    /// Every row is an `r` event, changed or not.
    Resync,
}

pub(crate) struct Rules<'a> {
    pub(crate) table: usize,
    pub(crate) layout: &'a Layout,
    /// Fields whose change alone is no event.
    pub(crate) ignored: &'a [usize],
    /// Columns in which subscribers may hold values that later events did not replace.
    pub(crate) stale_columns: Option<&'a BTreeSet<String>>,
    /// Equal keys are copies of one row, to be numbered.
    pub(crate) count_copies: bool,
    /// Every key in the table is among the candidates.
    pub(crate) complete: bool,
    /// A row that has gone stays as it was published.
    pub(crate) skips_deletes: bool,
    pub(crate) mode: Mode,
    /// The most bytes of key and images that one event can carry.
    pub(crate) max_bytes: usize,
}

/// What the diff cannot decide by itself. The caller may stop it by returning an error.
pub(crate) enum Finding<'a> {
    Duplicate {
        key: &'a [u8],
    },
    /// The change is left out of the delta.
    Oversized {
        key: &'a [u8],
        image: &'a [u8],
        bytes: usize,
    },
    /// A change replaces a row that had a value in this column, which today's layout lacks.
    StaleColumn {
        column: &'a str,
    },
    /// A key was said to be unchanged, but was never published.
    Unpublished {
        key: &'a [u8],
    },
}

impl Delta {
    /// Sets a table's changes, in place of any that an earlier read of this cycle found.
    pub(crate) fn diff(
        &mut self,
        rules: &Rules,
        candidates: &mut Sorter,
        mirror: &impl Published,
        report: &mut dyn FnMut(Finding) -> Result<()>,
    ) -> Result<()> {
        let start = self.spool.end();
        let scanning = rules.complete || candidates.count() * ROWS_A_LOOK_UP > mirror.digest().rows;
        let mut scan = scanning.then(|| mirror.scan()).into_iter().flatten();
        let mut next = scan.next().transpose()?;
        let mut scanned = Digest::default();
        let mut key_diff = KeyDiff {
            rules,
            mirror,
            report,
            delta: self,
            counts: Counts::default(),
            schemas: Vec::new(),
            buffer: Vec::new(),
        };
        let mut candidates = Distinct::new(candidates, rules.count_copies)?;
        loop {
            let candidate = candidates.next(key_diff.report)?;
            // The mirror's keys below the candidate's have no candidate of their own.
            let mut stored = None;
            while let Some((key, entry)) = next.take_if(|(key, _)| candidate.is_none_or(|(wanted, _)| **key <= *wanted))
            {
                scanned.replace(None, Some(Entry::parse(&entry).checksum(&key)));
                if candidate.is_some_and(|(wanted, _)| *key == *wanted) {
                    stored = Some(entry);
                } else if rules.complete {
                    key_diff.decide(&key, Some(&entry), &[candidate::GONE])?;
                }
                next = scan.next().transpose()?;
            }
            let Some((key, value)) = candidate else { break };
            if !scanning {
                stored = mirror.get(key)?;
            }
            key_diff.decide(key, stored.as_deref(), value)?;
        }
        if scanning && scanned != mirror.digest() {
            return Err(Kind::Damaged.error("the mirror's rows do not add up to its checksum"));
        }
        let counts = key_diff.counts;
        self.tables[rules.table] = (start..self.spool.end(), counts);
        Ok(())
    }
}

/// The candidates in order, one for each key.
struct Distinct<'a> {
    sorted: super::sort::Sorted<'a>,
    count_copies: bool,
    key: Vec<u8>,
    value: Vec<u8>,
    /// The length of `key` without its copy's number, and that number.
    copy: (usize, i64),
}

impl<'a> Distinct<'a> {
    fn new(candidates: &'a mut Sorter, count_copies: bool) -> Result<Self> {
        Ok(Self { sorted: candidates.sorted()?, count_copies, key: Vec::new(), value: Vec::new(), copy: (0, 0) })
    }

    #[inline]
    fn next(&mut self, report: &mut dyn FnMut(Finding) -> Result<()>) -> Result<Option<(&[u8], &[u8])>> {
        let Some((key, value)) = self.sorted.current() else { return Ok(None) };
        let repeats = self.count_copies && *key == self.key[..self.copy.0];
        self.copy = (key.len(), if repeats { self.copy.1 + 1 } else { 1 });
        key.clone_into(&mut self.key);
        value.clone_into(&mut self.value);
        self.sorted.advance()?;
        if self.count_copies {
            key::push_integer(&mut self.key, self.copy.1);
        }
        while let Some((key, value)) = self.sorted.current().filter(|(key, _)| **key == self.key) {
            match (self.value[0], value[0]) {
                (_, candidate::GONE) => {}
                (candidate::GONE, _) => value.clone_into(&mut self.value),
                _ => report(Finding::Duplicate { key })?,
            }
            self.sorted.advance()?;
        }
        Ok(Some((&self.key, &self.value)))
    }
}

/// Decides one key at a time.
struct KeyDiff<'a, M> {
    rules: &'a Rules<'a>,
    mirror: &'a M,
    report: &'a mut dyn FnMut(Finding) -> Result<()>,
    delta: &'a mut Delta,
    counts: Counts,
    /// A table has few schemas, so a list is faster than a map. `None` for one that is not ours.
    schemas: Vec<(SchemaId, Option<Earlier>)>,
    buffer: Vec<u8>,
}

/// A schema that rows of the mirror were published with, as it relates to today's.
struct Earlier {
    layout: Layout,
    projection: Projection,
    /// Its fields that today's layout lacks, until they have been reported.
    dropped: Vec<usize>,
    lacks_stale_column: bool,
}

impl Earlier {
    fn new(layout: Layout, rules: &Rules) -> Self {
        // A row without a key is replaced as a whole, so nothing of it stays behind.
        let is_dropped =
            |field: &usize| !rules.count_copies && rules.layout.position(&layout.fields[*field].column).is_none();
        let has_returned =
            |column: &String| layout.position(column).is_none() && rules.layout.position(column).is_some();
        Self {
            projection: Projection::new(&layout, rules.layout),
            dropped: (0..layout.fields.len()).filter(is_dropped).collect(),
            lacks_stale_column: rules.stale_columns.into_iter().flatten().any(has_returned),
            layout,
        }
    }

    fn report_stale_columns(&mut self, image: &[u8], report: &mut dyn FnMut(Finding) -> Result<()>) -> Result<()> {
        for (field, _) in self.layout.values(image).enumerate().filter(|(_, value)| value.is_some()) {
            if let Some(place) = self.dropped.iter().position(|dropped| *dropped == field) {
                self.dropped.swap_remove(place);
                report(Finding::StaleColumn { column: &self.layout.fields[field].column })?;
            }
        }
        Ok(())
    }
}

impl<M: Published> KeyDiff<'_, M> {
    #[inline]
    fn decide(&mut self, key: &[u8], stored: Option<&[u8]>, candidate: &[u8]) -> Result<()> {
        let Rules { table, mode, .. } = *self.rules;
        let entry = stored.map(Entry::parse);
        let after = match (candidate[0], entry) {
            (candidate::ROW | candidate::SWEPT_ROW | candidate::REPEATED_ROW, _) => Some(&candidate[1..]),
            (candidate::GONE, Some(entry)) if self.rules.skips_deletes && entry != Entry::FOREIGN => return Ok(()),
            (candidate::GONE, Some(_)) => None,
            (candidate::UNCHANGED, None) => return (self.report)(Finding::Unpublished { key }),
            _ => return Ok(()),
        };
        let earlier = match entry {
            None => None,
            Some(Entry { schema, .. }) => {
                let known = self.schemas.iter().position(|(id, _)| *id == schema);
                let place = known.unwrap_or(self.schemas.len());
                if known.is_none() {
                    self.schemas.push((schema, self.mirror.layout(schema)?.map(|old| Earlier::new(old, self.rules))));
                }
                self.schemas[place].1.as_mut()
            }
        };
        let earlier = earlier.zip(entry.map(|entry| entry.image));
        let before = earlier.as_ref().and_then(|(earlier, image)| earlier.projection.apply(image, &mut self.buffer));
        let is_alike = (before.as_ref().zip(after))
            .is_some_and(|(before, after)| !before.lossy && self.rules.are_alike(before.row, after));
        let is_resent = mode == Mode::Resync
            || candidate[0] == candidate::REPEATED_ROW
            || (is_alike && earlier.as_ref().is_some_and(|(earlier, _)| earlier.lacks_stale_column));
        if is_alike && !is_resent {
            return Ok(());
        }
        if let Some((earlier, image)) = earlier.filter(|(earlier, _)| !earlier.dropped.is_empty()) {
            earlier.report_stale_columns(image, self.report)?;
        }
        let op = match (entry, after, mode) {
            (_, None, _) => Op::Delete,
            _ if is_resent => Op::Read,
            (None, _, Mode::Load) => Op::Read,
            (None, _, _) => Op::Create,
            (Some(_), _, _) => Op::Update,
        };
        let before = before.map(|before| before.row);
        if let Some(image) = after {
            let bytes = 2 * key.len() + image.len() + before.filter(|_| op == Op::Update).map_or(0, <[u8]>::len);
            if bytes > self.rules.max_bytes {
                return (self.report)(Finding::Oversized { key, image, bytes });
            }
        }
        let change = Change { table, op, key, replaces: entry.map(|entry| entry.checksum(key)), before, after };
        self.counts.add(&change);
        self.counts.missed += u64::from(candidate[0] == candidate::SWEPT_ROW);
        change.write(&mut self.delta.spool)
    }
}

impl Rules<'_> {
    #[inline]
    fn are_alike(&self, before: &[u8], after: &[u8]) -> bool {
        let fields = || self.layout.values(before).zip(self.layout.values(after)).enumerate();
        before == after
            || (!self.ignored.is_empty()
                && fields().all(|(field, (old, new))| old == new || self.ignored.contains(&field)))
    }
}
