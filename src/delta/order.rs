//! Puts a delta in an order that a subscriber with the source's constraints can apply.
//!
//! A round has two halves: deletes, details before their headers; then all else, headers before
//! their details. Each change goes in the first round in which all that it depends on has come: a
//! detail lets go of a value before its header gives it up, a header takes a value before a detail
//! points at it, and a row gives up a unique value before another takes it. Most cycles are one
//! round.
//!
//! Invariant: after any step, no reference dangles and no unique value is held twice, except inside
//! a ring. Checked by the simulation, which applies each step with its constraints enforced.

use std::collections::BTreeSet;
use std::ops::Range;

use petgraph::algo::tarjan_scc;
use petgraph::graph::NodeIndex;

use super::dependency::Dependencies;
use super::index::HashIndex;
use super::key_change::KeyChanges;
use super::matching::{Matching, TableSet};
use super::reference::{Constraints, Reference};
use super::schedule::{Position, RankSearch, Ranked};
use super::sort::Sorter;
use super::spool::Spool;
use super::{Change, Delta, Step, ring};
use crate::error::{Error, Result};

/// The tables in groups, headers before their details. Tables in a ring share a group.
pub(crate) fn groups(tables: usize, references: &[Reference]) -> Vec<Vec<usize>> {
    let ends = |reference: &Reference| (reference.detail.table, reference.header.table);
    headers_first(tables, references.iter().map(ends))
}

/// The groups of [`groups`], from pairs of a detail and its header.
pub(crate) fn headers_first(
    tables: usize,
    references: impl Iterator<Item = (usize, usize)>,
) -> Vec<Vec<usize>> {
    let graph = ring::graph(tables, references);
    let positions = |group: Vec<_>| group.into_iter().map(NodeIndex::index).collect();
    tarjan_scc(&graph).into_iter().map(positions).collect()
}

/// The stages of a round: one for each group's deletes, and one for its other changes.
pub(super) struct Stages {
    group_of: Vec<u32>,
    groups: u32,
}

impl Stages {
    fn new(tables: usize, references: &[Reference]) -> Self {
        let mut stages = Self {
            group_of: vec![0; tables],
            groups: 0,
        };
        for group in groups(tables, references) {
            for table in group {
                stages.group_of[table] = stages.groups;
            }
            stages.groups += 1;
        }
        stages
    }

    /// The tables' parts that have changes, by stage.
    fn parts(&self, delta: &Delta, tables: impl Iterator<Item = usize>) -> Vec<Part> {
        let mut parts = Vec::new();
        for table in tables {
            let counts = delta.counts(table);
            let others = counts.creates + counts.updates;
            for (deletes, count) in [(true, counts.deletes), (false, others)] {
                if count > 0 {
                    parts.push(Part {
                        table,
                        deletes,
                        stage: self.of_part(table, deletes),
                        placed: 0..0,
                    });
                }
            }
        }
        parts.sort_by_key(|part| part.stage);
        parts
    }

    pub(super) fn of(&self, change: &Change) -> u32 {
        self.of_part(change.table, change.after.is_none())
    }

    fn of_part(&self, table: usize, deletes: bool) -> u32 {
        if deletes {
            self.groups - 1 - self.group_of[table]
        } else {
            self.groups + self.group_of[table]
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    round: u32,
    stage: u32,
}

impl Rank {
    /// The first rank of this stage that is not before `self`.
    pub(super) fn next_at(self, stage: u32) -> Self {
        Self {
            round: self.round + u32::from(stage < self.stage),
            stage,
        }
    }
}

impl From<Rank> for u64 {
    fn from(Rank { round, stage }: Rank) -> Self {
        u64::from(round) << 32 | u64::from(stage)
    }
}

impl From<u64> for Rank {
    fn from(packed: u64) -> Self {
        Self {
            round: (packed >> 32) as u32,
            stage: packed as u32,
        }
    }
}

/// A table's deletes, or its other changes.
#[derive(Debug)]
struct Part {
    table: usize,
    deletes: bool,
    stage: u32,
    /// Its entries in [`Ordered::placed`].
    placed: Range<u64>,
}

impl Part {
    /// For a change of the part's table.
    #[inline]
    fn holds(&self, change: &Change) -> bool {
        change.after.is_none() == self.deletes
    }
}

pub(crate) struct Ordered<'a> {
    delta: &'a Delta,
    /// By stage. They go as they stand in the delta, in the first round, less what is `placed`.
    parts: Vec<Part>,
    /// The places of the changes that are among `steps`, as their parts have them.
    placed: Spool,
    /// By rank, each after a signed byte that it adds to the number of open rings.
    steps: Sorter,
    /// Tables with changes that depend on each other, for which no order is valid.
    pub(crate) rings: BTreeSet<usize>,
}

impl<'a> Ordered<'a> {
    pub(crate) fn new(
        delta: &'a Delta,
        constraints: Constraints,
        matching: &Matching,
    ) -> Result<Self> {
        let mut ordered = Self {
            delta,
            parts: Vec::new(),
            placed: Spool::new(delta.spool.directory()),
            steps: Sorter::new(delta.spool.directory()),
            rings: BTreeSet::new(),
        };
        if delta.is_empty() {
            return Ok(ordered);
        }
        let stages = Stages::new(delta.tables.len(), constraints.references);
        let row_by_row: BTreeSet<_> = matching.sets.iter().flatten().copied().collect();
        let others = (0..delta.tables.len()).filter(|table| !row_by_row.contains(table));
        ordered.parts = stages.parts(delta, others);
        for tables in &matching.sets {
            let set = TableSet {
                tables,
                delta,
                constraints,
                matching,
            };
            ordered.add_set(set, &stages)?;
        }
        ordered.parts.sort_by_key(|part| part.stage);
        Ok(ordered)
    }

