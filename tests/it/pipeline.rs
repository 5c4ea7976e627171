//! A large first load is sent while it is read, and nothing of it shows before the read has been validated.

use crate::rig::relay::{Line, Relay};
use crate::rig::{Process, Rig, wait_until};

const TOPIC: &str = "{name}.public.crate";

/// 10 MB of headers in this order, behind a small header of their own. The view is read after them.
fn crates(order: &str) -> Rig {
    Rig::new(&format!(
        "CREATE TABLE depot (id int PRIMARY KEY);
         CREATE TABLE crate (id int NOT NULL, depot_id int REFERENCES depot, padding text);
         CREATE TABLE item (id int PRIMARY KEY, crate_id int);
         INSERT INTO depot VALUES (1), (2);
         INSERT INTO crate SELECT n, 1 + n % 2, repeat('.', 1900) FROM generate_series(1, 5000) n ORDER BY {order};
         ALTER TABLE crate ADD PRIMARY KEY (id);
         ALTER TABLE item ADD FOREIGN KEY (crate_id) REFERENCES crate;
         INSERT INTO item VALUES (1, 5000);"
    ))
}

/// Waits in the read of `item`, which comes last.
fn read_to_the_details(rig: &Rig) -> Process {
    let mut process = rig.run_once_until("mid-read");
    for _ in ["crate", "item"] {
        process.advance("mid-read", "after-table");
        process.advance("after-table", "mid-read");
    }
    process
}

#[test]
fn rows_reach_the_broker_during_the_read_and_show_only_after_it() {
    for order in ["n", "md5(n::text)"] {
        let rig = crates(order);
        let process = read_to_the_details(&rig);
        wait_until("rows reach the broker", || {
            rig.kafka.end(&rig.expand(TOPIC)) > 0
        });
        assert!(rig.visible_events().is_empty());
        process.finish_from("mid-read").succeeds();
        assert_eq!(rig.verify().len(), 5003);
        // The mirror was built from the same rows.
        rig.execute("DELETE FROM crate WHERE id = 7; UPDATE crate SET depot_id = 1 WHERE id = 9");
        rig.publishes(&["d crate 7", "u crate 9"]);
    }
}

#[test]
fn a_read_that_fails_afterwards_publishes_nothing_and_is_not_sent_ahead_again() {
    let rig = crates("n").with_tables(
        "{ name = 'depot' }, { name = 'crate' }, { name = 'item', key = ['crate_id'] }",
    );
    rig.execute("INSERT INTO item VALUES (2, 5000)");
    rig.run_fails(1, &["public.item", "two rows have the key"]);
    let aborted = rig.kafka.end(&rig.expand(TOPIC));
    assert!(aborted > 0 && rig.visible_events().is_empty());
    rig.run_fails(1, &["two rows have the key"]);
    assert!(
        rig.kafka.end(&rig.expand(TOPIC)) <= aborted + 1,
        "only the marker of the abort may follow"
    );

    rig.execute("DELETE FROM item WHERE id = 2");
    rig.run_once();
    assert_eq!(rig.verify().len(), 5003);
}

#[test]
fn a_duplicate_key_among_rows_that_were_sent_is_found() {
    let rig = crates("n").with_tables("{ name = 'crate', key = ['id'] }");
    rig.execute(
        "ALTER TABLE crate DROP CONSTRAINT crate_pkey CASCADE; INSERT INTO crate VALUES (17)",
    );
    rig.run_fails(1, &["public.crate", "two rows have the key", ":17}"]);
    assert!(rig.visible_events().is_empty());
}

#[test]
fn a_silent_broker_does_not_hold_the_snapshot() {
    let rig = crates("n");
    let relay = Relay::to_kafka(&rig.servers.kafka);
    rig.configure(&format!("kafka.brokers = '{}'", relay.address));
    let mut process = rig.run_once_until("mid-read");
    relay.set(Line::Silent);
    process.advance("mid-read", "after-read");
    rig.assert_holds_nothing();
    relay.set(Line::Open);
    process.finish_from("after-read").succeeds();
    assert_eq!(rig.verify().len(), 5003);
}

#[test]
fn a_small_table_can_be_altered_while_a_large_one_is_read() {
    let rig = crates("n");
    let mut process = rig.run_once_until("mid-read");
    process.advance("mid-read", "after-table");
    process.advance("after-table", "mid-read");
    rig.execute("SET lock_timeout = '5s'; ALTER TABLE depot ADD note text");
    process.finish_from("mid-read").succeeds();
    rig.settles();
}
