//! What each method must get right on SQL Server.

use std::collections::BTreeSet;

use crate::fixtures::{OUTBOX_ENTRY, SQLSERVER_OUTBOX};
use crate::rig::{Audit, Event, Rig, series};

const BERTHS: &str = "CREATE TABLE berth (id int PRIMARY KEY); INSERT INTO berth VALUES (0)";

/// Babelfish lacks the function. Its versions are transactions' ids, so the oldest open one stands
/// in.
const LOWEST_OPEN_VERSION: &str = "
    CREATE FUNCTION min_active_rowversion() RETURNS varbinary(8) AS BEGIN
        RETURN CAST(CAST(CAST(pg_snapshot_xmin(pg_current_snapshot()) AS varchar(20)) AS \
        bigint) AS varbinary(8))
    END";

fn tracked(sql: &str, sweep: &str) -> Rig {
    let rig = Rig::sqlserver(sql).with_tables(&format!(
        "{{ name = '*', method = 'tracker', sweep = '{sweep}' }}"
    ));
    rig.tracker("install");
    rig.loaded()
}

#[track_caller]
fn assert_not_swept(audit: &Audit, table: &str) {
    assert_eq!(audit.table(table)["swept"], false, "{}", audit.log);
}

#[test]
fn the_log_is_refused() {
    let rig = Rig::sqlserver(BERTHS).with_tables("{ name = 'berth', method = 'log' }");
    rig.run_fails(2, &["method log is for PostgreSQL, MySQL and MariaDB"]);
}

#[test]
fn a_rowversion_finds_a_late_commit_and_a_sweep_stands_behind_it() {
    let rig = Rig::sqlserver(
        "CREATE TABLE berth (id int PRIMARY KEY, note varchar(9), version rowversion)",
    );
    if rig
        .connect()
        .try_rows("SELECT MIN_ACTIVE_ROWVERSION()")
        .is_err()
    {
        rig.execute(LOWEST_OPEN_VERSION);
    }
    let sweeping = |sweep: &str| {
        rig.set_tables(&format!(
            "{{ name = 'berth', method = 'timestamp', modified = 'version', sweep = '{sweep}' }}"
        ))
    };
    sweeping("1h");
    rig.execute("INSERT INTO berth (id) VALUES (1), (2)");
    rig.run_once();
    let slow = rig.begin("INSERT INTO berth (id) VALUES (3)");
    rig.execute("UPDATE berth SET note = 'new' WHERE id = 1");
    rig.publishes(&["u berth 1"]);
    rig.publishes(&[]);
    slow.commit();
    assert_not_swept(&rig.publishes(&["c berth 3"]), "berth");
    crate::rig::wait_until("the mark has moved past all rows", || {
        rig.run_once().table("berth")["rows_read"] == 0
    });

    rig.execute("DELETE FROM berth WHERE id = 2");
    sweeping("never");
    rig.run_fails(2, &["needs a sweep behind it"]);
    sweeping("0s");
    rig.publishes(&["d berth 2"]);
}

#[test]
fn a_stamp_is_read_in_its_zone() {
    for (zone, hours) in [("-03:00", -3), ("Hawaiian Standard Time", -10)] {
        let stamp = |more: i32| format!("DATEADD(hour, {}, SYSUTCDATETIME())", hours + more);
        let rig = Rig::sqlserver(&format!(
            "CREATE TABLE berth (id int PRIMARY KEY, at datetime); INSERT INTO berth VALUES (1, \
             {})",
            stamp(-1)
        ));
        let in_zone = |zone: &str| {
            format!(
                "{{ name = 'berth', method = 'timestamp', modified = 'at', timezone = '{zone}', \
                 sweep = 'never' }}"
            )
        };
        let rig = rig.with_tables(&in_zone(zone)).loaded();
        rig.execute(&format!("INSERT INTO berth VALUES (2, {})", stamp(0)));
        assert_eq!(rig.publishes(&["c berth 2"]).table("berth")["rows_read"], 1);
        rig.with_tables(&in_zone("Mars/Olympus"))
            .run_fails(2, &["does not know the timezone"]);
    }
}

#[test]
fn a_bulk_load_and_a_truncation_reach_the_tracker_in_the_next_cycle() {
    let rig = tracked(BERTHS, "never");
    rig.bulk_load("berth", 1..101);
    assert_eq!(rig.run_once().changes("berth"), [100, 0, 0]);
    rig.execute("DELETE FROM berth WHERE id = 1");
    assert_not_swept(&rig.publishes(&["d berth 1"]), "berth");
    rig.execute("TRUNCATE TABLE berth; INSERT INTO berth VALUES (2), (200)");
    assert_eq!(rig.run_once().changes("berth"), [1, 0, 99]);
    rig.settles();
}

