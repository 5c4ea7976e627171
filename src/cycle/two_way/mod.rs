//! A two-way cycle: two ordinary ones, the source's and then the peer's, each with one more step.
//!
//! ```text
//!  one side ──read, diff, order──▶ delta ──deliver──▶ the other side ──▶ Kafka transaction ──▶ mirror
//! ```
//!
//! Invariant: the mirror is what the sides last agreed on. It takes a side's row only once the other side has merged that
//! row into its own and committed. Whatever the other side then holds beyond it is its own edit, and comes back in its turn.

pub(crate) mod conflict;
pub(crate) mod delivery;
mod journal;
pub(crate) mod ledger;
mod meeting;
pub(crate) mod parcel;
mod record;

use std::sync::Arc;
use std::time::Instant;

use super::planner::Planner;
use super::read::CycleRead;
use super::{Connector, Outcome, hold, publish};
use crate::checkpoint::Checkpoint;
use crate::config::{Config, ConflictRule, Side};
use crate::delta::order::Ordered;
use crate::delta::sort::Sorter;
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::plan::{Plan, two_way};
use crate::source::{Snapshot, Source};
use delivery::{Delivered, Delivery};
use ledger::{Books, OpenPartner, on};
pub(super) use record::Exchange;

/// The second database, and the ways to write to both.
pub(crate) struct Peer {
    pub(super) source: Box<dyn Source>,
    config: Arc<Config>,
    planner: Planner,
    openers: [OpenPartner; 2],
    /// `None` until the sides have been met, and after any failure in between.
    books: Option<Books>,
}

impl Peer {
    pub(crate) fn new(source: Box<dyn Source>, config: Arc<Config>, openers: [OpenPartner; 2]) -> Self {
        Self { source, config, planner: Planner::default(), openers, books: None }
    }

    pub(super) fn is_met(&self) -> bool {
        self.books.is_some()
    }

    pub(super) fn forget(&mut self) {
        self.books = None;
    }

    /// A snapshot, and the plan of the tables as it has them.
    fn begin(&mut self, checkpoint: &Checkpoint) -> Result<(Box<dyn Snapshot + '_>, Arc<Plan>)> {
        self.source.watch(self.planner.watched());
        let mut snapshot = self.source.begin().map_err(|error| on(Side::Peer, error))?;
        let lags = hold::paused(checkpoint, &self.config);
        let plan = self.planner.plan(snapshot.as_mut(), &self.config, lags).map_err(unlike)?;
        Ok((snapshot, plan.unwrap_or_default()))
    }
}

/// What one side's read is for.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    Merge(ConflictRule),
    /// The side is trusted, so its rows are published as they are.
    Lead,
    /// The other side is trusted, so this one's differences are undone.
    Follow,
}

impl Connector {
    pub(super) fn both_ways(&mut self, conflict: ConflictRule) -> Result<Outcome> {
        let started = Instant::now();
        let turned_away =
            |this: &Self| Outcome { audit: publish::empty_audit(&this.context.config, started), ..Outcome::default() };
        let Some((plan, read)) = self.read_and_diff(false)? else { return Ok(turned_away(self)) };
        let trusted = self.leader().checkpoint.trusted();
        let turn = |side| {
            trusted.map_or(Turn::Merge(conflict), |trusted| if side == trusted { Turn::Lead } else { Turn::Follow })
        };
        if trusted != Some(Side::Peer) {
            let first = self.pass_on(&plan, None, read, turn(Side::Source), started)?;
            return Ok(first.followed_by(self.peers_turn(&plan, turn(Side::Peer))?));
        }
        drop(read);
        let first = self.peers_turn(&plan, Turn::Lead)?;
        let Some((plan, read)) = self.read_and_diff(false)? else { return Ok(turned_away(self)) };
        if self.leader().checkpoint.trusted() != trusted {
            return Err(Kind::Conflict.error("another side is to be trusted now"));
        }
        Ok(first.followed_by(self.pass_on(&plan, None, read, Turn::Follow, Instant::now())?))
    }

    fn peers_turn(&mut self, plan: &Plan, turn: Turn) -> Result<Outcome> {
        let started = Instant::now();
        let Self { context, leader: Some(leader), peer: Some(peer), .. } = self else {
            unreachable!("the source has been read")
        };
        let config = peer.config.clone();
        let (snapshot, own_plan) = peer.begin(&leader.checkpoint)?;
        two_way::check_alike(plan, &own_plan)?;
        let read = leader.read_peer(context, &config, &own_plan, snapshot);
        let read =
            read.map_err(|error| on(Side::Peer, peer.planner.explain(error, peer.source.as_mut(), &peer.config)))?;
        failpoint::pass("after-peer-read");
        self.pass_on(plan, Some(own_plan), read, turn, started)
    }

    /// `plan` is the source's. The peer's is given if that side was read.
    fn pass_on(
        &mut self,
        plan: &Plan,
        peers_plan: Option<Arc<Plan>>,
        mut read: CycleRead,
        turn: Turn,
        started: Instant,
    ) -> Result<Outcome> {
        read.exchange = Some(Exchange::default());
        let receiver = if turn == Turn::Follow { read.side } else { read.side.other() };
        let mut books =
            self.peer().books.take().ok_or_else(|| Kind::Conflict.error("the sides are looked at again"))?;
        if !read.delta.is_empty() {
            let peers_plan = peers_plan.clone().map_or_else(|| self.plan_peer(plan), Ok)?;
            let receivers_plan = if receiver == Side::Peer { &peers_plan } else { plan };
            self.exchange(&mut books, plan, receivers_plan, &mut read, turn)?;
        }
        let has_journal = read.exchange.as_ref().is_some_and(Exchange::has_journal);
        read.meets_trust = turn == Turn::Follow;
        let outcome = self.order_and_publish(plan, peers_plan.as_deref().unwrap_or(plan), &read, started)?;
        if has_journal {
            books.clear_journal(receiver)?;
        }
        self.peer().books = Some(books);
        Ok(outcome)
    }

