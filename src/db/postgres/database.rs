//! PostgreSQL as a [`Source`] and a [`Database`].
//!
//! Invariant: between two snapshots we hold no transaction and no lock.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::types::Type;

use super::catalog_cache::CatalogCache;
use super::connect::Address;
use super::helpers::Helpers;
use super::log::Log;
use super::lookout::PostgresLookout;
use super::probes::Refused;
use super::session::{MUST_LAST, Session, limit_silence};
use super::snapshot::PostgresSnapshot;
use super::sql::{Statements, ack_token_columns};
use super::timeline::Visibility;
use super::{PRODUCT, tracker};
use crate::db::Limits;
use crate::db::kept::Kept;
use crate::db::watch::Watch;
use crate::error::Result;
use crate::plan::Table;
use crate::plan::catalog::RelationId;
use crate::source::advice::{Database, DryRun, Facts, TrackerChange};
use crate::source::log::Bell;
use crate::source::{Acknowledgement, Snapshot, Source};

const BEGIN_ACKNOWLEDGEMENT: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE;
    SET LOCAL lock_timeout = 20; SET LOCAL jit = off";
/// A row whose flag or tracker entry comes back after a crash is only compared again.
const NEED_NOT_LAST: &str = "SET LOCAL synchronous_commit = off";

pub(super) struct Postgres {
    pub(super) address: Address,
    pub(super) max_event_bytes: usize,
    pub(super) timeout: Duration,
    pub(super) watch: Arc<Watch<PostgresLookout>>,
    session: Kept<Session>,
    pub(super) refused: Refused,
    /// Every table that was asked has told which transaction wrote each row.
    pub(super) shows_writers: bool,
    pub(super) watched: Vec<RelationId>,
    pub(super) helpers: Helpers,
    pub(super) catalog_cache: CatalogCache,
    pub(super) log: Log,
}

impl Postgres {
    pub(super) fn new(address: Address, limits: Limits) -> Self {
        let timeout = limits.timeout;
        let watch = Arc::new(Watch::new(PostgresLookout::new(&address, timeout), timeout));
        Self {
            helpers: Helpers::new(&address, limits.connections - 1, timeout, &watch),
            watch,
            watched: Vec::new(),
            catalog_cache: CatalogCache::new(limits.describes_sequences),
            log: Log::new(&address, limits.publication, timeout),
            address,
            max_event_bytes: limits.max_event_bytes,
            timeout,
            session: Kept::default(),
            refused: Refused::default(),
            shows_writers: true,
        }
    }

    pub(super) fn take_session(&mut self) -> Result<Session> {
        self.session.take_or(|| {
            self.catalog_cache = CatalogCache::new(self.catalog_cache.has_sequences);
            Session::open(&self.address, self.timeout)
        })
    }

    pub(super) fn commit(&mut self, session: Session) -> Result<()> {
        session.script("COMMIT")?;
        session.backend.set(None);
        session.is_writing.set(false);
        self.session.put_back(session);
        Ok(())
    }
}

impl Source for Postgres {
    fn begin(&mut self) -> Result<Box<dyn Snapshot + '_>> {
        Ok(Box::new(PostgresSnapshot::begin(self)?))
    }

    fn acknowledge(
        &mut self,
        table: &Table,
        how: &Acknowledgement,
        ack_tokens: &[String],
    ) -> Result<u64> {
        let statement = Statements {
            table,
            zone: "UTC",
            now: &Visibility::default(),
        }
        .acknowledge(how);
        let session = self.take_session()?;
        let limits = limit_silence(self.timeout);
        let durability = match how {
            // The checkpoint forgets a message once it is gone, so it must not come back.
            Acknowledgement::DeleteMessages => MUST_LAST,
            Acknowledgement::SetFlag { .. } | Acknowledgement::DeleteTracked => NEED_NOT_LAST,
        };
        session.begin_writing(&format!("{BEGIN_ACKNOWLEDGEMENT}; {durability}; {limits}"))?;
        let columns = ack_token_columns(how, ack_tokens);
        let parameters = Vec::from_iter(columns.iter().map(|it| (it as _, Type::TEXT_ARRAY)));
        let met = session.wait(session.client.execute_typed(&statement, &parameters))?;
        self.commit(session).map(|()| met)
    }

    fn allow_log(&mut self, bell: &Bell) {
        self.log.allow(bell);
    }

    fn release_log(&mut self) {
        self.log.release();
    }
}

impl Database for Postgres {
    fn facts(&self) -> Facts {
        Facts {
            product: PRODUCT,
            address: self.address.to_string(),
            caveat: None,
        }
    }

    fn role(&mut self) -> Result<String> {
        Ok(self.address.user().to_owned())
    }

    fn begin_dry_run(&mut self) -> Result<Box<dyn DryRun + '_>> {
        Ok(Box::new(PostgresSnapshot::begin(self)?))
    }

    fn tracker_script(&mut self, connector: &str, change: TrackerChange) -> Result<String> {
        let script = match change {
            TrackerChange::Install { tables, reader, .. } => {
                tracker::script::install(connector, reader, tables)
            }
            TrackerChange::Remove => tracker::script::remove(connector),
        };
        // A new trigger blocks writers while it waits for its lock, so it does not wait long.
        Ok(format!(
            "BEGIN;\nSET LOCAL lock_timeout = '2s';\nSET LOCAL client_min_messages = \
             warning;\n{script}COMMIT;"
        ))
    }

    fn run_script(&mut self, script: &str) -> Result<()> {
        let run = self
            .take_session()
            .and_then(|session| session.script(script));
        run.map(drop)
            .map_err(|error| error.about("nothing was changed"))
    }
}
