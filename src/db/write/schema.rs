//! Finds a target's table, creates it, or brings its columns up to date.
//!
//! Invariant: no column is dropped, and only a column that carries our comment changes its type.
//! The comment lives and dies with its column, also through a dump. No table is remembered beyond a
//! transaction, since a trigger or a type that is changed while we run would escape its proof.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::server::{Matched, TargetServer};
use super::table::{
    StoredColumn, StoredTable, TargetTable, TargetType, VERSION_COLUMNS, column_name,
    is_same_column,
};
use crate::config::{TableName, ident};
use crate::error::{Kind, Result};
use crate::event::avro::SchemaId;
use crate::event::layout::{Field, Wire};
use crate::source::Stamp;
use crate::target::TableMapping;

/// The comments on what `apply` has created. Targets hold them, so they are a format. A column's
/// comment goes on with the type that the column was last fitted to.
pub(crate) const OUR_TABLE: &str = "created by strandline apply";
const OUR_COLUMN: &str = "created by strandline apply, for ";

/// A column as it should be.
pub(crate) struct Definition {
    pub(crate) name: String,
    pub(crate) declared: String,
    /// `NOT NULL`, which only a new table can have.
    pub(crate) is_required: bool,
    /// Only a field's column has one.
    pub(crate) comment: Option<String>,
}

/// What a table lacks.
pub(crate) struct Alteration<'a, T> {
    pub(crate) added: Vec<Definition>,
    pub(crate) retyped: Vec<(&'a StoredColumn<T>, Definition)>,
}

/// A database's catalog, its types and its syntax of DDL. No text of an event's schema may reach
/// SQL as a type.
pub(crate) trait TargetSchema {
    type Type: TargetType;
    const INSTANT: &'static str;
    const BOOLEAN: &'static str;

    /// The database's schema that takes the mapping's table. `published` names all of the
    /// connector's tables.
    fn place(&self, mapping: &TableMapping, published: &BTreeSet<TableName>) -> Result<String>;
    /// Keeps the table's definition as it is until the commit, where a write alone would come too
    /// late for that.
    fn hold(&self, _name: &TableName) -> Result<()> {
        Ok(())
    }
    fn describe(&self, name: &TableName) -> Result<Option<StoredTable<Self::Type>>>;
    /// Adds to a matched table what only this database knows, or refuses the table.
    fn complete(
        &self,
        _: &mut TargetTable<Self::Type>,
        _: &TableMapping,
        _: &BTreeSet<TableName>,
    ) -> Result<()> {
        Ok(())
    }

    /// The type that a column's comment records for this field. The column is retyped when that
    /// changes.
    fn fitted_type(field: &Field, mapping: &TableMapping) -> String;
    /// A type that holds the field's values.
    fn declared_type(&self, field: &Field, mapping: &TableMapping) -> Result<String> {
        Ok(Self::fitted_type(field, mapping))
    }
    /// The column's name and type, as `CREATE TABLE` takes them.
    fn column_sql(&self, column: &Definition) -> String;
    /// `body` has the columns and the primary key.
    fn create(
        &self,
        name: &TableName,
        body: &str,
        columns: &[Definition],
        mapping: &TableMapping,
    ) -> Result<()>;
    fn alter(
        &self,
        name: &TableName,
        alteration: &Alteration<Self::Type>,
        mapping: &TableMapping,
    ) -> Result<()>;
    /// Gives a table that we created the mapping's key, if the database can. Returns whether the
    /// table was altered.
    fn follow_key(
        &self,
        _: &TargetTable<Self::Type>,
        _: &TableMapping,
        _at: Stamp,
    ) -> Result<bool> {
        Ok(false)
    }
}

/// The tables that one transaction has met.
pub(super) struct Tables<D: TargetServer> {
    published: BTreeSet<TableName>,
    history: bool,
    known: HashMap<(SchemaId, SchemaId), Matched<D>>,
}

impl<D: TargetServer> Tables<D> {
    pub(super) fn new(published: BTreeSet<TableName>, history: bool) -> Self {
        Self {
            published,
            history,
            known: HashMap::new(),
        }
    }

    pub(super) fn name(&self, server: &D, mapping: &TableMapping) -> Result<TableName> {
        let suffix = if self.history { "_history" } else { "" };
        Ok(TableName {
            schema: server.schema().place(mapping, &self.published)?,
            table: format!("{}{suffix}", mapping.table.table),
        })
    }

    /// The table as it is. `None` if there is none with the columns that tell the mapping's rows
    /// apart.
    pub(super) fn comparable(
        &mut self,
        server: &D,
        mapping: &TableMapping,
    ) -> Result<Option<Matched<D>>> {
        if !self.known.contains_key(&mapping.ids)
            && let Some(stored) = server.schema().describe(&self.name(server, mapping)?)?
        {
            self.remember(server, stored, mapping)?;
        }
        let table = self.known.get(&mapping.ids).cloned();
        Ok(table.filter(|table| table.identifies_rows_of(mapping)))
    }

    /// The table, ready to be written.
    pub(super) fn provided(&mut self, server: &D, mapping: &TableMapping) -> Result<Matched<D>> {
        if let Some(table) = self.known.get(&mapping.ids) {
            return Ok(table.clone());
        }
        let stored = self.define(server, mapping, true)?;
        self.remember(server, stored, mapping)
    }

