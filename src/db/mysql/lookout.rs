//! Finds out whether a statement waits for our read, which the server tells no plain user.
//!
//! A probe asks for the same locks as the read holds, and so queues behind whoever waits for them.
//! Time alone would not tell that from a busy server, so a slow probe is looked up among our own
//! sessions, on a further connection.
//!
//! Invariant: a probe reads no row, and needs only `SELECT`.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use tokio::time::timeout;

use super::Address;
use super::failure;
use super::quote::{joined, literal, qualified};
use super::session::{HOST, SETTINGS};
use crate::config::TableName;
use crate::db::patience::Patience;
use crate::db::watch::{self, Lookout};
use crate::error::{Error, Kind, Result};

/// Most probes are back by then, and cost no second statement.
const USUAL_PROBE: Duration = Duration::from_millis(15);
const LONGEST_WRITERS_WAIT: Duration = Duration::from_millis(120);
const LOCK_WAIT_TIMEOUT: u16 = 1205;

/// Something that a read has locked.
#[derive(Clone)]
pub(super) struct Lock {
    /// `None` for what is no published table.
    pub(super) table: Option<TableName>,
    /// A query that takes the lock. The server has prepared it, so it is one whole statement.
    pub(super) query: String,
}

impl Lock {
    /// Takes the lock and gives no row. Under `LIMIT 0`, MySQL would compute a view of one row.
    pub(super) fn probe(&self, label: usize) -> String {
        let query = &self.query;
        format!("SELECT {label} FROM DUAL WHERE false AND EXISTS ({query}\n)")
    }
}

pub(super) struct Reader {
    pub(super) id: u64,
    pub(super) host: String,
    pub(super) locks: Vec<Lock>,
}

pub(super) struct MySqlLookout {
    address: Address,
    timeout: Duration,
    line: Option<Line>,
}

/// The connections go before the runtime that drives them.
struct Line {
    prober: Option<Prober>,
    observer: Option<Conn>,
    patience: Patience,
}

struct Prober {
    connection: Conn,
    id: u64,
    host: String,
}

impl Prober {
    async fn connect(address: &Address) -> Result<Self> {
        let failed = |cause| failure::from_driver(address, cause).error;
        let mut connection = address.connect().await?;
        connection.query_drop(SETTINGS).await.map_err(failed)?;
        let query = format!("SELECT CONNECTION_ID(), {HOST}");
        let identity = connection.query_first(query).await.map_err(failed)?;
        let (id, host) = identity.unwrap_or_default();
        Ok(Self {
            connection,
            id,
            host,
        })
    }
}

impl Reader {
    /// A statement for each lock, beginning with its place. A false condition still locks.
    fn probes(&self) -> String {
        let locks = self.locks.iter().enumerate();
        joined(locks.map(|(place, lock)| lock.probe(place)), ";")
    }

    /// The lock that a probe, or the rest of [`Self::probes`] from it on, asks for.
    fn lock_of(&self, probe: &str) -> Option<&Lock> {
        self.locks
            .get(probe.split_whitespace().nth(1)?.parse::<usize>().ok()?)
    }

    /// Why the reader must give way, if it must, when the probe has `waited` so long.
    fn judge(&self, probe: &Activity, own: Option<&Activity>, waited: Duration) -> Option<Error> {
        let table = self
            .lock_of(&probe.statement)
            .and_then(|lock| lock.table.as_ref());
        let is_in_the_way = match probe.state.as_str() {
            "Waiting for table metadata lock" | "Waiting for table flush" => true,
            // Only a statement that runs holds such a lock, and a short range is worth waiting for.
            "Waiting for table level lock" if waited >= LONGEST_WRITERS_WAIT => {
                own.zip(table).is_some_and(|(own, table)| {
                    !own.state.starts_with("Waiting for table")
                        && own.statement.contains(&qualified(table))
                })
            }
            _ => false,
        };
        is_in_the_way.then(|| match table {
            Some(table) => watch::gave_way(table).caused_by([table]),
            None => watch::gave_way("the tracker, config_table or a table of source.ready"),
        })
    }
}

/// What one of our sessions is doing.
struct Activity {
    state: String,
    statement: String,
}

impl MySqlLookout {
    pub(super) fn new(address: &Address, timeout: Duration) -> Self {
        Self {
            address: address.clone(),
            timeout: watch::look_timeout(timeout),
            line: None,
        }
    }

