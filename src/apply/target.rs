//! The target database: its transactions, its tables, and the position that is stored in it.

use std::collections::HashMap;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::types::Type;

use super::Options;
use super::position::{FORMAT, Position};
use super::shape::Shape;
use super::table::Table;
use crate::error::{Kind, Result};
use crate::event::avro::SchemaId;
use crate::postgres::session::{Parameter, Session};

/// All subscribers of a database share one advisory lock, which also keeps them from creating a table twice.
const BEGIN: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL IntervalStyle = 'postgres';
    SET LOCAL extra_float_digits = 1; SET LOCAL jit = off; SET CONSTRAINTS ALL DEFERRED";
const LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('strandline apply'))";

const CREATE_POSITIONS: &str = "
    DO $$ BEGIN
        IF to_regnamespace('strandline') IS NULL THEN CREATE SCHEMA strandline; END IF;
        IF to_regclass('strandline.applied') IS NULL THEN
            CREATE TABLE strandline.applied (
                connector text, history boolean, format int NOT NULL, position jsonb NOT NULL,
                PRIMARY KEY (connector, history));
        END IF;
    END $$";
const READ_POSITION: &str = "
    SELECT json_build_array(format, position)::text FROM strandline.applied WHERE (connector, history) = ($1, $2)";
const WRITE_POSITION: &str = "
    INSERT INTO strandline.applied VALUES ($1, $2, $3, $4::jsonb)
    ON CONFLICT (connector, history) DO UPDATE SET position = excluded.position";

/// The outcome of a write: `Err` if the target will not take these rows.
pub(super) type Verdict = std::result::Result<(), Refusal>;

pub(super) struct Refusal {
    pub(super) cause: String,
    /// Another row holds a unique value, and may yet give it up.
    pub(super) is_collision: bool,
}

impl Refusal {
    pub(super) fn because(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), is_collision: false }
    }

    /// Wrong data, a violated constraint, or an exception from a trigger.
    fn of(error: &DbError) -> Option<Self> {
        let is_about_rows = ["22", "23", "27", "44", "P0"].contains(&&error.code().code()[..2]);
        // Other details quote the whole row.
        let detail = error.detail().filter(|detail| detail.starts_with("Key ")).map(|detail| format!(" ({detail})"));
        is_about_rows.then(|| Self {
            cause: format!("{}{}", error.message(), detail.unwrap_or_default()),
            is_collision: [SqlState::UNIQUE_VIOLATION, SqlState::EXCLUSION_VIOLATION].contains(error.code()),
        })
    }

    /// `event` says which one was refused.
    pub(super) fn into_error(self, event: impl std::fmt::Display) -> crate::error::Error {
        Kind::Fatal.error(format!(
            "{event}: the target refuses it: {}. The cycle is rolled back; correct the target, and run `strandline apply` again",
            self.cause
        ))
    }
}

pub(super) struct Target {
    pub(super) session: Session,
    pub(super) history: bool,
    connector: String,
    tables: HashMap<(SchemaId, SchemaId), Rc<Table>>,
}

impl Target {
    pub(super) fn open(options: &Options, connector: &str) -> Result<Self> {
        let session = Session::open(&options.target, options.timeout)?;
        Ok(Self { session, history: options.history, connector: connector.to_owned(), tables: HashMap::new() })
    }

    pub(super) fn position(&self) -> Result<Position> {
        self.lock()?;
        self.session.script(CREATE_POSITIONS).map_err(|error| error.about("strandline.applied"))?;
        let position = self.stored_position()?;
        self.session.script("COMMIT").map(|_| position)
    }

    /// Begins the transaction of the cycle that follows `position`.
    pub(super) fn begin(&self, position: &Position) -> Result<()> {
        self.lock()?;
        if self.stored_position()? != *position {
            return Err(
                Kind::Fenced.error("another `strandline apply` has written this target; going on from where it is")
            );
        }
        Ok(())
    }

