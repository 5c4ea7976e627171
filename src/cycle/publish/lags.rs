//! Records and logs which tables lag after a cycle.

use std::collections::BTreeSet;

use crate::checkpoint::Checkpoint;
use crate::cycle::context::Logged;
use crate::cycle::read::outcome::{CycleRead, LeftOut};
use crate::observe::lag::{LagReason, Lags};
use crate::plan::Plan;

/// Returns whether other tables lag than before, or for another cause.
pub(super) fn record(
    checkpoint: &mut Checkpoint,
    plan: &Plan,
    cycle: &CycleRead,
    logged: &mut Logged,
) -> bool {
    let mut lagging = plan.lagging.clone();
    lagging.extend(partly_waiting(plan, cycle));
    lagging.extend(cycle.unfinished.clone());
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
