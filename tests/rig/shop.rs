//! A small shop with headers, details and a self-reference, and seeded writers that keep it busy.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;

use super::database::Login;
use super::{Rig, wait_until};

/// The tables `customer`, `orders`, `order_line` and `invoice`, with [`ROWS`] rows in all.
pub const SCHEMA: &str = include_str!("shop.sql");
pub(super) const MYSQL_SCHEMA: &str = include_str!("shop-mysql.sql");
pub const ROWS: i64 = 100;

/// The seed in `STRANDLINE_TEST_SEED`, or a new one. A failing test shows it.
pub fn seed() -> u64 {
    let given = std::env::var("STRANDLINE_TEST_SEED");
    let seed = given.map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
    eprintln!("STRANDLINE_TEST_SEED={seed}");
    seed
}

/// Connections that change the shop until they are stopped, and outlast a restart of the server.
pub struct Writers {
    progress: Arc<Progress>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Progress {
    stopped: AtomicBool,
    commits: AtomicU64,
}

impl Writers {
    pub fn start(rig: &Rig, count: usize, seed: u64) -> Self {
        let progress = Arc::<Progress>::default();
        let mut seeds = Rng::with_seed(seed);
        let spawn = |_| {
            let (login, rng, progress) = (rig.login(), seeds.fork(), progress.clone());
            thread::spawn(move || write(&login, rng, &progress))
        };
        let threads = (0..count).map(spawn).collect();
        Self { progress, threads }
    }

    pub fn commits(&self) -> u64 {
        self.progress.commits.load(Relaxed)
    }

    /// Returns when `count` more transactions have committed.
    pub fn wait_for_commits(&self, count: u64) {
        let target = self.commits() + count;
        wait_until("the writers make progress", || self.commits() >= target);
    }

    /// Ends the writers, and gives the number of transactions that they committed.
    pub fn stop(mut self) -> u64 {
        self.progress.stopped.store(true, Relaxed);
        for thread in self.threads.drain(..) {
            thread.join().unwrap();
        }
        assert!(self.commits() > 0, "the writers wrote nothing");
        self.commits()
    }
}

impl Drop for Writers {
    fn drop(&mut self) {
        self.progress.stopped.store(true, Relaxed);
    }
}

fn write(login: &Login, mut rng: Rng, progress: &Progress) {
    let mut connection = None;
    while !progress.stopped.load(Relaxed) {
        thread::sleep(Duration::from_millis(rng.u64(2..12)));
        let Some(client) = &mut connection else {
            connection = login.connect();
            continue;
        };
        // One query string is one transaction. The pause lets commits overtake each other.
        let (first, second) = (change(&mut rng), change(&mut rng));
        let pause = if rng.u8(..10) == 0 { 0.05 } else { 0.0 };
        match client.try_rows(&format!("{first}; SELECT pg_sleep({pause}); {second}")) {
            Ok(_) => drop(progress.commits.fetch_add(1, Relaxed)),
            Err(error) => match error.state.get(..2) {
                // Writers collide over constraints and locks, as applications do.
                Some("23" | "40") => {}
                Some("42") => panic!("a writer's SQL is wrong: {error:?}"),
                _ => connection = None,
            },
        }
    }
}

/// One statement. Ids come from small ranges, so keys are deleted and used again.
fn change(rng: &mut Rng) -> String {
    let (customer, referrer) = (rng.u32(1..40), rng.u32(1..40));
    let (order, other_order) = (rng.u32(1..120), rng.u32(1..120));
    let (line, invoice, number) = (rng.u32(1..400), rng.u32(1..60), rng.u32(..10_000));
    // A referrer always has the higher id, so references never form a ring.
    let referrer =
        format!("(SELECT max(id) FROM (SELECT DISTINCT id FROM customer WHERE id = {referrer} AND id > {customer}) c)");
    match rng.u8(..20) {
        0..3 => format!(
            "INSERT INTO customer VALUES ({customer}, 'customer {number}', {referrer})
             ON CONFLICT (id) DO UPDATE SET name = excluded.name, referred_by = excluded.referred_by"
        ),
        3..8 => format!(
            "INSERT INTO customer VALUES ({customer}, 'walk-in') ON CONFLICT DO NOTHING;
             INSERT INTO orders VALUES ({order}, {customer}, 'new')
             ON CONFLICT (id) DO UPDATE SET customer_id = excluded.customer_id;
             INSERT INTO order_line VALUES ({line}, {order}, {number} / 100.0)
             ON CONFLICT (id) DO UPDATE SET order_id = excluded.order_id"
        ),
        8..10 => format!("UPDATE orders SET status = 'step {}' WHERE id = {order}", number % 3),
        10..12 => format!("UPDATE order_line SET amount = amount + 1 WHERE order_id = {order}"),
        12..15 => format!(
            "INSERT INTO invoice (id, order_id, due) SELECT {invoice}, id, date '2024-01-01' + {number} FROM orders WHERE id = {order}
             ON CONFLICT (id) DO UPDATE SET order_id = excluded.order_id, due = excluded.due"
        ),
        15 => format!("UPDATE orders SET id = {other_order} WHERE id = {order}"),
        16 => format!("DELETE FROM order_line WHERE id = {line}"),
        17 => format!("DELETE FROM invoice WHERE id = {invoice}"),
        18 => format!("DELETE FROM orders WHERE id = {order}"),
        _ => format!("DELETE FROM customer WHERE id = {customer}"),
    }
}
