//! Gives each change of a set the earliest rank at which all that it depends on has come.
//!
//! The search is depth-first, for strongly connected components, so changes that depend on each
//! other in a ring are ranked together. The changes stay on disk; memory holds a few words for each
//! change of the chain that is being followed.
//!
//! A single change that depends on nothing is free. It stays in the delta, and goes before all that
//! are placed at its rank.

use std::collections::HashMap;

use super::dependency::{Dependencies, Dependency, DependencyCursor};
use super::index::HashIndex;
use super::order::{Rank, Stages};
use super::ring::{self, RingEdge};
use super::{Change, Step};
use crate::error::Result;

/// A node that has been entered and has no rank yet.
struct OpenNode {
    node: u64,
    stage: u32,
    /// The highest rank that any of the node's dependencies has.
    earliest: Rank,
    /// The dependencies that have no rank, and so are in its ring.
    within_ring: Vec<Dependency>,
}

/// A node whose dependencies are being followed.
struct Frame {
    visit: usize,
    cursor: DependencyCursor,
    /// The dependency that the search has gone into.
    entered: Option<Dependency>,
}

/// Where a step goes within its rank.
#[derive(Clone, Copy)]
pub(super) enum Position {
    /// Before the others, in the order of this place in the delta.
    ByKey(u64),
    AsItComes,
    /// As it comes, and as the first of its ring in the whole order, or as the last.
    OpensRing,
    ClosesRing,
}

/// What the search has decided.
pub(super) trait Ranked {
    fn place(&mut self, rank: Rank, position: Position, step: Step) -> Result<()>;
    /// The node is in a ring for which no order is valid. `awaits_details` if details in that ring
    /// let go of it.
    fn in_broken_ring(&mut self, node: u64, awaits_details: bool) -> Result<()>;
}

pub(super) struct RankSearch<'a> {
    dependencies: &'a Dependencies<'a>,
    stages: &'a Stages,
    ranked: &'a mut dyn Ranked,
    /// By node, the rank from which others may depend on it.
    ranks: HashIndex,
    visits: Vec<OpenNode>,
    visit_of: HashMap<u64, usize>,
    /// The first visit of each ring that is still open.
    ring_starts: Vec<usize>,
    frames: Vec<Frame>,
    buffers: [Vec<u8>; 2],
}

impl<'a> RankSearch<'a> {
    pub(super) fn new(
        dependencies: &'a Dependencies,
        stages: &'a Stages,
        ranked: &'a mut dyn Ranked,
    ) -> Self {
        Self {
            dependencies,
            stages,
            ranked,
            ranks: dependencies.key_changes.set.index_of_changes(),
            visits: Vec::new(),
            visit_of: HashMap::new(),
            ring_starts: Vec::new(),
            frames: Vec::new(),
            buffers: Default::default(),
        }
    }

    /// Sees to it that the change at this place in the delta is placed, after all that it depends
    /// on. Returns false if it is free.
    pub(super) fn rank(&mut self, node: u64, change: Change) -> Result<bool> {
        let key_changes = self.dependencies.key_changes;
        let step = match key_changes.partner(node)? {
            None => Step::Single(change),
            // It is placed with its create.
            Some(_) if change.after.is_none() => return Ok(true),
            Some(_) => key_changes.step(node, &mut self.buffers)?,
        };
        let Some(cursor) = unless_free(self.dependencies, step)? else {
            return Ok(false);
        };
        if !self.ranks.contains(HashIndex::key_of(node))? {
            self.enter(node, self.stages.of(&change), cursor);
            self.search()?;
        }
        Ok(true)
    }

    fn search(&mut self) -> Result<()> {
        while let Some(frame) = self.frames.last_mut() {
            let visit = frame.visit;
            let next = match frame.entered.take() {
                None => self.dependencies.next(&mut frame.cursor)?,
                entered => entered,
            };
            match next {
                Some(dependency) => self.follow(visit, dependency)?,
                None => self.leave(visit)?,
            }
        }
        Ok(())
    }

    fn enter(&mut self, node: u64, stage: u32, cursor: DependencyCursor) {
        let visit = self.visits.len();
        self.visits.push(OpenNode {
            node,
            stage,
            earliest: Rank::default(),
            within_ring: Vec::new(),
        });
        self.visit_of.insert(node, visit);
        self.ring_starts.push(visit);
        self.frames.push(Frame {
            visit,
            cursor,
            entered: None,
        });
    }

