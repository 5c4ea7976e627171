//! `strandline diff`.

use std::sync::Arc;

use serde_json::Value;

use super::Common;
use super::report::{counted, tally};
use crate::config::Config;
use crate::error::{Kind, Result};
use crate::inspect::diff::{self, Event, Report};
use crate::inspect::two_way::{self, Writes};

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

pub(super) fn run(common: &Common, &Options { limit }: &Options) -> Result<()> {
    let config = common.load_agreed()?;
    if let Some(peer) = common.peer_config(&config) {
        return both_ways(common, [&config, &peer], limit);
    }
    let source = common.open_source(&config)?;
    let report = common.watch(|it| diff::run(source, &config, common.timeout, it, limit))?;
    common.print(&report, text(&report))?;
    if report.events > 0 {
        return Err(Kind::Differences.error("there are changes to publish"));
    }
    Ok(())
}

fn both_ways(common: &Common, configs: [&Arc<Config>; 2], limit: usize) -> Result<()> {
    let partners = common.partners(configs[0], configs[1])?;
    let sides = common.watch(|observer| {
        let [source, peer] = configs.map(|config| common.open_source(config));
        let sources = [source? as _, peer? as _];
        two_way::preview(sources, configs, &partners, common.timeout, observer, limit)
    })?;
    let lines: Vec<_> = sides.iter().flat_map(writes_text).collect();
    common.print(&sides, lines.join("\n"))?;
    if sides.iter().any(|side| side.total() + side.conflicts > 0) {
        return Err(Kind::Differences.error("there are changes to exchange"));
    }
    Ok(())
}

fn writes_text(writes: &Writes) -> Vec<String> {
    let counts = tally(&[
        (writes.creates, "created"),
        (writes.updates, "updated"),
        (writes.deletes, "deleted"),
        (writes.conflicts, "in conflict"),
    ]);
    let counts = if counts.is_empty() {
        "nothing"
    } else {
        &counts
    };
    let side = writes.side;
    let mut lines = vec![format!(
        "the next cycle would write to the {side}: {counts}"
    )];
    for row in &writes.rows {
        let mut line = format!("  {} {} {}", row.op.unwrap_or('='), row.table, row.key);
        if let Some((columns, winner)) = &row.conflict {
            line += &format!("  the {winner} wins {}", columns.join(", "));
        }
        lines.push(line.trim_end().to_owned());
    }
    lines.extend(writes.held.iter().map(|cause| format!("held: {cause}")));
    lines
}

fn text(report: &Report) -> String {
    let mut lines: Vec<_> = report.changes.iter().map(event).collect();
    let unshown = report.events - lines.len() as u64;
    if unshown > 0 && !lines.is_empty() {
        lines.push(format!("... and {unshown} more (see --limit)"));
    }
    lines.push(match report.events {
        0 => "the next cycle would publish nothing".to_owned(),
        events => format!("the next cycle would publish {}", counted(events, "event")),
    });
    for table in &report.tables {
        let counts = tally(&[
            (table.creates, "created"),
            (table.updates, "updated"),
            (table.deletes, "deleted"),
            (table.dead_rows as u64, "dead-lettered"),
        ]);
        if !table.due {
            lines.push(format!("  {}: not due (see `every`)", table.table));
        } else if !counts.is_empty() {
            lines.push(format!("  {}: {counts}", table.table));
        }
    }
    for lag in &report.lagging {
        lines.push(format!("  {}: left out ({})", lag.table, lag.cause));
    }
    lines.extend(report.held.iter().map(|cause| format!("held: {cause}")));
    lines.join("\n")
}

/// An update shows only the columns that change.
fn event(event: &Event) -> String {
    let before = event.before.as_ref();
    let after = event.after.as_ref();
    let detail = if let ('u', Some(before), Some(Value::Object(after))) = (event.op, before, after)
    {
        let changed = after.iter().filter(|(name, value)| before[name] != **value);
        let changes = changed.map(|(name, value)| format!("{name}: {} -> {value}", before[name]));
        changes.collect::<Vec<_>>().join(", ")
    } else {
        after.or(before).map(Value::to_string).unwrap_or_default()
    };
    let line = format!("{} {} {}  {detail}", event.op, event.table, event.key);
    line.trim_end().to_owned()
}
