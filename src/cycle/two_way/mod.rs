//! A two-way cycle: two ordinary ones, the source's and then the peer's, each with one more step.
//!
//! ```text
//!  one side ──read, diff, order──▶ delta ──deliver──▶ the other side ──▶ Kafka ──▶ mirror
//! ```
//!
//! Invariant: the mirror is what the sides last agreed on. It takes a side's row only once the
//! other side has merged that row into its own and committed. Whatever the other side then holds
//! beyond it is its own edit, and comes back in its turn.

mod agreeing;
pub(crate) mod change;
mod committed;
pub(crate) mod conflict;
pub(crate) mod delivery;
mod exchange;
mod fill;
mod journal;
pub(crate) mod ledger;
mod likeness;
mod meeting;
mod peers_names;
mod repair;
mod replacement;
mod suspicion;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::diff::Baseline;
use super::leadership::Leadership;
use super::planning::holds::Holds;
use super::planning::planned_source::{PlannedSnapshot, PlannedSource};
use super::read::accidents::Accidents;
use super::read::outcome::{CycleRead, Origin, Undo};
use super::read::reading::{AnySnapshot, Reading};
use super::{Cycle, Outcome};
use crate::config::{Config, Side};
use crate::error::{Error, Kind, Result};
use crate::failpoint;
use crate::observe::lag::{Lag, LagReason, Lags};
use crate::plan::{Plan, two_way};
use crate::source::Source;

use ledger::{OpenPartner, Partners, on};
use likeness::Likeness;
use peers_names::{in_sources_names, peers_lags, unlike};

/// The second database, and the ways to write to both.
pub(crate) struct Peer {
    source: PlannedSource,
    openers: [OpenPartner; 2],
    /// `None` until the sides have been met, and after any failure in between.
    partners: Option<Partners>,
}

impl Peer {
    pub(crate) fn new(
        source: Box<dyn Source>,
        config: Arc<Config>,
        openers: [OpenPartner; 2],
    ) -> Self {
        Self {
            source: PlannedSource::new(source, config),
            openers,
            partners: None,
        }
    }

    pub(super) fn database(&mut self) -> &mut dyn Source {
        self.source.database.as_mut()
    }

    pub(super) fn take_planning_time(&mut self) -> Duration {
        self.source.planner.take_time()
    }

    pub(super) fn disconnect(&mut self) {
        self.partners = None;
    }

    /// `None` if the source says that it is not ready.
    pub(super) fn cycle(
        &mut self,
        leadership: &mut Leadership,
        source: &mut PlannedSource,
        holds: &mut Holds,
    ) -> Result<Option<Outcome>> {
        let mut outcome = self.agreed_turns(leadership, source, holds)?;
        // Rows that the peer deleted have stayed in the source, whose turn brings them back.
        if let Some(first) = outcome.take_if(|outcome| outcome.backlog) {
            let second = self.agreed_turns(leadership, source, holds)?;
            let both = second.into_iter().fold(first, combine);
            outcome = Some(Outcome {
                backlog: false,
                ..both
            });
        }
        Ok(outcome)
    }

    fn agreed_turns(
        &mut self,
        leadership: &mut Leadership,
        source: &mut PlannedSource,
        holds: &mut Holds,
    ) -> Result<Option<Outcome>> {
        match self.both_turns(leadership, source, holds) {
            // A migration is no failure: the sides are compared and met again.
            Err(error) if error.kind == Kind::Conflict && self.is_beyond_agreement(source) => {
                self.disconnect();
                self.both_turns(leadership, source, holds)
            }
            outcome => outcome,
        }
    }

    fn is_beyond_agreement(&self, source: &PlannedSource) -> bool {
        source.planner.is_beyond_agreement() || self.source.planner.is_beyond_agreement()
    }

    fn both_turns(
        &mut self,
        leadership: &mut Leadership,
        source: &mut PlannedSource,
        holds: &mut Holds,
    ) -> Result<Option<Outcome>> {
        match self.turns_in_order(leadership, source, holds) {
            Err(error) if delivery::awaits_peers_turn(&error) => {
                let ahead = self.peers_turn_ahead(leadership, source, holds)?;
                let rest = self.turns_in_order(leadership, source, holds)?;
                Ok(ahead.into_iter().chain(rest).reduce(combine))
            }
            outcome => outcome,
        }
    }

    /// Edits of headers that the peer has deleted wait for its turn, and may be too many to wait.
    fn peers_turn_ahead(
        &mut self,
        leadership: &mut Leadership,
        source: &mut PlannedSource,
        holds: &mut Holds,
    ) -> Result<Option<Outcome>> {
        if !self.meet(leadership, source, holds)? {
            return Ok(None);
        }
        let begun = leadership.begin(source, holds, |_, snapshot| snapshot.validate())?;
        let Some((mut cycle, ())) = begun else {
            return Ok(None);
        };
        // Those deletes must not wait for a sweep, or for a whole cycle.
        cycle.context.woken = None;
        let references = delivery::two_way_references(&cycle.plan);
        let headers = references.map(|it| it.header.table).collect();
        let checkpoint = &mut cycle.leader.checkpoint;
        committed::forget_marks(checkpoint, &cycle.plan, Side::Peer, &headers);
        self.peers_turn(&mut cycle, Origin::PeerAhead).map(Some)
    }

