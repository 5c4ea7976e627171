//! A byte that is no character makes a bad row, whatever holds it.

use serde_json::json;

use crate::bad_rows::{DEAD_LETTER, dead_letters};
use crate::fixtures::{OUTBOX, OUTBOX_ENTRY, find};
use crate::rig::{Rig, Servers};

/// `bad()` holds a byte that neither UTF-8 nor WIN1252 has a character for.
fn encoded_as(encoding: &str, sql: &str) -> Rig {
    let options = format!("ENCODING '{encoding}' LC_COLLATE 'C' LC_CTYPE 'C' TEMPLATE template0");
    let bad = "CREATE FUNCTION bad() RETURNS text LANGUAGE sql AS $$SELECT 'private' || chr(129)$$";
    Rig::with_database_options(Servers::from_env(), &options, &format!("{bad}; {sql}"))
}

const BAD_VALUES: [(&str, &str); 7] = [
    ("note", "bad()"),
    ("short", "bad()"),
    ("padded", "bad()"),
    ("tags", "ARRAY['a', NULL, bad()]"),
    ("document", "to_json(bad())"),
    ("pair", "ROW(1, bad())"),
    ("secret", "bad()"),
];

fn a_bad_byte_is_a_bad_row(encoding: &str, types: &str, padded: &str) {
    let rig = encoded_as(
        encoding,
        "CREATE TYPE pair AS (number int, word text);
         CREATE TABLE parcel (id int PRIMARY KEY, note text, short varchar(9), padded char(9), tags text[],
                              document json, pair pair, secret text, raw bytea);
         INSERT INTO parcel VALUES (1, 'süß €', '', 'é', '{é,NULL}', '\"é\"', '(1,é)', 'é', '\\x81'), (2, 'a', DEFAULT, DEFAULT,
                                    '{}', DEFAULT, DEFAULT, DEFAULT, DEFAULT)",
    );
    rig.configure(&format!(
        "types = '{types}'\nmask_key = 'a key of enough length for any use'"
    ));
    rig.set_tables("{ name = 'parcel', hash = ['secret'] }");
    rig.run_once();
    let events = rig.events();
    let row = find(&events, "r parcel 1").after();
    let texts = ["note", "short", "padded", "tags", "document", "pair"].map(|column| &row[column]);
    assert_eq!(
        json!(texts),
        json!(["süß €", "", padded, ["é", null], "\"é\"", "(1,é)"])
    );
    assert_eq!(find(&events, "r parcel 2").after()["tags"], json!([]));

    rig.execute("UPDATE parcel SET note = bad() WHERE id = 2");
    let failure = rig.run_fails(
        1,
        &["public.parcel", ":2}, column note", "UTF-8", "dead-letter"],
    );
    assert!(!failure.stderr.contains("private"), "{}", failure.stderr);

    rig.configure(DEAD_LETTER);
    for ((column, value), id) in BAD_VALUES.iter().zip(101..) {
        rig.execute(&format!(
            "INSERT INTO parcel (id, {column}) VALUES ({id}, {value})"
        ));
    }
    rig.execute("INSERT INTO parcel (id) VALUES (3)");
    rig.publishes(&["c parcel 3"]);
    rig.execute("VACUUM FULL parcel");
    rig.publishes(&[]);
    let dead_letters = dead_letters(&rig);
    assert_eq!(dead_letters.len(), BAD_VALUES.len() + 1);
    for ((column, _), id) in BAD_VALUES.iter().zip(101..) {
        let dead_letter = dead_letters
            .iter()
            .find(|dead_letter| dead_letter["key"] == format!(r#"{{"id":{id}}}"#))
            .unwrap();
        assert_eq!(dead_letter["column"], *column);
    }
    rig.execute("UPDATE parcel SET note = 'mended' WHERE id = 2");
    rig.publishes(&["u parcel 2"]);
}

#[test]
fn in_sql_ascii() {
    a_bad_byte_is_a_bad_row("SQL_ASCII", "avro", "é");
}

#[test]
fn in_win1252() {
    a_bad_byte_is_a_bad_row("WIN1252", "debezium", "é        ");
}

#[test]
fn a_bad_key_stalls_no_tracker() {
    let rig = encoded_as(
        "SQL_ASCII",
        "CREATE TABLE word (id text PRIMARY KEY); INSERT INTO word VALUES ('a'), ('b')",
    );
    let rig = rig
        .with(DEAD_LETTER)
        .with_tables("{ name = 'word', method = 'tracker', sweep = 'never' }");
    rig.tracker("install");
    rig.run_once();
    rig.execute("INSERT INTO word VALUES (bad()); DELETE FROM word WHERE id = 'a'");
    rig.publishes(&["d word a"]);
    assert_eq!(dead_letters(&rig)[0]["column"], "id");
}

#[test]
fn an_outbox_names_the_row() {
    let rig = encoded_as("WIN1252", OUTBOX).with_tables(OUTBOX_ENTRY);
    let id = rig.value("INSERT INTO outbox (payload) VALUES (to_jsonb(bad())) RETURNING id");
    rig.run_fails(1, &["public.outbox", &id, "payload", "UTF-8"]);
}

#[test]
fn exactly_the_bytes_that_the_server_cannot_convert_are_refused() {
    for encoding in ["WIN1250", "ISO_8859_6"] {
        let rig = encoded_as(
            encoding,
            "CREATE TABLE letter AS SELECT id, chr(id) AS letter FROM generate_series(1, 255) id;
             ALTER TABLE letter ADD PRIMARY KEY (id);
             CREATE FUNCTION converts(text) RETURNS boolean LANGUAGE plpgsql
                 AS $$BEGIN RETURN convert_to($1, 'UTF8') <> ''; EXCEPTION WHEN untranslatable_character THEN RETURN false; END$$",
        );
        rig.expect_rows(
            "public.letter",
            "SELECT * FROM letter WHERE converts(letter)",
        );
        rig.configure(DEAD_LETTER);
        rig.run_once();
        rig.verify();
    }
}

#[test]
fn a_second_code_for_a_character_is_not_published_as_the_first() {
    let rig = encoded_as(
        "EUC_JP",
        r"CREATE TABLE sign (id int PRIMARY KEY, sign text);
          INSERT INTO sign VALUES (1, convert_from('\xa2e2', 'EUC_JP')), (2, convert_from('\xadf0', 'EUC_JP'))",
    );
    assert_eq!(
        rig.column("SELECT sign FROM sign GROUP BY sign"),
        ["≒", "≒"]
    );
    rig.configure(DEAD_LETTER);
    rig.publishes(&["r sign 1"]);
    assert_eq!(rig.events()[0].after()["sign"], "≒");
    assert_eq!(dead_letters(&rig)[0]["key"], r#"{"id":2}"#);
}
