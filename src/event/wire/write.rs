//! Makes the records of one table's changes in one cycle.

use serde_json::{Value, json};

use super::header::{self, Header};
use super::{RowForm, exact_header};
use crate::config::{Shape, TableName};
use crate::error::{Error, Result};
use crate::event::avro::SchemaId;
use crate::event::envelope::{CycleFacts, EnvelopeWriter, Numbers, Op};
use crate::event::source_block::{LOG_FILE, SourceBlock, as_log_sequence};

pub(crate) struct Outgoing<'a> {
    pub(crate) op: Op,
    pub(crate) before: Option<&'a [u8]>,
    pub(crate) after: Option<&'a [u8]>,
    /// `None` for a key whose record was not ours. It has no before image, and goes with a tombstone alone.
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
    Json(JsonEnvelope),
    Flat { cycle: String, read_at: String },
}

impl EventWriter {
    /// `schemas` are the key's and the value's.
    pub(crate) fn new(
        row: &RowForm,
        schemas: [SchemaId; 2],
        table: &TableName,
        is_in_stream: bool,
        origin: &CycleFacts,
    ) -> Self {
        let [key_schema, value_schema] = schemas;
        let block = row.layout.source_block;
        let wrapping = match (row.shape, &row.json) {
            (Shape::Flat, _) => {
                Wrapping::Flat { cycle: origin.cycle_id.to_owned(), read_at: origin.read_at.to_string() }
            }
            (Shape::Envelope, Some(_)) => Wrapping::Json(JsonEnvelope::new(block, table, origin)),
            (Shape::Envelope, None) => Wrapping::Avro(EnvelopeWriter::new(value_schema, block, table, origin)),
        };
        Self {
            row: row.clone(),
            value_schema,
            table: (is_in_stream || row.shape == Shape::Flat).then(|| table.to_string()),
            schemas: (!matches!(wrapping, Wrapping::Avro(_))).then(|| format!("{key_schema},{value_schema}")),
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
        let Outgoing { op, before, after, numbers, other_key } = event;
        let mut headers = Vec::new();
        headers.extend(self.table.as_ref().map(|table| (header::TABLE, table.as_bytes())));
        headers.extend(other_key);
        headers.extend(self.schemas.as_ref().map(|ids| (header::SCHEMAS, numbers.map_or("", |_| ids).as_bytes())));
        let Some(numbers) = numbers else { return send(None, &headers) };
        let layout = &self.row.layout;
        let before = before.filter(|_| op != Op::Read);
        let holds_old_row = before.is_some_and(|before| self.holds_old_row(before, after, other_key.is_some()));
        let [(old_row, old_originals), (new_row, new_originals)] =
            [before, after].map(|image| image.map(|image| layout.split(image)).unzip());
        // Otherwise all that it holds of the old row is the key of a delete.
        let is_held = |field: usize| holds_old_row || (after.is_none() && !layout.fields[field].nullable);
        let exact_before = old_originals.and_then(|all| exact_header(layout, all.filter(|(field, _)| is_held(*field))));
        let exact = new_originals.and_then(|all| exact_header(layout, all));
        let tombstones_headers = headers.len();
        headers.extend(exact.as_deref().map(|exact| (header::EXACT, exact)));
        headers.extend(exact_before.as_deref().map(|exact| (header::EXACT_BEFORE, exact)));
        let rows = [old_row, new_row];
        match &self.wrapping {
            Wrapping::Avro(envelope) => envelope.write(value, op, rows, numbers),
            Wrapping::Json(envelope) => {
                envelope.write(value, &self.row, op, rows, numbers).ok_or_else(Error::changed_file)?
            }
            Wrapping::Flat { cycle, read_at } => {
                let op = [op as u8];
                let [mut lsn, mut total_order, mut table_order] = [itoa::Buffer::new(); 3];
                headers.extend([
                    (header::OP, &op[..]),
                    (header::LSN, lsn.format(numbers.lsn).as_bytes()),
                    (header::READ_AT, read_at.as_bytes()),
                    (header::CYCLE, cycle.as_bytes()),
                    (header::TOTAL_ORDER, total_order.format(numbers.total_order).as_bytes()),
                    (header::TABLE_ORDER, table_order.format(numbers.table_order).as_bytes()),
                ]);
                let mut old_value = Vec::new();
                if let Some(row) = old_row.filter(|_| holds_old_row) {
                    self.row.write_row(&mut old_value, self.value_schema, row).ok_or_else(Error::changed_file)?;
                    headers.push((header::BEFORE, &old_value));
                }
                let Some(row) = new_row else { return send(None, &headers) };
                self.row.write_row(value, self.value_schema, row).ok_or_else(Error::changed_file)?;
                return send(Some(value), &headers);
            }
        }
        send(Some(value), &headers)?;
        if after.is_none() { send(None, &headers[..tombstones_headers]) } else { Ok(()) }
    }

    /// A flat record has the old row only where a subscriber needs more than the key to find it: if there is no key,
    /// if an action may have respelled it, or if it has changed behind its published form.
    #[inline]
    fn holds_old_row(&self, before: &[u8], after: Option<&[u8]>, changes_key: bool) -> bool {
        match (self.row.shape, after) {
            (Shape::Envelope, _) => true,
            (Shape::Flat, None) => changes_key || self.row.layout.is_keyless(),
            (Shape::Flat, Some(after)) => self.row.layout.is_rekeyed(before, after),
        }
    }
}

/// The parts that all of a table's events in a cycle share. The fields are those of [`EnvelopeWriter`].
struct JsonEnvelope {
    block: SourceBlock,
    before_snapshot_flag: String,
    before_lsn: String,
    before_order: String,
    after_op: String,
}

impl JsonEnvelope {
    fn new(block: SourceBlock, table: &TableName, origin: &CycleFacts) -> Self {
        let members = |object: Value| {
            let text = object.to_string();
            text[1..text.len() - 1].to_owned()
        };
        let head = members(json!({
            "version": env!("CARGO_PKG_VERSION"), "connector": origin.database_kind, "name": origin.connector,
            "ts_ms": origin.read_at / 1000,
        }));
        let database = block.database(origin.database, table);
        let snapshot = members(json!({
            "db": database, "sequence": null, "ts_us": origin.read_at, "ts_ns": origin.read_at.saturating_mul(1000),
        }));
        let (place, number, rest) = match block {
            SourceBlock::Usual => (
                json!({"schema": table.schema, "table": table.table, "txId": origin.cycle_number}),
                "lsn",
                json!({"xmin": null, "origin": null, "origin_lsn": null}),
            ),
            SourceBlock::MySql | SourceBlock::MariaDb => (
                json!({"table": table.table, "server_id": 0, "gtid": null, "file": LOG_FILE}),
                "pos",
                json!({"row": 0, "thread": null, "query": null}),
            ),
            SourceBlock::SqlServer => {
                (json!({"schema": table.schema, "table": table.table}), "change_lsn", json!({"event_serial_no": 1}))
            }
        };
        let [place, rest] = [place, rest].map(members);
        let at = origin.published_at;
        let times = members(json!({"ts_ms": at / 1000, "ts_us": at, "ts_ns": at.saturating_mul(1000)}));
        let cycle = json!(origin.cycle_id);
        Self {
            block,
            before_snapshot_flag: format!(r#","source":{{{head},"snapshot":""#),
            before_lsn: format!(r#"",{snapshot},{place},"{number}":"#),
            before_order: format!(r#",{rest}}},"transaction":{{"id":{cycle},"total_order":"#),
            after_op: format!(r#"",{times}}}"#),
        }
    }

    fn write(
        &self,
        out: &mut Vec<u8>,
        row: &RowForm,
        op: Op,
        images: [Option<&[u8]>; 2],
        numbers: Numbers,
    ) -> Option<()> {
        out.clear();
        for (label, image) in [r#"{"before":"#, r#","after":"#].into_iter().zip(images) {
            out.extend_from_slice(label.as_bytes());
            match image {
                Some(mut image) => row.json.as_ref()?.put(out, &mut image)?,
                None => out.extend_from_slice(b"null"),
            }
        }
        let mut put = |text: &str| out.extend_from_slice(text.as_bytes());
        let mut digits = itoa::Buffer::new();
        put(&self.before_snapshot_flag);
        put(if op == Op::Read { "true" } else { "false" });
        put(&self.before_lsn);
        if self.block == SourceBlock::SqlServer {
            put(&format!(r#""{0}","commit_lsn":"{0}""#, as_log_sequence(numbers.lsn)));
        } else {
            put(digits.format(numbers.lsn));
        }
        put(&self.before_order);
        put(digits.format(numbers.total_order));
        put(r#","data_collection_order":"#);
        put(digits.format(numbers.table_order));
        put(r#"},"op":""#);
        put(char::from(op as u8).encode_utf8(&mut [0; 4]));
        put(&self.after_op);
        Some(())
    }
}
