//! What a two-way connector remembers beyond a one-way one. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::ServerState;
use crate::config::Side;
use crate::event::projection::Renames;
use crate::plan::Table;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SyncState {
    /// The source's, and the peer's.
    pub(crate) sides: [SideState; 2],
    pub(crate) peer_server: ServerState,
    /// By a table's label and a column: the side that has the column alone, or that had and has yet
    /// to fill it on the other.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) lone_columns: BTreeMap<String, BTreeMap<String, Side>>,
    /// By a table's label, until all its rows have been exchanged under the new names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) renames: BTreeMap<String, Renames>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SideState {
    /// The token in the side's ledger. Another database has another.
    pub(crate) token: String,
    /// The side's ledger has come at least this far. A database with a lower serial lacks rows that
    /// were published.
    pub(crate) serial: u64,
    /// The deliveries to the side have been published up to this serial; and of the next, this many
    /// conflicts.
    pub(crate) settled: u64,
    pub(crate) conflicts_sent: u64,
    /// The side's refusals that have been recorded.
    pub(crate) refused: BTreeSet<RefusalId>,
    /// By a table's label: the rows that the side has not taken.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) waiting: BTreeMap<String, WaitingRows>,
}

/// A hash of a refused row in the high bits, and of the cause in the low ones. A conflict record
/// has all that it is made of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct RefusalId(pub(crate) u64);

impl RefusalId {
    const CAUSE: u64 = 0xffff;

    pub(crate) fn of(table: &str, key: &str, cause: &str) -> Self {
        let Self(row) = *Self::all_of(table, key).start();
        Self(row | xxh3_64(cause.as_bytes()) & Self::CAUSE)
    }

    /// The ids of a row, whatever the cause.
    pub(crate) fn all_of(table: &str, key: &str) -> RangeInclusive<Self> {
        let row = xxh3_64([table, key].concat().as_bytes());
        Self(row & !Self::CAUSE)..=Self(row | Self::CAUSE)
    }
}

/// One table's rows that wait for a side.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct WaitingRows {
    pub(crate) rows: u64,
    /// Of the first row that was refused, or else of the first.
    pub(crate) key: String,
    pub(crate) cause: String,
    /// That row was refused, or has waited in two cycles running. Meeting a lock once is routine.
    pub(crate) is_stuck: bool,
}

impl SyncState {
    /// Whether one side has gained a column of the table that the other has yet to fill.
    pub(crate) fn is_filling(&self, table: &Table) -> bool {
        let mut lone = self.lone_columns.get(&table.label).into_iter().flatten();
        lone.any(|(column, _)| table.output.value.layout.position(column).is_some())
    }

    pub(crate) fn of(&mut self, side: Side) -> &mut SideState {
        &mut self.sides[side as usize]
    }
}