    /// The table, ready for a load. Only a load brings back the rows that a new key cannot tell
    /// apart.
    pub(super) fn for_load(
        &mut self,
        server: &D,
        mapping: &TableMapping,
        at: Stamp,
    ) -> Result<Matched<D>> {
        let table = self.provided(server, mapping)?;
        if server.schema().follow_key(&table, mapping, at)? {
            self.known.retain(|_, known| known.name != table.name);
        }
        self.provided(server, mapping)
    }

    /// Runs the DDL that the mapping needs, and gives the table as it then is. Only the table's
    /// latest mapping may change a column's type.
    pub(super) fn define(
        &mut self,
        server: &D,
        mapping: &TableMapping,
        is_latest: bool,
    ) -> Result<StoredTable<D::Type>> {
        let schema = server.schema();
        let name = self.name(server, mapping)?;
        let mut define = || {
            schema.hold(&name)?;
            let stored = schema.describe(&name)?;
            let mut alteration = plan(&schema, stored.as_ref(), mapping, self.history)?;
            if !is_latest {
                alteration.retyped.clear();
            }
            match &stored {
                None => create(&schema, &name, alteration.added, mapping, self.history)?,
                Some(_) if alteration.added.is_empty() && alteration.retyped.is_empty() => {
                    return Ok(stored);
                }
                Some(stored) => {
                    schema.alter(&stored.name, &alteration, mapping)?;
                    self.known.retain(|_, known| known.name != stored.name);
                }
            }
            schema.describe(&name)
        };
        let dropped = || Kind::Conflict.error(format!("{name} was dropped meanwhile"));
        let stored = define().map_err(|error| error.about(&mapping.table))?;
        stored.ok_or_else(dropped)
    }

    fn remember(
        &mut self,
        server: &D,
        stored: StoredTable<D::Type>,
        mapping: &TableMapping,
    ) -> Result<Matched<D>> {
        let schema = server.schema();
        let mut table = TargetTable::new(stored, mapping, self.history);
        schema.complete(&mut table, mapping, &self.published)?;
        let table = Rc::new(table);
        self.known.insert(mapping.ids, table.clone());
        Ok(table)
    }
}

/// A table that does not exist lacks every column.
fn plan<'a, S: TargetSchema>(
    schema: &S,
    stored: Option<&'a StoredTable<S::Type>>,
    mapping: &TableMapping,
    history: bool,
) -> Result<Alteration<'a, S::Type>> {
    let find = |name: &str| stored?.column(name);
    let mut alteration = Alteration {
        added: Vec::new(),
        retyped: Vec::new(),
    };
    for field in &mapping.row.fields {
        let name = column_name(field, history);
        let comment = format!("{OUR_COLUMN}{}", S::fitted_type(field, mapping));
        let present = find(&name);
        let is_outdated = |column: &StoredColumn<S::Type>| {
            column
                .comment
                .as_ref()
                .is_some_and(|it| it.starts_with(OUR_COLUMN) && *it != comment)
        };
        if !present.is_none_or(is_outdated) {
            continue;
        }
        let declared = schema.declared_type(field, mapping)?;
        let definition = Definition {
            name,
            declared,
            is_required: !field.nullable,
            comment: Some(comment),
        };
        match present {
            Some(column) => alteration.retyped.push((column, definition)),
            None => alteration.added.push(definition),
        }
    }
    if let Some(mark) = &mapping.soft_delete {
        let is_mark = |field: &Field| is_same_column::<S::Type>(&field.column, mark);
        if mapping.row.fields.iter().any(is_mark) {
            let mark = ident(mark);
            let cause = format!("it publishes a column {mark}; give --soft-delete another name");
            return Err(Kind::Config.error(cause));
        }
        if find(mark).is_none() {
            alteration.added.push(own_column(mark, S::INSTANT, false));
        }
    }
    Ok(alteration)
}

fn create<S: TargetSchema>(
    schema: &S,
    name: &TableName,
    mut columns: Vec<Definition>,
    mapping: &TableMapping,
    history: bool,
) -> Result<()> {
    let mut key = key_columns::<S::Type>(mapping, history);
    if history {
        let [valid_from, valid_to, is_current] = VERSION_COLUMNS;
        columns.push(own_column(valid_from, S::INSTANT, true));
        columns.push(own_column(valid_to, S::INSTANT, false));
        columns.push(own_column(is_current, S::BOOLEAN, true));
        key += ", valid_from";
    }
    let mut parts = Vec::new();
    for column in &columns {
        let constraint = if column.is_required { " NOT NULL" } else { "" };
        parts.push(schema.column_sql(column) + constraint);
    }
    if !mapping.is_keyless() {
        parts.push(format!("PRIMARY KEY ({key})"));
    }
    schema.create(name, &parts.join(", "), &columns, mapping)?;
    tracing::info!("created {name}");
    Ok(())
}

fn own_column(name: &str, declared: &str, is_required: bool) -> Definition {
    Definition {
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

/// The bytes that each text or binary column of the key may have, where they may have `key_bytes`
/// in all.
pub(crate) fn key_part_bytes(mapping: &TableMapping, key_bytes: usize) -> usize {
    let is_wide = |field: &&Field| !matches!(field.wire, Wire::Int | Wire::Long);
    key_bytes / mapping.key.fields.iter().filter(is_wide).count().max(1)
}
