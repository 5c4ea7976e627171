//! Asks the server how much of a two-way table has been written anew since its last read.
//!
//! Invariant: a table counts as wholly rewritten only if every row has surely been written since its
//! last change was read. The last read alone cannot tell: the ids that it may not have seen include
//! all that follow any transaction that was then open, since those may be its subtransactions.

use super::outcome::Rewritten;
use super::reload::LEAST_ROWS;
use super::task::Task;
use crate::checkpoint::SnapshotPosition;
use crate::checkpoint::side::{SideTable, StorageId};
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

    let has_changed =
        delta.counts(task.index).total() > 0 || known(task).is_some_and(|it| it.unread_rows > 0);
    let last = task.marks.and_then(|marks| marks.after_change.clone());
    let now = || snapshot.info().timeline.position();
    task.after_change = Some(last.filter(|_| !has_changed).unwrap_or_else(now));
    Ok(())
}

fn known<'a>(task: &Task<'a>) -> Option<&'a SideTable> {
    let baseline = task.diff.baseline;
    let state = baseline.checkpoint.table(task.table)?;
    Some(&state.sides[baseline.config.side as usize])
}

/// The transactions that have written one table's rows.
struct Writers<'a> {
    snapshot: &'a mut dyn Snapshot,
    table: &'a Table,
}

impl Writers<'_> {
    fn have_replaced_storage(&mut self, task: &Task) -> Result<bool> {
        let last = known(task).and_then(|it| it.storage);
        let storages = task.read.storage.zip(last);
        let Some((now, last)) = storages.filter(|(now, last)| now.replaces(last)) else {
            return Ok(false);
        };
        match task.diff.baseline.checkpoint.marks(self.table) {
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
            let since = marks.after_change.as_ref().filter(|it| self.can_trace(it));
            let written = Rows::WrittenAfter(since.unwrap_or(&marks.seen).clone());
            let older = self.count(written.others())?;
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
