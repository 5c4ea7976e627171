//! Steps 1 and 2: read each table's candidates in one snapshot, and diff them against the mirror.
//!
//! Invariant: nothing here changes the checkpoint, the mirror or Kafka. A read that fails leaves no trace.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use super::bad_rows::{BadRows, DeadLetter};
use super::outbox::OutboxRead;
use crate::capture::sweep::{self, Comparison};
use crate::capture::{self, Nomination, open_transactions};
use crate::checkpoint::{Checkpoint, Marks, ServerState, Timing};
use crate::config::{Config, MaxDeletes};
use crate::delta::Delta;
use crate::delta::diff::Published;
use crate::delta::matching::{Inexact, Matching};
use crate::delta::reference::Equality;
use crate::delta::spool::Spool;
use crate::error::{Kind, Result};
use crate::mirror::Mirror;
use crate::observe::Observer;
use crate::plan::catalog::RelationId;
use crate::plan::{Plan, Table};
use crate::source::{ColumnOf, Continuity, Count, Rows, Snapshot, SnapshotInfo};

/// The mirror has no index on values, so finding who holds one takes a scan. For a value that nothing refers to, we
/// pay that only in a table of at most this many rows.
const MAX_SEARCHED_ROWS: u64 = 250_000;

pub(crate) struct Reading<'a> {
    pub(crate) config: &'a Config,
    pub(crate) snapshot: Box<dyn Snapshot + 'a>,
    pub(crate) plan: &'a Plan,
    pub(crate) checkpoint: &'a Checkpoint,
    pub(crate) mirror: &'a Mirror,
    /// The largest record that each topic takes. A topic that is not listed takes any.
    pub(crate) limits: &'a BTreeMap<String, usize>,
    pub(crate) spill: &'a Path,
    pub(crate) observer: &'a Observer,
    /// No statement is about several tables, so that any error names the one at fault.
    pub(crate) one_by_one: bool,
}

/// All that a cycle has read. Only a validated snapshot gives one, and nothing is published without it.
pub(crate) struct CycleRead {
    pub(crate) snapshot: SnapshotInfo,
    /// How long the snapshot was held.
    pub(super) took: Duration,
    pub(crate) delta: Delta,
    pub(crate) matching: Matching,
    /// In the plan's order; `None` for a table that `every` has put off.
    pub(crate) tables: Vec<Option<TableRead>>,
    pub(crate) outboxes: Vec<OutboxRead>,
    /// Receipts, and the outboxes' rows.
    pub(super) spool: Spool,
    pub(super) server: ServerState,
}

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
    pub(super) receipts: Range<u64>,
    /// Its changes that were left out, because they must wait for a table that lags.
    pub(super) waiting: u64,
}

/// One table's part in the cycle.
pub(super) struct Task<'a> {
    pub(super) index: usize,
    pub(super) table: &'a Table,
    /// The last marks, if they still hold.
    pub(super) marks: Option<&'a Marks>,
    /// The partitions that it has gained since then, whose rows may be of any age.
    pub(super) added: Vec<RelationId>,
    /// The hashes of the keys that are to be published again.
    pub(super) repeated: HashSet<u64>,
    pub(super) nomination: Nomination,
    /// The counts of the method's rows and of the sweep's, where they were asked for.
    pub(super) own_count: Option<Count>,
    pub(super) sweep_count: Option<Count>,
    pub(super) bad_rows: BadRows<'a>,
    pub(super) read: TableRead,
}

impl<'a> Reading<'a> {
    pub(crate) fn run(mut self) -> Result<CycleRead> {
        let started = Instant::now();
        self.check_server()?;
        let mut tasks = self.nominate();
        if !self.one_by_one {
            self.count(&mut tasks)?;
        }
        let mut delta = Delta::new(self.spill, self.plan.tables.len());
        let mut spool = Spool::new(self.spill);
        for task in tasks.iter_mut().flatten() {
            self.read_table(task, &mut delta)?;
            self.read_receipts(task, &mut spool)?;
        }
        while let Some(late) = self.late_table(&tasks, &delta)?.and_then(|index| tasks[index].as_mut()) {
            late.nomination.sweep = Some(sweep::compare(late.table, late.marks, self.snapshot.info()));
            self.read_table(late, &mut delta)?;
        }
        self.withhold(&mut tasks, &mut delta)?;
        let matching =
            Matching::new(&delta, self.plan.constraints(), &mut |field, values| self.classify(field, values))?;
        let outboxes = self
            .plan
            .outboxes
            .iter()
            .map(|outbox| self.read_outbox(outbox, &mut spool).map_err(|error| outbox.at_fault(error)));
        let outboxes = outboxes.collect::<Result<_>>()?;
        let snapshot = self.snapshot.info().clone();
        let server = open_transactions::server_state(&self.checkpoint.head.server, &snapshot);
        let tables = tasks.into_iter().map(|task| task.map(|task| task.finish(&server, &snapshot))).collect();
        self.snapshot.validate()?;
        Ok(CycleRead { snapshot, took: started.elapsed(), delta, matching, tables, outboxes, spool, server })
    }

