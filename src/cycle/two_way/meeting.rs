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
use super::journal::{self, Journal, JournalRecord, Note};
use super::ledger::{Ledger, OpenPartner, Partners, ask_whom_to_trust};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::sync::SideState;
use crate::config::Side;
use crate::cycle::Cycle;
use crate::cycle::read::reading::Reading;
use crate::cycle::transaction::Transaction;
use crate::delta::diff::candidate;
use crate::delta::sort::Sorter;
use crate::error::{Kind, Result};
use crate::event::layout::Layout;
use crate::event::projection::Projection;
use crate::plan::{Plan, Table};
use crate::source::Source;

pub(super) fn meet(
    cycle: &mut Cycle,
    source: &mut dyn Source,
    openers: &[OpenPartner; 2],
) -> Result<Partners> {
    // A series that began with its first conflict would show no increase.
    for table in &cycle.plan.tables {
        KINDS.iter().for_each(|kind| {
            cycle
                .context
                .observer
                .count_conflicts(&table.label, kind, 0)
        });
    }
    let checkpoint = &cycle.leader.checkpoint;
    check_shared_past(checkpoint, &cycle.plan)?;
    let is_trusting = checkpoint.trusted().is_some();
    let is_first_meeting = checkpoint.head.sync.is_none();
    let mut state = checkpoint.head.sync.clone().unwrap_or_default();
    let mut partners = Partners::open(openers)?;
    // With the serial that its giver had then.
    let mut unpublished = None;
    for side in Side::BOTH {
        let ledger = partners.begin(side)?;
        if is_first_meeting
            && side == Side::Peer
            && ledger.token == partners.ledgers[Side::Source as usize].token
        {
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
            unpublished = match Journal::fetch(
                partners.sides[side as usize].as_mut(),
                cycle.context.state_dir.path(),
            ) {
                Ok(journal) => Some((
                    CommittedDelivery {
                        receiver: side,
                        journal,
                    },
                    givers_serial,
                )),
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
    let has_own_past = |table: &&Table| {
        checkpoint
            .table(table)
            .is_some_and(|state| state.digest.rows > 0 && !(has_met && state.peer.is_some()))
    };
    match plan.tables.iter().find(has_own_past) {
        Some(table) if checkpoint.trusted().is_none() => Err(ask_whom_to_trust(format!(
            "{} was published without the peer",
            table.label
        ))),
        _ => Ok(()),
    }
}

/// Finishes the cycle that made the delivery. The diff leaves out what that cycle has published
/// already.
fn publish_journal(
    cycle: &mut Cycle,
    source: &mut dyn Source,
    delivery: &CommittedDelivery,
) -> Result<()> {
    tracing::info!(
        "publishing what was last delivered to the {}",
        delivery.receiver
    );
    cycle.started = Instant::now();
    let plan = cycle.plan.clone();
    let mut candidates = candidates(&delivery.journal, &plan, cycle.context.state_dir.path())?;
    let read = Reading::new(cycle.baseline(), source.begin()?).run_on_journal(&mut candidates)?;
    let tables = candidates.into_keys().collect();
    for side in Side::BOTH {
        forget_marks(&mut cycle.leader.checkpoint, &plan, side, &tables);
    }
    cycle
        .order_publish_promote(&read, (source, &plan), Some(delivery))
        .map(drop)
}

/// The journal's rows in today's columns, by their table's position in the plan.
fn candidates(journal: &Journal, plan: &Plan, spill: &Path) -> Result<BTreeMap<usize, Sorter>> {
    let mut tables = BTreeMap::new();
    let mut candidates = BTreeMap::new();
    let mut buffer = Vec::new();
    journal.each(|record| match record {
        JournalRecord::Note(Note::Table {
            number,
            label,
            schema,
        }) => {
            let position = plan
                .tables
                .iter()
                .position(|table| table.label == label)
                .ok_or_else(|| {
                    Kind::Held.error(format!(
                        "{label} was delivered and not yet published; resume it, or configure it \
                         again"
                    ))
                })?;
            let then = Layout::of_row(&schema).ok_or_else(journal::damaged)?;
            tables.insert(
                number,
                (
                    position,
                    Projection::new(&then, &plan.tables[position].output.value.layout),
                ),
            );
            Ok(())
        }
        JournalRecord::Row { table, key, image } => {
            let (position, projection) = tables.get(&table).ok_or_else(journal::damaged)?;
            let sorter = candidates
                .entry(*position)
                .or_insert_with(|| Sorter::new(spill));
            match image {
                Some(image) => {
                    let today = projection
                        .apply(image, &mut buffer)
                        .ok_or_else(journal::damaged)?;
                    sorter.push(key, [&[candidate::ROW], today.row])
                }
                None => sorter.push(key, [&[candidate::GONE], &[]]),
            }
        }
        JournalRecord::Note(Note::Conflict(_) | Note::Refused(_)) => Ok(()),
    })?;
    Ok(candidates)
}
