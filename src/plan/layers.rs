//! Which entries speak of a table, and the one entry that they add up to. Pure.
//!
//! Invariant: `exclude` and `hash` go by names alone. So they also hold for a view, a query, a
//! table under `except` that another entry publishes, and a partition or a child of the table that
//! they were written for.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::TableEntry;
use super::catalog::Attribute;
use crate::config::TableName;

pub(crate) struct Layers<'a> {
    exact: BTreeMap<&'a TableName, &'a TableEntry>,
    patterns: Vec<&'a TableEntry>,
}

impl<'a> Layers<'a> {
    pub(crate) fn new(entries: &'a [TableEntry]) -> Self {
        let mut exact = BTreeMap::new();
        let mut patterns = Vec::new();
        for entry in entries {
            match entry.settings.name.exact() {
                Some(name) => _ = exact.insert(name, entry),
                None => patterns.push(entry),
            }
        }
        Self { exact, patterns }
    }

    /// The sum of a table's entries, if it has any, but for the columns that other entries hide.
    pub(crate) fn entry(
        &self,
        name: &TableName,
        is_table: bool,
        has_column: &dyn Fn(&str) -> bool,
    ) -> Option<TableEntry> {
        let own = self.exact.get(name);
        // No pattern selects a view or a query.
        if !is_table || own.is_some_and(|it| it.settings.query.is_some()) {
            return own.copied().cloned();
        }
        let name = self.known_to_patterns_as(name);
        let mut patterns = self.patterns.iter().filter(|it| it.settings.selects(name));
        let mut entry = TableEntry::clone(own.or_else(|| patterns.next())?);
        for pattern in patterns {
            let pattern = in_names_of(&entry, pattern);
            if entry.settings.add_pattern(&pattern.settings, has_column) {
                entry.needs = pattern.needs.clone();
            }
        }
        Some(entry)
    }

    /// [`Self::entry`] with the hidden columns too. `lineage` is the table and its ancestors.
    pub(super) fn whole_entry(
        &self,
        first: &TableEntry,
        lineage: &[&TableName],
        is_table: bool,
        attributes: &[Attribute],
    ) -> TableEntry {
        let columns: Vec<_> = attributes.iter().map(|it| &it.name).collect();
        let has_column = |name: &str| columns.iter().any(|column| *column == name);
        let entry = self.entry(lineage[0], is_table, &has_column);
        let mut entry = entry.unwrap_or_else(|| first.clone());
        let of_ancestors = lineage[1..].iter().filter_map(|name| self.exact.get(name));
        let names = Vec::from_iter(lineage.iter().map(|name| self.known_to_patterns_as(name)));
        let matches = |it: &&&TableEntry| names.iter().any(|name| it.settings.name.matches(name));
        for other in of_ancestors.chain(self.patterns.iter().filter(matches)) {
            let other = in_names_of(first, other);
            entry
                .settings
                .add_hidden(&first.settings, &other.settings, &columns);
        }
        entry
    }

    fn known_to_patterns_as<'n>(&'n self, name: &'n TableName) -> &'n TableName {
        let own = self.exact.get(name).map(|it| &it.settings.sync.names);
        own.and_then(|it| it.sources_table()).unwrap_or(name)
    }
}

/// A pattern names the source's columns, which the peer's table of `entry` may name otherwise.
fn in_names_of<'p>(entry: &TableEntry, pattern: &'p TableEntry) -> Cow<'p, TableEntry> {
    let names = &entry.settings.sync.names;
    if names.sources_table().is_none() {
        return Cow::Borrowed(pattern);
    }
    let mut pattern = pattern.clone();
    pattern.settings.rename_columns(names);
    if let Some(column) = &mut pattern.needs.column {
        column.name = names.own_column(&column.name).to_owned();
    }
    Cow::Owned(pattern)
}
