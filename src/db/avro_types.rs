//! The Avro types that the back ends share: logical types, and Debezium's and Kafka Connect's own.
//!
//! Invariant: attributes stand in Debezium's order, so a registry gives equal key schemas one id.

use serde_json::{Value, json};

use crate::config::TimePrecision;

/// Kafka Connect ignores some logical types, and needs a `connect.name` to keep their meaning.
pub(super) fn annotated(wire: &str, logical: &str, connect_name: &str) -> Value {
    json!({"type": wire, "logicalType": logical, "connect.name": connect_name})
}

/// `name` is `time`, `timestamp` or `timestamptz`.
pub(super) fn temporal(name: &str, precision: TimePrecision) -> Value {
    use TimePrecision::{Micros, Millis};
    let micro_timestamp = "io.debezium.time.MicroTimestamp";
    let connect_timestamp = "org.apache.kafka.connect.data.Timestamp";
    match (name, precision) {
        ("time", Micros) => annotated("long", "time-micros", "io.debezium.time.MicroTime"),
        ("time", Millis) => json!({"type": "int", "logicalType": "time-millis"}),
        ("timestamp", Micros) => annotated("long", "local-timestamp-micros", micro_timestamp),
        ("timestamp", Millis) => annotated("long", "local-timestamp-millis", connect_timestamp),
        (_, Micros) => annotated("long", "timestamp-micros", micro_timestamp),
        (_, Millis) => json!({"type": "long", "logicalType": "timestamp-millis"}),
    }
}

pub(super) fn named(wire: &str, class: &str) -> Value {
    json!({"type": wire, "connect.version": 1, "connect.name": format!("io.debezium.{class}")})
}

pub(super) fn with_parameters(wire: &str, class: &str, parameters: Value) -> Value {
    let class = format!("io.debezium.data.{class}");
    json!({
        "type": wire, "connect.version": 1, "connect.parameters": parameters, "connect.name": class,
    })
}

pub(super) fn connect(wire: &str, class: &str, logical: &str) -> Value {
    let class = format!("org.apache.kafka.connect.data.{class}");
    json!({"type": wire, "connect.version": 1, "connect.name": class, "logicalType": logical})
}

/// Where no digits are declared, Connect's converters write 64.
pub(super) fn connect_decimal(digits: Option<i32>, scale: i32) -> Value {
    let mut parameters = json!({"scale": scale.to_string()});
    if let Some(digits) = digits {
        parameters["connect.decimal.precision"] = json!(digits.to_string());
    }
    json!({
        "type": "bytes", "scale": scale, "precision": digits.unwrap_or(64),
        "connect.version": 1, "connect.parameters": parameters,
        "connect.name": "org.apache.kafka.connect.data.Decimal", "logicalType": "decimal",
    })
}

pub(super) fn int16() -> Value {
    json!({"type": "int", "connect.type": "int16"})
}

pub(super) fn decimal(digits: i64, scale: i64) -> Value {
    json!({"type": "bytes", "logicalType": "decimal", "precision": digits, "scale": scale})
}

pub(super) fn date() -> Value {
    json!({"type": "int", "logicalType": "date"})
}

pub(super) fn json_text() -> Value {
    json!({"type": "string", "connect.name": "io.debezium.data.Json"})
}
