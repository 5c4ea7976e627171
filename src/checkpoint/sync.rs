//! What a two-way connector remembers beyond a one-way one. Pure.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::ServerState;
use crate::config::Side;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SyncState {
    /// The source's, and the peer's.
    pub(crate) sides: [SideState; 2],
    pub(crate) peer_server: ServerState,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SideState {
    /// The token in the side's ledger. Another database has another.
    pub(crate) token: String,
    /// The side's ledger has come at least this far. A database with a lower serial lacks rows that
    /// were published.
    pub(crate) serial: u64,
    /// The deliveries to the side have been published up to this serial; and of the next, this many
    /// conflicts.
    pub(crate) settled: u64,
    pub(crate) conflicts_sent: u64,
    /// Hashes of the changes that the side refuses, which have been recorded.
    pub(crate) refused: BTreeSet<u64>,
}

impl SyncState {
    pub(crate) fn of(&mut self, side: Side) -> &mut SideState {
        &mut self.sides[side as usize]
    }
}
