//! A mapping never makes one key of two.

use crate::rig::Rig;

const MILLIS: &str = "time_precision = 'millis'";
const DEBEZIUM: &str = "types = 'debezium'";

#[test]
fn a_key_whose_mapping_loses_something_is_refused_and_works_as_text() {
    let stamps = ["2024-01-01 00:00:00.000001", "2024-01-01 00:00:00.000002"];
    for (setting, kind, [one, other]) in [
        (MILLIS, "timestamp", stamps),
        (
            MILLIS,
            "timestamptz(4)",
            ["2024-01-01 00:00:00.0001", "2024-01-01 00:00:00.0002"],
        ),
        (MILLIS, "time[]", ["{00:00:00.000001}", "{00:00:00.000002}"]),
        (DEBEZIUM, "interval", ["1 mon", "30 days 10:30"]),
        (DEBEZIUM, "timetz", ["12:00+01", "11:00+00"]),
        (DEBEZIUM, "varbit", ["01", "1"]),
    ] {
        let rig = Rig::new(&format!(
            "CREATE TABLE visit (at {kind} PRIMARY KEY); INSERT INTO visit VALUES ('{one}')"
        ));
        rig.configure(setting);
        rig.run_fails(2, &["public.visit", "column at", "as_text"]);
        if kind == "timestamp" {
            assert!(
                rig.command(&["check"])
                    .fails(2, &[])
                    .stdout
                    .contains("two keys could become one")
            );
            rig.execute(&format!("INSERT INTO visit VALUES ('{other}')"));
            rig.set_tables("{ name = 'visit', as_text = ['at'] }");
            rig.publishes(&[&format!("r visit {one}"), &format!("r visit {other}")]);
        } else {
            assert_eq!(
                rig.value(&format!("SELECT '{one}'::{kind} = '{other}'")),
                "f"
            );
        }
    }
}

#[test]
fn milliseconds_serve_a_key_that_declares_them_and_whole_rows_are_counted() {
    let rig = Rig::new(
        "CREATE DOMAIN moment AS timestamptz(3);
         CREATE TABLE visit (at moment, hour time(0), PRIMARY KEY (at, hour));
         INSERT INTO visit VALUES ('2024-01-01 00:00:00.001', '1:00'), ('2024-01-01 00:00:00.002', '1:00');
         CREATE TABLE knock (at timestamp);
         INSERT INTO knock VALUES ('2024-01-01 00:00:00.000001')",
    );
    let rig = rig
        .with(MILLIS)
        .with_tables("{ name = 'visit' }, { name = 'knock', key = 'all' }");
    assert_eq!(rig.run_once().changes("visit"), [2, 0, 0]);
    rig.execute("INSERT INTO knock VALUES ('2024-01-01 00:00:00.000002')");
    assert_eq!(rig.run_once().changes("knock"), [1, 0, 0]);
}

#[test]
fn infinity_beside_its_stand_in_stops_as_a_duplicate() {
    let rig = Rig::new(
        "CREATE TABLE price (until date PRIMARY KEY); INSERT INTO price VALUES ('infinity')",
    )
    .loaded();
    rig.execute("INSERT INTO price VALUES ('9999-12-31')");
    rig.run_fails(1, &["two rows have the key"]);
}
