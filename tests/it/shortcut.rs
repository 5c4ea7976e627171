//! `snapshot` reads only rows with a new `xmin`, and notices when that would not be enough.

use crate::fixtures::{Method, PARCEL, find, for_each_method};
use crate::rig::{Rig, wait_until};

/// Loads the tables so that no open transaction, ours or another test's, is older than their rows.
fn loaded(sql: &str) -> Rig {
    let rig = Rig::new(sql);
    rig.wait_for_older_transactions();
    rig.loaded()
}

#[test]
fn only_written_rows_are_read() {
    let rig = loaded(&format!(
        "{PARCEL} INSERT INTO parcel (id) SELECT generate_series(4, 500)"
    ));
    assert_eq!(rig.publishes(&[]).table("parcel")["rows_read"], 0);

    rig.execute(
        "UPDATE parcel SET note = 'new' WHERE id = 7; INSERT INTO parcel (id) VALUES (501)",
    );
    rig.wait_for_older_transactions();
    assert_eq!(
        rig.publishes(&["u parcel 7", "c parcel 501"])
            .table("parcel")["rows_read"],
        2
    );

    rig.remove_state_dir();
    assert_eq!(rig.publishes(&[]).table("parcel")["rows_read"], 0);
    rig.verify();
}

#[test]
fn a_delete_hidden_by_an_insert_is_found() {
    let rig = loaded(PARCEL);
    rig.execute("DELETE FROM parcel WHERE id = 2; INSERT INTO parcel (id) VALUES (4)");
    rig.publishes(&["d parcel 2", "c parcel 4"]);
    rig.verify();
}

#[test]
fn a_delete_hidden_by_a_duplicate_of_an_unindexed_key_is_found() {
    let rig = Rig::new(PARCEL).with_tables("{ name = 'parcel', key = ['note'] }");
    rig.wait_for_older_transactions();
    rig.run_once();
    rig.execute("DELETE FROM parcel WHERE id = 2; INSERT INTO parcel (note) VALUES ('parcel 1')");
    rig.run_fails(1, &["public.parcel", "duplicate", "parcel 1"]);
    assert_eq!(rig.events().len(), 3);
}

#[test]
fn a_transaction_open_across_cycles_arrives_with_its_savepoints() {
    let rig = loaded(PARCEL);
    let mut slow = rig.begin("UPDATE parcel SET note = 'top' WHERE id = 1");
    slow.execute("SAVEPOINT a; UPDATE parcel SET note = 'kept' WHERE id = 2; RELEASE a");
    slow.execute("SAVEPOINT b; UPDATE parcel SET note = 'undone' WHERE id = 3; ROLLBACK TO b");
    for id in [4, 5] {
        rig.execute(&format!("INSERT INTO parcel (id) VALUES ({id})"));
        rig.publishes(&[&format!("c parcel {id}")]);
    }
    slow.commit();
    rig.publishes(&["u parcel 1", "u parcel 2"]);
    rig.verify();
}

for_each_method!(an_open_transaction_does_not_make_cycles_read_more_and_more: snapshot Snapshot, timestamp Timestamp);

fn an_open_transaction_does_not_make_cycles_read_more_and_more(method: Method) {
    let rig = Rig::parcels_under(method, "never");
    let slow = rig.begin("UPDATE parcel SET note = 'slow' WHERE id = 1");
    rig.execute("INSERT INTO parcel (note) SELECT generate_series(1, 100)");
    // Other tests' transactions can hold a cycle or two back.
    wait_until("a cycle reads only what has changed", || {
        rig.execute("INSERT INTO parcel DEFAULT VALUES");
        rig.run_once().table("parcel")["rows_read"] == 1
    });
    slow.commit();
    rig.publishes(&["u parcel 1"]);
    rig.verify();
}

#[test]
fn a_full_comparison_finds_a_second_row_under_a_key_whose_first_is_unchanged() {
    let rig = Rig::new(PARCEL)
        .with_tables("{ name = 'parcel', key = ['note'], where = 'true' }")
        .loaded();
    rig.execute("INSERT INTO parcel (note) VALUES ('parcel 1')");
    rig.run_fails(1, &["public.parcel", "duplicate", "parcel 1"]);
}

#[test]
fn vacuum_and_rewrites_give_no_events_and_hide_none() {
    let rig = loaded(PARCEL);
    for maintenance in [
        "VACUUM FREEZE parcel",
        "VACUUM FULL parcel",
        "CLUSTER parcel USING parcel_pkey",
    ] {
        rig.execute(&format!(
            "UPDATE parcel SET note = '{maintenance}' WHERE id = 1"
        ));
        rig.wait_for_older_transactions();
        rig.execute(maintenance);
        rig.publishes(&["u parcel 1"]);
    }
    rig.verify();
}

