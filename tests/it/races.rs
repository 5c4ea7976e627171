//! PostgreSQL's changes that ignore a snapshot, each committed between a cycle's snapshot and its read.

use crate::fixtures::PARCEL;
use crate::nothing_invented::shows_before_or_after;
use crate::rig::{Case, Rig};

const VIEW: &str = "CREATE VIEW shown AS TABLE parcel;";
const TRUNCATE: &str =
    "CREATE TEMP TABLE kept AS TABLE parcel; TRUNCATE parcel; INSERT INTO parcel TABLE kept";
const REWRITE: &str =
    "ALTER TABLE parcel ADD filler float8 DEFAULT random(); ALTER TABLE parcel DROP filler";

/// Parcels 1 and 2 in partition `low` and 3 in `high`; parcel 4 waits in `spare`.
const PARTITIONED: &str = "
    CREATE TABLE parcel (id int PRIMARY KEY, note text) PARTITION BY LIST (id);
    CREATE TABLE low PARTITION OF parcel FOR VALUES IN (1, 2);
    CREATE TABLE high PARTITION OF parcel FOR VALUES IN (3);
    CREATE TABLE spare (LIKE parcel);
    INSERT INTO parcel VALUES (1), (2), (3);
    INSERT INTO spare VALUES (4);";
const ATTACH: &str = "ALTER TABLE parcel ATTACH PARTITION spare FOR VALUES IN (4)";
const DETACH: &str = "ALTER TABLE parcel DETACH PARTITION high";

/// The form of the records plays no part, and JSON spares the registry.
#[track_caller]
fn race(schema: &str, relation: &str, change: &str, effects: &[(char, i32)]) {
    shows_before_or_after(Case::json().rig(schema), relation, change, effects);
}

#[test]
fn truncate_under_a_view() {
    race(&format!("{PARCEL} {VIEW}"), "shown", TRUNCATE, &[]);
}

#[test]
fn truncate_of_one_partition() {
    race(
        PARTITIONED,
        "parcel",
        "TRUNCATE high; INSERT INTO high VALUES (3)",
        &[],
    );
}

#[test]
fn rewrite_after_the_snapshot() {
    race(PARCEL, "parcel", REWRITE, &[]);
}

#[test]
fn rewrite_under_a_view() {
    race(&format!("{PARCEL} {VIEW}"), "shown", REWRITE, &[]);
}

const COPY_AND_SWAP: &str = "
    CREATE TABLE fresh (LIKE parcel INCLUDING ALL); INSERT INTO fresh TABLE parcel;
    ALTER TABLE parcel RENAME TO retired; ALTER TABLE fresh RENAME TO parcel;";

#[test]
fn rename_swap_after_the_snapshot() {
    race(PARCEL, "parcel", COPY_AND_SWAP, &[]);
}

#[test]
fn rename_swap_under_a_view() {
    let change = format!("{COPY_AND_SWAP} CREATE OR REPLACE VIEW shown AS TABLE parcel");
    race(&format!("{PARCEL} {VIEW}"), "shown", &change, &[]);
}

#[test]
fn refresh_after_the_snapshot() {
    let schema = format!("{PARCEL} CREATE MATERIALIZED VIEW stored AS TABLE parcel;");
    race(&schema, "stored", "REFRESH MATERIALIZED VIEW stored", &[]);
}

#[test]
fn refresh_under_a_view() {
    let schema = format!(
        "{PARCEL} CREATE MATERIALIZED VIEW stored AS TABLE parcel; CREATE VIEW shown AS TABLE stored"
    );
    race(&schema, "shown", "REFRESH MATERIALIZED VIEW stored", &[]);
}

#[test]
fn attach_after_the_snapshot() {
    race(PARTITIONED, "parcel", ATTACH, &[('c', 4)]);
}

#[test]
fn attach_under_a_view() {
    race(
        &format!("{PARTITIONED} {VIEW}"),
        "shown",
        ATTACH,
        &[('c', 4)],
    );
}

#[test]
fn detach_after_the_snapshot() {
    race(PARTITIONED, "parcel", DETACH, &[('d', 3)]);
}

#[test]
fn detach_under_a_view() {
    race(
        &format!("{PARTITIONED} {VIEW}"),
        "shown",
        DETACH,
        &[('d', 3)],
    );
}

#[test]
fn a_partition_replaced_under_a_view() {
    let change = "DROP TABLE high; CREATE TABLE high PARTITION OF parcel FOR VALUES IN (3); INSERT INTO high VALUES (3)";
    race(&format!("{PARTITIONED} {VIEW}"), "shown", change, &[]);
}

/// Parcels 1 and 2 are the parent's own, and 3 is a grandchild's; parcel 4 waits in `spare`.
const INHERITED: &str = "
    CREATE TABLE parcel (id int PRIMARY KEY, note text);
    CREATE TABLE child () INHERITS (parcel);
    CREATE TABLE grandchild () INHERITS (child);
    CREATE TABLE spare (LIKE parcel);
    INSERT INTO parcel VALUES (1), (2);
    INSERT INTO grandchild VALUES (3);
    INSERT INTO spare VALUES (4);";

#[test]
fn a_child_dropped_after_the_snapshot_with_its_rows_moved_up() {
    race(
        INHERITED,
        "parcel",
        "INSERT INTO parcel TABLE child; DROP TABLE child CASCADE",
        &[],
    );
}

#[test]
fn a_grandchild_dropped_under_a_view() {
    race(
        &format!("{INHERITED} {VIEW}"),
        "shown",
        "INSERT INTO parcel TABLE grandchild; DROP TABLE grandchild",
        &[],
    );
}

#[test]
fn no_inherit_after_the_snapshot() {
    race(
        INHERITED,
        "parcel",
        "ALTER TABLE grandchild NO INHERIT child",
        &[('d', 3)],
    );
}

#[test]
fn inherit_under_a_view() {
    race(
        &format!("{INHERITED} {VIEW}"),
        "shown",
        "ALTER TABLE spare INHERIT child",
        &[('c', 4)],
    );
}

#[test]
fn a_change_of_inheritance_that_was_rolled_back_holds_up_no_read() {
    let rig = Rig::new(INHERITED).with_tables("{ name = 'parcel' }");
    let racing = rig.run_once_until("after-snapshot");
    rig.begin("DROP TABLE grandchild; ALTER TABLE spare INHERIT child")
        .rollback();
    let audit = racing.finish_from("after-snapshot").audit();
    assert_eq!(audit.events(), 3);
    assert!(!audit.log.contains("discarded"), "{}", audit.log);
}
