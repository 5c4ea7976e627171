//! Thousands of partitions, in one topic and in as many, on a broker of their own.

use std::time::Instant;

use crate::rig::Rig;
use crate::servers::Broker;
use crate::support::{report, setting};

/// The load waits for the broker to create the partitions. Every command that reads the topics succeeds under the default `--timeout`.
fn is_read_back(what: &str, source: &Rig, rows: u64) {
    let target = Rig::on(source.servers.clone(), "");
    let step = |step: &str, arguments: &[&str]| {
        let began = Instant::now();
        let (outcome, peak) = source.launch(arguments).spawn().finish_with_peak_mib();
        report(&format!(
            "{what}, {step}: {:.1?}, {peak} MiB",
            began.elapsed()
        ));
        outcome.succeeds().json_lines().remove(0)
    };
    assert_eq!(
        step("load", &["run", "--once", "--json", "--timeout", "5m"])["events"],
        rows
    );
    source.remove_state_dir();
    assert_eq!(step("rebuild", &["run", "--once", "--json"])["events"], 0);
    assert_eq!(step("verify", &["verify", "--json"])["ok"], true);
    assert_eq!(
        step(
            "apply",
            &["apply", "--once", "--json", "--target", &target.owner_url()]
        )["events"],
        rows
    );
}

#[test]
fn one_table_on_thousands_of_partitions() {
    let (broker, partitions) = (
        Broker::with("", "", &[]),
        setting("STRANDLINE_SOAK_PARTITIONS", 2000),
    );
    let rows = partitions * 10;
    let sql = format!(
        "CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item SELECT generate_series(1, {rows})"
    );
    let source = Rig::on(broker.servers(), &sql).with(&format!("kafka.partitions = {partitions}"));
    is_read_back(&format!("{partitions} partitions"), &source, rows);
}

#[test]
fn thousands_of_tables() {
    let (broker, tables) = (
        Broker::with("", "", &[]),
        setting("STRANDLINE_SOAK_PARTITIONS", 2000),
    );
    let source = Rig::on(broker.servers(), "");
    for table in 0..tables {
        source.execute(&format!(
            "CREATE TABLE t{table} (id int PRIMARY KEY); INSERT INTO t{table} VALUES (1)"
        ));
    }
    is_read_back(&format!("{tables} tables"), &source, tables);
}
