//! `format = "json"` and `shape = "flat"`: their records, and every command. The promises' tests have cases of their own.

mod json;

use serde_json::json;

use crate::fixtures::PARCEL_TOPIC;
use crate::rig::{Case, Rig, matrix};

#[test]
fn a_flat_value_is_the_row_and_a_delete_is_one_tombstone() {
    let rig = Case::flat_json()
        .rig("CREATE TABLE item (id int PRIMARY KEY, \"net kg\" int); INSERT INTO item VALUES (1, 5), (2, 6)");
    rig.run_once();
    rig.cycle("UPDATE item SET \"net kg\" = 7 WHERE id = 1; DELETE FROM item WHERE id = 2");
    let records = rig.kafka.read(|topic| topic == rig.topic("public.item"));
    let text =
        |bytes: &Option<Vec<u8>>| bytes.clone().map(|bytes| String::from_utf8(bytes).unwrap());
    let shown = records.iter().map(|record| {
        let headers = [
            "__op",
            "__lsn",
            "__transaction_id",
            "__transaction_total_order",
            "table",
        ];
        json!([
            text(&record.key),
            text(&record.value),
            headers.map(|name| &*record.headers[name]).join(" ")
        ])
    });
    let expected = json!([
        [
            r#"{"id":1}"#,
            r#"{"id":1,"net kg":5}"#,
            "r 1 1:1 1 public.item"
        ],
        [
            r#"{"id":2}"#,
            r#"{"id":2,"net kg":6}"#,
            "r 2 1:1 2 public.item"
        ],
        [r#"{"id":2}"#, null, "d 3 2:3 1 public.item"],
        [
            r#"{"id":1}"#,
            r#"{"id":1,"net kg":7}"#,
            "u 4 2:3 2 public.item"
        ],
    ]);
    assert_eq!(shown.collect::<serde_json::Value>(), expected);
    let tail = rig
        .command(&["tail", "--once", "--key", "2"])
        .succeeds()
        .json_lines();
    assert_eq!(
        json!([tail.len(), tail[1]["table"], tail[1]["headers"]["__op"]]),
        json!([2, "public.item", "d"])
    );
}

matrix!(every_command_works_on_streams_key_changes_and_whole_rows: json, flat, flat_json);
/// Tables with equal keys on one topic, a detail that follows its header's partition, and a table without a key.
fn every_command_works_on_streams_key_changes_and_whole_rows(case: Case) {
    const SCHEMA: &str = "
        CREATE TABLE head (id int PRIMARY KEY, code text UNIQUE);
        CREATE TABLE line (id int PRIMARY KEY, head_id int NOT NULL REFERENCES head);
        CREATE TABLE a (id int PRIMARY KEY, code text UNIQUE); CREATE TABLE b (id int PRIMARY KEY);
        CREATE TABLE tally (n int);";
    let (source, target) = (case.rig(SCHEMA), Rig::new(SCHEMA));
    source.configure(
        "table = [{ name = '*' }, { name = 'tally', key = 'all' }]
             stream = [{ topic = '{name}.sales', tables = ['head', 'line'], partitions = 3 },
                       { topic = '{name}.pair', tables = ['a', 'b'] }]",
    );
    source.cycle(
        "INSERT INTO head SELECT n, n FROM generate_series(1, 9) n; INSERT INTO line SELECT id, id FROM head;
             INSERT INTO a VALUES (1, 'x'); INSERT INTO b VALUES (1); INSERT INTO tally VALUES (1), (1), (2)",
    );
    source.apply(&target, &[]);
    source.execute(
        "UPDATE a SET id = 2; DELETE FROM line WHERE id = 3; DELETE FROM tally WHERE ctid = '(0,1)';
             ALTER TABLE b ADD size int DEFAULT 4",
    );
    source.command(&["diff"]).fails(3, &[]);
    source.run_once();
    source.remove_state_dir();
    source.publishes(&[]);
    assert_eq!(source.apply(&target, &[]), [1, 5]);
    target.assert_equals(&source, &["head", "line", "a", "b", "tally"]);

    let events = source.events();
    let partition = |summary: String| {
        events
            .iter()
            .find(|it| it.summary() == summary)
            .unwrap()
            .record
            .partition
    };
    assert!(
        (1..10).all(|n| partition(format!("r head {n}")) == partition(format!("r line {n},{n}")))
    );
    assert_eq!(
        source.live_records("{name}.pair").len(),
        2,
        "compaction keeps both tables' rows"
    );

    source.command(&["resync", "*"]).succeeds();
    source.run_once();
    source.apply(&target, &["--reload"]);
    for command in [
        &["check"][..],
        &["verify"],
        &["verify", "--target", &target.owner_url()],
        &["status", "--check"],
    ] {
        source.command(command).succeeds();
    }
    let status = &source.command(&["status", "--json"]).json_lines()[0];
    assert_eq!(status["cycles"].as_array().unwrap().len(), 3);
    assert_eq!(
        source
            .command(&["tail", "--once", "--table", "b", "--key", "1"])
            .json_lines()
            .len(),
        3
    );
}

#[test]
fn another_form_on_existing_topics_is_refused_with_the_way_on() {
    let rig = Rig::parcels();
    let target = Rig::new("");
    for form in [
        "format = 'json'\nshape = 'envelope'",
        "format = 'avro'\nshape = 'flat'",
    ] {
        rig.configure(form);
        let facts = [
            "have format = \"avro\" and shape = \"envelope\"",
            "new `name`",
            "strandline teardown",
        ];
        for command in [
            &["run", "--once"][..],
            &["verify"],
            &["tail", "--once"],
            &["resync", "parcel"],
        ] {
            rig.command(command).fails(2, &facts);
        }
        rig.try_apply(&target, &[])
            .fails(2, &["strandline teardown"]);
        assert!(
            rig.command(&["check"])
                .fails(2, &[])
                .stdout
                .contains(facts[0])
        );
    }
    rig.command(&["teardown", "--yes"]).succeeds();
    assert_eq!(rig.loaded().verify().len(), 3);
}

matrix!(a_record_that_is_no_event_is_named_by_topic_and_offset_and_a_resync_removes_it: postgres, json, flat, flat_json);
fn a_record_that_is_no_event_is_named_by_topic_and_offset_and_a_resync_removes_it(case: Case) {
    let (rig, target) = (case.parcels(), Rig::new(""));
    let topic = rig.expand(PARCEL_TOPIC);
    let ours = rig.kafka.read(|name| name == topic).remove(0);
    rig.kafka.produce(
        &topic,
        &ours.key.unwrap(),
        Some(br#"{"id":1,"note":"forged"}"#),
    );
    rig.kafka
        .produce(&rig.topic("transaction"), b"key", Some(b"no marker"));
    let place = format!("topic {topic}, partition 0, offset 4");

    rig.try_apply(&target, &[]).fails(
        1,
        &[
            &place,
            &format!("{}, partition 0, offset 3", rig.topic("transaction")),
        ],
    );
    assert!(
        rig.command(&["verify", "--wait", "0s"])
            .fails(3, &[])
            .stdout
            .contains(&place)
    );
    let log = rig.run_fails(1, &[&place]).stderr;
    rig.follow_advice(&log);
    rig.run_once();
    rig.command(&["verify"]).succeeds();
    rig.apply(&target, &["--reload"]);
    target.assert_equals(&rig, &["parcel"]);
}

/// Other subscribers of flat records take it for a delete.
#[test]
fn a_tombstone_that_is_not_ours_stops_apply() {
    let (rig, target) = (Case::flat_json().parcels(), Rig::new(""));
    rig.kafka
        .produce(&rig.expand(PARCEL_TOPIC), br#"{"id":1}"#, None);
    rig.try_apply(&target, &[])
        .fails(1, &["public.parcel, partition 0, offset 4"]);
}
