//! A seeded simulation of the real plan, capture, diff, order, mirror and recovery code.
//!
//! Only the servers are models. Each seed makes a schema with references, methods and settings,
//! then mixes writes, long transactions, cycles, resyncs, failures at any call, crashes, lost and
//! stale state directories, compaction and rival instances, loads in slices, and tables that break
//! or are paused. A subscriber with foreign keys checks promises 1 to 5 after every cycle.
//!
//! `STRANDLINE_SEEDS=0..100000 cargo test --release --lib simulation` runs it for longer.

mod broker;
mod catalog;
mod database;
mod order;
mod schema;
mod source;
mod subscriber;
mod two_way;
mod writes;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use fastrand::Rng;

use crate::checkpoint::{Request, RequestRecord};
use crate::config::{Config, TableName};
use crate::cycle::Outcome;
use crate::cycle::context::{Context, Logged};
use crate::cycle::driver::connector::Connector;
use crate::error::{Kind, Result};
use crate::kafka::topics::Names;
use crate::mirror::StateDir;
use broker::{Broker, Client};
use database::Database;
use schema::Schema;
use subscriber::{Seen, Subscriber};

/// With fewer seeds than this, some kind of case may be missing by chance.
const ENOUGH_SEEDS: usize = 12;
const STEPS: usize = 40;
/// Steps without failures or rivals, of which the first may still find itself fenced, and the next
/// finish loads.
const LAST_STEPS: usize = 3;

/// All that lies outside the connector.
#[derive(Default)]
struct World {
    random: Rng,
    database: Database,
    /// A two-way connector's databases, in the place of that one.
    pair: Option<two_way::Pair>,
    broker: Broker,
    /// How many more calls succeed before one fails.
    fuse: Option<u32>,
    failures: u32,
    /// The labels of the tables that cannot be read.
    broken: BTreeSet<String>,
}

type Shared = Rc<RefCell<World>>;

impl World {
    fn shared(random: Rng, database: Database, pair: Option<two_way::Pair>) -> Shared {
        let world = Self {
            random,
            database,
            pair,
            ..Self::default()
        };
        Rc::new(RefCell::new(world))
    }

    /// Every call to a server comes by here. The application writes on meanwhile, and the call may
    /// fail.
    fn call(&mut self, kind: Kind) -> Result<()> {
        if self.random.u8(..) < 12 {
            match &mut self.pair {
                Some(pair) => pair.act(&mut self.random),
                None => self.database.act(&mut self.random),
            }
        }
        if self.fuse.take_if(|calls| *calls == 0).is_some() {
            self.failures += 1;
            return Err(kind.error("simulated failure"));
        }
        self.fuse = self.fuse.map(|calls| calls - 1);
        Ok(())
    }
}

fn configuration(random: &mut Rng, schema: &Schema) -> Arc<Config> {
    let limits = [
        "max_transaction_events = 2",
        "max_transaction_events = 7",
        "",
    ];
    let mut text = format!(
        "name = 'sim'\non_table_error = 'hold'\n[source]\nurl = 'postgres://sim'\nload_slice = '{}'\n[registry]\nurl = 'http://sim'\n\
         [kafka]\nbrokers = 'sim:1'\npartitions = {}\n{}\n\
         [[table]]\nname = 'outbox'\nmethod = 'outbox'\norder_by = 'id'\n",
        // A slice without time is one page.
        ["0s", "1h"][random.usize(..2)],
        random.u8(1..4),
        random.choice(limits).unwrap(),
    );
    let mut routed = Vec::new();
    for (index, table) in schema.tables.iter().enumerate() {
        let sweep = format!("sweep = '{}'", ["never", "never", "20s"][random.usize(..3)]);
        let settings = match table.method {
            "timestamp" => format!("modified = 'stamp'\nskew_margin = '0s'\n{sweep}"),
            "flag" => format!("flag = {{ column = 'flag', pending = 'N', done = 'Y' }}\n{sweep}"),
            "tracker" => sweep,
            _ => String::new(),
        };
        let method = table.method;
        text += &format!("[[table]]\nname = 't{index}'\nmethod = '{method}'\n{settings}\n");
        if table.is_filtered {
            text += "where = 'value <> 0'\n";
        }
        if table.route.is_some() {
            routed.push(format!("t{index}"));
        }
    }
    if !routed.is_empty() {
        text += &format!("[[stream]]\ntopic = 'sim.routed'\ntables = {routed:?}\npartitions = 3\n");
    } else if random.bool() {
        text += "[[stream]]\ntopic = 'sim.all'\ntables = ['t*']\n";
    }
    Arc::new(Config::parse(&text, Path::new("sim.toml")).unwrap())
}

