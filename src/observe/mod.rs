//! What the connector tells about itself: its progress, its health, its metrics and the audit
//! record of each cycle.

pub(crate) mod audit;
pub(crate) mod health;
pub(crate) mod http;
pub(crate) mod lag;
mod metrics;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use audit::Audit;
use metrics::MetricCounters;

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
    /// A subscriber is writing its target.
    Apply,
    /// Between cycles.
    Idle,
}

impl Phase {
    /// The phases in which work is done.
    pub(crate) const STEPS: [Self; 7] = [
        Self::Recover,
        Self::Read,
        Self::Diff,
        Self::Order,
        Self::Publish,
        Self::Promote,
        Self::Acknowledge,
    ];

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
            Self::Apply => "apply",
            Self::Idle => "idle",
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Status {
    pub(crate) phase: Phase,
    /// When the step began. `None` between steps, and once it has failed.
    pub(crate) step_began: Option<Instant>,
    /// How much of the step's time the metrics have been told.
    step_counted: Duration,
    /// When the phase began, or last got through many rows.
    progress: Option<Instant>,
    pub(crate) table: Option<String>,
    /// How many rows the phase is expected to take, where that is known.
    pub(crate) expected_rows: Option<u64>,
    /// The last cycle that succeeded since this replica became active, with or without events.
    pub(crate) last_cycle: Option<Audit>,
    /// Why the last attempt failed, until one succeeds.
    pub(crate) failure: Option<Error>,
    /// When that attempt failed, so that the audit topic and `run --once --json` show one record.
    failed_at: Option<i64>,
    pub(crate) mirror_bytes: u64,
    /// When the last cycle that took a snapshot began; before the first, when we became active.
    current_as_of: Option<Instant>,
    /// A subscriber has had every cycle that had ended at some time.
    has_caught_up: bool,
}

impl Status {
    pub(crate) fn lagging(&self) -> Vec<lag::Lag> {
        self.last_cycle
            .iter()
            .flat_map(|cycle| cycle.lagging.iter().cloned())
            .collect()
    }

    /// The phase and its table, as in "read public.orders".
    pub(crate) fn activity(&self) -> String {
        let phase = self.phase.name();
        self.table
            .as_ref()
            .map_or_else(|| phase.to_owned(), |table| format!("{phase} {table}"))
    }
}

/// Written by the cycle, and read by other threads at any time.
#[derive(Default)]
pub(crate) struct Observer {
    status: Mutex<Status>,
    rows: AtomicU64,
    commits: AtomicU64,
    counters: MetricCounters,
}

impl Observer {
    fn lock(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks the status, after counting the time that its step has taken so far.
    fn settle(&self) -> MutexGuard<'_, Status> {
        let mut status = self.lock();
        if let Some(taken) = status.step_began.map(|began| began.elapsed()) {
            self.counters
                .spent(status.phase, taken.saturating_sub(status.step_counted));
            status.step_counted = taken;
        }
        status
    }

    /// The counters with the present step's time, so that a long step shows while it lasts.
    fn counters(&self) -> &MetricCounters {
        drop(self.settle());
        &self.counters
    }

    pub(crate) fn status(&self) -> Status {
        self.lock().clone()
    }

    /// Rows so far in this phase.
    pub(crate) fn rows(&self) -> u64 {
        self.rows.load(Relaxed)
    }

    pub(crate) fn enter(&self, phase: Phase, table: Option<&str>, expected_rows: Option<u64>) {
        let mut status = self.settle();
        let now = Instant::now();
        status.phase = phase;
        status.progress = Some(now);
        status.step_began = Phase::STEPS.contains(&phase).then_some(now);
        status.step_counted = Duration::ZERO;
        status.current_as_of = status.current_as_of.or(status.step_began);
        status.table = table.map(str::to_owned);
        status.expected_rows = expected_rows;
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
        // The record travels in the last transaction, so its duration leaves out the commit and all
        // that follows.
        let since_record = u64::try_from(now() / 1000 - audit.ts_ms).unwrap_or_default();
        let taken = Duration::from_millis(audit.duration_ms + since_record);
        self.counters.finished(audit, taken);
        let mut status = self.lock();
        // A cycle that `source.ready` turned away lists no tables, and brings the topics no closer
        // to the source.
        if !audit.tables.is_empty() {
            status.current_as_of = Instant::now().checked_sub(taken);
        }
        status.last_cycle = Some(audit.clone());
        status.failure = None;
        status.mirror_bytes = mirror_bytes;
    }

    pub(crate) fn count_conflicts(&self, table: &str, kind: &str, count: u64) {
        self.counters.count_conflicts(table, kind, count);
    }

    /// A subscriber's lag counts from here, until it has first caught up.
    pub(crate) fn begin_following(&self) {
        self.lock().current_as_of = Some(Instant::now());
    }

    /// A subscriber has committed. Each table has its creates, updates and deletes.
    pub(crate) fn applied(&self, cycles: u64, tables: impl Iterator<Item = (String, [u64; 3])>) {
        self.counters.applied_cycles.inc_by(cycles);
        for (table, counts) in tables {
            self.counters.count_events(&table, counts);
        }
        self.made_progress();
        self.lock().failure = None;
    }

    /// A subscriber's target answers again, though nothing has been committed yet.
    pub(crate) fn recovered(&self) {
        self.lock().failure = None;
    }

    /// So many rows are parked in a subscriber's target.
    pub(crate) fn parked(&self, rows: u64) {
        self.counters.parked_rows.set(rows as i64);
    }

    /// The target has every cycle that had ended at that time.
    pub(crate) fn caught_up(&self, as_of: Instant) {
        let mut status = self.lock();
        status.current_as_of = Some(as_of);
        status.has_caught_up = true;
        status.failure = None;
    }

    /// Returns whether the replica was not standing by already.
    pub(crate) fn stands_by(&self) -> bool {
        let is_news = self.lock().phase != Phase::Standby;
        self.enter(Phase::Standby, None, None);
        let mut status = self.lock();
        status.failure = None;
        status.last_cycle = None;
        status.current_as_of = None;
        is_news
    }

    pub(crate) fn failed(&self, error: &Error) {
        self.counters.failed(error.kind, 1);
        let mut status = self.settle();
        status.failure = Some(error.clone());
        status.failed_at = Some(now());
        status.step_began = None;
    }
}

/// Our own clock, in microseconds since 1970.
pub(crate) fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}
