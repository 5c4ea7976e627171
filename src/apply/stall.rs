//! How long `apply --once` has gone without progress. Pure.
//!
//! Invariant: time spent working never counts, however long a cycle is. Each failure costs at least
//! its pause, so one that comes back for ever still ends the command.

use std::time::Duration;

use crate::error::Kind;
use crate::observe::Phase;

pub(super) struct FailedAttempt {
    pub(super) kind: Kind,
    pub(super) phase: Phase,
    pub(super) took: Duration,
    /// How much of `took` came after the attempt's last progress.
    pub(super) idle: Duration,
    /// The attempt committed a cycle before it failed.
    pub(super) has_committed: bool,
}

#[derive(Default)]
pub(super) struct Stall {
    pub(super) duration: Duration,
}

impl Stall {
    pub(super) fn add_attempt(&mut self, attempt: &FailedAttempt) {
        // Where we were fenced, another subscriber has made the progress.
        if attempt.has_committed || attempt.kind == Kind::Fenced {
            self.duration = Duration::ZERO;
        }
        let is_repeated = !self.duration.is_zero();
        self.duration += match (attempt.kind, attempt.phase) {
            // Only the connector or the application can end these errors, so the work before them
            // was in vain.
            (Kind::Held | Kind::Conflict, _) if is_repeated => attempt.took,
            // A long statement shows no progress, but the session has seen the target at work.
            (_, Phase::Apply) => Duration::ZERO,
            _ => attempt.idle,
        };
    }
}
