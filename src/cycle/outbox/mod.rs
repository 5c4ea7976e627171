//! Outboxes: read in a cycle's snapshot and published in its transactions, but neither mirrored,
//! diffed nor ordered. [`crate::capture::outbox`] says why that is exactly once.

pub(super) mod publish;
pub(super) mod read;
