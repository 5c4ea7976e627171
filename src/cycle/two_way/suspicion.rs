//! Keeps the source's turn from hiding an accident on the peer. Pure.
//!
//! Invariant: a table that may be damaged on the peer is judged before the source's turn. That turn
//! would add to the rows that a loss is measured against, and announce that the table's hold is over.

use std::collections::BTreeSet;

use crate::checkpoint::Checkpoint;
use crate::checkpoint::side::StorageId;
use crate::config::Side;
use crate::cycle::read::accidents::Accidents;
use crate::delta::Delta;
use crate::observe::lag::LagReason;
use crate::plan::{Plan, Table};

/// Changes to less than this part of a table cannot hide the loss of much more than half.
const HIDING_PART: u64 = 10;

/// Whether this cycle tries a table again that was held, on whichever side.
pub(super) fn retries_a_hold(checkpoint: &Checkpoint, plan: &Plan) -> bool {
    let mut lags = checkpoint.lagging.values();
    lags.any(|lag| lag.reason == LagReason::Held && !plan.lagging.contains_key(&lag.table))
}

/// The families of the peer's tables that are to be read before the source's `changes` go there.
pub(super) fn suspects(
    checkpoint: &Checkpoint,
    peers_plan: &Plan,
    peers_cluster: &str,
    changes: &Delta,
    sources: &Accidents,
) -> BTreeSet<usize> {
    let is_suspect = |&(index, table): &(usize, &Table)| {
        let lag = checkpoint.lagging.get(&table.label);
        if sources.has(index) || lag.is_some_and(|lag| lag.reason == LagReason::Held) {
            return true;
        }
        let changes = changes.counts(index).total();
        let Some(state) = checkpoint.table(table).filter(|it| it.digest.rows > 0) else {
            return false;
        };
        let last = state.sides[Side::Peer as usize].storage;
        let storages = StorageId::of(table, peers_cluster).zip(last);
        changes * HIDING_PART >= state.digest.rows
            || (changes > 0 && storages.is_some_and(|(now, last)| now.replaces(&last)))
    };
    let suspects = peers_plan.tables.iter().enumerate().filter(is_suspect);
    suspects.map(|(_, table)| table.related.family).collect()
}
