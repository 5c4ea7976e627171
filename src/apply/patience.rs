//! How long `apply --once` has gone without progress. Pure.
//!
//! Invariant: time spent working never counts, however long a cycle is. Each failure costs at least its pause,
//! so one that comes back for ever still ends the command.

use std::time::Duration;

use crate::error::Kind;
use crate::observe::Phase;

pub(super) struct Failure {
    pub(super) kind: Kind,
    pub(super) phase: Phase,
    /// How long the attempt took, and how much of that came after its last progress.
    pub(super) took: Duration,
    pub(super) idle: Duration,
    /// The attempt before it failed too, and neither committed a cycle.
    pub(super) is_repeated: bool,
}

impl Failure {
    pub(super) fn lost_time(&self) -> Duration {
        match (self.kind, self.phase) {
            // Only the connector or the application can lift these, so the work before them was in vain.
            (Kind::Held | Kind::Conflict, _) if self.is_repeated => self.took,
            // A long statement shows no progress, but the session has seen the target at work.
            (_, Phase::Apply) => Duration::ZERO,
            _ => self.idle,
        }
    }
}
