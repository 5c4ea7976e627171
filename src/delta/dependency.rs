//! Which of a set's changes must come before which, by the values that they take and give up.
//!
//! A node is one change, or the delete and the create of a key change, which count as one update.
//! Nodes are named by their place in the delta. All of this stays on disk where it outgrows memory.

use std::collections::BTreeMap;

use super::Change;
use super::index::HashIndex;
use super::key_change::KeyChanges;
use super::matching::TableSet;
use super::reference::{Constrained, Reference};
use super::spool::Spool;
use crate::error::{Error, Result};
use crate::event::envelope::Op;

/// How much it matters that a dependency is kept. In a ring, the weakest are given up first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Strength {
    /// Only the bytes of the header's value change, and the foreign key does not mind.
    Unchanged,
    /// A resync repeats the header, for a subscriber who may not have it.
    Repeated,
    /// The header's bytes change, and the foreign key notices: its action would reach a detail that
    /// came too early, or `RESTRICT` would refuse because of a detail that went too late.
    Rewritten,
    /// A detail lets go of its header. If the header goes first, an action covers the gap.
    Action,
    /// A detail lets go of its header, and no action covers the gap.
    Release,
    /// A detail points at a header that is new.
    Header,
    /// A detail points at a value that another header gives up. That header's action would take an
    /// early detail along.
    Handover,
    /// A row takes a unique value that another row gives up.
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

    /// Whether a header waits here for a detail to let go of it.
    pub(super) fn is_on_detail(&self) -> bool {
        matches!(self.strength, Strength::Action | Strength::Release)
    }

    /// As the value of an [`HashIndex`].
    fn pack(self) -> u64 {
        self.node << Self::STRENGTH_BITS | self.strength as u64
    }

    fn unpack(packed: u64) -> Self {
        use Strength::{Action, Handover, Header, Release, Repeated, Rewritten, Unchanged, Unique};
        let strengths = [
            Unchanged, Repeated, Rewritten, Action, Release, Header, Handover, Unique,
        ];
        Self {
            node: packed >> Self::STRENGTH_BITS,
            strength: strengths[packed as usize % (1 << Self::STRENGTH_BITS)],
        }
    }
}

/// The dependencies of one node that have not been looked at yet.
#[derive(Default)]
pub(super) struct DependencyCursor {
    single: Vec<Dependency>,
    /// For each value that the node gives up, the next of the details that let go of it. There can
    /// be millions.
    lists: Vec<Dependency>,
}

impl DependencyCursor {
    pub(super) fn is_empty(&self) -> bool {
        self.single.is_empty() && self.lists.is_empty()
    }
}

/// The constraints on one table that lie within the set.
#[derive(Default)]
struct OfTable<'a> {
    as_detail: Vec<(Constrained<'a>, &'a Reference)>,
    as_header: Vec<(Constrained<'a>, &'a Reference)>,
    unique: Vec<Constrained<'a>>,
}

pub(super) struct Dependencies<'a> {
    pub(super) key_changes: &'a KeyChanges<'a>,
    tables: BTreeMap<usize, OfTable<'a>>,
    /// By token: the header that takes a referenced value, or the row that gives up a unique one.
    /// By the complement of a token: the header that gives up a referenced value.
    providers: HashIndex,
    /// By token: the last entry in `releases` of a detail that lets go of the value.
    last_release: HashIndex,
    /// Each entry holds a node, and the place of the entry before it in its list.
    releases: Spool,
}

const END_OF_LIST: u64 = u64::MAX;

impl<'a> Dependencies<'a> {
    pub(super) fn new(key_changes: &'a KeyChanges<'a>) -> Result<Self> {
        let set = key_changes.set;
        let delta = set.delta;
        let tables = constraints_by_table(set);
        let mut provided = 0;
        let mut released = 0;
        for (&table, of_table) in &tables {
            let changes = delta.counts(table).total();
            provided += changes * (2 * of_table.as_header.len() + of_table.unique.len()) as u64;
            released += changes * of_table.as_detail.len() as u64;
        }
        let mut dependencies = Self {
            providers: delta.new_index(provided),
            last_release: delta.new_index(released),
            releases: Spool::new(delta.spool.directory()),
            key_changes,
            tables,
        };
        // Most headers have no detail in the same cycle, and need no entry.
        let mut wanted = delta.new_index(released);
        for (&table, of_table) in &dependencies.tables {
            for &(detail, _) in &of_table.as_detail {
                delta.each(table, |change| {
                    let token = set.matching.token(detail, change.after)?;
                    token.map_or(Ok(()), |token| wanted.insert(token, 0))
                })?;
            }
        }
        for &table in set.tables {
            key_changes.each_node(table, |node, step| {
                dependencies.enter(node, &step.net(), &wanted)
            })?;
        }
        Ok(dependencies)
    }

