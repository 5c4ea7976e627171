//! One `SNAPSHOT` transaction, as a [`Snapshot`].
//!
//! Invariant: it begins in [`Snapshot::catalog`], once its tables are listed. What was asked before that is asked again in
//! it, and must have the same answer. Without a catalog, each read is a transaction of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::catalog::{self, Listing, Reader};
use super::database::SqlServer;
use super::equality::Classes;
use super::objects::{self, ObjectId};
use super::quote::{enclosed, qualified};
use super::server::{self, LowestOpenVersion, Server};
use super::session::Session;
use super::sql::{self, Statements};
use super::tracker;
use super::values::types::{Family, MsType};
use crate::config::TableName;
use crate::db::rowwise::decoder::RowDecoder;
use crate::db::rowwise::receipts::Naming;
use crate::db::rowwise::{pipeline, unseen};
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::plan::catalog::{Attribute, Catalog, RelationId};
use crate::plan::column::StampKind;
use crate::plan::{Entry, Table};
use crate::source::{ColumnOf, ConfigRow, Count, Extent, Question, Read, Row, Rows, Snapshot, SnapshotInfo, Stamp};

/// The view that has a table's size needs `VIEW DATABASE STATE`.
const GUESSED_BYTES_A_VALUE: u64 = 12;

pub(super) struct SqlServerSnapshot<'a> {
    database: &'a mut SqlServer,
    pub(super) session: Session,
    server: Server,
    /// Queries from before the transaction, with their rows.
    answers: Vec<(String, Vec<Vec<Value>>)>,
    listing: Listing,
    classes: Classes,
}

impl<'a> SqlServerSnapshot<'a> {
    pub(super) fn begin(database: &'a mut SqlServer) -> Result<Self> {
        let session = database.take_session()?;
        let server = server::describe(&session)?;
        failpoint::pass("before-snapshot");
        Ok(Self {
            database,
            session,
            server,
            answers: Vec::new(),
            listing: Listing::new(),
            classes: Classes::default(),
        })
    }

    /// The answer is remembered.
    fn ask(&mut self, query: String) -> Result<Vec<Vec<Value>>> {
        let rows = self.session.rows(&query)?;
        self.answers.push((query, rows.clone()));
        Ok(rows)
    }

    pub(super) fn statements<'t>(&self, table: &'t Table) -> Statements<'t> {
        Statements { table, offset: self.server.offset }
    }

    fn decoder<'t>(&self, table: &'t Table, read: Read) -> RowDecoder<'t, MsType> {
        RowDecoder::new(table, read, self.database.max_event_bytes)
    }

    /// The server's guesses.
    pub(super) fn row_counts(&self) -> Result<BTreeMap<RelationId, u64>> {
        let rows: Vec<(ObjectId, i64)> = self.session.rows(&format!(
            "SELECT object_id, SUM([rows]) FROM sys.partitions WHERE {} AND index_id <= 1 GROUP BY object_id",
            objects::is_among("object_id", &catalog::ids(&self.listing))
        ))?;
        let known = rows.into_iter().filter(|(_, rows)| *rows > 0);
        Ok(known.map(|(object, rows)| (object.cast_unsigned(), rows.cast_unsigned())).collect())
    }

    /// The lowest open version is only asked for where a method goes by it.
    fn open(&mut self, catalog: &Catalog, entries: &[Entry]) -> Result<()> {
        let is_method_version = |attribute: &Attribute| {
            catalog.data_type(attribute).stamp == Some(StampKind::Version)
                && entries.iter().filter_map(|entry| entry.needs.column.as_ref()).any(|it| it.name == attribute.name)
        };
        let columns = catalog.relations.iter().map(|relation| &relation.attributes).chain(catalog.queries.values());
        if columns.flatten().any(is_method_version) {
            self.server.info.timeline = Arc::new(LowestOpenVersion::read(&self.session)?);
        }
        self.session.begin_snapshot()?;
        for (query, rows) in std::mem::take(&mut self.answers) {
            if self.session.rows::<Vec<Value>>(&query)? != rows {
                return Err(
                    Kind::Conflict.error("source.ready or config_table changed as the read began; it is tried again")
                );
            }
        }
        Ok(())
    }
}

