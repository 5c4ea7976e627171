//! Reads JSON and flat records as the envelopes that they stand for, so that one set of checks serves every form.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{Record, Rig};

impl Rig {
    fn has_setting(&self, key: &str, value: &str) -> bool {
        self.settings
            .borrow()
            .get(key)
            .and_then(toml::Value::as_str)
            == Some(value)
    }

    pub fn has_registry(&self) -> bool {
        !self.has_setting("format", "json")
    }

    pub(super) fn decode_datum(&self, bytes: &[u8]) -> Value {
        if self.has_registry() {
            return self.registry.decode(bytes);
        }
        let mut value: Value =
            serde_json::from_slice(bytes).unwrap_or_else(|_| panic!("not JSON: {bytes:?}"));
        value
            .as_object_mut()
            .map(|key| key.shift_remove("__dbz__physicalTableIdentifier"));
        value
    }

    /// `before` is the row that the records so far have left, and a delete becomes an event and its tombstone.
    pub(super) fn unflatten(&self, records: Vec<Record>) -> Vec<Record> {
        if !self.has_setting("shape", "flat") {
            return records;
        }
        let mut rows = HashMap::new();
        let mut envelopes = Vec::new();
        for record in records {
            let Some(op) = record.headers.get("__op").map(String::as_str) else {
                // A row without headers is another program's. If it were ours, its cycle would lack an event.
                envelopes.extend(
                    Some(record)
                        .filter(|it| !self.is_change_topic(&it.topic) || it.value.is_null()),
                );
                continue;
            };
            let number = |name: &str| record.headers[name].parse::<i64>().unwrap();
            let (schema, table) = record.headers["table"].split_once('.').unwrap();
            let [schema, table] =
                [schema, table].map(|name| name.trim_matches('"').replace("\"\"", "\""));
            let before = rows.insert(
                (record.topic.clone(), record.raw_key.clone()),
                record.value.clone(),
            );
            let value = json!({
                "before": before.filter(|_| op != "r"),
                "after": record.value,
                "op": op,
                "source": {"schema": schema, "table": table, "lsn": number("__lsn"), "ts_us": number("__source_ts_us")},
                "transaction": {
                    "id": record.headers["__transaction_id"],
                    "total_order": number("__transaction_total_order"),
                    "data_collection_order": number("__transaction_data_collection_order"),
                },
            });
            envelopes.push(Record {
                value,
                ..record.clone()
            });
            envelopes.extend(record.value.is_null().then_some(record));
        }
        envelopes
    }
}
