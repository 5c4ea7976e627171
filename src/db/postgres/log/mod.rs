//! PostgreSQL's log as a nominator: `pgoutput`, streamed from a temporary slot.
//!
//! Invariant: a snapshot gets keys only when the stream has passed every commit that it sees. And
//! a table is trusted only in a snapshot in which every transaction has ended that began before the
//! stream knew the table as it is. Checked by `tests/it/log/races.rs`.

mod pgoutput;
mod stream;
pub(super) mod survey;
mod wire;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::connect::Address;
use super::session::Session;
use crate::db::kept::Kept;
use crate::db::watch::lock;
use crate::error::{Kind, Result};
use crate::plan::Table;
use crate::source::log::{Bell, Followed, LONGEST_START, Logged};
use crate::{failpoint, stop};
use pgoutput::{Route, Routes, Xid};
use stream::{Phase, Stream};
use survey::Survey;

/// The server streams only what it has flushed, and a commit flushes all that precedes it. This one
/// touches no table, so it wakes nobody. It returns its own id.
const MARKER: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; SET LOCAL synchronous_commit = local;
    SELECT pg_current_xact_id(), pg_logical_emit_message(true, 'strandline', ''); COMMIT";
/// On a busy server, somebody else's commit has flushed the log by then.
const BEFORE_MARKER: Duration = Duration::from_millis(2);
const BETWEEN_QUESTIONS: Duration = Duration::from_millis(20);
/// A stream that has not caught up by then costs this cycle a sweep.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// And if it is still this many bytes behind, its slot.
const FAR_BEHIND: u64 = 1 << 30;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const SLOW_START: &str = "the log waits for a transaction that is older than its slot, or than the \
    table's last change; end it, as found in pg_stat_activity or pg_prepared_xacts";

pub(super) struct Log {
    address: Address,
    pub(super) publication: String,
    timeout: Duration,
    /// `None` while the log may not be opened.
    bell: Option<Bell>,
    /// As of the last catalog, if a table has this method.
    pub(super) survey: Option<Survey>,
    open: Option<Open>,
    failure: Option<Failure>,
    marker: Kept<Session>,
}

struct Open {
    stream: Stream,
    opened: Instant,
    publication_version: String,
    tables: BTreeMap<String, Known>,
    /// The last snapshot that the stream has caught up with.
    caught_up: Option<Sight>,
}

/// A table as the stream knows it.
struct Known {
    version: String,
    /// Transactions with greater ids have been decoded with this knowledge.
    horizon: Option<u64>,
    since: Instant,
}

struct Failure {
    cause: String,
    pause: Duration,
    retry_at: Instant,
}

/// Which transactions a snapshot sees.
#[derive(PartialEq, Deserialize)]
struct Sight {
    xmin: u64,
    xmax: u64,
    running: Vec<u64>,
}

impl Sight {
    fn sees(&self, xid: Xid) -> bool {
        let age = (self.xmax as Xid).wrapping_sub(xid) as i32;
        let id = self.xmax.wrapping_sub(age as u64);
        age > 0 && self.running.binary_search(&id).is_err()
    }
}

/// The server just after a snapshot was taken.
#[derive(Deserialize)]
struct Moment {
    sight: Sight,
    /// Every commit that the snapshot sees precedes this.
    inserted: u64,
    flushed: u64,
    /// Otherwise the stream comes from another server.
    has_slot: bool,
}

impl Moment {
    fn read(session: &Session, slot: &str) -> Result<Self> {
        session.json_again(&format!(
            "SELECT json_build_object(
                'sight', json_build_object(
                    'xmin', pg_snapshot_xmin(s)::text::int8, 'xmax', pg_snapshot_xmax(s)::text::int8,
                    'running', ARRAY(SELECT pg_snapshot_xip(s)::text::int8 ORDER BY 1)),
                'inserted', pg_current_wal_insert_lsn() - '0/0',
                'flushed', pg_current_wal_flush_lsn() - '0/0',
                'has_slot', EXISTS (SELECT FROM pg_get_replication_slots() WHERE slot_name = '{slot}')
            )::text FROM pg_current_snapshot() AS s"
        ))
    }
}

impl Log {
    pub(super) fn new(address: &Address, publication: String, timeout: Duration) -> Self {
        Self {
            address: address.clone(),
            publication,
            timeout,
            bell: None,
            survey: None,
            open: None,
            failure: None,
            marker: Kept::default(),
        }
    }

    pub(super) fn allow(&mut self, bell: &Bell) {
        self.bell = Some(bell.clone());
    }

    pub(super) fn release(&mut self) {
        self.bell = None;
        self.close();
    }

    fn close(&mut self) {
        self.open = None;
        self.marker = Kept::default();
    }

    pub(super) fn is_allowed(&self) -> bool {
        self.bell.is_some()
    }

    /// Whether the address is known to lead to the server itself, and not to a pooler.
    pub(super) fn is_direct(&self) -> bool {
        let phase = self.open.as_ref().map(|open| open.stream.phase());
        matches!(
            phase,
            Some(Phase::Streaming {
                is_direct: true,
                ..
            })
        )
    }

