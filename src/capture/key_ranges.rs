//! Sizes a load's ranges of keys, on a server that cannot read a range of pages. Pure.
//!
//! Invariant: this only decides where a slice may end. The server finds each range's last key, so
//! the ranges follow each other without a gap whatever is guessed here.

use std::time::Duration;

use super::ranges::first_bytes;
use crate::source::Extent;

/// About a page of ordinary rows.
const LEAST_ROWS: u64 = 100;
/// The server's guess at a table's size can be far too low.
const LEAST_ROW_BYTES: u64 = 128;
const MOST_GROWTH: u64 = 4;
/// Finding a range's end costs a pass over its keys, unless the rest fits so many times over.
const SURE_FIT: u64 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    Rows(u64),
    Rest,
    Stop,
}

pub(crate) fn row_bytes(extent: Extent) -> u64 {
    extent
        .rows
        .and_then(|rows| extent.bytes.checked_div(rows))
        .unwrap_or(0)
}

pub(crate) fn first(extent: Extent, slice: Duration) -> Next {
    Next::Rows(LEAST_ROWS.max(first_bytes(slice) / row_bytes(extent).max(LEAST_ROW_BYTES)))
}

/// After this slice has taken `took` for `rows`. `rows_left` is a guess.
pub(crate) fn next(rows: u64, took: Duration, time_left: Duration, rows_left: Option<u64>) -> Next {
    let fitting = (rows as f64 * time_left.div_duration_f64(took)) as u64;
    if rows_left.is_some_and(|left| left.saturating_mul(SURE_FIT) < fitting) {
        return Next::Rest;
    }
    // Half of what fits, since the next rows may be wider.
    let wanted = (fitting / 2).min(rows.saturating_mul(MOST_GROWTH));
    if wanted < LEAST_ROWS.max(rows / 16) {
        Next::Stop
    } else {
        Next::Rows(wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_fills_most_of_its_time_and_never_more_whatever_the_pace() {
        for rows_a_second in [1_000.0, 50_000.0, 5_000_000.0] {
            let slice = Duration::from_secs(10);
            let took = |rows: u64| Duration::from_secs_f64(rows as f64 / rows_a_second);
            let mut rows = LEAST_ROWS;
            while let Next::Rows(more) = next(rows, took(rows), slice - took(rows), None) {
                rows += more;
            }
            assert!(
                (slice.mul_f64(0.7)..slice).contains(&took(rows)),
                "{rows} at {rows_a_second}"
            );
        }
    }

    #[test]
    fn only_a_rest_that_surely_fits_is_read_without_an_end() {
        let second = Duration::from_secs(1);
        assert_eq!(next(1000, second, 100 * second, Some(10_000)), Next::Rest);
        assert_eq!(
            next(1000, second, 100 * second, Some(50_000)),
            Next::Rows(4000)
        );
        assert_eq!(
            next(1000, Duration::ZERO, Duration::ZERO, Some(0)),
            Next::Stop
        );
    }
}
