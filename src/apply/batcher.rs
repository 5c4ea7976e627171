//! Gathers a cycle's events into batches, and sends those through the queue to the sink.
//!
//! A batch is a run of events of one table and one kind, with distinct keys. The connector's order
//! cannot know the sink's own constraints, and a ring has no valid order at all. So an event that
//! is refused waits if another may yet clear its way, and stops `apply` if not.
//!
//! Invariant: writes to one key keep their order.

use std::rc::Rc;

use super::feed::FeedEvent;
use super::mutation::{KeySet, Mutation};
use super::sink::Sink;
use crate::error::{Kind, Result};
use crate::event::envelope::Op;
use crate::source::Stamp;
use crate::target::queue::{Answer, Blockers, Queue, QueueItem, Taken, Waiting, Writer};
use crate::target::{Refusal, RefusalKind, TableMapping};

const BATCH_BYTES: usize = 8 << 20;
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
}

impl Batcher {
    pub(super) fn new(splits_key_changes: bool) -> Self {
        Self {
            splits_key_changes,
            first_half: None,
            batch: Vec::new(),
            batch_keys: KeySet::new(),
            batch_bytes: 0,
            queue: Queue::new(MAX_WAITING, KeySet::new()),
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

    /// Writes all that can be written of the cycle. The rest waits.
    pub(super) fn finish_cycle(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.add_lone_half(sink)?;
        self.flush(sink)?;
        sink.end_cycle();
        self.queue.retry(&mut StopAtRefusal(sink))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.waiting().is_empty()
    }

    /// Whether a later cycle may yet bring the delete that a late method has not seen.
    pub(super) fn awaits_unique_value(&self) -> bool {
        let first = self.queue.waiting().front().and_then(Waiting::refusal);
        first.is_some_and(|refusal| refusal.kind == RefusalKind::Collision)
    }

    /// Fails with the reason why what waits cannot be written.
    pub(super) fn check_none_waits(&self) -> Result<()> {
        let Some(first) = self.queue.waiting().front() else {
            return Ok(());
        };
        let Some(own) = first.refusal() else {
            return Err(Kind::Held.error(format!("{}: the target cannot take it yet", first.item)));
        };
        let joint = self.queue.joint_refusal.as_ref();
        let Some(joint) = joint.filter(|joint| joint.remedy.is_some()) else {
            return Err(own.clone().into_error(&first.item));
        };
        // The joint refusal names the constraint that no order keeps: find an event that meets it.
        for waiting in self.queue.waiting() {
            if let Some(own) = waiting.refusal().filter(|own| own.remedy == joint.remedy) {
                return Err(own.clone().into_error(&waiting.item));
            }
        }
        Err(joint.clone().into_error(&first.item))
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
        let is_alike = self.batch.first().is_some_and(|it| it.is_like(&mutation));
        if !is_alike || self.batch_bytes >= BATCH_BYTES || self.batch_keys.blocks(&mutation) {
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
        let is_free = !batch.iter().any(|mutation| self.queue.blocks(mutation));
        if batch.is_empty() || (is_free && sink.write_in_bulk(&batch)?) {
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
        let writer = &mut StopAtRefusal(sink);
        while let Taken::Full(untried) = self.queue.send(writer, batch)? {
            self.queue.retry(writer)?;
            // Without much room, the next few writes would have all that wait tried again.
            if self.queue.is_half_full() {
                self.check_none_waits()?;
            }
            batch = untried;
        }
        Ok(())
    }
}

/// The sink as the queue's writer. A refusal that no other write can lift stops `apply`.
struct StopAtRefusal<'a>(&'a mut dyn Sink);

impl Writer<Mutation> for StopAtRefusal<'_> {
    fn write(&mut self, batch: &[&Mutation]) -> Result<Answer> {
        self.0.write(batch)
    }

    fn write_together(&mut self, mutations: &[&Mutation]) -> Result<Answer> {
        self.0.write_together(mutations)
    }

    fn handle_refusal(&mut self, mutation: &Mutation, refusal: Refusal) -> Result<Answer> {
        match refusal.kind {
            RefusalKind::Permanent => Err(refusal.into_error(mutation)),
            RefusalKind::Collision | RefusalKind::Reference => Ok(Answer::Refused(refusal)),
        }
    }
}
