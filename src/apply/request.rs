//! The options that choose and rename tables, as they were typed, and what they mean. Pure.
//!
//! Invariant: `--except` and `--rename` take effect only once each name has been found. A misspelt
//! one would copy a table that was to stay out, or write to a table that was not meant.

use std::collections::BTreeMap;
use std::fmt;

use super::choice::{Choice, NewName};
use crate::config::{TableName, TablePattern, ident};
use crate::error::{Error, Kind, Result};

/// The published tables. Those that a rename may mean have their columns.
pub(super) type Catalog = BTreeMap<TableName, Vec<String>>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Request {
    /// Has no renames yet.
    pub(crate) choice: Choice,
    pub(crate) renames: Vec<Rename>,
}

/// The parts of two dotted names. `a.b` may be a schema's table, or a table's column.
#[derive(Debug, Clone)]
pub(crate) struct Rename {
    pub(crate) from: Vec<String>,
    pub(crate) to: Vec<String>,
}

/// What a rename can mean.
#[derive(PartialEq)]
struct Subject {
    table: TableName,
    column: Option<String>,
}

impl Request {
    /// Whether the request can be understood only from what is published.
    pub(super) fn needs_catalog(&self) -> bool {
        !self.renames.is_empty() || !self.choice.except.is_empty()
    }

    pub(super) fn may_rename(&self, table: &TableName) -> bool {
        let mut parts = self.renames.iter().flat_map(|rename| &rename.from);
        parts.any(|part| is_alike(part, &table.table))
    }

    /// A name that the target's `stored` choice has stays valid when the source drops its object.
    pub(super) fn resolve(&self, catalog: &Catalog, stored: &Choice) -> Result<Choice> {
        let only_schema = only_schema(catalog);
        let mut choice = self.choice.clone();
        for pattern in &mut choice.except {
            *pattern = pattern.in_default_schema(only_schema);
            let is_found = catalog.keys().any(|table| pattern.matches(table));
            let may_match_later =
                pattern.exact().is_none() && hint(pattern, catalog.keys()).is_empty();
            if !is_found && !may_match_later && !stored.except.contains(pattern) {
                return Err(Kind::Config.error(unpublished(pattern, catalog.keys(), "--except")));
            }
        }
        choice.except.sort();
        for rename in &self.renames {
            let subject = rename.subject(catalog, stored)?;
            rename.add_to(&mut choice, subject)?;
        }
        Ok(choice)
    }
}

impl Rename {
    fn subject(&self, catalog: &Catalog, stored: &Choice) -> Result<Subject> {
        let mut meant = self.readings(only_schema(catalog));
        meant.retain(|subject| subject.is_in(catalog) || subject.is_renamed_in(stored));
        if meant.len() > 1 && self.to.len() > 1 {
            meant.retain(|subject| subject.column.is_none());
        }
        match (meant.pop(), meant.pop()) {
            (Some(subject), None) => Ok(subject),
            (Some(column), Some(table)) => Err(self.refusal(format!(
                "it may mean the table {table} or the column {column}; \
                 write the column with its schema, or the table's new name with one"
            ))),
            (None, _) => Err(self.refusal(format!(
                "no published table or column is named so{}; correct --rename",
                did_you_mean(self.near_miss(catalog))
            ))),
        }
    }

    /// The table comes before the column.
    fn readings(&self, default_schema: Option<&str>) -> Vec<Subject> {
        let unqualified =
            |table: &str| TableName::new("public", table).in_default_schema(default_schema);
        let subject = |table, column: Option<&String>| Subject {
            table,
            column: column.cloned(),
        };
        match self.from.as_slice() {
            [table] => vec![subject(unqualified(table), None)],
            [first, second] => vec![
                subject(TableName::new(first, second), None),
                subject(unqualified(first), Some(second)),
            ],
            [schema, table, column] => vec![subject(TableName::new(schema, table), Some(column))],
            _ => Vec::new(),
        }
    }

