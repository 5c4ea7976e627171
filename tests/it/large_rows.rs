//! A row that no event could hold is a bad row, and is never fetched.

use std::fs;

use crate::bad_rows::{DEAD_LETTER, dead_letters};
use crate::fixtures::{OUTBOX, OUTBOX_ENTRY};
use crate::rig::{Outcome, Rig};

/// The size of the large rows. Whoever fetches one needs more memory than this.
const MEGABYTES: u64 = 100;

/// Runs a command to the end of its read, and demands that it has not held a large row.
#[track_caller]
fn reads_in_little_memory(rig: &Rig, arguments: &[&str]) -> Outcome {
    let mut process = rig.launch(arguments).pause_at("after-read").spawn();
    process.wait_at("after-read");
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let megabytes = |field: &str| {
        let kilobytes = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"))
            .unwrap();
        kilobytes.trim().parse::<u64>().unwrap() / 1000
    };
    // A debug build's code is half of that.
    let peak = megabytes("VmHWM:") - megabytes("RssFile:");
    assert!(peak < MEGABYTES, "{arguments:?} took {peak} MB");
    process.finish_from("after-read")
}

fn text(megabytes: u64) -> String {
    format!("repeat(repeat('x', 1000), {megabytes} * 1000)")
}

/// Row 1 is published, and then grows.
fn grown(columns: &str, assignments: &str, settings: &str) -> Rig {
    let rig = Rig::new(&format!(
        "CREATE TABLE parcel (id text PRIMARY KEY, {columns}); INSERT INTO parcel VALUES ('1')"
    ));
    rig.configure(&format!(
        "{DEAD_LETTER}\nmask_key = 'a key of enough length for any use'"
    ));
    rig.set_tables(&format!("{{ name = 'parcel'{settings} }}"));
    rig.run_once();
    rig.execute(&format!(
        "UPDATE parcel SET {assignments}; INSERT INTO parcel VALUES ('2')"
    ));
    let audit = reads_in_little_memory(&rig, &["run", "--once", "--json"]).audit();
    assert_eq!(audit.changes("parcel"), [1, 0, 0]);
    let dead_letters = dead_letters(&rig);
    let [dead_letter] = dead_letters.as_slice() else {
        panic!("{dead_letters:?}")
    };
    assert_eq!(
        [&dead_letter["key"], &dead_letter["column"]],
        [r#"{"id":"1"}"#, "body"]
    );
    assert!(
        dead_letter["cause"]
            .as_str()
            .unwrap()
            .contains("message.max.bytes"),
        "{dead_letter}"
    );
    rig
}

#[test]
fn a_compressed_text_is_not_fetched_by_any_command() {
    let rig = grown(
        "note text, body text",
        &format!("note = 'a', body = {}", text(MEGABYTES)),
        "",
    );
    reads_in_little_memory(&rig, &["verify"]);
    reads_in_little_memory(&rig, &["diff"]);
}

#[test]
fn a_load_measures_the_rows_of_partitions_and_queries() {
    let rig = Rig::new(&format!(
        "CREATE TABLE parcel (id int PRIMARY KEY, body text) PARTITION BY LIST (id);
         CREATE TABLE small PARTITION OF parcel FOR VALUES IN (1);
         CREATE TABLE large PARTITION OF parcel DEFAULT;
         INSERT INTO parcel VALUES (1, 'a'), (2, {})",
        text(MEGABYTES)
    ));
    let query = "SELECT id, body FROM parcel ORDER BY id -- a comment";
    rig.set_tables(&format!(
        "{{ name = 'parcel' }}, {{ name = 'derived', key = ['id'], query = '{query}' }}"
    ));
    rig.configure(DEAD_LETTER);
    let audit = reads_in_little_memory(&rig, &["run", "--once", "--json"]).audit();
    assert_eq!((audit.events(), dead_letters(&rig).len()), (2, 2));
}

#[test]
fn an_array_is_not_fetched() {
    grown(
        "body text[]",
        &format!("body = array_fill({}, ARRAY[{MEGABYTES}])", text(1)),
        "",
    );
}

#[test]
fn a_value_in_its_text_form_is_not_fetched() {
    grown(
        "body jsonb",
        &format!("body = to_jsonb({})", text(MEGABYTES)),
        "",
    );
}

#[test]
fn a_hashed_value_is_not_fetched() {
    grown(
        "body text",
        &format!("body = {}", text(MEGABYTES)),
        ", hash = ['body']",
    );
}

#[test]
fn many_columns_are_measured_together() {
    let columns: String = (0..MEGABYTES)
        .map(|number| format!("part{number} text, "))
        .collect();
    let assignments: String = (0..MEGABYTES)
        .map(|number| format!("part{number} = {}, ", text(1)))
        .collect();
    grown(
        &format!("{columns} body text"),
        &format!("{assignments} body = {}", text(2)),
        "",
    );
}

#[test]
fn rows_that_are_fetched_and_too_large_are_not_kept() {
    let rig = Rig::new(&format!(
        "CREATE TABLE parcel (id int PRIMARY KEY, body text);
         INSERT INTO parcel VALUES (0, 'a'), (1, {});
         INSERT INTO parcel SELECT n, body FROM parcel, generate_series(40, 2, -1) n WHERE id = 1",
        text(5)
    ));
    rig.configure(DEAD_LETTER);
    let audit = reads_in_little_memory(&rig, &["run", "--once", "--json"]).audit();
    assert_eq!((audit.events(), dead_letters(&rig).len()), (1, 40));
}

#[test]
fn a_large_row_is_reported_once_for_each_version_until_it_is_mended() {
    let rig = Rig::parcels().with(DEAD_LETTER);
    let steps = [
        (format!("note = {}", text(7)), 1),
        ("id = id".into(), 1),
        ("note = 'y' || substr(note, 2)".into(), 2),
    ];
    for (change, expected) in steps {
        rig.execute(&format!("UPDATE parcel SET {change} WHERE id = 1"));
        rig.publishes(&[]);
        assert_eq!(dead_letters(&rig).len(), expected, "{change}");
    }
    rig.execute("UPDATE parcel SET note = 'mended' WHERE id = 1");
    rig.publishes(&["u parcel 1"]);
    rig.verify();
}

#[test]
fn a_large_key_or_keyless_row_is_a_dead_letter() {
    let rig = Rig::new(&format!(
        "CREATE TABLE word (id text); CREATE TABLE line (body bytea);
         INSERT INTO word VALUES ('a'), ({0}); INSERT INTO line VALUES ('a'), ({0}::bytea)",
        text(7)
    ));
    let rig = rig
        .with(DEAD_LETTER)
        .with_tables("{ name = 'word', key = ['id'] }, { name = 'line', key = 'all' }");
    assert_eq!((rig.run_once().events(), dead_letters(&rig).len()), (2, 2));
}

#[test]
fn what_shrinks_or_is_allowed_is_still_published() {
    let rig = Rig::new(&format!(
        "CREATE TABLE parcel (id int PRIMARY KEY, counts int8[], secret text, body text);
         INSERT INTO parcel VALUES (1, array_fill(0, ARRAY[450000]), {})",
        text(10)
    ));
    rig.configure("mask_key = 'a key of enough length for any use'");
    rig.set_tables("{ name = 'parcel', hash = ['secret'] }");
    assert_eq!(rig.run_once().events(), 1);

    let roomy = [
        ("cleanup.policy", "compact"),
        ("max.message.bytes", "9000000"),
    ];
    rig.kafka
        .set_topic_settings(&rig.topic("public.parcel"), &roomy);
    rig.configure("kafka.properties = { 'message.max.bytes' = '9000000' }");
    rig.execute(&format!(
        "INSERT INTO parcel (id, body) VALUES (2, {})",
        text(7)
    ));
    assert_eq!(rig.run_once().events(), 1);
}

#[test]
fn an_outbox_stops_at_a_large_row_without_fetching_it() {
    let rig = Rig::new(OUTBOX).with_tables(OUTBOX_ENTRY);
    let id = rig.value(&format!(
        "INSERT INTO outbox (payload) VALUES (to_jsonb({})) RETURNING id",
        text(7)
    ));
    rig.run_fails(
        1,
        &[
            "public.outbox",
            &id,
            "payload",
            "far larger",
            "message.max.bytes",
        ],
    );
    assert_eq!(rig.value("SELECT count(*) FROM outbox"), "1");
}

#[test]
fn mysql_measures_many_columns_together_and_hashed_ones_too() {
    let parts = Vec::from_iter((0..MEGABYTES).map(|number| format!("part{number}")));
    let columns: String = parts
        .iter()
        .map(|part| format!(", {part} longtext"))
        .collect();
    let assignments = Vec::from_iter(
        parts
            .iter()
            .map(|part| format!("{part} = REPEAT('x', 500000)")),
    );
    // So large an event would end the streams of the tests that follow the binary log.
    let rig = Rig::mysql(&format!(
        "SET sql_log_bin = 0;
         CREATE TABLE parcel (id int PRIMARY KEY, secret longtext, other longtext{columns});
         INSERT INTO parcel (id) VALUES (1), (2), (3);
         UPDATE parcel SET {} WHERE id = 1;
         UPDATE parcel SET secret = REPEAT('x', 30000000), other = secret WHERE id = 2;
         UPDATE parcel SET secret = REPEAT('x', 8000000), part0 = REPEAT('x', 400000) WHERE id = 3",
        assignments.join(", ")
    ));
    rig.configure(&format!(
        "{DEAD_LETTER}\nmask_key = 'a key of enough length for any use'"
    ));
    rig.set_tables("{ name = 'parcel', hash = ['secret', 'other'] }");
    let audit = reads_in_little_memory(&rig, &["run", "--once", "--json"]).audit();
    assert_eq!(rig.changes_of(&audit), ["r parcel 3"]);
    let causes = Vec::from_iter(
        dead_letters(&rig)
            .iter()
            .map(|it| it["cause"].to_string().contains("far larger")),
    );
    assert_eq!(causes, [true, true]);
}
