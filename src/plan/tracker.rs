//! The names of the tracker's objects, and whether a table's triggers can be trusted.
//!
//! A trigger function's name is a hash of all that its body depends on. So a function of the right name
//! is the right function, and a renamed table or a changed key reads as a missing trigger.
//! The name does not depend on the `search_path`.

use std::collections::BTreeSet;
use std::iter::once;

use xxhash_rust::xxh3::xxh3_64;

use super::catalog::{Catalog, RelationKind};
use super::{Column, Table};
use crate::config::TableName;
use crate::event::types::PgType;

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
        let is_triggered = |function: &String| {
            let mut members = tracked.source.relation.iter().flat_map(|relation| &relation.members);
            members.all(|member| member.kind == RelationKind::Partitioned || member.trackers.contains(function))
        };
        let usual = function_name(connector, tracked, |pg_type| pg_type.schema != "public");
        let installed = once(usual.clone()).chain(earlier_names(connector, tracked)).find(is_triggered);
        let (triggered, function) = (installed.is_some(), installed.unwrap_or(usual));
        Self { table: table(connector), function, usable: catalog.tracker_usable == Some(true), triggered }
    }
}

/// `is_qualified` says which types from outside `pg_catalog` are written with their schema.
fn function_name(connector: &str, tracked: &Table, is_qualified: impl Fn(&PgType) -> bool) -> String {
    let key = tracked.key_columns().map(|Column { name, pg_type, .. }| {
        let (declared, qualifier) = (pg_type.declared(), format!("{}.", pg_type.schema));
        let bare = declared.strip_prefix(&qualifier).unwrap_or(&declared);
        let qualifier = if !pg_type.built_in && is_qualified(pg_type) { qualifier.as_str() } else { "" };
        format!("\0{name}\0{qualifier}{bare}")
    });
    let definition = tracked.label.clone() + &key.collect::<String>();
    format!("{}_v1_{:016x}", prefix(connector), xxh3_64(definition.as_bytes()))
}

/// A function may have been named with its key's types as its installer's `search_path` wrote them.
fn earlier_names(connector: &str, tracked: &Table) -> impl Iterator<Item = String> {
    /// Bounds the combinations that are tried.
    const MAX_SCHEMAS: usize = 8;
    let types = tracked.key_columns().map(|column| &column.pg_type).filter(|pg_type| !pg_type.built_in);
    let schemas: BTreeSet<_> = types.map(|pg_type| &pg_type.schema).collect();
    (0..1 << schemas.len().min(MAX_SCHEMAS)).map(move |on_path: u32| {
        let is_on_path = |pg_type: &PgType| {
            (schemas.iter().zip(0..MAX_SCHEMAS))
                .any(|(schema, bit)| **schema == pg_type.schema && on_path >> bit & 1 == 1)
        };
        function_name(connector, tracked, |pg_type| !is_on_path(pg_type))
    })
}

pub(super) fn warning(table: &Table) -> Option<String> {
    let tracker = table.source.tracker.as_ref()?;
    let cause = match (tracker.triggered, tracker.usable) {
        (true, true) => return None,
        (false, _) => "its tracker trigger is missing, disabled or out of date".to_owned(),
        (true, false) => {
            format!("the tracker table {} is missing, or we may not read and delete its rows", tracker.table)
        }
    };
    Some(format!("{}: {cause}, so every cycle sweeps it; run `strandline tracker install`", table.name))
}
