//! Divides a table into ranges of pages, where a load can stop and connections can share the work.
//!
//! Invariant: the ranges follow each other without a gap, and the last has no end. So whatever the
//! extent says, every row of a snapshot is in exactly one.

use std::time::Duration;

use crate::checkpoint::load::END;
use crate::source::{Extent, Rows};

/// Large enough that a statement for each costs nothing.
const MOST_BYTES: u64 = 16 << 20;
/// A slice's first range must fit into it at this rate. Its time then sizes the next range.
const SLOWEST_BYTES_A_SECOND: f64 = (256 << 10) as f64;
const MOST_FIRST_BYTES: u64 = 1 << 20;
/// So that connections which finish early find more to do.
const RANGES_A_CONNECTION: u64 = 8;
const LEAST_SHARED_BYTES: u64 = 128 << 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Range {
    pub(crate) pages: std::ops::Range<u64>,
    pub(crate) bytes: u64,
}

impl Range {
    pub(crate) fn whole(extent: Extent) -> Self {
        Self {
            pages: 0..END,
            bytes: extent.bytes,
        }
    }

    pub(crate) fn rows(&self) -> Rows {
        if self.pages == (0..END) {
            Rows::All
        } else {
            Rows::OnPages(self.pages.clone())
        }
    }
}

/// For a read of all rows.
pub(crate) fn of_sweep(extent: Extent, connections: usize) -> Vec<Range> {
    match connections {
        1 => vec![Range::whole(extent)],
        _ => divide(extent, 0, u64::MAX, most_bytes(extent, connections)),
    }
}

/// For a load that has come to the page `from`.
pub(crate) fn of_load(
    extent: Extent,
    connections: usize,
    from: u64,
    slice: Duration,
) -> Vec<Range> {
    let most_bytes = most_bytes(extent, connections);
    divide(extent, from, first_bytes(slice), most_bytes)
}

pub(super) fn first_bytes(slice: Duration) -> u64 {
    MOST_FIRST_BYTES.min((slice.as_secs_f64() * SLOWEST_BYTES_A_SECOND) as u64)
}

fn most_bytes(extent: Extent, connections: usize) -> u64 {
    match connections as u64 {
        1 => MOST_BYTES,
        connections => {
            (extent.bytes / connections / RANGES_A_CONNECTION).clamp(LEAST_SHARED_BYTES, MOST_BYTES)
        }
    }
}

/// Each range is twice as long as the last, up to `most_bytes`.
fn divide(extent: Extent, mut from: u64, first_bytes: u64, most_bytes: u64) -> Vec<Range> {
    let page_bytes = (extent.bytes / extent.pages.max(1)).max(1);
    let most_pages = (most_bytes / page_bytes).max(1);
    let mut pages = (first_bytes / page_bytes).clamp(1, most_pages);
    let mut ranges = Vec::new();
    while extent.pages.saturating_sub(from) > pages {
        ranges.push(Range {
            pages: from..from + pages,
            bytes: pages * page_bytes,
        });
        from += pages;
        pages = most_pages.min(2 * pages);
    }
    ranges.push(Range {
        pages: from..END,
        bytes: extent.bytes.saturating_sub(from.saturating_mul(page_bytes)),
    });
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_cover_every_page_once_whatever_the_extent_says() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let pages = random.u64(..100_000) >> random.u32(..17);
            let extent = Extent {
                pages,
                bytes: pages * (random.u64(..1 << 20) >> random.u32(..20)),
                rows: None,
            };
            let from = random.u64(..=2 * pages);
            let connections = random.usize(1..9);
            let slice = Duration::from_millis(random.u64(..5000));
            let ranges = of_load(extent, connections, from, slice);
            let end = ranges.iter().fold(from, |next, range| {
                assert!(
                    range.pages.start == next && !range.pages.is_empty(),
                    "{ranges:?}"
                );
                range.pages.end
            });
            assert_eq!(end, END);
        }
    }

    #[test]
    fn a_small_table_is_read_as_a_whole() {
        let extent = Extent {
            pages: 100,
            bytes: 100 * 8192,
            rows: None,
        };
        assert_eq!(
            of_load(extent, 1, 0, Duration::from_secs(300)),
            [Range::whole(extent)]
        );
        assert_eq!(of_load(extent, 1, 0, Duration::ZERO)[0].pages, 0..1);
    }
}
