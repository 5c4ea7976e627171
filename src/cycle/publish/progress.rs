//! What the checkpoint records of how far each table has been read.
//!
//! Invariant: marks advance only in a cycle's last transaction, and never for a table that lags.

use std::collections::BTreeSet;

use crate::capture;
use crate::capture::sweep::Comparison;
use crate::checkpoint::links::TableLinks;
use crate::checkpoint::{Checkpoint, Marks, TrackedCheckpoint};
use crate::config::Side;
use crate::cycle::document::members_digest;
use crate::cycle::read::outcome::{CycleRead, LeftOut, Origin, TableRead};
use crate::delta::reference::Reference;
use crate::observe;
use crate::plan::{Plan, Table};

const SAVE_MARKS_MICROS: i64 = 60_000_000;

/// Records, for the cycle's first transaction, what a successor must know if there is no last one.
pub(super) fn allow_for_interruption(checkpoint: &mut Checkpoint, plan: &Plan, cycle: &CycleRead) {
    if cycle.origin.side() == Side::Source {
        checkpoint.head.interrupted_on = Some(cycle.server.clone());
    }
    for (index, table) in plan.tables.iter().enumerate() {
        if checkpoint.keeps_back(&table.label) {
            checkpoint.head.rejoined.insert(table.label.clone());
        }
        let load = cycle.loads.get(&index).map(|step| step.during.clone());
        if checkpoint.table(table).is_none() && load.as_ref().is_none_or(Option::is_none) {
            continue;
        }
        let state = checkpoint.table_mut(table);
        if let Some(load) = load {
            state.load = load;
        }
        let sweep = cycle.tables[index].as_ref().map(|read| &read.sweep);
        if cycle.origin != Origin::Source {
            // The journal of its delivery finishes a two-way cycle.
            state.peer.get_or_insert_default();
        } else if let Some(marks) = &mut state.marks
            && sweep == Some(&Some(Comparison::Full))
            && cycle.has_changes(index)
        {
            // What only a full read has found, only another can finish.
            marks.fingerprint = 0;
        }
    }
    if cycle.is_continued {
        // The interrupted cycle may have left any table between two snapshots, even one that lags.
        for marks in checkpoint.tables_mut().flat_map(|it| &mut it.marks) {
            marks.owes_sweep = true;
        }
    }
}

pub(super) fn advance(checkpoint: &mut TrackedCheckpoint, plan: &Plan, cycle: &CycleRead) {
    let side = cycle.origin.side();
    let now = observe::now();
    let saves_all = capture::has_passed(checkpoint.head.marks_saved_at, SAVE_MARKS_MICROS, now);
    if saves_all {
        checkpoint.head.marks_saved_at = now;
    }
    checkpoint.head.interrupted_on = None;
    checkpoint.head.rejoined.clear();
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
    let mut tables = cycle.read_tables(plan);
    tables.sort_by_key(|(table, _)| table.document.is_some());
    for (table, read) in tables {
        let marks = Marks {
            members: members_digest(checkpoint, plan, table),
            ..read.marks.clone()
        };
        let state = checkpoint.table_mut(table);
        if cycle.leaves_unfinished(table) {
            state.dead = read.dead.clone();
            continue;
        }
        if read.left_out.is_none() {
            // A column's return changes the fingerprint, so every row has been compared.
            let is_gone = |column: &String| table.output.value.layout.position(column).is_none();
            state.stale_columns.retain(is_gone);
        }
        // Deletes that were withheld have yet to be judged.
        if read.storage.is_some() && read.left_out != Some(LeftOut::Withheld) {
            let known = &mut state.sides[side as usize];
            known.storage = read.storage;
            if read.left_out.is_none() {
                known.conflicts_won = 0;
            }
        }
        let last = state.marks_of(side);
        let is_outdated =
            |it: &Marks| it.members != marks.members || are_outdated(it, table, read, cycle);
        let must_save = saves_all || last.is_none_or(is_outdated);
        *state.read_of(side).1 = read.dead.clone();
        let set_marks = |checkpoint: &mut Checkpoint| {
            let state = checkpoint.table_mut(table);
            *state.read_of(side).0 = marks.clone();
            if read.left_out.is_none() {
                state.sides[side as usize].note_read();
            }
        };
        if must_save {
            set_marks(checkpoint);
        } else {
            checkpoint.edit_without_saving(set_marks);
        }
    }
    record_headers(checkpoint, plan);
    if side == Side::Source {
        checkpoint.head.has_links = true;
        for (table, links) in plan.tables.iter().zip(TableLinks::of(plan)) {
            if checkpoint.table(table).is_some() {
                checkpoint.table_mut(table).links = links;
            }
        }
    }
}

/// Whether a restart from the `last` marks would repeat a full read, or one that is not due.
fn are_outdated(last: &Marks, table: &Table, read: &TableRead, cycle: &CycleRead) -> bool {
    let is_other_table = if read.left_out.is_none() && cycle.origin.side() == Side::Source {
        !capture::still_hold(last, table, &cycle.snapshot)
    } else {
        last.fingerprint != read.marks.fingerprint
    };
    is_other_table
        || last.scans != read.marks.scans
        || last.owes_sweep != read.marks.owes_sweep
        || last.without_log != read.marks.without_log
        || table.related.every.is_some()
}

fn record_headers(checkpoint: &mut Checkpoint, plan: &Plan) {
    let mut headers = vec![BTreeSet::new(); plan.tables.len()];
    for Reference { header, detail, .. } in &plan.references {
        if header.table != detail.table {
            headers[detail.table].insert(plan.tables[header.table].label.clone());
        }
    }
    for (table, headers) in plan.tables.iter().zip(headers) {
        if checkpoint.table(table).is_some() {
            checkpoint.table_mut(table).headers = headers;
        }
    }
}
