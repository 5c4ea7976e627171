//! Types and values: what a column is, its Avro type, and its values on the way out and in.

pub(super) mod codec;
pub(super) mod mapping;
pub(super) mod spelling;
mod sql_type;
pub(super) mod types;
