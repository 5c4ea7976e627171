//! The one writer to a SQL database, as a [`Target`] and as one side of two-way sync.
//!
//! ```text
//! SqlTarget ──▶ TargetServer   transactions, locks and our own tables
//!           ──▶ TargetSchema   the catalog, the types and the syntax of DDL
//!           ──▶ Executor       writes rows: by sets (`postgres::write`) or by rows (`rowwise::write`)
//! ```
//!
//! Invariant: rows and position commit together, and only if the stored position is still the one
//! that the transaction began with. A lock makes writers take turns, but in a cluster it may hold
//! on one node only.

pub(super) mod digest;
pub(super) mod partner;
pub(super) mod proof;
pub(super) mod schema;
pub(super) mod server;
pub(super) mod table;
pub(super) mod type_name;

use std::collections::BTreeSet;
use std::time::Duration;

use crate::config::TableName;
use crate::error::{Error, Kind, Result};
use crate::source::Stamp;
use crate::target::{
    Batch, Contents, RefusalKind, Row, RowDigest, Settings, StoredPosition, TableMapping, Target,
    Verdict, verdict,
};
use schema::Tables;
use server::{Executor, Matched, OwnTable, Purpose, VisitDigest};

/// All subscribers of a database share this lock, which also keeps them from creating a table
/// twice. Every release takes it by this name, so the name is a format.
pub(super) const SUBSCRIBERS_LOCK: &str = "strandline apply";

pub(crate) struct SqlTarget<D: Executor> {
    server: D,
    settings: Settings,
    tables: Tables<D>,
    purpose: Purpose,
    /// The format and the text of the stored position when the transaction began.
    began_at: Option<(i32, String)>,
}

impl<D: Executor> SqlTarget<D> {
    pub(crate) fn open(
        address: &D::Address,
        timeout: Duration,
        settings: Settings,
    ) -> Result<Self> {
        Ok(Self {
            server: D::open(address, timeout, &settings)?,
            tables: Tables::new(BTreeSet::new(), settings.history),
            settings,
            purpose: Purpose::Read,
            began_at: None,
        })
    }

    fn start(&mut self, purpose: Purpose, published: &BTreeSet<TableName>) -> Result<()> {
        self.tables = Tables::new(published.clone(), self.settings.history);
        self.purpose = purpose;
        self.server.begin(purpose)
    }

    fn provide_own(&self, table: &OwnTable) -> Result<()> {
        if !self.server.has_own_table(table)? {
            self.server
                .create_own_table(table)
                .map_err(|error| error.about(table.name))?;
        }
        Ok(())
    }

    /// A condition that finds our row among the positions.
    fn is_our_position(&self) -> String {
        let connector = D::literal(&self.settings.connector);
        format!(
            "connector = {connector} AND history = '{}'",
            u8::from(self.settings.history)
        )
    }

    fn read_position(&self) -> Result<Option<(i32, String)>> {
        self.server.read_position(&format!(
            "{} WHERE {}",
            D::POSITIONS.name,
            self.is_our_position()
        ))
    }

    /// Reads the position that the transaction begins with.
    fn first_position(&mut self) -> Result<Option<StoredPosition>> {
        self.began_at = self.read_position()?;
        let Some((format, text)) = &self.began_at else {
            return Ok(None);
        };
        let position = serde_json::from_str(text).map_err(|cause| {
            Kind::Fatal.error(format!("{} holds no position: {cause}", D::POSITIONS.name))
        })?;
        Ok(Some(StoredPosition {
            format: *format,
            position,
        }))
    }

    fn store_position(&self, StoredPosition { format, position }: &StoredPosition) -> Result<()> {
        let table = D::POSITIONS.name;
        let position = D::literal(&position.to_string());
        let statement = if self.began_at.is_some() {
            let is_ours = self.is_our_position();
            format!("UPDATE {table} SET format = {format}, position = {position} WHERE {is_ours}")
        } else {
            let connector = D::literal(&self.settings.connector);
            let history = u8::from(self.settings.history);
            format!("INSERT INTO {table} VALUES ({connector}, '{history}', {format}, {position})")
        };
        verdict(self.server.run(&statement))?.map_err(|refusal| match refusal.kind {
            RefusalKind::Collision => overtaken(),
            _ => refusal.into_error(table),
        })
    }

