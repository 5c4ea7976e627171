//! A load or a resync that outlasts `load_slice` goes on as a series of cycles. At "0s", each reads one page.

mod along_key;

use std::collections::BTreeSet;

use serde_json::Value;

use crate::fixtures::{Method, PARCEL, for_each_method};
use crate::rig::shop::{self, Writers};
use crate::rig::{Event, Process, Rig};

const SLICED: &str = "source.load_slice = '0s'";

/// 40 headers with a unique code on 4 pages, and 80 details on 8.
const CRATES: &str = "
    CREATE TABLE crate (id int PRIMARY KEY, code text UNIQUE, padding text DEFAULT repeat('.', 750));
    CREATE TABLE item (id int PRIMARY KEY, crate_id int REFERENCES crate ON DELETE CASCADE, padding text DEFAULT repeat('.', 750));
    INSERT INTO crate SELECT n, 'code ' || n FROM generate_series(1, 40) n;
    INSERT INTO item SELECT n, 1 + n % 40 FROM generate_series(1, 80) n;";

fn crates() -> Rig {
    Rig::new(CRATES).with(SLICED)
}

fn run_to_the_end(rig: &Rig) -> Vec<Value> {
    rig.launch_once().spawn().finish().succeeds().json_lines()
}

/// A `run --once` that waits after this many cycles.
fn after_cycles(rig: &Rig, cycles: usize) -> Process {
    let mut process = rig.run_once_until("cycle-end");
    (1..cycles).for_each(|_| next_cycle(&mut process));
    process
}

fn next_cycle(process: &mut Process) {
    process.advance("cycle-end", "after-read");
    process.advance("after-read", "cycle-end");
}

fn rows_read(audits: &[Value], table: &str) -> i64 {
    let tables = audits
        .iter()
        .flat_map(|audit| audit["tables"].as_array().unwrap());
    tables
        .filter(|read| read["table"] == table)
        .map(|read| read["rows_read"].as_i64().unwrap())
        .sum()
}

fn lags(audit: &Value) -> Vec<String> {
    let lags = audit["lagging"].as_array().unwrap().iter();
    lags.map(|lag| {
        format!(
            "{} {}",
            lag["table"].as_str().unwrap(),
            lag["reason"].as_str().unwrap()
        )
    })
    .collect()
}

fn cycles(events: &[Event]) -> usize {
    events
        .iter()
        .map(Event::cycle)
        .collect::<BTreeSet<_>>()
        .len()
}

#[test]
fn run_once_returns_when_the_load_is_whole_and_tells_its_progress() {
    let rig = crates();
    let audits = run_to_the_end(&rig);
    assert_eq!(
        lags(&audits[0]),
        ["public.crate loading", "public.item waiting"]
    );
    let progress = audits[0]["lagging"][0]["cause"].as_str().unwrap();
    assert!(
        progress.contains("10 rows, about 25%") && progress.ends_with("left"),
        "{progress}"
    );
    assert!(lags(audits.last().unwrap()).is_empty());

    let events = rig.verify();
    assert_eq!((events.len(), cycles(&events)), (120, 12));
    assert!(events.iter().all(|event| event.op == 'r'));
    rig.publishes(&[]);
}

#[test]
fn other_tables_publish_between_slices_and_no_snapshot_is_held() {
    let rig = Rig::new(PARCEL).loaded().with(SLICED);
    rig.execute(CRATES);
    let mut process = after_cycles(&rig, 1);
    rig.assert_holds_nothing();
    rig.execute("DELETE FROM parcel WHERE id = 1");
    next_cycle(&mut process);
    let history = rig.history();
    assert!(
        history.contains(&"d parcel 1".to_owned()) && !history.contains(&"r crate 40".to_owned()),
        "{history:?}"
    );
    rig.command(&["status", "--check"])
        .fails(1, &[])
        .says(&["public.crate is loading"]);
    process.finish_from("cycle-end").succeeds();
    rig.verify();
}

#[test]
fn it_resumes_where_it_stood_also_without_its_state_directory() {
    let rig = crates();
    rig.wait_for_older_transactions();
    after_cycles(&rig, 3).kill();
    rig.remove_state_dir();
    rig.command(&["verify"])
        .fails(1, &["public.crate", "being loaded in slices"]);
    assert_eq!(rows_read(&run_to_the_end(&rig), "public.crate"), 10);
    assert_eq!(rig.verify().len(), 120);
}

#[test]
fn rows_that_move_between_pages_or_hand_over_a_unique_value_arrive_in_order() {
    let rig = crates();
    let process = after_cycles(&rig, 1);
    // The vacuum makes room on the first page, which has been read.
    rig.execute(
        "DELETE FROM crate WHERE id BETWEEN 2 AND 6; UPDATE crate SET code = 'free' WHERE id = 1",
    );
    rig.execute("VACUUM crate");
    rig.execute("UPDATE crate SET code = 'code 1' WHERE id = 25; UPDATE crate SET code = 'code 2' WHERE id = 15");
    process.finish_from("cycle-end").succeeds();
    rig.verify();
}

#[test]
fn a_header_keeps_its_rows_until_its_details_are_whole() {
    let rig = crates();
    let mut process = after_cycles(&rig, 6);
    assert!(rig.history().contains(&"r item 1".to_owned()));
    rig.execute("DELETE FROM crate WHERE id = 2; UPDATE crate SET code = 'goes on' WHERE id = 3");
    next_cycle(&mut process);
    let history = rig.history();
    assert!(
        history.contains(&"u crate 3".to_owned()) && !history.contains(&"d crate 2".to_owned()),
        "{history:?}"
    );
    process.finish_from("cycle-end").succeeds();
    rig.verify();
}

