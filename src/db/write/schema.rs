//! Finds a target's table, creates it, or brings its columns up to date.
//!
//! Invariant: no column is dropped, and only a column that carries our comment changes its type.
//! The comment lives and dies with its column, also through a dump.

use std::collections::BTreeSet;

use super::{
    StoredColumn, StoredTable, TargetTable, TargetType, VERSION_COLUMNS, column_name,
    is_same_column,
};
use crate::config::{TableName, ident};
use crate::error::{Kind, Result};
use crate::event::layout::{Field, Wire};
use crate::source::Stamp;
use crate::target::TableMapping;

/// The comments on what `apply` has created. Targets hold them, so they are a format. A column's
/// comment goes on with the type that the column was last fitted to.
pub(crate) const OUR_TABLE: &str = "created by strandline apply";
const OUR_COLUMN: &str = "created by strandline apply, for ";

/// A column as it should be.
pub(crate) struct WantedColumn {
    pub(crate) name: String,
    pub(crate) declared: String,
    /// `NOT NULL`, which only a new table can have.
    pub(crate) is_required: bool,
    /// Only a field's column has one.
    pub(crate) comment: Option<String>,
}

/// What a table lacks.
pub(crate) struct Alteration<'a, T> {
    pub(crate) added: Vec<WantedColumn>,
    pub(crate) retyped: Vec<(&'a StoredColumn<T>, WantedColumn)>,
}

/// Such as all of the connector's tables.
pub(crate) type TableNames = BTreeSet<TableName>;

/// A database's catalog, types and DDL. No text of an event's schema may reach SQL as a type.
pub(crate) trait TargetSchema {
    type Type: TargetType;
    const INSTANT: &'static str;
    const BOOLEAN: &'static str;

    /// The database's schema that takes the mapping's table.
    fn place(&self, mapping: &TableMapping, published: &TableNames) -> Result<String>;
    /// Keeps the table's definition as it is until the commit.
    fn hold(&self, _name: &TableName) -> Result<()> {
        Ok(())
    }
    fn describe(&self, name: &TableName) -> Result<Option<StoredTable<Self::Type>>>;
    /// Adds to a matched table what only this database knows, or refuses the table.
    fn complete(&self, _: &mut TargetTable<Self::Type>, _: &TableNames) -> Result<()> {
        Ok(())
    }

    /// The type that a column's comment records. The column is retyped when that changes.
    fn fitted_type(field: &Field, mapping: &TableMapping) -> String;
    /// A type that holds the field's values.
    fn declared_type(&self, field: &Field, mapping: &TableMapping) -> Result<String> {
        Ok(Self::fitted_type(field, mapping))
    }
    /// The column's name and type, as `CREATE TABLE` takes them.
    fn column_sql(&self, column: &WantedColumn) -> String;
    /// `body` has the columns and the primary key.
    fn create(&self, wanted: &WantedTable, body: &str, columns: &[WantedColumn]) -> Result<()>;
    fn alter(&self, wanted: &WantedTable, alteration: &Alteration<Self::Type>) -> Result<()>;
    /// Gives a table that we created its mapping's key, if it can. Says whether it altered it.
    fn follow_key(&self, _: &TargetTable<Self::Type>, _at: Stamp) -> Result<bool> {
        Ok(false)
    }
}

/// The table that a mapping needs.
pub(crate) struct WantedTable<'a> {
    pub(crate) name: TableName,
    pub(crate) mapping: &'a TableMapping,
    pub(crate) history: bool,
}

