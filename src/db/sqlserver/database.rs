//! SQL Server as a [`Source`].
//!
//! Invariant: between two snapshots we hold no transaction. Whoever uses the session takes it out, and puts it back only
//! when its transaction has ended. So after any failure it is closed, and the server ends the transaction.

use std::time::Duration;

use super::lookout::SqlServerLookout;
use super::offset::Offsets;
use super::recount::Recounts;
use super::session::Session;
use super::snapshot::SqlServerSnapshot;
use super::{Address, PRODUCT, acknowledge};
use crate::db::watch::Watch;
use crate::error::Result;
use crate::plan::Table;
use crate::source::{Acknowledgement, Snapshot, Source};

pub(crate) struct SqlServer {
    pub(super) address: Address,
    pub(super) max_event_bytes: usize,
    timeout: Duration,
    pub(super) watch: Watch<SqlServerLookout>,
    pub(super) idle_session: Option<Session>,
    /// It looks at what the snapshot does not show, and publishes nothing.
    pub(super) scout: Option<Session>,
    /// As of the last snapshot.
    pub(super) offsets: Option<Offsets>,
    pub(super) recounts: Recounts,
}

impl SqlServer {
    pub(crate) fn new(address: Address, connections: usize, max_event_bytes: usize, timeout: Duration) -> Self {
        if connections > 1 {
            tracing::warn!("{PRODUCT} cannot share a snapshot, so one connection reads; remove source.connections");
        }
        let watch = Watch::new(SqlServerLookout::new(&address, timeout), timeout);
        Self {
            watch,
            address,
            max_event_bytes,
            timeout,
            idle_session: None,
            scout: None,
            offsets: None,
            recounts: Recounts::default(),
        }
    }

    pub(super) fn take_session(&mut self) -> Result<Session> {
        if let Some(session) = self.idle_session.take() {
            return Ok(session);
        }
        self.scout = None;
        Session::open(&self.address, self.timeout)
    }

    pub(super) fn with_session<T>(&mut self, work: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        let session = self.take_session()?;
        work(&session).inspect(|_| self.idle_session = Some(session))
    }
}

impl Source for SqlServer {
    fn knows_writers(&self) -> bool {
        false
    }

    fn begin(&mut self) -> Result<Box<dyn Snapshot + '_>> {
        Ok(Box::new(SqlServerSnapshot::begin(self)?))
    }

    fn acknowledge(&mut self, table: &Table, how: &Acknowledgement, ack_tokens: &[String]) -> Result<u64> {
        let max_event_bytes = self.max_event_bytes;
        self.with_session(|session| acknowledge::run(session, table, how, ack_tokens, max_event_bytes))
    }
}
