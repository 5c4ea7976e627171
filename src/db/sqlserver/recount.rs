//! When a table's rows are counted, to find a truncation or a bulk load that no method sees. Pure.
//!
//! Invariant: counts that find nothing take at most a hundredth of the time. The server's running
//! count costs nothing, but it includes open transactions and ignores `where`, so it can only raise
//! a doubt.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::objects::ObjectId;

const REST_FACTOR: u32 = 100;

/// For each table whose last count found nothing: when the next may be made.
#[derive(Default)]
pub(super) struct Recounts(BTreeMap<ObjectId, Instant>);

impl Recounts {
    pub(super) fn is_due(
        &self,
        table: ObjectId,
        running: u64,
        expected: &RangeInclusive<u64>,
        now: Instant,
    ) -> bool {
        // Open transactions hardly explain this, and a table that has become small is soon counted.
        let has_lost_most = running <= expected.start() / 2;
        let is_rested = self.0.get(&table).is_none_or(|next| now >= *next);
        !expected.contains(&running) && (has_lost_most || is_rested)
    }

    pub(super) fn found_nothing(&mut self, table: ObjectId, took: Duration, now: Instant) {
        self.0.insert(table, now + took * REST_FACTOR);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_table_is_counted_seldom_and_an_emptied_one_at_once() {
        let start = Instant::now();
        let mut recounts = Recounts::default();
        let expected = 1000..=1000;
        assert!(!recounts.is_due(1, 1000, &expected, start));
        assert!(recounts.is_due(1, 1003, &expected, start));

        recounts.found_nothing(1, Duration::from_secs(1), start);
        let after = |seconds| start + Duration::from_secs(seconds);
        assert!(!recounts.is_due(1, 1003, &expected, after(99)));
        assert!(recounts.is_due(1, 1003, &expected, after(100)));
        assert!(recounts.is_due(1, 0, &expected, after(0)));
    }
}
