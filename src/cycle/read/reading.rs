//! One read: which tables are due, each of them in its turn, then the documents, and then the
//! outboxes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::candidates::TableReader;

use super::loading::Slicing;
use super::outcome::{CycleRead, LeftOut, Origin, TableRead};
use super::schedule::{Pace, Schedule};
use super::sink::{AnySink, Streamed};
use super::{compare, prepare, rewrites, slice, woken};

use super::task::{ReadPlan, Task};
use crate::capture::sweep::Comparison;
use crate::capture::{self, continuity, open_transactions, quiet};
use crate::cycle::diff::Baseline;
use crate::cycle::order::late::{self, Missed};
use crate::cycle::planning::vanished;
use crate::cycle::turnover::Turnover;
use crate::cycle::{order, outbox};
use crate::delta::Delta;
use crate::delta::diff::DiffMode;
use crate::delta::sort::Sorter;
use crate::delta::spool::Spool;
use crate::error::Result;
use crate::failpoint;
use crate::observe::lag::Lags;
use crate::plan::Table;
use crate::source::log::{Followed, Logged, Waking};
use crate::source::{Question, Rows, Snapshot};

/// Before a read of more than this, the locks on the tables that were read so far are given up.
const LONG_READ_ROWS: u64 = 100_000;
const LONG_READ_BYTES: u64 = 1 << 20;

pub(crate) struct Reading<'a> {
    baseline: Baseline<'a>,
    snapshot: AnySnapshot<'a>,
    started: Instant,
    /// How long loads may hold the snapshot. Without a limit they are read whole.
    slice_time: Option<Duration>,
    /// A two-way connector's tables are read even if their changes do not go out from this side.
    ignores_direction: bool,
    /// The only families of tables that are read, due or not.
    families: Option<BTreeSet<usize>>,
    /// `None` in a whole cycle.
    woken: Option<Waking>,
    put_off: BTreeSet<usize>,
    turnover: Option<&'a Turnover>,
    delta: Delta,
    streamed: Delta,
    spool: Spool,
}

pub(crate) type AnySnapshot<'a> = Box<dyn Snapshot + 'a>;

impl<'a> Reading<'a> {
    pub(crate) fn new(
        baseline: Baseline<'a>,
        snapshot: AnySnapshot<'a>,
        slice: Option<Duration>,
    ) -> Self {
        Self {
            baseline,
            snapshot,
            started: Instant::now(),
            slice_time: slice,
            ignores_direction: false,
            families: None,
            woken: None,
            put_off: BTreeSet::new(),
            turnover: None,
            delta: baseline.new_delta(),
            streamed: baseline.new_delta(),
            spool: Spool::new(baseline.spill),
        }
    }

    pub(crate) fn of_every_table(mut self) -> Self {
        self.ignores_direction = true;
        self
    }

    pub(crate) fn of_families(mut self, families: BTreeSet<usize>) -> Self {
        self.families = Some(families);
        self
    }

    pub(crate) fn woken_for(mut self, waking: Option<Waking>) -> Self {
        self.woken = waking;
        self
    }

    /// Without it, every delete since the last whole cycle counts as a loss.
    pub(crate) fn minding(mut self, turnover: &'a Turnover) -> Self {
        self.turnover = Some(turnover);
        self
    }