#[test]
fn a_truncation_reaches_a_stamp_and_a_flag_in_the_next_cycle() {
    let rig = Rig::sqlserver(
        "CREATE TABLE stamped (id int PRIMARY KEY, at datetime); CREATE TABLE flagged (id int \
         PRIMARY KEY, sent bit)
         GO
         INSERT INTO stamped VALUES (1, '2020-01-01'), (2, '2020-01-01'); INSERT INTO flagged \
         VALUES (1, 0), (2, 0);
         GRANT UPDATE (sent) ON flagged TO {name}",
    );
    rig.set_tables(
        "{ name = 'stamped', method = 'timestamp', modified = 'at', sweep = 'never' },
         { name = 'flagged', method = 'flag', flag = { column = 'sent', pending = false, \
         done = true }, sweep = 'never' }",
    );
    rig.run_once();
    let audit = rig.publishes(&[]);
    assert_not_swept(&audit, "stamped");
    assert_not_swept(&audit, "flagged");
    rig.execute(
        "TRUNCATE TABLE stamped; TRUNCATE TABLE flagged; INSERT INTO flagged VALUES (3, 0)",
    );
    let audit = rig.run_once();
    assert_eq!(
        [audit.changes("stamped"), audit.changes("flagged")],
        [[0, 0, 2], [1, 0, 2]]
    );
}

#[test]
fn writes_succeed_and_are_found_while_a_key_column_has_another_name() {
    let rig = tracked(
        "CREATE TABLE berth (id int PRIMARY KEY, note char(1)); INSERT INTO berth VALUES \
             (1, 'a')",
        "never",
    );
    rig.execute("EXEC sp_rename 'berth.id', 'number', 'COLUMN'");
    // A new connection, which has no plan of the trigger from before.
    assert_eq!(rig.rows_affected("UPDATE berth SET note = 'b'"), [1]);
    rig.execute("EXEC sp_rename 'berth.number', 'id', 'COLUMN'");
    rig.publishes(&["u berth 1"]);
    assert_eq!(rig.rows_affected("UPDATE berth SET note = 'c'"), [1]);
    assert_not_swept(&rig.publishes(&["u berth 1"]), "berth");
}

#[test]
fn no_first_trigger_is_installed_behind_the_back_of_entity_framework() {
    let rig = Rig::sqlserver(&format!(
        "{BERTHS}; CREATE TABLE __EFMigrationsHistory (id int PRIMARY KEY)"
    ));
    rig.set_tables("{ name = 'berth', method = 'tracker' }");
    let install = ["tracker", "install", "--url", &rig.owner_url()];
    rig.command(&install)
        .fails(1, &["HasTrigger", "nothing was changed"]);
    assert_eq!(rig.value("SELECT count(*) FROM sys.triggers"), "0");

    let script = rig
        .command(&[&install[..], &["--sql"]].concat())
        .succeeds()
        .stdout;
    rig.execute(
        &Vec::from_iter(script.lines().filter(|line| !line.starts_with("THROW"))).join("\n"),
    );
    rig.command(&install).succeeds();
}

#[test]
fn a_new_index_voids_neither_a_read_nor_the_marks() {
    let rig = tracked(BERTHS, "never");
    rig.execute("INSERT INTO berth VALUES (1)");
    let cycle = rig.run_once_until("after-table");
    rig.execute("CREATE INDEX spare ON berth (id)");
    let audit = cycle.finish_from("after-table").audit();
    assert!(
        audit.changes("berth") == [1, 0, 0] && !audit.log.contains("tried again"),
        "{}",
        audit.log
    );
    assert_not_swept(&rig.publishes(&[]), "berth");
}

#[test]
fn the_application_does_not_notice_the_tracker() {
    let rig = tracked(
        "CREATE TABLE berth (id int IDENTITY (70, 1) PRIMARY KEY, note varchar(9)); \
         INSERT INTO berth VALUES ('a')",
        "1h",
    );
    assert_eq!(rig.rows_affected("UPDATE berth SET note = 'b'"), [1]);
    assert_eq!(
        rig.value("INSERT INTO berth VALUES ('c'); SELECT CAST(@@IDENTITY AS int)"),
        "71"
    );
    assert_not_swept(&rig.publishes(&["u berth 70", "c berth 71"]), "berth");
}