fn context(world: &Shared, config: &Arc<Config>, state_dir: &Path) -> Context {
    Context {
        config: config.clone(),
        names: Names::of(&config.name),
        log: Box::new(Client::new(world)),
        registry: Box::new(Client::new(world)),
        state_dir: StateDir::lock(state_dir).unwrap(),
        observer: Arc::default(),
        woken: None,
        is_resident: false,
        logged: Logged::default(),
    }
}

fn start(world: &Shared, config: &Arc<Config>, state_dir: &Path) -> Connector {
    let source = Box::new(source::ModelSource(world.clone()));
    Connector::new(source, None, context(world, config, state_dir))
}

/// What a run went through, to show that the seeds reach what they are meant to.
#[derive(Debug, Default)]
struct Coverage {
    seen: Seen,
    failures: u32,
    fenced: u32,
    continued: u32,
}

fn simulate(seed: u64, coverage: &mut Coverage) {
    let mut random = Rng::with_seed(seed);
    let database = Database::random(&mut random);
    let config = configuration(&mut random, &database.schema);
    let mut subscriber = Subscriber::new(database.schema.clone(), take(&mut coverage.seen));
    let world = World::shared(random.fork(), database, None);
    let scratch = tempfile::tempdir().unwrap();
    let directory = |number: u32| -> PathBuf { scratch.path().join(number.to_string()) };
    let mut in_use = 0;
    let mut connector = start(&world, &config, &directory(0));

    // Only a rival can fence us, and only once.
    let mut may_be_fenced = false;

    for step in 0..STEPS + LAST_STEPS {
        let is_calm = step >= STEPS;
        disturb(
            &mut world.borrow_mut(),
            &mut random,
            &mut subscriber,
            is_calm,
        );
        if is_calm || random.bool() {
            connector.holds.release();
        }
        match random.u8(..16) {
            // A crash. Another directory is empty, or as stale as when it was last used.
            0..2 => {
                drop(connector);
                if !random.bool() {
                    in_use = random.u32(..3);
                }
                connector = start(&world, &config, &directory(in_use));
                may_be_fenced = false;
            }
            // A rival runs a cycle while we believe that we are the leader.
            2 if !is_calm => {
                let outcome = cycle(&world, &mut start(&world, &config, &directory(3)), false);
                subscriber.check(&world.borrow(), outcome.ok().as_ref());
                may_be_fenced = true;
            }
            _ => {}
        }
        let has_loads_left = subscriber.knows_of_a_load();
        let outcome = cycle(&world, &mut connector, may_be_fenced);
        let is_fenced = outcome.as_ref().is_err_and(|it| it.kind == Kind::Fenced);
        may_be_fenced &= !is_fenced;
        coverage.fenced += u32::from(is_fenced);
        coverage.continued += u32::from(subscriber.is_inside_a_cycle() && outcome.is_ok());
        subscriber.check(&world.borrow(), outcome.as_ref().ok());
        if is_calm && let Ok(mut outcome) = outcome {
            if has_loads_left || outcome.backlog {
                while outcome.backlog {
                    outcome = cycle(&world, &mut connector, false).unwrap();
                    subscriber.check(&world.borrow(), Some(&outcome));
                }
                continue;
            }
            for table in &outcome.audit.tables {
                assert!(
                    table.swept || table.method == "outbox",
                    "the last check covers all rows: {:?}",
                    outcome.audit
                );
            }
            assert_eq!(outcome.audit.lagging, [], "every table has been released");
            coverage.failures += world.borrow().failures;
            coverage.seen = subscriber.seen;
            return;
        }
    }
    panic!("no cycle succeeds, although nothing fails any more");
}

