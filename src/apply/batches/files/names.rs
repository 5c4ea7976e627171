//! The names of batches and of their files. Pure. Readers rely on them, so they are a format.
//!
//! Invariant: a file's name depends on its table alone, is safe on any file system, and differs
//! from every other table's in more than letter case.

use xxhash_rust::xxh3::xxh3_64;

use crate::config::TableName;
use crate::event::names::underscored;

const BATCH_DIGITS: usize = 12;
/// Two such parts, a hash and a suffix stay well below the usual 255 bytes.
const PART_BYTES: usize = 80;

pub(super) fn batch_name(number: i64) -> String {
    format!("{number:0BATCH_DIGITS$}")
}

pub(super) fn batch_number(name: &str) -> Option<i64> {
    let number = name.parse().ok()?;
    (number > 0 && batch_name(number) == name).then_some(number)
}

/// `ordinal` counts the table's files in a batch, from 1.
pub(super) fn file_name(table: &TableName, ordinal: usize, extension: &str) -> String {
    let parts = [&table.schema, &table.table];
    let plain = parts.map(|part| {
        let mut plain = underscored(part).to_ascii_lowercase();
        plain.truncate(PART_BYTES);
        plain
    });
    let mut name = plain.join(".");
    if parts != plain.each_ref() {
        let whole = [table.schema.as_str(), &table.table].join("\0");
        name += &format!("-{:016x}", xxh3_64(whole.as_bytes()));
    }
    if ordinal > 1 {
        name += &format!(".{ordinal}");
    }
    format!("{name}.{extension}")
}
