//! One `REPEATABLE READ READ ONLY` transaction, as a [`Snapshot`].
//!
//! Invariant: some statements of other sessions ignore snapshots. `validate` finds those, for all that was read.

use std::sync::Arc;

use serde::Deserialize;
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::database::Postgres;
use super::encoding::Encoding;
use super::probes::Refused;
use super::screen::Screen;
use super::session::{Backend, Session};
use super::sql::{Statements, subquery};
use super::timeline::{PostgresTimeline, Visibility, with_predecessors};
use super::values::row::RowDecoder;
use super::{PRODUCT, catalog, equality, views};
use crate::config::TableName;
use crate::error::{Error, Kind, Result};
use crate::failpoint;
use crate::plan::catalog::Catalog;
use crate::plan::{Entry, Table};
use crate::source::{ColumnOf, ConfigRow, Count, OpenTransaction, Read, Row, Rows, Snapshot, SnapshotInfo, Stamp};

/// A longer `UNION ALL` would near the server's stack limit.
const TABLES_A_STATEMENT: usize = 1000;

/// Whether all of these relations are heaps with nothing in TOAST. A file's size covers all that any snapshot sees.
const KEEP_VALUES_INLINE: &str = "
    SELECT to_json(NOT EXISTS (
        SELECT FROM pg_class c LEFT JOIN pg_am a ON a.oid = relam
        WHERE c.oid = ANY ($1)
          AND (amname <> 'heap' OR reltoastrelid <> 0 AND pg_relation_size(reltoastrelid) IS DISTINCT FROM 0)))::text";

/// The answer to `server.sql`.
#[derive(Deserialize)]
struct Server {
    database: String,
    zone: String,
    encoding: String,
    clock: Stamp,
    current_to: Option<Stamp>,
    /// `None` if the server does not tell.
    open: Option<Vec<OpenTransaction>>,
    cluster: String,
    incarnation: String,
    standby: bool,
    log_before: u64,
}

/// The answer to `begin.sql`.
#[derive(Deserialize)]
struct Begun {
    visibility: Visibility,
    log_after: u64,
    backend: Backend,
}

pub(super) struct PostgresSnapshot<'a> {
    database: &'a mut Postgres,
    pub(super) session: Session,
    info: SnapshotInfo,
    /// The database's own time zone.
    zone: String,
    encoding: Encoding,
    has_read: bool,
}

impl<'a> PostgresSnapshot<'a> {
    pub(super) fn begin(database: &'a mut Postgres) -> Result<Self> {
        let session = database.take_session()?;
        let server = describe_server(&session, &mut database.refused)?;
        failpoint::pass("before-snapshot");
        let answer =
            session.script(&database.refused.fill(include_str!("begin.sql")))?.into_iter().find_map(|message| {
                match message {
                    SimpleQueryMessage::Row(row) => serde_json::from_str(row.get(0)?).ok(),
                    _ => None,
                }
            });
        let Begun { visibility, log_after, backend } =
            answer.ok_or_else(|| Kind::Fatal.error("PostgreSQL did not describe its snapshot"))?;
        session.backend.set(Some(backend));
        let timeline = PostgresTimeline {
            visibility,
            standby: server.standby,
            log_before: server.log_before,
            log_after,
            shows_writers: database.shows_writers,
        };
        let info = SnapshotInfo {
            product: PRODUCT,
            database_kind: "postgresql",
            database: server.database,
            clock: server.clock,
            current_to: server.current_to.filter(|_| server.open.is_some()),
            open: server.open.unwrap_or_default().into_iter().map(with_predecessors).collect(),
            cluster: server.cluster,
            incarnation: server.incarnation,
            standby: server.standby,
            timeline: Arc::new(timeline),
        };
        let encoding = Encoding::named(&server.encoding);
        Ok(Self { database, session, info, zone: server.zone, encoding, has_read: false })
    }

    pub(super) fn statements<'s>(&'s self, table: &'s Table) -> Statements<'s> {
        Statements { table, zone: &self.zone }
    }

    pub(super) fn check_filter(&self, table: &Table) -> Result<()> {
        let Some(check) = self.statements(table).check_filter() else { return Ok(()) };
        self.session.query(&check, &[]).map(drop).map_err(|error| error.about("`where`"))
    }

    /// Columnar and compressed storage has no `xmin`.
    fn explain(&mut self, refusal: &tokio_postgres::Error, asks_for_writers: bool) -> Error {
        let lacks_column = [SqlState::FEATURE_NOT_SUPPORTED, SqlState::INVALID_COLUMN_REFERENCE];
        if !asks_for_writers || !refusal.code().is_some_and(|code| lacks_column.contains(code)) {
            return self.session.failure(refusal);
        }
        self.database.shows_writers = false;
        Kind::Conflict
            .error("PostgreSQL does not tell which transaction wrote a row, so every comparison now reads in full")
    }

    fn read_rows(&self, table: &Table, read: Read, visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let screen = self.screen(table, read)?;
        self.check_filter(table)?;
        let query = self.statements(table).read(read);
        let mut decoder = RowDecoder::new(table, read);
        let Some(screen) = screen else {
            return self.session.copy(&query, &mut |row| visit(decoder.decode(row).ok_or_else(malformed_row)?));
        };
        let mut buffer = Vec::new();
        self.session.copy(&screen.wrap(&query, decoder.has_extra()), &mut |row| {
            let row = screen.unwrap(row, &mut buffer).ok_or_else(malformed_row)?;
            visit(decoder.decode(row).ok_or_else(malformed_row)?)
        })
    }

