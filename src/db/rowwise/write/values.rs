//! An event's row and a stored row, in one form. Pure.
//!
//! Invariant: two rows have equal hashes just if their values are the same, however each side
//! writes them. A loose key must be written alike, and generated columns are not compared.

use std::borrow::Cow;

use super::WrittenType;
use crate::db::write::{
    NULL, RowHasher, TargetColumn, TargetTable, key_as_json, malformed, not_stored,
};
use crate::target::{RowDigest, WriteResult};

/// One text and one hash for each of a table's columns.
#[derive(Clone)]
pub(crate) struct Values {
    pub(crate) texts: Vec<Option<String>>,
    pub(super) hashes: Vec<u64>,
    /// Equal for rows with the same key.
    pub(super) identity: u128,
}

impl Values {
    pub(super) fn new(table: &TargetTable<impl WrittenType>, texts: Vec<Option<String>>) -> Self {
        let row = hash(table, texts.iter().map(|it| it.as_deref().map(Cow::from)));
        Self {
            texts,
            hashes: row.fields,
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
        let texts = stored_texts(table, row).map(|text| text.map(Cow::into_owned));
        Self::new(table, texts.collect())
    }

    /// The columns in which the row differs from one with the `other` hashes.
    pub(super) fn differing<'a, T: WrittenType>(
        &self,
        other: &[u64],
        table: &'a TargetTable<T>,
    ) -> impl Iterator<Item = &'a TargetColumn<T>> {
        let columns = table.columns.iter().enumerate();
        let differing = columns.filter(|(place, _)| self.hashes[*place] != other[*place]);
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
        RowDigest {
            identity: self.identity,
            fields: self.hashes,
            key: key_as_json(table, self.texts.iter().map(Option::as_deref)),
        }
    }
}

/// The identity and the hashes of [`Values::of_stored`], without a copy of its texts.
pub(super) fn hash_stored<T: WrittenType>(table: &TargetTable<T>, row: &[T::Value]) -> RowDigest {
    hash(table, stored_texts(table, row))
}

fn stored_texts<'a, T: WrittenType>(
    table: &'a TargetTable<T>,
    row: &'a [T::Value],
) -> impl Iterator<Item = Option<Cow<'a, str>>> {
    table.columns.iter().zip(row).map(|(column, value)| {
        // No event's text is like that of a value that cannot be read.
        let unreadable = |_| format!("\0{:016x}", T::digest(std::slice::from_ref(value))).into();
        (!T::is_null(value)).then(|| column.sql_type.text(value).unwrap_or_else(unreadable))
    })
}

fn hash<'a, T: WrittenType>(
    table: &TargetTable<T>,
    texts: impl Iterator<Item = Option<Cow<'a, str>>>,
) -> RowDigest {
    let mut row = RowHasher::new(table);
    for (column, text) in table.columns.iter().zip(texts) {
        match text.as_deref() {
            Some(text) if !column.is_loose_key => {
                row.push(column, Some(&column.sql_type.normalized(text)));
            }
            text => row.push(column, text),
        }
    }
    let mut row = row.finish();
    for (column, hash) in table.columns.iter().zip(&mut row.fields) {
        if column.is_generated() {
            *hash = NULL;
        }
    }
    row
}
