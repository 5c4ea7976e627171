//! Leaves out of a delta the changes that must wait for a table that lags.
//!
//! Invariant: what remains keeps every constraint by itself. A change that takes away a value which
//! the lagging table may point at waits, and so does every change that cannot be without one that
//! waits. The mirror keeps their old rows, so a later read finds them again.

use std::collections::BTreeSet;

use super::index::HashIndex;
use super::matching::{Classify, Matching};
use super::merge::totals::Totals;
use super::reference::{Constrained, Constraints, Fields};
use super::{Change, Delta};
use crate::error::Result;

/// Each pass follows chains of changes at least one link further. Beyond this many, related tables
/// wait as a whole.
const MAX_PASSES: usize = 32;

/// What becomes of the details of a header whose change waits.
#[derive(Clone, Copy)]
pub(crate) enum Details<'a> {
    GoAhead,
    /// In two-way sync a deleted header may yet stay, as the other side has it. It must then have the
    /// details that have let go of it, and its `totals` must count just those that are there.
    Wait {
        totals: &'a [Totals<'a>],
    },
}

/// What a change asks of the others. Each value is a token of [`Matching`].
#[derive(Default)]
struct Ties {
    /// If the change waits: values that must stay with their rows, and values that no row may take
    /// or point at.
    keeps: Vec<u128>,
    bars: Vec<u128>,
    /// If the change goes: values that it gives up, and those that it takes or points at anew.
    gives_up: Vec<u128>,
    takes: Vec<u128>,
}

impl Ties {
    fn of(
        change: &Change,
        constraints: Constraints,
        matching: &Matching,
        details: Details,
    ) -> Result<Self> {
        let values = |end: Constrained| -> Result<_> {
            if end.fields.table != change.table {
                return Ok((None, None));
            }
            let old = matching.token(end, change.before)?;
            let new = matching.token(end, change.after)?;
            Ok(if old == new { (None, None) } else { (old, new) })
        };
        let mut ties = Self::default();
        for (_, detail, header) in constraints.reference_ends() {
            let (old, new) = values(detail)?;
            ties.keeps.extend(old);
            ties.takes.extend(new);
            let let_go = old.filter(|_| new.is_none());
            let (old, new) = values(header)?;
            ties.gives_up.extend(old);
            ties.bars.extend(new);
            let Details::Wait { totals } = details else {
                continue;
            };
            // The header holds its value, and the detail waits as one that would give it up.
            ties.keeps.extend(old);
            ties.gives_up.extend(let_go);
            if let Some(totals) = totals.iter().find(|it| it.table == header.fields.table) {
                if detail.fields.table == change.table {
                    ties.join_account(detail, change, matching)?;
                }
                if totals.are_moved_by(change) {
                    ties.join_account(header, change, matching)?;
                }
            }
        }
        for unique in constraints.unique_fields() {
            // A value that is handed over goes with both of its changes, or with neither.
            let (old, new) = values(unique)?;
            ties.gives_up.extend(old);
            ties.bars.extend(old);
            ties.takes.extend(new);
            ties.keeps.extend(new);
        }
        Ok(ties)
    }

    /// A header's total and the changes of its details all go, or all wait.
    fn join_account(
        &mut self,
        end: Constrained,
        change: &Change,
        matching: &Matching,
    ) -> Result<()> {
        for image in [change.before, change.after] {
            let account = matching.token(end, image)?.map(|it| it.rotate_left(1));
            self.keeps.extend(account);
            self.gives_up.extend(account);
        }
        Ok(())
    }
}

/// The changes that are known to wait so far.
struct WithheldChanges {
    places: HashIndex,
    /// The values that must stay, and the complements of the values that are barred.
    blocked: HashIndex,
}

impl WithheldChanges {
    /// Searches these tables. `None` if the search does not come to an end.
    fn find(
        delta: &Delta,
        tables: &BTreeSet<usize>,
        is_guarded: impl Fn(&Change) -> bool,
        constraints: Constraints,
        details: Details,
        classify: Classify,
    ) -> Result<Option<Self>> {
        let matching = Matching::of_sets(delta, vec![tables.clone()], constraints, classify)?;
        let changes = delta.total(tables);
        let most_values = (6 * constraints.references.len() + 2 * constraints.unique.len()) as u64;
        let mut waiting = Self {
            places: delta.new_index(changes),
            blocked: delta.new_index(changes * most_values),
        };
        for _ in 0..MAX_PASSES {
            let mut has_grown = false;
            for &table in tables {
                delta.each_placed(table, |place, change| {
                    if waiting.contains(place)? {
                        return Ok(());
                    }
                    let ties = Ties::of(&change, constraints, &matching, details)?;
                    if is_guarded(&change) || waiting.blocks(&ties)? {
                        has_grown = true;
                        waiting.add(place, &ties)?;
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

    fn contains(&self, place: u64) -> Result<bool> {
        self.places.contains(HashIndex::key_of(place))
    }

    fn blocks(&self, ties: &Ties) -> Result<bool> {
        let taken = ties.takes.iter().map(|value| !value);
        for value in ties.gives_up.iter().copied().chain(taken) {
            if self.blocked.contains(value)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn add(&mut self, place: u64, ties: &Ties) -> Result<()> {
        let barred = ties.bars.iter().map(|value| !value);
        for value in ties.keeps.iter().copied().chain(barred) {
            self.blocked.insert(value, 0)?;
        }
        self.places.insert(HashIndex::key_of(place), 0)
    }
}

/// A lagging table may point at `guarded`, and its rows may have added to `totals`. Returns how many
/// changes wait, by table.
pub(crate) fn withhold(
    delta: &mut Delta,
    guarded: &[&Fields],
    totals: &[Totals],
    constraints: Constraints,
    details: Details,
    classify: Classify,
) -> Result<Vec<u64>> {
    let is_guarded = |change: &Change| {
        let loses =
            |fields: &&Fields| fields.table == change.table && fields.lost(change).is_some();
        guarded.iter().any(loses) || totals.iter().any(|it| it.are_moved_by(change))
    };
    let mut threatened = BTreeSet::new();
    let tables = guarded.iter().map(|fields| fields.table);
    for table in BTreeSet::from_iter(tables.chain(totals.iter().map(|it| it.table))) {
        if delta.any(table, is_guarded)? {
            threatened.insert(table);
        }
    }
    if threatened.is_empty() {
        return Ok(vec![0; delta.tables.len()]);
    }
    let related = with_relatives(threatened, constraints);
    let kept =
        match WithheldChanges::find(delta, &related, is_guarded, constraints, details, classify)? {
            Some(waiting) => delta.filtered_by_place(|place, _| Ok(!waiting.contains(place)?))?,
            None => delta.filtered(|change| !related.contains(&change.table))?,
        };
    let left_out = |table| delta.counts(table).total() - kept.counts(table).total();
    let waiting = (0..delta.tables.len()).map(left_out).collect();
    *delta = kept;
    Ok(waiting)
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