    fn add_set(&mut self, set: TableSet, stages: &Stages) -> Result<()> {
        let mut apart = set.index_of_changes();
        let mut key_changes = KeyChanges::find(set, &apart)?;
        while key_changes.count() > 0 {
            let mut splitter = PairSplitter {
                key_changes: &key_changes,
                apart: &mut apart,
                has_split_any: false,
            };
            let mut unused = Spool::new(set.delta.spool.directory());
            schedule(&key_changes, stages, &mut splitter, &mut unused)?;
            if !splitter.has_split_any {
                break;
            }
            key_changes = KeyChanges::find(set, &apart)?;
        }
        let mut placing = Placing {
            delta: self.delta,
            steps: &mut self.steps,
            rings: &mut self.rings,
        };
        let parts = schedule(&key_changes, stages, &mut placing, &mut self.placed)?;
        self.parts.extend(parts);
        Ok(())
    }

    /// Also says of each step whether those before it have left a ring open.
    pub(crate) fn each(&mut self, mut visit: impl FnMut(Step, bool) -> Result<()>) -> Result<()> {
        let mut open_rings = 0;
        let mut parts = self.parts.iter().peekable();
        let mut steps = self.steps.sorted()?;
        loop {
            let step = steps.current();
            let is_next = |part: &&Part| {
                let start = sort_key(Rank::default().next_at(part.stage), 0);
                step.is_none_or(|(key, _)| start[..] <= *key)
            };
            while let Some(part) = parts.next_if(is_next) {
                let mut placed = self.placed.reader(part.placed.clone());
                let mut has_placed = placed.advance()?;
                self.delta.each_placed(part.table, |place, change| {
                    if has_placed && placed.record() == place.to_le_bytes() {
                        has_placed = placed.advance()?;
                    } else if part.holds(&change) {
                        visit(Step::Single(change), open_rings > 0)?;
                    }
                    Ok(())
                })?;
            }
            let Some((_, stored)) = step else {
                return Ok(());
            };
            let (opened, stored) = stored.split_first().ok_or_else(Error::changed_file)?;
            let step = Step::read(stored).ok_or_else(Error::changed_file)?;
            visit(step, open_rings > 0)?;
            open_rings += i64::from(opened.cast_signed());
            steps.advance()?;
        }
    }
}

fn sort_key(rank: Rank, place: u64) -> [u8; 16] {
    (u128::from(u64::from(rank)) << 64 | u128::from(place)).to_be_bytes()
}

/// Ranks every change of the set, and lists in `placed` those that are not free. Gives the set's
/// parts.
fn schedule(
    key_changes: &KeyChanges,
    stages: &Stages,
    ranked: &mut dyn Ranked,
    placed: &mut Spool,
) -> Result<Vec<Part>> {
    let set = key_changes.set;
    let dependencies = Dependencies::new(key_changes)?;
    let mut search = RankSearch::new(&dependencies, stages, ranked);
    let mut parts = stages.parts(set.delta, set.tables.iter().copied());
    for part in &mut parts {
        let start = placed.end();
        set.delta.each_placed(part.table, |place, change| {
            if part.holds(&change) && search.rank(place, change)? {
                placed.push(&[&place.to_le_bytes()])?;
            }
            Ok(())
        })?;
        part.placed = start..placed.end();
    }
    Ok(parts)
}

/// Keeps what the search decides, for an [`Ordered`].
struct Placing<'a> {
    delta: &'a Delta,
    steps: &'a mut Sorter,
    rings: &'a mut BTreeSet<usize>,
}

impl Ranked for Placing<'_> {
    fn place(&mut self, rank: Rank, position: Position, step: Step) -> Result<()> {
        let (place, opened): (_, i8) = match position {
            Position::ByKey(place) => (place, 0),
            Position::AsItComes => (u64::MAX, 0),
            Position::OpensRing => (u64::MAX, 1),
            Position::ClosesRing => (u64::MAX, -1),
        };
        let key = sort_key(rank, place);
        self.steps
            .push(&key, [&opened.to_le_bytes(), &step.to_bytes()])
    }

    fn in_broken_ring(&mut self, node: u64, _: bool) -> Result<()> {
        self.rings
            .insert(self.delta.at(node, &mut Vec::new())?.table);
        Ok(())
    }
}

/// Finds the key changes that only make a ring. Published apart, a delete and a create leave room
/// for other changes between them, which is safe where no detail depends on the row.
struct PairSplitter<'a> {
    key_changes: &'a KeyChanges<'a>,
    apart: &'a mut HashIndex,
    has_split_any: bool,
}

impl Ranked for PairSplitter<'_> {
    fn place(&mut self, _: Rank, _: Position, _: Step) -> Result<()> {
        Ok(())
    }

    fn in_broken_ring(&mut self, node: u64, awaits_details: bool) -> Result<()> {
        if !awaits_details && let Some(partner) = self.key_changes.unreferenced_partner(node)? {
            self.apart.insert(HashIndex::key_of(node), 0)?;
            self.apart.insert(HashIndex::key_of(partner), 0)?;
            self.has_split_any = true;
        }
        Ok(())
    }
}
