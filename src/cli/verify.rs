//! `strandline verify`.

use std::sync::Arc;
use std::time::Duration;

use super::choice::ChoiceOptions;
use super::report::{self, counted, tally};
use super::{Common, TargetPassword};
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

A target remembers the --table, --schema and --soft-delete that `apply` last wrote it with.
Exit status: 0 they match; 3 they differ.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    #[command(flatten)]
    choice: ChoiceOptions,
    /// The most keys to name for each table; all are counted
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,
    /// How long to wait for a later cycle, to tell wrong keys from those in flight [default: a cycle's time and --timeout]
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    wait: Option<Duration>,
    /// Compare this database with the topics, instead of the topics with the source
    #[arg(long, value_name = "URL")]
    target: Option<String>,
    #[command(flatten)]
    password: TargetPassword,
    /// The target is a history: compare the current versions in <table>_history
    #[arg(long, requires = "target")]
    history: bool,
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    let config = if options.target.is_some() { common.load_for_subscriber() } else { common.load() }?;
    let observer = Arc::default();
    let Options { choice, limit, wait, target, password, history } = options;
    let tables = config.patterns(&choice.table);
    let options = verify::Options { tables: &tables, limit: *limit, wait: *wait };
    let report = report::interruptibly(|| {
        let _bar = common.progress(&observer);
        let Some(url) = target else {
            return verify::run(common.open_source(&config)?, &config, common.timeout, &observer, &options);
        };
        let settings = Settings { connector: config.name.clone(), history: *history, as_replica: false };
        let mut target = db::target_opener(url, password.source().as_ref(), settings, common.timeout)?()?;
        verify::target::run(&config, target.as_mut(), &choice.choice()?, common.timeout, &observer, &options)
    })?;
    if let Some(peer) = common.peer_config(&config).filter(|_| target.is_none()) {
        let tables = peer.patterns(&choice.table);
        let options = verify::Options { tables: &tables, ..options };
        let verify = || verify::run(common.open_source(&peer)?, &peer, common.timeout, &observer, &options);
        return both_sides(common, Sides { source: report, peer: report::interruptibly(verify)? });
    }
    let (matches, differs) = match target {
        None => ("the topics match the source", "the topics differ from the source"),
        Some(_) => ("the target matches the topics", "the target differs from the topics"),
    };
    let outcome = if report.ok { matches } else { differs };
    report::print(common, &report, |report| text(report, outcome))?;
    if report.ok { Ok(()) } else { Err(Kind::Differences.error(outcome)) }
}

#[derive(serde::Serialize)]
struct Sides {
    source: Report,
    peer: Report,
}

fn both_sides(common: &Common, sides: Sides) -> Result<()> {
    let outcome = |side: &str, report: &Report| {
        format!("the topics {} the {side}", if report.ok { "match" } else { "differ from" })
    };
    let [source, peer] = [outcome("source", &sides.source), outcome("peer", &sides.peer)];
    report::print(common, &sides, |sides| [text(&sides.source, &source), text(&sides.peer, &peer)].concat())?;
    if sides.source.ok && sides.peer.ok {
        Ok(())
    } else {
        Err(Kind::Differences.error(format!("{source}, and {peer}")))
    }
}

fn text(report: &Report, outcome: &str) -> Vec<String> {
    let mut lines: Vec<_> = report.tables.iter().flat_map(table).collect();
    for topic in &report.topics {
        lines.extend(topic.problems.iter().cloned());
        lines.extend(topic.keys.iter().map(|key| format!("  foreign {key}")));
        lines.extend(unshown(topic.foreign, topic.keys.len()));
    }
    let rows = counted(report.tables.iter().map(|table| table.rows).sum(), "row");
    lines.push(match report.ok {
        true => format!("{outcome}: {rows} in {}", counted(report.tables.len() as u64, "table")),
        false => outcome.to_owned(),
    });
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
    let counts = if counts.is_empty() { "all match" } else { &counts };
    let heading = format!("{}: {}, {counts}", table.table, counted(table.rows, "row"));
    std::iter::once(heading)
        .chain(table.keys.iter().map(key))
        .chain(unshown(table.differences(), table.keys.len()))
        .collect()
}

fn key(KeyReport { difference, key, columns }: &KeyReport) -> String {
    match difference {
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
