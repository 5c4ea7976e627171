//! A row's originals as the value of a record header: `{"column":{"postgresql":"infinity"}}`.
//!
//! Invariant: what is written here reads back as the very bytes that followed the row in its image.

use std::collections::BTreeMap;

use crate::event::layout::Layout;
use crate::event::original::{Original, OriginalsWriter, Spelling};

/// The most that a header's name, or an original's spelling and punctuation, add to its column's
/// name and its text.
pub(super) const OVERHEAD: usize = 32;

/// `None` if there are no originals, and so no header.
#[inline]
pub(crate) fn exact_header<'a>(
    layout: &Layout,
    originals: impl Iterator<Item = (usize, Original<'a>)>,
) -> Option<Vec<u8>> {
    let mut value = Vec::new();
    for (field, Original { spelling, text }) in originals {
        value.push(if value.is_empty() { b'{' } else { b',' });
        serde_json::to_writer(&mut value, &layout.fields.get(field)?.column).ok()?;
        value.extend_from_slice(b":{");
        serde_json::to_writer(&mut value, &spelling).ok()?;
        value.push(b':');
        serde_json::to_writer(&mut value, text).ok()?;
        value.push(b'}');
    }
    if value.is_empty() {
        return None;
    }
    value.push(b'}');
    Some(value)
}

/// Makes an image of the row. `None` if the header is not one of ours.
pub(super) fn append_originals(row: &mut Vec<u8>, layout: &Layout, header: &[u8]) -> Option<()> {
    let mut columns: BTreeMap<String, BTreeMap<Spelling, String>> =
        serde_json::from_slice(header).ok()?;
    let mut originals = OriginalsWriter::default();
    for (position, field) in layout.fields.iter().enumerate() {
        if let Some(mut spelt) = columns.remove(&field.column) {
            let (spelling, text) = spelt.pop_first()?;
            originals.push(
                position,
                Original {
                    spelling,
                    text: &text,
                },
            );
        }
    }
    originals.append_to(row);
    columns.is_empty().then_some(())
}
