//! PostgreSQL's values: from its binary form to Avro for a source, and from Avro to its text form
//! for a target. Pure.

pub(super) mod codec;
mod debezium;
pub(super) mod keys;
mod numeric;
mod original;
pub(super) mod row;
pub(super) mod types;
