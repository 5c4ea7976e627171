//! Writes one side's changes to the other, each merged with the row that is there.
//!
//! ```text
//!  changes ──batches──▶ queue ──▶ receiver: lock (merge.rs), decide (judge.rs), write, journal
//!                                    where both sides have changed a row: trial.rs, corrections.rs
//! ```
//!
//! Invariant: a change is accepted and in the journal, or waits with all that depend on it.

mod corrections;
mod dispute;
mod judge;
mod merge;
mod receiver;
mod restamps;
pub(super) mod rounds;
mod rows;
mod terms;
mod trial;
mod waiting;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::change::{RowChange, WaitingReferences};
use super::journal::{Journal, Note};
use crate::checkpoint::sync::WaitingRows;
use crate::config::Side;
use crate::delta::Delta;
use crate::delta::cascade::{Acts, RowId};
use crate::error::{Error, Kind, Result};
use crate::target::queue::{MAX_BYTES, Queue, Reason, Taken, Waiting};
use crate::target::{Partner, RefusalKind};
pub(crate) use judge::{Decision, Judge, is_two_way, two_way_references};
pub(crate) use merge::Merger;
use receiver::Receiver;
pub(super) use restamps::Restamps;
pub(super) use terms::Terms;
use waiting::{Refusals, Tally};

const ROWS_A_BATCH: usize = 1000;
const BYTES_A_BATCH: usize = 4 << 20;
/// The checkpoint lists each waiting row that was refused.
const MAX_WAITING: usize = 10_000;
/// Why rows are put off in the source's turn. It tells that overflow from other errors.
const PUT_OFF_BY_PEER: &str =
    "the peer has locked rows, or deleted rows that the source has edited";

struct Delivery<'a> {
    terms: Terms<'a>,
    batch: Vec<RowChange>,
    batch_bytes: usize,
    queue: Queue<RowChange, WaitingReferences<'a>>,
    receiver: Receiver<'a>,
}

pub(crate) struct Delivered {
    pub(super) journal: Journal,
    /// By table and key.
    pub(super) waiting: HashSet<(usize, Vec<u8>)>,
    pub(super) waiting_by_table: BTreeMap<usize, WaitingRows>,
    /// The rows that the receiver keeps though the giver has deleted them.
    pub(super) stayed: Vec<RowId>,
    /// The tables in which the receiver differs from the mirror in a way that its next read must
    /// not miss, though it has written no row.
    pub(super) kept: BTreeSet<usize>,
    pub(super) restamps: Restamps,
}

impl<'a> Delivery<'a> {
    fn new(
        partner: &'a mut dyn Partner,
        terms: Terms<'a>,
        delta: &'a Delta,
        acts: Option<&'a Acts<'a>>,
    ) -> Self {
        let judge = Judge::new(terms.plan, terms.giver, terms.conflict, terms.state)
            .overwriting(terms.overwritten.clone())
            .heeding(terms.restamps)
            .minding_totals(terms.exchanged);
        Self {
            terms,
            batch: Vec::new(),
            batch_bytes: 0,
            queue: Queue::new(MAX_WAITING, WaitingReferences::new(&terms.plan.references)),
            receiver: Receiver::new(
                Merger::new(partner, judge, acts).knowing(terms.likeness),
                delta,
                terms.spill,
            ),
        }
    }

    /// Takes the changes in an order that is valid for the giver.
    fn push(&mut self, change: RowChange) -> Result<()> {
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

    /// `refusals` has those of the earlier rounds, and gains this one's.
    fn finish(mut self, refusals: &mut Refusals) -> Result<Delivered> {
        self.flush()?;
        // That write takes much memory, and new rows alone make no way for each other.
        let may_make_way =
            |it: &Waiting<RowChange>| it.item.before.is_some() || it.item.is_entangled;
        if self.queue.waiting().iter().any(may_make_way) {
            self.queue
                .retry_together(&mut self.receiver, may_pass_with_others)?;
        }
        let mut tally = Tally::new(self.terms);
        for waiting in self.queue.into_waiting() {
            if let Some(cause) = tally.add(&waiting, refusals) {
                self.receiver.note_refusal(&waiting.item, &cause)?;
            }
        }
        if self.terms.is_partial {
            tally.refused.extend(self.terms.recorded);
        }
        let restamps = self.receiver.take_restamps();
        let (mut journal, stayed, kept) = self.receiver.finish();
        // Only a delivery that has a journal is committed, and has its tables read again.
        if tally.refused != *self.terms.recorded || !kept.is_empty() {
            journal.push_note(&Note::Refused(tally.refused))?;
        }
        Ok(Delivered {
            journal,
            waiting: tally.rows,
            waiting_by_table: tally.by_table,
            stayed,
            kept,
            restamps,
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
        let mut causes = Vec::from_iter(first_refused.map(|(table, refusal)| {
            format!("{}: {}", self.terms.plan.tables[table].label, refusal.cause)
        }));
        let side = self.terms.giver.other();
        if causes.is_empty() || waiting.iter().any(|it| matches!(it.reason, Reason::Later)) {
            let cause = match (self.terms.conflict, side) {
                (None, _) => "rows are locked",
                (Some(_), Side::Peer) => PUT_OFF_BY_PEER,
                (Some(_), Side::Source) => {
                    "the source has locked rows, or deleted rows that the peer has edited; \
                     if no transaction there is the cause, `strandline trust` one side"
                }
            };
            causes.push(cause.to_owned());
        }
        let cause = causes.join("; and ");
        Kind::Held.error(format!(
            "more than {limit} rows wait for the {side}, so none is written; \
             correct this first: {cause}"
        ))
    }
}

/// Whether too many rows wait, some of which the peer's turn may set free.
pub(super) fn awaits_peers_turn(error: &Error) -> bool {
    error.kind == Kind::Held && error.message.contains(PUT_OFF_BY_PEER)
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
