//! A target table, matched with the fields of its events. Pure.

use super::{Marking, TargetType};
use crate::config::{TableName, ident};
use crate::db::rowwise::is_same_name;
use crate::db::text::TextFormat;
use crate::error::{Kind, Result};
use crate::target::{TableMapping, VERSION_COLUMNS, column_name};

/// A condition that every server takes.
pub(crate) const ALWAYS: &str = "1 = 1";

pub(crate) struct Table<T> {
    pub(crate) name: TableName,
    pub(crate) sql: String,
    pub(crate) history: bool,
    /// The column that marks a deleted row, as SQL.
    pub(crate) mark: Option<(String, Marking)>,
    pub(crate) is_keyless: bool,
    /// Those that have a field, in the order of the fields.
    pub(crate) columns: Vec<Column<T>>,
    /// It has columns that no event fills.
    pub(crate) has_columns_of_its_own: bool,
}

/// As the catalog has it.
pub(crate) struct StoredColumn<T> {
    pub(crate) name: String,
    pub(crate) sql_type: T,
    pub(crate) filling: Filling,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Filling {
    Written,
    /// It can be inserted, and never updated.
    Identity,
    /// The target computes it, so it is neither written nor compared.
    Generated,
}

pub(crate) struct Column<T> {
    pub(crate) name: String,
    pub(crate) sql_type: T,
    pub(crate) filling: Filling,
    /// Its place in the row.
    pub(crate) field: usize,
    /// It tells rows apart: it is in the key, or there is no key.
    pub(crate) identifies: bool,
    /// A trigger may set it otherwise.
    pub(crate) is_restamped: bool,
    pub(crate) format: TextFormat,
}

impl<T> Column<T> {
    pub(crate) fn is_generated(&self) -> bool {
        self.filling == Filling::Generated
    }
}

/// Refuses a mark that would overwrite a published value.
pub(crate) fn check_mark(mapping: &TableMapping, name: &TableName) -> Result<()> {
    let is_published = |column: &&String| mapping.row.fields.iter().any(|field| is_same_name(&field.column, column));
    mapping.soft_delete.as_ref().filter(is_published).map_or(Ok(()), |column| {
        let column = ident(column);
        Err(Kind::Config.error(format!("{name}: it publishes a column {column}; give --soft-delete another name")))
    })
}

impl<T: TargetType> Table<T> {
    pub(crate) fn new(
        name: TableName,
        stored: &[StoredColumn<T>],
        mapping: &TableMapping,
        history: bool,
    ) -> Result<Self> {
        let find = |name: &str| {
            let exact = stored.iter().find(|column| column.name == name);
            exact.or_else(|| stored.iter().find(|column| is_same_name(&column.name, name)))
        };
        let is_keyless = mapping.is_keyless();
        let mut columns = Vec::new();
        for (place, field) in mapping.row.fields.iter().enumerate() {
            let Some(column) = find(&column_name(field, history)) else { continue };
            columns.push(Column {
                name: column.name.clone(),
                sql_type: column.sql_type.clone(),
                filling: column.filling,
                field: place,
                is_restamped: mapping.restamped.contains(&place),
                identifies: !field.nullable || (is_keyless && column.filling != Filling::Generated),
                format: TextFormat::of(field),
            });
        }
        let mark = mapping.soft_delete.as_deref().and_then(find).map(|column| match column.sql_type.marking() {
            Some(marking) => Ok((T::identifier(&column.name), marking)),
            None => Err(Kind::Config.error(format!(
                "--soft-delete needs a boolean or a timestamp, and column {} is of type {}",
                ident(&column.name),
                column.sql_type.declared()
            ))),
        });
        let ours = usize::from(mark.is_some()) + if history { VERSION_COLUMNS.len() } else { 0 };
        let filled = columns.iter().filter(|column| !column.is_generated()).count();
        let writable = stored.iter().filter(|column| column.filling != Filling::Generated).count();
        Ok(Self {
            sql: format!("{}.{}", T::identifier(&name.schema), T::identifier(&name.table)),
            name,
            history,
            mark: mark.transpose()?,
            is_keyless,
            columns,
            has_columns_of_its_own: writable > filled + ours,
        })
    }

    /// A condition: the row is no earlier version.
    pub(crate) fn is_latest(&self) -> &'static str {
        if self.history { "is_current = 1" } else { ALWAYS }
    }

    /// A condition: the row is neither an earlier version nor marked as deleted.
    pub(crate) fn is_live(&self) -> String {
        match &self.mark {
            Some((mark, Marking::AsTrue)) => format!("COALESCE({mark}, 0) = 0"),
            Some((mark, Marking::WithTheTime)) => format!("{mark} IS NULL"),
            None => self.is_latest().to_owned(),
        }
    }

    /// Whether a row can be removed and inserted again without losing anything.
    pub(crate) fn may_lift(&self) -> bool {
        !self.has_columns_of_its_own && !self.history
    }

    pub(crate) fn identifying(&self) -> Vec<(&str, &T)> {
        let identifying = self.columns.iter().filter(|column| column.identifies);
        identifying.map(|column| (column.name.as_str(), &column.sql_type)).collect()
    }
}
