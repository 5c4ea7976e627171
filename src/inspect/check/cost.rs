//! What an ordinary cycle reads of a table. Pure.
//!
//! Invariant: the answer is for this server and this role as they are now, so a method that would
//! fall back on a sweep is said to cost one.

use serde::Serialize;

use crate::capture;
use crate::plan::Table;
use crate::plan::needs::ColumnRole;
use crate::source::{SnapshotInfo, Timeline};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reads {
    /// Every row is read and sent to us.
    AllRows,
    /// The server scans every row, and sends those that may have changed.
    Scan,
    /// The same, but only when it has counted a write.
    ScanIfWritten,
    ChangedRows,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Cost {
    pub(crate) reads: Reads,
    /// The server's guess at the table's size.
    pub(crate) rows: Option<u64>,
    /// Why the method costs more than it could.
    pub(crate) because: Option<&'static str>,
}

/// `has_log` says whether the log can serve the table.
pub(super) fn of(table: &Table, snapshot: &SnapshotInfo, has_log: bool, rows: Option<u64>) -> Cost {
    let needs = &table.entry.needs;
    let timeline = &*snapshot.timeline;
    let method = capture::method(table.settings());
    let sweep = sweep(table, timeline);
    let role = needs.column.as_ref().map(|column| &column.role);
    let is_stamped = matches!(role, Some(ColumnRole::Stamp { .. }));
    let lacks_index = needs.column.iter().any(|it| table.lacks_index(&it.name));
    let misses_imports =
        timeline.receives_imports() && !method.sees_imports(&timeline.position(), snapshot);
    let (reads, because) = if needs.is_outbox {
        (Reads::ChangedRows, None)
    } else if needs.log && has_log {
        match table.is_searched_by_scan() {
            true => (Reads::Scan, Some("its key has no index")),
            false => (Reads::ChangedRows, None),
        }
    } else if let Some(document) = &table.document {
        match document.is_blind {
            true => (Reads::AllRows, Some("its members' events hide a change")),
            false if table.is_searched_by_scan() => {
                (Reads::Scan, Some("no index serves one of its joins"))
            }
            false => (Reads::ChangedRows, None),
        }
    } else if needs.log {
        (sweep, Some("the log cannot be had"))
    } else if needs.write_counts && sweep == Reads::Scan && !snapshot.standby {
        (Reads::ScanIfWritten, None)
    } else if needs.column.is_none() && !needs.tracker {
        (sweep, None)
    } else if needs.tracker && !method.sees_direct_writes(table) {
        (sweep, Some("its triggers are missing"))
    } else if is_stamped && snapshot.current_to.is_none() {
        (sweep, Some("the server does not say how current it is"))
    } else if misses_imports {
        (sweep, Some("the method may miss other servers' writes"))
    } else if lacks_index {
        (Reads::Scan, Some("the method's column has no index"))
    } else {
        (Reads::ChangedRows, None)
    };
    Cost {
        reads,
        rows,
        because,
    }
}

fn sweep(table: &Table, timeline: &dyn Timeline) -> Reads {
    if table.source.plain && timeline.traces_writes() && !table.key_fields().is_empty() {
        Reads::Scan
    } else {
        Reads::AllRows
    }
}
