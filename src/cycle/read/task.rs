//! One table's part in a cycle: how it is read, and the marks that it has afterwards. Pure.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::RangeInclusive;

use super::loading::{Loading, Slicing, Stage};
use super::outcome::{LoadStep, TableRead};
use crate::capture::quiet::{self, Written};
use crate::capture::sweep::{self, Comparison};
use crate::capture::{self, Nomination, has_passed, open_transactions, ranges};
use crate::checkpoint::{Marks, ServerState, SnapshotPosition, Stamp, Timing};
use crate::cycle::diff::{Baseline, TableDiff};
use crate::cycle::document::members_digest;
use crate::cycle::order::late::Missed;
use crate::delta::Delta;
use crate::delta::diff::{DiffMode, MirrorRows};
use crate::plan::Table;
use crate::plan::catalog::RelationId;
use crate::source::log::Logged;
use crate::source::{Count, Extent, Rows, Since, SnapshotInfo};

/// How a table is read. A way that proves not to be enough falls back on a sweep.
#[derive(Clone, PartialEq)]
pub(super) enum ReadPlan {
    /// The rows that its method names, if any.
    Nominated,
    /// The documents that its members' changes lead to.
    Members,
    /// What is new in the partitions that have been written to.
    Partitions(Vec<Written>),
    /// A comparison of every row.
    Sweep(Comparison),
    /// As much of its load as the cycle has time for.
    Slice,
}

pub(super) struct Task<'a> {
    pub(super) index: usize,
    pub(super) table: &'a Table,
    pub(super) plan: ReadPlan,
    /// What the table's method names. Those rows are acknowledged, however the table is read.
    pub(super) nomination: Nomination,
    pub(super) loading: Option<Loading<'a>>,
    /// The last marks, if they still hold. In a load, those of its first slice.
    pub(super) marks: Option<&'a Marks>,
    /// The partitions that the table has gained since those marks, whose rows may be of any age.
    pub(super) added: Vec<RelationId>,
    /// The hashes of the keys that are to be published again.
    pub(super) repeated: HashSet<u64>,
    /// For a document: its members that have no bad rows.
    pub(super) sound_members: BTreeSet<usize>,
    /// Only known where the table is loaded, or read by several connections.
    pub(super) extent: Extent,
    /// The ranges in which all rows, or a slice of them, are read.
    pub(super) ranges: Vec<ranges::Range>,
    /// The counts of the method's rows and of the sweep's, where they were asked for.
    pub(super) own_count: Option<Count>,
    pub(super) sweep_count: Option<Count>,
    /// Under `skip_quiet`, the counts of the partitions that were scanned.
    pub(super) partition_counts: BTreeMap<RelationId, Count>,
    /// The oldest stamp that an open transaction has written, where the server does not list those.
    pub(super) oldest_unseen: Option<Stamp>,
    /// For [`Marks::after_change`].
    pub(super) after_change: Option<SnapshotPosition>,
    pub(super) diff: TableDiff<'a>,
    pub(super) read: TableRead,
}

impl<'a> Task<'a> {
    pub(super) fn new(
        baseline: Baseline<'a>,
        index: usize,
        snapshot: &SnapshotInfo,
        logged: Option<Logged>,
        slicing: impl FnOnce() -> Slicing,
    ) -> Self {
        let checkpoint = baseline.checkpoint;
        let table = &baseline.plan.tables[index];
        let loading = Loading::of(baseline, index, snapshot, slicing);
        let repeated = match loading {
            Some(_) => HashSet::new(),
            None => checkpoint.rows_to_repeat(table).collect(),
        };
        let marks = match &loading {
            _ if checkpoint.trusted_for(table).is_some() || !repeated.is_empty() => None,
            Some(loading) => loading.first_marks(),
            None => checkpoint.marks(table),
        };
        let marks =
            marks.filter(|it| it.members == members_digest(checkpoint, baseline.plan, table));
        let added = marks.and_then(|marks| capture::added_since(marks, table, snapshot));
        let marks = added.as_ref().and(marks);
        let mut nomination = capture::nominate(table, marks, snapshot, logged.as_ref());
        let closing = loading.as_ref().map(Loading::closing_sweep);
        if let Some(closing) = &closing {
            nomination.sweep = Some(closing.clone().unwrap_or(Comparison::Full));
        } else if checkpoint.head.open.is_some() {
            // An interrupted cycle's mirror is ahead of the marks, and between two snapshots.
            nomination.sweep = Some(sweep::compare(table, marks, snapshot));
        }
        let plan = match &nomination.sweep {
            _ if closing == Some(None) => ReadPlan::Slice,
            Some(comparison) => ReadPlan::Sweep(comparison.clone()),
            None if table.document.is_some() => ReadPlan::Members,
            None if nomination.written.is_empty() => ReadPlan::Nominated,
            None => ReadPlan::Partitions(std::mem::take(&mut nomination.written)),
        };
        let mode = loading.as_ref().map_or(DiffMode::Changes, Loading::mode);
        Self {
            index,
            table,
            plan,
            nomination,
            diff: TableDiff::new(baseline, index, mode),
            loading,
            marks,
            added: added.unwrap_or_default(),
            repeated,
            sound_members: BTreeSet::new(),
            extent: Extent::default(),
            ranges: vec![ranges::Range::whole(Extent::default())],
            own_count: None,
            sweep_count: None,
            partition_counts: BTreeMap::new(),
            oldest_unseen: None,
            after_change: None,
            read: TableRead {
                logged,
                ..TableRead::default()
            },
        }
    }

