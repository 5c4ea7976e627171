//! The keys that a log has named, between the thread that reads the log and the snapshots.
//!
//! Invariant: a key is forgotten only when a snapshot that saw its transaction has been published.
//! A key first waits, *unseen*, for a snapshot that sees its transaction, and is then filed under
//! that snapshot's [`LogMark`]. It goes when a table's marks come back with that mark or a later
//! one, and marks advance only with a published cycle. So a cycle that fails, or that withholds or
//! puts off the table, needs no undoing.
//!
//! A back end owes three things:
//! - It reads the log up to a snapshot before it calls [`Pending::take`] for that one.
//! - It calls [`Pending::trust`] only in a snapshot that sees every write which was not pushed.
//! - It makes a new `Pending` whenever it has lost its place in the log.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::checkpoint::LogMark;
use crate::source::log::{Bell, Followed, KeyList, Keys, Logged};

/// For the keys of all tables. Beyond it, the table with the most is swept instead.
const MOST_KEY_BYTES: usize = 16 << 20;
/// A table that is not published, cycle after cycle, has its keys in no more lists than this.
const MOST_LISTS: usize = 16;
/// For the transactions that no snapshot has seen, as while no cycle succeeds.
const MOST_UNSEEN: usize = 500_000;
/// A commit that is in the log is usually visible this soon. For one that is not, as it waits for a
/// standby, the pauses double.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Tables go by their labels. `T` names a transaction, so that a snapshot can say if it sees that.
pub(super) struct Pending<T> {
    bell: Bell,
    state: Mutex<State<T>>,
}

struct State<T> {
    tables: BTreeMap<String, TableKeys<T>>,
    key_bytes: usize,
    unseen: usize,
}

struct TableKeys<T> {
    family: usize,
    unseen: Vec<Write<T>>,
    unseen_keys: KeyList,
    /// Oldest first.
    seen: Vec<(LogMark, Arc<KeyList>)>,
    trust: Trust,
    /// It has been written since the bell was last rung.
    is_news: bool,
    pause: Duration,
}

