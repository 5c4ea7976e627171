//! A target's table, matched with the fields of its events. Pure.
//!
//! Invariant: [`column_name`] alone says which column takes a field, for DDL, for writes and for
//! `verify`.

use crate::config::{TableName, ident};
use crate::db::text::TextFormat;
use crate::event::layout::Field;
use crate::target::{Refusal, TableMapping};

pub(crate) const VERSION_COLUMNS: [&str; 3] = ["valid_from", "valid_to", "is_current"];

/// The type of a column in one kind of target. Pure.
pub(crate) trait TargetType: Clone {
    /// What the catalog says about a table beyond its columns.
    type Relation;
    /// Whether names of columns that differ only in letter case are one name.
    const FOLDS_CASE: bool;

    fn quote(name: &str) -> String;
    fn declared(&self) -> &str;
    /// How a column of this type can mark a deleted row.
    fn marking(&self) -> Option<Marking>;
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Marking {
    AsTrue,
    WithTheTime,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Filling {
    Written,
    /// The column takes a value in an insert, and never in an update.
    Identity,
    /// The target computes the column, so it is not written.
    Generated,
}

/// A table as the catalog has it.
pub(crate) struct StoredTable<T: TargetType> {
    /// The server's spelling, which may be in another letter case than ours.
    pub(crate) name: TableName,
    pub(crate) columns: Vec<StoredColumn<T>>,
    pub(crate) relation: T::Relation,
}

pub(crate) struct StoredColumn<T> {
    pub(crate) name: String,
    pub(crate) sql_type: T,
    pub(crate) filling: Filling,
    pub(crate) is_required: bool,
    pub(crate) comment: Option<String>,
}

pub(crate) struct TargetTable<T: TargetType> {
    pub(crate) name: TableName,
    /// The table's rows, for a `FROM` clause.
    pub(crate) sql: String,
    pub(crate) relation: T::Relation,
    /// The columns that have a field, in the order of the fields.
    pub(crate) columns: Vec<TargetColumn<T>>,
    pub(crate) history: bool,
    /// The column that marks a deleted row, as SQL.
    pub(crate) mark: Option<(String, Marking)>,
    pub(crate) is_keyless: bool,
    /// See [`TableMapping::is_read_back`].
    pub(crate) is_read_back: bool,
    /// The table has columns that neither an event nor we fill.
    has_columns_of_its_own: bool,
    /// Why no row can be written exactly, if none can.
    pub(crate) unfit: Option<Refusal>,
}

pub(crate) struct TargetColumn<T> {
    pub(crate) name: String,
    pub(crate) sql_type: T,
    pub(crate) filling: Filling,
    /// The place of the column's field in the row.
    pub(crate) field: usize,
    pub(crate) format: TextFormat,
    pub(crate) is_key: bool,
    /// The column tells rows apart: it is in the key, or there is no key.
    pub(crate) identifies: bool,
    /// See [`TableMapping::restamped`].
    pub(crate) is_restamped: bool,
}

/// The column that takes a field. A history's own columns keep their names.
pub(crate) fn column_name(field: &Field, history: bool) -> String {
    let is_taken = history && VERSION_COLUMNS.contains(&field.column.as_str());
    let prefix = if is_taken { "source_" } else { "" };
    format!("{prefix}{}", field.column)
}

pub(super) fn is_same_column<T: TargetType>(first: &str, second: &str) -> bool {
    first == second || (T::FOLDS_CASE && first.to_lowercase() == second.to_lowercase())
}

impl<T: TargetType> StoredTable<T> {
    pub(super) fn column(&self, name: &str) -> Option<&StoredColumn<T>> {
        let is_alike = |column: &&StoredColumn<T>| is_same_column::<T>(&column.name, name);
        let exact = self.columns.iter().find(|column| column.name == name);
        exact.or_else(|| self.columns.iter().find(is_alike))
    }
}

impl<T: TargetType> TargetTable<T> {
    pub(super) fn new(stored: StoredTable<T>, mapping: &TableMapping, history: bool) -> Self {
        let is_keyless = mapping.is_keyless();
        let mut columns = Vec::new();
        for (place, field) in mapping.row.fields.iter().enumerate() {
            let Some(column) = stored.column(&column_name(field, history)) else {
                continue;
            };
            columns.push(TargetColumn {
                name: column.name.clone(),
                sql_type: column.sql_type.clone(),
                filling: column.filling,
                field: place,
                format: TextFormat::of(field),
                is_key: !field.nullable,
                identifies: !field.nullable || (is_keyless && column.filling != Filling::Generated),
                is_restamped: mapping.restamped.contains(&place),
            });
        }

        let mut mark = None;
        let mut unfit = None;
        if let Some(column) = mapping
            .soft_delete
            .as_ref()
            .and_then(|name| stored.column(name))
        {
            let marking = column.sql_type.marking();
            mark = Some((
                T::quote(&column.name),
                marking.unwrap_or(Marking::WithTheTime),
            ));
            if marking.is_none() {
                unfit = Some(Refusal::because(format!(
                    "--soft-delete needs a boolean or a timestamp, \
                     and column {} of {} is of type {}",
                    ident(&column.name),
                    stored.name,
                    column.sql_type.declared()
                )));
            }
        }

        let ours = usize::from(mark.is_some()) + if history { VERSION_COLUMNS.len() } else { 0 };
        let filled = columns.iter().filter(|column| !column.is_generated());
        let writable = stored
            .columns
            .iter()
            .filter(|column| column.filling != Filling::Generated);
        Self {
            has_columns_of_its_own: writable.count() > filled.count() + ours,
            sql: format!(
                "{}.{}",
                T::quote(&stored.name.schema),
                T::quote(&stored.name.table)
            ),
            name: stored.name,
            relation: stored.relation,
            columns,
            history,
            mark,
            is_keyless,
            is_read_back: mapping.is_read_back,
            unfit,
        }
    }

    pub(crate) fn key(&self) -> impl Iterator<Item = &TargetColumn<T>> {
        self.columns.iter().filter(|column| column.is_key)
    }

    pub(crate) fn identifying(&self) -> impl Iterator<Item = &TargetColumn<T>> {
        self.columns.iter().filter(|column| column.identifies)
    }

    /// Generated columns are left to the target.
    pub(crate) fn written(&self) -> impl Iterator<Item = &TargetColumn<T>> {
        self.columns.iter().filter(|column| !column.is_generated())
    }

    pub(crate) fn column(&self, name: &str) -> Option<&TargetColumn<T>> {
        self.columns
            .iter()
            .find(|column| is_same_column::<T>(&column.name, name))
    }

    /// Whether the table has the columns by which the mapping's rows are told apart.
    pub(super) fn identifies_rows_of(&self, mapping: &TableMapping) -> bool {
        if self.is_keyless {
            return !self.columns.is_empty();
        }
        self.key().count() == mapping.key.fields.len()
    }

    /// Whether a row can be deleted and inserted again without losing anything.
    pub(crate) fn may_reinsert(&self) -> bool {
        !self.has_columns_of_its_own && !self.history
    }

    /// A condition: the row is no earlier version. Every server reads `'1'` as true.
    pub(crate) fn is_latest(&self) -> &'static str {
        if self.history {
            "is_current = '1'"
        } else {
            "1 = 1"
        }
    }

    /// A condition: the table has a row that is no earlier version.
    pub(crate) fn has_rows(&self) -> String {
        format!(
            "EXISTS (SELECT 1 FROM {} WHERE {})",
            self.sql,
            self.is_latest()
        )
    }
}

impl<T: TargetType> TargetColumn<T> {
    pub(crate) fn quoted(&self) -> String {
        T::quote(&self.name)
    }

    pub(crate) fn is_generated(&self) -> bool {
        self.filling == Filling::Generated
    }
}
