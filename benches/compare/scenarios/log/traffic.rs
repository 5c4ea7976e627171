//! Changes to the table, and their arrival at a `read_committed` consumer.
//!
//! Invariant: a measurement ends only when every changed row has arrived. Each change writes its
//! statement's number and its row's id into the row, where they can be found in any format.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rdkafka::Message;

use super::server::{Server, TABLE};
use crate::Result;
use crate::kafka::{Offsets, Topics};

const MARK: &str = "change#";
const BETWEEN_COMMITS: Duration = Duration::from_millis(1);
const TICK: Duration = Duration::from_micros(10);
const ROWS_A_FAST_COMMIT: u64 = 100;
/// A prime, so that statements spread over the table, and meet no row twice before they have met all.
const STRIDE: u64 = 1_000_003;
/// It is longer than a sweep of the table.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Measured {
    pub changes: f64,
    pub writing_seconds: f64,
    /// From the last commit until all had arrived.
    pub lag_seconds: f64,
    pub database_cpu_seconds: f64,
    pub writer_cpu_seconds: f64,
    /// Of each statement, sorted.
    latencies: Vec<Duration>,
}

impl Measured {
    pub fn written_a_second(&self) -> f64 {
        self.changes / self.writing_seconds
    }

    /// By nearest rank.
    pub fn latency_ms(&self, percent: usize) -> f64 {
        let rank = (self.latencies.len() * percent).div_ceil(100);
        self.latencies[rank - 1].as_secs_f64() * 1e3
    }
}

struct Statement {
    number: u32,
    ids: Range<u64>,
    committed: Instant,
}

/// By row: the last statement that has arrived for it, and when, in [`TICK`]s after the start.
struct Arrivals(Mutex<Vec<(u32, u32)>>);

impl Arrivals {
    fn rows(&self) -> MutexGuard<'_, Vec<(u32, u32)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Traffic<'a> {
    server: &'a Server,
    started: Instant,
    arrivals: Arc<Arrivals>,
    is_over: Arc<AtomicBool>,
    consumer: Option<JoinHandle<()>>,
}

/// The statement and the row. The row after the change is the last in an event.
fn mark_in(event: &[u8]) -> Option<(u32, usize)> {
    let mut windows = event.windows(MARK.len());
    let at = windows.rposition(|window| window == MARK.as_bytes())?;
    let parts = event[at + MARK.len()..].split(|byte| *byte == b'#');
    let mut numbers = parts.map(|digits| str::from_utf8(digits).ok()?.parse::<u32>().ok());
    Some((numbers.next()??, numbers.next()?? as usize))
}

impl<'a> Traffic<'a> {
    pub fn new(server: &'a Server, topics: &Topics, topic: &str) -> Result<Self> {
        let start = Offsets::from([((topic.to_owned(), 0), topics.end(topic)?)]);
        let consumer = topics.consumer(&start)?;
        let arrivals = Arc::new(Arrivals(vec![(0, 0); server.rows as usize + 1].into()));
        let (started, is_over) = (Instant::now(), Arc::new(AtomicBool::new(false)));
        let shared = (arrivals.clone(), is_over.clone());
        let consumer = thread::spawn(move || {
            let (arrivals, is_over) = shared;
            while !is_over.load(Relaxed) {
                if let Some(Ok(event)) = consumer.poll(Duration::from_millis(100))
                    && let Some((statement, id)) = event.payload().and_then(mark_in)
                    && let Some(row) = arrivals.rows().get_mut(id)
                {
                    *row = (
                        statement,
                        (started.elapsed().as_micros() / TICK.as_micros()) as u32,
                    );
                }
            }
        });
        Ok(Self {
            server,
            started,
            arrivals,
            is_over,
            consumer: Some(consumer),
        })
    }

    /// Lets a first sweep pass, and the JVMs compile.
    pub fn warm_up(&self, changes: u64) -> Result {
        self.backlog(changes.max(ROWS_A_FAST_COMMIT))?;
        for _ in 0..3 {
            self.paced(Duration::from_secs(1))?;
        }
        Ok(())
    }

