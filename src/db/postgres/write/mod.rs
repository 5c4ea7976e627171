//! PostgreSQL as a target: its transactions and locks, and the [`Executor`] that writes by sets.
//!
//! A statement takes any number of rows, so the server checks foreign keys only after all of them,
//! and no privilege is needed to switch a check off.

mod batches;
mod cascade;
mod changed;
mod digest;
mod fit;
mod incoming;
mod key_generators;
mod keys;
mod load;
mod partner;
mod printing;
mod proof;
mod references;
mod relation;
mod row_by_row;
mod schema;
mod sequences;
mod session;
mod side_effects;
mod statements;
mod table;
mod triggers;

use std::rc::Rc;
use std::time::Duration;

use postgres_protocol::escape::escape_literal as literal;

use super::connect::Address;
use super::lookout::PostgresLookout;
use super::session::{MUST_LAST, Session, limit_silence};
use crate::config::TableName;
use crate::db::watch::{Watch, Watched};
use crate::db::write::{
    Executor, OwnTable, Purpose, SUBSCRIBERS_LOCK, SqlTarget, TableLoad, TargetSchema,
    TargetServer, TwoWayServer, VisitDigest, WantedTable, Write,
};
use crate::error::Result;
use crate::source::Stamp;
use crate::target::{EventRow, RowDigest, Settings, WriteResult};
use batches::Batches;
use relation::TargetAttribute;

use session::WriteSession;
use table::PgTable;

pub(crate) type PostgresTarget = SqlTarget<PostgresWriter>;

/// Text must mean the same whatever the role's or the server's settings are.
const SETTINGS: &str = "
    SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD';
    SET LOCAL IntervalStyle = 'postgres'; SET LOCAL extra_float_digits = 1;
    SET LOCAL bytea_output = 'hex'; SET LOCAL array_nulls = on;
    SET LOCAL xmloption = content; SET LOCAL jit = off";

/// A policy that hides rows becomes an error.
const BEGIN_READING: &str =
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL row_security = off";
const BEGIN_APPLYING: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL DEFERRED";
/// At the default cost of a page, the planner scans a whole table for each batch of its rows.
const FIND_BY_KEY: &str =
    "SELECT set_config('random_page_cost', current_setting('seq_page_cost'), true)";
/// The wait for a lock is below `deadlock_timeout`, so the application is never the victim.
const BEGIN_TWO_WAY: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE;
    SET LOCAL row_security = off;
    SELECT set_config('lock_timeout', least(500, greatest(1,
        extract(epoch FROM current_setting('deadlock_timeout')::interval) * 500))::int::text,
        true)";

pub(crate) struct PostgresWriter {
    /// Dropped before the session is.
    watched: Option<Watched<PostgresLookout>>,
    session: WriteSession,
    watch: Watch<PostgresLookout>,
    as_replica: bool,
    batches: Batches,
}

fn lock(name: &str) -> String {
    format!("SELECT pg_advisory_xact_lock(hashtext('{name}'))")
}

impl TargetServer for PostgresWriter {
    type Address = Address;
    type Type = TargetAttribute;
    const POSITIONS: OwnTable = OwnTable {
        name: "strandline.applied",
        columns: "connector text, history boolean, format int NOT NULL, position jsonb NOT NULL,
                  PRIMARY KEY (connector, history)",
    };

    fn open(address: &Address, timeout: Duration, settings: &Settings) -> Result<Self> {
        Ok(Self {
            watched: None,
            session: WriteSession::new(Session::open(address, timeout)?, settings.history),
            watch: Watch::new(PostgresLookout::new(address, timeout), timeout),
            as_replica: settings.as_replica,
            batches: Batches::default(),
        })
    }

    fn schema(&self) -> impl TargetSchema<Type = TargetAttribute> {
        &self.session
    }

    fn literal(text: &str) -> String {
        literal(text)
    }

    fn run(&self, statement: &str) -> WriteResult {
        let session = &self.session;
        session.attempt(session.client.batch_execute(statement))
    }

    fn holds(&self, condition: &str) -> Result<bool> {
        self.session.holds(condition, &[])
    }

    fn numbered_texts(&self, query: &str) -> Result<Vec<(i64, String)>> {
        let rows = "coalesce(json_agg(json_build_array(a, b)), '[]')::text";
        self.session
            .json(&format!("SELECT {rows} FROM ({query}) q (a, b)"), &[])
    }

    fn batches_table(&self) -> TableName {
        TableName::new("strandline", "batches")
    }

    fn has_own_table(&self, table: &OwnTable) -> Result<bool> {
        self.holds(&format!("to_regclass('{}') IS NOT NULL", table.name))
    }

