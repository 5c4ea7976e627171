//! Makes the records of one table's changes in one cycle.

use std::sync::Arc;

use super::header::{self, Header};
use super::json_envelope::JsonEnvelopeWriter;
use super::{JsonType, RowForm, exact_header, write_datum};
use crate::config::{Shape, TableName};
use crate::error::{Error, Result};
use crate::event::avro::SchemaId;
use crate::event::envelope::{CycleFacts, EnvelopeWriter, Numbers, Op};

pub(crate) struct Outgoing<'a> {
    pub(crate) op: Op,
    pub(crate) before: Option<&'a [u8]>,
    pub(crate) after: Option<&'a [u8]>,
    /// `None` for a key whose record was not ours. Such a key has no before image, and goes with a
    /// tombstone alone.
    pub(crate) numbers: Option<Numbers>,
    /// On each half of a key change.
    pub(crate) other_key: Option<Header<'a>>,
}

pub(crate) struct EventWriter {
    row: RowForm,
    value_schema: SchemaId,
    wrapping: Wrapping,
    /// The values of the headers that every record has, if the form calls for them.
    table: Option<String>,
    schemas: Option<String>,
}

enum Wrapping {
    Avro(EnvelopeWriter),
    Json(JsonEnvelopeWriter, Arc<JsonType>),
    Flat { cycle: String, read_at: String },
}

impl EventWriter {
    /// `schemas` are the key's and the value's.
    pub(crate) fn new(
        row: &RowForm,
        schemas: [SchemaId; 2],
        table: &TableName,
        is_in_stream: bool,
        cycle: &CycleFacts,
    ) -> Self {
        let [key_schema, value_schema] = schemas;
        let block = row.layout.source_block;
        let wrapping = match (row.shape, &row.json) {
            (Shape::Flat, _) => Wrapping::Flat {
                cycle: cycle.cycle_id.to_owned(),
                read_at: cycle.read_at.to_string(),
            },
            (Shape::Envelope, Some(json)) => {
                Wrapping::Json(JsonEnvelopeWriter::new(block, table, cycle), json.clone())
            }
            (Shape::Envelope, None) => {
                Wrapping::Avro(EnvelopeWriter::new(value_schema, block, table, cycle))
            }
        };
        Self {
            row: row.clone(),
            value_schema,
            table: (is_in_stream || row.shape == Shape::Flat).then(|| table.to_string()),
            schemas: (!matches!(wrapping, Wrapping::Avro(_)))
                .then(|| format!("{key_schema},{value_schema}")),
            wrapping,
        }
    }

    /// Gives `send` the value and the headers of each record. `value` is room to work in.
    #[inline]
    pub(crate) fn write(
        &self,
        event: Outgoing,
        value: &mut Vec<u8>,
        mut send: impl FnMut(Option<&[u8]>, &[Header]) -> Result<()>,
    ) -> Result<()> {
        let mut headers = Vec::new();
        if let Some(table) = &self.table {
            headers.push((header::TABLE, table.as_bytes()));
        }
        headers.extend(event.other_key);
        if let Some(ids) = &self.schemas {
            let ids = if event.numbers.is_some() { ids } else { "" };
            headers.push((header::SCHEMAS, ids.as_bytes()));
        }
        let Some(numbers) = event.numbers else {
            return send(None, &headers);
        };
        let tombstones_headers = headers.len();

        let Outgoing { op, after, .. } = event;
        let before = if op == Op::Read { None } else { event.before };
        let changes_key = event.other_key.is_some();
        let holds_old_row = before.is_some_and(|old| self.holds_old_row(old, after, changes_key));
        let layout = &self.row.layout;
        let (old_row, old_originals) = before.map(|image| layout.split(image)).unzip();
        let (new_row, new_originals) = after.map(|image| layout.split(image)).unzip();
        // A record without the old row still holds the key of a delete.
        let is_held =
            |field: usize| holds_old_row || (after.is_none() && !layout.fields[field].nullable);
        let exact_before = old_originals
            .and_then(|all| exact_header(layout, all.filter(|(field, _)| is_held(*field))));
        let exact = new_originals.and_then(|all| exact_header(layout, all));
        if let Some(exact) = &exact {
            headers.push((header::EXACT, exact));
        }
        if let Some(exact) = &exact_before {
            headers.push((header::EXACT_BEFORE, exact));
        }

        match &self.wrapping {
            Wrapping::Avro(envelope) => envelope.write(value, op, [old_row, new_row], numbers),
            Wrapping::Json(envelope, row) => {
                let written = envelope.write(value, row, op, [old_row, new_row], numbers);
                written.ok_or_else(Error::changed_file)?;
            }
            Wrapping::Flat { cycle, read_at } => {
                let op = [op as u8];
                let [mut lsn, mut in_cycle, mut in_table] = [itoa::Buffer::new(); 3];
                let in_cycle = in_cycle.format(numbers.total_order);
                let in_table = in_table.format(numbers.table_order);
                headers.extend([
                    (header::OP, &op[..]),
                    (header::LSN, lsn.format(numbers.lsn).as_bytes()),
                    (header::READ_AT, read_at.as_bytes()),
                    (header::CYCLE, cycle.as_bytes()),
                    (header::TOTAL_ORDER, in_cycle.as_bytes()),
                    (header::TABLE_ORDER, in_table.as_bytes()),
                ]);
                let mut old_value = Vec::new();
                if holds_old_row && let Some(row) = old_row {
                    self.write_flat(&mut old_value, row)?;
                    headers.push((header::BEFORE, &old_value));
                }
                let Some(row) = new_row else {
                    return send(None, &headers);
                };
                self.write_flat(value, row)?;
                return send(Some(value), &headers);
            }
        }
        send(Some(value), &headers)?;
        if after.is_none() {
            send(None, &headers[..tombstones_headers])?;
        }
        Ok(())
    }

    #[inline]
    fn write_flat(&self, out: &mut Vec<u8>, row: &[u8]) -> Result<()> {
        let written = write_datum(out, self.row.json.as_deref(), self.value_schema, row);
        written.ok_or_else(Error::changed_file)
    }

    /// A flat record has the old row only where a subscriber needs more than the key to find it: if
    /// there is no key, if an action may have respelled the key, or if the key has changed behind
    /// its published form.
    #[inline]
    fn holds_old_row(&self, before: &[u8], after: Option<&[u8]>, changes_key: bool) -> bool {
        match (self.row.shape, after) {
            (Shape::Envelope, _) => true,
            (Shape::Flat, None) => changes_key || self.row.layout.is_keyless(),
            (Shape::Flat, Some(after)) => self.row.layout.is_rekeyed(before, after),
        }
    }
}
