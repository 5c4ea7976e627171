//! What can be published, and what tells its rows apart.

use serde_json::json;

use crate::fixtures::PARCEL;
use crate::rig::{Rig, Servers, literal, shop};

#[test]
fn a_wildcard_takes_tables_less_exceptions_and_no_views() {
    let rig = Rig::new(&format!(
        "{PARCEL} CREATE SCHEMA depot;
         CREATE TABLE depot.shelf (id int PRIMARY KEY); INSERT INTO depot.shelf VALUES (1);
         CREATE TABLE depot.tmp_import AS SELECT 1 AS id;
         CREATE VIEW depot.shelves AS TABLE depot.shelf;
         CREATE MATERIALIZED VIEW depot.stock AS TABLE depot.shelf"
    ));
    rig.with_tables("{ name = 'depot.*', except = ['depot.tmp_*'] }")
        .publishes(&["r depot.shelf 1"]);
}

#[test]
fn views_materialized_views_and_queries_are_compared_in_full() {
    let rig = Rig::new(&format!(
        "{};
         CREATE VIEW named AS SELECT o.id, c.name FROM orders o JOIN customer c ON c.id = customer_id;
         CREATE MATERIALIZED VIEW busy AS SELECT customer_id, count(*) FROM orders GROUP BY 1",
        shop::SCHEMA
    ))
    .with_tables(
        r#"{ name = 'named', key = ['id'] }, { name = 'busy', key = ['customer_id'] },
           { name = 'report.totals', key = ['order_id'], query = "SELECT order_id, sum(amount) FROM order_line GROUP BY 1 -- a comment" }"#,
    )
    .loaded();
    rig.execute("UPDATE customer SET name = 'new' WHERE id = 3; DELETE FROM orders WHERE id = 1");
    rig.publishes(&["u named 2", "u named 12", "d named 1", "d report.totals 1"]);
    rig.execute("REFRESH MATERIALIZED VIEW busy");
    rig.publishes(&["u busy 2"]);
    rig.settles();
}

#[test]
fn a_view_that_changes_without_any_write_is_followed() {
    let rig = Rig::new(
        "CREATE SEQUENCE ticket; CREATE VIEW counter AS SELECT 1 AS id, last_value FROM ticket; SELECT nextval('ticket')",
    );
    let rig = rig
        .with_tables("{ name = 'counter', key = ['id'] }")
        .loaded();
    rig.execute("SELECT nextval('ticket')");
    rig.publishes(&["u counter 1"]);
    rig.verify();
}

#[test]
fn a_foreign_table_is_followed() {
    let rig = Rig::new(&format!("{PARCEL} CREATE EXTENSION postgres_fdw"));
    let port = literal(&rig.value("SHOW port"));
    rig.execute(&format!(
        "CREATE SERVER itself FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port {port}, dbname '{{name}}');
         CREATE USER MAPPING FOR PUBLIC SERVER itself OPTIONS (user '{{name}}', password '{{name}}', password_required 'false');
         CREATE FOREIGN TABLE remote (id bigint, note text) SERVER itself OPTIONS (table_name 'parcel')"
    ));
    let rig = rig
        .with_tables("{ name = 'remote', key = ['id'] }")
        .loaded();
    rig.execute("UPDATE parcel SET note = 'new' WHERE id = 1; DELETE FROM parcel WHERE id = 2");
    rig.publishes(&["u remote 1", "d remote 2"]);
    rig.settles();
}

#[test]
fn a_unique_index_on_not_null_columns_serves_as_the_key() {
    let rig = Rig::new(
        "CREATE TABLE seat (tag text UNIQUE, part int NOT NULL, hall text NOT NULL, number int NOT NULL, extra int);
         CREATE UNIQUE INDEX ON seat (part) WHERE part > 5;
         CREATE UNIQUE INDEX ON seat (lower(hall), part, number);
         CREATE UNIQUE INDEX ON seat (hall, number) INCLUDE (extra);
         INSERT INTO seat VALUES (NULL, 1, 'a', 1), (NULL, 1, 'a', 2)",
    )
    .loaded();
    assert_eq!(
        rig.verify()[0].record.key,
        json!({ "hall": "a", "number": 1 })
    );
}

