//! What a cycle asks of the database that it reads, in terms that fit any database.
//!
//! Invariant: rows are read only through a [`Snapshot`], which borrows the connection. So nothing
//! is read outside one, and nothing is acknowledged while one is open.

pub(crate) mod advice;
mod extras;
pub(crate) mod log;
mod rows;
mod timeline;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use serde::Deserialize;
use serde_json::Value;

pub(crate) use crate::checkpoint::Stamp;
use crate::checkpoint::load::KeyBound;
use crate::config::TableName;
use crate::error::{Kind, Result};
use crate::plan::catalog::Catalog;
use crate::plan::{Column, Plan, Table, TableEntry};
pub(crate) use extras::Extras;
use log::{Bell, Followed, Logged};
pub(crate) use rows::{Acknowledgement, BadRow, Count, Extent, Question, Read, Row, Rows, Values};
pub(crate) use timeline::{Continuity, OpenTransaction, Since, SnapshotInfo, Timeline};

pub(crate) type EachRow<'a> = &'a mut dyn FnMut(Row) -> Result<()>;
pub(crate) type EachBytes<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

pub(crate) trait Source {
    /// Opens the one read-only transaction in which a cycle reads.
    fn begin(&mut self) -> Result<Box<dyn Snapshot + '_>>;
    /// Sets flags or deletes rows just as read, skipping locked ones. Returns how many it met.
    fn acknowledge(
        &mut self,
        table: &Table,
        how: &Acknowledgement,
        ack_tokens: &[String],
    ) -> Result<u64>;
    /// Lets snapshots open the log when they are asked about it, and keep it open. Its reader rings
    /// the bell. Until this is called, nothing opens the log. It is called before every cycle.
    fn allow_log(&mut self, _bell: &Bell) {}
    /// Closes the log, so that the server keeps nothing for us, and takes that permission back.
    fn release_log(&mut self) {}
}

