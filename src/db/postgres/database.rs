//! PostgreSQL as a [`Source`].
//!
//! Invariant: between two snapshots we hold no transaction and no lock. Whoever uses the session takes it out, and
//! puts it back only after a `COMMIT`. So after any failure it is closed, and the server ends the transaction.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::types::Type;

use super::catalog_cache::CatalogCache;
use super::connect::Address;
use super::helpers::Helpers;
use super::lookout::PostgresLookout;
use super::probes::Refused;
use super::session::{Session, limit_silence};
use super::snapshot::PostgresSnapshot;
use super::sql::{Statements, ack_token_columns};
use super::timeline::Visibility;
use crate::db::Limits;
use crate::db::watch::Watch;
use crate::error::Result;
use crate::plan::Table;
use crate::plan::catalog::RelationId;
use crate::source::{Acknowledgement, Snapshot, Source};

/// An acknowledgement that a crash undoes is made again, so it need not wait for the disk.
const BEGIN_ACKNOWLEDGEMENT: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE;
    SET LOCAL lock_timeout = 20; SET LOCAL synchronous_commit = off; SET LOCAL jit = off";

pub(super) struct Postgres {
    pub(super) address: Address,
    pub(super) max_event_bytes: usize,
    pub(super) timeout: Duration,
    pub(super) watch: Arc<Watch<PostgresLookout>>,
    idle_session: Option<Session>,
    pub(super) refused: Refused,
    /// Every table that was asked has told which transaction wrote each row.
    pub(super) shows_writers: bool,
    pub(super) watched: Vec<RelationId>,
    pub(super) helpers: Helpers,
    pub(super) catalog_cache: CatalogCache,
}

impl Postgres {
    pub(super) fn new(address: Address, Limits { connections, max_event_bytes, timeout }: Limits) -> Self {
        let watch = Arc::new(Watch::new(PostgresLookout::new(&address, timeout), timeout));
        Self {
            helpers: Helpers::new(&address, connections - 1, timeout, &watch),
            watch,
            watched: Vec::new(),
            catalog_cache: CatalogCache::default(),
            address,
            max_event_bytes,
            timeout,
            idle_session: None,
            refused: Refused::default(),
            shows_writers: true,
        }
    }

    pub(super) fn take_session(&mut self) -> Result<Session> {
        if let Some(session) = self.idle_session.take() {
            return Ok(session);
        }
        self.catalog_cache = CatalogCache::default();
        Session::open(&self.address, self.timeout)
    }

    pub(super) fn commit(&mut self, session: Session) -> Result<()> {
        session.script("COMMIT")?;
        session.backend.set(None);
        session.is_writing.set(false);
        self.idle_session = Some(session);
        Ok(())
    }
}

impl Source for Postgres {
    fn watch(&mut self, relations: Vec<RelationId>) {
        self.watched = relations;
    }

    fn begin(&mut self) -> Result<Box<dyn Snapshot + '_>> {
        Ok(Box::new(PostgresSnapshot::begin(self)?))
    }

    fn acknowledge(&mut self, table: &Table, how: &Acknowledgement, ack_tokens: &[String]) -> Result<u64> {
        let statement = Statements { table, zone: "UTC", now: &Visibility::default() }.acknowledge(how);
        let session = self.take_session()?;
        session.begin_writing(&format!("{BEGIN_ACKNOWLEDGEMENT}; {}", limit_silence(self.timeout)))?;
        let columns = ack_token_columns(how, ack_tokens);
        let parameters: Vec<_> = columns.iter().map(|column| (column as _, Type::TEXT_ARRAY)).collect();
        let met = session.wait(session.client.execute_typed(&statement, &parameters))?;
        self.commit(session).map(|()| met)
    }
}