    /// Reading a standby that is behind what we have published would undo it.
    fn check_server(&self) -> Result<()> {
        let last = &self.checkpoint.head.server;
        let snapshot = self.snapshot.info();
        let change = match snapshot.timeline.continuity(last.progress) {
            _ if last.cluster.is_empty() => return Ok(()),
            _ if last.cluster != snapshot.cluster => "this is another cluster than the last cycle read",
            Continuity::PerhapsBehind if last.incarnation == snapshot.incarnation => return Ok(()),
            Continuity::Behind | Continuity::PerhapsBehind => {
                let cause = "the standby is behind what has already been published; waiting for it to catch up";
                return Err(Kind::Held.error(cause));
            }
            Continuity::WentBack => "the transaction counter went back, as after restoring a backup",
            Continuity::Unbroken if last.incarnation == snapshot.incarnation => return Ok(()),
            Continuity::Unbroken => "the server has restarted, failed over or been restored",
        };
        tracing::warn!("{}: {change}; reading every table in full, and publishing only differences", snapshot.product);
        Ok(())
    }

    fn nominate(&self) -> Vec<Option<Task<'a>>> {
        let Self { checkpoint, plan, .. } = *self;
        let snapshot = self.snapshot.info();
        // The mirror of an interrupted cycle is ahead of the marks, and in between two snapshots.
        let interrupted = checkpoint.head.open.is_some();
        let marks = |table: &Table| {
            let marks = checkpoint.table(table)?.marks.as_ref();
            let is_repeated = checkpoint.wants_resync(table) || checkpoint.rows_to_repeat(table).next().is_some();
            marks.filter(|marks| !interrupted && !is_repeated && capture::added_since(marks, table, snapshot).is_some())
        };
        let is_due = |table: &&Table| {
            let waited = |(every, marks): (_, &Marks)| {
                capture::has_passed(marks.read_at, capture::micros(every), snapshot.clock)
            };
            checkpoint.allows_deletes(table) || table.related.every.zip(marks(table)).is_none_or(waited)
        };
        let due: BTreeSet<_> = plan.tables.iter().filter(is_due).map(|table| table.related.family).collect();
        let tasks = plan.tables.iter().enumerate().map(|(index, table)| {
            due.contains(&table.related.family).then(|| Task {
                index,
                table,
                marks: marks(table),
                added: marks(table).and_then(|marks| capture::added_since(marks, table, snapshot)).unwrap_or_default(),
                repeated: checkpoint.rows_to_repeat(table).collect(),
                nomination: capture::nominate(table, marks(table), snapshot),
                own_count: None,
                sweep_count: None,
                bad_rows: BadRows::new(self.config, table, checkpoint.table(table)),
                read: TableRead::default(),
            })
        });
        tasks.collect()
    }

    /// Asks about all plain tables at once, so that those with nothing to read cost no statement of their own.
    fn count(&mut self, tasks: &mut [Option<Task>]) -> Result<()> {
        let mut questions = Vec::new();
        let mut answers = Vec::new();
        for task in tasks.iter_mut().flatten().filter(|task| task.table.source.plain && task.added.is_empty()) {
            let is_wanted =
                |rows: &&Rows| task.nomination.sweep.is_none() || !matches!(rows, Rows::StampedSince { .. });
            if let Some(rows) = task.nomination.rows.as_ref().filter(is_wanted) {
                questions.push((task.table, rows.clone()));
                answers.push(&mut task.own_count);
            }
            if let Some(Comparison::Shortcut(swept)) = &task.nomination.sweep {
                questions.push((task.table, Rows::UnseenAt(swept.clone())));
                answers.push(&mut task.sweep_count);
            }
        }
        let started = Instant::now();
        let counts = self.snapshot.count(&questions.iter().map(|(table, rows)| (*table, rows)).collect::<Vec<_>>())?;
        let took = started.elapsed();
        let rows: u64 = counts.iter().map(|count| count.total + 1).sum();
        answers.into_iter().zip(counts).for_each(|(answer, count)| *answer = Some(count));
        // A sweep's cost decides when the next is due, and the count is most of it.
        for task in tasks.iter_mut().flatten() {
            task.read.took =
                task.sweep_count.map_or(Duration::ZERO, |count| took.mul_f64((count.total + 1) as f64 / rows as f64));
        }
        Ok(())
    }

    fn read_receipts(&mut self, task: &mut Task, spool: &mut Spool) -> Result<()> {
        let start = spool.end();
        if let Some(rows) = &task.nomination.rows
            && capture::method(task.table.settings()).acknowledgement().is_some()
            && task.own_count.is_none_or(|count| count.nominated > 0)
        {
            let read = self.snapshot.receipts(task.table, rows, &mut |receipt| spool.push(&[receipt]));
            read.map_err(|error| task.table.at_fault(error))?;
        }
        task.read.receipts = start..spool.end();
        Ok(())
    }

    /// A lagging table that has published no row needs nothing of its headers.
    fn withhold(&mut self, tasks: &mut [Option<Task>], delta: &mut Delta) -> Result<()> {
        let Self { plan, checkpoint, .. } = *self;
        let guards = plan.guards.iter().filter(|guard| checkpoint.has_rows_of(&guard.detail));
        let guarded: Vec<_> = guards.map(|guard| &guard.header).collect();
        let waiting =
            delta.withhold(&guarded, plan.constraints(), &mut |field, values| self.classify(field, values))?;
        for task in tasks.iter_mut().flatten().filter(|task| waiting[task.index] > 0) {
            task.read.waiting = waiting[task.index];
            // Unacknowledged, they are nominated again.
            task.read.receipts = 0..0;
        }
        Ok(())
    }

    fn classify(&mut self, Inexact { table, field, equality }: Inexact, values: &[Vec<u8>]) -> Result<Vec<u64>> {
        let column_of = |table: usize, field| ColumnOf { table: &self.plan.tables[table], field };
        let compared_with = match equality {
            Equality::Like { table, field } => Some(column_of(table, field)),
            Equality::Bytes | Equality::Text => None,
        };
        let column = column_of(table, field);
        self.snapshot.equality_classes(column, compared_with, values).map_err(|error| column.table.at_fault(error))
    }

    /// A table whose method may have missed a change that the order of this cycle's events depends on.
    fn late_table(&self, tasks: &[Option<Task>], delta: &Delta) -> Result<Option<usize>> {
        let is_late = |index: usize| {
            let sees_everything = |table: &Table| capture::method(table.settings()).sees_everything(table);
            tasks[index].as_ref().is_some_and(|task| task.read.sweep.is_none() && !sees_everything(task.table))
        };
        // A row that has moved to another header must be deleted under its old key before it is created under the new.
        let moved = (0..tasks.len())
            .find(|&index| self.plan.tables[index].output.movable && is_late(index) && delta.counts(index).creates > 0);
        if moved.is_some() {
            return Ok(moved);
        }
        for reference in self.plan.references.iter().filter(|reference| reference.uncovered.is_none()) {
            let detail = reference.detail.table;
            let header = reference.header.table;
            if is_late(header) && delta.lacks_header(reference, &self.published(&self.plan.tables[header]))? {
                return Ok(Some(header));
            }
            if is_late(detail) && delta.loses_header(reference)? {
                return Ok(Some(detail));
            }
        }
        for unique in self.plan.unique.iter().filter(|unique| is_late(unique.fields.table)) {
            let rows = self.published(&self.plan.tables[unique.fields.table]);
            if (unique.is_referenced || rows.digest().rows <= MAX_SEARCHED_ROWS)
                && delta.takes_held_value(unique, &rows)?
            {
                return Ok(Some(unique.fields.table));
            }
        }
        Ok(None)
    }
}

