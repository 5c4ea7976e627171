//! Debezium's envelope, and the topics and subjects that carry it.

use serde_json::{Value, json};

use crate::fixtures::{PARCEL, PARCEL_TOPIC, find};
use crate::rig::Rig;

#[test]
fn events_are_debeziums_envelope() {
    let started = jiff::Timestamp::now().as_millisecond();
    let rig = Rig::parcels();
    rig.execute("UPDATE parcel SET note = 'new' WHERE id = 1; DELETE FROM parcel WHERE id = 2");
    rig.run_once();
    let events = rig.verify();

    let row = |id, note| json!({ "id": id, "note": note, "changed": "2020-01-01T00:00:00Z" });
    let (update, delete) = (find(&events, "u parcel 1"), find(&events, "d parcel 2"));
    assert_eq!(
        [update.before(), update.after()],
        [&row(1, "parcel 1"), &row(1, "new")]
    );
    assert_eq!(
        [delete.before(), delete.after()],
        [&row(2, "parcel 2"), &Value::Null]
    );
    assert_eq!(update.record.key, json!({ "id": 1 }));
    assert_eq!(update.record.topic, rig.expand(PARCEL_TOPIC));

    let (envelope, source) = (&update.record.value, &update.record.value["source"]);
    let fields: Vec<_> = envelope.as_object().unwrap().keys().take(6).collect();
    assert_eq!(
        fields,
        ["before", "after", "source", "transaction", "op", "ts_ms"]
    );
    assert_eq!(
        [&source["connector"], &source["name"], &source["db"]],
        ["postgresql", &rig.name, &rig.name]
    );
    assert_eq!(source["snapshot"], "false");
    assert_ne!(
        find(&events, "r parcel 1").record.value["source"]["snapshot"],
        "false"
    );
    let now = jiff::Timestamp::now().as_millisecond();
    assert!((started..=now).contains(&envelope["ts_ms"].as_i64().unwrap()));

    let end = rig.records("{name}.transaction").pop().unwrap();
    assert_eq!(
        end.value["data_collections"],
        json!([{ "data_collection": "public.parcel", "event_count": 2 }])
    );
}

#[test]
fn only_key_columns_are_required_in_a_schema() {
    let rig = Rig::new(&format!(
        "{PARCEL} ALTER TABLE parcel ALTER note SET NOT NULL"
    ))
    .loaded();
    let topic = rig.expand(PARCEL_TOPIC);
    let fields = rig.row_fields(&topic);
    assert_eq!(
        (&fields[0]["type"], fields[0].get("default")),
        (&json!("long"), None)
    );
    assert_eq!(
        (&fields[1]["type"], fields[1].get("default")),
        (&json!(["null", "string"]), Some(&Value::Null))
    );
    for (subject, record) in [("key", "Key"), ("value", "Envelope")] {
        let schema = rig.registry.latest(&format!("{topic}-{subject}"));
        assert_eq!([&schema["namespace"], &schema["name"]], [&topic, record]);
    }
}

#[test]
fn topic_and_namespace_can_be_chosen() {
    let rig = Rig::new(PARCEL).with("namespace = 'com.example'");
    let rig = rig
        .with_tables("{ name = 'parcel', topic = '{name}.post-room' }")
        .loaded();
    assert_eq!(rig.verify()[0].record.topic, rig.topic("post-room"));
    let schema = rig.registry.latest(&rig.topic("post-room-value"));
    assert_eq!(schema["namespace"], "com.example.public.parcel");
}

#[test]
fn topics_are_created_to_keep_every_event_for_keep_whole() {
    let rig = Rig::new(PARCEL)
        .with("kafka = { keep_whole = '2d', partitions = 3 }")
        .loaded();
    let two_days = "172800000";
    for (topic, setting, value) in [
        ("public.parcel", "cleanup.policy", "compact"),
        ("public.parcel", "min.compaction.lag.ms", two_days),
        ("public.parcel", "delete.retention.ms", two_days),
        ("transaction", "cleanup.policy", "delete"),
        ("transaction", "retention.ms", two_days),
        ("state", "cleanup.policy", "compact"),
        ("state", "min.compaction.lag.ms", "0"),
    ] {
        assert_eq!(
            rig.kafka.topic_setting(&rig.topic(topic), setting),
            value,
            "{setting} of {topic}"
        );
    }
    let topics = rig.kafka.topics();
    assert_eq!(
        ["public.parcel", "transaction", "state"].map(|topic| topics[&rig.topic(topic)]),
        [3, 1, 1]
    );
}

#[test]
fn a_topic_whose_policy_can_delete_live_keys_is_refused() {
    for (topic, policy) in [("public.parcel", "compact,delete"), ("state", "delete")] {
        let rig = Rig::new(PARCEL);
        rig.kafka
            .create_topic(&rig.topic(topic), 1, &[("cleanup.policy", policy)]);
        rig.run_fails(1, &[&rig.topic(topic), "cleanup.policy"]);
        assert!(rig.events().is_empty());
    }
}

#[test]
fn without_create_topics_a_missing_topic_is_named() {
    let rig = Rig::new(PARCEL).with("kafka.create_topics = false");
    for (topic, policy) in [
        ("state", "compact"),
        ("transaction", "delete"),
        ("audit", "delete"),
    ] {
        rig.kafka
            .create_topic(&rig.topic(topic), 1, &[("cleanup.policy", policy)]);
    }
    let topic = rig.expand(PARCEL_TOPIC);
    rig.run_gives_up(&[&topic, "create_topics"]);
    assert!(!rig.kafka.topics().contains_key(&topic));

    rig.kafka
        .create_topic(&topic, 2, &[("cleanup.policy", "compact")]);
    rig.loaded().verify();
}

#[test]
fn without_auto_register_schemas_are_only_looked_up() {
    let rig = Rig::parcels().with("registry.auto_register = false");
    rig.remove_state_dir();
    rig.execute("UPDATE parcel SET note = 'known schema' WHERE id = 1");
    rig.publishes(&["u parcel 1"]);

    rig.execute("ALTER TABLE parcel ADD weight int DEFAULT 1");
    rig.run_gives_up(&[&rig.topic("public.parcel-value"), "auto_register"]);
    assert_eq!(rig.row_fields(PARCEL_TOPIC).len(), 3);
}
