//! `examples/flink`: Flink SQL's Kafka source with the formats `debezium-avro-confluent` and `debezium-json`.

use crate::example::{Reader, changed_shop, java, project};

#[track_caller]
fn assert_changelog(format: &str, settings: &str) {
    let rig = changed_shop(&format!("format = '{format}'\n{settings}"));
    let topic = rig.topic("public.orders");
    assert!(
        rig.records(&topic)[3].value.is_null(),
        "there is a tombstone for Flink to step over"
    );
    let reader = Reader::of(
        &rig,
        java("flink")
            .arg(project("examples/flink/Orders.java"))
            .args([&topic, format]),
    )
    .finish(0);
    let changelog = [
        "+I[1, 1, new, 42.50, 2031-05-20, 2031-05-06T07:08:09.123]",
        "+I[2, 2, new, -1.50, null, null]",
        "-D[2, 2, new, -1.50, null, null]",
        "-U[1, 1, new, 42.50, 2031-05-20, 2031-05-06T07:08:09.123]",
        "+U[1, 1, paid, 42.50, 2031-05-20, 2031-05-06T07:08:09.123]",
        "+I[3, 3, new, 7.00, 2031-06-01, 2031-05-07T12:00]",
    ];
    assert_eq!(reader.lines(), changelog);
}

#[test]
fn avro_types_become_a_changelog() {
    assert_changelog("avro", "time_precision = 'millis'");
}

#[test]
fn debeziums_types_become_the_same_changelog() {
    assert_changelog("avro", "time_precision = 'millis'\ntypes = 'debezium'");
}

#[test]
fn json_becomes_the_same_changelog() {
    assert_changelog("json", "time_precision = 'millis'");
}
