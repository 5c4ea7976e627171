//! Sinks that keep every change as a row, in numbered batches: change tables, and files.
//!
//! ```text
//!  mutations, loads ──▶ rows (sequence, operation, mask) ──▶ tables │ files
//! ```
//!
//! Invariant: a batch is whole cycles or one load, and commits with the bookmark that has its last
//! sequence number. The next batch goes on from that number, whatever the events' own numbers do.
//! Neither sink leaves a row waiting, which could reorder or merge changes. Checked by
//! `tests/it/batches`.

mod batch;
mod columns;
mod expiry;
mod files;
mod masks;
mod rows;
mod sequence;
mod tables;

pub(crate) use files::{FileFormat, FileSettings, FileSink};
pub(crate) use tables::ChangeTableSink;
