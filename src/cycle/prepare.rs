//! What a read asks about all tables at once, before it fetches any row: their sizes and their counts.
//!
//! Invariant: this only saves time. A table that was left out is asked about in its turn.

use std::time::{Duration, Instant};

use super::read::Reading;
use super::task::Task;
use super::turns::Turns;
use crate::capture::sweep::Comparison;
use crate::capture::{quiet, ranges};
use crate::error::Result;
use crate::observe::Phase;
use crate::source::{Count, Question, Read, Rows};

impl Reading<'_> {
    /// Gives their ranges to the loads, and with several connections to the sweeps.
    pub(super) fn divide(&mut self, tasks: &mut [Option<Task>]) -> Result<()> {
        let is_scanned = |task: &Task| task.loading.is_some() || task.nomination.sweep.as_ref().is_some_and(scans);
        let mut scanned: Vec<_> = tasks.iter_mut().flatten().filter(|task| is_scanned(task)).collect();
        let connections = if scanned.is_empty() || self.one_by_one { 1 } else { self.snapshot.share(self.spill)? };
        scanned.retain(|task| connections > 1 || task.loading.is_some());

        let tables: Vec<_> = scanned.iter().map(|task| task.table).collect();
        let mut extents = Vec::new();
        for batch in tables.chunks(if self.one_by_one { 1 } else { usize::MAX }) {
            let only = batch.first().filter(|_| batch.len() == 1);
            self.observer.enter(Phase::Read, only.map(|table| table.label.as_str()), None);
            extents.extend(self.snapshot.measure(batch).map_err(|error| match only {
                Some(table) => table.at_fault(error),
                None => error.about(format!("{} and {} other tables", batch[0].label, batch.len() - 1)),
            })?);
        }
        for (task, extent) in scanned.into_iter().zip(extents) {
            task.extent = extent;
            let next_page = task.loading.as_ref().filter(|loading| !loading.is_closing()).map(|it| it.load.next_page);
            task.ranges = match next_page.zip(self.slice) {
                Some((next_page, slice)) => ranges::of_load(extent, connections, next_page, slice),
                None => ranges::of_sweep(extent, connections),
            };
        }
        Ok(())
    }

    /// Plain tables with nothing to read then cost no statement of their own.
    pub(super) fn count(&mut self, tasks: &mut [Option<Task>]) -> Result<()> {
        let mut questions = Vec::new();
        let mut answers = Vec::new();
        let is_counted = |task: &&mut Task| task.table.source.plain && task.added.is_empty() && !task.is_in_slices();
        for task in tasks.iter_mut().flatten().filter(is_counted) {
            let table = task.table;
            let is_wanted = |rows: &&Rows| {
                task.nomination.sweep.is_none() || !rows.has(|rows| matches!(rows, Rows::StampedSince { .. }))
            };
            if let Some(rows) = task.nomination.rows.as_ref().filter(is_wanted) {
                questions.push(Question { table, rows: rows.clone(), among: Rows::All });
                answers.push((&mut task.own_count, 1));
            }
            if let Some(Comparison::Shortcut(swept)) = &task.nomination.sweep
                && !quiet::counts_partitions(table)
            {
                let question = |range: &ranges::Range| Question {
                    table,
                    rows: Rows::UnseenAt(swept.clone()),
                    among: range.rows(),
                };
                questions.extend(task.ranges.iter().map(question));
                answers.push((&mut task.sweep_count, task.ranges.len()));
            }
        }
        let started = Instant::now();
        let counts = self.snapshot.count(&questions)?;
        let took = started.elapsed();
        let rows: u64 = counts.iter().map(|count| count.total + 1).sum();
        let mut counts = counts.into_iter();
        for (answer, parts) in answers {
            *answer = Some(counts.by_ref().take(parts).sum::<Count>());
        }
        // A sweep's cost decides when the next is due, and the count is most of it.
        for task in tasks.iter_mut().flatten() {
            task.read.took =
                task.sweep_count.map_or(Duration::ZERO, |count| took.mul_f64((count.total + 1) as f64 / rows as f64));
        }
        Ok(())
    }

    /// Names the rows that each table's comparison begins with.
    pub(super) fn announce(&mut self, tasks: &[Option<Task>], turns: &Turns) -> Result<()> {
        if self.config.source.connections == 1 {
            return Ok(());
        }
        let tasks = turns.order().filter_map(|index| tasks[index].as_ref());
        let first_reads: Vec<_> =
            tasks.map(|task| (task.table, task.first_rows(self.snapshot.info()), task.expected())).collect();
        let reads = first_reads.iter().flat_map(|(table, ranges, expected)| {
            ranges.iter().map(|rows| (*table, Read::Images { rows, expected: expected.as_ref() }))
        });
        self.snapshot.announce(&reads.collect::<Vec<_>>())
    }
}

fn scans(comparison: &Comparison) -> bool {
    *comparison != Comparison::Needless
}
