//! What the checkpoint records of how far each table has been read.
//!
//! Invariant: marks advance only in a cycle's last transaction, and never for a table that lags.

use std::collections::BTreeSet;

use crate::capture;
use crate::capture::sweep::Comparison;
use crate::checkpoint::{Checkpoint, Marks, TrackedCheckpoint};
use crate::config::Side;
use crate::cycle::read::outcome::{CycleRead, Origin, TableRead};
use crate::observe;
use crate::plan::{Plan, Table};

const SAVE_MARKS_MICROS: i64 = 60_000_000;

/// Records, for the cycle's first transaction, what a successor must know if there is no last one.
pub(super) fn allow_for_interruption(checkpoint: &mut Checkpoint, plan: &Plan, cycle: &CycleRead) {
    if cycle.origin.side() == Side::Source {
        checkpoint.head.interrupted_on = Some(cycle.server.clone());
    }
    for (index, table) in plan.tables.iter().enumerate() {
        let load = cycle.loads.get(&index).map(|step| step.during.clone());
        if checkpoint.table(table).is_none() && load.as_ref().is_none_or(Option::is_none) {
            continue;
        }
        let state = checkpoint.table_mut(table);
        if let Some(load) = load {
            state.load = load;
        }
        let was_read_in_full = cycle.tables[index]
            .as_ref()
            .is_some_and(|read| read.sweep == Some(Comparison::Full));
        if cycle.origin != Origin::Source {
            // The journal of its delivery finishes a two-way cycle.
            state.peer.get_or_insert_default();
        } else if let Some(marks) = &mut state.marks
            && was_read_in_full
            && cycle.has_changes(index)
        {
            // What only a full read has found, only another can finish.
            marks.fingerprint = 0;
        }
    }
    if cycle.is_continued {
        // This cycle's own predecessor may have left any table between two snapshots, also one that
        // now lags.
        for marks in checkpoint
            .tables_mut()
            .filter_map(|table| table.marks.as_mut())
        {
            marks.owes_sweep = true;
        }
    }
}

pub(super) fn advance(checkpoint: &mut TrackedCheckpoint, plan: &Plan, cycle: &CycleRead) {
    let side = cycle.origin.side();
    let saves_all = capture::has_passed(
        checkpoint.head.marks_saved_at,
        SAVE_MARKS_MICROS,
        observe::now(),
    );
    if saves_all {
        checkpoint.head.marks_saved_at = observe::now();
    }
    checkpoint.head.interrupted_on = None;
    checkpoint.edit_without_saving(|Checkpoint { head, .. }| match side {
        Side::Source => head.server = cycle.server.clone(),
        Side::Peer => head.sync.get_or_insert_default().peer_server = cycle.server.clone(),
    });
    for (&index, step) in &cycle.loads {
        let table = &plan.tables[index];
        if step.after.is_some() || checkpoint.table(table).is_some() {
            checkpoint.table_mut(table).load.clone_from(&step.after);
        }
    }
    for (table, read) in plan.tables.iter().zip(&cycle.tables) {
        let Some(read) = read else { continue };
        let state = checkpoint.table_mut(table);
        if cycle.leaves_unfinished(table) {
            state.dead = read.dead.clone();
            continue;
        }
        if read.left_out.is_none() {
            // A column's return changes the fingerprint, so every row has been compared.
            state
                .stale_columns
                .retain(|column| table.output.value.layout.position(column).is_none());
        }
        let must_save = saves_all
            || state
                .marks_of(side)
                .is_none_or(|last| are_outdated(last, table, read, cycle));
        *state.read_of(side).1 = read.dead.clone();
        let set_marks = |checkpoint: &mut Checkpoint| {
            *checkpoint.table_mut(table).read_of(side).0 = read.marks.clone()
        };
        if must_save {
            set_marks(checkpoint);
        } else {
            checkpoint.edit_without_saving(set_marks);
        }
    }
    record_headers(checkpoint, plan);
}

/// Whether a process that started from the `last` marks would repeat a full read, or a read that is
/// not due.
fn are_outdated(last: &Marks, table: &Table, read: &TableRead, cycle: &CycleRead) -> bool {
    let is_other_table = if read.left_out.is_none() && cycle.origin.side() == Side::Source {
        !capture::still_hold(last, table, &cycle.snapshot)
    } else {
        last.fingerprint != read.marks.fingerprint
    };
    is_other_table
        || last.scans != read.marks.scans
        || last.owes_sweep != read.marks.owes_sweep
        || table.related.every.is_some()
}

fn record_headers(checkpoint: &mut Checkpoint, plan: &Plan) {
    let mut headers = vec![BTreeSet::new(); plan.tables.len()];
    for reference in plan
        .references
        .iter()
        .filter(|reference| reference.header.table != reference.detail.table)
    {
        headers[reference.detail.table].insert(plan.tables[reference.header.table].label.clone());
    }
    for (table, headers) in plan.tables.iter().zip(headers) {
        if checkpoint.table(table).is_some() {
            checkpoint.table_mut(table).headers = headers;
        }
    }
}
