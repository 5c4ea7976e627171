//! Tables as applications really have them, and writes that a method could step over.

use std::thread;

use serde_json::json;

use crate::rig::{Rig, mysql};

#[test]
fn a_pattern_leaves_out_a_migrations_copy_with_a_word_and_takes_other_tables_of_such_names() {
    let table =
        |name| format!("CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1);");
    let rig = Rig::mysql(
        &["orders", "_orders_old", "_imports_old"]
            .map(table)
            .concat(),
    );
    assert!(
        rig.publishes(&["r orders 1", "r _imports_old 1"])
            .log
            .contains("_orders_old is left out")
    );
    rig.set_tables("{ name = '*' }, { name = '_orders_old' }");
    assert!(!rig.publishes(&["r _orders_old 1"]).log.contains("left out"));
}

#[test]
fn a_table_without_snapshots_is_found_under_a_view_a_query_and_a_filter() {
    let rig = Rig::mysql(
        "CREATE TABLE parcel (id int PRIMARY KEY); CREATE TABLE visit (id int PRIMARY KEY) ENGINE = MyISAM;
         INSERT INTO parcel VALUES (1); INSERT INTO visit VALUES (1);
         CREATE VIEW visits AS SELECT id, count(*) AS times FROM visit GROUP BY id;
         CREATE VIEW visited AS SELECT id, times FROM parcel JOIN visits USING (id)",
    );
    let rig = rig.with("on_table_error = 'hold'").with_tables(
        "{ name = 'visited', key = ['id'] }, { name = 'asked', key = ['id'], query = 'SELECT id FROM visit' },
         { name = 'parcel', where = 'id IN (SELECT id FROM visit)' }",
    );
    rig.run_fails(
        1,
        &[
            "public.visited is held",
            "public.asked is held",
            "public.parcel is held",
            "no snapshots",
        ],
    );
    rig.execute("ALTER TABLE visit ENGINE = InnoDB");
    rig.publishes(&["r visited 1", "r asked 1", "r parcel 1"]);
}

#[test]
fn a_view_is_computed_once_in_a_cycle_and_says_why_it_cannot_be() {
    let rig = Rig::mysql(
        "CREATE TABLE parcel (id int PRIMARY KEY); INSERT INTO parcel VALUES (1);
         CREATE FUNCTION tick() RETURNS int NO SQL RETURN @ticks := IFNULL(@ticks, 0) + 1;
         CREATE VIEW summary AS SELECT max(id) AS id, max(tick()) AS ticks FROM parcel",
    );
    rig.set_tables("{ name = 'summary', key = ['id'] }");
    if mysql::is_mariadb() {
        rig.run_fails(1, &["public.summary", "GRANT the user EXECUTE"]);
        rig.execute("GRANT EXECUTE ON FUNCTION tick TO {name}");
    }
    rig.run_once();
    assert_eq!(rig.events()[0].after()["ticks"], 1);

    rig.execute("DROP TABLE parcel");
    rig.run_fails(2, &["public.summary", "correct the view"]);
}

#[test]
fn no_column_of_a_period_is_in_the_key_unless_it_is_the_applications() {
    // Only MariaDB keeps versions. Elsewhere the period's end is an ordinary column.
    let (versioned, key) = match mysql::is_mariadb() {
        true => (
            "since timestamp(6) AS ROW START, till timestamp(6) AS ROW END, PERIOD FOR SYSTEM_TIME (since, till),
             PRIMARY KEY (id, row_end)) WITH SYSTEM VERSIONING",
            json!({"id": 1, "row_end": 2}),
        ),
        false => ("till int DEFAULT 3, PRIMARY KEY (id, row_end, till))", json!({"id": 1, "row_end": 2, "till": 3})),
    };
    let rig = Rig::mysql(&format!(
        "CREATE TABLE price (id int, row_end int, {versioned}; INSERT INTO price (id, row_end) VALUES (1, 2)"
    ));
    assert_eq!(rig.loaded().events()[0].record.key, key);
}

#[test]
fn a_statement_that_waits_for_a_lock_holds_the_mark_back_and_a_truncation_needs_no_sweep() {
    let rig = Rig::mysql(
        "CREATE TABLE parcel (id int PRIMARY KEY, changed timestamp NOT NULL DEFAULT '2020-01-01', KEY (changed));
         INSERT INTO parcel (id) VALUES (1), (2)",
    );
    rig.set_tables(
        "{ name = 'parcel', method = 'timestamp', modified = 'changed', skew_margin = '0s', sweep = 'never' }",
    );
    let locker = rig.begin("SELECT * FROM parcel WHERE id = 1 FOR UPDATE");
    let login = rig.login();
    // As if it had been waiting for five seconds already.
    let update = "UPDATE parcel SET changed = now() - INTERVAL 5 SECOND WHERE id = 1";
    let waiter = thread::spawn(move || login.connect().unwrap().execute(update));
    rig.wait_for(
        "SELECT count(*) FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND INFO LIKE 'UPDATE parcel%'",
    );
    rig.publishes(&["r parcel 1", "r parcel 2"]);
    locker.rollback();
    waiter.join().unwrap();
    assert_eq!(
        rig.publishes(&["u parcel 1"]).table("parcel")["swept"],
        false
    );

    rig.execute("TRUNCATE parcel");
    rig.publishes(&["d parcel 1", "d parcel 2"]);
}
