//! The first look at both sides, after a start or a failure: are they the databases that we left,
//! and is a delivery unpublished?
//!
//! Invariant: a meeting ends with a Kafka commit. That shows that we were still the leader after
//! reading the ledgers, so any instance that delivers before us has moved one, and we notice.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use super::committed::{CommittedDelivery, forget_marks, note_serials};
use super::conflict::KINDS;
use super::fill;
use super::journal::{self, Journal, JournalRecord, Note};
use super::ledger::{Ledger, OpenPartner, Partners, ask_whom_to_trust};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::sync::SideState;
use crate::checkpoint::sync::SyncState;
use crate::config::Side;
use crate::cycle::Cycle;
use crate::cycle::read::reading::Reading;
use crate::cycle::transaction::Transaction;
use crate::delta::diff::candidate;
use crate::delta::sort::Sorter;
use crate::error::{Kind, Result};
use crate::event::layout::Layout;
use crate::event::projection::Projection;
use crate::plan::Plan;
use crate::source::Source;

pub(super) fn meet(
    cycle: &mut Cycle,
    source: &mut dyn Source,
    openers: &[OpenPartner; 2],
) -> Result<Partners> {
    // A series that began with its first conflict would show no increase.
    let observer = &cycle.context.observer;
    for table in &cycle.plan.tables {
        for kind in KINDS {
            observer.count_conflicts(&table.label, kind, 0);
        }
    }
    let checkpoint = &cycle.leader.checkpoint;
    check_shared_past(checkpoint, &cycle.plan)?;
    let is_trusting = checkpoint.trusted().is_some();
    let is_first_meeting = checkpoint.head.sync.is_none();
    let mut state = checkpoint.head.sync.clone().unwrap_or_default();
    fill::note_lone_columns(&mut state, cycle)?;
    let mut partners = Partners::open(openers)?;
    // With the serial that its giver had then.
    let mut unpublished = None;
    for side in Side::BOTH {
        let ledger = partners.begin(side)?;
        let is_the_sources = ledger.token == partners.ledgers[Side::Source as usize].token;
        if is_first_meeting && side == Side::Peer && is_the_sources {
            return Err(Kind::Config
                .error("source.url and peer.url lead to one database; correct one of them"));
        }
        let fault = ledger.fault(state.of(side));
        if is_first_meeting || (fault.is_some() && is_trusting) {
            let ledger = Ledger::issue();
            *state.of(side) = SideState {
                token: ledger.token.clone(),
                ..SideState::default()
            };
            partners.commit(side, Some(ledger))?;
            continue;
        }
        if let Some(fault) = fault {
            return Err(ask_whom_to_trust(format!("the {side} {fault}")));
        }
        if let Some(givers_serial) = ledger.journal_from
            && ledger.serial > state.of(side).settled
        {
            let partner = partners.sides[side as usize].as_mut();
            let receiver = side;
            unpublished = match Journal::fetch(partner, cycle.context.state_dir.path()) {
                Ok(journal) => Some((CommittedDelivery { receiver, journal }, givers_serial)),
                Err(_) if is_trusting => None,
                Err(error) => return Err(error),
            };
        }
        partners.ledgers[side as usize] = ledger;
        partners.commit(side, None)?;
    }
    if let Some((delivery, givers_serial)) = &unpublished {
        let giver = delivery.receiver.other();
        if partners.ledgers[giver as usize].serial < *givers_serial && !is_trusting {
            return Err(ask_whom_to_trust(format!(
                "the {giver} has gone back in time, as after a restore"
            )));
        }
    }

    cycle.leader.unsettled(|leader| {
        leader.checkpoint.head.sync = Some(state);
        note_serials(&mut leader.checkpoint, &partners);
        Transaction::new(cycle.context, leader).commit()
    })?;
    if let Some((delivery, _)) = unpublished {
        publish_journal(cycle, source, &delivery)?;
        partners.clear_journal(delivery.receiver)?;
    }
    Ok(partners)
}

/// A table that was published one way has rows that the peer never got.
pub(super) fn check_shared_past(checkpoint: &Checkpoint, plan: &Plan) -> Result<()> {
    let has_met = checkpoint.head.sync.is_some();
    for table in &plan.tables {
        if let Some(state) = checkpoint.table(table)
            && state.digest.rows > 0
            && !(has_met && state.peer.is_some())
            && checkpoint.trusted().is_none()
        {
            let fault = format!("{} was published without the peer", table.label);
            return Err(ask_whom_to_trust(fault));
        }
    }
    Ok(())
}

/// Finishes the cycle that made the delivery. The diff leaves out what that has published.
fn publish_journal(
    cycle: &mut Cycle,
    source: &mut dyn Source,
    delivery: &CommittedDelivery,
) -> Result<()> {
    let receiver = delivery.receiver;
    tracing::info!("publishing what was last delivered to the {receiver}");
    cycle.started = Instant::now();
    let plan = cycle.plan.clone();
    let sync = cycle
        .leader
        .checkpoint
        .head
        .sync
        .clone()
        .unwrap_or_default();
    let spill = cycle.context.state_dir.path();
    let mut candidates = candidates(&delivery.journal, &plan, &sync, spill)?;
    let reading = Reading::new(cycle.baseline(), source.begin()?, None);
    let read = reading.run_on_journal(&mut candidates)?;
    let tables = candidates.into_keys().collect();
    for side in Side::BOTH {
        forget_marks(&mut cycle.leader.checkpoint, &plan, side, &tables);
    }
    cycle.order_publish_promote(&read, (source, &plan), Some(delivery))?;
    Ok(())
}

/// The journal's rows in today's columns, by their table's position in the plan.
fn candidates(
    journal: &Journal,
    plan: &Plan,
    sync: &SyncState,
    spill: &Path,
) -> Result<BTreeMap<usize, Sorter>> {
    let mut tables = BTreeMap::new();
    let mut candidates = BTreeMap::new();
    let mut buffer = Vec::new();
    journal.each(|record| match record {
        JournalRecord::Note(Note::Table {
            number,
            label,
            schema,
        }) => {
            let Some(position) = plan.tables.iter().position(|table| table.label == label) else {
                return Err(Kind::Held.error(format!(
                    "{label} was delivered and not yet published; resume it, or configure it again"
                )));
            };
            let then = Layout::of_row(&schema).ok_or_else(journal::damaged)?;
            let table = &plan.tables[position];
            let today = &table.output.value.layout;
            let known = sync.renames.get(&label).cloned().unwrap_or_default();
            let projection = Projection::across_renames(&then, today, &table.row.renamable, &known);
            tables.insert(number, (position, projection));
            // A table in which only totals were corrected has no row here, and must be read again.
            candidates
                .entry(position)
                .or_insert_with(|| Sorter::new(spill));
            Ok(())
        }
        JournalRecord::Row { table, key, image } => {
            let (position, projection) = tables.get(&table).ok_or_else(journal::damaged)?;
            let sorter = candidates.get_mut(position).ok_or_else(journal::damaged)?;
            let Some(image) = image else {
                return sorter.push(key, [&[candidate::GONE], &[]]);
            };
            let today = projection.apply(image, &mut buffer);
            let today = today.ok_or_else(journal::damaged)?;
            sorter.push(key, [&[candidate::ROW], today.row])
        }
        JournalRecord::Note(Note::Conflict(_) | Note::Refused(_)) => Ok(()),
    })?;
    Ok(candidates)
}
