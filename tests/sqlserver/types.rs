//! Every type arrives exactly, or is a bad row.

mod edges;

use serde_json::{Value, json};

use crate::rig::Rig;

/// Each column's name, type, a value in SQL, and that value in an event of Avro's types and in JSON
/// of Debezium's.
fn samples() -> Vec<(&'static str, &'static str, &'static str, Value, Value)> {
    let digits = "-1234567890123456789012345678.0123456789";
    let id = "6F9619FF-8B86-D011-B42D-00C04FC964FF";
    let alike = |name, declared, sql, value: Value| (name, declared, sql, value.clone(), value);
    vec![
        alike("truth", "bit", "1", json!(true)),
        alike("tiny", "tinyint", "255", json!(255)),
        alike("small", "smallint", "-32768", json!(-32768)),
        alike("least", "bigint", "-9223372036854775808", json!(i64::MIN)),
        (
            "exact",
            "decimal(38,10)",
            digits,
            json!(digits),
            json!("9rZPCQ/9zOw7tm+xM5i66w=="),
        ),
        (
            "amount",
            "money",
            "922337203685477.5807",
            json!("922337203685477.5807"),
            json!("f/////////8="),
        ),
        ("debt", "money", "-0.0001", json!("-0.0001"), json!("/w==")),
        (
            "coins",
            "smallmoney",
            "-214748.3648",
            json!("-214748.3648"),
            json!("gAAAAA=="),
        ),
        alike("single", "real", "16777216", json!(16_777_216.0)),
        alike("twice", "float", "1.7976931348623157e308", json!(f64::MAX)),
        (
            "born",
            "date",
            "'0001-01-01'",
            json!("0001-01-01"),
            json!(-719_162),
        ),
        (
            "opens",
            "time(3)",
            "'23:59:59.999'",
            json!("23:59:59.999"),
            json!(86_399_999),
        ),
        (
            "closes",
            "time(6)",
            "'00:00:00.000001'",
            json!("00:00:00.000001"),
            json!(1),
        ),
        (
            "old",
            "datetime",
            "'1753-01-01T00:00:00.997'",
            json!("1753-01-01T00:00:00.997"),
            json!(-6_847_804_799_003_i64),
        ),
        (
            "coarse",
            "smalldatetime",
            "'2079-06-06T23:59:00'",
            json!("2079-06-06T23:59:00"),
            json!(3_453_321_540_000_i64),
        ),
        (
            "wall",
            "datetime2(6)",
            "'9999-12-31T23:59:59.999999'",
            json!("9999-12-31T23:59:59.999999"),
            json!(253_402_300_799_999_999_i64),
        ),
        alike(
            "instant",
            "datetimeoffset(3)",
            "'2024-02-29T01:02:03.5-03:30'",
            json!("2024-02-29T01:02:03.500-03:30"),
        ),
        (
            "token",
            "uniqueidentifier",
            "'6F9619FF-8B86-D011-B42D-00C04FC964FF'",
            json!(id.to_lowercase()),
            json!(id),
        ),
        alike("padded", "char(5)", "'ab'", json!("ab   ")),
        alike("western", "varchar(9)", "N'€é'", json!("€é")),
        alike(
            "prose",
            "nvarchar(max)",
            r"N'it''s \ 😀 '",
            json!(r"it's \ 😀 "),
        ),
        alike(
            "broken",
            "nvarchar(9)",
            r"N'a\' + NCHAR(10) + N'b'",
            json!("a\\\nb"),
        ),
        alike("legacy", "ntext", "N'Ω'", json!("Ω")),
        alike("document", "xml", "N'<a>é</a>'", json!("<a>é</a>")),
        alike(
            "anything",
            "sql_variant",
            "CAST(900719925474.0993 AS money)",
            json!("900719925474.0993"),
        ),
        (
            "fixed",
            "binary(3)",
            "0x00ff",
            json!("\\x00ff00"),
            json!("AP8A"),
        ),
        (
            "picture",
            "image",
            "0x5c27",
            json!("\\x5c27"),
            json!("XCc="),
        ),
    ]
}