#[test]
fn the_tracker_finds_keys_of_every_type() {
    let rig = tracked(
        "CREATE TABLE odd (
             a bigint, b decimal(30,10), c real, d bit, e date, f time(3), g datetime, \
             h datetimeoffset(3), i varchar(9),
             j varbinary(9), k uniqueidentifier, l money, m nvarchar(9), n float, note varchar(9),
             PRIMARY KEY (a, b, c, d, e, f, g, h, i, j, k, l, m, n));
         CREATE TABLE plain (id int PRIMARY KEY)
         GO
         INSERT INTO odd VALUES (-9223372036854775807, -1.5, 1.234567, 1, '2024-02-29', \
         '01:00:00.5', '2024-02-29T01:02:03.837',
             '2024-02-29T01:02:03.5+05:30', N'é€', 0x00ff, NEWID(), 1.2345, N'Ω😀', 1e0 / 3, NULL)",
        "1h",
    );
    rig.execute("UPDATE odd SET note = 'new'; INSERT INTO plain VALUES (1)");
    let audit = rig.run_once();
    assert_eq!(
        [audit.changes("odd"), audit.changes("plain")],
        [[0, 1, 0], [1, 0, 0]]
    );
    assert_not_swept(&audit, "odd");
    rig.execute("DELETE FROM odd");
    let audit = rig.run_once();
    assert_eq!(audit.changes("odd"), [0, 0, 1]);
    assert_not_swept(&audit, "odd");
}

#[test]
fn writes_while_a_trigger_was_off_are_found_and_remove_leaves_nothing() {
    let rig = tracked(BERTHS, "1h");
    let trigger = rig.value("SELECT name FROM sys.triggers");
    rig.execute(&format!(
        "ALTER TABLE berth DISABLE TRIGGER {trigger}; INSERT INTO berth VALUES (1)"
    ));
    assert!(
        rig.publishes(&["c berth 1"])
            .log
            .contains("tracker install")
    );
    rig.execute("INSERT INTO berth VALUES (2)");
    let script = rig
        .command(&["tracker", "install", "--sql"])
        .succeeds()
        .says(&["OUTPUT without INTO"])
        .stdout;
    rig.execute(&script);
    rig.publishes(&["c berth 2"]);
    rig.tracker("remove");
    assert_eq!(
        [
            rig.column("SELECT name FROM sys.triggers").len(),
            rig.column("SELECT name FROM sys.tables").len()
        ],
        [0, 1]
    );
}

#[test]
fn a_flag_is_set_only_on_the_row_as_it_was_published_and_never_waits_for_a_lock() {
    let rig = Rig::sqlserver(
        "CREATE TABLE invoice (code varchar(9) PRIMARY KEY, total int, sent char(1) DEFAULT 'N')
         GO
         INSERT INTO invoice (code, total) VALUES ('a', 1), ('b', 2), ('c', 3), ('d', 4);
         GRANT UPDATE (sent) ON invoice TO {name}",
    );
    rig.set_tables(
        "{ name = 'invoice', method = 'flag', flag = { column = 'sent', pending = 'N', \
         done = 'Y' }, sweep = 'never' }",
    );
    let cycle = rig.run_once_until("before-acknowledge");
    rig.execute("UPDATE invoice SET total = 20 WHERE code = 'b'");
    let writer = rig.begin("UPDATE invoice SET total = 30 WHERE code = 'c'");
    cycle.finish_from("before-acknowledge").audit();
    writer.commit();
    assert_eq!(
        rig.column("SELECT sent FROM invoice ORDER BY code"),
        ["Y", "N", "N", "Y"]
    );
    rig.publishes(&["u invoice b", "u invoice c"]);
    assert_eq!(rig.column("SELECT DISTINCT sent FROM invoice"), ["Y"]);
    rig.verify();
}

#[test]
fn an_outbox_row_that_is_written_again_before_its_delete_is_a_new_event() {
    let rig = Rig::sqlserver(&format!(
        "{SQLSERVER_OUTBOX} INSERT INTO outbox (id, payload) VALUES ('a', '1'), ('b', '2'), \
         ('c', '3')"
    ));
    rig.set_tables(OUTBOX_ENTRY);
    let open = rig.begin("INSERT INTO outbox (id, payload) VALUES ('late', '4')");
    rig.crash_at("before-acknowledge");
    rig.execute(
        "UPDATE outbox SET payload = '10' WHERE id = 'a'; DELETE FROM outbox \
         WHERE id = 'b'; INSERT INTO outbox (id, payload) VALUES ('b', '2')",
    );
    rig.run_once();
    open.commit();
    rig.run_once();
    assert_eq!(rig.value("SELECT count(*) FROM outbox"), "0");
    let ids: Vec<_> = rig
        .records("outbox.event.{name}")
        .iter()
        .map(|record| record.headers["id"].clone())
        .collect();
    assert_eq!(ids, ["a", "b", "c", "a", "b", "late"]);
}

