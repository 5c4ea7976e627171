//! Further connections, which share a snapshot and fetch announced queries early, into spools.
//!
//! Invariant: this only saves time. A query that no helper has fetched and validated, for whatever
//! cause, is left to the snapshot's own connection, which then meets any error itself.
//!
//! Each query has its own transaction, so an idle helper holds no lock and no place in a pooler.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use postgres_protocol::escape::escape_literal;

use super::connect::Address;
use super::lookout::PostgresLookout;
use super::session::{Session, limit_silence};
use super::transaction::{BEGIN, SETTINGS, check_unchanged};
use crate::db::watch::{Watch, lock, wait};
use crate::delta::spool::Spool;
use crate::error::{Error, Result};
use crate::{failpoint, stop};

/// A pooler whose only connection we hold never answers.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_secs(600);
/// Bounds what is fetched and not yet used, which a slice may never come to.
const QUERIES_A_CONNECTION: usize = 2;
const STOP_CHECK: Duration = Duration::from_millis(100);

/// The connections, between snapshots.
pub(super) struct Helpers {
    count: usize,
    pool: Arc<Pool>,
    /// Some helper has shared a snapshot.
    is_proven: bool,
    refused_at: Option<Instant>,
}

struct Pool {
    address: Address,
    timeout: Duration,
    idle: Mutex<Vec<Session>>,
    watch: Arc<Watch<PostgresLookout>>,
}

/// The helpers at work in one snapshot. Dropping it cancels their queries, and waits for none.
pub(super) struct Sharing {
    shared: Arc<Shared>,
}

struct Shared {
    pool: Arc<Pool>,
    /// Begins a transaction in the snapshot.
    begin: String,
    spill: PathBuf,
    connections: usize,
    has_ended: Arc<AtomicBool>,
    /// In the order in which they will be asked for.
    jobs: Mutex<VecDeque<Job>>,
    changed: Condvar,
}

struct Job {
    query: Arc<str>,
    state: State,
}

enum State {
    Waiting,
    Running,
    /// `None` if it has failed.
    Done(Option<Spool>),
}

impl Helpers {
    pub(super) fn new(
        address: &Address,
        count: usize,
        timeout: Duration,
        watch: &Arc<Watch<PostgresLookout>>,
    ) -> Self {
        let pool = Pool {
            address: address.clone(),
            timeout,
            idle: Mutex::default(),
            watch: watch.clone(),
        };
        Self {
            count,
            pool: Arc::new(pool),
            is_proven: false,
            refused_at: None,
        }
    }

    pub(super) fn are_available(&self) -> bool {
        self.count > 0 && self.refused_at.is_none_or(|at| at.elapsed() >= RETRY_AFTER)
    }

    pub(super) fn give_up(&mut self, cause: &Error) {
        self.refused_at = Some(Instant::now());
        tracing::warn!(
            "source.connections = {}, but one is used: a second connection could not share the \
             snapshot ({cause}); connect to the server itself, or give a pooler that many \
             connections to it",
            self.count + 1
        );
    }

    /// `None` if the snapshot cannot be shared.
    pub(super) fn start(&mut self, snapshot_id: &str, spill: &Path) -> Result<Option<Sharing>> {
        let snapshot = escape_literal(snapshot_id);
        let limits = limit_silence(self.pool.timeout);
        let shared = Arc::new(Shared {
            pool: self.pool.clone(),
            begin: format!("{BEGIN} SET TRANSACTION SNAPSHOT {snapshot};\n{SETTINGS}{limits}"),
            spill: spill.to_owned(),
            connections: self.count + 1,
            has_ended: Arc::default(),
            jobs: Mutex::default(),
            changed: Condvar::new(),
        });
        if !self.is_proven {
            let session = Session::open(&self.pool.address, self.pool.timeout.min(PATIENCE));
            if let Err(cause) =
                session.and_then(|session| session.script(&format!("{} COMMIT", shared.begin)))
            {
                stop::check()?;
                self.give_up(&cause);
                return Ok(None);
            }
            self.is_proven = true;
        }
        for _ in 0..self.count {
            let shared = shared.clone();
            let report = |error: &Error| tracing::debug!("a helper has left: {error}");
            std::thread::spawn(move || shared.help().inspect_err(report));
        }
        Ok(Some(Sharing { shared }))
    }
}

impl Sharing {
    pub(super) fn connections(&self) -> usize {
        self.shared.connections
    }

