//! The state directory is a cache that Kafka can rebuild; what Kafka has lost takes a `resync`.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;

use crate::fixtures::{Method, PARCEL_TOPIC, files_in, find};
use crate::rig::mysql::in_public;
use crate::rig::{Case, Event, Rig, matrix, shop, wait_until};

const CHANGES: &str =
    "UPDATE parcel SET note = 'new' WHERE id = 1; DELETE FROM parcel WHERE id = 2";
const CHANGED: [&str; 2] = ["u parcel 1", "d parcel 2"];
const ALL_AGAIN: [&str; 3] = ["r parcel 1", "r parcel 2", "r parcel 3"];

fn copy_directory(from: &Path, to: &Path) {
    if to.exists() {
        fs::remove_dir_all(to).unwrap();
    }
    let copy = std::process::Command::new("cp")
        .arg("-R")
        .args([from, to])
        .status();
    assert!(copy.unwrap().success());
}

matrix!(a_lost_state_directory_is_rebuilt: postgres, mysql, sqlserver, json, flat);
fn a_lost_state_directory_is_rebuilt(case: Case) {
    let rig = case.parcels();
    rig.execute(CHANGES);
    rig.remove_state_dir();
    rig.publishes(&CHANGED);
    rig.remove_state_dir();
    rig.settles();
}

matrix!(a_state_directory_that_is_removed_during_a_start_is_made_again: json);
fn a_state_directory_that_is_removed_during_a_start_is_made_again(case: Case) {
    // The first point is passed before the connector joins its group, and the others with the mirror open.
    for point in [
        "before-snapshot",
        "after-read",
        "before-commit",
        "after-commit",
    ] {
        let rig = case.parcels();
        rig.execute(CHANGES);
        let mut connector = rig.launch(&["run"]).pause_at(point).spawn();
        connector.wait_at(point);
        rig.remove_state_dir();
        connector.resume(point);
        connector.wait_for_fresh_cycle();
        rig.execute("UPDATE parcel SET note = 'newer' WHERE id = 1");
        connector.wait_for_fresh_cycle();
        assert_eq!(
            rig.verify().len(),
            ALL_AGAIN.len() + CHANGED.len() + 1,
            "{point}"
        );
    }
}

matrix!(no_position_is_lost_over_empty_cycles_and_a_stale_state_directory: postgres, mysql, sqlserver);
fn no_position_is_lost_over_empty_cycles_and_a_stale_state_directory(case: Case) {
    let rig = case.shop();
    rig.capture(
        &[
            ("customer", Method::Timestamp),
            ("orders", Method::Snapshot),
        ],
        "never",
    );
    let rig = rig.loaded();
    copy_directory(&rig.state_dir(), &rig.path("stale"));

    rig.execute("UPDATE customer SET name = 'first' WHERE id = 1");
    rig.publishes(&["u customer 1"]);
    rig.publishes(&[]);
    rig.execute("DELETE FROM orders WHERE id = 1");
    rig.publishes(&["d orders 1"]);
    rig.remove_state_dir();
    rig.publishes(&[]);

    rig.execute("UPDATE customer SET name = 'second' WHERE id = 1");
    copy_directory(&rig.path("stale"), &rig.state_dir());
    rig.publishes(&["u customer 1"]);
    rig.settles();
}

matrix!(a_damaged_state_directory_is_rebuilt: json);
fn a_damaged_state_directory_is_rebuilt(case: Case) {
    type Damage = fn(&mut Vec<u8>);
    let damages: [Damage; 4] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.fill(0xa5),
        // The store's structure survives this one; only the text of a row is wrong.
        |bytes| {
            if let Some(at) = bytes.windows(8).position(|window| window == b"parcel 1") {
                bytes[at] = b'P';
            }
        },
    ];
    for damage in damages {
        let rig = case.parcels();
        for file in files_in(&rig.state_dir()) {
            let mut bytes = fs::read(&file).unwrap();
            damage(&mut bytes);
            fs::write(file, bytes).unwrap();
        }
        rig.execute(CHANGES);
        rig.publishes(&CHANGED);
        rig.verify();
    }
}

