//! Gathers a cycle's events into batches, and sends those through the queue to the sink.
//!
//! A batch is a run of events of one table and one kind, with distinct keys. The connector's order
//! cannot know the sink's own constraints, and a ring has no valid order at all. So an event that
//! is refused waits for another to clear its way or replace it. What still waits at the cycle's
//! end is parked, or keeps the transaction from committing.
//!
//! Invariant: writes to one key keep their order.

use std::rc::Rc;

use super::feed::FeedEvent;
use super::lot::{self, Lot};
use super::mutation::{KeySet, Mutation};
use super::refusals::{Hopeless, OnRefused, SinkWriter, first_hopeless, reason_to_stop};
use super::sink::Sink;
use super::superseding::supersede;
use crate::error::Result;
use crate::event::envelope::Op;
use crate::source::Stamp;
use crate::target::queue::{Blockers, Queue, QueueItem, Reason, Taken, Waiting};
use crate::target::{RefusalKind, TableMapping};

const LASTING_BYTES: usize = 16 << 20;
/// Where rows are parked, all that wait are often tried in one write, which holds them several times.
const LASTING_BYTES_IF_PARKING: usize = 4 << 20;
/// A full queue is tried early, and `apply` stops if it stays half full.
const MAX_WAITING: usize = 40_000;

pub(super) struct Batcher {
    splits_key_changes: bool,
    /// The delete of a key change, until its create comes.
    first_half: Option<Mutation>,
    batch: Vec<Mutation>,
    batch_keys: KeySet,
    batch_bytes: usize,
    queue: Queue<Mutation, KeySet>,
    /// How many events still waited after they were last tried.
    left_by_last_try: usize,
    policy: OnRefused,
    hopeless: Hopeless,
    lot: Lot,
    /// The mapping of the last event.
    mapping: Option<Rc<TableMapping>>,
    /// The time of the last event's cycle.
    at: Option<Stamp>,
}

impl Batcher {
    pub(super) fn new(splits_key_changes: bool, policy: OnRefused, lot: Lot) -> Self {
        let queue = Queue::new(MAX_WAITING, KeySet::default()).within(match policy {
            OnRefused::Stop => LASTING_BYTES,
            OnRefused::Park => LASTING_BYTES_IF_PARKING,
        });
        Self {
            splits_key_changes,
            first_half: None,
            batch: Vec::new(),
            batch_keys: KeySet::default(),
            batch_bytes: 0,
            queue,
            left_by_last_try: 0,
            policy,
            hopeless: Hopeless::new(),
            lot,
            mapping: None,
            at: None,
        }
    }

    pub(super) fn lot(&self) -> &Lot {
        &self.lot
    }

    /// Is told of a table's latest mapping.
    #[inline]
    pub(super) fn follow(&mut self, mapping: &Rc<TableMapping>) {
        if !self
            .mapping
            .as_ref()
            .is_some_and(|last| Rc::ptr_eq(last, mapping))
        {
            self.lot.follow(mapping);
            self.mapping = Some(mapping.clone());
        }
    }

    /// Has all parked rows tried with the present cycle.
    pub(super) fn take_up_parked(&mut self) {
        let parked = self.lot.take_all();
        self.take_up(parked);
    }

    fn take_up(&mut self, parked: Vec<Mutation>) {
        for item in parked {
            self.queue.hold(Waiting {
                item,
                reason: Reason::Blocked,
            });
        }
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        sink: &mut dyn Sink,
        event: &FeedEvent,
        mapping: &Rc<TableMapping>,
        at: Stamp,
    ) -> Result<()> {
        self.follow(mapping);
        self.at = Some(at);
        let mutation = |op, image| Mutation::new(event, op, image, mapping, at);
        let body = &event.body;
        if let Some(old) = body.replaces {
            // Two keys that are published as one are, to the sink, a key change like any other.
            self.add_half(sink, mutation(Op::Delete, old))?;
            self.add_half(sink, mutation(Op::Create, body.row))
        } else if body.changes_key {
            self.add_half(sink, mutation(body.op, body.row))
        } else {
            self.add_lone_half(sink)?;
            self.add(sink, mutation(body.op, body.row))
        }
    }

    /// Takes a row of a load, which then ends as a cycle does.
    pub(super) fn push_loaded(&mut self, sink: &mut dyn Sink, row: Mutation) -> Result<()> {
        self.follow(&row.mapping);
        self.at = Some(row.at);
        self.add(sink, row)
    }

    /// Writes all that can be written of the cycle. The rest waits, or is parked.
    pub(super) fn finish_cycle(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.add_lone_half(sink)?;
        self.flush(sink)?;
        sink.end_cycle()?;
        self.settle(sink)?;
        if self.policy == OnRefused::Park {
            self.park(sink)?;
        }
        if self.is_empty() {
            self.hopeless.clear();
            self.left_by_last_try = 0;
        }
        Ok(())
    }

    /// A row of an earlier cycle would have the sink alter its table back to the old columns.
    fn bring_waiting_up_to_date(&mut self) {
        for mut waiting in self.queue.take_waiting() {
            if self.at.is_some_and(|at| waiting.item.at < at) {
                waiting.item = self.lot.up_to_date(waiting.item);
            }
            self.queue.hold(waiting);
        }
    }