#[test]
fn identical_rows_are_counted_with_key_all() {
    let rig = Rig::new(
        "CREATE TABLE tally (mark text, n int); INSERT INTO tally VALUES ('x', NULL), ('x', NULL)",
    );
    rig.run_fails(2, &["public.tally", "key"]);

    rig.set_tables("{ name = 'tally', key = 'all' }");
    assert_eq!(rig.run_once().changes("tally"), [2, 0, 0]);
    rig.publishes(&[]);
    rig.execute("DELETE FROM tally WHERE ctid = (SELECT min(ctid) FROM tally)");
    assert_eq!(rig.run_once().changes("tally"), [0, 0, 1]);

    rig.execute("INSERT INTO tally TABLE tally; UPDATE tally SET n = 1");
    rig.remove_state_dir();
    assert_eq!(rig.run_once().changes("tally"), [2, 0, 1]);
    let events = rig.settles();
    assert_eq!(
        events[0]
            .record
            .key
            .as_object()
            .unwrap()
            .keys()
            .collect::<Vec<_>>(),
        ["digest", "copy"]
    );
}

#[test]
fn an_empty_column_gives_no_events_with_key_all() {
    let rig = Rig::new("CREATE TABLE tally AS SELECT 'x' AS mark")
        .with_tables("{ name = 'tally', key = 'all' }")
        .loaded();
    rig.execute("ALTER TABLE tally ADD note text");
    rig.settles();
}

#[test]
fn a_duplicate_or_null_key_stops_the_cycle_by_name() {
    // Neither row can be set aside, so the dead-letter topic makes no difference.
    let rig = Rig::new(PARCEL).with("on_bad_row = 'dead-letter'");
    let rig = rig
        .with_tables("{ name = 'parcel', key = ['note'] }")
        .loaded();
    rig.execute("INSERT INTO parcel (id, note) VALUES (4, 'twin'), (5, 'twin')");
    rig.run_fails(1, &["public.parcel", "duplicate", "twin"]);
    rig.execute("UPDATE parcel SET note = NULL WHERE id = 5");
    rig.run_fails(1, &["public.parcel", "NULL", "note"]);
    rig.execute("DELETE FROM parcel WHERE id = 5");
    rig.publishes(&["c parcel twin"]);
    rig.verify();
}

#[test]
fn keys_do_not_depend_on_the_servers_collation() {
    // A server that was built without ICU has only the operating system's collations.
    let rig = Rig::new(
        r#"DO $$ BEGIN
               CREATE COLLATION natural_order (provider = icu, locale = 'en-u-kn-true');
               CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
           EXCEPTION WHEN feature_not_supported THEN
               CREATE COLLATION natural_order (locale = 'C.UTF-8');
               CREATE COLLATION any_case FROM natural_order;
           END $$;
           CREATE TABLE word (a text COLLATE natural_order, b text COLLATE any_case, n int, PRIMARY KEY (a, b));
           INSERT INTO word SELECT a, b FROM unnest('{a,B,Z,ä,é,_x,"",a10,a9,"a b",ab,😀}'::text[]) a, unnest('{"",b,C}'::text[]) b"#,
    )
    .loaded();
    rig.execute("DELETE FROM word WHERE a = 'Z' AND b = ''; UPDATE word SET b = 'B' WHERE a = 'ä' AND b = 'b'");
    rig.publishes(&["d word Z,", "d word ä,b", "c word ä,B"]);
    rig.execute("VACUUM FULL word");
    rig.settles();
}

#[test]
fn a_database_in_another_encoding_arrives_as_utf_8() {
    let options = "ENCODING 'LATIN1' LC_COLLATE 'C' LC_CTYPE 'C' TEMPLATE template0";
    let sql = "CREATE TABLE maß (größe text PRIMARY KEY, tags text[]); INSERT INTO maß VALUES ('süß', '{é}')";
    let rig = Rig::with_database_options(Servers::from_env(), options, sql).loaded();
    assert_eq!(
        *rig.verify()[0].after(),
        json!({ "größe": "süß", "tags": ["é"] })
    );
}
