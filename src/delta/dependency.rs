//! Which of a set's changes must come before which, by the values that they take and give up.
//!
//! A node is one change, or the delete and the create of a key change, which count as one update.
//! Nodes are named by their place in the delta. All of this stays on disk where it outgrows memory.

use std::collections::{BTreeMap, BTreeSet};

use super::index::Index;
use super::key_change::KeyChanges;
use super::matching::Matching;
use super::reference::{Constraints, Fields, Reference, Unique};
use super::spool::Spool;
use super::{Change, Delta, Step};
use crate::error::{Error, Result};

/// How much it matters that a dependency is kept. In a ring, the weakest are given up first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Strength {
    /// The header holds an equal value before and after: a resync repeats it, or only its bytes change.
    Unchanged,
    /// Its bytes change, and the foreign key objects: an action would reach a detail that came too early,
    /// or `RESTRICT` one that went too late.
    Rewritten,
    /// A detail lets go of its header. If the header goes first, the foreign key's action covers the gap.
    Action,
    /// The same, with no action to cover it.
    Release,
    /// A detail points at a header that is new.
    Header,
    /// The same, where another header gives that value up. Its action would take an early detail along.
    Handover,
    Unique,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Dependency {
    /// The node that goes first.
    pub(super) node: u64,
    pub(super) strength: Strength,
}

impl Dependency {
    const STRENGTH_BITS: u32 = 3;

    /// As the value of an [`Index`].
    fn pack(self) -> u64 {
        self.node << Self::STRENGTH_BITS | self.strength as u64
    }

    fn unpack(packed: u64) -> Self {
        use Strength::{Action, Handover, Header, Release, Rewritten, Unchanged, Unique};
        let strengths = [Unchanged, Rewritten, Action, Release, Header, Handover, Unique];
        Self { node: packed >> Self::STRENGTH_BITS, strength: strengths[packed as usize % (1 << Self::STRENGTH_BITS)] }
    }
}

/// The dependencies of one node that have not been looked at yet.
#[derive(Default)]
pub(super) struct Cursor {
    single: Vec<Dependency>,
    /// For each value that the node gives up, the next of the details that let go of it. There can be millions.
    lists: Vec<Dependency>,
}

/// A constraint, with a number that no other has.
struct Numbered<'a, T>(usize, &'a T);

#[derive(Default)]
struct OfTable<'a> {
    as_detail: Vec<Numbered<'a, Reference>>,
    as_header: Vec<Numbered<'a, Reference>>,
    unique: Vec<Numbered<'a, Unique>>,
}

pub(super) struct Dependencies<'a> {
    pub(super) delta: &'a Delta,
    matching: &'a Matching,
    key_changes: &'a KeyChanges,
    tables: BTreeMap<usize, OfTable<'a>>,
    /// By token: the header that takes a referenced value, or the row that gives up a unique one.
    /// By the complement of a token: the header that gives up a referenced value.
    providers: Index,
    /// By token: the last entry in `releases` of a detail that lets go of the value.
    last_release: Index,
    /// Each entry holds a node, and the place of the entry before it in its list.
    releases: Spool,
}

const END_OF_LIST: u64 = u64::MAX;

impl<'a> Dependencies<'a> {
    pub(super) fn new(
        delta: &'a Delta,
        matching: &'a Matching,
        key_changes: &'a KeyChanges,
        constraints: Constraints<'a>,
        set: &BTreeSet<usize>,
    ) -> Result<Self> {
        let tables = constraints_by_table(constraints, set);
        let entries = |count: fn(&OfTable) -> usize| {
            tables.iter().map(|(&table, of_table)| delta.counts(table).total() * count(of_table) as u64).sum()
        };
        let mut dependencies = Self {
            providers: delta.new_index(entries(|table| 2 * table.as_header.len() + table.unique.len()))?,
            last_release: delta.new_index(entries(|table| table.as_detail.len()))?,
            releases: Spool::new(delta.spool.directory()),
            delta,
            matching,
            key_changes,
            tables,
        };
        for &table in set {
            key_changes.each_node(delta, table, |node, step| dependencies.enter(node, &step.net()))?;
        }
        Ok(dependencies)
    }