    /// `session` has the snapshot.
    pub(super) fn read(&mut self, session: &Session, tables: &[Followed]) -> Result<Vec<Logged>> {
        let (Some(bell), Some(survey)) = (self.bell.clone(), self.survey.take()) else {
            self.close();
            let cause = "only `run` without --once opens the log".to_owned();
            return Ok(vec![Logged::Unavailable(cause); tables.len()]);
        };
        let obstacles = Vec::from_iter(tables.iter().map(|it| survey.obstacle(it.table)));
        let unhindered = tables.iter().zip(&obstacles).filter(|(_, it)| it.is_none());
        let served = Vec::from_iter(unhindered.map(|(table, _)| *table));
        let logged = self.serve(session, &survey, &bell, &served);
        self.survey = Some(survey);
        let mut logged = logged?.into_iter();
        let answer = |obstacle: Option<String>| match obstacle {
            Some(cause) => Logged::Unavailable(cause),
            None => logged.next().unwrap_or(Logged::Starting),
        };
        Ok(obstacles.into_iter().map(answer).collect())
    }

    fn serve(
        &mut self,
        session: &Session,
        survey: &Survey,
        bell: &Bell,
        tables: &[Followed],
    ) -> Result<Vec<Logged>> {
        // A server process can keep an old idea of the publication, so a new one gets a new stream.
        let is_outdated = |open: &Open| open.publication_version != survey.publication_version();
        if tables.is_empty() || self.open.as_ref().is_some_and(is_outdated) {
            self.close();
        }
        let is_pausing = self.failure.iter().any(|it| Instant::now() < it.retry_at);
        if self.open.is_none() && !tables.is_empty() && !is_pausing {
            self.open = Some(self.open_stream(survey, bell, tables));
        }
        let mut logged = vec![Logged::Starting; tables.len()];
        if let Some(mut open) = self.open.take() {
            let taken = self.take(&mut open, session, survey, tables);
            match taken {
                Ok(Err(cause)) => self.note_failure(cause, open.opened.elapsed()),
                Ok(Ok(taken)) => (logged, self.open) = (taken, Some(open)),
                Err(error) => {
                    self.open = Some(open);
                    return Err(error);
                }
            }
        }
        for (Followed { table, .. }, logged) in tables.iter().zip(&mut logged) {
            let Logged::Starting = logged else { continue };
            if let Some(at) = self.next_look(table) {
                bell.ring(table.related.family, at);
            }
            if let Some(failure) = &self.failure {
                *logged = Logged::Unavailable(failure.cause.clone());
            } else if self.has_waited(table) >= Some(LONGEST_START) {
                *logged = Logged::Unavailable(SLOW_START.to_owned());
            }
        }
        Ok(logged)
    }

    fn has_waited(&self, table: &Table) -> Option<Duration> {
        let known = self.open.as_ref()?.tables.get(&table.label)?;
        Some(known.since.elapsed())
    }

    /// When a table that is not served may be, or its start is overdue. A stream that has opened
    /// rings by itself.
    fn next_look(&self, table: &Table) -> Option<Instant> {
        let Some(open) = &self.open else {
            return self.failure.as_ref().map(|failure| failure.retry_at);
        };
        let waited = self.has_waited(table)?;
        let pause = match open.stream.phase() {
            Phase::Opening => LONGEST_START.checked_sub(waited)?,
            _ => (waited / 2).clamp(FIRST_PAUSE, LONGEST_PAUSE),
        };
        Some(Instant::now() + pause)
    }

    fn open_stream(&self, survey: &Survey, bell: &Bell, tables: &[Followed]) -> Open {
        let mut open = Open {
            stream: Stream::new(bell),
            opened: Instant::now(),
            publication_version: survey.publication_version().to_owned(),
            tables: BTreeMap::new(),
            caught_up: None,
        };
        open.learn(survey, tables);
        open.tables.values_mut().for_each(|it| it.horizon = Some(0));
        let publication = self.publication.clone();
        open.stream
            .start(self.address.clone(), publication, self.timeout);
        open
    }

    /// A stream that keeps failing is opened less and less often.
    fn note_failure(&mut self, cause: String, lasted: Duration) {
        let last = self.failure.take();
        let cause = format!("the log cannot be read: {cause}");
        if last.as_ref().is_none_or(|last| last.cause != cause) {
            let address = &self.address;
            tracing::warn!("PostgreSQL at {address}: {cause}; its tables are swept until it can");
        }
        let pause = match last {
            Some(last) if lasted < LONGEST_PAUSE => (last.pause * 4).min(LONGEST_PAUSE),
            _ => FIRST_PAUSE,
        };
        self.marker = Kept::default();
        self.failure = Some(Failure {
            cause,
            pause,
            retry_at: Instant::now() + pause,
        });
    }

