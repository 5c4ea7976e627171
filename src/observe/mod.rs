//! What the connector tells about itself: its progress, and the audit record of each cycle.

pub(crate) mod audit;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use audit::Audit;

use crate::error::Error;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Starting,
    Standby,
    Recover,
    Read,
    Diff,
    Order,
    Publish,
    Promote,
    Acknowledge,
    /// Between cycles.
    Idle,
}

impl Phase {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Standby => "standby",
            Self::Recover => "recover",
            Self::Read => "read",
            Self::Diff => "diff",
            Self::Order => "order",
            Self::Publish => "publish",
            Self::Promote => "promote",
            Self::Acknowledge => "acknowledge",
            Self::Idle => "idle",
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Status {
    pub(crate) phase: Phase,
    /// When the phase began, or last got through many rows.
    progress: Option<Instant>,
    pub(crate) table: Option<String>,
    /// How many rows the phase is expected to take, where that is known.
    pub(crate) expected_rows: Option<u64>,
    /// The last cycle that succeeded, with or without events.
    pub(crate) last_cycle: Option<Audit>,
    /// Why the last attempt failed, until one succeeds.
    pub(crate) failure: Option<Error>,
    pub(crate) mirror_bytes: u64,
}

/// Written by the cycle, and read by other threads at any time.
#[derive(Default)]
pub(crate) struct Observer {
    status: Mutex<Status>,
    rows: AtomicU64,
    commits: AtomicU64,
}

impl Observer {
    fn lock(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn status(&self) -> Status {
        self.lock().clone()
    }

    /// Rows so far in this phase.
    pub(crate) fn rows(&self) -> u64 {
        self.rows.load(Relaxed)
    }

    pub(crate) fn enter(&self, phase: Phase, table: Option<&str>, expected_rows: Option<u64>) {
        let mut status = self.lock();
        (status.phase, status.progress) = (phase, Some(Instant::now()));
        (status.table, status.expected_rows) = (table.map(str::to_owned), expected_rows);
        self.rows.store(0, Relaxed);
    }

    /// Only the cycle's thread counts, so this needs no atomic addition.
    #[inline]
    pub(crate) fn count_row(&self) {
        self.rows.store(self.rows() + 1, Relaxed);
        if self.rows().is_multiple_of(1024) {
            self.made_progress();
        }
    }

    pub(crate) fn made_progress(&self) {
        self.lock().progress = Some(Instant::now());
    }

    pub(crate) fn last_progress(&self) -> Instant {
        self.lock().progress.unwrap_or_else(Instant::now)
    }

    pub(crate) fn committed(&self) {
        self.commits.fetch_add(1, Relaxed);
    }

    /// Kafka transactions since the process began.
    pub(crate) fn commits(&self) -> u64 {
        self.commits.load(Relaxed)
    }

    pub(crate) fn succeeded(&self, audit: &Audit, mirror_bytes: u64) {
        let mut status = self.lock();
        (status.last_cycle, status.failure, status.mirror_bytes) = (Some(audit.clone()), None, mirror_bytes);
    }

    /// Returns whether that is news.
    pub(crate) fn stands_by(&self) -> bool {
        let is_news = self.lock().phase != Phase::Standby;
        self.enter(Phase::Standby, None, None);
        self.lock().failure = None;
        is_news
    }

    pub(crate) fn failed(&self, error: &Error) {
        self.lock().failure = Some(error.clone());
    }
}

/// Our own clock, in microseconds since 1970.
pub(crate) fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}
