//! What JSON holds, and what it must do without a registry.

use std::fs;

use serde_json::{Value, json};

use crate::fixtures::{OUTBOX, OUTBOX_ENTRY, PARCEL, PARCEL_TOPIC};
use crate::rig::{Case, Rig};

/// A type, a value, and its JSON under `types = "avro"` and under `types = "debezium"`.
const VALUES: &[[&str; 4]] = &[
    [
        "int8",
        "9223372036854775807",
        "9223372036854775807",
        "9223372036854775807",
    ],
    [
        "numeric(30,2)",
        "'-1234567890123456789012.50'",
        r#""-1234567890123456789012.50""#,
        r#""5dtk4O9fk2lP/g==""#,
    ],
    [
        "numeric",
        "1.5",
        r#""1.5""#,
        r#"{"scale":1,"value":"Dw=="}"#,
    ],
    ["float8", "'inf'::float8 - 'inf'", r#""NaN""#, r#""NaN""#],
    [
        "float4[]",
        "ARRAY['inf'::float4 * 0::float4, '-inf', 0.1, '-0']",
        r#"["NaN","-Infinity",0.1,-0.0]"#,
        r#"["NaN","-Infinity",0.1,-0.0]"#,
    ],
    ["bytea", r"'\x00ff'", r#""AP8=""#, r#""AP8=""#],
    [
        "text",
        r#"E'"\\\n\001é'"#,
        r#""\"\\\n\u0001é""#,
        r#""\"\\\n\u0001é""#,
    ],
    ["date", "'2031-05-06'", r#""2031-05-06""#, "22405"],
    [
        "time",
        "'07:08:09.000001'",
        r#""07:08:09.000001""#,
        "25689000001",
    ],
    [
        "timestamp",
        "'1969-12-31 23:59:59.999999'",
        r#""1969-12-31T23:59:59.999999""#,
        "-1",
    ],
    [
        "timestamptz",
        "'2031-05-06 09:08:09.123456+02'",
        r#""2031-05-06T07:08:09.123456Z""#,
        r#""2031-05-06T07:08:09.123456Z""#,
    ],
    ["jsonb", "'null'", "null", r#""null""#],
    [
        "json",
        "E' {\"a\" : 1e999,\\n\"a\": [] } '",
        " {\"a\" : 1e999,\n\"a\": [] } ",
        r#"" {\"a\" : 1e999,\n\"a\": [] } ""#,
    ],
    [
        "jsonb[]",
        "ARRAY['null'::jsonb, NULL]",
        r#"["null",null]"#,
        r#"["null",null]"#,
    ],
    ["bool", "true", "true", "true"],
];

fn raw_values(rig: &Rig, topic: &str) -> Vec<Option<String>> {
    let records = rig.kafka.read(|name| name == rig.expand(topic));
    records
        .into_iter()
        .map(|record| record.value.map(|value| String::from_utf8(value).unwrap()))
        .collect()
}

#[test]
fn every_value_survives_the_topic_a_rebuild_and_apply() {
    let list = |item: &dyn Fn(usize, &[&str; 4]) -> String| -> String {
        VALUES
            .iter()
            .enumerate()
            .map(|(n, case)| format!(",{}", item(n, case)))
            .collect()
    };
    for (types, place) in [("avro", 2), ("debezium", 3)] {
        let columns = list(&|n, case| format!("c{n} {}", case[0]));
        let values = list(&|_, case| case[1].to_owned());
        let sql = format!(
            "CREATE TABLE t (id int PRIMARY KEY{columns}); INSERT INTO t VALUES (1{values}); INSERT INTO t VALUES (2)"
        );
        let rig = Case::json()
            .rig(&sql)
            .with(&format!("types = '{types}'"))
            .loaded();

        let events = raw_values(&rig, "{name}.public.t");
        let row = list(&|n, case| format!("\"c{n}\":{}", case[place]));
        let [full, empty] = [0, 1].map(|n| {
            events[n]
                .as_deref()
                .unwrap()
                .split_once(r#","source":"#)
                .unwrap()
                .0
        });
        assert_eq!(full, format!(r#"{{"before":null,"after":{{"id":1{row}}}"#));
        assert_eq!(
            empty.contains(r#""c11":null"#),
            types == "debezium",
            "SQL's NULL is left out where null is a value"
        );

        rig.remove_state_dir();
        rig.publishes(&[]);
        let target = Rig::new("");
        rig.apply(&target, &[]);
        target.assert_equals(&rig, &["t"]);
        let tail = rig.command(&["tail", "--once"]).succeeds().stdout;
        assert!(
            tail.lines().count() == 2 && tail.contains("1e999"),
            "{tail}"
        );
    }
}

#[test]
fn the_envelope_has_the_fields_of_the_avro_one() {
    let [avro, json] = [Case::postgres(), Case::json()].map(|case| {
        let rig = case.parcels();
        let mut value = rig.events().remove(0).record.value;
        for varying in ["name", "db", "ts_ms", "ts_us", "ts_ns"] {
            value["source"][varying] = json!(value["source"][varying].is_null());
            value[varying] = json!(value[varying].is_null());
        }
        let markers = rig
            .records("{name}.transaction")
            .into_iter()
            .map(|mut marker| {
                marker.value["ts_ms"].take();
                (marker.key, marker.value)
            });
        json!([value, Vec::from_iter(markers)]).to_string()
    });
    assert_eq!(json, avro);
}

#[test]
fn a_row_that_only_json_makes_too_large_is_a_bad_row() {
    let rig = Case::json()
        .rig(PARCEL)
        .with("on_bad_row = 'dead-letter'")
        .loaded();
    rig.execute(
        "INSERT INTO parcel (note) VALUES (repeat(E'\\001', 200000)), (repeat('x', 900000))",
    );
    rig.publishes(&["c parcel 5"]);
    let letter = &rig.records("{name}.dead-letter")[0].value;
    assert_eq!(
        json!([letter["key"], letter["column"]]),
        json!([r#"{"id":4}"#, "note"])
    );
}

#[test]
fn a_changed_type_or_key_stops_until_the_resync_that_is_named() {
    let (rig, target) = (Case::json().parcels(), Rig::new(""));
    for (change, cause) in [
        (
            "ALTER TABLE parcel ALTER note TYPE int USING id",
            "column note changed from string to int",
        ),
        (
            "DELETE FROM parcel WHERE id = 3; ALTER TABLE parcel ALTER id TYPE int",
            "every key in its topic would move",
        ),
        (
            "ALTER TABLE parcel DROP CONSTRAINT parcel_pkey, ADD PRIMARY KEY (note, id)",
            "every key in its topic would move",
        ),
    ] {
        rig.apply(&target, &[]);
        rig.execute(change);
        rig.follow_advice(&rig.run_fails(1, &[cause]).stderr);
        rig.run_once();
        rig.remove_state_dir();
        rig.publishes(&[]);
        rig.command(&["verify"]).succeeds();
        rig.apply(&target, &[]);
        target.assert_equals(&rig, &["parcel"]);
        assert_eq!(
            rig.live_records(PARCEL_TOPIC).len().to_string(),
            rig.value("SELECT count(*) FROM parcel")
        );
    }
}

#[test]
fn a_running_apply_learns_each_new_schema() {
    let (rig, target) = (Case::json().parcels(), Rig::new(""));
    let mut apply = rig.launch_apply(&target, &[]).spawn();
    apply.wait_for_log("lsn=3");
    rig.cycle("ALTER TABLE parcel ADD size int DEFAULT 2");
    apply.wait_for_log("lsn=6");
    apply.stop();
    target.assert_equals(&rig, &["parcel"]);
}

#[test]
fn an_outbox_payload_is_the_value() {
    let rig = Case::json().rig(OUTBOX).with_tables(OUTBOX_ENTRY);
    rig.cycle(r#"INSERT INTO outbox (payload) VALUES ('{"a": 1}'), ('null'), (NULL)"#);
    assert_eq!(
        json!(raw_values(&rig, "outbox.event.{name}")),
        json!([r#"{"a": 1}"#, "null", null])
    );
    assert_eq!(rig.records("outbox.event.{name}")[0].raw_key, br#""a""#);
}

#[test]
fn schemas_writes_json_schema() {
    let rig = Case::json()
        .rig(r#"CREATE TABLE t (id int PRIMARY KEY, "net kg" numeric(5,2), doc jsonb)"#);
    rig.command(&["schemas", "--out", "out"]).succeeds();
    let read = |subject: &str| -> Value {
        serde_json::from_slice(
            &fs::read(rig.path(&format!("out/{}.schema.json", rig.topic(subject)))).unwrap(),
        )
        .unwrap()
    };
    let amount =
        json!({"anyOf": [{"type": "null"}, {"type": "string", "pattern": r"^-?\d+\.\d{2}$"}]});
    let properties = json!({"id": {"type": "integer"}, "net kg": amount, "doc": {}});
    let row = json!({"type": "object", "properties": properties, "required": ["id", "net kg"]});
    assert_eq!(
        read("public.t-value")["properties"]["after"]["anyOf"][1],
        row
    );
    assert_eq!(read("public.t-key")["required"], json!(["id"]));
    assert_eq!(
        read("transaction-value")["properties"]["status"],
        json!({"type": "string"})
    );
}

#[test]
fn init_picks_json_unless_it_is_given_a_registry() {
    let rig = Rig::new(PARCEL);
    let init = |registry: &str| {
        let launch = rig.launch(&[
            "init",
            "--url",
            &rig.reader_url(),
            "--brokers",
            &rig.servers.kafka,
        ]);
        launch
            .env("REGISTRY_URL", registry)
            .spawn()
            .finish()
            .succeeds()
            .stdout
    };
    assert!(!init("http://localhost:8081").contains("format ="));
    fs::write(rig.config_path(), init("")).unwrap();
    rig.launch_once()
        .env("PGPASSWORD", &rig.name)
        .spawn()
        .finish()
        .succeeds();
    assert!(
        raw_values(&rig, PARCEL_TOPIC)[0]
            .as_ref()
            .unwrap()
            .starts_with(r#"{"before":null,"after":{"id":1,"#)
    );
}
