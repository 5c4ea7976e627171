//! The names of the tracker's objects, and whether a table's triggers can be trusted.
//!
//! A trigger function's name is a hash of all that its body depends on. So a function of the right
//! name is the right function, and a renamed table or a changed key reads as a missing trigger. The
//! name does not depend on the `search_path`.

pub(super) mod script;

use std::collections::BTreeSet;
use std::iter::once;

use super::values::types::PgType;
use crate::config::TableName;
use crate::db::catalogs::{members, tracker_function, tracker_prefix};
use crate::plan::Table;
use crate::plan::catalog::{Catalog, RelationKind};
use crate::plan::dialect::Tracker;

pub(super) const SCHEMA: &str = "strandline";

/// The connector's one tracker table.
pub(super) fn table(connector: &str) -> TableName {
    // PostgreSQL cuts names at 63 bytes.
    let stem = if connector.len() <= 55 {
        connector.to_owned()
    } else {
        tracker_prefix(connector)
    };
    TableName {
        schema: SCHEMA.to_owned(),
        table: format!("{stem}_tracker"),
    }
}

pub(super) fn state(connector: &str, tracked: &Table, catalog: &Catalog) -> Tracker {
    let is_triggered = |function: &String| {
        members(tracked).all(|member| {
            member.kind == RelationKind::Partitioned || member.trackers.contains(function)
        })
    };
    let usual = function_name(connector, tracked, |pg_type| pg_type.schema != "public");
    let installed = once(usual.clone())
        .chain(earlier_names(connector, tracked))
        .find(is_triggered);
    Tracker {
        table: table(connector),
        usable: catalog.tracker_usable,
        triggered: installed.is_some(),
        can_be_bypassed: false,
        function: installed.unwrap_or(usual),
    }
}

/// `is_qualified` says which types from outside `pg_catalog` are written with their schema.
fn function_name(
    connector: &str,
    tracked: &Table,
    is_qualified: impl Fn(&PgType) -> bool,
) -> String {
    let key = tracked.key_columns().map(|column| {
        let pg_type = PgType::of(&column.data_type);
        let declared = pg_type.declared();
        let qualifier = format!("{}.", pg_type.schema);
        let bare = declared.strip_prefix(&qualifier).unwrap_or(&declared);
        let has_schema = !pg_type.built_in && is_qualified(&pg_type);
        let qualifier = if has_schema { qualifier.as_str() } else { "" };
        format!("\0{}\0{qualifier}{bare}", column.name)
    });
    let definition = tracked.label.clone() + &key.collect::<String>();
    tracker_function(connector, &definition)
}

/// A function may have been named with its key's types as its installer's `search_path` wrote them.
fn earlier_names(connector: &str, tracked: &Table) -> impl Iterator<Item = String> {
    /// Bounds the combinations that are tried.
    const MAX_SCHEMAS: usize = 8;
    let types = tracked
        .key_columns()
        .map(|column| PgType::of(&column.data_type))
        .filter(|pg_type| !pg_type.built_in);
    let schemas: BTreeSet<_> = types.map(|pg_type| pg_type.schema).collect();
    (0..1 << schemas.len().min(MAX_SCHEMAS)).map(move |on_path: u32| {
        let is_on_path = |pg_type: &PgType| {
            (schemas.iter().zip(0..MAX_SCHEMAS))
                .any(|(schema, bit)| *schema == pg_type.schema && on_path >> bit & 1 == 1)
        };
        function_name(connector, tracked, |pg_type| !is_on_path(pg_type))
    })
}
