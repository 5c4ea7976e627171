//! What a read asks about all tables at once, before it fetches any row: their sizes and their
//! counts.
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
        ReadPlan::Nominated | ReadPlan::Partitions(_) | ReadPlan::Sweep(Comparison::Needless) => {
            false
        }
        ReadPlan::Sweep(_) | ReadPlan::Slice => true,
    };
    let mut scanned: Vec<_> = tasks.iter_mut().flatten().filter(is_scanned).collect();
    let connections = match snapshot.extras() {
        Some(extras) if !scanned.is_empty() => extras.share(baseline.spill)?,
        _ => 1,
    };
    scanned.retain(|task| connections > 1 || task.loading.is_some());
    let tables: Vec<_> = scanned.iter().map(|task| task.table).collect();
    match tables[..] {
        [] => return Ok(()),
        [only] => baseline
            .observer
            .enter(Phase::Read, Some(&only.label), None),
        _ => baseline.observer.enter(Phase::Read, None, None),
    }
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
        if let Some(rows) = task.nomination.rows_to_count() {
            questions.push(Question {
                table,
                rows: rows.clone(),
                among: Rows::All,
            });
            answers.push((&mut task.own_count, 1));
        }
        if let ReadPlan::Sweep(Comparison::Shortcut(swept)) = &task.plan
            && !quiet::counts_partitions(table)
        {
            for range in &task.ranges {
                questions.push(Question {
                    table,
                    rows: Rows::UnseenAt(swept.clone()),
                    among: range.rows(),
                });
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

/// Names the rows that each of these tables' reads begins with, so that further connections can
/// fetch them.
pub(super) fn announce<'t>(
    snapshot: &mut dyn Snapshot,
    tasks: impl Iterator<Item = &'t Task<'t>>,
) -> Result<()> {
    let first_reads: Vec<_> = tasks
        .map(|task| {
            (
                task.table,
                first_rows(task, snapshot.info()),
                task.expected(),
            )
        })
        .collect();
    let reads = first_reads.iter().flat_map(|(table, ranges, expected)| {
        ranges.iter().map(|rows| {
            (
                *table,
                Read::Images {
                    rows,
                    expected: expected.as_ref(),
                },
            )
        })
    });
    snapshot
        .extras()
        .map_or(Ok(()), |extras| extras.announce(&reads.collect::<Vec<_>>()))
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
