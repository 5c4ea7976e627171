//! Published values as text, to tell which of them a server holds equal. Pure.

use std::borrow::Cow;

use xxhash_rust::xxh3::xxh3_64;

use crate::db::text::TextFormat;
use crate::error::{Error, Result};
use crate::source::ColumnOf;

/// `values` are in Avro.
pub(crate) fn texts(column: ColumnOf, values: &[Vec<u8>]) -> Result<Vec<String>> {
    let format = TextFormat::of(&column.table.output.value.layout.fields[column.field]);
    values.iter().map(|value| format.text(value)).collect::<Option<_>>().ok_or_else(Error::changed_file)
}

pub(crate) fn hashes(texts: &[String], normalize: fn(&str) -> Cow<str>) -> Vec<u64> {
    texts.iter().map(|text| xxh3_64(normalize(text).as_bytes())).collect()
}
