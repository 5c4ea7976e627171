//! Writes and reads Debezium's envelope in JSON.
//!
//! Invariant: the envelope has the fields of the Avro one, in the same order.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::json_type::JsonType;
use crate::config::TableName;
use crate::event::envelope::{CycleFacts, Numbers, Op, RecordContents};
use crate::event::source_block::{LOG_FILE, SourceBlock, as_log_sequence, from_log_sequence};

/// The parts that all of a table's events in a cycle share. The fields are those of the Avro
/// envelope's writer.
pub(super) struct JsonEnvelopeWriter {
    block: SourceBlock,
    before_snapshot_flag: String,
    before_lsn: String,
    before_order: String,
    after_op: String,
}

impl JsonEnvelopeWriter {
    pub(super) fn new(block: SourceBlock, table: &TableName, cycle: &CycleFacts) -> Self {
        let members = |object: Value| {
            let text = object.to_string();
            text[1..text.len() - 1].to_owned()
        };
        let head = members(json!({
            "version": env!("CARGO_PKG_VERSION"), "connector": cycle.database_kind,
            "name": cycle.connector, "ts_ms": cycle.read_at / 1000,
        }));
        let database = block.database(cycle.database, table);
        let snapshot = members(json!({
            "db": database, "sequence": null,
            "ts_us": cycle.read_at, "ts_ns": cycle.read_at.saturating_mul(1000),
        }));
        let (place, number, rest) = match block {
            SourceBlock::Usual => (
                json!({"schema": table.schema, "table": table.table, "txId": cycle.cycle_number}),
                "lsn",
                json!({"xmin": null, "origin": null, "origin_lsn": null}),
            ),
            SourceBlock::MySql | SourceBlock::MariaDb => (
                json!({"table": table.table, "server_id": 0, "gtid": null, "file": LOG_FILE}),
                "pos",
                json!({"row": 0, "thread": null, "query": null}),
            ),
            SourceBlock::SqlServer => (
                json!({"schema": table.schema, "table": table.table}),
                "change_lsn",
                json!({"event_serial_no": 1}),
            ),
        };
        let [place, rest] = [place, rest].map(members);
        let at = cycle.published_at;
        let times =
            members(json!({"ts_ms": at / 1000, "ts_us": at, "ts_ns": at.saturating_mul(1000)}));
        let cycle = json!(cycle.cycle_id);
        Self {
            block,
            before_snapshot_flag: format!(r#","source":{{{head},"snapshot":""#),
            before_lsn: format!(r#"",{snapshot},{place},"{number}":"#),
            before_order: format!(r#",{rest}}},"transaction":{{"id":{cycle},"total_order":"#),
            after_op: format!(r#"",{times}}}"#),
        }
    }

    pub(super) fn write(
        &self,
        out: &mut Vec<u8>,
        row: &JsonType,
        op: Op,
        images: [Option<&[u8]>; 2],
        numbers: Numbers,
    ) -> Option<()> {
        out.clear();
        for (label, image) in [r#"{"before":"#, r#","after":"#].into_iter().zip(images) {
            out.extend_from_slice(label.as_bytes());
            match image {
                Some(mut image) => row.put(out, &mut image)?,
                None => out.extend_from_slice(b"null"),
            }
        }
        let mut put = |text: &str| out.extend_from_slice(text.as_bytes());
        let mut digits = itoa::Buffer::new();
        put(&self.before_snapshot_flag);
        put(if op == Op::Read { "true" } else { "false" });
        put(&self.before_lsn);
        if self.block == SourceBlock::SqlServer {
            let lsn = as_log_sequence(numbers.lsn);
            put(&format!(r#""{lsn}","commit_lsn":"{lsn}""#));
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

/// `None` if the value is not an envelope that [`JsonEnvelopeWriter`] has written.
#[inline]
pub(super) fn read(value: &[u8]) -> Option<RecordContents<'_>> {
    let envelope: JsonEnvelope = serde_json::from_slice(value).ok()?;
    let source = envelope.source;
    let as_sql_server = || from_log_sequence(source.commit_lsn.as_deref()?);
    Some(RecordContents {
        op: Op::from_byte(envelope.op.try_into().ok()?)?,
        lsn: source.lsn.or_else(as_sql_server)?,
        read_at: source.ts_us,
        before: envelope.before.map(|row| row.get().as_bytes()),
        after: envelope.after.map(|row| row.get().as_bytes()),
    })
}

/// The envelope's `after`. It asks less of the rest than [`read`] does.
#[inline]
pub(super) fn read_after(value: &[u8]) -> Option<Option<&[u8]>> {
    let envelope: JsonEnvelope = serde_json::from_slice(value).ok()?;
    Some(envelope.after.map(|row| row.get().as_bytes()))
}
