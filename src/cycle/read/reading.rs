//! One read: which tables are due, each of them in its turn, and then the outboxes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::candidates::TableReader;
use super::compare::Comparer;
use super::loading::Slicing;
use super::outcome::{CycleRead, Origin, TableRead};
use super::prepare;
use super::schedule::{Pace, Schedule};
use super::sink::LoadSink;
use super::slice::Loader;
use super::task::{ReadPlan, Task};
use crate::capture::sweep::Comparison;
use crate::capture::{self, continuity, open_transactions, quiet};
use crate::checkpoint::Marks;
use crate::cycle::diff::Baseline;
use crate::cycle::order::late::{self, Missed};
use crate::cycle::planning::vanished;
use crate::cycle::{order, outbox};
use crate::delta::Delta;
use crate::delta::diff::Mode;
use crate::delta::sort::Sorter;
use crate::delta::spool::Spool;
use crate::error::Result;
use crate::failpoint;
use crate::observe::lag::Lags;
use crate::source::{Question, Rows, Snapshot};

/// Before a read of more than this, the locks on the tables that were read so far are given up.
const LONG_READ_ROWS: u64 = 100_000;
const LONG_READ_BYTES: u64 = 1 << 20;

pub(crate) struct Reading<'a> {
    baseline: Baseline<'a>,
    snapshot: Box<dyn Snapshot + 'a>,
    started: Instant,
    /// How long loads may hold the snapshot. Without a limit they are read whole.
    slice_time: Option<Duration>,
    sink: Option<&'a mut dyn LoadSink>,
    delta: Delta,
    streamed: Delta,
    spool: Spool,
}

/// Which tables of a two-way connector are read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Directions {
    /// Those whose changes go out from this side.
    Outgoing,
    All,
}

impl<'a> Reading<'a> {
    pub(crate) fn new(baseline: Baseline<'a>, snapshot: Box<dyn Snapshot + 'a>) -> Self {
        Self {
            baseline,
            snapshot,
            started: Instant::now(),
            slice_time: None,
            sink: None,
            delta: baseline.new_delta(),
            streamed: baseline.new_delta(),
            spool: Spool::new(baseline.spill),
        }
    }

    pub(crate) fn in_slices_of(self, slice_time: Option<Duration>) -> Self {
        Self { slice_time, ..self }
    }

    pub(crate) fn streaming_to(self, sink: &'a mut dyn LoadSink) -> Self {
        Self {
            sink: Some(sink),
            ..self
        }
    }

    pub(crate) fn run(mut self, directions: Directions) -> Result<CycleRead> {
        let baseline @ Baseline {
            config,
            plan,
            checkpoint,
            ..
        } = self.baseline;
        self.check_source()?;
        let mut tasks = self.due_tasks(directions);
        prepare::divide(
            self.snapshot.as_mut(),
            baseline,
            &mut tasks,
            self.slice_time,
        )?;
        let mut schedule = Schedule::new(plan, &tasks, self.started, self.slice_time);
        prepare::count(self.snapshot.as_mut(), &mut tasks)?;
        if config.source.connections > 1 {
            prepare::announce(
                self.snapshot.as_mut(),
                schedule.order().filter_map(|index| tasks[index].as_ref()),
            )?;
        }

        while let Some(group) = schedule.next_group(&mut tasks) {
            for index in group {
                let Some(task) = &mut tasks[index] else {
                    continue;
                };
                self.find_oldest_unseen(task)?;
                self.read_table(task, &mut schedule.pace)?;
                self.read_ack_tokens(task)?;
                failpoint::pass("after-table");
            }
        }
        while let Some(late) = self
            .late_table(&tasks)?
            .and_then(|index| tasks[index].as_mut())
        {
            late.sweep_now(self.snapshot.info());
            self.read_table(late, &mut schedule.pace)?;
        }

        let info = &self.snapshot.info().clone();
        let unfinished = schedule.unfinished(&tasks, info);
        let withheld = order::withhold(
            self.snapshot.as_mut(),
            baseline,
            &unfinished,
            &mut self.delta,
        )?;
        for task in tasks
            .iter_mut()
            .flatten()
            .filter(|task| withheld[task.index] > 0)
        {
            task.note_withheld(info);
        }
        let mut outboxes = Vec::new();
        for outbox in &plan.outboxes {
            let read =
                outbox::read::read(self.snapshot.as_mut(), baseline, outbox, &mut self.spool);
            outboxes.push(read.map_err(|error| outbox.table.at_fault(error))?);
        }
        let server = open_transactions::server_state(&checkpoint.head.server, info);
        let loads = schedule.load_steps(&tasks, &server, info);
        let tables = tasks
            .into_iter()
            .map(|task| Some(task?.finish(&server, info)))
            .collect();
        let origin = if config.peer.is_some() {
            Origin::Side(config.side)
        } else {
            Origin::Source
        };
        Ok(CycleRead {
            server,
            outboxes,
            loads,
            unfinished,
            ..self.validate(origin, tables)?
        })
    }

