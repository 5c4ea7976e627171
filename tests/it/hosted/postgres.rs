//! Aurora, Citus, TimescaleDB, Neon and rotating passwords, and settings that managed databases have.

use std::fs;

use crate::fixtures::{Method, PARCEL, find, for_each_method};
use crate::rig::relay::Relay;
use crate::rig::{Process, Rig};

const END_SESSIONS: &str =
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{name}'";

fn through_relay(rig: &Rig) -> Relay {
    let (host, port) = rig.host_and_port();
    let relay = Relay::to(&format!("{host}:{port}"));
    rig.configure(&format!(
        "source.url = '{}'",
        rig.reader_url_at(&relay.address.to_string())
    ));
    relay
}

fn has_version(rig: &Rig, major: u32) -> bool {
    rig.value(&format!(
        "SELECT current_setting('server_version_num')::int >= {major}0000"
    )) == "t"
}

#[track_caller]
fn goes_on(rig: &Rig, mut connector: Process) -> String {
    rig.execute("UPDATE parcel SET note = 'later', changed = now() WHERE id = 1");
    connector.wait_for_fresh_cycle();
    let log = connector.stop().stderr;
    assert_eq!(find(&rig.verify(), "u parcel 1").after()["note"], "later");
    log
}

for_each_method!(aurora_has_no_log_positions);
fn aurora_has_no_log_positions(method: Method) {
    let rig = Rig::parcels_under(method, "never");
    rig.shadow("pg_current_wal_lsn() RETURNS pg_lsn", "55000");
    assert!(goes_on(&rig, rig.start()).contains("does not tell us its log position"));
    rig.check_warns(&[]);
}

#[test]
fn every_optional_probe_may_be_revoked_and_a_late_commit_is_still_found() {
    let rig = Rig::new(PARCEL).with_tables(
        "{ name = 'parcel', method = 'timestamp', modified = 'changed', sweep = 'never' }",
    );
    rig.execute(
        "REVOKE EXECUTE ON FUNCTION pg_current_wal_lsn, pg_walfile_name, pg_control_system, pg_last_wal_replay_lsn,
            pg_last_xact_replay_timestamp, pg_postmaster_start_time, pg_stat_get_bgwriter_stat_reset_time, pg_prepared_xact FROM PUBLIC",
    );
    let late = rig.begin("UPDATE parcel SET note = 'late', changed = '2020-01-02' WHERE id = 1");
    assert_eq!(rig.run_once().events(), 3);
    late.commit();
    rig.publishes(&["u parcel 1"]);
    rig.verify();
}

#[test]
fn a_target_that_is_read_only_for_a_while_is_waited_for() {
    let (rig, target) = (Rig::parcels(), Rig::new(""));
    target.execute("ALTER DATABASE {name} SET default_transaction_read_only = on");
    let mut subscriber = rig.launch_apply(&target, &[]).spawn();
    subscriber.wait_for_log("read-only");
    target.execute("ALTER DATABASE {name} RESET default_transaction_read_only");
    subscriber.wait_until("it has applied", |_| {
        target.value("SELECT to_regclass('parcel') IS NOT NULL") == "t"
    });
    target.assert_equals(&rig, &["parcel"]);
}

#[test]
fn a_distributed_table_is_read_in_full_although_the_coordinator_sees_no_transaction() {
    let rig = Rig::new(&format!(
        "{PARCEL} CREATE SCHEMA citus; CREATE TABLE citus.pg_dist_partition AS SELECT 'parcel'::regclass AS logicalrelid"
    ));
    // No row seems new to the coordinator.
    rig.execute(
        "CREATE SCHEMA shadow; CREATE FUNCTION shadow.age(xid) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 2e9; END';
         ALTER ROLE {name} SET search_path = shadow, pg_catalog, public",
    );
    rig.run_fails(
        2,
        &["public.parcel: it is distributed", "unsafe_reads = true"],
    );
    rig.configure("table = [{ name = 'public.*', unsafe_reads = true }]");
    rig.run_once();
    rig.execute("UPDATE parcel SET note = 'on a shard' WHERE id = 1");
    assert_eq!(
        rig.publishes(&["u parcel 1"]).table("parcel")["rows_read"],
        3
    );
}

#[test]
fn storage_without_xmin_is_read_in_full() {
    let rig = Rig::parcels();
    rig.shadow("age(xid) RETURNS int", "0A000");
    assert!(goes_on(&rig, rig.start()).contains("reads in full"));
}

