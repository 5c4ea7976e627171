//! A standby keeps its mirror current, so a takeover need not replay the topics.

use std::fs;

use crate::fixtures::{PARCEL, PARCEL_TOPIC, files_in};
use crate::rig::{Process, Rig};

/// The leader and the standby. The rig's configuration is then the standby's.
fn start_two(rig: &Rig) -> [Process; 2] {
    let mut leader = rig.start();
    leader.wait_for_fresh_cycle();
    rig.move_to_another_machine();
    let mut standby = rig.start();
    standby.wait_for_log("standing by");
    [leader, standby]
}

/// Twice, since the first look may have begun before this call.
fn wait_until_current(standby: &mut Process) {
    for _ in 0..2 {
        standby.pause_at("standby-current");
        standby.wait_at("standby-current");
        standby.resume("standby-current");
    }
}

/// Afterwards only a mirror that is current can give a row's `before`.
fn empty_the_topic(rig: &Rig) {
    let end = rig.records(PARCEL_TOPIC).last().unwrap().offset + 1;
    rig.kafka
        .delete_records_before(&rig.expand(PARCEL_TOPIC), end);
}

#[test]
fn it_takes_over_without_the_earlier_events_and_past_an_open_transaction() {
    let rig = Rig::new(PARCEL);
    let [mut leader, mut standby] = start_two(&rig);
    rig.execute("UPDATE parcel SET note = 'followed'; DELETE FROM parcel WHERE id > 1");
    leader.wait_for_fresh_cycle();
    wait_until_current(&mut standby);
    empty_the_topic(&rig);

    leader.pause_at("before-commit");
    rig.execute("UPDATE parcel SET note = 'in flight'");
    leader.wait_at("before-commit");
    wait_until_current(&mut standby);
    leader.kill();
    standby.wait_for_log("published");
    let events = rig.events();
    assert_eq!(events.len(), 1);
    assert_eq!(
        [&events[0].before()["note"], &events[0].after()["note"]],
        ["followed", "in flight"]
    );
}

#[test]
fn it_follows_a_new_key_and_erases_what_a_resync_has_replaced() {
    let rig = Rig::new(&PARCEL.replace("bigserial", "serial")).with("on_table_error = 'hold'");
    rig.execute("UPDATE parcel SET note = 'a secret'");
    let [mut leader, mut standby] = start_two(&rig);
    let has_secret = || {
        let contents = files_in(&rig.path("elsewhere"))
            .into_iter()
            .filter_map(|file| fs::read(file).ok());
        contents
            .into_iter()
            .any(|bytes| bytes.windows(8).any(|window| window == b"a secret"))
    };
    wait_until_current(&mut standby);
    assert!(has_secret());

    rig.execute(
        "ALTER TABLE parcel DROP note, ALTER id TYPE bigint; DELETE FROM parcel WHERE id = 3",
    );
    leader.wait_for_log("is held");
    rig.follow_advice(&leader.log());
    leader.wait_for_log("no longer lags");
    leader.wait_for_fresh_cycle();
    wait_until_current(&mut standby);
    assert!(!has_secret());

    assert!(!standby.stop().stderr.contains("WARN"));
    leader.stop();
    empty_the_topic(&rig);
    rig.execute("DELETE FROM parcel WHERE id = 1");
    rig.publishes(&["d parcel 1"]);
}

#[test]
fn a_leader_that_is_stopped_hands_over_and_a_lone_one_keeps_its_place() {
    // Longer than the test would wait.
    let rig = Rig::new(PARCEL).with("kafka.properties = { 'session.timeout.ms' = '290000' }");
    let [leader, mut standby] = start_two(&rig);

    leader.stop();
    rig.execute("UPDATE parcel SET note = 'handed over' WHERE id = 1");
    standby.wait_for_log("published");

    standby.stop();
    assert_eq!(rig.report(&["status"], 0)["replicas"], 1);
}
