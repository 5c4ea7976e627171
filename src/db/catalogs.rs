//! What every back end reads off the entries and the tables in the same way. Pure.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use crate::config::TableName;
use crate::error::{Error, Kind};
use crate::opaque::Opaque;
use crate::plan::catalog::{Catalog, Member, Relation};
use crate::plan::dialect::{Dialect, Tracker};
use crate::plan::{Table, TableEntry};

/// The table's relation with all its partitions and children. A query has none.
pub(super) fn members(table: &Table) -> impl Iterator<Item = &Member> {
    let relation = table.source.relation.iter();
    relation.flat_map(|relation| &relation.members)
}

/// False for a query, which has no relation.
pub(super) fn relation_is(table: &Table, test: fn(&Relation) -> bool) -> bool {
    table.source.relation.as_ref().is_some_and(test)
}

pub(super) fn tracker_of(table: &Table) -> Option<&Tracker> {
    table.source.tracker.as_ref()
}

/// The tables whose method is `tracker`.
pub(super) fn tracked(tables: &[Table]) -> Vec<(&Table, &Tracker)> {
    tables
        .iter()
        .filter_map(|table| Some((table, tracker_of(table)?)))
        .collect()
}

/// A catalog with nothing in it yet.
pub(super) fn empty(dialect: &'static dyn Dialect, role: String, zone: String) -> Catalog {
    Catalog {
        dialect,
        role,
        zone,
        relations: Vec::new(),
        queries: BTreeMap::new(),
        foreign_keys: Vec::new(),
        types: BTreeMap::new(),
        tracker_usable: false,
        native: Opaque::default(),
    }
}

/// A relation that is its own only member, without columns or privileges so far.
pub(super) fn relation(name: &TableName, member: Member) -> Relation {
    Relation {
        id: member.id,
        schema: name.schema.clone(),
        table: name.table.clone(),
        kind: member.kind,
        members: vec![Member {
            seniority: 1,
            ..member
        }],
        schema_usable: true,
        ..Relation::default()
    }
}

/// Each entry that has a `query`, with its name and that query.
pub(super) fn queries(
    entries: &[TableEntry],
) -> impl Iterator<Item = (&TableEntry, &TableName, &str)> {
    entries.iter().filter_map(|entry| {
        let settings = &entry.settings;
        Some((entry, settings.name.exact()?, settings.query.as_deref()?))
    })
}

/// Each `timezone`, with an entry that has it. A load ignores the zone, so the catalog checks it.
pub(super) fn zones(entries: &[TableEntry]) -> BTreeMap<&str, &TableEntry> {
    entries
        .iter()
        .filter_map(|entry| Some((entry.needs.zone()?, entry)))
        .collect()
}

pub(super) fn unknown_zone(entry: &TableEntry, server: &str, zone: &str, remedy: &str) -> Error {
    let name = &entry.settings.name;
    entry.in_entry(Kind::Config.error(format!(
        "{name}: {server} does not know the timezone {zone:?}; {remedy}"
    )))
}

/// The names of a connector's triggers and functions begin with this. It is a format.
pub(super) fn tracker_prefix(connector: &str) -> String {
    format!("strandline_{:08x}", xxh3_64(connector.as_bytes()) >> 32)
}

/// A trigger function's name, which is a format. `definition` is all that its body depends on.
pub(super) fn tracker_function(connector: &str, definition: &str) -> String {
    let hash = xxh3_64(definition.as_bytes());
    format!("{}_v1_{hash:016x}", tracker_prefix(connector))
}
