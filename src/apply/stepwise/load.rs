//! Sends a load to an outlet: the deletes that the topics still show, and then every row.
//!
//! Invariant: the position moves to the load's end before a row is sent, and notes how many have
//! been. So an interrupted load goes on with the same rows, before any later event.

use std::collections::BTreeSet;
use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::courier::Courier;
use super::load_order::{self, Deleted};
use crate::apply::feed::{Folded, Unapplied};
use crate::apply::load::Load;
use crate::apply::mutation::Mutation;
use crate::apply::position::{Position, Sending};
use crate::apply::session::Session;
use crate::error::{Result, some_of};
use crate::event::envelope::Op;
use crate::observe::Phase;
use crate::target::EventRow;

/// `next` is where the sink stands after the load.
pub(in crate::apply) fn send_load(
    session: &mut Session,
    load: &Load,
    mut next: Position,
) -> Result<()> {
    let tables = BTreeSet::from_iter(load.folded.sources().cloned());
    let old = &session.position;
    if load.cycles == 0 {
        // The loaded versions take these rows' places, so a header stays ahead of its details.
        next.parked.clone_from(&old.parked);
    } else {
        // The tombstone of a parked delete may have expired.
        let deletes = old.parked.iter().filter(|row| row.operation() == "delete");
        let deletes = deletes.filter(|row| tables.contains(&row.table));
        next.parked.splice(..0, deletes.cloned());
        next.cycle_start = None;
    }
    let is_interrupted = old.sending.is_some() || (old.has_begun() && old.lsn == 0);
    next.sending = Some(Sending {
        tables,
        prunes: load.prunes || is_interrupted,
        ..Sending::default()
    });
    session.position = next;
    send(session, &load.folded, load.cycles)
}

/// A new load of all tables takes the place of an interrupted one.
pub(in crate::apply) fn resume_load(session: &mut Session) -> Result<()> {
    let position = session.position.clone();
    let Some(sending) = position
        .sending
        .as_ref()
        .filter(|_| !session.options.reload)
    else {
        return Ok(());
    };
    let own_topics = session.feed.describe_own_topics()?;
    let connector = own_topics.get(&session.feed.names.state);
    if connector.is_some_and(|state| state.id != position.connector) {
        return Ok(());
    }
    // With the events after the load, the topics may have lost its rows.
    session.feed.look_around_next();
    if matches!(session.feed.since(&position)?, Unapplied::Gap(_)) {
        return Ok(());
    }
    tracing::info!(rows = sending.done, "going on with a load");
    session.feed.read_checkpoint()?;
    let is_wanted = |table: &_| sending.tables.contains(table) && position.follows(table);
    let folded = Folded::up_to(&mut session.feed, position.clone(), &is_wanted)?;
    send(session, &folded, 0)
}

fn send(session: &mut Session, folded: &Folded, cycles: u64) -> Result<()> {
    let digests = folded.digests()?;
    let rows = digests.iter().map(|(_, digest)| digest.rows).sum();
    let mut courier = Courier::new(session, rows)?;
    let mut sending = session.position.sending.clone().unwrap_or_default();
    let mut deleted = Deleted::new();
    if sending.prunes {
        deleted.collect(&mut session.feed, folded, &courier.links)?;
        warn_of_unknown_deletes(session, &sending);
    }
    let mappings = Vec::from_iter(digests.iter().map(|it| session.feed.mappings[it.0].clone()));
    let contents = mappings
        .iter()
        .zip(&digests)
        .map(|(it, (_, rows))| (it.ids, rows));
    let contents = format!("{:?} {}", Vec::from_iter(contents), deleted.count());
    let contents = xxh3_64_with_seed(contents.as_bytes(), courier.links.fingerprint());
    if std::mem::replace(&mut sending.contents, contents) != contents {
        sending.done = 0;
    }
    session.position.sending = Some(sending.clone());
    courier.end_step(session, 0)?;
    // After an outage, this load goes on, and no new one begins.
    session.options.reload = false;

    let observer = session.observer;
    observer.enter(Phase::Apply, None, Some(rows));
    let tables = folded.tables(observer);
    let topics = Vec::from_iter(tables.iter().map(|it| Rc::<str>::from(it.topic)));
    let mut order = courier.links.clone();
    let mut count = 0;
    let mut visit = |table: usize, op: Op, row: EventRow| {
        count += 1;
        if count <= sending.done {
            return Ok(());
        }
        let position = &mut session.position;
        let mut mutation =
            Mutation::loaded(&topics[table], &mappings[table], row, position.valid_from);
        mutation.op = op;
        mutation.lsn = position.lsn;
        let parcel = courier.links.wrap(mutation);
        if courier.must_end_step(&parcel) {
            position.sending.get_or_insert_default().done = count - 1;
            courier.end_step(session, 0)?;
        }
        courier.push(session, digests[table].0, parcel)
    };
    deleted.each(&mappings, &mut |table, row| visit(table, Op::Delete, row))?;
    load_order::each_row(&tables, &mut order, &mut |table, row| {
        visit(table, Op::Read, row)
    })?;

    session.position.sending = None;
    for (table, columns) in folded.left_out.borrow().clone() {
        session
            .position
            .left_out
            .entry(table)
            .or_default()
            .extend(columns);
    }
    courier.end_step(session, cycles)?;
    courier.retry(session, |_| true)?;
    let has_own = courier
        .waiting()
        .any(|row| sending.tables.contains(&row.mapping.source));
    if !has_own && session.position.lsn < session.feed.last_ended_lsn() {
        // The cycles that follow may correct the other tables' rows.
        return Ok(());
    }
    courier.check_none_waits(session)
}

fn warn_of_unknown_deletes(session: &Session, sending: &Sending) {
    let names = Vec::from_iter(sending.tables.iter().map(ToString::to_string));
    tracing::warn!(
        "the load of {} deletes only the rows whose tombstones the topics still have. A row that \
         was deleted more than keep_whole ago, or before its topic was created anew, cannot be \
         known. If the target missed such a delete, remove there the rows that this load, at \
         source.lsn {}, does not bring",
        some_of(&names),
        session.position.lsn
    );
}
