//! A seeded simulation of the real plan, capture, diff, order, mirror and recovery code.
//!
//! Only the servers are models. Each seed makes a schema with references, methods and settings, then mixes
//! writes, long transactions, cycles, failures at any call, crashes, lost and stale state directories,
//! compaction and rival instances. A subscriber with foreign keys checks promises 1 to 5 after every cycle.
//!
//! `STRANDLINE_SEEDS=0..100000 cargo test --release --lib simulation` runs it for longer.

mod broker;
mod database;
mod source;
mod subscriber;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use fastrand::Rng;

use super::{Connector, Context};
use crate::config::Config;
use crate::error::{Kind, Result};
use crate::kafka::topics::Names;
use crate::mirror::StateDir;
use broker::{Broker, Client};
use database::Database;
use subscriber::Subscriber;

const STEPS: usize = 40;

/// All that lies outside the connector.
struct World {
    random: Rng,
    database: Database,
    broker: Broker,
    /// How many more calls succeed before one fails.
    fuse: Option<u32>,
    failures: u32,
}

type Shared = Rc<RefCell<World>>;

impl World {
    /// Every call to a server comes by here. The application writes on meanwhile, and the call may fail.
    fn call(&mut self, kind: Kind) -> Result<()> {
        if self.random.u8(..) < 12 {
            self.database.act(&mut self.random);
        }
        if self.fuse.take_if(|calls| *calls == 0).is_some() {
            self.failures += 1;
            return Err(kind.error("simulated failure"));
        }
        self.fuse = self.fuse.map(|calls| calls - 1);
        Ok(())
    }
}

fn configuration(random: &mut Rng, database: &Database) -> Arc<Config> {
    let mut text = format!(
        "name = 'sim'\n[source]\nurl = 'postgres://sim'\n[registry]\nurl = 'http://sim'\n\
         [kafka]\nbrokers = 'sim:1'\npartitions = {}\nmax_transaction_events = {}\n\
         [[table]]\nname = 'outbox'\nmethod = 'outbox'\norder_by = 'id'\n",
        random.u8(1..4),
        [2, 7, 1000][random.usize(..3)],
    );
    for (index, table) in database.tables.iter().enumerate() {
        let sweep = format!("sweep = '{}'", ["never", "never", "20s"][random.usize(..3)]);
        let settings = match table.method {
            "timestamp" => format!("modified = 'stamp'\nskew_margin = '0s'\n{sweep}"),
            "flag" => format!("flag = {{ column = 'flag', pending = 'N', done = 'Y' }}\n{sweep}"),
            "tracker" => sweep,
            _ => String::new(),
        };
        text += &format!("[[table]]\nname = 't{index}'\nmethod = '{}'\n{settings}\n", table.method);
    }
    if random.bool() {
        text += "[[stream]]\ntopic = 'sim.all'\ntables = ['t*']\n";
    }
    Arc::new(Config::parse(&text, Path::new("sim.toml")).unwrap())
}

fn start(world: &Shared, config: &Arc<Config>, state_dir: &Path) -> Connector {
    let context = Context {
        config: config.clone(),
        names: Names::of(&config.name),
        log: Box::new(Client::new(world)),
        registry: Box::new(Client::new(world)),
        state_dir: StateDir::lock(state_dir).unwrap(),
        observer: Arc::default(),
    };
    Connector::new(Box::new(source::Session::new(world, config)), context)
}

/// What a run went through, to show that the seeds reach what they are meant to.
#[derive(Debug, Default)]
struct Coverage {
    events: u64,
    failures: u32,
    fenced: u32,
    continued: u32,
}

fn simulate(seed: u64, coverage: &mut Coverage) {
    let mut random = Rng::with_seed(seed);
    let database = Database::random(&mut random);
    let config = configuration(&mut random, &database);
    let mut subscriber = Subscriber::new(&database);
    let world = Rc::new(RefCell::new(World {
        random: random.fork(),
        database,
        broker: Broker::default(),
        fuse: None,
        failures: 0,
    }));
    let scratch = tempfile::tempdir().unwrap();
    let directory = |number: u32| -> PathBuf { scratch.path().join(number.to_string()) };
    let (mut in_use, mut connector) = (0, start(&world, &config, &directory(0)));

    for step in 0..STEPS {
        let is_last = step == STEPS - 1;
        {
            let World { database, broker, fuse, .. } = &mut *world.borrow_mut();
            (0..random.usize(..12)).for_each(|_| database.act(&mut random));
            *fuse = (random.u8(..3) == 0 && !is_last).then(|| random.u32(..90));
            if random.u8(..15) == 0 {
                broker.compact();
            }
        }
        match random.u8(..16) {
            // A crash. Another directory is empty, or as stale as when it was last used.
            0..2 => {
                drop(connector);
                in_use = if random.bool() { in_use } else { random.u32(..3) };
                connector = start(&world, &config, &directory(in_use));
            }
            // A rival runs a cycle while we believe that we are the owner.
            2 if !is_last => {
                let outcome = start(&world, &config, &directory(3)).cycle();
                subscriber.check(&world.borrow(), outcome.ok().as_ref());
            }
            _ => {}
        }
        // The last step goes on until a cycle succeeds, so that every run ends with a full check.
        for _ in 0..if is_last { 3 } else { 1 } {
            let outcome = connector.cycle();
            if let Err(error) = &outcome {
                assert!(error.message.contains("simulated") || error.kind == Kind::Fenced, "{error}");
                coverage.fenced += u32::from(error.kind == Kind::Fenced);
            }
            coverage.continued += u32::from(subscriber.is_inside_a_cycle() && outcome.is_ok());
            subscriber.check(&world.borrow(), outcome.ok().as_ref());
        }
    }
    assert!(!subscriber.is_inside_a_cycle(), "the last cycle has ended");
    coverage.events += subscriber.events;
    coverage.failures += world.borrow().failures;
}

#[test]
fn the_promises_hold_for_every_seed() {
    let seeds = std::env::var("STRANDLINE_SEEDS").unwrap_or("0..40".to_owned());
    let (first, end) = seeds.split_once("..").expect("STRANDLINE_SEEDS is a range, such as 7..8");
    let mut coverage = Coverage::default();
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    for seed in seeds.clone() {
        let run = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| simulate(seed, &mut coverage)));
        assert!(run.is_ok(), "seed {seed} failed; run it alone with STRANDLINE_SEEDS={seed}..{}", seed + 1);
    }
    println!("{coverage:?}");
    let Coverage { events, failures, fenced, continued } = coverage;
    assert!(seeds.count() < 20 || (events > 0 && failures > 0 && fenced > 0 && continued > 0), "{coverage:?}");
}