/// The database at one instant. Dropping it ends the transaction, without waiting for anything.
pub(crate) trait Snapshot {
    fn info(&self) -> &SnapshotInfo;
    /// The database's clock now, which is later than the snapshot.
    fn clock(&mut self) -> Result<Stamp>;
    /// The answer to `ready`.
    fn is_ready(&mut self, query: &str) -> Result<bool>;
    /// The enabled rows of `config_table`, by name.
    fn config_rows(&mut self, table: &TableName) -> Result<Vec<ConfigRow>>;
    /// Names tables that will not be read, by their labels, so that they are not locked either.
    fn spare(&mut self, _tables: BTreeSet<String>) {}
    /// A back end that must know its tables first fixes the snapshot's instant only here.
    fn catalog(&mut self, connector: &str, entries: &[TableEntry]) -> Result<Catalog>;
    /// A text that differs after any change to the catalog that could make a read by the plan wrong.
    /// It spares cycles that a log wakes the catalog. `None` unless it costs far less than that.
    fn catalog_version(&mut self, _plan: &Plan) -> Result<Option<String>> {
        Ok(None)
    }
    /// Whether the last catalog was an earlier snapshot's, and so cost the server nothing.
    fn has_reused_catalog(&self) -> bool {
        false
    }
    /// Whether a table or a column that the catalog lacks may only be hidden from our role.
    fn may_hide(&mut self, _table: &TableName, _column: Option<&str>) -> Result<bool> {
        Ok(false)
    }
    /// A warning for each thing that the last catalog left out, and that a user may expect.
    fn omissions(&self) -> Vec<String> {
        Vec::new()
    }
    /// Counts rows of many tables at once. An error that one table causes names that table.
    fn count(&mut self, questions: &[Question]) -> Result<Vec<Count>>;
    /// An error that one table causes names that table.
    fn measure(&mut self, tables: &[&Table]) -> Result<Vec<Extent>>;
    /// `None` unless the table has an order of keys in which a range costs less than all rows do.
    fn key_ranges<'a>(&'a self, _table: &'a Table) -> Option<Box<dyn KeyRanges + 'a>> {
        None
    }
    fn read(&mut self, table: &Table, read: Read, visit: EachRow) -> Result<()>;
    /// Reads the log up to this snapshot, and answers for each table. These are all the tables to
    /// follow, due or not. A log that fails is no error, but [`Logged::Unavailable`].
    fn read_log(&mut self, tables: &[Followed]) -> Result<Vec<Logged>> {
        let cause = format!("the log of {} cannot be read", self.info().product);
        Ok(vec![Logged::Unavailable(cause); tables.len()])
    }
    /// The oldest stamp among those of these rows that are written, but not yet seen by the
    /// snapshot. For a back end that cannot list [`SnapshotInfo::open`] transactions. The rows are
    /// [`Rows::StampedSince`].
    fn oldest_unseen(&mut self, _table: &Table, _rows: &Rows) -> Result<Option<Stamp>> {
        Ok(None)
    }
    /// Whether the table was written in a way that neither its method nor its version shows, as by
    /// a bulk load. If it was not, it has the `expected` number of rows. Only a sweep is at stake,
    /// so the answer may be `false` where it costs much.
    fn is_bypassed(&mut self, _table: &Table, _expected: RangeInclusive<u64>) -> Result<bool> {
        Ok(false)
    }
    /// One text for each thing to acknowledge: a tracker entry's id, or a flagged row's version.
    fn ack_tokens(&mut self, table: &Table, rows: &Rows, visit: EachBytes) -> Result<()>;
    /// A number for each of a column's values, which are given in Avro. Two values get the same
    /// number where the column `compared_with` would hold them equal; without one, where their
    /// texts are equal.
    fn equality_classes(
        &mut self,
        column: ColumnOf,
        compared_with: Option<ColumnOf>,
        values: &[Vec<u8>],
    ) -> Result<Vec<u64>>;
    /// A column's values, which are given in Avro, as [`Values`] has them for `sought_in`.
    fn texts(
        &self,
        column: ColumnOf,
        sought_in: ColumnOf,
        values: &[Vec<u8>],
    ) -> Result<Vec<String>>;
    /// What only some servers can do to make a read cheaper.
    fn extras(&mut self) -> Option<&mut dyn Extras> {
        None
    }
    /// Validates the reads so far and lets go of their locks, where the server allows that.
    fn unlock(&mut self) -> Result<()> {
        Ok(())
    }
    /// Ends the transaction. It fails unless all that was read shows the snapshot's instant.
    fn validate(self: Box<Self>) -> Result<()>;
}

/// One table of a snapshot, in the order of its keys.
pub(crate) trait KeyRanges {
    /// Names the order. The name differs whenever the order may.
    fn order(&self) -> String;
    /// The key that is `rows` rows beyond `after`. `None` if the table ends first.
    fn key_after(&self, after: Option<&KeyBound>, rows: u64) -> Result<Option<KeyBound>>;
    /// The rows beyond one key, up to and including another.
    fn rows_between(&self, after: Option<&KeyBound>, through: Option<&KeyBound>) -> Result<Rows>;
}

#[derive(Debug, Deserialize)]
pub(crate) struct ConfigRow {
    pub(crate) name: String,
    pub(crate) settings: Value,
}

impl ConfigRow {
    /// For a database that keeps the settings as text.
    pub(crate) fn parse(name: &str, settings: &[u8]) -> Result<Self> {
        let not_json = |cause| {
            Kind::Held.error(format!(
                "the settings of {name} are not JSON: {cause}; correct them"
            ))
        };
        Ok(Self {
            name: name.to_owned(),
            settings: serde_json::from_slice(settings).map_err(not_json)?,
        })
    }
}

/// A published column.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ColumnOf<'a> {
    pub(crate) table: &'a Table,
    pub(crate) field: usize,
}

impl<'a> ColumnOf<'a> {
    pub(crate) fn column(self) -> &'a Column {
        &self.table.row.columns[self.field]
    }
}
