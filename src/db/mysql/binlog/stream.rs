//! A connection that receives the log, on a thread of its own.
//!
//! Invariant: a stream never reconnects. Whatever ends it ends its keys too, and the next one
//! begins with a sweep. The server keeps nothing for it.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest};

use super::access;
use super::decoder::{Decoder, Event};
use super::horizon::{Bookmark, Horizon, Position, Transaction};
use super::layout::Layout;
use crate::db::mysql::session::{HOST, Session};
use crate::db::mysql::{Address, failure};
use crate::db::pending::Pending;
use crate::db::watch::{lock, wait};
use crate::error::{Result, show_duration};
use crate::source::log::{Bell, Followed, Logged};
use crate::{failpoint, runtime, stop};

/// Heartbeats come each second. MariaDB is told that we know its own events.
const SETTINGS: &str = "SET @master_heartbeat_period = 1000000000, \
                        @source_heartbeat_period = 1000000000, @mariadb_slave_capability = 4";
/// The driver holds an event whole. A larger one ends the stream.
const LARGEST_EVENT: usize = 32 << 20;
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);
/// The server's refusals of a user without `REPLICATION SLAVE`.
const DENIED: [u16; 2] = [1045, 1227];

pub(super) struct Stream {
    shared: Arc<Shared>,
    /// By label: each layout, and the last transaction that was read without it.
    layouts: BTreeMap<String, (Arc<Layout>, Transaction)>,
}

struct Shared {
    pending: Arc<Pending<Transaction>>,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    decoder: Decoder,
    /// Up to where all is pending. `None` until the server has begun to send.
    reached: Option<Position>,
    /// Why the stream has ended.
    end: Option<String>,
}

/// How far a stream has come.
pub(super) struct Progress {
    pub(super) reached: Option<Position>,
    pub(super) transactions: u64,
    pub(super) has_met_xa: bool,
}

impl Stream {
    /// Follows the `tables` from `start` on. The session names the server and the way to it.
    pub(super) fn open(
        session: &Session,
        role: &str,
        start: Bookmark,
        bell: Bell,
        (tables, layouts): (&[Followed], &[Arc<Layout>]),
    ) -> Self {
        let pending = Arc::new(Pending::new(bell));
        let state = State {
            decoder: Decoder::new(pending.clone(), start.clone()),
            reached: None,
            end: None,
        };
        let shared = Arc::new(Shared {
            pending,
            state: Mutex::new(state),
            changed: Condvar::new(),
        });
        let mut stream = Self {
            shared: shared.clone(),
            layouts: BTreeMap::new(),
        };
        stream.follow(tables, layouts);
        let receiver = Receiver {
            shared,
            address: session.address.clone(),
            host: session.host.clone(),
            denial: access::denial(role),
            start,
        };
        std::thread::spawn(move || receiver.run());
        stream
    }

    /// `tables` and `layouts` go together.
    pub(super) fn follow(&mut self, tables: &[Followed], layouts: &[Arc<Layout>]) {
        let mut state = lock(&self.shared.state);
        self.shared.pending.follow(tables);
        let mut earlier = std::mem::take(&mut self.layouts);
        let mut has_changed = earlier.len() != layouts.len();
        for layout in layouts {
            let known = earlier.remove(&layout.label);
            let entry = known
                .filter(|(known, _)| known == layout)
                .unwrap_or_else(|| {
                    has_changed = true;
                    self.shared.pending.distrust(&layout.label);
                    (layout.clone(), state.decoder.transaction.clone())
                });
            self.layouts.insert(layout.label.clone(), entry);
        }
        if has_changed {
            state.decoder.set_layouts(layouts.to_vec());
        }
    }

    /// Fails with the cause, if the stream has ended.
    pub(super) fn progress(&self) -> Result<Progress, String> {
        let state = lock(&self.shared.state);
        state.end.clone().map_or(Ok(()), Err)?;
        Ok(Progress {
            reached: state.reached,
            transactions: state.decoder.transaction.number,
            has_met_xa: state.decoder.has_met_xa,
        })
    }

    pub(super) fn wake_cycle(&self) {
        self.shared.pending.ring_for_all();
    }

    pub(super) fn has_begun(&self) -> bool {
        lock(&self.shared.state).reached.is_some()
    }

    /// The inner error says why the stream will not get there.
    pub(super) fn reach(&self, target: Position) -> Result<Result<(), String>> {
        if lock(&self.shared.state).reached < Some(target) {
            failpoint::pass("behind-snapshot");
        }
        let mut state = lock(&self.shared.state);
        let mut last_step = (state.reached, Instant::now());
        loop {
            if let Some(cause) = &state.end {
                return Ok(Err(cause.clone()));
            } else if state.reached >= Some(target) {
                return Ok(Ok(()));
            } else if state.reached != last_step.0 {
                last_step = (state.reached, Instant::now());
            } else if last_step.1.elapsed() > LONGEST_SILENCE {
                return Ok(Err(silence()));
            }
            stop::check()?;
            state = wait(&self.shared.changed, state, BETWEEN_LOOKS);
        }
    }