#[test]
fn a_rewrite_between_slices_starts_it_again_and_repeats_nothing() {
    let rig = crates();
    let process = after_cycles(&rig, 2);
    rig.execute("DELETE FROM crate WHERE id <= 12");
    rig.execute("VACUUM FULL crate");
    process.finish_from("cycle-end").succeeds();
    rig.verify();
}

#[test]
fn partitions_that_come_or_fill_between_slices_are_not_missed() {
    let rig = Rig::new(
        "CREATE TABLE log (id int PRIMARY KEY, padding text DEFAULT repeat('.', 750)) PARTITION BY RANGE (id);
         CREATE TABLE log_0 PARTITION OF log FOR VALUES FROM (0) TO (100);
         CREATE TABLE log_1 PARTITION OF log FOR VALUES FROM (100) TO (200);
         INSERT INTO log SELECT n FROM generate_series(60, 115) n;
         CREATE TABLE older (LIKE log INCLUDING ALL);
         INSERT INTO older SELECT n FROM generate_series(200, 240) n;",
    );
    let rig = rig.with(SLICED).with_tables("{ name = 'log' }");
    let process = after_cycles(&rig, 2);
    rig.execute("ALTER TABLE log ATTACH PARTITION older FOR VALUES FROM (200) TO (300); INSERT INTO log VALUES (150)");
    process.finish_from("cycle-end").succeeds();
    assert_eq!(rig.verify().len(), 56 + 41 + 1);
}

#[test]
fn a_resync_repeats_each_row_once_through_a_crash() {
    let rig = Rig::new(CRATES).loaded().with(SLICED);
    rig.wait_for_older_transactions();
    rig.command(&["resync", "crate", "item"]).succeeds();
    after_cycles(&rig, 2).kill();
    run_to_the_end(&rig);
    let events = rig.verify();
    assert_eq!((events.len(), cycles(&events)), (240, 13));
    rig.publishes(&[]);
}

#[test]
fn apply_does_not_reload_from_a_topic_that_is_half_filled() {
    let rig = Rig::new(CRATES).loaded().with(SLICED);
    let target = Rig::new("");
    let apply = || {
        rig.command(&[
            "apply",
            "--once",
            "--timeout",
            "2s",
            "--target",
            &target.owner_url(),
        ])
    };
    apply().succeeds();
    rig.execute("ALTER TABLE crate ALTER id TYPE bigint");
    rig.command(&["resync", "crate"]).succeeds();
    let process = after_cycles(&rig, 1);
    apply().fails(1, &["public.crate is being loaded in slices"]);
    assert_eq!(target.value("SELECT count(*) FROM crate"), "40");
    process.finish_from("cycle-end").succeeds();
    apply().succeeds();
    assert_eq!(target.value("SELECT count(*) FROM crate"), "40");
}

#[test]
fn a_table_that_refers_to_itself_keeps_one_snapshot_and_says_so() {
    let rig = Rig::new(
        "CREATE TABLE part (id int PRIMARY KEY, whole int REFERENCES part, padding text DEFAULT repeat('.', 750));
         INSERT INTO part SELECT n, nullif(n + 1, 41) FROM generate_series(1, 40) n;",
    );
    rig.configure(SLICED);
    let audit = rig.run_once();
    assert!(
        audit.log.contains("public.part was loaded in one snapshot"),
        "{}",
        audit.log
    );
    assert_eq!(rig.verify().len(), 40);
}

#[test]
fn run_once_fails_if_ready_turns_it_away_before_the_load_is_whole() {
    let rig = crates().with("source.ready = 'SELECT count(*) = 40 FROM crate'");
    let process = after_cycles(&rig, 1);
    rig.execute("DELETE FROM crate WHERE id = 40");
    process
        .finish_from("cycle-end")
        .fails(1, &["public.crate is loaded in part", "source.ready"]);
}

for_each_method!(a_parallel_load_under_writes_survives_a_kill_at_each_failpoint);

fn a_parallel_load_under_writes_survives_a_kill_at_each_failpoint(method: Method) {
    const POINTS: [&str; 10] = [
        "before-snapshot",
        "before-catalog",
        "after-snapshot",
        "mid-read",
        "after-range",
        "after-read",
        "before-commit",
        "after-commit",
        "before-acknowledge",
        "cycle-end",
    ];
    let rig = Rig::new(shop::SCHEMA)
        .with(SLICED)
        .with("source.connections = 3\nkafka.max_transaction_events = 40");
    rig.execute(
        "INSERT INTO orders SELECT n, 1 + n % 10, 'old' FROM generate_series(1001, 2500) n;
         INSERT INTO order_line SELECT n, n, 1 FROM generate_series(1001, 2500) n;",
    );
    rig.capture(
        &["customer", "orders", "order_line", "invoice"].map(|table| (table, method)),
        "0s",
    );
    let writers = Writers::start(&rig, 2, shop::seed());
    // Once while the headers load, and once among the details.
    for table in ["orders", "order_line"] {
        let mut process = after_cycles(&rig, 1);
        while !process.stdout().contains(&format!(
            r#"{{"table":"public.{table}","reason":"loading","cause":"its"#
        )) {
            next_cycle(&mut process);
        }
        process.kill();
        for point in POINTS {
            writers.wait_for_commits(3);
            rig.crash_at(point);
        }
    }
    run_to_the_end(&rig);
    writers.stop();
    rig.run_once();
    assert!(cycles(&rig.verify()) > 15);
}
