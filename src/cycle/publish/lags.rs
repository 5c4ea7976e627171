//! Records and logs which tables lag after a cycle.

use std::collections::BTreeSet;

use crate::checkpoint::Checkpoint;
use crate::checkpoint::sync::{SideState, SyncState};
use crate::config::Side;
use crate::cycle::context::Logged;
use crate::cycle::read::outcome::{CycleRead, LeftOut, Origin};
use crate::observe::lag::{LagReason, Lags};
use crate::plan::{Plan, Table};

/// Returns whether other tables lag than before, or for another cause.
pub(super) fn record(
    checkpoint: &mut Checkpoint,
    plan: &Plan,
    cycle: &CycleRead,
    logged: &mut Logged,
) -> bool {
    let mut lagging = Lags::new();
    let is_last_turn = cycle.origin == Origin::Side(Side::Peer) && !checkpoint.is_trusting(plan);
    if let Some(sync) = &mut checkpoint.head.sync {
        note_waiting_rows(sync.of(cycle.origin.side().other()), plan, cycle);
        if is_last_turn {
            for (table, _) in cycle.read_tables(plan) {
                forget_migration(sync, table);
            }
        }
        lagging = stuck(sync);
    }
    if cycle.origin.side() == Side::Source {
        lagging.extend(still_waiting(checkpoint, plan, cycle));
        lagging.extend(plan.lagging.clone());
        lagging.extend(partly_waiting(plan, cycle));
        lagging.extend(cycle.unfinished.clone());
    } else {
        let others = checkpoint.lagging.clone().into_iter();
        lagging.extend(others.filter(|(_, lag)| lag.reason != LagReason::Stuck));
    }
    let earlier = &checkpoint.lagging;
    for label in earlier.keys().filter(|label| !lagging.contains_key(*label)) {
        tracing::info!("{label} no longer lags");
    }
    for (label, lag) in &mut lagging {
        let known = earlier.get(label);
        lag.since_ms = known.map_or(lag.since_ms, |known| known.since_ms);
        if logged.lags && known == Some(lag) {
            continue;
        }
        if cycle.unfinished.contains_key(label) {
            tracing::info!("{lag}");
        } else {
            tracing::warn!("{lag}");
        }
    }
    logged.lags = true;
    let has_changed = lagging != *earlier;
    checkpoint.lagging = lagging;
    has_changed
}

/// The tables that were waiting, and that this cycle has put off.
fn still_waiting(checkpoint: &Checkpoint, plan: &Plan, cycle: &CycleRead) -> Lags {
    let tables = plan.tables.iter().zip(&cycle.tables);
    let unread = tables.filter(|(_, read)| read.is_none() && cycle.is_woken);
    let lags = unread.filter_map(|(table, _)| checkpoint.lagging.get_key_value(&table.label));
    let waiting = lags.filter(|(_, lag)| lag.reason == LagReason::Waiting);
    waiting
        .map(|(label, lag)| (label.clone(), lag.clone()))
        .collect()
}

/// A table that was not read keeps what was known of it, if its changes still go out from this side.
fn note_waiting_rows(receiver: &mut SideState, plan: &Plan, cycle: &CycleRead) {
    let goes_out = |table: &Table| table.settings().sync.direction.reads(cycle.origin.side());
    receiver.waiting.retain(|label, _| {
        let is_its = |table: &Table| table.label == *label && goes_out(table);
        plan.lagging.contains_key(label) || plan.tables.iter().any(is_its)
    });
    for (table, read) in cycle.read_tables(plan) {
        let earlier = receiver.waiting.remove(&table.label);
        if let Some(mut waiting) = read.waiting.clone() {
            waiting.is_stuck |= earlier.is_some_and(|earlier| earlier.key == waiting.key);
            receiver.waiting.insert(table.label.clone(), waiting);
        }
    }
}

fn stuck(sync: &SyncState) -> Lags {
    let tables = sync.sides.iter().flat_map(|side| &side.waiting);
    let lags = tables.filter(|(_, it)| it.is_stuck).map(|(label, it)| {
        let (key, cause) = (&it.key, &it.cause);
        let cause = format!("{key} waits: {cause}; `strandline conflicts` lists the rows");
        LagReason::Stuck.for_table(label, cause)
    });
    lags.collect()
}

fn partly_waiting(plan: &Plan, cycle: &CycleRead) -> Lags {
    let mut details: BTreeSet<_> = plan.guards.iter().map(|it| it.detail.as_str()).collect();
    for reference in &plan.references {
        let detail = &plan.tables[reference.detail.table];
        if cycle.leaves_unfinished(detail) {
            details.insert(&detail.label);
        }
    }
    let cause = format!(
        "the changes that could break a reference from {} wait, and its others go on",
        Vec::from_iter(details).join(", ")
    );
    let mut lags = Lags::new();
    for (table, read) in cycle.read_tables(plan) {
        if read.left_out == Some(LeftOut::Withheld) {
            lags.extend([LagReason::Waiting.for_table(&table.label, &cause)]);
        }
    }
    lags
}

/// Call once both sides have had their turn with the table.
fn forget_migration(state: &mut SyncState, table: &Table) {
    let label = &table.label;
    let is_done = state.sides.iter().all(|it| !it.waiting.contains_key(label));
    if is_done {
        state.renames.remove(label);
    }
    if is_done && let Some(columns) = state.lone_columns.get_mut(label) {
        columns.retain(|column, _| table.output.value.layout.position(column).is_none());
        if columns.is_empty() {
            state.lone_columns.remove(label);
        }
    }
}