    /// A table or column whose name ends as ours does, but for its letter case.
    fn near_miss(&self, catalog: &Catalog) -> Option<Subject> {
        let ends_alike = |parts: &[&String]| {
            let mut pairs = self.from.iter().rev().zip(parts.iter().rev());
            self.from.len() <= parts.len() && pairs.all(|(ours, theirs)| is_alike(ours, theirs))
        };
        catalog.iter().find_map(|(table, columns)| {
            let is_column = |column: &&String| ends_alike(&[&table.schema, &table.table, column]);
            let column = columns.iter().find(is_column).cloned();
            let is_near = column.is_some() || ends_alike(&[&table.schema, &table.table]);
            is_near.then(|| Subject {
                table: table.clone(),
                column,
            })
        })
    }

    fn add_to(&self, choice: &mut Choice, subject: Subject) -> Result<()> {
        let table = subject.table.clone();
        let is_contradicted = match (&subject.column, self.to.as_slice()) {
            (Some(column), [name]) => {
                let columns = choice.renamed_columns.entry(table).or_default();
                columns
                    .insert(column.clone(), name.clone())
                    .is_some_and(|old| old != *name)
            }
            (None, [schema @ .., name]) if schema.len() <= 1 => {
                let name = NewName {
                    schema: schema.first().cloned(),
                    table: name.clone(),
                };
                let old = choice.renamed_tables.insert(table, name.clone());
                old.is_some_and(|old| old != name)
            }
            (Some(_), _) => {
                return Err(self.refusal("write the column's new name without its table"));
            }
            (None, _) => return Err(self.refusal("write the new name as table or schema.table")),
        };
        if is_contradicted {
            return Err(self.refusal(format!("{subject} is renamed twice; give it one name")));
        }
        Ok(())
    }

    fn refusal(&self, cause: impl fmt::Display) -> Error {
        let dotted = |parts: &[String]| Vec::from_iter(parts.iter().map(|it| ident(it))).join(".");
        let (from, to) = (dotted(&self.from), dotted(&self.to));
        Kind::Config.error(format!("--rename {from}={to}: {cause}"))
    }
}

impl Subject {
    fn is_in(&self, catalog: &Catalog) -> bool {
        let has_column = |columns: &Vec<String>| self.column.iter().all(|it| columns.contains(it));
        catalog.get(&self.table).is_some_and(has_column)
    }

    fn is_renamed_in(&self, choice: &Choice) -> bool {
        match &self.column {
            Some(column) => choice.column(&self.table, column) != column,
            None => choice.renamed_tables.contains_key(&self.table),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.column {
            Some(column) => write!(out, "{}.{}", self.table, ident(column)),
            None => write!(out, "{}", self.table),
        }
    }
}

/// A subscriber does not know the source's default schema, unless all tables are in one.
fn only_schema(catalog: &Catalog) -> Option<&str> {
    let first = &catalog.keys().next()?.schema;
    catalog
        .keys()
        .all(|table| table.schema == *first)
        .then_some(first)
}

pub(super) fn is_alike(first: &str, second: &str) -> bool {
    first.to_lowercase() == second.to_lowercase()
}

fn did_you_mean(name: Option<impl fmt::Display>) -> String {
    name.map(|name| format!(", but {name} is"))
        .unwrap_or_default()
}

/// The message for a pattern of `option` that matches no table.
pub(crate) fn unpublished<'a>(
    pattern: &TablePattern,
    published: impl Iterator<Item = &'a TableName>,
    option: &str,
) -> String {
    let hint = hint(pattern, published);
    format!("{pattern} is not among the published tables{hint}; correct {option}")
}

/// Names a table that the pattern misses only by its letter case, or for want of a schema.
fn hint<'a>(pattern: &TablePattern, mut published: impl Iterator<Item = &'a TableName>) -> String {
    let Ok(folded) = pattern.to_string().to_lowercase().parse::<TablePattern>() else {
        return String::new();
    };
    did_you_mean(published.find(|table| {
        let table = TableName::new(&table.schema.to_lowercase(), &table.table.to_lowercase());
        folded
            .in_default_schema(Some(&table.schema))
            .matches(&table)
    }))
}
