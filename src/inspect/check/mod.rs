//! Everything that would stop or hamper a cycle, found without running one.
//!
//! Invariant: no problem hides another. A server that does not answer, a wrong query or a missing
//! privilege is noted, and the search goes on with whatever can still be known. Rows are read only
//! after the connector has failed.

mod bad_columns;
mod cost;
mod database;
mod kafka;
mod registry;
mod tables;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::diff;
use crate::config::Config;
use crate::cycle::planning::description::check_source;
use crate::cycle::schemas::hidden;
use crate::cycle::two_way::ledger::OpenPartner;
use crate::error::{Error, Kind, Result};
use crate::kafka::client::KafkaSettings;
use crate::observe::lag::{Lag, LagReason};
use crate::plan::Plan;
use crate::source::advice::Database;
pub(crate) use cost::{Cost, Reads};

#[derive(Debug, Default, Serialize)]
pub(crate) struct Report {
    pub(crate) ok: bool,
    pub(crate) servers: Vec<ServerStatus>,
    /// In publishing order.
    pub(crate) tables: Vec<PlannedTable>,
    pub(crate) topics: Vec<Topic>,
    pub(crate) acls: Vec<Acl>,
    /// Each problem stops the connector, or holds a table.
    pub(crate) problems: Vec<String>,
    pub(crate) warnings: Vec<String>,
    pub(crate) notes: Vec<String>,
    /// Some problem lies in the configuration.
    #[serde(skip)]
    pub(crate) is_misconfigured: bool,
    /// What the audit topic says of the connector's last attempt.
    #[serde(skip)]
    last_failure: Option<String>,
    /// The topics that another program has filled. Advice about them would do that program harm.
    #[serde(skip)]
    foreign_topics: BTreeSet<String>,
    /// By the table's label, until the tables are listed.
    #[serde(skip)]
    costs: BTreeMap<String, Cost>,
}

#[derive(Debug, Serialize)]
pub(crate) struct ServerStatus {
    pub(crate) server: &'static str,
    pub(crate) address: String,
    pub(crate) answers: bool,
}

