//! The tables that a checkpoint says are published. Pure.

use std::collections::BTreeMap;

use crate::checkpoint::{Checkpoint, TableState};
use crate::config::TableName;

/// By label, each table's topic and state. A table that was given a new `topic` is still listed
/// under the old one, so the state that was read last counts.
pub(super) fn current_tables(checkpoint: &Checkpoint) -> BTreeMap<&str, (&str, &TableState)> {
    let mut tables = Vec::new();
    for (topic, state) in &checkpoint.topics {
        for (label, table) in state.tables.iter().filter(|(_, table)| !table.retired) {
            tables.push((label.as_str(), (topic.as_str(), table)));
        }
    }
    tables.sort_by_key(|(_, (_, table))| table.marks.as_ref().map(|marks| marks.read_at));
    tables.into_iter().collect()
}

pub(super) fn table_names(checkpoint: &Checkpoint) -> Vec<TableName> {
    let labels = current_tables(checkpoint).into_keys();
    labels.filter_map(|label| label.parse().ok()).collect()
}
