//! How an event looks in Kafka: Avro or JSON, an envelope or a flat row.
//!
//! Invariant: everything else works on Avro images. What is written here reads back as the very same bytes, so the
//! mirror, its checksums and every promise are the same in each [`Form`].

pub(crate) mod header;
mod json;
mod json_schema;
mod key;
mod read;
mod write;

use std::sync::Arc;

use super::avro::{self, SchemaId};
use super::layout::Layout;
use crate::config::{Form, Format, Shape};
pub(crate) use json::JsonType;
pub(crate) use json_schema::json_schema;
pub(crate) use key::{KeyForm, TABLE_FIELD};
pub(crate) use read::{Event, EventReader, Received};
pub(crate) use write::{EventWriter, Outgoing};

/// What JSON's names and digits add to [`super::envelope::OVERHEAD`].
const JSON_OVERHEAD: usize = 1024;
/// A control character takes this many bytes in a JSON string.
const LONGEST_ESCAPE: usize = 6;

/// The rows of one value schema.
#[derive(Debug, Clone)]
pub(crate) struct RowForm {
    shape: Shape,
    pub(crate) layout: Arc<Layout>,
    json: Option<Arc<JsonType>>,
    /// In this format, an image of `n` bytes takes at most `names + growth * n`.
    names: usize,
    growth: usize,
}

impl RowForm {
    pub(crate) fn new(form: Form, layout: Arc<Layout>) -> Self {
        let json = (form.format == Format::Json).then(|| Arc::new(JsonType::of_layout(&layout)));
        let (names, growth) = json.as_ref().map_or((0, 1), |json| (json.name_bytes(), json.growth()));
        Self { shape: form.shape, layout, json, names, growth }
    }

    /// At least what an event with this key and these images takes, beside the envelope's overhead. It costs nothing.
    #[inline]
    pub(crate) fn most_bytes(&self, key: &[u8], before: Option<&[u8]>, after: &[u8]) -> usize {
        self.bytes_by(key, before, after, |image| self.names + self.growth * image.len())
    }

    /// The same, with the images measured.
    pub(crate) fn bytes(&self, key: &[u8], before: Option<&[u8]>, after: &[u8]) -> usize {
        self.bytes_by(key, before, after, |image| {
            let mut written = Vec::new();
            self.json
                .as_ref()
                .and_then(|json| json.put(&mut written, &mut &*image))
                .map_or(image.len(), |()| written.len())
        })
    }

    #[inline]
    fn bytes_by(&self, key: &[u8], before: Option<&[u8]>, after: &[u8], measure: impl Fn(&[u8]) -> usize) -> usize {
        // A key change has the other key in a header.
        let keys = if self.json.is_some() { 2 * LONGEST_ESCAPE * key.len() + JSON_OVERHEAD } else { 2 * key.len() };
        keys + before.filter(|_| self.shape == Shape::Envelope).map_or(0, &measure) + measure(after)
    }

    /// Writes a row by itself, as a flat value has it.
    fn write_row(&self, out: &mut Vec<u8>, schema: SchemaId, image: &[u8]) -> Option<()> {
        write_datum(out, self.json.as_deref(), schema, image)
    }

    fn read_row<'a>(&self, mut row: &'a [u8], buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let image = match &self.json {
            Some(json) => {
                buffer.clear();
                json.take(buffer, &mut row)?;
                buffer
            }
            None => {
                row = avro::unframe(row)?.1;
                self.layout.take(&mut row)?
            }
        };
        row.is_empty().then_some(image)
    }
}

/// Makes `out` a whole Kafka key or value: JSON of that type, or else framed Avro.
#[inline]
pub(crate) fn write_datum(
    out: &mut Vec<u8>,
    json: Option<&JsonType>,
    schema: SchemaId,
    mut datum: &[u8],
) -> Option<()> {
    match json {
        Some(json) => {
            out.clear();
            json.put(out, &mut datum)
        }
        None => {
            avro::frame(out, schema);
            out.extend_from_slice(datum);
            Some(())
        }
    }
}
