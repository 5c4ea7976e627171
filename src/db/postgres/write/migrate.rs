//! Lets the columns and keys that `apply` has created follow the source's.
//!
//! Invariant: only what carries our comment is altered, and a column that changes its type loses no value that no
//! event replaces. The comment lives and dies with its column, also through a dump.

use std::collections::BTreeSet;

use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};

use super::PostgresTarget;
use super::refusal::Failure;
use super::relation::{Attribute, Relation, UniqueIndex};
use super::table::name_for;
use crate::config::{TableName, ident};
use crate::db::postgres::names::Quoted;
use crate::db::postgres::sql::list;
use crate::error::{Kind, Result};
use crate::event::json::micros;
use crate::event::layout::Field;
use crate::source::Stamp;
use crate::target::{OUR_COLUMN, OUR_TABLE, TableMapping, column_name};

pub(super) fn mark_column(table: &TableName, column: &str, source_type: &str) -> String {
    let comment = literal(&format!("{OUR_COLUMN}{source_type}"));
    format!("COMMENT ON COLUMN {}.{} IS {comment};", table.sql(), identifier(column))
}

/// The statements that give a table its key. A history's old versions may lack a part of a key that has grown.
pub(super) fn add_key(table: &TableName, mapping: &TableMapping, history: bool, is_new: bool) -> String {
    let table = table.sql();
    let key = list(mapping.key.fields.iter().map(|field| identifier(&column_name(field, history))));
    let current = format!("CREATE UNIQUE INDEX ON {table} ({key}) WHERE is_current;");
    match (history, is_new) {
        _ if mapping.is_keyless() => String::new(),
        (false, _) => format!("ALTER TABLE {table} ADD PRIMARY KEY ({key});"),
        (true, true) => format!("ALTER TABLE {table} ADD PRIMARY KEY ({key}, valid_from); {current}"),
        (true, false) => format!("CREATE INDEX ON {table} ({key}, valid_from); {current}"),
    }
}

impl PostgresTarget {
    /// Returns whether a column was altered.
    pub(super) fn follow_types(&self, relation: &Relation, mapping: &TableMapping) -> Result<bool> {
        let mut has_altered = false;
        for field in &mapping.row.fields {
            let Some(column) = relation.attribute(&column_name(field, self.settings.history)) else { continue };
            let Some(fitted) = column.comment.as_deref().and_then(|comment| comment.strip_prefix(OUR_COLUMN)) else {
                continue;
            };
            if fitted != source_type(field) {
                self.retype(&relation.name(), column, &self.type_for(field)?)?;
                self.session.script(&mark_column(&relation.name(), &column.name, source_type(field)))?;
                has_altered = true;
            }
        }
        Ok(has_altered)
    }

    /// Old values that do not fit the new type make it text, which holds both.
    fn retype(&self, table: &TableName, column: &Attribute, wanted: &str) -> Result<()> {
        if column.full_type == wanted {
            return Ok(());
        }
        let name = identifier(&column.name);
        let alter = |to: &str| format!("ALTER TABLE {} ALTER {name} TYPE {to} USING {name}::{to}", table.sql());
        // A replica's rows that the cast changes have events of their own. A history's old versions have none.
        let check = format!(
            "SELECT FROM {} WHERE {} AND {name}::{wanted}::{}::text <> {name}::text LIMIT 1",
            table.sql(),
            self.settings.history,
            column.full_type
        );
        self.session.script("SAVEPOINT retype")?;
        let converted = self.query(&check, &[]).and_then(|changed| match changed.is_empty() {
            true => self.query(&alter(wanted), &[]).map(|_| true),
            false => Ok(false),
        });
        let to = match converted {
            Ok(true) => wanted,
            Err(Failure::Failed(error)) if error.kind.is_transient() => return Err(error),
            Ok(false) | Err(_) => {
                let altered = self.session.script(&format!("ROLLBACK TO retype; {}", alter("text")));
                altered.map_err(|error| error.about(format!("column {} must become {wanted}", ident(&column.name))))?;
                "text"
            }
        };
        self.session.script("RELEASE retype")?;
        tracing::info!("column {} of {table} is now of type {to}", ident(&column.name));
        Ok(())
    }

    /// Before a load, which brings back the rows that the new key cannot tell apart.
    pub(super) fn follow_key(&mut self, mapping: &TableMapping, at: Stamp) -> Result<()> {
        let history = self.settings.history;
        let name = name_for(&mapping.table, history)?;
        let relation = self.table(mapping)?.relation.clone();
        let wanted = mapping.key.fields.iter().filter(|_| !mapping.is_keyless());
        let wanted: BTreeSet<_> = wanted.map(|field| column_name(field, history)).collect();
        let is_key =
            |index: &&UniqueIndex| if history { index.predicate.is_some() } else { index.primary_key.is_some() };
        let index = relation.unique.iter().find(is_key);
        let present: BTreeSet<_> = index.iter().flat_map(|index| index.columns.iter().cloned()).collect();
        if relation.comment.as_deref() != Some(OUR_TABLE) || present == wanted {
            return Ok(());
        }
        if !relation.actions.is_empty() {
            return Err(Kind::Fatal.error(format!(
                "{name}: its key has changed, and foreign keys that act on other tables refer to it; \
                 change its primary key as in the source, and run `strandline apply` again"
            )));
        }
        let table = name.sql();
        let mut script = String::new();
        for constraint in relation.unique.iter().filter_map(|index| index.primary_key.as_ref()) {
            script += &format!("ALTER TABLE {table} DROP CONSTRAINT {};", identifier(constraint));
        }
        script.extend(index.filter(|_| history).map(|index| format!("DROP INDEX {};", index.quoted_name)));
        script.extend(
            present.iter().map(|column| format!("ALTER TABLE {table} ALTER {} DROP NOT NULL;", identifier(column))),
        );
        if !wanted.is_empty() {
            script += &remove_ambiguous(&table, &list(wanted.iter().map(|column| identifier(column))), history, at);
        }
        script += &add_key(&name, mapping, history, false);
        self.session.script(&script).map_err(|error| error.about(format!("{name}: its key has changed")))?;
        self.forget_table(&mapping.table);
        tracing::info!("{name} has a new key");
        Ok(())
    }
}

/// As the events name it. The comment holds that, so that an unchanged column costs no question.
pub(super) fn source_type(field: &Field) -> &str {
    field.sql_type.as_deref().unwrap_or("text")
}

fn remove_ambiguous(table: &str, key: &str, history: bool, at: Stamp) -> String {
    let is_current = if history { "is_current" } else { "true" };
    let repeated = format!("SELECT {key} FROM {table} WHERE {is_current} GROUP BY {key} HAVING count(*) > 1");
    let is_ambiguous = format!("num_nulls({key}) > 0 OR ({key}) IN ({repeated})");
    match history {
        true => format!(
            "UPDATE {table} SET valid_to = '{}Z', is_current = false WHERE is_current AND ({is_ambiguous});",
            micros(at)
        ),
        false => format!("DELETE FROM {table} WHERE {is_ambiguous};"),
    }
}
