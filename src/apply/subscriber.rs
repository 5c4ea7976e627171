//! The loop of `apply`: asks the feed what the sink lacks, and brings the sink that far.
//!
//! Invariant: a subscriber is thrown away after any error, and with it all that did not commit.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::batcher::Batcher;
use super::feed::{Backlog, Feed, Unapplied};
use super::lot::Lot;
use super::mutation::Mutation;
use super::position::Position;
use super::published::table_names;
use super::refusals::OnRefused;
use super::request::Request;
use super::retries::{Checking, RefusedCommit, pause_after};
use super::sink::Sink;
use crate::config::{Config, TableName, ident};
use crate::error::{Kind, Result};
use crate::event::envelope::Op;
use crate::observe::{Observer, Phase};
use crate::target::TableMapping;
use crate::{failpoint, stop};

const IDLE_PAUSE: Duration = Duration::from_millis(50);
const LOOK_FOR_TABLES: Duration = Duration::from_millis(500);

pub(crate) struct Options {
    pub(crate) open_sink: Box<dyn Fn() -> Result<Box<dyn Sink>>>,
    pub(crate) request: Request,
    pub(crate) on_refused: OnRefused,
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
    /// The rows that are parked in the sink, by any process.
    pub(crate) parked: u64,
    /// The sink has had our choice of tables.
    #[serde(skip)]
    has_chosen: bool,
    /// For the next backlog.
    #[serde(skip)]
    checking_cycles: Checking,
    /// For as long as rows are parked.
    #[serde(skip)]
    pub(super) checking_retries: Checking,
}

/// By the place of a table mapping: its creates, updates and deletes.
pub(super) type CountsByTable = BTreeMap<usize, [u64; 3]>;

pub(super) struct Subscriber<'a> {
    pub(super) feed: Feed,
    pub(super) sink: Box<dyn Sink>,
    pub(super) position: Position,
    pub(super) options: &'a mut Options,
    pub(super) observer: &'a Observer,
    pub(super) applied: &'a mut Applied,
    /// When the parked rows are next tried.
    pub(super) retry_at: Instant,
    /// The places of the table mappings that the sink has been told of.
    announced: BTreeSet<usize>,
    /// Those that it was last told are their tables' latest.
    pub(super) settled: BTreeSet<usize>,
    /// The source's tables of which the sink has columns to drop.
    with_surplus: BTreeSet<TableName>,
}

impl<'a> Subscriber<'a> {
    pub(super) fn connect(
        config: &Arc<Config>,
        options: &'a mut Options,
        applied: &'a mut Applied,
        observer: &'a Arc<Observer>,
    ) -> Result<Self> {
        observer.enter(Phase::Starting, None, None);
        let feed = Feed::new(config, options.timeout, observer)?;
        let mut sink = (options.open_sink)()?;
        let position = sink.position()?;
        applied.parked = position.parked.len() as u64;
        observer.parked(applied.parked);
        Ok(Self {
            feed,
            sink,
            position,
            options,
            observer,
            applied,
            retry_at: Instant::now(),
            announced: BTreeSet::new(),
            settled: BTreeSet::new(),
            with_surplus: BTreeSet::new(),
        })
    }

