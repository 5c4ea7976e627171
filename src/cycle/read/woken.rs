//! Which tables a cycle reads that the log has woken, and how soon it may wake the next. Pure.
//!
//! Invariant: related tables are read together or not at all, so references hold as in any cycle.
//! Tables that the log does not serve keep their `interval`, unless they are related to one that it
//! does. Such a family rests after each read, so that it cannot keep the database busy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::outcome::CycleRead;
use super::task::{ReadPlan, Task};
use crate::checkpoint::Checkpoint;
use crate::observe::lag::LagReason;
use crate::plan::{Plan, Table};
use crate::source::log::Logged;

/// Other methods get a tenth of the time.
const REST_FACTOR: u32 = 9;
/// While a table is swept for a gap, keys pile up towards the next one. So it rests only briefly.
const LONGEST_REST_AFTER_GAP: Duration = Duration::from_secs(1);

/// The families to read: those that were `rung` for, those that cannot wait, and those that cost
/// nothing but their keys.
pub(super) fn families(tasks: &[Task], rung: &BTreeSet<usize>) -> BTreeSet<usize> {
    let family = |task: &Task| task.table.related.family;
    let is_dear = |task: &&Task| {
        let lags = task
            .diff
            .baseline
            .checkpoint
            .lagging
            .contains_key(&task.table.label);
        let has_keys = task.plan == ReadPlan::Nominated && task.nomination.keys.is_some();
        lags || !(has_keys || task.plan == ReadPlan::Members)
    };
    let goes_out = |task: &&Task| {
        let side = task.diff.baseline.config.side;
        task.table.settings().sync.direction.reads(side)
    };
    let dear = BTreeSet::from_iter(tasks.iter().filter(goes_out).filter(is_dear).map(family));
    let is_read = |task: &&Task| {
        let checkpoint = task.diff.baseline.checkpoint;
        rung.contains(&family(task))
            || !dear.contains(&family(task))
            || task.is_urgent()
            || cannot_wait(checkpoint, task.table)
    };
    tasks.iter().filter(is_read).map(family).collect()
}

pub(super) fn reads_outbox(checkpoint: &Checkpoint, table: &Table) -> bool {
    checkpoint.head.open.is_some() || cannot_wait(checkpoint, table)
}

/// After the cycle, a table of its plan counts as recovered, and a request about it as met.
fn cannot_wait(checkpoint: &Checkpoint, table: &Table) -> bool {
    let lag = checkpoint.lagging.get(&table.label).map(|lag| lag.reason);
    let mut requests = checkpoint.requests.values().flatten();
    matches!(
        lag,
        Some(LagReason::Held | LagReason::Paused | LagReason::Loading)
    ) || requests.any(|it| {
        it.table()
            .is_none_or(|name| name.to_string() == table.label)
    })
}

/// How long each family that was read must rest before the log wakes it again.
pub(crate) fn rests(plan: &Plan, read: &CycleRead) -> BTreeMap<usize, Duration> {
    let tables = read.read_tables(plan);
    let of_tables: Duration = tables.iter().map(|(_, found)| found.took).sum();
    // It takes in the counts, which are most of some methods' work.
    let shared = read.took.saturating_sub(of_tables);
    let mut costs = BTreeMap::new();
    let mut rests = BTreeMap::new();
    for (table, found) in tables {
        let family = table.related.family;
        let rest: &mut Duration = rests.entry(family).or_default();
        // Keys that were left out are read again in every cycle.
        let needed = match found.logged.as_ref().filter(|_| found.left_out.is_none()) {
            Some(Logged::Keys(..)) if found.sweep.is_none() => Duration::ZERO,
            None if table.document.is_some() && found.sweep.is_none() => Duration::ZERO,
            Some(Logged::Keys(..) | Logged::Gap(_)) => found.took.min(LONGEST_REST_AFTER_GAP),
            _ => {
                let cost = costs.entry(family).or_insert(shared);
                *cost += found.took;
                *cost * REST_FACTOR
            }
        };
        *rest = needed
            .max(*rest)
            .max(table.related.every.unwrap_or_default());
    }
    rests
}
