//! One row of binary `COPY`, as the core takes it. A row that fits the buffers allocates nothing.

use xxhash_rust::xxh3::xxh3_64;

use super::codec::{Codec, take_value};
use super::types::Mapping;
use crate::db::text::TextFormat;
use crate::event::original::Original;
use crate::event::row::{Fault, RowBuilder};
use crate::event::unfit::Unfit;
use crate::plan::Table;
use crate::source::{BadRow, Read, Row};

/// A boolean behind its length.
const BOOLEAN_BYTES: usize = 5;
/// A transaction id and a `ctid`, behind their length.
const VERSION_BYTES: usize = 14;

/// Stands in a row for an unpublishable value: a length that `COPY` never writes, then a digest.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Withheld {
    TooLarge = -2,
    NotUtf8 = -3,
}

impl Withheld {
    pub(crate) fn put(self, row: &mut Vec<u8>, digest: &[u8; 8]) {
        row.extend_from_slice(&(self as i32).to_be_bytes());
        row.extend_from_slice(digest);
    }

    /// The cause, if `value` starts with a refusal.
    #[inline]
    fn cause(value: &[u8]) -> Option<Unfit> {
        match i32::from_be_bytes(*value.first_chunk()?) {
            length if length == Self::TooLarge as i32 => Some(Unfit::TooLarge),
            length if length == Self::NotUtf8 as i32 => Some(Unfit::NotUtf8),
            _ => None,
        }
    }
}

/// A field that the server sends.
struct SentField {
    field: usize,
    codec: Codec,
    /// How its published values are spelt, if some may need an original.
    format: Option<TextFormat>,
}

pub(crate) struct RowDecoder<'a> {
    builder: RowBuilder<'a>,
    /// In the order sent.
    sent: Vec<SentField>,
    /// The size of what the query selects after the fields.
    extra_bytes: usize,
}

impl<'a> RowDecoder<'a> {
    pub(crate) fn new(table: &'a Table, read: Read) -> Self {
        let sent = |field: usize| {
            let codec = Mapping::of_column(&table.row.columns[field]).codec;
            let format = codec
                .may_be_inexact()
                .then(|| TextFormat::of(&table.output.value.layout.fields[field]));
            SentField {
                field,
                codec,
                format,
            }
        };
        let sent = read.fields(table).into_iter().map(sent).collect();
        let extra_bytes = match read {
            _ if read.has_expected() => BOOLEAN_BYTES,
            Read::Messages(_) => VERSION_BYTES,
            _ => 0,
        };
        Self {
            builder: table.row_builder(),
            sent,
            extra_bytes,
        }
    }

    /// `None` if what follows the fields is malformed.
    #[inline]
    pub(crate) fn decode(&mut self, row: &[u8]) -> Option<Row<'_>> {
        let (values, extra) = row.split_at_checked(row.len().checked_sub(self.extra_bytes)?)?;
        let mut is_expected = true;
        let mut writer = 0;
        let mut place = 0;
        match *extra {
            [] => {}
            [0, 0, 0, 1, boolean] => is_expected = boolean == 1,
            [0, 0, 0, 10, a, b, c, d, ref ctid @ ..] => {
                writer = u32::from_be_bytes([a, b, c, d]).into();
                place = ctid
                    .iter()
                    .fold(0, |place, &byte| place << 8 | u64::from(byte));
            }
            _ => return None,
        }
        let image = match self.build(values) {
            Ok(()) => Ok(self.builder.image.as_slice()),
            Err(fault) => Err(BadRow {
                fault,
                digest: xxh3_64(values),
            }),
        };
        Some(Row {
            key: &self.builder.key,
            image,
            is_expected,
            writer,
            place,
        })
    }

    #[inline]
    fn build(&mut self, mut values: &[u8]) -> Result<(), Fault> {
        self.builder.start();
        for sent in &self.sent {
            let field = sent.field;
            let codec = &sent.codec;
            let start = values;
            let value = take_value(&mut values).map_err(|cause| Fault::Unfit {
                field,
                cause,
                keyed: false,
            })?;
            match value {
                Some(raw) => {
                    self.builder.put(field, |image| codec.put(image, raw))?;
                    if let Some(format) = &sent.format
                        && let Some((spelling, text)) = codec.original(raw, format)
                    {
                        let text = &text;
                        let original = Original { spelling, text };
                        self.builder.keep_original(field, original);
                    }
                }
                None => match Withheld::cause(start) {
                    Some(cause) => {
                        let _digest = values.split_off(..8);
                        self.builder.put(field, |_| Err(cause))?;
                    }
                    None => self.builder.put_null(field)?,
                },
            }
        }
        self.builder.finish()
    }
}
