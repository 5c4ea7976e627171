//! One side's turn after its read: deliver its changes to the other side, and publish those that
//! arrived.
//!
//! Invariant: the giver's serial is committed before the receiver's rows, and those before anything
//! is published.

use std::sync::Arc;

use super::committed::{CommittedDelivery, forget_marks, note_serials};
use super::delivery::{Delivered, Delivery, change};
use super::ledger::{Partners, on};
use crate::config::Side;
use crate::cycle::publish::Appendix;
use crate::cycle::read::outcome::{CycleRead, Origin};
use crate::cycle::{Cycle, Outcome};
use crate::delta::order::Ordered;
use crate::delta::sort::Sorter;
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::plan::Plan;
use crate::source::Source;

pub(super) struct Exchange {
    pub(super) partners: Partners,
    /// The source's, and the peer's.
    pub(super) plans: [Arc<Plan>; 2],
}

impl Exchange {
    /// `source` is the side that was read.
    pub(super) fn pass_on(
        mut self,
        cycle: &mut Cycle,
        source: &mut dyn Source,
        mut read: CycleRead,
    ) -> Result<(Outcome, Partners)> {
        let side = read.origin.side();
        let trusted = cycle.leader.checkpoint.trusted();
        if trusted == Some(side.other()) {
            read.origin = Origin::Untrusted(side);
        }
        let own_plan = self.plans[side as usize].clone();
        if read.delta.is_empty() {
            return Ok((
                cycle.order_publish_promote(&read, (source, &own_plan), None)?,
                self.partners,
            ));
        }

        let giver = trusted.unwrap_or(side);
        let receiver = giver.other();
        // After the read, so that a backup with the next serial has all that was read.
        Side::BOTH
            .into_iter()
            .try_for_each(|side| self.partners.resume(side))?;
        read.check_deletes(&cycle.plan, &cycle.leader.checkpoint)
            .map_err(|error| on(giver, error))?;
        let mut delivery = None;
        if trusted == Some(side) {
            // Its rows are published as they are, and reach the other side in that side's turn.
            self.partners.commit(receiver, None)?;
            self.partners
                .commit(giver, Some(self.partners.next(giver, None)))?;
        } else {
            let Delivered { journal, kept, .. } = self.deliver(cycle, &mut read, receiver)?;
            if journal.is_empty() {
                Side::BOTH
                    .into_iter()
                    .try_for_each(|side| self.partners.commit(side, None))?;
            } else {
                let committed = CommittedDelivery::commit(&mut self.partners, receiver, journal)?;
                failpoint::pass("after-delivery");
                delivery = Some((committed, kept));
            }
        }

        let outcome = cycle.unsettled(|cycle| {
            note_serials(&mut cycle.leader.checkpoint, &self.partners);
            if let Some((_, kept)) = &delivery {
                forget_marks(&mut cycle.leader.checkpoint, &cycle.plan, receiver, kept);
            }
            let conflicts = delivery
                .as_ref()
                .map(|(committed, _)| committed as &dyn Appendix);
            cycle.order_publish_promote(&read, (source, &own_plan), conflicts)
        })?;
        if delivery.is_some() {
            self.partners.clear_journal(receiver)?;
        }
        Ok((outcome, self.partners))
    }

    /// Writes the changes to the receiver, without a commit, and leaves in `read` those that are to
    /// be published.
    fn deliver(
        &mut self,
        cycle: &Cycle,
        read: &mut CycleRead,
        receiver: Side,
    ) -> Result<Delivered> {
        let Cycle {
            context,
            leader,
            plan,
            ..
        } = cycle;
        let giver = receiver.other();
        let spill = context.state_dir.path();
        // An untrusted side's own differences are undone, whatever the rule for conflicts.
        let is_undoing = matches!(read.origin, Origin::Untrusted(_));
        let rule = if is_undoing {
            None
        } else {
            context.config.peer.as_ref().map(|peer| peer.conflict)
        };
        let partner = self.partners.sides[receiver as usize].as_mut();
        let mut delivery =
            Delivery::new(partner, &self.plans[receiver as usize], giver, rule, spill);
        let mut ordered = Ordered::new(&read.delta, plan.constraints(), &read.matching)?;
        let pushed = if is_undoing {
            change::each_undoing(&mut ordered, Sorter::new(spill), |change| {
                delivery.push(change)
            })
        } else {
            change::each(&mut ordered, |change| delivery.push(change))
        };
        let sync = leader.checkpoint.head.sync.clone().unwrap_or_default();
        let recorded = &sync.sides[receiver as usize].refused;
        let delivered = pushed
            .and_then(|()| delivery.finish(recorded))
            .map_err(|error| on(receiver, error))?;

        let waiting = &delivered.waiting;
        if !is_undoing {
            read.leave_out(plan, &leader.checkpoint, |change| {
                waiting.contains(&(change.table, change.key.to_vec()))
            })?;
        } else if let Some((table, key)) = waiting.iter().min() {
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
}
