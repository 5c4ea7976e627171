//! What a table's events look like under one pair of schemas.

use super::Refusal;
use crate::config::{TableName, ident};
use crate::event::avro::{self, SchemaId};
use crate::event::json::Decoder;
use crate::event::layout::Layout;
use crate::event::original::{Cell, Original};

#[derive(Clone)]
pub(crate) struct TableMapping {
    /// The ids of the key's schema and of the value's.
    pub(crate) ids: (SchemaId, SchemaId),
    /// The source's table, and the target's table that takes its rows.
    pub(crate) source: TableName,
    pub(crate) table: TableName,
    /// The target's column that marks a deleted row, if rows are not removed.
    pub(crate) soft_delete: Option<String>,
    /// The fields to which the target's triggers may give other values.
    pub(crate) restamped: Vec<usize>,
    /// The target's rows are published in turn, so a value that it stores inexactly would come back
    /// as a change.
    pub(crate) is_read_back: bool,
    /// No event will put an old row right, so its columns stay, and so do its values.
    pub(crate) is_append_only: bool,
    pub(crate) key: Layout,
    pub(crate) row: Layout,
    pub(crate) key_schema: String,
}

impl TableMapping {
    pub(crate) fn is_keyless(&self) -> bool {
        self.row.is_keyless()
    }

    /// Which copy of its row a key names, counting from 1.
    pub(crate) fn copy(&self, key: &[u8]) -> i64 {
        if !self.is_keyless() {
            return 1;
        }
        let number = self.key.values(key).last().flatten();
        number
            .and_then(|mut number| avro::take_long(&mut number))
            .unwrap_or(1)
    }

    /// The text to write in place of a cell's published value, if there is any that the target's
    /// column `holds`. Otherwise the published value must be good enough.
    #[inline]
    pub(crate) fn original<'a>(
        &self,
        field: usize,
        cell: Cell<'a>,
        holds: impl FnOnce(Original) -> bool,
    ) -> Result<Option<&'a str>, Refusal> {
        match cell.original {
            Some(original) if holds(original) => Ok(Some(original.text)),
            Some(_) if self.is_read_back || cell.is_garbled() => {
                let column = ident(&self.row.fields[field].column);
                Err(Refusal::because(format!(
                    "column {column} of {} cannot hold the value exactly",
                    self.table
                )))
            }
            _ => Ok(None),
        }
    }

    pub(crate) fn show_key(&self, key: &[u8]) -> String {
        show_key(&self.key_schema, key)
    }
}

pub(crate) fn show_key(schema: &str, datum: &[u8]) -> String {
    let decoded = Decoder::new(schema).and_then(|decoder| decoder.decode(datum));
    decoded.map_or_else(|| hex::encode(datum), |json| json.to_string())
}
