//! The connector holds nothing while it waits, and gives way in a lock conflict.

use crate::fixtures::{Method, PARCEL, for_each_method};
use crate::rig::Rig;

for_each_method!(nothing_is_held_once_the_read_has_ended);
fn nothing_is_held_once_the_read_has_ended(method: Method) {
    let rig = Rig::parcels_under(method, "never");
    rig.execute("UPDATE parcel SET note = 'new' WHERE id = 1");
    let mut connector = rig.run_once_until("after-read");
    rig.assert_holds_nothing();
    for [from, to] in [
        ["after-read", "before-commit"],
        ["before-commit", "cycle-end"],
    ] {
        connector.advance(from, to);
        rig.assert_holds_nothing();
    }
    assert_eq!(connector.finish_from("cycle-end").audit().events(), 1);
}

#[test]
fn a_locked_table_is_waited_out_and_named() {
    let rig = Rig::parcels();
    rig.execute("UPDATE parcel SET note = 'new' WHERE id = 1");
    let migration = rig.begin("LOCK parcel");
    rig.run_gives_up(&["public.parcel", "lock"]);

    let mut connector = rig.start();
    connector.wait_for_log("public.parcel");
    migration.commit();
    connector.wait_for_fresh_cycle();
    connector.stop();
    assert_eq!(rig.verify().len(), 4);
}

#[test]
fn the_application_is_never_the_victim_of_a_deadlock() {
    let rig = Rig::new(&format!(
        "{PARCEL} CREATE TABLE shelf AS SELECT 1 AS id; ALTER TABLE shelf ADD PRIMARY KEY (id)"
    ));
    // The connector holds the table that it is reading, and has yet to lock the other.
    let mut connector = rig.run_once_until("mid-read");
    let held = rig.column(
        "SELECT relname FROM pg_locks JOIN pg_stat_activity USING (pid) JOIN pg_class c ON c.oid = relation
         WHERE usename = '{name}' AND relname IN ('parcel', 'shelf')",
    );
    let order = if held == ["shelf"] {
        "parcel, shelf"
    } else {
        "shelf, parcel"
    };

    // The application waits first, so its deadlock check would also be the first to fire.
    let mut application = rig.connect();
    std::thread::scope(|scope| {
        scope.spawn(|| application.execute(&format!("BEGIN; LOCK {order}; COMMIT")));
        rig.wait_for("SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = '{name}' AND wait_event_type = 'Lock'");
        connector.resume("mid-read");
    });
    connector.finish().succeeds();
    rig.verify();
}

#[test]
fn the_roles_own_settings_change_no_value() {
    let rig = Rig::new(
        "CREATE TABLE kept (id int PRIMARY KEY, span interval, during tstzrange, spot point, blobs bytea[], pair regclass);
         INSERT INTO kept VALUES (1, '1 mon -2 days', '[2024-01-02 03:04+00,)', '(0.1234567890123456,2)', '{ab}', 'pg_class')",
    )
    .loaded();
    rig.execute(
        "ALTER ROLE {name} SET timezone = 'Asia/Kolkata';
         ALTER ROLE {name} SET datestyle = 'German';
         ALTER ROLE {name} SET intervalstyle = 'sql_standard';
         ALTER ROLE {name} SET extra_float_digits = -5;
         ALTER ROLE {name} SET bytea_output = 'escape';
         ALTER ROLE {name} SET search_path = '';
         ALTER ROLE {name} SET standard_conforming_strings = off;
         ALTER ROLE {name} SET default_transaction_isolation = 'serializable';
         UPDATE kept SET id = id",
    );
    rig.settles();
}

const SLEEPERS: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE datname = '{name}' AND wait_event = 'PgSleep'";

/// The view's first rows fill the server's buffer, and so are sent. Its last takes an hour.
fn slow_view(first_id: &str) -> Rig {
    let rig = Rig::new(&format!(
        "CREATE VIEW slow AS SELECT CASE n WHEN 1 THEN {first_id} ELSE n END AS id, repeat('x', 1000) AS filler
         FROM generate_series(1, 21) n WHERE CASE n WHEN 21 THEN pg_sleep(3600) IS NULL ELSE true END"
    ));
    rig.with_tables("{ name = 'slow', key = ['id'] }")
}

#[test]
fn a_signal_cancels_the_read() {
    let rig = slow_view("1");
    // Otherwise the server would soon notice by itself.
    rig.execute(
        "DO $$ BEGIN IF current_setting('server_version_num')::int >= 140000 THEN
             ALTER ROLE {name} SET client_connection_check_interval = '1h'; END IF; END $$",
    );
    let connector = rig.start();
    rig.wait_for(&format!("SELECT ({SLEEPERS}) = 1"));
    connector.stop();
    rig.wait_for(&format!("SELECT ({SLEEPERS}) = 0"));
}

#[test]
fn a_row_that_stops_the_cycle_cancels_the_read() {
    let rig = slow_view("NULL");
    let connector = rig.run_once_until("mid-read");
    rig.wait_for(&format!("SELECT ({SLEEPERS}) = 1"));
    connector.finish_from("mid-read").fails(1, &["NULL"]);
    rig.wait_for(&format!("SELECT ({SLEEPERS}) = 0"));
}

#[test]
fn a_signal_cancels_a_subscribers_write() {
    let target = Rig::new(&format!(
        "{PARCEL} TRUNCATE parcel;
         CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(3600); RETURN NEW; END';
         CREATE TRIGGER dawdle BEFORE INSERT ON parcel FOR EACH ROW EXECUTE FUNCTION dawdle()"
    ));
    let source = Rig::parcels();
    let subscriber = source.launch_apply(&target, &[]).spawn();
    target.wait_for(&format!("SELECT ({SLEEPERS}) = 1"));
    subscriber.stop();
    target.wait_for(&format!("SELECT ({SLEEPERS}) = 0"));
}
