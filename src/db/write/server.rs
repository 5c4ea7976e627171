//! What a database supplies to [`super::SqlTarget`], apart from its [`TargetSchema`].

use std::rc::Rc;
use std::time::Duration;

use super::{TargetSchema, TargetTable, TargetType, WantedTable};
use crate::config::TableName;
use crate::error::Result;
use crate::source::Stamp;
use crate::target::{Batch, Contents, EventRow, RowDigest, Settings, WriteResult};

/// What a transaction is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// Only reads, and sees one snapshot.
    Read,
    /// Waits for locks as long as they are held, and defers the constraints that it can.
    Apply,
    /// Gives up any wait for a lock within about a second, and defers no constraint.
    TwoWay,
}

/// A table that we keep in the database. Its name and its columns are a format.
pub(crate) struct OwnTable {
    pub(crate) name: &'static str,
    pub(crate) columns: &'static str,
}

/// One connection to a target.
pub(crate) trait TargetServer: Sized {
    type Address;
    type Type: TargetType;
    /// Has the columns `connector`, `history`, `format` and `position`, in that order.
    const POSITIONS: OwnTable;

    fn open(address: &Self::Address, timeout: Duration, settings: &Settings) -> Result<Self>;
    fn schema(&self) -> impl TargetSchema<Type = Self::Type>;
    fn literal(text: &str) -> String;
    fn run(&self, statement: &str) -> WriteResult;
    fn holds(&self, condition: &str) -> Result<bool>;
    /// The rows of a query that gives a `bigint` and a text.
    fn numbered_texts(&self, query: &str) -> Result<Vec<(i64, String)>>;

    /// Where the table of batches is. Its name is a format.
    fn batches_table(&self) -> TableName;
    fn has_own_table(&self, table: &OwnTable) -> Result<bool>;
    /// Leaves the transaction open. Another connector may be creating the same table.
    fn create_own_table(&self, table: &OwnTable) -> Result<()>;
    /// The format and the position of the row that this `FROM` clause finds.
    fn read_position(&self, row: &str) -> Result<Option<(i32, String)>>;

    fn begin(&mut self, purpose: Purpose) -> Result<()>;
    /// Holds the database's lock of this name until the commit.
    fn lock(&mut self, name: &str) -> Result<()>;
    fn is_locked(&self, name: &str) -> Result<bool>;
    /// See [`crate::target::Target::check_each_write`].
    fn check_each_write(&mut self) -> Result<()> {
        Ok(())
    }
    /// Makes the checks that the transaction's writes have put off.
    fn finish_writing(&mut self) -> WriteResult;
    fn commit(&mut self) -> WriteResult;

    /// See [`crate::target::Target::move_sequences`].
    fn move_sequences(&self, table: &WantedTable) -> Result<()>;
}

/// A table of the server `D`, matched with its events.
pub(crate) type Matched<D> = Rc<TargetTable<<D as TargetServer>::Type>>;
/// Rows, with the table that takes them.
pub(crate) type Write<'a, T> = (Rc<TargetTable<T>>, &'a Batch<'a>);
pub(crate) type TableLoad<'a, T> = (Rc<TargetTable<T>>, &'a dyn Contents);
pub(crate) type VisitDigest<'a> = &'a mut dyn FnMut(RowDigest) -> Result<()>;

/// A way to write rows. Each method keeps the promises of its namesake in `Target`.
pub(crate) trait Executor: TargetServer {
    fn bulk_insert(&mut self, write: &Write<Self::Type>, are_new: bool) -> WriteResult<bool>;
    fn write(&mut self, writes: &[Write<Self::Type>]) -> WriteResult;
    fn load(&mut self, loads: &[TableLoad<Self::Type>], prunes: bool, at: Stamp) -> Result<()>;

    /// These digests have a hash for each of the table's columns, and not for each field.
    fn digest_stored(&self, table: &Matched<Self>, visit: VisitDigest) -> WriteResult;
    fn digest_published(
        &self,
        table: &Matched<Self>,
        rows: &[EventRow],
    ) -> WriteResult<Vec<RowDigest>>;
}