    pub(crate) fn run(mut self, mut sink: AnySink) -> Result<CycleRead> {
        let baseline = self.baseline;
        let Baseline { config, plan, .. } = baseline;
        self.check_source()?;
        let logged = self.read_log()?;
        let mut tasks = self.due_tasks(logged);
        let take_document =
            |task: &mut Option<_>| task.take_if(|it: &mut Task| it.table.document.is_some());
        let documents = Vec::from_iter(tasks.iter_mut().filter_map(take_document));
        prepare::divide(&mut *self.snapshot, baseline, &mut tasks, self.slice_time)?;
        let mut schedule = Schedule::new(plan, &tasks, self.started, self.slice_time);
        prepare::count(self.snapshot.as_mut(), &mut tasks)?;
        if config.source.connections > 1 {
            let in_order = schedule.order().filter_map(|index| tasks[index].as_ref());
            prepare::announce(self.snapshot.as_mut(), in_order)?;
        }

        while let Some(group) = schedule.next_group(&mut tasks) {
            for index in group {
                let Some(task) = &mut tasks[index] else {
                    continue;
                };
                self.find_oldest_unseen(task)?;
                let sink = sink.as_deref_mut().filter(|sink| sink.takes(index));
                self.read_table(task, &mut schedule.pace, sink)?;
                self.read_ack_tokens(task)?;
                if config.peer.is_some() {
                    rewrites::examine(self.snapshot.as_mut(), task, &self.delta)?;
                }
                failpoint::pass("after-table");
            }
        }
        while let Some(index) = self.late_table(&tasks)?
            && let Some(late) = &mut tasks[index]
        {
            late.sweep_now(self.snapshot.info());
            self.read_table(late, &mut schedule.pace, None)?;
        }

        let info = &self.snapshot.info().clone();
        let unfinished = schedule.unfinished(&tasks, info);
        let snapshot = self.snapshot.as_mut();
        let withheld = order::withhold(snapshot, baseline, &unfinished, &mut self.delta)?;
        for task in tasks.iter_mut().flatten() {
            if withheld[task.index] > 0 {
                task.read
                    .repeat_later(LeftOut::Withheld, task.marks, info.clock);
            }
        }
        for document in documents {
            if let Some(mut task) = schedule.admit_document(document, &tasks, info) {
                self.read_table(&mut task, &mut schedule.pace, None)?;
                failpoint::pass("after-table");
                let index = task.index;
                tasks[index] = Some(task);
            }
        }
        let unfinished = schedule.unfinished(&tasks, info);
        let snapshot = self.snapshot.as_mut();
        let mut outboxes = Vec::new();
        for outbox in &plan.outboxes {
            if self.woken.is_some() && !woken::reads_outbox(baseline.checkpoint, &outbox.table) {
                outboxes.push(None);
                continue;
            }
            let read = outbox::read::read(snapshot, baseline, outbox, &mut self.spool);
            outboxes.push(read.map_err(|error| outbox.table.at_fault(error))?);
        }
        let unknown = Turnover::default();
        let turnover = self.turnover.unwrap_or(&unknown);
        for task in tasks.iter_mut().flatten() {
            task.read.published_rows = task.published_rows();
            let changes = (&self.delta, task.index);
            task.read.loss =
                turnover.loss(baseline.checkpoint, task.table, config.side, changes)?;
        }
        let server = open_transactions::server_state(&baseline.checkpoint.head.server, info);
        let loads = schedule.load_steps(&tasks, &server, info);
        let finish = |task: Option<Task>| Some(task?.finish(&server, info));
        let tables = tasks.into_iter().map(finish).collect();
        let origin = match config.peer {
            Some(_) => Origin::Side(config.side),
            None => Origin::Source,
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
            let mut diff = self.task(index, None).diff;
            // A resync repeats rows when its table is read, and not before.
            if diff.mode == DiffMode::Resync {
                diff.mode = DiffMode::Changes;
            }
            diff.run(candidates, None, &mut self.delta)?;
            tables[index].insert(TableRead::default()).stale_columns = diff.stale_columns;
        }
        self.validate(Origin::Journal, tables)
    }

    /// Ends the snapshot.
    fn validate(mut self, origin: Origin, tables: Vec<Option<TableRead>>) -> Result<CycleRead> {
        let head = &self.baseline.checkpoint.head;
        let matching = order::match_values(self.snapshot.as_mut(), self.baseline, &self.delta)?;
        let snapshot = self.snapshot.info().clone();
        self.snapshot.validate()?;
        Ok(CycleRead {
            origin,
            snapshot,
            server: head.server.clone(),
            took: self.started.elapsed(),
            is_continued: head.open.is_some(),
            is_woken: self.woken.is_some(),
            put_off: self.put_off,
            delta: self.delta,
            matching,
            streamed: self.streamed,
            sent: Streamed::default(),
            tables,
            outboxes: Vec::new(),
            loads: BTreeMap::new(),
            unfinished: Lags::new(),
            spool: self.spool,
        })
    }

