//! The order in which a cycle reads its tables, and the time that its loads have.
//!
//! Invariant: no table is read unless its headers have finished loading, and some load advances in
//! every cycle.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::outcome::LoadStep;
use super::task::{ReadPlan, Task};
use crate::checkpoint::ServerState;
use crate::delta::order::groups;
use crate::observe::lag::{LagReason, Lags};
use crate::plan::Plan;
use crate::source::SnapshotInfo;

/// The rest of a slice is left for the sort and the diff.
const READING_SHARE: f64 = 0.8;
/// Loads get this much of a slice, however long the other tables have taken.
const LEAST_SHARE: f64 = 0.25;

pub(super) struct Schedule<'a> {
    plan: &'a Plan,
    /// Headers before their details, and small loads before large ones. Tables that refer to each
    /// other share a group.
    groups: VecDeque<Vec<usize>>,
    headers: Vec<Vec<usize>>,
    /// The tables that are not read after all, each with the one that it waits for, unless only the
    /// time is up.
    put_off: BTreeMap<usize, (Task<'a>, Option<usize>)>,
    pub(super) pace: Pace,
}

impl<'a> Schedule<'a> {
    /// `limit` is how long loads may hold the snapshot, which was taken at `started`.
    pub(super) fn new(
        plan: &'a Plan,
        tasks: &[Option<Task>],
        started: Instant,
        limit: Option<Duration>,
    ) -> Self {
        let mut headers = vec![Vec::new(); plan.tables.len()];
        for reference in &plan.references {
            headers[reference.detail.table].push(reference.header.table);
        }
        let bytes_to_load = |index: usize| match &tasks[index] {
            Some(task) if task.plan == ReadPlan::Slice => {
                task.ranges.iter().map(|range| range.bytes).sum()
            }
            _ => 0,
        };
        let mut groups = groups(plan.tables.len(), &plan.references);
        // No table weighs less than its headers, so the stable sort keeps it behind them.
        let mut weights = vec![0; plan.tables.len()];
        for group in &groups {
            let mut weight = 0;
            for &table in group {
                let of_headers = headers[table].iter().map(|&header| weights[header]);
                weight = of_headers.fold(weight.max(bytes_to_load(table)), u64::max);
            }
            group.iter().for_each(|&table| weights[table] = weight);
        }
        groups.sort_by_key(|group| weights[group[0]]);
        let bytes_left = (0..tasks.len()).map(bytes_to_load).sum();
        let pace = Pace {
            started,
            limit,
            loads_started: None,
            bytes_read: 0,
            bytes_left,
        };
        Self {
            plan,
            groups: groups.into(),
            headers,
            put_off: BTreeMap::new(),
            pace,
        }
    }

    pub(super) fn order(&self) -> impl Iterator<Item = usize> {
        self.groups.iter().flatten().copied()
    }

    /// The next tables to read. Those that must wait are taken out of `tasks`.
    pub(super) fn next_group(&mut self, tasks: &mut [Option<Task<'a>>]) -> Option<Vec<usize>> {
        let group = self.groups.pop_front()?;
        let headers = || group.iter().flat_map(|&table| self.headers[table].clone());
        let is_unfinished = |&table: &usize| {
            self.put_off.contains_key(&table)
                || tasks[table].as_ref().is_some_and(Task::is_unfinished)
        };
        let awaited = headers().find(is_unfinished);
        let is_ring = headers().any(|header| group.contains(&header));
        let loadings = || {
            group
                .iter()
                .flat_map(|&it| &tasks[it])
                .flat_map(|it| &it.loading)
        };
        let may_wait = loadings().next().is_some() && !loadings().any(|it| it.was_finishing);
        if awaited.is_some() || (may_wait && self.pace.time_left() == Some(Duration::ZERO)) {
            let tasks = group.iter().filter_map(|&table| tasks[table].take());
            self.put_off
                .extend(tasks.map(|task| (task.index, (task, awaited))));
            return Some(Vec::new());
        }
        for &table in &group {
            let Some(task) = &mut tasks[table] else {
                continue;
            };
            let Some(loading) = &mut task.loading else {
                continue;
            };
            self.pace.loads_started.get_or_insert_with(Instant::now);
            if is_ring {
                loading.unsliceable = Some("its rows can refer to rows of a later slice");
            } else if task.extent.pages == 0 && !loading.is_along_key() {
                let cause = "the server cannot read a range of its pages";
                loading.unsliceable.get_or_insert(cause);
            }
        }
        Some(group)
    }

    /// A document's task, unless it must wait. Its members' changes must be final.
    pub(super) fn admit_document(
        &mut self,
        mut task: Task<'a>,
        tasks: &[Option<Task>],
        snapshot: &SnapshotInfo,
    ) -> Option<Task<'a>> {
        let members = self.plan.members_of(task.table);
        let lags = |&member: &usize| {
            let task = tasks[member].as_ref();
            task.is_none_or(|it| it.is_unfinished() || it.read.left_out.is_some())
        };
        let awaited = members.iter().copied().find(lags);
        let may_wait = task.loading.iter().any(|it| !it.was_finishing);
        if awaited.is_some() || (may_wait && self.pace.time_left() == Some(Duration::ZERO)) {
            self.put_off.insert(task.index, (task, awaited));
            return None;
        }
        let read_members = || members.iter().flat_map(|&member| &tasks[member]);
        if task.plan == ReadPlan::Members && read_members().any(Task::has_unlisted_changes) {
            task.sweep_now(snapshot);
        }
        let sound = read_members().filter(|it| !it.diff.bad_rows.any());
        task.sound_members = sound.map(|it| it.index).collect();
        Some(task)
    }

