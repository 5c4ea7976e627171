//! Leaves out of a delta the changes that must wait for a table that lags.
//!
//! Invariant: what remains keeps every constraint by itself. A change that takes away a value which the lagging table
//! may point at waits, and so does every change that cannot be without one that waits. The mirror keeps their old
//! rows, so a later read finds them again.

use std::collections::BTreeSet;

use super::index::Index;
use super::matching::{Classify, Matching};
use super::reference::{Constraints, Equality, Fields};
use super::{Change, Changes, Counts, Delta};
use crate::error::Result;

/// Each pass follows chains of changes at least one link further. Beyond this, related tables wait as a whole.
const MAX_PASSES: usize = 32;

/// What a change asks of the others. Each value is a token of [`Matching`].
#[derive(Default)]
struct Ties {
    /// If it waits: values that must stay with their rows, and values that no row may take or point at.
    keeps: Vec<u128>,
    bars: Vec<u128>,
    /// If it goes: the values that it gives up, and those that it takes or begins to point at.
    gives_up: Vec<u128>,
    takes: Vec<u128>,
}

impl Ties {
    fn of(change: &Change, constraints: Constraints, matching: &Matching) -> Result<Self> {
        let values = |number, fields: &Fields, equality: &[Equality]| -> Result<_> {
            if fields.table != change.table {
                return Ok((None, None));
            }
            let old = matching.token(number, fields, equality, change.before)?;
            let new = matching.token(number, fields, equality, change.after)?;
            Ok(if old == new { (None, None) } else { (old, new) })
        };
        let mut ties = Self::default();
        for (number, reference) in constraints.references.iter().enumerate() {
            let (old, new) = values(number, &reference.detail, &reference.equality)?;
            ties.keeps.extend(old);
            ties.takes.extend(new);
            let (old, new) = values(number, &reference.header, &reference.equality)?;
            ties.gives_up.extend(old);
            ties.bars.extend(new);
        }
        for (unique, number) in constraints.unique.iter().zip(constraints.references.len()..) {
            // A value that is handed over goes with both of its changes, or with neither.
            let (old, new) = values(number, &unique.fields, &unique.equality)?;
            ties.gives_up.extend(old);
            ties.bars.extend(old);
            ties.takes.extend(new);
            ties.keeps.extend(new);
        }
        Ok(ties)
    }

    /// `blocked` holds the values that must stay, and the complements of those that are barred.
    fn is_blocked(&self, blocked: &Index) -> Result<bool> {
        for value in self.gives_up.iter().copied().chain(self.takes.iter().map(|value| !value)) {
            if blocked.get(value)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn block(&self, blocked: &mut Index) -> Result<()> {
        let mut values = self.keeps.iter().copied().chain(self.bars.iter().map(|value| !value));
        values.try_for_each(|value| blocked.insert(value, 0))
    }
}

impl Delta {
    /// Returns how many changes of each table wait.
    pub(crate) fn withhold(
        &mut self,
        guarded: &[&Fields],
        constraints: Constraints,
        classify: Classify,
    ) -> Result<Vec<u64>> {
        let mut threatened = BTreeSet::new();
        for fields in guarded {
            if self.any(fields.table, |change| fields.lost(change).is_some())? {
                threatened.insert(fields.table);
            }
        }
        if threatened.is_empty() {
            return Ok(vec![0; self.tables.len()]);
        }
        let related = with_relatives(threatened, constraints);
        let waiting = self.find_waiting(guarded, &related, constraints, classify)?;
        self.retain(|place, change| match &waiting {
            Some(waiting) => Ok(waiting.get(Index::key_of(place))?.is_none()),
            None => Ok(!related.contains(&change.table)),
        })
    }

    /// The places of the changes that wait. `None` if the search does not come to an end.
    fn find_waiting(
        &self,
        guarded: &[&Fields],
        tables: &BTreeSet<usize>,
        constraints: Constraints,
        classify: Classify,
    ) -> Result<Option<Index>> {
        let matching = Matching::of_sets(self, vec![tables.clone()], constraints, classify)?;
        let changes: u64 = tables.iter().map(|&table| self.counts(table).total()).sum();
        let most_values = 2 * (constraints.references.len() + constraints.unique.len()) as u64;
        let mut waiting = self.new_index(changes)?;
        let mut blocked = self.new_index(changes * most_values)?;
        for _ in 0..MAX_PASSES {
            let mut has_grown = false;
            for &table in tables {
                self.each_placed(table, |place, change| {
                    if waiting.get(Index::key_of(place))?.is_some() {
                        return Ok(());
                    }
                    let is_guarded =
                        guarded.iter().any(|fields| fields.table == table && fields.lost(&change).is_some());
                    let ties = Ties::of(&change, constraints, &matching)?;
                    if is_guarded || ties.is_blocked(&blocked)? {
                        has_grown = true;
                        waiting.insert(Index::key_of(place), 0)?;
                        ties.block(&mut blocked)?;
                    }
                    Ok(())
                })?;
            }
            if !has_grown {
                return Ok(Some(waiting));
            }
        }
        Ok(None)
    }

    /// Returns how many changes of each table were left out.
    fn retain(&mut self, keeps: impl Fn(u64, &Change) -> Result<bool>) -> Result<Vec<u64>> {
        let mut kept = Self::new(self.spool.directory(), self.tables.len());
        let mut left_out = Vec::new();
        for table in 0..self.tables.len() {
            let start = kept.spool.end();
            let mut counts = Counts::default();
            self.each_placed(table, |place, change| {
                if !keeps(place, &change)? {
                    return Ok(());
                }
                counts.add(&change);
                change.write(&mut kept.spool)
            })?;
            counts.missed = self.counts(table).missed.min(counts.creates + counts.updates);
            left_out.push(self.counts(table).total() - counts.total());
            kept.tables[table] = Changes { places: start..kept.spool.end(), second_run: None, counts };
        }
        *self = kept;
        Ok(left_out)
    }
}

/// Adds all tables that references join to these, in either direction.
fn with_relatives(mut tables: BTreeSet<usize>, constraints: Constraints) -> BTreeSet<usize> {
    loop {
        let count = tables.len();
        for reference in constraints.references {
            let ends = [reference.detail.table, reference.header.table];
            if ends.iter().any(|table| tables.contains(table)) {
                tables.extend(ends);
            }
        }
        if tables.len() == count {
            return tables;
        }
    }
}
