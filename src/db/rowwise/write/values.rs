//! An event's row and a stored row, in one form. Pure.
//!
//! Invariant: two rows have equal hashes just if their values are the same, however each side
//! writes them. Generated columns are not compared.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::WrittenType;
use crate::db::write::digest::{NULL, hash_row};
use crate::db::write::proof::{malformed, not_stored};
use crate::db::write::table::{TargetColumn, TargetTable};
use crate::target::{Refusal, RowDigest, TableMapping};

/// One text and one hash for each of a table's columns.
#[derive(Clone)]
pub(crate) struct Values {
    pub(super) texts: Vec<Option<String>>,
    pub(super) hashes: Vec<u64>,
    /// Equal for rows with the same key.
    pub(super) identity: u128,
}

impl Values {
    pub(super) fn new<T: WrittenType>(table: &TargetTable<T>, texts: Vec<Option<String>>) -> Self {
        let pairs = table.columns.iter().zip(&texts);
        let normalized =
            pairs.map(|(column, text)| Some(column.sql_type.normalized(text.as_ref()?)));
        let (identity, mut hashes) = hash_row(table, normalized);
        for (column, hash) in table.columns.iter().zip(&mut hashes) {
            if column.is_generated() {
                *hash = NULL;
            }
        }
        Self {
            texts,
            hashes,
            identity,
        }
    }

    pub(crate) fn of_event<T: WrittenType>(
        table: &TargetTable<T>,
        mapping: &TableMapping,
        image: &[u8],
    ) -> Result<Self, Refusal> {
        let cells: Vec<_> = mapping.row.cells(image).collect();
        let mut texts = Vec::with_capacity(table.columns.len());
        for TargetColumn {
            field,
            format,
            sql_type,
            ..
        } in &table.columns
        {
            let cell = *cells.get(*field).ok_or_else(malformed)?;
            let published = cell
                .value
                .map(|value| format.text(value).ok_or_else(malformed));
            let published = published.transpose()?;
            let held = mapping.original(*field, cell, |original| sql_type.holds(original))?;
            texts.push(match held.and(cell.original) {
                Some(original) => Some(sql_type.respell_original(format, original, published)),
                None => published.map(|text| sql_type.respell(format, text)),
            });
        }
        Ok(Self::new(table, texts))
    }

    /// `row` begins with the table's columns.
    pub(super) fn of_stored<T: WrittenType>(table: &TargetTable<T>, row: &[T::Value]) -> Self {
        let text = |(column, value): (&TargetColumn<T>, &T::Value)| {
            // No event's text is like that of a value that cannot be read.
            let unreadable = |_| format!("\0{:016x}", T::digest(std::slice::from_ref(value)));
            let text = || {
                column
                    .sql_type
                    .text(value)
                    .map_or_else(unreadable, Cow::into_owned)
            };
            if T::is_null(value) {
                None
            } else {
                Some(text())
            }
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
        pairs.any(|(column, text)| {
            text.as_ref()
                .is_some_and(|it| column.sql_type.needs_leniency(it))
        })
    }

    /// The SQL for the values of the wanted columns.
    pub(super) fn sql<T: WrittenType>(
        &self,
        table: &TargetTable<T>,
        is_wanted: impl Fn(&TargetColumn<T>) -> bool,
    ) -> Result<Vec<String>, Refusal> {
        let in_sql = |(column, text): (&TargetColumn<T>, &Option<String>)| match text {
            Some(text) => column
                .sql_type
                .sql(text)
                .ok_or_else(|| not_stored(table, column)),
            None => Ok("NULL".to_owned()),
        };
        let pairs = table.columns.iter().zip(&self.texts);
        pairs
            .filter(|(column, _)| is_wanted(column))
            .map(in_sql)
            .collect()
    }

    pub(super) fn key<T: WrittenType>(
        &self,
        table: &TargetTable<T>,
    ) -> Result<Vec<String>, Refusal> {
        self.sql(table, |column| column.identifies)
    }

    /// The texts, with `None` in the columns that do not identify the row.
    pub(super) fn into_key_texts<T: WrittenType>(
        self,
        table: &TargetTable<T>,
    ) -> Vec<Option<String>> {
        let pairs = table.columns.iter().zip(self.texts);
        pairs
            .map(|(column, text)| if column.identifies { text } else { None })
            .collect()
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
