//! A session that writes rows.
//!
//! Invariant: the server's error code alone tells a refused row from a failure of the target.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::ops::Deref;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::{SinkExt, TryStreamExt};
use postgres_protocol::escape::escape_identifier as identifier;
use tokio_postgres::Row;
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::types::Type;

use super::cascade::DetailKey;
use super::references::References;
use super::relation::{ForeignKey, Oid, TargetCatalog};
use super::statements::combine;
use crate::config::{TableName, ident};
use crate::db::postgres::session::{Parameter, Session};
use crate::error::Result;
use crate::target::{Refusal, RefusalKind, WriteResult, verdict};

pub(super) struct WriteSession {
    /// Dropped before the session is.
    pub(super) catalog: RefCell<TargetCatalog>,
    session: Session,
    pub(super) history: bool,
    /// In two-way sync, the synced tables with their partitions.
    pub(super) synced: Option<BTreeSet<Oid>>,
    /// The tables that this transaction writes with the triggers off.
    pub(super) silenced: HashMap<TableName, Rc<References>>,
    /// The tables with a trigger that the replica role would wrongly turn off, or on.
    pub(super) never_silenced: BTreeSet<TableName>,
    /// The subjects of the warnings so far.
    warned_of: RefCell<BTreeSet<String>>,
}

impl Deref for WriteSession {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl WriteSession {
    pub(super) fn new(session: Session, history: bool) -> Self {
        Self {
            catalog: RefCell::default(),
            session,
            history,
            synced: None,
            silenced: HashMap::new(),
            never_silenced: BTreeSet::new(),
            warned_of: RefCell::default(),
        }
    }

    pub(super) fn link(&self, key: &Rc<ForeignKey>) -> Result<DetailKey> {
        let detail = self.catalog.borrow_mut().by_oid(self, key.detail)?;
        let key = key.clone();
        let is_synced = self.is_synced(&detail.family);
        Ok(DetailKey {
            key,
            detail,
            is_synced,
            through: None,
        })
    }

    /// Whether one of these tables takes changes of its own. For a subscriber, any may.
    pub(super) fn is_synced(&self, family: &[Oid]) -> bool {
        let synced = self.synced.as_ref();
        synced.is_none_or(|synced| family.iter().any(|oid| synced.contains(oid)))
    }

    pub(super) fn warn_once(&self, subject: String, warning: &str) {
        if self.warned_of.borrow_mut().insert(subject) {
            tracing::warn!("{warning}");
        }
    }

    pub(super) fn holds(&self, condition: &str, parameters: &[Parameter]) -> Result<bool> {
        self.json(&format!("SELECT to_json({condition})::text"), parameters)
    }

    /// `CREATE SCHEMA IF NOT EXISTS` would take the privilege even where the schema exists.
    pub(super) fn provide_schema(&self, schema: &str) -> Result<()> {
        let exists = "EXISTS (SELECT FROM pg_namespace WHERE nspname = $1::name)";
        if !self.holds(exists, &[(&schema, Type::TEXT)])? {
            self.script(&format!("CREATE SCHEMA {}", identifier(schema)))?;
        }
        Ok(())
    }