matrix!(another_connectors_state_directory_is_not_believed: postgres);
fn another_connectors_state_directory_is_not_believed(case: Case) {
    let (rig, other) = (
        case.parcels(),
        case.parcels_and("UPDATE parcel SET note = 'other'")
            .loaded(),
    );
    copy_directory(&other.state_dir(), &rig.state_dir());
    rig.execute(CHANGES);
    rig.publishes(&CHANGED);
    rig.verify();
}

matrix!(a_state_directory_that_outlived_all_topics_is_not_believed: postgres, sqlserver);
fn a_state_directory_that_outlived_all_topics_is_not_believed(case: Case) {
    let rig = case.parcels();
    for topic in ["public.parcel", "state", "transaction"] {
        rig.kafka.delete_topic(&rig.topic(topic));
    }
    rig.publishes(&ALL_AGAIN);
    rig.verify();
}

matrix!(a_compacted_topic_rebuilds_the_mirror: postgres, flat_json);
fn a_compacted_topic_rebuilds_the_mirror(case: Case) {
    let rig = case.parcels();
    let topic = rig.expand(PARCEL_TOPIC);
    let eager = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0.0"),
        ("delete.retention.ms", "100"),
    ];
    rig.kafka.set_topic_settings(&topic, &eager);
    copy_directory(&rig.state_dir(), &rig.path("stale"));
    rig.execute(CHANGES);
    // Only an append closes a segment, and only closed segments are compacted.
    wait_until("parcel 2 and its tombstone are compacted away", || {
        rig.execute("UPDATE parcel SET changed = now() WHERE id = 3");
        rig.run_once();
        rig.records(&topic)
            .iter()
            .all(|record| record.key["id"] != 2)
    });

    // The stale copy still has parcel 2, and no tombstone is left to say otherwise.
    copy_directory(&rig.path("stale"), &rig.state_dir());
    rig.execute("INSERT INTO parcel VALUES (2, 'parcel 2', '2020-01-01')");
    rig.publishes(&["c parcel 2"]);
    rig.assert_folds_to_source(&rig.events());
}

/// The connector must stop and name `resync`, and after one be whole again.
#[track_caller]
fn needs_resync(rig: &Rig) {
    let records_before = rig
        .kafka
        .read(|topic| topic == rig.expand(PARCEL_TOPIC))
        .len();
    rig.execute("UPDATE parcel SET note = 'meanwhile' WHERE id = 3");
    rig.run_fails(1, &["parcel", "resync"]);
    assert_eq!(
        rig.kafka
            .read(|topic| topic == rig.expand(PARCEL_TOPIC))
            .len(),
        records_before
    );

    rig.command(&["resync", "parcel"]).succeeds();
    assert_eq!(rig.run_once().changes("parcel"), [3, 0, 0]);
    rig.remove_state_dir();
    rig.publishes(&[]);
}

matrix!(rows_that_retention_took_are_noticed: postgres);
fn rows_that_retention_took_are_noticed(case: Case) {
    let rig = case.parcels();
    rig.kafka
        .delete_records_before(&rig.expand(PARCEL_TOPIC), 1);
    rig.remove_state_dir();
    needs_resync(&rig);
    rig.assert_folds_to_source(&rig.events());
}

matrix!(a_recreated_topic_is_noticed: postgres, sqlserver);
fn a_recreated_topic_is_noticed(case: Case) {
    let rig = case.parcels();
    let topic = rig.expand(PARCEL_TOPIC);
    rig.kafka.delete_topic(&topic);
    rig.kafka
        .create_topic(&topic, 1, &[("cleanup.policy", "compact")]);
    needs_resync(&rig);
    rig.assert_folds_to_source(&rig.events());
}

matrix!(a_running_connector_notices_a_recreated_topic: json);
fn a_running_connector_notices_a_recreated_topic(case: Case) {
    let rig = case.parcels();
    let mut connector = rig.launch(&["run"]).pause_at("cycle-end").spawn();
    connector.wait_at("cycle-end");
    let topic = rig.expand(PARCEL_TOPIC);
    rig.kafka.delete_topic(&topic);
    rig.kafka
        .create_topic(&topic, 1, &[("cleanup.policy", "compact")]);
    rig.execute(CHANGES);
    connector
        .finish_from("cycle-end")
        .fails(1, &[&topic, "resync"]);
}

