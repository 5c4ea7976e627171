//! `format = "json"` and `shape = "flat"`: the same promises, and every command.

mod json;

use serde_json::json;

use crate::fixtures::{PARCEL, PARCEL_TOPIC, passes_with};
use crate::rig::{FORM_VARIABLE, Rig};

const JSON: &str = "format = 'json'";
const FLAT: &str = "shape = 'flat'";
const FLAT_JSON: &str = "format = 'json'\nshape = 'flat'";
const FORMS: [&str; 3] = [JSON, FLAT, FLAT_JSON];

#[track_caller]
fn passes(form: &str, modules: &[&str]) {
    passes_with(FORM_VARIABLE, form, modules, &["apply::"]);
}

#[test]
fn the_promises_hold_in_json() {
    passes(JSON, &["nothing_missed::", "nothing_twice::", "nothing_invented::", "order::", "recovery::"]);
}

#[test]
fn the_promises_hold_in_flat_records() {
    passes(FLAT, &["nothing_twice::", "order::"]);
    passes(FLAT_JSON, &["nothing_missed::", "recovery::"]);
}

/// With JSON, no registry is named.
fn rig_in(form: &str, sql: &str) -> Rig {
    let rig = Rig::new(sql).with(form);
    if form.contains("json") {
        rig.unconfigure("registry");
    }
    rig
}

#[test]
fn a_flat_value_is_the_row_and_a_delete_is_one_tombstone() {
    let rig = rig_in(
        FLAT_JSON,
        "CREATE TABLE item (id int PRIMARY KEY, \"net kg\" int); INSERT INTO item VALUES (1, 5), (2, 6)",
    );
    rig.run_once();
    rig.cycle("UPDATE item SET \"net kg\" = 7 WHERE id = 1; DELETE FROM item WHERE id = 2");
    let records = rig.kafka.read(|topic| topic == rig.topic("public.item"));
    let text = |bytes: &Option<Vec<u8>>| bytes.clone().map(|bytes| String::from_utf8(bytes).unwrap());
    let shown = records.iter().map(|record| {
        let headers = ["__op", "__lsn", "__transaction_id", "__transaction_total_order", "table"];
        json!([text(&record.key), text(&record.value), headers.map(|name| &*record.headers[name]).join(" ")])
    });
    let expected = json!([
        [r#"{"id":1}"#, r#"{"id":1,"net kg":5}"#, "r 1 1:1 1 public.item"],
        [r#"{"id":2}"#, r#"{"id":2,"net kg":6}"#, "r 2 1:1 2 public.item"],
        [r#"{"id":2}"#, null, "d 3 2:3 1 public.item"],
        [r#"{"id":1}"#, r#"{"id":1,"net kg":7}"#, "u 4 2:3 2 public.item"],
    ]);
    assert_eq!(shown.collect::<serde_json::Value>(), expected);
    let tail = rig.command(&["tail", "--once", "--key", "2"]).succeeds().json_lines();
    assert_eq!(json!([tail.len(), tail[1]["table"], tail[1]["headers"]["__op"]]), json!([2, "public.item", "d"]));
}

/// Tables with equal keys on one topic, a detail that follows its header's partition, and a table without a key.
#[test]
fn every_command_works_on_streams_key_changes_and_whole_rows() {
    const SCHEMA: &str = "
        CREATE TABLE head (id int PRIMARY KEY, code text UNIQUE);
        CREATE TABLE line (id int PRIMARY KEY, head_id int NOT NULL REFERENCES head);
        CREATE TABLE a (id int PRIMARY KEY, code text UNIQUE); CREATE TABLE b (id int PRIMARY KEY);
        CREATE TABLE tally (n int);";
    for form in FORMS {
        let (source, target) = (rig_in(form, SCHEMA), Rig::new(SCHEMA));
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
        assert_eq!(source.apply(&target, &[]), [1, 5], "{form}");
        target.assert_equals(&source, &["head", "line", "a", "b", "tally"]);

        let events = source.events();
        let partition = |summary: String| events.iter().find(|it| it.summary() == summary).unwrap().record.partition;
        assert!((1..10).all(|n| partition(format!("r head {n}")) == partition(format!("r line {n},{n}"))), "{form}");
        assert_eq!(source.live_records("{name}.pair").len(), 2, "compaction keeps both tables' rows");

        source.command(&["resync", "*"]).succeeds();
        source.run_once();
        source.apply(&target, &["--reload"]);
        for command in
            [&["check"][..], &["verify"], &["verify", "--target", &target.owner_url()], &["status", "--check"]]
        {
            source.command(command).succeeds();
        }
        let status = &source.command(&["status", "--json"]).json_lines()[0];
        assert_eq!(status["cycles"].as_array().unwrap().len(), 3, "{form}");
        assert_eq!(source.command(&["tail", "--once", "--table", "b", "--key", "1"]).json_lines().len(), 3, "{form}");
    }
}

#[test]
fn another_form_on_existing_topics_is_refused_with_the_way_on() {
    let rig = Rig::parcels();
    let target = Rig::new("");
    for form in ["format = 'json'\nshape = 'envelope'", "format = 'avro'\nshape = 'flat'"] {
        rig.configure(form);
        let facts = ["have format = \"avro\" and shape = \"envelope\"", "new `name`", "strandline teardown"];
        for command in [&["run", "--once"][..], &["verify"], &["tail", "--once"], &["resync", "parcel"]] {
            rig.command(command).fails(2, &facts);
        }
        rig.try_apply(&target, &[]).fails(2, &["strandline teardown"]);
        assert!(rig.command(&["check"]).fails(2, &[]).stdout.contains(facts[0]));
    }
    rig.command(&["teardown", "--yes"]).succeeds();
    assert_eq!(rig.loaded().verify().len(), 3);
}

#[test]
fn a_record_that_is_no_event_is_named_by_topic_and_offset_and_a_resync_removes_it() {
    for form in ["", JSON, FLAT, FLAT_JSON] {
        let (rig, target) = (rig_in(form, PARCEL).loaded(), Rig::new(""));
        let topic = rig.expand(PARCEL_TOPIC);
        let ours = rig.kafka.read(|name| name == topic).remove(0);
        rig.kafka.produce(&topic, &ours.key.unwrap(), Some(br#"{"id":1,"note":"forged"}"#));
        rig.kafka.produce(&rig.topic("transaction"), b"key", Some(b"no marker"));
        let place = format!("topic {topic}, partition 0, offset 4");

        rig.try_apply(&target, &[])
            .fails(1, &[&place, &format!("{}, partition 0, offset 3", rig.topic("transaction"))]);
        assert!(rig.command(&["verify", "--wait", "0s"]).fails(3, &[]).stdout.contains(&place), "{form}");
        let log = rig.run_fails(1, &[&place]).stderr;
        rig.follow_advice(&log);
        rig.run_once();
        rig.command(&["verify"]).succeeds();
        rig.apply(&target, &["--reload"]);
        target.assert_equals(&rig, &["parcel"]);
    }
}

/// Other subscribers of flat records take it for a delete.
#[test]
fn a_tombstone_that_is_not_ours_stops_apply() {
    let (rig, target) = (rig_in(FLAT_JSON, PARCEL).loaded(), Rig::new(""));
    rig.kafka.produce(&rig.expand(PARCEL_TOPIC), br#"{"id":1}"#, None);
    rig.try_apply(&target, &[]).fails(1, &["public.parcel, partition 0, offset 4"]);
}
