//! `skip_quiet`: a table or partition is scanned only when the server has counted writes to it.
//!
//! A test shows that a table is not scanned by locking it, since a read would then give way and fail.

use crate::fixtures::PARCEL;
use crate::rig::{Rig, Session, wait_until};

const LOG: &str = "
    CREATE TABLE log (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
    CREATE TABLE log_0 PARTITION OF log FOR VALUES FROM (0) TO (10);
    CREATE TABLE log_1 PARTITION OF log FOR VALUES FROM (10) TO (20);
    CREATE TABLE log_2 PARTITION OF log FOR VALUES FROM (20) TO (30);
    CREATE TABLE log_3 PARTITION OF log FOR VALUES FROM (30) TO (40);
    CREATE TABLE log_4 PARTITION OF log DEFAULT;";

const WRITES: &str =
    "SELECT coalesce(sum(n_tup_ins + n_tup_upd + n_tup_del), 0) FROM pg_stat_user_tables";

fn quiet(table: &str, sweep: &str) -> String {
    format!("{{ name = '{table}', skip_quiet = true, sweep = '{sweep}' }}")
}

/// In a session that ends, and so passes its counts on. Returns when they have grown by `rows`.
fn write(rig: &Rig, sql: &str, rows: u64) {
    let before = rig.value(WRITES);
    rig.begin(sql).commit();
    rig.wait_for(&format!("SELECT ({WRITES}) = {before} + {rows}"));
}

fn write_uncounted(rig: &Rig, sql: &str) {
    rig.begin(&format!("SET LOCAL track_counts = off; {sql}"))
        .commit();
}

fn lock(rig: &Rig, tables: &str) -> Session {
    rig.begin(&format!("LOCK {tables}"))
}

fn log() -> Rig {
    let rig = Rig::new("").with_tables(&quiet("log", "1h"));
    write(
        &rig,
        &format!("{LOG} INSERT INTO log SELECT generate_series(0, 45, 5)"),
        10,
    );
    rig.loaded()
}

#[test]
fn a_quiet_table_is_not_scanned_and_a_written_one_is() {
    let rig = Rig::new("").with_tables(&quiet("parcel", "auto"));
    write(&rig, &format!("{PARCEL} CREATE TABLE elsewhere (n int)"), 3);
    rig.run_once();
    write(&rig, "INSERT INTO elsewhere VALUES (1)", 1);
    let locked = lock(&rig, "parcel");
    rig.publishes(&[]);
    locked.commit();
    write(
        &rig,
        "DELETE FROM parcel WHERE id = 1; UPDATE parcel SET note = '' WHERE id = 2",
        2,
    );
    rig.publishes(&["d parcel 1", "u parcel 2"]);
    rig.execute("TRUNCATE parcel");
    rig.publishes(&["d parcel 2", "d parcel 3"]);
}

#[test]
fn only_the_written_partitions_are_scanned() {
    let rig = log();
    write(
        &rig,
        "INSERT INTO log VALUES (11), (99); UPDATE log SET note = '' WHERE id = 15",
        3,
    );
    // The connector's session passes all its counts on by the time that it has ended.
    let scans = || {
        rig.wait_for("SELECT count(*) = 0 FROM pg_stat_activity WHERE usename = '{name}'");
        rig.column("SELECT seq_scan + idx_scan FROM pg_stat_user_tables WHERE relname <> 'log' ORDER BY relname")
    };
    let before = scans();
    rig.publishes(&["c log 11", "u log 15", "c log 99"]);
    let scanned = || {
        Vec::from_iter(
            scans()
                .iter()
                .zip(&before)
                .map(|(now, before)| now != before),
        )
    };
    wait_until("just two partitions have been scanned", || {
        scanned() == [false, true, false, false, true]
    });
    let locked = lock(&rig, "log");
    rig.publishes(&[]);
    locked.commit();

    write(
        &rig,
        "DELETE FROM log WHERE id = 20; INSERT INTO log VALUES (21)",
        2,
    );
    rig.publishes(&["d log 20", "c log 21"]);
    write(&rig, "UPDATE log SET id = 31 WHERE id = 0", 2);
    rig.publishes(&["d log 0", "c log 31"]);
    rig.verify();
}

#[test]
fn a_write_whose_count_comes_late_is_found_when_it_comes() {
    let rig = log();
    write_uncounted(&rig, "UPDATE log SET note = 'late' WHERE id = 0");
    write(&rig, "INSERT INTO log VALUES (11)", 1);
    rig.publishes(&["c log 11"]);
    write(&rig, "INSERT INTO log VALUES (1), (12)", 2);
    rig.publishes(&["u log 0", "c log 1", "c log 12"]);
}

#[test]
fn a_write_that_is_counted_after_the_snapshot_began_is_not_taken_for_seen() {
    let rig = log();
    let mut process = rig.run_once_until("after-snapshot");
    write(&rig, "INSERT INTO log VALUES (11)", 1);
    process.resume("after-snapshot");
    assert_eq!(process.finish().audit().events(), 0);
    rig.publishes(&["c log 11"]);
}

#[test]
fn a_reset_of_the_counts_or_the_sweep_finds_what_was_never_counted() {
    let rig = log();
    write_uncounted(&rig, "UPDATE log SET note = 'uncounted' WHERE id = 0");
    rig.publishes(&[]);
    rig.execute("SELECT pg_stat_reset()");
    rig.wait_for(&format!("SELECT ({WRITES}) = 0"));
    rig.publishes(&["u log 0"]);

    write_uncounted(&rig, "DELETE FROM log WHERE id = 5");
    rig.publishes(&[]);
    rig.set_tables(&quiet("log", "0s"));
    rig.publishes(&["d log 5"]);
}

#[test]
fn a_server_that_does_not_count_has_it_scanned_in_every_cycle() {
    let rig = log();
    rig.execute("ALTER ROLE {name} SET track_counts = off");
    for id in [1, 2] {
        write_uncounted(&rig, &format!("INSERT INTO log VALUES ({id})"));
        rig.publishes(&[&format!("c log {id}")]);
    }
}

#[test]
fn a_late_header_is_swept_for_its_detail() {
    let rig = log().with_tables(&format!("{}, {{ name = 'remark' }}", quiet("log", "1h")));
    rig.execute("CREATE TABLE remark (id int PRIMARY KEY, log_id int REFERENCES log)");
    rig.run_once();
    write_uncounted(
        &rig,
        "INSERT INTO log VALUES (1); INSERT INTO remark VALUES (1, 1)",
    );
    rig.publishes(&["c log 1", "c remark 1"]);
}

#[test]
fn it_is_refused_or_warned_of_where_nothing_is_counted() {
    let rig = Rig::new(&format!("{PARCEL} CREATE VIEW shown AS TABLE parcel"));
    rig.set_tables("{ name = 'shown', key = ['id'], skip_quiet = true }");
    assert!(
        rig.run_once()
            .log
            .contains("public.shown: the server counts no writes to it")
    );
    rig.execute("DELETE FROM parcel WHERE id = 1");
    rig.publishes(&["d shown 1"]);
    rig.set_tables("{ name = 'q', query = 'TABLE parcel', key = ['id'], skip_quiet = true }");
    rig.run_fails(2, &["skip_quiet", "`query`"]);
    rig.set_tables("{ name = 'parcel', method = 'tracker', skip_quiet = true }");
    rig.run_fails(2, &["skip_quiet", "snapshot"]);
}
