//! Any [`ServerSnapshot`] as a [`Snapshot`] and a [`DryRun`].
//!
//! Invariant: each read of a table follows [`ServerSnapshot::begin_read`], and so gives way.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::ack_tokens::Naming;
use super::connection::{Connection, PlainRow};
use super::decoder::RowDecoder;
use super::key_order::{Division, KeyOrder, ROWS_A_SHORT_STATEMENT};
use super::server::{Answers, CatalogRequest, ServerSnapshot};
use super::syntax::{Statements, Syntax};
use super::write::WrittenType;
use super::{SqlType, Visit, pipeline, unseen};
use crate::checkpoint::load::KeyBound;
use crate::config::TableName;
use crate::db::catalogs::members;
use crate::db::kept::Kept;
use crate::db::text::{TextFormat, hashes, texts_of};
use crate::error::{Kind, Result};
use crate::plan::catalog::{Catalog, RelationId};
use crate::plan::column::{Conversion, StampKind};
use crate::plan::needs::MethodColumn;
use crate::plan::{Table, TableEntry};
use crate::source::advice::{DryRun, LogAccess};
use crate::source::log::{Followed, Logged};
use crate::source::{
    Acknowledgement, ColumnOf, ConfigRow, Count, EachBytes, EachRow, Extent, KeyRanges, Question,
    Read, Rows, Snapshot, SnapshotInfo, Stamp, Values,
};

/// For a server that does not tell plain users a table's size.
const GUESSED_BYTES_A_VALUE: u64 = 12;

type Type<S> = <<S as ServerSnapshot>::Session as Connection>::Type;

pub(super) struct SqlSnapshot<'a, S: ServerSnapshot> {
    /// Dropped before the session is, which it watches.
    server: S,
    session: S::Session,
    /// Where the session goes after the transaction has ended.
    idle: &'a Kept<S::Session>,
    max_event_bytes: usize,
    answers: Answers,
    spared: BTreeSet<String>,
}

impl<'a, S: ServerSnapshot> SqlSnapshot<'a, S> {
    pub(super) fn new(
        server: S,
        session: S::Session,
        idle: &'a Kept<S::Session>,
        max_event_bytes: usize,
    ) -> Self {
        Self {
            server,
            session,
            idle,
            max_event_bytes,
            answers: Answers::default(),
            spared: BTreeSet::new(),
        }
    }

    fn statements<'t>(&self, table: &'t Table) -> Statements<'t, S::Syntax> {
        Statements {
            table,
            syntax: self.server.syntax(),
        }
    }

    fn image_columns(&self, table: &Table) -> String {
        let read = Read::images(&Rows::All);
        RowDecoder::<Type<S>>::new(table, read, self.max_event_bytes).columns
    }

    fn stream(&self, table: &Table, query: &str, visit: Visit<Type<S>>) -> Result<()> {
        let _watched = self.server.begin_read(&self.session, table)?;
        Ok(self.session.stream(query, visit)?)
    }

    /// Each of the listed keys, whether or not it has a row.
    fn list_keys(&self, table: &Table, keys: &Values, visit: EachRow) -> Result<()> {
        let read = Read::Keys(&Rows::All);
        let mut decoder = RowDecoder::<Type<S>>::new(table, read, self.max_event_bytes);
        let types = Vec::from_iter(table.key_columns().map(|it| Type::<S>::of(&it.data_type)));
        for texts in &keys.sets {
            let values = types.iter().zip(texts).map(|(it, text)| it.value(text));
            let values: Option<Vec<_>> = values.collect();
            visit(decoder.decode(&values.ok_or_else(|| self.session.unexpected())?))?;
        }
        Ok(())
    }

    fn count_rows(&self, table: &Table, rows: &Rows) -> Result<Count> {
        let _watched = self.server.begin_read(&self.session, table)?;
        let query = self.statements(table).count(rows)?;
        let nominated = self.session.scalar(&query)?;
        // No row says who wrote it, so all may be unseen.
        let is_all = matches!(rows, Rows::All | Rows::UnseenAt(_));
        Ok(Count {
            nominated,
            total: if is_all { nominated } else { 0 },
        })
    }
}

