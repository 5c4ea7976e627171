//! All that planning finds wrong.
//!
//! Invariant: a problem that is a table's fault names that table in [`Error::tables`], so the table
//! can be held. No table is blamed for the faults of one that it refers to.

use std::collections::{BTreeMap, BTreeSet};

use super::draft::Draft;
use super::{Table, TableEntry};
use crate::config::TableName;
use crate::error::{Error, Result};

#[derive(Debug, Default)]
pub(crate) struct Problems {
    pub(crate) errors: Vec<Error>,
    /// The first problem of each table that has one, without the table's name.
    pub(crate) by_table: BTreeMap<TableName, String>,
    /// The tables for which the role lacks a privilege.
    denied: BTreeSet<TableName>,
    /// A read would take too many locks.
    pub(super) lacks_locks: bool,
}

impl Problems {
    pub(super) fn add(&mut self, entry: &TableEntry, table: &TableName, cause: Error) {
        let first = self.by_table.entry(table.clone());
        first.or_insert_with(|| cause.message.clone());
        self.errors.push(entry.in_table(table, cause));
    }

    pub(super) fn add_all(&mut self, draft: &Draft, causes: Vec<Error>) {
        for cause in causes {
            self.add(draft.entry, draft.name, cause);
        }
    }

    pub(super) fn add_denials(&mut self, draft: &Draft, denials: Vec<Error>) {
        if !denials.is_empty() {
            self.denied.insert(draft.name.clone());
        }
        self.add_all(draft, denials);
    }

    /// Whether a planned table can be read in spite of the problems.
    pub(crate) fn allow_reading(&self, table: &Table) -> bool {
        !self.lacks_locks && !self.denied.contains(&table.name)
    }

    /// Fails with all problems as one error, which is transient only if each of them is.
    pub(super) fn check(&self) -> Result<()> {
        let kinds = self.errors.iter().map(|error| error.kind);
        let Some(worst) = kinds.min_by_key(|kind| kind.is_transient()) else {
            return Ok(());
        };
        let messages: Vec<_> = self.errors.iter().map(Error::to_string).collect();
        Err(worst.error(messages.join("\n")))
    }
}
