//! Everything that talks to Kafka and the schema registry, and what we keep there.

mod admin;
pub(crate) mod client;
pub(crate) mod cluster;
mod describe;
pub(crate) mod group;
pub(crate) mod log;
pub(crate) mod plain_producer;
mod publisher;
pub(crate) mod reader;
pub(crate) mod registry;
pub(crate) mod survey;
pub(crate) mod topics;