    fn with_line<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Option<Prober>, &mut Option<Conn>, &Address) -> Result<T>,
    ) -> Result<T> {
        let mut line = match self.line.take() {
            Some(line) => line,
            None => Line {
                prober: None,
                observer: None,
                patience: Patience::new(self.address.server(), self.timeout)?,
            },
        };
        let work = work(&mut line.prober, &mut line.observer, &self.address);
        let done = line.patience.wait(work, async || false)??;
        self.line = Some(line);
        Ok(done)
    }
}

impl Lookout for MySqlLookout {
    type Reader = Reader;
    /// The driver reads the system's authorities for each connection, which takes about as long as
    /// the application may wait. A process's first snapshot only plans, so both are open before any
    /// row is read.
    const BEFORE_FIRST_LOOK: Duration = Duration::ZERO;

    fn look(&mut self, readers: &[&Reader]) -> Result<Vec<(usize, Error)>> {
        let mut in_the_way = Vec::new();
        for (place, reader) in readers
            .iter()
            .enumerate()
            .filter(|(_, reader)| !reader.locks.is_empty())
        {
            let cause = self.with_line(async |prober, observer, address| {
                probe(reader, prober, observer, address).await
            })?;
            in_the_way.extend(cause.map(|cause| (place, cause)));
        }
        Ok(in_the_way)
    }

    /// The observer has just found the probe, so it is on the reader's server.
    fn end(&mut self, reader: &Reader) -> Result<()> {
        self.with_line(async |prober, observer, address| {
            let Some(observer) = observer else {
                return Ok(());
            };
            let killed = observer.query_drop(format!("KILL {}", reader.id)).await;
            killed.map_err(|cause| failure::from_driver(address, cause).error)?;
            // The last prober was given up as it waited, and a migration may go on at once.
            if prober.is_none() {
                *prober = Prober::connect(address).await.ok();
            }
            Ok(())
        })
    }
}

/// Why the reader must give way, if it must.
async fn probe(
    reader: &Reader,
    idle_prober: &mut Option<Prober>,
    observer: &mut Option<Conn>,
    address: &Address,
) -> Result<Option<Error>> {
    let failed = |cause| failure::from_driver(address, cause).error;
    let mut prober = match idle_prober.take() {
        Some(prober) => prober,
        None => Prober::connect(address).await?,
    };
    // Connected early: TLS and a password's command can take longer than the application may wait.
    let observer = match observer {
        Some(observer) => observer,
        None => observer.insert(address.connect().await?),
    };
    if prober.host != reader.host {
        return Err(Kind::Database.error("a second connection has reached another server"));
    }
    let activities = format!(
        "SELECT ID, STATE, CAST(INFO AS BINARY) FROM information_schema.PROCESSLIST
         WHERE ID IN ({}, {}) AND {HOST} = {} AND STATE IS NOT NULL AND INFO IS NOT NULL",
        prober.id,
        reader.id,
        literal(&reader.host)
    );
    {
        let started = Instant::now();
        let mut probing = pin!(prober.connection.query_drop(reader.probes()));
        loop {
            match timeout(USUAL_PROBE, &mut probing).await {
                Ok(Ok(())) => break,
                // Somebody else keeps a table of an engine without snapshots.
                Ok(Err(mysql_async::Error::Server(refusal)))
                    if refusal.code == LOCK_WAIT_TIMEOUT =>
                {
                    break;
                }
                Ok(Err(cause)) => return Err(failed(cause)),
                Err(_) => {}
            }
            let rows: Vec<(u64, String, Vec<u8>)> =
                observer.query(&activities).await.map_err(failed)?;
            let activity = |(id, state, statement): (_, _, Vec<u8>)| {
                let statement = String::from_utf8_lossy(&statement).into_owned();
                (id, Activity { state, statement })
            };
            let by_id: BTreeMap<_, _> = rows.into_iter().map(activity).collect();
            let cause = by_id
                .get(&prober.id)
                .and_then(|it| reader.judge(it, by_id.get(&reader.id), started.elapsed()));
            if cause.is_some() {
                return Ok(cause);
            }
        }
    }
    *idle_prober = Some(prober);
    Ok(None)
}

/// Otherwise the server logs aborted connections.
impl Drop for MySqlLookout {
    fn drop(&mut self) {
        if self.line.is_some() {
            let _ = self.with_line(async |prober, observer, _| {
                let prober = prober.take().map(|prober| prober.connection);
                for connection in prober.into_iter().chain(observer.take()) {
                    let _ = connection.disconnect().await;
                }
                Ok(())
            });
        }
    }
}
