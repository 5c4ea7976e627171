//! Keys and rows as JSON that people can read.

use serde_json::{Value, json};

use crate::event::json::Decoder;
use crate::event::schema;
use crate::plan::Table;

pub(super) fn key(table: &Table, sort_key: &[u8]) -> Value {
    let text = table.show_key(sort_key);
    let key = serde_json::from_str(&text).ok().filter(Value::is_object);
    key.unwrap_or_else(|| json!({"undecodable": text}))
}

pub(super) fn row(table: &Table, image: &[u8]) -> Value {
    let decode = || {
        let value: Value = serde_json::from_str(&table.output.value.text).ok()?;
        let decoder = Decoder::new(&schema::row_of(&value)?.to_string())?;
        decoder.decode_image(&table.output.value.layout, image)
    };
    decode().unwrap_or_else(|| json!({"undecodable": hex::encode(image)}))
}

/// Bytes that another program wrote: as text if that is what they are.
pub(super) fn bytes(bytes: &[u8]) -> Value {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains(char::is_control) => json!(text),
        _ => json!({"undecodable": hex::encode(bytes)}),
    }
}
