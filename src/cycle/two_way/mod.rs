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
mod peer_reader;
mod peers_names;
mod repair;
mod replacement;
mod report;
mod suspicion;

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::leadership::Leadership;
use super::planning::holds::Holds;
use super::planning::planned_source::PlannedSource;
use super::read::outcome::{CycleRead, Origin, Undo};
use super::read::reading::AnySnapshot;
use super::{Cycle, Outcome};
use crate::config::{Config, Side};
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::plan::two_way;
use crate::source::Source;

use ledger::{OpenPartner, Partners};
use likeness::Likeness;
use peer_reader::PeerReader;
use report::combine;

/// The second database, and the ways to write to both.
pub(crate) struct Peer {
    reader: PeerReader,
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
            reader: PeerReader {
                planned: PlannedSource::new(source, config),
            },
            openers,
            partners: None,
        }
    }

    pub(super) fn database(&mut self) -> &mut dyn Source {
        self.reader.planned.database.as_mut()
    }

    pub(super) fn take_planning_time(&mut self) -> Duration {
        self.reader.planned.planner.take_time()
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
        source.planner.is_beyond_agreement() || self.reader.planned.planner.is_beyond_agreement()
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
            if !agreeing::agree(leadership, [source, &mut self.reader.planned], holds)? {
                return Ok(false);
            }
            let recovered = leadership.begin(source, holds, |_, snapshot| snapshot.validate())?;
            let Some((mut cycle, ())) = recovered else {
                return Ok(false);
            };
            let peers_plan = self.reader.plan_now(&cycle)?;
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
            (plans[Side::Peer as usize], likeness) = self.reader.examine(cycle, &read)?;
        }
        if is_retry {
            // The sides may have been met without the table.
            partners.demand_preparations([&plans[0], &plans[1]])?;
        }
        let outcome = exchange::pass_on(cycle, &mut partners, &plans, source, read, &likeness)?;
        self.partners = Some(partners);
        Ok(outcome)
    }

    fn peers_turn(&mut self, cycle: &mut Cycle, origin: Origin) -> Result<Outcome> {
        cycle.started = Instant::now();
        let (mut read, plan) = self.reader.read(cycle)?;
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
        let (peer, unknown) = (&mut self.reader.planned, &Likeness::default());
        let outcome = exchange::pass_on(cycle, &mut partners, &plans, peer, read, unknown)?;
        self.partners = Some(partners);
        Ok(outcome)
    }

    /// They come back only if the turn succeeds.
    fn take_partners(&mut self) -> Result<Partners> {
        let partners = self.partners.take();
        partners.ok_or_else(|| Kind::Conflict.error("the sides are looked at again"))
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
