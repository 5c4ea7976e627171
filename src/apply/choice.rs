//! Which tables a subscriber takes, and where it writes them. Positions store it: it is a format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::published::current_tables;
use crate::checkpoint::Checkpoint;
use crate::config::{TableName, TablePattern, ident};
use crate::error::{Kind, Result};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Choice {
    /// An empty list chooses all.
    pub(crate) tables: Vec<TablePattern>,
    /// From the source's schema to the target's.
    pub(crate) schemas: BTreeMap<String, String>,
    /// The column that marks a deleted row, if rows are not removed.
    pub(crate) soft_delete: Option<String>,
}

impl Choice {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// This choice, with each option that it lacks taken from `other`.
    pub(super) fn or(&self, other: &Self) -> Self {
        let mut choice = self.clone();
        if choice.tables.is_empty() {
            choice.tables = other.tables.clone();
        }
        if choice.schemas.is_empty() {
            choice.schemas = other.schemas.clone();
        }
        choice.soft_delete = choice.soft_delete.or(other.soft_delete.clone());
        choice
    }

    pub(super) fn takes(&self, table: &TableName) -> bool {
        self.tables.is_empty() || self.tables.iter().any(|pattern| pattern.matches(table))
    }

    pub(super) fn destination(&self, table: &TableName) -> TableName {
        let schema = self.schemas.get(&table.schema).unwrap_or(&table.schema);
        TableName {
            schema: schema.clone(),
            ..table.clone()
        }
    }

    /// Refuses to write two tables to one.
    pub(super) fn check_alone(&self, table: &TableName, checkpoint: &Checkpoint) -> Result<()> {
        let destination = self.destination(table);
        let schemas = self.schemas.keys().chain(self.schemas.values());
        let mut others = schemas.map(|schema| TableName {
            schema: schema.clone(),
            ..table.clone()
        });
        let is_published =
            |other: &TableName| current_tables(checkpoint).contains_key(other.to_string().as_str());
        let collides = |other: &TableName| {
            other != table
                && self.destination(other) == destination
                && self.takes(other)
                && is_published(other)
        };
        match others.find(collides) {
            Some(other) if self.takes(table) => Err(Kind::Config.error(format!(
                "{table} and {other} would both be written to {destination}; \
                 correct --schema, or leave one out with --table"
            ))),
            _ => Ok(()),
        }
    }

    /// A message for each option that names nothing, once anything has been published.
    pub(super) fn unmatched(&self, published: &[TableName]) -> Vec<String> {
        let mut problems = Vec::new();
        if published.is_empty() {
            return problems;
        }
        for pattern in &self.tables {
            if !published.iter().any(|table| pattern.matches(table)) {
                problems.push(format!(
                    "{pattern} is not among the published tables; correct --table"
                ));
            }
        }
        for schema in self.schemas.keys() {
            if published.iter().all(|table| table.schema != *schema) {
                let schema = ident(schema);
                problems.push(format!(
                    "no published table is in {schema}; correct --schema"
                ));
            }
        }
        problems
    }

    /// A warning for each chosen table whose header is not chosen.
    pub(super) fn missing_headers(&self, checkpoint: &Checkpoint) -> BTreeSet<String> {
        let takes = |label: &str| label.parse().is_ok_and(|table| self.takes(&table));
        let mut warnings = BTreeSet::new();
        for (label, (_, state)) in current_tables(checkpoint) {
            let left_out = |header: &&String| takes(label) && !takes(header);
            for header in state.headers.iter().filter(left_out) {
                warnings.insert(format!(
                    "{label} refers to {header}, which --table leaves out, so the target may lack \
                     the rows that it points at, and a foreign key there would refuse it"
                ));
            }
        }
        warnings
    }
}
