//! What a cycle asks of the database. [`super::database::Database`] answers for real; the simulation has its own.

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::error::Result;
use crate::plan::catalog::Catalog;
use crate::plan::{Entry, Table};

/// Microseconds since 1970, by the database's clock.
pub(crate) type Stamp = i64;

/// Which transactions a read sees, in 64-bit ids.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// Every transaction below this has ended.
    pub(crate) xmin: u64,
    /// No transaction from this one on is seen.
    pub(crate) xmax: u64,
    /// How many between the two are still running; `None` on a standby, which does not tell.
    pub(crate) running: Option<u64>,
}

impl Snapshot {
    /// Whether nothing has committed since `earlier`. Below a fixed `xmax`, transactions can only end.
    pub(crate) fn is_same_as(&self, earlier: &Self) -> bool {
        self == earlier && self.running.is_some()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub(crate) struct OpenTransaction {
    /// `pg_locks.virtualtransaction`, which any role may see.
    pub(crate) id: String,
    /// Hidden from plain roles.
    pub(crate) began: Option<Stamp>,
    /// It has been prepared, and may have had another id before.
    pub(crate) prepared: bool,
}

/// The instant at which a cycle reads.
#[derive(Debug, Clone, Default, Deserialize)]
pub(crate) struct SnapshotInfo {
    pub(crate) database: String,
    /// The database's own time zone.
    pub(crate) zone: String,
    /// Read first, before `open` and the snapshot.
    pub(crate) clock: Stamp,
    /// `clock` on a primary. On a standby the last replayed commit, if there has been one.
    pub(crate) current_to: Option<Stamp>,
    pub(crate) open: Vec<OpenTransaction>,
    pub(crate) cluster: String,
    /// Differs after a restart, a crash or a promotion, any of which can undo a commit that we have seen.
    pub(crate) incarnation: String,
    pub(crate) standby: bool,
    /// The write-ahead log's position just before the snapshot, and just after.
    pub(crate) log_before: u64,
    #[serde(skip)]
    pub(crate) log_after: u64,
    #[serde(skip)]
    pub(crate) snapshot: Snapshot,
}

/// Some of a table's rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Rows {
    All,
    /// Those written by this transaction or a later one.
    WrittenSince(u64),
    StampedSince(Stamp),
    /// Those whose flag says pending.
    Pending,
    /// Those whose keys are in the tracker.
    Tracked,
    /// An outbox's first rows, in order.
    Oldest(usize),
    /// An outbox's rows with these ids.
    Listed(Vec<String>),
}

/// One `COPY`.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Read<'a> {
    /// The published columns. With `expected`, also a boolean: whether the row is among those.
    /// An outbox's rows end with their `xmin`.
    Images { rows: &'a Rows, expected: Option<&'a Rows> },
    /// The key of every other row.
    KeysOutside(&'a Rows),
    /// The keys that may have gone: tracked ones, or those of rows that no longer pass `where`.
    KeysAtRisk(&'a Rows),
    /// One text for each thing to acknowledge: a tracker's id, or a flagged row's version.
    Receipts(&'a Rows),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Count {
    /// The rows asked about. For a tracker, its entries.
    pub(crate) nominated: u64,
    /// All of the table's rows. Only counted for [`Rows::WrittenSince`].
    pub(crate) total: u64,
}

/// A published column.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ColumnOf<'a> {
    pub(crate) table: &'a Table,
    pub(crate) field: usize,
}

/// Takes one row's values, each behind its length, as binary `COPY` writes them.
pub(crate) type Visit<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

pub(crate) trait Source {
    /// Opens the one read-only transaction in which all that follows is read.
    fn begin(&mut self) -> Result<SnapshotInfo>;
    /// The answer to `ready`.
    fn is_ready(&mut self, query: &str) -> Result<bool>;
    /// The configuration's entries, with those of `config_table`, and the catalog for them.
    fn describe(&mut self, config: &Config) -> Result<(Vec<Entry>, Catalog)>;
    /// Counts rows of any number of tables in one statement.
    fn count(&mut self, questions: &[(&Table, &Rows)]) -> Result<Vec<Count>>;
    fn copy(&mut self, table: &Table, read: Read, visit: Visit) -> Result<()>;
    /// A number for each of a column's values, which are given in Avro. Two values get the same number where the
    /// column `compared_with` would hold them equal; without one, where their texts are equal.
    fn equality_classes(
        &mut self,
        column: ColumnOf,
        compared_with: Option<ColumnOf>,
        values: &[Vec<u8>],
    ) -> Result<Vec<u64>>;
    /// Ends the transaction; fails unless all that was read shows the snapshot's moment.
    fn validate_and_end(&mut self) -> Result<()>;
    /// Ends the transaction, if one is open, without waiting for anything.
    fn abandon(&mut self);
    /// Sets flags or deletes rows, naming exactly what was read. It skips whatever is locked.
    fn acknowledge(&mut self, table: &Table, receipts: &[String]) -> Result<()>;
}