    /// The inner error ends the stream, and the outer one the snapshot.
    fn take(
        &mut self,
        open: &mut Open,
        session: &Session,
        survey: &Survey,
        tables: &[Followed],
    ) -> Result<Result<Vec<Logged>, String>> {
        open.learn(survey, tables);
        let horizon = match open.stream.phase() {
            Phase::Opening => return Ok(Ok(vec![Logged::Starting; tables.len()])),
            Phase::Failed(cause) => return Ok(Err(cause)),
            Phase::Streaming { horizon, .. } => horizon,
        };
        let moment = Moment::read(session, &open.stream.shared.slot)?;
        let is_caught_up = match self.catch_up(open, &moment) {
            Ok(is_caught_up) => is_caught_up,
            Err(error) if error.kind == Kind::Stopped => return Err(error),
            Err(error) => return Ok(Err(error.message)),
        };
        let pending = &open.stream.shared.pending;
        for (label, known) in &open.tables {
            if known
                .horizon
                .is_some_and(|own| moment.sight.xmin > own.max(horizon))
            {
                pending.trust(label);
            }
        }
        let logged = pending.take(tables, |xid| moment.sight.sees(*xid));
        if logged.iter().any(|it| matches!(it, Logged::Keys(..))) {
            self.failure = None;
        }
        if is_caught_up {
            open.caught_up = Some(moment.sight);
            return Ok(Ok(logged));
        }
        // A sweep sees what is still to be decoded, and its keys will only be read once more.
        let sweep = |logged: Logged| logged.mark().map_or(logged, Logged::Gap);
        Ok(Ok(logged.into_iter().map(sweep).collect()))
    }

    /// Returns whether the stream has passed every commit that the snapshot sees.
    fn catch_up(&self, open: &mut Open, moment: &Moment) -> Result<bool> {
        let stream = &open.stream;
        if !moment.has_slot {
            return Err(Kind::Database.error("its slot is gone"));
        }
        let mut is_flushed = moment.flushed >= moment.inserted;
        if open.tables.values().any(|it| it.horizon.is_none()) {
            let horizon = self.commit_marker()?;
            for known in open.tables.values_mut() {
                known.horizon.get_or_insert(horizon);
            }
            is_flushed = true;
        }
        if open.caught_up.as_ref() == Some(&moment.sight) {
            return Ok(true);
        }
        let mut behind = stream.await_position(moment.inserted, BEFORE_MARKER);
        if behind > 0 && !is_flushed {
            self.commit_marker()?;
        }
        let started = Instant::now();
        while behind > 0 && started.elapsed() < LONGEST_WAIT.min(self.timeout / 2) {
            stop::check()?;
            if let Phase::Failed(cause) = stream.phase() {
                return Err(Kind::Database.error(cause));
            }
            failpoint::pass("behind-snapshot");
            stream.ask_for_position();
            behind = stream.await_position(moment.inserted, BETWEEN_QUESTIONS);
        }
        if behind > FAR_BEHIND {
            return Err(Kind::Database.error("its stream has fallen far behind"));
        }
        Ok(behind == 0)
    }

    /// Returns an id that is greater than that of any transaction which has written so far.
    fn commit_marker(&self) -> Result<u64> {
        let open = || Session::open(&self.address, self.timeout);
        let commit = |session: &Session| {
            let id = session
                .script(MARKER)?
                .iter()
                .find_map(|message| match message {
                    tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0)?.parse().ok(),
                    _ => None,
                });
            id.ok_or_else(|| Kind::Database.error("a transaction was given no id"))
        };
        // A kept connection may have been closed meanwhile.
        let first = self.marker.with(open, commit);
        first.or_else(|_| self.marker.with(open, commit))
    }
}

impl Open {
    /// Tells the stream of the tables. One that is new to it, or has changed, has no horizon yet.
    fn learn(&mut self, survey: &Survey, tables: &[Followed]) {
        let shared = &self.stream.shared;
        shared.pending.follow(tables);
        let mut earlier = std::mem::take(&mut self.tables);
        let mut has_changed = false;
        for Followed { table, .. } in tables {
            let mut version = table.source.fingerprints[0].hash.to_string();
            version.extend(survey.leaves(table).flat_map(|(_, it)| [" ", &it.version]));
            let known = earlier
                .remove(&table.label)
                .filter(|it| it.version == version);
            let known = known.unwrap_or_else(|| {
                has_changed = true;
                shared.pending.distrust(&table.label);
                Known {
                    version,
                    horizon: None,
                    since: Instant::now(),
                }
            });
            self.tables.insert(table.label.clone(), known);
        }
        if has_changed {
            *lock(&shared.routes) = routes(survey, tables);
        }
    }
}

/// Under its root's name, a partition also gets its siblings' keys. That costs only their reads.
fn routes(survey: &Survey, tables: &[Followed]) -> Routes {
    let mut routes = Routes::new();
    for Followed { table, .. } in tables {
        let route = Route {
            label: table.label.clone(),
            key: table.key_columns().map(|it| it.name.clone()).collect(),
        };
        for name in survey.leaves(table).flat_map(|(_, leaf)| &leaf.names) {
            let of_name = routes.entry(*name).or_default();
            if of_name.last().is_none_or(|last| last.label != route.label) {
                of_name.push(route.clone());
            }
        }
    }
    routes
}
