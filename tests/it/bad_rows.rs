//! A row that cannot be published stops the cycle, or goes to the dead-letter topic.

use serde_json::Value;

use crate::fixtures::{Method, PARCEL, find, for_each_method};
use crate::rig::Rig;

pub const DEAD_LETTER: &str = "on_bad_row = 'dead-letter'";

/// Columns, and a value of each that common readers cannot take.
const BAD_VALUES: [(&str, &str); 7] = [
    ("price", "NaN"),
    ("grid", "{{1,2},{3,4}}"),
    ("day", "0200-03-04 BC"),
    ("day", "10000-01-01"),
    ("instant", "294276-01-01"),
    ("instant", "0001-12-31 23:59:59 BC"),
    ("hour", "24:00:00"),
];

const AWKWARD: &str = "
    CREATE TABLE parcel (id int PRIMARY KEY, price numeric(6, 2), grid int[], day date, instant timestamptz, hour time);
    INSERT INTO parcel (id) VALUES (4711);";

/// Text of about `kilobytes` that does not compress.
fn noise(kilobytes: u32) -> String {
    format!(
        "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, {kilobytes} * 32))"
    )
}

pub fn dead_letters(rig: &Rig) -> Vec<Value> {
    rig.records("{name}.dead-letter")
        .into_iter()
        .map(|record| record.value)
        .collect()
}

#[test]
fn a_bad_value_stops_the_cycle_and_as_text_is_the_way_on() {
    let rig = Rig::new(AWKWARD);
    for (column, value) in BAD_VALUES {
        rig.execute(&format!(
            "TRUNCATE parcel; INSERT INTO parcel (id, {column}) VALUES (1, NULL), (4711, '{value}')"
        ));
        rig.run_fails(1, &["public.parcel", "4711", column, "as_text"]);
    }
    assert!(rig.events().is_empty());

    let rig = rig
        .with_tables("{ name = 'parcel', as_text = ['hour'] }")
        .loaded();
    assert_eq!(
        find(&rig.verify(), "r parcel 4711").after()["hour"],
        "24:00:00"
    );
}

#[test]
fn dead_letters_name_table_key_and_column_and_other_rows_arrive() {
    let rig = Rig::new(AWKWARD).with(DEAD_LETTER);
    for ((column, value), id) in BAD_VALUES.iter().zip(101..) {
        rig.execute(&format!(
            "INSERT INTO parcel (id, {column}) VALUES ({id}, '{value}')"
        ));
    }
    assert_eq!(
        rig.publishes(&["r parcel 4711"]).table("parcel")["bad_rows"],
        BAD_VALUES.len()
    );

    let dead_letters = dead_letters(&rig);
    assert_eq!(dead_letters.len(), BAD_VALUES.len());
    for ((column, _), id) in BAD_VALUES.iter().zip(101..) {
        let dead_letter = dead_letters
            .iter()
            .find(|dead_letter| dead_letter["key"].to_string().contains(&id.to_string()))
            .unwrap();
        assert_eq!(
            [&dead_letter["table"], &dead_letter["column"]],
            ["public.parcel", column]
        );
        assert!(
            dead_letter["cause"].is_string() && !dead_letter["ts_ms"].is_null(),
            "{dead_letter}"
        );
    }
}

for_each_method!(a_dead_letter_is_sent_once_until_the_row_changes);
fn a_dead_letter_is_sent_once_until_the_row_changes(method: Method) {
    let rig = Rig::parcels_under(method, "never").with(DEAD_LETTER);
    rig.execute("ALTER TABLE parcel ADD grid int[]");
    rig.execute("UPDATE parcel SET note = 'bad', grid = '{{1},{2}}' WHERE id = 1");
    rig.publishes(&[]);
    rig.remove_state_dir();
    rig.execute("VACUUM FULL parcel");
    rig.publishes(&[]);
    assert_eq!(dead_letters(&rig).len(), 1);

    rig.execute("UPDATE parcel SET note = 'still bad' WHERE id = 1");
    rig.publishes(&[]);
    assert_eq!(dead_letters(&rig).len(), 2);

    rig.execute("UPDATE parcel SET note = 'mended', grid = '{1,2}' WHERE id = 1");
    rig.publishes(&["u parcel 1"]);
    rig.verify();
}

