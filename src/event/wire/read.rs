//! Reads records back. Every reader gives `None` for what [`super::EventWriter`] does not write.

use super::header::{self, Header};
use super::{KeyForm, RowForm, exact, json_envelope};
use crate::config::{Form, Format, Shape};
use crate::event::avro::{self, NULL, SchemaId};
use crate::event::envelope::{self, Envelope, Op, RecordContents};
use crate::event::layout::Layout;

/// A record of a change topic.
#[derive(Clone, Copy)]
pub(crate) struct Received<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: &'a [Header<'a>],
}

/// An event as a subscriber needs it. Its key is in Avro, and its rows are images.
pub(crate) struct ReceivedEvent<'a> {
    pub(crate) op: Op,
    pub(crate) lsn: i64,
    /// The database's clock at the snapshot, in microseconds.
    pub(crate) read_at: i64,
    pub(crate) key: &'a [u8],
    /// The new row; of a delete, the old one. A flat delete may give only its key's columns.
    pub(crate) row: &'a [u8],
    /// The event is half of a key change.
    pub(crate) changes_key: bool,
    /// The old row, on an update between two keys that are published as one.
    pub(crate) replaces: Option<&'a [u8]>,
    /// An update's old row, if it was asked for and the record has it. A flat one may not.
    pub(crate) before: Option<&'a [u8]>,
}

impl Received<'_> {
    /// The ids of the key's schema and of the value's.
    #[inline]
    pub(crate) fn schemas(&self, form: Form) -> Option<(SchemaId, SchemaId)> {
        if let (Format::Avro, Some(value)) = (form.format, self.value) {
            return Some((avro::unframe(self.key)?.0, avro::unframe(value)?.0));
        }
        let (key, value) = self.text(header::SCHEMAS)?.split_once(',')?;
        Some((key.parse().ok()?, value.parse().ok()?))
    }

    /// Whether the record only repeats the delete before it for compaction's sake, or removes what
    /// was never a row.
    #[inline]
    pub(crate) fn is_mere_tombstone(&self, form: Form) -> bool {
        let is_ours = |ids: &[u8]| ids.is_empty() || form.shape != Shape::Flat;
        let ids = || header::find(self.headers, header::SCHEMAS);
        self.value.is_none() && (form == Form::default() || ids().is_some_and(is_ours))
    }

    fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(header::find(self.headers, name)?).ok()
    }
}

impl RowForm {
    /// The image that a record with a value leaves: `Some(None)` after a delete.
    #[inline]
    pub(crate) fn after<'a>(
        &self,
        record: Received<'a>,
        buffer: &'a mut Vec<u8>,
    ) -> Option<Option<&'a [u8]>> {
        let value = record.value?;
        let after = match (self.shape, &self.json) {
            (Shape::Flat, _) => Some(value),
            (Shape::Envelope, None) => {
                envelope::take_images(&self.layout, &mut avro::unframe(value)?.1)?[1]
            }
            (Shape::Envelope, Some(_)) => json_envelope::read_after(value)?,
        };
        let Some(after) = after else {
            return Some(None);
        };
        let exact = header::find(record.headers, header::EXACT);
        self.read_image(after, exact, buffer).map(Some)
    }

    /// The image of a row as a record of this form holds it. `exact` is its header of originals.
    #[inline]
    fn read_image<'a>(
        &self,
        mut row: &'a [u8],
        exact: Option<&[u8]>,
        buffer: &'a mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        if let Some(json) = &self.json {
            buffer.clear();
            json.take(buffer, &mut row)?;
            if !row.is_empty() {
                return None;
            }
        } else {
            if self.shape == Shape::Flat {
                let mut rest = avro::unframe(row)?.1;
                row = self.layout.take(&mut rest)?;
                if !rest.is_empty() {
                    return None;
                }
            }
            // A row in Avro is copied only if it has originals.
            if exact.is_none() {
                return Some(row);
            }
            row.clone_into(buffer);
        }
        self.with_originals(buffer, exact)
    }

    fn with_originals<'a>(&self, row: &'a mut Vec<u8>, exact: Option<&[u8]>) -> Option<&'a [u8]> {
        if let Some(header) = exact {
            exact::append_originals(row, &self.layout, header)?;
        }
        Some(row)
    }

    #[inline]
    fn contents<'a>(&self, record: Received<'a>) -> Option<RecordContents<'a>> {
        match (self.shape, &self.json) {
            (Shape::Envelope, None) => {
                Some(Envelope::read(&self.layout, avro::unframe(record.value?)?.1)?.contents)
            }
            (Shape::Envelope, Some(_)) => json_envelope::read(record.value?),
            (Shape::Flat, _) => {
                let op = Op::from_byte(*header::find(record.headers, header::OP)?.first()?);
                Some(RecordContents {
                    op: op.filter(|op| (*op == Op::Delete) == record.value.is_none())?,
                    lsn: record.text(header::LSN)?.parse().ok()?,
                    read_at: record.text(header::READ_AT)?.parse().ok()?,
                    before: header::find(record.headers, header::BEFORE),
                    after: record.value,
                })
            }
        }
    }
}

