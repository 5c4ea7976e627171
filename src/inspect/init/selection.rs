//! The entries that `init` writes: the given patterns, and the tables that need more. Pure.
//!
//! Invariant: only a table that needs an entry gets one, so later tables are picked up too.

use super::{SkippedTable, Suggestion};
use crate::config::TablePattern;

#[derive(Default)]
pub(super) struct EntryList<'a> {
    pub(super) patterns: Vec<Pattern<'a>>,
    pub(super) exceptions: Vec<&'a Suggestion>,
}

pub(super) struct Pattern<'a> {
    pub(super) name: &'a TablePattern,
    pub(super) except: Vec<&'a str>,
}

impl<'a> EntryList<'a> {
    pub(super) fn new(
        given: &'a [TablePattern],
        tables: &'a [Suggestion],
        left_out: &'a [SkippedTable],
    ) -> Self {
        let mut selection = Self::default();
        for (index, name) in given.iter().enumerate() {
            if name.exact().is_none() && !given[..index].contains(name) {
                let is_excepted = |it: &&SkippedTable| it.is_refused && matches(name, &it.table);
                let except = left_out.iter().filter(is_excepted);
                let except = except.map(|it| it.table.as_str()).collect();
                selection.patterns.push(Pattern { name, except });
            }
        }
        for table in tables {
            if table.needs_entry() || !selection.has_pattern_for(&table.table) {
                selection.exceptions.push(table);
            }
        }
        selection
    }

    pub(super) fn has_pattern_for(&self, table: &str) -> bool {
        self.patterns.iter().any(|it| matches(it.name, table))
    }

    /// The fewest names that cover all of the tables.
    pub(super) fn names(&self) -> Vec<String> {
        let patterns = self.patterns.iter().map(|it| it.name.to_string());
        let tables = self.exceptions.iter().map(|it| it.table.clone());
        let others = tables.filter(|table| !self.has_pattern_for(table));
        patterns.chain(others).collect()
    }
}

pub(super) fn matches(pattern: &TablePattern, label: &str) -> bool {
    label.parse().is_ok_and(|name| pattern.matches(&name))
}
