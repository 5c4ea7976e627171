//! The Avro schemas of a table's keys and events.
//!
//! Invariant: a schema's text depends on today's catalog and configuration alone. The key's text
//! must never change between releases: its registry id is part of every Kafka key, and a new id
//! would move them all. The text is built here and only validated by `apache-avro`, which would
//! drop the `connect.*` annotations.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::fixed;
use super::layout::{Layout, optional};
use super::source_block::SourceBlock;

/// On a field: the column's name, where Avro forbids it.
pub(crate) const COLUMN_ATTRIBUTE: &str = "strandline.column";
/// On a field of a row: the column's type, as PostgreSQL names it or its counterpart.
pub(crate) const TYPE_ATTRIBUTE: &str = "strandline.type";
/// On a field: it holds an HMAC of the column.
pub(crate) const HASHED_ATTRIBUTE: &str = "strandline.hashed";
/// On a record whose wire form does not name its table otherwise: the table's label.
pub(crate) const TABLE_ATTRIBUTE: &str = "strandline.table";

pub(crate) struct FieldSpec<'a> {
    pub(crate) name: String,
    pub(crate) column: &'a str,
    pub(crate) avro: &'a Value,
    pub(crate) sql_type: Option<String>,
    pub(crate) hashed: bool,
}

impl FieldSpec<'_> {
    fn json(&self, nullable: bool, defined: &mut HashSet<String>) -> Value {
        let avro = define_once(self.avro.clone(), defined);
        let mut field = if nullable {
            optional_field(&self.name, avro)
        } else {
            json!({"name": self.name, "type": avro})
        };
        if self.name != self.column {
            field[COLUMN_ATTRIBUTE] = json!(self.column);
        }
        if self.hashed {
            field[HASHED_ATTRIBUTE] = json!(true);
        }
        field
    }
}

/// Avro lets a record be defined once in a schema; later uses name it.
fn define_once(mut avro: Value, defined: &mut HashSet<String>) -> Value {
    if let Some(name) = full_name(&avro)
        && !defined.insert(name.clone())
    {
        return json!(name);
    }
    for inner in inner_types(&mut avro) {
        *inner = define_once(inner.take(), defined);
    }
    avro
}

/// The types of a union's branches, of an array's items or of a record's fields.
pub(super) fn inner_types(avro: &mut Value) -> Vec<&mut Value> {
    let mut types = Vec::new();
    match avro {
        Value::Array(branches) => types.extend(branches),
        Value::Object(attributes) => {
            for (name, value) in attributes {
                match (name.as_str(), value) {
                    ("items", item) => types.push(item),
                    ("fields", Value::Array(fields)) => {
                        types.extend(fields.iter_mut().filter_map(|it| it.get_mut("type")));
                    }
                    _ => {}
                }
            }
        }
        _ => {}
    }
    types
}

/// `None` for a type that has no name.
pub(super) fn full_name(avro: &Value) -> Option<String> {
    let namespace = avro["namespace"].as_str()?;
    Some(format!("{namespace}.{}", avro["name"].as_str()?))
}

fn optional_field(name: &str, avro: Value) -> Value {
    json!({"name": name, "type": ["null", avro], "default": null})
}

fn record(namespace: &str, name: &str, fields: Value) -> Value {
    json!({
        "type": "record", "name": name, "namespace": namespace, "fields": fields,
        "connect.name": format!("{namespace}.{name}"),
    })
}

pub(crate) fn key<'a>(namespace: &str, fields: impl Iterator<Item = &'a FieldSpec<'a>>) -> Value {
    let mut defined = HashSet::new();
    let fields = fields.map(|field| field.json(false, &mut defined));
    record(namespace, "Key", fields.collect())
}

/// The key of a table with `key = "all"`.
pub(crate) fn whole_row_key(namespace: &str) -> Value {
    let fields = json!([{"name": "digest", "type": "string"}, {"name": "copy", "type": "long"}]);
    record(namespace, "Key", fields)
}

/// Every field outside the key is nullable, so that columns can come and go.
pub(crate) fn row(namespace: &str, fields: &[FieldSpec], key: &[usize]) -> Value {
    let mut defined = HashSet::new();
    let row = fields.iter().enumerate().map(|(index, spec)| {
        let mut field = spec.json(!key.contains(&index), &mut defined);
        if let Some(sql_type) = &spec.sql_type {
            field[TYPE_ATTRIBUTE] = json!(sql_type);
        }
        field
    });
    record(namespace, "Value", row.collect())
}

/// The type of a document's field that holds one [`row`], or a list of them.
pub(crate) fn nested(row: Value, is_many: bool) -> Value {
    if is_many {
        json!({"type": "array", "items": row})
    } else {
        row
    }
}

/// The row in a type of [`nested`]. `None` for any other type.
pub(super) fn nested_row(avro: &Value) -> Option<&Value> {
    let record = avro.get("items").unwrap_or(avro);
    (record["name"] == "Value").then_some(record)
}

/// Debezium's envelope.
pub(crate) fn envelope(namespace: &str, row: Value, block: SourceBlock) -> Value {
    let fields = json!([
        optional_field("before", row),
        optional_field("after", json!("Value")),
        {"name": "source", "type": block.schema()},
        optional_field("transaction", fixed::TRANSACTION_BLOCK.json()),
        {"name": "op", "type": "string"},
        optional_field("ts_ms", json!("long")),
        optional_field("ts_us", json!("long")),
        optional_field("ts_ns", json!("long")),
    ]);
    let mut envelope = record(namespace, "Envelope", fields);
    envelope["connect.version"] = json!(2);
    envelope
}

/// The full name of the record that a schema's text defines.
pub(crate) fn record_name(text: &str) -> Option<String> {
    let schema: Value = serde_json::from_str(text).ok()?;
    schema["connect.name"].as_str().map(str::to_owned)
}

/// The row's record in a value schema.
pub(crate) fn row_of(value: &Value) -> Option<&Value> {
    let fields = &value["fields"];
    if value["name"] == "Value" {
        Some(value)
    } else if fields[0]["name"] == "before" && fields[1]["name"] == "after" {
        optional(&fields[0]["type"])
    } else {
        None
    }
}

/// Whether two key schemas differ only in the labels that they list for an enum. Keys are then the
/// same bytes.
pub(crate) fn is_same_key(published: &str, today: &str) -> bool {
    let without_labels = |text: &str| {
        let schema: Value = serde_json::from_str(text).ok()?;
        let name = ["connect.name", TABLE_ATTRIBUTE].map(|attribute| schema[attribute].clone());
        let mut layout = Layout::of_key(text)?;
        for field in &mut layout.fields {
            for path in [
                "/connect.parameters/allowed",
                "/items/1/connect.parameters/allowed",
            ] {
                field.avro.pointer_mut(path).map(Value::take);
            }
        }
        Some((name, layout))
    };
    without_labels(published).is_some_and(|key| Some(key) == without_labels(today))
}
