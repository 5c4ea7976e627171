//! What a two-way connector asks of either database, beyond reading it and writing it as a
//! [`Target`].
//!
//! Invariant: a partner gives way to the application. It skips rows that are locked, and waits for
//! no lock for long.

use super::{Batch, StoredPosition, TableMapping, Target};
use crate::error::Result;
use crate::plan::Table;
use crate::source;

pub(crate) trait Partner: Target {
    /// Opens a transaction that no other instance of this connector overlaps. Subscribers and other
    /// connectors may. Constraints are checked with each write.
    fn begin_exchange(&mut self) -> Result<Option<StoredPosition>>;
    /// Visits the rows that have the keys of these images, as a read would give them, and perhaps
    /// others. With `locks` the rows are locked until the commit; `false` if one of them is locked
    /// by somebody else.
    fn current(
        &mut self,
        table: &Table,
        mapping: &TableMapping,
        images: &[&[u8]],
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool>;
    /// Whether these deletes would set off a foreign key's action.
    fn would_cascade(&mut self, deletes: &Batch) -> Result<bool>;

    /// Undoes all since [`Self::begin_exchange`], and begins again.
    fn start_over(&mut self) -> Result<()>;

    /// The journal is a series of chunks, which commit with the rows.
    fn append_to_journal(&mut self, place: u32, chunk: &[u8]) -> Result<()>;
    fn read_journal(&mut self, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
    fn clear_journal(&mut self) -> Result<()>;

    /// What `check` reports about this side. Writes nothing.
    fn review(&mut self, tables: &[Table]) -> Result<Review>;
}

#[derive(Default)]
pub(crate) struct Review {
    /// The statements that would grant what is missing.
    pub(crate) grants: Vec<String>,
    /// By a table's position: what gives out its keys.
    pub(crate) counters: Vec<Option<Counter>>,
}

/// A sequence, or `AUTO_INCREMENT`.
#[derive(Debug, Clone, Copy, serde::Deserialize)]
pub(crate) struct Counter {
    /// One of its values, and the distance between them.
    pub(crate) value: i64,
    pub(crate) step: i64,
    pub(crate) least: i64,
    pub(crate) most: i64,
}

impl Counter {
    pub(crate) fn may_meet(self, other: Self) -> bool {
        let (mut divisor, mut rest) = (self.step.unsigned_abs().max(1), other.step.unsigned_abs());
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        self.least <= other.most
            && other.least <= self.most
            && self.value.abs_diff(other.value).is_multiple_of(divisor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_are_apart_by_their_steps_or_their_ranges() {
        let counter = |value, step, most| Counter {
            value,
            step,
            least: value,
            most,
        };
        assert!(counter(1, 1, 999).may_meet(counter(500, 1, 999)));
        assert!(counter(1, 4, 999).may_meet(counter(3, 6, 999)));
        assert!(!counter(1, 2, 999).may_meet(counter(2, 2, 999)));
        assert!(!counter(1, 1, 499).may_meet(counter(500, 1, 999)));
    }
}
