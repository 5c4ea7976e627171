//! One table's part in a cycle: what is to be read of it, and the marks that it has afterwards. Pure.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::time::Duration;

use super::bad_rows::{BadRows, DeadLetter};
use super::load::Loading;
use super::read::Reading;
use crate::capture::sweep::{self, Comparison};
use crate::capture::{self, Nomination, open_transactions, quiet, ranges};
use crate::checkpoint::{Marks, ServerState, Stamp, Timing};
use crate::plan::Table;
use crate::plan::catalog::RelationId;
use crate::source::{Count, Extent, Rows, SnapshotInfo};

#[derive(Default)]
pub(crate) struct TableRead {
    pub(crate) rows_read: u64,
    pub(super) took: Duration,
    /// How every row was compared, if it was.
    pub(super) sweep: Option<Comparison>,
    pub(super) marks: Marks,
    pub(crate) dead: BTreeMap<u64, u64>,
    pub(super) dead_letters: Vec<DeadLetter>,
    pub(super) stale_columns: BTreeSet<String>,
    pub(super) ack_tokens: Range<u64>,
    /// Its changes that were left out, because they must wait for a table that lags.
    pub(super) waiting: u64,
    pub(super) is_undelivered: bool,
}

impl TableRead {
    /// Under these the same rows are nominated again. Marks without a fingerprint stand for a full read.
    fn marks_to_repeat(&self, last: Option<&Marks>, clock: Stamp) -> Marks {
        match last.filter(|_| self.sweep != Some(Comparison::Full)) {
            Some(marks) => Marks { owes_sweep: marks.owes_sweep || self.sweep.is_some(), ..marks.clone() },
            None => Marks { read_at: clock, ..Marks::default() },
        }
    }

    /// For a read of which the other side has not taken all.
    pub(super) fn read_again(&mut self, last: Option<&Marks>, clock: Stamp) {
        self.marks = self.marks_to_repeat(last, clock);
        self.ack_tokens = 0..0;
        self.is_undelivered = true;
    }

    pub(super) fn is_whole(&self) -> bool {
        self.waiting == 0 && !self.is_undelivered
    }
}

pub(super) struct Task<'a> {
    pub(super) index: usize,
    pub(super) table: &'a Table,
    /// The last marks, if they still hold. In a load, those of its first slice.
    pub(super) marks: Option<&'a Marks>,
    /// The partitions that it has gained since then, whose rows may be of any age.
    pub(super) added: Vec<RelationId>,
    /// The hashes of the keys that are to be published again.
    pub(super) repeated: HashSet<u64>,
    pub(super) nomination: Nomination,
    pub(super) loading: Option<Loading<'a>>,
    /// Only known where it is loaded, or read by several connections.
    pub(super) extent: Extent,
    /// Those in which all rows, or a slice of them, are read.
    pub(super) ranges: Vec<ranges::Range>,
    /// The counts of the method's rows and of the sweep's, where they were asked for.
    pub(super) own_count: Option<Count>,
    pub(super) sweep_count: Option<Count>,
    /// Under `skip_quiet`, of those that were scanned.
    pub(super) partition_counts: BTreeMap<RelationId, Count>,
    /// The oldest stamp that an open transaction has written, where the server does not list those.
    pub(super) oldest_unseen: Option<Stamp>,
    pub(super) bad_rows: BadRows<'a>,
    pub(super) read: TableRead,
}