    /// [`Session::wait`], for work on rows.
    pub(super) fn attempt<T>(
        &self,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> WriteResult<T> {
        let outcome = self.wait(async { Ok(work.await) })?;
        outcome.map_err(|error| match error.as_db_error().and_then(refusal_of) {
            Some(refusal) => refusal.into(),
            None => self.failure(&error).into(),
        })
    }

    pub(super) fn rows(&self, sql: &str, parameters: &[Parameter]) -> WriteResult<Vec<Row>> {
        self.attempt(self.client.query_typed(sql, parameters))
    }

    /// Visits a query's rows as they come, so that there may be any number.
    pub(super) fn each_row(
        &self,
        sql: &str,
        parameters: &[Parameter],
        mut visit: impl FnMut(&Row) -> Result<()>,
    ) -> WriteResult {
        let visited = self.attempt(async {
            let parameters = parameters.iter().cloned();
            let mut rows = pin!(self.client.query_typed_raw(sql, parameters).await?);
            while let Some(row) = rows.try_next().await? {
                self.note_progress();
                if let Err(error) = visit(&row) {
                    return Ok(Err(error));
                }
            }
            Ok(Ok(()))
        });
        Ok(visited??)
    }

    /// Gives the number of rows. Each piece is sent as it is made, so the server works beside us.
    pub(super) fn copy_in(
        &self,
        statement: &str,
        pieces: impl Iterator<Item = Vec<u8>>,
    ) -> WriteResult<u64> {
        self.attempt(async {
            let mut sink = pin!(self.client.copy_in::<_, Bytes>(statement).await?);
            for piece in pieces {
                sink.send(piece.into()).await?;
                self.note_progress();
            }
            sink.finish().await
        })
    }

    /// Gives the number of rows that each step has written.
    pub(super) fn run_steps(
        &self,
        steps: &[String],
        parameters: &[Parameter],
    ) -> WriteResult<Vec<i64>> {
        // A history has no foreign keys, and its steps must see each other's work.
        let together = if self.history { 1 } else { steps.len().max(1) };
        let mut counts = Vec::new();
        for steps in steps.chunks(together) {
            counts.extend(self.rows(&combine(steps), parameters)?[0].get::<_, Vec<i64>>(0));
        }
        Ok(counts)
    }

    /// Leaves the transaction usable after a refusal.
    pub(super) fn all_or_nothing<T>(
        &self,
        work: impl FnOnce() -> WriteResult<T>,
    ) -> WriteResult<T> {
        self.script("SAVEPOINT attempt")?;
        let verdict = verdict(work())?;
        self.script(match verdict {
            Ok(_) => "RELEASE attempt",
            Err(_) => "ROLLBACK TO attempt; RELEASE attempt",
        })?;
        Ok(verdict?)
    }
}

/// Wrong data, a violated constraint, or an exception from a trigger.
fn refusal_of(error: &DbError) -> Option<Refusal> {
    let code = error.code();
    if !["22", "23", "27", "44", "P0"].contains(&code.code().get(..2)?) {
        return None;
    }
    let mut refusal = Refusal::because(error.message());
    // Other details quote the whole row.
    if let Some(detail) = error.detail().filter(|detail| detail.starts_with("Key ")) {
        refusal.cause += &format!(" ({detail})");
    }
    refusal.kind = match *code {
        SqlState::UNIQUE_VIOLATION | SqlState::EXCLUSION_VIOLATION => RefusalKind::Collision,
        SqlState::FOREIGN_KEY_VIOLATION | SqlState::RESTRICT_VIOLATION => RefusalKind::Reference,
        _ => RefusalKind::Permanent,
    };
    let Some((schema, table)) = error.schema().zip(error.table()) else {
        return Some(refusal);
    };
    let [schema, table] = [schema, table].map(String::from);
    let table = TableName { schema, table };
    let is_nested = error.where_().is_some();
    if refusal.kind != RefusalKind::Permanent {
        let remedy = |name| make_deferrable(name, &table, refusal.kind);
        refusal.remedy = error.constraint().map(remedy);
    } else if *code == SqlState::NOT_NULL_VIOLATION && is_nested {
        refusal.nulled = error.column().map(|name| (table, name.to_owned()).into());
    }
    Some(refusal)
}

pub(super) fn make_deferrable(constraint: &str, table: &TableName, kind: RefusalKind) -> String {
    let name = ident(constraint);
    let advice = format!("make the constraint {name} of {table} DEFERRABLE");
    match kind {
        RefusalKind::Collision => {
            format!("if rows swap their values, {advice}, which no foreign key may then refer to")
        }
        _ => format!(
            "if the cycle's changes have no valid order, {advice} and NO ACTION, \
             or use --as-replica"
        ),
    }
}
