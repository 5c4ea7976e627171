//! When a snapshot was taken, and how it stands to earlier ones.
//!
//! Invariant: the core never reads a position. It asks the back end, whose answer may always be
//! that it cannot tell. The core then compares every row.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use crate::checkpoint::{Progress, SnapshotPosition, Stamp};
use crate::plan::Table;
use crate::plan::catalog::RelationId;

/// The instant at which a cycle reads.
#[derive(Debug, Clone)]
pub(crate) struct SnapshotInfo {
    /// The database's name in messages, such as `PostgreSQL`.
    pub(crate) product: &'static str,
    /// Debezium's name for it, which events carry.
    pub(crate) database_kind: &'static str,
    pub(crate) database: String,
    /// Read first, before `open` and the snapshot.
    pub(crate) clock: Stamp,
    /// `clock` on a primary. On a standby the last replayed commit, if there has been one.
    pub(crate) current_to: Option<Stamp>,
    pub(crate) open: Vec<OpenTransaction>,
    pub(crate) cluster: String,
    /// Differs after a restart, a crash or a promotion, any of which can undo a commit we saw.
    pub(crate) incarnation: String,
    pub(crate) standby: bool,
    /// For each watched relation whose writes the server counts: a number that moves some time
    /// after each. Read before the snapshot, which therefore sees all that they have counted.
    pub(crate) writes: BTreeMap<RelationId, u64>,
    pub(crate) timeline: Arc<dyn Timeline>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub(crate) struct OpenTransaction {
    pub(crate) id: String,
    /// `None` where the server hides the time from plain roles.
    pub(crate) began: Option<Stamp>,
    /// The transaction has been prepared, and may have had another id before.
    pub(crate) prepared: bool,
    /// The ids of earlier transactions whose clock it may still have.
    #[serde(skip)]
    pub(crate) may_follow: Vec<String>,
}

/// A snapshot's place in its server's history. Pure. The defaults suit a back end that cannot tell.
pub(crate) trait Timeline: std::fmt::Debug + Send + Sync {
    fn position(&self) -> SnapshotPosition {
        SnapshotPosition::default()
    }

    fn since(&self, _earlier: &SnapshotPosition) -> Since {
        Since::Unknown
    }

    /// Whether a snapshot at `other` has surely seen all that this one sees.
    fn is_covered_by(&self, _other: &SnapshotPosition) -> bool {
        false
    }

    /// Whether the server applies other servers' writes.
    fn receives_imports(&self) -> bool {
        false
    }

    /// Whether what has been [imported](Since::Imported) since `earlier` is stamped no earlier than
    /// that snapshot's [`SnapshotInfo::current_to`], unless its transaction was long open.
    fn dates_imports_since(&self, _earlier: &SnapshotPosition) -> bool {
        false
    }

    /// A position as the audit record gives it.
    fn show(&self, _position: &SnapshotPosition) -> Option<String> {
        None
    }

    /// What any later server must have, so that it undoes nothing of what this snapshot sees.
    fn progress(&self) -> Progress {
        Progress::default()
    }

    /// `last` comes from the same cluster.
    fn continuity(&self, _last: &Progress) -> Continuity {
        Continuity::Unbroken
    }

    /// `last` comes from another cluster. Only [`Continuity::Unbroken`] lets cycles go on.
    fn succession(&self, _last: &Progress) -> Continuity {
        Continuity::PerhapsBehind
    }

    /// Whether [`Row::writer`](super::Row::writer) names a transaction. Otherwise it is a digest,
    /// which an outbox's row that is written again shares.
    fn names_writers(&self) -> bool {
        false
    }

    /// Whether [`Rows::WrittenAfter`](super::Rows::WrittenAfter) finds every such row.
    fn traces_writes(&self) -> bool {
        false
    }

    /// Whether a row's writer began after `last`.
    fn began_after(&self, _writer: u64, _last: &Progress) -> bool {
        false
    }

    /// Whether a row's writer altered the table, and so may have copied the row unchanged.
    fn altered(&self, _writer: u64, _table: &Table) -> bool {
        false
    }
}

/// What has committed since an earlier position.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Since {
    Nothing,
    /// Perhaps something, and `Rows::UnseenAt` finds the rows that it wrote.
    Traceable,
    Unknown,
    /// Writes of another server, which may bear any stamp, and may have fired no trigger here.
    Imported,
    /// The earlier position is not in this server's past.
    WentBack,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Continuity {
    Unbroken,
    /// The server lacks some of what was read, and may yet replay that.
    Behind,
    /// The server may be behind, unless it is the very one that was read and has not restarted.
    PerhapsBehind,
    /// As after a restore.
    WentBack,
}
