//! Steps 1 and 2: read each table's candidates in one snapshot, and diff them against the mirror.
//!
//! Invariant: nothing here changes the checkpoint or the mirror, or commits to Kafka. A read that fails leaves nothing
//! that a consumer can see.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use super::ahead::Ahead;
use super::load::LoadStep;
use super::outbox::OutboxRead;
use super::planner::vanished;
use super::task::{TableRead, Task};
use super::turns::Turns;
use super::two_way::Exchange;
use crate::capture::{self, continuity, open_transactions};
use crate::checkpoint::{Checkpoint, ServerState};
use crate::config::{Config, MaxDeletes, Side};
use crate::delta::matching::{Inexact, Matching};
use crate::delta::reference::Equality;
use crate::delta::sort::Sorter;
use crate::delta::spool::Spool;
use crate::delta::{Counts, Delta};
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::mirror::Mirror;
use crate::observe::Observer;
use crate::observe::lag::Lags;
use crate::plan::{Plan, Table};
use crate::source::{ColumnOf, Snapshot, SnapshotInfo};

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
    /// The outboxes from which every row that the checkpoint lists is known to have been deleted.
    pub(crate) emptied: &'a BTreeSet<String>,
    /// No statement is about several tables, so that any error names the one at fault.
    pub(crate) one_by_one: bool,
    /// How long loads may hold the snapshot. Without it they are read whole.
    pub(crate) slice: Option<Duration>,
    /// A table whose changes do not go out from this side is not read.
    pub(crate) heeds_direction: bool,
}

/// All that a cycle has read. Only a validated snapshot gives one, and nothing is committed without it.
pub(crate) struct CycleRead {
    pub(crate) snapshot: SnapshotInfo,
    /// How long the snapshot was held.
    pub(super) took: Duration,
    /// It continues an interrupted cycle.
    pub(super) is_continued: bool,
    pub(crate) delta: Delta,
    /// The first loads that go [`Ahead`] of those changes.
    pub(super) ahead: Delta,
    /// The place among those of the first that has not been sent.
    pub(super) unsent: u64,
    pub(crate) matching: Matching,
    /// In the plan's order; `None` for a table that `every` has put off, or that waits for a load.
    pub(crate) tables: Vec<Option<TableRead>>,
    /// By position in the plan, for the tables whose load was due.
    pub(super) loads: BTreeMap<usize, LoadStep>,
    /// The tables that are still loading, and those that wait for them.
    pub(super) unfinished: Lags,
    pub(crate) outboxes: Vec<OutboxRead>,
    /// Receipts, and the outboxes' rows.
    pub(super) spool: Spool,
    pub(super) server: ServerState,
    pub(super) side: Side,
    /// Its changes are those of a journal, so it has met no request.
    pub(super) is_given: bool,
    /// Only in a two-way cycle.
    pub(super) exchange: Option<Exchange>,
    pub(super) meets_trust: bool,
}

/// Where a read puts what it finds.
pub(super) struct Findings<'r, 'c> {
    pub(super) delta: Delta,
    pub(super) ahead_delta: Delta,
    pub(super) ahead: Option<&'r mut Ahead<'c>>,
}

