//! Reads a load, range by range, for as long as the cycle has time. [`super::loading`] says why it
//! may stop between two.

use super::candidates::{GoodRow, TableReader};
use super::key_slice::KeySlice;
use super::loading::{Place, Stage};
use super::schedule::Pace;
use super::sink::AnySink;
use crate::capture::key_ranges::row_bytes;
use crate::delta::Delta;
use crate::delta::initial_rows::InitialRows;
use crate::delta::prefilter::Prefilter;
use crate::error::Result;
use crate::observe::Phase;
use crate::source::Rows;

/// A table without pages is read as one range, so its pace is judged after this many rows. Only
/// once: its size is a guess, and a wrong guess near the end of a long read would cost the whole
/// read.
const ROWS_FOR_A_PACE: u64 = 16_384;

pub(super) fn load(
    reader: &mut TableReader,
    delta: &mut Delta,
    pace: &mut Pace,
    sink: AnySink,
) -> Result<()> {
    let task = &mut *reader.task;
    let Some(loading) = &task.loading else {
        return Ok(());
    };
    let table_rows = task.extent.rows.or(task.known_rows());
    let rows_left = table_rows.map(|rows| rows.saturating_sub(loading.load.rows));
    task.diff.enter(Phase::Read, rows_left);
    task.diff.bad_rows.forget_all();
    if loading.reads_only_new_rows() && !task.table.key_fields().is_empty() {
        add_new_rows(reader, delta, pace, sink)?;
    } else {
        // The prefilter nominates as gone what it passes, so it must meet every published row.
        let meets_all = match loading.stage {
            Stage::FirstSlice => loading.unsliceable.is_some() || pace.limit.is_none(),
            stage => stage == Stage::Overlapping,
        };
        let published = task.diff.published();
        let rules = task.diff.rules();
        let prefilter = meets_all.then(|| Prefilter::new(&published, &rules));
        let mut prefilter = prefilter.transpose()?;
        let mut candidates = reader.new_sorter();
        each_range(reader, pace, |reader, rows, _| {
            reader.push_rows(rows, &mut candidates, prefilter.as_mut())
        })?;
        let task = &mut *reader.task;
        match prefilter {
            None if !task.is_unfinished() => task.diff.run_on_all(&mut candidates, delta)?,
            prefilter => task.diff.run(&mut candidates, prefilter, delta)?,
        };
    }
    if reader.task.is_unfinished() {
        reader.task.diff.bad_rows.keep_unmet();
    }
    Ok(())
}

/// Rows that the mirror cannot hold yet need no diff.
fn add_new_rows(
    reader: &mut TableReader,
    delta: &mut Delta,
    pace: &mut Pace,
    mut sink: AnySink,
) -> Result<()> {
    let task = &*reader.task;
    let is_sliceable = task.loading.iter().all(|it| it.unsliceable.is_none());
    let rules = task.diff.rules();
    let limit = task.diff.limit;
    let bytes_for_a_pace = row_bytes(task.extent).saturating_mul(ROWS_FOR_A_PACE);
    let mut new_rows = InitialRows::new(delta, task.index);
    each_range(reader, pace, |reader, rows, pace| {
        if let Some((sink, time)) = sink.as_mut().zip(pace.expected_time(0, is_sliceable)) {
            sink.expect_read_of(time);
        }
        let mut rows_read = 0;
        reader.each_row(rows, |bad_rows, key, row| {
            let Some(GoodRow { image, .. }) = row else {
                return new_rows.push_bad(key);
            };
            if let Some(row) = rules.oversized(key, None, image) {
                bad_rows.oversized(row, limit)?;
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
    reader.task.diff.enter(Phase::Diff, None);
    new_rows.finish(&mut |finding| reader.task.diff.note(finding).map(drop))
}

/// Notes how far it has come, unless it has read the whole table.
fn each_range<'r, 'a>(
    reader: &mut TableReader<'r, 'a>,
    pace: &mut Pace,
    mut read: impl FnMut(&mut TableReader<'r, 'a>, &Rows, &Pace) -> Result<()>,
) -> Result<()> {
    let Some(loading) = &reader.task.loading else {
        return Ok(());
    };
    let unsliceable = loading.unsliceable;
    let reached = if loading.is_along_key() {
        let mut slice = KeySlice::new(loading, reader.task.extent, pace);
        let table = reader.task.table;
        while let Some((rows, bytes)) = slice.next_range(reader.snapshot, table, pace)? {
            read(reader, &rows, pace)?;
            pace.pass(bytes);
        }
        slice.reached()
    } else {
        let ranges = reader.task.ranges.clone();
        let rows = reader.task.sliced_rows(reader.snapshot.info());
        let mut page = 0;
        for (place, range) in ranges.iter().enumerate() {
            if place > 0 && unsliceable.is_none() && !pace.has_time_for(range.bytes) {
                break;
            }
            read(reader, &range.rows().and(rows.clone()), pace)?;
            pace.pass(range.bytes);
            page = range.pages.end;
        }
        let is_part = reader.task.continues_slices()
            || ranges.last().is_some_and(|last| last.pages.end != page);
        is_part.then_some(Place::new(page, None))
    };
    let task = &mut *reader.task;
    if let Some(loading) = &mut task.loading {
        loading.reached = reached;
    }
    if let Some(cause) = unsliceable
        && pace.is_overdue()
    {
        let table = &task.table.name;
        tracing::warn!("{table} was loaded in one snapshot, for longer than load_slice: {cause}");
    }
    Ok(())
}
