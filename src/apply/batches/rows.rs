//! Turns changes into change rows, for tables and for files alike. Pure.
//!
//! Invariant: a mask is right or it is NULL. An update whose record lacks the old row has no mask,
//! and no `B` row.

use super::batch::{ChangeCounts, OpenBatch};
use super::columns::{HEADER_COUNT, Medium, RowSchema};
use super::masks::Masks;
use crate::apply::mutation::Mutation;
use crate::error::{Error, Kind, Result};
use crate::event::avro::{NULL, PRESENT, put_bytes, put_some_long, take_bytes};
use crate::event::envelope::Op;
use crate::event::original::Cell;
use crate::event::wire::exact_header;
use crate::source::Stamp;
use crate::target::{EventRow, TableMapping};

pub(super) struct RowChange<'a> {
    op: Op,
    row: EventRow<'a>,
    before: Option<&'a [u8]>,
    at: Stamp,
}

impl<'a> RowChange<'a> {
    #[inline]
    pub(super) fn of(mutation: &'a Mutation) -> Self {
        Self {
            op: mutation.op,
            row: mutation.row(),
            before: mutation.before.as_deref(),
            at: mutation.at,
        }
    }

    pub(super) fn loaded(row: EventRow<'a>, at: Stamp) -> Self {
        Self {
            op: Op::Read,
            row,
            before: None,
            at,
        }
    }
}

/// Makes the change rows of one mapping.
pub(super) struct RowMaker {
    pub(super) source: TableMapping,
    pub(super) schema: RowSchema,
    medium: Medium,
    is_keyless: bool,
}

/// Room to work in.
#[derive(Default)]
struct RowBuffers {
    header: Vec<u8>,
    row_key: Vec<u8>,
    image: Vec<u8>,
}

impl RowMaker {
    pub(super) fn new(source: &TableMapping, medium: Medium) -> Result<Self> {
        Ok(Self {
            schema: RowSchema::of_changes(source, medium)?,
            source: source.clone(),
            medium,
            is_keyless: source.is_keyless(),
        })
    }

    /// `places` says where each column of [`Self::schema`] stands in the table or the file.
    pub(super) fn masks(&self, places: impl IntoIterator<Item = usize>) -> Masks {
        let row = &self.source.row;
        let bits = places.into_iter().skip(HEADER_COUNT).take(row.fields.len());
        Masks::new(row, bits.collect())
    }

    /// Numbers the changes, and gives `take` the image of each of their rows.
    #[inline]
    pub(super) fn make<'a>(
        &self,
        batch: &mut OpenBatch,
        masks: &Masks,
        changes: impl Iterator<Item = RowChange<'a>>,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<ChangeCounts> {
        let mut counts = ChangeCounts::default();
        let mut buffers = RowBuffers::default();
        let mut changed = Vec::new();
        for change in changes {
            batch.take_number(change.at);
            let image = change.row.image;
            let mut emit = |operation: u8, mask: Option<&[u8]>, image: &[u8]| {
                write_header(&mut buffers.header, batch, operation, mask);
                let row = self.join(&mut buffers, change.row.key, image);
                take(row.ok_or_else(|| self.malformed(change.row.key))?)
            };
            match (change.op, change.before) {
                (Op::Read | Op::Create, _) => {
                    counts.inserts += 1;
                    emit(b'I', Some(&masks.of_insert), image)?;
                }
                (Op::Update, Some(before)) => {
                    counts.updates += 1;
                    masks.write_of_update(&mut changed, &self.source.row, [before, image]);
                    emit(b'B', Some(&masks.of_old_row), before)?;
                    emit(b'U', Some(&changed), image)?;
                }
                (Op::Update, None) => {
                    counts.updates += 1;
                    emit(b'U', None, image)?;
                }
                (Op::Delete, _) => {
                    counts.deletes += 1;
                    emit(b'D', Some(&masks.of_delete), image)?;
                }
            }
        }
        Ok(counts)
    }

    /// The header, followed by the row. `None` if the key or the row is malformed.
    #[inline]
    fn join<'b>(&self, buffers: &'b mut RowBuffers, key: &[u8], image: &[u8]) -> Option<&'b [u8]> {
        let row = &self.source.row;
        let mut row_key = None;
        if self.is_keyless {
            let digest = str::from_utf8(take_bytes(&mut &*key)?).ok()?;
            let text = format!("{digest}:{}", self.source.copy(key));
            buffers.row_key.clear();
            put_bytes(&mut buffers.row_key, text.as_bytes());
            row_key = Some(&buffers.row_key[..]);
        }
        if self.medium == Medium::Table {
            let layout = &self.schema.layout;
            let cell = |value| Cell {
                value,
                original: None,
            };
            let headers = layout.values(&buffers.header).take(HEADER_COUNT).map(cell);
            let cells = headers.chain(row.cells(image)).chain([cell(row_key)]);
            layout.write_image(&mut buffers.image, cells)?;
            return Some(&buffers.image);
        }
        let out = &mut buffers.header;
        let (published, originals) = row.split(image);
        out.extend_from_slice(published);
        if let Some(row_key) = row_key {
            out.push(PRESENT);
            out.extend_from_slice(row_key);
        }
        put_optional(out, exact_header(row, originals).as_deref());
        Some(out)
    }

    fn malformed(&self, key: &[u8]) -> Error {
        let table = &self.source.source;
        Kind::Fatal.error(format!(
            "table {table}, key {}: the row cannot be decoded; \
             run `strandline resync {table}`, and then `strandline apply --reload`",
            self.source.show_key(key)
        ))
    }
}

#[inline]
fn write_header(out: &mut Vec<u8>, batch: &OpenBatch, operation: u8, mask: Option<&[u8]>) {
    out.clear();
    put_bytes(out, batch.sequence.as_bytes());
    put_bytes(out, &[operation]);
    put_optional(out, mask);
    put_some_long(out, batch.read_at);
    put_optional(out, batch.cycle.as_deref().map(str::as_bytes));
}

#[inline]
pub(super) fn put_optional(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    match bytes {
        Some(bytes) => {
            out.push(PRESENT);
            put_bytes(out, bytes);
        }
        None => out.push(NULL),
    }
}
