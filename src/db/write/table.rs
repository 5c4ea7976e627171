//! A target's table, matched with the fields of its events. Pure.
//!
//! Invariant: [`column_name`] alone says which column takes a field, for DDL, writes and `verify`.

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::config::{TableName, ident};
use crate::db::text::TextFormat;
use crate::error::{Kind, Result};
use crate::event::layout::Field;
use crate::target::{Refusal, RowDigest, TableMapping};

pub(crate) const VERSION_COLUMNS: [&str; 3] = ["valid_from", "valid_to", "is_current"];
/// The hash of a NULL.
pub(crate) const NULL: u64 = 0;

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
            });
        }

        let mark = match &mapping.soft_delete {
            Some(name) => stored.mark(name)?,
            None => None,
        };

        let ours = usize::from(mark.is_some()) + if history { VERSION_COLUMNS.len() } else { 0 };
        let filled = columns.iter().filter(|column| !column.is_generated());
        let fillings = stored.columns.iter().map(|column| column.filling);
        let writable = fillings.filter(|filling| *filling != Filling::Generated);
        let TableName { schema, table } = &stored.name;
        Ok(Self {
            has_columns_of_its_own: writable.count() > filled.count() + ours,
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

    /// Whether the table has the columns by which the mapping's rows are told apart.
    pub(super) fn identifies_rows(&self) -> bool {
        if self.is_keyless {
            return !self.columns.is_empty();
        }
        self.key().count() == self.mapping.key.fields.len()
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

    /// A row's identity and the hash of each of its values, from one text for each column.
    pub(crate) fn hash(&self, texts: impl Iterator<Item = Option<impl AsRef<str>>>) -> RowDigest {
        let mut identity = Vec::new();
        let mut fields = Vec::with_capacity(self.columns.len());
        for (column, text) in self.columns.iter().zip(texts) {
            let bytes = text.as_ref().map(|text| text.as_ref().as_bytes());
            if column.identifies {
                identity.extend(bytes.map_or(0, xxh3_128).to_le_bytes());
            }
            fields.push(bytes.map_or(NULL, xxh3_64));
        }
        RowDigest {
            identity: xxh3_128(&identity),
            fields,
            key: String::new(),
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
