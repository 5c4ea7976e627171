//! The Prometheus metrics. `docs/operations.md` lists them, and `deploy/` builds alerts on them.
//!
//! Invariant: a counter exists, at zero, before it first counts, or `increase()` would miss that
//! first step. A table's counters cannot: they appear with its first cycle, and the alerts allow
//! for that. Gauges are computed when they are asked for, so they stay true while the cycle's
//! thread is stuck.

use std::fmt;
use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::audit::Audit;
use super::health::{Health, ReplicaRole, Service};
use super::{Phase, now};
use crate::error::Kind;

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const CYCLE_BUCKETS: [f64; 12] = [
    0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 1800.0,
];

/// The kinds that `run` outlives. Any other ends the process, and its metrics with it.
const RETRIED: [Kind; 8] = [
    Kind::Database,
    Kind::Kafka,
    Kind::Registry,
    Kind::Conflict,
    Kind::Held,
    Kind::Fenced,
    Kind::Storage,
    Kind::Damaged,
];

type Labelled<M, const N: usize = 1> = Family<[(&'static str, String); N], M>;

pub(super) struct MetricCounters {
    cycles: Histogram,
    step_seconds: Labelled<Counter<f64>>,
    events: Labelled<Counter, 2>,
    rows_read: Labelled<Counter>,
    missed: Labelled<Counter>,
    dead_letters: Labelled<Counter>,
    conflicts: Labelled<Counter, 2>,
    errors: Labelled<Counter>,
    pub(super) applied_cycles: Counter,
    pub(super) parked_rows: Gauge,
}

impl Default for MetricCounters {
    fn default() -> Self {
        let counters = Self {
            cycles: Histogram::new(CYCLE_BUCKETS),
            step_seconds: Family::default(),
            events: Family::default(),
            rows_read: Family::default(),
            missed: Family::default(),
            dead_letters: Family::default(),
            conflicts: Family::default(),
            errors: Family::default(),
            applied_cycles: Counter::default(),
            parked_rows: Gauge::default(),
        };
        for step in Phase::STEPS {
            counters.spent(step, Duration::ZERO);
        }
        for kind in RETRIED {
            counters.failed(kind, 0);
        }
        counters
    }
}

impl MetricCounters {
    pub(super) fn spent(&self, step: Phase, time: Duration) {
        self.step_seconds
            .get_or_create(&[("step", step.name().to_owned())])
            .inc_by(time.as_secs_f64());
    }

    pub(super) fn failed(&self, kind: Kind, times: u64) {
        self.errors
            .get_or_create(&[("kind", kind.name().to_owned())])
            .inc_by(times);
    }

    pub(super) fn finished(&self, audit: &Audit, taken: Duration) {
        self.cycles.observe(taken.as_secs_f64());
        for table in &audit.tables {
            self.count_events(&table.table, [table.creates, table.updates, table.deletes]);
            let label = [("table", table.table.clone())];
            self.rows_read.get_or_create(&label).inc_by(table.rows_read);
            self.missed.get_or_create(&label).inc_by(table.missed);
            self.dead_letters
                .get_or_create(&label)
                .inc_by(table.bad_rows);
        }
    }

    pub(super) fn count_conflicts(&self, table: &str, kind: &str, count: u64) {
        let labels = [("table", table.to_owned()), ("kind", kind.to_owned())];
        self.conflicts.get_or_create(&labels).inc_by(count);
    }

    pub(super) fn count_events(&self, table: &str, counts: [u64; 3]) {
        for (operation, count) in ["create", "update", "delete"].into_iter().zip(counts) {
            let labels = [("table", table.into()), ("operation", operation.into())];
            self.events.get_or_create(&labels).inc_by(count);
        }
    }

    /// The page, in the OpenMetrics text format. The encoder escapes label values.
    pub(super) fn page(&self, health: &Health, service: Service) -> Result<String, fmt::Error> {
        let connector = ("connector".into(), health.connector.clone().into());
        // A prefix of its own, so that a subscriber is never taken for a replica of its connector.
        let prefix = match service {
            Service::Run => "strandline",
            Service::Apply => "strandline_apply",
        };
        let mut page = Registry::with_prefix_and_labels(prefix, [connector].into_iter());
        let build = Labelled::<Gauge>::default();
        build
            .get_or_create(&[("version", health.version.to_owned())])
            .set(1);

        page.register("build_info", "Always 1, with the version as a label", build);
        let help = "When the process started";
        page.register(
            "start_time_seconds",
            help,
            ConstGauge::new(health.started_ms / 1000),
        );
        page.register("ready", "1 while /readyz answers 200", flag(health.ready));
        if let Some(lag) = health.lag_seconds {
            let help = "Time since the last finished cycle began";
            page.register("lag_seconds", help, ConstGauge::new(lag));
        }
        page.register("events", "Events of finished cycles", self.events.clone());
        page.register("errors", "Failed attempts", self.errors.clone());
        match service {
            Service::Run => self.register_publishing(&mut page, health),
            Service::Apply => {
                let help = "Cycles that were committed";
                page.register("cycles", help, self.applied_cycles.clone());
                let help = "Rows that the target has refused, and that are set aside";
                page.register("parked_rows", help, self.parked_rows.clone());
            }
        }
        let mut text = String::new();
        encode(&mut text, &page).map(|()| text)
    }

    fn register_publishing(&self, page: &mut Registry, health: &Health) {
        let help = "1 on the replica that runs the cycles";
        page.register("active", help, flag(health.role == ReplicaRole::Active));
        let help = "How long a table has been held, paused, loading or waiting";
        page.register("table_lag_seconds", help, table_lags(health));
        let help = "The mirror's size on disk";
        page.register("mirror_bytes", help, ConstGauge::new(health.mirror_bytes));
        let help = "Finished cycles, idle ones too";
        page.register("cycle_duration_seconds", help, self.cycles.clone());
        let help = "Time spent in each step";
        page.register("step_seconds", help, self.step_seconds.clone());
        let help = "Rows that finished cycles fetched";
        page.register("rows_read", help, self.rows_read.clone());
        let help = "Changes that only the sweep found";
        page.register("missed_rows", help, self.missed.clone());
        let help = "Records on the conflict topic";
        page.register("conflicts", help, self.conflicts.clone());
        let help = "Rows reported on the dead-letter topic";
        page.register("dead_letter_rows", help, self.dead_letters.clone());
    }
}

fn flag(value: bool) -> ConstGauge<u64> {
    ConstGauge::new(value.into())
}

fn table_lags(health: &Health) -> Labelled<Gauge, 2> {
    let gauges = Labelled::<Gauge, 2>::default();
    for lag in &health.lagging {
        let reason = lag.reason.name().to_owned();
        let gauge = gauges.get_or_create(&[("table", lag.table.clone()), ("reason", reason)]);
        gauge.set((now() / 1000 - lag.since_ms).max(0) / 1000);
    }
    gauges
}