    /// For a snapshot whose end of the log the stream has reached.
    pub(super) fn take(&self, tables: &[Followed], horizon: &Horizon) -> Vec<Logged> {
        let pending = &self.shared.pending;
        for (label, (_, last_unread)) in &self.layouts {
            if horizon.sees(last_unread) {
                pending.trust(label);
            }
        }
        let logged = pending.take(tables, |transaction| horizon.sees(transaction));
        pending.ring_for_untrusted();
        logged
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        lock(&self.shared.state).end.get_or_insert_default();
    }
}

fn silence() -> String {
    let limit = show_duration(LONGEST_SILENCE);
    format!("the server has sent nothing of it for {limit}")
}

struct Receiver {
    shared: Arc<Shared>,
    address: Address,
    host: String,
    /// What to say if the server denies us the log.
    denial: String,
    start: Bookmark,
}

impl Receiver {
    fn run(self) {
        let runtime = runtime::new().map_err(|error| error.to_string());
        if let Err(cause) = runtime.and_then(|runtime| runtime.block_on(self.receive())) {
            self.end(cause);
        }
    }

    /// Wakes the cycle, which opens another stream.
    fn end(&self, cause: String) {
        let mut state = lock(&self.shared.state);
        if state.end.is_none() {
            state.end = Some(cause);
            if state.reached.is_some() {
                self.shared.pending.ring_for_all();
            }
            self.shared.changed.notify_all();
        }
    }

    fn explain(&self, cause: mysql_async::Error) -> String {
        match &cause {
            mysql_async::Error::Server(it) if DENIED.contains(&it.code) => self.denial.clone(),
            mysql_async::Error::Server(refusal) => refusal.message.clone(),
            // The driver gives this no type that we could match.
            _ if cause.to_string().contains("larger than max_allowed_packet") => {
                format!("an event has more than {} MB", LARGEST_EVENT >> 20)
            }
            _ => failure::from_driver(&self.address, cause).error.to_string(),
        }
    }

    async fn connect(&self) -> Result<BinlogStream, String> {
        let explain = |cause| self.explain(cause);
        let connection = self.address.connect_for_packets_of(LARGEST_EVENT).await;
        let mut connection = connection.map_err(|error| error.to_string())?;
        connection.query_drop(SETTINGS).await.map_err(explain)?;
        let host = connection.query_first(format!("SELECT {HOST}")).await;
        if host.map_err(explain)? != Some(self.host.clone()) {
            return Err(
                "a second connection has reached another server; connect to one \
                        server, and not through a proxy"
                    .to_owned(),
            );
        }
        if u32::try_from(self.start.position.offset).is_err() {
            return Err("its file is beyond 4 GB; run FLUSH BINARY LOGS".to_owned());
        }
        // The server ends the stream of any replica with the same id, and people choose low ones.
        let id = uuid::Uuid::new_v4().as_fields().0 | 1 << 31;
        let request = BinlogStreamRequest::new(id)
            .with_hostname(b"strandline")
            .with_filename(self.start.name.as_bytes())
            .with_pos(self.start.position.offset);
        connection.get_binlog_stream(request).await.map_err(explain)
    }

    /// Returns once nobody wants the stream.
    async fn receive(&self) -> Result<(), String> {
        let connected = tokio::time::timeout(LONGEST_SILENCE, self.connect()).await;
        let mut events = connected.map_err(|_| silence())??;
        // Not the clock, which runs on while the process is frozen.
        let mut waited = Duration::ZERO;
        while lock(&self.shared.state).end.is_none() {
            let Ok(first) = tokio::time::timeout(BETWEEN_LOOKS, events.next()).await else {
                waited += BETWEEN_LOOKS;
                if waited > LONGEST_SILENCE {
                    return Err(silence());
                }
                continue;
            };
            failpoint::pass("before-decoding");
            let mut at_hand = Some(first);
            while let Some(next) = at_hand {
                let event = next.ok_or("the server has ended it")?;
                let event = event.map_err(|cause| self.explain(cause))?;
                lock(&self.shared.state).decoder.take(&Event {
                    code: event.header().event_type_raw(),
                    end: event.header().log_pos(),
                    data: event.data(),
                })?;
                at_hand = events.next().now_or_never();
            }
            waited = Duration::ZERO;
            self.announce()?;
        }
        Ok(())
    }

    fn announce(&self) -> Result<(), &'static str> {
        let mut state = lock(&self.shared.state);
        state.reached = state.decoder.settle();
        self.shared.changed.notify_all();
        self.shared.pending.ring();
        if self.shared.pending.is_far_behind() {
            return Err("no cycle has taken its keys for long");
        }
        Ok(())
    }
}

/// The driver panics at some malformed events.
impl Drop for Receiver {
    fn drop(&mut self) {
        self.end("an event could not be read".to_owned());
    }
}
