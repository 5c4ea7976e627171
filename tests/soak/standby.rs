//! Reading a streaming standby, which cancels readers and can be behind.

use postgres::Client;

use crate::fixtures::{Method, PARCEL};
use crate::rig::{Process, Rig, wait_until};
use crate::servers::Postgres;

const CHANGES: &str =
    "UPDATE parcel SET note = 'new', changed = now() WHERE id = 1; DELETE FROM parcel WHERE id = 2";
const CHANGED: [&str; 2] = ["u parcel 1", "d parcel 2"];
/// A filter that keeps the server busy for as long as a test holds advisory lock 1.
const GATE: &str = "
    CREATE FUNCTION gate() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
        WHILE NOT pg_try_advisory_xact_lock_shared(1) LOOP PERFORM pg_sleep(0.01); END LOOP;
        RETURN true;
    END $$;";

struct Pair {
    rig: Rig,
    /// The superuser's connection to the rig's database on the standby.
    on_standby: Client,
    standby: Postgres,
    _primary: Postgres,
}

impl Pair {
    /// The parcels, loaded from the standby.
    fn new(entry: &str) -> Self {
        let primary = Postgres::new();
        let rig = Rig::on(primary.servers(), &format!("{PARCEL} {GATE}")).with_tables(entry);
        let standby =
            primary.standby("max_standby_streaming_delay = '1s'\nhot_standby_feedback = off");
        let pair = Self {
            on_standby: standby.connect(&rig.name),
            rig,
            standby,
            _primary: primary,
        };
        pair.read_the_standby();
        pair.rig
            .publishes(&["r parcel 1", "r parcel 2", "r parcel 3"]);
        pair
    }

    fn read_the_standby(&self) {
        self.rig.configure(&format!(
            "source.url = '{}'",
            self.rig.reader_url_at(&self.standby.address())
        ));
    }

    fn wait_on_standby(&mut self, condition: &str) {
        wait_until(condition, || {
            self.on_standby
                .query_one(&format!("SELECT {condition}"), &[])
                .unwrap()
                .get(0)
        });
    }

    fn wait_for_replay(&mut self) {
        // A commit, so that all before it is sent at once.
        self.rig
            .execute("SELECT pg_logical_emit_message(true, '', '')");
        let position = self.rig.value("SELECT pg_current_wal_flush_lsn()");
        self.wait_on_standby(&format!("pg_last_wal_replay_lsn() >= '{position}'"));
    }

    /// Vacuums away rows that every open snapshot on the standby needs.
    fn cause_a_conflict(&mut self) {
        self.rig
            .execute("UPDATE parcel SET note = 'new' WHERE id = 1");
        self.rig.execute("VACUUM (TRUNCATE false) parcel");
        self.wait_for_replay();
    }

    fn assert_is_retried(&self, mut connector: Process) {
        connector.wait_for_log("(retrying)");
        connector.wait_for_fresh_cycle();
        connector.stop().says(&[
            "conflict with recovery",
            "hot_standby_feedback",
            "max_standby_streaming_delay",
        ]);
        assert_eq!(self.rig.verify().len(), 4, "the load and the update");
    }

    /// Lets the connector publish from the primary what the standby has not replayed.
    fn fall_behind(&mut self) {
        self.rig.execute(CHANGES);
        self.rig
            .configure(&format!("source.url = '{}'", self.rig.reader_url()));
        self.rig.publishes(&CHANGED);
        self.read_the_standby();
    }
}

#[test]
fn a_statement_that_replay_cancels_is_retried() {
    let mut pair = Pair::new("{ name = 'parcel', where = 'id < 3 OR gate()' }");
    pair.on_standby
        .batch_execute("SELECT pg_advisory_lock(1)")
        .unwrap();
    let connector = pair.rig.start();
    pair.wait_on_standby("EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep')");
    pair.cause_a_conflict();
    pair.on_standby
        .batch_execute("SELECT pg_advisory_unlock(1)")
        .unwrap();
    pair.assert_is_retried(connector);
}

/// Between two statements, replay ends the whole connection.
#[test]
fn a_connection_that_replay_ends_is_retried() {
    let mut pair = Pair::new("{ name = 'parcel' }");
    let mut connector = pair.rig.launch(&["run"]).pause_at("after-snapshot").spawn();
    connector.wait_at("after-snapshot");
    pair.cause_a_conflict();
    connector.resume("after-snapshot");
    pair.assert_is_retried(connector);
}

