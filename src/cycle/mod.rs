//! One cycle, and the recovery that comes before the first.
//!
//! ```text
//!  PostgreSQL ──read──▶ candidates ──diff──▶ delta ──order──▶ Kafka transaction ──▶ mirror
//! ```
//!
//! Invariant: a cycle either ends with Kafka's checkpoint, the mirror and our memory in agreement, or
//! forgets what it knew, so that the next one recovers from Kafka. Nothing is repaired in place.

mod auditor;
mod bad_rows;
pub(crate) mod bind;
pub(crate) mod driver;
mod early_registry;
mod events;
mod outbox;
pub(crate) mod planner;
mod promote;
mod publish;
pub(crate) mod read;
pub(crate) mod recover;
#[cfg(test)]
mod simulation;
mod sweep;
mod transaction;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::config::Config;
use crate::delta::order::Ordered;
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::kafka::log::{Log, Registry};
use crate::kafka::topics::Names;
use crate::mirror::StateDir;
use crate::observe::audit::Audit;
use crate::observe::{Observer, Phase};
use crate::plan::Plan;
use crate::source::{SnapshotInfo, Source};
use planner::Planner;
use promote::Promotion;
use read::{CycleRead, Reading};
use recover::Leader;

/// What lies outside the database.
pub(crate) struct Context {
    pub(crate) config: Arc<Config>,
    pub(crate) names: Names,
    pub(crate) log: Box<dyn Log>,
    pub(crate) registry: Box<dyn Registry>,
    pub(crate) state_dir: StateDir,
    pub(crate) observer: Arc<Observer>,
}

pub(crate) struct Connector {
    source: Box<dyn Source>,
    context: Context,
    planner: Planner,
    /// What we know as the holder of the transactional id; `None` until recovery has run.
    leader: Option<Leader>,
    rings_reported: BTreeSet<String>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Outcome {
    pub(crate) audit: Audit,
    /// How long the database's snapshot was held.
    pub(crate) read_time: Duration,
    /// An outbox has more rows than one cycle takes.
    pub(crate) backlog: bool,
}

impl Connector {
    pub(crate) fn new(source: Box<dyn Source>, context: Context) -> Self {
        Self { source, context, planner: Planner::default(), leader: None, rings_reported: BTreeSet::new() }
    }

    pub(crate) fn cycle(&mut self) -> Result<Outcome> {
        let outcome = self.five_steps();
        match &outcome {
            Ok(outcome) => {
                let observer = &self.context.observer;
                observer
                    .succeeded(&outcome.audit, self.leader.as_ref().map_or(0, |leader| leader.mirror.bytes_on_disk()));
                observer.enter(Phase::Idle, None, None);
                failpoint::pass("cycle-end");
            }
            Err(error) => {
                self.source.abandon();
                if self.leader.as_ref().is_some_and(|leader| leader.publishing)
                    || !matches!(error.kind, Kind::Database | Kind::Conflict | Kind::Held)
                {
                    self.resign();
                }
                if error.kind == Kind::Damaged {
                    self.context.state_dir.discard_mirror()?;
                }
            }
        }
        outcome
    }

    /// Lets go of the transactional id and the mirror. The next cycle recovers.
    pub(crate) fn resign(&mut self) {
        self.leader = None;
        self.context.log.release();
    }

    fn five_steps(&mut self) -> Result<Outcome> {
        let started = Instant::now();
        let Some((moment, plan)) = self.snapshot()? else {
            return Ok(Outcome { audit: publish::empty_audit(&self.context.config, started), ..Outcome::default() });
        };
        let Self { source, context, leader: Some(leader), .. } = self else {
            unreachable!("a snapshot is only taken after recovery")
        };

        // 1 and 2: read, and diff. The snapshot ends before Kafka is touched, so an outage there holds no lock.
        let read_began = Instant::now();
        let found = Reading {
            config: &context.config,
            source: source.as_mut(),
            plan: &plan,
            moment: &moment,
            checkpoint: &leader.checkpoint,
            mirror: &leader.mirror,
            limits: &leader.limits,
            spill: context.state_dir.path(),
            observer: &context.observer,
        }
        .run();
        let found: CycleRead = self.planner.unless_outdated(found, source.as_mut(), &context.config)?;
        source.validate_and_end()?;
        let read_time = read_began.elapsed();
        failpoint::pass("after-read");
        found.check_deletes(&plan, &leader.checkpoint)?;

        // 3: order.
        context.observer.enter(Phase::Order, None, None);
        let mut ordered = Ordered::new(&found.delta, plan.constraints(), &found.matching)?;
        for table in ordered
            .rings
            .iter()
            .map(|&table| &plan.tables[table].label)
            .filter(|table| self.rings_reported.insert((*table).clone()))
        {
            tracing::warn!(
                "{table} has changes that depend on each other in a ring, so no order of their events is valid; they are published next to each other"
            );
        }

        let audit = std::thread::scope(|scope| -> Result<Audit> {
            // 4: publish, with the checkpoint.
            publish::bind(context, leader, &plan, &found)?;
            let promotion = Promotion::prepare(scope, leader, &plan, &found.delta);
            let (audit, published) = publish::publish(context, leader, &plan, &moment, &found, &mut ordered, started)?;

            // 5: promote, and acknowledge.
            if let Some(published) = published {
                promotion.commit(context, leader, &plan, &published)?;
                failpoint::pass("before-acknowledge");
                promote::acknowledge(context, source.as_mut(), &plan, &found, &published)?;
            }
            Ok(audit)
        })?;
        Ok(Outcome { audit, read_time, backlog: found.outboxes.iter().any(|outbox| outbox.backlog) })
    }

    /// Takes a snapshot whose tables have all been recovered. `None` if the source says that it is not ready.
    fn snapshot(&mut self) -> Result<Option<(SnapshotInfo, Arc<Plan>)>> {
        if let Some(leader) = &mut self.leader {
            leader.keep_watch(&mut self.context)?;
        }
        loop {
            self.context.observer.enter(Phase::Read, None, None);
            let Some((moment, plan)) = self.planner.begin(self.source.as_mut(), &self.context.config)? else {
                return Ok(None);
            };
            if self.leader.as_ref().is_some_and(|leader| leader.has_recovered(&plan)) {
                failpoint::pass("after-snapshot");
                return Ok(Some((moment, plan)));
            }
            // The plan came first, so that a wrong configuration neither creates topics nor fences a running connector.
            self.source.validate_and_end()?;
            self.context.observer.enter(Phase::Recover, None, None);
            let leader = match self.leader.take() {
                Some(leader) => leader,
                None => Leader::take_over(&mut self.context)?,
            };
            self.leader.insert(leader).recover(&mut self.context, &plan)?;
        }
    }
}
