//! A topic that another program has filled is never written to, and `teardown` removes only what the connector created.

use serde_json::json;

use crate::rig::Rig;

const TABLES: [&str; 5] = ["avro", "json", "sibling", "provided", "ours"];

fn ends(rig: &Rig, topics: &[String]) -> Vec<i64> {
    topics.iter().map(|topic| rig.kafka.end(topic)).collect()
}

#[test]
fn another_programs_events_are_refused_and_left_where_they_are() {
    let create = |table| {
        format!(
            "CREATE TABLE \"{table}\" (id int PRIMARY KEY); INSERT INTO \"{table}\" VALUES (1);"
        )
    };
    let rig = Rig::postgres(&TABLES.map(create).concat()).with("on_table_error = 'hold'");
    let [avro, json, sibling, provided, ours] =
        TABLES.map(|table| rig.topic(&format!("public.{table}")));
    for topic in [&avro, &provided] {
        rig.kafka
            .create_topic(topic, 1, &[("cleanup.policy", "compact")]);
    }
    rig.kafka.create_topic(&json, 1, &[]);
    // Debezium's envelopes name their connector too, and a migration gives both the same name.
    let source =
        json!({"type": "record", "name": "Source", "fields": [{"name": "name", "type": "string"}]});
    let envelope = json!({"type": "record", "name": "Envelope", "fields": [{"name": "source", "type": source}]});
    let subject = format!("{avro}-value");
    rig.registry.register(&subject, &envelope.to_string());
    let latest = reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap();
    let latest = latest
        .get(format!(
            "{}/subjects/{subject}/versions/latest",
            rig.servers.registry
        ))
        .send()
        .unwrap();
    let id = latest.json::<serde_json::Value>().unwrap()["id"]
        .as_u64()
        .unwrap() as u32;
    let framed = [
        &[0],
        &id.to_be_bytes()[..],
        &[2 * rig.name.len() as u8],
        rig.name.as_bytes(),
    ]
    .concat();
    rig.kafka.produce(&avro, b"key", Some(&framed));
    rig.kafka.produce(
        &json,
        b"key",
        Some(json!({"source": {"name": rig.name}}).to_string().as_bytes()),
    );
    rig.configure(&format!(
        "name = 'other-{{name}}'\ntable = [{{ name = 'sibling', topic = '{sibling}' }}]"
    ));
    rig.run_once();
    rig.configure("name = '{name}'\nstate_dir = 'second'\ntable = [{ name = '*' }]");

    let foreign = [avro, json, sibling];
    let before = ends(&rig, &foreign);
    let refusals = foreign
        .clone()
        .map(|topic| format!("the topic {topic} holds another program's records"));
    let problems = rig.report(&["check"], 1)["problems"].clone();
    assert_eq!(
        problems,
        json!(
            refusals
                .clone()
                .map(|it| it + ", so it is left as it is; choose another `topic` or `name`")
        )
    );
    rig.command(&["resync", "avro", "--accept-schema"])
        .fails(1, &[&refusals[0]]);
    rig.run_fails(1, &refusals.each_ref().map(String::as_str));
    assert_eq!(ends(&rig, &foreign), before);
    assert_eq!(
        [&provided, &ours].map(|topic| rig.records(topic).len()),
        [1, 1]
    );

    let report = rig.report(&["teardown", "--yes"], 0);
    assert_eq!(report["kept"][&provided], "the connector did not create it");
    let left: Vec<_> = rig
        .kafka
        .topics()
        .into_keys()
        .filter(|topic| topic.starts_with(&rig.name))
        .collect();
    let [avro, json, sibling] = foreign;
    assert_eq!(left, [avro, json, provided.clone(), sibling]);
    assert!(rig.registry.has(&subject) && rig.registry.has(&format!("{provided}-value")));
}

#[test]
fn a_name_whose_own_topics_another_program_uses_is_refused() {
    let rig = Rig::postgres("CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item VALUES (1)")
        .with("format = 'json'");
    let foreign = ["audit", "transaction"].map(|suffix| rig.topic(suffix));
    for (topic, value) in foreign.iter().zip([
        r#"{"user":"ann"}"#,
        r#"{"status":"BEGIN","id":"571:53195829"}"#,
    ]) {
        rig.kafka.create_topic(topic, 1, &[]);
        rig.kafka.produce(topic, b"key", Some(value.as_bytes()));
    }
    assert_eq!(
        rig.report(&["check"], 1)["problems"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    rig.run_fails(1, &["another program's records", "another `name`"]);
    let report = rig.report(&["teardown", "--yes"], 0);
    assert_eq!(report["topics"], json!([rig.topic("state")]));
    assert_eq!(ends(&rig, &foreign), [1, 1]);
}
