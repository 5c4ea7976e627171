//! The verdict on a replica. `/readyz`, `/status` and the gauges all show this one value, so they cannot disagree.
//!
//! Invariant: a replica is ready only on evidence: its last cycle succeeded, or it stands by with Kafka in reach.
//! A server that falls silent reports no failure, so a wait that outlasts the timeout counts as one.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::audit::Audit;
use super::metrics::kind_name;
use super::{Phase, Status};

/// What stays the same for the life of the process.
pub(crate) struct Replica {
    pub(crate) connector: String,
    pub(crate) started_ms: i64,
    /// How long a server may be silent.
    pub(crate) timeout: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Role {
    /// The consumer group has not decided yet.
    Starting,
    Standby,
    Active,
}

#[derive(Debug, Serialize)]
pub(super) struct Health {
    pub(super) connector: String,
    pub(super) version: &'static str,
    pub(super) started_ms: i64,
    pub(super) role: Role,
    pub(super) ready: bool,
    /// Why it is not ready.
    pub(super) cause: Option<String>,
    error_kind: Option<String>,
    phase: &'static str,
    table: Option<String>,
    rows: u64,
    expected_rows: Option<u64>,
    /// Only the active replica knows.
    pub(super) lag_seconds: Option<f64>,
    pub(super) mirror_bytes: u64,
    last_cycle: Option<Audit>,
}

impl Health {
    pub(super) fn of(replica: &Replica, status: Status, rows: u64, now: Instant) -> Self {
        let cause = why_not_ready(&status, replica.timeout, now);
        Self {
            connector: replica.connector.clone(),
            version: env!("CARGO_PKG_VERSION"),
            started_ms: replica.started_ms,
            role: match status.phase {
                Phase::Starting => Role::Starting,
                Phase::Standby => Role::Standby,
                _ => Role::Active,
            },
            ready: cause.is_none(),
            cause,
            error_kind: status.failure.map(|error| kind_name(error.kind)),
            phase: status.phase.name(),
            table: status.table,
            rows,
            expected_rows: status.expected_rows,
            lag_seconds: status.current_as_of.map(|then| now.duration_since(then).as_millis() as f64 / 1000.0),
            mirror_bytes: status.mirror_bytes,
            last_cycle: status.last_cycle,
        }
    }
}

fn why_not_ready(status: &Status, timeout: Duration, now: Instant) -> Option<String> {
    if let Some(failure) = &status.failure {
        return Some(failure.message.clone());
    }
    let silence = status.progress.map_or(Duration::ZERO, |progress| now.duration_since(progress));
    if let Some(server) = awaited(status.phase).filter(|_| silence > timeout) {
        let (seconds, activity) = (silence.as_secs(), status.activity());
        return Some(format!("no progress for {seconds} s in the phase \"{activity}\", which waits for {server}"));
    }
    match status.phase {
        Phase::Standby => None,
        _ if status.last_cycle.is_some() => None,
        _ => Some(format!("no cycle has finished yet; the phase is \"{}\"", status.activity())),
    }
}

/// The other phases work on the state directory or rest, and may rightly take long.
fn awaited(phase: Phase) -> Option<&'static str> {
    match phase {
        Phase::Read | Phase::Acknowledge => Some("PostgreSQL"),
        Phase::Recover | Phase::Publish => Some("Kafka or the schema registry"),
        Phase::Standby => Some("Kafka"),
        Phase::Starting | Phase::Diff | Phase::Order | Phase::Promote | Phase::Idle => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::Observer;

    const TIMEOUT: Duration = Duration::from_secs(30);

    fn cause_after(observer: &Observer, wait: Duration) -> Option<String> {
        why_not_ready(&observer.status(), TIMEOUT, Instant::now() + wait)
    }

    #[test]
    fn only_a_phase_that_waits_for_a_server_can_stall() {
        let observer = Observer::default();
        observer.succeeded(&Audit::default(), 0);
        for phase in [Phase::Diff, Phase::Order, Phase::Promote, Phase::Idle] {
            observer.enter(phase, None, None);
            assert_eq!(cause_after(&observer, TIMEOUT * 100), None);
        }
        observer.enter(Phase::Read, Some("public.orders"), None);
        assert_eq!(cause_after(&observer, TIMEOUT / 2), None);
        let cause = cause_after(&observer, TIMEOUT * 2).unwrap();
        assert!(cause.contains("read public.orders") && cause.contains("PostgreSQL"), "{cause}");
    }

    #[test]
    fn a_replica_that_takes_over_again_must_prove_itself_again() {
        let observer = Observer::default();
        observer.succeeded(&Audit::default(), 0);
        observer.stands_by();
        assert_eq!(cause_after(&observer, Duration::ZERO), None);
        observer.enter(Phase::Recover, None, None);
        assert!(cause_after(&observer, Duration::ZERO).unwrap().contains("recover"));
    }
}
