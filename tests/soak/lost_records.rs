//! The broker's own compaction takes records, and leaves no trace of them in the topic.

use crate::fixtures::PARCEL_TOPIC;
use crate::rig::{Process, Rig, wait_until};

const EAGER: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("segment.ms", "100"),
    ("min.cleanable.dirty.ratio", "0.0"),
    ("delete.retention.ms", "100"),
];

/// Only an append closes a segment, and only closed segments are compacted.
fn write_until(rig: &Rig, connector: &mut Process, what: &str, condition: impl Fn() -> bool) {
    wait_until(what, || {
        rig.execute("UPDATE parcel SET changed = now() WHERE id = 3");
        connector.wait_for_fresh_cycle();
        condition()
    });
}

fn lacks_parcel_2(rig: &Rig) -> bool {
    rig.records(PARCEL_TOPIC)
        .iter()
        .all(|record| record.key["id"] != 2)
}

#[test]
fn a_live_row_that_compaction_took_stops_the_connector_until_a_resync() {
    let rig = Rig::parcels();
    let topic = rig.expand(PARCEL_TOPIC);
    rig.kafka.set_topic_settings(&topic, &EAGER);
    let mut connector = rig.start();
    connector.wait_for_fresh_cycle();
    rig.kafka
        .produce(&topic, &rig.records(&topic)[1].raw_key, None);
    write_until(
        &rig,
        &mut connector,
        "parcel 2 and the stray tombstone are gone",
        || lacks_parcel_2(&rig),
    );
    connector.stop();

    rig.remove_state_dir();
    rig.execute("UPDATE parcel SET note = 'meanwhile' WHERE id = 1");
    rig.run_fails(
        1,
        &[
            &topic,
            "2 rows where the checkpoint has 3",
            "strandline resync public.parcel",
        ],
    );
    assert!(
        rig.events()
            .iter()
            .all(|event| event.after()["note"] != "meanwhile")
    );

    rig.command(&["resync", "parcel"]).succeeds();
    rig.publishes(&["r parcel 1", "r parcel 2", "r parcel 3"]);
    rig.remove_state_dir();
    rig.publishes(&[]);
    rig.assert_folds_to_source(&rig.events());
}

#[test]
fn compacted_events_and_checkpoints_are_enough_to_go_on() {
    let rig = Rig::parcels();
    let state = rig.topic("state");
    for topic in [&rig.expand(PARCEL_TOPIC), &state] {
        rig.kafka.set_topic_settings(topic, &EAGER);
    }
    // An aborted event and its checkpoint must not count as a key's latest.
    rig.execute("UPDATE parcel SET note = 'aborted' WHERE id = 1");
    rig.crash_at("before-commit");
    rig.execute(
        "UPDATE parcel SET note = 'parcel 1' WHERE id = 1; DELETE FROM parcel WHERE id = 2",
    );

    let checkpoints = || rig.kafka.read(|topic| topic == state);
    let mut connector = rig.start();
    connector.wait_for_fresh_cycle();
    let early = checkpoints().pop().unwrap();
    write_until(&rig, &mut connector, "both topics are compacted", || {
        lacks_parcel_2(&rig)
            && checkpoints()
                .iter()
                .filter(|record| record.offset <= early.offset)
                .count()
                <= 1
    });
    connector.stop();

    rig.remove_state_dir();
    rig.execute("INSERT INTO parcel VALUES (2)");
    rig.publishes(&["c parcel 2"]);
    rig.assert_folds_to_source(&rig.events());
}
