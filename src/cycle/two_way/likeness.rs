//! Finds in one scan which of a table's first rows the peer has already, so that they need no
//! look-up. Rows are spread over buckets by their keys, and the sides' buckets are compared.
//!
//! Invariant: a row counts as held only if the peer had those very bytes under its key. An edit
//! since then is like one just after a look-up, and comes back in the peer's turn.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::change::RowChange;
use crate::checkpoint::Checkpoint;
use crate::delta::Delta;
use crate::error::Result;
use crate::plan::Plan;
use crate::source::{Read, Rows, Snapshot};

/// Fewer rows are looked up in one statement.
const LEAST_ROWS: u64 = 1000;
const MOST_BUCKETS: u64 = 1 << 16;

/// By a table's position in the plan, whether each bucket is the same on both sides.
#[derive(Default)]
pub(crate) struct Likeness(BTreeMap<usize, Vec<bool>>);

impl Likeness {
    /// `plan` is the peer's, and `delta` the source's.
    pub(super) fn find(
        peer: &mut dyn Snapshot,
        plan: &Plan,
        checkpoint: &Checkpoint,
        delta: &Delta,
    ) -> Result<Self> {
        let mut likeness = Self::default();
        let creates = |index: usize| delta.counts(index).creates;
        let mut firsts = Vec::from_iter(0..plan.tables.len());
        firsts.retain(|&it| creates(it) > 0 && !checkpoint.has_rows_of(&plan.tables[it].label));
        if firsts.iter().copied().map(creates).sum::<u64>() < LEAST_ROWS {
            return Ok(likeness);
        }
        for index in firsts {
            let (table, rows) = (&plan.tables[index], creates(index));
            let mut sums = vec![0_u128; rows.min(MOST_BUCKETS) as usize];
            let mut add = |key: &[u8], image: &[u8], sign: i128| {
                let place = bucket(key, &sums);
                let hash = xxh3_128_with_seed(image, xxh3_64(key));
                sums[place] = sums[place].wrapping_add(hash.wrapping_mul(sign.cast_unsigned()));
                Ok(())
            };
            delta.each(index, |it| add(it.key, it.after.unwrap_or_default(), 1))?;
            // No row of the source's is empty, so a bad row spoils its bucket.
            let read = peer.read(table, Read::images(&Rows::All), &mut |row| {
                add(row.key, row.image.unwrap_or_default(), -1)
            });
            read.map_err(|error| table.at_fault(error))?;
            let buckets = sums.into_iter().map(|sum| sum == 0);
            likeness.0.insert(index, buckets.collect());
        }
        Ok(likeness)
    }

    /// Whether the delta has only first rows, and the peer has just those.
    pub(super) fn covers_all(&self, plan: &Plan, delta: &Delta) -> bool {
        let is_alike = |table| self.0.get(&table).is_some_and(|it| !it.contains(&false));
        (0..plan.tables.len()).all(|table| delta.counts(table).total() == 0 || is_alike(table))
    }

    /// Whether the peer is known to hold the change's new row.
    pub(super) fn covers(&self, change: &RowChange) -> bool {
        let buckets = self.0.get(&change.table).filter(|_| !change.is_delete());
        buckets.is_some_and(|buckets| buckets[bucket(&change.key, buckets)])
    }
}

fn bucket<T>(key: &[u8], buckets: &[T]) -> usize {
    (xxh3_64(key) % buckets.len() as u64) as usize
}
