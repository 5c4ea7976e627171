//! Which changes a turn takes while `trust SIDE --table` is pending. Pure.
//!
//! A repair is three turns before an ordinary cycle. The untrusted side gets back the rows that it
//! has lost, so that other tables' changes can refer to them. The trusted side has an ordinary
//! turn, in which these tables overwrite. Then what the untrusted side still has of its own is undone.
//!
//! Invariant: until the last of these has closed the request, no turn delivers or publishes the
//! untrusted side's changes to the table. So a repair can begin again after any failure.

use std::collections::{BTreeSet, HashSet};

use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::checkpoint::Checkpoint;
use crate::config::Side;
use crate::cycle::read::evidence::is_mass_loss;
use crate::cycle::read::outcome::{CycleRead, Origin, Undo};
use crate::delta::{Change, Delta};
use crate::error::{Error, Kind, Result};
use crate::plan::{Plan, Table};
use crate::replay::damage::command_argument;

/// The positions of the tables that are to be made equal to this side's, one by one.
pub(super) fn trusting(side: Side, plan: &Plan, checkpoint: &Checkpoint) -> BTreeSet<usize> {
    let is_trusted = |&table: &usize| checkpoint.repairs_from(&plan.tables[table]) == Some(side);
    (0..plan.tables.len()).filter(is_trusted).collect()
}

/// Leaves in `read` the changes that its turn is to deliver, or to undo.
pub(super) fn narrow(read: &mut CycleRead, plan: &Plan, checkpoint: &Checkpoint) -> Result<()> {
    let untrusted = trusting(read.origin.side().other(), plan, checkpoint);
    let is_untrusted = |change: &Change| untrusted.contains(&change.table);
    match read.origin {
        Origin::Repair(_, undo) => {
            let cascades = Cascades::find(&read.delta, plan, checkpoint, &untrusted)?;
            read.leave_out(plan, checkpoint, |change| {
                let is_due = undo == Undo::All || change.after.is_none();
                !is_untrusted(change) || !is_due || cascades.include(change)
            })
        }
        _ if untrusted.is_empty() => Ok(()),
        _ => read.leave_out(plan, checkpoint, is_untrusted),
    }
}

/// The untrusted deletes that belong to a delete in another table. That one is an edit like any
/// other, and they follow it once the repair is over.
struct Cascades<'a> {
    plan: &'a Plan,
    /// Hashes of the values that deleted headers had, seeded with the reference's position.
    gone: HashSet<u128>,
    /// The tables that have lost too much in this way to let it pass.
    excepted: BTreeSet<usize>,
}

impl<'a> Cascades<'a> {
    fn find(
        delta: &Delta,
        plan: &'a Plan,
        checkpoint: &Checkpoint,
        untrusted: &BTreeSet<usize>,
    ) -> Result<Self> {
        let mut found = Self {
            plan,
            gone: HashSet::new(),
            excepted: BTreeSet::new(),
        };
        for table in plan.publishing_order() {
            let mut values = Vec::new();
            let mut lost = 0;
            delta.each(table, |change| {
                if change.after.is_some() || (untrusted.contains(&table) && !found.include(&change))
                {
                    return Ok(());
                }
                lost += 1;
                for (reference, seed) in plan.references.iter().zip(0..) {
                    if reference.header.table == table
                        && untrusted.contains(&reference.detail.table)
                        && let Some(value) = reference.header.lost(&change)
                    {
                        values.push(xxh3_128_with_seed(&value, seed));
                    }
                }
                Ok(())
            })?;
            let state = checkpoint.table(&plan.tables[table]);
            let rows = state.map_or(0, |state| state.digest.rows);
            if untrusted.contains(&table) && is_mass_loss(lost, rows) {
                found.excepted.insert(table);
            } else {
                found.gone.extend(values);
            }
        }
        Ok(found)
    }

    fn include(&self, change: &Change) -> bool {
        let mut references = self.plan.references.iter().zip(0..);
        change.after.is_none()
            && !self.excepted.contains(&change.table)
            && references.any(|(reference, seed)| {
                let is_gone =
                    |value: Vec<u8>| self.gone.contains(&xxh3_128_with_seed(&value, seed));
                reference.detail.table == change.table
                    && reference.detail.lost(change).is_some_and(is_gone)
            })
    }
}

/// Holds a table whose row the untrusted side does not let us restore or remove.
pub(super) fn refused(plan: &Plan, table: usize, key: &[u8], untrusted: Side) -> Error {
    let mut related = BTreeSet::new();
    for reference in &plan.references {
        let ends = [reference.header.table, reference.detail.table];
        if ends.contains(&table) {
            related.extend(ends.into_iter().filter(|end| *end != table));
        }
    }
    let trusted = untrusted.other();
    let argument = |table: usize| command_argument(&plan.tables[table].label);
    let related = Vec::from_iter(related.into_iter().map(argument)).join(" or ");
    let alternative = match related.as_str() {
        "" => String::new(),
        _ => format!(", or if a row of {related} is in the way, trust the {trusted} for that too"),
    };
    let table: &Table = &plan.tables[table];
    let error = Kind::Accident.error(format!(
        "{}: it is being made equal to the {trusted}'s, but the {untrusted} refuses that for the \
         row {}, or has it locked; correct that{alternative}",
        table.label,
        table.show_key(key)
    ));
    error.caused_by([&table.label])
}
