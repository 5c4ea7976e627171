//! Writes one side's changes to the other, each merged with the row that is there.
//!
//! ```text
//!  changes ──batches──▶ queue ──▶ receiver: lock and merge (merge.rs), write, note in the journal
//! ```
//!
//! Invariant: a change is accepted and in the journal, or waits with all that depend on it.

mod merge;
mod receiver;

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use super::change::{RowChange, WaitingReferences};
use super::journal::{Journal, Note};
use crate::config::{ConflictRule, Side};
use crate::error::{Error, Kind, Result};
use crate::plan::Plan;
use crate::target::queue::{MAX_BYTES, Queue, Reason, Taken, Waiting};
use crate::target::{Partner, RefusalKind};
pub(crate) use merge::Merger;
use receiver::Receiver;

const ROWS_A_BATCH: usize = 1000;
const BYTES_A_BATCH: usize = 4 << 20;
/// The checkpoint lists each waiting row that was refused.
const MAX_WAITING: usize = 10_000;

pub(super) struct Delivery<'a> {
    plan: &'a Plan,
    giver: Side,
    batch: Vec<RowChange>,
    batch_bytes: usize,
    queue: Queue<RowChange, WaitingReferences<'a>>,
    receiver: Receiver<'a>,
}

pub(super) struct Delivered {
    pub(super) journal: Journal,
    /// By table and key.
    pub(super) waiting: HashSet<(usize, Vec<u8>)>,
    /// The tables in which the receiver keeps a row that it has not written since it was last read.
    pub(super) kept: BTreeSet<usize>,
}

impl<'a> Delivery<'a> {
    /// Partner and plan are the receiver's. Without a `conflict` rule, its rows are overwritten.
    pub(super) fn new(
        partner: &'a mut dyn Partner,
        plan: &'a Plan,
        giver: Side,
        conflict: Option<ConflictRule>,
        spill: &Path,
    ) -> Self {
        Self {
            plan,
            giver,
            batch: Vec::new(),
            batch_bytes: 0,
            queue: Queue::new(MAX_WAITING, WaitingReferences::new(&plan.references)),
            receiver: Receiver::new(Merger::new(partner, plan, giver, conflict), spill),
        }
    }

    /// Takes the changes in an order that is valid for the giver.
    pub(super) fn push(&mut self, change: RowChange) -> Result<()> {
        let is_full = self.batch.len() == ROWS_A_BATCH || self.batch_bytes > BYTES_A_BATCH;
        let is_alike =
            |last: &RowChange| last.table == change.table && last.is_delete() == change.is_delete();
        if is_full || !self.batch.last().is_none_or(is_alike) {
            self.flush()?;
        }
        self.batch_bytes += change.image().len();
        self.batch.push(change);
        Ok(())
    }

    /// `recorded` has the hashes of the refused changes that have had their conflict record.
    pub(super) fn finish(mut self, recorded: &BTreeSet<u64>) -> Result<Delivered> {
        self.flush()?;
        self.queue
            .retry_together(&mut self.receiver, may_pass_with_others)?;
        let mut waiting = HashSet::new();
        let mut refused = BTreeSet::new();
        for Waiting { item, reason } in self.queue.into_waiting() {
            let label = self.plan.tables[item.table].label.as_bytes();
            let after = item.after.as_deref().unwrap_or_default();
            let hash = xxh3_64(&[label, &item.key, after].concat());
            if recorded.contains(&hash) {
                refused.insert(hash);
            } else if let Reason::Refused(refusal) = reason {
                refused.insert(hash);
                self.receiver.note_refusal(&item, &refusal)?;
            }
            waiting.insert((item.table, item.key));
        }
        let Receiver {
            mut journal, kept, ..
        } = self.receiver;
        if refused != *recorded {
            journal.push_note(&Note::Refused(refused))?;
        }
        Ok(Delivered {
            journal,
            waiting,
            kept,
        })
    }

    fn flush(&mut self) -> Result<()> {
        self.batch_bytes = 0;
        let batch = std::mem::take(&mut self.batch);
        match self.queue.send(&mut self.receiver, batch)? {
            Taken::All => Ok(()),
            Taken::Full(_) => Err(self.too_much_waits()),
        }
    }

    fn too_much_waits(&self) -> Error {
        let waiting = self.queue.waiting();
        let limit = if waiting.len() > MAX_WAITING {
            MAX_WAITING.to_string()
        } else {
            format!("{} MiB of", MAX_BYTES >> 20)
        };
        let first_refused = waiting
            .iter()
            .find_map(|it| Some((it.item.table, it.refusal()?)));
        let cause = match first_refused {
            Some((table, refusal)) => {
                format!("{}: {}", self.plan.tables[table].label, refusal.cause)
            }
            None => "rows are locked".to_owned(),
        };
        let side = self.giver.other();
        Kind::Held.error(format!(
            "more than {limit} rows wait for the {side}, so none is written; \
             correct this first: {cause}"
        ))
    }
}

/// Rows that swap unique values, or refer to each other, go in only with each other.
fn may_pass_with_others(waiting: &Waiting<RowChange>) -> bool {
    match &waiting.reason {
        Reason::Later => false,
        Reason::Blocked => true,
        Reason::Refused(refusal) => match refusal.kind {
            RefusalKind::Permanent => false,
            RefusalKind::Collision => true,
            RefusalKind::Reference => waiting.item.is_entangled,
        },
    }
}