    /// Refuses a server that is behind the checkpoint, or that hides what was published.
    fn check_source(&mut self) -> Result<()> {
        let Baseline { config, plan, .. } = self.baseline;
        let checkpoint = self.baseline.checkpoint;
        let snapshot = self.snapshot.as_mut();
        if let Some(change) = continuity::check(config, checkpoint, snapshot.info())? {
            let product = snapshot.info().product;
            tracing::warn!(
                "{product}: {change}; reading every table in full, and publishing only differences"
            );
        }
        vanished::check_tables(snapshot, config, checkpoint, plan)?;
        for table in &plan.tables {
            vanished::check_columns(snapshot, checkpoint, self.baseline.mirror, table)?;
        }
        Ok(())
    }

    /// What the log says of each table that has that method, by its position in the plan.
    fn read_log(&mut self) -> Result<BTreeMap<usize, Logged>> {
        let Baseline { config, plan, .. } = self.baseline;
        let is_followed = |(_, table): &(usize, &Table)| {
            table.entry.needs.log && table.settings().sync.direction.reads(config.side)
        };
        let follow = |(index, table)| {
            let marks = self.baseline.checkpoint.marks(table);
            let published = marks.and_then(|marks| marks.log);
            (index, Followed { table, published })
        };
        let tables = plan.tables.iter().enumerate().filter(is_followed);
        let (indexes, followed): (Vec<_>, Vec<_>) = tables.map(follow).unzip();
        let logged = self.snapshot.read_log(&followed)?;
        if logged.iter().any(|it| it.mark().is_some()) {
            failpoint::pass("after-log");
        }
        Ok(indexes.into_iter().zip(logged).collect())
    }

