//! One temporary slot, and the thread that streams it.
//!
//! Invariant: the slot lives only as long as this connection, and is confirmed as it is read. So
//! the server keeps no log for a connector that is stopped, frozen or held.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use bytes::Buf;
use postgres_protocol::escape::escape_identifier;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::pgoutput::{Decoder, Routes, Xid};
use super::wire::{Outcome, Wire};
use crate::db::pending::Pending;
use crate::db::postgres::connect::{Address, Replication};
use crate::db::watch::{lock, wait};
use crate::error::show_duration;
use crate::failpoint;
use crate::source::log::Bell;

/// Keys' texts must read back as the same values. The server ends a frozen reader after a minute,
/// and nothing here may wait for a standby.
const SETTINGS: &str = "
    SET DateStyle = 'ISO, YMD'; SET IntervalStyle = 'postgres'; SET TimeZone = 'UTC';
    SET extra_float_digits = 3; SET bytea_output = 'hex';
    SET wal_sender_timeout = '60s'; SET synchronous_commit = local; SET lock_timeout = 0;
    SET default_transaction_read_only = off; SET default_transaction_isolation = 'read committed'";
/// The server does not notice that we have gone while it waits for open transactions.
const LONGEST_CREATION: Duration = Duration::from_secs(30);
const BETWEEN_CONFIRMATIONS: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
pub(super) enum Phase {
    Opening,
    Streaming {
        /// Every transaction with a greater id is in the stream.
        horizon: u64,
        /// No pooler stands between us and the server.
        is_direct: bool,
    },
    Failed(String),
}

/// Dropping it closes the connection, and so drops the slot.
pub(super) struct Stream {
    pub(super) shared: Arc<Shared>,
}

pub(super) struct Shared {
    pub(super) slot: String,
    pub(super) pending: Pending<Xid>,
    pub(super) routes: Mutex<Routes>,
    /// The phase, and the position up to which every commit is in `pending`.
    progress: Mutex<(Phase, u64)>,
    progressed: Condvar,
    /// Somebody waits for progress. A busy server tells its position only when it is asked.
    awaited: Notify,
    closed: Notify,
}

impl Stream {
    pub(super) fn new(bell: &Bell) -> Self {
        let mut name = [0; 8];
        // Two connectors that draw one name would only cost each other a retry.
        let _ = openssl::rand::rand_bytes(&mut name);
        let shared = Arc::new(Shared {
            slot: format!("strandline_{}", hex::encode(name)),
            pending: Pending::new(bell.clone()),
            routes: Mutex::default(),
            progress: Mutex::new((Phase::Opening, 0)),
            progressed: Condvar::new(),
            awaited: Notify::new(),
            closed: Notify::new(),
        });
        Self { shared }
    }

    /// The horizon holds for the routes that have been set before this.
    pub(super) fn start(&self, address: Address, publication: String, timeout: Duration) {
        let shared = self.shared.clone();
        std::thread::spawn(move || {
            let outcome = crate::runtime::new()
                .map_err(|error| error.message)
                .and_then(|it| it.block_on(shared.run(&address, &publication, timeout)));
            if let Err(cause) = outcome {
                shared.enter(Phase::Failed(cause));
                shared.pending.ring_for_all();
            }
        });
    }

    pub(super) fn phase(&self) -> Phase {
        lock(&self.shared.progress).0.clone()
    }

    /// Waits for the stream to reach `position`. Returns how many bytes it is still behind.
    pub(super) fn await_position(&self, position: u64, patience: Duration) -> u64 {
        let shared = &self.shared;
        let started = Instant::now();
        let mut progress = lock(&shared.progress);
        while progress.1 < position
            && !matches!(progress.0, Phase::Failed(_))
            && let Some(left) = patience.checked_sub(started.elapsed())
        {
            progress = wait(&shared.progressed, progress, left);
        }
        position.saturating_sub(progress.1)
    }

    pub(super) fn ask_for_position(&self) {
        self.shared.awaited.notify_one();
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.shared.closed.notify_one();
    }
}

impl Shared {
    fn enter(&self, phase: Phase) {
        lock(&self.progress).0 = phase;
        self.progressed.notify_all();
    }

    async fn run(&self, address: &Address, publication: &str, limit: Duration) -> Outcome<()> {
        let (mut wire, pid) = primary(address, limit).await?;
        let work = async {
            let opening = timeout(
                LONGEST_CREATION + limit,
                self.open(&mut wire, pid, publication),
            );
            self.enter(opening.await.map_err(|_| silent(limit))??);
            self.pending.ring_for_untrusted();
            self.follow(&mut wire, limit).await
        };
        let outcome = tokio::select! {
            biased;
            () = self.closed.notified() => Ok(()),
            outcome = work => outcome,
        };
        let _ = timeout(BETWEEN_CONFIRMATIONS, wire.close()).await;
        outcome
    }

