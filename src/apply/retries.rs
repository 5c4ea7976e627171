//! Carries the parked rows between the position and a batcher, and tries them again.
//!
//! Invariant: a row leaves the position only in the transaction that writes or replaces it.

use std::time::{Duration, Instant};

use super::batcher::Batcher;
use super::lot::Lot;
use super::mutation::Mutation;
use super::refusals::OnRefused;
use super::subscriber::{CountsByTable, Subscriber};
use crate::error::{Error, Kind, Result};
use crate::observe::Phase;
use crate::target::Refusal;

const LEAST_PAUSE: Duration = Duration::from_secs(1);
/// The pause after a try is this many times as long, so that cycles keep most of the time.
const PAUSE_FACTOR: u32 = 10;

/// How a transaction learns that the sink refuses a row.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Checking {
    /// Some checks wait for the commit, which lets more through, but then names no row.
    #[default]
    AtCommit,
    EachWrite,
}

impl Subscriber<'_> {
    /// A batcher that has the parked rows, and an empty count for each of their tables.
    pub(super) fn batcher(&mut self) -> Result<(Batcher, CountsByTable)> {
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
    pub(super) fn is_retry_due(&mut self) -> Result<bool> {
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
    pub(super) fn retry_parked(&mut self) -> Result<()> {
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
        self.retry_at = Instant::now() + LEAST_PAUSE.max(began.elapsed() * PAUSE_FACTOR);
        Ok(())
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

/// The sink has refused a transaction as a whole.
pub(super) struct RefusedCommit {
    pub(super) refusal: Refusal,
    pub(super) lsn: i64,
}

impl RefusedCommit {
    pub(super) fn into_error(self) -> Error {
        self.refusal
            .into_error(format!("the cycle that ends at source.lsn {}", self.lsn))
    }

    /// Where rows are parked, the work is done again in the way that finds the refused ones.
    pub(super) fn retried_with(self, checking: &mut Checking, policy: OnRefused) -> Error {
        if policy == OnRefused::Stop || *checking == Checking::EachWrite {
            return self.into_error();
        }
        *checking = Checking::EachWrite;
        Kind::Conflict.error(format!(
            "the target refuses the commit, so each write is now checked by itself: {}",
            self.refusal.cause
        ))
    }
}
