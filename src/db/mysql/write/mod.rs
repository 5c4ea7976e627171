//! MySQL or MariaDB as a target: transactions, named locks, and the switch for foreign keys.

mod chains;
mod dense_range;
mod key_generators;
mod partner;
mod references;
mod schema;
mod target_type;
mod triggers;

use std::collections::HashMap;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::Address;
use super::lookout::MySqlLookout;
use super::quote::literal;
use super::session::Session;
use super::sets;
use super::values::types::MyType;
use crate::config::TableName;
use crate::db::rowwise::write::{
    Checks, JointUpdate, Referrer, RowServer, TableSteps, Values, Work,
};
use crate::db::rowwise::{Connection, Visit};
use crate::db::watch::{Watch, Watched};
use crate::db::write::{
    OwnTable, Purpose, SqlTarget, TargetSchema, TargetServer, TargetTable, WantedTable,
};
use crate::error::{Error, Kind, Result};
use crate::target::{Refusal, RefusalKind, Settings, WriteResult, verdict};
use chains::Chains;
use references::{PossibleOrphans, References};
use schema::MySqlSchema;

pub(crate) type MySqlTarget = SqlTarget<MySqlWriter>;

/// Our own tables are in the database that the URL names.
pub(super) const POSITIONS: &str = "strandline_applied";
pub(super) const JOURNAL: &str = "strandline_journal";

/// How MariaDB and Percona's server refuse a named lock under Galera.
const NO_NAMED_LOCKS: [u32; 2] = [1235, 1105];
const LENIENT_MODE: &str = "'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'";
const WITHOUT_CHECKS: [&str; 2] = ["SET foreign_key_checks = 0", "SET foreign_key_checks = 1"];
const BEGIN_READING: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";

pub(crate) struct MySqlWriter {
    /// Dropped before the session is.
    transaction: TransactionState,
    session: Session,
    watch: Watch<MySqlLookout>,
    settings: Settings,
    purpose: Purpose,
    /// The named lock that we hold, as SQL. It would outlast the transaction.
    lock: Option<String>,
    /// In this transaction, no check of references waits for the commit.
    checks_each_write: bool,
}

/// What is known for as long as one transaction lasts.
#[derive(Default)]
struct TransactionState {
    kept_alive: Option<Watched<MySqlLookout>>,
    /// The tables for which two-way sync gives way.
    watched: HashMap<TableName, Watched<MySqlLookout>>,
    references: References,
    has_written: bool,
}

impl MySqlWriter {
    fn start_writing(&self) -> Result<()> {
        let checks = u8::from(!self.settings.as_replica);
        let is_two_way = self.purpose == Purpose::TwoWay;
        let seconds = if is_two_way { 1 } else { 3600 };
        if is_two_way {
            self.session
                .run(&format!("SET @{} = 1", triggers::VARIABLE))?;
        }
        Ok(self.session.begin(&format!(
            "SET SESSION foreign_key_checks = {checks},
                 lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds};
             SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION READ WRITE"
        ))?)
    }

    /// Named locks belong to the server, so ours also name the database.
    fn lock_name(&self, name: &str) -> String {
        let database = xxh3_64(self.session.address.login.database.as_bytes());
        format!("'{name} {database:016x}'")
    }

    /// Whether a function of named locks gives 1. `None` if the server has no such locks.
    fn ask_lock(&self, call: &str) -> Result<Option<bool>> {
        match self.session.row::<Option<u8>>(&format!("SELECT {call}")) {
            Err(failure) if NO_NAMED_LOCKS.contains(&failure.number()) => Ok(None),
            answer => Ok(Some(answer? == Some(1))),
        }
    }

    /// Does the work between two statements. The second also runs after a refusal.
    fn between(&mut self, [before, after]: [&str; 2], work: Work<Self>) -> WriteResult {
        self.run(before)?;
        let verdict = verdict(work(self))?;
        self.run(after)?;
        Ok(verdict?)
    }
}

impl TargetServer for MySqlWriter {
    type Address = Address;
    type Type = MyType;
    const POSITIONS: OwnTable = OwnTable {
        name: POSITIONS,
        columns: "connector VARBINARY(255), history BOOLEAN, format INT NOT NULL,
                  position LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
                  PRIMARY KEY (connector, history)",
    };

    fn open(address: &Address, timeout: Duration, settings: &Settings) -> Result<Self> {
        let session = Session::open(address, timeout)?;
        session.run("SET SESSION lock_wait_timeout = 3600")?;
        Ok(Self {
            transaction: TransactionState::default(),
            session,
            watch: Watch::new(MySqlLookout::new(address, timeout), timeout),
            settings: settings.clone(),
            purpose: Purpose::Read,
            lock: None,
            checks_each_write: false,
        })
    }

    fn schema(&self) -> impl TargetSchema<Type = MyType> {
        MySqlSchema { writer: self }
    }

    fn literal(text: &str) -> String {
        literal(text)
    }

    fn run(&self, statement: &str) -> WriteResult {
        Ok(self.session.run(statement)?)
    }

    fn holds(&self, condition: &str) -> Result<bool> {
        Ok(self.session.row::<u8>(&format!("SELECT {condition}"))? == 1)
    }

    fn numbered_texts(&self, query: &str) -> Result<Vec<(i64, String)>> {
        Ok(self.session.rows(query)?)
    }

    fn batches_table(&self) -> TableName {
        TableName::new(&self.session.address.login.database, "strandline_batches")
    }

    fn has_own_table(&self, table: &OwnTable) -> Result<bool> {
        let database = &self.session.address.login.database;
        Ok(schema::engine(&self.session, database, table.name)?.is_some())
    }

