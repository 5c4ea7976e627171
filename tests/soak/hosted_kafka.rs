//! Clusters that refuse a topic: by a policy, or while brokers are away.

use crate::fixtures::PARCEL;
use crate::rig::{Named, Rig};
use crate::servers::Broker;

#[test]
fn topics_get_the_settings_that_a_policy_allows_and_a_warning_names_the_weaker_promise() {
    let broker = Broker::with_plug_ins("", "create.topic.policy.class.name=HostedPolicy", None);
    let on_service = |name: &str| {
        let rig = Named::new(broker.servers(), name);
        rig.execute(PARCEL);
        rig
    };

    let rig = on_service("confluent");
    assert!(!rig.run_once().log.contains("keep_whole"));
    assert_eq!(
        rig.kafka.topic_setting("confluent.state", "segment.bytes"),
        "52428800"
    );
    rig.settles();
    rig.configure(
        "kafka.keep_whole = 'forever'\ntable = [{ name = 'parcel', topic = 'confluent.forever' }]",
    );
    assert!(rig.run_once().log.contains("less than keep_whole"));
    assert_eq!(
        rig.kafka
            .topic_setting("confluent.forever", "delete.retention.ms"),
        "60566400000"
    );

    let rig = on_service("serverless");
    assert!(
        rig.command(&["check"])
            .succeeds()
            .stdout
            .contains("header before detail and one moment are promised only")
    );
    assert!(rig.run_once().log.contains("less than keep_whole"));
    assert_eq!(
        rig.kafka
            .topic_setting("serverless.public.parcel", "cleanup.policy"),
        "compact"
    );
    rig.settles();

    let rig = on_service("uncompacted");
    assert!(
        rig.command(&["check"])
            .fails(1, &[])
            .stdout
            .contains("cleanup.policy=compact")
    );
    rig.run_fails(1, &["policy refuses", "cleanup.policy=compact"]);
}

#[test]
fn topics_wait_for_enough_brokers() {
    let mut broker = Broker::with("", "", &[]);
    let rig = Rig::on(broker.servers(), PARCEL).with("kafka.replication_factor = 2");
    let mut connector = rig.start();
    connector.wait_for_log("replication_factor");
    broker.grow();
    connector.wait_for_fresh_cycle();
    connector.stop();
    assert_eq!(rig.verify().len(), 3);
}