#[test]
fn a_standby_that_is_behind_is_waited_for() {
    let mut pair =
        Pair::new("{ name = 'parcel', method = 'timestamp', modified = 'changed', sweep = '0s' }");
    pair.on_standby
        .batch_execute("SELECT pg_wal_replay_pause()")
        .unwrap();
    pair.fall_behind();
    pair.rig.run_fails(1, &["standby is behind"]);

    let mut connector = pair.rig.start();
    connector.wait_for_log("standby is behind");
    pair.rig.execute("INSERT INTO parcel VALUES (4)");
    pair.on_standby
        .batch_execute("SELECT pg_wal_replay_resume()")
        .unwrap();
    pair.wait_for_replay();
    connector.wait_for_fresh_cycle();
    connector.stop();
    assert_eq!(pair.rig.verify().len(), 3 + CHANGED.len() + 1);
}

#[test]
fn a_failover_that_loses_published_commits_takes_them_back() {
    let mut pair = Pair::new(
        "{ name = 'parcel', method = 'timestamp', modified = 'changed', sweep = 'never' }",
    );
    pair.on_standby
        .batch_execute("SELECT pg_promote()")
        .unwrap();
    pair.fall_behind();
    pair.standby
        .count_up_to(pair.standby.next_transaction() + 100);
    let audit = pair.rig.publishes(&["u parcel 1", "c parcel 2"]);
    assert!(audit.log.contains("failed over"), "{}", audit.log);
    let events = pair.rig.events();
    assert_eq!(
        crate::fixtures::find(&events, "u parcel 1").after()["note"],
        "parcel 1"
    );
}

#[test]
fn an_aurora_reader_tells_nothing_of_its_replay() {
    let mut pair = Pair::new("{ name = 'parcel', method = 'timestamp', modified = 'changed' }");
    pair.rig.shadow(
        "pg_last_xact_replay_timestamp() RETURNS timestamptz",
        "0A000",
    );
    pair.rig
        .shadow("pg_last_wal_replay_lsn() RETURNS pg_lsn", "0A000");
    pair.rig.execute(CHANGES);
    pair.wait_for_replay();
    assert!(
        pair.rig
            .publishes(&CHANGED)
            .log
            .contains("does not tell us its log position, time of the last replay")
    );
    pair.rig.settles();
}

#[test]
fn an_unlogged_table_is_left_out_of_a_pattern_and_refused_by_its_name() {
    let mut pair = Pair::new("{ name = 'public.*' }");
    pair.rig
        .execute("CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY)");
    pair.wait_for_replay();
    assert!(
        pair.rig
            .publishes(&[])
            .log
            .contains("public.scratch is left out")
    );
    pair.rig.set_tables("{ name = 'scratch' }");
    pair.rig.run_fails(2, &["public.scratch", "unlogged"]);
}

#[test]
fn the_writers_name_may_lead_to_a_standby_during_a_failover() {
    let primary = Postgres::new();
    let (rig, target) = (
        Rig::on(primary.servers(), PARCEL),
        Rig::on(primary.servers(), ""),
    );
    rig.execute("ALTER TABLE parcel ADD synced boolean DEFAULT false");
    rig.capture(&[("parcel", Method::Flag)], "never");
    let standby = primary.standby("");
    rig.configure(&format!(
        "source.url = '{}'",
        rig.reader_url_at(&standby.address())
    ));
    let target_url = target
        .owner_url()
        .replace(&primary.address(), &standby.address());
    let mut connector = rig.start();
    connector.wait_for_log("is read-only");
    let mut subscriber = rig.launch(&["apply", "--target", &target_url]).spawn();
    subscriber.wait_for_log("is read-only");

    standby
        .connect("postgres")
        .batch_execute("SELECT pg_promote()")
        .unwrap();
    let count = |database: &str, rows: &str| {
        standby
            .connect(database)
            .query_one(&format!("SELECT count(*) FROM {rows}"), &[])
            .map_or(0_i64, |row| row.get(0))
    };
    connector.wait_until("the flags are set", |_| {
        count(&rig.name, "parcel WHERE synced") == 3
    });
    subscriber.wait_until("the target has the rows", |_| {
        count(&target.name, "parcel") == 3
    });
    assert_eq!(rig.events().len(), 3);
}
