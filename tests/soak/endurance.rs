//! The soak: every method at once, under writers, while one thing after another is killed.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};
use std::{fs, thread};

use fastrand::Rng;

use crate::fixtures::{MIXED_SHOP, OUTBOX, OUTBOX_ENTRY, entries};
use crate::log::logical;
use crate::rig::shop::{self, Writers};
use crate::rig::{Process, Rig, Servers};
use crate::servers::{Broker, Postgres};
use crate::support::{publications, report, setting};

const SWEEP: &str = "2s";

/// Each write of an order is announced in its own transaction, so ids commit out of order and
/// leave gaps. `announced` is the record of what did commit.
const ANNOUNCE: &str = "
    CREATE TABLE announced (seq bigint PRIMARY KEY);
    CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE number bigint := nextval('outbox_seq_seq');
    BEGIN
        INSERT INTO outbox (seq, aggregateid, payload) VALUES (number, NEW.id, to_jsonb(number));
        INSERT INTO announced VALUES (number);
        RETURN NULL;
    END $$;
    CREATE TRIGGER announce AFTER INSERT OR UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION announce();";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    ConnectorKilled,
    /// A random instant mostly falls between cycles, so these aim at the steps of one.
    ConnectorKilledInACycle,
    BrokerKilled,
    DatabaseKilled,
    StateRemovedWhileStopped,
    StateRemovedWhileRunning,
    SlotDropped,
}

/// Shuffled and played to its end, again and again, so that a short run has every fault too.
const ROUND: [Fault; 9] = [
    Fault::ConnectorKilled,
    Fault::ConnectorKilledInACycle,
    Fault::ConnectorKilledInACycle,
    Fault::ConnectorKilledInACycle,
    Fault::BrokerKilled,
    Fault::DatabaseKilled,
    Fault::StateRemovedWhileStopped,
    Fault::StateRemovedWhileRunning,
    Fault::SlotDropped,
];

const STEPS: [&str; 5] = [
    "mid-read",
    "after-read",
    "before-commit",
    "after-commit",
    "before-acknowledge",
];

struct Soak {
    connector: Process,
    rig: Rig,
    postgres: Postgres,
    broker: Broker,
    rng: Rng,
}

#[test]
fn the_promises_hold_while_everything_is_killed() {
    let soak = endure(|rig| {
        rig.capture(&MIXED_SHOP, SWEEP);
        rig.execute(
            "ALTER ROLE {name} REPLICATION; CREATE PUBLICATION strandline FOR TABLE announced",
        );
        format!(
            "{}, {{ name = 'announced', method = 'log', sweep = 'never' }}",
            entries(&MIXED_SHOP, SWEEP)
        )
    });
    assert_eq!(
        soak.rig
            .value("SELECT count(*) FROM invoice WHERE NOT synced"),
        "0"
    );
}

/// No sweep comes round to cover a key that was lost.
#[test]
fn the_promises_hold_with_the_log_alone() {
    endure(|rig| {
        let tables = ["customer", "orders", "order_line", "invoice"];
        rig.execute(&format!(
            "ALTER ROLE {{name}} REPLICATION; CREATE PUBLICATION strandline FOR TABLE {}",
            tables.join(", ")
        ));
        tables
            .map(|it| format!("{{ name = '{it}', method = 'log', sweep = 'never' }}"))
            .join(", ")
    });
}

/// `prepare` returns the entries of the tables.
fn endure(prepare: fn(&Rig) -> String) -> Soak {
    let duration = Duration::from_secs(setting("STRANDLINE_SOAK_SECONDS", 600));
    let seed = shop::seed();
    let mut soak = Soak::start(seed, prepare);
    let writers = Writers::start(&soak.rig, 2, seed);

    let (began, mut faults, mut slowest) = (
        Instant::now(),
        BTreeMap::<Fault, u32>::new(),
        Duration::ZERO,
    );
    while began.elapsed() < duration {
        let mut round = ROUND;
        soak.rng.shuffle(&mut round);
        for fault in round {
            eprintln!("{:.1?}: {fault:?}", began.elapsed());
            soak.inflict(fault);
            *faults.entry(fault).or_default() += 1;
            // Now and then the next fault strikes while the connector recovers from this one.
            if soak.rng.u8(..4) > 0 {
                slowest = slowest.max(soak.time_to_publish());
            }
            thread::sleep(Duration::from_millis(soak.rng.u64(..2000)));
        }
    }
    let (writes, elapsed) = (writers.stop(), began.elapsed());

    let Soak { connector, rig, .. } = &mut soak;
    let swept_by = rig.value(&format!("SELECT now() + '{SWEEP}'"));
    rig.wait_for(&format!(
        "SELECT now() > '{swept_by}' AND NOT EXISTS (TABLE outbox)"
    ));
    // A woken cycle may put off a sweep, which the next one makes.
    (0..2).for_each(|_| connector.wait_for_fresh_cycle());
    let events = rig.verify();
    let announcements = assert_each_announcement_once_and_in_order(rig);

    let cycles = events.chunk_by(|a, b| a.cycle() == b.cycle()).count();
    report(&format!(
        "soak of {elapsed:.0?} with STRANDLINE_TEST_SEED={seed}: {writes} transactions written, \
         {cycles} cycles, {} change events, {announcements} outbox events; \
         at most {slowest:.1?} from the end of a fault to the next publication; {faults:?}",
        events.len()
    ));
    soak
}

