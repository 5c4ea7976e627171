//! What a run went through: to show that the seeds reach what they are meant to, and how often `apply` stops.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Count {
    Seeds,
    /// Of one seed each.
    Cycles,
    Writes,
    RowsChangedByActions,
    KeyChangePairs,
    RowsCompared,
    Resyncs,
    Reloads,
    SeedsWithAStop,
    CyclesWithAStop,
    Stops,
    StopsAtAUniqueConstraint,
    StopsAtAForeignKey,
    StopsOfAReload,
    /// The oracle gave up, so the stop is neither justified nor shown to be needless.
    StopsUndecided,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    WrongTarget,
    StopChangedTheTarget,
    StopWithoutAdvice,
    NeedlessStop,
    AdviceDidNotHelp,
    CommandFailed,
}

#[derive(Default)]
pub struct Tally {
    counts: Mutex<BTreeMap<Count, usize>>,
    /// With their seeds.
    failures: Mutex<BTreeMap<Failure, BTreeSet<u64>>>,
}

impl Tally {
    pub fn add(&self, count: Count, amount: usize) {
        *self.counts.lock().unwrap().entry(count).or_default() += amount;
    }

    pub fn fail(&self, failure: Failure, seed: u64) {
        self.failures
            .lock()
            .unwrap()
            .entry(failure)
            .or_default()
            .insert(seed);
    }

    pub fn assert_no_failure(&self) {
        let failures = self.failures.lock().unwrap();
        assert!(
            failures.is_empty(),
            "seeds failed: {failures:?}; run seed 7 alone with STRANDLINE_SCHEMAS=7..8"
        );
    }

    pub fn assert_coverage(&self) {
        use Count::*;
        for count in [Writes, RowsChangedByActions, KeyChangePairs, RowsCompared] {
            assert!(self.get(count) >= self.get(Seeds) / 2, "too few {count:?}");
        }
        for count in [Resyncs, Reloads, Stops] {
            assert!(self.get(count) > 0, "no {count:?}");
        }
        assert!(
            self.get(StopsUndecided) <= self.get(Stops).div_ceil(10),
            "the oracle gives up too often"
        );
    }

    fn get(&self, count: Count) -> usize {
        self.counts
            .lock()
            .unwrap()
            .get(&count)
            .copied()
            .unwrap_or(0)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let share = |part: usize, whole: Count| {
            format!(
                "{:.1}% of {whole:?}",
                100.0 * part as f64 / self.get(whole) as f64
            )
        };
        let counts = self.counts.lock().unwrap().clone();
        for (count, amount) in counts {
            let note = match count {
                Count::SeedsWithAStop => share(amount, Count::Seeds),
                Count::CyclesWithAStop => share(amount, Count::Cycles),
                _ if count > Count::Stops => share(amount, Count::Stops),
                _ => String::new(),
            };
            writeln!(out, "{amount:>8} {count:?} {note}")?;
        }
        for (failure, seeds) in self.failures.lock().unwrap().iter() {
            writeln!(
                out,
                "{:>8} FAILED: {failure:?} {}",
                seeds.len(),
                share(seeds.len(), Count::Seeds)
            )?;
        }
        Ok(())
    }
}