    pub(super) fn commit(&self, position: &Position) -> Result<()> {
        let stored = serde_json::to_string(position).map_err(|cause| Kind::Fatal.error(cause))?;
        let [connector, history] = self.identity();
        self.session.query(WRITE_POSITION, &[connector, history, (&FORMAT, Type::INT4), (&stored, Type::TEXT)])?;
        let cycle = format!("the cycle that ends at source.lsn {}", position.lsn);
        self.judge(self.session.client.batch_execute("COMMIT"))?.map_err(|refusal| refusal.into_error(cycle))
    }

    pub(super) fn provide(&mut self, shape: &Shape) -> Result<Rc<Table>> {
        if let Some(table) = self.tables.get(&shape.ids) {
            return Ok(table.clone());
        }
        let table = Table::provide(&self.session, shape, self.history).map_err(|error| error.about(&shape.table))?;
        Ok(self.tables.entry(shape.ids).or_insert(Rc::new(table)).clone())
    }

    /// The same, outside any cycle.
    pub(super) fn provide_alone(&mut self, shape: &Shape) -> Result<()> {
        if !self.tables.contains_key(&shape.ids) {
            self.lock()?;
            self.provide(shape)?;
            self.session.script("COMMIT")?;
        }
        Ok(())
    }

    /// Undoes `write` if the target refuses it, and leaves the transaction usable.
    pub(super) fn attempt(&self, write: impl FnOnce() -> Result<Verdict>) -> Result<Verdict> {
        self.session.script("SAVEPOINT attempt")?;
        let verdict = write()?;
        self.session.script(if verdict.is_ok() {
            "RELEASE attempt"
        } else {
            "ROLLBACK TO attempt; RELEASE attempt"
        })?;
        Ok(verdict)
    }

    pub(super) fn execute(&self, statements: &[String], parameters: &[Parameter]) -> Result<Verdict> {
        self.judge(async {
            for statement in statements {
                self.session.client.query_typed(statement, parameters).await?;
            }
            Ok(())
        })
    }

    /// Sends each piece as it is made, so that the server works beside us.
    pub(super) fn copy(&self, statement: &str, pieces: impl Iterator<Item = Vec<u8>>) -> Result<Verdict> {
        self.judge(async {
            let mut sink = pin!(self.session.client.copy_in::<_, Bytes>(statement).await?);
            for piece in pieces {
                sink.send(piece.into()).await?;
                self.session.heard.set(true);
            }
            sink.finish().await.map(drop)
        })
    }

    fn judge(&self, work: impl Future<Output = Result<(), tokio_postgres::Error>>) -> Result<Verdict> {
        let Err(error) = self.session.wait(async { Ok(work.await) })? else { return Ok(Ok(())) };
        error.as_db_error().and_then(Refusal::of).map(Err).ok_or_else(|| self.session.failure(&error))
    }

    fn lock(&self) -> Result<()> {
        self.session.script(BEGIN)?;
        // Known first, so that a long wait for the lock is not taken for a silent server.
        self.session.backend.set(self.session.json("SELECT pg_backend_pid()::text", &[])?);
        self.session.script(LOCK).map(drop)
    }

    fn stored_position(&self) -> Result<Position> {
        let stored: Option<(i32, serde_json::Value)> = self.session.json(READ_POSITION, &self.identity())?;
        let Some((format, position)) = stored else { return Ok(Position::default()) };
        serde_json::from_value(position).ok().filter(|_| format == FORMAT).ok_or_else(|| {
            Kind::Fatal.error(format!(
                "the row of {} in strandline.applied is not of format {FORMAT}; run the release that wrote it, \
                 or delete the row and run `strandline apply --reload`",
                self.connector
            ))
        })
    }

    fn identity(&self) -> [Parameter<'_>; 2] {
        [(&self.connector, Type::TEXT), (&self.history, Type::BOOL)]
    }
}
