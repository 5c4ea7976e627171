//! PostgreSQL as a [`Target`]: its transactions, and the position that is stored in it.

mod batches;
mod cascade;
mod digest;
mod displaced;
mod fit;
mod incoming;
mod load;
mod migrate;
mod partner;
mod piecemeal;
mod proof;
mod provide;
mod refusal;
mod relation;
mod sequences;
mod statements;
mod table;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio_postgres::types::Type;

use super::connect::Address;
use super::lookout::PostgresLookout;
use super::session::{Parameter, Session, limit_silence};
use crate::config::TableName;
use crate::db::watch::{Watch, Watched};
use crate::error::Result;
use crate::event::avro::SchemaId;
use crate::source::Stamp;
use crate::target::{Batch, Contents, Row, RowDigest, Settings, StoredPosition, TableMapping, Target, Verdict};
use displaced::Displaced;
use refusal::{Attempt, Failure};
use relation::Catalog;
use table::Table;

/// Text must mean the same whatever the role's or the server's settings are.
const SETTINGS: &str = "
    SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL IntervalStyle = 'postgres';
    SET LOCAL extra_float_digits = 1; SET LOCAL bytea_output = 'hex'; SET LOCAL array_nulls = on;
    SET LOCAL xmloption = content; SET LOCAL jit = off";

/// All subscribers of a database share one advisory lock, which also keeps them from creating a table twice.
const LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('strandline apply'))";
const IS_LOCKED: &str = "
    SELECT to_json(count(*) > 0)::text FROM pg_locks JOIN pg_database d ON d.oid = database
    WHERE locktype = 'advisory' AND objid = hashtext('strandline apply')::oid AND datname = current_database()";

const HAS_POSITIONS: &str = "SELECT to_json(to_regclass('strandline.applied') IS NOT NULL)::text";
const CREATE_POSITIONS: &str = "
    DO $$ BEGIN
        IF to_regnamespace('strandline') IS NULL THEN CREATE SCHEMA strandline; END IF;
        CREATE TABLE strandline.applied (
            connector text, history boolean, format int NOT NULL, position jsonb NOT NULL,
            PRIMARY KEY (connector, history));
    END $$";
const READ_POSITION: &str = "
    SELECT json_build_object('format', format, 'position', position)::text
    FROM strandline.applied WHERE (connector, history) = ($1, $2)";
const WRITE_POSITION: &str = "
    INSERT INTO strandline.applied VALUES ($1, $2, $3, $4::jsonb)
    ON CONFLICT (connector, history) DO UPDATE SET position = excluded.position";

pub(crate) struct PostgresTarget {
    /// Dropped before the session is.
    transaction: Transaction,
    session: Session,
    watch: Watch<PostgresLookout>,
    settings: Settings,
    warned_of_triggers: RefCell<BTreeSet<TableName>>,
    warnings: BTreeSet<String>,
}

/// What is known for as long as one transaction lasts.
#[derive(Default)]
struct Transaction {
    watched: Option<Watched<PostgresLookout>>,
    published: BTreeSet<TableName>,
    catalog: Catalog,
    tables: HashMap<(SchemaId, SchemaId), Rc<Table>>,
    displaced: Displaced,
    /// When the source was read, for the events so far.
    snapshots: BTreeSet<Stamp>,
}

impl PostgresTarget {
    pub(crate) fn open(address: &Address, timeout: Duration, settings: Settings) -> Result<Self> {
        let session = Session::open(address, timeout)?;
        Ok(Self {
            session,
            watch: Watch::new(PostgresLookout::new(address, timeout), timeout),
            settings,
            transaction: Transaction::default(),
            warned_of_triggers: RefCell::default(),
            warnings: BTreeSet::new(),
        })
    }

    fn start(&mut self, published: &BTreeSet<TableName>) -> Result<()> {
        self.transaction = Transaction { published: published.clone(), ..Transaction::default() };
        self.session.script(&format!("{SETTINGS};{}", limit_silence(self.session.timeout)))?;
        // Known first, so that a long wait for a lock is not taken for a silent server.
        self.session.identify()?;
        self.transaction.watched = Some(self.session.watch_with(&self.watch, None));
        Ok(())
    }

    fn warn_once(&mut self, warning: String) {
        if self.warnings.insert(warning.clone()) {
            tracing::warn!("{warning}");
        }
    }

    fn identity(&self) -> [Parameter<'_>; 2] {
        [(&self.settings.connector, Type::TEXT), (&self.settings.history, Type::BOOL)]
    }

    fn query(&self, sql: &str, parameters: &[Parameter]) -> Attempt<Vec<tokio_postgres::Row>> {
        self.session.attempt(self.session.client.query_typed(sql, parameters))
    }

    /// Leaves the transaction usable after a refusal.
    fn undone_if_refused<T>(&self, work: impl FnOnce() -> Attempt<T>) -> Attempt<T> {
        self.session.script("SAVEPOINT attempt")?;
        let outcome = work();
        match &outcome {
            Ok(_) => _ = self.session.script("RELEASE attempt")?,
            Err(Failure::Refused(_)) => _ = self.session.script("ROLLBACK TO attempt; RELEASE attempt")?,
            Err(Failure::Failed(_)) => {}
        }
        outcome
    }

