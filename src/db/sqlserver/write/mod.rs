//! SQL Server as a target: its transactions, its locks, its savepoints and its identity columns.
//!
//! Invariant: an error that ends the transaction is never a refusal, after which writes would go
//! on.

mod orphans;
mod references;
mod schema;
mod target_type;

use std::time::Duration;

use super::Address;
use super::quote::{literal, qualified};
use super::session::Session;
use super::values::types::MsType;
use crate::config::TableName;
use crate::db::rowwise::write::{Checks, Referrer, RowServer, TableSteps, Work};
use crate::db::rowwise::{Connection, Visit};
use crate::db::write::{
    Filling, OwnTable, Purpose, SqlTarget, TargetSchema, TargetServer, TargetTable, WantedTable,
};
use crate::error::{Error, Kind, Result};
use crate::target::{Settings, WriteResult, verdict};
use references::ForeignKeys;

pub(crate) type SqlServerTarget = SqlTarget<SqlServerWriter>;

/// The table of positions, without its schema.
pub(super) const POSITIONS: &str = "strandline_applied";

pub(crate) struct SqlServerWriter {
    session: Session,
    timeout: Duration,
    foreign_keys: ForeignKeys,
    /// In this transaction, no check of references waits for the commit.
    checks_each_write: bool,
}

/// Runs statements that the server may refuse for the rows of `table`.
fn attempt(session: &Session, script: &str, table: &TableName) -> WriteResult {
    let Err(failure) = session.run(script) else {
        return Ok(());
    };
    let goes_on = || session.holds("@@TRANCOUNT > 0 AND XACT_STATE() = 1");
    if failure.is_the_servers() && goes_on().unwrap_or(false) {
        return Err(failure.into());
    }
    Err(failure.error.about(table).into())
}

impl TargetServer for SqlServerWriter {
    type Address = Address;
    type Type = MsType;
    const POSITIONS: OwnTable = OwnTable {
        name: "dbo.strandline_applied",
        columns: "connector nvarchar(255) COLLATE Latin1_General_BIN2 NOT NULL,
                  history bit NOT NULL, format int NOT NULL, position nvarchar(max) NOT NULL,
                  PRIMARY KEY (connector, history)",
    };

    fn open(address: &Address, timeout: Duration, settings: &Settings) -> Result<Self> {
        if settings.as_replica {
            return Err(Kind::Config.error(
                "--as-replica: SQL Server has no switch for one session's triggers and \
                 foreign keys; remove it, and disable those on the tables",
            ));
        }
        let session = Session::open(address, timeout)?;
        session.run("SET LOCK_TIMEOUT -1")?;
        Ok(Self {
            session,
            timeout,
            foreign_keys: ForeignKeys::default(),
            checks_each_write: false,
        })
    }

    fn schema(&self) -> impl TargetSchema<Type = MsType> {
        self
    }

    fn literal(text: &str) -> String {
        literal(text)
    }

    fn run(&self, statement: &str) -> WriteResult {
        Ok(self.session.run(statement).map_err(Error::from)?)
    }

    fn holds(&self, condition: &str) -> Result<bool> {
        Ok(self.session.holds(condition)?)
    }

    fn numbered_texts(&self, query: &str) -> Result<Vec<(i64, String)>> {
        Ok(self.session.rows(query)?)
    }

    fn batches_table(&self) -> TableName {
        TableName::new("dbo", "strandline_batches")
    }

    fn has_own_table(&self, table: &OwnTable) -> Result<bool> {
        self.holds(&format!("OBJECT_ID('{}') IS NOT NULL", table.name))
    }

    fn create_own_table(&self, OwnTable { name, columns }: &OwnTable) -> Result<()> {
        let create = format!("CREATE TABLE {name} ({columns})");
        Ok(self.session.run(&create)?)
    }

    fn read_position(&self, row: &str) -> Result<Option<(i32, String)>> {
        let query = format!("SELECT format, position FROM {row}");
        Ok(self.session.rows(&query)?.pop())
    }

    fn begin(&mut self, purpose: Purpose) -> Result<()> {
        self.foreign_keys = ForeignKeys::default();
        self.checks_each_write = false;
        self.session.end("ROLLBACK")?;
        match purpose {
            Purpose::Read => Ok(self.session.begin_snapshot()?),
            _ => Ok(self.session.run("BEGIN TRANSACTION")?),
        }
    }