impl WantedTable<'_> {
    /// Gives the table once it is as wanted. Only its latest mapping may change a column's type.
    pub(super) fn define<S: TargetSchema>(
        &self,
        schema: &S,
        is_latest: bool,
        on_altered: impl FnOnce(&TableName),
    ) -> Result<StoredTable<S::Type>> {
        schema.hold(&self.name)?;
        if let Some(stored) = schema.describe(&self.name)? {
            let mut alteration = self.plan(schema, Some(&stored))?;
            if !is_latest {
                alteration.retyped.clear();
            }
            if alteration.added.is_empty() && alteration.retyped.is_empty() {
                return Ok(stored);
            }
            schema.alter(self, &alteration)?;
            on_altered(&stored.name);
        } else {
            self.create(schema)?;
        }
        let dropped = || Kind::Conflict.error("the table was dropped meanwhile");
        schema.describe(&self.name)?.ok_or_else(dropped)
    }

    /// A table that does not exist lacks every column.
    fn plan<'a, S: TargetSchema>(
        &self,
        schema: &S,
        stored: Option<&'a StoredTable<S::Type>>,
    ) -> Result<Alteration<'a, S::Type>> {
        let mapping = self.mapping;
        let find = |name: &str| stored?.column(name);
        let mut added = Vec::new();
        let mut retyped = Vec::new();
        for field in &mapping.row.fields {
            let name = column_name(field, self.history);
            let comment = format!("{OUR_COLUMN}{}", S::fitted_type(field, mapping));
            let is_outdated = |it: &String| it.starts_with(OUR_COLUMN) && *it != comment;
            let present = find(&name);
            if present.is_some_and(|it| !it.comment.as_ref().is_some_and(is_outdated)) {
                continue;
            }
            let declared = schema.declared_type(field, mapping)?;
            let mut definition = define_column(&name, &declared, !field.nullable);
            definition.comment = Some(comment);
            match present {
                Some(column) => retyped.push((column, definition)),
                None => added.push(definition),
            }
        }
        if let Some(mark) = &mapping.soft_delete {
            let is_mark = |field: &Field| is_same_column::<S::Type>(&field.column, mark);
            if mapping.row.fields.iter().any(is_mark) {
                return Err(Kind::Config.error(format!(
                    "it publishes a column {}; give --soft-delete another name",
                    ident(mark)
                )));
            } else if find(mark).is_none() {
                added.push(define_column(mark, S::INSTANT, false));
            }
        }
        Ok(Alteration { added, retyped })
    }

    fn create<S: TargetSchema>(&self, schema: &S) -> Result<()> {
        let mut columns = self.plan(schema, None)?.added;
        let mut key = key_columns::<S::Type>(self.mapping, self.history);
        if self.history {
            let [valid_from, valid_to, is_current] = VERSION_COLUMNS;
            columns.push(define_column(valid_from, S::INSTANT, true));
            columns.push(define_column(valid_to, S::INSTANT, false));
            columns.push(define_column(is_current, S::BOOLEAN, true));
            key += ", valid_from";
        }
        let mut parts = Vec::new();
        for column in &columns {
            let constraint = if column.is_required { " NOT NULL" } else { "" };
            parts.push(schema.column_sql(column) + constraint);
        }
        if !self.mapping.is_keyless() {
            parts.push(format!("PRIMARY KEY ({key})"));
        }
        schema.create(self, &parts.join(", "), &columns)?;
        tracing::info!("created {}", self.name);
        Ok(())
    }
}

fn define_column(name: &str, declared: &str, is_required: bool) -> WantedColumn {
    WantedColumn {
        name: name.to_owned(),
        declared: declared.to_owned(),
        is_required,
        comment: None,
    }
}

/// The key's columns, as a list in SQL.
pub(crate) fn key_columns<T: TargetType>(mapping: &TableMapping, history: bool) -> String {
    let quoted = |field| T::quote(&column_name(field, history));
    Vec::from_iter(mapping.key.fields.iter().map(quoted)).join(", ")
}

/// The share of `key_bytes` that each text or binary column of the key may have.
pub(crate) fn key_part_bytes(mapping: &TableMapping, key_bytes: usize) -> usize {
    let is_wide = |field: &&Field| !matches!(field.wire, Wire::Int | Wire::Long);
    key_bytes / mapping.key.fields.iter().filter(is_wide).count().max(1)
}
