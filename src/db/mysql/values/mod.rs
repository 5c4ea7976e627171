//! Types and values: what a column is, its Avro type, and its values on the way out and in.

pub(super) mod codec;
mod digest;
pub(super) mod document;
pub(super) mod inexact;
pub(super) mod labels;
pub(super) mod mapping;
pub(super) mod original;
pub(super) mod spelling;
pub(super) mod types;
