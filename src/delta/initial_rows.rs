//! Rows that the mirror cannot hold yet, as in a first load. They need no diff, and most no sort.
//!
//! A table usually comes in about the order of its keys. Its rows then pass through a short queue,
//! which orders them, straight into the delta. Rows that come too late for the queue are sorted,
//! and follow as a second run.
//!
//! Invariant: the changes are those that the diff would find, and a repeated key is reported.

use std::collections::{HashSet, VecDeque};

use xxhash_rust::xxh3::xxh3_128;

use super::diff::{Finding, OnFinding};
use super::sort::Sorter;
use super::{Change, Delta, Section};
use crate::error::Result;
use crate::event::envelope::Op;

const QUEUED_ROWS: usize = 256;
const QUEUED_BYTES: usize = 1 << 20;

pub(crate) struct InitialRows<'a> {
    delta: &'a mut Delta,
    table: usize,
    /// In the order of their keys, all of which are above `written`'s.
    queue: VecDeque<Queued>,
    queued_bytes: usize,
    /// How many queued rows are above the newest one. The next row probably goes before them.
    early: usize,
    /// The last row that has left the queue.
    written: Queued,
    /// A buffer for the next row.
    spare: Queued,
    /// Rows that came too late for the queue, and the keys of bad rows.
    late_rows: Sorter,
}

#[derive(Default)]
struct Queued {
    key_and_image: Vec<u8>,
    key_bytes: usize,
}

impl Queued {
    #[inline]
    fn key(&self) -> &[u8] {
        &self.key_and_image[..self.key_bytes]
    }
}

impl<'a> InitialRows<'a> {
    pub(crate) fn new(delta: &'a mut Delta, table: usize) -> Self {
        delta.tables[table] = Section::at_end_of(&delta.spool);
        let late_rows = Sorter::new(delta.spool.directory());
        Self {
            delta,
            table,
            queue: VecDeque::new(),
            queued_bytes: 0,
            early: 0,
            written: Queued::default(),
            spare: Queued::default(),
            late_rows,
        }
    }

    pub(crate) fn delta(&self) -> &Delta {
        self.delta
    }

    #[inline]
    pub(crate) fn push(&mut self, key: &[u8], image: &[u8]) -> Result<()> {
        let Some(place) = self.place_in_queue(key) else {
            return self.late_rows.push(key, [image, &[]]);
        };
        self.early = self.queue.len() - place;
        let mut row = std::mem::take(&mut self.spare);
        key.clone_into(&mut row.key_and_image);
        row.key_and_image.extend_from_slice(image);
        row.key_bytes = key.len();
        self.queued_bytes += row.key_and_image.capacity();
        self.queue.insert(place, row);
        while self.queue.len() > QUEUED_ROWS || self.queued_bytes > QUEUED_BYTES {
            self.write_first()?;
        }
        Ok(())
    }

    /// `None` for a key that is too low, or is there already.
    #[inline]
    fn place_in_queue(&self, key: &[u8]) -> Option<usize> {
        let likely = self.queue.len().saturating_sub(self.early);
        let before = likely
            .checked_sub(1)
            .map_or(&self.written, |place| &self.queue[place]);
        if before.key() < key && self.queue.get(likely).is_none_or(|after| key < after.key()) {
            return Some(likely);
        }
        if key <= self.written.key() {
            return None;
        }
        self.queue.binary_search_by(|row| row.key().cmp(key)).err()
    }

    #[inline]
    fn write_first(&mut self) -> Result<()> {
        let Some(row) = self.queue.pop_front() else {
            return Ok(());
        };
        self.queued_bytes -= row.key_and_image.capacity();
        let (key, image) = row.key_and_image.split_at(row.key_bytes);
        create(self.delta, self.table, key, image)?;
        self.spare = std::mem::replace(&mut self.written, row);
        Ok(())
    }

    /// For a row that cannot be published.
    pub(crate) fn push_bad(&mut self, key: &[u8]) -> Result<()> {
        self.late_rows.push(key, [&[], &[]])
    }

    pub(crate) fn finish(mut self, report: OnFinding) -> Result<()> {
        while !self.queue.is_empty() {
            self.write_first()?;
        }
        let delta = self.delta;
        let table = self.table;
        if self.late_rows.count() == 0 {
            return Ok(());
        }
        delta.tables[table].second_run = Some(delta.spool.end());
        // The number of bad rows is bounded.
        let mut bad_keys = HashSet::new();
        let mut sorted = self.late_rows.sorted()?;
        while let Some((key, image)) = sorted.current() {
            if !image.is_empty() {
                create(delta, table, key, image)?;
            } else if !bad_keys.insert(xxh3_128(key)) {
                report(Finding::Duplicate { key })?;
            }
            sorted.advance()?;
        }
        let mut last_key = Vec::new();
        delta.each(table, |Change { key, .. }| {
            if *key == last_key || (!bad_keys.is_empty() && bad_keys.contains(&xxh3_128(key))) {
                report(Finding::Duplicate { key })?;
            }
            key.clone_into(&mut last_key);
            Ok(())
        })
    }
}

#[inline]
fn create(delta: &mut Delta, table: usize, key: &[u8], image: &[u8]) -> Result<()> {
    let change = Change {
        table,
        op: Op::Read,
        key,
        replaces: None,
        before: None,
        after: Some(image),
    };
    delta.tables[table].push(&mut delta.spool, &change)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The keys in the delta, and those that were reported.
    fn load(keys: &[u32], bad: &[u32]) -> (Vec<u32>, Vec<u32>) {
        let number = |bytes: &[u8]| u32::from_be_bytes(bytes.try_into().unwrap());
        let mut delta = Delta::new(&std::env::temp_dir(), 1);
        let mut rows = InitialRows::new(&mut delta, 0);
        for key in bad {
            rows.push_bad(&key.to_be_bytes()).unwrap();
        }
        for key in keys {
            let image = (!key).to_be_bytes();
            rows.push(&key.to_be_bytes(), &image).unwrap();
        }
        let mut twice = Vec::new();
        let mut report = |finding: Finding| {
            let Finding::Duplicate { key } = finding else {
                unreachable!()
            };
            twice.push(number(key));
            Ok(())
        };
        rows.finish(&mut report).unwrap();
        let mut found = Vec::new();
        let visit = |place, change: Change| {
            assert_eq!(delta.at(place, &mut Vec::new())?, change);
            assert_eq!(number(change.after.unwrap()), !number(change.key));
            found.push(number(change.key));
            Ok(())
        };
        delta.each_placed(0, visit).unwrap();
        (found, twice)
    }

    #[test]
    fn rows_in_any_order_come_out_sorted_and_a_second_key_is_reported() {
        let mut random = fastrand::Rng::with_seed(8);
        let sorted = Vec::from_iter(1..5000);
        for (swaps, reach) in [(0, 1), (50, 30), (50, 4000), (5000, 4000)] {
            let mut keys = sorted.clone();
            for _ in 0..swaps {
                let place = random.usize(..keys.len() - reach);
                keys.swap(place, place + random.usize(..reach));
            }
            assert_eq!(load(&keys, &[0]), (sorted.clone(), Vec::new()));
            assert_eq!(load(&keys, &[0, 0, 77]).1, [0, 77]);
            for distance in [1, 10, 3000] {
                let mut keys = keys.clone();
                keys.insert(1000 + distance, keys[1000]);
                assert_eq!(load(&keys, &[]).1, [keys[1000]]);
            }
        }
    }
}