    fn screen(&self, table: &Table, read: Read) -> Result<Option<Screen>> {
        let Some(screen) = Screen::new(table, &read.fields(table), self.encoding, self.database.max_event_bytes) else {
            return Ok(None);
        };
        // Only a read of the whole table gains more than the question costs.
        let is_whole = matches!(read, Read::Images { rows: Rows::All, .. } | Read::KeysOutside(_));
        let members = table.source.relation.iter().flat_map(|relation| &relation.members);
        let oids: Vec<_> = members.map(|member| member.id).collect();
        let is_inline = is_whole
            && screen.measures_stored_values()
            && self.session.json(KEEP_VALUES_INLINE, &[(&oids, Type::OID_ARRAY)])?;
        Ok(if is_inline { screen.for_inline_values() } else { Some(screen) })
    }
}

impl Snapshot for PostgresSnapshot<'_> {
    fn info(&self) -> &SnapshotInfo {
        &self.info
    }

    fn clock(&mut self) -> Result<Stamp> {
        self.session.json("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::int8::text", &[])
    }

    fn is_ready(&mut self, query: &str) -> Result<bool> {
        self.has_read = true;
        self.session.json(&format!("SELECT to_json((SELECT * FROM {}) IS TRUE)::text", subquery(query)), &[])
    }

    fn config_rows(&mut self, table: &TableName) -> Result<Vec<ConfigRow>> {
        self.has_read = true;
        catalog::config_rows(&self.session, table)
    }

    fn catalog(&mut self, connector: &str, entries: &[Entry]) -> Result<Catalog> {
        catalog::read(&self.session, connector, entries, &self.zone)
    }

    fn count(&mut self, questions: &[(&Table, &Rows)]) -> Result<Vec<Count>> {
        let mut counts = Vec::new();
        for questions in questions.chunks(TABLES_A_STATEMENT) {
            self.has_read = true;
            let selects = questions
                .iter()
                .enumerate()
                .map(|(place, (table, rows))| format!("SELECT {place}, {}", self.statements(table).count(rows)));
            let query = selects.collect::<Vec<_>>().join(" UNION ALL ") + " ORDER BY 1";
            let about = match questions {
                [(table, _)] => table.label.clone(),
                _ => format!("{} and {} other tables", questions[0].0.label, questions.len() - 1),
            };
            let asks_for_writers =
                questions.iter().any(|(_, rows)| matches!(rows, Rows::UnseenAt(_) | Rows::AlsoIn { .. }));
            let rows = self
                .session
                .try_query(&query)
                .and_then(|rows| rows.map_err(|cause| self.explain(&cause, asks_for_writers)));
            for row in rows.map_err(|error| error.about(about))? {
                counts.push(Count { nominated: row.get::<_, i64>(1) as u64, total: row.get::<_, i64>(2) as u64 });
            }
        }
        Ok(counts)
    }

    fn read(&mut self, table: &Table, read: Read, visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        self.has_read = true;
        if !views::is_read_in_own_zone(table, &self.zone) {
            return self.read_rows(table, read, visit);
        }
        self.session.script("SET LOCAL TimeZone TO DEFAULT")?;
        self.read_rows(table, read, visit)?;
        self.session.script("SET LOCAL TimeZone = 'UTC'").map(drop)
    }

    fn receipts(&mut self, table: &Table, rows: &Rows, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.has_read = true;
        self.check_filter(table)?;
        // The one value follows its length.
        self.session.copy(&self.statements(table).receipts(rows), &mut |row| visit(row.get(4..).unwrap_or_default()))
    }

    fn equality_classes(
        &mut self,
        column: ColumnOf,
        compared_with: Option<ColumnOf>,
        values: &[Vec<u8>],
    ) -> Result<Vec<u64>> {
        equality::classes(&self.session, column, compared_with, values)
    }

    fn validate(self: Box<Self>) -> Result<()> {
        let changed: Vec<Option<String>> =
            if self.has_read { self.session.json(include_str!("validate.sql"), &[])? } else { Vec::new() };
        self.database.commit(self.session)?;
        let Some(name) = changed.first() else { return Ok(()) };
        Err(Kind::Conflict.error(format!(
            "{} was truncated, rewritten, replaced or repartitioned while it was being read; \
             the read is discarded and tried again",
            name.as_deref().unwrap_or("a table")
        )))
    }
}

fn malformed_row() -> Error {
    Kind::Fatal.error("PostgreSQL sent a malformed row")
}

/// Whenever the server refuses the whole, it is asked which parts it refuses: a failover can change that.
fn describe_server(session: &Session, refused: &mut Refused) -> Result<Server> {
    const SERVER: &str = include_str!("server.sql");
    if let Ok(rows) = session.try_query(&refused.fill(SERVER))? {
        return session.parse_json(&rows);
    }
    *refused = Refused::find(session)?;
    refused.warning().inspect(|warning| tracing::warn!("{warning}"));
    session.json(&refused.fill(SERVER), &[])
}
