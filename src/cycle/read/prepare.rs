//! What a read asks about all tables at once, before any row: their sizes and their counts.
//!
//! Invariant: this only saves time. A table that was left out is asked about in its turn.

use std::time::{Duration, Instant};

use super::task::{ReadPlan, Task};
use crate::capture::sweep::Comparison;
use crate::capture::{quiet, ranges};
use crate::cycle::diff::Baseline;
use crate::error::Result;
use crate::observe::Phase;
use crate::source::{Count, Question, Read, Rows, Snapshot, SnapshotInfo};

/// Gives their ranges to the loads, and with several connections to the sweeps.
pub(super) fn divide(
    snapshot: &mut dyn Snapshot,
    baseline: Baseline,
    tasks: &mut [Option<Task>],
    limit: Option<Duration>,
) -> Result<()> {
    let is_scanned = |task: &&mut Task| match &task.plan {
        ReadPlan::Sweep(comparison) => *comparison != Comparison::Needless,
        plan => *plan == ReadPlan::Slice,
    };
    let mut scanned: Vec<_> = tasks.iter_mut().flatten().filter(is_scanned).collect();
    let connections = match snapshot.extras() {
        Some(extras) if !scanned.is_empty() => extras.share(baseline.spill)?,
        _ => 1,
    };
    scanned.retain(|task| connections > 1 || task.loading.is_some());
    let tables: Vec<_> = scanned.iter().map(|task| task.table).collect();
    let only = match tables[..] {
        [] => return Ok(()),
        [only] => Some(only.label.as_str()),
        _ => None,
    };
    baseline.observer.enter(Phase::Read, only, None);
    for (task, extent) in scanned.into_iter().zip(snapshot.measure(&tables)?) {
        task.extent = extent;
        task.ranges = match (&task.plan, &task.loading, limit) {
            (ReadPlan::Slice, Some(loading), Some(limit)) => {
                ranges::of_load(extent, connections, loading.load.next_page, limit)
            }
            _ => ranges::of_sweep(extent, connections),
        };
    }
    Ok(())
}

/// Plain tables with nothing to read then cost no statement of their own.
pub(super) fn count(snapshot: &mut dyn Snapshot, tasks: &mut [Option<Task>]) -> Result<()> {
    let mut questions = Vec::new();
    // Where each answer goes, and of how many counts it is the sum.
    let mut answers = Vec::new();
    let is_counted = |task: &&mut Task| {
        task.table.source.plain && task.added.is_empty() && !task.continues_slices()
    };
    for task in tasks.iter_mut().flatten().filter(is_counted) {
        let table = task.table;
        let mut ask = |rows, among| questions.push(Question { table, rows, among });
        if let Some(rows) = task.nomination.rows_to_count() {
            ask(rows.clone(), Rows::All);
            answers.push((&mut task.own_count, 1));
        }
        if let ReadPlan::Sweep(Comparison::Shortcut(swept)) = &task.plan
            && !quiet::counts_partitions(table)
        {
            for range in &task.ranges {
                ask(Rows::UnseenAt(swept.clone()), range.rows());
            }
            answers.push((&mut task.sweep_count, task.ranges.len()));
        }
    }
    let started = Instant::now();
    let counts = snapshot.count(&questions)?;
    let took = started.elapsed();
    let rows: u64 = counts.iter().map(|count| count.total + 1).sum();
    let mut counts = counts.into_iter();
    for (answer, parts) in answers {
        *answer = Some(counts.by_ref().take(parts).sum::<Count>());
    }
    // A sweep's cost decides when the next is due, and the count is most of it.
    for task in tasks.iter_mut().flatten() {
        if let Some(count) = task.sweep_count {
            task.read.took = took.mul_f64((count.total + 1) as f64 / rows as f64);
        }
    }
    Ok(())
}

/// Names the rows that each table's read begins with, for further connections to fetch.
pub(super) fn announce<'t>(
    snapshot: &mut dyn Snapshot,
    tasks: impl Iterator<Item = &'t Task<'t>>,
) -> Result<()> {
    let info = snapshot.info();
    let first_read = |task: &Task<'t>| (task.table, first_rows(task, info), task.expected());
    let first_reads: Vec<_> = tasks.map(first_read).collect();
    let mut reads = Vec::new();
    for (table, ranges, expected) in &first_reads {
        let expected = expected.as_ref();
        reads.extend(
            ranges
                .iter()
                .map(|rows| (*table, Read::Images { rows, expected })),
        );
    }
    snapshot.extras().map_or(Ok(()), |it| it.announce(&reads))
}

fn first_rows(task: &Task, snapshot: &SnapshotInfo) -> Vec<Rows> {
    let rows = match (&task.plan, task.sweep_count) {
        (ReadPlan::Slice, _) => task.sliced_rows(snapshot),
        (ReadPlan::Sweep(Comparison::Full), _) => Rows::All,
        (_, Some(count)) if task.is_mostly_written(count) => Rows::All,
        (ReadPlan::Sweep(Comparison::Shortcut(swept)), Some(count)) if count.nominated > 0 => {
            Rows::UnseenAt(swept.clone())
        }
        _ => return Vec::new(),
    };
    task.in_ranges(&rows)
}