pub fn sample_table() -> String {
    let columns: Vec<_> = samples()
        .iter()
        .map(|(name, declared, ..)| format!("{name} {declared}"))
        .collect();
    format!(
        "CREATE TABLE sample (id int PRIMARY KEY, {})\nGO\n",
        columns.join(", ")
    )
}

/// Row 1 has the values, and row 2 only NULLs.
pub fn with_samples() -> Rig {
    let values = Vec::from_iter(samples().iter().map(|sample| sample.2)).join(", ");
    Rig::sqlserver(&format!(
        "{} INSERT INTO sample VALUES (1, {values}); INSERT INTO sample (id) VALUES (2)",
        sample_table()
    ))
}

#[test]
fn every_type_arrives_exactly_from_a_table_a_view_and_a_query() {
    let rig = with_samples();
    rig.execute("CREATE VIEW shown AS SELECT * FROM sample");
    rig.set_tables(
        "{ name = 'sample' }, { name = 'shown', key = ['id'] }, \
         { name = 'asked', key = ['id'], query = 'SELECT * FROM sample -- all' }",
    );
    let events = rig.loaded_events();
    assert_eq!(events.len(), 6);
    for event in &events {
        for (name, _, _, value, _) in samples() {
            let expected = if event.after()["id"] == 1 {
                value
            } else {
                Value::Null
            };
            assert_eq!(event.after()[name], expected, "{name} of {}", event.table);
        }
    }
    rig.publishes(&[]);
}

#[test]
fn debeziums_types_and_source_block_are_written_and_read_back() {
    for format in ["json", "avro"] {
        let rig = with_samples()
            .with(&format!("types = 'debezium'\nformat = '{format}'"))
            .loaded();
        let value = rig.records("{name}.public.sample").remove(0).value;
        for (name, _, _, _, expected) in samples().into_iter().filter(|_| format == "json") {
            assert_eq!(value["after"][name], expected, "{name}");
        }
        let source = [
            "connector",
            "db",
            "schema",
            "table",
            "change_lsn",
            "commit_lsn",
        ]
        .map(|field| &value["source"][field]);
        let first = "00000000:00000000:0001";
        assert_eq!(
            source,
            ["sqlserver", &rig.name, "dbo", "sample", first, first]
        );

        rig.remove_state_dir();
        assert_eq!(rig.run_once().events(), 0);
        let target = Rig::sqlserver(&sample_table().replace("sql_variant", "money"));
        rig.apply(&target, &[]);
        target.assert_equals(&rig, &["sample"]);
    }
}

/// As many digits as the server keeps. Babelfish keeps six, so a unit test has the seventh.
#[test]
fn stamps_that_differ_in_their_last_digit_or_tick_come_once_each() {
    for (declared, first, second) in [
        ("datetime2(7)", "1234561", "1234567"),
        ("datetime", "833", "837"),
    ] {
        let rig = Rig::sqlserver(&format!(
            "CREATE TABLE berth (id int PRIMARY KEY, at {declared}); INSERT INTO berth VALUES \
             (0, NULL)"
        ));
        let rig = rig
            .with_tables(
                "{ name = 'berth', method = 'timestamp', modified = 'at', sweep = 'never' }",
            )
            .loaded();
        for (id, fraction) in [(1, first), (2, second)] {
            rig.execute(&format!(
                "INSERT INTO berth VALUES ({id}, '2099-01-01T00:00:00.{fraction}')"
            ));
            rig.publishes(&[&format!("c berth {id}")]);
        }
        rig.publishes(&[]);
        let stored = rig
            .column("SELECT CAST(CAST(at AS datetime2(7)) AS varchar(40)) FROM berth WHERE id = 1");
        assert!(
            declared == "datetime" || rig.events()[1].after()["at"] == stored[0].replace(' ', "T")
        );
    }
}

#[test]
fn the_end_of_time_stays_in_the_year_9999() {
    let rig = Rig::sqlserver(
        "CREATE TABLE tariff (id int PRIMARY KEY, until datetime2(7)); INSERT INTO tariff \
         VALUES (1, '9999-12-31T23:59:59.9999999')",
    );
    let until = rig.loaded_events()[0].after()["until"].to_string();
    assert!(until.starts_with("\"9999-12-31T23:59:59.999999"), "{until}");
}

