//! The record headers of events. Subscribers read them, so their names and values are a format.

/// A name and a value.
pub(crate) type Header<'a> = (&'a str, &'a [u8]);

/// The table's label: in a stream, and on every flat record.
pub(crate) const TABLE: &str = "table";
/// On the delete of a key change and its tombstone, and on its create: the other half's JSON key.
pub(crate) const NEW_KEY: &str = "__debezium.newkey";
pub(crate) const OLD_KEY: &str = "__debezium.oldkey";

/// What an envelope would say, under the names that Debezium's `add.headers` gives it.
pub(super) const OP: &str = "__op";
pub(super) const LSN: &str = "__lsn";
pub(super) const READ_AT: &str = "__source_ts_us";
pub(super) const CYCLE: &str = "__transaction_id";
pub(super) const TOTAL_ORDER: &str = "__transaction_total_order";
pub(super) const TABLE_ORDER: &str = "__transaction_data_collection_order";

/// The ids of the key's and the value's schema, with a comma between, wherever no frame would give
/// both. The header is empty on a tombstone that removes another program's record.
pub(crate) const SCHEMAS: &str = "__strandline.schemas";
/// On a flat record whose key is not enough to find the old row: that row, written as a value.
pub(super) const BEFORE: &str = "__strandline.before";
/// The originals of the new row, and of as much of the old one as the record holds. Only where
/// there are any.
pub(crate) const EXACT: &str = "__strandline.exact";
pub(super) const EXACT_BEFORE: &str = "__strandline.exact.before";

#[inline]
pub(crate) fn find<'a>(headers: &[Header<'a>], wanted: &str) -> Option<&'a [u8]> {
    headers
        .iter()
        .find(|(name, _)| *name == wanted)
        .map(|(_, value)| *value)
}