    fn plan_peer(&mut self, plan: &Plan) -> Result<Arc<Plan>> {
        let Self { leader: Some(leader), peer: Some(peer), .. } = self else {
            unreachable!("the source has been read")
        };
        let (snapshot, own_plan) = peer.begin(&leader.checkpoint)?;
        snapshot.validate()?;
        two_way::check_alike(plan, &own_plan).map(|()| own_plan)
    }

    /// Delivers the changes, and leaves in `read` those that are to be published.
    fn exchange(
        &mut self,
        books: &mut Books,
        plan: &Plan,
        receivers_plan: &Plan,
        read: &mut CycleRead,
        turn: Turn,
    ) -> Result<()> {
        let Self { context, leader: Some(leader), .. } = self else { unreachable!("a side has been read") };
        let receiver = if turn == Turn::Follow { read.side } else { read.side.other() };
        let giver = receiver.other();
        // After the read, so that a backup with the next serial has all that was read.
        Side::BOTH.into_iter().try_for_each(|side| books.resume(side))?;
        read.check_losses(
            plan,
            &leader.checkpoint,
            |counts| if turn == Turn::Follow { counts.creates } else { counts.deletes },
        )
        .map_err(|error| on(giver, error))?;
        if turn == Turn::Lead {
            books.commit(receiver, None)?;
            books.commit(giver, Some(books.next(giver, None)))?;
            leader.note_serials(&books.ledgers);
            return Ok(());
        }

        let spill = context.state_dir.path();
        let conflict = if let Turn::Merge(conflict) = turn { Some(conflict) } else { None };
        let mut delivery =
            Delivery::new(books.sides[receiver as usize].as_mut(), receivers_plan, giver, conflict, spill);
        let mut ordered = Ordered::new(&read.delta, plan.constraints(), &read.matching)?;
        let pushed = match turn {
            Turn::Follow => parcel::each_undoing(&mut ordered, Sorter::new(spill), |parcel| delivery.push(parcel)),
            _ => parcel::each(&mut ordered, |parcel| delivery.push(parcel)),
        };
        let recorded = &leader.sync_state().of(receiver).refused;
        let delivered = pushed.and_then(|()| delivery.finish(recorded)).map_err(|error| on(receiver, error))?;
        let Delivered { journal, waiting, kept } = delivered;
        if let Some((table, key)) = waiting.iter().min().filter(|_| turn == Turn::Follow) {
            let (table, key) = (&plan.tables[*table].label, plan.tables[*table].show_key(key));
            return Err(Kind::Held.error(format!(
                "{table}: the {receiver} refuses the {giver}'s row {key}, or has it locked; correct that"
            )));
        }
        read.leave_out(
            plan,
            &leader.checkpoint,
            |change| turn == Turn::Follow || waiting.contains(&(change.table, change.key.to_vec())),
            turn != Turn::Follow,
        )?;
        if journal.is_empty() {
            return Side::BOTH.into_iter().try_for_each(|side| books.commit(side, None));
        }

        books.commit(giver, Some(books.next(giver, None)))?;
        let side = books.sides[receiver as usize].as_mut();
        side.clear_journal().and_then(|()| journal.store(side)).map_err(|error| on(receiver, error))?;
        failpoint::pass("before-delivery");
        books.commit(receiver, Some(books.next(receiver, Some(books.ledgers[giver as usize].serial))))?;
        failpoint::pass("after-delivery");
        leader.note_serials(&books.ledgers);
        leader.forget_marks(plan, receiver, kept);
        read.exchange = Some(Exchange::of(receiver, journal));
        Ok(())
    }

    fn peer(&mut self) -> &mut Peer {
        self.peer.as_mut().expect("the connector is two-way")
    }
}

/// A table that the peer lacks may be on its way, as in a migration.
fn unlike(error: crate::error::Error) -> crate::error::Error {
    let error = on(Side::Peer, error);
    if error.kind == Kind::Config { two_way::must_be_alike(&error.message) } else { error }
}

impl Outcome {
    /// One report for both sides' turns. The audit topic has a record for each.
    fn followed_by(mut self, later: Self) -> Self {
        for (table, more) in self.audit.tables.iter_mut().zip(later.audit.tables) {
            table.rows_read += more.rows_read;
            table.creates += more.creates;
            table.updates += more.updates;
            table.deletes += more.deletes;
            table.bad_rows += more.bad_rows;
            table.missed += more.missed;
            table.swept |= more.swept;
            table.duration_ms += more.duration_ms;
        }
        self.audit.events += later.audit.events;
        self.audit.duration_ms += later.audit.duration_ms;
        self.audit.ts_ms = later.audit.ts_ms;
        self.audit.cycle = later.audit.cycle.or(self.audit.cycle);
        self.audit.schema_changes.extend(later.audit.schema_changes);
        Self { read_time: self.read_time + later.read_time, ..self }
    }
}
