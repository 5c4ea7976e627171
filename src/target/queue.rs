//! The one queue in front of everything that writes rows. It does no I/O of its own.
//!
//! A batch that is refused is halved, until the order within it no longer matters or the one
//! refused item is found. That item waits, and so does every later item that depends on it. The
//! queue's owner decides when the waiting items are tried again, and what becomes of those that are
//! left.
//!
//! Invariant: an item is written once or waits. The waiting items keep their order, and none is
//! overtaken by an item that depends on it. The queue takes no more once they pass its limits.
//! Checked by the seeded tests in `queue/`.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use super::{Refusal, RefusalKind, Verdict};
use crate::error::Result;

/// The memory that waiting items may take, unless their queue has less.
pub(crate) const MAX_BYTES: usize = 32 << 20;
/// A write holds its items several times over, so items that are tried together are cut here.
const MAX_JOINT_BYTES: usize = 12 << 20;
const ROOM_BETWEEN_TRIES: usize = 2 << 20;
/// A ring of up to this many items is found among the others. A larger one goes with all that wait.
pub(crate) const MAX_RING: usize = 32;
/// About so many writes are spent on looking for rings among items that stay refused.
const RING_TRIES: usize = 1024;

pub(crate) trait QueueItem {
    /// The memory that the item takes, with all that it owns.
    fn bytes(&self) -> usize;
}

/// Knows which items must follow those that it was told of. `()` serves for independent items.
pub(crate) trait Blockers<T>: Clone {
    fn add(&mut self, waiting: &T);
    fn blocks(&self, item: &T) -> bool;
}

impl<T> Blockers<T> for () {
    fn add(&mut self, _: &T) {}

    fn blocks(&self, _: &T) -> bool {
        false
    }
}

/// Where the items go. Each write is of at least one item, and takes all of them or none.
pub(crate) trait Writer<T> {
    /// Writes a batch, or a part of one.
    fn write(&mut self, items: &[&T]) -> Result<Answer>;

    /// Writes items of any batches that may be valid only together, as when rows swap a value.
    fn write_together(&mut self, items: &[&T]) -> Result<Answer> {
        self.write(items)
    }

    /// Decides on an item that was refused alone: `Done` if it is dealt with, or an error to stop.
    fn handle_refusal(&mut self, _item: &T, refusal: Refusal) -> Result<Answer> {
        Ok(Answer::Refused(refusal))
    }
}

/// Writes items, none before one that it depends on has been taken. Gives a reason for each that
/// is not written.
pub(crate) type WriteApart<'a, T> = &'a mut dyn FnMut(&[&T]) -> Result<Vec<Option<Reason>>>;

pub(crate) enum Answer {
    Done,
    Refused(Refusal),
    /// Nothing is known against the items, but they cannot be written now, as when a row is locked.
    Later,
}

impl From<Verdict> for Answer {
    fn from(verdict: Verdict) -> Self {
        verdict.map_or_else(Self::Refused, |()| Self::Done)
    }
}

pub(crate) struct Waiting<T> {
    pub(crate) item: T,
    pub(crate) reason: Reason,
}

/// Why an item waits.
pub(crate) enum Reason {
    Refused(Refusal),
    Later,
    /// The item has not been tried, because it depends on an earlier one that waits.
    Blocked,
}

impl<T> Waiting<T> {
    pub(crate) fn refusal(&self) -> Option<&Refusal> {
        match &self.reason {
            Reason::Refused(refusal) => Some(refusal),
            Reason::Later | Reason::Blocked => None,
        }
    }
}

#[must_use]
pub(crate) enum Taken<T> {
    /// Each item is written or waits.
    All,
    /// Too much waits. These items, which may be none, are neither written nor waiting.
    Full(Vec<T>),
}

pub(crate) struct Queue<T, D = ()> {
    waiting: VecDeque<Waiting<T>>,
    bytes: usize,
    /// Small items are limited by their number too, since each try of each costs statements.
    max_items: usize,
    max_bytes: usize,
    /// So much may stay after a try, and be tried as one ring.
    lasting_bytes: usize,
    /// The waiting items, as what holds up others.
    blockers: D,
    /// `blockers` without any item, from which every recount starts.
    no_blockers: D,
    /// Why items were last refused together. It names the constraint that no order can keep.
    pub(crate) joint_refusal: Option<Refusal>,
}

