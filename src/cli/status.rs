//! `strandline status`.

use std::time::Duration;

use indicatif::HumanDuration;

use super::Common;
use super::report::{self, columns, counted};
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
    let report = status::run(&common.load_for_subscriber()?, common.timeout, options.cycles, options.max_lag)?;
    report::print(common, &report, text)?;
    if options.check && !report.problems.is_empty() {
        return Err(Kind::Fatal.error(report.problems.join("\n")).about(&report.connector));
    }
    Ok(())
}

fn text(report: &Report) -> Vec<String> {
    let replicas = match report.replicas {
        None => "no ACL lets us see whether it is running".to_owned(),
        Some(0) => "no replica is running".to_owned(),
        Some(count) => format!("{} running", counted(count as u64, "replica")),
    };
    let mut lines = vec![format!("{}: {replicas}", report.connector)];
    lines.push(match report.checkpoint_ms {
        None => "  it has published nothing yet".to_owned(),
        saved => format!("  checkpoint: {}, cycle {}, event {}", time(saved), report.cycle, report.lsn),
    });
    lines.extend(
        report.lag_ms.map(|lag| format!("  lag: at most {}", HumanDuration(Duration::from_millis(lag.unsigned_abs())))),
    );
    lines.extend(report.open_cycle.iter().map(|id| format!("  cycle {id} is published in part")));
    lines.extend(report.heartbeat.iter().map(|beat| {
        let doing = beat.phase.iter().chain(&beat.table).cloned().collect::<Vec<_>>().join(" ");
        format!("  heartbeat: {}, {doing}", time(Some(beat.ts_ms)))
    }));
    lines.extend(report.requests.iter().filter_map(pending));
    lines.extend(report.problems.iter().map(|problem| format!("  problem: {problem}")));
    lines.extend(report.tables.iter().filter_map(|table| Some(format!("  {}: {}", table.table, table.fate.as_ref()?))));
    lines.extend(report.warnings.iter().map(|warning| format!("  warning: {warning}")));
    if !report.tables.is_empty() {
        let tables = report.tables.iter().map(|table| {
            let dead =
                if table.dead_rows > 0 { format!(" and {} dead-lettered", table.dead_rows) } else { String::new() };
            let [read, swept, mark] = [table.read_ms, table.swept_ms, table.high_water_ms].map(time);
            [table.table.clone(), format!("{}{dead}", table.rows), read, swept, mark]
        });
        lines.push("\nTables".to_owned());
        lines.extend(columns(["table", "rows", "read", "swept", "high-water mark"], tables));
    }
    if !report.cycles.is_empty() {
        lines.push("\nRecent cycles".to_owned());
        lines.extend(columns(["time", "cycle", "outcome"], report.cycles.iter().map(cycle)));
    }
    lines
}

fn cycle(audit: &Audit) -> [String; 3] {
    let outcome = match &audit.error {
        Some(error) => format!("failed: {error}"),
        None => format!("{} in {} ms", counted(audit.events, "event"), audit.duration_ms),
    };
    [time(Some(audit.ts_ms)), audit.cycle.clone().unwrap_or_else(|| "-".to_owned()), outcome]
}

fn time(millis: Option<i64>) -> String {
    let time = millis.and_then(|millis| jiff::Timestamp::from_second(millis / 1000).ok());
    time.map_or_else(|| "-".to_owned(), |time| time.to_string())
}

fn pending(request: &Request) -> Option<String> {
    Some(match request {
        Request::Resync(table) => format!("  pending: resync {table}"),
        Request::Repeat { table, rows } => format!("  pending: resync {table}, {}", counted(rows.len() as u64, "row")),
        Request::AllowDeletes(table) => format!("  pending: allow-deletes {table}"),
        Request::Retire(table) => format!("  pending: retire {table}"),
        Request::Pause(table) => format!("  until resumed: pause {table}"),
        Request::Trust(side) => format!("  pending: trust {side}"),
        Request::AcceptSchema { .. } => return None,
    })
}
