//! Describes the JSON that is published, as JSON Schema.

use serde_json::{Map, Value, json};

use super::json_type::{JsonMember, JsonType};
use super::key::TABLE_FIELD;
use crate::event::layout::Layout;
use crate::event::schema::TABLE_ATTRIBUTE;

const DIALECT: &str = "https://json-schema.org/draft/2020-12/schema";

/// Takes the Avro schema of a key, a value or one of the fixed records.
pub(crate) fn json_schema(subject: &str, avro_text: &str) -> Option<Value> {
    let avro: Value = serde_json::from_str(avro_text).ok()?;
    let described = match (avro["name"].as_str(), JsonType::of(&avro)) {
        (Some("Envelope"), JsonType::Object(mut members)) => {
            let row = JsonType::Optional(JsonType::of_layout(&Layout::of_row(avro_text)?).into());
            for before_or_after in members.iter_mut().take(2) {
                before_or_after.value = row.clone();
            }
            JsonType::Object(members)
        }
        (Some("Key"), _) => {
            let JsonType::Object(mut members) = JsonType::of_layout(&Layout::of_key(avro_text)?)
            else {
                return None;
            };
            if avro.get(TABLE_ATTRIBUTE).is_some() {
                members.push(JsonMember::new(TABLE_FIELD, JsonType::Text));
            }
            JsonType::Object(members)
        }
        (Some("Value"), _) => JsonType::of_layout(&Layout::of_row(avro_text)?),
        (_, other) => other,
    };
    let mut schema = json!({"$schema": DIALECT, "title": subject});
    schema
        .as_object_mut()?
        .append(describe(&described).as_object_mut()?);
    Some(schema)
}

fn describe(kind: &JsonType) -> Value {
    let text_like = |pattern: &str| json!({"type": "string", "pattern": format!("^{pattern}$")});
    const CLOCK: &str = r"\d\d:\d\d:\d\d(\.\d+)?";
    match kind {
        JsonType::Boolean => json!({"type": "boolean"}),
        JsonType::Integer => json!({"type": "integer"}),
        JsonType::Float | JsonType::Double => {
            json!({"anyOf": [{"type": "number"}, {"enum": ["NaN", "Infinity", "-Infinity"]}]})
        }
        JsonType::Text | JsonType::Hex => json!({"type": "string"}),
        JsonType::Base64 => json!({"type": "string", "contentEncoding": "base64"}),
        JsonType::Nested => json!({}),
        JsonType::Decimal { scale: 0 } => text_like(r"-?\d+"),
        JsonType::Decimal { scale } => text_like(&format!(r"-?\d+\.\d{{{scale}}}")),
        JsonType::Date => json!({"type": "string", "format": "date"}),
        // JSON Schema's formats for these demand a zone.
        JsonType::Time { .. } => text_like(CLOCK),
        JsonType::Timestamp { is_utc: false, .. } => {
            text_like(&format!(r"\d{{4}}-\d\d-\d\dT{CLOCK}"))
        }
        JsonType::Timestamp { is_utc: true, .. } => {
            json!({"type": "string", "format": "date-time"})
        }
        JsonType::Optional(inner) if **inner == JsonType::Nested => json!({}),
        JsonType::Optional(inner) | JsonType::NullLast(inner) => {
            json!({"anyOf": [{"type": "null"}, describe(inner)]})
        }
        JsonType::Array(item) => json!({"type": "array", "items": describe(item)}),
        JsonType::Object(members) => {
            let mut properties = Map::new();
            let mut required = Vec::new();
            for member in members {
                properties.insert(member.name.clone(), describe(&member.value));
                if !member.is_absent_if_null() {
                    required.push(&member.name);
                }
            }
            json!({"type": "object", "properties": properties, "required": required})
        }
    }
}
