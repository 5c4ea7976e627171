//! One `REPEATABLE READ READ ONLY` transaction, as a [`Snapshot`].
//!
//! Invariant: `validate` finds other sessions' statements that ignore snapshots, for all reads.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use tokio_postgres::types::Type;

use super::database::Postgres;
use super::guard::RowGuard;
use super::helpers::Sharing;
use super::log::survey::Survey;
use super::lookout::PostgresLookout;
use super::session::Session;
use super::sql::{Statements, subquery};
use super::transaction::{ReadTransaction, changed_relation, check_unchanged};
use super::values::row::RowDecoder;
use super::{catalog, catalog_version, equality, listed, storage, views};
use crate::config::TableName;
use crate::db::catalogs::members;
use crate::db::watch::Watched;
use crate::error::{Error, Kind, Result};
use crate::plan::catalog::{Catalog, RelationId};
use crate::plan::needs::MethodColumn;
use crate::plan::{Plan, Table, TableEntry};
use crate::source::advice::{DryRun, LogAccess};
use crate::source::log::{Followed, Logged};
use crate::source::{
    Acknowledgement, ColumnOf, ConfigRow, Count, EachBytes, EachRow, Extent, Extras, Question,
    Read, Rows, Snapshot, SnapshotInfo, Stamp,
};

/// Whether all these relations are heaps with nothing in TOAST. A file's size covers any snapshot.
const KEEP_VALUES_INLINE: &str = "
    SELECT to_json(NOT EXISTS (
        SELECT FROM pg_class c LEFT JOIN pg_am a ON a.oid = relam
        WHERE c.oid = ANY ($1)
          AND (amname <> 'heap' OR reltoastrelid <> 0 AND pg_relation_size(reltoastrelid) IS \
          DISTINCT FROM 0)))::text";

pub(super) struct PostgresSnapshot<'a> {
    pub(super) database: &'a mut Postgres,
    pub(super) sharing: Option<Sharing>,
    /// Dropped before the session is.
    watched: Watched<PostgresLookout>,
    pub(super) session: Session,
    transaction: ReadTransaction,
    /// Rows have been read since the last validation.
    pub(super) has_read: bool,
    /// The answers to [`KEEP_VALUES_INLINE`].
    inline: HashMap<TableName, bool>,
}

impl<'a> PostgresSnapshot<'a> {
    pub(super) fn begin(database: &'a mut Postgres) -> Result<Self> {
        let session = database.take_session()?;
        session.is_direct.set(database.log.is_direct());
        let transaction = ReadTransaction::begin(&session, database)?;
        let watched = session.watch_with(&database.watch, session.backend.get());
        Ok(Self {
            database,
            watched,
            session,
            transaction,
            has_read: false,
            inline: HashMap::new(),
            sharing: None,
        })
    }

    pub(super) fn statements<'s>(&'s self, table: &'s Table) -> Statements<'s> {
        Statements {
            table,
            zone: &self.transaction.zone,
            now: &self.transaction.visibility,
        }
    }

    pub(super) fn check_filter(&self, table: &Table) -> Result<()> {
        let Some(check) = self.statements(table).check_filter() else {
            return Ok(());
        };
        let checked = self.session.query(&check, &[]);
        checked.map(drop).map_err(|error| error.about("`where`"))
    }

    /// The query that fetches the rows, and the guard that it has been wrapped in.
    fn fetching(&mut self, table: &Table, read: Read) -> Result<(String, Option<RowGuard>)> {
        let guard = self.guard(table, read)?;
        let mut query = self.statements(table).read(read);
        if let Some(guard) = &guard {
            let has_extra = read.has_expected() || matches!(read, Read::Messages(_));
            query = guard.wrap(&query, has_extra);
        }
        Ok((query, guard))
    }

    fn read_rows(&mut self, table: &Table, read: Read, visit: EachRow) -> Result<()> {
        let (query, guard) = self.fetching(table, read)?;
        self.check_filter(table)?;
        let mut decoder = RowDecoder::new(table, read);
        let mut buffer = Vec::new();
        let mut take = |row: &[u8]| {
            let row = guard
                .as_ref()
                .map_or(Some(row), |guard| guard.unwrap(row, &mut buffer));
            let row = row.and_then(|row| decoder.decode(row));
            visit(row.ok_or_else(malformed_row)?)
        };
        if self.replay(&query, &mut take)? {
            return Ok(());
        }
        self.session.copy(&query, &mut take)
    }