impl Soak {
    fn start(seed: u64, prepare: fn(&Rig) -> String) -> Self {
        let (postgres, broker) = (logical(), Broker::killable());
        let servers = Servers {
            postgres: postgres.url(),
            ..broker.servers()
        };
        let rig = Rig::on(servers, &format!("{} {OUTBOX} {ANNOUNCE}", shop::SCHEMA));
        rig.set_tables(&format!("{}, {OUTBOX_ENTRY}", prepare(&rig)));
        // The backlog of an outage then takes several transactions.
        rig.configure("interval = '200ms'\nkafka.max_transaction_events = 100");
        let mut soak = Self {
            connector: run(&rig),
            rig,
            postgres,
            broker,
            rng: Rng::with_seed(seed),
        };
        soak.connector.wait_for_log("published");
        soak
    }

    fn inflict(&mut self, fault: Fault) {
        let step = self.rng.choice(STEPS).unwrap();
        match fault {
            Fault::ConnectorKilled => self.kill_connector(|_| ()),
            Fault::ConnectorKilledInACycle => {
                self.hold_at(step);
                self.kill_connector(|_| ());
            }
            Fault::BrokerKilled => {
                self.hold_at(step);
                self.connector.resume(step);
                self.broker.kill();
                self.broker.start();
            }
            Fault::DatabaseKilled => {
                self.hold_at(step);
                self.postgres.kill();
                self.connector.resume(step);
                self.postgres.start();
            }
            Fault::StateRemovedWhileStopped => self.kill_connector(remove_state),
            Fault::StateRemovedWhileRunning => remove_state(&self.rig),
            Fault::SlotDropped => {
                self.hold_at(step);
                self.rig
                    .execute("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots");
                self.connector.resume(step);
            }
        }
    }

    fn hold_at(&mut self, step: &str) {
        self.connector.pause_at(step);
        self.connector.wait_at(step);
    }

    /// The connector must not have ended by itself, whatever was done to it.
    fn kill_connector(&mut self, meanwhile: impl FnOnce(&Rig)) {
        self.connector.signal(libc::SIGKILL);
        crate::rig::wait_until("the connector is dead", || !self.connector.is_running());
        assert!(
            !self.connector.log().contains("panicked at"),
            "the connector panicked"
        );
        meanwhile(&self.rig);
        self.connector = run(&self.rig);
    }

    fn time_to_publish(&mut self) -> Duration {
        let (began, earlier) = (Instant::now(), publications(&self.connector));
        self.connector
            .wait_until("the connector publishes again", |connector| {
                publications(connector) > earlier
            });
        began.elapsed()
    }
}

/// A cycle that the log has woken is logged only at this level.
fn run(rig: &Rig) -> Process {
    rig.launch(&["run", "--log-level", "debug"]).spawn()
}

/// A running connector may be adding files, and one that was just killed may not have made any.
fn remove_state(rig: &Rig) {
    crate::rig::wait_until("the state directory is removed", || {
        fs::remove_dir_all(rig.state_dir()).is_ok() || !rig.state_dir().exists()
    });
}

/// Writers of one order wait for each other, so its announcements commit in the order of their numbers.
fn assert_each_announcement_once_and_in_order(rig: &Rig) -> usize {
    let (mut numbers, mut last_of_order) = (Vec::new(), HashMap::new());
    for record in rig.records("outbox.event.{name}") {
        let number: i64 = record.value.as_str().unwrap().parse().unwrap();
        let last = last_of_order.insert(record.raw_key, number);
        assert!(
            last < Some(number),
            "outbox event {number} follows {last:?}"
        );
        numbers.push(number);
    }
    numbers.sort_unstable();
    let committed = rig.column("SELECT seq FROM announced ORDER BY seq");
    let difference = numbers
        .iter()
        .zip(&committed)
        .find(|(sent, written)| sent.to_string() != **written);
    assert_eq!(
        (difference, numbers.len()),
        (None, committed.len()),
        "outbox events, and those that committed"
    );
    assert!(!numbers.is_empty(), "nothing was announced");
    numbers.len()
}
