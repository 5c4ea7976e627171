//! A database as one side of two-way sync: its lock, its ledger and its journal.
//!
//! Invariant: a connector takes only a lock of its own, and waits for no lock for long. It holds
//! one side's lock while it asks for the other's, so with a shared lock two connectors of opposite
//! roles would wait for each other.

use xxhash_rust::xxh3::xxh3_64;

use super::{Executor, Matched, OwnTable, Purpose, SqlTarget, TableNames, Write};
use crate::error::Result;
use crate::plan::Table;
use crate::source::{self, Read, Rows};
use crate::target::{Batch, Partner, Review, StoredPosition, TableMapping};

/// The form in which [`Partner::current`] gives its rows.
pub(crate) const WHOLE_ROWS: Read = Read::Images {
    rows: &Rows::All,
    expected: None,
};

/// What a database supplies for two-way sync. [`Partner`] describes the methods that it has too.
pub(crate) trait TwoWayServer: Executor {
    /// Has the columns `connector`, `place` and `chunk`, in that order.
    const JOURNAL: OwnTable;

    fn current(
        &mut self,
        table: &Table,
        stored: &Matched<Self>,
        images: &[&[u8]],
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool>;
    fn would_cascade(&mut self, deletes: &Write<Self::Type>) -> Result<bool>;
    fn review(&self, tables: &[Table]) -> Result<Review>;

    /// Runs the statement that `statement` makes of the SQL for these bytes.
    fn run_with_bytes(&self, bytes: &[u8], statement: impl FnOnce(&str) -> String) -> Result<()>;
    /// Visits the values of a query that has one column, of bytes.
    fn each_bytes(&self, query: &str, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
}

impl<D: TwoWayServer> Partner for SqlTarget<D> {
    fn begin_exchange(&mut self) -> Result<Option<StoredPosition>> {
        self.start(Purpose::TwoWay, &TableNames::new())?;
        // A hash, since servers limit the length of a lock's name.
        let hash = xxh3_64(self.name.as_bytes());
        let lock = format!("strandline two-way {hash:016x}");
        self.server.lock(&lock)?;
        self.provide_own(&D::POSITIONS)?;
        self.provide_own(&D::JOURNAL)?;
        self.first_position()
    }

    fn current(
        &mut self,
        table: &Table,
        mapping: &TableMapping,
        images: &[&[u8]],
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool> {
        let stored = self.table(mapping)?;
        self.server.current(table, &stored, images, locks, visit)
    }

    fn would_cascade(&mut self, deletes: &Batch) -> Result<bool> {
        let table = self.table(deletes.mapping)?;
        self.server.would_cascade(&(table, deletes))
    }

    fn start_over(&mut self) -> Result<()> {
        let began_at = self.began_at.clone();
        // With nothing left to commit, that only lets go of our lock.
        let ended = self.server.run("ROLLBACK");
        let ended = ended.and_then(|()| self.server.commit());
        ended.map_err(|error| error.into_error("a rollback"))?;
        self.begin_exchange()?;
        if self.began_at == began_at {
            Ok(())
        } else {
            Err(super::overtaken())
        }
    }

    fn append_to_journal(&mut self, place: u32, chunk: &[u8]) -> Result<()> {
        let (journal, connector) = (D::JOURNAL.name, &self.connector);
        self.server.run_with_bytes(chunk, |chunk| {
            format!("INSERT INTO {journal} VALUES ({connector}, {place}, {chunk})")
        })
    }

    fn read_journal(&mut self, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (journal, ours) = (D::JOURNAL.name, &self.connector);
        let query = format!("SELECT chunk FROM {journal} WHERE connector = {ours} ORDER BY place");
        self.server.each_bytes(&query, visit)
    }

    fn clear_journal(&mut self) -> Result<()> {
        let (journal, ours) = (D::JOURNAL.name, &self.connector);
        let delete = format!("DELETE FROM {journal} WHERE connector = {ours}");
        let cleared = self.server.run(&delete);
        cleared.map_err(|error| error.into_error(journal))
    }

    fn review(&mut self, tables: &[Table]) -> Result<Review> {
        self.server.review(tables)
    }
}
