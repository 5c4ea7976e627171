//! Tables and columns come, go and change while the connector runs.
//!
//! The registry must have Confluent's default compatibility, BACKWARD.

use crate::fixtures::{Method, PARCEL, PARCEL_TOPIC, find, for_each_method};
use crate::rig::{Process, Rig};

const ALL_UPDATED: [&str; 3] = ["u parcel 1", "u parcel 2", "u parcel 3"];

/// What a running connector publishes for `sql`, sorted.
#[track_caller]
fn changes_after(rig: &Rig, connector: &mut Process, sql: &str) -> Vec<String> {
    let known = rig.events().len();
    rig.execute(sql);
    connector.wait_for_fresh_cycle();
    let mut changes = rig.history().split_off(known);
    changes.sort_unstable();
    changes
}

#[test]
fn columns_are_added_dropped_renamed_and_widened() {
    let rig = Rig::parcels();
    let mut connector = rig.start();
    let steps: [(&str, &[&str]); 9] = [
        ("ALTER TABLE parcel ADD weight int", &[]),
        ("UPDATE parcel SET weight = 5 WHERE id = 1", &["u parcel 1"]),
        (
            "ALTER TABLE parcel ADD fragile boolean NOT NULL DEFAULT true",
            &ALL_UPDATED,
        ),
        ("ALTER TABLE parcel DROP changed", &[]),
        ("ALTER TABLE parcel ALTER weight TYPE bigint", &[]),
        ("ALTER TABLE parcel ALTER note TYPE varchar(20)", &[]),
        ("ALTER TABLE parcel RENAME weight TO grams", &["u parcel 1"]),
        (
            "ALTER TABLE parcel ALTER note TYPE text USING upper(note)",
            &ALL_UPDATED,
        ),
        ("DELETE FROM parcel WHERE id = 2", &["d parcel 2"]),
    ];
    for (sql, expected) in steps {
        assert_eq!(changes_after(&rig, &mut connector, sql), expected, "{sql}");
    }
    connector.stop();
    rig.remove_state_dir();
    rig.settles();
}

for_each_method!(a_column_added_with_a_default_reaches_every_row: timestamp Timestamp, tracker Tracker, flag Flag);
fn a_column_added_with_a_default_reaches_every_row(method: Method) {
    let rig = Rig::parcels_under(method, "never");
    rig.execute("ALTER TABLE parcel ADD fragile boolean DEFAULT true");
    rig.publishes(&ALL_UPDATED);
    rig.verify();
}

#[test]
fn a_column_dropped_and_later_added_again_is_empty() {
    let rig = Rig::parcels();
    rig.execute("ALTER TABLE parcel DROP note");
    rig.publishes(&[]);
    rig.execute("ALTER TABLE parcel ADD note text");
    rig.publishes(&ALL_UPDATED);
    rig.verify();
}

#[test]
fn a_column_changed_between_snapshot_and_read_is_not_misread() {
    let rig = Rig::new(
        "CREATE TABLE pair (id int PRIMARY KEY, a text, b text); INSERT INTO pair VALUES (1, 'a', 'b')",
    );
    let racing = rig.run_once_until("after-snapshot");
    rig.execute("ALTER TABLE pair DROP a");
    racing.finish_from("after-snapshot").succeeds();
    assert_eq!(rig.settles().len(), 1);
}

#[test]
fn tables_appear_vanish_and_return_under_a_wildcard() {
    let rig = Rig::parcels();
    let mut connector = rig.start();
    let create = "CREATE TABLE shelf (id int PRIMARY KEY, note text); INSERT INTO shelf VALUES";
    let steps: [(&str, &[&str]); 3] = [
        (
            &format!("{create} (1, 'a'), (2, 'b'), (3, 'c')"),
            &["r shelf 1", "r shelf 2", "r shelf 3"],
        ),
        (
            "DROP TABLE shelf; DELETE FROM parcel WHERE id = 1",
            &["d parcel 1"],
        ),
        (
            &format!("{create} (1, 'a'), (2, 'new'), (4, 'd')"),
            &["c shelf 4", "d shelf 3", "u shelf 2"],
        ),
    ];
    for (sql, expected) in steps {
        assert_eq!(changes_after(&rig, &mut connector, sql), expected, "{sql}");
    }
    connector.stop();
    rig.verify();
}

#[test]
fn a_schema_that_the_registry_refuses_stops_with_the_way_on() {
    let rig = Rig::parcels();
    let subject = rig.topic("public.parcel-value");

    let mut connector = rig.start();
    connector.wait_for_fresh_cycle();
    rig.execute("ALTER TABLE parcel ALTER note TYPE int USING id * 10");
    connector
        .finish()
        .fails(1, &[&subject, "note", "NONE", "topic"]);
    assert_eq!(rig.events().len(), 3);

    rig.registry.set_compatibility(&subject, "NONE");
    rig.publishes(&ALL_UPDATED);
    rig.remove_state_dir();
    rig.publishes(&[]);
    rig.assert_folds_to_source(&rig.events());
}

