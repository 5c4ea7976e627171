//! Everything that talks to Kafka and the schema registry, and what we keep there.

mod admin;
pub(crate) mod checkpoint;
pub(crate) mod client;
pub(crate) mod cluster;
mod describe;
pub(crate) mod fold;
pub(crate) mod group;
pub(crate) mod log;
pub(crate) mod notes;
pub(crate) mod outbox_state;
mod publisher;
pub(crate) mod reader;
pub(crate) mod registry;
pub(crate) mod replay;
pub(crate) mod survey;
pub(crate) mod topics;
