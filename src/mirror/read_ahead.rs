//! Moves a long scan to a thread of its own, since the store takes as long as its reader does.
//!
//! Invariant: the items come in their order, few are held, and a scan that dies never looks whole.

use std::iter::from_fn;
use std::panic::resume_unwind;
use std::sync::mpsc;
use std::thread;

/// A shorter scan is over before a thread would pay.
const ITEMS_IN_PLACE: usize = 8192;
const BATCH_BYTES: usize = 128 << 10;

pub(super) fn read_ahead<T: Send + 'static>(
    items: impl Iterator<Item = T> + Send + 'static,
    bytes_of: fn(&T) -> usize,
) -> impl Iterator<Item = T> {
    let mut in_place = Some(items);
    let mut beside = None;
    let mut taken = 0;
    from_fn(move || {
        taken += 1;
        if let Some(rest) = in_place.take_if(|_| taken > ITEMS_IN_PLACE) {
            beside = Some(on_a_thread(rest, bytes_of));
        }
        match &mut in_place {
            Some(items) => items.next(),
            None => beside.as_mut()?.next(),
        }
    })
}

/// The thread ends with its items, or with its next batch once the result has been dropped.
fn on_a_thread<T: Send + 'static>(
    items: impl Iterator<Item = T> + Send + 'static,
    bytes_of: fn(&T) -> usize,
) -> impl Iterator<Item = T> {
    let (sender, batches) = mpsc::sync_channel(1);
    let mut scanner = Some(thread::spawn(move || {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for item in items {
            bytes += size_of::<T>() + bytes_of(&item);
            batch.push(item);
            if bytes >= BATCH_BYTES {
                let next = Vec::with_capacity(batch.len());
                sender.send(std::mem::replace(&mut batch, next)).ok()?;
                bytes = 0;
            }
        }
        sender.send(batch).ok()
    }));
    let end = from_fn(move || match scanner.take()?.join() {
        Ok(_) => None,
        Err(panic) => resume_unwind(panic),
    });
    batches.into_iter().flatten().chain(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_items_come_in_order_whatever_their_number_and_size() {
        for count in [0, ITEMS_IN_PLACE, ITEMS_IN_PLACE + 1, 5 * ITEMS_IN_PLACE] {
            assert!(read_ahead(0..count, |item| item % 1000).eq(0..count));
        }
    }

    #[test]
    #[should_panic(expected = "a damaged block")]
    fn a_scan_that_dies_does_not_just_end() {
        let items = (0..).inspect(|item| assert!(*item < 2 * ITEMS_IN_PLACE, "a damaged block"));
        read_ahead(items, |_| 0).for_each(drop);
    }
}