    fn lock(&mut self, name: &str) -> Result<()> {
        let result: i32 = self.session.value(&format!(
            "DECLARE @result int;
             EXEC @result = sp_getapplock '{name}', 'Exclusive', 'Transaction'; SELECT @result"
        ))?;
        if result < 0 {
            let cause = "another subscriber is writing to the target; the cycle is tried again";
            return Err(Kind::Conflict.error(cause));
        }
        Ok(())
    }

    /// Asks in a session of its own. Babelfish crashes, with all its sessions, when one of them has
    /// found a lock taken five times.
    fn is_locked(&self, name: &str) -> Result<bool> {
        let is_taken = format!("APPLOCK_TEST('public', '{name}', 'Shared', 'Session') = 0");
        Ok(Session::open(&self.session.address, self.timeout)?.holds(&is_taken)?)
    }

    fn check_each_write(&mut self) -> Result<()> {
        self.checks_each_write = true;
        Ok(())
    }

    fn finish_writing(&mut self) -> WriteResult {
        self.foreign_keys.restore(&self.session, 0)
    }

    fn commit(&mut self) -> WriteResult {
        self.run("COMMIT")
    }

    /// An identity moves by itself. A sequence does not, and is known only by a default's text.
    fn move_sequences(&self, WantedTable { name: table, .. }: &WantedTable) -> Result<()> {
        let has_sequence = format!(
            "EXISTS (SELECT 1 FROM sys.default_constraints WHERE parent_object_id = OBJECT_ID({})
                     AND UPPER(definition) LIKE '%NEXT VALUE FOR%')",
            literal(&qualified(table))
        );
        if self.holds(&has_sequence)? {
            return Err(Kind::Config.error(format!(
                "{table}: --sync-sequences cannot move the sequence in a column's default; \
                 remove the flag, and run ALTER SEQUENCE with RESTART before the target takes over"
            )));
        }
        Ok(())
    }
}

impl RowServer for SqlServerWriter {
    fn select(&self, query: &str, visit: Visit<MsType>) -> WriteResult {
        Ok(self.session.each(query, visit).map_err(Error::from)?)
    }

    /// Only one table at a time may take its identity from us.
    fn run_on(&mut self, table: &TargetTable<MsType>, script: &str) -> WriteResult {
        let session = &self.session;
        if table.written().all(|it| it.filling != Filling::Identity) {
            return attempt(session, script, &table.name);
        }
        session.run(&format!("SET IDENTITY_INSERT {} ON", table.sql))?;
        let verdict = verdict(attempt(session, script, &table.name))?;
        session.run(&format!("SET IDENTITY_INSERT {} OFF", table.sql))?;
        Ok(verdict?)
    }

    fn all_or_nothing(&mut self, savepoint: &str, work: Work<Self>) -> WriteResult {
        let suspended = self.foreign_keys.suspended.len();
        self.run(&format!("SAVE TRANSACTION {savepoint}"))?;
        let verdict = verdict(work(self))?;
        if verdict.is_err() {
            self.run(&format!("ROLLBACK TRANSACTION {savepoint}"))?;
            self.foreign_keys.suspended.truncate(suspended);
        }
        Ok(verdict?)
    }

    fn referrers(&mut self, header: &TableName) -> Result<Vec<Referrer>> {
        self.foreign_keys.referrers(&self.session, header)
    }

    fn write_unchecked(&mut self, changes: &[TableSteps<MsType>], checks: Checks) -> WriteResult {
        let tables: Vec<_> = changes.iter().map(|it| &it.table.name).collect();
        // The server checks after each statement, so a single step gains nothing by waiting.
        let steps: usize = changes.iter().map(|change| change.steps.len()).sum();
        let suspended = self.foreign_keys.suspended.len();
        if checks == Checks::AtCommit || steps != 1 {
            self.foreign_keys.suspend(&self.session, &tables)?;
        }
        changes.iter().try_for_each(|it| it.carry_out(self))?;
        if checks == Checks::AtCommit && !self.checks_each_write {
            return Ok(());
        }
        self.foreign_keys.restore(&self.session, suspended)
    }

    fn load_unchecked(&mut self, tables: &[&TableName], work: Work<Self>) -> WriteResult {
        self.foreign_keys.suspend(&self.session, tables)?;
        work(self)
    }
}
