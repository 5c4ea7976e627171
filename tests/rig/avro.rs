//! Avro to JSON through `apache-avro`, in forms that PostgreSQL takes as input.
//!
//! Unions are unwrapped, fields carry their column's original name, and decimals, dates, times and
//! bytes are strings: `"-2.50"`, `"2024-05-06"`, `"2024-05-06T07:08:09.123456Z"`, `"\\x00ff"`.

use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use jiff::SignedDuration;
use jiff::civil::{DateTime, date};
use serde_json::{Value, json};

pub struct Decoder {
    reader: GenericDatumReader<'static>,
    /// The definition of each field that is renamed or holds decimals, by field name.
    fields: HashMap<String, Value>,
}

impl Decoder {
    pub fn new(schema: &Value) -> Self {
        // The reader borrows its schema, and both are wanted until the tests end.
        let parsed = Box::leak(Box::new(Schema::parse(schema.clone()).unwrap()));
        let mut fields = HashMap::new();
        collect_fields(schema, &mut fields);
        let reader = GenericDatumReader::builder(parsed).build().unwrap();
        Self { reader, fields }
    }

    pub fn decode(&self, mut bytes: &[u8]) -> Value {
        let value = self.reader.read_value(&mut bytes).unwrap();
        assert!(bytes.is_empty(), "bytes left over after {value:?}");
        self.json(value, &Value::Null)
    }

    fn json(&self, value: Avro, field: &Value) -> Value {
        match value {
            Avro::Null => Value::Null,
            Avro::Boolean(value) => json!(value),
            Avro::Int(value) => json!(value),
            Avro::Long(value) => json!(value),
            Avro::Float(value) => float(&format!("{value:?}")),
            Avro::Double(value) => float(&format!("{value:?}")),
            Avro::String(text) | Avro::Enum(_, text) => json!(text),
            Avro::Uuid(value) => json!(value.to_string()),
            Avro::Bytes(bytes) => json!(format!("\\x{}", hex::encode(bytes))),
            Avro::Decimal(value) => json!(decimal(value, scale(field).unwrap())),
            Avro::Date(days) => json!(instant(i64::from(days) * 86_400_000_000).date().to_string()),
            Avro::TimeMillis(millis) => time(i64::from(millis) * 1000),
            Avro::TimeMicros(micros) => time(micros),
            Avro::TimestampMillis(millis) => json!(format!("{}Z", instant(millis * 1000))),
            Avro::TimestampMicros(micros) => json!(format!("{}Z", instant(micros))),
            Avro::LocalTimestampMillis(millis) => json!(instant(millis * 1000).to_string()),
            Avro::LocalTimestampMicros(micros) => json!(instant(micros).to_string()),
            Avro::Union(_, value) => self.json(*value, field),
            Avro::Array(items) => items
                .into_iter()
                .map(|item| self.json(item, field))
                .collect(),
            Avro::Record(fields) => fields.into_iter().map(|field| self.member(field)).collect(),
            other => panic!("no topic should hold {other:?}"),
        }
    }

    fn member(&self, (name, value): (String, Avro)) -> (String, Value) {
        let field = self.fields.get(&name).unwrap_or(&Value::Null);
        let column = field["strandline.column"]
            .as_str()
            .map_or(name, String::from);
        (column, self.json(value, field))
    }
}

fn collect_fields(schema: &Value, fields: &mut HashMap<String, Value>) {
    for field in schema["fields"].as_array().into_iter().flatten() {
        if scale(field).is_some() || field.get("strandline.column").is_some() {
            fields.insert(field["name"].as_str().unwrap().into(), field.clone());
        }
        collect_fields(&field["type"], fields);
    }
    for branch in schema.as_array().into_iter().flatten() {
        collect_fields(branch, fields);
    }
    if let Some(items) = schema.get("items") {
        collect_fields(items, fields);
    }
}

fn scale(schema: &Value) -> Option<u64> {
    match schema {
        Value::Array(branches) => branches.iter().find_map(scale),
        Value::Object(_) => (schema["scale"].as_u64())
            .or_else(|| scale(&schema["type"]))
            .or_else(|| scale(&schema["items"])),
        _ => None,
    }
}

fn decimal(value: apache_avro::Decimal, scale: u64) -> String {
    let unscaled = num_bigint::BigInt::from_signed_bytes_be(&Vec::try_from(value).unwrap());
    let sign = if unscaled < 0.into() { "-" } else { "" };
    let scale = scale as usize;
    let digits = format!("{:0>1$}", unscaled.magnitude().to_string(), scale + 1);
    match digits.split_at(digits.len() - scale) {
        (whole, "") => format!("{sign}{whole}"),
        (whole, fraction) => format!("{sign}{whole}.{fraction}"),
    }
}

/// A JSON number where there is one; otherwise `"NaN"`, `"inf"` or `"-inf"`.
fn float(text: &str) -> Value {
    serde_json::Number::from_f64(text.parse().unwrap()).map_or(json!(text), Value::Number)
}

fn instant(micros: i64) -> DateTime {
    date(1970, 1, 1).at(0, 0, 0, 0) + SignedDuration::from_micros(micros)
}

fn time(micros: i64) -> Value {
    assert!(
        (0..86_400_000_000).contains(&micros),
        "{micros} is not a time of day"
    );
    json!(instant(micros).time().to_string())
}
