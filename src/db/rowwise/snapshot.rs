//! Any [`ServerSnapshot`] as a [`Snapshot`] and a [`DryRun`].
//!
//! Invariant: every statement that reads a table runs after [`ServerSnapshot::begin_read`], and so gives way.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::ack_tokens::Naming;
use super::connection::{Connection, PlainRow, Sessions};
use super::decoder::RowDecoder;
use super::key_order::{Division, KeyOrder};
use super::server::{Answers, CatalogRequest, ServerSnapshot};
use super::syntax::{Statements, Syntax, method_type};
use super::{Visit, hashes, pipeline, unseen};
use crate::checkpoint::load::KeyBound;
use crate::config::TableName;
use crate::db::kept::Kept;
use crate::db::text::texts_of;
use crate::error::Result;
use crate::plan::catalog::{Catalog, RelationId};
use crate::plan::column::StampKind;
use crate::plan::needs::MethodColumn;
use crate::plan::{Table, TableEntry};
use crate::source::advice::DryRun;
use crate::source::{
    Acknowledgement, ColumnOf, ConfigRow, Count, EachBytes, EachRow, Extent, KeyRanges, Question, Read, Rows, Snapshot,
    SnapshotInfo, Stamp,
};

/// For a server that does not tell plain users a table's size.
const GUESSED_BYTES_A_VALUE: u64 = 12;

type Type<S> = <<S as ServerSnapshot>::Session as Connection>::Type;

pub(super) struct SqlSnapshot<'a, S: ServerSnapshot> {
    /// Dropped before the sessions are, since it watches them.
    server: S,
    sessions: Sessions<S::Session>,
    /// Where the sessions go after the transaction has ended.
    idle: &'a Kept<Sessions<S::Session>>,
    max_event_bytes: usize,
    answers: Answers,
    spared: BTreeSet<String>,
}

impl<'a, S: ServerSnapshot> SqlSnapshot<'a, S> {
    pub(super) fn new(
        server: S,
        sessions: Sessions<S::Session>,
        idle: &'a Kept<Sessions<S::Session>>,
        max_event_bytes: usize,
    ) -> Self {
        Self { server, sessions, idle, max_event_bytes, answers: Answers::default(), spared: BTreeSet::new() }
    }

    fn statements<'t>(&self, table: &'t Table) -> Statements<'t, S::Syntax> {
        Statements { table, syntax: self.server.syntax() }
    }

    fn image_columns(&self, table: &Table, rows: &Rows) -> String {
        RowDecoder::<Type<S>>::new(table, Read::Images { rows, expected: None }, self.max_event_bytes).columns
    }

    fn stream(&self, table: &Table, query: &str, visit: Visit<Type<S>>) -> Result<()> {
        let _watched = self.server.begin_read(&self.sessions.main, table)?;
        Ok(self.sessions.main.stream(query, visit)?)
    }

    fn count_rows(&self, table: &Table, rows: &Rows) -> Result<Count> {
        let _watched = self.server.begin_read(&self.sessions.main, table)?;
        let nominated = self.sessions.main.scalar(&self.statements(table).count(rows)?)?;
        // No row says who wrote it, so all may be unseen.
        let is_all = matches!(rows, Rows::All | Rows::UnseenAt(_));
        Ok(Count { nominated, total: if is_all { nominated } else { 0 } })
    }
}

