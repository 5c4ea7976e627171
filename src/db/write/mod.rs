//! The one writer to a SQL database, as a [`Target`] and as one side of two-way sync.
//!
//! ```text
//! SqlTarget ──▶ TargetServer   transactions, locks and our own tables
//!           ──▶ TargetSchema   the catalog, the types and the syntax of DDL
//!           ──▶ Executor       rows, by sets (`postgres::write`) or one by one (`rowwise::write`)
//! ```
//!
//! Invariant: rows and position commit together, and only if the stored position is still the one
//! that the transaction began with. In a cluster, the writers' lock may hold on one node only.

mod batch_log;
mod names;
mod partner;
mod proof;
mod row_hasher;
mod schema;
mod server;
mod table;
mod type_name;

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_128;

use crate::config::TableName;
use crate::error::{Error, Kind, Result};
use crate::event::avro::SchemaId;
use crate::source::Stamp;
use crate::target::{
    Batch, BatchLog, CHANGES_SUFFIX, Contents, EventRow, LoadVerdict, Placement, RefusalKind,
    RowDigest, Settings, StoredPosition, TableMapping, Target, Verdict, WriteError, verdict,
};
use batch_log::SqlBatchLog;
pub(super) use {
    names::*, partner::*, proof::*, row_hasher::*, schema::*, server::*, table::*, type_name::*,
};

/// All subscribers of a database share this lock, which also keeps them from creating a table
/// twice. Every release takes it by this name, so the name is a format.
pub(super) const SUBSCRIBERS_LOCK: &str = "strandline apply";

pub(crate) struct SqlTarget<D: Executor> {
    server: D,
    /// The connector's name, and the same as SQL.
    name: String,
    connector: String,
    history: bool,
    purpose: Purpose,
    published: TableNames,
    /// No table is kept beyond its transaction, or a new trigger or type would escape its proof.
    tables: HashMap<(SchemaId, SchemaId), Matched<D>>,
    exchange: ExchangeState,
    /// The format and the text of the stored position when the transaction began.
    began_at: Option<(i32, String)>,
}

impl<D: Executor> SqlTarget<D> {
    pub(crate) fn open(address: &D::Address, limit: Duration, settings: Settings) -> Result<Self> {
        Ok(Self {
            server: D::open(address, limit, &settings)?,
            connector: D::literal(&settings.connector),
            name: settings.connector,
            history: settings.history,
            purpose: Purpose::Read,
            published: TableNames::new(),
            tables: HashMap::new(),
            exchange: ExchangeState::default(),
            began_at: None,
        })
    }

    fn start(&mut self, purpose: Purpose, published: &TableNames) -> Result<()> {
        self.purpose = purpose;
        self.published = published.clone();
        self.tables.clear();
        self.exchange = ExchangeState::default();
        self.server.begin(purpose)
    }

    fn provide_own(&self, table: &OwnTable) -> Result<()> {
        if self.server.has_own_table(table)? {
            return Ok(());
        }
        let created = self.server.create_own_table(table);
        created.map_err(|error| error.about(table.name))
    }

    /// The `WHERE` clause that finds our row among the positions.
    fn our_position(&self) -> String {
        let (connector, history) = (&self.connector, u8::from(self.history));
        format!("WHERE connector = {connector} AND history = '{history}'")
    }

    fn read_position(&self) -> Result<Option<(i32, String)>> {
        let row = format!("{} {}", D::POSITIONS.name, self.our_position());
        self.server.read_position(&row)
    }

    /// Reads the position that the transaction begins with.
    fn first_position(&mut self) -> Result<Option<StoredPosition>> {
        self.began_at = self.read_position()?;
        let Some((format, ref text)) = self.began_at else {
            return Ok(None);
        };
        let position = serde_json::from_str(text).map_err(|cause| {
            Kind::Fatal.error(format!("{} holds no position: {cause}", D::POSITIONS.name))
        })?;
        Ok(Some(StoredPosition { format, position }))
    }

    fn store_position(&self, StoredPosition { format, position }: &StoredPosition) -> Result<()> {
        let table = D::POSITIONS.name;
        let position = D::literal(&position.to_string());
        let statement = if self.began_at.is_some() {
            let ours = self.our_position();
            format!("UPDATE {table} SET format = {format}, position = {position} {ours}")
        } else {
            let (connector, history) = (&self.connector, u8::from(self.history));
            format!("INSERT INTO {table} VALUES ({connector}, '{history}', {format}, {position})")
        };
        verdict(self.server.run(&statement))?.map_err(|refusal| match refusal.kind {
            RefusalKind::Collision => overtaken(),
            _ => refusal.into_error(table),
        })
    }