matrix!(a_foreign_record_that_swaps_a_row_is_noticed_though_the_count_fits: postgres, flat_json);
fn a_foreign_record_that_swaps_a_row_is_noticed_though_the_count_fits(case: Case) {
    let rig = case.parcels();
    let old = rig
        .kafka
        .read(|topic| topic == rig.expand(PARCEL_TOPIC))
        .remove(0);
    rig.execute("UPDATE parcel SET note = 'new'");
    rig.run_once();
    rig.kafka
        .produce(&old.topic, &old.key.unwrap(), old.value.as_deref());
    needs_resync(&rig);
    rig.assert_folds_to_source(&rig.events());
}

matrix!(a_foreign_tombstone_is_noticed: postgres, flat_json);
fn a_foreign_tombstone_is_noticed(case: Case) {
    let rig = case.parcels();
    let record = rig.change_records().remove(0);
    rig.kafka.produce(&record.topic, &record.raw_key, None);
    needs_resync(&rig);
}

matrix!(a_record_that_is_not_ours_is_named_or_passed_over: postgres);
fn a_record_that_is_not_ours_is_named_or_passed_over(case: Case) {
    let rig = case.parcels();
    let topic = rig.expand(PARCEL_TOPIC);
    rig.kafka.produce(&topic, b"stray", Some(b"not Avro"));
    rig.execute(CHANGES);
    let outcome = rig.launch_once().spawn().finish().says(&[&topic]);
    if outcome.status.success() {
        assert_eq!(outcome.audit().changes("parcel"), [0, 1, 1]);
    } else {
        outcome.fails(1, &["resync"]);
    }
}

matrix!(events_without_a_checkpoint_stop_the_connector: postgres);
fn events_without_a_checkpoint_stop_the_connector(case: Case) {
    let rig = case.parcels();
    rig.kafka.delete_topic(&rig.topic("state"));
    needs_resync(&rig);
    rig.verify();
}

matrix!(a_changed_partition_count_stops_with_the_way_on: postgres);
fn a_changed_partition_count_stops_with_the_way_on(case: Case) {
    let rig = case.parcels();
    let topic = rig.expand(PARCEL_TOPIC);
    rig.kafka.set_partitions(&topic, 4);
    rig.execute("UPDATE parcel SET note = 'new'");
    rig.run_fails(1, &[&topic, "partitions", "resync"]);
    assert_eq!(rig.events().len(), 3);

    rig.kafka.delete_topic(&topic);
    rig.configure("kafka.partitions = 4");
    rig.command(&["resync", "parcel"]).succeeds();
    rig.publishes(&ALL_AGAIN);
    rig.assert_folds_to_source(&rig.events());
}

matrix!(resync_publishes_the_named_tables_again_in_order_across_a_crash: postgres, sqlserver, flat_json);
fn resync_publishes_the_named_tables_again_in_order_across_a_crash(case: Case) {
    let rig = case.shop().loaded();
    rig.execute("DELETE FROM invoice WHERE id = 1");
    rig.command(&["resync", "invoice", "public.customer"])
        .succeeds();
    rig.configure("kafka.max_transaction_events = 8");
    rig.crash_at("after-commit");
    rig.run_once();

    let events = rig.settles();
    let again = &events[shop::ROWS as usize..];
    let reads = again.iter().filter(|event| event.op == 'r');
    assert_eq!(
        reads.map(Event::summary).collect::<HashSet<_>>().len(),
        10 + 9
    );
    find(again, "d invoice 1");
    assert!(find(again, "r customer 10").lsn < find(again, "r customer 1").lsn);
}

