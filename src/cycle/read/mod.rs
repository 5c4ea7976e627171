//! Step 1: read each table's candidates in one snapshot. Each table is diffed as soon as it has
//! been read.
//!
//! Invariant: nothing here changes the checkpoint or the mirror, or commits to Kafka. A read that
//! fails leaves nothing that a consumer can see.

pub(crate) mod accidents;
mod candidates;
mod compare;
pub(crate) mod evidence;
mod key_slice;
mod listed;
mod loading;
mod mass_loss;
pub(crate) mod outcome;
mod prepare;
pub(crate) mod reading;
pub(super) mod reload;
mod rewrites;
mod schedule;
pub(super) mod sink;
mod slice;
mod task;
pub(super) mod woken;
