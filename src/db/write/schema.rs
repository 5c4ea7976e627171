//! Finds a target's table, creates it, or brings its columns up to date.
//!
//! Invariant: only a column that carries our comment is dropped or changes its type, and two-way
//! sync runs no DDL. The comment lives and dies with its column, also through a dump.

use std::collections::BTreeSet;

use super::{
    StoredColumn, StoredTable, TargetTable, TargetType, VERSION_COLUMNS, check_no_rival,
    column_name, is_same_column, match_columns, match_table,
};
use crate::config::{TableName, ident};
use crate::error::{Kind, Result};
use crate::event::layout::{Field, Wire};
use crate::source::Stamp;
use crate::target::TableMapping;

/// The comments on what `apply` has created. Targets hold them, so they are a format. A column's
/// comment goes on with the type that the column was last fitted to.
pub(crate) const OUR_TABLE: &str = "created by strandline apply";
pub(super) const OUR_COLUMN: &str = "created by strandline apply, for ";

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
    /// Whether it implements [`Self::drop_columns`].
    const DROPS_COLUMNS: bool = false;

    /// The database's schema that takes the mapping's table.
    fn place(&self, mapping: &TableMapping, published: &TableNames) -> Result<String>;
    /// Keeps the table's definition as it is until the commit.
    fn hold(&self, _name: &TableName) -> Result<()> {
        Ok(())
    }
    fn describe(&self, name: &TableName) -> Result<Option<StoredTable<Self::Type>>>;
    /// The tables whose names differ from this one by letter case, but for those that we created.
    fn namesakes(&self, _name: &TableName) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }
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
    fn drop_columns(&self, _table: &TableName, _columns: &[&str]) -> Result<()> {
        Ok(())
    }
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
    /// Whether the table has old rows that no event will write again.
    pub(crate) fn keeps_past(&self) -> bool {
        self.history || self.mapping.is_append_only
    }

    /// Gives the table that takes the rows, if there is one, and takes its name.
    pub(super) fn find<S: TargetSchema>(
        &mut self,
        schema: &S,
        published: &TableNames,
    ) -> Result<Option<StoredTable<S::Type>>> {
        let mut stored = schema.describe(&self.name)?;
        if stored.is_none() && !self.mapping.is_read_back {
            let candidates = schema.namesakes(&self.name)?;
            if let Some(name) = match_table::<S::Type>(self, candidates, published)? {
                stored = schema.describe(&name)?;
            }
        }
        if let Some(StoredTable { name, .. }) = &stored {
            check_no_rival(self, name, published)?;
            self.name = name.clone();
        }
        Ok(stored)
    }

    /// [`Self::find`], and the table's definition stays as it is until the commit.
    fn find_and_hold<S: TargetSchema>(
        &mut self,
        schema: &S,
        published: &TableNames,
    ) -> Result<Option<StoredTable<S::Type>>> {
        let held = self.name.clone();
        schema.hold(&held)?;
        let stored = self.find(schema, published)?;
        if self.name == held {
            return Ok(stored);
        }
        schema.hold(&self.name)?;
        schema.describe(&self.name)
    }

    /// Gives the table once it is as wanted. Only its latest mapping may change a column's type.
    pub(super) fn define<S: TargetSchema>(
        mut self,
        schema: &S,
        published: &TableNames,
        is_latest: bool,
        on_altered: impl FnOnce(&TableName),
    ) -> Result<StoredTable<S::Type>> {
        let stored = self.find_and_hold(schema, published)?;
        if self.mapping.is_read_back {
            return self.require(stored);
        }
        if let Some(stored) = stored {
            let mut alteration = self.plan(schema, Some(&stored))?;
            if !is_latest {
                alteration.retyped.clear();
            }
            if alteration.added.is_empty() && alteration.retyped.is_empty() {
                return Ok(stored);
            }
            schema.alter(&self, &alteration)?;
            self.log_new_names::<S::Type>(&alteration.added);
            on_altered(&stored.name);
        } else {
            self.create(schema)?;
        }
        let dropped = || Kind::Conflict.error("the table was dropped meanwhile");
        schema.describe(&self.name)?.ok_or_else(dropped)
    }

    /// The table as it is, unless a migration has overtaken the mapping.
    fn require<T: TargetType>(&self, stored: Option<StoredTable<T>>) -> Result<StoredTable<T>> {
        let gone =
            |what: &str| Kind::Conflict.error(format!("{what} was dropped or renamed meanwhile"));
        let stored = stored.ok_or_else(|| gone("the table"))?;
        let places = match_columns(Some(&stored), self.mapping, self.history)?;
        match places.iter().position(Option::is_none) {
            Some(place) => {
                let name = ident(&self.mapping.row.fields[place].column);
                Err(gone(&format!("column {name}")))
            }
            None => Ok(stored),
        }
    }

    /// Names the new columns that could not have the names of their fields.
    fn log_new_names<T: TargetType>(&self, added: &[WantedColumn]) {
        for field in &self.mapping.row.fields {
            let name = column_name::<T>(field, self.history);
            if name != field.column && added.iter().any(|column| column.name == name) {
                let [old, new] = [&field.column, &name].map(|name| ident(name));
                tracing::warn!(
                    "{} cannot have a column {old}, so it is named {new}",
                    self.name
                );
            }
        }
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
        let places = match_columns(stored, mapping, self.history)?;
        for (field, place) in mapping.row.fields.iter().zip(places) {
            let present = stored.zip(place).map(|(table, it)| &table.columns[it]);
            let comment = format!("{OUR_COLUMN}{}", S::fitted_type(field, mapping));
            let is_outdated = |it: &String| it.starts_with(OUR_COLUMN) && *it != comment;
            if present.is_some_and(|it| !it.comment.as_ref().is_some_and(is_outdated)) {
                continue;
            }
            let new_name = || column_name::<S::Type>(field, self.history);
            let name = present.map_or_else(new_name, |column| column.name.clone());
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
        self.log_new_names::<S::Type>(&columns);
        Ok(())
    }
}

