//! How a log's reader wakes the cycle.
//!
//! Invariant: the bell only decides when a table is read. A ring that is lost costs one `interval`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Instant;

/// Tables go by their family in the plan, as those of one family are read together.
pub(crate) type Families = BTreeMap<usize, Instant>;

/// Why a cycle begins ahead of its time, and which families it must spare.
#[derive(Clone)]
pub(crate) struct Waking {
    pub(crate) rung: BTreeSet<usize>,
    pub(crate) resting: BTreeSet<usize>,
    /// Their keys may be read, but their last sweep is too recent for another.
    pub(crate) just_swept: BTreeSet<usize>,
}

impl Waking {
    pub(crate) fn spare(&mut self, families: &BTreeSet<usize>) {
        self.rung = &self.rung - families;
        self.resting.extend(families);
    }
}

/// Clones share one bell.
#[derive(Clone, Default)]
pub(crate) struct Bell(Arc<(Mutex<Families>, Condvar)>);

impl Bell {
    /// Asks for the family to be read, though not before `at`.
    pub(crate) fn ring(&self, family: usize, at: Instant) {
        let (rung, changed) = &*self.0;
        let mut rung = rung.lock().unwrap_or_else(PoisonError::into_inner);
        if rung.get(&family).is_none_or(|earlier| at < *earlier) {
            rung.insert(family, at);
            changed.notify_one();
        }
    }

    /// Takes the families that have been rung for, and whose rest has ended. Returns none if there
    /// are none by the deadline.
    pub(crate) fn wait(&self, resting: &Families, deadline: Instant) -> BTreeSet<usize> {
        let (rung, changed) = &*self.0;
        let mut rung = rung.lock().unwrap_or_else(PoisonError::into_inner);
        let due_at = |family: &usize, at: &Instant| *at.max(resting.get(family).unwrap_or(at));
        loop {
            let now = Instant::now();
            let due = rung.iter().filter(|(family, at)| due_at(family, at) <= now);
            let due = BTreeSet::from_iter(due.map(|(family, _)| *family));
            if !due.is_empty() || now >= deadline {
                rung.retain(|family, _| !due.contains(family));
                return due;
            }
            let times = rung.iter().map(|(family, at)| due_at(family, at));
            let next = times.fold(deadline, Instant::min);
            let waited = changed.wait_timeout(rung, next - now);
            rung = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