    fn enter(&mut self, node: u64, change: &Change) -> Result<()> {
        let Self { matching, providers, last_release, releases, .. } = self;
        let OfTable { as_detail, as_header, unique } = &self.tables[&change.table];
        for &Numbered(number, Reference { header, equality, acts_on_update, .. }) in as_header {
            if header.gained(change).is_some()
                && let Some(token) = matching.token(number, header, equality, change.after)?
            {
                let strength = if matching.token(number, header, equality, change.before)? != Some(token) {
                    Strength::Header
                } else if *acts_on_update && header.lost(change).is_some() {
                    Strength::Rewritten
                } else {
                    Strength::Unchanged
                };
                providers.insert(token, Dependency { node, strength }.pack())?;
            }
            if let Some(token) = matching.token(number, header, equality, image_if_lost(header, change))?
                && matching.token(number, header, equality, change.after)? != Some(token)
            {
                providers.insert(!token, Dependency { node, strength: Strength::Handover }.pack())?;
            }
        }
        for &Numbered(number, Unique { fields, equality, .. }) in unique {
            if let Some(token) = matching.token(number, fields, equality, image_if_lost(fields, change))? {
                providers.insert(token, Dependency { node, strength: Strength::Unique }.pack())?;
            }
        }
        for &Numbered(number, Reference { detail, equality, in_detail_key, .. }) in as_detail {
            let Some(old) = matching.token(number, detail, equality, change.before)? else { continue };
            if matching.token(number, detail, equality, change.after)? != Some(old) {
                let previous = last_release.get(old)?.unwrap_or(END_OF_LIST);
                last_release.insert(old, releases.end())?;
                let keeps_its_key = change.after.is_some() && !in_detail_key;
                releases.push(&[&node.to_le_bytes(), &previous.to_le_bytes(), &[keeps_its_key.into()]])?;
            }
        }
        Ok(())
    }

    pub(super) fn step<'b>(&self, node: u64, buffers: &'b mut [Vec<u8>; 2]) -> Result<Step<'b>> {
        self.key_changes.step(self.delta, node, buffers)
    }

    /// What must come before this change.
    pub(super) fn of(&self, change: &Change) -> Result<Cursor> {
        let OfTable { as_detail, as_header, unique } = &self.tables[&change.table];
        let mut cursor = Cursor::default();
        let mut after_provider = |token: Option<u128>| {
            if let Some(provider) = token.map(|token| self.providers.get(token)).transpose()?.flatten() {
                cursor.single.push(Dependency::unpack(provider));
            }
            Ok::<_, Error>(())
        };
        for &Numbered(number, Reference { detail, equality, .. }) in as_detail {
            let token = self.matching.token(number, detail, equality, change.after)?;
            after_provider(token)?;
            if let Some(token) = token
                && self.providers.get(token)?.is_some()
            {
                after_provider(Some(!token))?;
            }
        }
        for &Numbered(number, Unique { fields, equality, .. }) in unique {
            after_provider(self.matching.token(number, fields, equality, change.after)?)?;
        }
        for &Numbered(number, reference) in as_header {
            let Reference { header, equality, .. } = reference;
            if let Some(token) = self.matching.token(number, header, equality, image_if_lost(header, change))?
                && let Some(entry) = self.last_release.get(token)?
            {
                let acts = if change.after.is_some() { reference.acts_on_update } else { reference.clears_on_delete };
                let strength = if self.matching.token(number, header, equality, change.after)? == Some(token) {
                    if acts { Strength::Unchanged } else { Strength::Rewritten }
                } else if acts {
                    Strength::Action
                } else {
                    Strength::Release
                };
                cursor.lists.push(Dependency { node: entry, strength });
            }
        }
        Ok(cursor)
    }

    pub(super) fn next(&self, cursor: &mut Cursor) -> Result<Option<Dependency>> {
        let Some(list) = cursor.lists.pop() else { return Ok(cursor.single.pop()) };
        let mut buffer = Vec::new();
        let ([node, previous], [keeps_its_key]) = self.releases.record_at(list.node, &mut buffer)?.as_chunks() else {
            return Err(Error::changed_file());
        };
        let previous = u64::from_le_bytes(*previous);
        cursor.lists.extend((previous != END_OF_LIST).then_some(Dependency { node: previous, ..list }));
        // An action could move any other row away from the key that its event names.
        let is_covered = *keeps_its_key == 1 || list.strength != Strength::Action;
        let strength = if is_covered { list.strength } else { Strength::Release };
        Ok(Some(Dependency { node: u64::from_le_bytes(*node), strength }))
    }
}

fn image_if_lost<'a>(fields: &Fields, change: &Change<'a>) -> Option<&'a [u8]> {
    fields.lost(change).and(change.before)
}

fn constraints_by_table<'a>(constraints: Constraints<'a>, set: &BTreeSet<usize>) -> BTreeMap<usize, OfTable<'a>> {
    let mut tables: BTreeMap<_, _> = set.iter().map(|&table| (table, OfTable::default())).collect();
    for (number, reference) in constraints.references.iter().enumerate() {
        if set.contains(&reference.detail.table) && set.contains(&reference.header.table) {
            tables.entry(reference.detail.table).or_default().as_detail.push(Numbered(number, reference));
            tables.entry(reference.header.table).or_default().as_header.push(Numbered(number, reference));
        }
    }
    for (unique, number) in constraints.unique.iter().zip(constraints.references.len()..) {
        tables.entry(unique.fields.table).and_modify(|table| table.unique.push(Numbered(number, unique)));
    }
    tables
}
