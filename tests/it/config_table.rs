//! Tables configured by SQL, and the limits of whoever may write that SQL.

use crate::fixtures::PARCEL;
use crate::rig::{Rig, literal};

fn configured_by_sql() -> Rig {
    let rig = Rig::new(&format!(
        "{PARCEL} CREATE SCHEMA cdc; CREATE TABLE cdc.tables (name text, enabled boolean, settings jsonb)"
    ));
    rig.with("source.config_table = 'cdc.tables'\ntable = []")
}

fn set_row(rig: &Rig, name: &str, settings: &str) {
    let (name, settings) = (literal(name), literal(settings));
    rig.execute(&format!(
        "DELETE FROM cdc.tables; INSERT INTO cdc.tables VALUES ({name}, true, {settings})"
    ));
}

#[test]
fn tables_are_added_changed_and_disabled_while_running() {
    let rig = configured_by_sql();
    let mut connector = rig.start();
    for (sql, events) in [
        ("SELECT", 0),
        ("INSERT INTO cdc.tables VALUES ('parcel', true, NULL)", 3),
        (
            r#"UPDATE cdc.tables SET settings = '{"where": "id > 1"}'"#,
            4,
        ),
        (
            "UPDATE cdc.tables SET enabled = false; DELETE FROM parcel WHERE id = 2",
            4,
        ),
        ("UPDATE cdc.tables SET enabled = true", 5),
    ] {
        rig.execute(sql);
        connector.wait_for_fresh_cycle();
        assert_eq!(rig.events().len(), events, "{sql}");
    }
    connector.stop();
    rig.expect_rows("public.parcel", "SELECT * FROM parcel WHERE id > 1");
    rig.verify();
}

#[test]
fn a_wrong_row_names_itself_and_a_running_connector_outlives_it() {
    let rig = configured_by_sql();
    set_row(&rig, "parcel", r#"{"methd": "snapshot"}"#);
    let mut connector = rig.start();
    connector.wait_for_log("methd");
    set_row(&rig, "parcels", "{}");
    connector.wait_for_log("parcels");
    set_row(&rig, "parcel", "{}");
    connector.wait_for_fresh_cycle();
    connector.stop().says(&["cdc.tables", "method"]);
    assert_eq!(rig.events().len(), 3);
}

#[test]
fn a_row_can_neither_write_nor_read_the_environment_nor_take_a_private_topic() {
    let rig = configured_by_sql();
    rig.execute("GRANT DELETE ON parcel TO {name}");
    for settings in [
        r#"{"key": ["id"], "query": "WITH gone AS (DELETE FROM parcel RETURNING id) TABLE gone"}"#,
        r#"{"key": ["id"], "query": "SELECT 1 AS id) q; COMMIT; DELETE FROM public.parcel; SELECT * FROM (SELECT 1 AS id"}"#,
        r#"{"where": "true); COMMIT; DELETE FROM public.parcel; SELECT (1"}"#,
        r#"{"topic": "{name}.state"}"#,
    ] {
        set_row(&rig, "parcel", settings);
        let outcome = rig
            .command(&["run", "--once", "--timeout", "1s"])
            .says(&["parcel"]);
        assert!(!outcome.status.success(), "{settings}");
        assert_eq!(rig.value("SELECT count(*) FROM parcel"), "3", "{settings}");
    }

    set_row(
        &rig,
        "echo",
        r#"{"key": ["id"], "query": "SELECT '${PRIVATE}' AS id"}"#,
    );
    rig.launch_once()
        .env("PRIVATE", "secret")
        .spawn()
        .finish()
        .succeeds();
    assert_eq!(rig.history(), ["r echo ${PRIVATE}"]);
}

#[test]
fn a_row_cannot_undo_the_files_masking() {
    let rig = configured_by_sql()
        .with_tables("{ name = 'parcel', exclude = ['note'] }")
        .loaded();
    set_row(&rig, "parcel", "{}");
    rig.command(&["run", "--once", "--timeout", "1s"])
        .says(&["cdc.tables", "parcel"]);
    assert!(
        rig.events()
            .iter()
            .all(|event| event.after().get("note").is_none())
    );
}
