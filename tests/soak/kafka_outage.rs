//! While Kafka is down, nothing is acknowledged to the source and nothing is held in it.

use std::thread;
use std::time::{Duration, Instant};

use crate::fixtures::{MIXED_SHOP, OUTBOX, OUTBOX_ENTRY, entries};
use crate::rig::{Rig, shop};
use crate::servers::Broker;
use crate::support::{CHANGE_EACH_TABLE, loaded_shop, report};

const TIMEOUT: Duration = Duration::from_secs(4);

/// Pending flags, the tracker's notes and the outbox's rows.
fn unacknowledged(rig: &Rig) -> Vec<String> {
    [
        "invoice WHERE NOT synced",
        "strandline.{name}_tracker",
        "outbox",
    ]
    .map(|rows| rig.value(&format!("SELECT count(*) FROM {rows}")))
    .to_vec()
}

#[test]
fn nothing_is_acknowledged_while_the_broker_is_stopped() {
    let mut broker = Broker::killable();
    let rig = loaded_shop(broker.servers());
    rig.execute(OUTBOX);
    rig.set_tables(&format!(
        "{}, {OUTBOX_ENTRY}",
        entries(&MIXED_SHOP, "never")
    ));

    for (step, round) in ["after-read", "before-commit"].into_iter().zip(1..) {
        rig.execute(&format!(
            "{CHANGE_EACH_TABLE} INSERT INTO outbox (payload) VALUES ('1')"
        ));
        let before = unacknowledged(&rig);
        assert!(!before.contains(&"0".into()), "{before:?}");
        let mut cycle = rig
            .launch(&["run", "--once", "--timeout", "10s"])
            .pause_at(step)
            .spawn();
        cycle.wait_at(step);
        broker.kill();
        cycle
            .finish_from(step)
            .fails(1, &["Kafka", &broker.address]);
        assert_eq!(unacknowledged(&rig), before, "stopped at {step}");

        broker.start();
        assert_eq!(rig.run_once().events(), 5);
        assert_eq!(unacknowledged(&rig), ["0"; 3]);
        assert_eq!(rig.verify().len(), shop::ROWS as usize + 4 * round);
        assert_eq!(rig.records("outbox.event.{name}").len(), round);
    }
}

#[test]
fn nothing_is_held_while_the_broker_is_stopped() {
    let mut broker = Broker::killable();
    let rig = loaded_shop(broker.servers());
    let run = || rig.launch(&["run", "--timeout", &format!("{TIMEOUT:?}")]);

    rig.execute(CHANGE_EACH_TABLE);
    let mut connector = run().pause_at("mid-read").spawn();
    connector.wait_at("mid-read");
    broker.kill();
    connector.advance("mid-read", "after-read");
    connector.resume("after-read");
    assert_leaves_the_database_alone(&rig);
    connector.stop().says(&["Kafka", "retrying"]);

    // One that starts during the outage takes another path.
    let mut connector = run().spawn();
    assert_leaves_the_database_alone(&rig);
    connector.wait_for_log("retrying");
    broker.start();
    connector.wait_for_log("published");
    connector.stop();
    assert_eq!(rig.verify().len(), shop::ROWS as usize + 4);
}

/// With so long a timeout, a request that waited for the stopped broker would outlast the test's patience.
#[test]
fn cycles_go_on_while_one_broker_of_three_is_restarted() {
    let mut cluster = Broker::three();
    let rig = loaded_shop(cluster.servers()).with("interval = '1ms'");
    let writers = shop::Writers::start(&rig, 1, shop::seed());
    let mut connector = rig.launch(&["run", "--timeout", "5m"]).spawn();
    for node in (0..3).cycle().take(6) {
        connector.wait_for_fresh_cycle();
        cluster.restart(node, || {
            let stopped = Instant::now();
            connector.wait_for_fresh_cycle();
            report(&format!(
                "two cycles ended {:.1?} after broker {node} had stopped",
                stopped.elapsed()
            ));
        });
    }
    writers.stop();
    connector.stop();
    rig.capture(&MIXED_SHOP, "0s");
    rig.run_once();
    rig.settles();
}

/// Watches several attempts. Each may look at the catalog; what it held while waiting for Kafka would get as old as the timeout.
fn assert_leaves_the_database_alone(rig: &Rig) {
    let began = Instant::now();
    while began.elapsed() < 3 * TIMEOUT {
        let held = rig.column(&format!(
            "SELECT query FROM pg_stat_activity
             WHERE usename = '{{name}}' AND xact_start < now() - interval '{TIMEOUT:?}' * 0.75"
        ));
        assert!(held.is_empty(), "still open: {held:?}");
        for (table, _) in MIXED_SHOP {
            rig.execute(&format!(
                "BEGIN; SET LOCAL lock_timeout = '1s'; ALTER TABLE {table} ADD probe int; ROLLBACK"
            ));
        }
        thread::sleep(Duration::from_millis(100));
    }
}
