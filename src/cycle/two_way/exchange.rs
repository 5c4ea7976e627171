//! One side's turn after its read: deliver its changes, and publish those that arrived.
//!
//! Invariant: the giver's serial is committed before the receiver's rows, and those before anything
//! is published.

use std::sync::Arc;

use super::committed::{CommittedDelivery, forget_marks, note_serials};
use super::delivery::{Delivered, Terms, rounds};
use super::ledger::{Partners, on};
use super::likeness::Likeness;
use super::{change, repair};
use crate::config::Side;
use crate::cycle::order::totals::totals_of;
use crate::cycle::planning::planned_source::PlannedSource;
use crate::cycle::publish::Appendix;
use crate::cycle::read::outcome::{CycleRead, Origin, Undo};
use crate::cycle::{Cycle, Outcome};

use crate::delta::sort::Sorter;
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::plan::Plan;
use crate::source::Source;

/// `plans` are the source's and the peer's, and `read_from` is one of those two.
pub(super) fn pass_on(
    cycle: &mut Cycle,
    partners: &mut Partners,
    plans: &[Arc<Plan>; 2],
    read_from: &mut PlannedSource,
    mut read: CycleRead,
    likeness: &Likeness,
) -> Result<Outcome> {
    let side = read.origin.side();
    let trusted = cycle.leader.checkpoint.trusted();
    if trusted == Some(side.other()) {
        read.origin = Origin::Untrusted(side);
    }
    let source: (&mut dyn Source, &Plan) = (read_from.database.as_mut(), &plans[side as usize]);
    if read.delta.is_empty() {
        return cycle.order_publish_promote(&read, source, None);
    }

    let giver = if read.origin.is_undone() {
        side.other()
    } else {
        side
    };
    let receiver = giver.other();
    // After the read, so that a backup with the next serial has all that was read.
    partners.resume(Side::Source)?;
    partners.resume(Side::Peer)?;
    read.check_deletes(&cycle.plan, &cycle.leader.checkpoint)?;
    repair::narrow(&mut read, &cycle.plan, &cycle.leader.checkpoint)?;
    let mut delivery = None;
    let mut must_come_back = false;
    if trusted == Some(side) {
        // Its rows are published as they are, and reach the other side in that side's turn.
        partners.commit(receiver, None)?;
        partners.commit(giver, Some(partners.next(giver, None)))?;
    } else if needs_no_delivery(cycle, &read, likeness) {
        for side in [giver, receiver] {
            partners.commit(side, Some(partners.next(side, None)))?;
        }
        failpoint::pass("after-delivery");
    } else {
        let plan = &plans[receiver as usize];
        let delivered = deliver(cycle, partners, receiver, plan, &mut read, likeness)?;
        must_come_back = receiver == Side::Source && !delivered.stayed.is_empty();
        let Delivered {
            journal,
            kept,
            restamps,
            ..
        } = delivered;
        if journal.is_empty() {
            partners.commit(Side::Source, None)?;
            partners.commit(Side::Peer, None)?;
        } else {
            partners.note_restamps(receiver, restamps);
            let committed = CommittedDelivery::commit(partners, receiver, journal)?;
            failpoint::pass("after-delivery");
            delivery = Some((committed, kept));
        }
    }

    let mut outcome = cycle.unsettled(|cycle| {
        note_serials(&mut cycle.leader.checkpoint, partners);
        if let Some((_, kept)) = &delivery {
            forget_marks(&mut cycle.leader.checkpoint, &cycle.plan, receiver, kept);
        }
        let conflicts = delivery.as_ref().map(|(it, _)| it as &dyn Appendix);
        cycle.order_publish_promote(&read, source, conflicts)
    })?;
    if delivery.is_some() {
        partners.clear_journal(receiver)?;
    }
    outcome.backlog |= must_come_back;
    Ok(outcome)
}

/// Whether the sides begin equal. A journal would then be a second copy of the peer, and is not
/// needed: nothing is written, so the next cycle can compare what an interrupted one has left.
fn needs_no_delivery(cycle: &Cycle, read: &CycleRead, likeness: &Likeness) -> bool {
    let plan = &cycle.plan;
    // That cycle would take equal details for new on both sides, and correct their totals.
    let has_totals = (0..plan.tables.len()).any(|table| totals_of(plan, table).is_some());
    // Only a delivery tells that a refused row has gone through.
    let mut sync = cycle.leader.checkpoint.head.sync.iter();
    let has_refusals = sync.any(|it| !it.sides[Side::Peer as usize].refused.is_empty());
    read.origin == Origin::Side(Side::Source)
        && likeness.covers_all(plan, &read.delta)
        && !has_totals
        && !has_refusals
}

/// Writes the changes to the receiver, without a commit, and leaves in `read` those that are to
/// be published.
fn deliver(
    cycle: &Cycle,
    partners: &mut Partners,
    receiver: Side,
    receivers_plan: &Plan,
    read: &mut CycleRead,
    likeness: &Likeness,
) -> Result<Delivered> {
    let plan = &cycle.plan;
    let checkpoint = &cycle.leader.checkpoint;
    let giver = receiver.other();
    let spill = cycle.context.state_dir.path();
    // An untrusted side's own differences are undone, whatever the rule for conflicts.
    let is_undoing = read.origin.is_undone();
    let rule = match &cycle.context.config.peer {
        Some(peer) if !is_undoing => Some(peer.conflict),
        _ => None,
    };
    let partner = partners.sides[receiver as usize].as_mut();
    let sync = checkpoint.head.sync.clone().unwrap_or_default();
    let is_exchanged = |&table: &usize| {
        let state = checkpoint.table(&plan.tables[table]);
        state.is_some_and(|state| state.peer.is_some())
    };
    let terms = Terms {
        plan: receivers_plan,
        giver,
        conflict: rule,
        overwritten: &repair::trusting(giver, plan, checkpoint),
        exchanged: &(0..plan.tables.len()).filter(is_exchanged).collect(),
        is_partial: matches!(read.origin, Origin::Repair(..)),
        recorded: &sync.sides[receiver as usize].refused,
        restamps: partners.ledgers.each_ref().map(|it| &it.restamps),
        state: &sync,
        likeness: Some(likeness).filter(|_| !is_undoing),
        spill,
    };
    let delivered = rounds::deliver(partner, terms, (&read.delta, &read.matching), |push| {
        let mut ordered = read.ordered(plan)?;
        if is_undoing {
            change::each_undoing(&mut ordered, Sorter::new(spill), push)
        } else {
            change::each(&mut ordered, push)
        }
    });
    let delivered = delivered.map_err(|error| on(receiver, error))?;
    for (table, read) in read.tables.iter_mut().enumerate() {
        if let Some(read) = read {
            read.waiting = delivered.waiting_by_table.get(&table).cloned();
        }
    }

    let waiting = &delivered.waiting;
    if !is_undoing {
        read.leave_out(plan, checkpoint, |change| {
            waiting.contains(&(change.table, change.key.to_vec()))
        })?;
    } else if let Some((table, key)) = waiting.iter().min()
        && read.origin != Origin::Repair(receiver, Undo::Deletes)
    {
        if read.origin == Origin::Repair(receiver, Undo::All) {
            return Err(repair::refused(plan, *table, key, receiver));
        }
        let table = &plan.tables[*table];
        return Err(Kind::Held.error(format!(
            "{}: the {receiver} refuses the {giver}'s row {}, or has it locked; correct that",
            table.label,
            table.show_key(key)
        )));
    } else {
        read.delta = cycle.baseline().new_delta();
    }
    Ok(delivered)
}
