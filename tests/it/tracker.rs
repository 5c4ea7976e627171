//! The `tracker` method and its triggers.

use std::io::Write;

use crate::fixtures::{Method, PARCEL};
use crate::rig::Rig;

const TRACKER: &str = r#"strandline."{name}_tracker""#;
const ENTRY: &str = "{ name = 'parcel', method = 'tracker', sweep = 'never' }";

fn tracked(sql: &str) -> Rig {
    let rig = Rig::new(sql).with_tables(ENTRY);
    rig.tracker("install");
    rig.loaded()
}

fn triggers(rig: &Rig) -> Vec<String> {
    rig.column("SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal ORDER BY 1")
}

fn backlog(rig: &Rig) -> Vec<String> {
    rig.column(&format!("SELECT t::text FROM {TRACKER} t"))
}

#[test]
fn only_noted_keys_are_read_and_their_notes_are_deleted() {
    let rig = tracked(PARCEL);
    rig.execute("UPDATE parcel SET note = 'confidential' WHERE id = 1");
    rig.execute("UPDATE parcel SET changed = now() WHERE id = 1; DELETE FROM parcel WHERE id = 2");
    let notes = backlog(&rig);
    assert!(
        !notes.is_empty() && !notes.concat().contains("confidential"),
        "{notes:?}"
    );

    let audit = rig.publishes(&["u parcel 1", "d parcel 2"]);
    assert_eq!(
        (
            &audit.table("parcel")["rows_read"],
            &audit.table("parcel")["swept"]
        ),
        (&1.into(), &false.into())
    );
    assert!(backlog(&rig).is_empty());
    rig.verify();
}

#[test]
fn install_and_remove_can_be_repeated() {
    let rig = tracked(PARCEL);
    let installed = triggers(&rig);
    rig.execute("DELETE FROM parcel WHERE id = 1");
    rig.tracker("install");
    assert_eq!(triggers(&rig), installed);
    rig.publishes(&["d parcel 1"]);

    rig.tracker("remove");
    rig.tracker("remove");
    assert!(triggers(&rig).is_empty());
    assert_eq!(
        rig.value(&format!("SELECT to_regclass('{TRACKER}') IS NULL")),
        "t"
    );
    rig.execute("INSERT INTO parcel (id) VALUES (4)");
}

#[test]
fn the_printed_sql_does_the_same_and_printing_changes_nothing() {
    let rig = Rig::new(PARCEL).with_tables(ENTRY);
    let script = |action| rig.command(&["tracker", action, "--sql"]).succeeds().stdout;
    let install = script("install");
    assert!(triggers(&rig).is_empty());
    rig.execute(&install);
    rig.run_once();
    rig.execute("DELETE FROM parcel WHERE id = 1");
    assert_eq!(
        rig.publishes(&["d parcel 1"]).table("parcel")["swept"],
        false
    );
    rig.execute(&script("remove"));
    assert!(triggers(&rig).is_empty());
}

#[test]
fn installing_without_the_rights_names_the_way_on() {
    let rig = Rig::new(PARCEL).with_tables(ENTRY);
    rig.command(&["tracker", "install"]).fails(1, &["--url"]);
    assert!(triggers(&rig).is_empty());
}

#[test]
fn every_way_of_writing_is_noted() {
    let rig = tracked(PARCEL);
    let mut session = rig.connect();
    let mut copy = session
        .client()
        .copy_in("COPY parcel (id) FROM STDIN")
        .unwrap();
    copy.write_all(b"4\n5\n").unwrap();
    copy.finish().unwrap();
    rig.execute(
        "INSERT INTO parcel (id) VALUES (1), (6) ON CONFLICT (id) DO UPDATE SET note = 'upsert'",
    );
    rig.execute("SET LOCAL session_replication_role = replica; DELETE FROM parcel WHERE id = 2");
    // An application's role, with no right to the tracker and no helpful search path.
    rig.execute(
        "GRANT SELECT, UPDATE ON parcel TO pg_monitor; SET LOCAL ROLE pg_monitor; SET LOCAL search_path = '';
         UPDATE public.parcel SET note = 'by the application' WHERE id = 3",
    );
    let audit = rig.publishes(&[
        "c parcel 4",
        "c parcel 5",
        "u parcel 1",
        "c parcel 6",
        "d parcel 2",
        "u parcel 3",
    ]);
    assert_eq!(audit.table("parcel")["swept"], false);

    rig.execute("DELETE FROM parcel WHERE id > 3");
    rig.run_once();
    rig.execute("TRUNCATE parcel; INSERT INTO parcel (id) VALUES (3)");
    rig.publishes(&["d parcel 1", "u parcel 3"]);
    rig.verify();
}

