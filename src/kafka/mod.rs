//! The clients of Kafka and the schema registry.
//!
//! Invariant: nothing here knows of tables or the checkpoint, and no `rdkafka` type gets out.

mod admin;
mod batch;
pub(crate) mod client;
pub(crate) mod cluster;
mod describe;
mod failure;
mod fetched;
pub(crate) mod group;
pub(crate) mod log;
mod metadata;
pub(crate) mod plain_producer;
mod policy;
mod producer;
pub(crate) mod properties;
mod publisher;
pub(crate) mod reader;
pub(crate) mod registry;
mod sign_in;
pub(crate) mod survey;
pub(crate) mod topics;
mod window;