    /// The table with all the columns that the mapping needs.
    fn table(&mut self, mapping: &TableMapping) -> Result<Matched<D>> {
        self.tables.provided(&self.server, mapping)
    }
}

fn overtaken() -> Error {
    Kind::Conflict.error("another subscriber has moved the position, so it is read again")
}

impl<D: Executor> Target for SqlTarget<D> {
    fn begin(&mut self, published: &BTreeSet<TableName>) -> Result<Option<StoredPosition>> {
        self.start(Purpose::Apply, published)?;
        self.server.lock(SUBSCRIBERS_LOCK)?;
        self.provide_own(&D::POSITIONS)?;
        self.first_position()
    }

    fn commit(&mut self, position: Option<&StoredPosition>) -> Result<Verdict> {
        if let Err(refusal) = verdict(self.server.finish_writing())? {
            return Ok(Err(refusal));
        }
        if self.purpose != Purpose::Read && self.read_position()? != self.began_at {
            return Err(overtaken());
        }
        if let Some(position) = position {
            self.store_position(position)?;
        }
        verdict(self.server.commit())
    }

    fn provide(&mut self, mapping: &TableMapping, is_latest: bool) -> Result<()> {
        self.tables
            .define(&self.server, mapping, is_latest)
            .map(drop)
    }

    fn is_empty(&mut self, mapping: &TableMapping) -> Result<bool> {
        let table = self.table(mapping)?;
        Ok(!self.server.holds(&table.has_rows())?)
    }

    fn bulk_insert(&mut self, batch: &Batch, are_new: bool) -> Result<bool> {
        let table = self.table(batch.mapping)?;
        if table.unfit.is_some() {
            return Ok(false);
        }
        Ok(verdict(self.server.bulk_insert(&table, batch, are_new))?.unwrap_or(false))
    }

    fn write(&mut self, batches: &[Batch]) -> Result<Verdict> {
        let mut writes = Vec::new();
        for batch in batches {
            let table = self.table(batch.mapping)?;
            if let Some(refusal) = &table.unfit {
                return Ok(Err(refusal.clone()));
            }
            writes.push((table, batch));
        }
        verdict(self.server.write(&writes))
    }

    fn load(&mut self, tables: &[&dyn Contents], prunes: bool, at: Stamp) -> Result<()> {
        // All DDL comes first, since on some servers it ends a transaction that has written.
        let mut loads = Vec::new();
        for &contents in tables {
            let table = self.tables.for_load(&self.server, contents.mapping(), at)?;
            if let Some(refusal) = &table.unfit {
                return Err(refusal.clone().into_error(contents.about()));
            }
            loads.push((table, contents));
        }
        self.server.load(&loads, prunes, at)
    }

    fn move_sequences(&mut self, mapping: &TableMapping) -> Result<()> {
        let name = self.tables.name(&self.server, mapping)?;
        self.server.move_sequences(&name, mapping)
    }

    fn begin_reading(&mut self, published: &BTreeSet<TableName>) -> Result<Option<StoredPosition>> {
        // Asked first, since a snapshot cannot read a table that is younger than itself.
        let has_positions = self.server.has_own_table(&D::POSITIONS)?;
        self.start(Purpose::Read, published)?;
        if has_positions {
            self.first_position()
        } else {
            Ok(None)
        }
    }

    fn is_being_written(&mut self) -> Result<bool> {
        self.server.is_locked(SUBSCRIBERS_LOCK)
    }

    fn digest_stored(&mut self, mapping: &TableMapping, visit: VisitDigest) -> Result<()> {
        let Some(table) = self.tables.comparable(&self.server, mapping)? else {
            return Ok(());
        };
        digest::of_stored(&self.server, &table, mapping, visit)
    }

    fn digest_published(&mut self, mapping: &TableMapping, rows: &[Row]) -> Result<Vec<RowDigest>> {
        match self.tables.comparable(&self.server, mapping)? {
            Some(table) => digest::of_published(&self.server, &table, mapping, rows),
            None => Ok(rows
                .iter()
                .map(|row| digest::without_table(mapping, row))
                .collect()),
        }
    }
}