impl<'a> Reading<'a> {
    /// In the plan's order; `None` for a table that `every` puts off.
    pub(super) fn nominate(&self) -> Vec<Option<Task<'a>>> {
        let Self { checkpoint, plan, .. } = *self;
        let tasks: Vec<_> = plan.tables.iter().enumerate().map(|(index, table)| self.task(index, table)).collect();
        let is_due = |task: &&Task| {
            let waited = |(every, marks): (_, &Marks)| {
                capture::has_passed(marks.read_at, capture::micros(every), self.snapshot.info().clock)
            };
            checkpoint.head.open.is_some()
                || task.loading.is_some()
                || checkpoint.allows_deletes(task.table)
                || task.table.related.every.zip(task.marks).is_none_or(waited)
        };
        let due: BTreeSet<_> = tasks.iter().filter(is_due).map(|task| task.table.related.family).collect();
        let is_read = |table: &Table| {
            let goes_out = table.settings().sync.direction.reads(self.config.side);
            due.contains(&table.related.family) && (goes_out || !self.heeds_direction || checkpoint.trusted().is_some())
        };
        tasks.into_iter().map(|task| is_read(task.table).then_some(task)).collect()
    }

    pub(super) fn task(&self, index: usize, table: &'a Table) -> Task<'a> {
        let checkpoint = self.checkpoint;
        let snapshot = self.snapshot.info();
        let loading = Loading::of(checkpoint, self.plan, index, self.snapshot.as_ref(), self.slice.is_some());
        let repeated: HashSet<_> = checkpoint.rows_to_repeat(table).filter(|_| loading.is_none()).collect();
        let marks = match &loading {
            Some(loading) => loading.first_marks(),
            None => checkpoint.table(table).and_then(|state| state.marks.as_ref()).filter(|_| repeated.is_empty()),
        };
        let marks = marks.filter(|_| checkpoint.trusted().is_none());
        let added = marks.and_then(|marks| capture::added_since(marks, table, snapshot));
        let marks = marks.filter(|_| added.is_some());
        let mut nomination = capture::nominate(table, marks, snapshot);
        match &loading {
            Some(loading) => nomination.sweep = loading.comparison(),
            // The mirror of an interrupted cycle is ahead of the marks, and in between two snapshots.
            None if checkpoint.head.open.is_some() => nomination.sweep = Some(sweep::compare(table, marks, snapshot)),
            None => {}
        }
        Task {
            index,
            table,
            marks,
            added: added.unwrap_or_default(),
            repeated,
            nomination,
            loading,
            extent: Extent::default(),
            ranges: vec![ranges::Range::whole(Extent::default())],
            own_count: None,
            sweep_count: None,
            partition_counts: BTreeMap::new(),
            oldest_unseen: None,
            bad_rows: BadRows::new(self.config, table, checkpoint.table(table)),
            read: TableRead::default(),
        }
    }
}

impl Task<'_> {
    pub(super) fn with_added(&self, rows: Rows) -> Rows {
        if self.added.is_empty() { rows } else { Rows::AlsoIn { rows: Box::new(rows), partitions: self.added.clone() } }
    }

    /// In a sweep, the server also says which rows the method would have found.
    pub(super) fn expected(&self) -> Option<Rows> {
        let is_sweep = self.nomination.sweep.is_some() && self.marks.is_some();
        self.nomination.rows.clone().filter(|own| is_sweep && *own != Rows::Tracked).map(|own| self.with_added(own))
    }

    /// This cycle reads only a slice of its load.
    pub(super) fn is_sliced(&self) -> bool {
        self.loading.as_ref().is_some_and(|loading| loading.reached.is_some())
    }

    /// For a table whose read has proved not to be enough.
    pub(super) fn sweep_now(&mut self, snapshot: &SnapshotInfo) {
        if let Some(loading) = &mut self.loading {
            loading.give_up_slices();
            self.marks = None;
            self.ranges = vec![ranges::Range::whole(self.extent)];
        }
        self.nomination.sweep = Some(sweep::compare(self.table, self.marks, snapshot));
    }

    /// The marks of a table that has been read, and compared in this way.
    pub(super) fn marks_after(
        &self,
        sweep: Option<&Comparison>,
        server: &ServerState,
        snapshot: &SnapshotInfo,
    ) -> Marks {
        let timing = Timing { at: snapshot.clock, micros: capture::micros(self.read.took) };
        let mut marks = Marks {
            fingerprint: capture::fingerprint(self.table, snapshot),
            read_at: snapshot.clock,
            seen: snapshot.timeline.position(),
            high_water: open_transactions::high_water(server, snapshot)
                .map(|mark| mark.min(self.oldest_unseen.unwrap_or(mark))),
            ..self.marks.cloned().unwrap_or_default()
        };
        let Some(sweep) = sweep else {
            quiet::note_scans(&mut marks.scans, &self.partition_counts, snapshot);
            return marks;
        };
        let has_scanned = *sweep != Comparison::Needless;
        marks.owes_sweep = false;
        marks.scans =
            quiet::after_sweep(self.table, &marks.scans, has_scanned.then_some(&self.partition_counts), snapshot);
        if has_scanned {
            marks.swept = marks.seen.clone();
            marks.sweep = timing;
        }
        if *sweep == Comparison::Full || self.loading.is_some() {
            let in_slices = self.loading.as_ref().map_or(0, |loading| loading.load.micros);
            marks.full_read = Timing { micros: timing.micros + in_slices, ..timing };
        }
        marks
    }

    pub(super) fn finish(self, server: &ServerState, snapshot: &SnapshotInfo) -> TableRead {
        let marks = match self.read.waiting {
            0 => self.marks_after(self.read.sweep.as_ref(), server, snapshot),
            _ => self.read.marks_to_repeat(self.marks, snapshot.clock),
        };
        let (dead, dead_letters) = self.bad_rows.finish();
        TableRead { marks, dead, dead_letters, ..self.read }
    }
}