#[test]
fn a_dead_lettered_row_does_not_hide_a_delete() {
    let rig = Rig::new(&format!(
        "{AWKWARD} INSERT INTO parcel VALUES (1, 'NaN'), (2, 0)"
    ))
    .with(DEAD_LETTER);
    rig.wait_for_older_transactions();
    let rig = rig.loaded();
    rig.execute("DELETE FROM parcel WHERE id = 2");
    rig.publishes(&["d parcel 2"]);
    rig.execute("DELETE FROM parcel WHERE id = 1");
    rig.settles();
}

#[test]
fn a_bad_key_is_a_dead_letter_too() {
    let rig = Rig::new(
        "CREATE TABLE rate (day date PRIMARY KEY); INSERT INTO rate VALUES ('0200-03-04 BC'), ('2024-01-01')",
    );
    rig.configure(DEAD_LETTER);
    rig.publishes(&["r rate 2024-01-01"]);
    rig.execute("DELETE FROM rate WHERE day = '2024-01-01'");
    rig.publishes(&["d rate 2024-01-01"]);
    assert_eq!(
        dead_letters(&rig)
            .iter()
            .map(|dead_letter| &dead_letter["column"])
            .collect::<Vec<_>>(),
        ["day"]
    );
}

#[test]
fn a_bad_row_in_a_referenced_table_always_stops() {
    let rig = Rig::new(&format!(
        "{AWKWARD} CREATE TABLE label (id int PRIMARY KEY REFERENCES parcel);
         UPDATE parcel SET price = 'NaN'; INSERT INTO label VALUES (4711)"
    ));
    rig.configure(DEAD_LETTER);
    rig.run_fails(1, &["public.parcel", "4711", "price"]);
    assert!(rig.events().is_empty());
}

#[test]
fn a_row_above_kafkas_limit_is_a_bad_row() {
    let rig = Rig::parcels();
    rig.execute(&format!(
        "INSERT INTO parcel VALUES (4, 'small'), (4711, {})",
        noise(1500)
    ));
    rig.run_fails(1, &["public.parcel", "4711", "message.max.bytes"]);
    assert_eq!(rig.events().len(), 3);

    rig.configure(DEAD_LETTER);
    rig.publishes(&["c parcel 4"]);
    assert_eq!(dead_letters(&rig).len(), 1);
    rig.execute("UPDATE parcel SET note = left(note, 10) WHERE id = 4711");
    rig.publishes(&["c parcel 4711"]);
    rig.verify();
}

#[test]
fn an_update_whose_two_images_pass_the_limit_waits_for_a_higher_one() {
    let rig = Rig::new(&format!(
        "{PARCEL} UPDATE parcel SET note = {} WHERE id = 2",
        noise(700)
    ))
    .loaded();
    rig.execute("UPDATE parcel SET changed = now()");
    rig.run_fails(1, &["public.parcel", "message.max.bytes"]);
    assert_eq!(rig.events().len(), 3);

    let roomy = [
        ("cleanup.policy", "compact"),
        ("max.message.bytes", "4000000"),
    ];
    rig.kafka
        .set_topic_settings(&rig.topic("public.parcel"), &roomy);
    rig.configure("kafka.properties = { 'message.max.bytes' = '4000000' }");
    assert_eq!(rig.run_once().changes("parcel"), [0, 3, 0]);
    rig.remove_state_dir();
    rig.settles();
}

#[test]
fn a_low_limit_that_the_topic_shares_takes_a_load_that_is_not_compressed() {
    let limit = "kafka.properties = { 'message.max.bytes' = 20000, 'compression.type' = 'none' }";
    let rig = Rig::parcels().with(limit);
    let tight = [
        ("cleanup.policy", "compact"),
        ("max.message.bytes", "20000"),
    ];
    rig.kafka
        .set_topic_settings(&rig.topic("public.parcel"), &tight);
    rig.execute(
        "INSERT INTO parcel SELECT n, repeat('x', n % 997) FROM generate_series(4, 5000) n",
    );
    rig.run_once();
    rig.verify();
}

#[test]
fn a_topics_own_lower_limit_loses_no_row() {
    let rig = Rig::parcels();
    let tight = [
        ("cleanup.policy", "compact"),
        ("max.message.bytes", "20000"),
    ];
    rig.kafka
        .set_topic_settings(&rig.topic("public.parcel"), &tight);
    rig.execute("INSERT INTO parcel SELECT n, md5(n::text) FROM generate_series(4, 1500) n");
    rig.run_once();
    rig.verify();

    rig.execute(&format!("INSERT INTO parcel VALUES (4711, {})", noise(100)));
    rig.run_fails(1, &["public.parcel", "4711", "max.message.bytes"]);
}