    fn has_no_rows(&self, table: &Table) -> Result<bool> {
        let is_current = if table.history { "is_current" } else { "true" };
        self.session
            .json(&format!("SELECT to_json(NOT EXISTS (SELECT FROM {} WHERE {is_current}))::text", table.rows), &[])
    }

    fn commit_with(&mut self, stored: Option<&StoredPosition>) -> Attempt {
        // Dropped here, so that its prepared statement ends inside the transaction, as a pooler needs it to.
        let Transaction { mut displaced, .. } = std::mem::take(&mut self.transaction);
        displaced.check(&self.session)?;
        if let Some(StoredPosition { format, position }) = stored {
            let [connector, history] = self.identity();
            let position = position.to_string();
            self.session.query(WRITE_POSITION, &[connector, history, (format, Type::INT4), (&position, Type::TEXT)])?;
        }
        self.session.attempt(self.session.client.batch_execute("COMMIT"))
    }
}

fn verdict(attempt: Attempt) -> Result<Verdict> {
    match attempt {
        Ok(()) => Ok(Ok(())),
        Err(Failure::Refused(refusal)) => Ok(Err(refusal)),
        Err(Failure::Failed(error)) => Err(error),
    }
}

impl Target for PostgresTarget {
    fn begin(&mut self, published: &BTreeSet<TableName>) -> Result<Option<StoredPosition>> {
        self.session.begin_writing("BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL DEFERRED")?;
        self.start(published)?;
        if self.settings.as_replica {
            let set = self.session.script("SET LOCAL session_replication_role = replica");
            set.map_err(|error| {
                error.about("--as-replica, which takes a superuser or SET ON PARAMETER session_replication_role")
            })?;
        }
        self.session.script(LOCK)?;
        if !self.session.json(HAS_POSITIONS, &[])? {
            self.session.script(CREATE_POSITIONS).map_err(|error| error.about("strandline.applied"))?;
        }
        self.session.json(READ_POSITION, &self.identity())
    }

    fn commit(&mut self, position: Option<&StoredPosition>) -> Result<Verdict> {
        verdict(self.commit_with(position))
    }

    fn provide(&mut self, mapping: &TableMapping, is_latest: bool) -> Result<()> {
        self.provide_relation(mapping, is_latest).map(drop).map_err(|error| error.about(&mapping.table))
    }

    fn is_empty(&mut self, mapping: &TableMapping) -> Result<bool> {
        let table = self.table(mapping)?;
        self.has_no_rows(&table)
    }

    fn bulk_insert(&mut self, batch: &Batch, are_new: bool) -> Result<bool> {
        match self.copy_batch(batch, are_new) {
            Ok(is_copied) => Ok(is_copied),
            Err(Failure::Refused(_)) => Ok(false),
            Err(Failure::Failed(error)) => Err(error),
        }
    }

    fn write(&mut self, batches: &[Batch]) -> Result<Verdict> {
        verdict(self.write_batches(batches))
    }

    fn load(&mut self, tables: &[&dyn Contents], prunes: bool, at: Stamp) -> Result<()> {
        self.load_tables(tables, prunes, at)
    }

    fn move_sequences(&mut self, mapping: &TableMapping) -> Result<()> {
        self.move_sequences_of(mapping)
    }

    fn begin_reading(&mut self, published: &BTreeSet<TableName>) -> Result<Option<StoredPosition>> {
        // A policy that hides rows becomes an error.
        self.session.script("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL row_security = off")?;
        self.start(published)?;
        if self.session.json(HAS_POSITIONS, &[])? {
            self.session.json(READ_POSITION, &self.identity())
        } else {
            Ok(None)
        }
    }

    fn is_being_written(&mut self) -> Result<bool> {
        self.session.json(IS_LOCKED, &[])
    }

    fn digest_stored(&mut self, mapping: &TableMapping, visit: &mut dyn FnMut(RowDigest) -> Result<()>) -> Result<()> {
        self.digest_table(mapping, visit).map_err(|failure| digest::cannot_compare(failure, mapping))
    }

    fn digest_published(&mut self, mapping: &TableMapping, rows: &[Row]) -> Result<Vec<RowDigest>> {
        self.digest_rows(mapping, rows).map_err(|failure| digest::cannot_compare(failure, mapping))
    }
}

impl Session {
    /// Visits a query's rows as they come, so that there may be any number.
    fn each_row(
        &self,
        sql: &str,
        parameters: &[Parameter],
        mut visit: impl FnMut(&tokio_postgres::Row) -> Result<()>,
    ) -> Attempt {
        let visited = self.attempt(async {
            let mut rows = pin!(self.client.query_typed_raw(sql, parameters.iter().cloned()).await?);
            while let Some(row) = rows.try_next().await? {
                self.heard.set(true);
                if let Err(error) = visit(&row) {
                    return Ok(Err(error));
                }
            }
            Ok(Ok(()))
        });
        Ok(visited??)
    }
}
