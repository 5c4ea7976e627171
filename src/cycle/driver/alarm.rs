//! When the next cycle begins: once the pause has passed, or earlier if a log asks for it.
//!
//! Invariant: cycles that a log wakes never put off the next whole one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::source::log::Bell;
use crate::stop;

const LOOK_FOR_SIGNALS: Duration = Duration::from_millis(50);
/// Keeps sums of times from overflowing.
const LONGEST_PAUSE: Duration = Duration::from_secs(366 * 24 * 3600);

pub(super) struct Alarm {
    pub(super) bell: Bell,
    whole_cycle_at: Instant,
    /// The families that no log may wake, and until when.
    resting: BTreeMap<usize, Instant>,
}

pub(super) enum Woken {
    ForWholeCycle,
    ForFamilies(BTreeSet<usize>),
}

impl Alarm {
    pub(super) fn new() -> Self {
        Self {
            bell: Bell::default(),
            whole_cycle_at: Instant::now(),
            resting: BTreeMap::new(),
        }
    }

    pub(super) fn whole_cycle_in(&mut self, pause: Duration) {
        self.whole_cycle_at = Instant::now() + pause.min(LONGEST_PAUSE);
    }

    pub(super) fn let_rest(&mut self, rests: BTreeMap<usize, Duration>) {
        let now = Instant::now();
        for (family, rest) in rests {
            self.resting.insert(family, now + rest.min(LONGEST_PAUSE));
        }
    }

    /// `None` if nothing is due within `patience`.
    pub(super) fn wait(&self, patience: Duration) -> Result<Option<Woken>> {
        let started = Instant::now();
        while started.elapsed() < patience {
            stop::check()?;
            let deadline = self.whole_cycle_at.min(Instant::now() + LOOK_FOR_SIGNALS);
            let families = self.bell.wait(&self.resting, deadline);
            if Instant::now() >= self.whole_cycle_at {
                return Ok(Some(Woken::ForWholeCycle));
            } else if !families.is_empty() {
                return Ok(Some(Woken::ForFamilies(families)));
            }
        }
        Ok(None)
    }
}
