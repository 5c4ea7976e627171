//! The reference subscriber: from the topics to another database, as a replica or as a history.
//!
//! ```text
//!  END markers ──count──▶ events ──sort by source.lsn──▶ backlog ──batches──▶ one transaction a cycle
//! ```
//!
//! Invariant: the target always stands at the end of some cycle, and its [`Position`] says which. Both are written
//! in one transaction, which begins by taking a lock and checking that the position is still the one that we read
//! from. So neither a crash nor a second subscriber can apply a cycle twice. Checked by `tests/it/apply`.

mod backlog;
mod expected;
mod feed;
mod folded;
mod position;
mod shape;
mod stall;
mod waiting;
mod write;
mod writer;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::config::Config;
use crate::error::{Error, Kind, Result};
use crate::observe::{Observer, Phase};
use crate::retry::{Attempt, Backoff, retry};
use crate::target::{Contents, Target};
use crate::{failpoint, stop};
use backlog::Backlog;
pub(crate) use expected::{Expected, expected};
use feed::{Feed, Unapplied};
use folded::Folded;
pub(crate) use folded::FoldedTable;
use position::Position;
use stall::{FailedAttempt, Stall};
use writer::Writer;

const IDLE_PAUSE: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Each table takes a few locks, and a database has only so many.
const TABLES_A_TRANSACTION: usize = 20;

pub(crate) struct Options {
    pub(crate) open_target: Box<dyn Fn() -> Result<Box<dyn Target>>>,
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
    let mut applied = Applied::default();
    let mut stall = Stall::default();
    let mut last_message = String::new();
    retry(Backoff::Fixed(RETRY_PAUSE), |retries| {
        let cycles_before = applied.cycles;
        let began = Instant::now();
        let Err(error) = subscribe(config, &mut options, &mut applied, observer).map_err(Error::in_temporary_directory)
        else {
            return Ok(Attempt::Done(()));
        };
        stall.add_attempt(&FailedAttempt {
            kind: error.kind,
            phase: observer.status().phase,
            took: began.elapsed(),
            idle: observer.last_progress().elapsed(),
            has_committed: applied.cycles > cycles_before,
        });
        if !error.kind.is_transient() || (options.once && stall.duration >= options.timeout) {
            return Err(error);
        }
        if error.message != last_message {
            tracing::warn!("{error} (retrying)");
            last_message = error.message;
        }
        stall.add_pause(retries.next_pause());
        Ok(Attempt::Again)
    })?;
    Ok(applied)
}

fn subscribe(
    config: &Arc<Config>,
    options: &mut Options,
    applied: &mut Applied,
    observer: &Arc<Observer>,
) -> Result<()> {
    observer.enter(Phase::Starting, None, None);
    let feed = Feed::new(config, options.timeout, observer)?;
    let target = (options.open_target)()?;
    Subscriber { connector: &config.name, feed, target, options, applied, observer }.follow()
}

/// It is thrown away after any error, so that nothing is remembered of a transaction that was rolled back.
struct Subscriber<'a> {
    connector: &'a str,
    feed: Feed,
    target: Box<dyn Target>,
    options: &'a mut Options,
    applied: &'a mut Applied,
    observer: &'a Observer,
}