    /// Visits the query's rows, if they have been fetched early.
    pub(super) fn replay(&self, query: &str, visit: EachBytes) -> Result<bool> {
        let Some(sharing) = &self.sharing else {
            return Ok(false);
        };
        let Some(rows) = sharing.take(query, &self.session)? else {
            return Ok(false);
        };
        rows.each(0..rows.end(), |_, row| visit(row)).map(|()| true)
    }

    fn guard(&mut self, table: &Table, read: Read) -> Result<Option<RowGuard>> {
        let encoding = self.transaction.encoding;
        let max_bytes = self.database.max_event_bytes;
        let Some(guard) = RowGuard::new(table, &read.fields(table), encoding, max_bytes) else {
            return Ok(None);
        };
        // Only a read of most rows gains more than the question costs.
        let is_bulk = match read {
            Read::Images { rows, .. } => {
                rows.has(|rows| matches!(rows, Rows::All | Rows::OnPages(_)))
            }
            _ => matches!(read, Read::Keys(_)),
        };
        if is_bulk && guard.measures_stored_values() && self.keeps_values_inline(table)? {
            return Ok(guard.for_inline_values());
        }
        Ok(Some(guard))
    }

    fn keeps_values_inline(&mut self, table: &Table) -> Result<bool> {
        if !self.inline.contains_key(&table.name) {
            let oids: Vec<_> = members(table).map(|member| member.id).collect();
            let parameters = [(&oids as _, Type::OID_ARRAY)];
            let is_inline = self.session.json(KEEP_VALUES_INLINE, &parameters)?;
            self.inline.insert(table.name.clone(), is_inline);
        }
        Ok(self.inline[&table.name])
    }
}

impl Snapshot for PostgresSnapshot<'_> {
    fn info(&self) -> &SnapshotInfo {
        &self.transaction.info
    }

    fn clock(&mut self) -> Result<Stamp> {
        let query = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::int8::text";
        self.session.json(query, &[])
    }

    fn is_ready(&mut self, query: &str) -> Result<bool> {
        self.has_read = true;
        let from = subquery(query);
        let query = format!("SELECT to_json((SELECT * FROM {from}) IS TRUE)::text");
        self.session.json(&query, &[])
    }

    fn config_rows(&mut self, table: &TableName) -> Result<Vec<ConfigRow>> {
        self.has_read = true;
        catalog::config_rows(&self.session, table)
    }

    fn catalog(&mut self, connector: &str, entries: &[TableEntry]) -> Result<Catalog> {
        let cache = &mut self.database.catalog_cache;
        let zone = &self.transaction.zone;
        let log = &mut self.database.log;
        let read = catalog::read(
            &self.session,
            cache,
            connector,
            entries,
            zone,
            &log.publication,
        );
        let catalog;
        (catalog, log.survey) = read?;
        Ok(catalog)
    }

    fn catalog_version(&mut self, plan: &Plan) -> Result<Option<String>> {
        match self.database.log.survey.as_ref() {
            Some(survey) if self.database.log.is_allowed() => {
                catalog_version::read(&self.session, plan, survey.has_schemas)
            }
            _ => Ok(None),
        }
    }

    fn read_log(&mut self, tables: &[Followed]) -> Result<Vec<Logged>> {
        self.database.log.read(&self.session, tables)
    }

    fn count(&mut self, questions: &[Question]) -> Result<Vec<Count>> {
        self.count_all(questions)
    }

    fn measure(&mut self, tables: &[&Table]) -> Result<Vec<Extent>> {
        let measure =
            |snapshot: &mut Self, tables: &[&Table]| storage::measure(&snapshot.session, tables);
        self.ask_together(tables, tables, |table| table, measure)
    }

    fn extras(&mut self) -> Option<&mut dyn Extras> {
        Some(self)
    }

    fn read(&mut self, table: &Table, read: Read, visit: EachRow) -> Result<()> {
        self.has_read = true;
        if !views::is_read_in_own_zone(table, &self.transaction.zone) {
            return self.read_rows(table, read, visit);
        }
        self.session.script("SET LOCAL TimeZone TO DEFAULT")?;
        self.read_rows(table, read, visit)?;
        self.session.script("SET LOCAL TimeZone = 'UTC'").map(drop)
    }

    fn ack_tokens(&mut self, table: &Table, rows: &Rows, visit: EachBytes) -> Result<()> {
        self.has_read = true;
        self.check_filter(table)?;
        // The one value follows its length.
        let mut visit_value = |row: &[u8]| visit(row.get(4..).unwrap_or_default());
        let query = self.statements(table).ack_tokens(rows);
        self.session.copy(&query, &mut visit_value)
    }

    fn equality_classes(
        &mut self,
        column: ColumnOf,
        compared_with: Option<ColumnOf>,
        values: &[Vec<u8>],
    ) -> Result<Vec<u64>> {
        equality::classes(&self.session, column, compared_with, values)
    }

    fn texts(
        &self,
        column: ColumnOf,
        sought_in: ColumnOf,
        values: &[Vec<u8>],
    ) -> Result<Vec<String>> {
        listed::texts(column, sought_in, values)
    }

    fn unlock(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_read) {
            check_unchanged(&self.session)?;
            self.session.script("ROLLBACK TO unlocked")?;
        }
        Ok(())
    }

    fn validate(mut self: Box<Self>) -> Result<()> {
        self.sharing = None;
        let verdict = if self.has_read {
            changed_relation(&self.session)?
        } else {
            Ok(())
        };
        drop(self.watched);
        self.database.commit(self.session)?;
        verdict
    }
}

