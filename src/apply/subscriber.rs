//! The loop of `apply`: asks the feed what the sink lacks, and brings the sink that far.
//!
//! Invariant: a subscriber is thrown away after any error, so nothing is remembered of work that
//! did not last.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::batcher::Batcher;
use super::choice::Choice;
use super::feed::{Backlog, Feed, Unapplied, Upstream};
use super::position::Position;
use super::published::table_names;
use super::sink::Sink;
use crate::config::{Config, ident};
use crate::error::{Kind, Result};
use crate::event::envelope::Op;
use crate::observe::{Observer, Phase};
use crate::{failpoint, stop};

const IDLE_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Options {
    pub(crate) open_sink: Box<dyn Fn() -> Result<Box<dyn Sink>>>,
    pub(crate) choice: Choice,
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
    /// The `source.lsn` of the sink's last event.
    lsn: i64,
    /// The sink has had our choice of tables.
    #[serde(skip)]
    has_chosen: bool,
}

/// What the sink has taken since its position was stored.
#[derive(Default)]
pub(super) struct Uncommitted {
    pub(super) cycles: u64,
    /// By the place of a table mapping: its creates, updates and deletes.
    pub(super) events: BTreeMap<usize, [u64; 3]>,
}

pub(super) struct Subscriber<'a> {
    pub(super) feed: Feed,
    pub(super) sink: Box<dyn Sink>,
    pub(super) position: Position,
    pub(super) options: &'a mut Options,
    pub(super) observer: &'a Observer,
    applied: &'a mut Applied,
    /// The places of the table mappings that the sink has been told of.
    announced: BTreeSet<usize>,
}

impl<'a> Subscriber<'a> {
    pub(super) fn connect(
        config: &Arc<Config>,
        options: &'a mut Options,
        applied: &'a mut Applied,
        observer: &'a Arc<Observer>,
    ) -> Result<Self> {
        observer.enter(Phase::Starting, None, None);
        let feed = Feed::new(Upstream::new(
            config,
            options.choice.clone(),
            options.timeout,
            observer,
        )?);
        let mut sink = (options.open_sink)()?;
        let position = sink.position()?;
        Ok(Self {
            feed,
            sink,
            position,
            options,
            observer,
            applied,
            announced: BTreeSet::new(),
        })
    }

    pub(super) fn follow(mut self) -> Result<()> {
        self.adopt_choice()?;
        let mut has_caught_up = false;
        loop {
            let began = Instant::now();
            let unapplied = if self.options.reload {
                Unapplied::Gap("--reload was given".to_owned())
            } else {
                self.feed.since(&self.position)?
            };
            failpoint::pass("after-read");
            match unapplied {
                Unapplied::Nothing => {}
                Unapplied::Cycles(backlog) => self.apply_cycles(*backlog)?,
                Unapplied::Gap(cause) => self.reload(&cause)?,
            }
            self.load_returned_columns()?;
            self.load_chosen_tables()?;
            self.announce_tables()?;
            if !has_caught_up {
                let followed = self.feed.upstream.followed(&self.position)?;
                self.sink
                    .caught_up(&self.feed.upstream.mappings.at(&followed))?;
                has_caught_up = true;
            }
            self.observer.caught_up(began);
            self.observer.enter(Phase::Idle, None, None);
            self.applied.lsn = self.position.lsn;
            if self.options.once {
                return Ok(());
            }
            stop::sleep(IDLE_PAUSE)?;
        }
    }