    /// Records what the node provides, and what it lets go of. Details point at the `wanted` tokens.
    fn enter(&mut self, node: u64, change: &Change, wanted: &HashIndex) -> Result<()> {
        let matching = self.key_changes.set.matching;
        let of_table = &self.tables[&change.table];
        let mut provide = |token, strength| {
            self.providers
                .insert(token, Dependency { node, strength }.pack())
        };
        for &(header, reference) in &of_table.as_header {
            if let Some(token) = matching.token(header, change.after)?
                && wanted.contains(token)?
                && header.fields.gained(change).is_some()
            {
                let strength = if matching.token(header, change.before)? != Some(token) {
                    Strength::Header
                } else if reference.acts_on_update && header.fields.lost(change).is_some() {
                    Strength::Rewritten
                } else if change.op == Op::Read {
                    Strength::Repeated
                } else {
                    Strength::Unchanged
                };
                provide(token, strength)?;
            }
            if let Some(token) = matching.lost_token(header, change)?
                && matching.token(header, change.after)? != Some(token)
            {
                provide(!token, Strength::Handover)?;
            }
        }
        for &unique in &of_table.unique {
            if let Some(token) = matching.lost_token(unique, change)? {
                provide(token, Strength::Unique)?;
            }
        }
        for &(detail, reference) in &of_table.as_detail {
            if let Some(old) = matching.token(detail, change.before)?
                && matching.token(detail, change.after)? != Some(old)
            {
                let previous = self.last_release.get(old)?.unwrap_or(END_OF_LIST);
                self.last_release.insert(old, self.releases.end())?;
                let keeps_its_key = change.after.is_some() && !reference.in_detail_key;
                let words = [node, previous].map(u64::to_le_bytes);
                self.releases
                    .push(&[words.as_flattened(), &[keeps_its_key.into()]])?;
            }
        }
        Ok(())
    }

    /// What must come before this change.
    pub(super) fn of(&self, change: &Change) -> Result<DependencyCursor> {
        let matching = self.key_changes.set.matching;
        let of_table = &self.tables[&change.table];
        let mut cursor = DependencyCursor::default();
        for &(detail, _) in &of_table.as_detail {
            if let Some(token) = matching.token(detail, change.after)?
                && let Some(header) = self.provider(token)?
            {
                cursor.single.push(header);
                cursor.single.extend(self.provider(!token)?);
            }
        }
        for &unique in &of_table.unique {
            if let Some(token) = matching.token(unique, change.after)? {
                cursor.single.extend(self.provider(token)?);
            }
        }
        for &(header, reference) in &of_table.as_header {
            if let Some(token) = matching.lost_token(header, change)?
                && let Some(node) = self.last_release.get(token)?
            {
                let acts = match change.after {
                    Some(_) => reference.acts_on_update,
                    None => reference.clears_on_delete,
                };
                let stays_equal = matching.token(header, change.after)? == Some(token);
                let strength = match (stays_equal, acts) {
                    (true, true) => Strength::Unchanged,
                    (true, false) => Strength::Rewritten,
                    (false, true) => Strength::Action,
                    (false, false) => Strength::Release,
                };
                cursor.lists.push(Dependency { node, strength });
            }
        }
        Ok(cursor)
    }

    fn provider(&self, token: u128) -> Result<Option<Dependency>> {
        Ok(self.providers.get(token)?.map(Dependency::unpack))
    }

    pub(super) fn next(&self, cursor: &mut DependencyCursor) -> Result<Option<Dependency>> {
        let Some(list) = cursor.lists.pop() else {
            return Ok(cursor.single.pop());
        };
        let mut buffer = Vec::new();
        let ([node, previous], [keeps_its_key]) =
            self.releases.record_at(list.node, &mut buffer)?.as_chunks()
        else {
            return Err(Error::changed_file());
        };
        let previous = u64::from_le_bytes(*previous);
        if previous != END_OF_LIST {
            cursor.lists.push(Dependency {
                node: previous,
                ..list
            });
        }
        // An action could move any other row away from the key that its event names.
        let mut strength = list.strength;
        if strength == Strength::Action && *keeps_its_key != 1 {
            strength = Strength::Release;
        }
        let node = u64::from_le_bytes(*node);
        Ok(Some(Dependency { node, strength }))
    }
}

fn constraints_by_table(set: TableSet) -> BTreeMap<usize, OfTable> {
    let unconstrained = set.tables.iter().map(|&table| (table, OfTable::default()));
    let mut tables = BTreeMap::from_iter(unconstrained);
    for (reference, detail, header) in set.constraints.reference_ends() {
        if tables.contains_key(&detail.fields.table) && tables.contains_key(&header.fields.table) {
            let of_detail = tables.entry(detail.fields.table).or_default();
            of_detail.as_detail.push((detail, reference));
            let of_header = tables.entry(header.fields.table).or_default();
            of_header.as_header.push((header, reference));
        }
    }
    for unique in set.constraints.unique_fields() {
        if let Some(of_table) = tables.get_mut(&unique.fields.table) {
            of_table.unique.push(unique);
        }
    }
    tables
}
