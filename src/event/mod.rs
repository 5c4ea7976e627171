//! What goes on the wire: Avro schemas, the type mapping and the encoders. Pure; no client is imported here.
//!
//! Rows are encoded straight from `COPY`'s bytes, because a tree of values costs four times the CPU.
//! `apache-avro` validates our schemas, reads events for people, and is the oracle in the tests.

pub(crate) mod avro;
pub(crate) mod debezium;
pub(crate) mod envelope;
pub(crate) mod fixed;
pub(crate) mod json;
pub(crate) mod key;
pub(crate) mod layout;
pub(crate) mod names;
mod numeric;
pub(crate) mod projection;
pub(crate) mod row;
pub(crate) mod schema;
pub(crate) mod text;
pub(crate) mod types;
pub(crate) mod value;
