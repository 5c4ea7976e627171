//! MySQL or MariaDB as a [`Target`]: its transactions, and the position that is stored in it.
//!
//! Invariant: a transaction commits only if the position is still the one that it began with. A named lock makes
//! subscribers take turns, but in a cluster it holds on one node only, or is refused.

mod partner;
mod provide;
mod references;
mod target_type;
mod writer;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::Address;
use super::lookout::MySqlLookout;
use super::quote::literal;
use super::session::Session;
use super::values::types::MyType;
use crate::config::TableName;
use crate::db::rowwise::write::refusal::verdict;
use crate::db::rowwise::write::{self, batches, digest, load};
use crate::db::watch::{Watch, Watched};
use crate::error::{Kind, Result};
use crate::event::avro::SchemaId;
use crate::source::Stamp;
use crate::target::{Batch, Contents, Row, RowDigest, Settings, StoredPosition, TableMapping, Target, Verdict};
use references::References;

pub(super) use partner::JOURNAL;

type Table = write::table::Table<MyType>;
type Change = batches::Change<MyType>;

/// In the database that the URL names. Its columns are a format.
pub(super) const POSITIONS: &str = "strandline_applied";
const POSITION_COLUMNS: &str = "
    connector VARBINARY(255), history BOOLEAN, format INT NOT NULL, position LONGTEXT CHARACTER SET utf8mb4 NOT NULL,
    PRIMARY KEY (connector, history)";

/// How MariaDB and Percona's server refuse a named lock under Galera.
const NO_NAMED_LOCKS: [u16; 2] = [1235, 1105];
const DUPLICATE: u16 = 1062;

pub(crate) struct MySqlTarget {
    /// Dropped before the session is.
    transaction: Transaction,
    session: Session,
    watch: Watch<MySqlLookout>,
    settings: Settings,
    /// All subscribers of a database share one lock, which also keeps them from creating a table twice.
    lock: String,
}

/// What is known for as long as one transaction lasts.
#[derive(Default)]
struct Transaction {
    /// Keeps it alive.
    _watched: Option<Watched<MySqlLookout>>,
    /// The tables for which an exchange gives way.
    locked: HashMap<TableName, Watched<MySqlLookout>>,
    published: BTreeSet<TableName>,
    tables: HashMap<(SchemaId, SchemaId), Rc<Table>>,
    references: References,
    has_written: bool,
    /// The stored position at its start.
    began_at: Option<(i32, String)>,
}

impl MySqlTarget {
    pub(crate) fn open(address: &Address, timeout: Duration, settings: Settings) -> Result<Self> {
        let session = Session::open(address, timeout)?;
        session.run("SET SESSION lock_wait_timeout = 3600, innodb_lock_wait_timeout = 3600")?;
        let lock = format!("'strandline apply {:016x}'", xxh3_64(address.login.database.as_bytes()));
        let watch = Watch::new(MySqlLookout::new(address, timeout), timeout);
        Ok(Self { session, watch, settings, lock, transaction: Transaction::default() })
    }

    fn start(&mut self, published: &BTreeSet<TableName>) {
        let watched = self.session.give_way_with(&self.watch, Vec::new());
        self.transaction =
            Transaction { _watched: Some(watched), published: published.clone(), ..Transaction::default() };
    }

    fn start_writing(&self) -> Result<()> {
        let checks = u8::from(!self.settings.as_replica);
        Ok(self.session.begin(&format!(
            "SET foreign_key_checks = {checks}; SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION READ WRITE"
        ))?)
    }

    fn identity(&self) -> String {
        format!("{}, {}", literal(&self.settings.connector), self.settings.history)
    }

    /// Its format and its text. `locking` ends the query.
    fn stored_position(&self, locking: &str) -> Result<Option<(i32, String)>> {
        let row = format!("(connector, history) = ({})", self.identity());
        Ok(self.session.rows(&format!("SELECT format, position FROM {POSITIONS} WHERE {row} {locking}"))?.pop())
    }

    fn parse_position(&self, stored: Option<&(i32, String)>) -> Result<Option<StoredPosition>> {
        let Some((format, text)) = stored else { return Ok(None) };
        let position = serde_json::from_str(text).map_err(|_| self.session.unexpected().about(POSITIONS))?;
        Ok(Some(StoredPosition { format: *format, position }))
    }

