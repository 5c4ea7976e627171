//! Fetches a table's rows as candidates, and hands them to the diff. Bad rows are set aside on the way.

use xxhash_rust::xxh3::xxh3_64;

use super::bad_rows::BadRows;
use super::read::Reading;
use super::task::Task;
use crate::delta::Delta;
use crate::delta::diff::{Finding, Mode, Published, Rules, candidate};
use crate::delta::prefilter::Prefilter;
use crate::delta::sort::Sorter;
use crate::error::{Kind, Result};
use crate::event::envelope;
use crate::event::original::Originals;
use crate::event::row::Identity;
use crate::failpoint;
use crate::mirror::{self, RowPrefix};
use crate::observe::Phase;
use crate::plan::Table;
use crate::source::{Read, Row, Rows};

type MirrorPrefilter<'s, 'm> = Prefilter<'s, mirror::Rows<'m>>;

/// A row that can be published.
pub(super) struct GoodRow<'r> {
    /// One of [`candidate`].
    kind: u8,
    pub(super) image: &'r [u8],
}

impl<'a> Reading<'a> {
    pub(super) fn published(&self, table: &Table) -> mirror::Rows<'a> {
        self.mirror.rows(
            RowPrefix::of(&table.output.topic, &table.label),
            self.checkpoint.table(table).map(|state| state.digest).unwrap_or_default(),
        )
    }

    pub(super) fn limit(&self, table: &Table) -> usize {
        self.limits.get(&table.output.topic).copied().unwrap_or(usize::MAX)
    }

    pub(super) fn rules(&self, task: &Task) -> Rules<'a> {
        let table = &self.plan.tables[task.index];
        let state = self.checkpoint.table(table);
        Rules {
            table: task.index,
            layout: &table.output.value.layout,
            form: &table.output.rows,
            ignored: &table.row.ignored,
            stale_columns: state.map(|state| &state.stale_columns),
            count_copies: table.row.identity == Identity::WholeRow,
            skips_deletes: table.skips_deletes(),
            mode: match &task.loading {
                Some(loading) if loading.repeats_rows() => Mode::Resync,
                Some(_) => Mode::Load,
                None => Mode::Changes,
            },
            max_bytes: self.limit(table).saturating_sub(envelope::OVERHEAD),
        }
    }

    pub(super) fn read_candidates(
        &mut self,
        task: &mut Task,
        parts: &[Rows],
        expected_rows: Option<u64>,
        candidates: &mut Sorter,
        mut prefilter: Option<&mut MirrorPrefilter>,
    ) -> Result<()> {
        self.observer.enter(Phase::Read, Some(&task.table.label), expected_rows);
        parts.iter().try_for_each(|rows| self.push_candidates(task, rows, candidates, prefilter.as_deref_mut()))
    }

    pub(super) fn push_candidates(
        &mut self,
        task: &mut Task,
        rows: &Rows,
        candidates: &mut Sorter,
        mut prefilter: Option<&mut MirrorPrefilter>,
    ) -> Result<()> {
        self.read_images(task, rows, |_, key, row| {
            let Some(GoodRow { kind, image }) = row else { return candidates.push(key, [&[candidate::BAD], &[]]) };
            if let Some(prefilter) = prefilter.as_mut().filter(|_| kind != candidate::REPEATED_ROW)
                && prefilter.drops(key, image, candidates)?
            {
                return Ok(());
            }
            candidates.push(key, [&[kind], image])
        })
    }

    /// `take` gets each row that has a key; a bad one as `None`.
    pub(super) fn read_images(
        &mut self,
        task: &mut Task,
        rows: &Rows,
        mut take: impl FnMut(&mut BadRows, &[u8], Option<GoodRow>) -> Result<()>,
    ) -> Result<()> {
        let table = task.table;
        let observer = self.observer;
        let rows_before = observer.rows();
        let expected = task.expected();
        let limit = self.limit(table);
        let published = self.published(table);
        // Such a row is kept out of the sort, whose merge holds a row of each run in memory.
        let is_hopeless = |key: &[u8], image: &[u8]| -> Result<bool> {
            let is_too_large = image.len() > limit && table.row.identity != Identity::WholeRow;
            // A row that was published may prove to need no event.
            Ok(is_too_large && published.get(key)?.is_none_or(|old| old.len() <= limit && table.row.ignored.is_empty()))
        };
        let Task { bad_rows, repeated, .. } = task;
        let read = Read::Images { rows, expected: expected.as_ref() };
        self.snapshot.read(table, read, &mut |Row { key, image, is_expected, .. }| {
            observer.count_row();
            if observer.rows() == 1 {
                failpoint::pass("mid-read");
            }
            match image {
                Ok(image) if is_hopeless(key, image)? => {
                    bad_rows.oversized(key, image, key.len() + image.len() + envelope::OVERHEAD, limit)?;
                    take(bad_rows, key, None)
                }
                Ok(image) => {
                    bad_rows.clear(key);
                    let is_repeated = !repeated.is_empty() && repeated.contains(&xxh3_64(key));
                    let kind = match (is_repeated, is_expected) {
                        (true, _) => candidate::REPEATED_ROW,
                        (false, true) => candidate::ROW,
                        (false, false) => candidate::SWEPT_ROW,
                    };
                    take(bad_rows, key, Some(GoodRow { kind, image }))
                }
                Err(bad_row) => bad_rows.unfit(bad_row, key)?.map_or(Ok(()), |key| take(bad_rows, key, None)),
            }
        })?;
        task.read.rows_read += observer.rows() - rows_before;
        Ok(())
    }

    pub(super) fn read_keys(&mut self, table: &Table, reads: &[Read], kind: u8, candidates: &mut Sorter) -> Result<()> {
        self.snapshot.announce(&reads.iter().map(|read| (table, *read)).collect::<Vec<_>>())?;
        let mut push = |row: Row| match row.image {
            Ok(image) if kind == candidate::GONE => {
                let layout = &table.output.value.layout;
                let variant = Originals::after_fields(layout, table.key_fields(), image).key_variant(layout);
                candidates.push(row.key, [&[kind], &variant.to_le_bytes()])
            }
            Ok(_) => candidates.push(row.key, [&[kind], &[]]),
            // A key that cannot be encoded was never published, so there is nothing to keep or delete.
            Err(_) => Ok(()),
        };
        reads.iter().try_for_each(|read| self.snapshot.read(table, *read, &mut push))
    }

    /// For candidates that hold every key in the table.
    pub(super) fn diff_all(&mut self, task: &mut Task, candidates: &mut Sorter, delta: &mut Delta) -> Result<bool> {
        let published = self.published(task.table);
        let rules = self.rules(task);
        self.diff(task, candidates, Some(Prefilter::new(&published, &rules)?), delta)
    }

    /// Returns false if the candidates have proved not to be enough, so that every row must be compared.
    pub(super) fn diff(
        &mut self,
        task: &mut Task,
        candidates: &mut Sorter,
        prefilter: Option<MirrorPrefilter<'_, 'a>>,
        delta: &mut Delta,
    ) -> Result<bool> {
        let table = task.table;
        self.observer.enter(Phase::Diff, Some(&table.label), None);
        let limit = self.limit(table);
        let mut is_consistent = true;
        delta.diff(&self.rules(task), candidates, &self.published(table), prefilter, &mut |finding| {
            task.heed(finding, limit).map(|is_explained| is_consistent &= is_explained)
        })?;
        Ok(is_consistent)
    }
}

impl Task<'_> {
    /// Returns false for a finding that only a comparison of every row can explain.
    pub(super) fn heed(&mut self, finding: Finding, limit: usize) -> Result<bool> {
        match finding {
            Finding::Duplicate { key } => {
                return Err(Kind::Fatal.error(format!(
                    "two rows have the key {}; remove the duplicate, choose a `key` that is unique, or set key = \"all\". \
                     If the database tells the two apart, as it does infinity and 9999-12-31, list the column in `as_text`",
                    self.table.show_key(key)
                )));
            }
            Finding::Oversized(row) => self.bad_rows.report_oversized(row, limit)?,
            Finding::StaleColumn { column } => _ = self.read.stale_columns.insert(column.to_owned()),
            Finding::Unpublished { key } => return Ok(self.bad_rows.contains(key)),
            Finding::Lookalike => return Ok(false),
        }
        Ok(true)
    }
}