    pub(super) fn is_due(&self, now: Stamp) -> bool {
        let is_early = match (self.table.related.every, self.marks) {
            (Some(every), Some(last)) => !has_passed(last.read_at, capture::micros(every), now),
            _ => false,
        };
        !is_early || self.is_urgent()
    }

    pub(super) fn is_urgent(&self) -> bool {
        let checkpoint = self.diff.baseline.checkpoint;
        checkpoint.head.open.is_some()
            || checkpoint.allows_deletes(self.table)
            || self.loading.is_some()
    }

    /// Whether rows may have changed that its delta does not name.
    pub(super) fn has_unlisted_changes(&self) -> bool {
        self.loading.is_some() || self.diff.bad_rows.have_changed()
    }

    /// For a table whose read has proved not to be enough.
    pub(super) fn sweep_now(&mut self, snapshot: &SnapshotInfo) {
        if let Some(loading) = &mut self.loading {
            loading.abandon_slices();
            self.diff.mode = loading.mode();
            self.marks = None;
            self.ranges = vec![ranges::Range::whole(self.extent)];
        }
        self.plan = ReadPlan::Sweep(sweep::compare(self.table, self.marks, snapshot));
    }

    pub(super) fn published_rows(&self) -> u64 {
        self.diff.published().digest().rows
    }

    /// The same, as a guess at the table's size.
    pub(super) fn known_rows(&self) -> Option<u64> {
        Some(self.published_rows()).filter(|rows| *rows > 0)
    }

    /// The table's load has had a slice, and has not yet come to its closing cycle.
    pub(super) fn continues_slices(&self) -> bool {
        let stage = self.loading.as_ref().map(|loading| loading.stage);
        matches!(stage, Some(Stage::NextSlice | Stage::Overlapping))
    }

    /// This cycle has read only a part of the table's load.
    pub(super) fn is_unfinished(&self) -> bool {
        self.loading.iter().any(|loading| loading.reached.is_some())
    }

    pub(super) fn with_added(&self, rows: Rows) -> Rows {
        if self.added.is_empty() {
            return rows;
        }
        Rows::AlsoIn {
            rows: Box::new(rows),
            partitions: self.added.clone(),
        }
    }

    pub(super) fn in_ranges(&self, rows: &Rows) -> Vec<Rows> {
        let ranges = self.ranges.iter();
        ranges.map(|range| range.rows().and(rows.clone())).collect()
    }

    /// The rows that a slice takes: those that have not been written since the first slice.
    pub(super) fn sliced_rows(&self, snapshot: &SnapshotInfo) -> Rows {
        match self.marks {
            Some(first) if snapshot.timeline.since(&first.swept) != Since::Nothing => self
                .with_added(Rows::UnseenAt(first.swept.clone()))
                .others(),
            _ => Rows::All,
        }
    }

    /// In a sweep, the server also says which rows the method would have found.
    pub(super) fn expected(&self) -> Option<Rows> {
        let is_sweep = matches!(self.plan, ReadPlan::Sweep(_)) && self.marks.is_some();
        if !is_sweep || self.nomination.lists_keys() {
            return None;
        }
        Some(self.with_added(self.nomination.rows.clone()?))
    }

    /// The method's rows, unless they have been counted and are none.
    pub(super) fn nominated(&self) -> Option<Rows> {
        match self.own_count {
            Some(Count { nominated: 0, .. }) => None,
            _ => self.nomination.rows.clone(),
        }
    }

