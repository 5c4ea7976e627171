//! `strandline conflicts`.

use serde_json::{Map, Value};

use super::Common;
use super::report::{columns, counted, time};
use crate::config::Side;
use crate::cycle::two_way::conflict::Conflict;
use crate::error::Result;
use crate::inspect::conflicts::{self, Report};

const EXAMPLES: &str = "\
Examples:
  strandline conflicts                     the rows that wait, and the last edits that were lost
  strandline conflicts --json | jq .lost   every version of those rows";

const LONGEST_VALUES: usize = 200;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    /// How many of the last lost edits to show
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    let config = common.load_for_subscriber()?;
    let report = conflicts::run(&config, common.timeout, options.limit)?;
    common.print(&report, text(&report))
}

fn text(report: &Report) -> String {
    let mut lines = vec![format!("{} waiting", counted(report.waiting_rows, "row"))];
    if !report.waiting.is_empty() {
        let rows = report.waiting.iter();
        let rows = rows.map(|it| [it.table.clone(), it.key.clone(), it.cause.clone()]);
        lines.extend(columns(["table", "key", "cause and remedy"], rows));
    }
    lines.push(format!("\n{} lost", counted(report.lost_edits, "edit")));
    if !report.lost.is_empty() {
        let row = |it: &Conflict| {
            let when = time(Some(it.ts_ms));
            [when, it.table.clone(), it.key.clone(), loss(it)]
        };
        let header = ["time", "table", "key", "what was lost"];
        lines.extend(columns(header, report.lost.iter().map(row)));
        lines.push("\nTo restore an edit, make it again on either side.".to_owned());
    }
    lines.join("\n")
}

fn loss(conflict: &Conflict) -> String {
    let (loser, version) = match conflict.winner.as_deref() {
        Some("source") => (Side::Peer, &conflict.peer),
        _ => (Side::Source, &conflict.source),
    };
    let Some(version) = version else {
        let what = match (conflict.kind.as_str(), &conflict.cause) {
            ("delete", _) | (_, None) => "delete",
            _ => "edit, which was too large to record",
        };
        return format!("the {loser}'s {what}");
    };
    let mut values: Map<String, Value> = serde_json::from_str(version).unwrap_or_default();
    if conflict.columns.iter().any(|it| values.contains_key(it)) {
        values.retain(|column, _| conflict.columns.contains(column));
    }
    let values = Value::Object(values).to_string();
    match values.char_indices().nth(LONGEST_VALUES) {
        Some((end, _)) => format!("the {loser}'s {}…", &values[..end]),
        None => format!("the {loser}'s {values}"),
    }
}
