//! Puts a delta in an order that a subscriber with the source's foreign keys can apply.
//!
//! 1. Deletes, detail before header, so that a new row can use a unique value again.
//! 2. Creates and updates, header before detail.
//! 3. The deletes held back from step 1, because a surviving row pointed at them until step 2.
//!
//! Invariant: after any prefix of the order no reference dangles, except inside a ring.
//! Checked by the simulation, which applies each event with its references enforced.

use std::collections::BTreeSet;
use std::ops::Range;

use petgraph::algo::tarjan_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::index::Index;
use super::reference::Reference;
use super::spool::Spool;
use super::tangle::Tangle;
use super::{Change, Delta};
use crate::error::Result;

/// The tables in groups, headers before their details. Tables that refer to each other share a group.
pub(crate) fn groups(tables: usize, references: &[Reference]) -> Vec<Vec<usize>> {
    headers_first(tables, references.iter().map(|reference| (reference.detail.table, reference.header.table)))
}

/// The same for pairs of a detail and its header.
pub(crate) fn headers_first(tables: usize, references: impl Iterator<Item = (usize, usize)>) -> Vec<Vec<usize>> {
    let mut graph = DiGraph::<(), ()>::new();
    (0..tables).for_each(|_| _ = graph.add_node(()));
    for (detail, header) in references {
        graph.add_edge(NodeIndex::new(detail), NodeIndex::new(header), ());
    }
    tarjan_scc(&graph).into_iter().map(|group| group.into_iter().map(NodeIndex::index).collect()).collect()
}

enum Part {
    /// A table's deletes, or its other changes, as they stand in the delta.
    Table {
        table: usize,
        deletes: bool,
    },
    Moved(Range<u64>),
}

pub(crate) struct Ordered<'a> {
    delta: &'a Delta,
    references: &'a [Reference],
    parts: Vec<Part>,
    moved: Spool,
    held_back: Spool,
    /// Tables with rows that refer to each other, for which no order is valid.
    pub(crate) rings: BTreeSet<usize>,
}

impl<'a> Ordered<'a> {
    pub(crate) fn new(delta: &'a Delta, references: &'a [Reference]) -> Result<Self> {
        let spool = || Spool::new(delta.spool.directory());
        let mut ordered =
            Self { delta, references, parts: Vec::new(), moved: spool(), held_back: spool(), rings: BTreeSet::new() };
        if !delta.is_empty() {
            let groups = groups(delta.tables.len(), references);
            let mut pinned = Pinned::by_updates(delta, references)?;
            groups.iter().rev().try_for_each(|group| ordered.add_deletes(group, &mut pinned))?;
            groups.iter().try_for_each(|group| ordered.add_creates_and_updates(group))?;
        }
        Ok(ordered)
    }

    pub(crate) fn each(&self, mut visit: impl FnMut(Change) -> Result<()>) -> Result<()> {
        for part in &self.parts {
            match part {
                Part::Table { table, deletes } => {
                    self.delta.each(
                        *table,
                        |change| if change.after.is_none() == *deletes { visit(change) } else { Ok(()) },
                    )?;
                }
                Part::Moved(range) => self.moved.each(range.clone(), |_, record| visit(Change::read(record)?))?,
            }
        }
        self.held_back.each(0..self.held_back.end(), |_, record| visit(Change::read(record)?))
    }

