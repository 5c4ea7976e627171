//! Method `tracker`: the keys that triggers have appended to the tracker table.
//!
//! Invariant: a tracker row is deleted only by its own id, after the snapshot that saw it has been published.
//! So ids that commit out of order lose nothing. A trigger that was off in between, however briefly, has
//! changed the table's fingerprint.

use super::Own;
use crate::plan::Table;
use crate::source::Rows;

pub(super) fn nominate(table: &Table) -> Own {
    match &table.source.tracker {
        Some(tracker) if tracker.usable && tracker.triggered => Own::Sees(Some(Rows::Tracked)),
        // What was recorded is still cleared away.
        Some(tracker) if tracker.usable => Own::Blind(Some(Rows::Tracked)),
        _ => Own::Blind(None),
    }
}
