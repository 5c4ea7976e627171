//! Divides a slice into ranges of keys, on a server whose rows do not say who wrote them.
//!
//! Each such slice shows the instant of its own cycle, and so refers only to headers that this
//! cycle has published. Two slices could hold one unique value, though. So where the table has such
//! a value besides its key, a slice begins again at the first row, compares what has been
//! published, and goes at least twice as far as the last.
//!
//! Invariant: unless the load is mixed, the mirror has no key beyond the last that was attempted.

use std::time::Instant;

use super::loading::{Loading, Place, Stage};
use super::schedule::Pace;
use crate::capture::key_ranges::{self, Next};
use crate::checkpoint::load::END;
use crate::error::Result;
use crate::plan::Table;
use crate::source::{Extent, Rows, Snapshot};

pub(super) struct KeySlice {
    extent: Extent,
    started: Instant,
    /// How many rows come before the slice.
    start: u64,
    /// Where the next range begins.
    from: Place,
    /// Until the first range has been given out: the last attempted key, and how far beyond it that
    /// range ends.
    first: Option<(Place, Next)>,
}

impl KeySlice {
    pub(super) fn new(loading: &Loading, extent: Extent, pace: &Pace) -> Self {
        let load = &loading.load;
        let is_overlapping = loading.stage == Stage::Overlapping;
        let from = if is_overlapping {
            Place::new(0, None)
        } else {
            Place::new(load.next_page, load.next_key.clone())
        };
        let length = match (pace.limit, loading.unsliceable) {
            (Some(_), None) if is_overlapping => Next::Rows(load.next_page.max(1)),
            (Some(limit), None) => key_ranges::first(extent, limit),
            _ => Next::Rest,
        };
        let attempted = Place::new(load.attempted_to, load.attempted_key.clone());
        Self {
            extent,
            started: Instant::now(),
            start: from.offset,
            from,
            first: Some((attempted, length)),
        }
    }

    /// The rows of the next range, and about how many bytes they have. `None` once the table or the
    /// time has run out.
    pub(super) fn next_range(
        &mut self,
        snapshot: &dyn Snapshot,
        table: &Table,
        pace: &Pace,
    ) -> Result<Option<(Rows, u64)>> {
        let (after, length) = match self.first.take() {
            Some(first) => first,
            None if self.from.offset == END => return Ok(None),
            None => {
                let done = self.from.offset;
                let rows_left = self.extent.rows.and_then(|rows| rows.checked_sub(done));
                let time_left = pace.time_left().unwrap_or_default();
                let took = self.started.elapsed();
                let length = key_ranges::next(done - self.start, took, time_left, rows_left);
                (self.from.clone(), length)
            }
        };
        let keys = snapshot.key_ranges(table);
        let mut end = Place::new(END, None);
        match (length, &keys) {
            (Next::Stop, _) => return Ok(None),
            (Next::Rows(rows), Some(keys)) if after.offset != END => {
                if let Some(key) = keys.key_after(after.key.as_ref(), rows)? {
                    end = Place::new(after.offset + rows, Some(key));
                }
            }
            _ => {}
        }
        let rows = keys.map_or(Ok(Rows::All), |keys| {
            keys.rows_between(self.from.key.as_ref(), end.key.as_ref())
        })?;
        let bytes =
            (end.offset - self.from.offset).saturating_mul(key_ranges::row_bytes(self.extent));
        self.from = end;
        Ok(Some((rows, bytes.min(self.extent.bytes))))
    }

    /// `None` if the slice was the whole table.
    pub(super) fn reached(self) -> Option<Place> {
        (self.start > 0 || self.from.offset != END).then_some(self.from)
    }
}