    fn references_within(&self, group: &[usize]) -> Vec<&'a Reference> {
        let within =
            |reference: &&Reference| group.contains(&reference.detail.table) && group.contains(&reference.header.table);
        self.references.iter().filter(within).collect()
    }

    fn add_creates_and_updates(&mut self, group: &[usize]) -> Result<()> {
        let delta = self.delta;
        if group.iter().all(|&table| delta.counts(table).total() == delta.counts(table).deletes) {
            return Ok(());
        }
        let references = self.references_within(group);
        if references.is_empty() {
            self.parts.push(Part::Table { table: group[0], deletes: false });
            return Ok(());
        }
        let (start, mut buffer) = (self.moved.end(), Vec::new());
        Tangle { delta, tables: group, references: &references, deletes: false }.header_first(|ring| {
            ring.iter().try_for_each(|&place| self.place(delta.at(place, &mut buffer)?, ring.len() > 1, None))
        })?;
        self.parts.push(Part::Moved(start..self.moved.end()));
        Ok(())
    }

    fn add_deletes(&mut self, group: &[usize], pinned: &mut Pinned) -> Result<()> {
        let delta = self.delta;
        if group.iter().all(|&table| delta.counts(table).deletes == 0) {
            return Ok(());
        }
        let references = self.references_within(group);
        let start = self.moved.end();
        if !references.is_empty() {
            self.add_tangled_deletes(&Tangle { delta, tables: group, references: &references, deletes: true }, pinned)?;
        } else if pinned.tables.contains(&group[0]) {
            delta.each(group[0], |change| match change.after {
                None => self.place(change, false, pinned.holds(&change)?.then_some(&mut *pinned)),
                Some(_) => Ok(()),
            })?;
        } else {
            self.parts.push(Part::Table { table: group[0], deletes: true });
        }
        self.parts.push(Part::Moved(start..self.moved.end()));
        Ok(())
    }

    /// The search finds headers first, so its result is stacked on disk, each ring behind the place of the one before.
    fn add_tangled_deletes(&mut self, tangle: &Tangle, pinned: &mut Pinned) -> Result<()> {
        const BOTTOM: u64 = u64::MAX;
        let (mut stack, mut top) = (Spool::new(self.moved.directory()), BOTTOM);
        tangle.header_first(|ring| {
            let below = std::mem::replace(&mut top, stack.end());
            stack.push(&[&below.to_le_bytes(), &ring.iter().flat_map(|place| place.to_le_bytes()).collect::<Vec<_>>()])
        })?;
        let (mut record, mut buffer) = (Vec::new(), Vec::new());
        while top != BOTTOM {
            let words: Vec<_> =
                stack.record_at(top, &mut record)?.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
            let ring = &words[1..];
            top = words[0];
            let mut held = false;
            for &place in ring {
                held |= pinned.holds(&self.delta.at(place, &mut buffer)?)?;
            }
            for &place in ring {
                self.place(self.delta.at(place, &mut buffer)?, ring.len() > 1, held.then_some(&mut *pinned))?;
            }
        }
        Ok(())
    }

    /// Appends a change; or holds it back, and with it the headers that it points at.
    fn place(&mut self, change: Change, in_ring: bool, hold: Option<&mut Pinned>) -> Result<()> {
        if in_ring {
            self.rings.insert(change.table);
        }
        match hold {
            Some(pinned) => pinned.add_headers_of(&change).and_then(|()| change.write(&mut self.held_back)),
            None => change.write(&mut self.moved),
        }
    }
}

/// Header rows that something still points at while step 1 runs.
struct Pinned<'a> {
    /// The references to tables that have deletes.
    references: Vec<&'a Reference>,
    rows: Index,
    tables: BTreeSet<usize>,
}

impl<'a> Pinned<'a> {
    fn by_updates(delta: &Delta, references: &'a [Reference]) -> Result<Self> {
        let references: Vec<_> =
            references.iter().filter(|reference| delta.counts(reference.header.table).deletes > 0).collect();
        let details = || references.iter().map(|reference| reference.detail.table);
        let capacity = details().map(|table| delta.counts(table).updates + delta.counts(table).deletes).sum();
        let updated: BTreeSet<_> = details().filter(|&table| delta.counts(table).updates > 0).collect();
        let mut pinned =
            Self { references, rows: Index::new(delta.spool.directory(), capacity)?, tables: BTreeSet::new() };
        for table in updated {
            delta.each(table, |change| if change.after.is_some() { pinned.add_headers_of(&change) } else { Ok(()) })?;
        }
        Ok(pinned)
    }

    fn add_headers_of(&mut self, change: &Change) -> Result<()> {
        for reference in self.references.iter().filter(|reference| reference.detail.table == change.table) {
            if let Some(value) = reference.detail.lost(change) {
                // Where bytes cannot tell which header is meant, all of them wait.
                self.rows.insert(reference.token(if reference.exact { &value } else { &[] }), 0)?;
                self.tables.insert(reference.header.table);
            }
        }
        Ok(())
    }

    fn holds(&self, delete: &Change) -> Result<bool> {
        for reference in self.references.iter().filter(|reference| reference.header.table == delete.table) {
            if let Some(value) = reference.header.value(delete.before)
                && self.rows.get(reference.token(if reference.exact { &value } else { &[] }))?.is_some()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
