//! What each method must get right without transaction ids.

use crate::fixtures::{MYSQL_OUTBOX, OUTBOX_ENTRY};
use crate::rig::mysql::OwnServer;
use crate::rig::{Audit, Rig, wait_until};

const PALLETS: &str = "
    CREATE TABLE pallet (id int PRIMARY KEY);
    CREATE TABLE crate (id int PRIMARY KEY, pallet int, FOREIGN KEY (pallet) REFERENCES pallet (id) ON DELETE CASCADE);
    INSERT INTO pallet VALUES (1), (2);
    INSERT INTO crate VALUES (1, 1), (2, 1), (3, 2);";

fn tracked(sql: &str, tables: &str) -> Rig {
    let rig = Rig::mysql(sql).with_tables(&format!(
        "{{ name = '{tables}', method = 'tracker', sweep = 'never' }}"
    ));
    rig.tracker("install");
    rig.loaded()
}

#[track_caller]
fn assert_not_swept(audit: &Audit, table: &str) {
    assert_eq!(audit.table(table)["swept"], false, "{}", audit.log);
}

#[test]
fn deletes_by_cascade_arrive_under_tracker_with_details_first() {
    let rig = tracked(PALLETS, "*");
    rig.execute("DELETE FROM crate WHERE id = 3");
    assert_not_swept(&rig.publishes(&["d crate 3"]), "crate");
    rig.execute("DELETE FROM pallet WHERE id = 1");
    assert_eq!(rig.next_changes(), ["d crate 1", "d crate 2", "d pallet 1"]);
    rig.settles();

    rig.set_tables("{ name = 'crate', method = 'tracker' }");
    rig.command(&["run", "--once"])
        .succeeds()
        .says(&["cascades from public.pallet", "publish that table too"]);
}

#[test]
fn the_tracker_finds_keys_of_every_type_whatever_the_writers_settings() {
    let rig = tracked(
        "CREATE TABLE odd (
             a bigint unsigned, b decimal(30,10), c float, d bit(9), e date, f time(3), g datetime(3), h timestamp(3),
             i varchar(9) CHARACTER SET latin1, j varbinary(9), k enum('x','1'), l year, note text,
             PRIMARY KEY (a, b, c, d, e, f, g, h, i, j, k, l));
         INSERT INTO odd VALUES (18446744073709551615, -1.5, 1.234567, 257, '2024-02-29', '-25:00:00.5',
             '2024-02-29 01:02:03.5', '2024-02-29 01:02:03.5', 'é€', x'00ff', '1', 2024, NULL)",
        "odd",
    );
    let mut writer = rig.connect();
    writer.execute("SET NAMES latin1; SET time_zone = '+05:30'; UPDATE odd SET note = 'new'");
    let audit = rig.run_once();
    assert_eq!(audit.changes("odd"), [0, 1, 0]);
    assert_not_swept(&audit, "odd");
    writer.execute("DELETE FROM odd");
    assert_eq!(rig.run_once().changes("odd"), [0, 0, 1]);
}

#[test]
fn writes_while_a_trigger_was_missing_are_found_and_remove_leaves_nothing() {
    let rig = tracked(PALLETS, "*");
    let triggers =
        "SELECT TRIGGER_NAME FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = DATABASE()";
    let trigger = rig.value(&format!(
        "{triggers} AND EVENT_OBJECT_TABLE = 'crate' AND EVENT_MANIPULATION = 'INSERT'"
    ));
    rig.execute(&format!(
        "DROP TRIGGER {trigger}; INSERT INTO crate VALUES (4, 1)"
    ));
    rig.tracker("install");
    rig.publishes(&["c crate 4"]);
    rig.execute(&format!(
        "DROP TRIGGER {trigger}; INSERT INTO crate VALUES (5, 1)"
    ));
    assert!(
        rig.publishes(&["c crate 5"])
            .log
            .contains("tracker install")
    );

    rig.set_tables("{ name = 'pallet', method = 'tracker' }");
    // As the `mysql` client would send it.
    let script = rig
        .command(&["tracker", "install", "--sql"])
        .succeeds()
        .stdout;
    rig.execute(
        &script
            .replace("DELIMITER //", "")
            .replace("//\nDELIMITER", ""),
    );
    assert_eq!(rig.column(triggers).len(), 3);
    rig.tracker("remove");
    assert_eq!(
        [rig.column(triggers).len(), rig.column("SHOW TABLES").len()],
        [0, 2]
    );
}

#[test]
fn an_open_transaction_holds_the_mark_back_though_it_keeps_a_rows_stamp() {
    // The stamps are within the margin now, and would be far outside that of a mark that had moved to the clock.
    let rig = Rig::mysql(
        "CREATE TABLE parcel (id int PRIMARY KEY, note text, changed datetime, KEY (changed))",
    );
    let in_zone = "CONVERT_TZ(now(), '+00:00', '-03:00') - INTERVAL 30 MINUTE";
    rig.execute(&format!("INSERT INTO parcel VALUES (1, 'old', {in_zone})"));
    rig.set_tables("{ name = 'parcel', method = 'timestamp', modified = 'changed', timezone = '-03:00', skew_margin = '0s', sweep = 'never' }");
    let slow = rig.begin("UPDATE parcel SET note = 'new'");
    rig.publishes(&["r parcel 1"]);
    rig.publishes(&[]);
    slow.commit();
    assert_not_swept(&rig.publishes(&["u parcel 1"]), "parcel");
    assert_eq!(
        rig.run_once().table("parcel")["rows_read"],
        0,
        "the mark has not moved on"
    );

    rig.set_tables("{ name = 'parcel', method = 'timestamp', modified = 'changed', timezone = 'Mars/Olympus' }");
    rig.run_fails(2, &["does not know the timezone"]);
}

