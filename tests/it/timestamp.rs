//! The `timestamp` method: its mark, its margin, its hold-back and its sweep.

use crate::fixtures::{PARCEL, find};
use crate::rig::{Rig, Session};

const NO_MARGIN: &str = "skew_margin = '1ms', sweep = 'never'";

fn stamped(rig: Rig, settings: &str) -> Rig {
    rig.with_tables(&format!(
        "{{ name = 'parcel', method = 'timestamp', modified = 'changed', {settings} }}"
    ))
}

fn parcels(settings: &str) -> Rig {
    stamped(Rig::new(PARCEL), settings).loaded()
}

/// An open transaction that has outlasted [`NO_MARGIN`], and the whole second to which a read rounds its bound.
fn slow_transaction(rig: &Rig, sql: &str) -> Session {
    let session = rig.begin(sql);
    let began_by = rig.value("SELECT now()");
    rig.wait_for(&format!(
        "SELECT date_trunc('second', now() - interval '1ms') > '{began_by}'"
    ));
    session
}

/// [`Rig::publishes`], by the stamps alone.
#[track_caller]
fn finds(rig: &Rig, expected: &[&str]) {
    let audit = rig.publishes(expected);
    assert_eq!(audit.table("parcel")["swept"], false);
}

#[test]
fn only_recently_stamped_rows_are_read() {
    let rig = parcels("sweep = 'never'");
    rig.execute("UPDATE parcel SET note = 'new', changed = now() WHERE id = 1");
    let audit = rig.publishes(&["u parcel 1"]);
    assert_eq!(audit.table("parcel")["rows_read"], 1);
    assert!(audit.table("parcel")["mark"].is_string());
    // The margin is read again, and the mirror drops what was published.
    assert_eq!(rig.publishes(&[]).table("parcel")["swept"], false);
    rig.verify();
}

#[test]
fn the_margin_covers_a_slow_clock_and_no_more() {
    let rig = parcels("skew_margin = '1h', sweep = 'never'");
    rig.execute("INSERT INTO parcel VALUES (4, NULL, now() - interval '50 min'), (5, NULL, now() - interval '1 day')");
    finds(&rig, &["c parcel 4"]);
}

#[test]
fn a_transaction_open_for_longer_than_the_margin_arrives_once() {
    let rig = parcels(NO_MARGIN);
    let slow = slow_transaction(&rig, "INSERT INTO parcel (id) VALUES (4)");
    for id in [5, 6] {
        rig.execute(&format!("INSERT INTO parcel (id) VALUES ({id})"));
        finds(&rig, &[&format!("c parcel {id}")]);
        rig.remove_state_dir();
    }
    slow.commit();
    finds(&rig, &["c parcel 4"]);
    rig.settles();
}

#[test]
fn a_transaction_that_had_written_nothing_yet_holds_the_mark_too() {
    let rig = parcels(NO_MARGIN);
    let mut connector = rig.start();
    connector.wait_for_fresh_cycle();
    let mut slow = slow_transaction(&rig, "SELECT 1");
    for id in [5, 6] {
        rig.execute(&format!("INSERT INTO parcel (id) VALUES ({id})"));
        connector.wait_for_fresh_cycle();
    }
    slow.execute("INSERT INTO parcel (id) VALUES (4)");
    slow.commit();
    connector.wait_for_fresh_cycle();
    connector.stop();
    assert_eq!(rig.verify().len(), 6);
}

#[test]
fn a_transaction_older_than_the_connector_arrives() {
    let rig = stamped(Rig::new(PARCEL), NO_MARGIN);
    let slow = slow_transaction(&rig, "INSERT INTO parcel (id) VALUES (4)");
    let rig = rig.loaded();
    rig.publishes(&[]);
    slow.commit();
    rig.publishes(&["c parcel 4"]);
    rig.verify();
}

#[test]
fn a_transaction_that_commits_just_after_the_snapshot_arrives() {
    let rig = parcels(NO_MARGIN);
    let early = slow_transaction(&rig, "INSERT INTO parcel (id) VALUES (4)");
    let mut cycle = rig.run_once_until("before-snapshot");
    let late = rig.begin("INSERT INTO parcel (id) VALUES (5)");
    rig.execute("INSERT INTO parcel (id) VALUES (6)");
    cycle.advance("before-snapshot", "after-snapshot");
    early.commit();
    late.commit();
    assert_eq!(cycle.finish_from("after-snapshot").audit().events(), 1);
    finds(&rig, &["c parcel 4", "c parcel 5"]);
    rig.verify();
}

