//! What names a published row when its flag is set or its message is deleted. Pure.
//!
//! Invariant: a row counts as the one that was published only if it reads as it did then. No row has a version here, so
//! its digest stands for one.

use std::collections::{BTreeMap, HashMap};

use super::{SqlType, Visit};
use crate::error::Result;
use crate::plan::Table;
use crate::source::{Acknowledgement, Read, Rows};

/// The texts of a row's [`Naming`].
pub(crate) type Key = Vec<String>;

/// The columns that name a row: an outbox's id, or else the key.
pub(crate) struct Naming<'a, T> {
    columns: Vec<(usize, &'a str, T)>,
}

/// The read that the digests were made of, and the key and digest of each receipt.
pub(crate) fn versions(how: &Acknowledgement, ack_tokens: &[String]) -> (Read<'static>, Vec<(Key, u64)>) {
    if *how != Acknowledgement::DeleteMessages {
        let versions = ack_tokens.iter().filter_map(|ack_token| serde_json::from_str(ack_token).ok());
        return (Read::Images { rows: &Rows::All, expected: None }, versions.collect());
    }
    let version = |ack_token: &String| {
        let [writer, _place, id] = ack_token.splitn(3, ' ').collect::<Vec<_>>().try_into().ok()?;
        Some((vec![id.to_owned()], writer.parse().ok()?))
    };
    (Read::Messages(&Rows::All), ack_tokens.iter().filter_map(version).collect())
}

impl<'a, T: SqlType> Naming<'a, T> {
    pub(crate) fn of(table: &'a Table) -> Self {
        let fields = if table.entry.needs.is_outbox { &[0] } else { table.key_fields() };
        let column = |&field: &usize| {
            (field, table.row.columns[field].name.as_str(), T::of(&table.row.columns[field].data_type))
        };
        Self { columns: fields.iter().map(column).collect() }
    }

    /// `None` if a part has no text. Such a row was never published.
    fn key(&self, row: &[T::Value]) -> Option<Key> {
        let text = |(field, _, sql_type): &(usize, &str, T)| Some(sql_type.text(row.get(*field)?).ok()?.into_owned());
        self.columns.iter().map(text).collect()
    }

    /// For a flagged row.
    pub(crate) fn ack_token(&self, row: &[T::Value]) -> Option<String> {
        serde_json::to_string(&(self.key(row)?, T::digest(row))).ok()
    }

    pub(crate) fn condition<'k>(&self, keys: impl IntoIterator<Item = &'k Key>) -> String {
        let columns: Vec<_> = self.columns.iter().map(|(_, name, sql_type)| (*name, sql_type)).collect();
        let in_sql = |key: &Key| columns.iter().zip(key).map(|((_, sql_type), text)| sql_type.sql(text)).collect();
        T::is_one_of(&columns, &keys.into_iter().filter_map(in_sql).collect::<Vec<_>>())
    }

    /// The keys whose rows are as they were published. `read` visits the rows that meet a condition.
    pub(crate) fn unchanged<'k, E>(
        &self,
        versions: &'k [(Key, u64)],
        read: impl FnOnce(&str, Visit<T>) -> Result<(), E>,
    ) -> Result<Vec<&'k Key>, E> {
        let published: HashMap<&Key, u64> = versions.iter().map(|(key, digest)| (key, *digest)).collect();
        let mut found = BTreeMap::new();
        read(&self.condition(published.keys().copied()), &mut |row| {
            if let Some((&key, &digest)) = self.key(row).and_then(|key| published.get_key_value(&key)) {
                *found.entry(key).or_insert(true) &= digest == T::digest(row);
            }
            Ok(())
        })?;
        Ok(found.into_iter().filter_map(|(key, is_unchanged)| is_unchanged.then_some(key)).collect())
    }
}
