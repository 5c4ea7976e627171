//! How many bytes of a transaction the producer may hold, and when it must be hurried. Pure.
//!
//! librdkafka sends a partition's batch when that is full, or when it is hurried. The batches of
//! many partitions never fill within the window.
//!
//! Invariant: emptying the producer never takes much longer than the transaction has lasted,
//! however slow the broker is, because the window starts small and grows only by what has been
//! delivered.

use std::ops::Range;
use std::time::Duration;

use super::producer::BATCH_BYTES;

pub(super) const FIRST_WINDOW: usize = 256 << 10;
/// From here on, the window has room for full batches.
const ROOMY_WINDOW: usize = 4 * BATCH_BYTES;
/// What the window grows to for few partitions. For more it is twice that.
const FULL_WINDOW: usize = 4 << 20;
const FEW_PARTITIONS: usize = 4;
/// For this long without a delivery, full batches are probably on their way.
const PATIENCE: Duration = Duration::from_millis(20);

/// Its methods take the bytes that have been delivered.
#[derive(Default)]
pub(super) struct Window {
    partitions: usize,
    sent: usize,
    /// `sent` at the last hurry.
    hurried: usize,
}

impl Window {
    pub(super) fn add_partition(&mut self) {
        self.partitions += 1;
    }

    /// Gives the record's place among the transaction's bytes.
    #[inline]
    pub(super) fn add_record(&mut self, bytes: usize) -> Range<usize> {
        self.sent += bytes;
        self.sent - bytes..self.sent
    }

    fn is_spread(&self) -> bool {
        self.partitions > FEW_PARTITIONS
    }

    fn size(&self, delivered: usize) -> usize {
        let most = FULL_WINDOW * if self.is_spread() { 2 } else { 1 };
        delivered.clamp(FIRST_WINDOW, most)
    }

    pub(super) fn room(&self, delivered: usize) -> usize {
        (delivered + self.size(delivered)).saturating_sub(self.sent)
    }

    /// Whether the record that takes these of the transaction's bytes may be sent now.
    /// `smallest_limit` is that of the most restrictive topic, which applies to a whole batch.
    pub(super) fn admits(
        &self,
        record: &Range<usize>,
        smallest_limit: usize,
        delivered: usize,
    ) -> bool {
        let size = match smallest_limit {
            ..BATCH_BYTES => smallest_limit,
            _ => self.size(delivered),
        };
        delivered >= record.start || record.end - delivered <= size
    }

    /// How long a wait for room goes without a delivery before it hurries.
    pub(super) fn patience(&self, smallest_limit: usize, delivered: usize) -> Duration {
        if delivered < ROOMY_WINDOW || self.is_spread() || smallest_limit < BATCH_BYTES {
            Duration::ZERO
        } else {
            PATIENCE
        }
    }

    /// For a sender that never waits: whether to hurry now, since no batch can fill yet. A hurry takes
    /// a millisecond, which a trickle of records is not worth.
    pub(super) fn hurries_its_start(&mut self, delivered: usize) -> bool {
        delivered < ROOMY_WINDOW && self.hurries_after(FIRST_WINDOW / 4)
    }

    /// Whether to hurry now, so that half of the window is sent while the other half fills.
    pub(super) fn hurries_ahead(&mut self, delivered: usize) -> bool {
        let size = self.size(delivered);
        self.is_spread() && self.room(delivered) < size / 2 && self.hurries_after(size / 4)
    }

    fn hurries_after(&mut self, bytes: usize) -> bool {
        let is_due = self.sent - self.hurried >= bytes;
        if is_due {
            self.hurried = self.sent;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a window that is full when it first hurries, if it does.
    fn first_hurry(partitions: usize) -> Option<f64> {
        const DELIVERED: usize = 100 << 20;
        let mut window = Window::default();
        (0..partitions).for_each(|_| window.add_partition());
        window.add_record(DELIVERED);
        while window.room(DELIVERED) > 0 {
            if window.hurries_ahead(DELIVERED) {
                assert!(!window.hurries_ahead(DELIVERED), "nothing more was sent");
                return Some(1.0 - window.room(DELIVERED) as f64 / window.size(DELIVERED) as f64);
            }
            window.add_record(1000);
        }
        None
    }

    #[test]
    fn a_start_is_hurried_for_a_burst_and_not_for_each_record_of_a_trickle() {
        let mut window = Window::default();
        let mut hurries_for = |bytes| {
            window.add_record(bytes);
            window.hurries_its_start(0)
        };
        assert!(hurries_for(FIRST_WINDOW / 2));
        assert_eq!((0..100).filter(|_| hurries_for(1000)).count(), 1);
    }

    #[test]
    fn many_partitions_are_hurried_before_their_window_is_full() {
        assert_eq!(first_hurry(1), None);
        assert!(first_hurry(24).is_some_and(|share| (0.5..0.51).contains(&share)));
    }
}
