//! Runs the cycle's own read and diff against a [`Replica`], and goes no further.
//!
//! Invariant: the replica is brought up to date before the snapshot is taken, so the topics are
//! never ahead of the rows that they are compared with, and no snapshot is held while waiting for
//! Kafka.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::replica::Replica;
use crate::capture::continuity;
use crate::checkpoint::Request;
use crate::config::Config;
use crate::cycle::diff::Baseline;
use crate::cycle::planning::description::{Description, is_ready};
use crate::cycle::planning::holds::Holds;
use crate::cycle::read::outcome::CycleRead;
use crate::cycle::read::reading::Reading;
use crate::delta::sort::Sorter;
use crate::error::Result;
use crate::failpoint;
use crate::observe::{Observer, Phase};
use crate::plan::{Plan, Table};
use crate::retry::{Attempt, Backoff, retry};
use crate::source::{Read, Rows, Snapshot, Source, Stamp, Timeline};

const PAUSE_AFTER_CONFLICT: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    /// What the next cycle would read, by each table's method and marks.
    NextCycle,
    /// Every row of these tables, with no shortcut.
    EveryRow(&'a dyn Fn(&Table) -> bool),
}

/// When the source was read.
#[derive(Debug, Clone)]
pub(super) struct ReadAt {
    pub(super) timeline: Arc<dyn Timeline>,
    /// The database's clock after the snapshot. A cycle whose clock is later has seen all that we
    /// saw.
    pub(super) clock: Stamp,
}

/// One read of the source, and how it differs from the replica.
pub(super) struct Inspection {
    pub(super) plan: Plan,
    /// The tables that the scope left out of `plan`.
    pub(super) unread: Vec<Table>,
    pub(super) cycle: CycleRead,
    pub(super) taken: ReadAt,
    pub(super) read_time: Duration,
}

pub(super) struct Inspector {
    pub(super) config: Arc<Config>,
    pub(super) timeout: Duration,
    pub(super) replica: Replica,
    source: Box<dyn Source>,
    observer: Arc<Observer>,
}

impl Inspector {
    pub(super) fn new(
        source: Box<dyn Source>,
        config: &Arc<Config>,
        timeout: Duration,
        observer: &Arc<Observer>,
    ) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            timeout,
            source,
            replica: Replica::new(config, timeout, observer)?,
            observer: observer.clone(),
        })
    }

    /// `None` if `source.ready` says no.
    pub(super) fn look(&mut self, scope: Scope) -> Result<Option<Inspection>> {
        let inspection = self.despite_locks(|inspector| inspector.read(scope))?;
        self.observer.enter(Phase::Idle, None, None);
        failpoint::pass("after-read");
        Ok(inspection)
    }

    /// The keys of a plain table's rows that have been written since the snapshot, whether or not
    /// they changed.
    pub(super) fn rewritten(&mut self, table: &Table, since: &dyn Timeline) -> Result<Sorter> {
        let rows = &Rows::WrittenAfter(since.position());
        self.despite_locks(
            |Self {
                 source, replica, ..
             }| {
                let mut keys = Sorter::new(replica.spill());
                let mut snapshot = source.begin()?;
                snapshot.read(
                    table,
                    Read::Images {
                        rows,
                        expected: None,
                    },
                    &mut |row| match row.image {
                        Ok(_) => keys.push(row.key, [&[], &[]]),
                        Err(_) => Ok(()),
                    },
                )?;
                snapshot.validate()?;
                Ok(keys)
            },
        )
    }

    /// Tries again while the application's locks are in the way, as `run --once` does.
    fn despite_locks<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let mut first_conflict = None;
        retry(Backoff::Fixed(PAUSE_AFTER_CONFLICT), |_| {
            match attempt(self) {
                Err(error)
                    if error.kind.is_contention()
                        && first_conflict.get_or_insert_with(Instant::now).elapsed()
                            < self.timeout =>
                {
                    tracing::debug!("{error}");
                    Ok(Attempt::Again)
                }
                outcome => outcome.map(Attempt::Done),
            }
        })
    }

    fn read(&mut self, scope: Scope) -> Result<Option<Inspection>> {
        let Self {
            config,
            source,
            replica,
            observer,
            ..
        } = self;
        let mut holds = Holds::default();
        loop {
            // Only a failure to plan holds a table. Whatever fails after that is the command's
            // result.
            let attempt = holds.retry(config, |holds| {
                let started = Instant::now();
                let mut snapshot = source.begin()?;
                if !is_ready(snapshot.as_mut(), config)? {
                    return Ok(snapshot.validate().map(|()| Look::TurnedAway));
                }
                let lags = match scope {
                    Scope::NextCycle => holds.with_paused(&replica.checkpoint, config),
                    Scope::EveryRow(_) => holds.tables(),
                };
                let plan =
                    Description::read(snapshot.as_mut(), config, &lags)?.plan(config, lags)?;
                Ok(inspect(
                    config, replica, observer, snapshot, plan, scope, started,
                ))
            });
            match attempt?? {
                Look::TurnedAway => return Ok(None),
                Look::Unfollowed(plan) => replica.follow(&plan)?,
                Look::Read(inspection) => return Ok(Some(*inspection)),
            }
        }
    }
}

/// What one snapshot has given.
enum Look {
    TurnedAway,
    /// The replica must first replay the topics of this plan.
    Unfollowed(Box<Plan>),
    Read(Box<Inspection>),
}

fn inspect(
    config: &Config,
    replica: &mut Replica,
    observer: &Observer,
    mut snapshot: Box<dyn Snapshot + '_>,
    mut plan: Plan,
    scope: Scope,
    started: Instant,
) -> Result<Look> {
    let taken = ReadAt {
        timeline: snapshot.info().timeline.clone(),
        clock: snapshot.clock()?,
    };
    let mut unread = Vec::new();
    if let Scope::EveryRow(is_wanted) = scope {
        unread = plan
            .tables
            .extract_if(.., |table| !is_wanted(table))
            .collect();
        plan = Plan {
            tables: plan.tables,
            lagging: plan.lagging,
            ..Plan::default()
        };
    }
    if !replica.follows(&plan) {
        return snapshot.validate().map(|()| Look::Unfollowed(plan.into()));
    }
    let mut checkpoint = replica.checkpoint_as_replayed()?;
    replica.check_keys(&checkpoint, &plan)?;
    match scope {
        Scope::EveryRow(_) => {
            checkpoint.requests.clear();
            for table in checkpoint.tables_mut() {
                table.marks = None;
                table.load = None;
            }
        }
        Scope::NextCycle => {
            if continuity::check(config, &checkpoint, snapshot.info()).is_err() {
                // Whoever decides to trust this server must first see what that would publish.
                checkpoint
                    .requests
                    .insert(String::new(), vec![Request::Trust(config.side)]);
            }
        }
    }
    let baseline = Baseline {
        config,
        plan: &plan,
        checkpoint: &checkpoint,
        mirror: &replica.scratch.mirror,
        limits: &replica.limits,
        emptied_outboxes: &Default::default(),
        spill: replica.spill(),
        observer,
    };
    let reading = Reading::new(baseline, snapshot, None);
    let cycle = match scope {
        Scope::EveryRow(_) => reading.of_every_table().run(None)?,
        Scope::NextCycle => reading.run(None)?,
    };
    Ok(Look::Read(
        Inspection {
            plan,
            unread,
            cycle,
            taken,
            read_time: started.elapsed(),
        }
        .into(),
    ))
}