    /// All who create take one lock, since `IF NOT EXISTS` does not see an uncommitted table.
    fn create_own_table(&self, OwnTable { name, columns }: &OwnTable) -> Result<()> {
        self.session.script(&lock(SUBSCRIBERS_LOCK))?;
        self.session.provide_schema("strandline")?;
        let mut create = format!("CREATE TABLE IF NOT EXISTS {name} ({columns})");
        if *name == Self::JOURNAL.name {
            // Compressing a journal costs more than all the rest of its delivery.
            create += &format!("; ALTER TABLE {name} ALTER chunk SET STORAGE EXTERNAL");
        }
        self.session.script(&create).map(drop)
    }

    fn read_position(&self, row: &str) -> Result<Option<(i32, String)>> {
        let query = format!("SELECT json_build_array(format, position::text)::text FROM {row}");
        self.session.json(&query, &[])
    }

    fn begin(&mut self, purpose: Purpose) -> Result<()> {
        self.batches = Batches::default();
        self.session.catalog.take();
        self.session.silenced.clear();
        self.session.never_silenced.clear();
        let session = &self.session;
        match purpose {
            Purpose::Read => _ = session.script(BEGIN_READING)?,
            Purpose::Apply => session.begin_writing(&format!("{BEGIN_APPLYING}; {FIND_BY_KEY}"))?,
            Purpose::TwoWay => {
                let variable = triggers::VARIABLE;
                session.begin_writing(&format!(
                    "{BEGIN_TWO_WAY}; {MUST_LAST}; {FIND_BY_KEY}; SET LOCAL {variable} = 'on'"
                ))?;
            }
        }
        session.script(&format!("{SETTINGS};{}", limit_silence(session.timeout)))?;
        // Known first, so that a long wait for a lock is not taken for a silent server.
        let backend = session.identify()?;
        let gives_way = purpose == Purpose::TwoWay;
        self.watched = None;
        self.watched = Some(session.watch_with(&self.watch, gives_way.then_some(backend)));
        if self.as_replica && purpose == Purpose::Apply {
            let flag = "--as-replica, which takes a superuser or \
                        SET ON PARAMETER session_replication_role";
            let set = session.script("SET LOCAL session_replication_role = replica");
            set.map_err(|error| error.about(flag))?;
        }
        Ok(())
    }

    fn lock(&mut self, name: &str) -> Result<()> {
        self.session.script(&lock(name)).map(drop)
    }

    fn is_locked(&self, name: &str) -> Result<bool> {
        self.holds(&format!(
            "EXISTS (SELECT FROM pg_locks JOIN pg_database d ON d.oid = database
                     WHERE locktype = 'advisory' AND objid = hashtext('{name}')::oid
                       AND datname = current_database())"
        ))
    }

    fn check_each_write(&mut self) -> Result<()> {
        self.batches.checks_each_write = true;
        self.session
            .script("SET CONSTRAINTS ALL IMMEDIATE")
            .map(drop)
    }

    fn finish_writing(&mut self) -> WriteResult {
        self.watched = None;
        // The catalog's prepared statement must end inside the transaction, as a pooler needs.
        self.session.catalog.take();
        let mut batches = std::mem::take(&mut self.batches);
        batches.side_effects.check(&self.session)
    }

    fn commit(&mut self) -> WriteResult {
        self.run("COMMIT")
    }

    fn move_sequences(&self, table: &WantedTable) -> Result<()> {
        sequences::move_past_values(&self.session, &table.name, table.mapping)
    }
}

impl Executor for PostgresWriter {
    fn bulk_insert(&mut self, write: &Write<TargetAttribute>, are_new: bool) -> WriteResult<bool> {
        self.batches.copy(&self.session, write, are_new)
    }

    fn write(&mut self, writes: &[Write<TargetAttribute>]) -> WriteResult {
        self.batches.write(&self.session, writes)
    }

    fn load(
        &mut self,
        loads: &[TableLoad<TargetAttribute>],
        prunes: bool,
        at: Stamp,
    ) -> Result<()> {
        load::StagedLoad::stage(&self.session, loads, prunes, at)?.run()
    }

    fn digest_stored(&self, table: &Rc<PgTable>, visit: VisitDigest) -> WriteResult {
        digest::of_stored(&self.session, table, visit)
    }

    fn digest_published(
        &self,
        table: &Rc<PgTable>,
        rows: &[EventRow],
    ) -> WriteResult<Vec<RowDigest>> {
        digest::of_published(&self.session, table, rows)
    }
}
