//! The reference subscriber: from the topics to a PostgreSQL database, as a replica or as a history.
//!
//! ```text
//!  END markers ──count──▶ events ──sort by source.lsn──▶ backlog ──batches──▶ one transaction a cycle
//! ```
//!
//! Invariant: the target always stands at the end of some cycle, and its [`Position`] says which. Both are written
//! in one transaction, which begins by taking a lock and checking that the position is still the one that we read
//! from. So neither a crash nor a second subscriber can apply a cycle twice. Checked by `tests/it/apply`.

mod backlog;
mod feed;
mod patience;
mod position;
mod reload;
mod shape;
mod sql;
mod table;
mod target;
mod writer;

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::config::Config;
use crate::error::{Kind, Result};
use crate::mirror::blame_temporary_directory;
use crate::observe::{Observer, Phase};
use crate::postgres::connect::Address;
use crate::{failpoint, stop};
use backlog::Backlog;
use feed::{Feed, News};
use patience::Failure;
use position::Position;
use target::Target;
use writer::Writer;

const IDLE_PAUSE: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Options {
    pub(crate) target: Address,
    pub(crate) history: bool,
    pub(crate) once: bool,
    /// Begin by loading the topics whole.
    pub(crate) reload: bool,
    pub(crate) timeout: Duration,
}

/// What this process has committed.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Applied {
    pub(crate) cycles: u64,
    pub(crate) events: u64,
    /// The `source.lsn` of the target's last event.
    pub(crate) lsn: i64,
}

/// Applies cycles until stopped, waiting out whatever can pass; or, with `once`, those that have ended by now.
pub(crate) fn run(config: &Arc<Config>, mut options: Options, observer: &Arc<Observer>) -> Result<Applied> {
    let (mut applied, mut lost, mut logged) = (Applied::default(), Duration::ZERO, String::new());
    loop {
        let (cycles, began) = (applied.cycles, Instant::now());
        observer.enter(Phase::Starting, None, None);
        let subscriber = Feed::new(config, options.timeout, observer).and_then(|feed| {
            let target = Target::open(&options, &config.name)?;
            Ok(Subscriber { feed, target, options: &mut options, applied: &mut applied, observer })
        });
        let Err(error) = subscriber.and_then(Subscriber::follow).map_err(blame_temporary_directory) else {
            return Ok(applied);
        };
        if applied.cycles > cycles || error.kind == Kind::Fenced {
            lost = Duration::ZERO;
        }
        let (phase, idle) = (observer.status().phase, observer.last_progress().elapsed());
        lost +=
            Failure { kind: error.kind, phase, took: began.elapsed(), idle, is_repeated: !lost.is_zero() }.lost_time();
        if !error.kind.is_transient() || (options.once && lost >= options.timeout) {
            return Err(error);
        }
        if logged != error.message {
            tracing::warn!("{error} (retrying)");
            logged = error.message;
        }
        stop::sleep(RETRY_PAUSE)?;
        lost += RETRY_PAUSE;
    }
}

/// It is thrown away after any error, so that nothing is remembered of a transaction that was rolled back.
struct Subscriber<'a> {
    feed: Feed,
    target: Target,
    options: &'a mut Options,
    applied: &'a mut Applied,
    observer: &'a Observer,
}

impl Subscriber<'_> {
    fn follow(mut self) -> Result<()> {
        let mut position = self.target.position()?;
        loop {
            let news = match self.options.reload {
                true => News::Gap("--reload was given".to_owned()),
                false => self.feed.news(&position)?,
            };
            failpoint::pass("after-read");
            match news {
                News::Nothing => {}
                News::Cycles(backlog) => self.apply_cycles(*backlog, &mut position)?,
                News::Gap(cause) => self.reload(&cause, &mut position)?,
            }
            self.add_empty_tables(&position)?;
            self.observer.enter(Phase::Idle, None, None);
            self.applied.lsn = position.lsn;
            if self.options.once {
                return Ok(());
            }
            stop::sleep(IDLE_PAUSE)?;
        }
    }

    fn apply_cycles(&mut self, mut backlog: Backlog, position: &mut Position) -> Result<()> {
        self.observer.enter(Phase::Apply, None, Some(backlog.count()));
        let (cycles, mut events) = backlog.in_order()?;
        for cycle in cycles {
            self.target.begin(position)?;
            let mut writer = Writer::new(&mut self.target, &self.feed.shapes);
            for lsn in cycle.first_lsn..=cycle.last_lsn {
                let event = events.take(lsn)?;
                position.pass(&event);
                writer.push(&event, position.valid_from)?;
                self.observer.count_row();
            }
            writer.flush()?;
            position.finish(cycle);
            self.commit(position, cycle.events())?;
        }
        events.finish()
    }

    fn reload(&mut self, cause: &str, position: &mut Position) -> Result<()> {
        let topics = reload::Folded::read(&mut self.feed, position)?;
        tracing::info!("{cause}; loading the topics to their ends as one cycle");
        self.observer.enter(Phase::Apply, None, None);
        self.target.begin(position)?;
        // Rows that were there before our first cycle are not ours to remove.
        let prunes = position.lsn > 0 || self.options.reload;
        let rows = topics.write(&mut self.target, &self.feed.shapes, prunes, self.observer)?;
        *position = topics.position;
        self.commit(position, rows)?;
        self.options.reload = false;
        Ok(())
    }

    /// A table without rows, or a column without values, has no event that would bring it.
    fn add_empty_tables(&mut self, position: &Position) -> Result<()> {
        let shapes = self.feed.unannounced(position)?;
        // Each in a transaction of its own, so that many tables do not take many locks.
        shapes.into_iter().try_for_each(|shape| self.target.provide_alone(&self.feed.shapes[shape]))
    }

    fn commit(&mut self, position: &Position, events: u64) -> Result<()> {
        failpoint::pass("before-commit");
        self.target.commit(position)?;
        failpoint::pass("after-commit");
        (self.applied.cycles, self.applied.events) = (self.applied.cycles + 1, self.applied.events + events);
        self.observer.made_progress();
        if !self.options.once {
            tracing::info!(events, lsn = position.lsn, "applied");
        }
        Ok(())
    }
}
