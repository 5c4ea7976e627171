//! A row's identity and the hash of each of its values, from one text for each column. Pure.

use serde_json::{Map, Value};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::{TargetColumn, TargetTable, TargetType};
use crate::target::RowDigest;

/// The hash of a NULL.
pub(crate) const NULL: u64 = 0;

pub(crate) struct RowHasher(RowDigest);

impl RowHasher {
    pub(crate) fn new(table: &TargetTable<impl TargetType>) -> Self {
        Self(RowDigest {
            identity: 0,
            fields: Vec::with_capacity(table.columns.len()),
            key: String::new(),
        })
    }

    /// Call for each column, in their order.
    #[inline]
    pub(crate) fn push<T>(&mut self, column: &TargetColumn<T>, text: Option<&str>) {
        let RowDigest {
            identity, fields, ..
        } = &mut self.0;
        let bytes = text.map(str::as_bytes);
        if column.identifies {
            let part = bytes.map_or(0, xxh3_128);
            *identity = xxh3_128([*identity, part].map(u128::to_le_bytes).as_flattened());
        }
        fields.push(bytes.map_or(NULL, xxh3_64));
    }

    pub(crate) fn finish(self) -> RowDigest {
        self.0
    }
}

/// [`RowDigest::key`], from a text for each column.
pub(crate) fn key_as_json<'a>(
    table: &TargetTable<impl TargetType>,
    texts: impl Iterator<Item = Option<&'a str>>,
) -> String {
    let mut key = Map::new();
    for (column, text) in table.columns.iter().zip(texts).filter(|it| it.0.identifies) {
        let value = match text.and_then(|text| text.parse::<i64>().ok()) {
            Some(number) if column.sql_type.is_number() => number.into(),
            _ => text.into(),
        };
        key.insert(column.name.clone(), value);
    }
    Value::Object(key).to_string()
}
