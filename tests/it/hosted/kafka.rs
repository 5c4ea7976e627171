//! Brokers that speak Kafka's protocol in part, and producers that share a topic.

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::fixtures::{OUTBOX, OUTBOX_ENTRY, PARCEL, PARCEL_TOPIC};
use crate::rig::relay::Relay;
use crate::rig::{PATIENCE, Rig};

const FETCH: u8 = 1;
const METADATA: u8 = 3;
const API_VERSIONS: i16 = 18;
const DELETE_TOPICS: u8 = 20;
const DESCRIBE_CONFIGS: u8 = 32;
const DELETE_GROUPS: u8 = 42;

fn through_relay(rig: &Rig) -> Relay {
    let relay = Relay::to_kafka(&rig.servers.kafka);
    rig.configure(&format!("kafka.brokers = '{}'", relay.address));
    relay
}

/// Edits each entry of the broker's list of requests: two bytes each for its number, least and greatest version.
fn edit_versions(relay: &Relay, edit: fn(&mut [u8])) {
    const BEFORE_THE_LIST: usize = 11;
    relay.edit_answers(move |request, answer| {
        if request == Some(API_VERSIONS) {
            let count = usize::from(answer[BEFORE_THE_LIST - 1]) - 1;
            answer[BEFORE_THE_LIST..]
                .chunks_mut(7)
                .take(count)
                .for_each(edit);
        }
    });
}

#[test]
fn a_broker_that_tells_no_settings_and_takes_only_gzip_is_used_with_a_warning() {
    let rig = Rig::new(PARCEL).with("kafka.properties = { 'compression.type' = 'gzip' }");
    let relay = through_relay(&rig);
    edit_versions(&relay, |entry| {
        entry[0] = u8::from(entry[1] == DESCRIBE_CONFIGS)
    });
    assert!(rig.run_once().log.contains("keeps its settings to itself"));
    rig.check_warns(&["keeps its settings to itself"]);
    assert_eq!(rig.settles().len(), 3);
}

#[test]
fn a_compaction_lag_that_the_broker_does_not_report_is_warned_of() {
    let rig = Rig::new(PARCEL);
    let relay = through_relay(&rig);
    relay.replace_in_answers("min.compaction.lag.ms", "some.other.setting.ms");
    assert!(rig.run_once().log.contains("less than keep_whole"));
    rig.check_warns(&["less than keep_whole", "min.compaction.lag.ms"]);
}

fn hide_topic_ids(relay: &Relay) {
    edit_versions(relay, |entry| match entry[1] {
        METADATA => entry[5] = 9,
        FETCH => entry[5] = 12,
        _ => {}
    });
}

#[test]
fn without_topic_ids_a_new_topic_is_noticed_and_an_upgrade_is_no_loss() {
    let (rig, target) = (Rig::new(PARCEL), Rig::new(""));
    let relay = through_relay(&rig);
    hide_topic_ids(&relay);
    rig.run_once();
    rig.apply(&target, &[]);
    rig.check_warns(&["no ids"]);

    rig.kafka.delete_topic(&rig.expand(PARCEL_TOPIC));
    rig.execute(
        "DELETE FROM parcel WHERE id = 1; INSERT INTO parcel SELECT generate_series(4, 20)",
    );
    rig.follow_advice(&rig.run_fails(1, &["resync"]).stderr);
    rig.run_once();
    rig.apply(&target, &[]);
    target.assert_equals(&rig, &["parcel"]);

    relay.edit_answers(|_, _| ());
    rig.execute("DELETE FROM parcel WHERE id = 2");
    rig.publishes(&["d parcel 2"]);
    rig.apply(&target, &[]);
    target.assert_equals(&rig, &["parcel"]);
    rig.remove_state_dir();
    rig.publishes(&[]);
}

#[test]
fn another_producers_open_transaction_is_waited_for_and_no_abort_is_advised() {
    let rig = Rig::new(OUTBOX).with_tables(OUTBOX_ENTRY);
    let topic = rig.expand("outbox.event.{name}");
    rig.kafka.create_topic(&topic, 1, &[]);
    let mut config = ClientConfig::new();
    let other: BaseProducer = config
        .set("bootstrap.servers", &rig.servers.kafka)
        .set("transactional.id", &topic)
        .create()
        .unwrap();
    other.init_transactions(PATIENCE).unwrap();
    other.begin_transaction().unwrap();
    other
        .send(BaseRecord::to(&topic).key("theirs").payload("theirs"))
        .unwrap();
    other.flush(PATIENCE).unwrap();

    rig.execute("INSERT INTO outbox DEFAULT VALUES");
    let mut connector = rig.launch(&["run", "--timeout", "3s"]).spawn();
    connector.wait_for_log("may be another producer's");
    other.commit_transaction(PATIENCE).unwrap();
    connector.wait_until("the outbox is empty", |_| {
        rig.value("SELECT count(*) FROM outbox") == "0"
    });
    assert!(!connector.stop().stderr.contains("abort"));
    assert_eq!(rig.kafka.read(|found| found == topic).len(), 2);
}

#[test]
fn a_teardown_that_may_not_delete_topics_leaves_them_readable_and_one_that_cannot_delete_groups_ends()
 {
    let rig = Rig::parcels();
    let relay = through_relay(&rig);
    edit_versions(&relay, |entry| {
        entry[0] = u8::from(entry[1] == DELETE_TOPICS)
    });
    rig.command(&["teardown", "--yes"]).fails(1, &["delete"]);
    let subject = rig.topic("public.parcel-value");
    assert!(rig.registry.has(&subject) && rig.state_dir().exists());

    edit_versions(&relay, |entry| {
        entry[0] = u8::from(entry[1] == DELETE_GROUPS)
    });
    rig.command(&["teardown", "--yes"])
        .succeeds()
        .says(&["cannot delete the group"]);
    assert!(!rig.registry.has(&subject));
    rig.assert_left_no_trace();
}