    /// On another connection, since DDL commits.
    fn create_own_table(&self, OwnTable { name, columns }: &OwnTable) -> Result<()> {
        let create = format!("CREATE TABLE IF NOT EXISTS {name} ({columns}) ENGINE = InnoDB");
        Ok(self.session.open_another()?.run(&create)?)
    }

    fn read_position(&self, row: &str) -> Result<Option<(i32, String)>> {
        let writes = self.purpose != Purpose::Read;
        let locking = if writes { "FOR UPDATE" } else { "" };
        let query = format!("SELECT format, position FROM {row} {locking}");
        Ok(self.session.rows(&query)?.pop())
    }

    fn begin(&mut self, purpose: Purpose) -> Result<()> {
        let watched = self.session.give_way_with(&self.watch, Vec::new());
        self.transaction = TransactionState::default();
        self.transaction.kept_alive = Some(watched);
        self.purpose = purpose;
        self.checks_each_write = false;
        self.session.end("ROLLBACK")?;
        if purpose == Purpose::Read {
            return Ok(self.session.begin(BEGIN_READING)?);
        }
        self.start_writing()
    }

    fn lock(&mut self, name: &str) -> Result<()> {
        let name = self.lock_name(name);
        let is_two_way = self.purpose == Purpose::TwoWay;
        let call = format!("GET_LOCK({name}, {})", if is_two_way { 1 } else { 60 });
        while self.ask_lock(&call)? == Some(false) {
            if is_two_way {
                let cause = "another session holds a lock, and we give way until it is done";
                return Err(Kind::Conflict.error(cause));
            }
        }
        self.lock = Some(name);
        Ok(())
    }

    fn is_locked(&self, name: &str) -> Result<bool> {
        let call = format!("IS_USED_LOCK({}) IS NOT NULL", self.lock_name(name));
        Ok(self.ask_lock(&call)? == Some(true))
    }

    fn check_each_write(&mut self) -> Result<()> {
        self.checks_each_write = true;
        Ok(())
    }

    fn finish_writing(&mut self) -> WriteResult {
        let references = std::mem::take(&mut self.transaction).references;
        references.deferred.check(&self.session)
    }

    fn commit(&mut self) -> WriteResult {
        self.session.end("COMMIT").map_err(Error::from)?;
        if let Some(name) = self.lock.take() {
            self.ask_lock(&format!("RELEASE_LOCK({name})"))?;
        }
        Ok(())
    }

    /// `AUTO_INCREMENT` moves past a written value by itself.
    fn move_sequences(&self, _: &WantedTable) -> Result<()> {
        Ok(())
    }
}

impl RowServer for MySqlWriter {
    fn select(&self, query: &str, visit: Visit<MyType>) -> WriteResult {
        Ok(self.session.each_values(query, visit)?)
    }

    fn run_on(&mut self, _: &TargetTable<MyType>, script: &str) -> WriteResult {
        self.transaction.has_written = true;
        self.run(script)
    }

    fn dense_range(&self, table: &TargetTable<MyType>, rows: &[&Values]) -> Result<Option<String>> {
        dense_range::find(&self.session, table, rows)
    }

    fn joint_update(&self, update: &JointUpdate<MyType>) -> Option<String> {
        sets::update(update, self.session.is_mariadb)
    }

    /// Whatever else the server then lets pass shows when the rows are read back.
    fn leniently(&mut self, work: Work<Self>) -> WriteResult {
        let relax = format!("SET @strict_mode = @@sql_mode, sql_mode = {LENIENT_MODE}");
        self.between([&relax, "SET sql_mode = @strict_mode"], work)
    }

    fn all_or_nothing(&mut self, savepoint: &str, work: Work<Self>) -> WriteResult {
        self.run(&format!("SAVEPOINT {savepoint}"))?;
        let verdict = verdict(work(self))?;
        if verdict.is_err() {
            self.run(&format!("ROLLBACK TO {savepoint}"))?;
        }
        Ok(verdict?)
    }

    fn referrers(&mut self, header: &TableName) -> Result<Vec<Referrer>> {
        if self.settings.as_replica {
            return Ok(Vec::new());
        }
        let (references, session) = (&mut self.transaction.references, &self.session);
        let mut referrers = references.referrers(session, header)?;
        referrers.extend(
            Chains {
                references,
                session,
            }
            .referrers(header)?,
        );
        Ok(referrers)
    }

    fn write_unchecked(&mut self, changes: &[TableSteps<MyType>], checks: Checks) -> WriteResult {
        if self.settings.as_replica {
            return changes.iter().try_for_each(|change| change.carry_out(self));
        }
        let keys = self.transaction.references.keys(&self.session)?.to_vec();
        let mut suspects = PossibleOrphans::default();
        self.between(WITHOUT_CHECKS, &mut |writer| {
            for change in changes {
                suspects.note_leaving(&writer.session, &keys, change)?;
                change.carry_out(writer)?;
                suspects.note_written(&writer.session, &keys, change)?;
            }
            Ok(())
        })?;
        // The server has refused these deletes for a detail, and we have found none.
        let only_deletes = changes.iter().all(|it| it.written().next().is_none());
        if checks == Checks::AfterTheLast && only_deletes && suspects.is_empty() {
            let cause = "a table that the user may not see refers to it";
            return Err(Refusal::because(cause)
                .of_kind(RefusalKind::Reference)
                .into());
        }
        if checks == Checks::AtCommit && !self.checks_each_write {
            return self.transaction.references.defer(&self.session, suspects);
        }
        suspects.check(&self.session)
    }

    fn load_unchecked(&mut self, tables: &[&TableName], work: Work<Self>) -> WriteResult {
        if self.settings.as_replica {
            return work(self);
        }
        let references = &mut self.transaction.references;
        references.suspect_all(&self.session, tables)?;
        self.between(WITHOUT_CHECKS, work)
    }
}