#[test]
fn keys_are_noted_faithfully_whatever_the_writers_settings() {
    let rig = tracked(
        r#"CREATE TABLE parcel ("Day" date, at timestamptz, ratio float8, tag text, seal bytea, span interval, note text,
                                PRIMARY KEY ("Day", at, ratio, tag, seal, span));
           INSERT INTO parcel SELECT '2024-02-03', '2024-02-03 04:05:06.789+00', 1 / 3.0, tag, '\x00ff', '-1 day -2 hours'
           FROM unnest(ARRAY['a,"b"', 'NULL', '']) tag"#,
    );
    rig.execute(
        "SET LOCAL datestyle = 'SQL, DMY'; SET LOCAL timezone = 'Asia/Kolkata'; SET LOCAL extra_float_digits = -10;
         SET LOCAL intervalstyle = 'sql_standard'; SET LOCAL bytea_output = 'escape';
         UPDATE parcel SET note = 'new' WHERE tag <> ''; DELETE FROM parcel WHERE tag = ''",
    );
    assert_eq!(rig.run_once().changes("parcel"), [0, 2, 1]);
    rig.verify();
}

#[test]
fn partitions_are_covered_old_and_new() {
    let rig = tracked(
        "CREATE TABLE parcel (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF parcel FOR VALUES FROM (0) TO (10);
         CREATE TABLE high PARTITION OF parcel FOR VALUES FROM (10) TO (20);
         INSERT INTO parcel VALUES (1), (2), (11)",
    );
    let steps: [(&str, &[&str]); 6] = [
        (
            "INSERT INTO low VALUES (3); UPDATE parcel SET id = 12 WHERE id = 2",
            &["c parcel 3", "d parcel 2", "c parcel 12"],
        ),
        ("TRUNCATE high", &["d parcel 11", "d parcel 12"]),
        (
            "CREATE TABLE rest PARTITION OF parcel DEFAULT; INSERT INTO rest VALUES (21)",
            &["c parcel 21"],
        ),
        ("INSERT INTO rest VALUES (22)", &["c parcel 22"]),
        ("TRUNCATE rest", &["d parcel 21", "d parcel 22"]),
        ("DROP TABLE low", &["d parcel 1", "d parcel 3"]),
    ];
    for (sql, expected) in steps {
        rig.execute(sql);
        rig.publishes(expected);
    }
    rig.verify();
}

#[test]
fn a_disabled_or_missing_trigger_is_covered_by_a_sweep_with_a_warning() {
    let rig = tracked(PARCEL);
    let warns = |expected: &str| {
        let log = rig.publishes(&[expected]).log;
        assert!(
            log.contains("public.parcel") && log.contains("tracker install"),
            "{log}"
        );
    };
    rig.execute("ALTER TABLE parcel DISABLE TRIGGER USER; DELETE FROM parcel WHERE id = 1");
    warns("d parcel 1");

    // What was written while the trigger was off is found even if it is on again by the next cycle.
    rig.tracker("install");
    rig.publishes(&[]);
    rig.execute("ALTER TABLE parcel DISABLE TRIGGER USER; DELETE FROM parcel WHERE id = 2");
    rig.tracker("install");
    rig.publishes(&["d parcel 2"]);

    rig.tracker("remove");
    rig.execute("INSERT INTO parcel (id) VALUES (4)");
    warns("c parcel 4");
    rig.verify();
}

#[test]
fn a_renamed_key_column_does_not_break_the_applications_writes() {
    let rig = tracked(PARCEL);
    rig.execute("ALTER TABLE parcel RENAME id TO number");
    rig.execute("UPDATE parcel SET note = 'new' WHERE number = 1");
    rig.execute("ALTER TABLE parcel RENAME number TO id");
    rig.publishes(&["u parcel 1"]);
    rig.verify();
}

#[test]
fn only_the_notes_that_were_read_are_deleted() {
    let rig = Rig::parcels_under(Method::Tracker, "never");
    let earlier_id = rig.begin("UPDATE parcel SET note = 'slow' WHERE id = 2");
    rig.execute("UPDATE parcel SET note = 'first' WHERE id = 1");
    let cycle = rig.run_once_until("before-commit");
    assert!(!backlog(&rig).is_empty(), "acknowledged before the commit");
    earlier_id.commit();
    rig.execute("UPDATE parcel SET note = 'second' WHERE id = 1");
    assert_eq!(cycle.finish_from("before-commit").audit().events(), 1);
    rig.publishes(&["u parcel 1", "u parcel 2"]);
    rig.verify();
}
