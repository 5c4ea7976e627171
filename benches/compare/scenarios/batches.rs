//! `apply` to files and to change tables: the initial load, and then an update of every fifth row.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::connector::Connector;
use crate::lab::Lab;
use crate::report::Target::AtMost;
use crate::report::Work;
use crate::usage::{Usage, median_of_three};
use crate::{Result, expect, workload};

const WORKLOAD: &str = "orders, 20% updated";

/// A connector that has published both cycles, and the number of their events.
fn published(lab: &mut Lab) -> Result<(Connector, u64)> {
    let mut connector = lab.loaded_connector("")?;
    let changed = lab.database.write(&workload::change_orders("orders", 5))?;
    connector.cycle(changed)?;
    lab.discard_orders()?;
    Ok((connector, lab.rows + changed))
}

pub fn files(lab: &mut Lab) -> Result {
    let (connector, events) = published(lab)?;
    let bare = median_of_three(|| {
        lab.meter
            .inside(|| expect("consumed events", connector.topics.consume_all()?, events))
    })?;
    lab.report
        .run(WORKLOAD, Work::Backlog, "a bare consumer", events, bare);
    for format in ["avro", "jsonl"] {
        let usage = median_of_three(|| to_files(lab, &connector, format, events))?;
        let name = format!("{format} files");
        let by = format!("Strandline, {name}");
        lab.report.run(WORKLOAD, Work::Backlog, &by, events, usage);
        let ratio = format!("{name} / bare consumer");
        lab.report.ratio(&ratio, usage, bare, Some(AtMost(1.5)));
        lab.report.memory(&name, usage);
    }
    Ok(())
}

/// One batch, which must have so many events.
pub fn to_files(lab: &Lab, connector: &Connector, format: &str, events: u64) -> Result<Usage> {
    let directory = lab.directory()?;
    let target = format!("file://{}", directory.path().display());
    let usage = connector.run(&[
        "apply",
        "--once",
        "--target",
        &target,
        "--file-format",
        format,
    ])?;
    expect("changes in files", changes_in(directory.path())?, events)?;
    Ok(usage)
}

fn changes_in(directory: &Path) -> Result<u64> {
    let manifest = fs::read(directory.join("000000000001/manifest.json"))?;
    let manifest: Value = serde_json::from_slice(&manifest)?;
    let tables = manifest["tables"].as_array().into_iter().flatten();
    let counts = tables.flat_map(|table| ["inserts", "updates"].map(|count| table[count].as_u64()));
    Ok(counts.flatten().sum())
}

pub fn change_tables(lab: &mut Lab) -> Result {
    let (connector, events) = published(lab)?;
    let mut apply = |option: &str, rows: &str| -> Result<_> {
        let target = lab.another_database()?;
        let usage = connector.run(&["apply", "--once", "--target", target.url.as_str(), option])?;
        let count = target.text(&format!("SELECT count(*) FROM {rows}"))?;
        expect("written events", count.parse()?, events)?;
        let name = format!("apply {option}");
        let by = format!("Strandline, {name}");
        lab.report.run(WORKLOAD, Work::Apply, &by, events, usage);
        lab.report.memory(&name, usage);
        Ok(usage)
    };
    let history = apply("--history", "orders_history")?;
    let changes = apply("--changes", "orders__ct WHERE header__change_oper <> 'B'")?;
    lab.report
        .ratio("change tables / history", changes, history, None);
    Ok(())
}
