//! A target's table, matched with the fields of its events. Pure.
//!
//! Invariant: [`match_columns`] alone says which column takes a field, for DDL, writes and
//! `verify`.

use super::{OUR_COLUMN, is_bookkeeping, is_same_column, match_columns};
use crate::config::{TableName, ident};
use crate::db::text::TextFormat;
use crate::error::{Kind, Result};
use crate::target::{Refusal, RowDigest, TableMapping};

pub(crate) const VERSION_COLUMNS: [&str; 3] = ["valid_from", "valid_to", "is_current"];
/// The primary key that a table without a key gets, on a server that demands one.
pub(crate) const ROW_NUMBER: &str = "strandline_row";

/// The type of a column in one kind of target. Pure.
pub(crate) trait TargetType: Clone {
    /// What the catalog says about a table beyond its columns.
    type Relation;
    /// Whether names of columns that differ only in letter case are one name.
    const FOLDS_CASE: bool;
    /// The names that the server keeps for columns of its own.
    const SYSTEM_COLUMNS: &'static [&'static str] = &[];

    /// Whether a table or a column can have this name.
    fn allows_name(_name: &str) -> bool {
        true
    }
    fn quote(name: &str) -> String;
    fn declared(&self) -> &str;
    fn is_number(&self) -> bool;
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

impl Filling {
    pub(crate) fn of(is_generated: bool, is_identity: bool) -> Self {
        match (is_generated, is_identity) {
            (true, _) => Self::Generated,
            (false, true) => Self::Identity,
            (false, false) => Self::Written,
        }
    }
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
    pub(crate) mapping: TableMapping,
    /// The columns that neither an event, nor we, nor an expression fills.
    pub(super) unfilled: Vec<StoredColumn<T>>,
    /// Why no row can be written exactly, if none can.
    pub(crate) unfit: Option<Refusal>,
}

pub(crate) struct TargetColumn<T> {
    pub(crate) name: String,
    pub(crate) sql_type: T,
    pub(crate) filling: Filling,
    /// The place of the column's field in the row.
    pub(crate) field: usize,
    /// The column's place among all of the table's.
    pub(super) place: usize,
    pub(crate) format: TextFormat,
    pub(crate) is_key: bool,
    /// The column tells rows apart: it is in the key, or there is no key.
    pub(crate) identifies: bool,
    /// The column is in the key, and may hold values equal that the source tells apart. So a row is
    /// found by the very text of its value.
    pub(crate) is_loose_key: bool,
}

impl<T> StoredColumn<T> {
    /// `apply` has created the column, or has been handed it.
    pub(super) fn is_ours(&self) -> bool {
        self.comment
            .as_ref()
            .is_some_and(|it| it.starts_with(OUR_COLUMN))
    }
}

/// The exact name comes first, since a server may or may not tell letter cases apart.
fn find_column<'a, T: TargetType, C>(
    columns: &'a [C],
    name_of: fn(&C) -> &str,
    name: &str,
) -> Option<&'a C> {
    let is_alike = |column: &&C| is_same_column::<T>(name_of(column), name);
    let exact = columns.iter().find(|column| name_of(column) == name);
    exact.or_else(|| columns.iter().find(is_alike))
}

impl<T: TargetType> StoredTable<T> {
    pub(super) fn column(&self, name: &str) -> Option<&StoredColumn<T>> {
        find_column::<T, _>(&self.columns, |column| &column.name, name)
    }

    /// The column that marks a deleted row, as SQL, if the table has it.
    fn mark(&self, name: &str) -> Result<Option<(String, Marking)>> {
        let Some(column) = self.column(name) else {
            return Ok(None);
        };
        match column.sql_type.marking() {
            Some(marking) => Ok(Some((T::quote(&column.name), marking))),
            None => Err(Kind::Fatal.error(format!(
                "--soft-delete needs a boolean or a timestamp, and column {} of {} is of type {}; \
                 change its type, or name another column",
                ident(&column.name),
                self.name,
                column.sql_type.declared()
            ))),
        }
    }
}