/// What one transaction wrote to one table.
struct Write<T> {
    transaction: T,
    /// Where its keys end in `unseen_keys`.
    end: u32,
    /// It wrote rows whose keys are not listed.
    is_gap: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Trust {
    None,
    FromNextSnapshot,
    /// `seen` has every key that was written after this snapshot.
    After(LogMark),
}

impl<T: PartialEq + Clone> Pending<T> {
    pub(super) fn new(bell: Bell) -> Self {
        let state = State {
            tables: BTreeMap::new(),
            key_bytes: 0,
            unseen: 0,
        };
        Self {
            bell,
            state: Mutex::new(state),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// From now on keeps the keys of these tables, and of no others. New ones are not yet trusted.
    pub(super) fn follow(&self, tables: &[Followed]) {
        let mut state = self.lock();
        let mut earlier = std::mem::take(&mut state.tables);
        for Followed { table, .. } in tables {
            let known = earlier.remove_entry(&table.label);
            let (label, mut keys) =
                known.unwrap_or_else(|| (table.label.clone(), TableKeys::new()));
            keys.family = table.related.family;
            state.tables.insert(label, keys);
        }
        state.recount();
    }

    /// Says that every write to the table which the next [`Self::take`] does not see has been
    /// pushed, or will be. It may be said again.
    pub(super) fn trust(&self, table: &str) {
        if let Some(keys) = self.lock().tables.get_mut(table)
            && keys.trust == Trust::None
        {
            keys.trust = Trust::FromNextSnapshot;
        }
    }

    /// Takes that back, as when the table's key has changed. It is swept until it is trusted again.
    pub(super) fn distrust(&self, table: &str) {
        if let Some(keys) = self.lock().tables.get_mut(table) {
            keys.trust = Trust::None;
        }
    }

    /// `key` has a text for each of the key's columns, as `Rows::Holding` takes them. A delete's key
    /// `may_be_gone`, and so may the old key of an update that changes it.
    pub(super) fn push(
        &self,
        table: &str,
        transaction: &T,
        key: &[impl AsRef<str>],
        may_be_gone: bool,
    ) {
        self.write(table, transaction, |keys| keys.push(key, may_be_gone));
    }

    /// The transaction may have written any row of the table.
    pub(super) fn push_gap(&self, table: &str, transaction: &T) {
        self.write(table, transaction, |_| false);
    }

    /// `list` returns false if it could not list what was written.
    fn write(&self, table: &str, transaction: &T, list: impl FnOnce(&mut KeyList) -> bool) {
        let state = &mut *self.lock();
        let Some(keys) = state.tables.get_mut(table) else {
            return;
        };
        let start = keys.unseen_keys.bytes();
        let mut write = match keys.unseen.pop_if(|last| last.transaction == *transaction) {
            Some(write) => write,
            None => {
                state.unseen += 1;
                Write {
                    transaction: transaction.clone(),
                    end: 0,
                    is_gap: false,
                }
            }
        };
        write.is_gap = write.is_gap || !list(&mut keys.unseen_keys);
        write.end = keys.unseen_keys.bytes() as u32;
        keys.unseen.push(write);
        keys.is_news = true;
        state.key_bytes += keys.unseen_keys.bytes() - start;
        if state.key_bytes > MOST_KEY_BYTES {
            let largest = state.tables.values_mut().max_by_key(|it| it.bytes());
            largest.into_iter().for_each(TableKeys::give_up_keys);
            state.recount();
        }
    }

    /// Wakes the cycle for what has been pushed. Call it when a transaction's last row has been.
    pub(super) fn ring(&self) {
        for keys in self.lock().tables.values_mut() {
            if std::mem::take(&mut keys.is_news) && keys.trust != Trust::None {
                self.bell.ring(keys.family, Instant::now());
            }
        }
    }

    /// Wakes the cycle for the tables that are not trusted, when they now could be.
    pub(super) fn ring_for_untrusted(&self) {
        for keys in self.lock().tables.values() {
            if keys.trust == Trust::None {
                self.bell.ring(keys.family, Instant::now());
            }
        }
    }

    /// Wakes the cycle for every table, as when the log has been lost.
    pub(super) fn ring_for_all(&self) {
        for keys in self.lock().tables.values() {
            self.bell.ring(keys.family, Instant::now());
        }
    }

    /// No cycle has taken keys for so long that the log must be let go, to bound our memory.
    pub(super) fn is_far_behind(&self) -> bool {
        self.lock().unseen > MOST_UNSEEN
    }

    /// What a snapshot must read of each table. `sees` may say no in doubt, if a later snapshot
    /// says yes; the keys of such a transaction are read now and also then.
    pub(super) fn take(&self, tables: &[Followed], sees: impl Fn(&T) -> bool) -> Vec<Logged> {
        let mark = LogMark::next();
        let mut state = self.lock();
        let take = |followed: &Followed| {
            let Some(keys) = state.tables.get_mut(&followed.table.label) else {
                return Logged::Starting;
            };
            keys.file(mark, &sees);
            if !keys.unseen.is_empty() && keys.trust != Trust::None {
                self.bell.ring(keys.family, Instant::now() + keys.pause);
            }
            keys.since(followed.published, mark)
        };
        let logged = tables.iter().map(take).collect();
        state.recount();
        logged
    }
}

impl<T> State<T> {
    fn recount(&mut self) {
        self.key_bytes = self.tables.values().map(TableKeys::bytes).sum();
        self.unseen = self.tables.values().map(|it| it.unseen.len()).sum();
    }
}

impl<T> TableKeys<T> {
    fn new() -> Self {
        Self {
            family: 0,
            unseen: Vec::new(),
            unseen_keys: KeyList::default(),
            seen: Vec::new(),
            trust: Trust::None,
            is_news: false,
            pause: FIRST_PAUSE,
        }
    }

    fn bytes(&self) -> usize {
        let seen = self.seen.iter().map(|(_, keys)| keys.bytes());
        self.unseen_keys.bytes() + seen.sum::<usize>()
    }

    /// The transactions stay, so that a sweep comes once each is visible.
    fn give_up_keys(&mut self) {
        if let (Some((last, _)), Trust::After(_)) = (self.seen.last(), self.trust) {
            self.trust = Trust::After(*last);
        }
        self.seen.clear();
        self.unseen_keys = KeyList::default();
        for write in &mut self.unseen {
            (write.end, write.is_gap) = (0, true);
        }
    }

    /// Files the keys of the transactions that the snapshot sees under its mark.
    fn file(&mut self, mark: LogMark, sees: impl Fn(&T) -> bool) {
        let listed = std::mem::take(&mut self.unseen_keys);
        let mut seen = KeyList::default();
        let mut has_gap = self.trust == Trust::FromNextSnapshot;
        let mut start = 0;
        for mut write in std::mem::take(&mut self.unseen) {
            let range = start..write.end as usize;
            start = range.end;
            if sees(&write.transaction) {
                seen.extend_from(&listed, range);
                has_gap |= write.is_gap;
            } else {
                self.unseen_keys.extend_from(&listed, range);
                write.end = self.unseen_keys.bytes() as u32;
                self.unseen.push(write);
            }
        }
        let is_stuck = seen.bytes() == 0 && !has_gap && !self.unseen.is_empty();
        self.pause = match is_stuck {
            true => (self.pause * 2).min(LONGEST_PAUSE),
            false => FIRST_PAUSE,
        };
        if self.trust == Trust::None {
            self.seen.clear();
        } else if has_gap {
            self.seen.clear();
            self.trust = Trust::After(mark);
        } else if seen.bytes() > 0 {
            let is_full = self.seen.len() >= MOST_LISTS;
            match self.seen.last_mut().filter(|_| is_full) {
                // Under a later mark, keys are only kept longer.
                Some((filed, last)) => {
                    *filed = mark;
                    Arc::make_mut(last).extend_from(&seen, 0..seen.bytes());
                }
                None => self.seen.push((mark, Arc::new(seen))),
            }
        }
    }

    /// Forgets what has been `published`, and returns the rest.
    fn since(&mut self, published: Option<LogMark>, mark: LogMark) -> Logged {
        let Trust::After(first) = self.trust else {
            return Logged::Starting;
        };
        let Some(published) = published.filter(|published| *published >= first) else {
            return Logged::Gap(mark);
        };
        self.trust = Trust::After(published);
        self.seen.retain(|(filed, _)| *filed > published);
        // A back end that is in doubt may have denied a transaction that the snapshot does see.
        if self.unseen.iter().any(|write| write.is_gap) {
            return Logged::Gap(mark);
        }
        let mut unseen = KeyList::default();
        unseen.extend_from(&self.unseen_keys, 0..self.unseen_keys.bytes());
        let seen = self.seen.iter().map(|(_, keys)| keys.clone());
        Logged::Keys(mark, Keys(seen.chain([Arc::new(unseen)]).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A snapshot that sees the transactions up to `last`. Returns its mark, and how many keys it
    /// must read; `None` for all rows.
    fn read(
        pending: &Pending<u32>,
        published: Option<LogMark>,
        last: u32,
    ) -> (LogMark, Option<u64>) {
        let mark = LogMark::next();
        let mut state = pending.lock();
        let table = state.tables.get_mut("t").unwrap();
        table.file(mark, |transaction| *transaction <= last);
        let logged = table.since(published, mark);
        state.recount();
        match logged {
            Logged::Keys(_, keys) => (mark, Some(keys.distinct().count())),
            _ => (mark, None),
        }
    }

    #[test]
    fn keys_that_were_given_up_cost_a_sweep_that_sees_them_and_is_published() {
        let pending = Pending::new(Bell::default());
        pending.lock().tables.insert("t".into(), TableKeys::new());
        pending.trust("t");
        let (start, _) = read(&pending, None, 0);
        let long = "x".repeat(60_000);
        for _ in 0..=MOST_KEY_BYTES / long.len() {
            pending.push("t", &1, &[&long], false);
        }
        assert!(pending.lock().key_bytes < MOST_KEY_BYTES);

        let (blind, _) = read(&pending, Some(start), 0);
        assert_eq!(read(&pending, Some(blind), 1).1, None);
        let (swept, keys) = read(&pending, Some(blind), 1);
        assert_eq!(keys, None, "that sweep was not published");
        pending.push("t", &2, &["a"], true);
        let (last, keys) = read(&pending, Some(swept), 2);
        assert_eq!(keys, Some(1));
        assert_eq!(read(&pending, Some(last), 2).1, Some(0));
        assert_eq!(
            read(&pending, Some(swept), 2).1,
            None,
            "the marks went back"
        );
    }
}
