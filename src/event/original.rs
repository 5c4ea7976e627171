//! The true values, such as an infinite time, that an event can only come near.
//!
//! Invariant: an image is a row in Avro, followed by its originals only if it has any. So two rows
//! that the database tells apart have different images, and an ordinary row's image is just what
//! its event holds. Mirrors and journals store images, so these bytes are a format.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::avro::{NULL, PRESENT, put_bytes, put_long, take_bytes, take_long};
use super::layout::Layout;

/// Follows the last original. Few rows end with this byte, so most need no parsing to be known to
/// have no originals.
const END: u8 = 0xff;

/// Who can read an original's text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Spelling {
    /// A time with more decimal places than its field has. It is spelt as the field's values are
    /// for every target.
    Finer = 0,
    #[serde(rename = "postgresql")]
    Postgres = 1,
    MySql = 2,
    SqlServer = 3,
}

impl Spelling {
    const ALL: [Self; 4] = [Self::Finer, Self::Postgres, Self::MySql, Self::SqlServer];
}

/// A value as its database has it, where the published one differs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Original<'a> {
    pub(crate) spelling: Spelling,
    pub(crate) text: &'a str,
}

impl Original<'_> {
    pub(super) fn hash(self) -> u64 {
        xxh3_64_with_seed(self.text.as_bytes(), self.spelling as u64)
    }
}

/// All that an image has for one field.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Cell<'a> {
    /// As it is published, in Avro. `None` is NULL.
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) original: Option<Original<'a>>,
}

impl Cell<'_> {
    /// Whether the database has NULL here.
    pub(crate) fn is_null(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the published value is not the original in another form, but has lost what that
    /// says: an impossible date, bytes that are no character, or a text that is no JSON.
    pub(crate) fn is_garbled(&self) -> bool {
        let Some(Original {
            spelling: Spelling::MySql,
            text,
        }) = self.original
        else {
            return false;
        };
        if let Some((_, digits)) = text.strip_prefix('_').and_then(|it| it.split_once(" x'")) {
            let published = self.value.and_then(|mut value| take_bytes(&mut value));
            let published = String::from_utf8_lossy(published.unwrap_or_default());
            let stored_marks = digits.as_bytes().chunks(2).filter(|byte| *byte == b"3f");
            let is_spelt = published.ends_with(text);
            return !is_spelt
                && published.matches(['?', '\u{fffd}']).count() > stored_marks.count();
        }
        // A zero date is MySQL's way to say that there is none.
        let is_date = text.starts_with(|first: char| first.is_ascii_digit());
        (is_date && text.contains(|it| matches!(it, '1'..='9'))) || text.starts_with("text ")
    }

    /// 0 for NULL.
    pub(crate) fn hash(&self) -> u64 {
        self.value.map_or(0, xxh3_64) ^ self.original.map_or(0, Original::hash)
    }
}

/// What follows a row in its image: each original, with the position of its field.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Originals<'a>(&'a [u8]);

impl<'a> Originals<'a> {
    /// The originals of an image that holds only these fields, in this order.
    pub(crate) fn after_fields(layout: &Layout, fields: &[usize], mut image: &'a [u8]) -> Self {
        let is_whole = fields
            .iter()
            .all(|&field| layout.fields[field].take(&mut image).is_some());
        if is_whole {
            Self(image)
        } else {
            Self::default()
        }
    }

    /// Tells apart the keys that are published as one. 0 for a key that is published exactly.
    pub(crate) fn key_variant(self, layout: &Layout) -> u64 {
        let in_key = self.filter(|(field, _)| {
            layout
                .fields
                .get(*field)
                .is_some_and(|field| !field.nullable)
        });
        in_key.fold(0, |sum, (field, original)| {
            sum ^ xxh3_64_with_seed(&original.hash().to_le_bytes(), field as u64)
        })
    }
}

impl<'a> Iterator for Originals<'a> {
    type Item = (usize, Original<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let field = usize::try_from(take_long(&mut self.0)?).ok()?;
        let spelling = *Spelling::ALL.get(usize::from(*self.0.split_off_first()?))?;
        let text = str::from_utf8(take_bytes(&mut self.0)?).ok()?;
        Some((field, Original { spelling, text }))
    }
}

