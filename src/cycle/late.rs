//! What keeps a cycle in order where some table's read is not the whole truth: it is late, or it lags.
//!
//! Invariant: a change that may depend on one that was missed either has that table swept, or waits.

use std::ops::RangeInclusive;

use super::planner::vanished;
use super::read::Reading;
use super::task::Task;
use crate::capture;
use crate::delta::Delta;
use crate::delta::diff::Published;
use crate::error::Result;
use crate::observe::lag::Lags;

/// The mirror has no index on values, so finding who holds one takes a scan. For a value that nothing refers to, we
/// pay that in every cycle only in a table of at most this many rows.
const MAX_SEARCHED_ROWS: u64 = 250_000;

impl Reading<'_> {
    /// A table that must be swept in this snapshot after all.
    pub(super) fn late_table(&mut self, tasks: &[Option<Task>], delta: &Delta) -> Result<Option<usize>> {
        for task in tasks.iter().flatten() {
            if let Some(expected) = self.expected_rows(task, delta)
                && self.snapshot.is_bypassed(task.table, expected).map_err(|error| task.table.at_fault(error))?
            {
                return Ok(Some(task.index));
            }
        }
        self.late_for_order(tasks, delta)
    }

    /// How many rows a table has, unless it was emptied or filled behind its method's back. `None` if that is not known.
    fn expected_rows(&self, task: &Task, delta: &Delta) -> Option<RangeInclusive<u64>> {
        let table = task.table;
        let is_by_method = task.loading.is_none() && task.read.sweep.is_none();
        let mirror_has_its_rows = !table.skips_deletes() && !task.bad_rows.any() && !table.key_fields().is_empty();
        if !is_by_method || !mirror_has_its_rows {
            return None;
        }
        let counts = delta.counts(task.index);
        let rows = (self.published(table).digest().rows + counts.creates).saturating_sub(counts.deletes);
        if capture::method(table.settings()).sees_direct_writes(table) {
            return Some(rows..=rows);
        }
        // Deletes are left to the sweep, unless they took every row that the method did not name. It then costs little.
        let named = task.read.rows_read;
        (rows > named).then_some(named + 1..=u64::MAX)
    }

    /// A table whose method may have missed a change that the order of this cycle's events depends on.
    fn late_for_order(&self, tasks: &[Option<Task>], delta: &Delta) -> Result<Option<usize>> {
        let is_late = |index: usize| {
            let sees_everything = |task: &Task| capture::method(task.table.settings()).sees_everything(task.table);
            tasks[index]
                .as_ref()
                .is_some_and(|task| task.loading.is_none() && task.read.sweep.is_none() && !sees_everything(task))
        };
        // A slice agrees with the slices before it, but perhaps not with what the mirror held before those.
        let has_stale_rows = |index: usize| {
            let is_mixed = |task: &Task| task.loading.as_ref().is_some_and(|loading| loading.load.is_mixed);
            is_late(index) || tasks[index].as_ref().is_some_and(|task| task.is_sliced() && is_mixed(task))
        };
        // A row that has moved to another header must be deleted under its old key before it is created under the new.
        let moved = (0..tasks.len()).find(|&index| {
            self.plan.tables[index].output.movable && has_stale_rows(index) && delta.counts(index).creates > 0
        });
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
        for unique in self.plan.unique.iter().filter(|unique| has_stale_rows(unique.fields.table)) {
            let table = &self.plan.tables[unique.fields.table];
            // Any new value of an inexact field counts as held. A tracker would have seen its holder give it up.
            let sees_holders =
                is_late(unique.fields.table) && capture::method(table.settings()).sees_direct_writes(table);
            if sees_holders && !unique.is_exact() {
                continue;
            }
            let rows = self.published(table);
            // A slice along the key is of another instant than the rows around it, so it can hold any of their values.
            let loading = tasks[unique.fields.table].as_ref().and_then(|task| task.loading.as_ref());
            let is_in_a_slice = loading.is_some_and(|loading| unique.is_exact() || loading.is_along_key());
            let is_searched = unique.is_referenced || is_in_a_slice || rows.digest().rows <= MAX_SEARCHED_ROWS;
            if is_searched && delta.takes_held_value(unique, &rows)? {
                return Ok(Some(unique.fields.table));
            }
        }
        Ok(None)
    }

    /// A lagging table that has published no row needs nothing of its headers.
    pub(super) fn withhold(&mut self, tasks: &mut [Option<Task>], unfinished: &Lags, delta: &mut Delta) -> Result<()> {
        let Self { config, plan, checkpoint, .. } = *self;
        let of_lagging = plan.guards.iter().map(|guard| (&guard.detail, &guard.header));
        let references = plan.references.iter().map(|it| (&plan.tables[it.detail.table].label, &it.header));
        let guards = of_lagging.chain(references.filter(|(detail, _)| unfinished.contains_key(*detail)));
        let published =
            |label: &str| label.parse().map_or(label.to_owned(), |name| config.published_name(&name).to_string());
        let of_hidden = vanished::guards(checkpoint, plan);
        let guards = guards.filter(|(detail, _)| checkpoint.has_rows_of(&published(detail)));
        let guarded: Vec<_> = guards.map(|(_, header)| header).chain(&of_hidden).collect();
        let waiting =
            delta.withhold(&guarded, plan.constraints(), &mut |field, values| self.classify(field, values))?;
        for task in tasks.iter_mut().flatten().filter(|task| waiting[task.index] > 0) {
            task.read.waiting = waiting[task.index];
            // Unacknowledged, they are nominated again.
            task.read.ack_tokens = 0..0;
        }
        Ok(())
    }
}