    /// Then the other rows cost less than a second pass for the keys would. But a resync would
    /// repeat them again.
    pub(super) fn is_mostly_written(&self, count: Count) -> bool {
        count.nominated > count.total / 2 && self.added.is_empty() && self.loading.is_none()
    }

    /// Whether `counted` rows in the table prove that none has been deleted.
    pub(super) fn has_no_deletes(&self, delta: &Delta, counted: u64) -> bool {
        let changes = delta.counts(self.index);
        let has_dead = self.diff.bad_rows.any();
        let published = self.published_rows();
        self.table.skips_deletes()
            || sweep::count_rules_out_deletes(self.table, has_dead, published, changes, counted)
    }

    fn was_read_by_method(&self) -> bool {
        self.loading.is_none() && self.read.sweep.is_none()
    }

    pub(super) fn missed(&self) -> Missed {
        let method = capture::method(self.table.settings());
        if self.is_unfinished() && self.loading.iter().any(|it| it.load.is_mixed) {
            Missed::RowsOfOtherSlices
        } else if !self.was_read_by_method() || method.sees_everything(self.table) {
            Missed::Nothing
        } else if method.sees_direct_writes(self.table) {
            Missed::IndirectWrites
        } else {
            Missed::AnyWrite
        }
    }

    /// How many rows the table has, unless it was emptied or filled behind its method's back.
    /// `None` if that is not known.
    pub(super) fn expected_size(&self, delta: &Delta) -> Option<RangeInclusive<u64>> {
        let table = self.table;
        let mirror_has_its_rows =
            !table.skips_deletes() && !self.diff.bad_rows.any() && !table.key_fields().is_empty();
        if !self.was_read_by_method() || !mirror_has_its_rows {
            return None;
        }
        let counts = delta.counts(self.index);
        let rows = (self.published_rows() + counts.creates).saturating_sub(counts.deletes);
        if capture::method(table.settings()).sees_direct_writes(table) {
            return Some(rows..=rows);
        }
        // Deletes are left to the sweep, unless they took every row that the method did not name.
        // It then costs little.
        let named = self.read.rows_read;
        (rows > named).then_some(named + 1..=u64::MAX)
    }

    pub(super) fn load_step(&self, server: &ServerState, now: &SnapshotInfo) -> Option<LoadStep> {
        let marks = || self.marks_after(Some(&Comparison::Full), server, now);
        Some(self.loading.as_ref()?.step(&self.read, marks))
    }

    pub(super) fn finish(mut self, server: &ServerState, snapshot: &SnapshotInfo) -> TableRead {
        if self.read.left_out.is_none() {
            self.read.marks = self.marks_after(self.read.sweep.as_ref(), server, snapshot);
        }
        let (dead, dead_letters) = self.diff.bad_rows.finish();
        TableRead {
            dead,
            dead_letters,
            stale_columns: self.diff.stale_columns,
            ..self.read
        }
    }

    /// The marks of a table that has been read, and compared in this way.
    fn marks_after(
        &self,
        sweep: Option<&Comparison>,
        server: &ServerState,
        snapshot: &SnapshotInfo,
    ) -> Marks {
        let timing = Timing {
            at: snapshot.clock,
            micros: capture::micros(self.read.took),
        };
        let high_water = open_transactions::high_water(server, snapshot);
        let mut marks = Marks {
            fingerprint: capture::fingerprint(self.table, snapshot),
            read_at: snapshot.clock,
            seen: snapshot.timeline.position(),
            high_water: high_water.map(|mark| mark.min(self.oldest_unseen.unwrap_or(mark))),
            after_change: self.after_change.clone(),
            log: self.read.logged.as_ref().and_then(Logged::mark),
            without_log: self.read.logged.as_ref().and_then(Logged::obstacle),
            ..self.marks.cloned().unwrap_or_default()
        };
        let Some(sweep) = sweep else {
            quiet::note_scans(&mut marks.scans, &self.partition_counts, snapshot);
            return marks;
        };
        let has_scanned = *sweep != Comparison::Needless;
        marks.owes_sweep = false;
        let counts = has_scanned.then_some(&self.partition_counts);
        marks.scans = quiet::after_sweep(self.table, &marks.scans, counts, snapshot);
        if has_scanned {
            marks.swept = marks.seen.clone();
            marks.sweep = timing;
        }
        if *sweep == Comparison::Full || self.loading.is_some() {
            marks.full_read = timing;
            marks.full_read.micros += self.loading.as_ref().map_or(0, |it| it.load.micros);
        }
        marks
    }
}
