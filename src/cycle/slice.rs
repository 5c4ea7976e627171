//! Reads a load, range by range, for as long as the cycle has time. [`super::load`] says why it may stop between two.

use super::candidates::GoodRow;
use super::read::{Findings, Reading};
use super::task::Task;
use super::turns::Turns;
use crate::delta::diff::Published;
use crate::delta::initial_rows::InitialRows;
use crate::delta::prefilter::Prefilter;
use crate::delta::sort::Sorter;
use crate::error::Result;
use crate::observe::Phase;
use crate::source::Rows;

/// A table without pages is read as one range, so its pace is judged after this many rows. Only once: its size is a
/// guess, and a wrong guess near the end of a long read would cost the whole read.
const ROWS_FOR_A_PACE: u64 = 16_384;

/// Reads one range.
pub(super) type ReadRows<'f, R> = &'f mut dyn FnMut(&mut R, &mut Task, &Rows, &Turns) -> Result<()>;

impl Reading<'_> {
    /// Returns whether every row was read.
    pub(super) fn load(&mut self, task: &mut Task, turns: &mut Turns, found: &mut Findings) -> Result<bool> {
        let published = self.published(task.table);
        let known_rows = Some(published.digest().rows).filter(|rows| *rows > 0);
        let rows_before = task.loading.as_ref().map_or(0, |loading| loading.load.rows);
        let expected_rows = task.extent.rows.or(known_rows).map(|rows| rows.saturating_sub(rows_before));
        self.observer.enter(Phase::Read, Some(&task.table.label), expected_rows);
        task.bad_rows.start_afresh();
        let is_initial = task.loading.as_ref().is_some_and(|loading| loading.is_initial());
        if is_initial && !task.table.key_fields().is_empty() {
            self.load_initial_rows(task, turns, found)?;
        } else {
            let rules = self.rules(task);
            let mut candidates = Sorter::new(self.spill);
            let is_sliceable = self.slice.is_some() && task.has_no_obstacle();
            // The sieve nominates as gone what it passes, so it needs every row that has been published.
            let begins_again = task.loading.as_ref().is_some_and(|loading| loading.begins_again);
            let meets_all = begins_again || (!is_sliceable && !task.is_in_slices());
            let mut prefilter = meets_all.then(|| Prefilter::new(&published, &rules)).transpose()?;
            self.each_range(task, turns, &mut |reading, task, rows, _| {
                reading.push_candidates(task, rows, &mut candidates, prefilter.as_mut())
            })?;
            match prefilter {
                None if !task.is_sliced() => self.diff_all(task, &mut candidates, &mut found.delta)?,
                prefilter => self.diff(task, &mut candidates, prefilter, &mut found.delta)?,
            };
        }
        if task.is_sliced() {
            task.bad_rows.keep_unmet();
        }
        Ok(!task.is_sliced())
    }

    fn load_initial_rows(&mut self, task: &mut Task, turns: &mut Turns, found: &mut Findings) -> Result<()> {
        let rules = self.rules(task);
        let mut ahead = found.ahead.as_deref_mut().filter(|ahead| ahead.takes(task.index));
        let delta = if ahead.is_some() { &mut found.ahead_delta } else { &mut found.delta };
        let mut initial_rows = InitialRows::new(delta, task.index);
        let limit = self.limit(task.table);
        let is_sliceable = task.has_no_obstacle();
        let bytes_for_a_pace = task.extent.rows.and_then(|rows| task.extent.bytes.checked_div(rows));
        let bytes_for_a_pace = bytes_for_a_pace.map_or(0, |row_bytes| row_bytes.saturating_mul(ROWS_FOR_A_PACE));
        self.each_range(task, turns, &mut |reading, task, rows, turns| {
            ahead.iter_mut().for_each(|ahead| ahead.expect_read_of(turns.expected_time(0, is_sliceable)));
            let mut rows_read = 0;
            reading.read_images(task, rows, |bad_rows, key, row| {
                let Some(GoodRow { image, .. }) = row else { return initial_rows.push_bad(key) };
                if let Some(row) = rules.oversized(key, None, image) {
                    bad_rows.report_oversized(row, limit)?;
                    return initial_rows.push_bad(key);
                }
                initial_rows.push(key, image)?;
                let Some(ahead) = &mut ahead else { return Ok(()) };
                rows_read += 1;
                if rows_read == ROWS_FOR_A_PACE {
                    ahead.expect_read_of(turns.expected_time(bytes_for_a_pace, is_sliceable));
                }
                ahead.follow(initial_rows.delta())
            })
        })?;
        self.observer.enter(Phase::Diff, Some(&task.table.label), None);
        initial_rows.finish(&mut |finding| task.heed(finding, limit).map(drop))
    }

    fn each_range(&mut self, task: &mut Task, turns: &mut Turns, read: ReadRows<Self>) -> Result<()> {
        if task.loading.as_ref().is_some_and(|loading| loading.is_along_key()) {
            self.each_key_range(task, turns, read)?;
        } else {
            self.each_page_range(task, turns, read)?;
        }
        if let Some(cause) = task.loading.as_ref().and_then(|loading| loading.obstacle).filter(|_| turns.is_overdue()) {
            tracing::warn!("{} was loaded in one snapshot, for longer than load_slice: {cause}", task.table.name);
        }
        Ok(())
    }

    /// Notes how far it has come, unless it has read the whole table.
    fn each_page_range(&mut self, task: &mut Task, turns: &mut Turns, read: ReadRows<Self>) -> Result<()> {
        let ranges = task.ranges.clone();
        let obstacle = task.loading.as_ref().and_then(|loading| loading.obstacle);
        let mut reached = 0;
        for (place, range) in ranges.iter().enumerate() {
            if place > 0 && obstacle.is_none() && !turns.has_time_for(range) {
                break;
            }
            let rows = task.rows_in(range, self.snapshot.info());
            read(self, task, &rows, turns)?;
            turns.pass(range.bytes);
            reached = range.pages.end;
        }
        let is_part = task.is_in_slices() || ranges.last().is_some_and(|last| last.pages.end != reached);
        task.loading.iter_mut().for_each(|loading| loading.reached = is_part.then_some(reached));
        Ok(())
    }
}
