//! How long a load may hold its snapshot. Pure.
//!
//! Invariant: it is never above `load_slice`. A slice that gives way is lost, so the next is
//! shorter, and a load gets through between the application's locks however often they come.

use std::time::Duration;

/// Slices that were shorter would be all overhead.
const SHORTEST: Duration = Duration::from_millis(50);

pub(super) struct SliceTime {
    now: Duration,
    longest: Duration,
}

impl SliceTime {
    pub(super) fn new(load_slice: Duration) -> Self {
        Self {
            now: load_slice,
            longest: load_slice,
        }
    }

    pub(super) fn get(&self) -> Duration {
        self.now
    }

    /// After a read that gave way when it had `lasted` so long.
    pub(super) fn shorten(&mut self, lasted: Duration) {
        self.now = (self.now.min(lasted) / 2).max(SHORTEST).min(self.longest);
    }

    /// After a cycle that got to its end.
    pub(super) fn lengthen(&mut self) {
        self.now = (self.now + self.now / 2).min(self.longest);
    }
}
