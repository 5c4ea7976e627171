//! A load or a resync that is too long for one snapshot: a series of ordinary cycles, in which the table lags. Pure.
//!
//! Each cycle reads one more slice of its pages. A closing cycle then sweeps it from the first slice's marks.
//!
//! Invariant: a slice takes only rows that the first slice's snapshot saw, and that have not been written since. So
//! what is published is a part of the table as it was at one instant, and the sweep finds just the rest.

use std::time::Duration;

use indicatif::{HumanCount, HumanDuration};

use super::task::Task;
use crate::capture::sweep::Comparison;
use crate::capture::{self, ranges::Range};
use crate::checkpoint::load::{END, Load};
use crate::checkpoint::{Checkpoint, Marks, ServerState};
use crate::plan::Table;
use crate::source::{Rows, Since, SnapshotInfo};

/// A table whose load is due.
pub(super) struct Loading<'a> {
    /// As the checkpoint has it.
    stored: Option<&'a Load>,
    /// The stored one if it can go on, or else a new one.
    pub(super) load: Load,
    is_resumed: bool,
    /// An interrupted cycle was to end it. Its details may be published in part, and cannot wait as they are.
    pub(super) was_finishing: bool,
    /// Why it must be read in one snapshot.
    pub(super) obstacle: Option<&'static str>,
    /// The page that this cycle's slice has come to. `None` unless it has read one.
    pub(super) reached: Option<u64>,
}

/// What the checkpoint says of a load while a cycle is being published, and after that.
pub(super) struct LoadStep {
    pub(super) during: Option<Load>,
    pub(super) after: Option<Load>,
}

impl<'a> Loading<'a> {
    pub(super) fn of(
        checkpoint: &'a Checkpoint,
        table: &Table,
        snapshot: &SnapshotInfo,
        may_resume: bool,
    ) -> Option<Self> {
        let state = checkpoint.table(table);
        let stored = state.and_then(|state| state.load.as_ref());
        let is_requested = checkpoint.wants_resync(table);
        if !is_requested && stored.is_none() && state.is_some_and(|state| state.marks.is_some()) {
            return None;
        }
        let has_rows = state.is_some_and(|state| state.digest.rows > 0);
        let was_finishing = checkpoint.head.open.is_some() && has_rows && stored.is_none_or(|load| load.is_closing);
        let is_traceable = table.source.plain && snapshot.timeline.traces_writes();
        let still_hold = |marks: &Marks| {
            capture::added_since(marks, table, snapshot).is_some()
                && snapshot.timeline.since(&marks.swept) != Since::Unknown
        };
        let resumed = stored.filter(|load| {
            may_resume
                && !is_requested
                && is_traceable
                && table.source.unique
                && load.marks.as_ref().is_some_and(still_hold)
        });
        let new = || Load {
            repeats: is_requested || stored.is_some_and(|load| load.repeats),
            is_mixed: has_rows,
            began_at: snapshot.clock,
            ..Load::default()
        };
        let obstacle = if !is_traceable {
            Some("the server cannot tell which of its rows were written since a slice")
        } else if !table.source.unique || table.key_fields().is_empty() {
            Some("no unique index covers its key")
        } else {
            was_finishing.then_some("an interrupted cycle must be finished")
        };
        Some(Self {
            stored,
            load: resumed.cloned().unwrap_or_else(new),
            is_resumed: resumed.is_some(),
            was_finishing,
            obstacle,
            reached: None,
        })
    }

    pub(super) fn first_marks(&self) -> Option<&'a Marks> {
        self.stored.filter(|_| self.is_resumed)?.marks.as_ref()
    }

    pub(super) fn is_closing(&self) -> bool {
        self.load.next_page == END
    }

    /// `None` for a further slice. The first is a full comparison, which may be cut short.
    pub(super) fn comparison(&self) -> Option<Comparison> {
        match self.first_marks() {
            Some(_) if !self.is_closing() => None,
            Some(marks) if !self.load.has_gaps => Some(Comparison::Shortcut(marks.swept.clone())),
            _ => Some(Comparison::Full),
        }
    }

    /// The mirror holds none of the rows that are yet to be read.
    pub(super) fn is_fresh(&self) -> bool {
        !self.load.is_mixed && self.load.next_page >= self.load.attempted_to
    }

    pub(super) fn give_up_slices(&mut self) {
        self.load.next_page = END;
        self.load.has_gaps = true;
        self.is_resumed = false;
        self.reached = None;
    }

    /// While it waits for its turn, only a resync has something to remember.
    pub(super) fn put_off(&self) -> LoadStep {
        let load = Some(self.load.clone()).filter(|load| load.repeats || self.stored.is_some());
        LoadStep { during: load.clone(), after: load }
    }
}

impl Task<'_> {
    /// Its load has had a slice, and has not yet come to its closing cycle.
    pub(super) fn is_in_slices(&self) -> bool {
        self.loading.as_ref().is_some_and(|loading| loading.comparison().is_none())
    }

    /// It is being loaded, and need not be read in one snapshot.
    pub(super) fn has_no_obstacle(&self) -> bool {
        self.loading.as_ref().is_some_and(|loading| loading.obstacle.is_none())
    }

    pub(super) fn rows_in(&self, range: &Range, snapshot: &SnapshotInfo) -> Rows {
        match self.marks.filter(|_| self.is_in_slices()) {
            Some(first) if snapshot.timeline.since(&first.swept) != Since::Nothing => {
                range.rows().and(self.with_added(Rows::UnseenAt(first.swept.clone())).others())
            }
            _ => range.rows(),
        }
    }

    pub(super) fn load_step(&self, server: &ServerState, snapshot: &SnapshotInfo) -> Option<LoadStep> {
        let loading = self.loading.as_ref()?;
        let mut load = loading.load.clone();
        let Some(reached) = loading.reached else {
            let is_remembered = loading.is_resumed || (load.repeats && loading.stored.is_some());
            return Some(LoadStep { during: is_remembered.then_some(Load { is_closing: true, ..load }), after: None });
        };
        load.marks.get_or_insert_with(|| self.marks_after(Some(&Comparison::Full), server, snapshot));
        load.attempted_to = load.attempted_to.max(reached);
        let after = Load {
            next_page: reached,
            has_gaps: load.has_gaps || self.read.waiting > 0,
            rows: load.rows + self.read.rows_read,
            micros: load.micros + capture::micros(self.read.took),
            ..load.clone()
        };
        Some(LoadStep { during: Some(load), after: Some(after) })
    }

    pub(super) fn progress(&self, snapshot: &SnapshotInfo) -> Option<String> {
        let Loading { load, reached, .. } = self.loading.as_ref()?;
        let share = ((*reached)? as f64 / self.extent.pages.max(1) as f64).min(1.0);
        let taken = Duration::from_micros(snapshot.clock.saturating_sub(load.began_at).max(0) as u64) + self.read.took;
        let left = HumanDuration(taken.mul_f64((1.0 - share) / share));
        let rows = HumanCount(load.rows + self.read.rows_read);
        Some(format!("its slices have read {rows} rows, about {:.0}%, with about {left} left", share * 100.0))
    }
}