    /// Whether a function of named locks gives 1. `None` if the server has no such locks.
    fn ask_lock(&self, call: &str) -> Result<Option<bool>> {
        match self.session.row::<Option<u8>>(&format!("SELECT {call}")) {
            Err(failure) if NO_NAMED_LOCKS.contains(&failure.code()) => Ok(None),
            answer => Ok(Some(answer? == Some(1))),
        }
    }

    fn store_position(&self, began_at: Option<(i32, String)>, position: Option<&StoredPosition>) -> Result<()> {
        let overtaken = || Kind::Conflict.error("another subscriber has moved the position, so it is read again");
        if self.stored_position("FOR UPDATE")? != began_at {
            return Err(overtaken());
        }
        let Some(StoredPosition { format, position }) = position else { return Ok(()) };
        let identity = self.identity();
        let position = literal(&position.to_string());
        let statement = match began_at {
            Some(_) => {
                format!("UPDATE {POSITIONS} SET position = {position} WHERE (connector, history) = ({identity})")
            }
            None => format!("INSERT INTO {POSITIONS} VALUES ({identity}, {format}, {position})"),
        };
        self.session
            .run(&statement)
            .map_err(|failure| if failure.code() == DUPLICATE { overtaken() } else { failure.error })
    }
}

impl Target for MySqlTarget {
    fn begin(&mut self, published: &BTreeSet<TableName>) -> Result<Option<StoredPosition>> {
        self.start(published);
        while self.ask_lock(&format!("GET_LOCK({}, 60)", self.lock))? == Some(false) {}
        if !self.has_table(POSITIONS)? {
            let created = self.session.run(&format!("CREATE TABLE {POSITIONS} ({POSITION_COLUMNS}) ENGINE = InnoDB"));
            created.map_err(|failure| failure.error.about(POSITIONS))?;
        }
        self.start_writing()?;
        self.transaction.began_at = self.stored_position("FOR UPDATE")?;
        self.parse_position(self.transaction.began_at.as_ref())
    }

    fn commit(&mut self, position: Option<&StoredPosition>) -> Result<Verdict> {
        let Transaction { references, began_at, has_written, .. } = std::mem::take(&mut self.transaction);
        if let Err(refusal) = verdict(references.deferred.check(&self.session))? {
            return Ok(Err(refusal));
        }
        if has_written || position.is_some() {
            self.store_position(began_at, position)?;
        }
        self.session.end("COMMIT")?;
        self.ask_lock(&format!("RELEASE_LOCK({})", self.lock))?;
        Ok(Ok(()))
    }

    fn provide(&mut self, mapping: &TableMapping, is_latest: bool) -> Result<()> {
        self.provide_table(mapping, is_latest).map(drop)
    }

    fn is_empty(&mut self, mapping: &TableMapping) -> Result<bool> {
        batches::is_empty(self, mapping)
    }

    fn bulk_insert(&mut self, batch: &Batch, are_new: bool) -> Result<bool> {
        batches::bulk_insert(self, batch, are_new)
    }

    fn write(&mut self, batches: &[Batch]) -> Result<Verdict> {
        verdict(batches::write(self, batches, false))
    }

    fn load(&mut self, tables: &[&dyn Contents], prunes: bool, at: Stamp) -> Result<()> {
        load::load(self, tables, prunes, at)
    }

    /// `AUTO_INCREMENT` moves past a written value by itself.
    fn move_sequences(&mut self, _: &TableMapping) -> Result<()> {
        Ok(())
    }

    fn begin_reading(&mut self, published: &BTreeSet<TableName>) -> Result<Option<StoredPosition>> {
        self.start(published);
        self.session.end("ROLLBACK")?;
        let has_positions = self.has_table(POSITIONS)?;
        self.session.begin("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")?;
        if has_positions { self.parse_position(self.stored_position("")?.as_ref()) } else { Ok(None) }
    }

    fn is_being_written(&mut self) -> Result<bool> {
        Ok(self.ask_lock(&format!("IS_USED_LOCK({}) IS NOT NULL", self.lock))? == Some(true))
    }

    fn digest_stored(&mut self, mapping: &TableMapping, visit: &mut dyn FnMut(RowDigest) -> Result<()>) -> Result<()> {
        digest::of_table(self, mapping, visit)
    }

    fn digest_published(&mut self, mapping: &TableMapping, rows: &[Row]) -> Result<Vec<RowDigest>> {
        digest::of_rows(self, mapping, rows)
    }
}