    fn wanted<'a>(&self, mapping: &'a TableMapping) -> Result<WantedTable<'a>> {
        let schema = self.server.schema().place(mapping, &self.published)?;
        let schema = fitted_name::<D::Type>(&schema);
        let table = table_name::<D::Type>(&mapping.table.table, self.history);
        Ok(WantedTable {
            name: TableName { schema, table },
            mapping,
            history: self.history,
        })
    }

    /// Runs the DDL that the mapping needs, and gives the table as it then is.
    fn define(&mut self, mapping: &TableMapping, is_latest: bool) -> Result<StoredTable<D::Type>> {
        let wanted = self.wanted(mapping)?;
        let forget = |altered: &TableName| self.tables.retain(|_, it| it.name != *altered);
        let defined = wanted.define(&self.server.schema(), &self.published, is_latest, forget);
        defined.map_err(|error| error.about(&mapping.table))
    }

    /// Defines the table by its latest mapping. Gives it apart from the columns that it must lose.
    fn without_surplus(
        &mut self,
        mapping: &TableMapping,
    ) -> Result<(TargetTable<D::Type>, Vec<String>)> {
        let mut table = TargetTable::new(self.define(mapping, true)?, mapping, self.history)?;
        let (positions, ours) = (D::POSITIONS.name, &self.connector);
        let others = format!(
            "SELECT 1 FROM {positions} WHERE connector <> {ours} AND history = '0'
             AND connector NOT LIKE '%{CHANGES_SUFFIX}'"
        );
        let is_shared = || self.server.holds(&format!("EXISTS ({others})"));
        let surplus = take_surplus(&self.server.schema(), &mut table, is_shared)?;
        Ok((table, surplus))
    }

    fn keep(&mut self, stored: StoredTable<D::Type>, mapping: &TableMapping) -> Result<()> {
        let mut table = TargetTable::new(stored, mapping, self.history)?;
        self.server.schema().complete(&mut table, &self.published)?;
        self.tables.insert(mapping.ids, Rc::new(table));
        Ok(())
    }

    /// The table, ready to be written.
    fn table(&mut self, mapping: &TableMapping) -> Result<Matched<D>> {
        if !self.tables.contains_key(&mapping.ids) {
            let stored = self.define(mapping, true)?;
            self.keep(stored, mapping)?;
        }
        Ok(self.tables[&mapping.ids].clone())
    }

    /// The table as it is. `None` if there is none with the columns that tell rows apart.
    fn comparable(&mut self, mapping: &TableMapping) -> Result<Option<Matched<D>>> {
        if !self.tables.contains_key(&mapping.ids) {
            let found = self
                .wanted(mapping)?
                .find(&self.server.schema(), &self.published);
            let kept = found.and_then(|it| it.map_or(Ok(()), |it| self.keep(it, mapping)));
            kept.map_err(|error| error.about(&mapping.table))?;
        }
        let table = self.tables.get(&mapping.ids).cloned();
        Ok(table.filter(|table| table.identifies_rows()))
    }
}

fn cannot_compare(error: WriteError, table: &TableName) -> Error {
    match error {
        WriteError::Failed(error) => error.about(table),
        WriteError::Refused(refusal) => Kind::Fatal.error(format!(
            "{table}: a column of the target cannot hold what was published: {}; \
             give it the source's type",
            refusal.cause
        )),
    }
}

fn overtaken() -> Error {
    Kind::Conflict.error("another subscriber has moved the position, so it is read again")
}

