//! Writes that the target has refused for now, because another row is in their way.
//!
//! The connector's order cannot know the target's own constraints, and a ring has no valid order at all. So these are
//! tried again: one by one, and then several in one statement, whose references are checked only at its end.
//!
//! Invariant: writes to one key keep their order.

use std::collections::{HashMap, HashSet, VecDeque};

use super::write::{Write, batch};
use crate::error::{Error, Result};
use crate::event::envelope::Op;
use crate::target::{Batch, Refusal, RefusalKind, Target, Verdict};

/// At either they are tried again, and `apply` stops if half still wait.
const MAX_WRITES: usize = 40_000;
const MAX_BYTES: usize = 32 << 20;
/// A ring of up to this many writes is found among the others. A larger one goes with all that wait.
const MAX_RING: usize = 32;
/// Each column of each batch is a parameter, and databases limit those.
const MAX_PARAMETERS: usize = 20_000;

struct Refused {
    write: Write,
    /// `None` if it has not been tried, because it waits for an earlier write to its key.
    refusal: Option<Refusal>,
}

#[derive(Default)]
pub(super) struct Waiting {
    writes: VecDeque<Refused>,
    /// How many of them write each key.
    keys: HashMap<u64, usize>,
    bytes: usize,
    /// Why they could not be written together. That names the constraint that no order can keep.
    joint_refusal: Option<Refusal>,
}

impl Waiting {
    pub(super) fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.writes.len() > MAX_WRITES || self.bytes > MAX_BYTES
    }

    pub(super) fn is_half_full(&self) -> bool {
        self.writes.len() > MAX_WRITES / 2 || self.bytes > MAX_BYTES / 2
    }

    /// Whether a later cycle may yet bring the delete that a late method has not seen.
    pub(super) fn awaits_unique_value(&self) -> bool {
        let first = self.writes.front().and_then(|first| first.refusal.as_ref());
        first.is_some_and(|refusal| refusal.kind == RefusalKind::Collision)
    }

    #[inline]
    pub(super) fn shares_key_with(&self, write: &Write) -> bool {
        !self.is_empty() && write.keys().any(|key| self.keys.contains_key(&key))
    }

    pub(super) fn add(&mut self, write: Write, refusal: Option<Refusal>) {
        write.keys().for_each(|key| *self.keys.entry(key).or_default() += 1);
        self.bytes += write.bytes();
        self.writes.push_back(Refused { write, refusal });
    }

    fn remove(&mut self, place: usize) {
        let Some(Refused { write, .. }) = self.writes.remove(place) else { return };
        self.bytes -= write.bytes();
        for key in write.keys() {
            if self.keys.get_mut(&key).is_some_and(|count| std::mem::replace(count, *count - 1) == 1) {
                self.keys.remove(&key);
            }
        }
    }

    /// Writes all that can be written by now.
    pub(super) fn retry(&mut self, target: &mut dyn Target) -> Result<()> {
        // Rows can hand a value on from one to the next, in either direction.
        let mut backwards = false;
        loop {
            let count = self.writes.len();
            while self.write_first_ring(target)? {}
            self.retry_each(target, backwards)?;
            if self.writes.len() == count {
                return Ok(());
            }
            backwards = !backwards;
        }
    }

    fn retry_each(&mut self, target: &mut dyn Target, backwards: bool) -> Result<()> {
        let mut earlier_keys = HashSet::new();
        let is_first_for_its_keys = |write: &Write| write.keys().filter(|key| !earlier_keys.insert(*key)).count() == 0;
        let may_go: Vec<_> = self.writes.iter().map(|refused| &refused.write).map(is_first_for_its_keys).collect();
        let mut places: Vec<_> = (0..may_go.len()).filter(|&place| may_go[place]).collect();
        if backwards {
            places.reverse();
        }
        let mut written = Vec::new();
        for place in places {
            let Refused { write, refusal } = &mut self.writes[place];
            match target.write(&[batch([&*write])])? {
                Ok(()) => written.push(place),
                Err(again) if again.kind == RefusalKind::Permanent => return Err(write.refused(again)),
                Err(again) => *refusal = Some(again),
            }
        }
        written.sort_unstable();
        written.into_iter().rev().for_each(|place| self.remove(place));
        Ok(())
    }

    /// The connector publishes a ring's changes side by side, and before all that depends on them.
    fn write_first_ring(&mut self, target: &mut dyn Target) -> Result<bool> {
        let mut keys = HashSet::new();
        let mut distinct = self
            .writes
            .iter()
            .map(|refused| &refused.write)
            .take_while(|write| write.keys().all(|key| keys.insert(key)));
        let mut ring = Vec::new();
        while let Some(write) = distinct.next() {
            ring.push(write);
            if ring.len() > MAX_RING {
                ring.extend(distinct.by_ref());
            }
            match write_together(target, &ring)? {
                Some(Ok(())) => {
                    (0..ring.len()).for_each(|_| self.remove(0));
                    return Ok(true);
                }
                Some(Err(refusal)) => self.joint_refusal = Some(refusal),
                None => {}
            }
        }
        Ok(false)
    }

    /// Why what still waits cannot be written. Call it after [`Self::retry`].
    pub(super) fn error(&self) -> Option<Error> {
        let refused = || self.writes.iter().filter_map(|refused| Some((&refused.write, refused.refusal.as_ref()?)));
        let joint = self.joint_refusal.as_ref().filter(|refusal| refusal.remedy.is_some());
        let (write, own) =
            refused().find(|(_, own)| joint.is_some_and(|joint| own.remedy == joint.remedy)).or(refused().next())?;
        let refusal = joint.filter(|joint| joint.remedy != own.remedy).unwrap_or(own);
        Some(write.refused(refusal.clone()))
    }
}

/// `None` if they are too many for one statement.
fn write_together(target: &mut dyn Target, writes: &[&Write]) -> Result<Option<Verdict>> {
    // A delete needs nothing before it, and may free a unique value.
    let (deletes, others): (Vec<&Write>, Vec<&Write>) = writes.iter().partition(|write| write.op == Op::Delete);
    // Within a batch the database chooses the order, so a few writes each get their own.
    let shares_batch = |first: &&Write, second: &&Write| writes.len() > MAX_RING && first.is_like(second);
    let ordered = [&deletes[..], &others[..]].concat();
    let batches: Vec<Batch> = ordered.chunk_by(shares_batch).map(|alike| batch(alike.iter().copied())).collect();
    if batches.iter().map(|batch| 2 * batch.mapping.row.fields.len()).sum::<usize>() > MAX_PARAMETERS {
        return Ok(None);
    }
    let Err(refusal) = target.write(&batches)? else { return Ok(Some(Ok(()))) };
    if writes.len() > MAX_RING || others.iter().all(|write| write.replaces().is_none()) {
        return Ok(Some(Err(refusal)));
    }

    // A key change can also be made as a delete and an insert, with other writes in between.
    let all_deletes = deletes.iter().copied().chain(others.iter().filter_map(|write| write.replaces()));
    let rest = others.iter().map(|&write| if write.replaces().is_some() { write.as_insert() } else { batch([write]) });
    let apart: Vec<_> = all_deletes.map(|delete| batch([delete])).chain(rest).collect();
    Ok(Some(target.write(&apart)?.map_err(|_| refusal)))
}
