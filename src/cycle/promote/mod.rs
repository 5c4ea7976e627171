//! Step 5: promote the delta into the mirror, and then acknowledge to the source.
//!
//! Invariant: both need a [`Published`](super::transaction::Published), so neither can run ahead of
//! Kafka.

pub(super) mod acknowledge;
pub(super) mod mirror;