    async fn open(&self, wire: &mut Wire, pid: Option<i32>, publication: &str) -> Outcome<Phase> {
        let slot = &self.slot;
        let millis = LONGEST_CREATION.as_millis();
        wire.run(&format!("{SETTINGS}; SET statement_timeout = {millis}"))
            .await?;
        let started = Instant::now();
        let create =
            format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput', true)");
        wire.run(&create).await.map_err(|cause| {
            if started.elapsed() < LONGEST_CREATION {
                return format!("no slot could be created: {cause}");
            }
            "a new slot waits for the transactions that are open, and one of them has not ended; \
             see pg_stat_activity and pg_prepared_xacts"
                .to_owned()
        })?;
        // Snapshots will ask for the positions, and must not be refused.
        let facts = "SET statement_timeout = 0; SELECT pg_current_xact_id(), pg_backend_pid(), \
                     pg_current_wal_insert_lsn(), pg_current_wal_flush_lsn()";
        let facts = wire.run(facts).await?;
        let horizon = facts.first().and_then(|id| id.parse().ok());
        // A replication command knows no backslash.
        let names = escape_identifier(publication).replace('\'', "''");
        wire.run(&format!(
            "START_REPLICATION SLOT {slot} LOGICAL 0/0 \
             (proto_version '1', publication_names '{names}')"
        ))
        .await?;
        Ok(Phase::Streaming {
            horizon: horizon.ok_or(UNEXPECTED)?,
            is_direct: pid.is_some() && facts.get(1).and_then(|it| it.parse().ok()) == pid,
        })
    }

    async fn follow(&self, wire: &mut Wire, limit: Duration) -> Outcome<()> {
        let mut decoder = Decoder::default();
        let mut heard = Instant::now();
        let mut ticks = tokio::time::interval(BETWEEN_CONFIRMATIONS.min(limit / 3));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let is_asked = self.decode_received(wire, &mut decoder)?;
            if self.pending.is_far_behind() {
                return Err("no cycle has taken its keys for too long".to_owned());
            }
            if is_asked {
                wire.confirm(decoder.position, false).await?;
            }
            tokio::select! {
                received = wire.receive() => {
                    received?;
                    heard = Instant::now();
                }
                () = self.awaited.notified() => wire.confirm(decoder.position, true).await?,
                _ = ticks.tick() => {
                    if heard.elapsed() > limit + BETWEEN_CONFIRMATIONS {
                        return Err(silent(limit));
                    }
                    wire.confirm(decoder.position, heard.elapsed() > limit / 3).await?;
                }
            }
        }
    }

    /// Returns whether the server has asked for a confirmation.
    fn decode_received(&self, wire: &mut Wire, decoder: &mut Decoder) -> Outcome<bool> {
        let earlier = decoder.position;
        let mut is_asked = false;
        while let Some((tag, body)) = wire.take()? {
            match (tag, &body[..]) {
                // Two positions and a time precede the message.
                (b'd', [b'w', data @ ..]) => {
                    failpoint::pass("before-decoding");
                    let message = data.get(24..).ok_or(UNEXPECTED)?;
                    let decoded = decoder.decode(message, &lock(&self.routes), &self.pending);
                    decoded.ok_or(UNEXPECTED)?;
                }
                (b'd', [b'k', keepalive @ .., wants_answer]) => {
                    let sent = (&mut &*keepalive).try_get_u64().map_err(|_| UNEXPECTED)?;
                    decoder.position = decoder.position.max(sent);
                    is_asked |= *wants_answer != 0;
                }
                (b'c' | b'C', _) => return Err("the server has ended the stream".to_owned()),
                _ => {}
            }
        }
        if decoder.position > earlier {
            lock(&self.progress).1 = decoder.position;
            self.progressed.notify_all();
            self.pending.ring();
        }
        Ok(is_asked)
    }
}

const UNEXPECTED: &str = "the server has sent a message that is not understood";

fn silent(limit: Duration) -> String {
    format!("the server has not answered for {}", show_duration(limit))
}

/// The first of the address's servers that is no standby.
async fn primary(address: &Address, limit: Duration) -> Outcome<(Wire, Option<i32>)> {
    let mut failure = String::new();
    for server in address.each_alone() {
        let attempt = async {
            let opened = server.connect_for_replication(limit).await;
            let Replication { socket, pid } = opened.map_err(|cause| cause.to_string())?;
            let mut wire = Wire::new(socket);
            let answer = timeout(limit, wire.run("SELECT pg_is_in_recovery()")).await;
            match answer.map_err(|_| silent(limit))?? == ["f"] {
                true => Ok((wire, pid)),
                false => Err(format!("{server} is a standby")),
            }
        };
        match attempt.await {
            Ok(found) => return Ok(found),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}
