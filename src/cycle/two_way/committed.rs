//! What a delivery adds to a cycle's Kafka transactions: the serials with the first, and the
//! conflicts with the last.
//!
//! Invariant: the checkpoint counts the conflicts that were sent, so each is in the topic once.

use std::collections::{BTreeMap, BTreeSet};

use super::conflict::Conflict;
use super::journal::{Journal, JournalRecord, Note};
use super::ledger::{Partners, on};
use crate::checkpoint::sync::SideState;
use crate::checkpoint::{Checkpoint, Marks};
use crate::config::Side;
use crate::cycle::context::Context;
use crate::cycle::publish::Appendix;
use crate::cycle::transaction::Transaction;
use crate::error::Result;
use crate::event::{envelope, fixed};
use crate::failpoint;
use crate::kafka::topics;
use crate::plan::Plan;

/// A delivery that its receiver has committed, and that is yet to be published.
pub(super) struct CommittedDelivery {
    pub(super) receiver: Side,
    pub(super) journal: Journal,
}

impl CommittedDelivery {
    /// Commits both sides' open transactions. The receiver's has the rows, and gains the journal.
    pub(super) fn commit(
        partners: &mut Partners,
        receiver: Side,
        journal: Journal,
    ) -> Result<Self> {
        let giver = receiver.other();
        partners.commit(giver, Some(partners.next(giver, None)))?;
        let partner = partners.sides[receiver as usize].as_mut();
        let stored = partner
            .clear_journal()
            .and_then(|()| journal.store(partner));
        stored.map_err(|error| on(receiver, error))?;
        failpoint::pass("before-delivery");
        let givers_serial = partners.ledgers[giver as usize].serial;
        partners.commit(receiver, Some(partners.next(receiver, Some(givers_serial))))?;
        Ok(Self { receiver, journal })
    }

    fn state<'a>(&self, transaction: &'a mut Transaction) -> &'a mut SideState {
        let sync = &mut transaction.leader.checkpoint.head.sync;
        sync.get_or_insert_default().of(self.receiver)
    }
}

impl Appendix for CommittedDelivery {
    fn send(&self, transaction: &mut Transaction) -> Result<()> {
        let mut conflicts = 0;
        let mut refused = None;
        self.journal.each(|record| {
            match record {
                JournalRecord::Note(Note::Conflict(conflict)) => {
                    conflicts += 1;
                    if conflicts > self.state(transaction).conflicts_sent {
                        transaction.make_room()?;
                        if conflict.winner == Some(self.receiver.to_string()) {
                            let checkpoint = &mut transaction.leader.checkpoint;
                            checkpoint.note_conflict_won(&conflict.table, self.receiver);
                        }
                        send_conflict(transaction, conflict)?;
                        self.state(transaction).conflicts_sent = conflicts;
                    }
                }
                JournalRecord::Note(Note::Refused(hashes)) => refused = Some(hashes),
                JournalRecord::Note(Note::Table { .. }) | JournalRecord::Row { .. } => {}
            }
            Ok(())
        })?;
        let state = self.state(transaction);
        state.settled = state.serial;
        state.conflicts_sent = 0;
        if let Some(refused) = refused {
            state.refused = refused;
        }
        Ok(())
    }

    fn report_committed(&self, context: &Context) -> Result<()> {
        let mut counts = BTreeMap::<_, u64>::new();
        self.journal.each(|record| {
            if let JournalRecord::Note(Note::Conflict(Conflict { table, kind, .. })) = record {
                *counts.entry((table, kind)).or_default() += 1;
            }
            Ok(())
        })?;
        for ((table, kind), count) in counts {
            context.observer.count_conflicts(&table, &kind, count);
            let topic = &context.names.conflict;
            tracing::warn!("{table}: {topic} has new conflicts of the kind {kind}: {count}");
        }
        Ok(())
    }
}

fn send_conflict(transaction: &mut Transaction, mut conflict: Conflict) -> Result<()> {
    let topic = transaction.context.names.conflict.clone();
    let subject = format!("{topic}-value");
    let room = topics::max_bytes(&transaction.context.config).saturating_sub(envelope::OVERHEAD);
    loop {
        let value = transaction.encode(&subject, &fixed::CONFLICT, &conflict)?;
        if value.len() <= room || !conflict.shrink() {
            return transaction.report(&topic, &value);
        }
    }
}

pub(super) fn note_serials(checkpoint: &mut Checkpoint, partners: &Partners) {
    let sync = checkpoint.head.sync.get_or_insert_default();
    for (side, ledger) in sync.sides.iter_mut().zip(&partners.ledgers) {
        side.serial = ledger.serial;
    }
}

/// That side's next read of these tables compares every row.
pub(super) fn forget_marks(
    checkpoint: &mut Checkpoint,
    plan: &Plan,
    side: Side,
    tables: &BTreeSet<usize>,
) {
    for &table in tables {
        *checkpoint.table_mut(&plan.tables[table]).read_of(side).0 = Marks::default();
    }
}
