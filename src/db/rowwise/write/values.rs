//! An event's row and a stored row, in one form. Pure.
//!
//! Invariant: two rows have equal hashes just if their values are the same, however each side writes them.

use std::borrow::Cow;

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::TargetType;
use super::table::{Column, Table};
use crate::config::ident;
use crate::target::{Refusal, TableMapping};

pub(crate) const NULL: u64 = 0;

/// One text for each of a [`Table`]'s columns.
#[derive(Clone)]
pub(crate) struct Values {
    pub(crate) texts: Vec<Option<String>>,
    pub(crate) hashes: Vec<u64>,
    /// Equal for rows with the same key.
    pub(crate) identity: u128,
}

impl Values {
    fn new<T: TargetType>(table: &Table<T>, texts: Vec<Option<String>>) -> Self {
        let mut identity = Vec::new();
        let mut hashes = Vec::with_capacity(texts.len());
        for (column, text) in table.columns.iter().zip(&texts) {
            let text = text.as_deref().map(|text| column.sql_type.normalized(text));
            if column.identifies {
                identity.extend(text.as_ref().map_or(0, |text| xxh3_128(text.as_bytes())).to_le_bytes());
            }
            hashes.push(text.filter(|_| !column.is_generated()).map_or(NULL, |text| xxh3_64(text.as_bytes())));
        }
        Self { texts, hashes, identity: xxh3_128(&identity) }
    }

    pub(crate) fn of_event<T: TargetType>(
        table: &Table<T>,
        mapping: &TableMapping,
        image: &[u8],
    ) -> Result<Self, Refusal> {
        let cells: Vec<_> = mapping.row.cells(image).collect();
        let malformed = || Refusal::because("a value is not of its field's type");
        let text = |Column { field, format, sql_type, .. }: &Column<T>| {
            let cell = *cells.get(*field).ok_or_else(malformed)?;
            let published = cell.value.map(|value| format.text(value).ok_or_else(malformed)).transpose()?;
            let held = mapping.original(*field, cell, |original| sql_type.holds(original))?;
            Ok(match held.and(cell.original) {
                Some(original) => Some(sql_type.respell_original(format, original, published)),
                None => published.map(|text| sql_type.respell(format, text)),
            })
        };
        Ok(Self::new(table, table.columns.iter().map(text).collect::<Result<_, Refusal>>()?))
    }

    pub(crate) fn needs_leniency<T: TargetType>(&self, table: &Table<T>) -> bool {
        let mut pairs = table.columns.iter().zip(&self.texts);
        pairs.any(|(column, text)| text.as_ref().is_some_and(|text| column.sql_type.needs_leniency(text)))
    }

    /// `row` begins with the table's columns.
    pub(crate) fn of_stored<T: TargetType>(table: &Table<T>, row: &[T::Value]) -> Self {
        let text = |(column, value): (&Column<T>, &T::Value)| {
            // No event's text is like that of a value that cannot be read.
            let unreadable = |_| format!("\0{:016x}", T::digest(std::slice::from_ref(value)));
            (!T::is_null(value)).then(|| column.sql_type.text(value).map_or_else(unreadable, Cow::into_owned))
        };
        Self::new(table, table.columns.iter().zip(row).map(text).collect())
    }

    /// The SQL for those of its values that pass the test.
    pub(crate) fn sql<T: TargetType>(
        &self,
        table: &Table<T>,
        is_wanted: impl Fn(&Column<T>) -> bool,
    ) -> Result<Vec<String>, Refusal> {
        let in_sql = |(column, text): (&Column<T>, &Option<String>)| {
            let Some(text) = text else { return Ok("NULL".to_owned()) };
            column.sql_type.sql(text).ok_or_else(|| misfit(table, column))
        };
        table.columns.iter().zip(&self.texts).filter(|(column, _)| is_wanted(column)).map(in_sql).collect()
    }

    pub(crate) fn key<T: TargetType>(&self, table: &Table<T>) -> Result<Vec<String>, Refusal> {
        self.sql(table, |column| column.identifies)
    }
}

pub(crate) fn misfit<T: TargetType>(table: &Table<T>, column: &Column<T>) -> Refusal {
    let Column { name, sql_type, .. } = column;
    Refusal::because(format!(
        "column {} of {}, of type {}, does not store the value as it came",
        ident(name),
        table.name,
        sql_type.declared()
    ))
}
