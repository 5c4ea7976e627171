//! Rows of the target and rows of a topic, in one form that `verify` can compare.
//!
//! Invariant: a field without a column reads as NULL in the target, and keeps its value in the
//! topic.

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::server::{Executor, VisitDigest};
use super::table::{TargetTable, TargetType};
use crate::error::{Error, Kind, Result};
use crate::target::{Row, RowDigest, TableMapping, WriteError};

pub(crate) const NULL: u64 = 0;

/// A row's identity and the hash of each of its values, from one text for each of the table's
/// columns.
pub(crate) fn hash_row<T: TargetType>(
    table: &TargetTable<T>,
    texts: impl IntoIterator<Item = Option<impl AsRef<str>>>,
) -> (u128, Vec<u64>) {
    let mut identity = Vec::new();
    let mut hashes = Vec::with_capacity(table.columns.len());
    for (column, text) in table.columns.iter().zip(texts) {
        let bytes = text.as_ref().map(|text| text.as_ref().as_bytes());
        if column.identifies {
            identity.extend(bytes.map_or(0, xxh3_128).to_le_bytes());
        }
        hashes.push(bytes.map_or(NULL, xxh3_64));
    }
    (xxh3_128(&identity), hashes)
}

pub(super) fn of_stored<D: Executor>(
    server: &D,
    table: &TargetTable<D::Type>,
    mapping: &TableMapping,
    visit: VisitDigest,
) -> Result<()> {
    let nulls = || vec![NULL; mapping.row.fields.len()];
    let visited =
        server.digest_stored(table, &mut |digest| visit(by_field(table, digest, nulls())));
    visited.map_err(|error| cannot_compare(error, mapping))
}

pub(super) fn of_published<D: Executor>(
    server: &D,
    table: &TargetTable<D::Type>,
    mapping: &TableMapping,
    rows: &[Row],
) -> Result<Vec<RowDigest>> {
    let digests = server
        .digest_published(table, mapping, rows)
        .map_err(|error| cannot_compare(error, mapping))?;
    let complete = |(digest, row)| by_field(table, digest, published_hashes(mapping, row));
    Ok(digests.into_iter().zip(rows).map(complete).collect())
}

pub(super) fn without_table(mapping: &TableMapping, row: &Row) -> RowDigest {
    RowDigest {
        identity: xxh3_128(row.key),
        fields: published_hashes(mapping, row),
        key: mapping.show_key(row.key),
    }
}

fn published_hashes(mapping: &TableMapping, row: &Row) -> Vec<u64> {
    mapping
        .row
        .cells(row.image)
        .map(|cell| cell.hash())
        .collect()
}

/// Puts the hashes of the columns in the places of their fields. `fields` has the hashes of the
/// other fields.
fn by_field<T: TargetType>(
    table: &TargetTable<T>,
    digest: RowDigest,
    mut fields: Vec<u64>,
) -> RowDigest {
    for (column, hash) in table.columns.iter().zip(&digest.fields) {
        fields[column.field] = *hash;
    }
    RowDigest { fields, ..digest }
}

fn cannot_compare(error: WriteError, mapping: &TableMapping) -> Error {
    match error {
        WriteError::Failed(error) => error.about(&mapping.table),
        WriteError::Refused(refusal) => Kind::Fatal.error(format!(
            "{}: a column of the target cannot hold what was published: {}; \
             give it the source's type",
            mapping.table, refusal.cause
        )),
    }
}
