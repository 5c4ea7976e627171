//! Ends a read as soon as the application waits for one of its locks.
//!
//! A statement that changes a table waits for every reader, and all later statements wait behind
//! it. So while a connection reads, a thread asks the server, on another one, whether anybody waits
//! for it.
//!
//! Invariant: a reader's [`Alarm`] is raised before it is ended, so whatever it then meets is known
//! to be our own doing. Nothing is ended after its [`Watched`] has been dropped, when a pooler may
//! have given its place to somebody else.
//!
//! The server ends a transaction that has been silent for the timeout, so a frozen connector stalls
//! nobody for longer. The same thread speaks for a reader that is only busy with rows that it has.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crate::error::{Error, Kind, Result};

/// About the longest that the application waits. Shorter reads cost no look at all.
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);
const AFTER_A_FAILED_LOOK: Duration = Duration::from_secs(1);
/// A pooler whose only connection the reader holds never answers.
const LONGEST_LOOK: Duration = Duration::from_secs(5);
const SIGNS_OF_LIFE_A_TIMEOUT: u32 = 3;

/// How one kind of server is asked. It connects when it is first used, and again after a failure.
pub(super) trait Lookout: Send + 'static {
    /// A connection that holds locks.
    type Reader: Send + Sync + 'static;
    /// How long the very first reader lasts before the lookout connects and looks at it.
    const BEFORE_FIRST_LOOK: Duration = BETWEEN_LOOKS;

    /// For each reader that the application waits for: its place among `readers`, and [`gave_way`].
    fn look(&mut self, readers: &[&Self::Reader]) -> Result<Vec<(usize, Error)>>;
    /// Has the server let go of the reader's locks, whatever its own thread is doing.
    fn end(&mut self, reader: &Self::Reader) -> Result<()>;
}

/// Sends something on a reader's own connection, unless that is in use.
type Pulse = Box<dyn Fn() + Send + Sync>;

pub(super) fn gave_way(table: impl std::fmt::Display) -> Error {
    Kind::GaveWay.error(format!(
        "the application waited for a lock on {table}, so the read gave way; if no read gets to \
         its end, run the statements that lock the table less often, or choose a method that \
         reads less of it"
    ))
}

/// How long a lookout may wait for the server, and still show a reader's life in time.
pub(super) fn look_timeout(timeout: Duration) -> Duration {
    LONGEST_LOOK.min(timeout / SIGNS_OF_LIFE_A_TIMEOUT)
}

/// Tells a connection's own thread that it has been ended, and why.
#[derive(Clone, Default)]
pub(super) struct Alarm(Arc<OnceLock<Error>>);

impl Alarm {
    pub(super) fn check(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), |cause| Err(cause.clone()))
    }
}

/// One database's thread and lookout.
pub(super) struct Watch<L: Lookout> {
    shared: Arc<Shared<L>>,
}

/// A reader is watched until this is dropped.
pub(super) struct Watched<L: Lookout> {
    shared: Arc<Shared<L>>,
    number: u64,
}

struct Shared<L: Lookout> {
    /// `None` once the watch has been dropped.
    lookout: Mutex<Option<L>>,
    state: Mutex<State<L::Reader>>,
    changed: Condvar,
    timeout: Duration,
}

struct State<R> {
    /// By number, so the oldest is first.
    entries: BTreeMap<u64, Arc<WatchedReader<R>>>,
    next_number: u64,
    is_closed: bool,
}

struct WatchedReader<R> {
    reader: R,
    alarm: Alarm,
    pulse: Pulse,
    since: Instant,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets go of the lock until the condition is signalled, or the time is over.
pub(super) fn wait<'a, T>(
    changed: &Condvar,
    guard: MutexGuard<'a, T>,
    time: Duration,
) -> MutexGuard<'a, T> {
    let waited = changed.wait_timeout(guard, time);
    waited.unwrap_or_else(PoisonError::into_inner).0
}

