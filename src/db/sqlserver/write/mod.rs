//! SQL Server as a [`Target`]: its transactions, and the position that is stored in it.

mod provide;
mod references;
mod target_type;
mod writer;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use super::objects::ForeignKey;
use super::quote::literal;
use super::session::Session;
use super::values::types::MsType;
use super::{Address, DEFAULT_SCHEMA};
use crate::config::TableName;
use crate::db::rowwise::write::refusal::verdict;
use crate::db::rowwise::write::{self, Writer, batches, digest, load};
use crate::error::{Kind, Result};
use crate::event::avro::SchemaId;
use crate::source::Stamp;
use crate::target::{Batch, Contents, Row, RowDigest, Settings, StoredPosition, TableMapping, Target, Verdict};

type Table = write::table::Table<MsType>;
type Change = batches::Change<MsType>;

/// In the schema `dbo`. Its columns are a format.
pub(super) const POSITIONS: &str = "strandline_applied";
const POSITION_COLUMNS: &str = "
    connector nvarchar(255) COLLATE Latin1_General_BIN2 NOT NULL, history bit NOT NULL, format int NOT NULL,
    position nvarchar(max) NOT NULL, PRIMARY KEY (connector, history)";
/// All subscribers of a database share it, which also keeps them from creating a table twice.
const LOCK: &str = "'strandline apply'";

pub(crate) struct SqlServerTarget {
    session: Session,
    settings: Settings,
    transaction: Transaction,
}

/// What is known for as long as one transaction lasts.
#[derive(Default)]
struct Transaction {
    published: BTreeSet<TableName>,
    tables: HashMap<(SchemaId, SchemaId), Rc<Table>>,
    /// Those that were in force when it began, once they are needed.
    foreign_keys: Option<Vec<ForeignKey>>,
    /// Those that are dropped until the commit.
    suspended: Vec<ForeignKey>,
}

impl SqlServerTarget {
    pub(crate) fn open(address: &Address, timeout: Duration, settings: Settings) -> Result<Self> {
        if settings.as_replica {
            return Err(Kind::Config.error(
                "--as-replica: SQL Server has no switch for one session's triggers and foreign keys; \
                 remove it, and disable those on the tables",
            ));
        }
        let session = Session::open(address, timeout)?;
        session.run("SET LOCK_TIMEOUT -1")?;
        Ok(Self { session, settings, transaction: Transaction::default() })
    }

    fn has_positions(&self) -> Result<bool> {
        Ok(self.session.holds(&format!("OBJECT_ID('{DEFAULT_SCHEMA}.{POSITIONS}') IS NOT NULL"))?)
    }

    /// For a `FROM` clause.
    fn own_position(&self) -> String {
        let (connector, history) = (literal(&self.settings.connector), u8::from(self.settings.history));
        format!("{DEFAULT_SCHEMA}.{POSITIONS} WHERE connector = {connector} AND history = {history}")
    }

    fn position(&self) -> Result<Option<StoredPosition>> {
        let query = format!("SELECT format, position FROM {}", self.own_position());
        let Some((format, text)) = self.session.rows::<(i32, String)>(&query)?.pop() else { return Ok(None) };
        let position = serde_json::from_str(&text).map_err(|_| self.session.unexpected().about(POSITIONS))?;
        Ok(Some(StoredPosition { format, position }))
    }

    fn start(&mut self, published: &BTreeSet<TableName>) -> Result<()> {
        self.transaction = Transaction { published: published.clone(), ..Transaction::default() };
        Ok(self.session.end("ROLLBACK")?)
    }
}

impl Target for SqlServerTarget {
    fn begin(&mut self, published: &BTreeSet<TableName>) -> Result<Option<StoredPosition>> {
        self.start(published)?;
        self.session.run("BEGIN TRANSACTION")?;
        let lock = format!(
            "DECLARE @result int; EXEC @result = sp_getapplock {LOCK}, 'Exclusive', 'Transaction'; SELECT @result"
        );
        if self.session.value::<i32>(&lock)? < 0 {
            return Err(Kind::Conflict.error("another subscriber is writing to the target; the cycle is tried again"));
        }
        if !self.has_positions()? {
            let created = self.session.run(&format!("CREATE TABLE {DEFAULT_SCHEMA}.{POSITIONS} ({POSITION_COLUMNS})"));
            created.map_err(|failure| failure.error.about(POSITIONS))?;
        }
        self.position()
    }

    fn commit(&mut self, position: Option<&StoredPosition>) -> Result<Verdict> {
        let Transaction { suspended, .. } = std::mem::take(&mut self.transaction);
        if let Err(refusal) = verdict(references::restore(&self.session, &suspended))? {
            return Ok(Err(refusal));
        }
        if let Some(StoredPosition { format, position }) = position {
            let (connector, history) = (literal(&self.settings.connector), u8::from(self.settings.history));
            self.session.run(&format!(
                "DELETE FROM {}; INSERT INTO {DEFAULT_SCHEMA}.{POSITIONS} VALUES ({connector}, {history}, {format}, {})",
                self.own_position(),
                literal(&position.to_string())
            ))?;
        }
        self.session.run("COMMIT")?;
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

    /// An identity moves past a written value by itself. A sequence does not, and is known only by a default's text.
    fn move_sequences(&mut self, mapping: &TableMapping) -> Result<()> {
        let table = self.table(mapping)?;
        let has_sequence = format!(
            "EXISTS (SELECT 1 FROM sys.default_constraints WHERE parent_object_id = OBJECT_ID({})
                     AND UPPER(definition) LIKE '%NEXT VALUE FOR%')",
            literal(&table.sql)
        );
        if self.session.holds(&has_sequence)? {
            return Err(Kind::Config.error(format!(
                "{}: --sync-sequences cannot move the sequence in a column's default; \
                 remove the flag, and run ALTER SEQUENCE with RESTART before the target takes over",
                table.name
            )));
        }
        Ok(())
    }

    fn begin_reading(&mut self, published: &BTreeSet<TableName>) -> Result<Option<StoredPosition>> {
        self.start(published)?;
        let has_positions = self.has_positions()?;
        self.session.begin_snapshot()?;
        if has_positions { self.position() } else { Ok(None) }
    }

    fn is_being_written(&mut self) -> Result<bool> {
        Ok(self.session.holds(&format!("APPLOCK_TEST('public', {LOCK}, 'Shared', 'Session') = 0"))?)
    }

    fn digest_stored(&mut self, mapping: &TableMapping, visit: &mut dyn FnMut(RowDigest) -> Result<()>) -> Result<()> {
        digest::of_table(self, mapping, visit)
    }

    fn digest_published(&mut self, mapping: &TableMapping, rows: &[Row]) -> Result<Vec<RowDigest>> {
        digest::of_rows(self, mapping, rows)
    }
}
