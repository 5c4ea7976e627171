//! Which tables a cycle reads that the log has woken, and how soon it may wake the next. Pure.
//!
//! Invariant: related tables are read together or not at all, so references hold as in any cycle.
//! Tables that the log does not serve keep their `interval`, unless they are related to one that it
//! does. Such a family rests after each read, so that it cannot keep the database busy. So does one
//! whose keys take a scan to find. A sweep for a gap puts off the next sweep, but no read by keys.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::listed;
use super::outcome::CycleRead;
use super::task::{ReadPlan, Task};
use crate::checkpoint::Checkpoint;
use crate::observe::lag::LagReason;
use crate::plan::{Plan, Table};
use crate::source::log::{Logged, Waking};

/// Other methods get a tenth of the time.
const REST_FACTOR: u32 = 9;
/// What the log costs beyond its keys gets a fifth, as `snapshot` does by default.
pub(crate) const SCAN_REST_FACTOR: u32 = 4;
/// A scan that is over so soon needs no rest.
const CHEAP_SCAN: Duration = Duration::from_millis(5);

/// What a cycle means for a family's next reads.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Rest {
    /// How long no log may wake it.
    pub(crate) pause: Duration,
    /// How long those of its tables that the log serves were swept.
    pub(crate) swept: Duration,
    /// It was not read, because it needs a sweep and has just had one.
    pub(crate) is_put_off: bool,
}

impl Rest {
    pub(crate) fn add(&mut self, other: Self) {
        self.pause = self.pause.max(other.pause);
        self.swept += other.swept;
        self.is_put_off |= other.is_put_off;
    }
}

/// The families that need a sweep too soon after their last.
pub(super) fn put_off(tasks: &[Task], waking: &Waking) -> BTreeSet<usize> {
    let needs_sweep = |task: &&Task| {
        let is_served = task.read.logged.as_ref().and_then(Logged::mark).is_some();
        let mut keys = task.nomination.keys.iter();
        is_served
            && task.marks.is_some()
            && (matches!(task.plan, ReadPlan::Sweep(_))
                || keys.any(|keys| listed::are_too_many(task, keys.distinct().count())))
    };
    let family = |task: &Task| task.table.related.family;
    let just_swept = tasks
        .iter()
        .filter(|it| waking.just_swept.contains(&family(it)));
    just_swept.filter(needs_sweep).map(family).collect()
}

/// The families to read: those that were rung for, those that cannot wait, and those that cost
/// nothing but their keys.
pub(super) fn families(
    tasks: &[Task],
    waking: &Waking,
    put_off: &BTreeSet<usize>,
) -> BTreeSet<usize> {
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
        let family = &family(task);
        let is_cheap = !dear.contains(family) && !waking.resting.contains(family);
        ((waking.rung.contains(family) || is_cheap) && !put_off.contains(family))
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

/// For each family that was read or put off.
pub(crate) fn rests(plan: &Plan, read: &CycleRead) -> BTreeMap<usize, Rest> {
    let tables = read.read_tables(plan);
    let of_tables: Duration = tables.iter().map(|(_, found)| found.took).sum();
    // It takes in the counts, which are most of some methods' work.
    let shared = read.took.saturating_sub(of_tables);
    let mut costs = BTreeMap::new();
    let mut rests = BTreeMap::<_, Rest>::new();
    let mut scans = BTreeMap::<_, Duration>::new();
    for &family in &read.put_off {
        rests.entry(family).or_default().is_put_off = true;
    }
    for (table, found) in tables {
        let family = table.related.family;
        let rest = rests.entry(family).or_default();
        let mut after_keys = || {
            let scanned = scans.entry(family).or_default();
            if table.is_searched_by_scan() && found.took > CHEAP_SCAN {
                *scanned += found.took;
            }
            *scanned * SCAN_REST_FACTOR
        };
        // Keys that were left out are read again in every cycle.
        let needed = match found.logged.as_ref().filter(|_| found.left_out.is_none()) {
            Some(Logged::Keys(..)) if found.sweep.is_none() => after_keys(),
            None if table.document.is_some() && found.sweep.is_none() => after_keys(),
            Some(Logged::Keys(..) | Logged::Gap(_)) => {
                rest.swept += found.took;
                Duration::ZERO
            }
            _ => {
                let cost = costs.entry(family).or_insert(shared);
                *cost += found.took;
                *cost * REST_FACTOR
            }
        };
        rest.pause = needed
            .max(rest.pause)
            .max(table.related.every.unwrap_or_default());
    }
    rests
}