#[test]
fn a_flag_is_set_only_on_the_row_as_it_was_published_and_moves_no_stamp() {
    let rig = Rig::mysql(
        "CREATE TABLE invoice (code varchar(9) PRIMARY KEY, total int, sent char(1) DEFAULT 'N',
                               changed timestamp NOT NULL DEFAULT '2020-01-01' ON UPDATE CURRENT_TIMESTAMP);
         INSERT INTO invoice (code, total) VALUES ('a', 1), ('b', 2), ('c', 3);
         GRANT UPDATE (sent, changed) ON invoice TO {name}",
    );
    rig.set_tables(
        "{ name = 'invoice', method = 'flag', flag = { column = 'sent', pending = 'N', done = 'Y' }, sweep = 'never' }",
    );
    let cycle = rig.run_once_until("before-acknowledge");
    rig.execute("UPDATE invoice SET total = 20, changed = changed WHERE code = 'b'");
    let locker = rig.begin("SELECT * FROM invoice WHERE code = 'c' FOR UPDATE");
    cycle.finish_from("before-acknowledge").audit();
    assert_eq!(
        rig.column("SELECT sent FROM invoice ORDER BY code"),
        ["Y", "N", "N"]
    );
    locker.rollback();
    rig.publishes(&["u invoice b"]);
    assert_eq!(
        rig.column("SELECT DISTINCT CONCAT(sent, YEAR(changed)) FROM invoice"),
        ["Y2020"]
    );
    rig.verify();
}

#[test]
fn an_outbox_row_that_is_written_again_before_its_delete_is_a_new_event() {
    let rig = Rig::mysql(&format!(
        "{MYSQL_OUTBOX} INSERT INTO outbox (id, payload) VALUES ('a', '1'), ('b', '2'), ('c', '3')"
    ));
    rig.set_tables(OUTBOX_ENTRY);
    let open = rig.begin("INSERT INTO outbox (id, payload) VALUES ('late', '4')");
    rig.crash_at("before-acknowledge");
    rig.execute("UPDATE outbox SET payload = '10' WHERE id = 'a'; DELETE FROM outbox WHERE id = 'b'; INSERT INTO outbox (id, payload) VALUES ('b', '2')");
    rig.run_once();
    assert_eq!(rig.value("SELECT count(*) FROM outbox"), "0");
    open.commit();
    rig.run_once();
    let ids: Vec<_> = rig
        .records("outbox.event.{name}")
        .iter()
        .map(|record| record.headers["id"].clone())
        .collect();
    assert_eq!(ids, ["a", "b", "c", "a", "b", "late"]);
}

#[test]
fn an_idle_server_is_not_scanned_and_its_settings_cut_no_read_short() {
    let _server = OwnServer::start();
    let rig = Rig::mysql(
        "CREATE TABLE parcel (id int PRIMARY KEY); INSERT INTO parcel VALUES (1), (2), (3)",
    );
    rig.execute(
        "SET GLOBAL sql_select_limit = 1, GLOBAL time_zone = '+09:00', GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'",
    );
    let mut connector = rig.launch(&["run"]).pause_at("cycle-end").spawn();
    connector.wait_at("cycle-end");
    let mut next_cycle_reads = || {
        connector.advance("cycle-end", "before-snapshot");
        connector.pause_at("mid-read");
        connector.pause_at("cycle-end");
        connector.resume("before-snapshot");
        connector.wait_until("a row is read, or the cycle ends", |it| {
            it.is_at("mid-read") || it.is_at("cycle-end")
        });
        let has_read = connector.is_at("mid-read");
        connector.resume("mid-read");
        connector.wait_at("cycle-end");
        has_read
    };
    // InnoDB's log goes on moving for a while after the last commit.
    wait_until("three cycles in a row read nothing", || {
        (0..3).all(|_| !next_cycle_reads())
    });
    rig.execute("DELETE FROM parcel WHERE id = 2");
    assert!(next_cycle_reads());
    assert_eq!(
        rig.history(),
        ["r parcel 1", "r parcel 2", "r parcel 3", "d parcel 2"]
    );
}

#[test]
fn a_tracked_key_of_text_needs_no_sweep_and_can_change_its_spelling() {
    let rig = tracked(
        "CREATE TABLE dock (code varchar(9) PRIMARY KEY); INSERT INTO dock VALUES ('a')",
        "dock",
    );
    rig.execute("INSERT INTO dock VALUES ('b')");
    assert_not_swept(&rig.publishes(&["c dock b"]), "dock");
    rig.execute("UPDATE dock SET code = 'A' WHERE code = 'a'");
    assert_eq!(rig.next_changes(), ["d dock a", "c dock A"]);
}

#[test]
fn a_large_first_load_reaches_the_broker_during_its_read_and_shows_only_after_it() {
    let rig = Rig::mysql(
        "CREATE TABLE parcel (id int PRIMARY KEY, padding varchar(500));
         INSERT INTO parcel
         WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < 149)
         SELECT 150 * a.n + b.n, REPEAT('.', 500) FROM numbers a, numbers b;
         ANALYZE TABLE parcel",
    );
    let process = rig.run_once_until("after-table");
    wait_until("rows reach the broker", || {
        rig.kafka.end(&rig.expand("{name}.public.parcel")) > 0
    });
    assert!(rig.visible_events().is_empty());
    process.finish_from("after-table").succeeds();
    assert_eq!(rig.verify().len(), 22_500);
}
