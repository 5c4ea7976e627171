//! How long a server is waited for. A slow query and a dead network look alike: no bytes come.
//!
//! Invariant: every wait ends at a signal, and at the alarm. A wait that has been silent for the
//! timeout goes on only if the server, asked on a second connection, is still at work for us.

use std::cell::Cell;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use super::watch::{Alarm, lock};
use crate::error::{Kind, Result, show_duration};
use crate::stop;

const BETWEEN_LOOKS: Duration = Duration::from_millis(25);
pub(super) const LONGEST_INQUIRY: Duration = Duration::from_secs(5);
/// For cancelling or disconnecting. It is well within the time that a signal leaves us.
const LONGEST_FAREWELL: Duration = Duration::from_secs(1);

pub(super) struct Patience {
    /// For messages.
    server: String,
    pub(super) timeout: Duration,
    /// Set by work that has sent or received bytes, and so renews the deadline.
    pub(super) heard: Cell<bool>,
    pub(super) alarm: Alarm,
    /// Set by another thread, once nobody wants the answer.
    pub(super) abandoned: Option<Arc<AtomicBool>>,
    /// Runs the connection's task, so dropping it closes the socket. Its driver holds the lock.
    runtime: Arc<Mutex<Runtime>>,
}

/// Lets another thread use a connection between its own thread's statements.
pub(super) struct Interlude {
    runtime: Weak<Mutex<Runtime>>,
    timeout: Duration,
}

impl Patience {
    pub(super) fn new(server: String, timeout: Duration) -> Result<Self> {
        Ok(Self {
            server,
            timeout,
            heard: Cell::new(false),
            alarm: Alarm::default(),
            abandoned: None,
            runtime: Arc::new(crate::runtime::new()?.into()),
        })
    }

    /// Drives `work` until it ends, the server falls silent, or we are told to stop.
    pub(super) fn wait<T>(
        &self,
        work: impl Future<Output = T>,
        is_at_work: impl AsyncFn() -> bool,
    ) -> Result<T> {
        self.block_on(async {
            let mut work = pin!(work);
            let mut last_heard = Instant::now();
            loop {
                if let Ok(done) = timeout(BETWEEN_LOOKS, &mut work).await {
                    return self.alarm.check().map(|()| done);
                }
                self.check_wanted()?;
                if self.heard.take() {
                    last_heard = Instant::now();
                } else if last_heard.elapsed() >= self.timeout {
                    if timeout(self.timeout.min(LONGEST_INQUIRY), is_at_work()).await != Ok(true) {
                        let server = &self.server;
                        let limit = show_duration(self.timeout);
                        let cause = format!(
                            "{server} has not answered for {limit}; check the server and the \
                             network"
                        );
                        return Err(Kind::Database.error(cause));
                    }
                    last_heard = Instant::now();
                }
            }
        })
    }

    fn check_wanted(&self) -> Result<()> {
        if self
            .abandoned
            .as_ref()
            .is_some_and(|abandoned| abandoned.load(Relaxed))
        {
            return Err(Kind::Stopped.error("the snapshot has ended"));
        }
        self.alarm.check()?;
        stop::check()
    }

    /// For work that has a deadline of its own.
    pub(super) fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        lock(&self.runtime).block_on(work)
    }

    /// Drives work whose outcome does not matter, even after a signal. `None` if it takes long.
    pub(super) fn briefly<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.block_on(async { timeout(LONGEST_FAREWELL, work).await.ok() })
    }

    pub(super) fn interlude(&self) -> Interlude {
        Interlude {
            runtime: Arc::downgrade(&self.runtime),
            timeout: self.timeout,
        }
    }
}

impl Interlude {
    /// Does nothing if the connection is in use or gone.
    pub(super) fn run(&self, work: impl Future) -> Result<(), Elapsed> {
        let Some(runtime) = self.runtime.upgrade() else {
            return Ok(());
        };
        let Ok(runtime) = runtime.try_lock() else {
            return Ok(());
        };
        runtime.block_on(async { timeout(self.timeout, work).await.map(drop) })
    }
}
