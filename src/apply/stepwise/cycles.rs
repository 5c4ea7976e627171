//! Sends the cycles of a backlog to an outlet.
//!
//! Invariant: unless rows are to be parked, no cycle begins while a row waits, except on the way to
//! an event that replaces one.

use std::collections::HashSet;

use super::courier::{Courier, outlet};
use crate::apply::feed::{Backlog, EndedCycle, FeedEvent, Unapplied};
use crate::apply::loads;
use crate::apply::mutation::{Mutation, identity};
use crate::apply::position::{CycleStart, Position};
use crate::apply::refusals::OnRefused;
use crate::apply::session::Session;
use crate::error::Result;
use crate::event::envelope::Op;
use crate::observe::Phase;

pub(in crate::apply) fn send_cycles(session: &mut Session, mut backlog: Backlog) -> Result<()> {
    session
        .observer
        .enter(Phase::Apply, None, Some(backlog.count()));
    let position = &session.position;
    let sent = position
        .cycle_start
        .as_ref()
        .map_or(0, |start| position.lsn - start.lsn);
    let mut courier = Courier::new(session, backlog.count() + sent.unsigned_abs())?;
    if let Some(gap) = recall_owners(session, &mut courier)? {
        drop(backlog);
        return loads::reload(session, &gap);
    }
    let stops = session.options.on_refused == OnRefused::Stop;
    let undecodable = backlog.undecodable();
    if stops && !courier.is_empty() {
        let (cycles, _) = backlog.in_order()?;
        let begun = cycles.first().filter(|cycle| cycle.is_begun);
        courier.amid_from = begun.map_or(0, |cycle| cycle.first_lsn);
        courier.retry(session, |_| true)?;
    }
    loop {
        // Rows may wait until this event has been sent.
        let mut awaited = 0;
        if stops && !courier.is_empty() {
            awaited = last_replacement(session, &courier, &mut backlog)?;
        }
        let (cycles, mut events) = backlog.in_order()?;
        let mut is_held_up = false;
        for cycle in cycles {
            if cycle.last_lsn <= session.position.lsn {
                (cycle.first_lsn..=cycle.last_lsn)
                    .try_for_each(|lsn| events.take(lsn).map(drop))?;
                continue;
            }
            if stops && !cycle.is_begun && cycle.first_lsn > awaited {
                courier.check_none_waits(session)?;
            }
            if !session.position.has_begun() {
                // From here on the sink may have rows, which a later load must know.
                cycle.pass_up_to(&mut session.position, cycle.first_lsn - 1);
                courier.end_step(session, 0)?;
            }
            courier.amid_from = cycle.first_lsn;
            let start = CycleStart {
                lsn: session.position.lsn,
                topics: session.position.topics.clone(),
            };
            for lsn in cycle.first_lsn..=cycle.last_lsn {
                let event = events.take(lsn);
                let event = event.map_err(|error| undecodable.clone().unwrap_or(error))?;
                send_event(session, &mut courier, (cycle, &start), &event)?;
            }
            cycle.pass(&mut session.position);
            session.position.cycle_start = None;
            courier.amid_from = 0;
            courier.end_step(session, 1)?;
            courier.retry(session, |row| {
                stops || cycle.is_begun || row.lsn >= cycle.first_lsn
            })?;
            is_held_up = stops && !courier.is_empty() && cycle.last_lsn >= awaited;
            if is_held_up {
                break;
            }
        }
        if !is_held_up {
            courier.check_none_waits(session)?;
            return undecodable.map_or(Ok(()), Err);
        }
    }
}

#[inline]
fn send_event(
    session: &mut Session,
    courier: &mut Courier,
    (cycle, start): (&EndedCycle, &CycleStart),
    event: &FeedEvent,
) -> Result<()> {
    session.observer.count_row();
    let mapping = &session.feed.mappings[event.mapping];
    if !session.position.follows(&mapping.source) {
        event.pass(&mut session.position);
        return Ok(());
    }
    let body = &event.body;
    let mut mutation = Mutation::new(event, body.op, body.row, mapping, 0);
    if body.op == Op::Read {
        // A resync may bring a change.
        mutation.before = body.before.map(Box::from);
    }
    let mut parcel = courier.links.wrap(mutation);
    if courier.must_end_step(&parcel) {
        cycle.pass_up_to(&mut session.position, body.lsn - 1);
        courier.flush(session)?;
        if !courier.owners.is_empty() {
            session
                .position
                .cycle_start
                .get_or_insert_with(|| start.clone());
        }
        courier.end_step(session, 0)?;
    }
    event.pass(&mut session.position);
    parcel.mutation.at = session.position.valid_from;
    courier.push(session, event.mapping, parcel)
}

/// Notes where the sent part of a begun cycle has written. Gives the cause if that part is gone.
fn recall_owners(session: &mut Session, courier: &mut Courier) -> Result<Option<String>> {
    let Some(CycleStart { lsn, topics }) = session.position.cycle_start.clone() else {
        return Ok(None);
    };
    let start = Position {
        lsn,
        topics,
        ..session.position.clone()
    };
    let mut backlog = match session.feed.since(&start)? {
        Unapplied::Cycles(backlog) => backlog,
        Unapplied::Nothing => return Ok(None),
        Unapplied::Gap(cause) => return Ok(Some(cause)),
    };
    let waiting = HashSet::<_>::from_iter(courier.waiting().map(|row| row.identity));
    let (_, mut events) = backlog.in_order()?;
    for lsn in start.lsn + 1..=session.position.lsn {
        let event = events.take(lsn)?;
        let mapping = &session.feed.mappings[event.mapping];
        let row = Mutation::new(&event, event.body.op, event.body.row, mapping, 0);
        if row.op != Op::Delete
            && session.position.follows(&mapping.source)
            && !waiting.contains(&row.identity)
            && let [_, Some(place)] = outlet(session)?.shared_places(&row)?
        {
            courier.owners.note_written(place, &row)?;
        }
    }
    Ok(None)
}

/// The number of the backlog's last unsent event for a row that waits, or 0.
fn last_replacement(session: &Session, courier: &Courier, backlog: &mut Backlog) -> Result<i64> {
    let waiting = HashSet::<_>::from_iter(courier.waiting().map(|row| row.identity));
    let (cycles, mut events) = backlog.in_order()?;
    let mut last = 0;
    for lsn in cycles.iter().flat_map(|it| it.first_lsn..=it.last_lsn) {
        // Sending reports an event that is missing, once it gets there.
        let Ok(event) = events.take(lsn) else { break };
        let row = identity(&session.feed.mappings[event.mapping], event.body.key);
        if lsn > session.position.lsn && waiting.contains(&row) {
            last = lsn;
        }
    }
    Ok(last)
}
