//! How an event looks in Kafka: Avro or JSON, an envelope or a flat row.
//!
//! Invariant: everything else works on Avro images. What is written here reads back as the very
//! same bytes, so the mirror, its checksums and every promise are the same in each [`Form`].

mod exact;
pub(crate) mod header;
mod json;
mod json_envelope;
mod json_schema;
mod json_text;
mod json_type;
mod key;
mod read;
mod write;

use std::sync::Arc;

use super::avro::{self, SchemaId};
use super::layout::Layout;
use super::original::may_have_originals;
use crate::config::{Form, Format, Shape};
pub(crate) use exact::exact_header;
pub(crate) use json_schema::json_schema;
pub(crate) use json_type::{JsonMember, JsonType};
pub(crate) use key::{KeyForm, TABLE_FIELD};
pub(crate) use read::{EventReader, Received, ReceivedEvent, row_of_key};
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
    /// The most that a header of originals takes, beside their texts.
    original_names: usize,
}

impl RowForm {
    pub(crate) fn new(form: Form, layout: Arc<Layout>) -> Self {
        let json = (form.format == Format::Json).then(|| Arc::new(JsonType::of_layout(&layout)));
        let json_type = json.as_deref();
        let names = json_type.map_or(0, JsonType::name_bytes);
        let growth = json_type.map_or(1, JsonType::growth);
        let mut original_names = exact::OVERHEAD;
        for field in &layout.fields {
            original_names += LONGEST_ESCAPE * field.column.len() + exact::OVERHEAD;
        }
        Self {
            shape: form.shape,
            layout,
            json,
            names,
            growth,
            original_names,
        }
    }

    /// An upper bound on what an event with this key and these images takes, beside the envelope's
    /// overhead. It parses nothing.
    #[inline]
    pub(crate) fn most_bytes(&self, key: &[u8], before: Option<&[u8]>, after: &[u8]) -> usize {
        self.bytes_by(key, before, after, |image| {
            let row = self.names + self.growth * image.len();
            if may_have_originals(image) {
                row + self.original_names + LONGEST_ESCAPE * image.len()
            } else {
                row
            }
        })
    }

    /// What such an event takes, with its images measured.
    pub(crate) fn bytes(&self, key: &[u8], before: Option<&[u8]>, after: &[u8]) -> usize {
        self.bytes_by(key, before, after, |image| {
            let (row, originals) = self.layout.split(image);
            let header = exact_header(&self.layout, originals)
                .map_or(0, |header| header.len() + exact::OVERHEAD);
            let mut written = Vec::new();
            if let Some(json) = &self.json
                && json.put(&mut written, &mut &*row).is_some()
            {
                return header + written.len();
            }
            header + row.len()
        })
    }

    #[inline]
    fn bytes_by(
        &self,
        key: &[u8],
        before: Option<&[u8]>,
        after: &[u8],
        measure: impl Fn(&[u8]) -> usize,
    ) -> usize {
        // A key change has the other key in a header.
        let keys = if self.json.is_some() {
            2 * LONGEST_ESCAPE * key.len() + JSON_OVERHEAD
        } else {
            2 * key.len()
        };
        let is_sent =
            |before: &&[u8]| self.shape == Shape::Envelope || self.layout.is_rekeyed(before, after);
        keys + before.filter(is_sent).map_or(0, &measure) + measure(after)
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
    if let Some(json) = json {
        out.clear();
        return json.put(out, &mut datum);
    }
    avro::frame(out, schema);
    out.extend_from_slice(datum);
    Some(())
}
