//! The checkpoint's records of a topic, and of each table in it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use super::links::TableLinks;
use super::load::Load;
use super::recent::RecentRows;
use super::side::SideTable;
use super::{SnapshotPosition, Stamp, is_default};
use crate::config::Side;
use crate::delta::digest::Digest;
use crate::event::avro::SchemaId;
use crate::plan::catalog::RelationId;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TopicState {
    pub(crate) id: String,
    /// For each partition, the offset after our last record.
    pub(crate) ends: Vec<i64>,
    /// Somebody else created the topic, so `teardown` leaves it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) adopted: bool,
    /// By label. Each table is a record of its own.
    #[serde(skip)]
    pub(crate) tables: BTreeMap<String, TableState>,
}

impl TopicState {
    /// Whether the connector has committed anything to the topic.
    pub(crate) fn has_events(&self) -> bool {
        self.ends.iter().any(|&end| end > 0)
    }

    /// Whether subscribers read it. Until it has a table, that is not known.
    pub(crate) fn is_public(&self) -> bool {
        self.tables.values().any(|table| !table.is_private)
    }
}

/// A schema's id in the registry, and a hash of its text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub(crate) id: SchemaId,
    pub(crate) hash: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableState {
    pub(crate) key: Pin,
    pub(crate) value: Pin,
    /// Which fields of the key choose the partition, if not all.
    pub(crate) route: Vec<usize>,
    pub(crate) digest: Digest,
    /// `None` until the initial load has ended.
    pub(crate) marks: Option<Marks>,
    /// Dead-lettered rows: a hash of the key, and one of the row.
    pub(crate) dead: BTreeMap<u64, u64>,
    /// Columns that had gone when a row with a value in them was replaced. A subscriber may still
    /// hold that value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) stale_columns: BTreeSet<String>,
    /// The table has left the topic, and a resync has removed its keys.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) retired: bool,
    /// What was last read under this name. It tells a renamed or replaced table from a new one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) relation: Option<RelationId>,
    #[serde(rename = "fate", default, skip_serializing_if = "is_default")]
    pub(crate) disposition: Option<Disposition>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) load: Option<Load>,
    /// The labels of the other tables that it refers to, for subscribers that choose among them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) headers: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) links: TableLinks,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) peer: Option<PeerTable>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) hidden: Option<Hidden>,
    /// Of a two-way connector: the source's, and the peer's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) sides: [SideTable; 2],
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) recent: RecentRows,
    /// Its records are no events, and only serve to rebuild the mirror.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_private: bool,
}

impl TableState {
    /// Whether the table is no longer published to this topic.
    pub(crate) fn has_left(&self) -> bool {
        self.retired
            || self
                .disposition
                .as_ref()
                .is_some_and(|disposition| disposition.has_left)
    }

    pub(crate) fn marks_of(&self, side: Side) -> Option<&Marks> {
        match side {
            Side::Source => self.marks.as_ref(),
            Side::Peer => self.peer.as_ref().map(|peer| &peer.marks),
        }
    }

    /// The side's marks, and its dead-lettered rows.
    pub(crate) fn read_of(&mut self, side: Side) -> (&mut Marks, &mut BTreeMap<u64, u64>) {
        match side {
            Side::Source => (self.marks.get_or_insert_default(), &mut self.dead),
            Side::Peer => {
                let PeerTable { marks, dead } = self.peer.get_or_insert_default();
                (marks, dead)
            }
        }
    }
}

/// How far a table has been read on the peer. Only a table that both sides have had from its first
/// row on has one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PeerTable {
    pub(crate) marks: Marks,
    pub(crate) dead: BTreeMap<u64, u64>,
}

/// The columns of a table that hides some, by which a hidden one is recognised under another name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hidden {
    /// All columns, in the table's order.
    pub(crate) columns: Vec<String>,
    pub(crate) excluded_or_hashed: BTreeSet<String>,
}

/// What became of a table that was renamed, dropped or replaced, and of its keys.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Disposition {
    /// The table is no longer published to this topic.
    pub(crate) has_left: bool,
    pub(crate) account: String,
}

/// How far a table has been read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Marks {
    /// A hash of the table's definition and of the server.
    pub(crate) fingerprint: u64,
    pub(crate) read_at: Stamp,
    pub(crate) seen: SnapshotPosition,
    /// Every transaction that began before this has been seen, or has aborted. `None` if that is
    /// not known of any time.
    pub(crate) high_water: Option<Stamp>,
    /// The last comparison of every row, and the last of those that took no shortcut.
    pub(crate) swept: SnapshotPosition,
    pub(crate) sweep: Timing,
    pub(crate) full_read: Timing,
    /// The mirror may differ from the table in rows that the method does not name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) owes_sweep: bool,
    /// Under `skip_quiet`: the table itself, or each of its partitions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) scans: BTreeMap<RelationId, Scan>,
    /// For a document: a digest of what its members had published after that read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) members: u64,
    /// With a peer: the last read that followed a change to the table, by users or by us.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) after_change: Option<SnapshotPosition>,
    /// Under `log`. It is not stored, as it means nothing to another process.
    #[serde(skip)]
    pub(crate) log: Option<LogMark>,
    /// Under `log`: why the table was read by snapshot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) without_log: Option<String>,
}

/// Names a snapshot up to which a log has been read. Later snapshots have greater marks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LogMark(u64);

impl LogMark {
    /// Unique in the process, so that a log which is opened anew takes no older mark for its own.
    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// A relation as it was last scanned.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Scan {
    /// The server's count of its writes.
    pub(crate) writes: u64,
    pub(crate) rows: u64,
    /// `None` if the scan was the table's last sweep.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) seen: Option<SnapshotPosition>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timing {
    pub(crate) at: Stamp,
    pub(crate) micros: i64,
}
