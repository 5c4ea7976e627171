//! Which tables a subscriber takes, and where it writes them. Positions store it: it is a format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::published::current_tables;
use super::request::{is_alike, unpublished};
use crate::checkpoint::Checkpoint;
use crate::config::{TableName, TablePattern, ident};
use crate::error::{Kind, Result};
use crate::event::layout::Layout;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Choice {
    /// An empty list chooses all.
    pub(crate) tables: Vec<TablePattern>,
    /// From the source's schema to the target's.
    pub(crate) schemas: BTreeMap<String, String>,
    /// The column that marks a deleted row, if rows are not removed.
    pub(crate) soft_delete: Option<String>,
    /// Left out, even if `tables` has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) except: Vec<TablePattern>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) renamed_tables: BTreeMap<TableName, NewName>,
    /// By the source's table and column.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) renamed_columns: BTreeMap<TableName, BTreeMap<String, String>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct NewName {
    /// Without one, the table goes where the rest of its schema goes.
    pub(super) schema: Option<String>,
    pub(super) table: String,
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
        if choice.except.is_empty() {
            choice.except = other.except.clone();
        }
        if choice.renamed_tables.is_empty() && choice.renamed_columns.is_empty() {
            choice.renamed_tables = other.renamed_tables.clone();
            choice.renamed_columns = other.renamed_columns.clone();
        }
        choice.soft_delete = choice.soft_delete.or(other.soft_delete.clone());
        choice
    }

    pub(super) fn takes(&self, table: &TableName) -> bool {
        let is_in = |patterns: &[TablePattern]| patterns.iter().any(|it| it.matches(table));
        (self.tables.is_empty() || is_in(&self.tables)) && !is_in(&self.except)
    }

    pub(super) fn destination(&self, table: &TableName) -> TableName {
        let new = self.renamed_tables.get(table);
        let schema = new.and_then(|new| new.schema.as_ref());
        let schema = schema.or(self.schemas.get(&table.schema));
        let name = new.map_or(&table.table, |new| &new.table);
        TableName::new(schema.unwrap_or(&table.schema), name)
    }

    /// The target's name for a column of the source's table.
    pub(super) fn column<'a>(&'a self, table: &TableName, column: &'a str) -> &'a str {
        let renamed = self.renamed_columns.get(table);
        renamed
            .and_then(|it| it.get(column))
            .map_or(column, String::as_str)
    }

    /// The layout with the target's names for its columns.
    pub(super) fn renamed(&self, table: &TableName, published: &Layout) -> Layout {
        let mut layout = published.clone();
        for field in &mut layout.fields {
            field.column = self.column(table, &field.column).to_owned();
        }
        layout
    }

    /// The columns of a table that have another name under `other`.
    pub(super) fn columns_named_otherwise(&self, other: &Self, table: &TableName) -> Vec<String> {
        let renamed = [self, other].map(|choice| choice.renamed_columns.get(table));
        let columns = renamed.into_iter().flatten().flat_map(BTreeMap::keys);
        let differs = |column: &&String| self.column(table, column) != other.column(table, column);
        columns.filter(differs).cloned().collect()
    }

    /// Refuses to write two tables to one. A target may take a new name in any letter case.
    pub(super) fn check_tables_apart(&self, tables: &BTreeSet<TableName>) -> Result<()> {
        let mut by_destination = BTreeMap::<String, Vec<&TableName>>::new();
        for table in tables.iter().filter(|table| self.takes(table)) {
            let destination = self.destination(table);
            let folded = [&destination.schema, &destination.table].map(|it| it.to_lowercase());
            let namesakes = by_destination.entry(folded.join("\0")).or_default();
            let collides = |other: &&&TableName| {
                self.destination(other) == destination
                    || [table, **other]
                        .iter()
                        .any(|it| self.renamed_tables.contains_key(it))
            };
            if let Some(other) = namesakes.iter().find(collides) {
                return Err(Kind::Config.error(format!(
                    "{other} and {table} would both be written to {destination}; \
                     correct --schema or --rename, or leave one out with --except"
                )));
            }
            namesakes.push(table);
        }
        Ok(())
    }

    /// Refuses to write two of a table's published columns to one.
    pub(super) fn check_columns_apart(&self, table: &TableName, columns: &[String]) -> Result<()> {
        let Some(renamed) = self
            .renamed_columns
            .get(table)
            .filter(|_| self.takes(table))
        else {
            return Ok(());
        };
        for (column, name) in renamed.iter().filter(|(it, _)| columns.contains(it)) {
            let collides = |it: &&String| *it != column && is_alike(self.column(table, it), name);
            if let Some(other) = columns.iter().find(collides) {
                let [column, other, name] = [column, other, name].map(|it| ident(it));
                return Err(Kind::Config.error(format!(
                    "the columns {column} and {other} of {table} would both be written to {name}; \
                     correct --rename"
                )));
            }
        }
        Ok(())
    }

    /// A message for each option that names nothing, once anything has been published.
    pub(super) fn unmatched(&self, published: &[TableName]) -> Vec<String> {
        let mut problems = Vec::new();
        if published.is_empty() {
            return problems;
        }
        for pattern in &self.tables {
            if !published.iter().any(|table| pattern.matches(table)) {
                problems.push(unpublished(pattern, published.iter(), "--table"));
            }
        }
        for schema in self.schemas.keys() {
            if published.iter().all(|table| table.schema != *schema) {
                let near = published.iter().find(|it| is_alike(&it.schema, schema));
                let hint = near.map(|it| format!(", but there is a schema {}", ident(&it.schema)));
                let hint = hint.unwrap_or_default();
                let schema = ident(schema);
                problems.push(format!(
                    "no published table is in {schema}{hint}; correct --schema"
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
                    "{label} refers to {header}, which --table or --except leaves out, so the target may lack \
                     the rows that it points at, and a foreign key there would refuse it"
                ));
            }
        }
        warnings
    }
}