/// Writes, sets up a failure, compacts, asks for resyncs; breaks, mends, pauses and resumes tables.
fn disturb(world: &mut World, random: &mut Rng, subscriber: &mut Subscriber, is_calm: bool) {
    let broker = &mut world.broker;
    let name = |table: usize| format!("t{table}").parse::<TableName>().unwrap();
    (0..random.usize(..12)).for_each(|_| world.database.act(random));
    world.fuse = (random.u8(..3) == 0 && !is_calm).then(|| random.u32(..90));
    if random.u8(..15) == 0 {
        broker.compact();
    }
    if random.u8(..15) == 0 && !is_calm {
        let mut tables = Vec::from_iter(0..world.database.tables.len());
        tables.retain(|_| random.u8(..3) > 0);
        let requests: Vec<_> = tables.iter().map(|&it| Request::Resync(name(it))).collect();
        if let Some(key) = broker.request(RequestRecord::new(&requests)) {
            subscriber.expect_resync(key, &tables);
        }
    }
    // A restart has every table read in full, so that each run ends with a check of all rows.
    world.database.restarts += u32::from(is_calm);

    let tables: Vec<_> = (0..world.database.tables.len()).map(name).collect();
    let table = &tables[random.usize(..tables.len())];
    match random.u8(..16) {
        choice if choice < 3 || is_calm => {
            world.broken.clear();
            for table in &tables {
                broker.request(RequestRecord::resume(table));
            }
        }
        3 => _ = broker.request(RequestRecord::pause(table)),
        4 => _ = world.broken.insert(table.to_string()),
        _ => {}
    }
}

/// A cycle, which may fail only for a cause that the simulation has given it.
fn cycle(world: &Shared, connector: &mut Connector, may_be_fenced: bool) -> Result<Outcome> {
    let failures = world.borrow().failures;
    connector.cycle().inspect_err(|error| {
        let has_cause = match error.kind {
            Kind::Fenced => may_be_fenced,
            // A table's fault is put down to a change of the catalog, if there has been one.
            Kind::Conflict if error.message.contains("simulated fault of a table") => true,
            _ => world.borrow().failures > failures && error.message.contains("simulated"),
        };
        assert!(has_cause, "{error}");
    })
}

/// Returns whether the seeds were enough to meet every kind of case.
fn run_seeds(mut simulate: impl FnMut(u64)) -> bool {
    let seeds = std::env::var("STRANDLINE_SEEDS").unwrap_or(format!("0..{ENOUGH_SEEDS}"));
    let (first, end) = seeds
        .split_once("..")
        .expect("STRANDLINE_SEEDS is a range, such as 7..8");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let fails = |&seed: &u64| catch_unwind(AssertUnwindSafe(|| simulate(seed))).is_err();
    let failed: Vec<_> = seeds.clone().filter(fails).collect();
    assert!(
        failed.is_empty(),
        "the seeds {failed:?} failed; run seed 7 alone with STRANDLINE_SEEDS=7..8"
    );
    seeds.count() >= ENOUGH_SEEDS
}

/// Each reaches a case that one seed in some hundred does: a crash inside a ring, changes beside a
/// ring, details that wait for a load which a late sweep finishes, and a repeated header in a ring
/// with a respelt one.
#[test]
fn the_promises_hold_for_the_rare_seeds() {
    for seed in [
        50032, 50307, 50397, 50830, 50872, 51087, 51396, 51425, 52731,
    ] {
        simulate(seed, &mut Coverage::default());
    }
}

#[test]
fn the_promises_hold_for_every_seed() {
    let mut coverage = Coverage::default();
    let were_enough = run_seeds(|seed| simulate(seed, &mut coverage));
    println!("{coverage:?}");
    // Every field is a count, and none may be zero.
    let counts = format!("{coverage:?}");
    assert!(!were_enough || !counts.contains(": 0"), "{counts}");
}