/// Collects a row's originals, which must come in the order of their fields.
#[derive(Debug, Default)]
pub(super) struct OriginalsWriter(Vec<u8>);

impl OriginalsWriter {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn push(&mut self, field: usize, original: Original) {
        put_long(&mut self.0, field as i64);
        self.0.push(original.spelling as u8);
        put_bytes(&mut self.0, original.text.as_bytes());
    }

    pub(super) fn iter(&self) -> Originals<'_> {
        Originals(&self.0)
    }

    /// Makes an image of the row.
    #[inline]
    pub(super) fn append_to(&self, row: &mut Vec<u8>) {
        if !self.0.is_empty() {
            row.extend_from_slice(&self.0);
            row.push(END);
        }
    }
}

/// `false` only for an image without originals. It costs nothing.
#[inline]
pub(crate) fn may_have_originals(image: &[u8]) -> bool {
    image.last() == Some(&END)
}

impl Layout {
    /// An image's row, as it is published, and its originals.
    #[inline]
    pub(crate) fn split<'a>(&self, image: &'a [u8]) -> (&'a [u8], Originals<'a>) {
        let mut rest = image;
        if may_have_originals(image)
            && let Some(row) = self.take(&mut rest)
        {
            return (row, Originals(rest));
        }
        (image, Originals::default())
    }

    /// Each field's cell in an image. It ends early if the image is malformed.
    #[inline]
    pub(crate) fn cells<'a>(&'a self, image: &'a [u8]) -> impl Iterator<Item = Cell<'a>> {
        let mut originals = self.split(image).1.peekable();
        self.values(image).enumerate().map(move |(field, value)| {
            let original = originals.next_if(|(its_field, _)| *its_field == field);
            Cell {
                value,
                original: original.map(|(_, original)| original),
            }
        })
    }

    /// Fills `image` with these cells. `None` if a field that needs a value has none.
    pub(crate) fn write_image<'a>(
        &self,
        image: &mut Vec<u8>,
        cells: impl IntoIterator<Item = Cell<'a>>,
    ) -> Option<()> {
        let mut originals = OriginalsWriter::default();
        image.clear();
        for (position, (field, cell)) in self.fields.iter().zip(cells).enumerate() {
            match (field.nullable, cell.value) {
                (true, Some(_)) => image.push(PRESENT),
                (true, None) => image.push(NULL),
                (false, Some(_)) => {}
                (false, None) => return None,
            }
            image.extend_from_slice(cell.value.unwrap_or_default());
            if let Some(original) = cell.original {
                originals.push(position, original);
            }
        }
        originals.append_to(image);
        Some(())
    }

    /// See [`Originals::key_variant`].
    #[inline]
    pub(crate) fn key_variant(&self, image: &[u8]) -> u64 {
        self.split(image).1.key_variant(self)
    }

    /// Whether two images with one published key have different keys in the database.
    #[inline]
    pub(crate) fn is_rekeyed(&self, before: &[u8], after: &[u8]) -> bool {
        self.key_variant(before) != self.key_variant(after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout() -> Layout {
        let schema = r#"{"fields": [{"name": "day", "type": "int"},
                                    {"name": "data", "type": ["null", "bytes"]}]}"#;
        Layout::of_key(schema).unwrap()
    }

    #[test]
    fn the_stored_form_is_frozen() {
        let zero = Cell {
            value: None,
            original: Some(Original {
                spelling: Spelling::MySql,
                text: "0",
            }),
        };
        let cells = [
            Cell {
                value: Some(&[14]),
                original: None,
            },
            zero,
        ];
        let mut image = Vec::new();
        layout().write_image(&mut image, cells).unwrap();
        assert_eq!(image, [14, NULL, 2, 2, 2, b'0', END]);
        assert_eq!(Vec::from_iter(layout().cells(&image)), cells);
    }

    #[test]
    fn a_row_that_ends_as_originals_do_has_none() {
        let image = [14, PRESENT, 10, 0, 1, 2, b'x', END];
        let (row, originals) = layout().split(&image);
        assert_eq!((row, originals.count()), (&image[..], 0));
    }
}
