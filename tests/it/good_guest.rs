//! The connector holds nothing while it waits, and gives way in a lock conflict.

use crate::fixtures::{Method, PARCEL, for_each_method};
use crate::rig::Rig;

for_each_method!(nothing_is_held_once_the_read_has_ended);
fn nothing_is_held_once_the_read_has_ended(method: Method) {
    let rig = Rig::parcels_under(method, "never");
    rig.execute("UPDATE parcel SET note = 'new' WHERE id = 1");
    let mut connector = rig.run_once_until("after-read");
    rig.assert_holds_nothing();
    for [from, to] in [["after-read", "before-commit"], ["before-commit", "cycle-end"]] {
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
    let rig =
        Rig::new(&format!("{PARCEL} CREATE TABLE shelf AS SELECT 1 AS id; ALTER TABLE shelf ADD PRIMARY KEY (id)"));
    // The connector holds the table that it is reading, and has yet to lock the other.
    let mut connector = rig.run_once_until("mid-read");
    let held = rig.column(
        "SELECT relname FROM pg_locks JOIN pg_stat_activity USING (pid) JOIN pg_class c ON c.oid = relation
         WHERE usename = '{name}' AND relname IN ('parcel', 'shelf')",
    );
    let order = if held == ["shelf"] { "parcel, shelf" } else { "shelf, parcel" };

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