    /// Meets the sides, unless they have been met. `false` if the source is not ready.
    fn meet(
        &mut self,
        leadership: &mut Leadership,
        source: &mut PlannedSource,
        holds: &mut Holds,
    ) -> Result<bool> {
        if leadership.leader.is_none() || self.partners.is_none() {
            self.disconnect();
            if !agreeing::agree(leadership, [source, &mut self.source], holds)? {
                return Ok(false);
            }
            let recovered = leadership.begin(source, holds, |_, snapshot| snapshot.validate())?;
            let Some((mut cycle, ())) = recovered else {
                return Ok(false);
            };
            let peers_plan = self.plan_now(&cycle)?;
            let met = meeting::meet(&mut cycle, source.database.as_mut(), &self.openers);
            if met.as_ref().is_err_and(|error| error.tables.is_empty()) {
                // An unpublished delivery may need a table that is held.
                holds.release();
            }
            let mut partners = met?;
            partners.demand_preparations([&cycle.plan, &peers_plan])?;
            self.partners = Some(partners);
        }
        Ok(true)
    }

    fn turns_in_order(
        &mut self,
        leadership: &mut Leadership,
        source: &mut PlannedSource,
        holds: &mut Holds,
    ) -> Result<Option<Outcome>> {
        if !self.meet(leadership, source, holds)? {
            return Ok(None);
        }
        let mut outcomes = self.repair_turns(leadership, source, holds)?;
        outcomes.extend(self.ordinary_turns(leadership, source, holds)?);
        Ok(outcomes.into_iter().reduce(combine))
    }