impl Reading<'_> {
    pub(crate) fn run(self) -> Result<CycleRead> {
        self.run_with(None)
    }

    pub(super) fn run_with(mut self, ahead: Option<&mut Ahead>) -> Result<CycleRead> {
        let started = Instant::now();
        self.check_server()?;
        self.check_nothing_is_hidden()?;
        let mut tasks = self.nominate();
        self.divide(&mut tasks)?;
        let mut turns = Turns::new(self.plan, &tasks, started, self.slice);
        if !self.one_by_one {
            self.count(&mut tasks)?;
            self.announce(&tasks, &turns)?;
        }
        let new_delta = || Delta::new(self.spill, self.plan.tables.len());
        let mut found = Findings { delta: new_delta(), ahead_delta: new_delta(), ahead };
        let mut spool = Spool::new(self.spill);
        while let Some(group) = turns.next_group(&mut tasks) {
            for index in group {
                let Some(task) = &mut tasks[index] else { continue };
                self.find_oldest_unseen(task)?;
                self.read_table(task, &mut turns, &mut found)?;
                self.read_ack_tokens(task, &mut spool)?;
                failpoint::pass("after-table");
            }
        }
        while let Some(late) = self.late_table(&tasks, &found.delta)?.and_then(|index| tasks[index].as_mut()) {
            late.sweep_now(self.snapshot.info());
            self.read_table(late, &mut turns, &mut found)?;
        }
        let Findings { mut delta, ahead_delta, .. } = found;
        let unfinished = turns.unfinished(&tasks, self.snapshot.info());
        self.withhold(&mut tasks, &unfinished, &mut delta)?;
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
        let loads = turns.load_steps(&tasks, &server, &snapshot);
        let tables = tasks.into_iter().map(|task| task.map(|task| task.finish(&server, &snapshot))).collect();
        self.snapshot.validate()?;
        Ok(CycleRead {
            snapshot,
            took: started.elapsed(),
            is_continued: self.checkpoint.head.open.is_some(),
            delta,
            ahead: ahead_delta,
            unsent: 0,
            matching,
            tables,
            loads,
            unfinished,
            outboxes,
            spool,
            server,
            side: self.config.side,
            is_given: false,
            exchange: None,
            meets_trust: false,
        })
    }

    /// Reads no row, and diffs these instead, by their table's position. Their tables are left without marks.
    pub(super) fn run_on(mut self, given: &mut BTreeMap<usize, Sorter>) -> Result<CycleRead> {
        let new_delta = || Delta::new(self.spill, self.plan.tables.len());
        let (mut delta, ahead) = (new_delta(), new_delta());
        let mut tables = Vec::from_iter(self.plan.tables.iter().map(|_| None));
        for (&index, candidates) in given {
            let mut task = self.task(index, &self.plan.tables[index]);
            task.loading.take_if(|loading| loading.load.repeats);
            self.diff(&mut task, candidates, None, &mut delta)?;
            tables[index] = Some(TableRead { stale_columns: task.read.stale_columns, ..TableRead::default() });
        }
        let matching =
            Matching::new(&delta, self.plan.constraints(), &mut |field, values| self.classify(field, values))?;
        let snapshot = self.snapshot.info().clone();
        self.snapshot.validate()?;
        Ok(CycleRead {
            snapshot,
            took: Duration::ZERO,
            is_continued: self.checkpoint.head.open.is_some(),
            delta,
            ahead,
            unsent: 0,
            matching,
            tables,
            loads: BTreeMap::new(),
            unfinished: Lags::new(),
            outboxes: Vec::new(),
            spool: Spool::new(self.spill),
            server: self.checkpoint.head.server.clone(),
            side: Side::Source,
            is_given: true,
            exchange: None,
            meets_trust: false,
        })
    }

    fn check_server(&self) -> Result<()> {
        let snapshot = self.snapshot.info();
        if let Some(change) = continuity::check(self.config, self.checkpoint, snapshot)? {
            tracing::warn!(
                "{}: {change}; reading every table in full, and publishing only differences",
                snapshot.product
            );
        }
        Ok(())
    }

    fn check_nothing_is_hidden(&mut self) -> Result<()> {
        let Self { config, checkpoint, plan, mirror, .. } = *self;
        vanished::check_tables(self.snapshot.as_mut(), config, checkpoint, plan)?;
        plan.tables
            .iter()
            .try_for_each(|table| vanished::check_columns(self.snapshot.as_mut(), checkpoint, mirror, table))
    }

    fn find_oldest_unseen(&mut self, task: &mut Task) -> Result<()> {
        let table = task.table;
        if let Some(rows) = capture::method(table.settings()).recent(task.marks, self.snapshot.info()) {
            task.oldest_unseen = self.snapshot.oldest_unseen(table, &rows).map_err(|error| table.at_fault(error))?;
        }
        Ok(())
    }

    fn read_ack_tokens(&mut self, task: &mut Task, spool: &mut Spool) -> Result<()> {
        let start = spool.end();
        if let Some(rows) = &task.nomination.rows
            && capture::method(task.table.settings()).acknowledgement().is_some()
            && !task.is_sliced()
            && task.own_count.is_none_or(|count| count.nominated > 0)
        {
            let read = self.snapshot.ack_tokens(task.table, rows, &mut |ack_token| spool.push(&[ack_token]));
            read.map_err(|error| task.table.at_fault(error))?;
        }
        task.read.ack_tokens = start..spool.end();
        Ok(())
    }

    pub(super) fn classify(
        &mut self,
        Inexact { table, field, equality }: Inexact,
        values: &[Vec<u8>],
    ) -> Result<Vec<u64>> {
        let column_of = |table: usize, field| ColumnOf { table: &self.plan.tables[table], field };
        let compared_with = match equality {
            Equality::Like { table, field } => Some(column_of(table, field)),
            Equality::Bytes | Equality::Text => None,
        };
        let column = column_of(table, field);
        self.snapshot.equality_classes(column, compared_with, values).map_err(|error| column.table.at_fault(error))
    }
}

impl CycleRead {
    /// The one that has the table's changes.
    pub(super) fn delta_of(&self, table: usize) -> &Delta {
        if self.ahead.counts(table).total() > 0 { &self.ahead } else { &self.delta }
    }

    pub(super) fn counts(&self, table: usize) -> Counts {
        self.delta_of(table).counts(table)
    }

    /// Whether the table is still loading after this cycle, or waits for one that is.
    pub(super) fn leaves_unfinished(&self, table: &Table) -> bool {
        self.unfinished.contains_key(&table.label)
    }

    /// The `max_deletes` guard.
    pub(crate) fn check_deletes(&self, plan: &Plan, checkpoint: &Checkpoint) -> Result<()> {
        self.check_losses(plan, checkpoint, |counts| counts.deletes)
    }

    pub(super) fn check_losses(
        &self,
        plan: &Plan,
        checkpoint: &Checkpoint,
        lost: impl Fn(Counts) -> u64,
    ) -> Result<()> {
        for (index, table) in plan.tables.iter().enumerate().filter(|(_, table)| !checkpoint.allows_deletes(table)) {
            let deletes = lost(self.delta.counts(index));
            let rows = checkpoint.table(table).map_or(0, |state| state.digest.rows);
            let is_exceeded = |limit: &MaxDeletes| match *limit {
                MaxDeletes::Count(count) => deletes > count,
                MaxDeletes::Percent(share) => deletes as f64 * 100.0 > rows as f64 * share,
            };
            if let Some(limit) = table.settings().max_deletes.filter(is_exceeded) {
                return Err(Kind::Held.error(format!(
                    "{0}: {deletes} of its {rows} rows are gone, more than max_deletes = {limit} allows, so nothing is published; \
                     bring the rows back, or run `strandline allow-deletes {0}`",
                    table.label
                )).caused_by([&table.label]));
            }
        }
        Ok(())
    }
}
