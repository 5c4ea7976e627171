//! Keys, rows and envelopes in Avro, and their other forms on the wire. Pure, and the same for
//! every database.
//!
//! A back end writes Avro straight from its driver's bytes, because a tree of values costs four
//! times the CPU. `apache-avro` validates our schemas, reads events for people, and is the oracle
//! in the tests.

pub(crate) mod avro;
pub(crate) mod envelope;
pub(crate) mod fixed;
pub(crate) mod ignored;
pub(crate) mod json;
pub(crate) mod json_column;
pub(crate) mod key;
pub(crate) mod layout;
pub(crate) mod mask;
pub(crate) mod names;
pub(crate) mod original;
pub(crate) mod projection;
pub(crate) mod row;
pub(crate) mod schema;
pub(crate) mod source_block;
pub(crate) mod unfit;
pub(crate) mod wire;