matrix!(resync_reaches_a_running_connector: postgres);
fn resync_reaches_a_running_connector(case: Case) {
    let rig = case.parcels();
    let mut connector = rig.start();
    connector.wait_for_fresh_cycle();
    for events in [6, 9] {
        rig.command(&["resync", "parcel"]).succeeds();
        connector.wait_until("the table is published again", |_| {
            rig.events().len() == events
        });
    }
    connector.wait_for_fresh_cycle();
    let log = connector.stop().stderr;
    assert!(
        !log.contains("fenced"),
        "resync fenced the connector: {log}"
    );
    assert_eq!(rig.verify().len(), 9);
}

matrix!(a_table_taken_out_of_the_configuration_publishes_nothing_and_catches_up_later: postgres, sqlserver);
fn a_table_taken_out_of_the_configuration_publishes_nothing_and_catches_up_later(case: Case) {
    let rig = case
        .parcels_and("CREATE TABLE shelf (id int PRIMARY KEY)")
        .loaded();
    rig.set_tables("{ name = 'shelf' }");
    rig.execute(&format!("{CHANGES}; INSERT INTO shelf VALUES (1)"));
    rig.publishes(&["c shelf 1"]);

    rig.set_tables("{ name = 'public.*' }");
    rig.remove_state_dir();
    rig.publishes(&CHANGED);
    rig.verify();
}

matrix!(a_foreign_record_in_the_state_topic_is_reported_and_passed_over: postgres);
fn a_foreign_record_in_the_state_topic_is_reported_and_passed_over(case: Case) {
    let (rig, target) = (case.parcels(), Rig::of(case.database, ""));
    let state = rig.topic("state");
    rig.kafka.produce(&state, b"stray\xff", Some(b"not ours"));
    rig.execute(CHANGES);
    assert!(rig.publishes(&CHANGED).log.contains("stray"));
    for command in ["status", "check"] {
        let report = rig
            .command(&[command, "--json"])
            .succeeds()
            .json_lines()
            .remove(0);
        assert!(report["warnings"].to_string().contains("stray"), "{report}");
    }
    rig.apply(&target, &[]);
    target.assert_equals(&rig, &["parcel"]);

    rig.kafka.produce(&state, b"stray\xff", None);
    assert!(!rig.publishes(&[]).log.contains("stray"));
    rig.kafka.produce(&state, b"2 head", Some(b"{}"));
    rig.run_fails(1, &[&state, "2 head", "later release"]);
}

matrix!(foreign_records_under_the_checkpoints_keys_are_written_over: json);
fn foreign_records_under_the_checkpoints_keys_are_written_over(case: Case) {
    let rig = case.parcels();
    let state = rig.topic("state");
    let first = rig.kafka.read(|topic| topic == state);
    rig.cycle(CHANGES);
    let keys: HashSet<_> = first
        .iter()
        .map(|record| record.key.clone().unwrap())
        .collect();
    let ours_are_last = || {
        let last: HashMap<_, _> = rig
            .kafka
            .read(|topic| topic == state)
            .into_iter()
            .map(|r| (r.key, r.value))
            .collect();
        last.values().all(|value| {
            value
                .as_ref()
                .is_some_and(|value| serde_json::from_slice::<serde_json::Value>(value).is_ok())
        })
    };

    keys.iter()
        .for_each(|key| rig.kafka.produce(&state, key, None));
    assert!(rig.publishes(&[]).log.contains("foreign records"));
    assert!(ours_are_last());

    let mut connector = rig.launch(&["run"]).pause_at("cycle-end").spawn();
    connector.wait_at("cycle-end");
    keys.iter()
        .for_each(|key| rig.kafka.produce(&state, key, Some(b"garbage")));
    connector.resume("cycle-end");
    connector.wait_until("the checkpoint is written again", |_| ours_are_last());
    connector.stop().says(&["foreign records"]);

    // An old head would give the next event a number that has been used.
    rig.kafka
        .produce(&state, b"1 head", first[0].value.as_deref());
    rig.execute("DELETE FROM parcel WHERE id = 3");
    rig.publishes(&["d parcel 3"]);
    rig.verify();
}

/// How many keys are left when a topic is folded.
fn live_keys(rig: &Rig, topic: &str) -> usize {
    let last: HashMap<_, _> = rig
        .kafka
        .read(|name| name == topic)
        .into_iter()
        .map(|r| (r.key, r.value))
        .collect();
    last.values().flatten().count()
}