    /// Stores the options in the sink, and notes which tables must be loaded because of them.
    fn adopt_choice(&mut self) -> Result<()> {
        let choice = self.options.choice.clone();
        let upstream = &mut self.feed.upstream;
        if !choice.is_default() || self.position.choice != choice {
            upstream.read_checkpoint()?;
        }
        let published = table_names(&upstream.checkpoint);
        for problem in choice.unmatched(&published) {
            // A service may be waiting for the table.
            if self.options.once {
                return Err(Kind::Config.error(problem));
            }
            upstream.warn_once(problem);
        }
        if self.position.choice != choice {
            if self.applied.has_chosen {
                return Err(Kind::Fatal.error(
                    "another `strandline apply` writes this target with another --table, --schema \
                     or --soft-delete; a database takes one choice of a connector's tables, \
                     so give one process all of them",
                ));
            }
            if let Some(column) = self.position.mark_given_up(&choice) {
                // Without their mark, deleted rows would pass for live ones.
                if self.options.reload {
                    return self.reload("--soft-delete has changed");
                }
                return Err(Kind::Config.error(format!(
                    "this target has deleted rows that are only marked, in {0}; \
                     give --soft-delete {0} again, or --reload to remove them",
                    ident(column)
                )));
            }
            self.begin()?;
            self.position.choose(&choice, &published);
            self.commit(Uncommitted::default())?;
        }
        self.applied.has_chosen = true;
        Ok(())
    }

    fn apply_cycles(&mut self, mut backlog: Backlog) -> Result<()> {
        self.observer
            .enter(Phase::Apply, None, Some(backlog.count()));
        let (cycles, mut events) = backlog.in_order()?;
        // A soft delete marks the row under its old key.
        let mut batcher = Batcher::new(
            self.sink.splits_key_changes() || self.position.choice.soft_delete.is_some(),
        );
        let mut uncommitted = Uncommitted::default();
        let mappings = self.feed.upstream.mappings.iter();
        let is_followed: Vec<_> = mappings
            .map(|mapping| self.position.follows(&mapping.source))
            .collect();
        for cycle in cycles {
            if uncommitted.cycles == 0 {
                self.begin()?;
            }
            for lsn in cycle.first_lsn..=cycle.last_lsn {
                let event = events.take(lsn)?;
                event.pass(&mut self.position);
                if is_followed[event.mapping] {
                    let mapping = &self.feed.upstream.mappings[event.mapping];
                    batcher.push(
                        self.sink.as_mut(),
                        &event,
                        mapping,
                        self.position.valid_from,
                    )?;
                    let [creates, updates, deletes] =
                        uncommitted.events.entry(event.mapping).or_default();
                    match event.body.op {
                        Op::Read | Op::Create => *creates += 1,
                        Op::Update => *updates += 1,
                        Op::Delete => *deletes += 1,
                    }
                }
                self.observer.count_row();
            }
            batcher.finish_cycle(self.sink.as_mut())?;
            cycle.pass(&mut self.position);
            uncommitted.cycles += 1;
            if batcher.is_empty() {
                self.commit(std::mem::take(&mut uncommitted))?;
            } else if !batcher.awaits_unique_value() {
                break;
            }
        }
        batcher.check_none_waits()?;
        events.finish()
    }

    /// Tells the sink of the tables' present columns, as soon as it has come as far as the
    /// checkpoint.
    fn announce_tables(&mut self) -> Result<()> {
        let upstream = &mut self.feed.upstream;
        let last_lsn = upstream.checkpoint.head.lsn;
        if self.position.lsn < last_lsn {
            return Ok(());
        }
        let mut places = upstream.followed(&self.position)?;
        places.retain(|&place| self.announced.insert(place));
        self.sink.announce(
            &upstream.mappings.at(&places),
            self.position.lsn == last_lsn,
        )
    }

    pub(super) fn begin(&mut self) -> Result<()> {
        self.sink
            .begin(&self.position, &self.feed.upstream.destinations())
    }

    pub(super) fn commit(&mut self, written: Uncommitted) -> Result<()> {
        let tables = self.feed.upstream.mappings.at(written.events.keys());
        failpoint::pass("before-commit");
        self.sink.advance(&self.position, &tables)?;
        failpoint::pass("after-commit");
        let events: u64 = written.events.values().flatten().sum();
        self.applied.cycles += written.cycles;
        self.applied.events += events;
        let labels = tables.iter().map(|table| table.source.to_string());
        self.observer
            .applied(written.cycles, labels.zip(written.events.into_values()));
        if !self.options.once {
            tracing::info!(events, lsn = self.position.lsn, "applied");
        }
        Ok(())
    }
}