impl<S: ServerSnapshot> Snapshot for SqlSnapshot<'_, S> {
    fn info(&self) -> &SnapshotInfo {
        self.server.info()
    }

    fn clock(&mut self) -> Result<Stamp> {
        S::clock(&self.session)
    }

    fn is_ready(&mut self, query: &str) -> Result<bool> {
        let syntax = self.server.syntax();
        let query = syntax.is_true(&syntax.enclosed(query)?);
        Ok(self.answers.ask(&self.session, query)? == [[Some(b"1".to_vec())]])
    }

    fn config_rows(&mut self, table: &TableName) -> Result<Vec<ConfigRow>> {
        let query = self.server.syntax().config_rows(table);
        let rows = self.answers.ask(&self.session, query)?;
        let config_row = |row: &PlainRow| {
            let [name, settings] = &row[..] else {
                return Err(self.session.unexpected());
            };
            let name = String::from_utf8_lossy(name.as_deref().unwrap_or_default());
            ConfigRow::parse(&name, settings.as_deref().unwrap_or(b"null"))
        };
        rows.iter().map(config_row).collect()
    }

    fn has_reused_catalog(&self) -> bool {
        self.server.has_reused_catalog()
    }

    fn spare(&mut self, tables: BTreeSet<String>) {
        self.spared = tables;
    }

    fn catalog(&mut self, connector: &str, entries: &[TableEntry]) -> Result<Catalog> {
        if let Some(entry) = entries.iter().find(|it| it.needs.log && !S::HAS_LOG) {
            return Err(entry.in_entry(Kind::Config.error(format!(
                "{}: method log is for PostgreSQL, MySQL and MariaDB; on {} use tracker, \
                 timestamp or snapshot",
                entry.settings.name,
                self.info().product
            ))));
        }
        self.reset()?;
        let request = CatalogRequest {
            connector,
            entries,
            spared: &self.spared,
            answers: std::mem::take(&mut self.answers),
        };
        self.server.catalog(&self.session, request)
    }

    fn may_hide(&mut self, table: &TableName, column: Option<&str>) -> Result<bool> {
        self.server.may_hide(&self.session, table, column)
    }

    fn omissions(&self) -> Vec<String> {
        self.server.omissions(&self.session)
    }

    fn count(&mut self, questions: &[Question]) -> Result<Vec<Count>> {
        let count = |Question { table, rows, .. }: &Question| {
            self.count_rows(table, rows)
                .map_err(|error| table.at_fault(error))
        };
        questions.iter().map(count).collect()
    }

    fn measure(&mut self, tables: &[&Table]) -> Result<Vec<Extent>> {
        let schemas = BTreeSet::from_iter(tables.iter().map(|table| table.name.schema.as_str()));
        let extents = self
            .server
            .extents(&self.session, |schema| schemas.contains(schema))?;
        let extent = |table: &&Table| {
            let known = members(table).find_map(|member| extents.get(&member.id));
            let mut extent = known.copied().unwrap_or_default();
            if extent.bytes == 0 {
                let row_bytes = GUESSED_BYTES_A_VALUE * table.row.columns.len() as u64;
                extent.bytes = extent.rows.unwrap_or(0).saturating_mul(row_bytes);
            }
            extent
        };
        Ok(tables.iter().map(extent).collect())
    }

    fn key_ranges<'r>(&'r self, table: &'r Table) -> Option<Box<dyn KeyRanges + 'r>> {
        let order = KeyOrder::of(table)?;
        Some(Box::new(TableRanges {
            snapshot: self,
            table,
            order,
        }))
    }

    fn read(&mut self, table: &Table, read: Read, visit: EachRow) -> Result<()> {
        if let Read::KeysAtRisk(Rows::Holding(keys)) = read {
            return self.list_keys(table, keys, visit);
        }
        let _watched = self.server.begin_read(&self.session, table)?;
        let decoder = RowDecoder::<Type<S>>::new(table, read, self.max_event_bytes);
        let columns = decoder.columns.clone();
        let statements = self.statements(table);
        let division = self.server.division(&self.session, table);
        let session = &mut self.session;
        let fetch = move |each: Visit<Type<S>>| {
            let session = &*session;
            let mut fetch_part =
                |read: Read| Ok(session.stream(&statements.read(read, &columns)?, each)?);
            if division != Division::None
                && let Some(order) = KeyOrder::of(table)
            {
                return order.in_parts(session, &statements, read, fetch_part);
            }
            fetch_part(read)
        };
        pipeline::read(decoder, fetch, visit)
    }

    fn read_log(&mut self, tables: &[Followed]) -> Result<Vec<Logged>> {
        self.server.read_log(&self.session, tables)
    }

    fn oldest_unseen(&mut self, table: &Table, rows: &Rows) -> Result<Option<Stamp>> {
        let Rows::StampedSince {
            column,
            unit,
            zone,
            bound,
        } = rows
        else {
            return Ok(None);
        };
        let data_type = table.source.method_type.clone().unwrap_or_default();
        if data_type.stamp == Some(StampKind::Version) {
            return Ok(None);
        }
        let clock = self.info().clock;
        let syntax = self.server.syntax().for_open_transactions(*bound, clock);
        let column = syntax.identifier(column);
        let seconds = syntax.seconds(&column, &SqlType::of(&data_type), *unit, zone.as_deref());
        let columns = format!("{}, {seconds}", self.image_columns(table));
        // A row that leaves `where` is a change too.
        let query = Statements { table, syntax }.select_unfiltered(&columns, rows)?;
        self.session.with_second(|second| {
            let uncommitted = |each: Visit<Type<S>>| {
                let _watched = self.server.watch(second, table)?;
                Ok(second.stream(&query, each)?)
            };
            unseen::oldest::<Type<S>>(|each| self.stream(table, &query, each), uncommitted)
        })
    }

    fn is_bypassed(&mut self, table: &Table, expected: RangeInclusive<u64>) -> Result<bool> {
        self.server.is_bypassed(&self.session, table, expected)
    }

    fn ack_tokens(&mut self, table: &Table, rows: &Rows, visit: EachBytes) -> Result<()> {
        let statements = self.statements(table);
        if *rows == Rows::Tracked {
            let query = statements.select_tracker_entries("id");
            return self.stream(table, &query, &mut |row| {
                let id = row.first().and_then(S::Session::plain);
                id.map_or(Ok(()), |id| visit(&id))
            });
        }
        let naming = Naming::<Type<S>>::of(table);
        let query = statements.select(&self.image_columns(table), rows)?;
        self.stream(table, &query, &mut |row| match naming.ack_token(row) {
            Some(token) => visit(token.as_bytes()),
            None => Ok(()),
        })
    }

    fn equality_classes(
        &mut self,
        column: ColumnOf,
        compared_with: Option<ColumnOf>,
        values: &[Vec<u8>],
    ) -> Result<Vec<u64>> {
        let texts = texts_of(column, values)?;
        match compared_with {
            Some(header) => self.server.equality_classes(&self.session, header, &texts),
            None => Ok(hashes(&texts, |text| text.into())),
        }
    }

    fn texts(
        &self,
        column: ColumnOf,
        sought_in: ColumnOf,
        values: &[Vec<u8>],
    ) -> Result<Vec<String>> {
        let texts = texts_of(column, values)?;
        if matches!(column.column().conversion, Conversion::Text) {
            return Ok(texts);
        }
        let format = TextFormat::of(&column.table.output.value.layout.fields[column.field]);
        let sql_type = Type::<S>::of(&sought_in.column().data_type);
        let respelt = texts.into_iter().map(|it| sql_type.respell(&format, it));
        Ok(respelt.collect())
    }

    fn unlock(&mut self) -> Result<()> {
        self.server.unlock(&self.session)
    }

    fn validate(self: Box<Self>) -> Result<()> {
        self.server.validate(&self.session)?;
        self.idle.put_back(self.session);
        Ok(())
    }
}

