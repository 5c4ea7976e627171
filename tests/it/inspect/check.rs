//! `check` reports every problem at once, each with its fix.

use serde_json::Value;

use crate::fixtures::{PARCEL, PARCEL_TOPIC};
use crate::rig::{Rig, shop};

#[track_caller]
fn assert_each_is_in_one(items: &Value, wanted: &[&[&str]]) {
    for facts in wanted {
        let has_all = |item: &Value| {
            facts
                .iter()
                .all(|fact| item.as_str().unwrap().contains(fact))
        };
        assert!(
            items.as_array().unwrap().iter().any(has_all),
            "no {facts:?} in {items:#}"
        );
    }
}

#[test]
fn it_prints_the_plan_in_publishing_order_and_changes_nothing() {
    let rig = Rig::new(shop::SCHEMA);
    let report = rig.report(&["check"], 0);
    let order: Vec<_> = report["tables"]
        .as_array()
        .unwrap()
        .iter()
        .map(|table| &table["table"])
        .collect();
    assert_eq!(order[..2], ["public.customer", "public.orders"]);
    assert_eq!(report["tables"][0]["cost"]["reads"], "scan");
    let text = rig.command(&["check"]).stdout;
    assert!(text.contains("the changed rows, by a scan of"), "{text}");
    rig.assert_left_no_trace();
}

#[test]
fn no_problem_hides_another() {
    let rig = Rig::new(&format!(
        "{PARCEL}
         CREATE TABLE keyless (n int); CREATE TABLE locked (id int PRIMARY KEY); REVOKE SELECT ON keyless, locked FROM {{name}};
         CREATE TABLE label (id int PRIMARY KEY, parcel_id bigint REFERENCES parcel, size point)"
    ));
    rig.set_tables(
        "{ name = 'parcel', method = 'timestamp', modified = 'changed', where = 'id > 0' },
         { name = 'keyless' }, { name = 'locked' }, { name = 'absent' }, { name = 'label', where = 'nonsense' },
         { name = 'report', query = 'SELECT * FROM nowhere', key = ['id'] }",
    );
    rig.kafka.create_topic(
        &rig.expand(PARCEL_TOPIC),
        1,
        &[("cleanup.policy", "delete")],
    );
    rig.configure("kafka.create_topics = false\nregistry.auto_register = false");
    let report = rig.report(&["check"], 2);
    assert_each_is_in_one(
        &report["problems"],
        &[
            &["public.keyless", "key"],
            &["GRANT SELECT ON public.keyless"],
            &["GRANT SELECT ON public.locked"],
            &["public.absent"],
            &["public.label", "nonsense"],
            &["public.report", "nowhere"],
            &["public.parcel", "cleanup.policy=compact"],
            &[".state", "kafka-topics --create"],
            &["auto_register", "public.parcel-value"],
        ],
    );
    assert_each_is_in_one(
        &report["warnings"],
        &[
            &["CREATE INDEX", "changed"],
            &["public.label", "without its header"],
        ],
    );
    assert_each_is_in_one(&report["notes"], &[&["public.label", "size (point)"]]);
}

#[test]
fn it_foresees_a_schema_that_the_registry_would_refuse() {
    let rig = Rig::parcels();
    rig.execute("ALTER TABLE parcel ALTER note TYPE int USING 1");
    assert_each_is_in_one(
        &rig.report(&["check"], 1)["problems"],
        &[&["public.parcel-value", "column note", "NONE"]],
    );
}

#[test]
fn a_locked_down_cluster_runs_once_it_has_what_check_lists() {
    let rig = Rig::new(PARCEL).with("kafka.create_topics = false\nregistry.auto_register = false");
    rig.run_fails(1, &["create_topics"]);
    for topic in rig.report(&["check"], 1)["topics"].as_array().unwrap() {
        let settings = topic["settings"].as_object().unwrap().iter();
        let settings: Vec<_> = settings
            .map(|(name, value)| (name.as_str(), value.as_str().unwrap()))
            .collect();
        rig.kafka.create_topic(
            topic["topic"].as_str().unwrap(),
            topic["partitions"].as_i64().unwrap() as i32,
            &settings,
        );
    }
    rig.run_fails(1, &["auto_register", "strandline schemas"]);
    rig.command(&["schemas", "--out", "avro"]).succeeds();
    for file in crate::fixtures::files_in(&rig.path("avro")) {
        rig.registry.register(
            file.file_stem().unwrap().to_str().unwrap(),
            &std::fs::read_to_string(&file).unwrap(),
        );
    }
    rig.command(&["check"]).succeeds();
    rig.loaded().verify();
}

#[test]
fn after_a_failure_it_names_every_bad_column_of_every_table() {
    let rig = Rig::postgres(
        "CREATE TABLE fee (id int PRIMARY KEY, net numeric(8,2), tax numeric(8,2), gross numeric(8,2));
         CREATE TABLE tip (id int PRIMARY KEY, sum numeric(8,2));
         INSERT INTO fee VALUES (1, 'NaN', 'NaN', 1), (2, 'NaN', 1, 'NaN'); INSERT INTO tip VALUES (1, 'NaN')",
    );
    rig.configure("format = 'json'");
    rig.run_fails(1, &["column net"]);
    let problems = &rig.report(&["check"], 1)["problems"];
    assert_each_is_in_one(
        problems,
        &[
            &["fee", "column net"],
            &["fee", "column tax"],
            &["fee", "column gross"],
            &["tip", "column sum"],
        ],
    );
    assert_eq!(problems.as_array().unwrap().len(), 4, "{problems:#}");
}
