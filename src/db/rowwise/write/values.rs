//! An event's row and a stored row, in one form. Pure.
//!
//! Invariant: two rows have equal hashes just if their values are the same, however each side
//! writes them. A loose key must be written alike, and generated columns are not compared.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::WrittenType;
use crate::db::write::{NULL, TargetColumn, TargetTable, malformed, not_stored};
use crate::target::{RowDigest, WriteResult};

/// One text and one hash for each of a table's columns.
#[derive(Clone)]
pub(crate) struct Values {
    pub(super) texts: Vec<Option<String>>,
    pub(super) hashes: Vec<u64>,
    /// Equal for rows with the same key.
    pub(super) identity: u128,
}

impl Values {
    pub(super) fn new(table: &TargetTable<impl WrittenType>, texts: Vec<Option<String>>) -> Self {
        let pairs = table.columns.iter().zip(&texts);
        let row = table.hash(pairs.map(|(column, text)| {
            let text = text.as_deref()?;
            Some(if column.is_loose_key {
                Cow::Borrowed(text)
            } else {
                column.sql_type.normalized(text)
            })
        }));
        let mut hashes = row.fields;
        for (column, hash) in table.columns.iter().zip(&mut hashes) {
            if column.is_generated() {
                *hash = NULL;
            }
        }
        Self {
            texts,
            hashes,
            identity: row.identity,
        }
    }

    pub(crate) fn of_event<T: WrittenType>(
        table: &TargetTable<T>,
        row: &[u8],
    ) -> WriteResult<Self> {
        let mapping = &table.mapping;
        let cells: Vec<_> = mapping.row.cells(row).collect();
        let mut texts = Vec::with_capacity(table.columns.len());
        for column in &table.columns {
            let (format, sql_type) = (&column.format, &column.sql_type);
            let cell = *cells.get(column.field).ok_or_else(malformed)?;
            let text = cell.value.map(|it| format.text(it).ok_or_else(malformed));
            let text = text.transpose()?;
            let held = mapping.original(column.field, cell, |it| sql_type.holds(it))?;
            texts.push(match held.and(cell.original) {
                Some(it) => Some(sql_type.respell_original(format, it, text.unwrap_or_default())),
                None => text.map(|text| sql_type.respell(format, text)),
            });
        }
        Ok(Self::new(table, texts))
    }

    /// `row` begins with the table's columns.
    pub(super) fn of_stored<T: WrittenType>(table: &TargetTable<T>, row: &[T::Value]) -> Self {
        let text = |(column, value): (&TargetColumn<T>, &T::Value)| {
            if T::is_null(value) {
                return None;
            }
            Some(match column.sql_type.text(value) {
                Ok(text) => text.into_owned(),
                // No event's text is like that of a value that cannot be read.
                Err(_) => format!("\0{:016x}", T::digest(std::slice::from_ref(value))),
            })
        };
        Self::new(table, table.columns.iter().zip(row).map(text).collect())
    }

    /// The columns in which two rows differ.
    pub(super) fn differing<'a, T: WrittenType>(
        &self,
        other: &Self,
        table: &'a TargetTable<T>,
    ) -> impl Iterator<Item = &'a TargetColumn<T>> {
        let columns = table.columns.iter().enumerate();
        let differing = columns.filter(|(place, _)| self.hashes[*place] != other.hashes[*place]);
        differing.map(|(_, column)| column)
    }

    pub(super) fn needs_leniency<T: WrittenType>(&self, table: &TargetTable<T>) -> bool {
        let mut pairs = table.columns.iter().zip(&self.texts);
        pairs.any(|(it, text)| matches!(text, Some(text) if it.sql_type.needs_leniency(text)))
    }

    /// The SQL for the values of the wanted columns.
    pub(super) fn sql<T: WrittenType>(
        &self,
        table: &TargetTable<T>,
        is_wanted: impl Fn(&TargetColumn<T>) -> bool,
    ) -> WriteResult<Vec<String>> {
        let mut values =
            Vec::with_capacity(table.columns.iter().filter(|it| is_wanted(it)).count());
        let pairs = table.columns.iter().zip(&self.texts);
        for (column, text) in pairs.filter(|(column, _)| is_wanted(column)) {
            let sql = match text {
                Some(text) => column.sql_type.sql(text),
                None => Some("NULL".to_owned()),
            };
            values.push(sql.ok_or_else(|| not_stored(&table.name, column))?);
        }
        Ok(values)
    }

    pub(super) fn into_digest<T: WrittenType>(self, table: &TargetTable<T>) -> RowDigest {
        let mut key = Map::new();
        let pairs = table.columns.iter().zip(self.texts);
        for (column, text) in pairs.filter(|(column, _)| column.identifies) {
            let value = match text.as_ref().and_then(|text| text.parse::<i64>().ok()) {
                Some(number) if column.sql_type.is_number() => number.into(),
                _ => text.into(),
            };
            key.insert(column.name.clone(), value);
        }
        RowDigest {
            identity: self.identity,
            fields: self.hashes,
            key: Value::Object(key).to_string(),
        }
    }
}