#[test]
fn microseconds_are_kept_and_repeat_nothing() {
    let rig = stamped(Rig::new(PARCEL), "sweep = 'never'").loaded();
    // In the future, so that every cycle reads it again.
    rig.execute("INSERT INTO parcel VALUES (4, NULL, '2124-05-06 07:08:09.123456+00')");
    let mut connector = rig.start();
    for _ in 0..3 {
        connector.wait_for_fresh_cycle();
    }
    connector.stop();
    let events = rig.settles();
    assert_eq!(events.len(), 4);
    assert_eq!(events[3].after()["changed"], "2124-05-06T07:08:09.123456Z");
}

#[test]
fn a_stamp_from_the_future_does_not_drag_the_mark() {
    let rig = parcels(NO_MARGIN);
    rig.execute("INSERT INTO parcel VALUES (4, NULL, now() + interval '40 years')");
    finds(&rig, &["c parcel 4"]);
    rig.execute("INSERT INTO parcel (id) VALUES (5)");
    finds(&rig, &["c parcel 5"]);
    rig.settles();
}

#[test]
fn stamps_of_every_type_and_zone_are_compared_with_the_databases_clock() {
    // The database's own zone is far east, and the one set for a table far west.
    for (kind, stamp, setting) in [
        ("timestamp", "T AT TIME ZONE 'Pacific/Kiritimati'", ""),
        (
            "timestamp",
            "T AT TIME ZONE 'Pacific/Pago_Pago'",
            "timezone = 'Pacific/Pago_Pago',",
        ),
        (
            "timestamp(0)",
            "date_trunc('second', T AT TIME ZONE 'UTC')",
            "timezone = 'UTC',",
        ),
        (
            "date",
            "T AT TIME ZONE 'Pacific/Pago_Pago'",
            "timezone = 'Pacific/Pago_Pago',",
        ),
        (
            "int",
            "floor(extract(epoch FROM T))",
            "modified_unit = 's',",
        ),
        (
            "bigint",
            "floor(extract(epoch FROM T) * 1000)",
            "modified_unit = 'ms',",
        ),
    ] {
        let rig = Rig::new(&format!(
            "ALTER DATABASE {{name}} SET timezone = 'Pacific/Kiritimati';
             CREATE TABLE parcel (id int PRIMARY KEY, changed {kind});
             INSERT INTO parcel VALUES (1, NULL)"
        ));
        let rig = stamped(
            rig,
            &format!("{setting} skew_margin = '2s', sweep = 'never'"),
        )
        .loaded();
        let at = |time: &str| {
            stamp.replacen(" T)", &format!(" {time})"), 1).replacen(
                "T AT",
                &format!("{time} AT"),
                1,
            )
        };
        let long_ago = if kind == "date" {
            "(now() - interval '3 days')"
        } else {
            "(now() - interval '5 hours')"
        };
        rig.execute(&format!(
            "INSERT INTO parcel VALUES (2, {}), (3, {})",
            at("now()"),
            at(long_ago)
        ));
        assert_eq!(rig.next_changes(), ["c parcel 2"], "{kind}, {setting}");
    }
}

#[test]
fn wall_clock_values_around_a_clock_change_arrive_unconverted() {
    let rig = Rig::new(
        "CREATE TABLE parcel (id int PRIMARY KEY, changed timestamp);
         INSERT INTO parcel VALUES (1, '2025-10-26 02:50')",
    );
    let rig = stamped(rig, "timezone = 'Europe/Berlin', sweep = '0s'").loaded();
    rig.execute("INSERT INTO parcel VALUES (2, '2025-10-26 02:10'), (3, '2025-03-30 02:30')");
    rig.publishes(&["c parcel 2", "c parcel 3"]);
    let events = rig.verify();
    assert_eq!(
        find(&events, "c parcel 2").after()["changed"],
        "2025-10-26T02:10:00"
    );
    assert_eq!(
        find(&events, "c parcel 3").after()["changed"],
        "2025-03-30T02:30:00"
    );
}

#[test]
fn an_unknown_zone_is_named() {
    let rig = Rig::new("CREATE TABLE parcel (id int PRIMARY KEY, changed timestamp)");
    stamped(rig, "timezone = 'Mars/Olympus'").run_fails(2, &["Mars/Olympus"]);
}

