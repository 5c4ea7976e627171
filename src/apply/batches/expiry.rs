//! When `--keep` removes old batches, and which.

use std::time::{Duration, Instant, SystemTime};

const LOOK_EVERY: Duration = Duration::from_secs(60);

pub(super) struct Expiry {
    keep: Option<Duration>,
    looked_at: Option<Instant>,
}

impl Expiry {
    pub(super) fn new(keep: Option<Duration>) -> Self {
        Self {
            keep,
            looked_at: None,
        }
    }

    /// If it is time to look again, the instant before which an expired batch was written.
    pub(super) fn due(&mut self) -> Option<SystemTime> {
        let keep = self.keep?;
        if self.looked_at.is_some_and(|at| at.elapsed() < LOOK_EVERY) {
            return None;
        }
        self.looked_at = Some(Instant::now());
        SystemTime::now().checked_sub(keep)
    }
}
