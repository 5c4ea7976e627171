//! A load or a resync that is too long for one snapshot: a series of ordinary cycles, in which the
//! table lags. Pure.
//!
//! Each cycle reads one more slice of the table's pages. A closing cycle then sweeps it from the
//! first slice's marks.
//!
//! Invariant: a slice takes only rows that the first slice's snapshot saw, and that have not been
//! written since. So what is published is a part of the table as it was at one instant, and the
//! sweep finds just the rest.
//!
//! Where rows do not say who wrote them, slices go [along the key](super::key_slice), and the
//! closing cycle reads all.

use std::time::Duration;

use indicatif::{HumanCount, HumanDuration};

use super::outcome::{LoadStep, TableRead};
use crate::capture;
use crate::capture::sweep::Comparison;
use crate::checkpoint::load::{END, KeyBound, Load};
use crate::checkpoint::{Marks, Stamp};
use crate::cycle::diff::Baseline;
use crate::delta::diff::DiffMode;
use crate::delta::reference::Unique;
use crate::plan::Plan;
use crate::source::{Extent, Since, SnapshotInfo};

/// What this cycle does for a load.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// Reads from the start, and perhaps to the end.
    FirstSlice,
    NextSlice,
    /// A slice along the key that begins again at the first row, to compare what earlier ones have
    /// published.
    Overlapping,
    /// The slices have come to the end, and a sweep finds what they left out.
    Closing,
    /// The slice proved not to be enough, so every row is compared in this snapshot.
    Abandoned,
}

/// The end of a range.
#[derive(Clone)]
pub(super) struct Place {
    /// A page; or along a key, about how many rows there are up to here.
    pub(super) offset: u64,
    /// Only along a key, and there not at the table's start or its [`END`].
    pub(super) key: Option<KeyBound>,
}

impl Place {
    pub(super) fn new(offset: u64, key: Option<KeyBound>) -> Self {
        Self { offset, key }
    }
}

/// A table whose load is due.
pub(super) struct Loading<'a> {
    /// The load as the checkpoint has it.
    stored: Option<&'a Load>,
    /// The stored load if it can go on, or else a new one.
    pub(super) load: Load,
    pub(super) stage: Stage,
    /// An interrupted cycle was to end the load. The table's details may be published in part, and
    /// cannot wait as they are.
    pub(super) was_finishing: bool,
    /// Why the table must be read in one snapshot, if it must.
    pub(super) unsliceable: Option<&'static str>,
    /// Where this cycle's slice has ended. `None` unless it has read one.
    pub(super) reached: Option<Place>,
}

/// How a load may be divided.
pub(super) enum Slicing {
    Never,
    ByPages,
    /// The text names the order of the keys.
    AlongKey(String),
}

impl<'a> Loading<'a> {
    /// `None` unless the table at `index` is to be loaded. Only then is `slicing` asked.
    pub(super) fn of(
        baseline: Baseline<'a>,
        index: usize,
        snapshot: &SnapshotInfo,
        slicing: impl FnOnce() -> Slicing,
    ) -> Option<Self> {
        let checkpoint = baseline.checkpoint;
        let table = &baseline.plan.tables[index];
        let state = checkpoint.table(table);
        let stored = state.and_then(|state| state.load.as_ref());
        let is_requested = checkpoint.wants_resync(table);
        if !is_requested && stored.is_none() && state.is_some_and(|state| state.marks.is_some()) {
            return None;
        }
        let slicing = slicing();
        let is_traceable = table.source.plain && snapshot.timeline.traces_writes();
        let can_go_on = |load: &Load| match (&load.marks, &slicing) {
            (None, _) | (_, Slicing::Never) => false,
            (Some(_), Slicing::AlongKey(order)) => load.key_order.as_ref() == Some(order),
            (Some(marks), Slicing::ByPages) => {
                is_traceable
                    && table.source.unique
                    && capture::added_since(marks, table, snapshot).is_some()
                    && snapshot.timeline.since(&marks.swept) != Since::Unknown
            }
        };
        let resumed = stored.filter(|load| !is_requested && can_go_on(load));
        let stage = match resumed {
            None => Stage::FirstSlice,
            Some(load) if load.next_page == END => Stage::Closing,
            Some(load) if must_overlap(load, baseline.plan, index) => Stage::Overlapping,
            Some(_) => Stage::NextSlice,
        };
        let key_order = match slicing {
            Slicing::AlongKey(order) => Some(order),
            Slicing::Never | Slicing::ByPages => None,
        };
        let has_rows = state.is_some_and(|state| state.digest.rows > 0);
        let was_finishing =
            checkpoint.head.open.is_some() && has_rows && stored.is_none_or(|load| load.is_closing);
        let unsliceable = if table.document.is_some() {
            Some("documents are read at one instant")
        } else if !table.source.unique || table.key_fields().is_empty() {
            Some("no unique index covers its key")
        } else if !is_traceable && key_order.is_none() {
            Some(
                "the server can neither tell which of its rows were written since a slice, nor \
                 read it along its key",
            )
        } else {
            was_finishing.then_some("an interrupted cycle must be finished")
        };
        let load = resumed.cloned().unwrap_or_else(|| Load {
            repeats: is_requested || stored.is_some_and(|load| load.repeats),
            is_mixed: has_rows,
            began_at: snapshot.clock,
            key_order,
            ..Load::default()
        });
        Some(Self {
            stored,
            load,
            stage,
            was_finishing,
            unsliceable,
            reached: None,
        })
    }

