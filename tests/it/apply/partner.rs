//! The writer as one side of two-way sync: its lock, and its judgement of triggers.

use xxhash_rust::xxh3::xxh3_64;

use crate::rig::{Case, Rig, matrix};

const TABLES: &str = "
    CREATE TABLE east (id int PRIMARY KEY, kg int, version int);
    CREATE TABLE west (id int PRIMARY KEY)";

/// Has the source's connector keep one table in step with the peer.
fn pair(source: &Rig, peer: &Rig, table: &str) {
    source.configure(&format!("source.url = '{}'", source.owner_url()));
    source.configure(&format!(
        "peer = {{ url = '{}', conflict = 'source' }}",
        peer.owner_url()
    ));
    source.set_tables(&format!("{{ name = '{table}' }}"));
    source.run_once();
}

/// A query that takes the database's lock of this name for the session. It gives 1 if the lock was
/// free.
fn try_lock(side: &Rig, name: &str) -> String {
    if side.is_postgres() {
        return format!("SELECT pg_try_advisory_lock(hashtext('{name}'))::int");
    }
    let database = xxh3_64(side.expand("{name}db").as_bytes());
    format!("SELECT GET_LOCK('{name} {database:016x}', 0)")
}

matrix!(two_way_sync_waits_for_no_other_connector_and_no_subscriber: postgres, mysql);
fn two_way_sync_waits_for_no_other_connector_and_no_subscriber(case: Case) {
    let (east, west) = (case.rig(TABLES), case.rig(TABLES));
    pair(&east, &west, "east");
    pair(&west, &east, "west");

    let parcels = Rig::parcels();
    let mut subscriber = parcels
        .launch_apply(&east, &["--once"])
        .pause_at("before-commit")
        .spawn();
    subscriber.wait_at("before-commit");
    assert_eq!(
        east.value(&try_lock(&east, "strandline apply")),
        "0",
        "every release takes this lock"
    );
    east.execute("INSERT INTO east (id) VALUES (1)");
    let eastern = east.run_once_until("before-delivery");

    // Each database now has an open transaction of ours.
    west.cycle("INSERT INTO west VALUES (2)");
    assert_eq!(east.column("SELECT id FROM west"), ["2"]);
    eastern.finish_from("before-delivery").succeeds();
    assert_eq!(west.column("SELECT id FROM east"), ["1"]);
    subscriber.finish_from("before-commit").succeeds();
}

matrix!(a_connector_whose_own_lock_is_held_says_so_and_writes_nothing: postgres, mysql);
fn a_connector_whose_own_lock_is_held_says_so_and_writes_nothing(case: Case) {
    let (east, west) = (case.rig(TABLES), case.rig(TABLES));
    pair(&east, &west, "east");
    let connector = xxh3_64(east.expand("{name} two-way").as_bytes());
    let mut holder = west.connect();
    holder.execute(&try_lock(
        &west,
        &format!("strandline two-way {connector:016x}"),
    ));

    east.execute("INSERT INTO east (id) VALUES (1)");
    east.run_fails(1, &["the peer", "another session holds a lock"]);
    assert_eq!(west.value("SELECT count(*) FROM east"), "0");
    drop(holder);
    east.run_once();
    assert_eq!(west.column("SELECT id FROM east"), ["1"]);
}

matrix!(a_trigger_that_sets_an_ignored_column_needs_no_guard_and_comes_to_rest:
    postgres, mysql);
fn a_trigger_that_sets_an_ignored_column_needs_no_guard_and_comes_to_rest(case: Case) {
    let (east, west) = (case.rig(TABLES), case.rig(TABLES));
    east.execute("INSERT INTO east VALUES (1, 0, 1)");
    pair(&east, &west, "east");
    for side in [&east, &west] {
        let mut body = "SET NEW.version = NEW.version + 1";
        if side.is_postgres() {
            side.execute(
                "CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN NEW.version := NEW.version + 1; RETURN NEW; END'",
            );
            body = "EXECUTE FUNCTION bump()";
        }
        side.execute(&format!(
            "CREATE TRIGGER bump BEFORE UPDATE ON east FOR EACH ROW {body}"
        ));
    }
    let rows =
        || [&east, &west].map(|side| side.value("SELECT CONCAT(kg, ' ', version) FROM east"));

    east.set_tables("{ name = 'east', ignore = ['version'] }");
    east.execute("UPDATE east SET kg = 5");
    let settled = east.launch_once().spawn().finish().succeeds();
    assert!(!settled.stderr.contains("trigger"), "{}", settled.stderr);
    assert_eq!(rows(), ["5 2", "5 3"]);
    assert_eq!(east.run_once().events(), 0);
}
