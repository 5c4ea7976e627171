//! MariaDB under writers of every method, with the connector, its connections and `apply` killed at random.

mod replicas;
mod server;

use std::thread;
use std::time::{Duration, Instant};

use crate::fixtures::MIXED_SHOP;
use crate::log::await_log;
use crate::rig::{Database, Process, Rig, shop};
use crate::support::{report, setting};

#[test]
fn kills_of_every_kind_lose_nothing_and_repeat_nothing() {
    endure(
        |source| source.capture(&MIXED_SHOP, "auto"),
        |source, _| source.capture(&MIXED_SHOP, "0s"),
    );
}

/// No sweep comes round to cover a key that was lost, so the running connector must be right.
#[test]
fn kills_lose_nothing_with_the_log_alone() {
    let prepare = |source: &Rig| {
        source.execute("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {name}");
        let entry = |(name, _)| format!("{{ name = '{name}', method = 'log', sweep = 'never' }}");
        source.set_tables(&MIXED_SHOP.map(entry).join(", "));
    };
    endure(prepare, |source, connector| {
        await_log(connector);
        // A woken cycle may put off a sweep, which the next one makes.
        (0..2).for_each(|_| connector.wait_for_fresh_cycle());
        source.verify();
    });
}

/// `settle` is called when the writers have stopped, and before the connector does.
fn endure(prepare: fn(&Rig), settle: fn(&Rig, &mut Process)) {
    let seed = shop::seed();
    let mut rng = fastrand::Rng::with_seed(seed);
    let source =
        Rig::shop(Database::MySql).with("interval = '10ms'\nkafka.max_transaction_events = 200");
    prepare(&source);
    let target = Rig::empty_shop(Database::MySql);
    let apply = |options: &[&str]| {
        source
            .launch(&[&["apply", "--target", &target.owner_url()], options].concat())
            .spawn()
    };
    let source_users = "SELECT ID FROM information_schema.PROCESSLIST WHERE USER = '{name}'";

    let writers = shop::Writers::start(&source, 3, seed);
    let mut connector = source.start();
    let mut subscriber = apply(&[]);
    let end = Instant::now() + Duration::from_secs(setting("STRANDLINE_SOAK_SECONDS", 600) / 4);
    let mut faults = 0;
    while Instant::now() < end {
        connector.wait_for_fresh_cycle();
        assert!(subscriber.is_running(), "{}", subscriber.log());
        thread::sleep(Duration::from_millis(rng.u64(..500)));
        match rng.u8(..8) {
            0..2 => {
                connector.kill();
                if rng.bool() {
                    source.remove_state_dir();
                }
                connector = source.start();
            }
            2..4 => {
                subscriber.kill();
                subscriber = apply(&[]);
            }
            4 => source.execute("ALTER TABLE invoice FORCE"),
            // A connection may have ended by itself meanwhile.
            _ => source
                .column(source_users)
                .iter()
                .for_each(|id| drop(source.connect().try_rows(&format!("KILL {id}")))),
        }
        faults += 1;
    }
    let commits = writers.stop();
    // A process that has only just begun does not yet handle signals.
    connector.wait_for_fresh_cycle();
    settle(&source, &mut connector);
    connector.stop();
    subscriber.stop();

    source.run_once();
    let events = source.settles().len();
    apply(&["--once"]).finish().succeeds();
    source
        .command(&["verify", "--target", &target.owner_url()])
        .succeeds();
    report(&format!(
        "{faults} faults, {commits} transactions, {events} events"
    ));
}
