//! The real [`Source`]: one `REPEATABLE READ READ ONLY` transaction for each cycle.
//!
//! Invariant: between `validate_and_end` or `abandon` and the next `begin` we hold no transaction, lock or snapshot.

use std::time::Duration;

use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::types::Type;

use super::catalog;
use super::connect::Address;
use super::encoding::Encoding;
use super::screen::Screen;
use super::session::Session;
use super::sql::{Statements, selects_extra, subquery};
use crate::config::{Config, SourceConfig};
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::kafka::topics;
use crate::plan::catalog::Catalog;
use crate::plan::{Entry, Table};
use crate::source::{ColumnOf, Count, Read, Rows, SnapshotInfo, Source, Visit};

/// A longer `UNION ALL` would near the server's stack limit.
const TABLES_A_STATEMENT: usize = 1000;

/// Whether all of these relations are heaps with nothing in TOAST. A file's size covers all that any snapshot sees.
const KEEP_VALUES_INLINE: &str = "
    SELECT to_json(NOT EXISTS (
        SELECT FROM pg_class c LEFT JOIN pg_am a ON a.oid = relam
        WHERE c.oid = ANY ($1)
          AND (amname <> 'heap' OR reltoastrelid <> 0 AND pg_relation_size(reltoastrelid) IS DISTINCT FROM 0)))::text";

pub(crate) struct Database {
    address: Address,
    timeout: Duration,
    session: Option<Session>,
    zone: String,
    encoding: Encoding,
    /// The largest event that the configuration allows.
    max_bytes: usize,
    in_transaction: bool,
    has_read: bool,
}

impl Database {
    /// Connects when first used, and again after any failure.
    pub(crate) fn new(source: &SourceConfig, timeout: Duration) -> Result<Self> {
        let address = Address::parse(&source.url, source.password_file.as_deref())
            .map_err(|cause| Kind::Config.error(cause).about("source.url"))?;
        Ok(Self {
            address,
            timeout,
            session: None,
            zone: String::new(),
            encoding: Encoding::default(),
            max_bytes: 0,
            in_transaction: false,
            has_read: false,
        })
    }

    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    pub(crate) fn session(&mut self) -> Result<&Session> {
        match &mut self.session {
            Some(session) => Ok(session),
            closed => Ok(closed.insert(Session::open(&self.address, self.timeout)?)),
        }
    }

    fn screen<'a>(&mut self, table: &'a Table, read: Read) -> Result<Option<Screen<'a>>> {
        let fields = match read {
            Read::Images { .. } => (0..table.row.columns.len()).collect(),
            Read::KeysOutside(_) | Read::KeysAtRisk(_) => table.key_fields().to_vec(),
            Read::Receipts(_) => Vec::new(),
        };
        let Some(screen) = Screen::new(table, &fields, self.encoding, self.max_bytes) else { return Ok(None) };
        // Only a read of the whole table gains more than the question costs.
        let is_whole = matches!(read, Read::Images { rows: Rows::All, .. } | Read::KeysOutside(_));
        let members = table.source.relation.iter().flat_map(|relation| &relation.members);
        let oids: Vec<_> = members.map(|member| member.oid).collect();
        let is_inline = is_whole
            && screen.measures_stored_values()
            && self.session()?.json(KEEP_VALUES_INLINE, &[(&oids, Type::OID_ARRAY)])?;
        Ok(if is_inline { screen.for_inline_values() } else { Some(screen) })
    }

    fn statements<'a>(&'a self, table: &'a Table) -> Statements<'a> {
        Statements { table, zone: &self.zone }
    }
}

