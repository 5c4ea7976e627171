//! What only a kind of server knows, beyond its driver and its syntax: its catalog and its locks.
//!
//! Invariant: a snapshot's transaction begins in [`ServerSnapshot::catalog`], once its tables are
//! known. What was asked before that is asked again in it, and must have the same answer. Without a
//! catalog, each read is a transaction of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use super::ack_tokens::Pending;
use super::connection::{Connection, PlainRow};
use super::key_order::Division;
use super::syntax::Syntax;
use crate::config::TableName;
use crate::error::{Kind, Result};
use crate::plan::catalog::{Catalog, RelationId};
use crate::plan::{Table, TableEntry};
use crate::source::advice::{Facts, LogAccess, TrackerChange};
use crate::source::log::{Bell, Followed, Logged};
use crate::source::{Acknowledgement, ColumnOf, Extent, Rows, SnapshotInfo, Stamp};

pub(super) type Address<S> = <<S as Server>::Session as Connection>::Address;
pub(super) type Type<S> = <<S as Server>::Session as Connection>::Type;

/// Keeps what one snapshot leaves for the next.
pub(crate) trait Server: Sized + 'static {
    type Session: Connection;
    type Snapshot<'a>: ServerSnapshot<Session = Self::Session>;
    /// A query for the name to which privileges are granted.
    const ROLE: &str;

    fn new(address: &Address<Self>, timeout: Duration) -> Self;
    fn facts(address: &Address<Self>) -> Facts;
    /// Reads the server's clock, and begins no transaction.
    fn describe(&mut self, session: &Self::Session) -> Result<Self::Snapshot<'_>>;
    fn allow_log(&mut self, _bell: &Bell) {}
    fn release_log(&mut self) {}
    /// Skips whatever is locked, and leaves no transaction open. Returns how many rows it met.
    fn acknowledge(session: &Self::Session, pending: &Pending<Type<Self>>) -> Result<u64>;
    fn tracker_script(
        session: &Self::Session,
        connector: &str,
        change: TrackerChange,
    ) -> Result<String>;
    /// The error says what is left of the script's work.
    fn run_script(session: &Self::Session, script: &str) -> Result<()>;
}

/// The methods that have a namesake in [`Snapshot`](crate::source::Snapshot) or
/// [`DryRun`](crate::source::advice::DryRun) do what that says.
pub(crate) trait ServerSnapshot {
    type Session: Connection;
    type Syntax: Syntax<Type = <Self::Session as Connection>::Type>;
    /// While it lives, a read gives way to the application.
    type Watched;
    /// Without it, the method `log` is refused.
    const HAS_LOG: bool = false;

    fn info(&self) -> &SnapshotInfo;
    fn syntax(&self) -> Self::Syntax;
    fn clock(session: &Self::Session) -> Result<Stamp>;
    fn catalog(&mut self, session: &Self::Session, request: CatalogRequest) -> Result<Catalog>;
    fn read_log(&mut self, _session: &Self::Session, _tables: &[Followed]) -> Result<Vec<Logged>> {
        Ok(Vec::new())
    }
    fn log_access(&mut self, _session: &Self::Session) -> Result<Option<LogAccess>> {
        Ok(None)
    }
    fn unlogged_cascades(&self, _table: &Table) -> Vec<TableName> {
        Vec::new()
    }
    fn has_reused_catalog(&self) -> bool {
        false
    }
    fn may_hide(
        &self,
        session: &Self::Session,
        table: &TableName,
        column: Option<&str>,
    ) -> Result<bool>;
    fn omissions(&self, session: &Self::Session) -> Vec<String>;
    /// The server's guesses, at least for the schemas wanted. `bytes` is 0 where it has none.
    fn extents(
        &self,
        session: &Self::Session,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<BTreeMap<RelationId, Extent>>;

    /// Before the snapshot's connection reads the table. The result must live until it has.
    fn begin_read(&self, session: &Self::Session, table: &Table) -> Result<Option<Self::Watched>>;
    /// The same for a statement outside the snapshot.
    fn watch(&self, session: &Self::Session, table: &Table) -> Result<Self::Watched>;
    fn division(&self, session: &Self::Session, table: &Table) -> Division;
    fn is_bypassed(
        &mut self,
        session: &Self::Session,
        table: &Table,
        expected: RangeInclusive<u64>,
    ) -> Result<bool>;
    /// A number for each text. Those that the column would hold equal get the same.
    fn equality_classes(
        &mut self,
        session: &Self::Session,
        column: ColumnOf,
        texts: &[String],
    ) -> Result<Vec<u64>>;

    fn prepare_statements(
        &self,
        session: &Self::Session,
        table: &Table,
        rows: &Rows,
        acknowledgement: Option<&Acknowledgement>,
    ) -> Result<()>;
    fn unlock(&mut self, _session: &Self::Session) -> Result<()> {
        Ok(())
    }
    fn roll_back(&mut self, session: &Self::Session) -> Result<()>;
    fn validate(self, session: &Self::Session) -> Result<()>;
}

pub(crate) struct CatalogRequest<'a> {
    pub(crate) connector: &'a str,
    pub(crate) entries: &'a [TableEntry],
    /// The labels of the tables that will not be read.
    pub(crate) spared: &'a BTreeSet<String>,
    pub(crate) answers: Answers,
}

/// Queries from before the transaction, with their rows.
#[derive(Default)]
pub(crate) struct Answers(Vec<(String, Vec<PlainRow>)>);

impl Answers {
    pub(super) fn ask(
        &mut self,
        session: &impl Connection,
        query: String,
    ) -> Result<Vec<PlainRow>> {
        let rows = session.plain_rows(&query)?;
        self.0.push((query, rows.clone()));
        Ok(rows)
    }

    pub(crate) fn queries(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(query, _)| query.clone())
    }

    /// Asks each query again, now that the transaction has begun.
    pub(crate) fn confirm(&self, session: &impl Connection) -> Result<()> {
        for (query, rows) in &self.0 {
            if session.plain_rows(query)? != *rows {
                let cause =
                    "source.ready or config_table changed as the read began; it is tried again";
                return Err(Kind::Conflict.error(cause));
            }
        }
        Ok(())
    }
}
