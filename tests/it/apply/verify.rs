//! `verify --target`: a replica against the topics.

use serde_json::{Value, json};

use super::{SHOP_CHANGES, empty_shop};
use crate::rig::Rig;
use crate::rig::shop::{self, Writers};

/// As a role that may only read.
#[track_caller]
fn verify(source: &Rig, target: &Rig, options: &[&str], status: i32) -> Value {
    let url = target.reader_url();
    let outcome = source.command(&[&["verify", "--json", "--target", &url], options].concat());
    outcome.fails(status, &[]).json_lines().remove(0)
}

fn keys_of(report: &Value, table: &str) -> Vec<Value> {
    let tables = report["tables"].as_array().unwrap();
    let mut keys = tables.iter().find(|entry| entry["table"] == table).unwrap()["keys"]
        .as_array()
        .unwrap()
        .clone();
    keys.sort_by_key(Value::to_string);
    keys
}

#[test]
fn it_names_each_row_that_is_missing_extra_or_different_and_a_reload_repairs_them() {
    let (source, target) = (Rig::new(shop::SCHEMA).loaded(), empty_shop());
    source.cycle(SHOP_CHANGES);
    source.apply(&target, &[]);
    let matching = source
        .command(&["verify", "--target", &target.reader_url()])
        .succeeds();
    assert!(
        matching.stdout.contains("the target matches the topics"),
        "{}",
        matching.stdout
    );

    target.execute(
        "DELETE FROM order_line WHERE id = 3; INSERT INTO order_line VALUES (999, 3);
         UPDATE order_line SET amount = amount + 0.01, synced = NULL WHERE id = 5",
    );
    let report = verify(&source, &target, &[], 3);
    assert_eq!(
        keys_of(&report, "public.order_line"),
        [
            json!({"difference": "differing", "key": {"id": 5}, "columns": ["amount", "synced"]}),
            json!({"difference": "extra", "key": {"id": 999}, "columns": []}),
            json!({"difference": "missing", "key": {"id": 3}, "columns": []}),
        ]
    );
    assert_eq!(report["confirmed"], true);
    verify(&source, &target, &["--table", "orders"], 0);
    source.apply(&target, &["--reload"]);
    verify(&source, &target, &[], 0);
}

#[test]
fn a_rounded_value_a_lost_column_a_lost_table_and_a_doubled_row_are_differences() {
    let source = Rig::new(
        "CREATE TABLE item (id int PRIMARY KEY, price numeric, note text); INSERT INTO item VALUES (1, 1.005, 'one');
         CREATE TABLE gone (id int PRIMARY KEY); INSERT INTO gone VALUES (1);
         CREATE TABLE log AS SELECT unnest('{1,1,2}'::int[]) AS n",
    );
    let (source, target) = (
        source
            .with_tables("{ name = 'item' }, { name = 'gone' }, { name = 'log', key = 'all' }")
            .loaded(),
        Rig::new(""),
    );
    source.apply(&target, &[]);
    verify(&source, &target, &[], 0);
    target.execute(
        "ALTER TABLE item ALTER price TYPE numeric(5,2), DROP note; DROP TABLE gone; INSERT INTO \
         log VALUES (1)",
    );
    let report = verify(&source, &target, &[], 3);
    assert_eq!(
        keys_of(&report, "public.item")[0]["columns"],
        json!(["price", "note"])
    );
    assert_eq!(keys_of(&report, "public.gone")[0]["difference"], "missing");
    assert_eq!(
        keys_of(&report, "public.log"),
        [json!({"difference": "extra", "key": {"n": 1}, "columns": []})]
    );
}

#[test]
fn rows_without_a_key_that_differ_only_where_the_target_computes_are_differences() {
    let source =
        Rig::new("CREATE TABLE log (n int, twice int); INSERT INTO log VALUES (1, 2), (1, 3)");
    let source = source.with_tables("{ name = 'log', key = 'all' }").loaded();
    let target = Rig::new(
        "CREATE TABLE log (n int, twice int GENERATED ALWAYS AS (2 * n) STORED);
         INSERT INTO log VALUES (1), (1)",
    );
    let keys = keys_of(
        &verify(&source, &target, &["--wait", "0s"], 3),
        "public.log",
    );
    let mut differences = Vec::from_iter(
        keys.iter()
            .map(|it| format!("{} {}", it["difference"], it["key"]["twice"])),
    );
    differences.sort();
    assert_eq!(differences, [r#""extra" 2"#, r#""missing" 3"#]);
}

#[test]
fn a_target_that_is_behind_differs_and_the_report_says_why() {
    let (source, target) = (Rig::parcels(), Rig::new(""));
    source.apply(&target, &["--history"]);
    verify(&source, &target, &["--history"], 0);
    source.cycle("UPDATE parcel SET note = 'later' WHERE id = 1");
    let report = verify(&source, &target, &["--history", "--wait", "0s"], 3);
    assert_eq!(
        (&report["confirmed"], &report["tables"][0]["differing"]),
        (&json!(false), &json!(1))
    );
    assert!(
        report["advice"][0]
            .as_str()
            .unwrap()
            .contains("apply --once"),
        "{report}"
    );
}

#[test]
fn it_finds_nothing_wrong_while_source_and_target_are_being_written() {
    let (source, target) = (Rig::new(shop::SCHEMA).loaded(), empty_shop());
    source.apply(&target, &[]);
    let writers = Writers::start(&source, 1, shop::seed());
    let _running = [source.start(), source.launch_apply(&target, &[]).spawn()];
    for _ in 0..3 {
        writers.wait_for_commits(20);
        assert!(
            verify(&source, &target, &["--wait", "30s"], 0)["tables"][0]["rows"].as_u64() > Some(0)
        );
    }
}