impl<L: Lookout> Watch<L> {
    pub(super) fn new(lookout: L, timeout: Duration) -> Self {
        let state = State {
            entries: BTreeMap::new(),
            next_number: 0,
            is_closed: false,
        };
        let shared = Arc::new(Shared {
            lookout: Some(lookout).into(),
            state: state.into(),
            changed: Condvar::new(),
            timeout,
        });
        let own = shared.clone();
        std::thread::spawn(move || own.keep_watch());
        Self { shared }
    }

    pub(super) fn over(&self, reader: L::Reader, alarm: &Alarm, pulse: Pulse) -> Watched<L> {
        let mut state = lock(&self.shared.state);
        let number = state.next_number;
        state.next_number += 1;
        let entry = WatchedReader {
            reader,
            alarm: alarm.clone(),
            pulse,
            since: Instant::now(),
        };
        state.entries.insert(number, Arc::new(entry));
        self.shared.changed.notify_all();
        Watched {
            shared: self.shared.clone(),
            number,
        }
    }
}

impl<L: Lookout> Drop for Watch<L> {
    fn drop(&mut self) {
        lock(&self.shared.state).is_closed = true;
        self.shared.changed.notify_all();
        // The process may exit before the thread does, and a server logs unclosed connections.
        if let Ok(mut lookout) = self.shared.lookout.try_lock() {
            *lookout = None;
        }
    }
}

impl<L: Lookout> Drop for Watched<L> {
    fn drop(&mut self) {
        lock(&self.shared.state).entries.remove(&self.number);
    }
}

impl<L: Lookout> Shared<L> {
    fn keep_watch(&self) {
        let mut next_look = Instant::now();
        let mut last_sign_of_life = Instant::now();
        let mut has_warned = false;
        let mut least_age = L::BEFORE_FIRST_LOOK;
        while let Some(entries) = self.await_readers(next_look, least_age) {
            least_age = BETWEEN_LOOKS;
            // A kept connection may have been closed meanwhile, so one failure says nothing.
            let looked = self.give_way(&entries).or_else(|_| self.give_way(&entries));
            next_look = Instant::now() + BETWEEN_LOOKS;
            if let Err(cause) = looked {
                next_look = Instant::now() + AFTER_A_FAILED_LOOK;
                if !has_warned && cause.kind != Kind::Stopped {
                    has_warned = true;
                    tracing::warn!(
                        "cannot see whether the application waits for a read ({cause}); \
                         let the user in the URL have two more connections to the same server"
                    );
                }
            }
            if last_sign_of_life.elapsed() >= self.timeout / SIGNS_OF_LIFE_A_TIMEOUT {
                last_sign_of_life = Instant::now();
                entries.values().for_each(|entry| (entry.pulse)());
            }
        }
    }

    /// Returns when it is time to look at some. `None` once the watch has been dropped.
    fn await_readers(
        &self,
        next_look: Instant,
        least_age: Duration,
    ) -> Option<BTreeMap<u64, Arc<WatchedReader<L::Reader>>>> {
        let mut state = lock(&self.state);
        while !state.is_closed {
            let Some((_, oldest)) = state.entries.first_key_value() else {
                state = wait(&self.changed, state, Duration::from_secs(3600));
                continue;
            };
            let pause = next_look
                .max(oldest.since + least_age)
                .saturating_duration_since(Instant::now());
            if pause.is_zero() {
                return Some(state.entries.clone());
            }
            state = wait(&self.changed, state, pause);
        }
        None
    }

    fn give_way(&self, entries: &BTreeMap<u64, Arc<WatchedReader<L::Reader>>>) -> Result<()> {
        let mut lookout = lock(&self.lookout);
        let Some(lookout) = lookout.as_mut() else {
            return Ok(());
        };
        let numbers = Vec::from_iter(entries.keys());
        let readers = Vec::from_iter(entries.values().map(|entry| &entry.reader));
        for (place, cause) in lookout.look(&readers)? {
            // Held until the reader has been ended, so that it cannot commit first.
            let mut state = lock(&self.state);
            let Some(entry) = state.entries.get(numbers[place]) else {
                continue;
            };
            entry.alarm.0.get_or_init(|| cause);
            lookout.end(&entry.reader)?;
            state.entries.remove(numbers[place]);
        }
        Ok(())
    }
}
