//! MySQL or MariaDB as a target: its transactions, its named locks, its savepoints and the switch
//! for its foreign keys.

mod partner;
mod references;
mod schema;
mod target_type;

use std::collections::HashMap;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::Address;
use super::lookout::MySqlLookout;
use super::quote::literal;
use super::session::Session;
use super::values::types::MyType;
use crate::config::TableName;
use crate::db::rowwise::Visit;
use crate::db::rowwise::write::batches::Checks;
use crate::db::rowwise::write::change::Change;
use crate::db::rowwise::write::{Referrer, RowServer};
use crate::db::watch::{Watch, Watched};
use crate::db::write::SqlTarget;
use crate::db::write::schema::TargetSchema;
use crate::db::write::server::{OwnTable, Purpose, TargetServer};
use crate::db::write::table::TargetTable;
use crate::error::{Kind, Result};
use crate::target::{Settings, TableMapping, WriteResult, verdict};
use references::{References, Suspects};
use schema::MySqlSchema;

pub(crate) type MySqlTarget = SqlTarget<MySqlWriter>;

/// Our own tables are in the database that the URL names.
pub(super) const POSITIONS: &str = "strandline_applied";
pub(super) const JOURNAL: &str = "strandline_journal";

/// How MariaDB and Percona's server refuse a named lock under Galera.
const NO_NAMED_LOCKS: [u32; 2] = [1235, 1105];
const LENIENT_MODE: &str = "'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'";

pub(crate) struct MySqlWriter {
    /// Dropped before the session is.
    transaction: Transaction,
    session: Session,
    watch: Watch<MySqlLookout>,
    settings: Settings,
    purpose: Purpose,
    /// The named lock that we hold, as SQL. It would outlast the transaction.
    lock: Option<String>,
}

/// What is known for as long as one transaction lasts.
#[derive(Default)]
struct Transaction {
    _kept_alive: Option<Watched<MySqlLookout>>,
    /// The tables for which two-way sync gives way.
    watched: HashMap<TableName, Watched<MySqlLookout>>,
    references: References,
    has_written: bool,
}

impl MySqlWriter {
    fn start_writing(&self) -> Result<()> {
        let checks = u8::from(!self.settings.as_replica);
        let seconds = self.seconds_of_patience();
        Ok(self.session.begin(&format!(
            "SET SESSION foreign_key_checks = {checks},
                 lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds};
             SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION READ WRITE"
        ))?)
    }

    /// How long one wait for a lock may last.
    fn seconds_of_patience(&self) -> u32 {
        if self.purpose == Purpose::TwoWay {
            1
        } else {
            3600
        }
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
    fn between<T>(
        &mut self,
        [before, after]: [&str; 2],
        work: impl FnOnce(&mut Self) -> WriteResult<T>,
    ) -> WriteResult<T> {
        self.run(before)?;
        let verdict = verdict(work(self))?;
        self.run(after)?;
        Ok(verdict?)
    }

    fn without_checks<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> WriteResult<T>,
    ) -> WriteResult<T> {
        self.between(
            ["SET foreign_key_checks = 0", "SET foreign_key_checks = 1"],
            work,
        )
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
            transaction: Transaction::default(),
            session,
            watch: Watch::new(MySqlLookout::new(address, timeout), timeout),
            settings: settings.clone(),
            purpose: Purpose::Read,
            lock: None,
        })
    }

    fn schema(&self) -> impl TargetSchema<Type = MyType> {
        MySqlSchema {
            session: &self.session,
            writer: self,
        }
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

    fn has_own_table(&self, table: &OwnTable) -> Result<bool> {
        let schema = self.session.address.login.database.clone();
        let name = TableName {
            schema,
            table: table.name.to_owned(),
        };
        Ok(schema::engine(&self.session, &name)?.is_some())
    }

    /// On another connection, since DDL commits.
    fn create_own_table(&self, OwnTable { name, columns }: &OwnTable) -> Result<()> {
        let create = format!("CREATE TABLE IF NOT EXISTS {name} ({columns}) ENGINE = InnoDB");
        Ok(self.session.open_another()?.run(&create)?)
    }

    fn read_position(&self, row: &str) -> Result<Option<(i32, String)>> {
        let locking = if self.purpose == Purpose::Read {
            ""
        } else {
            "FOR UPDATE"
        };
        let query = format!("SELECT format, position FROM {row} {locking}");
        Ok(self.session.rows(&query)?.pop())
    }

    fn begin(&mut self, purpose: Purpose) -> Result<()> {
        let watched = self.session.give_way_with(&self.watch, Vec::new());
        self.transaction = Transaction {
            _kept_alive: Some(watched),
            ..Transaction::default()
        };
        self.purpose = purpose;
        self.session.end("ROLLBACK")?;
        if purpose == Purpose::Read {
            return Ok(self
                .session
                .begin("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")?);
        }
        self.start_writing()
    }

    fn lock(&mut self, name: &str) -> Result<()> {
        let name = self.lock_name(name);
        let call = format!("GET_LOCK({name}, {})", self.seconds_of_patience().min(60));
        while self.ask_lock(&call)? == Some(false) {
            if self.purpose == Purpose::TwoWay {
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

    fn finish_writing(&mut self) -> WriteResult {
        let references = std::mem::take(&mut self.transaction).references;
        references.deferred.check(&self.session)
    }

    fn commit(&mut self) -> WriteResult {
        self.session
            .end("COMMIT")
            .map_err(|failure| failure.error)?;
        if let Some(name) = self.lock.take() {
            self.ask_lock(&format!("RELEASE_LOCK({name})"))?;
        }
        Ok(())
    }

    /// `AUTO_INCREMENT` moves past a written value by itself.
    fn move_sequences(&self, _: &TableName, _: &TableMapping) -> Result<()> {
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

    /// Whatever else the server then lets pass shows when the rows are read back.
    fn leniently(&mut self, work: impl FnOnce(&mut Self) -> WriteResult) -> WriteResult {
        let relax = format!("SET @strict_mode = @@sql_mode, sql_mode = {LENIENT_MODE}");
        self.between([&relax, "SET sql_mode = @strict_mode"], work)
    }

    fn all_or_nothing(
        &mut self,
        savepoint: &str,
        work: impl FnOnce(&mut Self) -> WriteResult,
    ) -> WriteResult {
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
        self.transaction.references.referrers(&self.session, header)
    }

    fn carry_out_unchecked(&mut self, changes: &[Change<MyType>], checks: Checks) -> WriteResult {
        if self.settings.as_replica {
            return changes.iter().try_for_each(|change| change.carry_out(self));
        }
        let mut suspects = Suspects::default();
        self.without_checks(|writer| {
            for change in changes {
                let references = &mut writer.transaction.references;
                references.note_leaving(&writer.session, change, &mut suspects)?;
                change.carry_out(writer)?;
                let references = &mut writer.transaction.references;
                references.note_written(&writer.session, change, &mut suspects)?;
            }
            Ok(())
        })?;
        if checks == Checks::AtCommit {
            self.transaction.references.deferred.extend(suspects);
            return Ok(());
        }
        suspects.check(&self.session)
    }

    fn load_unchecked(
        &mut self,
        tables: &[TableName],
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if self.settings.as_replica {
            return work(self);
        }
        for table in tables {
            self.transaction
                .references
                .suspect_all(&self.session, table)?;
        }
        let loaded = self.without_checks(|writer| Ok(work(writer)?));
        loaded.map_err(|error| error.into_error("the load"))
    }
}