impl<T: QueueItem, D: Blockers<T>> Queue<T, D> {
    pub(crate) fn new(max_items: usize, blockers: D) -> Self {
        Self {
            waiting: VecDeque::new(),
            bytes: 0,
            max_items,
            max_bytes: MAX_BYTES,
            lasting_bytes: MAX_BYTES / 2,
            no_blockers: blockers.clone(),
            blockers,
            joint_refusal: None,
        }
    }

    /// A queue that is full, and must be tried, soon after `lasting_bytes`.
    pub(crate) fn within(self, lasting_bytes: usize) -> Self {
        Self {
            max_bytes: lasting_bytes + ROOM_BETWEEN_TRIES,
            lasting_bytes,
            ..self
        }
    }

    pub(crate) fn waiting(&self) -> &VecDeque<Waiting<T>> {
        &self.waiting
    }

    pub(crate) fn into_waiting(self) -> VecDeque<Waiting<T>> {
        self.waiting
    }

    /// Empties the queue.
    pub(crate) fn take_waiting(&mut self) -> VecDeque<Waiting<T>> {
        self.bytes = 0;
        self.blockers = self.no_blockers.clone();
        std::mem::take(&mut self.waiting)
    }

    /// Whether an item would have to wait without being tried.
    pub(crate) fn blocks(&self, item: &T) -> bool {
        self.blockers.blocks(item)
    }

    pub(crate) fn is_half_full(&self) -> bool {
        self.waiting.len() > self.max_items / 2 || self.bytes > self.lasting_bytes
    }

    /// Writes a batch in its order, apart from the items that must wait.
    pub(crate) fn send(&mut self, writer: &mut impl Writer<T>, batch: Vec<T>) -> Result<Taken<T>> {
        let mut untried = VecDeque::from(batch);
        // The lengths of the parts into which `untried` has been cut, with the first part on top.
        let mut parts = vec![untried.len()];
        while let Some(length) = parts.pop() {
            let places = self.free_places(untried.iter().take(length));
            let free: Vec<&T> = places.iter().map(|&place| &untried[place]).collect();
            let mut reason_of_free = match free[..] {
                [] => None,
                [item] => write_alone(writer, item)?,
                _ if matches!(writer.write(&free)?, Answer::Done) => None,
                _ => {
                    let middle = places[places.len().div_ceil(2)];
                    parts.extend([length - middle, middle]);
                    continue;
                }
            };
            let mut unwritten = VecDeque::new();
            for (place, item) in untried.drain(..length).enumerate() {
                let reason = match places.binary_search(&place) {
                    Ok(_) => reason_of_free.take(),
                    Err(_) => Some(Reason::Blocked),
                };
                unwritten.extend(reason.map(|reason| Waiting { item, reason }));
            }
            while let Some(waiting) = unwritten.pop_front() {
                self.hold(waiting);
                if self.waiting.len() > self.max_items || self.bytes > self.max_bytes {
                    let rest = unwritten.into_iter().map(|waiting| waiting.item);
                    return Ok(Taken::Full(rest.chain(untried).collect()));
                }
            }
        }
        Ok(Taken::All)
    }

    /// [`Self::send`] for a writer that answers for each item, so that nothing is halved. `write`
    /// gives the reason for each item that must wait. The owner must see to it that there is room.
    pub(crate) fn send_apart(&mut self, batch: Vec<T>, write: WriteApart<T>) -> Result<()> {
        let places = self.free_places(batch.iter());
        let reasons = write(&Vec::from_iter(places.iter().map(|&place| &batch[place])))?;
        let mut answers = places.into_iter().zip(reasons).peekable();
        for (place, item) in batch.into_iter().enumerate() {
            let answer = answers.next_if(|(free, _)| *free == place);
            if let Some(reason) = answer.map_or(Some(Reason::Blocked), |(_, reason)| reason) {
                self.hold(Waiting { item, reason });
            }
        }
        Ok(())
    }

