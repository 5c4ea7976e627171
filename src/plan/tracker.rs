//! The names of the tracker's objects, and whether a table's triggers can be trusted.
//!
//! A trigger function's name is a hash of all that its body depends on. So a function of the right name
//! is the right function, and a renamed table or a changed key reads as a missing trigger.

use xxhash_rust::xxh3::xxh3_64;

use super::Table;
use super::catalog::{Catalog, RelationKind};
use crate::config::TableName;

pub(crate) const SCHEMA: &str = "strandline";

/// The connector's one tracker table.
pub(crate) fn table(connector: &str) -> TableName {
    // PostgreSQL cuts names at 63 bytes.
    let stem = if connector.len() <= 55 { connector.to_owned() } else { prefix(connector) };
    TableName { schema: SCHEMA.to_owned(), table: format!("{stem}_tracker") }
}

/// The name of the connector's triggers, and the start of its functions' names.
pub(crate) fn prefix(connector: &str) -> String {
    format!("strandline_{:08x}", xxh3_64(connector.as_bytes()) >> 32)
}

#[derive(Debug)]
pub(crate) struct Tracker {
    pub(crate) table: TableName,
    /// The trigger function, whose name also marks this table's rows in the tracker.
    pub(crate) function: String,
    /// We may read and delete the tracker's rows.
    pub(crate) usable: bool,
    /// Every write to the table is recorded.
    pub(crate) triggered: bool,
}

impl Tracker {
    pub(super) fn new(connector: &str, tracked: &Table, catalog: &Catalog) -> Self {
        let key = tracked.key_columns().map(|column| format!("\0{}\0{}", column.name, column.pg_type.declared()));
        let definition = tracked.label.clone() + &key.collect::<String>();
        let function = format!("{}_v1_{:016x}", prefix(connector), xxh3_64(definition.as_bytes()));
        let mut members = tracked.relation.iter().flat_map(|relation| &relation.members);
        let triggered =
            members.all(|member| member.kind == RelationKind::Partitioned || member.trackers.contains(&function));
        Self { table: table(connector), function, usable: catalog.tracker_usable == Some(true), triggered }
    }
}

pub(super) fn warning(table: &Table) -> Option<String> {
    let tracker = table.tracker.as_ref()?;
    let cause = match (tracker.triggered, tracker.usable) {
        (true, true) => return None,
        (false, _) => "its tracker trigger is missing, disabled or out of date".to_owned(),
        (true, false) => {
            format!("the tracker table {} is missing, or we may not read and delete its rows", tracker.table)
        }
    };
    Some(format!("{}: {cause}, so every cycle sweeps it; run `strandline tracker install`", table.name))
}