    /// Tries what waits, alone and in rings.
    fn retry(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.bring_waiting_up_to_date();
        // Unless such a row is parked, nothing commits until an event has replaced it.
        if self.policy == OnRefused::Park || first_hopeless(&self.queue).is_none() {
            self.queue.retry(&mut SinkWriter {
                sink,
                policy: self.policy,
                hopeless: &mut self.hopeless,
            })?;
        }
        self.left_by_last_try = self.queue.waiting().len();
        Ok(())
    }

    /// A large batch may depend on the few events that wait, and each of its rows would then be
    /// refused alone. Those events must have doubled, so that all tries cost as much as two.
    fn is_worth_retrying_before(&self, batch: &[Mutation]) -> bool {
        let waiting = self.queue.waiting().len();
        waiting > 2 * self.left_by_last_try && batch.len() > waiting
    }

    /// Writes all that can be written of what waits.
    fn settle(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.retry(sink)?;
        let policy = self.policy;
        let writer = &mut SinkWriter {
            sink,
            policy,
            hopeless: &mut self.hopeless,
        };
        let queue = &mut self.queue;
        let count = queue.waiting().len();
        for waiting in supersede(queue.take_waiting()) {
            queue.hold(waiting);
        }
        if queue.waiting().len() < count {
            queue.retry(writer)?;
        }
        while policy == OnRefused::Park && queue.write_inner_rings(writer)? {
            queue.retry(writer)?;
        }
        Ok(())
    }

    fn park(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let had_rows = !self.lot.is_empty();
        for waiting in self.queue.take_waiting() {
            self.lot.park(waiting);
        }
        if !self.lot.is_overfull() {
            return Ok(());
        }
        if !had_rows {
            return Err(self.lot.overflow());
        }
        // The way of the earlier rows may be clear by now.
        self.take_up_parked();
        self.settle(sink)?;
        self.park(sink)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.waiting().is_empty()
    }

    /// Whether a later cycle may yet correct a row, or bring the delete that a late method has not
    /// seen.
    pub(super) fn awaits_later_cycle(&self) -> bool {
        let first = self.queue.waiting().front().and_then(Waiting::refusal);
        first.is_some_and(|refusal| refusal.kind == RefusalKind::Collision)
            || first_hopeless(&self.queue).is_some()
    }

    /// Fails with the reason why what waits cannot be written.
    pub(super) fn check_none_waits(&self) -> Result<()> {
        reason_to_stop(&self.queue).map_or(Ok(()), Err)
    }

    /// Joins the two halves of a key change into one update, unless the sink wants them apart.
    fn add_half(&mut self, sink: &mut dyn Sink, half: Mutation) -> Result<()> {
        let is_delete = half.op == Op::Delete;
        let is_its_delete =
            |delete: &mut Mutation| !is_delete && Rc::ptr_eq(&half.mapping, &delete.mapping);
        if let Some(delete) = self.first_half.take_if(is_its_delete) {
            return self.add(sink, half.replacing(delete));
        }
        self.add_lone_half(sink)?;
        if is_delete && !self.splits_key_changes {
            self.first_half = Some(half);
            return Ok(());
        }
        self.add(sink, half)
    }

    #[inline]
    fn add_lone_half(&mut self, sink: &mut dyn Sink) -> Result<()> {
        match self.first_half.take() {
            Some(delete) => self.add(sink, delete),
            None => Ok(()),
        }
    }

    #[inline]
    fn add(&mut self, sink: &mut dyn Sink, mutation: Mutation) -> Result<()> {
        if !self.lot.is_empty() {
            let parked = self.lot.take_linked(&mutation);
            self.take_up(parked);
        }
        let is_alike = self.batch.first().is_some_and(|it| it.is_like(&mutation));
        if !is_alike || self.batch_bytes >= sink.batch_bytes() || self.batch_keys.blocks(&mutation)
        {
            self.flush(sink)?;
        }
        self.batch_keys.add(&mutation);
        self.batch_bytes += mutation.bytes();
        self.batch.push(mutation);
        Ok(())
    }

    fn flush(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let mut batch = std::mem::take(&mut self.batch);
        self.batch_keys.clear();
        self.batch_bytes = 0;
        if self.is_worth_retrying_before(&batch) {
            self.retry(sink)?;
        }
        let is_free = !batch.iter().any(|mutation| self.queue.blocks(mutation));
        if batch.is_empty() || (is_free && sink.write_in_bulk(&mut batch)?) {
            batch.clear();
            self.batch = batch;
            return Ok(());
        }
        let max_rows = sink.max_rows(&batch[0].mapping);
        while !batch.is_empty() {
            let rest = batch.split_off(max_rows.min(batch.len()));
            self.send(sink, batch)?;
            batch = rest;
        }
        Ok(())
    }

    fn send(&mut self, sink: &mut dyn Sink, mut batch: Vec<Mutation>) -> Result<()> {
        loop {
            let writer = &mut SinkWriter {
                sink,
                policy: self.policy,
                hopeless: &mut self.hopeless,
            };
            let Taken::Full(untried) = self.queue.send(writer, batch)? else {
                return Ok(());
            };
            self.take_up_parked();
            self.settle(sink)?;
            // Without much room, the next few writes would have all that wait tried again.
            if self.queue.is_half_full() {
                let first = self.queue.waiting().front();
                return match self.policy {
                    OnRefused::Stop => self.check_none_waits(),
                    OnRefused::Park => Err(lot::overflow(
                        first.and_then(|it| Some((&it.item, it.refusal()?))),
                    )),
                };
            }
            batch = untried;
        }
    }
}
