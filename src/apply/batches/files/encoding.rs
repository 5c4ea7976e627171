//! Change rows as an Avro container file, or as JSON lines. Pure.

use crate::apply::batches::columns::RowSchema;
use crate::event::avro::{put_bytes, put_long};
use crate::event::layout::Field;
use crate::event::wire::JsonType;

const AVRO_MAGIC: &[u8] = b"Obj\x01";

#[derive(Debug, Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum FileFormat {
    /// Avro container files
    #[default]
    Avro,
    /// One JSON object on each line
    Jsonl,
}

impl FileFormat {
    pub(super) fn extension(self) -> &'static str {
        match self {
            Self::Avro => "avro",
            Self::Jsonl => "jsonl",
        }
    }
}

/// How one file is written: its start, and then blocks of rows.
pub(super) enum FileEncoding {
    Avro { sync_marker: [u8; 16] },
    Lines(JsonType),
}

impl FileEncoding {
    pub(super) fn new(format: FileFormat, schema: &RowSchema) -> Self {
        match format {
            FileFormat::Avro => Self::Avro {
                sync_marker: uuid::Uuid::new_v4().into_bytes(),
            },
            FileFormat::Jsonl => Self::Lines(JsonType::of_layout(&schema.layout)),
        }
    }

    pub(super) fn name_of(&self, field: &Field) -> String {
        match self {
            Self::Avro { .. } => field.name.clone(),
            Self::Lines(_) => field.column.clone(),
        }
    }

    pub(super) fn start(&self, schema: &RowSchema) -> Vec<u8> {
        let Self::Avro { sync_marker } = self else {
            return Vec::new();
        };
        let metadata = [["avro.schema", &schema.text], ["avro.codec", "null"]];
        let mut start = AVRO_MAGIC.to_vec();
        put_long(&mut start, metadata.len() as i64);
        for text in metadata.as_flattened() {
            put_bytes(&mut start, text.as_bytes());
        }
        put_long(&mut start, 0);
        start.extend_from_slice(sync_marker);
        start
    }

    /// `None` if the row is malformed.
    #[inline]
    pub(super) fn put_row(&self, block: &mut Vec<u8>, mut row: &[u8]) -> Option<()> {
        let Self::Lines(json) = self else {
            block.extend_from_slice(row);
            return Some(());
        };
        let start = block.len();
        json.put(block, &mut row)?;
        // Strings are escaped, so these can only be white space in a nested document.
        for byte in &mut block[start..] {
            *byte = if matches!(*byte, b'\n' | b'\r') {
                b' '
            } else {
                *byte
            };
        }
        block.push(b'\n');
        Some(())
    }

    /// What stands before a block of so many rows, and what after it.
    pub(super) fn around(&self, block: &[u8], rows: i64) -> (Vec<u8>, &[u8]) {
        let mut before = Vec::new();
        let Self::Avro { sync_marker } = self else {
            return (before, &[]);
        };
        put_long(&mut before, rows);
        put_long(&mut before, block.len() as i64);
        (before, sync_marker)
    }
}
