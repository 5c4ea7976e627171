//! `strandline check`.

use super::Common;
use super::report::{columns, counted, tally};
use crate::config::Config;
use crate::error::{Kind, Result};
use crate::inspect::check::{self, Acl, Cost, PlannedTable, Reads, Report};

pub(super) const EXAMPLES: &str = "\
Examples:
  strandline check                     the plan, and every problem with its fix
  strandline check --timeout 5s        give a silent server less time
  strandline check --json | jq .acls   the ACLs to ask for

Exit status: 0 the connector can run, warnings or not; 2 the configuration does not fit; \
1 any other problem.";

pub(super) fn run(common: &Common) -> Result<()> {
    // A side that cannot be asked is in the report.
    let config = common.load_agreed().or_else(|_| common.load())?;
    let peer = peer_access(common, &config)?;
    let open = || common.open_source(&config);
    let report = common.watch(|_| Ok(check::run(&open, peer, &config, common.timeout)))?;
    common.print(&report, text(&report))?;
    if report.ok {
        return Ok(());
    }
    let kind = if report.is_misconfigured {
        Kind::Config
    } else {
        Kind::Fatal
    };
    let problems = counted(report.problems.len() as u64, "problem");
    Err(kind.error(format!(
        "{problems} would stop the connector, or hold a table"
    )))
}

pub(super) fn peer_access(common: &Common, config: &Config) -> Result<Option<check::PeerAccess>> {
    let Some(peer_config) = common.peer_config(config) else {
        return Ok(None);
    };
    Ok(Some(check::PeerAccess {
        partners: common.partners(config, &peer_config)?,
        database: common.open_source(&peer_config)?,
        config: peer_config,
    }))
}

fn text(report: &Report) -> String {
    let mut parts = Vec::new();
    let mut section = |title: &str, lines: Vec<String>| {
        if !lines.is_empty() {
            parts.push(format!("{title}\n{}\n", lines.join("\n")));
        }
    };
    let servers = report.servers.iter().map(|server| {
        let answers = if server.answers { "yes" } else { "NO" };
        [server.server, &server.address, answers].map(str::to_owned)
    });
    section(
        "Servers",
        columns(["server", "address", "answers"], servers),
    );
    if !report.tables.is_empty() {
        let header = ["table", "method", "key", "topic", "after"];
        let tables = report.tables.iter().map(planned);
        section("Plan, in publishing order", columns(header, tables));
        let costs = report.tables.iter().filter_map(|table| {
            let cost = table.cost.as_ref()?;
            Some([table.table.clone(), describe(cost)])
        });
        section("Cost of a cycle", columns(["table", "reads"], costs));
    }
    let presences = || report.topics.iter().map(|topic| topic.exists);
    let count = |exists| presences().filter(|it| *it == exists).count() as u64;
    let topics = tally(&[
        (count(Some(true)), "present"),
        (count(Some(false)), "to be created"),
        (count(None), "unknown"),
    ]);
    section("Topics", vec![format!("  {topics}")]);
    let title = "ACLs, if the cluster uses them (kafka-acls --add --allow-principal ...)";
    section(title, report.acls.iter().map(acl).collect());
    let item = |text: &String| format!("  - {}", text.replace('\n', "\n    "));
    section("Notes", report.notes.iter().map(item).collect());
    section("Warnings", report.warnings.iter().map(item).collect());
    section("Problems", report.problems.iter().map(item).collect());
    if report.ok {
        let tables = counted(report.tables.len() as u64, "table");
        parts.push(format!("ready to run: {tables}, no problems"));
    }
    parts.join("\n")
}

fn planned(table: &PlannedTable) -> [String; 5] {
    let after = table.after.join(", ");
    let key = table.key.join(", ");
    let key = if key.is_empty() { "(whole row)" } else { &key };
    [&table.table, table.method, key, &table.topic, &after].map(str::to_owned)
}

fn describe(cost: &Cost) -> String {
    let size = cost.rows.map(|rows| counted(rows, "row"));
    let size = size.map_or("the table".to_owned(), |size| format!("about {size}"));
    let reads = match cost.reads {
        Reads::AllRows => format!("all of {size}"),
        Reads::Scan => format!("the changed rows, by a scan of {size}"),
        Reads::ScanIfWritten => format!("the changed rows, by a scan of {size} after a write"),
        Reads::ChangedRows => "only the changed rows".to_owned(),
    };
    match cost.because {
        Some(cause) => format!("{reads}, as {cause}"),
        None => reads,
    }
}

fn acl(acl: &Acl) -> String {
    let operations = acl.operations.join(" --operation ");
    format!(
        "  --{} {} --resource-pattern-type {} --operation {operations}",
        acl.resource, acl.name, acl.pattern
    )
}