    fn repair_turns(
        &mut self,
        leadership: &mut Leadership,
        source: &mut PlannedSource,
        holds: &mut Holds,
    ) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        leadership.follow_requests(holds)?;
        for trusted in Side::BOTH {
            let untrusted = trusted.other();
            for origin in [
                Origin::Repair(untrusted, Undo::Deletes),
                Origin::Side(trusted),
                Origin::Repair(untrusted, Undo::All),
            ] {
                match self.repair_turn(leadership, source, holds, trusted, origin)? {
                    Some(outcome) => outcomes.push(outcome),
                    None => break,
                }
            }
        }
        Ok(outcomes)
    }

    /// One of the turns that [`repair`] describes. `None` if no table waits for it.
    fn repair_turn(
        &mut self,
        leadership: &mut Leadership,
        source: &mut PlannedSource,
        holds: &mut Holds,
        trusted: Side,
        origin: Origin,
    ) -> Result<Option<Outcome>> {
        let leader = leadership.leader.as_ref();
        if !leader.is_some_and(|leader| leader.checkpoint.trusts_a_table_of(trusted)) {
            return Ok(None);
        }
        let begun = leadership.begin(source, holds, |cycle, snapshot| {
            let checkpoint = &cycle.leader.checkpoint;
            let is_wanted = !repair::trusting(trusted, &cycle.plan, checkpoint).is_empty();
            if !is_wanted || origin.side() == Side::Peer {
                return snapshot.validate().map(|()| (is_wanted, None));
            }
            Ok((true, Some(read_whole(cycle, snapshot)?)))
        })?;
        let outcome = match begun {
            None | Some((_, (false, _))) => return Ok(None),
            Some((mut cycle, (true, None))) => self.peers_turn(&mut cycle, origin),
            Some((mut cycle, (true, Some(read)))) => {
                self.sources_turn(&mut cycle, source, CycleRead { origin, ..read })
            }
        };
        outcome.map(Some)
    }

    fn ordinary_turns(
        &mut self,
        leadership: &mut Leadership,
        source: &mut PlannedSource,
        holds: &mut Holds,
    ) -> Result<Option<Outcome>> {
        const PEER: Origin = Origin::Side(Side::Peer);
        let Some((mut cycle, read)) = leadership.begin(source, holds, read_whole)? else {
            return Ok(None);
        };
        if let Some(waking) = &mut cycle.context.woken {
            // The peer's new rows would make a loss that is still unread look smaller.
            waking.spare(&read.put_off);
        }
        if cycle.leader.checkpoint.trusted() != Some(Side::Peer) {
            let first = self.sources_turn(&mut cycle, source, read)?;
            return Ok(Some(combine(first, self.peers_turn(&mut cycle, PEER)?)));
        }

        // The trusted side goes first, so the source is read again after it.
        drop(read);
        let first = self.peers_turn(&mut cycle, PEER)?;
        let Some((mut cycle, read)) = leadership.begin(source, holds, read_whole)? else {
            return Ok(None);
        };
        if cycle.leader.checkpoint.trusted() != Some(Side::Peer) {
            return Err(Kind::Conflict.error("another side is to be trusted now"));
        }
        let second = self.sources_turn(&mut cycle, source, read)?;
        Ok(Some(combine(first, second)))
    }

    fn sources_turn(
        &mut self,
        cycle: &mut Cycle,
        source: &mut PlannedSource,
        read: CycleRead,
    ) -> Result<Outcome> {
        let mut partners = self.take_partners()?;
        let mut plans = [cycle.plan.clone(), cycle.plan.clone()];
        let is_retry = suspicion::retries_a_hold(&cycle.leader.checkpoint, &cycle.plan);
        let mut likeness = Likeness::default();
        if !read.delta.is_empty() || is_retry {
            (plans[Side::Peer as usize], likeness) = self.examine(cycle, &read)?;
        }
        if is_retry {
            // The sides may have been met without the table.
            partners.demand_preparations([&plans[0], &plans[1]])?;
        }
        let outcome = exchange::pass_on(cycle, &mut partners, &plans, source, read, &likeness)?;
        self.partners = Some(partners);
        Ok(outcome)
    }

    /// The peer's plan, and the source's rows that it has already. Fails if a table there has had an
    /// accident that the source's turn would hide.
    fn examine(&mut self, cycle: &Cycle, sources: &CycleRead) -> Result<(Arc<Plan>, Likeness)> {
        let config = self.source.config.clone();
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

    fn peers_turn(&mut self, cycle: &mut Cycle, origin: Origin) -> Result<Outcome> {
        cycle.started = Instant::now();
        let config = self.source.config.clone();
        let (snapshot, plan) = self.begin(cycle)?;
        let read = read_peer(cycle, &config, (snapshot, plan.clone()), None);
        let mut read = read.map_err(|error| self.explain(error))?;
        read.origin = origin;
        if origin == Origin::PeerAhead {
            // What is left out below may be the evidence of an accident.
            read.check_deletes(&cycle.plan, &cycle.leader.checkpoint)?;
            // The peer's own edits may be of headers that the source has deleted, and as many.
            let constraints = cycle.plan.constraints();
            read.leave_out(&cycle.plan, &cycle.leader.checkpoint, |change| {
                constraints.is_free_edit(change)
            })?;
        }
        failpoint::pass("after-peer-read");

        let mut partners = self.take_partners()?;
        let plans = [cycle.plan.clone(), plan];
        let (peer, unknown) = (&mut self.source, &Likeness::default());
        let outcome = exchange::pass_on(cycle, &mut partners, &plans, peer, read, unknown)?;
        self.partners = Some(partners);
        Ok(outcome)
    }

    /// They come back only if the turn succeeds.
    fn take_partners(&mut self) -> Result<Partners> {
        let partners = self.partners.take();
        partners.ok_or_else(|| Kind::Conflict.error("the sides are looked at again"))
    }

    /// Refuses a peer whose tables are unlike the source's.
    fn begin(&mut self, cycle: &Cycle) -> Result<PlannedSnapshot<'_>> {
        let peer = &mut self.source;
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
        let error = self.source.explain(error);
        on(Side::Peer, in_sources_names(&self.source.config, error))
    }

    fn plan_now(&mut self, cycle: &Cycle) -> Result<Arc<Plan>> {
        let (snapshot, plan) = self.begin(cycle)?;
        snapshot.validate().map(|()| plan)
    }
}

fn read_whole(cycle: &mut Cycle, snapshot: AnySnapshot) -> Result<CycleRead> {
    two_way::check_agreed(&cycle.plan)?;
    meeting::check_shared_past(&cycle.leader.checkpoint, &cycle.plan)?;
    failpoint::pass("after-snapshot");
    // A slice would be published before the rest of its table had been delivered.
    let read = cycle.read_and_diff(snapshot, None)?;
    failpoint::pass("after-read");
    Ok(read)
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

/// One report for a cycle's turns. The audit topic has a record for each.
fn combine(mut first: Outcome, second: Outcome) -> Outcome {
    let audit = &mut first.audit;
    for more in second.audit.tables {
        // The plan may have changed between two turns.
        let Some(table) = audit.tables.iter_mut().find(|it| it.table == more.table) else {
            audit.tables.push(more);
            continue;
        };
        table.rows_read += more.rows_read;
        table.creates += more.creates;
        table.updates += more.updates;
        table.deletes += more.deletes;
        table.bad_rows += more.bad_rows;
        table.missed += more.missed;
        table.swept |= more.swept;
        table.duration_ms += more.duration_ms;
    }
    audit.events += second.audit.events;
    audit.duration_ms += second.audit.duration_ms;
    audit.ts_ms = second.audit.ts_ms;
    audit.cycle = second.audit.cycle.or(audit.cycle.take());
    audit.schema_changes.extend(second.audit.schema_changes);
    audit.lagging = second.audit.lagging;
    first.backlog |= second.backlog;
    first.read_time += second.read_time;
    for (family, rest) in second.rests {
        first.rests.entry(family).or_default().add(rest);
    }
    first
}
