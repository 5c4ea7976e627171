//! What is hidden stays hidden, and what belongs to others stays theirs.

mod entries;
mod renames;
mod requests;
mod state_dir;
mod tls;
mod topics;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::rig::Rig;

/// By table, without `public.`: the rows of its events.
fn published(rig: &Rig) -> BTreeMap<String, Vec<Value>> {
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    for event in rig.events() {
        tables
            .entry(event.table.replace("public.", ""))
            .or_default()
            .push(event.after().clone());
    }
    tables
}