    /// 1,000 commits a second, of one row each.
    pub fn paced(&self, time: Duration) -> Result<Measured> {
        let started = Instant::now();
        self.measure(|written| {
            while started.elapsed() < time {
                let due = BETWEEN_COMMITS * written.len() as u32;
                thread::sleep(due.saturating_sub(started.elapsed()));
                written.push(self.change(1)?);
            }
            Ok(())
        })
    }

    pub fn flat_out(&self, time: Duration) -> Result<Measured> {
        let started = Instant::now();
        self.measure(|written| {
            while started.elapsed() < time {
                written.push(self.change(ROWS_A_FAST_COMMIT)?);
            }
            Ok(())
        })
    }

    /// The changes commit together, so that the tool meets them all at once and need not be stopped.
    pub fn backlog(&self, changes: u64) -> Result<Measured> {
        self.measure(|written| {
            self.server.execute("BEGIN")?;
            for _ in 0..changes.min(self.server.rows) / ROWS_A_FAST_COMMIT {
                written.push(self.change(ROWS_A_FAST_COMMIT)?);
            }
            self.server.execute("COMMIT")?;
            let committed = Instant::now();
            written.iter_mut().for_each(|it| it.committed = committed);
            Ok(())
        })
    }

    fn change(&self, rows: u64) -> Result<Statement> {
        let number = self.server.next_statement();
        let first = u64::from(number) * STRIDE % (self.server.rows / rows) * rows + 1;
        let ids = first..first + rows;
        self.server.execute(&format!(
            "UPDATE {TABLE} SET remark = CONCAT('{MARK}{number}#', id, '#')
             WHERE id >= {first} AND id < {}",
            ids.end
        ))?;
        Ok(Statement {
            number,
            ids,
            committed: Instant::now(),
        })
    }

    fn measure(&self, write: impl FnOnce(&mut Vec<Statement>) -> Result) -> Result<Measured> {
        let cpu_before = self.server.cpu_seconds()?;
        let (started, mut written) = (Instant::now(), Vec::new());
        write(&mut written)?;
        let last_commit = written.last().ok_or("nothing was written")?.committed;
        let arrivals = written.iter().map(|statement| self.arrival(statement));
        let arrivals: Vec<_> = arrivals.collect::<Result<_>>()?;
        let cpu = self.server.cpu_seconds()?;
        let pairs = arrivals.iter().zip(&written);
        let mut latencies = Vec::from_iter(pairs.map(|(at, it)| *at - it.committed));
        latencies.sort();
        let last_arrival = arrivals.into_iter().fold(last_commit, Instant::max);
        let changes = written.iter().map(|it| it.ids.end - it.ids.start);
        Ok(Measured {
            changes: changes.sum::<u64>() as f64,
            writing_seconds: (last_commit - started).as_secs_f64(),
            lag_seconds: (last_arrival - last_commit).as_secs_f64(),
            database_cpu_seconds: cpu[0] - cpu_before[0],
            writer_cpu_seconds: cpu[1] - cpu_before[1],
            latencies,
        })
    }

    /// When the last of its rows came. A later change to a row stands for this one.
    fn arrival(&self, Statement { number, ids, .. }: &Statement) -> Result<Instant> {
        let waiting_since = Instant::now();
        while waiting_since.elapsed() < PATIENCE {
            let ticks = self.arrivals.rows()[ids.start as usize..ids.end as usize]
                .iter()
                .try_fold(0, |last, row| (row.0 >= *number).then(|| row.1.max(last)));
            if let Some(ticks) = ticks {
                return Ok(self.started + TICK * ticks);
            }
            thread::sleep(Duration::from_millis(20));
        }
        Err(format!("the change to rows {ids:?} has not arrived").into())
    }
}

impl Drop for Traffic<'_> {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
        if let Some(consumer) = self.consumer.take() {
            consumer.join().ok();
        }
    }
}
