//! MySQL or MariaDB as a [`Source`].
//!
//! Invariant: between two snapshots we hold no transaction and no lock. Whoever uses the session takes it out, and
//! puts it back only after a `COMMIT`. So after any failure it is closed, and the server ends the transaction.

use std::time::Duration;

use super::lookout::MySqlLookout;
use super::session::Session;
use super::snapshot::MySqlSnapshot;
use super::{Address, acknowledge};
use crate::db::watch::Watch;
use crate::error::Result;
use crate::plan::Table;
use crate::source::{Acknowledgement, Snapshot, Source};

pub(crate) struct MySql {
    pub(super) address: Address,
    pub(super) max_event_bytes: usize,
    timeout: Duration,
    pub(super) watch: Watch<MySqlLookout>,
    idle_session: Option<Session>,
    /// It reads rows that are not yet committed, and publishes none.
    pub(super) scout: Option<Session>,
    /// From before the last snapshot.
    pub(super) last_probe: Option<String>,
}

impl MySql {
    pub(crate) fn new(address: Address, connections: usize, max_event_bytes: usize, timeout: Duration) -> Self {
        if connections > 1 {
            tracing::warn!(
                "{} cannot share a snapshot, so one connection reads; remove source.connections",
                address.dialect.product
            );
        }
        let watch = Watch::new(MySqlLookout::new(&address, timeout), timeout);
        Self { address, max_event_bytes, timeout, watch, idle_session: None, scout: None, last_probe: None }
    }

    pub(super) fn take_session(&mut self) -> Result<Session> {
        if let Some(session) = self.idle_session.take().filter(Session::is_open) {
            return Ok(session);
        }
        self.scout = None;
        Session::open(&self.address, self.timeout)
    }

    pub(super) fn commit(&mut self, session: Session) -> Result<()> {
        session.end("COMMIT")?;
        self.idle_session = Some(session);
        Ok(())
    }

    pub(super) fn with_session<T>(&mut self, work: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        let session = self.take_session()?;
        let done = work(&session)?;
        self.commit(session).map(|()| done)
    }
}

impl Source for MySql {
    fn begin(&mut self) -> Result<Box<dyn Snapshot + '_>> {
        Ok(Box::new(MySqlSnapshot::begin(self)?))
    }

    fn knows_writers(&self) -> bool {
        false
    }

    fn acknowledge(&mut self, table: &Table, how: &Acknowledgement, ack_tokens: &[String]) -> Result<u64> {
        let max_event_bytes = self.max_event_bytes;
        self.with_session(|session| {
            // That level locks no gaps, so the application's inserts never wait for us.
            session.begin("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION READ WRITE")?;
            acknowledge::run(session, table, how, ack_tokens, max_event_bytes)
        })
    }
}