impl Extras for PostgresSnapshot<'_> {
    fn watch(&mut self, relations: Vec<RelationId>) {
        self.database.watched = relations;
    }

    fn count_by_partition(&mut self, question: &Question) -> Result<BTreeMap<RelationId, Count>> {
        self.count_partitions(question)
    }

    fn rows_of(&mut self, partitions: &[RelationId]) -> Result<Rows> {
        storage::rows_of(&self.session, partitions)
    }

    fn share(&mut self, spill: &Path) -> Result<usize> {
        if !self.database.helpers.are_available() {
            return Ok(1);
        }
        // A subtransaction cannot export its snapshot.
        self.unlock()?;
        self.session.script("RELEASE unlocked")?;
        let export = "SELECT to_json(pg_export_snapshot())::text";
        let rows = self.session.try_query(export)?.map_err(|refusal| {
            let cause = self.session.failure(&refusal);
            self.database.helpers.give_up(&cause);
            Kind::Conflict.error(cause)
        })?;
        self.session.script("SAVEPOINT unlocked")?;
        let id: String = self.session.parse_json(&rows)?;
        self.sharing = self.database.helpers.start(&id, spill)?;
        Ok(self.sharing.as_ref().map_or(1, Sharing::connections))
    }

    fn announce(&mut self, reads: &[(&Table, Read)]) -> Result<()> {
        if self.sharing.is_none() {
            return Ok(());
        }
        let mut queries = Vec::new();
        for of_table in reads.chunk_by(|(first, _), (second, _)| first.name == second.name) {
            let table = of_table[0].0;
            if !views::is_read_in_own_zone(table, &self.transaction.zone) {
                self.check_filter(table)
                    .map_err(|error| table.at_fault(error))?;
                for (_, read) in of_table {
                    let fetching = self.fetching(table, *read);
                    queries.push(fetching.map_err(|error| table.at_fault(error))?.0);
                }
            }
        }
        if let Some(sharing) = &self.sharing {
            sharing.announce(queries);
        }
        Ok(())
    }
}

impl DryRun for PostgresSnapshot<'_> {
    fn reset(&mut self) -> Result<()> {
        self.session.script("ROLLBACK TO unlocked").map(drop)
    }

    fn prepare_statements(
        &mut self,
        table: &Table,
        rows: &Rows,
        how: Option<&Acknowledgement>,
    ) -> Result<()> {
        self.check_filter(table)?;
        let statements = self.statements(table);
        let read = statements.read(Read::images(rows));
        self.session
            .query(&format!("SELECT FROM ({read}) t LIMIT 0"), &[])?;
        // Other acknowledgements hold no user's SQL, and the catalog shows their privileges.
        if let Some(how @ Acknowledgement::SetFlag { .. }) = how {
            let no_ack_tokens = Vec::<String>::new();
            self.session.query(
                &format!("EXPLAIN {}", statements.acknowledge(how)),
                &[(&no_ack_tokens, Type::TEXT_ARRAY)],
            )?;
        }
        Ok(())
    }

    fn missing_index(&mut self, table: &Table, column: &MethodColumn) -> Result<Option<String>> {
        storage::missing_index(&self.session, table, column)
    }

    fn estimates(&mut self) -> Result<BTreeMap<RelationId, u64>> {
        storage::estimates(&self.session)
    }

    fn log_access(&mut self) -> Result<Option<LogAccess>> {
        let survey = Survey::read(&self.session, &self.database.log.publication, &[])?;
        let obstacle = survey.server_obstacle();
        Ok(Some(obstacle.map_or(LogAccess::Granted, LogAccess::Denied)))
    }
}

pub(super) fn malformed_row() -> Error {
    Kind::Fatal.error("PostgreSQL sent a malformed row")
}