/// Takes out of the table's unfilled columns those that are ours to drop, and names them.
/// `is_shared` says whether another connector writes the database, and so may fill them.
pub(super) fn take_surplus<S: TargetSchema>(
    _: &S,
    table: &mut TargetTable<S::Type>,
    is_shared: impl FnOnce() -> Result<bool>,
) -> Result<Vec<String>> {
    // A history keeps its past. A required column is of an old key that could not be changed.
    let may_drop = S::DROPS_COLUMNS && !table.keeps_past();
    let goes = |it: &StoredColumn<S::Type>| may_drop && it.is_ours() && !it.is_required;
    if !table.unfilled.iter().any(goes) || is_shared()? {
        return Ok(Vec::new());
    }
    let surplus = table.unfilled.extract_if(.., |column| goes(column));
    Ok(surplus.map(|column| column.name).collect())
}

pub(super) fn drop_surplus(
    schema: &impl TargetSchema,
    table: &TableName,
    surplus: &[String],
) -> Result<()> {
    if surplus.is_empty() {
        return Ok(());
    }
    let names = Vec::from_iter(surplus.iter().map(String::as_str));
    let shown = Vec::from_iter(names.iter().map(|name| ident(name))).join(", ");
    schema.drop_columns(table, &names).map_err(|error| {
        error.about(format!(
            "{table} must lose {shown}, which the source no longer publishes \
             (to keep a column, remove its comment)"
        ))
    })?;
    tracing::info!("dropped {shown} of {table}, which the source no longer publishes");
    Ok(())
}

fn define_column(name: &str, declared: &str, is_required: bool) -> WantedColumn {
    WantedColumn {
        name: name.to_owned(),
        declared: declared.to_owned(),
        is_required,
        comment: None,
    }
}

/// The key's columns in a new table, as a list in SQL.
pub(crate) fn key_columns<T: TargetType>(mapping: &TableMapping, history: bool) -> String {
    let quoted = |field| T::quote(&column_name::<T>(field, history));
    Vec::from_iter(mapping.key.fields.iter().map(quoted)).join(", ")
}

/// The share of `key_bytes` that each text or binary column of the key may have.
pub(crate) fn key_part_bytes(mapping: &TableMapping, key_bytes: usize) -> usize {
    let is_wide = |field: &&Field| !matches!(field.wire, Wire::Int | Wire::Long);
    key_bytes / mapping.key.fields.iter().filter(is_wide).count().max(1)
}
