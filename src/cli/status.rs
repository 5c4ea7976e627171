//! `strandline status`.

use std::time::Duration;

use indicatif::HumanDuration;

use super::Common;
use super::report::{columns, counted, time};
use crate::checkpoint::Request;
use crate::error::{Kind, Result};
use crate::inspect::status::{self, Report};
use crate::observe::audit::Audit;

const EXAMPLES: &str = "\
Examples:
  strandline status                       marks, lag and the last cycles
  strandline status --cycles 50           look further back
  strandline status --json | jq .lag_ms   for a script
  strandline status --check               status 1 if it is stopped, held or lagging";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    /// How many cycles with events or an error to show
    #[arg(long, value_name = "N", default_value_t = 10)]
    cycles: usize,
    /// Exit with status 1 if the connector is stopped, a table lags, or the last cycle is too old
    #[arg(long)]
    check: bool,
    /// The longest lag that is no problem [default: 5m more than `interval`]
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    max_lag: Option<Duration>,
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    let config = common.load_for_subscriber()?;
    let report = status::run(&config, common.timeout, options.cycles, options.max_lag)?;
    common.print(&report, text(&report))?;
    if options.check && !report.problems.is_empty() {
        let problems = report.problems.join("\n");
        return Err(Kind::Fatal.error(problems).about(&report.connector));
    }
    Ok(())
}

fn text(report: &Report) -> String {
    let replicas = match report.replicas {
        None => "no ACL lets us see whether it is running".to_owned(),
        Some(0) => "no replica is running".to_owned(),
        Some(count) => format!("{} running", counted(count as u64, "replica")),
    };
    let mut lines = vec![format!("{}: {replicas}", report.connector)];
    lines.extend(facts(report).iter().map(|fact| format!("  {fact}")));
    if !report.tables.is_empty() {
        let tables = report.tables.iter().map(|table| {
            let rows = match table.dead_rows {
                0 => table.rows.to_string(),
                dead => format!("{} and {dead} dead-lettered", table.rows),
            };
            let [read, swept, mark] =
                [table.read_ms, table.swept_ms, table.high_water_ms].map(time);
            [table.table.clone(), rows, read, swept, mark]
        });
        let header = ["table", "rows", "read", "swept", "high-water mark"];
        lines.push("\nTables".to_owned());
        lines.extend(columns(header, tables));
    }
    if !report.cycles.is_empty() {
        let cycles = report.cycles.iter().map(cycle);
        lines.push("\nRecent cycles".to_owned());
        lines.extend(columns(["time", "cycle", "outcome"], cycles));
    }
    lines.join("\n")
}

fn facts(report: &Report) -> Vec<String> {
    let Report { cycle, lsn, .. } = report;
    let mut facts = vec![match report.checkpoint_ms {
        None => "it has published nothing yet".to_owned(),
        saved => format!("checkpoint: {}, cycle {cycle}, event {lsn}", time(saved)),
    }];
    if let Some(lag) = report.lag_ms {
        let lag = Duration::from_millis(lag.unsigned_abs());
        facts.push(format!("lag: at most {}", HumanDuration(lag)));
    }
    if let Some(id) = &report.open_cycle {
        facts.push(format!("cycle {id} is published in part"));
    }
    if let Some(beat) = &report.heartbeat {
        let doing = Vec::from_iter(beat.phase.iter().chain(&beat.table).cloned()).join(" ");
        facts.push(format!("heartbeat: {}, {doing}", time(Some(beat.ts_ms))));
    }
    facts.extend(report.requests.iter().filter_map(pending));
    facts.extend(report.problems.iter().map(|it| format!("problem: {it}")));
    for table in &report.tables {
        facts.extend(table.fate.iter().map(|it| format!("{}: {it}", table.table)));
    }
    facts.extend(report.warnings.iter().map(|it| format!("warning: {it}")));
    facts
}

fn cycle(audit: &Audit) -> [String; 3] {
    let outcome = match &audit.error {
        Some(error) => format!("failed: {error}"),
        None => format!(
            "{} in {} ms",
            counted(audit.events, "event"),
            audit.duration_ms
        ),
    };
    let id = audit.cycle.as_deref().unwrap_or("-");
    [time(Some(audit.ts_ms)), id.to_owned(), outcome]
}

fn pending(request: &Request) -> Option<String> {
    Some(match request {
        Request::Resync(table) => format!("pending: resync {table}"),
        Request::Repeat { table, rows } => format!(
            "pending: resync {table}, {}",
            counted(rows.len() as u64, "row")
        ),
        Request::AllowDeletes(table) => format!("pending: allow-deletes {table}"),
        Request::Retire(table) => format!("pending: retire {table}"),
        Request::Pause(table) => format!("until resumed: pause {table}"),
        Request::Trust(side) => format!("pending: trust {side}"),
        Request::TrustTable { side, table, .. } => format!("pending: trust {side} --table {table}"),
        Request::AcceptSchema { .. } => return None,
    })
}
