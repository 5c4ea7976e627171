//! A commit reaches the log and the snapshots at different times, and in either order.

use super::promises::busy_shop;
use super::{Feed, catch_up, grant, start};
use crate::rig::shop::{self, Writers};
use crate::rig::{Case, Rig, matrix};

fn parcels(case: Case) -> Rig {
    let rig = case.parcels_and("");
    grant(&rig, "parcel");
    rig.with("table = [{ name = 'parcel', method = 'log' }]")
}

#[test]
fn a_row_that_is_visible_before_it_is_decoded_is_in_that_cycle() {
    let rig = parcels(Case::postgres());
    let mut process = start(&rig);
    process.pause_at("before-snapshot");
    process.wait_at("before-snapshot");
    process.pause_at("before-decoding");
    rig.execute("SET synchronous_commit = off; DELETE FROM parcel WHERE id = 1");
    process.advance("before-snapshot", "behind-snapshot");
    process.wait_at("before-decoding");
    process.resume("before-decoding");
    let mut feed = Feed::of(&rig);
    process.advance("behind-snapshot", "cycle-end");
    feed.expect_logged(&mut process, &["d parcel 1"]);
}

matrix!(a_key_that_is_decoded_before_it_is_visible_is_kept: postgres);
pub fn a_key_that_is_decoded_before_it_is_visible_is_kept(case: Case) {
    let rig = parcels(case).with("interval = '1h'");
    let mut process = start(&rig);
    let mut feed = Feed::of(&rig);
    // One is open when the snapshot is taken, and one begins later.
    let open = rig.begin("UPDATE parcel SET note = 'late' WHERE id = 2");
    process.pause_at("after-snapshot");
    rig.execute("UPDATE parcel SET note = 'early' WHERE id = 1");
    process.wait_at("after-snapshot");
    open.commit();
    rig.execute("DELETE FROM parcel WHERE id = 3");
    process.advance("after-snapshot", "cycle-end");
    feed.expect_logged(&mut process, &["u parcel 1"]);
    process.resume("cycle-end");
    feed.expect_logged(&mut process, &["u parcel 2", "d parcel 3"]);
}

#[test]
fn a_slot_that_is_dropped_under_writes_loses_and_repeats_nothing() {
    let rig = busy_shop(Case::postgres());
    let ours = "FROM pg_replication_slots WHERE database = current_database()";
    let mut process = start(&rig);
    let writers = Writers::start(&rig, 3, shop::seed());
    for point in ["after-snapshot", "after-log", "before-commit"] {
        process.pause_at(point);
        process.wait_at(point);
        rig.execute(&format!("SELECT pg_terminate_backend(active_pid) {ours}"));
        rig.wait_for(&format!("SELECT count(*) = 0 {ours}"));
        writers.wait_for_commits(5);
        process.advance(point, "cycle-end");
        process.advance("cycle-end", "after-log");
        process.resume("after-log");
    }
    writers.wait_for_commits(10);
    writers.stop();
    catch_up(&mut process);
    process.stop().says(&["the log cannot be read"]);
    rig.verify();
    rig.wait_for(&format!("SELECT count(*) = 0 {ours}"));
}
