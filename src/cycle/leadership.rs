//! Gets a cycle ready: plans, takes over and recovers, until the topics fit a snapshot's plan.
//!
//! Invariant: a cycle either ends with Kafka's checkpoint, the mirror and our memory in agreement,
//! or we forget what we knew, so that the next one recovers from Kafka.

use std::time::Instant;

use super::context::Context;
use super::leader::Leader;
use super::planning::holds::{self, Holds};
use super::planning::planned_source::PlannedSource;

use super::read::reading::AnySnapshot;
use super::schemas::hidden;
use super::{Cycle, recover};
use crate::error::{Error, Kind, Result};
use crate::observe::Phase;
use crate::plan::Plan;

pub(super) struct Leadership {
    pub(super) context: Context,
    /// `None` until we have taken over, and after we have resigned.
    pub(super) leader: Option<Leader>,
}

impl Leadership {
    /// Gives `read` a snapshot whose plan has been recovered, and returns the cycle with what it
    /// has read. `None` if the source says that it is not ready.
    pub(super) fn begin<T>(
        &mut self,
        source: &mut PlannedSource,
        holds: &mut Holds,
        read: impl FnOnce(&mut Cycle, AnySnapshot) -> Result<T>,
    ) -> Result<Option<(Cycle<'_>, T)>> {
        let started = Instant::now();
        if self.context.woken.is_none() {
            self.follow_requests(holds)?;
        }
        let (plan, found) = loop {
            self.context.observer.enter(Phase::Read, None, None);
            let lags = match &self.leader {
                Some(leader) => holds.with_paused(&leader.checkpoint, &self.context.config),
                None => holds.tables(),
            };
            let Some((snapshot, plan)) = source.begin(lags)? else {
                return Ok(None);
            };
            if let Some(leader) = &mut self.leader {
                hidden::check_all(&self.context.config, &leader.checkpoint, &plan.tables)?;
                if leader.topics.cover(&plan, &leader.checkpoint) {
                    let mut cycle = Cycle::new(&mut self.context, leader, plan, started);
                    let found = read(&mut cycle, snapshot);
                    break (cycle.plan, found);
                }
            }
            // The plan came first, so that a wrong configuration neither creates topics nor fences
            // a running connector.
            snapshot.validate()?;
            self.recover(&plan, holds)?;
        };
        let found = found.map_err(|error| source.explain(error))?;
        let leader = self.leader.as_mut();
        Ok(leader.map(|leader| (Cycle::new(&mut self.context, leader, plan, started), found)))
    }

    fn recover(&mut self, plan: &Plan, holds: &mut Holds) -> Result<()> {
        self.context.observer.enter(Phase::Recover, None, None);
        let leader = match &mut self.leader {
            Some(leader) => leader,
            None => {
                let leader = self.leader.insert(recover::take_over(&mut self.context)?);
                let has_pauses = leader.checkpoint.paused().next().is_some();
                if holds.heed_requests(&leader.checkpoint) || has_pauses {
                    // The plan was made before we knew of the requests.
                    return Ok(());
                }
                hidden::check_all(&self.context.config, &leader.checkpoint, &plan.tables)?;
                leader
            }
        };
        recover::recover(&mut self.context, leader, plan)
    }

    /// Returns whether a held table is to be tried again, because a request has come.
    pub(super) fn follow_requests(&mut self, holds: &mut Holds) -> Result<bool> {
        let Some(leader) = &mut self.leader else {
            return Ok(false);
        };
        leader.follow_topics(&mut self.context)?;
        Ok(holds.heed_requests(&leader.checkpoint))
    }

    /// Lets go of the transactional id and the mirror. The next cycle recovers.
    pub(super) fn resign(&mut self) {
        self.leader = None;
        self.context.log.release();
    }

    /// Resigns after an error, unless only the database or one of its tables is at fault and all is
    /// as it was.
    pub(super) fn forget_after(&mut self, error: &Error) -> Result<()> {
        let is_the_databases = holds::is_holdable(&self.context.config, error)
            || error.kind.is_contention()
            || matches!(error.kind, Kind::Database | Kind::Held);
        if !is_the_databases || !self.leader.iter().all(Leader::is_settled) {
            self.resign();
        }
        if error.kind == Kind::Damaged {
            self.context.state_dir.discard_mirror()?;
        }
        Ok(())
    }
}