impl Source for Database {
    fn begin(&mut self) -> Result<SnapshotInfo> {
        // Set first, so that `abandon` drops a connection that fails here.
        (self.in_transaction, self.has_read) = (true, false);
        let session = self.session()?;
        let mut moment: SnapshotInfo = session.json(include_str!("server.sql"), &[])?;
        failpoint::pass("before-snapshot");
        let answer = session.script(include_str!("begin.sql"))?.into_iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => serde_json::from_str(row.get(0)?).ok(),
            _ => None,
        });
        let backend;
        (moment.snapshot, moment.log_after, backend) =
            answer.ok_or_else(|| Kind::Fatal.error("PostgreSQL did not describe its snapshot"))?;
        session.backend.set(backend);
        self.zone.clone_from(&moment.zone);
        Ok(moment)
    }

    fn is_ready(&mut self, query: &str) -> Result<bool> {
        self.has_read = true;
        let answer =
            self.session()?.json(&format!("SELECT to_json((SELECT * FROM {}) IS TRUE)::text", subquery(query)), &[]);
        answer.map_err(|error| error.about("source.ready, which must give one boolean"))
    }

    fn describe(&mut self, config: &Config) -> Result<(Vec<Entry>, Catalog)> {
        self.has_read |= config.source.config_table.is_some();
        let session = self.session()?;
        let entries = catalog::entries(session, config)?;
        let catalog = catalog::read(session, &config.name, &entries)?;
        (self.encoding, self.max_bytes) = (Encoding::named(&catalog.encoding), topics::max_bytes(config));
        Ok((entries, catalog))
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
            let rows = self.session()?.query(&query, &[]).map_err(|error| error.about(about))?;
            counts.extend(
                rows.iter()
                    .map(|row| Count { nominated: row.get::<_, i64>(1) as u64, total: row.get::<_, i64>(2) as u64 }),
            );
        }
        Ok(counts)
    }

    fn copy(&mut self, table: &Table, read: Read, visit: Visit) -> Result<()> {
        self.has_read = true;
        let statements = self.statements(table);
        let (check, query) = (statements.check_filter(), statements.read(read));
        let screen = self.screen(table, read)?;
        let session = self.session()?;
        check.map_or(Ok(()), |check| session.query(&check, &[]).map(drop)).map_err(|error| error.about("`where`"))?;
        let Some(screen) = screen else { return session.copy(&query, visit) };
        let mut buffer = Vec::new();
        session.copy(&screen.wrap(&query, selects_extra(table, read)), &mut |row| {
            visit(screen.unwrap(row, &mut buffer).ok_or_else(|| Kind::Fatal.error("PostgreSQL sent a malformed row"))?)
        })
    }

    fn equality_classes(
        &mut self,
        column: ColumnOf,
        compared_with: Option<ColumnOf>,
        values: &[Vec<u8>],
    ) -> Result<Vec<u64>> {
        super::equality::classes(self.session()?, column, compared_with, values)
    }

    fn validate_and_end(&mut self) -> Result<()> {
        let has_read = self.has_read;
        let session = self.session()?;
        let changed: Vec<Option<String>> =
            if has_read { session.json(include_str!("validate.sql"), &[])? } else { Vec::new() };
        session.script("COMMIT")?;
        session.backend.set(None);
        self.in_transaction = false;
        match changed.first() {
            None => Ok(()),
            Some(name) => Err(Kind::Conflict.error(format!(
                "{} was truncated, rewritten, replaced or repartitioned while it was being read; the read is discarded and tried again",
                name.as_deref().unwrap_or("a table")
            ))),
        }
    }

    fn abandon(&mut self) {
        if std::mem::take(&mut self.in_transaction) {
            self.session = None;
        }
    }

    fn acknowledge(&mut self, table: &Table, receipts: &[String]) -> Result<()> {
        let statement = self.statements(table).acknowledge();
        self.in_transaction = true;
        let session = self.session()?;
        // An acknowledgement that a crash undoes is made again, so it need not wait for the disk.
        session.script("BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; SET LOCAL lock_timeout = 20; SET LOCAL synchronous_commit = off; SET LOCAL jit = off")?;
        session.query(&statement, &[(&receipts, Type::TEXT_ARRAY)])?;
        session.script("COMMIT")?;
        self.in_transaction = false;
        Ok(())
    }
}
