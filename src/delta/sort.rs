//! Sorts (key, value) pairs by their key's bytes, in bounded memory.
//!
//! Invariant: equal keys keep the order in which they came, so a replay can let the last record
//! win. Input that is already in order, as a table usually is, goes straight to one run and is
//! never moved. Runs are merged in levels, so a pair is moved once more each time that the input
//! grows a hundredfold.

use std::ops::Range;
use std::path::Path;

use super::spool::{Spool, SpoolReader};
use crate::error::Result;

const MEMORY: usize = 8 << 20;
/// Up to here the pairs' buffer grows by doubling. Beyond, each copy would add to the peak.
const SMALL_BUFFER: usize = 256 << 10;
/// Each run costs a read buffer, so more than this many are merged into one.
const MAX_RUNS: usize = 128;
/// A read buffer holds a whole pair, so large pairs allow fewer runs.
const RUN_MEMORY: usize = 48 << 20;
const MIN_RUNS: usize = 8;

pub(crate) struct Sorter {
    /// Never empty. The first has the newest pairs, and each later one has runs that were merged
    /// from the one before.
    levels: Vec<RunLevel>,
    /// The last key of the last run, which a key that is no smaller simply extends.
    last_key: Vec<u8>,
    /// The first pair that came out of order and all later ones, laid out as in a run.
    unsorted: Vec<u8>,
    unsorted_pairs: Vec<UnsortedPair>,
    memory: usize,
    count: u64,
    largest_pair: usize,
}

struct RunLevel {
    spool: Spool,
    runs: Vec<Range<u64>>,
}

impl RunLevel {
    fn new(spill: &Path) -> Self {
        Self {
            spool: Spool::new(spill),
            runs: Vec::new(),
        }
    }
}

struct UnsortedPair {
    /// The key's first bytes, which decide most comparisons without a look at the pair.
    prefix: u64,
    pair: Range<u32>,
}

impl Sorter {
    pub(crate) fn new(spill: &Path) -> Self {
        Self {
            levels: vec![RunLevel::new(spill)],
            last_key: Vec::new(),
            unsorted: Vec::new(),
            unsorted_pairs: Vec::new(),
            memory: MEMORY,
            count: 0,
            largest_pair: 1,
        }
    }

    /// Spills once the pairs that came out of order take so many bytes.
    pub(crate) fn within(self, memory: usize) -> Self {
        Self { memory, ..self }
    }

    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    /// Adds a pair, whose value is given in two parts. Keys are shorter than 64 kB.
    #[inline]
    pub(crate) fn push(&mut self, key: &[u8], [head, body]: [&[u8]; 2]) -> Result<()> {
        self.count += 1;
        self.largest_pair = self.largest_pair.max(key.len() + head.len() + body.len());
        let parts = [&(key.len() as u16).to_le_bytes(), key, head, body];
        if self.unsorted_pairs.is_empty() && key >= &self.last_key[..] {
            return self.append(key, &parts);
        }
        if self.unsorted.len() > SMALL_BUFFER && self.unsorted.capacity() < self.memory {
            self.unsorted.reserve_exact(self.memory);
        }
        let start = self.unsorted.len() as u32;
        for part in parts {
            self.unsorted.extend_from_slice(part);
        }
        let mut prefix = [0; 8];
        for (slot, byte) in prefix.iter_mut().zip(key) {
            *slot = *byte;
        }
        self.unsorted_pairs.push(UnsortedPair {
            prefix: u64::from_be_bytes(prefix),
            pair: start..self.unsorted.len() as u32,
        });
        let index_bytes = self.unsorted_pairs.len() * size_of::<UnsortedPair>();
        if self.unsorted.len() + index_bytes >= self.memory {
            self.spill()?;
        }
        Ok(())
    }

    /// Writes a pair to the last run, or to a new one if its key is too small.
    #[inline]
    fn append(&mut self, key: &[u8], parts: &[&[u8]]) -> Result<()> {
        let RunLevel { spool, runs } = &mut self.levels[0];
        let start = spool.end();
        spool.push(parts)?;
        match runs.last_mut() {
            Some(run) if key >= &self.last_key[..] => run.end = spool.end(),
            _ => runs.push(start..spool.end()),
        }
        self.last_key.clear();
        self.last_key.extend_from_slice(key);
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let mut unsorted = std::mem::take(&mut self.unsorted);
        let mut unsorted_pairs = std::mem::take(&mut self.unsorted_pairs);
        let pair =
            |entry: &UnsortedPair| &unsorted[entry.pair.start as usize..entry.pair.end as usize];
        unsorted_pairs.sort_unstable_by(|a, b| {
            a.prefix.cmp(&b.prefix).then_with(|| {
                (split(pair(a)).0, a.pair.start).cmp(&(split(pair(b)).0, b.pair.start))
            })
        });
        for entry in unsorted_pairs.drain(..) {
            self.append(split(pair(&entry)).0, &[pair(&entry)])?;
        }
        unsorted.clear();
        self.unsorted = unsorted;
        self.unsorted_pairs = unsorted_pairs;
        let mut level = 0;
        while self.levels[level].runs.len() > self.max_runs() {
            self.merge_into_next(level)?;
            level += 1;
        }
        Ok(())
    }

