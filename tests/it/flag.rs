//! The `flag` method: a row is marked done only once Kafka has exactly what it holds.

use crate::fixtures::Method;
use crate::rig::Rig;

fn pending(rig: &Rig) -> Vec<String> {
    rig.column("SELECT id FROM parcel WHERE NOT synced ORDER BY id")
}

/// Loaded and acknowledged parcels, of which the first has changed since.
fn one_pending() -> Rig {
    let rig = Rig::parcels_under(Method::Flag, "never");
    assert!(pending(&rig).is_empty());
    rig.execute("UPDATE parcel SET note = 'first' WHERE id = 1");
    rig
}

#[test]
fn a_text_flag_is_set_and_not_published() {
    let rig = Rig::new(
        "CREATE TABLE parcel (id int PRIMARY KEY, note text, state char(1) DEFAULT 'N');
         INSERT INTO parcel VALUES (1, 'pending', 'N'), (2, 'done', 'Y'), (3, 'neither', 'X');
         GRANT UPDATE (state) ON parcel TO {name}",
    )
    .with_tables(
        "{ name = 'parcel', method = 'flag', flag = { column = 'state', pending = 'N', done = 'Y' }, sweep = '0s' }",
    );
    rig.publishes(&["r parcel 1", "r parcel 2", "r parcel 3"]);
    rig.execute("INSERT INTO parcel VALUES (4); UPDATE parcel SET state = 'N' WHERE id = 2");
    rig.publishes(&["c parcel 4"]);
    assert_eq!(
        rig.column("SELECT state FROM parcel ORDER BY id"),
        ["Y", "Y", "X", "Y"]
    );
    assert!(
        rig.settles()
            .iter()
            .all(|event| event.after().get("state").is_none())
    );
}

#[test]
fn only_pending_rows_are_read() {
    let rig = one_pending();
    assert_eq!(
        rig.publishes(&["u parcel 1"]).table("parcel")["rows_read"],
        1
    );
    assert_eq!(rig.publishes(&[]).table("parcel")["rows_read"], 0);
}

#[test]
fn the_flag_stays_pending_until_kafka_has_committed() {
    let rig = one_pending();
    for point in ["after-read", "before-commit", "after-commit"] {
        rig.crash_at(point);
        assert_eq!(pending(&rig), ["1"], "{point}");
    }
    assert_eq!(rig.settles().len(), 4);
    assert!(pending(&rig).is_empty());
}

#[test]
fn a_row_changed_after_the_read_stays_pending() {
    let rig = one_pending();
    let cycle = rig.run_once_until("before-acknowledge");
    rig.execute("UPDATE parcel SET note = 'second' WHERE id = 1");
    cycle.finish_from("before-acknowledge").succeeds();
    assert_eq!(pending(&rig), ["1"]);
    rig.publishes(&["u parcel 1"]);
    rig.verify();
}

#[test]
fn a_locked_row_is_published_and_marked_later_without_waiting() {
    let rig = one_pending();
    rig.execute("UPDATE parcel SET note = 'free' WHERE id = 2");
    let application = rig.begin("SELECT FROM parcel WHERE id = 1 FOR UPDATE");
    rig.publishes(&["u parcel 1", "u parcel 2"]);
    assert_eq!(pending(&rig), ["1"]);
    application.rollback();
    rig.settles();
    assert!(pending(&rig).is_empty());
}

#[test]
fn a_fenced_instance_acknowledges_nothing_even_without_events() {
    let rig = Rig::parcels_under(Method::Flag, "never");
    rig.execute("UPDATE parcel SET synced = false WHERE id = 1");
    let first = rig.run_once_until("after-read");
    rig.move_to_another_machine();
    rig.crash_at("after-read");
    first.finish_from("after-read").fails(1, &["fenced"]);
    assert_eq!(pending(&rig), ["1"]);
}

#[test]
fn rows_of_different_partitions_are_told_apart() {
    // One transaction writes both rows, at the same position of their partitions. Only the first is read.
    let rig = Rig::new(
        "CREATE TABLE parcel (id int PRIMARY KEY, note text, synced boolean DEFAULT false) PARTITION BY LIST (id);
         CREATE TABLE one PARTITION OF parcel FOR VALUES IN (1);
         CREATE TABLE two PARTITION OF parcel FOR VALUES IN (2);
         INSERT INTO parcel VALUES (1, 'shown'), (2, 'hidden');
         GRANT UPDATE (synced) ON parcel TO {name}",
    )
    .with_tables(
        "{ name = 'parcel', method = 'flag', flag = { column = 'synced', pending = false, done = true }, \
           where = \"note = 'shown'\" }",
    );
    assert_eq!(
        rig.value("SELECT count(DISTINCT concat(ctid, xmin)) FROM parcel"),
        "1"
    );
    rig.publishes(&["r parcel 1"]);
    assert_eq!(pending(&rig), ["2"]);
}

#[test]
fn a_missing_update_privilege_is_named() {
    let rig = one_pending();
    rig.execute("REVOKE UPDATE (synced) ON parcel FROM {name}");
    rig.run_gives_up(&["public.parcel", "GRANT", "UPDATE"]);
    rig.execute("GRANT UPDATE (synced) ON parcel TO {name}");
    rig.run_once();
    assert_eq!(rig.verify().len(), 4);
}