    /// Reads no row, and diffs a journal's instead, by their table's position. Those tables are
    /// left without marks.
    pub(crate) fn run_on_journal(
        mut self,
        rows: &mut BTreeMap<usize, Sorter>,
    ) -> Result<CycleRead> {
        let mut tables: Vec<_> = self.baseline.plan.tables.iter().map(|_| None).collect();
        for (&index, candidates) in rows {
            let mut diff = self.task(index).diff;
            // A resync repeats rows when its table is read, and not before.
            if diff.mode == Mode::Resync {
                diff.mode = Mode::Changes;
            }
            diff.run(candidates, None, &mut self.delta)?;
            tables[index] = Some(TableRead {
                stale_columns: diff.stale_columns,
                ..TableRead::default()
            });
        }
        self.validate(Origin::Journal, tables)
    }

    /// Ends the snapshot.
    fn validate(mut self, origin: Origin, tables: Vec<Option<TableRead>>) -> Result<CycleRead> {
        let head = &self.baseline.checkpoint.head;
        let matching =
            order::match_values(self.snapshot.as_mut(), self.baseline.plan, &self.delta)?;
        let snapshot = self.snapshot.info().clone();
        self.snapshot.validate()?;
        Ok(CycleRead {
            origin,
            snapshot,
            server: head.server.clone(),
            took: self.started.elapsed(),
            is_continued: head.open.is_some(),
            delta: self.delta,
            matching,
            streamed: self.streamed,
            tables,
            outboxes: Vec::new(),
            loads: BTreeMap::new(),
            unfinished: Lags::new(),
            spool: self.spool,
        })
    }

    /// Refuses a server that is behind the checkpoint, or that hides what was published.
    fn check_source(&mut self) -> Result<()> {
        let Baseline {
            config,
            checkpoint,
            plan,
            mirror,
            ..
        } = self.baseline;
        let snapshot = self.snapshot.as_mut();
        if let Some(change) = continuity::check(config, checkpoint, snapshot.info())? {
            let product = snapshot.info().product;
            tracing::warn!(
                "{product}: {change}; reading every table in full, and publishing only differences"
            );
        }
        vanished::check_tables(snapshot, config, checkpoint, plan)?;
        plan.tables
            .iter()
            .try_for_each(|table| vanished::check_columns(snapshot, checkpoint, mirror, table))
    }

