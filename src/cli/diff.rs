//! `strandline diff`.

use std::sync::Arc;

use serde_json::Value;

use super::Common;
use super::report::{self, counted, tally};
use crate::config::Config;
use crate::error::{Kind, Result};
use crate::inspect::diff::{self, Event, Report};
use crate::inspect::two_way::{self, RowWrite, Writes};

const EXAMPLES: &str = "\
Examples:
  strandline diff                        the next cycle's first events, and its counts
  strandline diff --limit 0              the counts alone
  strandline diff --json | jq .changes   whole rows, before and after

Exit status: 0 nothing to publish; 3 there are changes.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    /// The most events to show; all are counted
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: usize,
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    let config = common.load()?;
    if let Some(peer) = common.peer_config(&config) {
        return both_ways(common, [&config, &peer], options.limit);
    }
    let observer = Arc::default();
    let report = report::interruptibly(|| {
        let _bar = common.progress(&observer);
        diff::run(common.open_source(&config)?, &config, common.timeout, &observer, options.limit)
    })?;
    report::print(common, &report, text)?;
    if report.events == 0 { Ok(()) } else { Err(Kind::Differences.error("there are changes to publish")) }
}

fn both_ways(common: &Common, configs: [&Arc<Config>; 2], limit: usize) -> Result<()> {
    let observer = Arc::default();
    let partners = common.partners(configs[0], configs[1])?;
    let writes = report::interruptibly(|| {
        let _bar = common.progress(&observer);
        let sources = [common.open_source(configs[0])? as _, common.open_source(configs[1])? as _];
        two_way::preview(sources, configs, &partners, common.timeout, &observer, limit)
    })?;
    report::print(common, &writes, |writes| writes.iter().flat_map(writes_text).collect())?;
    let is_quiet = writes.iter().all(|side| side.total() == 0);
    if is_quiet { Ok(()) } else { Err(Kind::Differences.error("there are changes to exchange")) }
}

fn writes_text(writes: &Writes) -> Vec<String> {
    let Writes { side, creates, updates, deletes, conflicts, held, rows } = writes;
    let counts =
        tally(&[(*creates, "created"), (*updates, "updated"), (*deletes, "deleted"), (*conflicts, "in conflict")]);
    let heading =
        format!("the next cycle would write to the {side}: {}", if counts.is_empty() { "nothing" } else { &counts });
    let row = |RowWrite { table, key, op, conflict }: &RowWrite| {
        let conflict = conflict.as_ref().map(|(columns, winner)| format!("  the {winner} wins {}", columns.join(", ")));
        format!("  {} {table} {key}{}", op.unwrap_or('='), conflict.unwrap_or_default()).trim_end().to_owned()
    };
    [heading].into_iter().chain(rows.iter().map(row)).chain(held.iter().map(|cause| format!("held: {cause}"))).collect()
}

fn text(report: &Report) -> Vec<String> {
    let mut lines: Vec<_> = report.changes.iter().map(event).collect();
    let unshown = report.events - lines.len() as u64;
    lines.extend((unshown > 0 && !lines.is_empty()).then(|| format!("... and {unshown} more (see --limit)")));
    lines.push(match report.events {
        0 => "the next cycle would publish nothing".to_owned(),
        events => format!("the next cycle would publish {}", counted(events, "event")),
    });
    for table in &report.tables {
        let dead = (table.dead_rows as u64, "dead-lettered");
        let counts = tally(&[(table.creates, "created"), (table.updates, "updated"), (table.deletes, "deleted"), dead]);
        let counts = if table.due { counts } else { "not due (see `every`)".to_owned() };
        lines.extend((!counts.is_empty()).then(|| format!("  {}: {counts}", table.table)));
    }
    lines.extend(report.lagging.iter().map(|lag| format!("  {}: left out ({})", lag.table, lag.cause)));
    lines.extend(report.held.iter().map(|cause| format!("held: {cause}")));
    lines
}

/// An update shows only the columns that change.
fn event(Event { table, op, key, before, after }: &Event) -> String {
    let detail = match (op, before, after) {
        ('u', Some(before), Some(Value::Object(after))) => {
            let changed = after.iter().filter(|(column, value)| before[column] != **value);
            changed
                .map(|(column, value)| format!("{column}: {} -> {value}", before[column]))
                .collect::<Vec<_>>()
                .join(", ")
        }
        _ => after.as_ref().or(before.as_ref()).map(Value::to_string).unwrap_or_default(),
    };
    format!("{op} {table} {key}  {detail}").trim_end().to_owned()
}
