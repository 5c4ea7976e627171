//! Reads the peer, by a plan that is like the source's.
//!
//! Invariant: an error names its side, and its tables as the source calls them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::ledger::on;
use super::likeness::Likeness;
use super::peers_names::{in_sources_names, peers_lags, unlike};
use super::{replacement, suspicion};
use crate::config::{Config, Side};
use crate::cycle::Cycle;
use crate::cycle::diff::Baseline;
use crate::cycle::planning::planned_source::{PlannedSnapshot, PlannedSource};
use crate::cycle::read::accidents::Accidents;
use crate::cycle::read::outcome::CycleRead;
use crate::cycle::read::reading::Reading;
use crate::error::{Error, Kind, Result};
use crate::observe::lag::{Lag, LagReason, Lags};
use crate::plan::{Plan, two_way};

pub(super) struct PeerReader {
    pub(super) planned: PlannedSource,
}

impl PeerReader {
    /// All tables that are due, and the plan that they were read by.
    pub(super) fn read(&mut self, cycle: &Cycle) -> Result<(CycleRead, Arc<Plan>)> {
        let config = self.planned.config.clone();
        let (snapshot, plan) = self.begin(cycle)?;
        let read = read_peer(cycle, &config, (snapshot, plan.clone()), None);
        Ok((read.map_err(|error| self.explain(error))?, plan))
    }

    /// The peer's plan, and the source's rows that it has already. Fails if a table there has had an
    /// accident that the source's turn would hide.
    pub(super) fn examine(
        &mut self,
        cycle: &Cycle,
        sources: &CycleRead,
    ) -> Result<(Arc<Plan>, Likeness)> {
        let config = self.planned.config.clone();
        let checkpoint = &cycle.leader.checkpoint;
        let (mut snapshot, plan) = self.begin(cycle)?;
        let likeness = match Likeness::find(snapshot.as_mut(), &plan, checkpoint, &sources.delta) {
            Ok(likeness) => likeness,
            Err(error) => {
                drop(snapshot);
                return Err(self.explain(error));
            }
        };
        let cluster = &snapshot.info().cluster;
        let accidents = Accidents::find(sources, &cycle.plan, checkpoint)?;
        let suspects = suspicion::suspects(checkpoint, &plan, cluster, &sources.delta, &accidents);
        if suspects.is_empty() || checkpoint.trusted().is_some() {
            return snapshot.validate().map(|()| (plan, likeness));
        }
        let read = read_peer(cycle, &config, (snapshot, plan.clone()), Some(suspects));
        let read = read.map_err(|error| self.explain(error))?;
        replacement::check([&sources.delta, &read.delta], &cycle.plan, checkpoint)?;
        let peers = Accidents::find(&read, &cycle.plan, checkpoint)?;
        accidents.refuse_with(&peers, &cycle.plan)?;
        read.check_deletes(&cycle.plan, checkpoint)?;
        Ok((plan, likeness))
    }

    /// Refuses a peer whose tables are unlike the source's.
    fn begin(&mut self, cycle: &Cycle) -> Result<PlannedSnapshot<'_>> {
        let peer = &mut self.planned;
        peer.planner.is_woken = cycle.context.woken.is_some();
        let mut snapshot = peer
            .database
            .begin()
            .map_err(|error| on(Side::Peer, error))?;
        let lags = peers_lags(&peer.config, &cycle.plan);
        let plan = peer
            .planner
            .plan(snapshot.as_mut(), &peer.config, lags.clone());
        let plan = plan.and_then(|plan| check_same_lags(&plan, &lags).map(|()| plan));
        let plan = plan.map_err(|error| unlike(in_sources_names(&peer.config, error)))?;
        two_way::check_alike(&cycle.plan, &plan)?;
        Ok((snapshot, plan))
    }

    /// For the failure of a read.
    fn explain(&mut self, error: Error) -> Error {
        let error = self.planned.explain(error);
        on(Side::Peer, in_sources_names(&self.planned.config, error))
    }

    pub(super) fn plan_now(&mut self, cycle: &Cycle) -> Result<Arc<Plan>> {
        let (snapshot, plan) = self.begin(cycle)?;
        snapshot.validate().map(|()| plan)
    }
}

/// Without `families`, all tables that are due.
fn read_peer(
    cycle: &Cycle,
    config: &Config,
    (snapshot, plan): PlannedSnapshot,
    families: Option<BTreeSet<usize>>,
) -> Result<CycleRead> {
    let checkpoint = cycle.leader.checkpoint.for_peer();
    let baseline = Baseline {
        config,
        plan: &plan,
        checkpoint: &checkpoint,
        ..cycle.baseline()
    };
    let reading = Reading::new(baseline, snapshot, None).minding(&cycle.leader.turnover);
    match families {
        Some(families) => reading.of_families(families).run(None),
        None => reading.woken_for(cycle.context.woken.clone()).run(None),
    }
}

/// Fails for a table that only the peer's plan has held, so that the source's leaves it out too.
fn check_same_lags(plan: &Plan, given: &Lags) -> Result<()> {
    let is_new = |(label, lag): &(&String, &Lag)| {
        lag.reason == LagReason::Held && !given.contains_key(*label)
    };
    match plan.lagging.iter().find(is_new) {
        Some((label, lag)) => Err(Kind::Held.error(&lag.cause).caused_by([label])),
        None => Ok(()),
    }
}
