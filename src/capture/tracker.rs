//! Method `tracker`: the keys that triggers have appended to the tracker table.
//!
//! Invariant: a tracker row is deleted only by its own id, after the snapshot that saw it has been
//! published. So ids that commit out of order lose nothing. A trigger that was off in between,
//! however briefly, has changed the table's fingerprint.

use super::{Candidates, Method};
use crate::checkpoint::Marks;
use crate::config::Sweep;
use crate::plan::needs::Needs;
use crate::plan::{Table, dialect};
use crate::source::{Acknowledgement, Rows, SnapshotInfo};

pub(super) struct TrackerMethod<'a> {
    pub(super) sweep: &'a Sweep,
}

fn tracker_is(table: &Table, test: fn(&dialect::Tracker) -> bool) -> bool {
    table.source.tracker.as_ref().is_some_and(test)
}

impl Method for TrackerMethod<'_> {
    fn needs(&self) -> Needs {
        Needs {
            writes: true,
            tracker: true,
            ..Needs::default()
        }
    }

    fn candidates(&self, table: &Table, _: Option<&Marks>, _: &SnapshotInfo) -> Candidates {
        let is_usable = tracker_is(table, |tracker| tracker.usable);
        // Where a trigger is missing, what was recorded is still cleared away.
        Candidates {
            rows: is_usable.then_some(Rows::Tracked),
            needs_sweep: !self.sees_direct_writes(table),
            ..Candidates::NONE
        }
    }

    fn acknowledgement(&self) -> Option<Acknowledgement> {
        Some(Acknowledgement::DeleteTracked)
    }

    fn schedule(&self) -> Option<Sweep> {
        Some(*self.sweep)
    }

    fn sees_direct_writes(&self, table: &Table) -> bool {
        tracker_is(table, |tracker| tracker.usable && tracker.triggered)
    }

    fn sees_everything(&self, table: &Table) -> bool {
        self.sees_direct_writes(table) && tracker_is(table, |tracker| !tracker.can_be_bypassed)
    }
}
