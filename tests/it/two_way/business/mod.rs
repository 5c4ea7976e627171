//! Two generated applications take random traffic, with kills, staged migrations and accidents. An
//! oracle then checks their business. `STRANDLINE_BUSINESSES=7..8` runs one seed.

mod operator;
mod oracle;
mod schema;
mod traffic;

use std::sync::Mutex;
use std::thread;

use fastrand::Rng;

use super::Pair;
use crate::rig::Rig;
use operator::{Manner, Operator};
use traffic::Users;

const WORKERS: usize = 2;
const KILL_POINTS: [&str; 5] = [
    "after-read",
    "before-delivery",
    "after-delivery",
    "before-commit",
    "after-commit",
];

#[test]
fn on_postgres_no_seed_spoils_the_business() {
    run_seeds(Rig::postgres);
}

#[test]
fn on_mysql_no_seed_spoils_the_business() {
    run_seeds(Rig::mysql);
}

fn run_seeds(rig: fn(&str) -> Rig) {
    let seeds = Mutex::new(crate::rig::seeds("STRANDLINE_BUSINESSES", 2));
    let next = || seeds.lock().unwrap().next();
    let failed = Mutex::new(Vec::new());
    thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let named = thread::Builder::new().name(format!("seed {seed}"));
                    let run = named.spawn(move || run_seed(rig, seed)).unwrap();
                    let has_passed = run.join().is_ok();
                    println!(
                        "seed {seed}: {}",
                        if has_passed { "passed" } else { "failed" }
                    );
                    failed.lock().unwrap().extend((!has_passed).then_some(seed));
                }
            });
        }
    });
    assert_eq!(
        failed.into_inner().unwrap(),
        [0; 0],
        "the seeds that failed"
    );
}

fn run_seed(rig: fn(&str) -> Rig, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let (pair, design) = schema::create(rig, &mut rng);
    let mut users = Users::new(&pair, design, rng.fork());
    // A process for each cycle costs twice as much.
    let manner = match seed % 5 {
        0 => Manner::Scheduler,
        _ => Manner::Service,
    };
    let mut operator = Operator::prepare(&pair, manner);
    let mut episodes = [race, race, kill, kill, migrate, truncate, reload];
    rng.shuffle(&mut episodes);
    for episode in episodes {
        episode(&pair, &mut operator, &mut users, &mut rng);
    }
    operator.settle();
    oracle::check(&pair, &users.history);
    pair.source.command(&["verify"]).succeeds();
}

/// Tells what a seed does, for the one who has to follow a failure.
fn diary(entry: impl std::fmt::Display) {
    eprintln!("[{}] {entry}", thread::current().name().unwrap());
}

fn side(pair: &Pair, number: usize) -> &Rig {
    [&pair.source, &pair.peer][number]
}

/// The users go on between a side's read and its delivery.
fn race(_: &Pair, operator: &mut Operator, users: &mut Users, rng: &mut Rng) {
    users.act_on_both(16);
    let point = ["after-read", "after-peer-read"][rng.usize(..2)];
    let begun = operator.begin_until(point);
    users.act_on_both(8);
    operator.finish_from(begun, point);
}

fn kill(pair: &Pair, operator: &mut Operator, users: &mut Users, rng: &mut Rng) {
    users.act_on_both(16);
    let (point, earliest) = [("after-read", 0), ("after-peer-read", 1)][rng.usize(..2)];
    let begun = operator.begin_until(point);
    let last_point = KILL_POINTS[rng.usize(earliest..KILL_POINTS.len())];
    diary(format!("a kill at {last_point}"));
    begun.process.kill_at(last_point);
    operator.finish_from(begun, point);
    operator.kill_service();
    if rng.u8(..4) == 0 {
        pair.source.remove_state_dir();
    }
}

/// A column is added, or renamed, on one side and later on the other. Both write in between.
fn migrate(pair: &Pair, operator: &mut Operator, users: &mut Users, rng: &mut Rng) {
    let early = rng.usize(..2);
    let [first, second] = [side(pair, early), side(pair, 1 - early)];
    let is_rename = rng.bool();
    let change = if is_rename {
        "RENAME COLUMN label TO title"
    } else {
        "ADD title int"
    };
    first.execute(&format!("ALTER TABLE rate {change}"));
    first.execute("UPDATE rate SET title = 1 WHERE code = 'r1'");
    second.execute("UPDATE rate SET label = 2 WHERE code = 'r2'");
    users.act_on_both(8);
    operator.run_once();
    second.execute(&format!("ALTER TABLE rate {change}"));
    operator.settle();
    let label = if is_rename { "title" } else { "label" };
    for side in [first, second] {
        assert_eq!(side.column("SELECT code FROM rate WHERE title = 1"), ["r1"]);
        assert_eq!(
            side.column(&format!("SELECT code FROM rate WHERE {label} = 2")),
            ["r2"]
        );
    }
}

fn truncate(pair: &Pair, operator: &mut Operator, users: &mut Users, rng: &mut Rng) {
    let damaged = rng.usize(..2);
    operator.settle();
    let invoices: u32 = pair
        .source
        .value("SELECT count(*) FROM invoice")
        .parse()
        .unwrap();
    let table = if invoices >= 3 { "invoice" } else { "rate" };
    diary(format!("side {damaged}: TRUNCATE {table}"));
    side(pair, damaged).execute(&format!("TRUNCATE {table}"));
    (0..6).for_each(|_| users.act(1 - damaged));
    operator.repair(table, damaged);
}

fn reload(pair: &Pair, operator: &mut Operator, users: &mut Users, rng: &mut Rng) {
    let damaged = rng.usize(..2);
    side(pair, damaged).execute("CREATE TABLE dump AS SELECT * FROM rate");
    for code in 0..rng.usize(3..traffic::RATES) {
        users.edit_rate(rng.usize(..2), code);
    }
    operator.settle();
    let emptying = ["TRUNCATE rate", "DELETE FROM rate"][rng.usize(..2)];
    diary(format!("side {damaged}: {emptying}, and a reload"));
    side(pair, damaged).execute(&format!("{emptying}; INSERT INTO rate SELECT * FROM dump"));
    operator.repair("rate", damaged);
}
