//! Every type arrives exactly, or is a bad row.

use serde_json::{Value, json};

use crate::fixtures::find;
use crate::rig::Rig;

/// Each column's name, type, a value in SQL, and that value in an event.
pub fn samples() -> Vec<(&'static str, &'static str, &'static str, Value)> {
    let digits = "-12345678901234567890123456789012345.123456789012345678901234567890";
    vec![
        ("grade", "tinyint(1)", "21", json!(21)),
        ("tiny", "tinyint unsigned", "255", json!(255)),
        ("small", "smallint unsigned", "65535", json!(65535)),
        ("medium", "mediumint", "-8388608", json!(-8_388_608)),
        (
            "whole",
            "int unsigned",
            "4294967295",
            json!(4_294_967_295u32),
        ),
        ("least", "bigint", "-9223372036854775808", json!(i64::MIN)),
        (
            "most",
            "bigint unsigned",
            "18446744073709551615",
            json!("18446744073709551615"),
        ),
        ("exact", "decimal(65,30)", digits, json!(digits)),
        ("filled", "decimal(6,2) zerofill", "1.5", json!("1.50")),
        ("single", "float", "16777216", json!(16_777_216.0)),
        ("twice", "double", "1.7976931348623157e308", json!(f64::MAX)),
        ("one_bit", "bit(1)", "1", json!(true)),
        ("bits", "bit(10)", "b'0100000011'", json!("0100000011")),
        ("vintage", "year", "2155", json!(2155)),
        ("day", "date", "'0001-01-01'", json!("0001-01-01")),
        ("shift", "time", "'25:00:00'", json!(90_000_000_000i64)),
        (
            "back",
            "time(6)",
            "'-838:59:58.000001'",
            json!(-3_020_398_000_001i64),
        ),
        (
            "wall",
            "datetime(6)",
            "'9999-12-31 23:59:59.999999'",
            json!("9999-12-31T23:59:59.999999"),
        ),
        (
            "instant",
            "timestamp(3) NULL",
            "'2038-01-19 03:14:07.500'",
            json!("2038-01-19T03:14:07.5Z"),
        ),
        ("padded", "char(5)", "'ab '", json!("ab")),
        (
            "western",
            "varchar(9) CHARACTER SET latin1",
            "x'80e9'",
            json!("€é"),
        ),
        ("prose", "longtext", r"'it''s \\ 😀 '", json!(r"it's \ 😀 ")),
        ("size", "enum('s','x''l')", "'x''l'", json!("x'l")),
        ("tags", "set('a','b','c')", "'c,a'", json!("a,c")),
        (
            "document",
            "json",
            r#"'{"a": [1, "é"]}'"#,
            json!(r#"{"a": [1, "é"]}"#),
        ),
        ("fixed", "binary(3)", "x'00ff'", json!("\\x00ff00")),
        ("raw", "longblob", "x'5c27'", json!("\\x5c27")),
        (
            "place",
            "point",
            "Point(1, 2)",
            json!("\\x000000000101000000000000000000f03f0000000000000040"),
        ),
        (
            "shape",
            "geometry",
            "Point(0, 2)",
            json!("\\x00000000010100000000000000000000000000000000000040"),
        ),
    ]
}

pub fn sample_table() -> String {
    let columns: Vec<_> = samples()
        .iter()
        .map(|(name, declared, ..)| format!("`{name}` {declared}"))
        .collect();
    format!(
        "CREATE TABLE sample (id int PRIMARY KEY, {});",
        columns.join(", ")
    )
}

/// Row 1 has the values, and row 2 only NULLs.
pub fn sample_rows() -> String {
    let values: Vec<_> = samples().iter().map(|(_, _, value, _)| *value).collect();
    format!(
        "INSERT INTO sample VALUES (1, {}); INSERT INTO sample (id) VALUES (2);",
        values.join(", ")
    )
}

#[test]
fn every_type_is_exact_in_a_table_a_view_and_a_query() {
    let rig = Rig::mysql(&format!(
        "{} {} CREATE VIEW shown AS SELECT * FROM sample",
        sample_table(),
        sample_rows()
    ));
    rig.set_tables(
        "{ name = 'sample' }, { name = 'shown', key = ['id'] },
         { name = 'asked', key = ['id'], query = 'SELECT * FROM sample -- all of it' }",
    );
    rig.run_once();
    let events = rig.verify_history();
    for table in ["sample", "shown", "asked"] {
        for (name, _, _, expected) in samples() {
            assert_eq!(
                find(&events, &format!("r {table} 1")).after()[name],
                expected,
                "{name} of {table}"
            );
            assert_eq!(
                find(&events, &format!("r {table} 2")).after()[name],
                Value::Null,
                "{name} of {table}"
            );
        }
    }
    rig.remove_state_dir();
    rig.publishes(&[]);
}

#[test]
fn the_last_digit_of_a_float_is_a_change() {
    let rig = Rig::mysql(
        "CREATE TABLE crate (id int PRIMARY KEY, kg float); INSERT INTO crate VALUES (1, 1.234567)",
    )
    .loaded();
    rig.execute("UPDATE crate SET kg = 1.234568");
    rig.publishes(&["u crate 1"]);
    assert_eq!(rig.events()[1].after()["kg"], 1.234568);
    rig.publishes(&[]);
}

#[test]
fn keys_and_references_follow_the_collation() {
    let rig = Rig::mysql(
        "CREATE TABLE dock (code varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, above varchar(9) COLLATE utf8mb4_general_ci,
                            FOREIGN KEY (above) REFERENCES dock (CODE));
         INSERT INTO dock VALUES ('ZZ', NULL), ('bb', 'zz '), ('aa', 'BB')",
    );
    assert_eq!(rig.next_changes(), ["r dock ZZ", "r dock bb", "r dock aa"]);
    rig.publishes(&[]);
    rig.execute("INSERT INTO dock VALUES ('éé', NULL), ('cc', 'EE')");
    assert_eq!(rig.next_changes(), ["c dock éé", "c dock cc"]);
}

#[test]
fn a_value_far_larger_than_any_event_is_a_bad_row() {
    // So large an event would end the streams of the tests that follow the binary log.
    let rig = Rig::mysql(
        "SET sql_log_bin = 0; CREATE TABLE scan (id int PRIMARY KEY, image longblob);
         INSERT INTO scan VALUES (1, REPEAT('x', 40000000)), (2, NULL)",
    );
    rig.run_fails(1, &["public.scan", "image", "far larger"]);
}

#[test]
fn debeziums_types_come_with_its_source_block_and_copy_none_of_its_losses() {
    for format in ["avro", "json"] {
        let rig = Rig::mysql(&format!("{} {}", sample_table(), sample_rows()));
        rig.configure(&format!("types = 'debezium'\nformat = '{format}'"));
        rig.run_fails(1, &["most", "above 2^63"]);
        rig.cycle("UPDATE sample SET most = 9223372036854775807 WHERE id = 1");
        rig.cycle("DELETE FROM sample WHERE id = 2");
        let records = rig.records("{name}.public.sample");
        let source = &records[2].value["source"];
        assert_eq!(
            json!([
                source["db"],
                source["table"],
                source["pos"],
                source["schema"]
            ]),
            json!([rig.expand("{name}db"), "sample", 3, null])
        );
        assert_eq!(
            records[0].value["after"]["instant"],
            "2038-01-19T03:14:07.5Z"
        );

        rig.remove_state_dir();
        assert_eq!(rig.run_once().events(), 0);
        let target = Rig::mysql(&sample_table());
        rig.apply(&target, &[]);
        target.assert_equals(&rig, &["sample"]);
    }
}
