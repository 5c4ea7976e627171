//! Finds the changes that are one act: a deleted header, with the details that were deleted or
//! cleared with it.
//!
//! Invariant: all the changes of an act share one [`Fate`]. So a header that stays keeps its
//! details, and a detail that stays keeps its headers.

use std::collections::{BTreeSet, HashMap};

use petgraph::unionfind::UnionFind;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::index::HashIndex;
use super::matching::Matching;
use super::reference::Reference;
use super::{Change, Delta};
use crate::error::Result;

/// What becomes of an act that cannot be carried out. The greater one prevails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fate {
    /// It is tried again in the next cycle.
    Waits,
    /// It has lost to an edit, and the rows stay as they were.
    Stays,
}

/// Names a row by its table and key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RowId(u128);

impl RowId {
    pub(crate) fn of(table: usize, key: &[u8]) -> Self {
        // A value's token has the seed 0, and shares an index with these.
        Self(xxh3_128_with_seed(key, table as u64 + 1))
    }
}

pub(crate) struct Acts<'a> {
    references: Vec<&'a Reference>,
    matching: &'a Matching,
    /// The number of each change in an act: by its row, and by each value that a header takes away.
    numbers: HashIndex,
    acts: UnionFind<usize>,
    /// By a change's number: whether its act has other changes.
    has_company: Vec<bool>,
    /// By the number that stands for an act.
    fates: HashMap<usize, Fate>,
}

impl<'a> Acts<'a> {
    /// Only these references join changes.
    pub(crate) fn find(
        delta: &Delta,
        matching: &'a Matching,
        mut references: Vec<&'a Reference>,
    ) -> Result<Self> {
        references.retain(|it| it.may_cascade(delta));
        let references = Vec::from_iter(references.into_iter().map(|it| matching.as_read(it)));
        let mut acts = Self {
            numbers: delta.new_index(most_entries(delta, &references)),
            references,
            matching,
            acts: UnionFind::new_empty(),
            has_company: Vec::new(),
            fates: HashMap::new(),
        };
        for table in acts.tables(|it| it.header.table) {
            delta.each(table, |change| acts.add_header(&change))?;
        }
        for table in acts.tables(|it| it.detail.table) {
            delta.each(table, |change| acts.add_detail(&change))?;
        }
        Ok(acts)
    }

    fn tables(&self, end: fn(&Reference) -> usize) -> BTreeSet<usize> {
        self.references.iter().map(|it| end(it)).collect()
    }

    fn add_header(&mut self, change: &Change) -> Result<()> {
        if change.after.is_some() {
            return Ok(());
        }
        let number = self.number(change)?;
        for (place, reference) in self.references.iter().enumerate() {
            let [_, header] = reference.ends(place);
            if header.fields.table == change.table
                && let Some(value) = self.matching.token(header, change.before)?
            {
                self.numbers.insert(value, number as u64)?;
            }
        }
        Ok(())
    }

    fn add_detail(&mut self, change: &Change) -> Result<()> {
        for (_, header) in self.deleted_headers(change)? {
            let number = self.number(change)?;
            if self.acts.union(number, header) {
                self.has_company[number] = true;
                self.has_company[header] = true;
            }
        }
        Ok(())
    }

    /// The headers whose delete has deleted or cleared this detail, each with its reference.
    fn deleted_headers(&self, change: &Change) -> Result<Vec<(&'a Reference, usize)>> {
        let mut headers = Vec::new();
        for (place, &reference) in self.references.iter().enumerate() {
            let [end, _] = reference.ends(place);
            let detail = end.fields;
            let is_cleared = || reference.clears_on_delete && detail.value(change.after).is_none();
            if detail.table == change.table
                && (change.after.is_none() || is_cleared())
                && let Some(value) = self.matching.token(end, change.before)?
                && let Some(header) = self.numbers.get(value)?
            {
                headers.push((reference, header as usize));
            }
        }
        Ok(headers)
    }

    fn number(&mut self, change: &Change) -> Result<usize> {
        let RowId(row) = RowId::of(change.table, change.key);
        if let Some(number) = self.numbers.get(row)? {
            return Ok(number as usize);
        }
        let number = self.acts.new_set();
        self.has_company.push(false);
        self.numbers.insert(row, number as u64)?;
        Ok(number)
    }

    /// Gives a row's fate to all of its act. Returns whether that is news to any other row.
    pub(crate) fn spread(&mut self, RowId(row): RowId, fate: Fate) -> Result<bool> {
        let number = self.numbers.get(row)?.map(|number| number as usize);
        let Some(number) = number.filter(|&number| self.has_company[number]) else {
            return Ok(false);
        };
        let act = self.acts.find(number);
        let is_news = self.fates.get(&act).is_none_or(|known| *known < fate);
        if is_news {
            self.fates.insert(act, fate);
        }
        Ok(is_news)
    }

    pub(crate) fn fate(&self, change: &Change) -> Result<Option<Fate>> {
        let RowId(row) = RowId::of(change.table, change.key);
        let act = |number| self.acts.find(number as usize);
        let act = self.numbers.get(row)?.map(act);
        Ok(act.and_then(|act| self.fates.get(&act).copied()))
    }

    /// The fields that the act has set to NULL in a row that is still there.
    pub(crate) fn cleared_fields(&self, change: &Change) -> Result<Vec<usize>> {
        let headers = self.deleted_headers(change)?;
        let fields = headers.iter().flat_map(|(it, _)| &it.detail.positions);
        Ok(fields.copied().collect())
    }
}

/// A header has an entry for its row and for its value, and a detail has one for its row.
fn most_entries(delta: &Delta, references: &[&Reference]) -> u64 {
    let entries = |it: &&Reference| {
        2 * delta.counts(it.header.table).deletes + delta.counts(it.detail.table).total()
    };
    references.iter().map(entries).sum()
}