impl Subscriber<'_> {
    fn follow(mut self) -> Result<()> {
        let mut position = self.begin()?;
        self.commit_unmoved()?;
        loop {
            let news = match self.options.reload {
                true => Unapplied::Gap("--reload was given".to_owned()),
                false => self.feed.news(&position)?,
            };
            failpoint::pass("after-read");
            match news {
                Unapplied::Nothing => {}
                Unapplied::Cycles(backlog) => self.apply_cycles(*backlog, &mut position)?,
                Unapplied::Gap(cause) => self.reload(&cause, &mut position)?,
            }
            self.load_returned_columns(&mut position)?;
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
        let mut writer = Writer::new(self.options.history);
        let mut uncommitted = Applied::default();
        for cycle in cycles {
            if uncommitted.cycles == 0 {
                self.begin_after(position)?;
            }
            for lsn in cycle.first_lsn..=cycle.last_lsn {
                let event = events.take(lsn)?;
                position.pass(&event);
                writer.push(self.target.as_mut(), &self.feed.shapes, &event, position.valid_from)?;
                self.observer.count_row();
            }
            writer.finish_cycle(self.target.as_mut())?;
            position.finish(cycle);
            uncommitted.cycles += 1;
            uncommitted.events += cycle.events();
            if writer.waiting.is_empty() {
                self.commit(position, std::mem::take(&mut uncommitted))?;
            } else if !writer.waiting.awaits_unique_value() {
                break;
            }
        }
        writer.waiting.error().map_or_else(|| events.finish(), Err)
    }

    fn reload(&mut self, cause: &str, position: &mut Position) -> Result<()> {
        let folded = Folded::latest(&mut self.feed, position)?;
        tracing::info!("{cause}; loading the topics to their ends as one cycle");
        // Rows that were there before our first cycle are not ours to remove.
        let prunes = position.lsn > 0 || self.options.reload;
        self.load(&folded, prunes, position)?;
        *position = Position { left_out: folded.left_out.take(), ..folded.position.clone() };
        self.commit(position, Applied { cycles: 1, events: folded.rows()?, lsn: position.lsn })?;
        self.options.reload = false;
        Ok(())
    }

    /// Loads the rows as of the target's own position, so that no event is stepped over.
    fn load_returned_columns(&mut self, position: &mut Position) -> Result<()> {
        let Some(column) = self.feed.returned_column(position)? else { return Ok(()) };
        self.feed.read_checkpoint()?;
        let mut next = position.clone();
        next.begin_version(position.read_at);
        let folded = Folded::up_to(&mut self.feed, next.clone())?;
        tracing::info!("{column} is published again; loading its values from the topics");
        self.load(&folded, false, position)?;
        *position = Position { left_out: folded.left_out.take(), ..next };
        self.commit(position, Applied::default())
    }

    /// Leaves the transaction open.
    fn load(&mut self, folded: &Folded, prunes: bool, position: &Position) -> Result<()> {
        self.observer.enter(Phase::Apply, None, None);
        self.begin_after(position)?;
        let tables = folded.tables(self.observer);
        let contents: Vec<_> = tables.iter().map(|table| table as &dyn Contents).collect();
        self.target.load(&contents, prunes, folded.position.valid_from)
    }

    /// A table without rows, or a column without values, has no event that would bring it.
    fn add_empty_tables(&mut self, position: &Position) -> Result<()> {
        let shapes = self.feed.unannounced(position)?;
        let is_latest = position.lsn == self.feed.checkpoint.head.lsn;
        for shapes in shapes.chunks(TABLES_A_TRANSACTION) {
            self.target.begin(&BTreeSet::new())?;
            shapes.iter().try_for_each(|&shape| self.target.provide(&self.feed.shapes[shape], is_latest))?;
            self.commit_unmoved()?;
        }
        Ok(())
    }

    /// Begins a transaction, and gives the position that the target has in it.
    fn begin(&mut self) -> Result<Position> {
        Position::read(self.target.begin(&self.feed.published_tables())?, self.connector)
    }

    fn begin_after(&mut self, position: &Position) -> Result<()> {
        if self.begin()? != *position {
            return Err(
                Kind::Fenced.error("another `strandline apply` has written this target; going on from where it is")
            );
        }
        Ok(())
    }

    fn commit_unmoved(&mut self) -> Result<()> {
        self.target.commit(None)?.map_err(|refusal| refusal.into_error("a new table"))
    }

    fn commit(&mut self, position: &Position, Applied { cycles, events, .. }: Applied) -> Result<()> {
        failpoint::pass("before-commit");
        let verdict = self.target.commit(Some(&position.stored()))?;
        verdict.map_err(|refusal| refusal.into_error(format!("the cycle that ends at source.lsn {}", position.lsn)))?;
        failpoint::pass("after-commit");
        self.applied.cycles += cycles;
        self.applied.events += events;
        self.observer.made_progress();
        if !self.options.once {
            tracing::info!(events, lsn = position.lsn, "applied");
        }
        Ok(())
    }
}
