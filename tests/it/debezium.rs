//! `types = "debezium"`, `time_precision` and `namespace`: the settings that suit events to existing readers.

use serde_json::{Value, json};

use crate::rig::{Rig, literal};

const DEBEZIUM: &str = "types = 'debezium'";
const MILLIS: &str = "time_precision = 'millis'";

const TYPES: &str = "
    CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION ltree;
    CREATE TYPE size AS ENUM ('small', 'large');
    CREATE TYPE span AS (low int, high int);
    CREATE DOMAIN weight AS numeric(7, 3);
    CREATE DOMAIN tare AS weight;
    CREATE DOMAIN moment AS timestamp(2);";

/// A column's type and its Avro type, then pairs of an input and what is published for it.
type Case = (&'static str, Value, Vec<(&'static str, Value)>);

macro_rules! cases {
    ($($sql:literal as $avro:expr $(, $input:literal => $published:tt)+;)+) => {
        [$(($sql, json!($avro), vec![$(($input, json!($published))),+])),+]
    };
}

fn named(wire: &str, class: &str) -> Value {
    json!({"type": wire, "connect.version": 1, "connect.name": format!("io.debezium.{class}")})
}

fn with_parameters(mut avro: Value, parameters: Value) -> Value {
    avro["connect.parameters"] = parameters;
    avro
}

fn bits(length: &str) -> Value {
    with_parameters(named("bytes", "data.Bits"), json!({"length": length}))
}

fn size() -> Value {
    with_parameters(
        named("string", "data.Enum"),
        json!({"allowed": "small,large"}),
    )
}

fn connect(wire: &str, class: &str, logical: &str) -> Value {
    let class = format!("org.apache.kafka.connect.data.{class}");
    json!({"type": wire, "connect.version": 1, "connect.name": class, "logicalType": logical})
}

fn decimal(digits: Option<u32>, scale: u32) -> Value {
    let mut avro = with_parameters(
        connect("bytes", "Decimal", "decimal"),
        json!({"scale": scale.to_string()}),
    );
    (avro["precision"], avro["scale"]) = (json!(digits.unwrap_or(64)), json!(scale));
    if let Some(digits) = digits {
        avro["connect.parameters"]["connect.decimal.precision"] = json!(digits.to_string());
    }
    avro
}

fn array(item: impl Into<Value>) -> Value {
    json!({"type": "array", "items": ["null", item.into()]})
}

/// Publishes a column for each case. Row 0 is NULL throughout, and row `n` holds each case's `n`th input.
#[track_caller]
fn assert_published(settings: &[&str], cases: &[Case]) {
    let rig = Rig::new(TYPES).with(&settings.join("\n"));
    rig.execute(
        "CREATE TABLE sample (id int PRIMARY KEY); INSERT INTO sample SELECT generate_series(0, 9)",
    );
    for (column, (sql, _, samples)) in cases.iter().enumerate() {
        rig.execute(&format!("ALTER TABLE sample ADD c{column} {sql}"));
        for ((input, _), id) in samples.iter().zip(1..) {
            rig.execute(&format!(
                "UPDATE sample SET c{column} = {} WHERE id = {id}",
                literal(input)
            ));
        }
    }
    rig.run_once();

    let (events, fields) = (rig.events(), row_fields(&rig, "sample"));
    for (column, (sql, avro, samples)) in cases.iter().enumerate() {
        assert_eq!(
            fields[column + 1]["type"],
            json!(["null", avro]),
            "the type of {sql}"
        );
        for ((input, published), id) in [("NULL", Value::Null)].iter().chain(samples).zip(0..) {
            let row = events
                .iter()
                .map(|event| event.after())
                .find(|row| row["id"] == id)
                .unwrap();
            assert_eq!(
                row.get(format!("c{column}")),
                Some(published),
                "{input} as {sql}"
            );
        }
    }
    rig.remove_state_dir();
    rig.publishes(&[]);
}

fn row_fields(rig: &Rig, table: &str) -> Value {
    rig.registry
        .latest(&rig.topic(&format!("public.{table}-value")))["fields"][0]["type"][1]["fields"]
        .take()
}