    fn task(&self, index: usize) -> Task<'a> {
        let slicing = || match self.snapshot.key_ranges(&self.baseline.plan.tables[index]) {
            _ if self.slice_time.is_none() => Slicing::Never,
            Some(keys) => Slicing::AlongKey(keys.order()),
            None => Slicing::ByPages,
        };
        Task::new(self.baseline, index, self.snapshot.info(), slicing)
    }

    /// In the plan's order; `None` for a table that is not read. Tables that refer to each other
    /// are due together.
    fn due_tasks(&self, directions: Directions) -> Vec<Option<Task<'a>>> {
        let Baseline {
            config,
            checkpoint,
            plan,
            ..
        } = self.baseline;
        let tasks: Vec<_> = (0..plan.tables.len())
            .map(|index| self.task(index))
            .collect();
        let has_waited = |(every, marks): (_, &Marks)| {
            capture::has_passed(
                marks.read_at,
                capture::micros(every),
                self.snapshot.info().clock,
            )
        };
        let is_due = |task: &&Task| {
            checkpoint.head.open.is_some()
                || task.loading.is_some()
                || checkpoint.allows_deletes(task.table)
                || task
                    .table
                    .related
                    .every
                    .zip(task.marks)
                    .is_none_or(has_waited)
        };
        let due: BTreeSet<_> = tasks
            .iter()
            .filter(is_due)
            .map(|task| task.table.related.family)
            .collect();
        let reads_all = directions == Directions::All || checkpoint.trusted().is_some();
        let is_read = |task: &Task| {
            let goes_out = task.table.settings().sync.direction.reads(config.side);
            due.contains(&task.table.related.family) && (goes_out || reads_all)
        };
        tasks
            .into_iter()
            .map(|task| is_read(&task).then_some(task))
            .collect()
    }

    fn find_oldest_unseen(&mut self, task: &mut Task) -> Result<()> {
        let table = task.table;
        if let Some(rows) =
            capture::method(table.settings()).recent(task.marks, self.snapshot.info())
        {
            task.oldest_unseen = self
                .snapshot
                .oldest_unseen(table, &rows)
                .map_err(|error| table.at_fault(error))?;
        }
        Ok(())
    }

    fn read_table(&mut self, task: &mut Task<'a>, pace: &mut Pace) -> Result<()> {
        if may_take_long(task) {
            self.snapshot.unlock()?;
        }
        let started = Instant::now();
        task.read.sweep = self
            .follow_plan(task, pace)
            .map_err(|error| task.table.at_fault(error))?;
        task.read.took += started.elapsed();
        Ok(())
    }

    /// Returns how every row was compared, if it was.
    fn follow_plan(&mut self, task: &mut Task<'a>, pace: &mut Pace) -> Result<Option<Comparison>> {
        let Baseline {
            observer, spill, ..
        } = self.baseline;
        let Task { table, index, .. } = *task;
        let plan = task.plan.clone();
        let reader = TableReader {
            snapshot: self.snapshot.as_mut(),
            task,
            observer,
            spill,
        };
        let mut comparer = Comparer {
            reader,
            delta: &mut self.delta,
        };
        let comparison = match plan {
            ReadPlan::Nominated => comparer.by_method()?,
            ReadPlan::Partitions(written) => comparer.by_partitions(written)?,
            ReadPlan::Sweep(Comparison::Needless) => Some(Comparison::Needless),
            ReadPlan::Sweep(Comparison::Shortcut(swept)) => comparer.by_shortcut(swept)?,
            ReadPlan::Sweep(Comparison::Full) => comparer.in_full()?,
            ReadPlan::Slice => {
                let mut loader = Loader {
                    reader: &mut comparer.reader,
                    pace,
                };
                match self.sink.as_deref_mut() {
                    Some(sink) if sink.takes(index) => {
                        loader.load(&mut self.streamed, Some(sink))?
                    }
                    _ => loader.load(comparer.delta, None)?,
                }
                (!comparer.reader.task.is_unfinished()).then_some(Comparison::Full)
            }
        };
        if comparison == Some(Comparison::Full) && quiet::counts_partitions(table) {
            comparer.count(Rows::All, Rows::All)?;
        }
        Ok(comparison)
    }

    fn read_ack_tokens(&mut self, task: &mut Task) -> Result<()> {
        let start = self.spool.end();
        if capture::method(task.table.settings())
            .acknowledgement()
            .is_some()
            && !task.is_unfinished()
            && let Some(rows) = task.nominated()
        {
            let read = self
                .snapshot
                .ack_tokens(task.table, &rows, &mut |token| self.spool.push(&[token]));
            read.map_err(|error| task.table.at_fault(error))?;
        }
        task.read.ack_tokens = start..self.spool.end();
        Ok(())
    }

    /// A table that must be swept in this snapshot after all.
    fn late_table(&mut self, tasks: &[Option<Task>]) -> Result<Option<usize>> {
        let Self {
            snapshot, delta, ..
        } = self;
        for task in tasks.iter().flatten() {
            if let Some(expected) = task.expected_size(delta)
                && snapshot
                    .is_bypassed(task.table, expected)
                    .map_err(|error| task.table.at_fault(error))?
            {
                return Ok(Some(task.index));
            }
        }
        let missed: Vec<_> = tasks
            .iter()
            .map(|task| task.as_ref().map_or(Missed::Nothing, Task::missed))
            .collect();
        late::late_table(self.baseline, &missed, delta, |index| {
            let Some(task) = &tasks[index] else {
                return Ok(false);
            };
            let count = snapshot.count(&[Question {
                table: task.table,
                rows: Rows::All,
                among: Rows::All,
            }])?;
            Ok(!task.has_no_deletes(delta.counts(index), count[0].total))
        })
    }
}

fn may_take_long(task: &Task) -> bool {
    let is_stored = task
        .table
        .source
        .relation
        .as_ref()
        .is_some_and(|relation| relation.is_stored());
    let is_large = task.extent.bytes > LONG_READ_BYTES || task.published_rows() > LONG_READ_ROWS;
    (task.loading.is_some() || task.plan == ReadPlan::Sweep(Comparison::Full))
        && (is_large || !is_stored)
}
