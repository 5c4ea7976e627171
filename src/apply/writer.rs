//! Writes a cycle's events in batches, in their order.
//!
//! A batch is a run of events of one table and one kind, with distinct keys. New rows go in bulk, and all else by one
//! statement. A batch that the target refuses is halved until the order within it no longer matters, or the one
//! event that it refuses is found. That event waits if another may yet clear its way, and stops `apply` if not.

use std::collections::HashSet;
use std::rc::Rc;

use super::backlog::Event;
use super::mapping::Shapes;
use super::waiting::Waiting;
use super::write::{Write, batch};
use crate::error::Result;
use crate::event::envelope::Op;
use crate::source::Stamp;
use crate::target::{Batch, Refusal, RefusalKind, Target};

const BATCH_BYTES: usize = 8 << 20;
/// Rows that go as parameters cost memory for each value, so a statement takes fewer.
const VALUES_A_STATEMENT: usize = 200_000;

#[derive(Default)]
pub(super) struct Writer {
    /// In a history, a key change ends one row's versions and begins another's. A soft delete marks the old row.
    keeps_key_changes_apart: bool,
    /// The delete of a key change, until its create comes.
    first_half: Option<Write>,
    open: Vec<Write>,
    open_keys: HashSet<u64>,
    open_bytes: usize,
    pub(super) waiting: Waiting,
    /// The `r` events of these schemas and this time go into a table that had no rows, so all of them are new.
    filling: HashSet<((u32, u32), Stamp)>,
    last_topic: Rc<str>,
}

impl Writer {
    pub(super) fn new(keeps_key_changes_apart: bool) -> Self {
        Self { keeps_key_changes_apart, ..Self::default() }
    }

    #[inline]
    pub(super) fn push(&mut self, target: &mut dyn Target, mappings: &Shapes, event: &Event, at: Stamp) -> Result<()> {
        // To the target, that is a key change like any other.
        if let Some(old) = event.replaces {
            let half = Event { changes_key: true, replaces: None, ..*event };
            self.push(target, mappings, &Event { op: Op::Delete, row: old, ..half }, at)?;
            return self.push(target, mappings, &Event { op: Op::Create, ..half }, at);
        }
        if *self.last_topic != event.partition.topic {
            self.last_topic = event.partition.topic.as_str().into();
        }
        let write = Write::new(event, mappings[event.mapping].clone(), self.last_topic.clone(), at);
        let is_half = event.changes_key && !self.keeps_key_changes_apart;
        if let Some(delete) = self.first_half.take() {
            if is_half && write.op != Op::Delete && Rc::ptr_eq(&write.mapping, &delete.mapping) {
                return self.add(target, write.replacing(delete));
            }
            self.add(target, delete)?;
        }
        if is_half && write.op == Op::Delete {
            self.first_half = Some(write);
            return Ok(());
        }
        self.add(target, write)
    }

    /// Call at the end of each cycle. What could not be written is then in [`Self::waiting`].
    pub(super) fn finish_cycle(&mut self, target: &mut dyn Target) -> Result<()> {
        self.first_half.take().map_or(Ok(()), |delete| self.add(target, delete))?;
        self.flush(target)?;
        self.filling.clear();
        self.waiting.retry(target)
    }

    #[inline]
    fn add(&mut self, target: &mut dyn Target, write: Write) -> Result<()> {
        let joins = self.open.first().is_some_and(|first| first.is_like(&write)) && self.open_bytes < BATCH_BYTES;
        if !joins || write.keys().any(|key| self.open_keys.contains(&key)) {
            self.flush(target)?;
        }
        if self.waiting.shares_key_with(&write) {
            self.flush(target)?;
            return self.put_off(target, write, None);
        }
        self.open_keys.extend(write.keys());
        self.open_bytes += write.bytes();
        self.open.push(write);
        Ok(())
    }

    fn flush(&mut self, target: &mut dyn Target) -> Result<()> {
        let mut writes = std::mem::take(&mut self.open);
        self.open_keys.clear();
        self.open_bytes = 0;
        if writes.is_empty() || self.insert_in_bulk(target, &writes)? {
            return Ok(());
        }
        let rows_a_statement = (VALUES_A_STATEMENT / writes[0].mapping.row.fields.len()).max(1);
        while !writes.is_empty() {
            let rest = writes.split_off(rows_a_statement.min(writes.len()));
            self.write_or_halve(target, std::mem::replace(&mut writes, rest))?;
        }
        Ok(())
    }

    fn insert_in_bulk(&mut self, target: &mut dyn Target, writes: &[Write]) -> Result<bool> {
        let Write { mapping, op, at, .. } = &writes[0];
        let are_new = *op == Op::Read && (self.filling.contains(&(mapping.ids, *at)) || target.is_empty(mapping)?);
        if are_new {
            self.filling.insert((mapping.ids, *at));
        } else if writes.iter().any(|write| write.op != Op::Create) {
            return Ok(false);
        }
        target.bulk_insert(&Batch { op: Op::Create, ..batch(writes) }, are_new)
    }

    fn write_or_halve(&mut self, target: &mut dyn Target, mut writes: Vec<Write>) -> Result<()> {
        let Err(refusal) = target.write(&[batch(&writes)])? else { return Ok(()) };
        if writes.len() > 1 {
            let second_half = writes.split_off(writes.len().div_ceil(2));
            self.write_or_halve(target, writes)?;
            return self.write_or_halve(target, second_half);
        }
        let write = writes.remove(0);
        if refusal.kind == RefusalKind::Permanent {
            return Err(write.refused(refusal));
        }
        self.put_off(target, write, Some(refusal))
    }

    fn put_off(&mut self, target: &mut dyn Target, write: Write, refusal: Option<Refusal>) -> Result<()> {
        self.waiting.add(write, refusal);
        if self.waiting.is_full() {
            self.waiting.retry(target)?;
            // Without much room, the next few writes would have all of them tried again.
            self.waiting.error().filter(|_| self.waiting.is_half_full()).map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}
