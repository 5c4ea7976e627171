//! Every type at its edges, odd names, and very wide tables.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::fixtures::{PARCEL_TOPIC, find};
use crate::rig::{Rig, literal};

pub const TYPES: &str = "
    CREATE TYPE mood AS ENUM ('calm', 'a,b');
    CREATE TYPE pair AS (n int, t text);
    CREATE DOMAIN price AS numeric(6, 2);
    CREATE DOMAIN sale_price AS price CHECK (VALUE >= 0);
    CREATE DOMAIN counts AS int[];";

/// A type, its Avro type or logical type, and pairs of what is stored and what must be published.
type Case = (&'static str, &'static str, Vec<(&'static str, Value)>);

fn numbers() -> Vec<Case> {
    let huge = format!("1{}", "0".repeat(45));
    let nines = "99999999999999999999999999999.999999999";
    vec![
        (
            "boolean",
            "boolean",
            vec![("t", json!(true)), ("f", json!(false))],
        ),
        (
            "smallint",
            "int",
            vec![("-32768", json!(i16::MIN)), ("32767", json!(i16::MAX))],
        ),
        (
            "integer",
            "int",
            vec![
                ("-2147483648", json!(i32::MIN)),
                ("2147483647", json!(i32::MAX)),
            ],
        ),
        (
            "bigint",
            "long",
            vec![
                ("-9223372036854775808", json!(i64::MIN)),
                ("9223372036854775807", json!(i64::MAX)),
            ],
        ),
        ("oid", "long", vec![("4294967295", json!(u32::MAX))]),
        (
            "real",
            "float",
            vec![
                ("0.1", json!(0.1)),
                ("NaN", json!("NaN")),
                ("-Infinity", json!("-inf")),
                ("1e-45", json!(1e-45)),
            ],
        ),
        (
            "float8",
            "double",
            vec![
                ("1.7976931348623157e308", json!(f64::MAX)),
                ("-0", json!(-0.0)),
                ("Infinity", json!("inf")),
            ],
        ),
        (
            "numeric(10, 2)",
            "decimal",
            vec![
                ("0", json!("0.00")),
                ("-1.28", json!("-1.28")),
                ("1.28", json!("1.28")),
                ("-0.01", json!("-0.01")),
                ("10000", json!("10000.00")),
            ],
        ),
        (
            "numeric(38, 9)",
            "decimal",
            vec![
                (nines, json!(nines)),
                ("-0.000000001", json!("-0.000000001")),
            ],
        ),
        (
            "numeric(60)",
            "decimal",
            vec![("1e45", json!(huge)), ("-1e45", json!(format!("-{huge}")))],
        ),
        (
            "numeric",
            "string",
            vec![
                ("0.007", json!("0.007")),
                ("1e45", json!(huge)),
                ("-2.500", json!("-2.500")),
                ("NaN", json!("NaN")),
            ],
        ),
        ("sale_price", "decimal", vec![("1.5", json!("1.50"))]),
    ]
}

fn times() -> Vec<Case> {
    vec![
        (
            "date",
            "date",
            vec![
                ("0001-01-01", json!("0001-01-01")),
                ("1969-12-31", json!("1969-12-31")),
                ("9999-12-31", json!("9999-12-31")),
            ],
        ),
        (
            "time",
            "time-micros",
            vec![
                ("00:00", json!("00:00:00")),
                ("23:59:59.999999", json!("23:59:59.999999")),
            ],
        ),
        (
            "time(0)",
            "time-micros",
            vec![("12:30:01", json!("12:30:01"))],
        ),
        (
            "timestamp",
            "local-timestamp-micros",
            vec![
                ("0001-01-01", json!("0001-01-01T00:00:00")),
                (
                    "1969-12-31 23:59:59.999999",
                    json!("1969-12-31T23:59:59.999999"),
                ),
            ],
        ),
        (
            "timestamptz",
            "timestamp-micros",
            vec![
                ("2024-05-06 07:08:09.5+02", json!("2024-05-06T05:08:09.5Z")),
                (
                    "9999-12-31 23:59:59.999999+00",
                    json!("9999-12-31T23:59:59.999999Z"),
                ),
            ],
        ),
    ]
}

fn arrays() -> Vec<Case> {
    vec![
        (
            "int[]",
            "array",
            vec![
                ("{5,NULL}", json!([5, null])),
                ("{}", json!([])),
                ("{NULL}", json!([null])),
            ],
        ),
        (
            "text[]",
            "array",
            vec![(
                r#"{"a,b","NULL",NULL,"\"",""}"#,
                json!(["a,b", "NULL", null, "\"", ""]),
            )],
        ),
        (
            "numeric(4, 1)[]",
            "array",
            vec![("{1,-0.5}", json!(["1.0", "-0.5"]))],
        ),
        ("numeric[]", "array", vec![("{1.10}", json!(["1.10"]))]),
        (
            "timestamptz[]",
            "array",
            vec![("{2024-01-02 03:04+00}", json!(["2024-01-02T03:04:00Z"]))],
        ),
        ("char(3)[]", "array", vec![("{abc}", json!(["abc"]))]),
        (
            "mood[]",
            "array",
            vec![(r#"{calm,NULL,"a,b"}"#, json!(["calm", null, "a,b"]))],
        ),
        ("pair[]", "array", vec![(r#"{"(1,x)"}"#, json!(["(1,x)"]))]),
        ("price[]", "array", vec![("{2}", json!(["2.00"]))]),
        ("interval[]", "array", vec![("{1 day}", json!(["1 day"]))]),
        (
            "jsonb[]",
            "array",
            vec![(r#"{"[1, 2]"}"#, json!(["[1, 2]"]))],
        ),
        ("counts", "array", vec![("{1,2}", json!([1, 2]))]),
    ]
}

fn texts() -> Vec<Case> {
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let mut cases = vec![
        (
            "bytea",
            "bytes",
            vec![("", json!("\\x")), ("\\x00ff", json!("\\x00ff"))],
        ),
        ("uuid", "uuid", vec![(uuid, json!(uuid))]),
        (
            "char(5)",
            "string",
            vec![("a b", json!("a b")), ("", json!(""))],
        ),
        (
            "jsonb",
            "string",
            vec![(r#"{"b":1,"a":1.0}"#, json!(r#"{"a": 1.0, "b": 1}"#))],
        ),
    ];
    let as_written = [
        ("text", "tab\t, 'quote', \\N, größe, 😀\n"),
        ("varchar(9)", "end  "),
        ("name", "a name"),
        ("\"char\"", "x"),
        ("json", r#"{"b":1,  "b":2}"#),
        ("xml", "<a>b</a>"),
        ("mood", "a,b"),
        ("pair", "(,)"),
        ("interval", "1 year 2 mons -3 days +04:05:06.789"),
        ("timetz", "10:20:30+05:30"),
        ("int4range", "[1,5)"),
        ("tstzrange", r#"["2024-01-02 03:04:00+00",)"#),
        ("inet", "192.0.2.1"),
        ("cidr", "2001:db8::/32"),
        ("macaddr", "08:00:2b:01:02:03"),
        ("bit(4)", "0101"),
        ("varbit", "001"),
        ("point", "(0.1,2)"),
        ("box", "(2,2),(0,0)"),
        ("tsvector", "'a':1 'b'"),
        ("pg_lsn", "16/B374D848"),
        ("int2vector", "1 2"),
    ];
    cases.extend(as_written.map(|(kind, text)| (kind, "string", vec![(text, json!(text))])));
    cases
}

/// One table with a column for each case. Its last row is all NULL.
fn load(cases: &[Case]) -> Rig {
    let columns: String = cases
        .iter()
        .zip(0..)
        .map(|((kind, ..), at)| format!(", c{at} {kind}"))
        .collect();
    let rig = Rig::new(&format!(
        "{TYPES} CREATE TABLE parcel (id int PRIMARY KEY {columns})"
    ));
    for id in 0..=cases.iter().map(|(.., values)| values.len()).max().unwrap() {
        let stored = |(.., values): &Case| {
            values
                .get(id)
                .map_or("NULL".into(), |(text, _)| literal(text))
        };
        let row: Vec<_> = cases.iter().map(stored).collect();
        rig.execute(&format!(
            "INSERT INTO parcel VALUES ({id}, {})",
            row.join(", ")
        ));
    }
    rig
}

#[track_caller]
fn assert_published(rig: &Rig, cases: &[Case]) {
    rig.run_once();
    let (events, fields) = (rig.events(), rig.row_fields(PARCEL_TOPIC));
    for ((kind, avro, values), at) in cases.iter().zip(0..) {
        let schema = &fields[at + 1]["type"][1];
        let name = [&schema["logicalType"], &schema["type"], schema]
            .into_iter()
            .find_map(Value::as_str);
        assert_eq!(name, Some(*avro), "{kind}");
        for id in 0..=values.len() {
            let expected = values
                .get(id)
                .map_or(&Value::Null, |(_, published)| published);
            assert_eq!(
                &find(&events, &format!("r parcel {id}")).after()[format!("c{at}")],
                expected,
                "{kind}"
            );
        }
    }
}

/// A table, `parcel`, of every type at its edges.
pub fn every_type() -> Rig {
    load(&[numbers(), times(), arrays(), texts()].concat())
}

#[test]
fn every_type_arrives_exactly() {
    let cases = [numbers(), times(), arrays(), texts()].concat();
    let rig = load(&cases);
    assert_published(&rig, &cases);

    // Rows must compare equal to themselves, also when replayed and under a newer schema.
    rig.execute("ALTER TABLE parcel ADD spare int; UPDATE parcel SET id = id");
    rig.remove_state_dir();
    rig.publishes(&[]);
    rig.verify();
    rig.execute("DELETE FROM parcel");
    rig.run_once();
    rig.verify();
}

#[test]
fn readers_get_stand_ins_for_infinities_and_arrays_without_bounds_or_padding() {
    let ends =
        |first: &str, last: &str| vec![("-infinity", json!(first)), ("infinity", json!(last))];
    let cases = [
        ("date", "date", ends("0001-01-01", "9999-12-31")),
        (
            "timestamp",
            "local-timestamp-micros",
            ends("0001-01-01T00:00:00", "9999-12-31T23:59:59.999999"),
        ),
        (
            "timestamptz",
            "timestamp-micros",
            ends("0001-01-01T00:00:00Z", "9999-12-31T23:59:59.999999Z"),
        ),
        ("int[]", "array", vec![("[0:1]={6,7}", json!([6, 7]))]),
        ("char(3)[]", "array", vec![("{a}", json!(["a"]))]),
    ];
    assert_published(&load(&cases), &cases);
}

#[test]
fn millisecond_precision_rounds_towards_the_past() {
    let cases = [
        (
            "time",
            "time-millis",
            vec![("23:59:59.9999", json!("23:59:59.999"))],
        ),
        (
            "timestamp",
            "local-timestamp-millis",
            vec![("1969-12-31 23:59:59.9999", json!("1969-12-31T23:59:59.999"))],
        ),
        (
            "timestamptz",
            "timestamp-millis",
            vec![("infinity", json!("9999-12-31T23:59:59.999Z"))],
        ),
    ];
    assert_published(&load(&cases).with("time_precision = 'millis'"), &cases);
}

#[test]
fn scales_that_avro_forbids_are_widened() {
    let rig = Rig::new("CREATE TABLE parcel (id int PRIMARY KEY)");
    let declare = "ALTER TABLE parcel ADD coarse numeric(2, -3), ADD fine numeric(3, 5)";
    if rig.value("SELECT current_setting('server_version_num')::int < 150000") == "t" {
        assert!(
            rig.connect().client().batch_execute(declare).is_err(),
            "this server has such scales"
        );
        return;
    }
    rig.execute(&format!(
        "{declare}; INSERT INTO parcel VALUES (1, -99000, 0.00999)"
    ));
    let rig = rig.loaded();
    assert_eq!(
        *rig.verify()[0].after(),
        json!({ "id": 1, "coarse": "-99000", "fine": "0.00999" })
    );
    let shape = |field: &Value| json!([field["type"][1]["precision"], field["type"][1]["scale"]]);
    assert_eq!(
        rig.row_fields(PARCEL_TOPIC)[1..]
            .iter()
            .map(shape)
            .collect::<Value>(),
        json!([[5, 0], [5, 5]])
    );
}

#[test]
fn types_carry_the_annotations_that_kafka_connect_needs() {
    let annotations = [
        ("smallint", "connect.type", json!("int16")),
        ("time", "connect.name", json!("io.debezium.time.MicroTime")),
        (
            "timestamptz",
            "connect.name",
            json!("io.debezium.time.MicroTimestamp"),
        ),
        ("uuid", "connect.name", json!("io.debezium.data.Uuid")),
        ("jsonb", "connect.name", json!("io.debezium.data.Json")),
        ("numeric(9)", "scale", json!(0)),
        ("date", "connect.name", Value::Null),
    ];
    let rig = load(&annotations.each_ref().map(|(kind, ..)| (*kind, "", vec![]))).loaded();
    for ((kind, attribute, value), field) in
        annotations.iter().zip(&rig.row_fields(PARCEL_TOPIC)[1..])
    {
        assert_eq!(&field["type"][1][attribute], value, "{kind}");
    }
}

#[test]
fn keys_of_every_kind_survive_replay_and_deletes() {
    let rig = Rig::new(&format!(
        r#"{TYPES}
           CREATE TABLE parcel (
               a bigint, b text, c bytea, d numeric(30, 2), e numeric, f float8, g uuid, h timestamptz,
               i date, j boolean, k mood, l int[], m char(3), n inet, note text,
               PRIMARY KEY (a, b, c, d, e, f, g, h, i, j, k, l, m, n));
           INSERT INTO parcel
           SELECT a, b, c, a * 1.5, a / 3.0, a, md5(b)::uuid, '1960-01-01', '1960-01-01', a > 0, 'calm', ARRAY[a], 'x', '192.0.2.1'
           FROM unnest('{{-300,0,300}}'::int[]) a, unnest('{{"",a,aa}}'::text[]) b, unnest(ARRAY['', '\x00', '\x0000']::bytea[]) c"#
    ))
    .loaded();
    rig.execute("DELETE FROM parcel WHERE b = 'a'; UPDATE parcel SET note = 'new' WHERE b = ''");
    rig.remove_state_dir();
    assert_eq!(rig.run_once().changes("parcel"), [0, 9, 9]);
    rig.settles();
}

#[test]
fn odd_names_are_mapped_stably_and_without_collisions() {
    let rig = Rig::new(
        r#"CREATE TABLE "Odd.Name" ("order" int PRIMARY KEY, "net kg" int, net_kg int, "net-kg" int, "2nd" text, "größe" text, "a""b" text);
           INSERT INTO "Odd.Name" VALUES (1, 2, 3, 4, 'x', 'y', 'z');
           CREATE TABLE "Odd_Name" ("it's \ 100%" int PRIMARY KEY); INSERT INTO "Odd_Name" VALUES (1);
           CREATE TABLE "Odd Name" (before int PRIMARY KEY); INSERT INTO "Odd Name" VALUES (1);
           CREATE TABLE "2024" (id int PRIMARY KEY); INSERT INTO "2024" VALUES (1)"#,
    )
    .loaded();
    let events = rig.verify();
    assert_eq!(
        events
            .iter()
            .map(|event| &event.record.topic)
            .collect::<HashSet<_>>()
            .len(),
        4
    );
    let topic = &find(&events, "r Odd.Name 1").record.topic;
    let fields = rig.row_fields(topic);
    assert_eq!(fields[1]["strandline.column"], "net kg");
    assert_eq!(
        (&fields[2]["name"], fields[2].get("strandline.column")),
        (&json!("net_kg"), None)
    );

    // A name must not depend on its neighbours.
    rig.set_tables(r#"{ name = 'public."Odd.Name"' }"#);
    rig.execute(r#"ALTER TABLE "Odd.Name" DROP "net kg", DROP net_kg; UPDATE "Odd.Name" SET "a""b" = 'new'"#);
    rig.remove_state_dir();
    rig.publishes(&["u Odd.Name 1"]);
    assert_eq!(rig.row_fields(topic)[1..], fields[3..]);
    rig.verify();
}

#[test]
fn a_table_of_1500_columns() {
    let columns: String = (1..1500)
        .map(|at| format!(", c{at} smallint DEFAULT {at}"))
        .collect();
    let rig = Rig::new(&format!(
        "CREATE TABLE wide (id int PRIMARY KEY {columns}); INSERT INTO wide VALUES (1), (2)"
    ))
    .loaded();
    rig.execute("UPDATE wide SET c1499 = 0 WHERE id = 1; DELETE FROM wide WHERE id = 2");
    rig.publishes(&["u wide 1", "d wide 2"]);
    rig.verify();
}
