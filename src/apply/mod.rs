//! The reference subscriber: from the topics to a [`sink::Sink`], such as another database.
//!
//! ```text
//!  topics ──▶ feed (whole cycles, in order) ──▶ batcher ──▶ queue ──▶ sink
//! ```
//!
//! Invariant: the sink always stands at the end of some cycle, but for the rows that are parked, and
//! its position has both. Work on the sink begins by checking that the position is still the one
//! that we read from, and ends by storing the next one. So neither a crash nor a second subscriber
//! can apply a cycle to a database twice. Checked by `tests/it/apply`.

mod batcher;
mod batches;
mod choice;
mod choosing;
mod columns;
mod cycles;
mod database;
mod feed;
pub(crate) mod http;
mod load;
mod loads;
mod lot;
mod mutation;
mod options;
mod parked;
mod position;
mod pruning;
mod published;
mod refusals;
mod request;
mod retries;
mod session;
mod sink;
mod start;
mod stepwise;
mod subscriber;
mod superseding;
mod unparking;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::config::Config;
use crate::error::{Kind, Result};
use crate::observe::{Observer, Phase};
use crate::retry::{Attempt, Backoff, retry};
pub(crate) use batches::{ChangeTableSink, FileFormat, FileSettings, FileSink};
pub(crate) use choice::Choice;
pub(crate) use database::{DatabaseSink, Expected, expected, parked_rows};
pub(crate) use feed::FoldedTable;
pub(crate) use options::Options;
pub(crate) use parked::ParkedRow;
pub(crate) use refusals::OnRefused;
pub(crate) use request::{Rename, Request, unpublished};
use session::{Applied, Session};
pub(crate) use sink::OpenSink;
pub(crate) use start::Start;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Applies cycles until stopped, waiting out what can pass; with `once`, only those ended by now.
pub(crate) fn run(
    config: &Arc<Config>,
    mut options: Options,
    observer: &Arc<Observer>,
) -> Result<Applied> {
    let mut applied = Applied::default();
    // The time without progress. Work never counts, however long a cycle is. Each failure costs at
    // least its pause, so one that comes back for ever still ends `--once`.
    let mut stalled = Duration::ZERO;
    observer.begin_following();
    let mut last_message = String::new();
    retry(Backoff::Fixed(RETRY_PAUSE), |retries| {
        let cycles_before = applied.cycles;
        let began = Instant::now();
        let session = Session::connect(config, &mut options, &mut applied, observer);
        let Err(error) = session.and_then(|mut it| subscriber::follow(&mut it)) else {
            return Ok(Attempt::Done(()));
        };
        // Where we were fenced, another subscriber has made the progress.
        if applied.cycles > cycles_before || error.kind == Kind::Fenced {
            stalled = Duration::ZERO;
        }
        stalled += match (error.kind, observer.status().phase) {
            // Only the connector or the application can end these errors, so the work was in vain.
            (Kind::Held | Kind::Conflict, _) if !stalled.is_zero() => began.elapsed(),
            // A long statement shows no progress, but the session has seen the target at work.
            (_, Phase::Apply) => Duration::ZERO,
            _ => observer.last_progress().elapsed(),
        };
        if !error.kind.is_transient() || (options.once && stalled >= options.timeout) {
            return Err(error);
        }
        observer.failed(&error);
        if error.message != last_message {
            tracing::warn!("{error} (retrying)");
            last_message = error.message;
        }
        stalled += retries.next_pause();
        Ok(Attempt::Again)
    })?;
    Ok(applied)
}