    fn task(&self, index: usize, logged: Option<Logged>) -> Task<'a> {
        let slicing = || match self.snapshot.key_ranges(&self.baseline.plan.tables[index]) {
            _ if self.slice_time.is_none() => Slicing::Never,
            Some(keys) => Slicing::AlongKey(keys.order()),
            None => Slicing::ByPages,
        };
        Task::new(self.baseline, index, self.snapshot.info(), logged, slicing)
    }

    /// In the plan's order; `None` for a table that is not read. Tables that refer to each other
    /// are due together.
    fn due_tasks(&mut self, mut logged: BTreeMap<usize, Logged>) -> Vec<Option<Task<'a>>> {
        let Baseline { config, plan, .. } = self.baseline;
        let task = |index| self.task(index, logged.remove(&index));
        let tasks: Vec<_> = (0..plan.tables.len()).map(task).collect();
        let now = self.snapshot.info().clock;
        let due = tasks.iter().filter(|task| task.is_due(now));
        let mut families: BTreeSet<_> = match &self.families {
            Some(families) => families.clone(),
            None => due.map(|task| task.table.related.family).collect(),
        };
        if let Some(waking) = &self.woken {
            self.put_off = woken::put_off(&tasks, waking);
            families = &families & &woken::families(&tasks, waking, &self.put_off);
        }
        let is_left_with_a_gap = |task: &Task| {
            matches!(task.read.logged, Some(Logged::Gap(_)))
                && !families.contains(&task.table.related.family)
        };
        let is_served = |task: &Task| task.read.logged.iter().any(|it| it.mark().is_some());
        if tasks.iter().any(is_served) && !tasks.iter().any(is_left_with_a_gap) {
            failpoint::pass("log-serves");
        }
        let if_read = |task: Task<'a>| {
            let goes_out = task.table.settings().sync.direction.reads(config.side);
            let is_due = families.contains(&task.table.related.family);
            let is_trusting = self.baseline.checkpoint.trusted_for(task.table).is_some();
            (is_due && (goes_out || is_trusting || self.ignores_direction)).then_some(task)
        };
        tasks.into_iter().map(if_read).collect()
    }

    fn find_oldest_unseen(&mut self, task: &mut Task) -> Result<()> {
        let method = capture::method(task.table.settings());
        if let Some(rows) = method.recent(task.marks, self.snapshot.info()) {
            let oldest = self.snapshot.oldest_unseen(task.table, &rows);
            task.oldest_unseen = oldest.map_err(|error| task.table.at_fault(error))?;
        }
        Ok(())
    }

    fn read_table(&mut self, task: &mut Task<'a>, pace: &mut Pace, sink: AnySink) -> Result<()> {
        if may_take_long(task) {
            self.snapshot.unlock()?;
        }
        let started = Instant::now();
        let (delta, streamed) = match sink {
            Some(_) => (&mut self.streamed, None),
            None => (&mut self.delta, Some(&self.streamed)),
        };
        let snapshot = self.snapshot.as_mut();
        let reader = &mut TableReader {
            snapshot,
            task,
            streamed,
        };
        let sweep = follow_plan(reader, delta, pace, sink);
        task.read.sweep = sweep.map_err(|error| task.table.at_fault(error))?;
        task.read.took += started.elapsed();
        Ok(())
    }

    fn read_ack_tokens(&mut self, task: &mut Task) -> Result<()> {
        let start = self.spool.end();
        let method = capture::method(task.table.settings());
        if method.acknowledgement().is_some()
            && !task.is_unfinished()
            && let Some(rows) = task.nominated()
        {
            let keep = &mut |token: &[u8]| self.spool.push(&[token]);
            let read = self.snapshot.ack_tokens(task.table, &rows, keep);
            read.map_err(|error| task.table.at_fault(error))?;
        }
        task.read.ack_tokens = start..self.spool.end();
        Ok(())
    }

    /// A table that must be swept in this snapshot after all.
    fn late_table(&mut self, tasks: &[Option<Task>]) -> Result<Option<usize>> {
        let snapshot = self.snapshot.as_mut();
        let delta = &self.delta;
        for task in tasks.iter().flatten() {
            let at_fault = |error| task.table.at_fault(error);
            if let Some(rows) = task.expected_size(delta)
                && snapshot.is_bypassed(task.table, rows).map_err(at_fault)?
            {
                return Ok(Some(task.index));
            }
        }
        let missed = |task: &Option<Task>| task.as_ref().map_or(Missed::Nothing, Task::missed);
        let missed: Vec<_> = tasks.iter().map(missed).collect();
        late::late_table(self.baseline, &missed, delta, |index| {
            let Some(task) = &tasks[index] else {
                return Ok(false);
            };
            // A count takes in the rows outside `where`, so it proves nothing.
            if task.table.settings().filter.is_some() {
                return Ok(true);
            }
            let count = snapshot.count(&[Question {
                table: task.table,
                rows: Rows::All,
                among: Rows::All,
            }])?;
            Ok(!task.has_no_deletes(delta, count[0].total))
        })
    }
}

/// Returns how every row was compared, if it was.
fn follow_plan(
    reader: &mut TableReader,
    delta: &mut Delta,
    pace: &mut Pace,
    sink: AnySink,
) -> Result<Option<Comparison>> {
    let comparison = match reader.task.plan.clone() {
        ReadPlan::Nominated => compare::by_method(reader, delta)?,
        ReadPlan::Members => compare::by_members(reader, delta)?,
        ReadPlan::Partitions(written) => compare::by_partitions(reader, delta, written)?,
        ReadPlan::Sweep(Comparison::Needless) => Some(Comparison::Needless),
        ReadPlan::Sweep(Comparison::Shortcut(swept)) => compare::by_shortcut(reader, delta, swept)?,
        ReadPlan::Sweep(Comparison::Full) => compare::in_full(reader, delta)?,
        ReadPlan::Slice => {
            slice::load(reader, delta, pace, sink)?;
            (!reader.task.is_unfinished()).then_some(Comparison::Full)
        }
    };
    if comparison == Some(Comparison::Full) && quiet::counts_partitions(reader.task.table) {
        reader.count(Rows::All, Rows::All)?;
    }
    Ok(comparison)
}

fn may_take_long(task: &Task) -> bool {
    let is_stored = task.table.source.relation.iter().any(|it| it.is_stored());
    let is_large = task.extent.bytes > LONG_READ_BYTES || task.published_rows() > LONG_READ_ROWS;
    (task.loading.is_some() || task.plan == ReadPlan::Sweep(Comparison::Full))
        && (is_large || !is_stored)
}