    /// Gives the chosen items to such a writer, without those that depend on an item that is left
    /// out.
    pub(crate) fn retry_apart(
        &mut self,
        is_chosen: impl FnMut(&Waiting<T>) -> bool,
        write: WriteApart<T>,
    ) -> Result<()> {
        let places = self.chosen_places(is_chosen);
        let items = places.iter().map(|&place| &self.waiting[place].item);
        let reasons = write(&Vec::from_iter(items))?;
        let mut written = Vec::new();
        for (place, reason) in places.into_iter().zip(reasons) {
            match reason {
                Some(reason) => self.waiting[place].reason = reason,
                None => written.push(place),
            }
        }
        self.release(&written);
        Ok(())
    }

    /// The places of the chosen items that depend on none that is left out.
    fn chosen_places(&self, mut is_chosen: impl FnMut(&Waiting<T>) -> bool) -> Vec<usize> {
        let mut left_out = self.no_blockers.clone();
        let mut places = Vec::new();
        for (place, waiting) in self.waiting.iter().enumerate() {
            if is_chosen(waiting) && !left_out.blocks(&waiting.item) {
                places.push(place);
            } else {
                left_out.add(&waiting.item);
            }
        }
        places
    }

    /// The places of the items that depend on none that waits, or that must now wait.
    fn free_places<'a>(&self, items: impl Iterator<Item = &'a T>) -> Vec<usize>
    where
        T: 'a,
    {
        let mut blocked = self.no_blockers.clone();
        let mut places = Vec::new();
        for (place, item) in items.enumerate() {
            if self.blocks(item) || blocked.blocks(item) {
                blocked.add(item);
            } else {
                places.push(place);
            }
        }
        places
    }

    /// Writes all the waiting items that can be written by now, in rings or alone.
    pub(crate) fn retry(&mut self, writer: &mut impl Writer<T>) -> Result<()> {
        // Rows can hand a value on from one to the next, in either direction.
        let mut backwards = false;
        loop {
            let count = self.waiting.len();
            while let Some(length) = self.write_first_ring(writer)? {
                self.waiting.drain(..length);
            }
            let written = self.write_each(writer, backwards)?;
            self.release(&written);
            if self.waiting.len() == count {
                return Ok(());
            }
            backwards = !backwards;
        }
    }

    /// Tries the chosen items together, without those that depend on an item that is left out.
    pub(crate) fn retry_together(
        &mut self,
        writer: &mut impl Writer<T>,
        is_chosen: impl Fn(&Waiting<T>) -> bool,
    ) -> Result<()> {
        let mut left_out = self.no_blockers.clone();
        let mut written = Vec::new();
        let most = MAX_JOINT_BYTES.min(self.lasting_bytes);
        let mut rest = self.waiting.iter().enumerate().peekable();
        while rest.peek().is_some() {
            let (mut places, mut items, mut bytes) = (Vec::new(), Vec::new(), 0);
            while let Some((place, waiting)) = rest.next_if(|_| bytes < most) {
                if is_chosen(waiting) && !left_out.blocks(&waiting.item) {
                    bytes += waiting.item.bytes();
                    places.push(place);
                    items.push(&waiting.item);
                } else {
                    left_out.add(&waiting.item);
                }
            }
            if items.len() > 1 && matches!(writer.write_together(&items)?, Answer::Done) {
                written.extend(places);
            } else {
                items.into_iter().for_each(|item| left_out.add(item));
            }
        }
        self.release(&written);
        Ok(())
    }

    /// Writes the rings that stand behind items which stay refused, and says whether it found any.
    /// The more items wait, the shorter the rings that it looks for one by one.
    pub(crate) fn write_inner_rings(&mut self, writer: &mut impl Writer<T>) -> Result<bool> {
        let count = self.waiting.len();
        let is = |waiting: &Waiting<T>, kind| waiting.refusal().is_some_and(|it| it.kind == kind);
        let may_be_helped =
            |it: &Waiting<T>| is(it, RefusalKind::Collision) || is(it, RefusalKind::Reference);
        self.retry_together(writer, may_be_helped)?;
        self.retry_together(writer, |it| is(it, RefusalKind::Collision))?;

        let mut places = self.independent_places();
        places.retain(|&place| may_be_helped(&self.waiting[place]));
        let longest = (RING_TRIES / places.len().max(1)).clamp(2, MAX_RING);
        let mut written = Vec::new();
        let mut rest = &places[..];
        while !rest.is_empty() {
            let mut passed = 1;
            for length in 2..=longest.min(rest.len()) {
                let ring = rest[..length]
                    .iter()
                    .map(|&place| &self.waiting[place].item);
                if matches!(writer.write_together(&Vec::from_iter(ring))?, Answer::Done) {
                    written.extend(&rest[..length]);
                    passed = length;
                    break;
                }
            }
            rest = &rest[passed..];
        }
        self.release(&written);
        Ok(self.waiting.len() < count)
    }

    /// The places of the waiting items that depend on no earlier one.
    fn independent_places(&self) -> Vec<usize> {
        let mut earlier = self.no_blockers.clone();
        let mut places = Vec::from_iter(0..self.waiting.len());
        places.retain(|&place| admit(&mut earlier, &self.waiting[place].item));
        places
    }

    /// Gives the length of the ring at the front, if one was written. The connector publishes a
    /// ring's changes side by side, and before all that depends on them.
    fn write_first_ring(&mut self, writer: &mut impl Writer<T>) -> Result<Option<usize>> {
        let mut earlier = self.no_blockers.clone();
        let items = self.waiting.iter().map(|waiting| &waiting.item);
        let mut independent = items.take_while(|item| admit(&mut earlier, *item)).fuse();
        let mut ring = Vec::new();
        while let Some(item) = independent.next() {
            ring.push(item);
            if ring.len() > MAX_RING {
                ring.extend(independent.by_ref());
            }
            // A write holds its items several times over, and no more than this is promised room.
            if ring.len() > 1
                && ring.iter().map(|it| it.bytes()).sum::<usize>() > self.lasting_bytes
            {
                break;
            }
            match writer.write_together(&ring)? {
                Answer::Done => return Ok(Some(ring.len())),
                Answer::Refused(refusal) => self.joint_refusal = Some(refusal),
                Answer::Later => {}
            }
        }
        Ok(None)
    }

    /// Tries each item that depends on no earlier one. Gives the sorted places of those written.
    fn write_each(&mut self, writer: &mut impl Writer<T>, backwards: bool) -> Result<Vec<usize>> {
        let mut places = self.independent_places();
        if backwards {
            places.reverse();
        }
        let mut written = Vec::new();
        for place in places {
            let waiting = &mut self.waiting[place];
            match write_alone(writer, &waiting.item)? {
                Some(reason) => waiting.reason = reason,
                None => written.push(place),
            }
        }
        written.sort_unstable();
        Ok(written)
    }

    /// Has an item wait behind the others, whatever room there is.
    pub(crate) fn hold(&mut self, waiting: Waiting<T>) {
        self.bytes += waiting.item.bytes();
        self.blockers.add(&waiting.item);
        self.waiting.push_back(waiting);
    }

    /// Drops the items at these sorted places, and recounts the others.
    fn release(&mut self, places: &[usize]) {
        for (place, waiting) in self.take_waiting().into_iter().enumerate() {
            if places.binary_search(&place).is_err() {
                self.hold(waiting);
            }
        }
    }
}

/// Gives the reason if the item must wait.
fn write_alone<T>(writer: &mut impl Writer<T>, item: &T) -> Result<Option<Reason>> {
    let mut answer = writer.write(&[item])?;
    if let Answer::Refused(refusal) = answer {
        answer = writer.handle_refusal(item, refusal)?;
    }
    Ok(match answer {
        Answer::Done => None,
        Answer::Later => Some(Reason::Later),
        Answer::Refused(refusal) => Some(Reason::Refused(refusal)),
    })
}

/// Adds an item to the earlier ones, and says whether it is independent of them.
fn admit<T>(earlier: &mut impl Blockers<T>, item: &T) -> bool {
    let is_free = !earlier.blocks(item);
    earlier.add(item);
    is_free
}