#[test]
fn keys_and_references_go_by_bytes_and_by_the_collation() {
    let rig = Rig::sqlserver(
        "CREATE TABLE pass (id uniqueidentifier PRIMARY KEY);
         CREATE TABLE node (code varchar(9) PRIMARY KEY, parent varchar(9) REFERENCES node)
         GO
         INSERT INTO pass VALUES ('FFFFFFFF-FFFF-FFFF-FFFF-000000000001'), \
         ('00000000-0000-0000-0000-000000000002');
         INSERT INTO node VALUES ('zz', NULL); INSERT INTO node VALUES ('MM', 'ZZ'); \
         INSERT INTO node VALUES ('aa', 'mm ')",
    );
    let nodes = |changes: Vec<String>| {
        Vec::from_iter(changes.into_iter().filter(|change| change.contains("node")))
    };
    assert_eq!(
        nodes(rig.next_changes()),
        ["r node zz", "r node MM", "r node aa"]
    );
    rig.execute("DELETE FROM pass WHERE id = 'FFFFFFFF-FFFF-FFFF-FFFF-000000000001'");
    rig.publishes(&["d pass ffffffff-ffff-ffff-ffff-000000000001"]);
    rig.execute("DELETE FROM node");
    assert_eq!(rig.next_changes(), ["d node aa", "d node MM", "d node zz"]);
}

#[test]
fn a_huge_value_is_a_bad_row_and_odd_names_are_only_names() {
    let rig = Rig::sqlserver(
        "CREATE TABLE [a 'b] (id int PRIMARY KEY, [c.'d] varchar(max))
         GO
         INSERT INTO [a 'b] VALUES (1, 'small')",
    );
    assert_eq!(rig.loaded_events().len(), 1);
    rig.execute("INSERT INTO [a 'b] VALUES (2, REPLICATE(CAST('x' AS varchar(max)), 9000000))");
    rig.run_fails(1, &["far larger"]);
}

/// Babelfish describes seven digits only for a cast that names none.
#[test]
fn times_of_seven_digits_are_applied_in_both_modes() {
    let query = "SELECT 1 AS id, CAST('2020-01-02T03:04:05.123456' AS datetime2) AS wall, \
         CAST('03:04:05.5' AS time) AS opens,
                        CAST('2020-01-02T03:04:05.25+02:00' AS datetimeoffset) AS instant";
    for (types, wall) in [
        ("avro", json!("2020-01-02T03:04:05.1234560")),
        ("debezium", json!(1_577_934_245_123_456_000_i64)),
    ] {
        let rig = Rig::sqlserver("").with(&format!("types = '{types}'"));
        let rig = rig
            .with_tables(&format!(
                "{{ name = 'fine', key = ['id'], query = {query:?} }}"
            ))
            .loaded();
        assert_eq!(
            rig.records("{name}.public.fine")[0].value["after"]["wall"],
            wall
        );

        let (own, postgres) = (
            Rig::sqlserver(""),
            Rig::postgres("CREATE TABLE fine (id int PRIMARY KEY, wall timestamp)"),
        );
        rig.apply(&own, &[]);
        // Not by INTERSECT: Babelfish hashes the padding of a `datetimeoffset` too.
        let is_equal =
            "f.wall = q.wall AND f.opens = q.opens AND f.instant BETWEEN q.instant AND q.instant";
        assert_eq!(
            own.value(&format!(
                "SELECT count(*) FROM fine f, ({query}) q WHERE {is_equal}"
            )),
            "1"
        );
        rig.apply(&postgres, &["--schema", "dbo=public"]);
        let row = postgres.value("SELECT concat_ws('|', wall, opens, instant) FROM fine");
        assert_eq!(
            row,
            "2020-01-02 03:04:05.123456|03:04:05.5|2020-01-02T03:04:05.2500000+02:00"
        );
        let rounding = Rig::postgres("CREATE TABLE fine (id int PRIMARY KEY, wall timestamp(5))");
        rig.try_apply(&rounding, &["--schema", "dbo=public"])
            .fails(1, &["wall"]);
    }
}

impl Rig {
    fn loaded_events(&self) -> Vec<crate::rig::Event> {
        self.run_once();
        self.events()
    }
}
