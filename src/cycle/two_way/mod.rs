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
mod journal;
pub(crate) mod ledger;
mod meeting;

use std::sync::Arc;
use std::time::Instant;

use super::diff::Baseline;
use super::leadership::Leadership;
use super::planning::holds::{self, Holds};
use super::planning::planned_source::{PlannedSnapshot, PlannedSource};
use super::read::outcome::CycleRead;
use super::read::reading::Reading;
use super::{Cycle, Outcome};
use crate::config::{Config, Side};
use crate::error::{Error, Kind, Result};
use crate::failpoint;
use crate::plan::{Plan, two_way};
use crate::source::Source;

use ledger::{OpenPartner, Partners, on};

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
        if leadership.leader.is_none() || self.partners.is_none() {
            self.disconnect();
            if !agreeing::agree(leadership, [source, &mut self.source], holds)? {
                return Ok(None);
            }
            let recovered = leadership.begin(source, holds, |_, snapshot| snapshot.validate())?;
            let Some((mut cycle, ())) = recovered else {
                return Ok(None);
            };
            let peers_plan = self.plan_now(&cycle)?;
            let mut partners = meeting::meet(&mut cycle, source.database.as_mut(), &self.openers)?;
            partners.demand_preparations([&cycle.plan, &peers_plan])?;
            self.partners = Some(partners);
        }
        let Some((mut cycle, read)) = read_source(leadership, source, holds)? else {
            return Ok(None);
        };
        if cycle.leader.checkpoint.trusted() != Some(Side::Peer) {
            let first = self.sources_turn(&mut cycle, source, read)?;
            return Ok(Some(combine(first, self.peers_turn(&mut cycle)?)));
        }

        // The trusted side goes first, so the source is read again after it.
        drop(read);
        let first = self.peers_turn(&mut cycle)?;
        let Some((mut cycle, read)) = read_source(leadership, source, holds)? else {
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
        if !read.delta.is_empty() {
            plans[Side::Peer as usize] = self.plan_now(cycle)?;
        }
        let outcome = exchange::pass_on(cycle, &mut partners, &plans, source, read)?;
        self.partners = Some(partners);
        Ok(outcome)
    }

    fn peers_turn(&mut self, cycle: &mut Cycle) -> Result<Outcome> {
        cycle.started = Instant::now();
        let config = self.source.config.clone();
        let (snapshot, plan) = self.begin(cycle)?;
        let checkpoint = cycle.leader.checkpoint.for_peer();
        let baseline = Baseline {
            config: &config,
            plan: &plan,
            checkpoint: &checkpoint,
            ..cycle.baseline()
        };
        let read = Reading::new(baseline, snapshot, None).run(None);
        let read = read.map_err(|error| on(Side::Peer, self.source.explain(error)))?;
        failpoint::pass("after-peer-read");

        let mut partners = self.take_partners()?;
        let plans = [cycle.plan.clone(), plan];
        let outcome = exchange::pass_on(cycle, &mut partners, &plans, &mut self.source, read)?;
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
        let mut snapshot = peer
            .database
            .begin()
            .map_err(|error| on(Side::Peer, error))?;
        let lags = holds::paused(&cycle.leader.checkpoint, &peer.config);
        let plan = peer.planner.plan(snapshot.as_mut(), &peer.config, lags);
        let plan = plan.map_err(unlike)?;
        two_way::check_alike(&cycle.plan, &plan)?;
        Ok((snapshot, plan))
    }

    fn plan_now(&mut self, cycle: &Cycle) -> Result<Arc<Plan>> {
        let (snapshot, plan) = self.begin(cycle)?;
        snapshot.validate().map(|()| plan)
    }
}

fn read_source<'a>(
    leadership: &'a mut Leadership,
    source: &mut PlannedSource,
    holds: &mut Holds,
) -> Result<Option<(Cycle<'a>, CycleRead)>> {
    leadership.begin(source, holds, |cycle, snapshot| {
        two_way::check_agreed(&cycle.plan)?;
        meeting::check_shared_past(&cycle.leader.checkpoint, &cycle.plan)?;
        failpoint::pass("after-snapshot");
        // A slice would be published before the rest of its table had been delivered.
        let read = cycle.read_and_diff(snapshot, None)?;
        failpoint::pass("after-read");
        Ok(read)
    })
}

/// A table that the peer lacks may be on its way, as in a migration.
fn unlike(error: Error) -> Error {
    let error = on(Side::Peer, error);
    match error.kind {
        Kind::Config => two_way::must_be_alike(&error.message),
        _ => error,
    }
}

/// One report for both sides' turns. The audit topic has a record for each.
fn combine(mut first: Outcome, second: Outcome) -> Outcome {
    let audit = &mut first.audit;
    for (table, more) in audit.tables.iter_mut().zip(second.audit.tables) {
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
    first
}
