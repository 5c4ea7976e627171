//! The method `log`, on servers that have standbys, wait for them, or are down.

use std::thread;

use crate::fixtures::PARCEL;
use crate::rig::{Process, Rig, Servers, wait_until};
use crate::servers::{Broker, Postgres};

const SLOTS: &str = "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()";

pub fn logical() -> Postgres {
    let mut postgres = Postgres::new();
    postgres.configure("wal_level = logical");
    postgres.restart();
    postgres
}

pub fn parcels(servers: Servers) -> Rig {
    let publish = "ALTER ROLE {name} REPLICATION; CREATE PUBLICATION strandline FOR TABLE parcel";
    Rig::on(servers, &format!("{PARCEL} {publish}"))
        .with_tables("{ name = 'parcel', method = 'log' }")
}

/// Returns when a cycle has been published from which on the log serves.
#[track_caller]
pub fn await_log(connector: &mut Process) {
    connector.pause_at("log-serves");
    connector.wait_at("log-serves");
    connector.advance("log-serves", "cycle-end");
    connector.resume("cycle-end");
}

/// The last event must be this one, and no sweep may have found it.
#[track_caller]
pub fn assert_logged(rig: &Rig, connector: &mut Process, event: &str) {
    connector.wait_until(event, |_| {
        rig.history().last().is_some_and(|last| last == event)
    });
    let audit = rig
        .records("{name}.audit")
        .into_iter()
        .rfind(|it| it.value["events"] != 0);
    assert_eq!(audit.unwrap().value["tables"][0]["swept"], false);
}

fn set(rig: &Rig, setting: &str, value: &str) {
    rig.execute(&format!("ALTER SYSTEM SET {setting} = '{value}'"));
    rig.execute("SELECT pg_reload_conf()");
    rig.wait_for(&format!("SELECT current_setting('{setting}') = '{value}'"));
}

fn await_status(rig: &Rig, fact: &str) {
    wait_until(fact, || rig.command(&["status"]).stdout.contains(fact));
}

#[test]
fn a_commit_that_waits_for_a_standby_is_published_when_it_is_visible() {
    let postgres = logical();
    let rig = parcels(postgres.servers());
    let mut connector = rig.start();
    await_log(&mut connector);
    set(&rig, "synchronous_standby_names", "absent");
    rig.execute("SET synchronous_commit = local");
    // The checkpointer tells the other processes when it has read the setting.
    rig.execute("CHECKPOINT");

    let mut waiting = rig.connect();
    let waiting = thread::spawn(move || waiting.execute("DELETE FROM parcel WHERE id = 1"));
    let waiter = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    rig.wait_for(&format!("SELECT count(*) = 1 {waiter}"));
    // This takes a marker, which must not wait.
    rig.execute("SET synchronous_commit = off; UPDATE parcel SET note = 'new' WHERE id = 2");
    assert_logged(&rig, &mut connector, "u parcel 2");
    connector.wait_for_fresh_cycle();
    rig.execute(&format!("SELECT pg_cancel_backend(pid) {waiter}"));
    waiting.join().unwrap();
    assert_logged(&rig, &mut connector, "d parcel 1");

    // The connector must never pass for the standby that has a commit.
    set(&rig, "synchronous_standby_names", "*");
    rig.execute("INSERT INTO parcel (id) VALUES (4)");
    await_status(&rig, "synchronous_standby_names");
    rig.wait_for(&format!("SELECT ({SLOTS}) = 0"));
    set(&rig, "synchronous_standby_names", "");
    connector.stop();
    rig.verify();
}

#[test]
fn a_standby_is_swept_until_it_is_promoted() {
    let mut primary = Postgres::new();
    let rig = parcels(primary.servers());
    let connector = rig.start();
    await_status(&rig, "wal_level is replica");
    connector.stop();

    primary.configure("wal_level = logical");
    primary.restart();
    let standby = primary.standby("");
    rig.configure(&format!(
        "source.url = '{}'",
        rig.reader_url_at(&standby.address())
    ));
    let mut connector = rig.start();
    await_status(&rig, "this is a standby");
    rig.execute("DELETE FROM parcel WHERE id = 1");
    connector.wait_until("the delete is published", |_| rig.events().len() == 4);

    let mut promoted = standby.connect(&rig.name);
    promoted.batch_execute("SELECT pg_promote()").unwrap();
    await_log(&mut connector);
    promoted
        .batch_execute("DELETE FROM parcel WHERE id = 2")
        .unwrap();
    assert_logged(&rig, &mut connector, "d parcel 2");
    rig.verify_history();
}

#[test]
fn no_slot_is_held_while_the_broker_is_stopped_or_by_a_replica_that_stands_by() {
    let (postgres, mut broker) = (logical(), Broker::killable());
    let rig = parcels(Servers {
        postgres: postgres.url(),
        ..broker.servers()
    });
    let mut connector = rig.launch(&["run", "--timeout", "4s"]).spawn();
    await_log(&mut connector);
    broker.kill();
    rig.execute("DELETE FROM parcel WHERE id = 1");
    rig.wait_for(&format!("SELECT ({SLOTS}) = 0"));
    broker.start();
    await_log(&mut connector);
    rig.execute("DELETE FROM parcel WHERE id = 2");
    assert_logged(&rig, &mut connector, "d parcel 2");

    rig.configure("state_dir = 'second'");
    let second = rig.start();
    let stands_by = |replica: &Process| replica.log().contains("standing by");
    wait_until("a replica stands by", || {
        stands_by(&connector) || stands_by(&second)
    });
    rig.wait_for(&format!("SELECT ({SLOTS}) = 1"));
    rig.verify();
}