#[test]
fn numbers_and_bits_are_debeziums() {
    let mut variable_scale = named("record", "data.VariableScaleDecimal");
    variable_scale["name"] = json!("VariableScaleDecimal");
    variable_scale["namespace"] = json!("io.debezium.data");
    variable_scale["connect.doc"] = json!("Variable scaled decimal");
    variable_scale["fields"] =
        json!([{"name": "scale", "type": "int"}, {"name": "value", "type": "bytes"}]);
    let cases = cases! {
        "boolean" as "boolean", "f" => false;
        "smallint" as json!({"type": "int", "connect.type": "int16"}), "-32768" => (-32768);
        "bigint" as "long", "9223372036854775807" => (i64::MAX);
        "oid" as "long", "4000000000" => (4_000_000_000u32);
        "real" as "float", "0.25" => 0.25, "NaN" => "NaN";
        "numeric(6, 2)" as decimal(Some(6), 2), "-12.5" => "-12.50";
        "tare" as decimal(Some(7), 3), "0.125" => "0.125";
        "money" as decimal(None, 2), "-92233720368547758.08" => "-92233720368547758.08", "7" => "7.00";
        "numeric" as variable_scale,
            "2.500" => {"scale": 1, "value": "\\x19"},
            "-0.00001" => {"scale": 5, "value": "\\xff"},
            "20000" => {"scale": 0, "value": "\\x4e20"},
            "0.000" => {"scale": 0, "value": "\\x00"},
            "18446744073709551.6160" => {"scale": 3, "value": "\\x010000000000000000"};
        "numeric[]" as array("io.debezium.data.VariableScaleDecimal"),
            "{0.10,NULL}" => [{"scale": 1, "value": "\\x01"}, null];
        "bit" as "boolean", "1" => true, "0" => false;
        "bit(10)" as bits("10"), "1000000110" => "\\x0602", "0000000110" => "\\x06", "0000000000" => "\\x";
        "varbit" as bits("2147483647"), "11111111" => "\\xff", "110" => "\\x06";
    };
    assert_published(&[DEBEZIUM], &cases);
    // Negative scales came with PostgreSQL 15.
    if Rig::new("").value("SELECT current_setting('server_version_num')::int >= 150000") == "t" {
        assert_published(
            &[DEBEZIUM],
            &cases! { "numeric(2, -3)" as decimal(Some(5), 0), "42000" => "42000"; },
        );
    }
}

#[test]
fn dates_and_times_are_debeziums_over_their_whole_range() {
    let cases = cases! {
        "date" as named("int", "time.Date"),
            "1970-01-03" => 2, "0001-12-31 BC" => (-719_163),
            "infinity" => 2_146_033_979, "-infinity" => (-2_147_472_691);
        "time(0)" as named("int", "time.Time"), "00:01:01" => 61_000, "24:00" => 86_400_000;
        "time(4)" as named("long", "time.MicroTime"), "00:00:01.0002" => 1_000_200;
        "moment" as named("long", "time.Timestamp"),
            "1969-12-31 23:59:59.99" => (-10),
            "infinity" => (9_223_372_036_825_200_000i64), "-infinity" => (-9_223_372_036_832_400_000i64);
        "timestamp" as named("long", "time.MicroTimestamp"),
            "1970-01-02 00:00:00.000001" => (86_400_000_001i64), "infinity" => (i64::MAX), "-infinity" => (i64::MIN);
        "timestamptz" as named("string", "time.ZonedTimestamp"),
            "2000-03-01 01:00+03" => "2000-02-29T22:00:00.000000Z",
            "0001-02-29 00:00:00.05+00 BC" => "0000-02-29T00:00:00.050000Z",
            "4713-01-01 00:00+00 BC" => "-4712-01-01T00:00:00.000000Z",
            "294276-12-31 23:59:59.999999+00" => "+294276-12-31T23:59:59.999999Z",
            "-infinity" => "-infinity";
        "timestamptz(0)" as named("string", "time.ZonedTimestamp"), "2031-05-06 07:08+00" => "2031-05-06T07:08:00Z";
        "timestamptz(2)[]" as array(named("string", "time.ZonedTimestamp")),
            "{2031-05-06 07:08:09.1+00}" => ["2031-05-06T07:08:09.10Z"];
        "timetz" as named("string", "time.ZonedTime"),
            "01:00:00.020+05:30" => "19:30:00.02Z", "23:00-01" => "00:00:00Z", "24:00+00" => "24:00:00Z";
        "interval" as named("long", "time.MicroDuration"),
            "1 month -30 days -10 hours" => 1_800_000_000,
            "-2000 years -0.000001 s" => (-63_115_200_000_000_001i64);
    };
    assert_published(&[DEBEZIUM], &cases);
}