impl Snapshot for SqlServerSnapshot<'_> {
    fn info(&self) -> &SnapshotInfo {
        &self.server.info
    }

    fn clock(&mut self) -> Result<Stamp> {
        server::clock(&self.session)
    }

    fn is_ready(&mut self, query: &str) -> Result<bool> {
        let answer = self.ask(format!("SELECT CAST((SELECT ready FROM {} t (ready)) AS bit)", enclosed(query)?))?;
        Ok(answer == [[true]])
    }

    fn config_rows(&mut self, table: &TableName) -> Result<Vec<ConfigRow>> {
        let text = |column: &str| format!("CAST({column} AS nvarchar(max))");
        let (name, settings, table) = (text("name"), text("settings"), qualified(table));
        let rows = self.ask(format!("SELECT {name}, {settings} FROM {table} WHERE enabled = 1 ORDER BY 1"))?;
        let config_row = |row: &Vec<Value>| {
            ConfigRow::parse(row[0].as_str().unwrap_or_default(), row[1].as_str().unwrap_or("null").as_bytes())
        };
        rows.iter().map(config_row).collect()
    }

    fn catalog(&mut self, connector: &str, entries: &[Entry]) -> Result<Catalog> {
        self.session.end("ROLLBACK")?;
        self.classes.forget(&self.session)?;
        let visible = &objects::all(&self.session)?;
        self.listing = catalog::list(&self.session, visible, |name| catalog::is_selected(entries, name))?;
        let Self { session, server, listing, .. } = self;
        let catalog = Reader { session, server, connector, entries, visible, listing }.read()?;
        failpoint::pass("before-locks");
        self.open(&catalog, entries)?;
        Ok(catalog)
    }

    fn count(&mut self, questions: &[Question]) -> Result<Vec<Count>> {
        let count = |Question { table, rows, .. }: &Question| {
            let counted = self.statements(table).count(rows).and_then(|query| Ok(self.session.value(&query)?));
            let nominated = counted.map_err(|error| table.at_fault(error))?;
            Ok(Count::without_writers(rows, nominated))
        };
        questions.iter().map(count).collect()
    }

    fn measure(&mut self, tables: &[&Table]) -> Result<Vec<Extent>> {
        let counts = self.row_counts()?;
        let extent = |table: &&Table| {
            let rows = table.source.relation.as_ref().and_then(|relation| counts.get(&relation.id).copied());
            let row_bytes = GUESSED_BYTES_A_VALUE * table.row.columns.len() as u64;
            Extent { pages: 0, bytes: rows.unwrap_or(0).saturating_mul(row_bytes), rows }
        };
        Ok(tables.iter().map(extent).collect())
    }

    fn read(&mut self, table: &Table, read: Read, visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let decoder = self.decoder(table, read);
        let query = self.statements(table).read(read, &decoder.columns)?;
        let session = &mut self.session;
        pipeline::read(decoder, move |each| Ok(session.each(&query, each)?), visit)
    }

    fn oldest_unseen(&mut self, table: &Table, rows: &Rows) -> Result<Option<Stamp>> {
        let Rows::StampedSince { column, unit, zone, .. } = rows else { return Ok(None) };
        if sql::method_type(table).family == Family::Version {
            return Ok(None);
        }
        let statements = self.statements(table);
        let columns = self.decoder(table, Read::Images { rows, expected: None }).columns;
        // Without `where`, since a row that leaves it is a change too.
        let (seconds, from) = (statements.seconds(column, *unit, zone.as_deref()), statements.from()?);
        let query = format!("SELECT {columns}, {seconds} FROM {from} WHERE {}", statements.condition(rows)?);
        let scout = self.database.scout.take().map_or_else(|| self.session.open_another(), Ok)?;
        scout.run("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")?;
        let oldest =
            unseen::oldest::<MsType>(|each| Ok(self.session.each(&query, each)?), |each| Ok(scout.each(&query, each)?));
        oldest.inspect(|_| self.database.scout = Some(scout))
    }

    fn receipts(&mut self, table: &Table, rows: &Rows, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut each = |query: &str, receipt: &dyn Fn(&[super::values::Value]) -> Option<String>| {
            Ok(self.session.each(query, &mut |row| receipt(row).map_or(Ok(()), |it| visit(it.as_bytes())))?)
        };
        if *rows == Rows::Tracked {
            let id = |row: &[_]| Some(super::values::spelling::text(row.first()?).ok()?.into_owned());
            return each(&format!("SELECT id FROM {}", tracker::entries(table)), &id);
        }
        let naming = Naming::<MsType>::of(table);
        let columns = self.decoder(table, Read::Images { rows, expected: None }).columns;
        each(&self.statements(table).select(&columns, rows)?, &|row| naming.receipt(row))
    }

    fn equality_classes(
        &mut self,
        column: ColumnOf,
        compared_with: Option<ColumnOf>,
        values: &[Vec<u8>],
    ) -> Result<Vec<u64>> {
        self.classes.of(&self.session, column, compared_with, values)
    }

    /// A statement's locks end with it.
    fn unlock(&mut self) -> Result<()> {
        Ok(())
    }

    fn validate(mut self: Box<Self>) -> Result<()> {
        self.session.end("COMMIT")?;
        self.classes.forget(&self.session)?;
        let now = catalog::list(&self.session, &objects::all(&self.session)?, |name| self.listing.contains_key(name))?;
        if let Some((name, _)) = self.listing.iter().find(|(name, listed)| now.get(name) != Some(listed)) {
            return Err(
                Kind::Conflict.error(format!("{name} changed while it was being read, and the read is tried again"))
            );
        }
        self.database.idle_session = Some(self.session);
        Ok(())
    }
}
