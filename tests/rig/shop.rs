//! A small shop with headers, details and a self-reference, and seeded writers that keep it busy.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;

use super::database::{Failure, Login};
use super::{Database, Rig, Session, wait_until};

/// The tables `customer`, `orders`, `order_line` and `invoice`, with [`ROWS`] rows in all, in PostgreSQL's SQL.
pub const SCHEMA: &str = concat!(
    include_str!("shop/postgres.sql"),
    include_str!("shop/rows.sql")
);
pub const ROWS: i64 = 100;

/// [`SCHEMA`] for any database.
pub fn schema(database: Database) -> &'static str {
    match database {
        Database::Postgres => SCHEMA,
        Database::MySql => concat!(
            include_str!("shop/mysql.sql"),
            include_str!("shop/rows.sql")
        ),
        Database::SqlServer => concat!(
            include_str!("shop/sqlserver.sql"),
            include_str!("shop/rows.sql")
        ),
    }
}

impl Rig {
    pub fn shop(database: Database) -> Self {
        Self::of(database, schema(database))
    }

    /// The shop's tables, without triggers or rows.
    pub fn empty_shop(database: Database) -> Self {
        let (tables, _) = schema(database).split_once("-- The triggers.").unwrap();
        Self::of(database, tables)
    }
}

/// Deletes a customer with its orders. Those whom it referred stay.
pub fn delete_customer(database: Database, id: u32) -> String {
    let delete = format!("DELETE FROM customer WHERE id = {id}");
    match database {
        Database::Postgres | Database::MySql => delete,
        Database::SqlServer => {
            format!("UPDATE customer SET referred_by = NULL WHERE referred_by = {id}; {delete}")
        }
    }
}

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
        thread::sleep(Duration::from_millis(rng.u64(4..24)));
        let Some(client) = &mut connection else {
            connection = login.connect();
            continue;
        };
        match transact(client, login.database, &mut rng) {
            Ok(()) => drop(progress.commits.fetch_add(1, Relaxed)),
            Err(error) => match error.state.get(..2) {
                // Writers collide over constraints and locks, as applications do.
                Some("23" | "40") => {}
                // Babelfish can prefix a schema twice when it plans a foreign key's check again.
                Some("42") if error.message.contains(&format!("{0}_{0}_dbo", login.name)) => {
                    connection = None;
                }
                Some("42") => panic!("a writer's SQL is wrong: {error:?}"),
                _ => connection = None,
            },
        }
    }
}

/// Two changes in one transaction.
fn transact(session: &mut Session, database: Database, rng: &mut Rng) -> Result<(), Failure> {
    let mut attempt = || {
        session.try_rows(&format!("{}; {}", database.begin(), change(database, rng)))?;
        // The pause lets commits overtake each other.
        if rng.u8(..10) == 0 {
            thread::sleep(Duration::from_millis(50));
        }
        session.try_rows(&change(database, rng))?;
        session.try_rows("COMMIT")
    };
    let outcome = attempt();
    if outcome.is_err() {
        session.try_rows(database.rollback())?;
    }
    outcome.map(drop)
}

/// Ids come from small ranges, so keys are deleted and used again.
fn change(database: Database, rng: &mut Rng) -> String {
    let (customer, referrer) = (rng.u32(1..40), rng.u32(1..40));
    let (order, other_order) = (rng.u32(1..120), rng.u32(1..120));
    let (line, invoice, number) = (rng.u32(1..400), rng.u32(1..60), rng.u32(..10_000));
    // A referrer always has the higher id, so references never form a ring.
    let referrer = format!(
        "(SELECT max(id) FROM (SELECT DISTINCT id FROM customer WHERE id = {referrer} AND id > {customer}) c)"
    );
    let due = format!("CAST('{}-01-01' AS date)", 2000 + number % 100);
    let walk_in = insert_if_new("customer", customer, "name", "'walk-in'");
    match rng.u8(..20) {
        0..3 => format!(
            "{walk_in}; UPDATE customer SET name = 'customer {number}', referred_by = {referrer} WHERE id = {customer}"
        ),
        3..8 => [
            walk_in,
            format!("UPDATE orders SET customer_id = {customer} WHERE id = {order}"),
            insert_if_new("orders", order, "customer_id, status", &format!("{customer}, 'new'")),
            format!("UPDATE order_line SET order_id = {order} WHERE id = {line}"),
            insert_if_new("order_line", line, "order_id, amount", &format!("{order}, {number} / 100.0")),
        ]
        .join("; "),
        8..10 => format!("UPDATE orders SET status = 'step {}' WHERE id = {order}", number % 3),
        10..12 => format!("UPDATE order_line SET amount = amount + 1 WHERE order_id = {order}"),
        12..15 => format!(
            "UPDATE invoice SET order_id = coalesce((SELECT id FROM orders WHERE id = {order}), order_id), due = {due}
             WHERE id = {invoice};
             INSERT INTO invoice (id, order_id, due) SELECT {invoice}, id, {due} FROM orders
             WHERE id = {order} AND NOT EXISTS (SELECT 1 FROM invoice WHERE id = {invoice})"
        ),
        15 => format!("UPDATE orders SET id = {other_order} WHERE id = {order}"),
        16 => format!("DELETE FROM order_line WHERE id = {line}"),
        17 => format!("DELETE FROM invoice WHERE id = {invoice}"),
        18 => format!("DELETE FROM orders WHERE id = {order}"),
        _ => delete_customer(database, customer),
    }
}

fn insert_if_new(table: &str, id: u32, columns: &str, values: &str) -> String {
    format!(
        "INSERT INTO {table} (id, {columns}) SELECT {id}, {values} FROM (SELECT 1 AS one) o
         WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE id = {id})"
    )
}