    /// The tables that are still loading, and those that have been put off.
    pub(super) fn unfinished(&self, tasks: &[Option<Task>], snapshot: &SnapshotInfo) -> Lags {
        let sliced = tasks.iter().flatten().filter_map(|task| {
            let loading = task.loading.as_ref()?;
            let progress = loading.progress(&task.read, task.extent, snapshot.clock)?;
            Some(LagReason::Loading.for_table(&task.table.label, progress))
        });
        let put_off = self.put_off.values().map(|(Task { table, .. }, awaited)| {
            let Some(header) = awaited.map(|header| &self.plan.tables[header].label) else {
                return LagReason::Loading.for_table(&table.label, "other loads come first");
            };
            let cause = match table.document {
                Some(_) => format!("it includes {header}, which lags"),
                None => format!("it refers to {header}, which is being loaded"),
            };
            LagReason::Waiting.for_table(&table.label, cause)
        });
        sliced.chain(put_off).collect()
    }

    pub(super) fn load_steps(
        &self,
        tasks: &[Option<Task>],
        server: &ServerState,
        snapshot: &SnapshotInfo,
    ) -> BTreeMap<usize, LoadStep> {
        let step = |task: &Task| Some((task.index, task.load_step(server, snapshot)?));
        let wait = |(task, _): &(Task, _)| Some((task.index, task.loading.as_ref()?.put_off()));
        let read = tasks.iter().flatten().filter_map(step);
        read.chain(self.put_off.values().filter_map(wait)).collect()
    }
}

/// How fast a cycle's loads are read, and how much time they have left.
pub(super) struct Pace {
    started: Instant,
    /// Without a limit, loads are read whole.
    pub(super) limit: Option<Duration>,
    /// When the first load began, and the bytes that loads have read since.
    loads_started: Option<Instant>,
    bytes_read: u64,
    bytes_left: u64,
}

impl Pace {
    /// `None` until a load has begun, and where time does not matter.
    pub(super) fn time_left(&self) -> Option<Duration> {
        let limit = self.limit?;
        let ends = (self.started + limit.mul_f64(READING_SHARE))
            .max(self.loads_started? + limit.mul_f64(LEAST_SHARE));
        Some(ends.saturating_duration_since(Instant::now()))
    }

    /// How long `bytes` take at the pace of the loads so far, which have read `bytes_read`.
    fn time_for(&self, bytes: u64, bytes_read: u64) -> Option<Duration> {
        let taken = self.loads_started?.elapsed().as_secs_f64();
        Duration::try_from_secs_f64(taken * bytes as f64 / bytes_read as f64).ok()
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.limit
            .is_some_and(|limit| self.started.elapsed() > limit)
    }

    pub(super) fn pass(&mut self, bytes: u64) {
        self.bytes_read += bytes;
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
    }

    pub(super) fn has_time_for(&self, bytes: u64) -> bool {
        self.time_left()
            .is_none_or(|left| self.time_for(bytes, self.bytes_read).unwrap_or_default() < left)
    }

    /// How long the cycle's loads will probably have read in all, once `bytes` of the current range
    /// have been read.
    pub(super) fn expected_time(&self, bytes: u64, is_sliceable: bool) -> Option<Duration> {
        let to_the_end =
            self.time_for(self.bytes_left.checked_sub(bytes)?, self.bytes_read + bytes)?;
        let to_go = if is_sliceable {
            to_the_end.min(self.time_left()?)
        } else {
            to_the_end
        };
        Some(self.loads_started?.elapsed() + to_go)
    }
}