#[test]
fn a_change_of_scale_or_unit_stops_though_the_registry_may_accept_it() {
    for (from, to, value) in [
        ("numeric(8, 2)", "numeric(8, 3)", "1.5"),
        ("date", "timestamptz", "2024-01-02"),
    ] {
        let rig = Rig::new(&format!(
            "CREATE TABLE parcel (id int PRIMARY KEY, measure {from}); INSERT INTO parcel VALUES (1, '{value}')"
        ))
        .loaded();
        let subject = rig.topic("public.parcel-value");

        rig.execute(&format!("ALTER TABLE parcel ALTER measure TYPE {to}"));
        rig.run_fails(1, &[&subject, "measure", "NONE", "topic"]);

        rig.set_tables("{ name = 'parcel', topic = '{name}.second' }");
        rig.publishes(&["r parcel 1"]);
        rig.remove_state_dir();
        assert_eq!(rig.settles().len(), 2);
    }
}

#[test]
fn a_changed_key_stops_with_the_way_on() {
    let rig = Rig::new(&PARCEL.replace("bigserial", "serial")).loaded();
    rig.execute("ALTER TABLE parcel ALTER id TYPE bigint");
    rig.run_fails(1, &["public.parcel", "key", "resync"]);
    assert_eq!(rig.events().len(), 3);

    rig.kafka.delete_topic(&rig.expand(PARCEL_TOPIC));
    rig.command(&["resync", "parcel"]).succeeds();
    rig.run_once();
    let events = rig.events();
    assert!(find(&events, "r parcel 1").lsn > 3);
    rig.assert_folds_to_source(&events);
}

#[test]
fn a_key_column_can_be_retyped_where_its_avro_type_stays() {
    let rig =
        Rig::new("CREATE TABLE code (id varchar(5) PRIMARY KEY); INSERT INTO code VALUES ('a')")
            .loaded();
    rig.execute("ALTER TABLE code ALTER id TYPE text; INSERT INTO code VALUES ('longer')");
    rig.publishes(&["c code longer"]);
    rig.verify();
}

#[test]
fn a_column_that_returns_is_cleared_in_the_rows_that_changed_while_it_was_gone() {
    let (rig, replica, history) = (Rig::parcels(), Rig::new(""), Rig::new(""));
    let follow = || {
        [(&replica, &[][..]), (&history, &["--history"])]
            .map(|(target, options)| rig.apply(target, options))
    };
    follow();
    rig.cycle("ALTER TABLE parcel DROP note");
    rig.cycle(
        "UPDATE parcel SET changed = now() WHERE id = 1; UPDATE parcel SET id = 4 WHERE id = 2",
    );
    follow();
    rig.remove_state_dir();
    rig.execute("ALTER TABLE parcel ADD note text");
    rig.configure("kafka.max_transaction_events = 1");
    rig.crash_at("after-commit");
    let audit = rig.run_once();
    let mut changes = rig.changes_of(&audit);
    changes.sort_unstable();
    assert_eq!(changes, ["r parcel 1", "r parcel 4", "u parcel 3"]);
    follow();
    let rows = rig.dump("(SELECT id, note, changed FROM parcel)");
    assert_eq!(replica.dump("(SELECT id, note, changed FROM parcel)"), rows);
    assert_eq!(
        history.dump("(SELECT id, note, changed FROM parcel_history WHERE is_current)"),
        rows
    );

    // With no change in between, nothing has stayed behind.
    for sql in [
        "ALTER TABLE parcel DROP note",
        "ALTER TABLE parcel ADD note text",
    ] {
        rig.execute(sql);
        rig.publishes(&[]);
    }
}

#[test]
fn a_column_that_is_included_again_replaces_what_a_resync_left_behind() {
    let (rig, target) = (Rig::parcels(), Rig::new(""));
    rig.apply(&target, &[]);
    rig.set_tables("{ name = 'parcel', exclude = ['note'] }");
    rig.command(&["resync", "parcel"]).succeeds();
    rig.cycle("UPDATE parcel SET note = NULL WHERE id = 1");
    rig.set_tables("{ name = 'parcel' }");
    rig.publishes(&["r parcel 1", "u parcel 2", "u parcel 3"]);
    rig.apply(&target, &[]);
    target.assert_equals(&rig, &["parcel"]);
}

#[test]
fn a_target_that_was_loaded_without_a_column_gets_its_values_when_it_returns() {
    let (rig, replica, history) = (Rig::parcels(), Rig::new(""), Rig::new(""));
    rig.set_tables("{ name = 'parcel', exclude = ['note'] }");
    rig.publishes(&[]);
    rig.apply(&replica, &["--reload"]);
    rig.apply(&history, &["--reload", "--history"]);
    rig.set_tables("{ name = 'parcel' }");
    rig.cycle("DELETE FROM parcel WHERE id = 3");
    rig.apply(&replica, &[]);
    rig.apply(&history, &["--history"]);
    let rows = rig.dump("(SELECT id, note, changed FROM parcel)");
    assert_eq!(replica.dump("(SELECT id, note, changed FROM parcel)"), rows);
    assert_eq!(
        history.dump("(SELECT id, note, changed FROM parcel_history WHERE is_current)"),
        rows
    );
    assert_eq!(
        replica.value("SELECT position ? 'left_out' FROM strandline.applied"),
        "f"
    );
}
