//! `strandline check`.

use super::Common;
use super::report::{self, columns, counted};
use crate::error::{Kind, Result};
use crate::inspect::check::{self, Acl, Report};

const EXAMPLES: &str = "\
Examples:
  strandline check                     the plan, and every problem with its fix
  strandline check --timeout 5s        give a silent server less time
  strandline check --json | jq .acls   the ACLs to ask for

Exit status: 0 the connector can run, warnings or not; 2 the configuration does not fit; 1 any other problem.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {}

pub(super) fn run(common: &Common, _options: &Options) -> Result<()> {
    let config = common.load()?;
    let peer = common.peer_config(&config).map(|peer| -> Result<_> {
        Ok(check::PeerAccess {
            partners: common.partners(&config, &peer)?,
            database: common.open_source(&peer)?,
            config: peer,
        })
    });
    let peer = peer.transpose()?;
    let report =
        report::interruptibly(|| Ok(check::run(&|| common.open_source(&config), peer, &config, common.timeout)))?;
    report::print(common, &report, text)?;
    let kind = if report.is_misconfigured { Kind::Config } else { Kind::Fatal };
    let problems = counted(report.problems.len() as u64, "problem");
    if report.ok { Ok(()) } else { Err(kind.error(format!("{problems} would stop the connector, or hold a table"))) }
}

fn text(report: &Report) -> Vec<String> {
    let servers = report
        .servers
        .iter()
        .map(|server| [server.server, &server.address, if server.answers { "yes" } else { "NO" }].map(str::to_owned));
    let tables = report.tables.iter().map(|table| {
        let key = if table.key.is_empty() { "(whole row)".to_owned() } else { table.key.join(", ") };
        [table.table.clone(), table.method.to_owned(), key, table.topic.clone(), table.after.join(", ")]
    });
    let list = |items: &[String]| items.iter().map(|item| format!("  - {}", item.replace('\n', "\n    "))).collect();
    let count = |exists| report.topics.iter().filter(|topic| topic.exists == exists).count() as u64;
    let topics = report::tally(&[
        (count(Some(true)), "present"),
        (count(Some(false)), "to be created"),
        (count(None), "unknown"),
    ]);
    let plan = if report.tables.is_empty() {
        Vec::new()
    } else {
        columns(["table", "method", "key", "topic", "after"], tables)
    };
    let sections: [(_, Vec<_>); 7] = [
        ("Servers", columns(["server", "address", "answers"], servers)),
        ("Plan, in publishing order", plan),
        ("Topics", vec![format!("  {topics}")]),
        (
            "ACLs, if the cluster uses them (kafka-acls --add --allow-principal ...)",
            report.acls.iter().map(acl).collect(),
        ),
        ("Notes", list(&report.notes)),
        ("Warnings", list(&report.warnings)),
        ("Problems", list(&report.problems)),
    ];
    let sections = sections.into_iter().filter(|(_, lines)| !lines.is_empty());
    let mut lines: Vec<_> = sections.map(|(title, lines)| format!("{title}\n{}\n", lines.join("\n"))).collect();
    lines.extend(
        report.ok.then(|| format!("ready to run: {}, no problems", counted(report.tables.len() as u64, "table"))),
    );
    lines
}

fn acl(Acl { resource, name, pattern, operations }: &Acl) -> String {
    let operations: String = operations.iter().map(|operation| format!(" --operation {operation}")).collect();
    format!("  --{resource} {name} --resource-pattern-type {pattern}{operations}")
}
