//! Sorts (key, value) pairs by their key's bytes, in bounded memory.
//!
//! Invariant: equal keys keep the order in which they came, so a replay can let the last record win.
//! Input that is already in order, as a table usually is, goes straight to one run and is never moved.

use std::ops::Range;
use std::path::Path;

use super::spool::{Reader, Spool};
use crate::error::Result;

const MEMORY: usize = 32 << 20;
/// Each run costs a read buffer, so more than this many are merged into one.
const MAX_RUNS: usize = 128;
/// A read buffer holds a whole pair, so large pairs allow fewer runs.
const RUN_MEMORY: usize = 48 << 20;
const MIN_RUNS: usize = 8;

pub(crate) struct Sorter {
    spool: Spool,
    runs: Vec<Range<u64>>,
    /// The last key of the last run, which a key that is no smaller simply extends.
    last_key: Vec<u8>,
    /// Pairs that came out of order, and those after them, laid out as in a run.
    unsorted: Vec<u8>,
    entries: Vec<Entry>,
    memory: usize,
    count: u64,
    largest_pair: usize,
}

struct Entry {
    /// The key's first bytes, which decide most comparisons without a look at the pair.
    prefix: u64,
    pair: Range<u32>,
}

impl Sorter {
    pub(crate) fn new(spill: &Path) -> Self {
        let spool = Spool::new(spill);
        Self {
            spool,
            runs: Vec::new(),
            last_key: Vec::new(),
            unsorted: Vec::new(),
            entries: Vec::new(),
            memory: MEMORY,
            count: 0,
            largest_pair: 1,
        }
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
        if self.entries.is_empty() && key >= &self.last_key[..] {
            return self.append(key, &parts);
        }
        let start = self.unsorted.len() as u32;
        parts.iter().for_each(|part| self.unsorted.extend_from_slice(part));
        let mut prefix = [0; 8];
        prefix.iter_mut().zip(key).for_each(|(slot, byte)| *slot = *byte);
        self.entries.push(Entry { prefix: u64::from_be_bytes(prefix), pair: start..self.unsorted.len() as u32 });
        if self.unsorted.len() + self.entries.len() * size_of::<Entry>() >= self.memory { self.spill() } else { Ok(()) }
    }

    /// Writes a pair to the last run, or to a new one if its key is too small.
    #[inline]
    fn append(&mut self, key: &[u8], parts: &[&[u8]]) -> Result<()> {
        let start = self.spool.end();
        self.spool.push(parts)?;
        match self.runs.last_mut() {
            Some(run) if key >= &self.last_key[..] => run.end = self.spool.end(),
            _ => self.runs.push(start..self.spool.end()),
        }
        self.last_key.clear();
        self.last_key.extend_from_slice(key);
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let mut unsorted = std::mem::take(&mut self.unsorted);
        let mut entries = std::mem::take(&mut self.entries);
        let pair = |entry: &Entry| &unsorted[entry.pair.start as usize..entry.pair.end as usize];
        entries.sort_unstable_by(|a, b| {
            a.prefix
                .cmp(&b.prefix)
                .then_with(|| (split(pair(a)).0, a.pair.start).cmp(&(split(pair(b)).0, b.pair.start)))
        });
        for entry in entries.drain(..) {
            self.append(split(pair(&entry)).0, &[pair(&entry)])?;
        }
        unsorted.clear();
        self.unsorted = unsorted;
        self.entries = entries;
        let max_runs = (RUN_MEMORY / self.largest_pair).clamp(MIN_RUNS, MAX_RUNS);
        if self.runs.len() > max_runs { self.merge_runs() } else { Ok(()) }
    }

    fn merge_runs(&mut self) -> Result<()> {
        let mut merged = Self { memory: self.memory, ..Self::new(self.spool.directory()) };
        let mut sorted = self.sorted_runs()?;
        while let Some((key, value)) = sorted.current() {
            merged.push(key, [value, &[]])?;
            sorted.advance()?;
        }
        *self = merged;
        Ok(())
    }

    /// Everything pushed so far, in order. More may be pushed afterwards.
    pub(crate) fn sorted(&mut self) -> Result<Sorted<'_>> {
        self.spill()?;
        (self.unsorted, self.entries) = Default::default();
        self.sorted_runs()
    }

    fn sorted_runs(&self) -> Result<Sorted<'_>> {
        let mut sorted =
            Sorted { runs: self.runs.iter().map(|run| self.spool.reader(run.clone())).collect(), queue: Vec::new() };
        (0..self.runs.len()).try_for_each(|run| sorted.enqueue(run))?;
        Ok(sorted)
    }
}

#[inline]
fn split(pair: &[u8]) -> (&[u8], &[u8]) {
    pair[2..].split_at(u16::from_le_bytes([pair[0], pair[1]]).into())
}

pub(crate) struct Sorted<'a> {
    runs: Vec<Reader<'a>>,
    /// The runs that have a pair left, the one whose pair comes first at the end.
    queue: Vec<usize>,
}

impl Sorted<'_> {
    #[inline]
    pub(crate) fn current(&self) -> Option<(&[u8], &[u8])> {
        self.queue.last().map(|&run| split(self.runs[run].record()))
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

    #[test]
    fn it_is_a_stable_sort_at_any_memory_limit() {
        for (seed, memory) in [(1, 100), (2, 5000), (3, MEMORY)] {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut pairs: Vec<(Vec<u8>, [u8; 4])> = (0..4000u32)
                .map(|n| ((0..random.usize(0..12)).map(|_| random.u8(0..2)).collect(), n.to_be_bytes()))
                .collect();
            pairs[..1000].sort();
            let mut sorter = Sorter { memory, ..Sorter::new(&std::env::temp_dir()) };
            pairs.iter().for_each(|(key, value)| sorter.push(key, [value, &[]]).unwrap());

            pairs.sort();
            let mut sorted = sorter.sorted().unwrap();
            for (key, value) in &pairs {
                assert_eq!(sorted.current(), Some((&key[..], &value[..])), "seed {seed}");
                sorted.advance().unwrap();
            }
            assert_eq!(sorted.current(), None);
        }
    }
}