#[test]
fn a_swap_during_a_read_never_becomes_deletes() {
    let rig = Rig::sqlserver(&format!(
        "{BERTHS}; CREATE TABLE anchor (id int PRIMARY KEY); INSERT INTO anchor VALUES (1)"
    ));
    let rig = rig
        .with_tables("{ name = 'anchor' }, { name = 'berth' }")
        .loaded();
    let cycle = rig.run_once_until("after-table");
    rig.execute("CREATE TABLE ghost (id int PRIMARY KEY); INSERT INTO ghost VALUES (0)");
    rig.execute(
        "EXEC sp_rename 'berth', 'retired', 'OBJECT'; EXEC sp_rename 'ghost', 'berth', 'OBJECT'",
    );
    cycle.finish_from("after-table").succeeds();
    assert_eq!(rig.settles().len(), 2);
}

#[test]
fn a_swap_under_a_view_during_a_read_never_becomes_deletes() {
    let rig = Rig::sqlserver(&format!(
        "{BERTHS}; CREATE TABLE anchor (id int PRIMARY KEY)
         GO
         CREATE FUNCTION moored() RETURNS TABLE AS RETURN SELECT id FROM dbo.berth
         GO
         CREATE VIEW shown AS SELECT id FROM dbo.moored()"
    ));
    rig.configure(&format!("source.url = '{}'", rig.owner_url()));
    let rig = rig
        .with_tables("{ name = 'anchor' }, { name = 'shown', key = ['id'] }")
        .loaded();
    let cycle = rig.run_once_until("after-table");
    rig.execute("CREATE TABLE ghost (id int PRIMARY KEY); INSERT INTO ghost VALUES (0)");
    rig.execute(
        "EXEC sp_rename 'berth', 'retired', 'OBJECT'; EXEC sp_rename 'ghost', 'berth', 'OBJECT'",
    );
    cycle.finish_from("after-table").succeeds();
    assert_eq!(rig.events().len(), 1);
}

#[test]
fn a_read_gives_way_to_a_statement_that_waits_for_its_table() {
    let rig = Rig::sqlserver(&format!(
        "CREATE TABLE berth (id bigint); INSERT INTO berth SELECT n FROM {}",
        series(1, 1000)
    ));
    let endless = "SELECT a.id + 1000 * (b.id + 1000 * c.id) AS id FROM berth a, berth b, berth c";
    rig.set_tables(&format!(
        "{{ name = 'endless', key = ['id'], query = '{endless}' }}"
    ));
    let mut load = rig.run_once_until("mid-read");
    load.resume("mid-read");
    rig.execute("TRUNCATE TABLE berth");
    load.finish()
        .succeeds()
        .says(&["waited for a lock on dbo.endless", "gave way"]);
    assert_eq!(rig.events().len(), 0);
}

/// At "0s", a slice has a hundred rows. The server orders these keys unlike the mirror.
#[test]
fn a_load_goes_on_in_slices_and_resumes_after_a_crash() {
    let rig = Rig::sqlserver(&format!(
        "CREATE TABLE item (shelf varchar(9), id int, PRIMARY KEY (shelf, id));
         INSERT INTO item SELECT CASE n % 3 WHEN 0 THEN 'a' WHEN 1 THEN 'B' ELSE N'é''s' END, n \
         FROM {}",
        series(1, 250)
    ));
    rig.configure("source.load_slice = '0s'");
    rig.run_once_until("cycle-end").kill();
    assert_eq!(rig.history().len(), 100);
    rig.execute("ALTER TABLE item ADD note int; DELETE FROM item WHERE id IN (3, 248)");
    rig.launch_once().spawn().finish().succeeds();
    let events = rig.verify();
    assert_eq!(
        (
            events.len(),
            BTreeSet::from_iter(events.iter().map(Event::cycle)).len()
        ),
        (250, 4)
    );
}

#[test]
fn a_key_of_several_types_gets_its_flag_and_is_refused_by_the_tracker() {
    let rig = Rig::sqlserver(
        "CREATE TABLE setting (id sql_variant PRIMARY KEY, sent bit); GRANT UPDATE (sent) \
         ON setting TO {name};
         INSERT INTO setting VALUES (CAST(5 AS int), 0); INSERT INTO setting VALUES \
         (CAST('2024-02-29' AS date), 0)",
    );
    rig.set_tables("{ name = 'setting', method = 'tracker' }");
    rig.run_fails(2, &["column id is a sql_variant"]);
    rig.set_tables(
        "{ name = 'setting', method = 'flag', flag = { column = 'sent', pending = false, \
         done = true } }",
    );
    assert_eq!(rig.run_once().events(), 2);
    assert_eq!(rig.column("SELECT sent FROM setting"), ["1", "1"]);
}
