//! The first look at both sides, after a start or a failure: are they the databases that we left, and is a delivery unpublished?
//!
//! Invariant: it ends with a Kafka commit. That shows that we were still the leader after reading the ledgers, so any
//! instance that delivers before us has moved one, and we notice.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::conflict::KINDS;
use super::journal::{self, Entry, Journal, Note};
use super::ledger::{Books, Ledger, ask_whom_to_trust};
use super::record::Exchange;
use crate::checkpoint::Item;
use crate::checkpoint::sync::SideState;
use crate::config::Side;
use crate::cycle::Connector;
use crate::cycle::recover::Leader;
use crate::cycle::transaction::Transaction;
use crate::delta::diff::candidate;
use crate::delta::sort::Sorter;
use crate::error::{Kind, Result};
use crate::event::layout::Layout;
use crate::event::projection::Projection;
use crate::plan::Plan;

impl Connector {
    pub(in crate::cycle) fn meet(&mut self, plan: &Plan) -> Result<()> {
        self.plan_peer(plan)?;
        let Self { context, leader: Some(leader), peer: Some(peer), .. } = self else {
            unreachable!("it has recovered")
        };
        // A series that began with its first conflict would show no increase.
        for table in &plan.tables {
            KINDS.iter().for_each(|kind| context.observer.count_conflicts(&table.label, kind, 0));
        }
        let is_trusting = leader.checkpoint.trusted().is_some();
        leader.check_shared_past(plan)?;
        let known = leader.checkpoint.head.sync.clone();
        let mut books = Books::open(&peer.openers)?;
        let mut state = known.clone().unwrap_or_default();
        let mut unpublished = None;
        for side in Side::BOTH {
            let ledger = books.begin(side)?;
            if side == Side::Peer && ledger.token == books.ledgers[Side::Source as usize].token && known.is_none() {
                return Err(Kind::Config.error("source.url and peer.url lead to one database; correct one of them"));
            }
            match ledger.fault(state.of(side)) {
                None if known.is_some() => {
                    if let Some(from) = ledger.journal_from.filter(|_| ledger.serial > state.of(side).settled) {
                        let journal = Journal::fetch(books.sides[side as usize].as_mut(), context.state_dir.path());
                        unpublished = if is_trusting { journal.ok() } else { Some(journal?) }
                            .map(|journal| (side, from, journal));
                    }
                    books.ledgers[side as usize] = ledger;
                    books.commit(side, None)?;
                }
                Some(fault) if known.is_some() && !is_trusting => {
                    return Err(ask_whom_to_trust(format!("the {side} {fault}")));
                }
                _ => {
                    let ledger = Ledger::issue();
                    *state.of(side) = SideState { token: ledger.token.clone(), ..SideState::default() };
                    books.commit(side, Some(ledger))?;
                }
            }
        }
        if let Some((receiver, from, _)) = &unpublished
            && books.ledgers[receiver.other() as usize].serial < *from
            && !is_trusting
        {
            return Err(ask_whom_to_trust(format!(
                "the {} has gone back in time, as after a restore",
                receiver.other()
            )));
        }

        leader.checkpoint.head.sync = Some(state);
        leader.note_serials(&books.ledgers);
        Transaction::new(context, leader).commit()?;
        leader.is_unsettled = false;
        if let Some((receiver, _, journal)) = unpublished {
            self.publish_journal(plan, receiver, journal)?;
            books.clear_journal(receiver)?;
        }
        self.peer().books = Some(books);
        Ok(())
    }

    /// Finishes the cycle that made the delivery. The diff leaves out what that cycle has published already.
    fn publish_journal(&mut self, plan: &Plan, receiver: Side, journal: Journal) -> Result<()> {
        tracing::info!("publishing what was last delivered to the {receiver}");
        let started = Instant::now();
        let Self { source, context, leader: Some(leader), .. } = self else { unreachable!("it has recovered") };
        let mut candidates = candidates(&journal, plan, context.state_dir.path())?;
        let tables: BTreeSet<_> = candidates.keys().copied().collect();
        let mut read = leader.diff_given(context, plan, source.begin()?, &mut candidates)?;
        read.exchange = Some(Exchange::of(receiver, journal));
        Side::BOTH.into_iter().for_each(|side| leader.forget_marks(plan, side, tables.clone()));
        self.order_and_publish(plan, plan, &read, started).map(drop)
    }
}

impl Leader {
    /// A table that was published one way has rows that the peer never got.
    pub(in crate::cycle) fn check_shared_past(&self, plan: &Plan) -> Result<()> {
        let is_new = self.checkpoint.head.sync.is_none();
        let has_own_past = |table: &&crate::plan::Table| {
            self.checkpoint.table(table).is_some_and(|state| state.digest.rows > 0 && (is_new || state.peer.is_none()))
        };
        match plan.tables.iter().find(has_own_past).filter(|_| self.checkpoint.trusted().is_none()) {
            Some(table) => Err(ask_whom_to_trust(format!("{} was published without the peer", table.label))),
            None => Ok(()),
        }
    }

    /// For a connector that has become one-way. Its peer falls behind from now on.
    pub(in crate::cycle) fn forget_peer(&mut self) {
        self.unsaved.extend(self.checkpoint.head.sync.take().map(|_| Item::Head));
        for (topic, state) in &mut self.checkpoint.topics {
            for (label, table) in &mut state.tables {
                self.unsaved.extend(table.peer.take().map(|_| Item::Table(topic.clone(), label.clone())));
            }
        }
    }
}

/// The journal's rows in today's columns, by their table's position in the plan.
fn candidates(journal: &Journal, plan: &Plan, spill: &std::path::Path) -> Result<BTreeMap<usize, Sorter>> {
    let mut tables = BTreeMap::new();
    let mut candidates = BTreeMap::new();
    let mut buffer = Vec::new();
    journal.each(|entry| match entry {
        Entry::Note(Note::Table { number, label, schema }) => {
            let position = plan.tables.iter().position(|table| table.label == label).ok_or_else(|| {
                Kind::Held
                    .error(format!("{label} was delivered and not yet published; resume it, or configure it again"))
            })?;
            let then = Layout::of_row(&schema).ok_or_else(journal::damaged)?;
            tables.insert(number, (position, Projection::new(&then, &plan.tables[position].output.value.layout)));
            Ok(())
        }
        Entry::Row { table, key, image } => {
            let (position, projection) = tables.get(&table).ok_or_else(journal::damaged)?;
            let sorter = candidates.entry(*position).or_insert_with(|| Sorter::new(spill));
            match image {
                Some(image) => {
                    let today = projection.apply(image, &mut buffer).ok_or_else(journal::damaged)?;
                    sorter.push(key, [&[candidate::ROW], today.row])
                }
                None => sorter.push(key, [&[candidate::GONE], &[]]),
            }
        }
        Entry::Note(Note::Conflict(_) | Note::Refused(_)) => Ok(()),
    })?;
    Ok(candidates)
}
