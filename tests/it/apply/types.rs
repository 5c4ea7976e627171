//! Every type comes back as it was, through `COPY`, through statements and through a reload.

use crate::rig::Rig;
use crate::values::{TYPES, every_type};

/// Each value's text. A cast to `text` leaves out the padding of `char(n)`, which is not published.
fn texts(rig: &Rig) -> Vec<Vec<Option<String>>> {
    let columns = rig.column(
        "SELECT attname || '::text' FROM pg_attribute WHERE attrelid = 'parcel'::regclass AND \
         attnum > 0 ORDER BY attnum",
    );
    rig.rows(&format!(
        "SELECT {} FROM parcel ORDER BY parcel.id",
        columns.join(", ")
    ))
}

fn round_trips(source: &Rig, target: &Rig) {
    for (change, options) in [
        ("", &[][..]),
        ("UPDATE parcel SET id = id + 1", &[]),
        ("", &["--reload"]),
    ] {
        source.cycle(change);
        if !options.is_empty() {
            target.execute("DELETE FROM parcel");
        }
        source.apply(target, options);
        assert_eq!(texts(target), texts(source), "{change} {options:?}");
    }
}

#[test]
fn avro_types_come_back_exactly() {
    let source = every_type();
    source.execute("ALTER TABLE parcel ADD boxes box[] DEFAULT '{(1,1),(0,0);(3,3),(2,2)}'");
    source
        .execute("ALTER TABLE parcel DROP CONSTRAINT parcel_pkey, ADD PRIMARY KEY (id) DEFERRABLE");
    source.set_tables("{ name = 'parcel', key = ['id'] }");
    round_trips(&source, &Rig::new(TYPES));
    // Where the target lacks a type, the column is text.
    let plain = Rig::new("");
    source.apply(&plain, &[]);
    assert_eq!(texts(&plain), texts(&source));
}

#[test]
fn debezium_types_come_back_exactly_where_they_keep_the_value() {
    let columns = [
        ("bit(1)", ["1", "0", "1"]),
        ("bit(12)", ["000000000101", "100000000000", "000000000000"]),
        ("numeric", ["0.007", "-1e45", "0"]),
        ("numeric(5, 2)[]", ["{1.50,NULL}", "{}", "{-0.01}"]),
        ("money", ["12.34", "-0.01", "0"]),
        ("date", ["infinity", "0200-03-04 BC", "294276-01-01"]),
        ("time", ["24:00", "00:00:00.000001", "12:00"]),
        ("time(3)", ["01:02:03.456", "00:00", "12:00"]),
        ("timetz", ["10:20:30.5+00", "00:00+00", "12:00+00"]),
        (
            "timestamp",
            ["-infinity", "0001-12-31 23:59:59.999999 BC", "12345-01-01"],
        ),
        (
            "timestamp(3)",
            ["infinity", "-infinity", "1969-12-31 23:59:59.999"],
        ),
        (
            "timestamptz",
            [
                "infinity",
                "0001-03-04 05:06:07.5+00 BC",
                "294276-01-01 00:00+00",
            ],
        ),
        (
            "timestamptz[]",
            ["{-infinity,0200-03-04 00:00+00 BC}", "{}", "{NULL}"],
        ),
        ("interval", ["-04:05:06.789", "100:00:00", "00:00:00"]),
        ("hstore", [r#"a=>"x\"y", b=>NULL"#, "", "k=>v"]),
        ("mood[]", [r#"{calm,"a,b"}"#, "{}", "{calm}"]),
    ];
    let types = format!("{TYPES} CREATE EXTENSION hstore;");
    let declared: String = columns
        .iter()
        .zip(0..)
        .map(|((kind, _), at)| format!(", c{at} {kind}"))
        .collect();
    let source = Rig::new(&format!(
        "{types} CREATE TABLE parcel (id int PRIMARY KEY DEFERRABLE {declared})"
    ));
    for id in 0..3 {
        let values: String = columns
            .iter()
            .map(|(_, values)| format!(", '{}'", values[id]))
            .collect();
        source.execute(&format!("INSERT INTO parcel VALUES ({id} {values})"));
    }
    source.configure("types = 'debezium'\ntable = [{ name = 'parcel', key = ['id'] }]");
    round_trips(&source, &Rig::new(&types));
}
