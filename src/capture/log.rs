//! Method `log`: the keys that the database's log has named.
//!
//! Invariant: by itself the method sweeps. Only [`Logged::Keys`] spares a table that, so a log that
//! cannot be had, or that has a gap, makes it `snapshot` for that cycle.

use std::time::Duration;

use super::{Candidates, Method};
use crate::checkpoint::Marks;
use crate::config::Sweep;
use crate::plan::Table;
use crate::plan::needs::Needs;
use crate::source::SnapshotInfo;

/// A sweep holds up the events of a table that had none to wait for, so it is rare.
const WHERE_ALL_IS_SEEN: Duration = Duration::from_secs(24 * 3600);
const WHERE_SOME_IS_NOT: Duration = Duration::from_secs(60);

pub(super) struct LogMethod<'a> {
    pub(super) sweep: &'a Sweep,
}

impl Method for LogMethod<'_> {
    fn needs(&self) -> Needs {
        Needs {
            log: true,
            ..Needs::default()
        }
    }

    fn candidates(&self, _: &Table, _: Option<&Marks>, _: &SnapshotInfo) -> Candidates {
        Candidates::SWEEP
    }

    fn show_mark(&self, marks: &Marks, snapshot: &SnapshotInfo) -> Option<String> {
        snapshot.timeline.show(&marks.seen)
    }

    fn schedule(&self) -> Option<Sweep> {
        Some(*self.sweep)
    }

    /// A row can leave `where` without being written, as when that asks for the time.
    fn least_time_between_sweeps(&self, table: &Table) -> Duration {
        if self.sees_everything(table) && table.settings().filter.is_none() {
            WHERE_ALL_IS_SEEN
        } else {
            WHERE_SOME_IS_NOT
        }
    }

    fn sees_direct_writes(&self, _: &Table) -> bool {
        true
    }

    fn sees_everything(&self, table: &Table) -> bool {
        !table.source.log_can_be_bypassed
    }
}
