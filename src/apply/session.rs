//! A feed, a sink and the position between them, with the transactions that move it.
//!
//! Invariant: a session is thrown away after any error, and with it all that did not commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::batcher::Batcher;
use super::feed::Feed;
use super::lot::Lot;
use super::mutation::Mutation;
use super::options::Options;
use super::parked::ParkedRow;
use super::position::Position;
use super::retries::{Checking, RefusedCommit};
use super::sink::Sink;
use crate::config::Config;
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::observe::{Observer, Phase};

/// What this process has committed.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Applied {
    pub(crate) cycles: u64,
    pub(crate) events: u64,
    /// The `source.lsn` of the sink's last event.
    pub(super) lsn: i64,
    /// The rows that are parked in the sink, by any process.
    pub(crate) parked: u64,
    /// The sink has had our choice of tables.
    #[serde(skip)]
    pub(super) has_chosen: bool,
    /// For the next backlog.
    #[serde(skip)]
    pub(super) checking_cycles: Checking,
    /// For as long as rows are parked.
    #[serde(skip)]
    pub(super) checking_retries: Checking,
}

/// By the place of a table mapping: its creates, updates and deletes.
pub(super) type CountsByTable = BTreeMap<usize, [u64; 3]>;

pub(super) struct Session<'a> {
    pub(super) feed: Feed,
    pub(super) sink: Box<dyn Sink>,
    pub(super) position: Position,
    pub(super) options: &'a mut Options,
    pub(super) observer: &'a Observer,
    pub(super) applied: &'a mut Applied,
    /// For all we know, a row is parked that no other write can help.
    pub(super) has_hopeless_row: bool,
}

impl<'a> Session<'a> {
    pub(super) fn connect(
        config: &Arc<Config>,
        options: &'a mut Options,
        applied: &'a mut Applied,
        observer: &'a Arc<Observer>,
    ) -> Result<Self> {
        observer.enter(Phase::Starting, None, None);
        let mut feed = Feed::new(config, options.timeout, observer)?;
        let mut sink = (options.open_sink)()?;
        feed.mappings.with_old_rows = sink.wants_old_rows();
        feed.mappings.with_json_columns = sink.wants_json_columns();
        let position = sink.position()?;
        applied.parked = position.parked.len() as u64;
        observer.parked(applied.parked);
        Ok(Self {
            has_hopeless_row: !position.parked.is_empty(),
            feed,
            sink,
            position,
            options,
            observer,
            applied,
        })
    }

    /// Gives up work that the sink has refused, and which began at `position`.
    pub(super) fn start_over(&mut self, position: &Position) -> Result<()> {
        self.sink = (self.options.open_sink)()?;
        self.position = position.clone();
        Ok(())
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

    /// A batcher that has these parked rows, and an empty count for each of their tables. A row
    /// leaves the position only in the transaction that writes or replaces it.
    pub(super) fn batcher(&mut self, parked: &[ParkedRow]) -> Result<(Batcher, CountsByTable)> {
        let (lot, counts) = self.lot(parked)?;
        // A soft delete marks the row under its old key.
        let marks_rows = self.position.choice.soft_delete.is_some();
        let splits_key_changes = marks_rows || self.sink.splits_key_changes();
        Ok((
            Batcher::new(splits_key_changes, self.options.on_refused, lot),
            counts,
        ))
    }

    pub(super) fn lot(&mut self, parked: &[ParkedRow]) -> Result<(Lot, CountsByTable)> {
        let mut lot = Lot::default();
        let mut counts = CountsByTable::new();
        for row in parked {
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
        Ok((lot, counts))
    }

    pub(super) fn begin_batches(&mut self, checking: Checking) -> Result<()> {
        self.begin()?;
        match checking {
            Checking::AtCommit => Ok(()),
            Checking::EachWrite => self.sink.check_each_write(),
        }
    }

    /// Commits with the rows that the batcher has parked.
    pub(super) fn commit_batches(
        &mut self,
        batcher: &Batcher,
        cycles: u64,
        counts: CountsByTable,
    ) -> Result<Result<(), RefusedCommit>> {
        self.commit_parking(batcher.lot(), cycles, counts)
    }

    pub(super) fn commit_parking(
        &mut self,
        lot: &Lot,
        cycles: u64,
        counts: CountsByTable,
    ) -> Result<Result<(), RefusedCommit>> {
        let before = std::mem::take(&mut self.position.parked).len();
        self.position.parked = lot.to_stored();
        self.has_hopeless_row = lot.has_hopeless_row();
        let outcome = self.try_commit(cycles, counts)?;
        let count = self.position.parked.len();
        if outcome.is_ok() && count != before {
            let parked = &self.position.parked;
            let refused = parked.iter().rfind(|row| row.cause.is_some());
            match refused.or(parked.last()).filter(|_| count > before) {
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
