//! What stops `apply` is named, its cycle rolls back, and a later run goes on from there.

use crate::fixtures::{PARCEL, PARCEL_TOPIC, find};
use crate::rig::Rig;

#[test]
fn a_violated_constraint_names_its_event_and_only_that_cycle_waits() {
    let source = Rig::parcels();
    let target = Rig::new(&format!(
        "{PARCEL} TRUNCATE parcel; ALTER TABLE parcel ADD CONSTRAINT no_7 CHECK (id <> 7)"
    ));
    let loaded = source.dump("parcel");
    source
        .cycle("DELETE FROM parcel WHERE id = 1; INSERT INTO parcel SELECT generate_series(4, 40)");

    let offset = format!(
        "offset {},",
        find(&source.events(), "c parcel 7").record.offset
    );
    let facts = [
        &source.expand(PARCEL_TOPIC),
        &offset,
        "public.parcel",
        r#"{\"id\":7}"#,
        "no_7",
    ];
    source.try_apply(&target, &[]).fails(1, &facts);
    assert_eq!(target.dump("parcel"), loaded);

    target.execute("ALTER TABLE parcel DROP CONSTRAINT no_7");
    assert_eq!(source.apply(&target, &[]), [1, 38]);
    target.assert_equals(&source, &["parcel"]);
}

#[test]
fn a_column_of_the_wrong_type_is_refused_even_where_postgresql_would_round_or_cut() {
    let source = Rig::new(&format!(
        "{PARCEL} ALTER TABLE parcel ADD price numeric(6, 2) DEFAULT 1.25"
    ))
    .loaded();
    let wrong_types = [
        ("note", "int"),
        ("note", "varchar(3)"),
        ("changed", "date"),
        ("price", "numeric(6, 1)"),
        ("price", "real"),
    ];
    for (column, wrong) in wrong_types {
        let target = Rig::new(&format!(
            "CREATE TABLE parcel (id int PRIMARY KEY, {column} {wrong})"
        ));
        let shown = target.value(&format!("SELECT '{wrong}'::regtype"));
        source.try_apply(&target, &[]).fails(
            1,
            &[
                &source.expand(PARCEL_TOPIC),
                "offset 0,",
                r#"{\"id\":1}"#,
                &shown,
            ],
        );
        assert!(target.dump("parcel").is_empty());
    }
}

#[test]
fn a_record_that_is_no_event_stops_it_after_the_cycles_before_it() {
    let (source, target) = (Rig::parcels(), Rig::new(""));
    let (topic, loaded) = (source.expand(PARCEL_TOPIC), source.dump("parcel"));
    let key = find(&source.events(), "r parcel 2").record.raw_key.clone();
    source.kafka.produce(&topic, &key, Some(b"not Avro"));
    let facts = [
        &topic,
        "offset 4,",
        "public.parcel",
        r#"{\"id\":2}"#,
        "--reload",
    ];
    for _ in 0..2 {
        source.try_apply(&target, &[]).fails(1, &facts);
        assert_eq!(target.dump("parcel"), loaded);
    }

    source.command(&["resync", "parcel"]).succeeds();
    source.cycle("UPDATE parcel SET note = 'later'");
    source.try_apply(&target, &[]).fails(1, &facts);
    source.apply(&target, &["--reload"]);
    target.assert_equals(&source, &["parcel"]);
    assert_eq!(source.apply(&target, &[]), [0, 0]);
}

#[test]
fn the_source_is_never_contacted_and_a_wrong_target_is_named_without_its_password() {
    let (source, target) = (Rig::parcels(), Rig::new(""));
    source.execute("ALTER ROLE {name} NOLOGIN");
    assert_eq!(source.apply(&target, &[]), [1, 3]);

    let (host, port) = target.host_and_port();
    let absent = format!("postgres://postgres:hush@{host}:{port}/absent");
    let outcome = source
        .command(&["apply", "--once", "--timeout", "1s", "--target", &absent])
        .fails(1, &["absent"]);
    assert!(!outcome.stderr.contains("hush"), "{}", outcome.stderr);
    let read_only = Rig::new("");
    source
        .command(&["apply", "--once", "--target", &read_only.reader_url()])
        .fails(1, &["permission denied", "GRANT"]);
}

#[test]
fn a_position_of_another_format_is_refused() {
    let (source, target) = (Rig::parcels(), Rig::new(""));
    source.apply(&target, &[]);
    target.execute("UPDATE strandline.applied SET format = 2");
    source
        .try_apply(&target, &[])
        .fails(1, &["strandline.applied", "format 1"]);
}
