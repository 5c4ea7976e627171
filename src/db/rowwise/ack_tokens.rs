//! What names a published row when its flag is set or its message is deleted.
//!
//! Invariant: a row counts as the one that was published only if it reads as it did then. No row
//! has a version here, so its digest stands for one.

use std::collections::{BTreeMap, HashMap};

use super::SqlType;
use super::connection::Connection;
use super::decoder::RowDecoder;
use super::failure::Answered;
use super::syntax::qualified;
use crate::plan::Table;
use crate::source::{Acknowledgement, Read, Rows};

/// The texts of a row's [`Naming`].
pub(crate) type Key = Vec<String>;

/// The columns that name a row: an outbox's id, or else the key.
pub(crate) struct Naming<'a, T> {
    columns: Vec<(usize, &'a str, T)>,
}

/// What is to be acknowledged.
pub(crate) struct Pending<'a, T> {
    pub(crate) table: &'a Table,
    pub(crate) how: &'a Acknowledgement,
    /// For the tracker, these are the ids of its entries.
    pub(crate) ack_tokens: &'a [String],
    pub(crate) naming: Naming<'a, T>,
    /// What the digests were made of.
    columns: String,
}

impl<'a, T: SqlType> Pending<'a, T> {
    pub(super) fn new(
        table: &'a Table,
        how: &'a Acknowledgement,
        ack_tokens: &'a [String],
        max_event_bytes: usize,
    ) -> Self {
        let read = match how {
            Acknowledgement::DeleteMessages => Read::Messages(&Rows::All),
            _ => Read::images(&Rows::All),
        };
        let columns = RowDecoder::<T>::new(table, read, max_event_bytes).columns;
        Self {
            table,
            how,
            ack_tokens,
            naming: Naming::of(table),
            columns,
        }
    }

    /// The key and the digest that a token names.
    fn version(&self, ack_token: &str) -> Option<(Key, u64)> {
        if *self.how != Acknowledgement::DeleteMessages {
            return serde_json::from_str(ack_token).ok();
        }
        let (writer, rest) = ack_token.split_once(' ')?;
        let (_place, id) = rest.split_once(' ')?;
        Some((vec![id.to_owned()], writer.parse().ok()?))
    }

    /// The keys of the tokens whose rows are as published. `locking` ends the query for the rows.
    pub(crate) fn unchanged(
        &self,
        session: &impl Connection<Type = T>,
        ack_tokens: &[String],
        locking: &str,
    ) -> Answered<Vec<Key>> {
        let digests: HashMap<Key, u64> = ack_tokens
            .iter()
            .filter_map(|token| self.version(token))
            .collect();
        let from = qualified::<T>(&self.table.name);
        let rows = self.naming.condition(digests.keys());
        let mut found = BTreeMap::new();
        session.stream(
            &format!("SELECT {} FROM {from} WHERE {rows} {locking}", self.columns),
            &mut |row| {
                if let Some(key) = self.naming.key(row)
                    && let Some(&digest) = digests.get(&key)
                {
                    *found.entry(key).or_insert(true) &= digest == T::digest(row);
                }
                Ok(())
            },
        )?;
        found.retain(|_, is_unchanged| *is_unchanged);
        Ok(found.into_keys().collect())
    }
}

impl<'a, T: SqlType> Naming<'a, T> {
    pub(crate) fn of(table: &'a Table) -> Self {
        let column = |&field: &usize| {
            let column = &table.row.columns[field];
            (field, column.name.as_str(), T::of(&column.data_type))
        };
        Self {
            columns: table.naming_fields().iter().map(column).collect(),
        }
    }

    /// `None` if a part has no text. Such a row was never published.
    fn key(&self, row: &[T::Value]) -> Option<Key> {
        let text = |(field, _, sql_type): &(usize, &str, T)| {
            Some(sql_type.text(row.get(*field)?).ok()?.into_owned())
        };
        self.columns.iter().map(text).collect()
    }

    /// For a flagged row.
    pub(crate) fn ack_token(&self, row: &[T::Value]) -> Option<String> {
        serde_json::to_string(&(self.key(row)?, T::digest(row))).ok()
    }

    pub(crate) fn columns(&self) -> Vec<(&str, &T)> {
        let columns = self.columns.iter();
        columns
            .map(|(_, name, sql_type)| (*name, sql_type))
            .collect()
    }

    /// Leaves out a key that no row can have.
    pub(crate) fn in_sql<'k>(&self, keys: impl IntoIterator<Item = &'k Key>) -> Vec<Vec<String>> {
        let in_sql = |key: &Key| {
            let parts = self.columns.iter().zip(key);
            parts
                .map(|((.., of_type), text)| of_type.sql(text))
                .collect()
        };
        keys.into_iter().filter_map(in_sql).collect()
    }

    pub(crate) fn condition<'k>(&self, keys: impl IntoIterator<Item = &'k Key>) -> String {
        T::is_one_of(&self.columns(), &self.in_sql(keys))
    }
}