#[derive(Debug, Serialize)]
pub(crate) struct PlannedTable {
    pub(crate) table: String,
    pub(crate) method: &'static str,
    /// Empty for whole rows.
    pub(crate) key: Vec<String>,
    pub(crate) topic: String,
    /// The tables that this one refers to.
    pub(crate) after: Vec<String>,
    /// What an ordinary cycle reads of it.
    pub(crate) cost: Option<Cost>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Topic {
    pub(crate) topic: String,
    /// `None` if Kafka did not say.
    pub(crate) exists: Option<bool>,
    /// What the topic would be created with.
    pub(crate) partitions: i32,
    pub(crate) settings: BTreeMap<&'static str, String>,
}

/// What the connector's principal needs, in the words of `kafka-acls`.
#[derive(Debug, Serialize)]
pub(crate) struct Acl {
    pub(crate) resource: &'static str,
    pub(crate) name: String,
    pub(crate) pattern: &'static str,
    pub(crate) operations: Vec<&'static str>,
}

/// Opens the source, anew at each call.
pub(crate) type Open<'a> = &'a dyn Fn() -> Result<Box<dyn Database>>;

/// A two-way connector's second database, and the ways to write to both.
pub(crate) struct PeerAccess {
    pub(crate) database: Box<dyn Database>,
    pub(crate) config: Arc<Config>,
    pub(crate) partners: [OpenPartner; 2],
}

pub(crate) fn run(
    open: Open,
    peer: Option<PeerAccess>,
    config: &Arc<Config>,
    timeout: Duration,
) -> Report {
    let mut report = Report::default();
    let kafka = KafkaSettings::new(config, timeout);
    let plan = database::check(open(), config, &mut report).unwrap_or_default();
    report.tables = tables::in_publishing_order(&plan, &report.costs);
    if let Some(peer) = peer {
        check_peer(peer, &plan, &mut report);
    }
    let checkpoint = kafka::check(&kafka, &plan, &mut report).unwrap_or_default();
    registry::check(&kafka, &plan, &checkpoint, &mut report);
    for table in &plan.tables {
        report.or_note(hidden::check(config, &checkpoint, table));
    }
    if checkpoint.head.sequence > 0 && report.problems.is_empty() {
        let checked = open().and_then(|mut it| check_source(&mut *it, config, &checkpoint));
        report.or_note_unless_busy(checked);
    }
    let is_held = |lag: &Lag| lag.reason == LagReason::Held;
    let has_failed = report.last_failure.is_some() || checkpoint.lagging.values().any(is_held);
    if has_failed && report.problems.is_empty() {
        try_next_cycle(open, config, timeout, &mut report);
    }
    if has_failed && !report.problems.is_empty() && !plan.tables.is_empty() {
        match open().and_then(|mut source| bad_columns::find(source.as_mut(), config)) {
            Ok(problems) => report.add_problems(problems),
            Err(error) => report.warn(format!("not every row was checked: {error}")),
        }
    }
    checkpoint.lagging.values().for_each(|lag| report.warn(lag));
    report.ok = report.problems.is_empty();
    report
}

/// The problems of a two-way connector's databases. Kafka and the registry are not asked.
pub(crate) fn problems_of_both(
    source: Result<Box<dyn Database>>,
    peer: PeerAccess,
    config: &Arc<Config>,
) -> Vec<String> {
    let mut report = Report::default();
    let plan = database::check(source, config, &mut report).unwrap_or_default();
    check_peer(peer, &plan, &mut report);
    report.problems
}

fn check_peer(peer: PeerAccess, plan: &Plan, report: &mut Report) {
    let mut own = Report::default();
    let own_plan = database::check(Ok(peer.database), &peer.config, &mut own);
    let on_the_peer = |line: &String| format!("the peer: {line}");
    report.servers.extend(own.servers);
    report.problems.extend(own.problems.iter().map(on_the_peer));
    report.warnings.extend(own.warnings.iter().map(on_the_peer));
    report.is_misconfigured |= own.is_misconfigured;
    if let Some(own_plan) = own_plan
        && report.servers.iter().all(|server| server.answers)
    {
        let compared = super::two_way::compare([plan, &own_plan], &peer.partners);
        let problems = report.or_note(compared).unwrap_or_default();
        report.add_problems(problems);
    }
}

/// The last failure may lie in the rows, and only a read tells whether it is still there.
fn try_next_cycle(open: Open, config: &Arc<Config>, timeout: Duration, report: &mut Report) {
    tracing::info!("the connector has failed or holds a table, so the rows are read too");
    let changes = open().and_then(|source| diff::run(source, config, timeout, &Arc::default(), 0));
    let Some(changes) = report.or_note(changes) else {
        return;
    };
    match (changes.held, report.last_failure.clone()) {
        (Some(cause), _) => report.problem(Kind::Held.error(cause)),
        (None, Some(failure)) => report.warnings.push(format!(
            "the connector's last attempt failed, for a cause that does not show now; see that \
             it runs again: {failure}"
        )),
        (None, None) => {}
    }
}

impl Report {
    fn warn(&mut self, warning: impl ToString) {
        self.warnings.push(warning.to_string());
    }

    fn problem(&mut self, error: Error) {
        self.is_misconfigured |= error.kind == Kind::Config;
        if !self.problems.contains(&error.message) {
            self.problems.push(error.message);
        }
    }

    fn add_problems(&mut self, errors: Vec<Error>) {
        errors.into_iter().for_each(|error| self.problem(error));
    }

    /// Notes a failure, and goes on without the value.
    fn or_note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.problem(error)).ok()
    }

    /// As [`Self::or_note`], but meeting the application's locks is no problem.
    fn or_note_unless_busy<T>(&mut self, outcome: Result<T>) -> Option<T> {
        match outcome {
            Err(error) if error.kind.is_contention() => self.warn(format!("not checked: {error}")),
            outcome => return self.or_note(outcome),
        }
        None
    }

    /// As [`Self::or_note`], for the first request to a server.
    fn greeted<T>(&mut self, server: &'static str, address: &str, outcome: Result<T>) -> Option<T> {
        self.servers.push(ServerStatus {
            server,
            address: address.to_string(),
            answers: outcome.is_ok(),
        });
        self.or_note(outcome)
    }
}