impl<S: ServerSnapshot> Snapshot for SqlSnapshot<'_, S> {
    fn info(&self) -> &SnapshotInfo {
        self.server.info()
    }

    fn clock(&mut self) -> Result<Stamp> {
        S::clock(&self.sessions.main)
    }

    fn is_ready(&mut self, query: &str) -> Result<bool> {
        let syntax = self.server.syntax();
        let answer = self.answers.ask(&self.sessions.main, syntax.is_true(&syntax.enclosed(query)?))?;
        Ok(answer == [[Some(b"1".to_vec())]])
    }

    fn config_rows(&mut self, table: &TableName) -> Result<Vec<ConfigRow>> {
        let rows = self.answers.ask(&self.sessions.main, self.server.syntax().config_rows(table))?;
        let config_row = |row: &PlainRow| {
            let [name, settings] = &row[..] else { return Err(self.sessions.main.unexpected()) };
            let name = String::from_utf8_lossy(name.as_deref().unwrap_or_default());
            ConfigRow::parse(&name, settings.as_deref().unwrap_or(b"null"))
        };
        rows.iter().map(config_row).collect()
    }

    fn spare(&mut self, tables: BTreeSet<String>) {
        self.spared = tables;
    }

    fn catalog(&mut self, connector: &str, entries: &[TableEntry]) -> Result<Catalog> {
        self.reset()?;
        let answers = std::mem::take(&mut self.answers);
        self.server.catalog(&self.sessions.main, CatalogRequest { connector, entries, spared: &self.spared, answers })
    }

    fn may_hide(&mut self, table: &TableName, column: Option<&str>) -> Result<bool> {
        self.server.may_hide(&self.sessions, table, column)
    }

    fn omissions(&self) -> Vec<String> {
        self.server.omissions(&self.sessions.main)
    }

    fn count(&mut self, questions: &[Question]) -> Result<Vec<Count>> {
        let count = |Question { table, rows, .. }: &Question| {
            self.count_rows(table, rows).map_err(|error| table.at_fault(error))
        };
        questions.iter().map(count).collect()
    }

    fn measure(&mut self, tables: &[&Table]) -> Result<Vec<Extent>> {
        let schemas: BTreeSet<_> = tables.iter().map(|table| table.name.schema.as_str()).collect();
        let extents = self.server.extents(&self.sessions.main, |schema| schemas.contains(schema))?;
        let extent = |table: &&Table| {
            let known = table.source.relation.as_ref().and_then(|relation| extents.get(&relation.id));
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
        Some(Box::new(TableRanges { server: &self.server, session: &self.sessions.main, table, order }))
    }

    fn read(&mut self, table: &Table, read: Read, visit: EachRow) -> Result<()> {
        let _watched = self.server.begin_read(&self.sessions.main, table)?;
        let decoder = RowDecoder::<Type<S>>::new(table, read, self.max_event_bytes);
        let columns = decoder.columns.clone();
        let statements = self.statements(table);
        let division = self.server.division(&self.sessions.main, table);
        let session = &mut self.sessions.main;
        let fetch = move |each: Visit<Type<S>>| {
            let session = &*session;
            let mut fetch_part = |read: Read| Ok(session.stream(&statements.read(read, &columns)?, each)?);
            if division != Division::None
                && let Some(order) = KeyOrder::of(table)
            {
                return order.in_parts(session, &statements, read, fetch_part);
            }
            fetch_part(read)
        };
        pipeline::read(decoder, fetch, visit)
    }

    fn oldest_unseen(&mut self, table: &Table, rows: &Rows) -> Result<Option<Stamp>> {
        let Rows::StampedSince { column, unit, zone, bound } = rows else { return Ok(None) };
        if table.source.method_type.as_ref().is_some_and(|column| column.stamp == Some(StampKind::Version)) {
            return Ok(None);
        }
        let syntax = self.server.syntax().for_open_transactions(*bound, self.info().clock);
        let seconds = syntax.seconds(&syntax.identifier(column), &method_type(table), *unit, zone.as_deref());
        let columns = format!("{}, {seconds}", self.image_columns(table, rows));
        // A row that leaves `where` is a change too.
        let query = Statements { table, syntax }.select_unfiltered(&columns, rows)?;
        self.sessions.with_second(|second| {
            let uncommitted = |each: Visit<Type<S>>| {
                let _watched = self.server.watch(second, table)?;
                Ok(second.stream(&query, each)?)
            };
            unseen::oldest::<Type<S>>(|each| self.stream(table, &query, each), uncommitted)
        })
    }

    fn is_bypassed(&mut self, table: &Table, expected: RangeInclusive<u64>) -> Result<bool> {
        self.server.is_bypassed(&self.sessions.main, table, expected)
    }

    fn ack_tokens(&mut self, table: &Table, rows: &Rows, visit: EachBytes) -> Result<()> {
        let statements = self.statements(table);
        if *rows == Rows::Tracked {
            let query = statements.select_tracker_entries("id");
            return self.stream(table, &query, &mut |row| {
                row.iter().filter_map(S::Session::plain).try_for_each(|id| visit(&id))
            });
        }
        let naming = Naming::<Type<S>>::of(table);
        let query = statements.select(&self.image_columns(table, rows), rows)?;
        self.stream(table, &query, &mut |row| naming.ack_token(row).map_or(Ok(()), |token| visit(token.as_bytes())))
    }

    fn equality_classes(
        &mut self,
        column: ColumnOf,
        compared_with: Option<ColumnOf>,
        values: &[Vec<u8>],
    ) -> Result<Vec<u64>> {
        let texts = texts_of(column, values)?;
        match compared_with {
            Some(header) => self.server.equality_classes(&self.sessions.main, header, &texts),
            None => Ok(hashes(&texts, |text| text.into())),
        }
    }

    fn unlock(&mut self) -> Result<()> {
        self.server.unlock(&self.sessions)
    }

    fn validate(self: Box<Self>) -> Result<()> {
        self.server.validate(&self.sessions.main)?;
        self.idle.put_back(self.sessions);
        Ok(())
    }
}

impl<S: ServerSnapshot> DryRun for SqlSnapshot<'_, S> {
    fn reset(&mut self) -> Result<()> {
        self.server.roll_back(&self.sessions.main)
    }

    fn prepare_statements(&mut self, table: &Table, rows: &Rows, how: Option<&Acknowledgement>) -> Result<()> {
        self.reset()?;
        self.server.prepare_statements(&self.sessions.main, table, rows, how)
    }

    fn missing_index(&mut self, table: &Table, column: &MethodColumn) -> Result<Option<String>> {
        Ok(table.lacks_index(&column.name).then(|| self.server.syntax().add_index(&table.name, &column.name)))
    }

    fn estimates(&mut self) -> Result<BTreeMap<RelationId, u64>> {
        let extents = self.server.extents(&self.sessions.main, |_| true)?;
        Ok(extents.into_iter().filter_map(|(id, extent)| Some((id, extent.rows?))).collect())
    }
}

struct TableRanges<'a, S: ServerSnapshot> {
    server: &'a S,
    session: &'a S::Session,
    table: &'a Table,
    order: KeyOrder<'a, Type<S>>,
}

impl<S: ServerSnapshot> KeyRanges for TableRanges<'_, S> {
    fn order(&self) -> String {
        self.order.identity()
    }

    fn key_after(&self, after: Option<&KeyBound>, rows: u64) -> Result<Option<KeyBound>> {
        let Self { server, session, table, order } = self;
        let _watched = server.begin_read(session, table)?;
        let statements = Statements { table, syntax: server.syntax() };
        order.key_after(*session, &statements, after, rows, server.division(session, table))
    }

    fn rows_between(&self, after: Option<&KeyBound>, through: Option<&KeyBound>) -> Result<Rows> {
        self.order.rows_between(after, through)
    }
}
