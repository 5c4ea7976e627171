//! Several connections read under one snapshot.

use crate::rig::{Rig, wait_until};

/// 1 MB, which is several ranges.
const CRATES: &str = "
    CREATE TABLE crate (id int PRIMARY KEY, padding text DEFAULT repeat('.', 1000));
    INSERT INTO crate SELECT generate_series(1, 1000);";

/// Three views that each wait for a lock of the test's.
const GATED: &str = "
    CREATE TABLE parcel (id int PRIMARY KEY);
    INSERT INTO parcel VALUES (1);
    CREATE FUNCTION gate() RETURNS boolean LANGUAGE sql SET lock_timeout = 0
        AS 'SELECT pg_advisory_xact_lock_shared(1) IS NOT NULL';
    CREATE VIEW a AS SELECT id FROM parcel WHERE gate();
    CREATE VIEW b AS TABLE a;
    CREATE VIEW c AS TABLE a;";

const WAITING: &str = "
    SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database
    WHERE locktype = 'advisory' AND NOT granted AND datname = current_database()";

fn crates() -> Rig {
    Rig::new(CRATES).with("source.connections = 3")
}

fn gated() -> Rig {
    let views = ["a", "b", "c"].map(|view| format!("{{ name = '{view}', key = ['id'] }}"));
    Rig::new(GATED)
        .with("source.connections = 3")
        .with_tables(&views.join(", "))
}

#[test]
fn tables_are_read_side_by_side_at_one_instant_by_run_and_by_verify() {
    let rig = gated();
    let gate = rig.begin("SELECT pg_advisory_xact_lock(1)");
    let process = rig.run_once_until("after-snapshot");
    rig.execute("INSERT INTO parcel VALUES (2)");
    let mut process = process;
    process.resume("after-snapshot");
    wait_until("three reads are under way", || rig.value(WAITING) == "3");
    gate.commit();
    process.finish().succeeds();
    assert_eq!(rig.history(), ["r a 1", "r b 1", "r c 1"]);

    rig.run_once();
    let gate = rig.begin("SELECT pg_advisory_xact_lock(1)");
    let verify = rig.launch(&["verify"]).spawn();
    wait_until("three reads are under way", || rig.value(WAITING) == "3");
    gate.commit();
    verify.finish().succeeds();
}

#[test]
fn a_sweep_in_ranges_finds_each_kind_of_change() {
    let rig = crates().loaded();
    rig.execute(
        "DELETE FROM crate WHERE id = 500; UPDATE crate SET padding = '' WHERE id = 1; INSERT INTO crate VALUES (0)",
    );
    rig.publishes(&["d crate 500", "c crate 0", "u crate 1"]);
    rig.execute("UPDATE crate SET padding = 'all'");
    assert_eq!(rig.run_once().changes("crate"), [0, 1000, 0]);
    rig.verify();
}

#[test]
fn a_truncation_never_becomes_deletes() {
    let rig = crates().loaded();
    rig.execute("UPDATE crate SET padding = padding WHERE id = 1");
    let process = rig.run_once_until("after-snapshot");
    rig.execute("TRUNCATE crate; INSERT INTO crate SELECT generate_series(1, 1000)");
    assert_eq!(process.finish_from("after-snapshot").audit().events(), 0);
}

#[test]
fn a_role_with_one_connection_is_told_and_served() {
    let rig = crates();
    rig.execute("ALTER ROLE {name} CONNECTION LIMIT 1");
    let audit = rig.run_once();
    assert!(
        audit
            .log
            .contains("source.connections = 3, but one is used"),
        "{}",
        audit.log
    );
    assert_eq!(rig.verify().len(), 1000);
}

#[test]
fn an_error_names_its_own_table_and_leaves_no_query_behind() {
    let rig = gated().with("on_table_error = 'hold'");
    rig.execute("CREATE OR REPLACE VIEW b AS SELECT id / (id - 1) AS id FROM parcel");
    rig.run_fails(1, &["public.b is held", "division by zero"]);
    assert_eq!(rig.history(), ["r a 1", "r c 1"]);

    let rig = gated();
    rig.execute("CREATE OR REPLACE VIEW c AS SELECT id FROM parcel WHERE gate()");
    rig.execute("CREATE OR REPLACE VIEW a AS SELECT id FROM parcel, generate_series(1, 2)");
    let _gate = rig.begin("SELECT pg_advisory_xact_lock(1)");
    rig.configure("on_table_error = 'hold'\ntable = [{ name = 'a', key = ['id'] }, { name = 'c', key = ['id'] }]");
    let mut process = rig.run_once_until("mid-read");
    wait_until("a helper waits", || rig.value(WAITING) == "1");
    process.advance("mid-read", "before-snapshot");
    wait_until("its query is cancelled", || rig.value(WAITING) == "0");
}