    fn follow(&mut self, visit: usize, dependency: Dependency) -> Result<()> {
        if let Some(&open) = self.visit_of.get(&dependency.node) {
            while self.ring_starts.pop_if(|start| *start > open).is_some() {}
            if open != visit {
                self.visits[visit].within_ring.push(dependency);
            }
        } else if let Some(rank) = self.ranks.get(HashIndex::key_of(dependency.node))? {
            self.visits[visit].earliest = self.visits[visit].earliest.max(rank.into());
        } else {
            if let Some(frame) = self.frames.last_mut() {
                frame.entered = Some(dependency);
            }
            let key_changes = self.dependencies.key_changes;
            let step = key_changes.step(dependency.node, &mut self.buffers)?;
            let stage = self.stages.of(&step.net());
            match unless_free(self.dependencies, step)? {
                Some(cursor) => self.enter(dependency.node, stage, cursor),
                None => {
                    let rank = Rank::default().next_at(stage);
                    self.ranks
                        .insert(HashIndex::key_of(dependency.node), rank.into())?;
                }
            }
        }
        Ok(())
    }

    fn leave(&mut self, visit: usize) -> Result<()> {
        self.frames.pop();
        if self.ring_starts.pop_if(|start| *start == visit).is_none() {
            return Ok(());
        }
        if let [only] = &self.visits[visit..] {
            let rank = only.earliest.next_at(only.stage);
            // The order of keys is the kindest to a subscriber's indexes, so it is kept where
            // nothing forbids it.
            let position = match rank > only.earliest {
                true => Position::ByKey(only.node),
                false => Position::AsItComes,
            };
            self.place(only.node, rank, position, rank)?;
        } else {
            self.rank_ring(visit)?;
        }
        for OpenNode { node, .. } in self.visits.drain(visit..) {
            self.visit_of.remove(&node);
        }
        Ok(())
    }

    fn rank_ring(&mut self, start: usize) -> Result<()> {
        let members = &self.visits[start..];
        let mut edges = Vec::new();
        for (later, member) in members.iter().enumerate() {
            let edge = |&Dependency { node, strength }| RingEdge {
                later,
                earlier: self.visit_of[&node] - start,
                strength,
            };
            edges.extend(member.within_ring.iter().map(edge));
        }
        let mut stages: Vec<_> = members.iter().map(|member| member.stage).collect();
        let order = ring::order(&stages, edges);
        // Headers need not alternate with the details that follow them, and runs apply faster.
        let is_spread = !order.goes_against_stages && order.broken.is_empty();

        let last_stage = stages.iter().copied().max().unwrap_or_default();
        // The members of a ring that is not spread all go at its last stage.
        if !is_spread {
            stages.fill(last_stage);
        }
        let first_stage = stages.iter().copied().min().unwrap_or_default();
        let earliest = members.iter().map(|member| member.earliest).max();
        let first = earliest.unwrap_or_default().next_at(first_stage);
        let last = first.next_at(last_stage);

        for member in order.broken.iter().map(|&member| &members[member]) {
            let awaits_details = member.within_ring.iter().any(Dependency::is_on_detail);
            self.ranked.in_broken_ring(member.node, awaits_details)?;
        }
        let rank_of = |member: usize| first.next_at(stages[member]);
        let mut members = order.members;
        members.sort_by_key(|&member| rank_of(member));
        for (number, &member) in (1..).zip(&members) {
            let position = match number {
                1 => Position::OpensRing,
                _ if number == members.len() => Position::ClosesRing,
                _ => Position::AsItComes,
            };
            let node = self.visits[start + member].node;
            self.place(node, rank_of(member), position, last)?;
        }
        Ok(())
    }

    fn place(&mut self, node: u64, rank: Rank, position: Position, done_at: Rank) -> Result<()> {
        self.ranks.insert(HashIndex::key_of(node), done_at.into())?;
        let key_changes = self.dependencies.key_changes;
        let step = key_changes.step(node, &mut self.buffers)?;
        self.ranked.place(rank, position, step)
    }
}

/// What the step depends on, or `None` if it is free.
fn unless_free(dependencies: &Dependencies, step: Step) -> Result<Option<DependencyCursor>> {
    let cursor = dependencies.of(&step.net())?;
    let is_free = cursor.is_empty() && matches!(step, Step::Single(_));
    Ok((!is_free).then_some(cursor))
}
