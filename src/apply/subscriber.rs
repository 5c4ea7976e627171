//! The loop of `apply`: asks the feed what the sink lacks, and brings the sink that far.
//!
//! Invariant: each step leaves the sink at a position that it has stored, so any may be the last.

use std::time::{Duration, Instant};

use super::columns::Columns;
use super::feed::Unapplied;
use super::pruning::Pruning;
use super::session::Session;
use super::unparking::Unparking;
use super::{choosing, cycles, loads, start, stepwise};
use crate::error::Result;
use crate::observe::Phase;
use crate::{failpoint, stop};

const IDLE_PAUSE: Duration = Duration::from_millis(50);

pub(super) fn follow(session: &mut Session) -> Result<()> {
    start::take_repeated_tables(session);
    if !choosing::await_tables(session)? {
        return Ok(());
    }
    stepwise::choose_tables(session)?;
    choosing::adopt(session)?;
    start::skip_the_past(session)?;
    stepwise::resume_load(session)?;
    session.feed.look_around_next();
    let mut columns = Columns::default();
    let mut unparking = Unparking::due_now();
    let mut pruning = Pruning::default();
    let mut has_caught_up = false;
    loop {
        let began = Instant::now();
        apply_unapplied(session)?;
        if unparking.is_due(session, &columns)? {
            unparking.run(session)?;
        }
        loads::load_returned_columns(session)?;
        loads::load_chosen_tables(session)?;
        start::repeat_tables(session)?;
        pruning.run(session)?;
        columns.announce(session)?;
        columns.drop_surplus(session)?;
        if !std::mem::replace(&mut has_caught_up, true) {
            tell_caught_up(session)?;
        }
        session.sink.tidy()?;
        session.observer.caught_up(began);
        session.observer.enter(Phase::Idle, None, None);
        session.applied.lsn = session.position.lsn;
        if session.options.once {
            return Ok(());
        }
        stop::sleep(IDLE_PAUSE.max(session.sink.pause()))?;
    }
}

fn apply_unapplied(session: &mut Session) -> Result<()> {
    let unapplied = if session.options.reload {
        Unapplied::Gap("--reload was given".to_owned())
    } else {
        session.feed.since(&session.position)?
    };
    failpoint::pass("after-read");
    // A newly chosen table may have the headers of parked rows, or of the backlog's.
    let is_load_first = session.sink.outlet().is_some() && !session.position.unloaded.is_empty();
    match unapplied {
        Unapplied::Nothing | Unapplied::Cycles(_) if is_load_first => {
            drop(unapplied);
            loads::load_chosen_tables(session)?;
            apply_unapplied(session)
        }
        Unapplied::Nothing => Ok(()),
        Unapplied::Cycles(backlog) if session.sink.outlet().is_some() => {
            stepwise::send_cycles(session, *backlog)
        }
        Unapplied::Cycles(backlog) => cycles::apply(session, *backlog),
        Unapplied::Gap(cause) => loads::reload(session, &cause),
    }
}

fn tell_caught_up(session: &mut Session) -> Result<()> {
    let Session {
        feed,
        sink,
        position,
        ..
    } = session;
    let followed = feed.followed(position)?;
    sink.caught_up(
        (position, &feed.destinations()),
        &feed.mappings.at(&followed),
    )
}