    pub(super) fn is_along_key(&self) -> bool {
        self.load.key_order.is_some()
    }

    fn is_resumed(&self) -> bool {
        !matches!(self.stage, Stage::FirstSlice | Stage::Abandoned)
    }

    /// The marks of the first slice, where later cycles build on them.
    pub(super) fn first_marks(&self) -> Option<&'a Marks> {
        if !self.is_resumed() || self.is_along_key() {
            return None;
        }
        self.stored?.marks.as_ref()
    }

    /// The sweep that ends the load. `None` while slices are being read.
    pub(super) fn closing_sweep(&self) -> Option<Comparison> {
        match (self.stage, self.first_marks()) {
            (Stage::FirstSlice | Stage::NextSlice | Stage::Overlapping, _) => None,
            (Stage::Closing, Some(marks)) if !self.load.has_gaps => {
                Some(Comparison::Shortcut(marks.swept.clone()))
            }
            (Stage::Closing | Stage::Abandoned, _) => Some(Comparison::Full),
        }
    }

    /// A resync publishes unchanged rows again, but not those that its slices along the key have
    /// already repeated.
    pub(super) fn mode(&self) -> DiffMode {
        let has_repeated = match self.stage {
            Stage::Overlapping => true,
            Stage::Closing => self.is_along_key() && !self.load.has_gaps,
            Stage::FirstSlice | Stage::NextSlice | Stage::Abandoned => false,
        };
        if self.load.repeats && !has_repeated {
            DiffMode::Resync
        } else {
            DiffMode::Load
        }
    }

    /// The mirror holds none of the rows that are yet to be read.
    pub(super) fn reads_only_new_rows(&self) -> bool {
        !self.load.is_mixed
            && self.stage != Stage::Overlapping
            && self.load.next_page >= self.load.attempted_to
    }

    pub(super) fn abandon_slices(&mut self) {
        self.stage = Stage::Abandoned;
        self.load.next_page = END;
        self.load.has_gaps = true;
        self.reached = None;
    }

    /// While a load waits for its turn, only a resync has something to remember.
    pub(super) fn put_off(&self) -> LoadStep {
        let load = (self.load.repeats || self.stored.is_some()).then(|| self.load.clone());
        LoadStep {
            during: load.clone(),
            after: load,
        }
    }

    /// `marks` are those that a first slice leaves.
    pub(super) fn step(&self, slice: &TableRead, marks: impl FnOnce() -> Marks) -> LoadStep {
        let mut load = self.load.clone();
        let Some(reached) = &self.reached else {
            let is_remembered = self.is_resumed() || (load.repeats && self.stored.is_some());
            load.is_closing = true;
            return LoadStep {
                during: is_remembered.then_some(load),
                after: None,
            };
        };
        load.marks.get_or_insert_with(marks);
        load.attempted_to = load.attempted_to.max(reached.offset);
        load.attempted_key.clone_from(&reached.key);
        let after = Load {
            next_page: reached.offset,
            next_key: reached.key.clone(),
            has_gaps: load.has_gaps || slice.left_out.is_some(),
            rows: self.rows_after(slice),
            micros: load.micros + capture::micros(slice.took),
            ..load.clone()
        };
        LoadStep {
            during: Some(load),
            after: Some(after),
        }
    }

    /// For people. `None` unless this cycle has read only a slice.
    pub(super) fn progress(&self, slice: &TableRead, extent: Extent, now: Stamp) -> Option<String> {
        let length = match self.load.key_order {
            Some(_) => extent.rows.unwrap_or(0),
            None => extent.pages,
        };
        let share = (self.reached.as_ref()?.offset as f64 / length.max(1) as f64).min(1.0);
        let taken = Duration::from_micros(now.saturating_sub(self.load.began_at).max(0) as u64)
            + slice.took;
        let left = HumanDuration(taken.mul_f64((1.0 - share) / share));
        let rows = HumanCount(self.rows_after(slice));
        Some(format!(
            "its slices have read {rows} rows, about {:.0}%, with about {left} left",
            share * 100.0
        ))
    }

    fn rows_after(&self, slice: &TableRead) -> u64 {
        match self.stage {
            Stage::Overlapping => slice.rows_read,
            _ => self.load.rows + slice.rows_read,
        }
    }
}

/// Whether a further slice along the key could hold a unique value that a published row has given
/// up since.
fn must_overlap(load: &Load, plan: &Plan, index: usize) -> bool {
    let table = &plan.tables[index];
    // A value that holds the whole key stays in its range, which is only read twice after an
    // interruption.
    let key = table.key_fields();
    let holds_key = |unique: &Unique| key.iter().all(|it| unique.fields.positions.contains(it));
    let is_interrupted = load.attempted_to > load.next_page;
    let mut unique = plan.unique.iter().filter(|it| it.fields.table == index);
    let can_collide = unique.any(|it| is_interrupted || !holds_key(it))
        || (is_interrupted && table.output.movable);
    load.key_order.is_some() && !load.is_mixed && can_collide
}
