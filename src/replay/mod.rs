//! Folds our own topics into the mirror, from the offsets stored with it.
//!
//! Invariant: the mirror gets what the topics really hold, also where that is not what we wrote. A
//! record under a key that is not ours is kept as an unknown key, and a value that is not an event
//! as a foreign entry. Either makes the checksums differ from the checkpoint's, and a resync
//! removes both.

pub(crate) mod damage;
mod ends;
mod fold;
mod follower;
mod keys;
pub(crate) mod removed_tables;
mod schemas;
mod state_topic;

pub(crate) use ends::{Ends, ends_up_to, recorded_ends};
pub(crate) use fold::ForeignRecords;
pub(crate) use follower::Follower;
pub(crate) use schemas::{fetch_schema, schema_text};
pub(crate) use state_topic::{latest_checkpoint, read_checkpoint};

/// The label under which a topic's unknown keys are kept, each as its partition and its Kafka key.
pub(crate) const UNKNOWN_KEYS: &str = "";
