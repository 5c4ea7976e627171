//! Types and values: what a column is, its Avro type, and its values on the way out and in.

pub(super) mod codec;
pub(super) mod mapping;
pub(super) mod row;
pub(super) mod spelling;
pub(super) mod types;
