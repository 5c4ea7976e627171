//! What a two-way connector asks of either database, beyond reading it and writing it as a
//! [`Target`].
//!
//! Invariant: a partner gives way to the application. It skips rows that are locked, and waits for
//! no lock for long.

mod keys;
mod preparation;

use super::{Batch, StoredPosition, TableMapping, Target, Verdict};
use crate::error::Result;
use crate::plan::Table;
use crate::source;
pub(crate) use keys::{Counter, KeyGenerator};
pub(crate) use preparation::Sides;

pub(crate) trait Partner: Target {
    /// Opens a transaction that no other instance of this connector overlaps. Subscribers and other
    /// connectors may. Constraints are checked with each write.
    fn begin_exchange(&mut self) -> Result<Option<StoredPosition>>;
    /// Visits the rows that have the keys of these images, as a read would give them, and perhaps
    /// others. With `locks` the rows are locked until the commit; `false` if one of them is locked
    /// by somebody else.
    fn current(
        &mut self,
        table: &Table,
        mapping: &TableMapping,
        images: &[&[u8]],
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool>;
    /// [`Self::current`] for the rows that refer to a row, or that it refers to.
    fn linked(
        &mut self,
        table: &Table,
        mapping: &TableMapping,
        link: &Link,
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool>;
    /// Whether these deletes would set off a foreign key's action in one of the `synced` tables.
    fn would_cascade(&mut self, synced: &[Table], deletes: &Batch) -> Result<bool>;
    /// [`Target::write`], for rows of the `synced` tables. No trigger runs that does more than
    /// stamp a row. In other tables, foreign keys act as they do for the application, and a delete
    /// that only such a table forbids is refused as [`super::RefusalKind::Permanent`].
    fn write_changes(&mut self, synced: &[Table], batches: &[Batch]) -> Result<Verdict>;

    /// Whether a trigger of the table may do more than set columns of its own row.
    fn has_acting_triggers(&mut self, table: &Table) -> Result<bool>;
    /// Writes as the application would, and proves nothing. Only for nested work that is then undone,
    /// which after a refusal must be at once.
    fn write_with_triggers(&mut self, batch: &Batch) -> Result<Verdict>;
    /// Begins a part of the transaction that can be undone alone. Parts do not overlap.
    fn begin_nested(&mut self) -> Result<()>;
    fn end_nested(&mut self, ending: Ending) -> Result<()>;

    /// Undoes all since [`Self::begin_exchange`], and begins again.
    fn start_over(&mut self) -> Result<()>;

    /// The journal is a series of chunks, which commit with the rows.
    fn append_to_journal(&mut self, place: u32, chunk: &[u8]) -> Result<()>;
    fn read_journal(&mut self, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
    fn clear_journal(&mut self) -> Result<()>;

    /// Whether a sequence, an identity or `AUTO_INCREMENT` fills a column of the key. The server is
    /// asked once in a transaction.
    fn has_generated_key(&mut self, table: &Table) -> Result<bool>;
    /// By the columns of the key.
    fn key_generators(&mut self, table: &Table) -> Result<Vec<Option<KeyGenerator>>>;
    /// The last of the counter's coming numbers that the column already holds.
    fn furthest_key(&mut self, table: &Table, column: &str, of: Counter) -> Result<Option<i128>>;
    /// The statements with which an administrator makes the change. It runs none of them.
    fn recounting(&mut self, table: &Table, recount: &Recount) -> Result<Vec<String>>;

    /// The triggers that would run on our writes to the table, and must not.
    fn unguarded_triggers(&mut self, table: &Table) -> Result<Vec<UnguardedTrigger>>;
    /// The statements that would grant what is missing to write these tables.
    fn missing_grants(&mut self, tables: &[Table]) -> Result<Vec<String>>;
}

/// Leads from one row to those of another table that have its values.
pub(crate) struct Link<'a> {
    pub(crate) mapping: &'a TableMapping,
    pub(crate) image: &'a [u8],
    /// Fields of the image, none of them NULL, and the other table's field for each.
    pub(crate) from: &'a [usize],
    pub(crate) to: &'a [usize],
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Keep,
    Undo,
}

/// How a generator is to count from now on.
pub(crate) struct Recount<'a> {
    pub(crate) generator: &'a KeyGenerator,
    pub(crate) counter: Counter,
    /// The other side is on the same server.
    pub(crate) shares_server: bool,
}

pub(crate) struct UnguardedTrigger {
    pub(crate) name: String,
    /// The statements that make it skip our writes.
    pub(crate) guard: Vec<String>,
}
