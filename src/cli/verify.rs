//! `strandline verify`.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::json;

use super::choice::ChoiceOptions;
use super::report::{counted, tally};
use super::sinks::http::{CallOptions, NEED, refuse};
use super::target::Destination;
use super::{Common, TargetPassword};
use crate::config::{Config, Side, TablePattern};
use crate::db;
use crate::error::{Kind, Result};
use crate::inspect::verify::{self, Difference, KeyReport, Report, TableReport};
use crate::target::Settings;

const EXAMPLES: &str = "\
Examples:
  strandline verify                    compare every table with its topic
  strandline verify --table orders     only this one
  strandline verify --wait 10m         on a busy source, when a scheduler runs the cycles
  strandline verify --target postgres://reader@replica/shop    compare a replica with the topics
  strandline verify --target https://api.example.com/v1        read each row back by its route's `get`

A target remembers the choice of tables and names that `apply` last wrote it with.
Exit status: 0 they match; 3 they differ.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    #[command(flatten)]
    choice: ChoiceOptions,
    /// The most keys to name for each table; all are counted
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,
    /// How long to wait for a later cycle, to tell wrong keys from those in flight [default: a
    /// cycle's time and --timeout]
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    wait: Option<Duration>,
    /// Compare this database or HTTP API with the topics, instead of the topics with the source
    #[arg(long, value_name = "URL")]
    target: Option<String>,
    #[command(flatten)]
    password: TargetPassword,
    /// The target is a history: compare the current versions in <table>_history
    #[arg(long, requires = "target")]
    history: bool,
    #[command(flatten)]
    calls: CallOptions,
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    if let Some(url) = &options.target {
        let report = options.compare_target(common, url)?;
        let verb = if report.ok { "matches" } else { "differs from" };
        let verdict = format!("the target {verb} the topics");
        return conclude(common, &report, &[(&report, verdict)]);
    }
    let verdict = |report: &Report, side: Side| {
        let verb = if report.ok { "match" } else { "differ from" };
        format!("the topics {verb} the {side}")
    };
    let config = common.load_agreed()?;
    let source = &options.compare_source(common, &config)?;
    let mut verdicts = vec![(source, verdict(source, Side::Source))];
    let Some(config) = common.peer_config(&config) else {
        return conclude(common, source, &verdicts);
    };
    let peer = &options.compare_source(common, &config)?;
    verdicts.push((peer, verdict(peer, Side::Peer)));
    conclude(common, &json!({"source": source, "peer": peer}), &verdicts)
}

impl Options {
    fn for_tables<'a>(&self, tables: &'a [TablePattern]) -> verify::Options<'a> {
        verify::Options {
            tables,
            limit: self.limit,
            wait: self.wait,
        }
    }

    fn compare_source(&self, common: &Common, config: &Arc<Config>) -> Result<Report> {
        let tables = config.patterns(&self.choice.table);
        let options = self.for_tables(&tables);
        let source = common.open_source(config)?;
        common.watch(|observer| verify::run(source, config, common.timeout, observer, &options))
    }

    fn compare_target(&self, common: &Common, url: &str) -> Result<Report> {
        let config = common.load_for_subscriber()?;
        let tables = config.patterns(&self.choice.table);
        let options = self.for_tables(&tables);
        let timeout = common.timeout;
        if Destination::of(url) == Destination::Http {
            refuse(
                self.history.then_some("--history"),
                "a database as --target",
            )?;
            let destination = self.calls.destination(&config, url, timeout)?;
            let destination = destination.signed_in(self.password.source())?;
            let choice = self.choice.choice()?;
            return common.watch(|observer| {
                verify::application::run(destination, &choice, observer, &options)
            });
        }
        refuse(self.calls.given(), NEED)?;
        common.watch(|observer| {
            let settings = Settings {
                connector: config.name.clone(),
                history: self.history,
                as_replica: false,
            };
            let open = db::target_opener(url, self.password.source().as_ref(), settings, timeout)?;
            let mut target = open()?;
            let choice = self.choice.choice()?;
            verify::target::run(&config, &mut *target, &choice, timeout, observer, &options)
        })
    }
}

/// Prints the reports, each with its verdict, and fails if any has differences.
fn conclude(common: &Common, json: &impl Serialize, reports: &[(&Report, String)]) -> Result<()> {
    let lines = reports.iter().flat_map(|(it, verdict)| text(it, verdict));
    common.print(json, lines.collect::<Vec<_>>().join("\n"))?;
    if reports.iter().all(|(report, _)| report.ok) {
        return Ok(());
    }
    Err(Kind::Differences.error("there are differences"))
}

fn text(report: &Report, verdict: &str) -> Vec<String> {
    let mut lines: Vec<_> = report.tables.iter().flat_map(table).collect();
    for topic in &report.topics {
        lines.extend(topic.problems.iter().cloned());
        lines.extend(topic.keys.iter().map(|key| format!("  foreign {key}")));
        lines.extend(unshown(topic.foreign, topic.keys.len()));
    }
    if report.ok {
        let rows = counted(report.tables.iter().map(|table| table.rows).sum(), "row");
        let tables = counted(report.tables.len() as u64, "table");
        lines.push(format!("{verdict}: {rows} in {tables}"));
    } else {
        lines.push(verdict.to_owned());
    }
    lines.extend(report.advice.iter().map(|advice| format!("  {advice}")));
    lines
}

fn table(table: &TableReport) -> Vec<String> {
    let counts = tally(&[
        (table.missing, "missing"),
        (table.extra, "extra"),
        (table.differing, "differing"),
        (table.foreign, "foreign"),
        (table.in_flight, "in flight"),
        (table.dead_rows as u64, "dead-lettered"),
    ]);
    let counts = if counts.is_empty() {
        "all match"
    } else {
        &counts
    };
    let rows = counted(table.rows, "row");
    let mut lines = vec![format!("{}: {rows}, {counts}", table.table)];
    lines.extend(table.keys.iter().map(key));
    lines.extend(unshown(table.differences(), table.keys.len()));
    lines
}

fn key(report: &KeyReport) -> String {
    let KeyReport { key, columns, .. } = report;
    match report.difference {
        Difference::Missing => format!("  missing {key}"),
        Difference::Extra => format!("  extra {key}"),
        Difference::Differing if columns.is_empty() => format!("  differing {key}"),
        Difference::Differing => format!("  differing {key} in {}", columns.join(", ")),
        Difference::Foreign => format!("  foreign {key}"),
    }
}

fn unshown(count: u64, shown: usize) -> Option<String> {
    (count > shown as u64).then(|| format!("  ... and {} more (see --limit)", count - shown as u64))
}
