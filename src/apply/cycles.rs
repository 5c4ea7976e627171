//! Writes the cycles of a backlog to the sink.
//!
//! Invariant: a transaction ends with a cycle, and only once no row waits.

use std::mem::take;

use super::feed::Backlog;
use super::refusals::OnRefused;
use super::retries::Checking;
use super::session::{CountsByTable, Session};
use crate::error::Result;
use crate::event::envelope::Op;
use crate::observe::Phase;
use crate::target::TableMapping;

pub(super) fn apply(session: &mut Session, mut backlog: Backlog) -> Result<()> {
    session
        .observer
        .enter(Phase::Apply, None, Some(backlog.count()));
    let (cycles, mut events) = backlog.in_order()?;
    let (mut batcher, mut counts) = session.batcher(&session.position.parked.clone())?;
    let mut open_cycles = 0;
    let follows = |table: &TableMapping| session.position.follows(&table.source);
    let is_followed: Vec<_> = session.feed.mappings.iter().map(follows).collect();
    for (place, cycle) in cycles.iter().enumerate() {
        if open_cycles == 0 {
            session.begin_batches(session.applied.checking_cycles)?;
            if session.options.on_refused == OnRefused::Stop {
                batcher.take_up_parked();
            }
        }
        session.sink.begin_cycle(cycle)?;
        for lsn in cycle.first_lsn..=cycle.last_lsn {
            let event = events.take(lsn)?;
            event.pass(&mut session.position);
            if is_followed[event.mapping] {
                let mapping = &session.feed.mappings[event.mapping];
                let at = session.position.valid_from;
                batcher.push(session.sink.as_mut(), &event, mapping, at)?;
                count_event(&mut counts, event.mapping, event.body.op);
            }
            session.observer.count_row();
        }
        batcher.finish_cycle(session.sink.as_mut())?;
        cycle.pass(&mut session.position);
        open_cycles += 1;
        if !batcher.is_empty() {
            if !batcher.awaits_later_cycle() {
                break;
            }
        } else if place + 1 == cycles.len() || session.sink.is_due_to_advance() {
            let committed =
                session.commit_batches(&batcher, take(&mut open_cycles), take(&mut counts))?;
            let (checking, policy) = (
                &mut session.applied.checking_cycles,
                session.options.on_refused,
            );
            committed.map_err(|refused| refused.retried_with(checking, policy))?;
        }
    }
    batcher.check_none_waits()?;
    session.applied.checking_cycles = Checking::AtCommit;
    events.finish()
}

/// `place` is that of the event's mapping.
#[inline]
pub(super) fn count_event(counts: &mut CountsByTable, place: usize, op: Op) {
    let [creates, updates, deletes] = counts.entry(place).or_default();
    match op {
        Op::Read | Op::Create => *creates += 1,
        Op::Update => *updates += 1,
        Op::Delete => *deletes += 1,
    }
}