    fn runs(&self) -> usize {
        self.levels.iter().map(|level| level.runs.len()).sum()
    }

    fn max_runs(&self) -> usize {
        (RUN_MEMORY / self.largest_pair).clamp(MIN_RUNS, MAX_RUNS)
    }

    fn merge_into_next(&mut self, level: usize) -> Result<()> {
        let spill = self.levels[level].spool.directory().to_owned();
        let empty = || RunLevel::new(&spill);
        let merged = [std::mem::replace(&mut self.levels[level], empty())];
        if self.levels.len() == level + 1 {
            self.levels.push(empty());
        }
        let RunLevel { spool, runs } = &mut self.levels[level + 1];
        let start = spool.end();
        let mut sorted = Sorted::of(&merged)?;
        while let Some(pair) = sorted.pair() {
            spool.push(&[pair])?;
            sorted.advance()?;
        }
        runs.push(start..spool.end());
        Ok(())
    }

    /// Everything pushed so far, in order. More may be pushed afterwards.
    pub(crate) fn sorted(&mut self) -> Result<Sorted<'_>> {
        self.spill()?;
        (self.unsorted, self.unsorted_pairs) = Default::default();
        let mut level = 0;
        while self.runs() > self.max_runs() {
            self.merge_into_next(level)?;
            level += 1;
        }
        Sorted::of(&self.levels)
    }
}

#[inline]
fn split(pair: &[u8]) -> (&[u8], &[u8]) {
    pair[2..].split_at(u16::from_le_bytes([pair[0], pair[1]]).into())
}

pub(crate) struct Sorted<'a> {
    runs: Vec<SpoolReader<'a>>,
    /// The runs that have a pair left. The last of them has the pair that comes first.
    queue: Vec<usize>,
}

impl<'a> Sorted<'a> {
    fn of(levels: &'a [RunLevel]) -> Result<Self> {
        let readers =
            |level: &'a RunLevel| level.runs.iter().map(|run| level.spool.reader(run.clone()));
        let mut sorted = Self {
            runs: levels.iter().rev().flat_map(readers).collect(),
            queue: Vec::new(),
        };
        (0..sorted.runs.len()).try_for_each(|run| sorted.enqueue(run))?;
        Ok(sorted)
    }

    #[inline]
    fn pair(&self) -> Option<&[u8]> {
        self.queue.last().map(|&run| self.runs[run].record())
    }

    #[inline]
    pub(crate) fn current(&self) -> Option<(&[u8], &[u8])> {
        self.pair().map(split)
    }

    #[inline]
    pub(crate) fn advance(&mut self) -> Result<()> {
        self.queue.pop().map_or(Ok(()), |run| self.enqueue(run))
    }

    #[inline]
    fn enqueue(&mut self, run: usize) -> Result<()> {
        if self.runs[run].advance()? {
            let rank = |run: usize| (split(self.runs[run].record()).0, run);
            let place = self.queue.partition_point(|&other| rank(other) > rank(run));
            self.queue.insert(place, run);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sorter(memory: usize) -> Sorter {
        Sorter::new(&std::env::temp_dir()).within(memory)
    }

    #[test]
    fn it_is_a_stable_sort_at_any_memory_limit() {
        for (seed, memory) in [(1, 100), (2, 5000), (3, MEMORY)] {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut pairs = Vec::new();
            for number in 0..4000u32 {
                let key: Vec<_> = (0..random.usize(0..12)).map(|_| random.u8(0..2)).collect();
                pairs.push((key, number.to_be_bytes()));
            }
            pairs[..1000].sort();
            let mut sorter = sorter(memory);
            for (key, value) in &pairs {
                sorter.push(key, [value, &[]]).unwrap();
            }

            pairs.sort();
            let mut sorted = sorter.sorted().unwrap();
            for (key, value) in &pairs {
                let expected = (&key[..], &value[..]);
                assert_eq!(sorted.current(), Some(expected), "seed {seed}");
                sorted.advance().unwrap();
            }
            assert_eq!(sorted.current(), None);
        }
    }

    #[test]
    fn what_was_merged_is_not_moved_again_as_more_runs_come() {
        let mut sorter = sorter(1);
        let pairs = 10 * (MAX_RUNS as u32 + 1);
        for key in (0..pairs).rev() {
            sorter.push(&key.to_be_bytes(), [&[], &[]]).unwrap();
        }
        let runs = sorter.levels.iter().map(|level| level.runs.len());
        assert_eq!(Vec::from_iter(runs), [0, 10]);
    }
}
