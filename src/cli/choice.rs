//! How `apply` and `verify --target` choose tables, and find them in the target.

use std::collections::BTreeMap;

use crate::apply::Choice;
use crate::config::{ColumnName, TablePattern, ident};
use crate::error::{Kind, Result};

#[derive(clap::Args)]
pub(super) struct ChoiceOptions {
    /// Only this table, by its name in the source; may be repeated, and 'public.*' matches many
    #[arg(long, value_name = "TABLE")]
    pub(super) table: Vec<TablePattern>,
    /// The target has the tables of the source's schema FROM in its schema TO; may be repeated
    #[arg(long, value_name = "FROM=TO", value_parser = schema_pair, requires = "target")]
    schema: Vec<(String, String)>,
    /// Deleted rows stay, and are marked in this column: a boolean, or a timestamp, which is added
    /// if it is missing
    #[arg(long, value_name = "COLUMN", requires = "target")]
    #[arg(conflicts_with = "history")]
    soft_delete: Option<ColumnName>,
}

impl ChoiceOptions {
    pub(super) fn choice(&self) -> Result<Choice> {
        let mut schemas = BTreeMap::new();
        for (from, to) in &self.schema {
            if schemas.entry(from.clone()).or_insert_with(|| to.clone()) != to {
                let cause = format!("--schema names {} twice; give it one place", ident(from));
                return Err(Kind::Config.error(cause));
            }
        }
        let mut tables = self.table.clone();
        tables.sort_by_key(ToString::to_string);
        Ok(Choice {
            tables,
            schemas,
            soft_delete: self.soft_delete.clone().map(|ColumnName(name)| name),
        })
    }
}

/// Both names fold as in SQL, and a name in quotes may hold an `=`.
fn schema_pair(text: &str) -> Result<(String, String), String> {
    let name = |text: &str| text.parse().ok().map(|ColumnName(name)| name);
    let split = |(at, _): (usize, _)| name(&text[..at]).zip(name(&text[at + 1..]));
    let pair = text.match_indices('=').find_map(split);
    pair.ok_or_else(|| {
        "write the source's schema and the target's, as in public=replica".to_owned()
    })
}
