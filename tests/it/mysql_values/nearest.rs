//! What ordinary readers, and copies of other kinds, get for a value that has no exact form.

use serde_json::{Value, json};

use super::LAX;
use crate::bad_rows::{DEAD_LETTER, dead_letters};
use crate::fixtures::find;
use crate::rig::Rig;

#[test]
fn a_zero_date_is_null_except_in_a_key_and_in_a_mysql_copy() {
    let source = Rig::mysql(&format!(
        "{LAX} CREATE TABLE rate (
             since date PRIMARY KEY, due date NOT NULL DEFAULT '0000-00-00', shown date, note text CHARACTER SET cp1250,
             changed datetime NOT NULL DEFAULT '0000-00-00');
         INSERT INTO rate (since, shown, note) VALUES ('0000-00-00', '2025-00-15', x'418141')"
    ));
    source.set_tables(
        "{ name = 'rate', method = 'timestamp', modified = 'changed', as_text = ['shown'] }",
    );
    source.publishes(&["r rate 0001-01-01"]);
    let published = json!({"since": "0001-01-01", "due": null, "shown": "2025-00-15", "note": "A?A", "changed": null});
    assert_eq!(source.events()[0].after(), &published);
    source.execute("UPDATE rate SET due = '2025-02-30', changed = NOW() + INTERVAL 1 DAY");
    source.publishes(&["u rate 0001-01-01"]);
    let exact = &source.events()[1].record.headers["__strandline.exact"];
    assert!(
        exact.contains("2025-02-30") && exact.contains("_cp1250 x'418141'"),
        "{exact}"
    );

    source
        .cycle("UPDATE rate SET due = '0000-00-00', note = 'ok', changed = NOW() + INTERVAL 2 DAY");
    let row = "SELECT CONCAT_WS(' ', since, due, note) FROM rate";
    let (created, other) = (Rig::mysql(""), Rig::postgres(""));
    source.apply(&created, &["--reload"]);
    assert_eq!(created.value(row), "0000-00-00 0000-00-00 ok");
    source.apply(&other, &["--schema", "{name}db=public", "--reload"]);
    assert_eq!(other.value(row), "0001-01-01 ok");
}

#[test]
fn keys_that_are_shown_alike_are_never_merged_and_half_a_surrogate_pair_is_a_bad_row() {
    let rig = Rig::mysql(
        "CREATE TABLE firm (name varchar(9) CHARACTER SET cp932 COLLATE cp932_bin PRIMARY KEY, note text CHARACTER SET ucs2);
         INSERT INTO firm VALUES (x'fa58', 'old'), ('half', x'd800')",
    );
    let rig = rig
        .with(DEAD_LETTER)
        .with_tables("{ name = 'firm', method = 'tracker', sweep = 'never' }");
    rig.tracker("install");
    rig.publishes(&["r firm ㈱"]);
    assert_eq!(dead_letters(&rig)[0]["column"], "note");
    rig.execute("UPDATE firm SET note = 'new' WHERE name <> 'half'");
    assert_eq!(rig.publishes(&["u firm ㈱"]).table("firm")["swept"], false);

    rig.execute("INSERT INTO firm VALUES (x'878a', 'other')");
    rig.run_fails(1, &["two rows have the key", "as_text"]);
    rig.set_tables("{ name = 'firm', method = 'tracker', as_text = ['name'] }");
    rig.publishes(&["u firm ㈱", "c firm \u{fffd}_cp932 x'fa58'"]);
}

#[test]
fn views_and_queries_nest_json_and_tell_bytes_apart_and_so_does_a_hash() {
    let rig = Rig::mysql(
        r#"CREATE TABLE note (id int PRIMARY KEY, body json, plain longtext, mark varchar(9) CHARACTER SET cp1250);
           INSERT INTO note VALUES (1, '{"a": [1]}', '[]', x'81');
           CREATE VIEW shown AS SELECT * FROM note"#,
    );
    rig.configure("format = 'json'\nmask_key = 'a key of enough length for any use'");
    rig.set_tables(
        "{ name = 'note', hash = ['mark'] }, { name = 'shown', key = ['id'] },
         { name = 'asked', key = ['id'], query = 'SELECT * FROM note' }",
    );
    rig.run_once();
    rig.execute("UPDATE note SET mark = x'83'");
    rig.publishes(&["u note 1", "u shown 1", "u asked 1"]);
    let events = rig.events();
    for table in ["note", "shown", "asked"] {
        let row: &Value = find(&events, &format!("u {table} 1")).after();
        assert_eq!(
            json!([row["body"], row["plain"]]),
            json!([{"a": [1]}, "[]"]),
            "{table}"
        );
    }
    assert!(
        !find(&events, "u note 1")
            .record
            .headers
            .contains_key("__strandline.exact")
    );
}

#[test]
fn an_outbox_deletes_ids_of_any_bytes_and_publishes_a_row_that_comes_again() {
    let rig = Rig::mysql(
        "CREATE TABLE outbox (
             id varchar(9) CHARACTER SET cp932 COLLATE cp932_bin PRIMARY KEY, aggregatetype varchar(20) NOT NULL DEFAULT '{name}',
             aggregateid varchar(9) NOT NULL DEFAULT 'a', payload text);
         GRANT DELETE ON outbox TO {name}",
    );
    rig.set_tables("{ name = 'outbox', method = 'outbox', order_by = 'id' }");
    for published in [3, 6] {
        rig.cycle("INSERT INTO outbox (id) VALUES ('a'), (x'fa58'), (x'878a')");
        assert_eq!(rig.value("SELECT count(*) FROM outbox"), "0");
        assert_eq!(rig.records("outbox.event.{name}").len(), published);
    }
}
