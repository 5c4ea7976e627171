//! The verdict on a replica. `/readyz`, `/status` and the gauges all show this one value, so they
//! cannot disagree.
//!
//! Invariant: a replica is ready only on evidence: its last cycle succeeded, or it stands by with
//! Kafka in reach. Slowness is no failure, and shows as lag. Silence becomes a failure, since every
//! wait for a server has a deadline.

use std::time::Instant;

use serde::Serialize;

use super::audit::Audit;
use super::lag::Lag;
use super::{Phase, Status};

/// What stays the same for the life of the process.
pub(crate) struct Process {
    connector: String,
    started_ms: i64,
    pub(super) service: Service,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Service {
    Run,
    Apply,
}

impl Process {
    pub(crate) fn starting(connector: &str, service: Service) -> Self {
        Self {
            connector: connector.to_owned(),
            started_ms: super::now() / 1000,
            service,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum ReplicaRole {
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
    pub(super) role: ReplicaRole,
    pub(super) ready: bool,
    /// Why the replica is not ready.
    pub(super) cause: Option<String>,
    error_kind: Option<&'static str>,
    phase: &'static str,
    table: Option<String>,
    rows: u64,
    expected_rows: Option<u64>,
    /// Only the active replica knows.
    pub(super) lag_seconds: Option<f64>,
    /// The other tables go on, so lagging tables do not make the replica unready.
    pub(super) lagging: Vec<Lag>,
    pub(super) mirror_bytes: u64,
    last_cycle: Option<Audit>,
}

impl Health {
    pub(super) fn of(replica: &Process, status: Status, rows: u64, now: Instant) -> Self {
        let cause = why_not_ready(&status);
        Self {
            connector: replica.connector.clone(),
            version: env!("CARGO_PKG_VERSION"),
            started_ms: replica.started_ms,
            role: match status.phase {
                Phase::Starting => ReplicaRole::Starting,
                Phase::Standby => ReplicaRole::Standby,
                _ => ReplicaRole::Active,
            },
            lagging: status.lagging(),
            ready: cause.is_none(),
            cause,
            error_kind: status.failure.map(|error| error.kind.name()),
            phase: status.phase.name(),
            table: status.table,
            rows,
            expected_rows: status.expected_rows,
            lag_seconds: status
                .current_as_of
                .map(|then| now.duration_since(then).as_millis() as f64 / 1000.0),
            mirror_bytes: status.mirror_bytes,
            last_cycle: status.last_cycle,
        }
    }
}

fn why_not_ready(status: &Status) -> Option<String> {
    if let Some(failure) = &status.failure {
        return Some(failure.message.clone());
    }
    if status.phase == Phase::Standby || status.last_cycle.is_some() || status.has_caught_up {
        return None;
    }
    let activity = status.activity();
    Some(format!(
        "no cycle has finished yet; the phase is \"{activity}\""
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::audit::TableAudit;
    use crate::observe::{Observer, now};

    fn health(observer: &Observer) -> Health {
        let replica = Process::starting("shop", Service::Run);
        Health::of(&replica, observer.status(), 0, Instant::now())
    }

    #[test]
    fn a_replica_that_takes_over_again_must_prove_itself_again() {
        let observer = Observer::default();
        observer.succeeded(&Audit::default(), 0);
        observer.stands_by();
        assert_eq!(health(&observer).cause, None);
        observer.enter(Phase::Recover, None, None);
        assert!(health(&observer).cause.unwrap().contains("recover"));
    }

    #[test]
    fn lag_includes_the_steps_that_follow_the_audit_record() {
        let observer = Observer::default();
        let audit = Audit {
            ts_ms: now() / 1000 - 3000,
            duration_ms: 2000,
            tables: vec![TableAudit::default()],
            ..Audit::default()
        };
        observer.succeeded(&audit, 0);
        assert!(health(&observer).lag_seconds >= Some(5.0));
    }
}