impl<T: TargetType> TargetTable<T> {
    pub(super) fn new(
        stored: StoredTable<T>,
        mapping: &TableMapping,
        history: bool,
    ) -> Result<Self> {
        let is_keyless = mapping.is_keyless();
        let places = match_columns(Some(&stored), mapping, history)?;
        let mut columns = Vec::new();
        for (place, field) in mapping.row.fields.iter().enumerate() {
            let Some(stored_place) = places[place] else {
                continue;
            };
            let column = &stored.columns[stored_place];
            columns.push(TargetColumn {
                name: column.name.clone(),
                sql_type: column.sql_type.clone(),
                filling: column.filling,
                field: place,
                place: stored_place,
                format: TextFormat::of(field),
                is_key: !field.nullable,
                identifies: !field.nullable || (is_keyless && column.filling != Filling::Generated),
                is_loose_key: false,
            });
        }

        let mark = match &mapping.soft_delete {
            Some(name) => stored.mark(name)?,
            None => None,
        };

        let mut unfilled = Vec::new();
        for (place, column) in stored.columns.into_iter().enumerate() {
            let is_filled = column.filling == Filling::Generated
                || places.contains(&Some(place))
                || is_bookkeeping::<T>(&column.name, mapping, history);
            if !is_filled {
                unfilled.push(column);
            }
        }
        let TableName { schema, table } = &stored.name;
        Ok(Self {
            unfilled,
            sql: format!("{}.{}", T::quote(schema), T::quote(table)),
            name: stored.name,
            relation: stored.relation,
            columns,
            history,
            mark,
            is_keyless,
            mapping: mapping.clone(),
            unfit: None,
        })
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
        find_column::<T, _>(&self.columns, |column| &column.name, name)
    }

    /// The columns that have these fields, in their order.
    pub(crate) fn columns_of(&self, fields: &[usize]) -> Result<Vec<&TargetColumn<T>>> {
        let column = |&field: &usize| self.columns.iter().find(|it| it.field == field);
        let columns = Option::from_iter(fields.iter().map(column));
        let altered = || format!("{} changed while it was being written", self.name);
        columns.ok_or_else(|| Kind::Conflict.error(altered()))
    }

    /// Whether the table has the columns by which the mapping's rows are told apart.
    pub(super) fn identifies_rows(&self) -> bool {
        if self.is_keyless {
            return !self.columns.is_empty();
        }
        self.key().count() == self.mapping.key.fields.len()
    }

    /// Whether a row can be deleted and inserted again without losing anything.
    pub(crate) fn may_reinsert(&self) -> bool {
        self.unfilled.is_empty() && !self.history
    }

    /// Whether the table has old rows that no event will write again.
    pub(super) fn keeps_past(&self) -> bool {
        self.history || self.mapping.is_append_only
    }

    /// Says which columns nothing fills, if there are any. Those of a history's past go unsaid.
    pub(super) fn unfilled_note(&self) -> Option<String> {
        let is_news = |column: &&StoredColumn<T>| {
            let is_past = self.keeps_past() && column.is_ours();
            column.filling == Filling::Written && column.name != ROW_NUMBER && !is_past
        };
        let names = self.unfilled.iter().filter(is_news);
        let names = Vec::from_iter(names.map(|column| ident(&column.name)));
        let noun = match names.len() {
            0 => return None,
            1 => "column",
            _ => "columns",
        };
        Some(format!(
            "nothing fills {noun} {} of {}: old values stay there until you clear or drop them",
            names.join(", "),
            self.name
        ))
    }

    /// A condition: the row is no earlier version. Every server reads `'1'` as true.
    pub(crate) fn is_latest(&self) -> &'static str {
        if self.history {
            "is_current = '1'"
        } else {
            "1 = 1"
        }
    }

    /// Moves the hashes of the columns to the places of their fields, among those of the others.
    pub(super) fn by_field(&self, digest: RowDigest, mut fields: Vec<u64>) -> RowDigest {
        for (column, hash) in self.columns.iter().zip(&digest.fields) {
            fields[column.field] = *hash;
        }
        RowDigest { fields, ..digest }
    }

    /// A condition: the table has a row that is no earlier version.
    pub(crate) fn has_rows(&self) -> String {
        let is_latest = self.is_latest();
        format!("EXISTS (SELECT 1 FROM {} WHERE {is_latest})", self.sql)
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