impl Task<'_> {
    pub(super) fn with_added(&self, rows: Rows) -> Rows {
        if self.added.is_empty() { rows } else { Rows::AlsoIn { rows: Box::new(rows), partitions: self.added.clone() } }
    }

    fn finish(self, server: &ServerState, snapshot: &SnapshotInfo) -> TableRead {
        let timing = Timing { at: snapshot.clock, micros: capture::micros(self.read.took) };
        let mut marks = Marks {
            fingerprint: capture::fingerprint(self.table, snapshot),
            read_at: snapshot.clock,
            seen: snapshot.timeline.position(),
            high_water: open_transactions::high_water(server, snapshot),
            ..self.marks.cloned().unwrap_or_default()
        };
        if let Some(Comparison::Full | Comparison::Shortcut(_)) = self.read.sweep {
            marks.swept = marks.seen.clone();
            marks.sweep = timing;
        }
        if self.read.sweep == Some(Comparison::Full) {
            marks.full_read = timing;
        }
        if self.read.waiting > 0 {
            // The same rows are nominated again. Marks without a fingerprint stand for a full read.
            marks = self.marks.cloned().unwrap_or(Marks { read_at: snapshot.clock, ..Marks::default() });
        }
        let (dead, dead_letters) = self.bad_rows.finish();
        TableRead { marks, dead, dead_letters, ..self.read }
    }
}

impl CycleRead {
    /// The `max_deletes` guard.
    pub(crate) fn check_deletes(&self, plan: &Plan, checkpoint: &Checkpoint) -> Result<()> {
        for (index, table) in plan.tables.iter().enumerate().filter(|(_, table)| !checkpoint.allows_deletes(table)) {
            let deletes = self.delta.counts(index).deletes;
            let rows = checkpoint.table(table).map_or(0, |state| state.digest.rows);
            let is_exceeded = |limit: &MaxDeletes| match *limit {
                MaxDeletes::Count(count) => deletes > count,
                MaxDeletes::Percent(share) => deletes as f64 * 100.0 > rows as f64 * share,
            };
            if let Some(limit) = table.settings().max_deletes.filter(is_exceeded) {
                return Err(Kind::Held.error(format!(
                    "{0}: {deletes} of its {rows} rows are gone, more than max_deletes = {limit} allows, so nothing is published; \
                     bring the rows back, or run `strandline allow-deletes {0}`",
                    table.name
                )).caused_by([&table.label]));
            }
        }
        Ok(())
    }
}
