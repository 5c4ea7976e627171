//! Two replicas of one connector, under writers. They are slow because a lost member's session must expire.

use std::time::{Duration, Instant};

use crate::rig::shop::{self, Writers};
use crate::rig::{Process, Rig};
use crate::support::{publications, report};

/// The active replica and the one that stands by.
fn start_two(rig: &Rig) -> (Process, Process) {
    let mut active = rig.start();
    active.wait_for_log("published");
    rig.move_to_another_machine();
    let mut standby = rig.start();
    standby.wait_for_log("standing by");
    assert_eq!(publications(&standby), 0);
    (active, standby)
}

#[test]
fn the_standby_takes_over_from_a_killed_replica_within_30_seconds() {
    let rig = Rig::mixed_shop("0s");
    let writers = Writers::start(&rig, 2, shop::seed());
    let (mut active, mut standby) = start_two(&rig);
    active.pause_at("before-commit");
    active.wait_at("before-commit");
    active.kill();
    let killed = Instant::now();
    standby.wait_for_log("published");
    let takeover = killed.elapsed();
    assert!(takeover < Duration::from_secs(30), "it took {takeover:?}");

    writers.stop();
    standby.wait_for_fresh_cycle();
    rig.verify();
    report(&format!(
        "the standby published {takeover:.1?} after the active replica was killed"
    ));
}

#[test]
fn a_replica_that_was_paused_publishes_nothing_stale() {
    for step in ["after-read", "before-commit"] {
        let rig = Rig::mixed_shop("0s");
        let writers = Writers::start(&rig, 2, shop::seed());
        let (mut paused, mut successor) = start_two(&rig);
        paused.pause_at("before-snapshot");
        paused.wait_at("before-snapshot");
        writers.wait_for_commits(20);
        paused.advance("before-snapshot", step);
        paused.signal(libc::SIGSTOP);
        successor.wait_for_log("published");

        let earlier = publications(&paused);
        paused.signal(libc::SIGCONT);
        paused.resume(step);
        paused.wait_for_log("standing by");
        writers.stop();
        successor.wait_for_fresh_cycle();
        assert_eq!(publications(&paused), earlier, "{}", paused.log());
        rig.verify();
    }
}
