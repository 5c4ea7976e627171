//! Reads records back. Every reader gives `None` for what [`super::EventWriter`] would not have written.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::header::{self, Header};
use super::{KeyForm, RowForm};
use crate::config::{Form, Format, Shape};
use crate::event::avro::{self, NULL, SchemaId};
use crate::event::envelope::{self, Envelope, Op};
use crate::event::layout::Layout;
use crate::event::source_block::from_log_sequence;

/// A record of a change topic.
#[derive(Clone, Copy)]
pub(crate) struct Received<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: &'a [Header<'a>],
}

/// An event as a subscriber needs it. Key and row are in Avro.
pub(crate) struct Event<'a> {
    pub(crate) op: Op,
    pub(crate) lsn: i64,
    /// The database's clock at the snapshot, in microseconds.
    pub(crate) read_at: i64,
    pub(crate) key: &'a [u8],
    /// The new row; of a delete, the old one. A flat delete may give only its key's columns.
    pub(crate) row: &'a [u8],
    /// It is half of a key change.
    pub(crate) changes_key: bool,
}

#[derive(Deserialize)]
struct JsonEnvelope<'a> {
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
    source: JsonSource,
    op: char,
}

#[derive(Deserialize)]
struct JsonSource {
    #[serde(alias = "pos")]
    lsn: Option<i64>,
    commit_lsn: Option<String>,
    ts_us: i64,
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

    /// It repeats the delete before it for compaction's sake, or removes what was never a row.
    #[inline]
    pub(crate) fn is_mere_tombstone(&self, form: Form) -> bool {
        let ids = || header::find(self.headers, header::SCHEMAS);
        let is_ours =
            || form == Form::default() || ids().is_some_and(|ids| ids.is_empty() || form.shape != Shape::Flat);
        self.value.is_none() && is_ours()
    }

    fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(header::find(self.headers, name)?).ok()
    }
}

impl RowForm {
    /// The row that a value leaves: `Some(None)` after a delete.
    #[inline]
    pub(crate) fn after<'a>(&self, value: &'a [u8], buffer: &'a mut Vec<u8>) -> Option<Option<&'a [u8]>> {
        match (self.shape, &self.json) {
            (Shape::Flat, _) => self.read_row(value, buffer).map(Some),
            (Shape::Envelope, None) => Some(envelope::take_images(&self.layout, &mut avro::unframe(value)?.1)?[1]),
            (Shape::Envelope, Some(_)) => match serde_json::from_slice::<JsonEnvelope>(value).ok()?.after {
                Some(row) => self.read_row(row.get().as_bytes(), buffer).map(Some),
                None => Some(None),
            },
        }
    }
}

/// Reads the events of one pair of schemas.
pub(crate) struct EventReader {
    key: KeyForm,
    key_layout: Layout,
    row: RowForm,
    key_buffer: Vec<u8>,
    row_buffer: Vec<u8>,
}

impl EventReader {
    pub(crate) fn new(key: KeyForm, key_layout: Layout, row: RowForm) -> Self {
        Self { key, key_layout, row, key_buffer: Vec::new(), row_buffer: Vec::new() }
    }

    #[inline]
    pub(crate) fn read<'a>(&'a mut self, record: Received<'a>) -> Option<Event<'a>> {
        let Self { key, key_layout, row: form, key_buffer, row_buffer } = self;
        let key = key.read(record.key, key_buffer)?;
        let changes_key = record.headers.iter().any(|(name, _)| [header::NEW_KEY, header::OLD_KEY].contains(name));
        let event = |op, lsn, read_at, row| Some(Event { op, lsn, read_at, key, row, changes_key });
        match (form.shape, &form.json) {
            (Shape::Envelope, None) => {
                let Envelope { before, after, op, lsn, read_at, .. } =
                    Envelope::read(&form.layout, avro::unframe(record.value?)?.1)?;
                event(op, lsn, read_at, after.or(before)?)
            }
            (Shape::Envelope, Some(_)) => {
                let JsonEnvelope { before, after, source, op } = serde_json::from_slice(record.value?).ok()?;
                let row = form.read_row(after.or(before)?.get().as_bytes(), row_buffer)?;
                let lsn = source.lsn.or_else(|| from_log_sequence(&source.commit_lsn?))?;
                event(Op::from_byte(op.try_into().ok()?)?, lsn, source.ts_us, row)
            }
            (Shape::Flat, _) => {
                let op = Op::from_byte(*header::find(record.headers, header::OP)?.first()?);
                let op = op.filter(|op| (*op == Op::Delete) == record.value.is_none())?;
                let row = match record.value.or_else(|| header::find(record.headers, header::BEFORE)) {
                    Some(row) => form.read_row(row, row_buffer)?,
                    None => row_of_key(row_buffer, &form.layout, key_layout, key)?,
                };
                event(op, record.text(header::LSN)?.parse().ok()?, record.text(header::READ_AT)?.parse().ok()?, row)
            }
        }
    }
}

/// A row with the key's values, and NULL elsewhere.
fn row_of_key<'a>(out: &'a mut Vec<u8>, row: &Layout, key: &Layout, datum: &[u8]) -> Option<&'a [u8]> {
    out.clear();
    for field in &row.fields {
        match field.nullable {
            true => out.push(NULL),
            false => out.extend_from_slice(key.values(datum).nth(key.position(&field.column)?)??),
        }
    }
    Some(out)
}
