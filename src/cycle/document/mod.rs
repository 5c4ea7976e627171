//! Makes documents of their members' rows, with one flat read for each member.
//!
//! Invariant: all rows come from the cycle's snapshot, and a document is whole or a bad row. Memory
//! is bounded, and the cost follows the rows that are read, with an index or without.
//!
//! `touched` follows the members' changes up to the roots. `nest` reads down from the roots, and
//! joins each member's `rows` to the `level` of each one within it.

mod classes;
mod content;
mod level;
mod links;
mod loaded;
mod nest;
mod order;
mod record;
mod rows;
mod touched;

use xxhash_rust::xxh3::Xxh3;

use crate::checkpoint::Checkpoint;
use crate::plan::{Plan, Table};
pub(super) use links::Links;
pub(super) use loaded::Loaded;
pub(super) use nest::Nester;
pub(super) use touched::touched_roots;

/// Differs whenever a member of the document has published anything, or has other bad rows. A
/// document whose marks have another has missed changes. 0 for any other table.
pub(super) fn members_digest(checkpoint: &Checkpoint, plan: &Plan, table: &Table) -> u64 {
    if table.document.is_none() {
        return 0;
    }
    let mut digest = Xxh3::new();
    for member in plan.members_of(table) {
        let state = checkpoint.table(&plan.tables[member]);
        let facts = state.map(|state| (state.digest, &state.dead));
        digest.update(&serde_json::to_vec(&facts).unwrap_or_default());
    }
    digest.digest()
}
