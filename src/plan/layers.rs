//! Which entries speak of a table, and the one entry that they add up to. Pure.
//!
//! Invariant: `exclude` and `hash` go by names alone. So they also hold for a view, a query, a table under `except` that
//! another entry publishes, and a partition or a child of the table that they were written for.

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
        Self {
            exact: entries.iter().filter_map(|entry| Some((entry.settings.name.exact()?, entry))).collect(),
            patterns: entries.iter().filter(|entry| entry.settings.name.exact().is_none()).collect(),
        }
    }

    /// The table's own entry, and then the patterns that select it, in their order. None selects a view or a query.
    fn selecting(&self, name: &TableName, is_table: bool) -> impl Iterator<Item = &'a TableEntry> {
        let own = self.exact.get(name).copied();
        let is_table = is_table && own.is_none_or(|entry| entry.settings.query.is_none());
        let selects = move |entry: &&TableEntry| {
            let is_excepted = entry.settings.except.iter().any(|except| except.matches(name));
            is_table && entry.settings.name.matches(name) && !is_excepted
        };
        own.into_iter().chain(self.patterns.iter().copied().filter(selects))
    }

    /// How a table is read, without the columns that other entries hide. `None` if no entry selects it.
    pub(crate) fn entry(
        &self,
        name: &TableName,
        is_table: bool,
        has_column: &dyn Fn(&str) -> bool,
    ) -> Option<TableEntry> {
        let mut selecting = self.selecting(name, is_table);
        let mut entry = selecting.next()?.clone();
        for pattern in selecting {
            if entry.settings.add_pattern(&pattern.settings, has_column) {
                entry.needs = pattern.needs.clone();
            }
        }
        Some(entry)
    }

    /// The same with those columns, for a table whose `first` entry is known. `lineage` are its name and its ancestors'.
    pub(super) fn whole_entry(
        &self,
        first: &TableEntry,
        lineage: &[&TableName],
        is_table: bool,
        attributes: &[Attribute],
    ) -> TableEntry {
        let columns: Vec<_> = attributes.iter().map(|attribute| &attribute.name).collect();
        let has_column = |name: &str| columns.iter().any(|column| *column == name);
        let mut entry = self.entry(lineage[0], is_table, &has_column).unwrap_or_else(|| first.clone());
        let of_ancestors = lineage[1..].iter().filter_map(|name| self.exact.get(name));
        let matching =
            self.patterns.iter().filter(|entry| lineage.iter().any(|name| entry.settings.name.matches(name)));
        let hiding: Vec<_> = of_ancestors.chain(matching).map(|entry| &entry.settings).collect();
        entry.settings.add_hidden(&first.settings, &hiding, &columns);
        entry
    }
}
