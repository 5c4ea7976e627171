//! Tries the parked rows again.
//!
//! Invariant: they take a table's new columns before the sink does, or a later try would undo those.

use std::time::Instant;

use super::columns::Columns;
use super::retries::{Checking, pause_after};
use super::session::Session;
use super::stepwise;
use crate::error::Result;
use crate::observe::Phase;

pub(super) struct Unparking {
    due_at: Instant,
}

impl Unparking {
    pub(super) fn due_now() -> Self {
        Self {
            due_at: Instant::now(),
        }
    }

    pub(super) fn is_due(&self, session: &mut Session, columns: &Columns) -> Result<bool> {
        if session.options.once || Instant::now() >= self.due_at {
            return Ok(true);
        }
        Ok(!session.position.parked.is_empty() && columns.are_about_to_change(session)?)
    }

    /// Tries all parked rows, in a transaction of their own.
    pub(super) fn run(&mut self, session: &mut Session) -> Result<()> {
        if session.position.parked.is_empty() {
            session.applied.checking_retries = Checking::AtCommit;
            return Ok(());
        }
        let began = Instant::now();
        session.observer.enter(Phase::Apply, None, None);
        if session.sink.outlet().is_some() {
            let least_pause = stepwise::send_parked(session)?;
            self.due_at = Instant::now() + pause_after(began.elapsed()).max(least_pause);
            return Ok(());
        }
        let (mut batcher, counts) = session.batcher(&session.position.parked.clone())?;
        if session.position.lsn == session.feed.checkpoint.head.lsn {
            for place in session.feed.followed(&session.position)? {
                batcher.follow(&session.feed.mappings[place]);
            }
        }
        session.begin_batches(session.applied.checking_retries)?;
        batcher.take_up_parked();
        batcher.finish_cycle(session.sink.as_mut())?;
        batcher.check_none_waits()?;
        if let Err(error) = session.commit_batches(&batcher, 0, counts)? {
            return Err(error.retried_with(
                &mut session.applied.checking_retries,
                session.options.on_refused,
            ));
        }
        self.due_at = Instant::now() + pause_after(began.elapsed());
        Ok(())
    }
}