#[test]
fn renaming_an_enum_label_updates_rows_that_nobody_wrote() {
    let rig = loaded(
        "CREATE TYPE mood AS ENUM ('calm', 'glad');
         CREATE DOMAIN temper AS mood;
         CREATE TYPE entry AS (day int, mood mood);
         CREATE TABLE plain (id int PRIMARY KEY, value mood);
         CREATE TABLE listed (id int PRIMARY KEY, value temper[]);
         CREATE TABLE nested (id int PRIMARY KEY, value entry);
         INSERT INTO plain VALUES (1, 'calm'), (2, 'glad');
         INSERT INTO listed VALUES (1, '{calm}');
         INSERT INTO nested VALUES (1, '(1,calm)')",
    );
    rig.execute("ALTER TYPE mood ADD VALUE 'cross'");
    rig.publishes(&[]);
    rig.execute("ALTER TYPE mood RENAME VALUE 'calm' TO 'serene'");
    rig.publishes(&["u plain 1", "u listed 1", "u nested 1"]);
    rig.execute("ALTER TYPE entry ADD ATTRIBUTE note text");
    rig.publishes(&["u nested 1"]);
    assert_eq!(find(&rig.verify(), "u plain 1").after()["value"], "serene");
}

#[test]
fn a_column_replaced_by_one_of_the_same_name_is_noticed() {
    let rig = loaded(&format!("{PARCEL} DELETE FROM parcel WHERE id > 1"));
    rig.execute("ALTER TABLE parcel DROP changed, ADD changed timestamptz DEFAULT '2021-01-01'");
    rig.publishes(&["u parcel 1"]);
    rig.verify();
}

#[test]
fn a_table_swapped_for_an_old_one_of_the_same_size_is_noticed() {
    let rig = Rig::new(&format!(
        "{PARCEL} CREATE TABLE spare (LIKE parcel INCLUDING ALL);
         INSERT INTO spare TABLE parcel; UPDATE spare SET note = 'spare' WHERE id = 2"
    ));
    rig.wait_for_older_transactions();
    let rig = rig.with_tables("{ name = 'parcel' }").loaded();
    rig.execute("DROP TABLE parcel CASCADE; ALTER TABLE spare RENAME TO parcel");
    rig.publishes(&["u parcel 2"]);
    rig.verify();
}

#[test]
fn partitions_share_a_topic_and_bring_and_take_their_rows() {
    let rig = loaded(
        "CREATE TABLE visit (id int, year int, note text, PRIMARY KEY (id, year)) PARTITION BY LIST (year);
         CREATE TABLE visit_1 PARTITION OF visit FOR VALUES IN (1);
         CREATE TABLE visit_2 PARTITION OF visit FOR VALUES IN (2) PARTITION BY HASH (id);
         CREATE TABLE visit_2_all PARTITION OF visit_2 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         CREATE SCHEMA attic;
         CREATE TABLE attic.visit_0 (LIKE visit);
         INSERT INTO visit VALUES (1, 1), (2, 1), (3, 2);
         INSERT INTO attic.visit_0 VALUES (4, 0)",
    );
    rig.execute("UPDATE visit SET year = 2 WHERE id = 2");
    rig.publishes(&["d visit 2,1", "c visit 2,2"]);

    // One old row comes and one goes, so neither `xmin` nor the count shows it.
    rig.execute(
        "ALTER TABLE visit ATTACH PARTITION attic.visit_0 FOR VALUES IN (0);
         ALTER TABLE visit DETACH PARTITION visit_1; ALTER TABLE visit_1 SET SCHEMA attic",
    );
    rig.publishes(&["c visit 4,0", "d visit 1,1"]);
    assert!(
        rig.verify()
            .iter()
            .all(|event| event.record.topic == rig.topic("public.visit"))
    );
}

#[test]
fn rows_of_inheriting_children_come_and_go_with_them() {
    let rig = Rig::new(&format!(
        "{PARCEL} CREATE TABLE crate () INHERITS (parcel); CREATE TABLE barrel (LIKE parcel);
         INSERT INTO crate (id) VALUES (4); INSERT INTO barrel (id) VALUES (5)"
    ));
    rig.wait_for_older_transactions();
    let rig = rig.with_tables("{ name = 'parcel' }").loaded();
    rig.execute("ALTER TABLE crate NO INHERIT parcel; ALTER TABLE barrel INHERIT parcel");
    rig.publishes(&["d parcel 4", "c parcel 5"]);
    rig.verify();
}

#[test]
fn a_filter_that_looks_elsewhere_takes_no_shortcut() {
    let rig = Rig::new(&format!("{PARCEL} CREATE TABLE wanted AS SELECT 1 AS id"));
    rig.wait_for_older_transactions();
    let rig = rig
        .with_tables("{ name = 'parcel', where = 'id IN (SELECT id FROM wanted)' }")
        .loaded();
    rig.execute("UPDATE wanted SET id = 2");
    rig.publishes(&["d parcel 1", "c parcel 2"]);
    rig.verify();
}

#[test]
fn column_level_grants_are_enough() {
    let rig = Rig::new(&format!(
        "{PARCEL} REVOKE SELECT ON parcel FROM {{name}}; GRANT SELECT (id, note) ON parcel TO {{name}}"
    ));
    let rig = rig
        .with_tables("{ name = 'parcel', columns = ['id', 'note'] }")
        .loaded();
    rig.execute("UPDATE parcel SET note = 'new' WHERE id = 1; DELETE FROM parcel WHERE id = 2");
    rig.publishes(&["u parcel 1", "d parcel 2"]);
    rig.verify();
}