#[test]
fn a_table_of_another_access_method_is_never_asked_for_xmin() {
    let rig = Rig::new(&format!(
        "CREATE ACCESS METHOD columnar TYPE TABLE HANDLER heap_tableam_handler; SET default_table_access_method = columnar; {PARCEL}"
    ));
    rig.shadow("age(xid) RETURNS int", "22000");
    rig.run_once();
    goes_on(&rig, rig.start());
}

#[test]
fn a_compressed_hypertable_is_refused_unless_it_skips_deletes() {
    let rig = Rig::new(&format!(
        "{PARCEL} CREATE SCHEMA timescaledb_information;
         CREATE VIEW timescaledb_information.hypertables (hypertable_schema, hypertable_name, compression_enabled)
             AS VALUES ('public'::name, 'parcel'::name, true)"
    ));
    let refusal = rig.command(&["check"]);
    assert!(
        !refusal.status.success() && refusal.stdout.contains(r#"deletes = "skip""#),
        "{refusal:?}"
    );
    rig.set_tables("{ name = 'parcel', deletes = 'skip' }");
    rig.run_once();
    rig.execute("CREATE TEMP TABLE chunk AS TABLE parcel; DELETE FROM parcel");
    rig.publishes(&[]);
    rig.execute("INSERT INTO parcel TABLE chunk");
    rig.settles();
}

#[test]
fn an_internal_error_at_login_or_in_a_query_is_retried() {
    let rig = Rig::parcels();
    let relay = through_relay(&rig);
    relay.replace_in_answers("C28000", "CXX000");
    rig.execute("ALTER ROLE {name} NOLOGIN");
    let mut connector = rig.start();
    connector.wait_for_log("if this does not pass");
    rig.execute("ALTER ROLE {name} LOGIN");
    goes_on(&rig, connector);

    rig.shadow("age(xid) RETURNS int", "XX000");
    rig.execute("UPDATE parcel SET note = 'other' WHERE id = 1");
    let mut connector = rig.start();
    connector.wait_for_log("not here");
    rig.execute("DROP SCHEMA shadow CASCADE");
    goes_on(&rig, connector);
}

/// The rig's role reads this view for as long as a test holds advisory lock 1.
const GATED: &str = "
    CREATE FUNCTION gate() RETURNS int LANGUAGE plpgsql AS
        'BEGIN WHILE NOT pg_try_advisory_xact_lock_shared(1) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN 1; END';
    CREATE VIEW gated AS SELECT gate() AS id";
const GATED_ENTRY: &str = "{ name = 'gated', key = ['id'] }";

#[test]
fn a_transaction_timeout_is_retried_and_named() {
    let rig = Rig::new(GATED).with_tables(GATED_ENTRY);
    let (relay, gate) = (
        through_relay(&rig),
        rig.begin("SELECT pg_advisory_xact_lock(1)"),
    );
    if has_version(&rig, 17) {
        rig.execute("ALTER ROLE {name} SET transaction_timeout = '1s'");
    } else {
        rig.execute("ALTER ROLE {name} SET statement_timeout = '1s'");
        relay.replace_in_answers("C57014", "C25P04");
    }
    let mut connector = rig.start();
    connector.wait_for_log("raise the role's transaction_timeout");
    gate.commit();
    connector.wait_for_log("published");
    assert_eq!(rig.history(), ["r gated 1"]);
}

#[test]
fn a_slow_statement_is_waited_for_without_track_activities() {
    let rig = Rig::new(
        "CREATE VIEW slow AS SELECT 1 AS id FROM pg_sleep(5); ALTER ROLE {name} SET track_activities = off",
    );
    rig.set_tables("{ name = 'slow', key = ['id'] }");
    let mut connector = rig.launch(&["run", "--timeout", "2s"]).spawn();
    connector.wait_for_log("published");
    assert_eq!(rig.history(), ["r slow 1"]);
}

#[test]
fn a_password_command_runs_at_each_connect_and_a_refusal_after_a_success_is_retried() {
    let rig = Rig::parcels();
    rig.configure("source.password_command = 'echo hush >> calls; cat token'");
    let refusal = rig.run_fails(1, &["password_command", "exit status"]);
    assert!(!refusal.stderr.contains("hush"));

    fs::write(rig.path("token"), rig.expand("{name}\n")).unwrap();
    let mut connector = rig.start();
    connector.wait_for_fresh_cycle();
    let calls = || {
        fs::read_to_string(rig.path("calls"))
            .unwrap()
            .lines()
            .count()
    };
    let before = calls();
    rig.execute("ALTER ROLE {name} NOLOGIN");
    rig.execute(END_SESSIONS);
    connector.wait_for_log("not permitted to log in");
    rig.execute("ALTER ROLE {name} LOGIN");
    goes_on(&rig, connector);
    assert!(calls() >= before + 2);
}

#[test]
fn a_table_or_column_that_is_dropped_while_the_catalog_is_read_is_no_denied_permission() {
    for migration in [
        "DROP TABLE brief",
        "ALTER TABLE parcel DROP note",
        "DROP SCHEMA side CASCADE",
    ] {
        let rig = Rig::new(&format!(
            "{PARCEL} CREATE TABLE brief (id int PRIMARY KEY); CREATE SCHEMA side; CREATE TABLE side.a (id int PRIMARY KEY)"
        ));
        rig.set_tables("{ name = '*.*' }");
        let racing = rig.run_once_until("before-catalog");
        rig.execute(migration);
        assert_eq!(
            racing.finish_from("before-catalog").audit().events(),
            3,
            "{migration}"
        );
    }
}

#[test]
fn a_reference_that_matches_unequal_bytes_keeps_its_order_and_chooses_no_partition() {
    let folding = "CREATE COLLATION folding (provider = icu, locale = 'und-u-ks-level2', deterministic = false)";
    let has_icu =
        Rig::new("").value("SELECT count(*) > 0 FROM pg_collation WHERE collprovider = 'i'") == "t";
    let padded = ("", "char(3)", "varchar", "upper(code) || ' '");
    let folded = (
        folding,
        "text COLLATE folding",
        "text COLLATE folding",
        "lower(code)",
    );
    for (prepare, key, reference, respelled) in
        [padded].into_iter().chain(has_icu.then_some(folded))
    {
        let rig = Rig::new(&format!(
            "{prepare}; CREATE TABLE head (code {key} PRIMARY KEY);
             CREATE TABLE line (id int PRIMARY KEY, code {reference} NOT NULL REFERENCES head);
             INSERT INTO head VALUES ('A'), ('B'); INSERT INTO line SELECT 1, {respelled} FROM head WHERE code = 'A'"
        ));
        rig.run_once();
        rig.execute("UPDATE line SET code = 'B'; DELETE FROM head WHERE code = 'A'");
        assert_eq!(rig.next_changes()[0], "u line 1", "{key}");
        rig.configure(
            "stream = [{ topic = '{name}.all', tables = ['head', 'line'], partitions = 4 }]",
        );
        rig.run_fails(2, &["public.line"]);
    }
}

#[test]
fn a_reference_by_a_period_is_named_as_one_that_the_order_does_not_follow() {
    let rig = Rig::new("");
    if has_version(&rig, 18) {
        rig.execute(
            "CREATE TABLE room (id int4range, during daterange, PRIMARY KEY (id, during WITHOUT OVERLAPS));
             CREATE TABLE stay (id int PRIMARY KEY, room int4range, during daterange, FOREIGN KEY (room, PERIOD during) REFERENCES room)",
        );
    } else {
        // An older server has no `conperiod`, so one constraint's row is given it on the way into the catalog query.
        rig.execute(
            "CREATE TABLE room (id int PRIMARY KEY); CREATE TABLE stay (id int PRIMARY KEY, room int REFERENCES room);
             CREATE SCHEMA shadow;
             CREATE FUNCTION shadow.to_jsonb(pg_constraint) RETURNS jsonb LANGUAGE sql
                 AS $$ SELECT pg_catalog.to_jsonb($1) || jsonb_build_object('conperiod', $1.conname = 'stay_room_fkey') $$;
             ALTER ROLE {name} SET search_path = shadow, pg_catalog, public",
        );
    }
    rig.check_warns(&[
        "public.stay",
        "by a period, which the order of events does not follow",
    ]);
}

#[test]
fn a_view_is_read_in_the_databases_time_zone_or_not_at_all() {
    let rig = Rig::new(
        "ALTER DATABASE {name} SET timezone = 'Asia/Tokyo';
         CREATE TABLE sale (id int PRIMARY KEY, at timestamptz); INSERT INTO sale VALUES (1, '2024-01-01 20:00Z');
         CREATE VIEW daily AS SELECT id, at, at::date::text AS day FROM sale",
    );
    rig.set_tables("{ name = 'daily', key = ['id'] }, { name = 'sale', as_text = ['at'] }");
    rig.run_once();
    let events = rig.events();
    assert_eq!(find(&events, "r daily 1").after()["day"], "2024-01-02");
    assert_eq!(
        find(&events, "r sale 1").after()["at"],
        "2024-01-01 20:00:00+00"
    );
    rig.set_tables("{ name = 'daily', key = ['id'], where = 'id > 0' }");
    rig.run_fails(2, &["public.daily", "would be read in UTC", "Asia/Tokyo"]);
}