/// Reads the events of one pair of schemas.
pub(crate) struct EventReader {
    key: KeyForm,
    key_layout: Layout,
    row: RowForm,
    key_buffer: Vec<u8>,
    /// For the old row and the new.
    row_buffers: [Vec<u8>; 2],
}

impl EventReader {
    pub(crate) fn new(key: KeyForm, key_layout: Layout, row: RowForm) -> Self {
        Self {
            key,
            key_layout,
            row,
            key_buffer: Vec::new(),
            row_buffers: Default::default(),
        }
    }

    #[inline]
    pub(crate) fn read<'a>(
        &'a mut self,
        record: Received<'a>,
        with_old_row: bool,
    ) -> Option<ReceivedEvent<'a>> {
        let form = &self.row;
        let [old_buffer, new_buffer] = &mut self.row_buffers;
        let key = self.key.read(record.key, &mut self.key_buffer)?;
        let names_other_key =
            |(name, _): &Header| [header::NEW_KEY, header::OLD_KEY].contains(name);
        let changes_key = record.headers.iter().any(names_other_key);
        let contents = form.contents(record)?;
        let exact = header::find(record.headers, header::EXACT);
        let exact_before = header::find(record.headers, header::EXACT_BEFORE);
        let (mut replaces, mut old_row) = (None, None);
        let row = match (contents.before, contents.after) {
            (Some(before), Some(after)) if with_old_row || exact.or(exact_before).is_some() => {
                let old = form.read_image(before, exact_before, old_buffer)?;
                let new = form.read_image(after, exact, new_buffer)?;
                replaces = form.layout.is_rekeyed(old, new).then_some(old);
                old_row = with_old_row.then_some(old);
                new
            }
            (_, Some(after)) => form.read_image(after, exact, new_buffer)?,
            (Some(before), None) => form.read_image(before, exact_before, old_buffer)?,
            (None, None) if form.shape == Shape::Flat => {
                row_of_key(old_buffer, &form.layout, &self.key_layout, key)?;
                form.with_originals(old_buffer, exact_before)?
            }
            (None, None) => return None,
        };
        Some(ReceivedEvent {
            op: contents.op,
            lsn: contents.lsn,
            read_at: contents.read_at,
            key,
            row,
            changes_key,
            replaces,
            before: old_row,
        })
    }
}

/// Makes `out` a row with the key's values, and NULL elsewhere.
pub(crate) fn row_of_key(
    out: &mut Vec<u8>,
    row: &Layout,
    key: &Layout,
    datum: &[u8],
) -> Option<()> {
    out.clear();
    for field in &row.fields {
        if field.nullable {
            out.push(NULL);
        } else {
            out.extend_from_slice(key.values(datum).nth(key.position(&field.column)?)??);
        }
    }
    Some(())
}
