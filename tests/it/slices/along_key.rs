//! Slices of MySQL and MariaDB, which go along the key. At "0s", each reads a hundred rows.

use std::collections::HashMap;

use super::{SLICED, after_cycles, cycles, lags, rows_read, run_to_the_end};
use crate::rig::{Event, Rig, shop};

const NUMBERS: &str = "(WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 450) SELECT n FROM s) s";

/// 450 headers with a unique code, and 450 details whose key the server orders unlike the mirror.
fn crates() -> Rig {
    let rig = Rig::mysql(&format!(
        "CREATE TABLE crate (id int PRIMARY KEY, code varchar(20) UNIQUE);
         CREATE TABLE item (
             shelf varchar(9), id int, crate_id int, PRIMARY KEY (shelf, id),
             FOREIGN KEY (crate_id) REFERENCES crate (id) ON DELETE CASCADE);
         INSERT INTO crate SELECT n, concat('code ', n) FROM {NUMBERS};
         INSERT INTO item SELECT elt(1 + n % 3, 'a', 'B', 'é''s'), n, 451 - n FROM {NUMBERS}"
    ));
    rig.with(SLICED)
}

#[track_caller]
fn assert_no_code_is_held_twice(events: &[Event]) {
    let mut holders = HashMap::new();
    for event in events.iter().filter(|event| event.table == "public.crate") {
        holders.retain(|_, holder| *holder != &event.record.key);
        if let Some(code) = event.after()["code"].as_str() {
            assert_eq!(
                holders.insert(code.to_lowercase(), &event.record.key),
                None,
                "{}",
                event.summary()
            );
        }
    }
}

#[test]
fn it_resumes_where_it_stood_through_a_crash_and_a_migration() {
    let rig = crates().with("table = [{ name = 'item' }]");
    let process = after_cycles(&rig, 2);
    rig.execute("SET lock_wait_timeout = 1; LOCK TABLES item WRITE; UNLOCK TABLES");
    process.kill();
    assert_eq!(rig.history().len(), 200);
    rig.remove_state_dir();
    rig.execute("ALTER TABLE item ADD note text");

    let audits = run_to_the_end(&rig);
    let item = rig.expand("{name}db.item");
    assert_eq!(lags(&audits[0]), [format!("{item} loading")]);
    let (closing, slices) = audits.split_last().unwrap();
    assert_eq!(
        (rows_read(slices, &item), closing["events"].as_i64()),
        (250, Some(0))
    );
    let events = rig.verify();
    assert_eq!((events.len(), cycles(&events)), (450, 5));
}

#[test]
fn a_resync_repeats_each_row_once() {
    let rig = crates()
        .with("source.load_slice = '5m'")
        .loaded()
        .with(SLICED);
    rig.command(&["resync", "crate", "item"]).succeeds();
    run_to_the_end(&rig);
    let events = rig.verify();
    assert_eq!((events.len(), cycles(&events)), (1800, 11));
}

#[test]
fn references_and_unique_values_hold_under_random_writes_and_crashes() {
    let mut random = fastrand::Rng::with_seed(shop::seed());
    let rig = crates().with("kafka.max_transaction_events = 60");
    let mut last_id = 450;
    let mut write = |random: &mut fastrand::Rng| {
        last_id += 1;
        let [low, high, any] = [random.u32(1..100), random.u32(300..450), random.u32(1..450)];
        rig.execute(&format!(
            "SET @code = (SELECT upper(code) FROM crate WHERE id = {low});
             UPDATE crate SET code = 'free {last_id}' WHERE id = {low};
             UPDATE crate SET code = @code WHERE id = {high};
             SET @code = (SELECT code FROM crate WHERE id = {any});
             DELETE FROM crate WHERE id = {any};
             INSERT INTO crate VALUES ({last_id}, @code);
             INSERT INTO item VALUES ('a', -{last_id}, {last_id}), ('z', {last_id}, {last_id});
             UPDATE item SET crate_id = {last_id} WHERE id = {low}"
        ));
    };
    for _ in 0..6 {
        after_cycles(&rig, 1).kill();
        write(&mut random);
        rig.crash_at(
            [
                "after-read",
                "before-commit",
                "after-commit",
                "after-commit",
            ][random.usize(..4)],
        );
        write(&mut random);
    }
    run_to_the_end(&rig);
    let events = rig.verify();
    assert_no_code_is_held_twice(&events);
    let loaded = Vec::from_iter(events.into_iter().filter(|event| event.op == 'r'));
    assert!(cycles(&loaded) > 2);
}

#[test]
fn after_giving_way_the_slices_are_shorter() {
    let rig = crates().with("source.load_slice = '5m'\ntable = [{ name = 'crate' }]");
    for step in 0..5 {
        rig.execute(&format!(
            "INSERT INTO crate (id) SELECT id + {} FROM crate",
            450 << step
        ));
    }
    let mut process = rig.run_once_until("mid-read");
    rig.execute("SET lock_wait_timeout = 20; ALTER TABLE crate COMMENT 'x'");
    process.advance("mid-read", "after-snapshot");
    process.advance("after-snapshot", "mid-read");
    // Longer than the read that gave way has lasted, and far shorter than `load_slice`.
    rig.execute("DO sleep(2)");
    let audits = process.finish_from("mid-read").succeeds().json_lines();
    assert_eq!(lags(&audits[0]), [rig.expand("{name}db.crate loading")]);
    assert_eq!(rig.verify().len(), 450 << 5);
}
