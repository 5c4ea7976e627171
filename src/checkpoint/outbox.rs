//! An outbox's record in the checkpoint.
//!
//! Invariant: `sent` is stored as a plain list of ids, and all else is optional, so every record of
//! format 1 reads.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Stamp;

/// Which of the rows that have had an id was published.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Version {
    /// The transaction that wrote the row.
    pub(crate) writer: u64,
    /// Of its published columns.
    pub(crate) digest: u64,
}

/// The most that a row takes in the record, unless its id needs escapes.
pub(crate) fn stored_bytes(id: &str) -> usize {
    const VERSION_AND_PUNCTUATION: usize = 47;
    id.len() + VERSION_AND_PUNCTUATION
}

/// By id. A record without `versions` gives `None`.
pub(crate) type SentVersions = BTreeMap<String, Option<Version>>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(crate) struct OutboxState {
    /// Published rows that may still be in the outbox.
    pub(crate) sent: SentVersions,
    /// The cluster that their versions come from.
    pub(crate) cluster: String,
    /// The last read that left no row behind.
    pub(crate) read_at: Stamp,
    /// The last read took new rows, and left more.
    pub(crate) draining: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    sent: Vec<String>,
    read_at: Stamp,
    /// In the order of `sent`, so that no id is stored twice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    versions: Vec<(u64, u64)>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    cluster: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    draining: bool,
}

impl From<Stored> for OutboxState {
    fn from(
        Stored {
            sent,
            read_at,
            versions,
            cluster,
            draining,
        }: Stored,
    ) -> Self {
        let mut versions = versions
            .into_iter()
            .map(|(writer, digest)| Version { writer, digest });
        Self {
            sent: sent.into_iter().map(|id| (id, versions.next())).collect(),
            cluster,
            read_at,
            draining,
        }
    }
}

impl From<OutboxState> for Stored {
    fn from(
        OutboxState {
            sent,
            cluster,
            read_at,
            draining,
        }: OutboxState,
    ) -> Self {
        let versions: Option<Vec<_>> = sent
            .values()
            .map(|version| version.map(|version| (version.writer, version.digest)))
            .collect();
        Self {
            sent: sent.into_keys().collect(),
            read_at,
            versions: versions.unwrap_or_default(),
            cluster,
            draining,
        }
    }
}
