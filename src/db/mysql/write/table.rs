//! A target table, matched with the fields of its events. Pure.

use crate::config::{TableName, ident};
use crate::db::mysql::columns;
use crate::db::mysql::quote::{identifier, qualified};
use crate::db::mysql::values::types::{Family, MyType};
use crate::db::text::TextFormat;
use crate::error::{Kind, Result};
use crate::target::{Shape, VERSION_COLUMNS, column_name};

pub(super) struct Table {
    pub(super) name: TableName,
    pub(super) sql: String,
    pub(super) history: bool,
    pub(super) mark: Option<Mark>,
    pub(super) is_keyless: bool,
    /// Those that have a field, in the order of the fields.
    pub(super) columns: Vec<Column>,
    /// It has columns that no event fills.
    pub(super) has_columns_of_its_own: bool,
}

/// The column that marks a deleted row: as true, or with the time.
pub(super) struct Mark {
    pub(super) sql: String,
    pub(super) is_boolean: bool,
}

pub(super) struct Column {
    pub(super) name: String,
    pub(super) my_type: MyType,
    /// Its place in the row.
    pub(super) field: usize,
    /// It tells rows apart: it is in the key, or there is no key.
    pub(super) identifies: bool,
    /// The target computes it, so it is neither written nor compared.
    pub(super) is_generated: bool,
    pub(super) format: TextFormat,
}

pub(super) fn find<'a>(columns: &'a [columns::Column], name: &str) -> Option<&'a columns::Column> {
    columns.iter().find(|column| columns::is_same_name(&column.name, name))
}

impl Table {
    pub(super) fn new(name: TableName, stored: &[columns::Column], shape: &Shape, history: bool) -> Result<Self> {
        let is_keyless = shape.is_keyless();
        let mut columns = Vec::new();
        for (place, field) in shape.row.fields.iter().enumerate() {
            let Some(column) = find(stored, &column_name(field, history)) else { continue };
            let is_generated = column.expression.is_some();
            columns.push(Column {
                name: column.name.clone(),
                my_type: column.my_type.clone(),
                field: place,
                identifies: !field.nullable || (is_keyless && !is_generated),
                is_generated,
                format: TextFormat::of(field),
            });
        }
        let marking = shape.soft_delete.as_ref().and_then(|column| find(stored, column));
        let mark = marking.map(|column| match column.my_type.family {
            Family::Integer { .. } | Family::Bit => Ok(Mark { sql: identifier(&column.name), is_boolean: true }),
            Family::DateTime | Family::Timestamp => Ok(Mark { sql: identifier(&column.name), is_boolean: false }),
            _ => Err(Kind::Config.error(format!(
                "--soft-delete needs a boolean or a timestamp, and column {} is of type {}",
                ident(&column.name),
                column.my_type.declared
            ))),
        });
        let ours = usize::from(mark.is_some()) + if history { VERSION_COLUMNS.len() } else { 0 };
        let written = |is_generated: bool| usize::from(!is_generated);
        let filled: usize = columns.iter().map(|column| written(column.is_generated)).sum();
        let has_columns_of_its_own =
            stored.iter().map(|it| written(it.expression.is_some())).sum::<usize>() > filled + ours;
        Ok(Self {
            sql: qualified(&name),
            name,
            history,
            mark: mark.transpose()?,
            is_keyless,
            columns,
            has_columns_of_its_own,
        })
    }

    /// A condition: the row is no earlier version.
    pub(super) fn is_latest(&self) -> &'static str {
        if self.history { "is_current" } else { "true" }
    }

    /// A condition: the row is neither an earlier version nor marked as deleted.
    pub(super) fn is_live(&self) -> String {
        match &self.mark {
            Some(Mark { sql, is_boolean: true }) => format!("{sql} IS NOT TRUE"),
            Some(Mark { sql, .. }) => format!("{sql} IS NULL"),
            None => self.is_latest().to_owned(),
        }
    }

    pub(super) fn identifying(&self) -> Vec<(&str, &MyType)> {
        self.columns
            .iter()
            .filter(|column| column.identifies)
            .map(|column| (column.name.as_str(), &column.my_type))
            .collect()
    }
}
