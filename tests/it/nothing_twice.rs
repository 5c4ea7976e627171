//! A `read_committed` consumer sees each change once, across crashes, signals and rivals.

use std::thread;
use std::time::Duration;

use crate::fixtures::{
    MIXED_SHOP, MYSQL_OUTBOX, Method, OUTBOX, OUTBOX_ENTRY, SQLSERVER_OUTBOX, entries, find,
};
use crate::rig::shop::{self, Writers};
use crate::rig::{Case, Database, Rig, matrix, series};

const BEFORE_THE_COMMIT: [&str; 5] = [
    "before-snapshot",
    "after-snapshot",
    "mid-read",
    "after-read",
    "before-commit",
];
const AFTER_THE_COMMIT: [&str; 3] = ["after-commit", "before-acknowledge", "cycle-end"];

matrix!(a_crash_on_either_side_of_the_commit_repeats_nothing: postgres(*), mysql(tracker, flag), sqlserver(*), json(tracker), flat(flag));
fn a_crash_on_either_side_of_the_commit_repeats_nothing(case: Case, method: Method) {
    let rig = case.parcels_under(method, "never");
    rig.execute("UPDATE parcel SET note = 'first' WHERE id = 1");
    rig.crash_at("before-commit");
    assert_eq!(
        rig.visible_events().len(),
        3,
        "an uncommitted event is visible"
    );
    rig.publishes(&["u parcel 1"]);

    for point in ["after-commit", "before-acknowledge"] {
        rig.execute(&format!("UPDATE parcel SET note = '{point}' WHERE id = 2"));
        rig.crash_at(point);
        rig.publishes(&[]);
    }
    assert_eq!(rig.verify().len(), 6);
}

matrix!(a_change_that_was_committed_but_not_promoted_can_be_undone: postgres, mysql, sqlserver, flat_json);
fn a_change_that_was_committed_but_not_promoted_can_be_undone(case: Case) {
    let rig = case.parcels();
    rig.execute("UPDATE parcel SET note = 'B' WHERE id = 1; DELETE FROM parcel WHERE id = 2");
    rig.crash_at("after-commit");
    rig.execute(
        "UPDATE parcel SET note = 'parcel 1' WHERE id = 1;
         INSERT INTO parcel VALUES (2, 'parcel 2', '2020-01-01')",
    );
    rig.publishes(&["u parcel 1", "c parcel 2"]);
    rig.verify();
}

matrix!(a_crash_during_the_initial_load_repeats_nothing: postgres, mysql, sqlserver);
fn a_crash_during_the_initial_load_repeats_nothing(case: Case) {
    let rig = case.shop();
    for point in ["mid-read", "before-commit", "after-commit"] {
        rig.crash_at(point);
    }
    assert_eq!(rig.settles().len() as i64, shop::ROWS);
}

matrix!(sigterm_ends_any_phase_with_status_0: json, mysql, sqlserver);
fn sigterm_ends_any_phase_with_status_0(case: Case) {
    let rig = case.parcels();
    for (point, id) in BEFORE_THE_COMMIT
        .into_iter()
        .chain(AFTER_THE_COMMIT)
        .zip(4..)
    {
        rig.execute(&format!(
            "INSERT INTO parcel (id, note) VALUES ({id}, '{point}')"
        ));
        let mut connector = rig.launch(&["run"]).pause_at(point).spawn();
        connector.wait_at(point);
        connector.stop();
    }
    assert_eq!(rig.settles().len(), 11);
}

matrix!(sigterm_cuts_a_long_interval_short: json);
fn sigterm_cuts_a_long_interval_short(case: Case) {
    let rig = case.parcels_and("").with("interval = '1h'");
    let mut connector = rig.launch(&["run"]).pause_at("cycle-end").spawn();
    connector.wait_at("cycle-end");
    connector.resume("cycle-end");
    connector.stop();
    rig.verify();
}

