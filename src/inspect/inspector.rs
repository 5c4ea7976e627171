//! Runs the cycle's own read and diff against a [`Replica`], and goes no further.
//!
//! Invariant: the replica is brought up to date before the snapshot is taken, so the topics are never ahead of the
//! rows that they are compared with, and no snapshot is held while waiting for Kafka.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::replica::Replica;
use crate::config::Config;
use crate::cycle::read::{CycleRead, Reading};
use crate::db::postgres::database::Database;
use crate::delta::sort::Sorter;
use crate::error::{Kind, Result};
use crate::observe::{Observer, Phase};
use crate::plan::{Plan, Table};
use crate::source::{Read, Rows, Snapshot, Source, Stamp};
use crate::{failpoint, stop};

#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    /// What the next cycle would read, by each table's method and marks.
    NextCycle,
    /// Every row of these tables, with no shortcut.
    EveryRow(&'a dyn Fn(&Table) -> bool),
}

/// When the source was read.
#[derive(Debug, Clone, Copy)]
pub(super) struct Taken {
    pub(super) snapshot: Snapshot,
    /// The database's clock after the snapshot. A cycle whose clock is later has seen all that we saw.
    pub(super) clock: Stamp,
}

/// One read of the source, and how it differs from the replica.
pub(super) struct Inspection {
    pub(super) plan: Plan,
    /// The tables that the scope left out of `plan`.
    pub(super) unread: Vec<Table>,
    pub(super) found: CycleRead,
    pub(super) taken: Taken,
    pub(super) read_time: Duration,
}

pub(super) struct Inspector {
    pub(super) config: Arc<Config>,
    pub(super) timeout: Duration,
    pub(super) replica: Replica,
    database: Database,
    observer: Arc<Observer>,
}

impl Inspector {
    pub(super) fn new(config: &Arc<Config>, timeout: Duration, observer: &Arc<Observer>) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            timeout,
            database: Database::new(&config.source, timeout)?,
            replica: Replica::new(config, timeout, observer)?,
            observer: observer.clone(),
        })
    }

    /// `None` if `source.ready` says no.
    pub(super) fn look(&mut self, scope: Scope) -> Result<Option<Inspection>> {
        let inspection = self.giving_way(|inspector| inspector.read(scope))?;
        self.observer.enter(Phase::Idle, None, None);
        failpoint::pass("after-read");
        Ok(inspection)
    }

    /// The keys of a plain table's rows that have been written since the snapshot, whether or not they changed.
    pub(super) fn rewritten(&mut self, table: &Table, since: Snapshot) -> Result<Sorter> {
        self.giving_way(|Self { database, replica, .. }| {
            let (mut keys, mut encoder) = (Sorter::new(replica.spill()), table.encoder(0..table.row.columns.len()));
            database.begin()?;
            database.copy(
                table,
                Read::Images { rows: &Rows::WrittenSince(since.xmax), expected: None },
                &mut |mut row| encoder.encode(&mut row).map_or(Ok(()), |()| keys.push(&encoder.key, [&[], &[]])),
            )?;
            database.validate_and_end().map(|()| keys)
        })
    }

    /// Tries again while the application's locks are in the way, as `run --once` does.
    fn giving_way<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let mut first_conflict = None;
        loop {
            match attempt(self).inspect_err(|_| self.database.abandon()) {
                Err(error)
                    if error.kind == Kind::Conflict
                        && first_conflict.get_or_insert_with(Instant::now).elapsed() < self.timeout =>
                {
                    tracing::debug!("{error}");
                    stop::sleep(Duration::from_millis(200))?;
                }
                outcome => return outcome,
            }
        }
    }

    fn read(&mut self, scope: Scope) -> Result<Option<Inspection>> {
        let Self { config, database, replica, observer, .. } = self;
        loop {
            let (started, moment) = (Instant::now(), database.begin()?);
            let clock = database
                .session()?
                .json("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::int8::text", &[])?;
            if !config.source.ready.as_ref().map_or(Ok(true), |query| database.is_ready(query))? {
                return database.validate_and_end().map(|()| None);
            }
            let (entries, catalog) = database.describe(config)?;
            let (mut plan, mut unread) = (Plan::new(config, &entries, &catalog).sound()?, Vec::new());
            if let Scope::EveryRow(is_wanted) = scope {
                let tables;
                (tables, unread) = plan.tables.into_iter().partition(is_wanted);
                plan = Plan { tables, ..Plan::default() };
            }
            if !replica.follows(&plan) {
                database.validate_and_end()?;
                replica.follow(&plan)?;
                continue;
            }
            let mut checkpoint = replica.checkpoint_as_replayed()?;
            if let Scope::EveryRow(_) = scope {
                checkpoint.requests.clear();
                checkpoint
                    .topics
                    .values_mut()
                    .flat_map(|topic| topic.tables.values_mut())
                    .for_each(|table| table.marks = None);
            }
            let found = Reading {
                config,
                source: database,
                plan: &plan,
                moment: &moment,
                checkpoint: &checkpoint,
                mirror: &replica.scratch.mirror,
                limits: &replica.limits,
                spill: replica.spill(),
                observer,
            }
            .run()?;
            database.validate_and_end()?;
            let taken = Taken { snapshot: moment.snapshot, clock };
            return Ok(Some(Inspection { plan, unread, found, taken, read_time: started.elapsed() }));
        }
    }
}
