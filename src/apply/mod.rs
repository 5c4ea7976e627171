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
mod choice;
mod expected;
mod feed;
mod folded;
mod loads;
mod mapping;
mod position;
mod stall;
mod waiting;
mod write;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::config::{Config, ident};
use crate::error::{Error, Kind, Result};
use crate::event::envelope::Op;
use crate::observe::{Observer, Phase};
use crate::retry::{Attempt, Backoff, retry};
use crate::target::Target;
use crate::{failpoint, stop};
use backlog::Backlog;
pub(crate) use choice::Choice;
pub(crate) use expected::{Expected, expected};
use feed::{Feed, Unapplied, current_tables};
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
    pub(crate) choice: Choice,
    pub(crate) history: bool,
    pub(crate) moves_sequences: bool,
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
    /// The target has had our choice of tables.
    #[serde(skip)]
    has_chosen: bool,
}

/// What an open transaction has written.
#[derive(Default)]
struct Uncommitted {
    cycles: u64,
    /// By the place of a shape: its creates, updates and deletes.
    events: BTreeMap<usize, [u64; 3]>,
}

/// Applies cycles until stopped, waiting out whatever can pass; or, with `once`, those that have ended by now.
pub(crate) fn run(config: &Arc<Config>, mut options: Options, observer: &Arc<Observer>) -> Result<Applied> {
    let mut applied = Applied::default();
    let mut stall = Stall::default();
    observer.begin_following();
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
        observer.failed(&error);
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
    let feed = Feed::new(config, options.choice.clone(), options.timeout, observer)?;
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
        self.adopt_choice(&mut position)?;
        let mut owes_sequences = self.options.moves_sequences;
        loop {
            let began = Instant::now();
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
            self.load_chosen_tables(&mut position)?;
            self.add_empty_tables(&position)?;
            if std::mem::take(&mut owes_sequences) {
                self.move_all_sequences(&position)?;
            }
            self.observer.caught_up(began);
            self.observer.enter(Phase::Idle, None, None);
            self.applied.lsn = position.lsn;
            if self.options.once {
                return Ok(());
            }
            stop::sleep(IDLE_PAUSE)?;
        }
    }

    /// Stores the options in the target, and notes which tables must be loaded because of them.
    fn adopt_choice(&mut self, position: &mut Position) -> Result<()> {
        let choice = self.options.choice.clone();
        if !choice.is_default() || position.choice != choice {
            self.feed.read_checkpoint()?;
        }
        let published = self.feed.published_tables();
        for problem in choice.unmatched(&published).into_iter().filter(|_| !published.is_empty()) {
            // A service may be waiting for the table.
            if self.options.once {
                return Err(Kind::Config.error(problem));
            }
            self.feed.warn_once(problem);
        }
        if position.choice != choice {
            if self.applied.has_chosen {
                return Err(Kind::Fatal.error(
                    "another `strandline apply` writes this target with another --table, --schema or --soft-delete; \
                     a database takes one choice of a connector's tables, so give one process all of them",
                ));
            }
            let old_mark = position.choice.soft_delete.as_ref().filter(|_| position.lsn > 0);
            if let Some(column) = old_mark.filter(|_| position.choice.soft_delete != choice.soft_delete) {
                return self.give_up_marks(&column.clone(), position);
            }
            self.begin_after(position)?;
            position.choose(&choice, &published);
            self.commit(position, Uncommitted::default())?;
        }
        self.applied.has_chosen = true;
        Ok(())
    }

    /// Without their mark, deleted rows would pass for live ones.
    fn give_up_marks(&mut self, column: &str, position: &mut Position) -> Result<()> {
        if !self.options.reload {
            return Err(Kind::Config.error(format!(
                "this target has deleted rows that are only marked, in {0}; give --soft-delete {0} again, \
                 or --reload to remove them",
                ident(column)
            )));
        }
        self.reload("--soft-delete has changed", position)
    }

    fn apply_cycles(&mut self, mut backlog: Backlog, position: &mut Position) -> Result<()> {
        self.observer.enter(Phase::Apply, None, Some(backlog.count()));
        let (cycles, mut events) = backlog.in_order()?;
        let mut writer = Writer::new(self.options.history || position.choice.soft_delete.is_some());
        let mut uncommitted = Uncommitted::default();
        let is_followed: Vec<_> = self.feed.mappings.iter().map(|mapping| position.follows(&mapping.source)).collect();
        for cycle in cycles {
            if uncommitted.cycles == 0 {
                self.begin_after(position)?;
            }
            for lsn in cycle.first_lsn..=cycle.last_lsn {
                let event = events.take(lsn)?;
                position.pass(&event);
                if is_followed[event.mapping] {
                    writer.push(self.target.as_mut(), &self.feed.mappings, &event, position.valid_from)?;
                    let [creates, updates, deletes] = uncommitted.events.entry(event.mapping).or_default();
                    *match event.op {
                        Op::Read | Op::Create => creates,
                        Op::Update => updates,
                        Op::Delete => deletes,
                    } += 1;
                }
                self.observer.count_row();
            }
            writer.finish_cycle(self.target.as_mut())?;
            position.finish(cycle);
            uncommitted.cycles += 1;
            if writer.waiting.is_empty() {
                self.commit(position, std::mem::take(&mut uncommitted))?;
            } else if !writer.waiting.awaits_unique_value() {
                break;
            }
        }
        writer.waiting.error().map_or_else(|| events.finish(), Err)
    }

    /// A table without rows, or a column without values, has no event that would bring it.
    fn add_empty_tables(&mut self, position: &Position) -> Result<()> {
        let mappings = self.feed.unannounced(position)?;
        let is_latest = position.lsn == self.feed.checkpoint.head.lsn;
        for mappings in mappings.chunks(TABLES_A_TRANSACTION) {
            self.target.begin(&BTreeSet::new())?;
            mappings.iter().try_for_each(|&mapping| self.target.provide(&self.feed.mappings[mapping], is_latest))?;
            self.commit_unmoved()?;
        }
        Ok(())
    }

    /// A cycle moves only those of the tables that it writes.
    fn move_all_sequences(&mut self, position: &Position) -> Result<()> {
        let Feed { mappings, checkpoint, .. } = &mut self.feed;
        let mut followed = Vec::new();
        for (label, (_, state)) in current_tables(checkpoint) {
            followed.extend(
                mappings.of_table(checkpoint, label, state)?.filter(|&it| position.follows(&mappings[it].source)),
            );
        }
        for mappings in followed.chunks(TABLES_A_TRANSACTION) {
            self.target.begin(&BTreeSet::new())?;
            mappings.iter().try_for_each(|&mapping| self.target.move_sequences(&self.feed.mappings[mapping]))?;
            self.commit_unmoved()?;
        }
        Ok(())
    }

    /// Begins a transaction, and gives the position that the target has in it.
    fn begin(&mut self) -> Result<Position> {
        Position::read(self.target.begin(&self.feed.destinations())?, self.connector)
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

    fn commit(&mut self, position: &Position, written: Uncommitted) -> Result<()> {
        for &mapping in written.events.keys().filter(|_| self.options.moves_sequences) {
            self.target.move_sequences(&self.feed.mappings[mapping])?;
        }
        failpoint::pass("before-commit");
        let verdict = self.target.commit(Some(&position.stored()))?;
        verdict.map_err(|refusal| refusal.into_error(format!("the cycle that ends at source.lsn {}", position.lsn)))?;
        failpoint::pass("after-commit");
        let events: u64 = written.events.values().flatten().sum();
        self.applied.cycles += written.cycles;
        self.applied.events += events;
        let by_table =
            written.events.iter().map(|(&mapping, &counts)| (self.feed.mappings[mapping].source.to_string(), counts));
        self.observer.applied(written.cycles, by_table);
        if !self.options.once {
            tracing::info!(events, lsn = position.lsn, "applied");
        }
        Ok(())
    }
}