    pub(super) fn follow(mut self) -> Result<()> {
        while self.options.request.needs_catalog() && !self.knows_tables()? {
            if self.options.once {
                return Ok(());
            }
            stop::sleep(LOOK_FOR_TABLES)?;
        }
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
            if self.is_retry_due()? {
                self.retry_parked()?;
            }
            self.load_returned_columns()?;
            self.load_chosen_tables()?;
            self.announce_tables()?;
            self.drop_surplus()?;
            if !has_caught_up {
                let followed = self.feed.followed(&self.position)?;
                let standing = (&self.position, &self.feed.destinations());
                self.sink
                    .caught_up(standing, &self.feed.mappings.at(&followed))?;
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

    /// Until a cycle has ended, the sink lacks nothing, and no name can be looked up.
    fn knows_tables(&mut self) -> Result<bool> {
        let began = Instant::now();
        self.feed.read_checkpoint()?;
        if !self.feed.knows_tables() {
            self.feed
                .warn_once("no table is published yet, so there is nothing to apply".into());
            self.observer.caught_up(began);
            self.observer.enter(Phase::Idle, None, None);
        }
        Ok(self.feed.knows_tables())
    }

    /// Stores the options in the sink, and notes which tables must be loaded because of them.
    fn adopt_choice(&mut self) -> Result<()> {
        let choice = self
            .feed
            .resolve(&self.options.request, &self.position.choice)?;
        self.feed.choose(choice.clone());
        if !choice.is_default() || self.position.choice != choice {
            self.feed.read_checkpoint()?;
        }
        let published = table_names(&self.feed.checkpoint);
        for problem in choice.unmatched(&published) {
            // A service may be waiting for the table.
            if self.options.once {
                return Err(Kind::Config.error(problem));
            }
            self.feed.warn_once(problem);
        }
        if self.position.choice != choice {
            if self.applied.has_chosen {
                return Err(Kind::Fatal.error(
                    "another `strandline apply` writes this target with another --table, \
                     --except, --schema, --rename or --soft-delete; a database takes one choice \
                     of a connector's tables, so give one process all of them",
                ));
            }
            if let Some(column) = &self.position.choice.soft_delete
                && self.position.lsn > 0
                && choice.soft_delete.as_ref() != Some(column)
            {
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
            let mut next = self.position.clone();
            next.choose(&choice, &published);
            if let Some(obstacle) = self.obstacle_to_renaming(&next)? {
                if self.options.reload {
                    return self.reload("--rename has changed");
                }
                return Err(Kind::Config.error(obstacle));
            }
            self.begin()?;
            self.position = next;
            self.commit(0, CountsByTable::new())?;
        }
        self.applied.has_chosen = true;
        Ok(())
    }

    fn apply_cycles(&mut self, mut backlog: Backlog) -> Result<()> {
        self.observer
            .enter(Phase::Apply, None, Some(backlog.count()));
        let (cycles, mut events) = backlog.in_order()?;
        let (mut batcher, mut counts) = self.batcher()?;
        let mut open_cycles = 0;
        let follows = |table: &TableMapping| self.position.follows(&table.source);
        let is_followed: Vec<_> = self.feed.mappings.iter().map(follows).collect();
        for cycle in cycles {
            if open_cycles == 0 {
                self.begin_batches(self.applied.checking_cycles)?;
                if self.options.on_refused == OnRefused::Stop {
                    batcher.take_up_parked();
                }
            }
            for lsn in cycle.first_lsn..=cycle.last_lsn {
                let event = events.take(lsn)?;
                event.pass(&mut self.position);
                if is_followed[event.mapping] {
                    let mapping = &self.feed.mappings[event.mapping];
                    let at = self.position.valid_from;
                    batcher.push(self.sink.as_mut(), &event, mapping, at)?;
                    let [creates, updates, deletes] = counts.entry(event.mapping).or_default();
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
            open_cycles += 1;
            if batcher.is_empty() {
                let committed =
                    self.commit_batches(&batcher, take(&mut open_cycles), take(&mut counts))?;
                let (checking, policy) =
                    (&mut self.applied.checking_cycles, self.options.on_refused);
                committed.map_err(|refused| refused.retried_with(checking, policy))?;
            } else if !batcher.awaits_later_cycle() {
                break;
            }
        }
        batcher.check_none_waits()?;
        self.applied.checking_cycles = Checking::AtCommit;
        events.finish()
    }

    /// Tells the sink of the tables' present columns, once it has reached the checkpoint.
    fn announce_tables(&mut self) -> Result<()> {
        let last_lsn = self.feed.checkpoint.head.lsn;
        if self.position.lsn < last_lsn {
            return Ok(());
        }
        let followed = BTreeSet::from_iter(self.feed.followed(&self.position)?);
        let is_latest = self.position.lsn == last_lsn;
        let known = if is_latest {
            &self.settled
        } else {
            &self.announced
        };
        let tables = self.feed.mappings.at(followed.difference(known));
        if !tables.is_empty() {
            let standing = (&self.position, &self.feed.destinations());
            let with_surplus = self.sink.announce(standing, &tables, is_latest)?;
            self.with_surplus.extend(with_surplus);
        }
        self.announced.extend(&followed);
        if is_latest {
            self.settled = followed;
        }
        Ok(())
    }

    /// Drops the columns that are no longer published. While a load is due, one of them may be the
    /// only one with the values of a renamed column.
    fn drop_surplus(&mut self) -> Result<()> {
        if self.with_surplus.is_empty()
            || self.position.lsn != self.feed.checkpoint.head.lsn
            || self.feed.returned_column(&self.position)?.is_some()
        {
            return Ok(());
        }
        let with_surplus = take(&mut self.with_surplus);
        let mut places = self.feed.followed(&self.position)?;
        places.retain(|&place| with_surplus.contains(&self.feed.mappings[place].source));
        // The note commits first, since on some servers a drop commits by itself.
        self.begin()?;
        for table in self.feed.mappings.at(&places) {
            self.position.note_drop(table);
        }
        self.commit(0, CountsByTable::new())?;
        let standing = (&self.position, &self.feed.destinations());
        self.sink
            .drop_surplus(standing, &self.feed.mappings.at(&places))
    }

    pub(super) fn begin(&mut self) -> Result<()> {
        self.sink.begin(&self.position, &self.feed.destinations())
    }

    pub(super) fn commit(&mut self, cycles: u64, counts: CountsByTable) -> Result<()> {
        self.try_commit(cycles, counts)?
            .map_err(RefusedCommit::into_error)
    }

    pub(super) fn try_commit(
        &mut self,
        cycles: u64,
        counts: CountsByTable,
    ) -> Result<Result<(), RefusedCommit>> {
        let tables = self.feed.mappings.at(counts.keys());
        failpoint::pass("before-commit");
        if let Err(refusal) = self.sink.advance(&self.position, &tables)? {
            return Ok(Err(RefusedCommit {
                refusal,
                lsn: self.position.lsn,
            }));
        }
        failpoint::pass("after-commit");
        let events: u64 = counts.values().flatten().sum();
        self.applied.cycles += cycles;
        self.applied.events += events;
        self.applied.parked = self.position.parked.len() as u64;
        self.observer.parked(self.applied.parked);
        let labels = tables.iter().map(|table| table.source.to_string());
        self.observer
            .applied(cycles, labels.zip(counts.into_values()));
        // A mere try of the parked rows is no news.
        if !self.options.once && (cycles > 0 || self.applied.parked == 0) {
            tracing::info!(events, lsn = self.position.lsn, "applied");
        }
        Ok(Ok(()))
    }

    /// A batcher that has the parked rows, and an empty count for each of their tables. A row
    /// leaves the position only in the transaction that writes or replaces it.
    fn batcher(&mut self) -> Result<(Batcher, CountsByTable)> {
        let mut lot = Lot::default();
        let mut counts = CountsByTable::new();
        for row in &self.position.parked {
            let mappings = &mut self.feed.mappings;
            let place =
                mappings.of_schemas(&self.feed.checkpoint, row.event.schemas, &row.table)?;
            let restored = place.and_then(|it| Mutation::from_stored(&row.event, &mappings[it]));
            let Some((place, mutation)) = place.zip(restored) else {
                return Err(Kind::Fatal.error(format!(
                    "table {}, key {}: the parked row cannot be decoded, or its schema is lost; \
                     run `strandline apply --reload`",
                    row.table, row.key
                )));
            };
            counts.entry(place).or_default();
            lot.park_again(mutation, row);
        }
        // A soft delete marks the row under its old key.
        let marks_rows = self.position.choice.soft_delete.is_some();
        let splits_key_changes = marks_rows || self.sink.splits_key_changes();
        Ok((
            Batcher::new(splits_key_changes, self.options.on_refused, lot),
            counts,
        ))
    }

    /// Parked rows take a table's new columns before the sink does, or a later try would undo them.
    fn is_retry_due(&mut self) -> Result<bool> {
        if self.options.once || Instant::now() >= self.retry_at {
            return Ok(true);
        }
        if self.position.parked.is_empty() || self.position.lsn != self.feed.checkpoint.head.lsn {
            return Ok(false);
        }
        let followed = self.feed.followed(&self.position)?;
        Ok(followed.iter().any(|place| !self.settled.contains(place)))
    }

    /// Tries all parked rows, in a transaction of their own.
    fn retry_parked(&mut self) -> Result<()> {
        if self.position.parked.is_empty() {
            self.applied.checking_retries = Checking::AtCommit;
            return Ok(());
        }
        let began = Instant::now();
        self.observer.enter(Phase::Apply, None, None);
        let (mut batcher, counts) = self.batcher()?;
        if self.position.lsn == self.feed.checkpoint.head.lsn {
            for place in self.feed.followed(&self.position)? {
                batcher.follow(&self.feed.mappings[place]);
            }
        }
        self.begin_batches(self.applied.checking_retries)?;
        batcher.take_up_parked();
        batcher.finish_cycle(self.sink.as_mut())?;
        batcher.check_none_waits()?;
        if let Err(error) = self.commit_batches(&batcher, 0, counts)? {
            return Err(
                error.retried_with(&mut self.applied.checking_retries, self.options.on_refused)
            );
        }
        self.retry_at = Instant::now() + pause_after(began.elapsed());
        Ok(())
    }

    fn begin_batches(&mut self, checking: Checking) -> Result<()> {
        self.begin()?;
        match checking {
            Checking::AtCommit => Ok(()),
            Checking::EachWrite => self.sink.check_each_write(),
        }
    }

    /// Commits with the rows that the batcher has parked.
    fn commit_batches(
        &mut self,
        batcher: &Batcher,
        cycles: u64,
        counts: CountsByTable,
    ) -> Result<Result<(), RefusedCommit>> {
        let before = std::mem::take(&mut self.position.parked).len();
        self.position.parked = batcher.lot().to_stored();
        let outcome = self.try_commit(cycles, counts)?;
        let count = self.position.parked.len();
        if outcome.is_ok() && count != before {
            match self.position.parked.last().filter(|_| count > before) {
                Some(row) => tracing::warn!(
                    parked = count,
                    "table {}, key {} is parked: {}; see `strandline parked`",
                    row.table,
                    row.key,
                    row.cause()
                ),
                None => tracing::info!(parked = count, "parked rows have been written"),
            }
        }
        Ok(outcome)
    }
}
