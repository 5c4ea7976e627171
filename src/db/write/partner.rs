//! A database as one side of two-way sync: its lock, its ledger and its journal.
//!
//! Invariant: a connector takes only a lock of its own, and waits for no lock for long. It holds
//! one side's lock while it asks for the other's, so with a shared lock two connectors of opposite
//! roles would wait for each other.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64;

use super::SqlTarget;
use super::server::{Executor, Matched, OwnTable, Purpose};
use super::table::TargetTable;
use crate::error::Result;
use crate::plan::Table;
use crate::source;
use crate::target::{Batch, Partner, Review, StoredPosition, TableMapping};

/// The rows that [`Partner::current`] asks for.
pub(crate) struct Lookup<'a> {
    pub(crate) table: &'a Table,
    pub(crate) mapping: &'a TableMapping,
    pub(crate) images: &'a [&'a [u8]],
    pub(crate) locks: bool,
}

/// What a database supplies for two-way sync. [`Partner`] describes the methods that it has too.
pub(crate) trait TwoWayServer: Executor {
    /// Has the columns `connector`, `place` and `chunk`, in that order.
    const JOURNAL: OwnTable;

    fn current(
        &mut self,
        stored: &TargetTable<Self::Type>,
        lookup: Lookup,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool>;
    fn would_cascade(&mut self, table: &Matched<Self>, deletes: &Batch) -> Result<bool>;
    fn review(&self, tables: &[Table]) -> Result<Review>;

    /// Runs the statement that `statement` makes of the SQL for these bytes.
    fn run_with_bytes(&self, bytes: &[u8], statement: impl FnOnce(&str) -> String) -> Result<()>;
    /// Visits the values of a query that has one column, of bytes.
    fn each_bytes(&self, query: &str, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
}

impl<D: TwoWayServer> SqlTarget<D> {
    /// This connector's chunks, for a `FROM` clause.
    fn our_journal(&self) -> String {
        format!(
            "{} WHERE connector = {}",
            D::JOURNAL.name,
            D::literal(&self.settings.connector)
        )
    }
}

impl<D: TwoWayServer> Partner for SqlTarget<D> {
    fn begin_exchange(&mut self) -> Result<Option<StoredPosition>> {
        self.start(Purpose::TwoWay, &BTreeSet::new())?;
        // A hash, since servers limit the length of a lock's name.
        let connector = xxh3_64(self.settings.connector.as_bytes());
        self.server
            .lock(&format!("strandline two-way {connector:016x}"))?;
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
        self.server.current(
            &stored,
            Lookup {
                table,
                mapping,
                images,
                locks,
            },
            visit,
        )
    }

    fn would_cascade(&mut self, deletes: &Batch) -> Result<bool> {
        let table = self.table(deletes.mapping)?;
        self.server.would_cascade(&table, deletes)
    }

    fn append_to_journal(&mut self, place: u32, chunk: &[u8]) -> Result<()> {
        let journal = D::JOURNAL.name;
        let connector = D::literal(&self.settings.connector);
        self.server.run_with_bytes(chunk, |chunk| {
            format!("INSERT INTO {journal} VALUES ({connector}, {place}, {chunk})")
        })
    }

    fn read_journal(&mut self, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let query = format!("SELECT chunk FROM {} ORDER BY place", self.our_journal());
        self.server.each_bytes(&query, visit)
    }

    fn clear_journal(&mut self) -> Result<()> {
        let cleared = self
            .server
            .run(&format!("DELETE FROM {}", self.our_journal()));
        cleared.map_err(|error| error.into_error(D::JOURNAL.name))
    }

    fn review(&mut self, tables: &[Table]) -> Result<Review> {
        self.server.review(tables)
    }
}