#[test]
fn the_sweep_finds_what_stamps_cannot_and_counts_it() {
    let rig = parcels("sweep = '1h'");
    rig.execute(
        "UPDATE parcel SET note = 'stamp forgotten' WHERE id = 1;
         DELETE FROM parcel WHERE id = 2;
         INSERT INTO parcel VALUES (4, 'no stamp', NULL)",
    );
    finds(&rig, &[]);

    let rig = stamped(rig, "sweep = '0s'");
    rig.execute("INSERT INTO parcel (id) VALUES (5)");
    let audit = rig.publishes(&["u parcel 1", "d parcel 2", "c parcel 4", "c parcel 5"]);
    assert_eq!(audit.table("parcel")["swept"], true);
    assert_eq!(
        audit.table("parcel")["missed"],
        2,
        "deletes are not a stamp's to find"
    );
    rig.verify();
}

#[test]
fn sweeps_come_round_by_themselves() {
    for sweep in ["auto", "300ms"] {
        let rig = parcels(&format!("sweep = '{sweep}'"));
        let mut connector = rig.start();
        connector.wait_for_fresh_cycle();
        rig.execute("DELETE FROM parcel WHERE id = 2");
        connector.wait_until("a sweep finds the delete", |_| rig.events().len() == 4);
        connector.stop();
        rig.verify();
    }
}

#[test]
fn a_query_can_be_followed_by_its_stamps() {
    let rig = parcels(
        "sweep = 'never', key = ['id'], query = 'SELECT id, upper(note) AS note, changed FROM parcel'",
    );
    rig.execute("UPDATE parcel SET note = 'new', changed = now() WHERE id = 1");
    finds(&rig, &["u parcel 1"]);
    rig.verify();
}

#[test]
fn an_offset_is_read_as_people_mean_it() {
    let rig = Rig::new("CREATE TABLE parcel (id serial PRIMARY KEY, changed timestamp)");
    for (zone, minutes) in [
        ("-05:00", -300),
        ("GMT-5", -300),
        ("UTC+3", 180),
        ("+0530", 330),
    ] {
        rig.set_tables(&format!(
            "{{ name = 'parcel', method = 'timestamp', modified = 'changed', timezone = '{zone}', sweep = 'never' }}"
        ));
        rig.run_once();
        let now = format!("now() AT TIME ZONE 'UTC' + interval '{minutes} min'");
        let new = rig.value(&format!(
            "INSERT INTO parcel (changed) VALUES ({now}) RETURNING id"
        ));
        rig.execute(&format!(
            "INSERT INTO parcel (changed) VALUES ({now} - interval '2 hours')"
        ));
        assert_eq!(rig.next_changes(), [format!("c parcel {new}")], "{zone}");
    }
}

#[test]
fn an_offset_as_the_databases_zone_misses_no_row_in_either_reading() {
    let rig = Rig::new(
        "ALTER DATABASE {name} SET timezone = '-05:00';
         CREATE TABLE parcel (id int PRIMARY KEY, changed timestamp);
         INSERT INTO parcel VALUES (1, NULL)",
    );
    let rig = stamped(rig, "sweep = 'never'").loaded();
    rig.execute(
        "INSERT INTO parcel VALUES (2, now() AT TIME ZONE '-05:00'), (3, now() AT TIME ZONE interval '-05:00')",
    );
    rig.publishes(&["c parcel 2", "c parcel 3"]);
}

#[test]
fn the_second_transaction_of_one_message_is_dated_from_the_message() {
    let rig = parcels(NO_MARGIN);
    // Held by sessions, since an open transaction of ours would hold the mark back.
    let [first, second] =
        [1, 2].map(|gate| rig.begin(&format!("SELECT pg_advisory_lock({gate}); COMMIT")));
    let mut writer = rig.connect();
    let writing = std::thread::spawn(move || {
        writer.execute(
            "BEGIN; SELECT pg_advisory_xact_lock(1); COMMIT;
             UPDATE parcel SET note = 'new', changed = now() WHERE id = 1; SELECT pg_advisory_xact_lock(2)",
        );
    });
    let waits_at = |gate: u32| {
        rig.wait_for(&format!(
            "SELECT EXISTS (SELECT FROM pg_locks JOIN pg_database d ON d.oid = database WHERE datname = '{{name}}' AND objid = {gate} AND NOT granted)"
        ));
    };
    waits_at(1);
    drop(slow_transaction(&rig, ""));
    finds(&rig, &[]);
    drop(first);
    waits_at(2);
    finds(&rig, &[]);
    drop(second);
    writing.join().unwrap();
    finds(&rig, &["u parcel 1"]);
}