matrix!(a_renamed_table_that_keeps_its_topic_is_refused_until_a_resync_removes_the_old_keys: postgres, sqlserver, json);
fn a_renamed_table_that_keeps_its_topic_is_refused_until_a_resync_removes_the_old_keys(case: Case) {
    let rig = case
        .parcels_and("")
        .with_tables("{ name = 'parcel', topic = '{name}.kept' }")
        .loaded();
    let topic = rig.topic("kept");
    for subject in ["key", "value"].into_iter().filter(|_| rig.has_registry()) {
        rig.registry
            .set_compatibility(&format!("{topic}-{subject}"), "NONE");
    }
    rig.execute(&case.database.rename("parcel", "packet"));
    rig.execute("DELETE FROM packet WHERE id = 2");
    rig.set_tables("{ name = 'packet', topic = '{name}.kept' }");
    rig.run_fails(1, &[&topic, "public.parcel", "resync public.packet"]);
    assert!(
        in_public(&rig.command(&["check"]).fails(1, &[]).stdout).contains("resync public.packet")
    );

    rig.command(&["resync", "packet"]).succeeds();
    rig.configure("kafka.max_transaction_events = 2");
    rig.crash_at("after-commit");
    rig.run_once();
    assert_eq!(live_keys(&rig, &topic), 2);
    rig.remove_state_dir();
    assert_eq!(rig.run_once().events(), 0);
    rig.command(&["verify"]).succeeds();
}

fn stream_of(tables: &str) -> String {
    format!("stream = [{{ topic = '{{name}}.all', tables = [{tables}] }}]")
}

const SHELF: &str = "CREATE TABLE shelf (id int PRIMARY KEY); INSERT INTO shelf VALUES (1), (2);";

matrix!(a_table_that_leaves_a_stream_for_its_own_topic_takes_its_keys_along: postgres, sqlserver);
fn a_table_that_leaves_a_stream_for_its_own_topic_takes_its_keys_along(case: Case) {
    let rig = case
        .parcels_and(SHELF)
        .with(&stream_of("'parcel', 'shelf'"))
        .loaded();
    let target = Rig::of(case.database, "");
    rig.apply(&target, &[]);
    rig.configure(&stream_of("'parcel'"));
    rig.execute("DELETE FROM shelf WHERE id = 1");
    rig.run_fails(1, &["public.shelf", "resync public.parcel"]);

    rig.command(&["resync", "parcel"]).succeeds();
    rig.run_once();
    assert_eq!(live_keys(&rig, &rig.topic("all")), 3);
    rig.command(&["verify"]).succeeds();
    rig.apply(&target, &[]);
    target.assert_equals(&rig, &["parcel", "shelf"]);
}

matrix!(a_stream_goes_on_without_a_table_but_verify_names_its_keys: postgres);
fn a_stream_goes_on_without_a_table_but_verify_names_its_keys(case: Case) {
    let rig = case
        .parcels_and(SHELF)
        .with(&stream_of("'parcel', 'shelf'"))
        .loaded();
    let target = Rig::of(case.database, "");
    rig.apply(&target, &[]);
    rig.configure(&format!(
        "table = [{{ name = 'parcel' }}]\n{}",
        stream_of("'parcel'")
    ));
    rig.execute("DELETE FROM shelf WHERE id = 1");
    assert!(rig.run_once().log.contains(".shelf"));
    assert!(
        rig.command(&["verify"])
            .fails(3, &[])
            .stdout
            .contains(".shelf")
    );

    rig.command(&["resync", "parcel"]).succeeds();
    rig.run_once();
    rig.command(&["verify"]).succeeds();

    rig.configure(&format!(
        "table = [{{ name = 'public.*' }}]\n{}",
        stream_of("'parcel', 'shelf'")
    ));
    assert_eq!(rig.run_once().changes("shelf"), [1, 0, 0]);
    rig.apply(&target, &[]);
    target.assert_equals(&rig, &["parcel", "shelf"]);
}
