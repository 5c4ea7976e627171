//! Which tables are held after an error of theirs, and when they are tried again.
//!
//! Invariant: a hold only takes tables out of the plan. To try them again is to forget it, so a
//! table is picked up by an ordinary cycle, and a restart needs to remember nothing.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::checkpoint::{Checkpoint, Head, Request};
use crate::config::{Config, OnTableError};
use crate::error::{Error, Kind, Result};
use crate::observe::lag::{LagReason, Lags};
use crate::stop;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Attempts that fail take a fifth of the time at most.
const REST_FACTOR: u32 = 4;
/// Most locks are gone by then, so a conflict is waited out for this long before its table is held.
const CONFLICT_PATIENCE: Duration = Duration::from_secs(3);
/// A table is held once so many reads in a row have given way for it, at doubling pauses.
const ATTEMPTS_THAT_GIVE_WAY: u32 = 5;
const PAUSE_AFTER_GIVING_WAY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Holds {
    held: Lags,
    pause: Duration,
    retry_at: Option<Instant>,
    /// By table, the first of the conflicts since it was last read.
    conflicts: BTreeMap<String, Instant>,
    /// The requests that the held tables have been tried with.
    heeded: BTreeMap<String, Vec<Request>>,
    /// By table, how many reads have given way since it was last read.
    ways_given: BTreeMap<String, u32>,
}

/// Whether a table can be at fault, rather than a server, and the configuration lets it be held.
pub(crate) fn is_holdable(config: &Config, error: &Error) -> bool {
    // Nothing is wrong with a table that gives way, so there is nothing to stop for.
    if error.kind == Kind::GaveWay {
        return config.peer.is_none();
    }
    if error.kind == Kind::Accident {
        return true;
    }
    config.on_table_error == OnTableError::Hold
        && matches!(
            error.kind,
            Kind::Config | Kind::Fatal | Kind::Held | Kind::Conflict
        )
}

/// The tables that operators have paused. An interrupted cycle ends first, to keep its order.
pub(crate) fn paused(checkpoint: &Checkpoint, config: &Config) -> Lags {
    let mut lags = Lags::new();
    for name in checkpoint.paused() {
        let Head { open, rejoined, .. } = &checkpoint.head;
        let label = name.to_string();
        if open.is_none() || (checkpoint.keeps_back(&label) && !rejoined.contains(&label)) {
            let label = config.own_name(name).to_string();
            lags.extend([LagReason::Paused.for_table(&label, "`strandline resume` lets it go on")]);
        }
    }
    lags
}

impl Holds {
    pub(crate) fn tables(&self) -> Lags {
        self.held.clone()
    }

    pub(crate) fn with_paused(&self, checkpoint: &Checkpoint, config: &Config) -> Lags {
        let mut lags = self.tables();
        lags.extend(paused(checkpoint, config));
        lags
    }

    /// The planning loop of every command: tries again after a pause to give way, or without a
    /// table that fails.
    pub(crate) fn retry<T>(
        &mut self,
        config: &Config,
        mut attempt: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        loop {
            let error = match attempt(self) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            if let Some(pause) = self.pause_to_give_way(&error) {
                tracing::info!("{error}");
                stop::sleep(pause)?;
            } else if !(is_holdable(config, &error) && self.hold(&error)) {
                return Err(error);
            }
        }
    }

    /// `None` for any other error, and for a table that has had its attempts.
    fn pause_to_give_way(&mut self, error: &Error) -> Option<Duration> {
        if error.kind != Kind::GaveWay {
            return None;
        }
        let label = error.tables.first()?;
        let times = self.ways_given.entry(label.clone()).or_default();
        *times = times.saturating_add(1);
        (*times < ATTEMPTS_THAT_GIVE_WAY).then(|| PAUSE_AFTER_GIVING_WAY * (1 << (*times - 1)))
    }

    /// Returns whether a table is held that was not before.
    fn hold(&mut self, error: &Error) -> bool {
        let count = self.held.len();
        for label in &error.tables {
            if error.kind == Kind::Conflict {
                let first = self.conflicts.entry(label.clone());
                if first.or_insert_with(Instant::now).elapsed() < CONFLICT_PATIENCE {
                    continue;
                }
            }
            let (label, mut lag) = LagReason::Held.for_table(label, error);
            lag.accident_on.clone_from(&error.accident_on);
            self.held.insert(label, lag);
        }
        self.held.len() > count
    }

    /// A new request may be just what a held table needs. Returns whether it lets any go.
    pub(crate) fn heed_requests(&mut self, checkpoint: &Checkpoint) -> bool {
        let mut requests = checkpoint.requests.iter();
        if requests.all(|(id, requests)| self.heeded.get(id) == Some(requests)) {
            return false;
        }
        self.heeded = checkpoint.requests.clone();
        let held_any = !self.held.is_empty();
        self.release();
        held_any
    }

    pub(crate) fn release(&mut self) {
        self.held.clear();
        self.retry_at = None;
    }

    pub(crate) fn release_if_due(&mut self) {
        if self.retry_at.is_some_and(|at| Instant::now() >= at) {
            self.release();
        }
    }

    /// Call after a cycle that succeeded. `wasted` is how long its failed attempts took.
    pub(crate) fn schedule_retry(&mut self, wasted: Duration) {
        let held = &self.held;
        self.conflicts.retain(|label, _| held.contains_key(label));
        self.ways_given.retain(|label, _| held.contains_key(label));
        if self.held.is_empty() {
            self.pause = Duration::ZERO;
        } else if self.retry_at.is_none() {
            self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            self.retry_at = Some(Instant::now() + self.pause.max(wasted * REST_FACTOR));
        }
    }
}