    /// These queries come before any announced earlier. A single query gains nothing by it.
    pub(super) fn announce(&self, queries: Vec<String>) {
        if queries.len() > 1 {
            let mut jobs = lock(&self.shared.jobs);
            for query in queries.into_iter().rev().map(Arc::from) {
                let state = State::Waiting;
                jobs.push_front(Job { query, state });
            }
            self.shared.changed.notify_all();
        }
    }

    /// The query's rows, if a helper has claimed it. Meanwhile `session` fetches a later query.
    pub(super) fn take(&self, query: &str, session: &Session) -> Result<Option<Spool>> {
        let shared = &self.shared;
        let mut jobs = lock(&shared.jobs);
        let Some(place) = jobs.iter().position(|job| *job.query == *query) else {
            return Ok(None);
        };
        jobs.drain(..place);
        while let Some(State::Running) = jobs.front().map(|job| &job.state) {
            stop::check()?;
            let Some(later) = shared.claim(&mut jobs) else {
                jobs = wait(&shared.changed, jobs, STOP_CHECK);
                continue;
            };
            drop(jobs);
            // The later query's error must not be taken for one of the table that is being read.
            session.script("SAVEPOINT early")?;
            let rows = shared.fetch(session, &later).ok();
            session.script(if rows.is_some() {
                "RELEASE early"
            } else {
                "ROLLBACK TO early; RELEASE early"
            })?;
            shared.finish(&later, rows);
            jobs = lock(&shared.jobs);
        }
        shared.changed.notify_all();
        Ok(match jobs.pop_front().map(|job| job.state) {
            Some(State::Done(rows)) => rows,
            _ => None,
        })
    }
}

impl Drop for Sharing {
    fn drop(&mut self) {
        self.shared.has_ended.store(true, Relaxed);
        lock(&self.shared.jobs).clear();
        self.shared.changed.notify_all();
    }
}

impl Shared {
    /// A helper's life. It claims a query only from within the snapshot, so none awaits a pooler.
    fn help(&self) -> Result<()> {
        while self.await_work() {
            let idle = lock(&self.pool.idle).pop();
            let mut session =
                idle.map_or_else(|| Session::open(&self.pool.address, self.pool.timeout), Ok)?;
            session.patience.abandoned = Some(self.has_ended.clone());
            session.script(&self.begin)?;
            let claimed = self.claim(&mut lock(&self.jobs));
            if let Some(query) = claimed {
                match self.fetch_and_validate(&session, &query) {
                    Ok(rows) => self.finish(&query, Some(rows)),
                    Err(error) => {
                        self.finish(&query, None);
                        return Err(error);
                    }
                }
            }
            session.script("COMMIT")?;
            session.backend.set(None);
            lock(&self.pool.idle).push(session);
        }
        Ok(())
    }

    fn fetch_and_validate(&self, session: &Session, query: &str) -> Result<Spool> {
        let _watched = session.watch_with(&self.pool.watch, Some(session.identify()?));
        let rows = self.fetch(session, query);
        failpoint::pass("after-range");
        rows.and_then(|rows| check_unchanged(session).map(|()| rows))
    }

    /// False once the snapshot has ended.
    fn await_work(&self) -> bool {
        let is_idle = |jobs: &mut VecDeque<Job>| {
            !self.has_ended.load(Relaxed) && self.next_waiting(jobs).is_none()
        };
        drop(self.changed.wait_while(lock(&self.jobs), is_idle));
        !self.has_ended.load(Relaxed)
    }

    fn next_waiting<'j>(&self, jobs: &'j mut VecDeque<Job>) -> Option<&'j mut Job> {
        jobs.iter_mut()
            .take(QUERIES_A_CONNECTION * self.connections)
            .find(|job| matches!(job.state, State::Waiting))
    }

    fn claim(&self, jobs: &mut VecDeque<Job>) -> Option<Arc<str>> {
        let job = self.next_waiting(jobs)?;
        job.state = State::Running;
        Some(job.query.clone())
    }

    fn fetch(&self, session: &Session, query: &str) -> Result<Spool> {
        let mut rows = Spool::new(&self.spill);
        session.copy(query, &mut |row| rows.push(&[row]))?;
        Ok(rows)
    }

    fn finish(&self, query: &Arc<str>, rows: Option<Spool>) {
        if let Some(job) = lock(&self.jobs)
            .iter_mut()
            .find(|job| Arc::ptr_eq(&job.query, query))
        {
            job.state = State::Done(rows);
        }
        self.changed.notify_all();
    }
}
