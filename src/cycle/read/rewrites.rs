//! Asks the server how much of a two-way table has been written anew since its last read.
//!
//! Invariant: a table counts as wholly rewritten only if every row surely is. The rows that a
//! position may not have seen include all that came after any transaction that was then open.

use super::outcome::Rewritten;
use super::reload::LEAST_ROWS;
use super::task::Task;
use crate::checkpoint::SnapshotPosition;
use crate::checkpoint::side::StorageId;
use crate::delta::Delta;
use crate::error::Result;
use crate::plan::Table;
use crate::source::{Count, Question, Rows, Since, Snapshot};

/// Call once the table has been read into `delta`.
pub(super) fn examine(snapshot: &mut dyn Snapshot, task: &mut Task, delta: &Delta) -> Result<()> {
    let table = task.table;
    task.read.storage = StorageId::of(table, &snapshot.info().cluster);
    let mut writers = Writers { snapshot, table };
    task.read.has_new_storage = writers.have_replaced_storage(task)?;
    task.read.rewritten = writers.have_rewritten(task, delta)?;
    Ok(())
}

/// The transactions that have written one table's rows.
struct Writers<'a> {
    snapshot: &'a mut dyn Snapshot,
    table: &'a Table,
}

impl Writers<'_> {
    fn have_replaced_storage(&mut self, task: &Task) -> Result<bool> {
        let baseline = task.diff.baseline;
        let state = baseline.checkpoint.table(self.table);
        let last = state.and_then(|state| state.sides[baseline.config.side as usize].storage);
        let storages = task.read.storage.zip(last);
        let Some((now, last)) = storages.filter(|(now, last)| now.replaces(last)) else {
            return Ok(false);
        };
        match baseline.checkpoint.marks(self.table) {
            // A row that is older than the last read has only been moved, as by VACUUM FULL.
            Some(marks) if now.relation == last.relation => self.may_all_follow(&marks.seen),
            _ => Ok(true),
        }
    }

    fn have_rewritten(&mut self, task: &Task, delta: &Delta) -> Result<Rewritten> {
        let counts = delta.counts(task.index);
        let marks = task.marks.filter(|it| self.can_trace(&it.seen));
        let Some(marks) = marks.filter(|_| counts.total() >= LEAST_ROWS) else {
            return Ok(Rewritten::Unknown);
        };
        if task.read.rows_read + counts.deletes < task.published_rows() + counts.creates {
            return Ok(Rewritten::InPart);
        }
        if self.may_all_follow(&marks.seen)? {
            let older = self.count(Rows::WrittenAfter(marks.seen.clone()).others())?;
            return Ok(match older.nominated {
                0 => Rewritten::Wholly,
                _ => Rewritten::Unknown,
            });
        }
        // The method may have missed a reload before the last read.
        let may_be_late = task.read.sweep.is_some()
            && marks.swept != marks.seen
            && self.may_all_follow(&marks.swept)?;
        Ok(if may_be_late {
            Rewritten::Unknown
        } else {
            Rewritten::InPart
        })
    }

    fn can_trace(&self, since: &SnapshotPosition) -> bool {
        self.table.source.plain && self.snapshot.info().timeline.since(since) == Since::Traceable
    }

    /// Whether no row is known to be older than the position.
    fn may_all_follow(&mut self, position: &SnapshotPosition) -> Result<bool> {
        if !self.can_trace(position) {
            return Ok(true);
        }
        let count = self.count(Rows::UnseenAt(position.clone()))?;
        Ok(count.nominated == count.total)
    }

    fn count(&mut self, rows: Rows) -> Result<Count> {
        let (table, among) = (self.table, Rows::All);
        let counts = self.snapshot.count(&[Question { table, rows, among }]);
        Ok(counts.map_err(|error| table.at_fault(error))?[0])
    }
}
