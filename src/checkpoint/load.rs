//! How far a load or a resync has come that goes on in slices.

use serde::{Deserialize, Serialize};

use super::{Marks, Stamp};

/// Beyond every page, also those that a table has yet to gain.
pub(crate) const END: u64 = u64::MAX;

/// The values of an index's columns, each as the back end's own text.
pub(crate) type KeyBound = Vec<String>;

/// A load along a key counts rows in place of pages.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Load {
    /// The load is a resync, whose request has been closed.
    pub(crate) repeats: bool,
    /// The marks of the first slice. `None` while the load waits for its turn.
    pub(crate) marks: Option<Marks>,
    /// The pages before this one have been published.
    pub(crate) next_page: u64,
    /// The pages before this one may have been published, by a cycle that was interrupted.
    pub(crate) attempted_to: u64,
    /// Only a load along a key has these: the order of its keys, and the last keys before those two
    /// places.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) key_order: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) next_key: Option<KeyBound>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) attempted_key: Option<KeyBound>,
    /// The mirror held rows when the load began, and they may be older than its first slice.
    pub(crate) is_mixed: bool,
    /// The slices have left out rows that are not new, so the closing cycle reads every row.
    pub(crate) has_gaps: bool,
    /// The closing cycle has committed events.
    pub(crate) is_closing: bool,
    pub(crate) began_at: Stamp,
    /// The rows that the slices have read, and how long that took.
    pub(crate) rows: u64,
    pub(crate) micros: i64,
}
