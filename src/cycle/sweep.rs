//! Reads one table: its method's rows, a slice of its load, or a comparison of all, from the cheapest way to the surest.

use std::time::Instant;

use super::read::{Findings, Reading};
use super::task::Task;
use super::turns::Turns;
use crate::capture::quiet::{self, Written};
use crate::capture::sweep::{Comparison, count_rules_out_deletes};
use crate::checkpoint::SnapshotPosition;
use crate::delta::Delta;
use crate::delta::diff::{Published, candidate};
use crate::delta::prefilter::Prefilter;
use crate::delta::sort::Sorter;
use crate::error::Result;
use crate::source::{Count, Question, Read, Rows, SnapshotInfo};

/// Before a read of more than this, the locks on the tables that were read so far are given up.
const LONG_READ_ROWS: u64 = 100_000;
const LONG_READ_BYTES: u64 = 1 << 20;

impl Reading<'_> {
    pub(super) fn read_table(&mut self, task: &mut Task, turns: &mut Turns, found: &mut Findings) -> Result<()> {
        if self.may_take_long(task) {
            self.snapshot.unlock()?;
        }
        let started = Instant::now();
        task.read.sweep = self.compare(task, turns, found).map_err(|error| task.table.at_fault(error))?;
        task.read.took += started.elapsed();
        Ok(())
    }

    fn may_take_long(&self, task: &Task) -> bool {
        let is_stored = task.table.source.relation.as_ref().is_some_and(|relation| relation.is_stored());
        let is_large = task.extent.bytes > LONG_READ_BYTES || self.published(task.table).digest().rows > LONG_READ_ROWS;
        (task.loading.is_some() || task.nomination.sweep == Some(Comparison::Full)) && (is_large || !is_stored)
    }

    /// Returns how every row was compared, if it was.
    fn compare(&mut self, task: &mut Task, turns: &mut Turns, found: &mut Findings) -> Result<Option<Comparison>> {
        let is_loaded = task.loading.as_ref().is_some_and(|loading| !loading.is_closing());
        let delta = &mut found.delta;
        let comparison = match task.nomination.sweep.clone() {
            _ if is_loaded => self.load(task, turns, found)?.then_some(Comparison::Full),
            None if !task.nomination.written.is_empty() => self.by_partitions(task, delta)?,
            None => self.by_method(task, delta)?,
            Some(Comparison::Needless) => Some(Comparison::Needless),
            Some(Comparison::Shortcut(swept)) => Some(self.by_shortcut(task, delta, swept)?),
            Some(Comparison::Full) => Some(self.in_full(task, delta)?),
        };
        if comparison == Some(Comparison::Full) && quiet::counts_partitions(task.table) {
            self.count_rows(task, Rows::All, Rows::All)?;
        }
        Ok(comparison)
    }

    fn by_method(&mut self, task: &mut Task, delta: &mut Delta) -> Result<Option<Comparison>> {
        let Some(rows) =
            task.nomination.rows.clone().filter(|_| task.own_count.is_none_or(|count| count.nominated > 0))
        else {
            return Ok(None);
        };
        let mut candidates = Sorter::new(self.spill);
        let expected_rows = task.own_count.map(|count| count.nominated);
        self.read_candidates(task, &[task.with_added(rows.clone())], expected_rows, &mut candidates, None)?;
        if rows == Rows::Tracked || task.table.settings().filter.is_some() {
            self.read_keys(task.table, &[Read::KeysAtRisk(&rows)], candidate::GONE, &mut candidates)?;
        }
        if !self.diff(task, &mut candidates, None, delta)? {
            return self.in_full(task, delta).map(Some);
        }
        Ok(None)
    }

    /// The mirror does not know a row's partition, so where one may have been deleted, the whole table is swept.
    fn by_partitions(&mut self, task: &mut Task, delta: &mut Delta) -> Result<Option<Comparison>> {
        let Some(marks) = task.marks else { return Ok(None) };
        let mut candidates = Sorter::new(self.spill);
        for Written { partitions, seen } in task.nomination.written.clone() {
            task.partition_counts.extend(partitions.iter().map(|&id| (id, Count::default())));
            let among = self.snapshot.rows_of(&partitions)?;
            let count = self.count_rows(task, Rows::UnseenAt(seen.clone()), among.clone())?;
            if count.nominated > 0 {
                let rows = among.and(Rows::UnseenAt(seen));
                self.read_candidates(task, &[rows], Some(count.nominated), &mut candidates, None)?;
            }
        }
        if !self.diff(task, &mut candidates, None, delta)? {
            return self.in_full(task, delta).map(Some);
        }
        let rows = marks.scans.iter().map(|(id, scan)| task.partition_counts.get(id).map_or(scan.rows, |it| it.total));
        if self.has_no_deletes(task, delta, rows.sum()) {
            return Ok(None);
        }
        self.by_shortcut(task, delta, marks.swept.clone()).map(Some)
    }

    fn by_shortcut(&mut self, task: &mut Task, delta: &mut Delta, swept: SnapshotPosition) -> Result<Comparison> {
        let table = task.table;
        let rows = task.with_added(Rows::UnseenAt(swept.clone()));
        let count = task.sweep_count.map_or_else(|| self.count_rows(task, rows.clone(), Rows::All), Ok)?;
        if task.is_mostly_written(count) {
            return self.in_full(task, delta);
        }
        let mut candidates = Sorter::new(self.spill);
        if count.nominated > 0 {
            self.read_candidates(task, &task.in_ranges(&rows), Some(count.nominated), &mut candidates, None)?;
        }
        if !self.diff(task, &mut candidates, None, delta)? {
            return self.in_full(task, delta);
        }
        if !self.has_no_deletes(task, delta, count.total) {
            let others = task.in_ranges(&rows.others());
            self.read_keys(
                table,
                &Vec::from_iter(others.iter().map(Read::Keys)),
                candidate::UNCHANGED,
                &mut candidates,
            )?;
            if !self.diff_all(task, &mut candidates, delta)? {
                tracing::warn!("{} has an old row that was never published; reading it in full", table.name);
                return self.in_full(task, delta);
            }
        }
        Ok(Comparison::Shortcut(swept))
    }

    fn in_full(&mut self, task: &mut Task, delta: &mut Delta) -> Result<Comparison> {
        let mut candidates = Sorter::new(self.spill);
        task.bad_rows.start_afresh();
        let published = self.published(task.table);
        let rules = self.rules(task);
        let mut prefilter = Prefilter::new(&published, &rules)?;
        let expected_rows = Some(published.digest().rows).filter(|rows| *rows > 0);
        self.read_candidates(task, &task.in_ranges(&Rows::All), expected_rows, &mut candidates, Some(&mut prefilter))?;
        self.diff(task, &mut candidates, Some(prefilter), delta).map(|_| Comparison::Full)
    }

    fn count_rows(&mut self, task: &mut Task, rows: Rows, among: Rows) -> Result<Count> {
        let question = Question { table: task.table, rows, among };
        if !quiet::counts_partitions(task.table) {
            return self.snapshot.count(&[question]).map(|counts| counts[0]);
        }
        let counts = self.snapshot.count_by_partition(&question)?;
        let sum = counts.values().copied().sum();
        task.partition_counts.extend(counts);
        Ok(sum)
    }

    fn has_no_deletes(&self, task: &Task, delta: &Delta, counted: u64) -> bool {
        let published = self.published(task.table).digest().rows;
        task.table.skips_deletes()
            || count_rules_out_deletes(task.table, task.bad_rows.any(), published, delta.counts(task.index), counted)
    }
}

impl Task<'_> {
    /// Then the other rows cost less than a second pass for the keys would. But a resync would repeat them again.
    fn is_mostly_written(&self, count: Count) -> bool {
        count.nominated > count.total / 2 && self.added.is_empty() && self.loading.is_none()
    }

    fn in_ranges(&self, rows: &Rows) -> Vec<Rows> {
        self.ranges.iter().map(|range| range.rows().and(rows.clone())).collect()
    }

    /// The images that [`Reading::compare`] will read first, where that is known by now.
    pub(super) fn first_rows(&self, snapshot: &SnapshotInfo) -> Vec<Rows> {
        match (&self.nomination.sweep, self.sweep_count) {
            _ if self.is_in_slices() => self.ranges.iter().map(|range| self.rows_in(range, snapshot)).collect(),
            (Some(Comparison::Full), _) => self.in_ranges(&Rows::All),
            (_, Some(count)) if self.is_mostly_written(count) => self.in_ranges(&Rows::All),
            (Some(Comparison::Shortcut(swept)), Some(count)) if count.nominated > 0 => {
                self.in_ranges(&Rows::UnseenAt(swept.clone()))
            }
            _ => Vec::new(),
        }
    }
}
