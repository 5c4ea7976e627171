//! `examples/python`: Confluent's Python client and fastavro, applying whole cycles in order.

use std::process::Command;

use crate::example::{CHANGES, Reader, SCHEMA, changed_shop, project, tools};
use crate::rig::Rig;

const LOAD: [&str; 5] = [
    "cycle 1:1",
    r#"  r public.customers {"id": 1}"#,
    r#"  r public.customers {"id": 2}"#,
    r#"  r public.orders {"id": 1}"#,
    r#"  r public.orders {"id": 2}"#,
];
const CHANGED: [&str; 6] = [
    "cycle 2:5",
    r#"  d public.orders {"id": 2}"#,
    r#"  d public.customers {"id": 2}"#,
    r#"  c public.customers {"id": 3}"#,
    r#"  u public.orders {"id": 1}"#,
    r#"  c public.orders {"id": 3}"#,
];
const TABLES: [&str; 6] = [
    "public.customers",
    r#"  {"id": 1, "name": "Harbour Café"}"#,
    r#"  {"id": 3, "name": "Dune Bakery"}"#,
    "public.orders",
    r#"  {"id": 1, "customer_id": 1, "status": "paid", "total": "42.50", "due": "2031-05-20", "placed_at": "2031-05-06 07:08:09.123456"}"#,
    r#"  {"id": 3, "customer_id": 3, "status": "new", "total": "7.00", "due": "2031-06-01", "placed_at": "2031-05-07 12:00:00"}"#,
];

fn consumer(rig: &Rig, options: &[&str]) -> Reader {
    let script = project("examples/python/consumer.py");
    Reader::of(
        rig,
        Command::new(tools("python"))
            .arg(script)
            .arg(&rig.name)
            .args(options),
    )
}

#[test]
fn cycles_are_applied_in_order_across_topics_and_partitions() {
    let rig = changed_shop("kafka.partitions = 3");
    assert_eq!(
        consumer(&rig, &["--once"]).finish(0).lines(),
        [&LOAD[..], &CHANGED, &TABLES].concat()
    );
}

#[test]
fn a_stream_reads_the_same() {
    let rig =
        changed_shop("stream = [{ topic = '{name}.sales', tables = ['customers', 'orders'] }]");
    let reader = consumer(&rig, &["--once"]).finish(0);
    assert_eq!(reader.lines(), [&LOAD[..], &CHANGED, &TABLES].concat());
    assert_eq!(reader.log().matches("skipping the tombstone").count(), 2);
}

#[test]
fn an_interrupted_cycle_is_held_back_until_it_is_whole() {
    let rig = Rig::new(SCHEMA).with("kafka.max_transaction_events = 2");
    rig.run_once();
    rig.execute(CHANGES);
    rig.crash_at("after-commit");
    assert_eq!(rig.events().len(), 4 + 2);
    let lines = consumer(&rig, &["--once"]).finish(0).lines();
    assert_eq!(
        lines[..=LOAD.len()],
        [&LOAD[..], &["public.customers"]].concat()
    );

    rig.run_once();
    assert_eq!(
        consumer(&rig, &["--once"]).finish(0).lines(),
        [&LOAD[..], &CHANGED, &TABLES].concat()
    );
}

#[test]
fn a_table_that_appears_later_is_followed() {
    let rig = Rig::new(SCHEMA);
    rig.run_once();
    let mut reader = consumer(&rig, &[]);
    reader.wait_until(|reader| reader.lines().len() >= LOAD.len());
    rig.execute("CREATE TABLE couriers (id int PRIMARY KEY); INSERT INTO couriers VALUES (9)");
    rig.run_once();
    reader.wait_until(|reader| reader.lines().len() >= LOAD.len() + 2);
    assert_eq!(
        reader.lines(),
        [
            &LOAD[..],
            &["cycle 2:5", r#"  r public.couriers {"id": 9}"#]
        ]
        .concat()
    );
}

#[test]
fn a_start_after_the_first_cycle_has_expired_is_refused() {
    let rig = changed_shop("");
    let markers = rig.topic("transaction");
    rig.kafka
        .delete_records_before(&markers, rig.records(&markers)[2].offset);
    let reader = consumer(&rig, &["--once"]).finish(1);
    assert!(reader.log().contains("cycles before 2:5 are gone"));
    assert_eq!(reader.lines(), [""; 0]);
}
