//! A load or a resync that is too long for one snapshot: a series of ordinary cycles, in which the table lags. Pure.
//!
//! Each cycle reads one more slice of its pages. A closing cycle then sweeps it from the first slice's marks.
//!
//! Invariant: a slice takes only rows that the first slice's snapshot saw, and that have not been written since. So
//! what is published is a part of the table as it was at one instant, and the sweep finds just the rest.
//!
//! Where rows do not say who wrote them, slices go [along the key](super::key_slice), and the closing cycle reads all.

use std::time::Duration;

use indicatif::{HumanCount, HumanDuration};

use super::task::Task;
use crate::capture::sweep::Comparison;
use crate::capture::{self, ranges::Range};
use crate::checkpoint::load::{END, KeyBound, Load};
use crate::checkpoint::{Checkpoint, Marks, ServerState};
use crate::delta::reference::Unique;
use crate::plan::Plan;
use crate::source::{Rows, Since, Snapshot, SnapshotInfo};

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
    pub(super) reached_key: Option<KeyBound>,
    /// This slice along the key also compares what earlier ones have published.
    pub(super) begins_again: bool,
}

/// What the checkpoint says of a load while a cycle is being published, and after that.
pub(super) struct LoadStep {
    pub(super) during: Option<Load>,
    pub(super) after: Option<Load>,
}

impl<'a> Loading<'a> {
    pub(super) fn of(
        checkpoint: &'a Checkpoint,
        plan: &Plan,
        index: usize,
        snapshot: &dyn Snapshot,
        may_resume: bool,
    ) -> Option<Self> {
        let table = &plan.tables[index];
        let state = checkpoint.table(table);
        let stored = state.and_then(|state| state.load.as_ref());
        let is_requested = checkpoint.wants_resync(table);
        if !is_requested && stored.is_none() && state.is_some_and(|state| state.marks.is_some()) {
            return None;
        }
        let key_order = snapshot.key_order(table).filter(|_| may_resume);
        let snapshot = snapshot.info();
        let has_rows = state.is_some_and(|state| state.digest.rows > 0);
        let was_finishing = checkpoint.head.open.is_some() && has_rows && stored.is_none_or(|load| load.is_closing);
        let is_traceable = table.source.plain && snapshot.timeline.traces_writes();
        let still_hold = |marks: &Marks| {
            capture::added_since(marks, table, snapshot).is_some()
                && snapshot.timeline.since(&marks.swept) != Since::Unknown
        };
        let can_go_on = |load: &&Load| match &load.marks {
            Some(_) if key_order.is_some() => load.key_order == key_order,
            Some(marks) => is_traceable && table.source.unique && still_hold(marks),
            None => false,
        };
        let resumed = stored.filter(|load| may_resume && !is_requested && can_go_on(load));
        let new = || Load {
            repeats: is_requested || stored.is_some_and(|load| load.repeats),
            is_mixed: has_rows,
            began_at: snapshot.clock,
            key_order: key_order.clone(),
            ..Load::default()
        };
        let obstacle = if !table.source.unique || table.key_fields().is_empty() {
            Some("no unique index covers its key")
        } else if !is_traceable && key_order.is_none() {
            Some("the server can neither tell which of its rows were written since a slice, nor read it along its key")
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
            reached_key: None,
            begins_again: resumed.is_some_and(|load| must_begin_again(load, plan, index)),
        })
    }

    pub(super) fn first_marks(&self) -> Option<&'a Marks> {
        self.stored.filter(|_| self.is_resumed && !self.is_along_key())?.marks.as_ref()
    }

    pub(super) fn is_along_key(&self) -> bool {
        self.load.key_order.is_some()
    }

    /// Whether unchanged rows are published again. Slices along the key have done that for what is read once more.
    pub(super) fn repeats_rows(&self) -> bool {
        let has_repeated = self.is_along_key() && self.is_closing() && !self.load.has_gaps;
        self.load.repeats && !has_repeated && !self.begins_again
    }

    pub(super) fn is_closing(&self) -> bool {
        self.load.next_page == END
    }

    /// `None` for a further slice. The first is a full comparison, which may be cut short.
    pub(super) fn comparison(&self) -> Option<Comparison> {
        match self.first_marks() {
            _ if self.is_resumed && !self.is_closing() => None,
            Some(marks) if !self.load.has_gaps => Some(Comparison::Shortcut(marks.swept.clone())),
            _ => Some(Comparison::Full),
        }
    }

    /// The mirror holds none of the rows that are yet to be read.
    pub(super) fn is_initial(&self) -> bool {
        !self.load.is_mixed && !self.begins_again && self.load.next_page >= self.load.attempted_to
    }

    pub(super) fn give_up_slices(&mut self) {
        self.load.next_page = END;
        self.load.has_gaps = true;
        self.is_resumed = false;
        self.reached = None;
        self.begins_again = false;
    }

    /// While it waits for its turn, only a resync has something to remember.
    pub(super) fn put_off(&self) -> LoadStep {
        let load = Some(self.load.clone()).filter(|load| load.repeats || self.stored.is_some());
        LoadStep { during: load.clone(), after: load }
    }
}

/// Whether a further slice along the key could hold a unique value that a published row has given up since.
fn must_begin_again(load: &Load, plan: &Plan, index: usize) -> bool {
    let table = &plan.tables[index];
    // Such a value stays in its range, which is only read twice after an interruption.
    let holds_key = |unique: &Unique| table.key_fields().iter().all(|field| unique.fields.positions.contains(field));
    let is_interrupted = load.attempted_to > load.next_page;
    let mut unique = plan.unique.iter().filter(|unique| unique.fields.table == index);
    let can_collide = unique.any(|it| is_interrupted || !holds_key(it)) || (is_interrupted && table.output.movable);
    load.key_order.is_some() && !load.is_mixed && load.next_page != END && can_collide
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
        load.attempted_key.clone_from(&loading.reached_key);
        let after = Load {
            next_page: reached,
            next_key: loading.reached_key.clone(),
            has_gaps: load.has_gaps || self.read.waiting > 0,
            rows: self.rows_loaded(loading),
            micros: load.micros + capture::micros(self.read.took),
            ..load.clone()
        };
        Some(LoadStep { during: Some(load), after: Some(after) })
    }

    fn rows_loaded(&self, loading: &Loading) -> u64 {
        if loading.begins_again { self.read.rows_read } else { loading.load.rows + self.read.rows_read }
    }

    pub(super) fn progress(&self, snapshot: &SnapshotInfo) -> Option<String> {
        let loading @ Loading { load, reached, .. } = self.loading.as_ref()?;
        let length = if loading.is_along_key() { self.extent.rows.unwrap_or(0) } else { self.extent.pages };
        let share = ((*reached)? as f64 / length.max(1) as f64).min(1.0);
        let taken = Duration::from_micros(snapshot.clock.saturating_sub(load.began_at).max(0) as u64) + self.read.took;
        let left = HumanDuration(taken.mul_f64((1.0 - share) / share));
        let rows = HumanCount(self.rows_loaded(loading));
        Some(format!("its slices have read {rows} rows, about {:.0}%, with about {left} left", share * 100.0))
    }
}
