//! The oldest stamp that is written and that the snapshot does not see, as a plain user finds it.
//!
//! Invariant: the rows are read once in the snapshot, and then without waiting for commits. A row
//! of the second read that the first lacks is unseen. Whole rows are compared, since a row can be
//! written twice under one stamp.

use std::collections::BTreeMap;

use super::{SqlType, Visit};
use crate::error::Result;
use crate::source::Stamp;

/// So many digests are kept. Beyond that a sum for each minute serves, which departures move too.
const MOST_DIGESTS: usize = 2_000_000;

/// Both functions run the same query. Its last column is the stamp, in seconds.
pub(crate) fn oldest<T: SqlType>(
    in_snapshot: impl FnOnce(Visit<T>) -> Result<()>,
    uncommitted: impl FnOnce(Visit<T>) -> Result<()>,
) -> Result<Option<Stamp>> {
    let mut comparison = Digests::default();
    let seconds = |row: &[T::Value]| row.last().and_then(T::integer).unwrap_or(i64::MAX);
    in_snapshot(&mut |row| {
        comparison.seen(seconds(row), T::digest(row));
        Ok(())
    })?;
    comparison.digests.sort_unstable();
    uncommitted(&mut |row| {
        comparison.written(seconds(row), T::digest(row));
        Ok(())
    })?;
    Ok(comparison
        .oldest_unseen()
        .map(|seconds| seconds.saturating_mul(1_000_000)))
}

#[derive(Default)]
struct Digests {
    digests: Vec<u64>,
    sums: BTreeMap<i64, u64>,
    oldest: Option<i64>,
}

impl Digests {
    fn seen(&mut self, seconds: i64, digest: u64) {
        if self.digests.len() < MOST_DIGESTS {
            self.digests.push(digest);
        }
        self.add(seconds, digest.wrapping_neg());
    }

    fn written(&mut self, seconds: i64, digest: u64) {
        if self.digests.binary_search(&digest).is_err() {
            self.oldest = Some(seconds.min(self.oldest.unwrap_or(seconds)));
        }
        self.add(seconds, digest);
    }

    fn add(&mut self, seconds: i64, digest: u64) {
        let sum = self.sums.entry(seconds.div_euclid(60)).or_default();
        *sum = sum.wrapping_add(digest);
    }

    /// Each of the two answers is early enough by itself.
    fn oldest_unseen(&self) -> Option<i64> {
        let (minute, _) = self.sums.iter().find(|(_, sum)| **sum != 0)?;
        Some(self.oldest?.max(minute.saturating_mul(60)))
    }
}
