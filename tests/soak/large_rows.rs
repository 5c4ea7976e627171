//! Rows of 900 kB that compress to almost nothing, so that a small fetch holds many.

use std::process::Stdio;

use crate::rig::Rig;
use crate::support::report;

const MEMORY_CAP_MIB: u64 = 256;

fn pages(codec: &str) -> Rig {
    let source = Rig::new(
        "CREATE TABLE page (id int PRIMARY KEY, body text);
         INSERT INTO page SELECT n, repeat('x', 900000) FROM generate_series(1, 700) n",
    );
    source.configure(&format!(
        "kafka = {{ partitions = 4, properties = {{ 'compression.type' = '{codec}' }} }}"
    ));
    stays_within_cap(&source, &format!("{codec}, load"), &["run", "--once"]);
    source
}

#[track_caller]
fn stays_within_cap(source: &Rig, step: &str, arguments: &[&str]) {
    let mut launch = source.launch(arguments);
    launch.command.stdout(Stdio::null());
    let (outcome, peak) = launch.spawn().finish_with_peak_mib();
    report(&format!("700 rows of 900 kB, {step}: {peak} MiB"));
    outcome.succeeds();
    assert!(peak < MEMORY_CAP_MIB, "{step} took {peak} MiB");
}

#[test]
fn a_rebuild_stays_within_its_memory() {
    for codec in ["lz4", "zstd"] {
        let source = pages(codec);
        source.remove_state_dir();
        stays_within_cap(&source, &format!("{codec}, rebuild"), &["run", "--once"]);
    }
}

#[test]
fn rows_of_a_thousand_columns_reach_mysql_within_its_memory() {
    let columns = Vec::from_iter((1..1000).map(|number| format!("n + {number} AS c{number}")));
    let source = Rig::new(&format!(
        "CREATE TABLE wide AS SELECT n, {} FROM generate_series(1, 10000) n;
         ALTER TABLE wide ADD PRIMARY KEY (n)",
        columns.join(", ")
    ));
    source.run_once();
    let target = Rig::mysql("");
    let launch = source.launch_apply(&target, &["--once"]);
    let (outcome, peak) = launch.spawn().finish_with_peak_mib();
    report(&format!("10,000 rows of 1,000 integers: {peak} MiB"));
    outcome.succeeds();
    assert_eq!(target.value("SELECT sum(c999 - n) FROM wide"), "9990000");
    assert!(peak < 128, "{peak} MiB");
}

#[test]
fn so_do_the_other_readers_of_the_topics() {
    let (source, target) = (pages("lz4"), Rig::new(""));
    let apply = ["apply", "--once", "--target", &target.owner_url()];
    stays_within_cap(&source, "apply", &apply);
    assert_eq!(
        target.value("SELECT count(*) FROM page WHERE octet_length(body) = 900000"),
        "700"
    );
    // Its one COPY lasts longer than this timeout.
    stays_within_cap(
        &source,
        "reload",
        &[&apply[..], &["--reload", "--timeout", "3s"]].concat(),
    );
    stays_within_cap(&source, "verify", &["verify"]);
    stays_within_cap(&source, "tail", &["tail", "--once"]);
}
