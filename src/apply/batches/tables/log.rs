//! The table of batches, which has a row for each table of each batch. Pure.
//!
//! Users' databases and jobs have these columns, so they are a format.

use crate::apply::batches::batch::{ChangeCounts, OpenBatch};
use crate::apply::batches::columns::{OwnType, PlannedColumn, RowSchema};
use crate::apply::batches::rows::put_optional;
use crate::config::TableName;
use crate::error::Result;
use crate::event::avro::{SchemaId, put_bytes, put_long, put_some_long};
use crate::source::Stamp;
use crate::target::TableMapping;

const COLUMNS: [(&str, OwnType); 14] = [
    ("connector", OwnType::Text),
    ("batch", OwnType::Number),
    ("part", OwnType::Number),
    ("kind", OwnType::Text),
    ("cycle", OwnType::Text),
    ("after_seq", OwnType::Text),
    ("last_seq", OwnType::Text),
    ("source_table", OwnType::Text),
    ("change_table", OwnType::Text),
    ("inserts", OwnType::Number),
    ("updates", OwnType::Number),
    ("deletes", OwnType::Number),
    ("read_at", OwnType::Instant),
    ("written_at", OwnType::Instant),
];
const KEY_COLUMNS: usize = 3;
/// No table's schemas have these.
const IDS: (SchemaId, SchemaId) = (SchemaId::MAX, SchemaId::MAX);

pub(super) fn mapping(table: TableName) -> Result<TableMapping> {
    let schema = RowSchema::new("strandline", &PlannedColumn::own(&COLUMNS, KEY_COLUMNS))?;
    Ok(super::append_only(IDS, table.clone(), table, &schema))
}

/// One table's share of a batch.
pub(super) struct BatchPart<'a> {
    /// Counts the batch's tables from 1.
    pub(super) number: i64,
    pub(super) source: &'a TableName,
    pub(super) change_table: &'a TableName,
    pub(super) counts: ChangeCounts,
}

impl BatchPart<'_> {
    pub(super) fn image(&self, connector: &str, batch: &OpenBatch, now: Stamp) -> Vec<u8> {
        let mut image = Vec::new();
        put_bytes(&mut image, connector.as_bytes());
        put_long(&mut image, batch.number);
        put_long(&mut image, self.number);
        for text in [
            Some(batch.kind.name()),
            batch.cycle.as_deref(),
            Some(&batch.after_seq.to_string()),
            Some(&batch.sequence.to_string()),
            Some(&self.source.to_string()),
            Some(&self.change_table.to_string()),
        ] {
            put_optional(&mut image, text.map(str::as_bytes));
        }
        let ChangeCounts {
            inserts,
            updates,
            deletes,
        } = self.counts;
        for number in [inserts, updates, deletes, batch.read_at, now] {
            put_some_long(&mut image, number);
        }
        image
    }
}
