//! Tells the source what has been published: sets flags, and deletes tracker and outbox rows.
//!
//! Invariant: a row that is not acknowledged is nominated again, and the diff or the checkpoint
//! keeps it from being published twice.

use crate::capture;
use crate::cycle::context::Context;
use crate::cycle::leader::Leader;
use crate::cycle::read::outcome::CycleRead;
use crate::cycle::transaction::{Published, Transaction};
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::observe::Phase;
use crate::plan::{Plan, Table};
use crate::source::Source;

/// Short transactions, so that the application never waits long for a row that we hold.
const ACK_TOKENS_PER_TRANSACTION: usize = 5000;

/// `plan` is the one that `source` was read by.
pub(crate) fn acknowledge(
    context: &mut Context,
    leader: &mut Leader,
    source: &mut dyn Source,
    plan: &Plan,
    cycle: &CycleRead,
    _proof: &Published,
) -> Result<()> {
    failpoint::pass("before-acknowledge");

    context.observer.enter(Phase::Acknowledge, None, None);
    leader.emptied_outboxes.clear();
    for (table, read) in cycle.read_tables(plan) {
        let mut batch = Vec::new();
        cycle.spool.each(read.ack_tokens.clone(), |_, token| {
            batch.push(String::from_utf8_lossy(token).into_owned());
            if batch.len() == ACK_TOKENS_PER_TRANSACTION {
                send(source, table, &std::mem::take(&mut batch))?;
            }
            Ok(())
        })?;
        send(source, table, &batch)?;
    }
    for (outbox, read) in plan.outboxes.iter().zip(&cycle.outboxes) {
        let Some(read) = read else { continue };
        if send(source, &outbox.table, &read.ack_tokens)? == read.ack_tokens.len() as u64 {
            leader.emptied_outboxes.insert(outbox.table.label.clone());
        }
    }
    if !cycle.snapshot.timeline.names_writers() {
        note_deleted(context, leader, cycle)?;
    }
    Ok(())
}

/// Returns how many rows were acknowledged.
fn send(source: &mut dyn Source, table: &Table, ack_tokens: &[String]) -> Result<u64> {
    let Some(how) = capture::method(table.settings()).acknowledgement() else {
        return Ok(0);
    };
    let mut acknowledged = 0;
    for batch in ack_tokens.chunks(ACK_TOKENS_PER_TRANSACTION) {
        match source.acknowledge(table, &how, batch) {
            Ok(rows) => acknowledged += rows,
            Err(error) if error.kind == Kind::Conflict => {
                tracing::debug!("{}: not acknowledged in this cycle: {error}", table.name);
            }
            Err(error) => {
                return Err(table.at_fault(error.about("published, but not acknowledged")));
            }
        }
    }
    Ok(acknowledged)
}

/// For a source that knows a row only by its values. Once the published rows of an outbox are gone,
/// one with the same values is a new event. Their digests stay, for a failover that brings them
/// back.
fn note_deleted(context: &mut Context, leader: &mut Leader, cycle: &CycleRead) -> Result<()> {
    const NO_WRITER: u64 = 0;
    for label in &leader.emptied_outboxes {
        let state = leader.checkpoint.outboxes.get_mut(label).into_iter();
        for version in state.flat_map(|state| state.sent.values_mut().flatten()) {
            version.writer = NO_WRITER;
        }
    }
    // A cycle that follows at once saves that too.
    if cycle.has_outbox_backlog() || leader.checkpoint.unsaved().is_empty() {
        return Ok(());
    }
    leader.unsettled(|leader| Transaction::new(context, leader).commit().map(drop))
}
