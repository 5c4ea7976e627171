//! How `apply` and `verify --target` choose tables, and find them in the target.

use std::collections::BTreeMap;

use crate::apply::{Choice, Rename, Request};
use crate::config::{ColumnName, TablePattern, ident};
use crate::error::{Kind, Result};

#[derive(clap::Args)]
pub(super) struct ChoiceOptions {
    /// Only this table, by its name in the source; may be repeated, and 'public.*' matches many
    #[arg(long, value_name = "TABLE")]
    pub(super) table: Vec<TablePattern>,
    /// Not this table, even if --table has it; may be repeated, and takes patterns too
    #[arg(long, value_name = "TABLE", requires = "target")]
    except: Vec<TablePattern>,
    /// The target has the source's table FROM, or its table.column, under the name TO; may be
    /// repeated
    #[arg(long, value_name = "FROM=TO", value_parser = rename, requires = "target")]
    rename: Vec<Rename>,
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
    pub(super) fn choice(&self) -> Result<Request> {
        let mut schemas = BTreeMap::new();
        for (from, to) in &self.schema {
            if schemas.entry(from.clone()).or_insert_with(|| to.clone()) != to {
                let cause = format!("--schema names {} twice; give it one place", ident(from));
                return Err(Kind::Config.error(cause));
            }
        }
        let mut tables = self.table.clone();
        tables.sort_by_key(ToString::to_string);
        let choice = Choice {
            tables,
            schemas,
            soft_delete: self.soft_delete.clone().map(|ColumnName(name)| name),
            except: self.except.clone(),
            ..Choice::default()
        };
        Ok(Request {
            choice,
            renames: self.rename.clone(),
        })
    }
}

fn schema_pair(text: &str) -> Result<(String, String), &'static str> {
    split(text, '=', name, name)
        .ok_or("write the source's schema and the target's, as in public=replica")
}

fn rename(text: &str) -> Result<Rename, &'static str> {
    let (from, to) = split(text, '=', dotted_name, dotted_name).ok_or(
        "write the source's name and the target's, as in orders=sales or orders.total=amount",
    )?;
    Ok(Rename { from, to })
}

/// A name folds as in SQL.
fn name(text: &str) -> Option<String> {
    text.parse().ok().map(|ColumnName(name)| name)
}

fn dotted_name(text: &str) -> Option<Vec<String>> {
    if let Some(only) = name(text) {
        return Some(vec![only]);
    }
    let (first, rest) = split(text, '.', name, dotted_name)?;
    Some([vec![first], rest].concat())
}

/// Splits where both sides can be read, since a name in quotes may hold the sign.
fn split<L, R>(
    text: &str,
    sign: char,
    left: fn(&str) -> Option<L>,
    right: fn(&str) -> Option<R>,
) -> Option<(L, R)> {
    let read = |(at, _): (usize, _)| Some((left(&text[..at])?, right(&text[at + 1..])?));
    text.match_indices(sign).find_map(read)
}
