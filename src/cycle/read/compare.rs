//! Compares one table with the mirror, from the cheapest way to the surest.
//!
//! Invariant: a way whose candidates prove not to be enough ends in a surer one, which replaces its
//! changes.

use super::candidates::TableReader;
use crate::capture::quiet::{self, Written};
use crate::capture::sweep::Comparison;
use crate::checkpoint::SnapshotPosition;
use crate::delta::Delta;
use crate::delta::diff::candidate;
use crate::delta::prefilter::Prefilter;
use crate::delta::sort::Sorter;
use crate::error::Result;
use crate::source::{Count, Question, Read, Rows};

/// Each way returns how every row was compared, if it was.
pub(super) struct Comparer<'r, 'a> {
    pub(super) reader: TableReader<'r, 'a>,
    pub(super) delta: &'r mut Delta,
}

impl Comparer<'_, '_> {
    pub(super) fn by_method(&mut self) -> Result<Option<Comparison>> {
        let task = &*self.reader.task;
        let Some(rows) = task.nominated() else {
            return Ok(None);
        };
        let may_lose_keys = task.nomination.lists_keys() || task.table.settings().filter.is_some();
        let mut candidates = Sorter::new(self.reader.spill);
        self.reader
            .expect_rows(task.own_count.map(|count| count.nominated));
        self.reader
            .push_rows(&task.with_added(rows.clone()), &mut candidates, None)?;
        if may_lose_keys {
            self.reader
                .push_keys(&[Read::KeysAtRisk(&rows)], candidate::GONE, &mut candidates)?;
        }
        if !self.diff(&mut candidates)? {
            return self.in_full();
        }
        Ok(None)
    }

    /// The mirror does not know a row's partition, so where one may have been deleted, the whole
    /// table is swept.
    pub(super) fn by_partitions(&mut self, written: Vec<Written>) -> Result<Option<Comparison>> {
        let Some(marks) = self.reader.task.marks else {
            return Ok(None);
        };
        let mut candidates = Sorter::new(self.reader.spill);
        for Written { partitions, seen } in written {
            self.reader
                .task
                .partition_counts
                .extend(partitions.iter().map(|&id| (id, Count::default())));
            let among = self
                .reader
                .snapshot
                .extras()
                .map_or(Ok(Rows::All), |extras| extras.rows_of(&partitions))?;
            let count = self.count(Rows::UnseenAt(seen.clone()), among.clone())?;
            if count.nominated > 0 {
                self.reader.expect_rows(Some(count.nominated));
                self.reader
                    .push_rows(&among.and(Rows::UnseenAt(seen)), &mut candidates, None)?;
            }
        }
        if !self.diff(&mut candidates)? {
            return self.in_full();
        }
        let counts = &self.reader.task.partition_counts;
        let rows = marks
            .scans
            .iter()
            .map(|(id, scan)| counts.get(id).map_or(scan.rows, |count| count.total));
        if self.has_no_deletes(rows.sum()) {
            return Ok(None);
        }
        self.by_shortcut(marks.swept.clone())
    }

    pub(super) fn by_shortcut(&mut self, swept: SnapshotPosition) -> Result<Option<Comparison>> {
        let rows = self.reader.task.with_added(Rows::UnseenAt(swept.clone()));
        let count = match self.reader.task.sweep_count {
            Some(count) => count,
            None => self.count(rows.clone(), Rows::All)?,
        };
        if self.reader.task.is_mostly_written(count) {
            return self.in_full();
        }
        let mut candidates = Sorter::new(self.reader.spill);
        if count.nominated > 0 {
            self.reader.expect_rows(Some(count.nominated));
            for range in self.reader.task.in_ranges(&rows) {
                self.reader.push_rows(&range, &mut candidates, None)?;
            }
        }
        if !self.diff(&mut candidates)? {
            return self.in_full();
        }
        if !self.has_no_deletes(count.total) {
            let others = self.reader.task.in_ranges(&rows.others());
            let reads: Vec<_> = others.iter().map(Read::Keys).collect();
            self.reader
                .push_keys(&reads, candidate::UNCHANGED, &mut candidates)?;
            if !self
                .reader
                .task
                .diff
                .run_on_all(&mut candidates, self.delta)?
            {
                let table = &self.reader.task.table.name;
                tracing::warn!(
                    "{table} has an old row that was never published; reading it in full"
                );
                return self.in_full();
            }
        }
        Ok(Some(Comparison::Shortcut(swept)))
    }

    pub(super) fn in_full(&mut self) -> Result<Option<Comparison>> {
        let mut candidates = Sorter::new(self.reader.spill);
        let task = &mut *self.reader.task;
        task.diff.bad_rows.forget_all();
        let published = task.diff.published();
        let rules = task.diff.rules();
        let mut prefilter = Prefilter::new(&published, &rules)?;
        self.reader
            .expect_rows(Some(self.reader.task.published_rows()).filter(|rows| *rows > 0));
        for range in self.reader.task.in_ranges(&Rows::All) {
            self.reader
                .push_rows(&range, &mut candidates, Some(&mut prefilter))?;
        }
        self.reader
            .task
            .diff
            .run(&mut candidates, Some(prefilter), self.delta)?;
        Ok(Some(Comparison::Full))
    }

    /// Under `skip_quiet`, it also notes each partition's count.
    pub(super) fn count(&mut self, rows: Rows, among: Rows) -> Result<Count> {
        let TableReader { snapshot, task, .. } = &mut self.reader;
        let question = Question {
            table: task.table,
            rows,
            among,
        };
        match snapshot.extras() {
            Some(extras) if quiet::counts_partitions(task.table) => {
                let counts = extras.count_by_partition(&question)?;
                let sum = counts.values().copied().sum();
                task.partition_counts.extend(counts);
                Ok(sum)
            }
            _ => Ok(snapshot.count(&[question])?[0]),
        }
    }

    fn diff(&mut self, candidates: &mut Sorter) -> Result<bool> {
        self.reader.task.diff.run(candidates, None, self.delta)
    }

    fn has_no_deletes(&self, counted: u64) -> bool {
        self.reader
            .task
            .has_no_deletes(self.delta.counts(self.reader.task.index), counted)
    }
}
