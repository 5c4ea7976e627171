//! What a migration costs the application while Strandline reads its table.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use postgres::{Client, NoTls};
use reqwest::Url;

use crate::Result;
use crate::connector::Connector;
use crate::lab::{Lab, ORDERS, log_tail};
use crate::mysql::{Connection, MySql};
use crate::report::Target::AtMost;
use crate::usage::Process;

const MIGRATIONS_A_READ: u32 = 3;
const BETWEEN_WRITES: Duration = Duration::from_millis(2);

/// One of the application's connections.
type Session = Box<dyn FnMut(&str) -> Result>;

pub fn on_postgres(lab: &mut Lab) -> Result {
    lab.need_orders()?;
    let url = lab.database.url.clone();
    measure(lab, "PostgreSQL", &url, &|| {
        let mut client = Client::connect(url.as_str(), NoTls)?;
        Ok(Box::new(move |sql| Ok(client.batch_execute(sql)?)))
    })?;
    lab.discard_orders()
}

pub fn on_mysql(lab: &mut Lab) -> Result {
    let database = MySql::create()?;
    database.create_orders(lab.rows)?;
    let url = database.url.clone();
    measure(
        lab,
        if url.scheme() == "mariadb" {
            "MariaDB"
        } else {
            "MySQL"
        },
        &url,
        &|| {
            let connection = Connection::open(&url)?;
            Ok(Box::new(move |sql| connection.write(sql).map(drop)))
        },
    )
}

fn measure(
    lab: &mut Lab,
    server: &str,
    url: &Url,
    connect: &(dyn Fn() -> Result<Session> + Sync),
) -> Result {
    let connector = Connector::reading(lab, url, "", ORDERS)?;
    let directory = lab.directory()?;
    let mut migration = connect()?;
    let mut columns = 0;
    let mut add_column = || {
        columns += 1;
        migration(&format!("ALTER TABLE orders ADD extra_{columns} int"))
    };
    for read in ["load", "sweep"] {
        // After a new column, every row is compared.
        add_column()?;
        let longest = longest_stall(connect, lab.rows, || {
            migrate_during_a_read(&connector, directory.path(), lab.rows, &mut add_column)
        })?;
        let name = format!("{server}: longest stall by an ALTER during a {read}, ms");
        lab.report.figure(&name, longest, Some(AtMost(250.0)));
        let gave_way = fs::read_to_string(directory.path().join("log"))?
            .matches("gave way")
            .count();
        lab.report.figure(
            &format!("{server}: times that the {read} gave way"),
            gave_way as f64,
            None,
        );

        for arguments in [&["run", "--once"][..], &["verify"]] {
            succeed(
                connector.spawn_in(directory.path(), arguments)?,
                directory.path(),
            )?;
        }
    }
    let longest = longest_stall(connect, lab.rows, || {
        (0..2 * MIGRATIONS_A_READ)
            .map(|_| timed(&mut add_column))
            .collect()
    })?;
    lab.report.figure(
        &format!("{server}: longest stall by an ALTER with no reader, ms"),
        longest,
        None,
    );
    Ok(())
}

/// In milliseconds: the longest of the migrations, and of the application's writes that met one.
fn longest_stall(
    connect: &(dyn Fn() -> Result<Session> + Sync),
    rows: u64,
    migrate: impl FnOnce() -> Result<Vec<Span>>,
) -> Result<f64> {
    let is_done = AtomicBool::new(false);
    let (migrations, writes) = scope(|scope| {
        let writer =
            scope.spawn(|| write(connect, rows, &is_done).map_err(|error| error.to_string()));
        let migrations = migrate();
        is_done.store(true, Relaxed);
        (migrations, writer.join())
    });
    let migrations = migrations?;
    let writes = writes.map_err(|_| "the writer panicked")??;
    let is_during_one =
        |write: &&Span| migrations.iter().any(|it| write.0 < it.1 && it.0 < write.1);
    let stalls = migrations.iter().chain(writes.iter().filter(is_during_one));
    Ok(stalls
        .map(|(start, end)| *end - *start)
        .max()
        .unwrap_or_default()
        .as_secs_f64()
        * 1000.0)
}

/// When a statement began and ended.
type Span = (Instant, Instant);

fn timed(statement: impl FnOnce() -> Result) -> Result<Span> {
    let start = Instant::now();
    statement().map(|()| (start, Instant::now()))
}

fn write(
    connect: &dyn Fn() -> Result<Session>,
    rows: u64,
    is_done: &AtomicBool,
) -> Result<Vec<Span>> {
    let mut session = connect()?;
    let mut spans = Vec::new();
    while !is_done.load(Relaxed) {
        let id = fastrand::u64(1..=rows);
        spans.push(timed(|| {
            session(&format!(
                "UPDATE orders SET amount = amount + 1 WHERE id = {id}"
            ))
        })?);
        sleep(BETWEEN_WRITES);
    }
    Ok(spans)
}

/// The failpoint only tells when a read has begun. The read is running again by the time of the
/// migration.
fn migrate_during_a_read(
    connector: &Connector,
    directory: &Path,
    rows: u64,
    migrate: &mut dyn FnMut() -> Result,
) -> Result<Vec<Span>> {
    let [pause, reached] = ["mid-read.pause", "mid-read.reached"].map(|name| directory.join(name));
    fs::write(&pause, "")?;
    let process = connector.spawn_in(directory, &["run", "--once"])?;
    let mut spans = Vec::new();
    for number in 1..=MIGRATIONS_A_READ {
        let deadline = Instant::now() + Duration::from_secs(30);
        while !reached.exists() {
            if Instant::now() > deadline {
                return Err(format!("no read began\n{}", log_tail(&directory.join("log"))).into());
            }
            sleep(Duration::from_millis(1));
        }
        fs::remove_file(&pause)?;
        // A small part of the time that so many rows take.
        sleep(Duration::from_nanos(fastrand::u64(20..100) * rows).max(Duration::from_millis(5)));
        spans.push(timed(&mut *migrate)?);
        if number < MIGRATIONS_A_READ {
            fs::write(&pause, "")?;
        }
    }
    succeed(process, directory).map(|()| spans)
}

fn succeed(process: Process, directory: &Path) -> Result {
    let (status, _) = process.wait()?;
    if !status.success() {
        return Err(format!("strandline: {status}\n{}", log_tail(&directory.join("log"))).into());
    }
    Ok(())
}