impl<S: ServerSnapshot> DryRun for SqlSnapshot<'_, S> {
    fn reset(&mut self) -> Result<()> {
        self.server.roll_back(&self.session)
    }

    fn prepare_statements(
        &mut self,
        table: &Table,
        rows: &Rows,
        how: Option<&Acknowledgement>,
    ) -> Result<()> {
        self.reset()?;
        self.server
            .prepare_statements(&self.session, table, rows, how)
    }

    fn missing_index(&mut self, table: &Table, column: &MethodColumn) -> Result<Option<String>> {
        Ok(table
            .lacks_index(&column.name)
            .then(|| self.server.syntax().add_index(&table.name, &column.name)))
    }

    fn estimates(&mut self) -> Result<BTreeMap<RelationId, u64>> {
        let extents = self.server.extents(&self.session, |_| true)?;
        let rows = |(id, extent): (_, Extent)| Some((id, extent.rows?));
        Ok(extents.into_iter().filter_map(rows).collect())
    }

    fn log_access(&mut self) -> Result<Option<LogAccess>> {
        self.server.log_access(&self.session)
    }

    fn unlogged_cascades(&self, table: &Table) -> Vec<TableName> {
        self.server.unlogged_cascades(table)
    }

    /// A dry run may not open the log, so this only asks about it.
    fn log_obstacles(&mut self, tables: &[&Table]) -> Result<Vec<Option<String>>> {
        let follow = |&table| Followed {
            table,
            published: None,
        };
        let logged = self.read_log(&Vec::from_iter(tables.iter().map(follow)))?;
        Ok(logged.iter().map(Logged::obstacle).collect())
    }
}

struct TableRanges<'a, S: ServerSnapshot> {
    snapshot: &'a SqlSnapshot<'a, S>,
    table: &'a Table,
    order: KeyOrder<'a, Type<S>>,
}

impl<S: ServerSnapshot> KeyRanges for TableRanges<'_, S> {
    fn order(&self) -> String {
        self.order.identity()
    }

    fn key_after(&self, after: Option<&KeyBound>, mut rows: u64) -> Result<Option<KeyBound>> {
        let server = &self.snapshot.server;
        let session = &self.snapshot.session;
        let _watched = server.begin_read(session, self.table)?;
        let statements = self.snapshot.statements(self.table);
        let longest_step = match server.division(session, self.table) {
            Division::LongScans => ROWS_A_SHORT_STATEMENT,
            Division::LongResults | Division::None => u64::MAX,
        };
        let mut key = after.cloned();
        while rows > 0 {
            let step = rows.min(longest_step);
            let rest = self.rows_between(key.as_ref(), None)?;
            key = self.order.key_within(session, &statements, &rest, step)?;
            rows = if key.is_some() { rows - step } else { 0 };
        }
        Ok(key)
    }

    fn rows_between(&self, after: Option<&KeyBound>, through: Option<&KeyBound>) -> Result<Rows> {
        self.order.rows_between(after, through)
    }
}