impl<D: Executor> Target for SqlTarget<D> {
    fn begin(&mut self, published: &TableNames) -> Result<Option<StoredPosition>> {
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

    fn provide(&mut self, mapping: &TableMapping, is_latest: bool) -> Result<bool> {
        if !is_latest {
            return self.define(mapping, false).map(|_| false);
        }
        let (table, surplus) = self.without_surplus(mapping)?;
        if let Some(note) = table.unfilled_note() {
            tracing::warn!("{note}");
        }
        Ok(!surplus.is_empty())
    }

    fn drop_surplus(&mut self, mapping: &TableMapping) -> Result<()> {
        let (table, surplus) = self.without_surplus(mapping)?;
        drop_surplus(&self.server.schema(), &table.name, &surplus)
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
        Ok(verdict(self.server.bulk_insert(&(table, batch), are_new))?.unwrap_or(false))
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

    fn load(&mut self, tables: &[&dyn Contents], prunes: bool, at: Stamp) -> Result<LoadVerdict> {
        // All DDL comes first, since on some servers it ends a transaction that has written.
        let mut loads = Vec::new();
        let mut has_new_key = false;
        for &contents in tables {
            let mut table = self.table(contents.mapping())?;
            // Only a load brings back the rows that a new key cannot tell apart.
            if self.server.schema().follow_key(&table, at)? {
                has_new_key = true;
                self.tables.retain(|_, known| known.name != table.name);
                table = self.table(contents.mapping())?;
            }
            if let Some(refusal) = &table.unfit {
                return Err(refusal.clone().into_error(contents.about()));
            }
            loads.push((table, contents));
        }
        match self.server.load(&loads, prunes, at) {
            // A fault that is no row's comes back when the rows are written. A new key would not.
            Err(error) if error.kind == Kind::Fatal && !has_new_key => Ok(Err(error)),
            loaded => loaded.map(Ok),
        }
    }

    fn move_sequences(&mut self, mapping: &TableMapping) -> Result<()> {
        let mut wanted = self.wanted(mapping)?;
        wanted.find(&self.server.schema(), &self.published)?;
        self.server.move_sequences(&wanted)
    }

    fn placement(&mut self, mapping: &TableMapping) -> Result<Placement> {
        let table = self.table(mapping)?;
        let columns = table.columns_of(&Vec::from_iter(0..mapping.row.fields.len()))?;
        Ok(Placement {
            table: table.name.clone(),
            columns: columns.iter().map(|column| column.place).collect(),
        })
    }

    fn batches_table(&self) -> TableName {
        self.server.batches_table()
    }

    fn batch_log(
        &mut self,
        table: &TableMapping,
        connector: &str,
    ) -> Result<Box<dyn BatchLog + '_>> {
        Ok(Box::new(SqlBatchLog {
            table: self.table(table)?.sql.clone(),
            connector: D::literal(connector),
            server: &self.server,
        }))
    }

    fn begin_reading(&mut self, published: &TableNames) -> Result<Option<StoredPosition>> {
        // Asked first, since a snapshot cannot read a table that is younger than itself.
        let has_positions = self.server.has_own_table(&D::POSITIONS)?;
        self.start(Purpose::Read, published)?;
        if !has_positions {
            return Ok(None);
        }
        self.first_position()
    }

    fn check_each_write(&mut self) -> Result<()> {
        self.server.check_each_write()
    }

    fn is_being_written(&mut self) -> Result<bool> {
        self.server.is_locked(SUBSCRIBERS_LOCK)
    }

    fn unfilled_note(&mut self, mapping: &TableMapping) -> Result<Option<String>> {
        Ok(self.comparable(mapping)?.and_then(|it| it.unfilled_note()))
    }

    fn digest_stored(&mut self, mapping: &TableMapping, visit: VisitDigest) -> Result<()> {
        let Some(table) = self.comparable(mapping)? else {
            return Ok(());
        };
        // A field without a column reads as NULL in the target.
        let mut visit = |it| visit(table.by_field(it, vec![NULL; mapping.row.fields.len()]));
        let visited = self.server.digest_stored(&table, &mut visit);
        visited.map_err(|error| cannot_compare(error, &mapping.table))
    }

    fn digest_published(
        &mut self,
        mapping: &TableMapping,
        rows: &[EventRow],
    ) -> Result<Vec<RowDigest>> {
        let cells =
            |row: &EventRow| Vec::from_iter(mapping.row.cells(row.image).map(|it| it.hash()));
        let Some(table) = self.comparable(mapping)? else {
            let unmatched = |row: &EventRow| RowDigest {
                identity: xxh3_128(row.key),
                fields: cells(row),
                key: mapping.show_key(row.key),
            };
            return Ok(rows.iter().map(unmatched).collect());
        };
        let digests = self.server.digest_published(&table, rows);
        let digests = digests.map_err(|error| cannot_compare(error, &mapping.table))?;
        let by_field = |(digest, row)| table.by_field(digest, cells(row));
        Ok(digests.into_iter().zip(rows).map(by_field).collect())
    }
}