matrix!(rows_with_equal_stamps_survive_a_crash_between_kafka_transactions: json, mysql, sqlserver);
fn rows_with_equal_stamps_survive_a_crash_between_kafka_transactions(case: Case) {
    let rig = case.parcels_under(Method::Timestamp, "never");
    rig.configure("kafka.max_transaction_events = 500");
    rig.execute(&format!(
        "INSERT INTO parcel (id) SELECT n FROM {}",
        series(4, 2003)
    ));
    rig.crash_at("after-commit");
    assert_eq!(rig.events().len(), 3 + 500);

    rig.run_once();
    let events = rig.verify();
    assert_eq!(events.len(), 3 + 2000);
    assert_eq!(events[3].cycle(), events[2002].cycle());
}

matrix!(an_interrupted_cycle_continues_under_its_id_from_a_fresh_read: postgres, mysql, sqlserver, flat_json);
fn an_interrupted_cycle_continues_under_its_id_from_a_fresh_read(case: Case) {
    let rig = case.shop().with("kafka.max_transaction_events = 15");
    rig.crash_at("after-commit");
    rig.crash_at("after-commit");
    let published = rig.events();
    assert_eq!(published.len(), 30);
    rig.assert_replays_with_foreign_keys(&published);
    let markers = rig.records("{name}.transaction");
    assert!(
        markers
            .iter()
            .all(|marker| marker.value["status"] == "BEGIN"),
        "{markers:?}"
    );

    rig.execute("UPDATE customer SET name = 'renamed' WHERE id = 10");
    rig.execute(&shop::delete_customer(case.database, 5));
    rig.remove_state_dir();
    rig.run_once();
    let events = rig.settles();
    assert!(
        events
            .iter()
            .all(|event| event.cycle() == published[0].cycle())
    );
    find(&events, "d customer 5");
}

matrix!(an_interrupted_cycle_gets_its_end_when_nothing_is_left_to_publish: postgres, sqlserver);
fn an_interrupted_cycle_gets_its_end_when_nothing_is_left_to_publish(case: Case) {
    let rig = case.parcels().with("kafka.max_transaction_events = 2");
    rig.execute("INSERT INTO parcel (id) VALUES (4), (5), (6)");
    rig.crash_at("after-commit");
    let published: Vec<_> = rig
        .events()
        .iter()
        .map(|event| event.after()["id"].to_string())
        .collect();
    rig.execute(&format!(
        "DELETE FROM parcel WHERE id NOT IN ({})",
        published.join(", ")
    ));
    rig.run_once();
    assert_eq!(rig.verify().len(), 5);
}

matrix!(a_fenced_instance_publishes_nothing_stale: postgres, sqlserver);
fn a_fenced_instance_publishes_nothing_stale(case: Case) {
    for point in ["after-read", "before-commit"] {
        let rig = case.parcels();
        rig.execute("UPDATE parcel SET note = 'stale' WHERE id = 1");
        let first = rig.run_once_until(point);

        rig.execute("UPDATE parcel SET note = 'fresh' WHERE id = 1");
        rig.move_to_another_machine();
        rig.publishes(&["u parcel 1"]);

        first.finish_from(point).fails(1, &["fenced"]);
        let events = rig.settles();
        assert_eq!(events.len(), 4, "paused at {point}");
        assert_eq!(events[3].after()["note"], "fresh");
    }
}

matrix!(a_fenced_replica_that_takes_the_id_back_starts_from_its_rivals_checkpoint: postgres, sqlserver);
fn a_fenced_replica_that_takes_the_id_back_starts_from_its_rivals_checkpoint(case: Case) {
    let rig = case.parcels();
    rig.execute("UPDATE parcel SET note = 'stale' WHERE id = 1");
    let mut replica = rig.launch(&["run"]).pause_at("after-read").spawn();
    replica.wait_at("after-read");
    rig.execute("UPDATE parcel SET note = 'fresh' WHERE id = 1");
    rig.move_to_another_machine();
    rig.publishes(&["u parcel 1"]);

    rig.execute("DELETE FROM parcel WHERE id = 1");
    replica.resume("after-read");
    replica.wait_for_fresh_cycle();
    replica.stop();
    assert_eq!(rig.history()[3..], ["u parcel 1", "d parcel 1"]);
    rig.verify();
}

