//! When the next cycle begins: once the pause has passed, or earlier if a log asks for it.
//!
//! Invariant: cycles that a log wakes never put off the next whole one. And over time, their
//! sweeps of a family, and their reads of the catalog, each take a fifth of the time at most.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::cycle::read::woken::{Rest, SCAN_REST_FACTOR};
use crate::error::Result;
use crate::source::log::{Bell, Waking};
use crate::stop;

const LOOK_FOR_SIGNALS: Duration = Duration::from_millis(50);
/// Keeps sums of times from overflowing.
const LONGEST_PAUSE: Duration = Duration::from_secs(366 * 24 * 3600);
/// So much rest may be owed for reading the catalog, so that an occasional read delays no event.
const PLANNING_CREDIT: Duration = Duration::from_secs(1);

pub(super) struct Alarm {
    pub(super) bell: Bell,
    whole_cycle_at: Instant,
    /// The families that no log may wake, and until when.
    resting: BTreeMap<usize, Instant>,
    /// From when on a woken cycle may sweep each family again.
    next_sweeps: BTreeMap<usize, Instant>,
    /// When the woken cycles' reads of the catalog will have had their rest.
    planning_paid_at: Instant,
}

pub(super) enum Woken {
    ForWholeCycle,
    ForFamilies(Waking),
}

impl Alarm {
    pub(super) fn new() -> Self {
        Self {
            bell: Bell::default(),
            whole_cycle_at: Instant::now(),
            resting: BTreeMap::new(),
            next_sweeps: BTreeMap::new(),
            planning_paid_at: Instant::now(),
        }
    }

    pub(super) fn whole_cycle_in(&mut self, pause: Duration) {
        self.whole_cycle_at = Instant::now() + pause.min(LONGEST_PAUSE);
    }

    pub(super) fn let_rest(&mut self, rests: BTreeMap<usize, Rest>, is_woken: bool) {
        let now = Instant::now();
        for (family, rest) in rests {
            let mut until = now + rest.pause.min(LONGEST_PAUSE);
            let next_sweep = self.next_sweeps.entry(family).or_insert(now - rest.swept);
            let owed = next_sweep.saturating_duration_since(now - rest.swept);
            if !rest.swept.is_zero() {
                // Whole cycles at a short `interval` must not run up a debt without end.
                let own = rest.swept * SCAN_REST_FACTOR;
                *next_sweep = now + own + owed.min(own);
            }
            // Some sweeps prove necessary only during the read, and cannot be put off.
            let was_early = is_woken && !rest.swept.is_zero() && !owed.is_zero();
            if rest.is_put_off || was_early {
                until = until.max(*next_sweep);
            }
            if rest.is_put_off {
                self.bell.ring(family, until);
            }
            self.resting.insert(family, until);
        }
    }

    pub(super) fn note_planning(&mut self, took: Duration) {
        let paid_at = (self.planning_paid_at + took).max(Instant::now());
        self.planning_paid_at = paid_at + took * SCAN_REST_FACTOR;
    }

    /// `None` if nothing is due within `patience`.
    pub(super) fn wait(&self, patience: Duration) -> Result<Option<Woken>> {
        let started = Instant::now();
        while started.elapsed() < patience {
            stop::check()?;
            let deadline = self.whole_cycle_at.min(Instant::now() + LOOK_FOR_SIGNALS);
            let owed = self
                .planning_paid_at
                .saturating_duration_since(Instant::now());
            let rung = match owed.checked_sub(PLANNING_CREDIT) {
                Some(rest) => {
                    stop::sleep(rest.min(deadline.saturating_duration_since(Instant::now())))?;
                    BTreeSet::new()
                }
                None => self.bell.wait(&self.resting, deadline),
            };
            if Instant::now() >= self.whole_cycle_at {
                return Ok(Some(Woken::ForWholeCycle));
            } else if !rung.is_empty() {
                return Ok(Some(Woken::ForFamilies(Waking {
                    rung,
                    resting: still_waiting(&self.resting),
                    just_swept: still_waiting(&self.next_sweeps),
                })));
            }
        }
        Ok(None)
    }
}

fn still_waiting(families: &BTreeMap<usize, Instant>) -> BTreeSet<usize> {
    let now = Instant::now();
    let waiting = families.iter().filter(|(_, until)| **until > now);
    waiting.map(|(family, _)| *family).collect()
}
