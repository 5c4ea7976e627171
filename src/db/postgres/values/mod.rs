//! PostgreSQL's types, and their values on the way from its binary form to Avro. Pure.

pub(super) mod codec;
mod debezium;
pub(super) mod keys;
mod numeric;
mod original;
pub(super) mod row;
pub(super) mod types;
