//! Reads a load, range by range, for as long as the cycle has time. [`super::loading`] says why it
//! may stop between two.

use super::candidates::{GoodRow, TableReader};
use super::key_slice::KeySlice;
use super::loading::{Place, Stage};
use super::schedule::Pace;
use super::sink::LoadSink;
use crate::capture::key_ranges::row_bytes;
use crate::delta::Delta;
use crate::delta::initial_rows::InitialRows;
use crate::delta::prefilter::Prefilter;
use crate::delta::sort::Sorter;
use crate::error::Result;
use crate::observe::Phase;
use crate::source::Rows;

/// A table without pages is read as one range, so its pace is judged after this many rows. Only
/// once: its size is a guess, and a wrong guess near the end of a long read would cost the whole
/// read.
const ROWS_FOR_A_PACE: u64 = 16_384;

pub(super) struct Loader<'l, 'r, 'a> {
    pub(super) reader: &'l mut TableReader<'r, 'a>,
    pub(super) pace: &'l mut Pace,
}

impl<'r, 'a> Loader<'_, 'r, 'a> {
    pub(super) fn load(
        &mut self,
        delta: &mut Delta,
        sink: Option<&mut (dyn LoadSink + '_)>,
    ) -> Result<()> {
        let task = &mut *self.reader.task;
        let Some(loading) = &task.loading else {
            return Ok(());
        };
        let table_rows = task
            .extent
            .rows
            .or(Some(task.published_rows()).filter(|rows| *rows > 0));
        let rows_left = table_rows.map(|rows| rows.saturating_sub(loading.load.rows));
        let is_sliceable = loading.unsliceable.is_none();
        let has_only_new_rows =
            loading.reads_only_new_rows() && !task.table.key_fields().is_empty();
        let meets_all_published = match loading.stage {
            Stage::FirstSlice => !(is_sliceable && self.pace.limit().is_some()),
            stage => stage == Stage::Overlapping,
        };
        task.diff.bad_rows.forget_all();
        self.reader.expect_rows(rows_left);
        if has_only_new_rows {
            self.add_new_rows(delta, sink, is_sliceable)?;
        } else {
            self.diff_rows(delta, meets_all_published)?;
        }
        if self.reader.task.is_unfinished() {
            self.reader.task.diff.bad_rows.keep_unmet();
        }
        Ok(())
    }

    /// The prefilter nominates as gone what it passes, so it is only used by a read that
    /// `meets_all_published` rows.
    fn diff_rows(&mut self, delta: &mut Delta, meets_all_published: bool) -> Result<()> {
        let published = self.reader.task.diff.published();
        let rules = self.reader.task.diff.rules();
        let mut candidates = Sorter::new(self.reader.spill);
        let mut prefilter = meets_all_published
            .then(|| Prefilter::new(&published, &rules))
            .transpose()?;
        self.each_range(|reader, rows, _| {
            reader.push_rows(rows, &mut candidates, prefilter.as_mut())
        })?;
        let task = &mut *self.reader.task;
        match prefilter {
            None if !task.is_unfinished() => task.diff.run_on_all(&mut candidates, delta)?,
            prefilter => task.diff.run(&mut candidates, prefilter, delta)?,
        };
        Ok(())
    }

    /// Rows that the mirror cannot hold yet need no diff.
    fn add_new_rows(
        &mut self,
        delta: &mut Delta,
        mut sink: Option<&mut (dyn LoadSink + '_)>,
        is_sliceable: bool,
    ) -> Result<()> {
        let task = &*self.reader.task;
        let rules = task.diff.rules();
        let limit = task.diff.limit;
        let bytes_for_a_pace = row_bytes(task.extent).saturating_mul(ROWS_FOR_A_PACE);
        let mut new_rows = InitialRows::new(delta, task.index);
        self.each_range(|reader, rows, pace| {
            if let Some((sink, time)) = sink.as_mut().zip(pace.expected_time(0, is_sliceable)) {
                sink.expect_read_of(time);
            }
            let mut rows_read = 0;
            reader.each_row(rows, |bad_rows, key, row| {
                let Some(GoodRow { image, .. }) = row else {
                    return new_rows.push_bad(key);
                };
                if let Some(row) = rules.oversized(key, None, image) {
                    bad_rows.report_oversized(row, limit)?;
                    return new_rows.push_bad(key);
                }
                new_rows.push(key, image)?;
                let Some(sink) = &mut sink else { return Ok(()) };
                rows_read += 1;
                if rows_read == ROWS_FOR_A_PACE
                    && let Some(time) = pace.expected_time(bytes_for_a_pace, is_sliceable)
                {
                    sink.expect_read_of(time);
                }
                sink.follow(new_rows.delta())
            })
        })?;
        let TableReader { task, observer, .. } = self.reader;
        observer.enter(Phase::Diff, Some(&task.table.label), None);
        new_rows.finish(&mut |finding| task.diff.note(finding).map(drop))
    }

    /// Notes how far it has come, unless it has read the whole table.
    fn each_range(
        &mut self,
        mut read: impl FnMut(&mut TableReader<'r, 'a>, &Rows, &Pace) -> Result<()>,
    ) -> Result<()> {
        let Some(loading) = &self.reader.task.loading else {
            return Ok(());
        };
        let unsliceable = loading.unsliceable;
        let reached = if loading.is_along_key() {
            let mut slice = KeySlice::new(loading, self.reader.task.extent, self.pace);
            while let Some((rows, bytes)) =
                slice.next_range(self.reader.snapshot, self.reader.task.table, self.pace)?
            {
                read(self.reader, &rows, self.pace)?;
                self.pace.pass(bytes);
            }
            slice.reached()
        } else {
            let ranges = self.reader.task.ranges.clone();
            let rows = self.reader.task.sliced_rows(self.reader.snapshot.info());
            let mut page = 0;
            for (place, range) in ranges.iter().enumerate() {
                if place > 0 && unsliceable.is_none() && !self.pace.has_time_for(range.bytes) {
                    break;
                }
                read(self.reader, &range.rows().and(rows.clone()), self.pace)?;
                self.pace.pass(range.bytes);
                page = range.pages.end;
            }
            let is_part = self.reader.task.continues_slices()
                || ranges.last().is_some_and(|last| last.pages.end != page);
            is_part.then_some(Place {
                offset: page,
                key: None,
            })
        };
        let task = &mut *self.reader.task;
        if let Some(loading) = &mut task.loading {
            loading.reached = reached;
        }
        if let Some(cause) = unsliceable
            && self.pace.is_overdue()
        {
            tracing::warn!(
                "{} was loaded in one snapshot, for longer than load_slice: {cause}",
                task.table.name
            );
        }
        Ok(())
    }
}