/// Kills the connector at random moments of its cycles while writers keep the shop busy.
fn kill_repeatedly(rig: &Rig) {
    let seed = shop::seed();
    let mut rng = fastrand::Rng::with_seed(seed);
    let writers = Writers::start(rig, 3, seed);
    rig.configure("interval = '1ms'\nkafka.max_transaction_events = 40");
    for _ in 0..8 {
        writers.wait_for_commits(10);
        // `run` would wait for the group to notice that its predecessor is dead.
        let point = rng
            .choice([
                "before-snapshot",
                "after-read",
                "before-commit",
                "after-commit",
            ])
            .unwrap();
        let mut connector = rig.run_once_until(point);
        connector.pause_at("cycle-end");
        connector.resume(point);
        thread::sleep(Duration::from_micros(rng.u64(..40_000)));
        connector.kill();
    }
    writers.stop();
    // A backlog in an outbox takes several cycles.
    rig.command(&["run", "--once"]).succeeds();
    let events = rig.settles();
    for op in ['c', 'u', 'd'] {
        assert!(
            events.iter().any(|event| event.op == op),
            "the writers caused no {op}"
        );
    }
}

matrix!(sigkills_lose_nothing_and_repeat_nothing: flat_json, sqlserver);
fn sigkills_lose_nothing_and_repeat_nothing(case: Case) {
    kill_repeatedly(&case.shop().loaded());
}

matrix!(all_five_methods_together_survive_sigkills: postgres, mysql, sqlserver);
fn all_five_methods_together_survive_sigkills(case: Case) {
    let rig = case.mixed_shop("0s");
    let in_mysql = |operation| {
        format!(
            "CREATE TRIGGER announce_{operation} AFTER {operation} ON orders FOR EACH ROW
                 INSERT INTO outbox (aggregateid, payload) SELECT NEW.id, JSON_OBJECT('status', NEW.status);"
        )
    };
    let in_mysql = format!(
        "{MYSQL_OUTBOX} CREATE TABLE announced (id varchar(36)); {} {}
         CREATE TRIGGER note AFTER INSERT ON outbox FOR EACH ROW INSERT INTO announced VALUES (NEW.id)",
        in_mysql("insert"),
        in_mysql("update")
    );
    let in_postgres = format!(
        "{OUTBOX}
         CREATE TABLE announced (id uuid);
         CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             WITH event AS (INSERT INTO outbox (aggregateid, payload) VALUES (NEW.id, to_jsonb(NEW)) RETURNING id)
             INSERT INTO announced TABLE event;
             RETURN NULL;
         END $$;
         CREATE TRIGGER announce AFTER INSERT OR UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION announce()"
    );
    let in_sqlserver = format!(
        "{SQLSERVER_OUTBOX} CREATE TABLE announced (id varchar(36))
         GO
         CREATE TRIGGER announce ON orders AFTER INSERT, UPDATE AS BEGIN
             DECLARE @new TABLE (id varchar(36), order_id int)
             INSERT INTO @new SELECT LOWER(REPLACE(CAST(NEWID() AS varchar(36)), '-', '')), id FROM inserted
             INSERT INTO outbox (id, aggregateid, payload) SELECT id, order_id, '{{}}' FROM @new
             INSERT INTO announced SELECT id FROM @new
         END"
    );
    rig.execute(match case.database {
        Database::Postgres => &in_postgres,
        Database::MySql => &in_mysql,
        Database::SqlServer => &in_sqlserver,
    });
    rig.set_tables(&format!("{}, {OUTBOX_ENTRY}", entries(&MIXED_SHOP, "0s")));
    let rig = rig.loaded();
    kill_repeatedly(&rig);

    let records = rig.records("outbox.event.{name}");
    let mut ids: Vec<_> = records
        .iter()
        .map(|record| record.headers["id"].clone())
        .collect();
    ids.sort_unstable();
    assert!(!ids.is_empty());
    assert_eq!(ids, rig.column("SELECT id FROM announced ORDER BY id"));
    assert_eq!(rig.value("SELECT count(*) FROM outbox"), "0");
    assert_eq!(
        rig.value("SELECT count(*) FROM invoice WHERE synced = '0'"),
        "0"
    );
}