#[test]
fn texts_enums_and_extensions_are_debeziums() {
    let cases = cases! {
        "char(4)" as "string", "é" => "é   ";
        "char(2)[]" as array("string"), "{a,NULL}" => ["a ", null], "{}" => [];
        "citext" as "string", "Łódź" => "Łódź";
        "inet[]" as array("string"), "{192.0.2.1}" => ["192.0.2.1"];
        "int4range" as "string", "(1,3]" => "[2,4)";
        "uuid" as named("string", "data.Uuid"),
            "0123456789ABCDEF0123456789abcdef" => "01234567-89ab-cdef-0123-456789abcdef";
        "jsonb" as named("string", "data.Json"), "[1,null]" => "[1, null]";
        "xml" as named("string", "data.Xml"), "<p/>" => "<p/>";
        "tsvector" as named("string", "data.Tsvector"), "sea:1" => "'sea':1";
        "ltree[]" as array(named("string", "data.Ltree")), "{top.left}" => ["top.left"];
        "hstore" as named("string", "data.Json"),
            "" => "{}",
            r#"k => NULL, kk => "NULL""# => r#"{"k":null,"kk":"NULL"}"#,
            "\"a\\\"=>\\\\\" => \", é\n\"" => r#"{"a\"=>\\":", é\n"}"#;
        "hstore[]" as array(named("string", "data.Json")), "{a=>1}" => [r#"{"a":"1"}"#];
        "size" as size(), "large" => "large";
        "size[]" as json!({"type": "array", "items": size()}), "{large,small}" => ["large", "small"], "{}" => [];
    };
    assert_published(&[DEBEZIUM], &cases);
}

#[test]
fn geometry_and_what_debezium_leaves_out_are_text() {
    let cases = cases! {
        "point" as "string", "(3,4)" => "(3,4)";
        "box[]" as "string", "{(1,1),(0,0);(2,2),(0,0)}" => "{(1,1),(0,0);(2,2),(0,0)}";
        "span" as "string", "(,)" => "(,)";
        "pg_lsn" as "string", "1/A" => "1/A";
        "interval[]" as "string", "{1 hour}" => "{01:00:00}";
        "bit(2)[]" as "string", "{{01},{10}}" => "{{01},{10}}";
    };
    assert_published(&[DEBEZIUM], &cases);
}

#[test]
fn a_null_stays_null_in_a_column_with_a_default() {
    let rig = Rig::new(
        "CREATE TABLE bin (id serial PRIMARY KEY, stock int DEFAULT 12); INSERT INTO bin VALUES (1, NULL)",
    );
    rig.configure(DEBEZIUM);
    rig.run_once();
    assert_eq!(*rig.events()[0].after(), json!({"id": 1, "stock": null}));
    assert_eq!(
        row_fields(&rig, "bin")[1].get("default"),
        Some(&Value::Null)
    );
}

#[test]
fn what_debezium_would_null_or_garble_is_a_bad_row() {
    let bad = [
        ("numeric(6, 2)", "NaN", "NaN"),
        ("numeric", "NaN", "NaN"),
        ("int[]", "{{1},{2}}", "dimension"),
        ("size[]", "{small,NULL}", "NULL"),
        ("varbit(1)", "", "empty"),
        ("timestamp", "294276-01-01", "64-bit"),
        ("interval", "300000 years", "64-bit"),
    ];
    let rig = Rig::new(TYPES)
        .with(DEBEZIUM)
        .with("on_bad_row = 'dead-letter'");
    rig.execute("CREATE TABLE sample (id int PRIMARY KEY); INSERT INTO sample VALUES (100)");
    for (id, (sql, input, _)) in bad.iter().enumerate() {
        rig.execute(&format!("ALTER TABLE sample ADD c{id} {sql}"));
        rig.execute(&format!(
            "INSERT INTO sample (id, c{id}) VALUES ({id}, '{input}')"
        ));
    }
    rig.publishes(&["r sample 100"]);

    let dead_letters = rig.records("{name}.dead-letter");
    for (id, (sql, _, cause)) in bad.iter().enumerate() {
        let dead_letter = dead_letters
            .iter()
            .find(|dead_letter| dead_letter.value["column"] == format!("c{id}"))
            .expect(sql);
        let message = dead_letter.value["cause"].as_str().unwrap();
        assert!(
            message.contains(cause) && message.contains("as_text"),
            "{sql}: {message}"
        );
    }
}

#[test]
fn debeziums_types_serve_as_keys() {
    let rig = Rig::new(
        "CREATE TABLE rate (amount numeric, code char(3), since timestamptz, note text, PRIMARY KEY (amount, code, since));
         INSERT INTO rate VALUES (1.50, 'a', '2030-01-01Z'), (15, 'a', '2030-01-01Z')",
    );
    rig.configure(DEBEZIUM);
    rig.run_once();
    rig.remove_state_dir();
    rig.execute(
        "UPDATE rate SET note = 'kept' WHERE amount = 15; DELETE FROM rate WHERE amount = 1.5",
    );
    rig.publishes(&[
        r#"u rate {"scale":0,"value":"\\x0f"},a  ,2030-01-01T00:00:00.000000Z"#,
        r#"d rate {"scale":1,"value":"\\x0f"},a  ,2030-01-01T00:00:00.000000Z"#,
    ]);
}

#[test]
fn millis_round_down_to_avros_millisecond_types() {
    let mut local = connect("long", "Timestamp", "local-timestamp-millis");
    local.as_object_mut().unwrap().remove("connect.version");
    let cases = cases! {
        "time" as json!({"type": "int", "logicalType": "time-millis"}), "23:59:59.999999" => "23:59:59.999";
        "timestamp" as local, "1969-12-31 23:59:59.999999" => "1969-12-31T23:59:59.999";
        "timestamptz" as json!({"type": "long", "logicalType": "timestamp-millis"}),
            "2031-05-06 09:08:09.123999+02" => "2031-05-06T07:08:09.123Z", "infinity" => "9999-12-31T23:59:59.999Z";
    };
    assert_published(&[MILLIS], &cases);
}

#[test]
fn millis_with_debeziums_types_are_kafka_connects() {
    let cases = cases! {
        "date" as connect("int", "Date", "date"), "2031-05-06" => "2031-05-06";
        "time" as connect("int", "Time", "time-millis"), "07:08:09.123999" => "07:08:09.123";
        "timestamp" as connect("long", "Timestamp", "timestamp-millis"),
            "2031-05-06 07:08:09.123999" => "2031-05-06T07:08:09.123Z", "-infinity" => "0001-01-01T00:00:00Z";
        "timestamptz" as named("string", "time.ZonedTimestamp"),
            "2031-05-06 07:08:09.123999+00" => "2031-05-06T07:08:09.123999Z";
    };
    assert_published(&[DEBEZIUM, MILLIS], &cases);
}

#[test]
fn a_change_of_unit_is_refused_although_the_registry_would_take_it() {
    let rig = Rig::new(
        "CREATE TABLE visit (id int PRIMARY KEY, began timestamp); INSERT INTO visit VALUES (1, now())",
    );
    rig.configure(DEBEZIUM);
    rig.run_once();
    rig.execute("ALTER TABLE visit ALTER began TYPE timestamp(3)");
    rig.run_fails(1, &["began", "MicroTimestamp"]);
    rig.execute("ALTER TABLE visit ALTER began TYPE timestamp");
    rig.configure(MILLIS);
    rig.run_fails(1, &["began", "timestamp-millis"]);
    assert_eq!(rig.history(), ["r visit 1"]);
}

#[test]
fn connectors_with_one_namespace_share_their_schemas() {
    let schemas = |settings| {
        let rig = Rig::new("CREATE TABLE bin (id int PRIMARY KEY); INSERT INTO bin VALUES (1)")
            .with(settings);
        rig.run_once();
        assert_eq!(rig.events()[0].record.value["source"]["name"], rig.name);
        let schemas = ["key", "value"].map(|part| {
            rig.registry
                .latest(&rig.topic(&format!("public.bin-{part}")))
        });
        (rig.name.clone(), schemas)
    };
    let (_, staging) = schemas("namespace = 'com.example.depot'");
    let (_, production) = schemas("namespace = 'com.example.depot'");
    assert_eq!(staging, production);
    assert_eq!(
        staging[0]["connect.name"],
        "com.example.depot.public.bin.Key"
    );
    assert_eq!(
        staging[1]["connect.name"],
        "com.example.depot.public.bin.Envelope"
    );

    let (name, unshared) = schemas("");
    assert_eq!(unshared[1]["namespace"], format!("{name}.public.bin"));
}
