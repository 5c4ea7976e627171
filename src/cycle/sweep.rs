//! Reads one table: its method's rows, or a comparison of all, from the cheapest way to the surest.

use std::time::Instant;

use xxhash_rust::xxh3::xxh3_64;

use super::read::{Reading, Task};
use crate::capture::sweep::{Comparison, count_rules_out_deletes};
use crate::checkpoint::Position;
use crate::delta::Delta;
use crate::delta::diff::{Finding, Mode, Published, Rules, candidate};
use crate::delta::sort::Sorter;
use crate::error::{Kind, Result};
use crate::event::envelope;
use crate::event::row::Identity;
use crate::failpoint;
use crate::mirror::{self, RowPrefix};
use crate::observe::Phase;
use crate::plan::Table;
use crate::source::{Read, Row, Rows};

impl<'a> Reading<'a> {
    pub(super) fn published(&self, table: &Table) -> mirror::Rows<'a> {
        self.mirror.rows(
            RowPrefix::of(&table.output.topic, &table.label),
            self.checkpoint.table(table).map(|state| state.digest).unwrap_or_default(),
        )
    }

    fn limit(&self, table: &Table) -> usize {
        self.limits.get(&table.output.topic).copied().unwrap_or(usize::MAX)
    }

    pub(super) fn read_table(&mut self, task: &mut Task, delta: &mut Delta) -> Result<()> {
        let started = Instant::now();
        let read = match task.nomination.sweep.clone() {
            None => self.by_method(task, delta).map(|()| None),
            Some(Comparison::Needless) => Ok(Some(Comparison::Needless)),
            Some(Comparison::Shortcut(swept)) => self.by_shortcut(task, delta, swept).map(Some),
            Some(Comparison::Full) => self.in_full(task, delta).map(Some),
        };
        task.read.sweep = read.map_err(|error| task.table.at_fault(error))?;
        task.read.took += started.elapsed();
        Ok(())
    }

    fn by_method(&mut self, task: &mut Task, delta: &mut Delta) -> Result<()> {
        let Some(rows) =
            task.nomination.rows.clone().filter(|_| task.own_count.is_none_or(|count| count.nominated > 0))
        else {
            return Ok(());
        };
        let mut candidates = Sorter::new(self.spill);
        self.read_images(
            task,
            &task.with_added(rows.clone()),
            task.own_count.map(|count| count.nominated),
            &mut candidates,
        )?;
        if rows == Rows::Tracked || task.table.settings().filter.is_some() {
            self.read_keys(task.table, Read::KeysAtRisk(&rows), candidate::GONE, &mut candidates)?;
        }
        self.diff(task, &mut candidates, false, delta).map(drop)
    }

    fn by_shortcut(&mut self, task: &mut Task, delta: &mut Delta, swept: Position) -> Result<Comparison> {
        let table = task.table;
        let rows = task.with_added(Rows::UnseenAt(swept.clone()));
        let count =
            task.sweep_count.map_or_else(|| self.snapshot.count(&[(table, &rows)]).map(|counts| counts[0]), Ok)?;
        // With most rows written, the rest cost less than a second pass for the keys would.
        if count.nominated > count.total / 2 && task.added.is_empty() {
            return self.in_full(task, delta);
        }
        let mut candidates = Sorter::new(self.spill);
        if count.nominated > 0 {
            self.read_images(task, &rows, Some(count.nominated), &mut candidates)?;
        }
        self.diff(task, &mut candidates, false, delta)?;
        let published = self.published(table).digest().rows;
        let changes = delta.counts(task.index);
        if !table.skips_deletes()
            && !count_rules_out_deletes(table, task.bad_rows.any(), published, changes, count.total)
        {
            self.read_keys(table, Read::KeysOutside(&rows), candidate::UNCHANGED, &mut candidates)?;
            if !self.diff(task, &mut candidates, true, delta)? {
                tracing::warn!("{} has an old row that was never published; reading it in full", table.name);
                return self.in_full(task, delta);
            }
        }
        Ok(Comparison::Shortcut(swept))
    }

    fn in_full(&mut self, task: &mut Task, delta: &mut Delta) -> Result<Comparison> {
        let mut candidates = Sorter::new(self.spill);
        task.bad_rows.start_afresh();
        let expected = Some(self.published(task.table).digest().rows).filter(|rows| *rows > 0);
        self.read_images(task, &Rows::All, expected, &mut candidates)?;
        self.diff(task, &mut candidates, true, delta).map(|_| Comparison::Full)
    }

    fn read_images(
        &mut self,
        task: &mut Task,
        rows: &Rows,
        expected_rows: Option<u64>,
        candidates: &mut Sorter,
    ) -> Result<()> {
        let table = task.table;
        let observer = self.observer;
        observer.enter(Phase::Read, Some(&table.label), expected_rows);
        // In a sweep, the server also says which rows the method would have found.
        let is_sweep = task.nomination.sweep.is_some() && task.marks.is_some();
        let expected = task.nomination.rows.clone().filter(|own| is_sweep && *own != Rows::Tracked);
        let expected = expected.map(|own| task.with_added(own));
        let limit = self.limit(table);
        let published = self.published(table);
        // Such a row is kept out of the sort, whose merge holds a row of each run in memory.
        let is_hopeless = |key: &[u8], image: &[u8]| -> Result<bool> {
            let is_too_large = image.len() > limit && table.row.identity != Identity::WholeRow;
            // A row that was published may prove to need no event.
            Ok(is_too_large && published.get(key)?.is_none_or(|old| old.len() <= limit && table.row.ignored.is_empty()))
        };
        self.snapshot.read(
            table,
            Read::Images { rows, expected: expected.as_ref() },
            &mut |Row { key, image, is_expected, .. }| {
                observer.count_row();
                if observer.rows() == 1 {
                    failpoint::pass("mid-read");
                }
                match image {
                    Ok(image) if is_hopeless(key, image)? => {
                        task.bad_rows.oversized(key, image, key.len() + image.len() + envelope::OVERHEAD, limit)?;
                        candidates.push(key, [&[candidate::BAD], &[]])
                    }
                    Ok(image) => {
                        task.bad_rows.clear(key);
                        let is_repeated = !task.repeated.is_empty() && task.repeated.contains(&xxh3_64(key));
                        let kind = match (is_repeated, is_expected) {
                            (true, _) => candidate::REPEATED_ROW,
                            (false, true) => candidate::ROW,
                            (false, false) => candidate::SWEPT_ROW,
                        };
                        candidates.push(key, [&[kind], image])
                    }
                    Err(bad_row) => match task.bad_rows.unfit(bad_row, key)? {
                        Some(key) => candidates.push(key, [&[candidate::BAD], &[]]),
                        None => Ok(()),
                    },
                }
            },
        )?;
        task.read.rows_read += observer.rows();
        Ok(())
    }

    fn read_keys(&mut self, table: &Table, read: Read, kind: u8, candidates: &mut Sorter) -> Result<()> {
        self.snapshot.read(table, read, &mut |row| match row.image {
            Ok(_) => candidates.push(row.key, [&[kind], &[]]),
            // A key that cannot be encoded was never published, so there is nothing to keep or delete.
            Err(_) => Ok(()),
        })
    }

    /// Returns false if a key that was said to be unchanged has never been published.
    fn diff(&mut self, task: &mut Task, candidates: &mut Sorter, complete: bool, delta: &mut Delta) -> Result<bool> {
        let table = task.table;
        self.observer.enter(Phase::Diff, Some(&table.label), None);
        let mode = match self.checkpoint.table(table).and_then(|state| state.marks.as_ref()) {
            _ if self.checkpoint.wants_resync(table) => Mode::Resync,
            Some(_) => Mode::Changes,
            None => Mode::Load,
        };
        let limit = self.limit(table);
        let rules = Rules {
            table: task.index,
            layout: &table.output.value.layout,
            ignored: &table.row.ignored,
            stale_columns: self.checkpoint.table(table).map(|state| &state.stale_columns),
            count_copies: table.row.identity == Identity::WholeRow,
            complete,
            skips_deletes: table.skips_deletes(),
            mode,
            max_bytes: limit.saturating_sub(envelope::OVERHEAD),
        };
        let mut consistent = true;
        delta.diff(&rules, candidates, &self.published(table), &mut |finding| match finding {
            Finding::Duplicate { key } => Err(Kind::Fatal.error(format!(
                "two rows have the key {}; remove the duplicate, choose a `key` that is unique, or set key = \"all\"",
                table.show_key(key)
            ))),
            Finding::Oversized { key, image, bytes } => {
                task.bad_rows.oversized(key, image, bytes + envelope::OVERHEAD, limit)
            }
            Finding::StaleColumn { column } => {
                task.read.stale_columns.insert(column.to_owned());
                Ok(())
            }
            Finding::Unpublished { key } => {
                consistent &= task.bad_rows.contains(key);
                Ok(())
            }
        })?;
        Ok(consistent)
    }
}
