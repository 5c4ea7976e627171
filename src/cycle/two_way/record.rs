//! What an exchange adds to a cycle's Kafka transactions: the serials with the first, and the conflicts with the last.
//!
//! Invariant: the checkpoint counts the conflicts that have been sent, so each is in the topic once.

use std::collections::{BTreeMap, BTreeSet};

use super::conflict::Conflict;
use super::journal::{Entry, Journal, Note};
use super::ledger::Ledger;
use crate::checkpoint::sync::SyncState;
use crate::checkpoint::{Checkpoint, Item, Marks};
use crate::config::Side;
use crate::cycle::read::CycleRead;
use crate::cycle::recover::Leader;
use crate::cycle::transaction::Transaction;
use crate::delta::Change;
use crate::error::Result;
use crate::event::{envelope, fixed};
use crate::kafka::log::Record;
use crate::kafka::topics;
use crate::observe::Observer;
use crate::plan::Plan;

/// The delivery that a cycle publishes, if it has made one: its receiver, and its journal.
#[derive(Default)]
pub(crate) struct Exchange(Option<(Side, Journal)>);

impl Exchange {
    pub(super) fn of(receiver: Side, journal: Journal) -> Self {
        Self(Some((receiver, journal)))
    }

    pub(super) fn has_journal(&self) -> bool {
        self.0.is_some()
    }

    /// Once they have been committed.
    pub(in crate::cycle) fn report_conflicts(&self, observer: &Observer, topic: &str) -> Result<()> {
        let mut counts = BTreeMap::<_, u64>::new();
        self.0.iter().try_for_each(|(_, journal)| {
            journal.each(|entry| {
                if let Entry::Note(Note::Conflict(Conflict { table, kind, .. })) = entry {
                    *counts.entry((table, kind)).or_default() += 1;
                }
                Ok(())
            })
        })?;
        for ((table, kind), count) in counts {
            observer.count_conflicts(&table, &kind, count);
            tracing::warn!("{table}: {topic} has new conflicts of the kind {kind}: {count}");
        }
        Ok(())
    }
}

impl Transaction<'_> {
    pub(in crate::cycle) fn send_conflicts(&mut self, exchange: &Exchange) -> Result<()> {
        let Some((receiver, journal)) = &exchange.0 else { return Ok(()) };
        let mut place = 0;
        let mut refused = None;
        journal.each(|entry| match entry {
            Entry::Note(Note::Conflict(conflict)) => {
                place += 1;
                if place > self.leader.sync_state().of(*receiver).conflicts_sent {
                    self.make_room()?;
                    self.send_conflict(conflict)?;
                    self.leader.sync_state().of(*receiver).conflicts_sent = place;
                }
                Ok(())
            }
            Entry::Note(Note::Refused(hashes)) => {
                refused = Some(hashes);
                Ok(())
            }
            Entry::Note(Note::Table { .. }) | Entry::Row { .. } => Ok(()),
        })?;
        let side = self.leader.sync_state().of(*receiver);
        (side.settled, side.conflicts_sent) = (side.serial, 0);
        side.refused = refused.unwrap_or(std::mem::take(&mut side.refused));
        self.leader.unsaved.insert(Item::Head);
        Ok(())
    }

    fn send_conflict(&mut self, mut conflict: Conflict) -> Result<()> {
        let topic = self.context.names.conflict.clone();
        let schema =
            self.leader.bindings.require(self.context, &[(format!("{topic}-value"), fixed::CONFLICT.text())])?[0];
        let room = topics::max_bytes(&self.context.config).saturating_sub(envelope::OVERHEAD);
        loop {
            let value = fixed::CONFLICT.encode(self.context.config.form.format, schema, &conflict)?;
            if value.len() <= room || !conflict.shrink() {
                return self.send(Record::new(&topic, None, Some(&value)));
            }
        }
    }
}

impl Leader {
    pub(in crate::cycle) fn sync_state(&mut self) -> &mut SyncState {
        self.checkpoint.head.sync.get_or_insert_default()
    }

    pub(super) fn note_serials(&mut self, ledgers: &[Ledger; 2]) {
        self.is_unsettled = true;
        self.unsaved.insert(Item::Head);
        for (side, ledger) in self.sync_state().sides.iter_mut().zip(ledgers) {
            side.serial = ledger.serial;
        }
    }

    /// That side's next read of these tables compares every row.
    pub(super) fn forget_marks(&mut self, plan: &Plan, side: Side, tables: BTreeSet<usize>) {
        for table in tables.into_iter().map(|table| &plan.tables[table]) {
            *self.checkpoint.table_mut(table).read_of(side).0 = Marks::default();
            self.unsaved.insert(Item::of(table));
        }
    }
}

impl CycleRead {
    /// Takes changes out of the cycle. If they `come_again`, their tables' marks stay as they were.
    pub(super) fn leave_out(
        &mut self,
        plan: &Plan,
        checkpoint: &Checkpoint,
        is_left_out: impl Fn(&Change) -> bool,
        come_again: bool,
    ) -> Result<()> {
        let kept = self.delta.filtered(|change| !is_left_out(change))?;
        for (index, (table, read)) in plan.tables.iter().zip(&mut self.tables).enumerate() {
            let is_partial = come_again && kept.counts(index).total() < self.delta.counts(index).total();
            if let Some(read) = read.as_mut().filter(|_| is_partial) {
                let marks = checkpoint.table(table).and_then(|state| state.marks_of(self.side));
                read.read_again(marks, self.snapshot.clock);
            }
        }
        self.delta = kept;
        Ok(())
    }
}
