//! A document for a table in a database: its key's columns, and all of it as JSON in one more.

use serde_json::json;

use super::avro::put_bytes;
use super::layout::{Field, Layout, Wire};
use super::original::Cell;
use super::wire::JsonType;

const COLUMN: &str = "document";

/// Turns the documents of one schema into such rows.
pub(crate) struct JsonColumn {
    nested: Layout,
    json: JsonType,
    pub(crate) layout: Layout,
}

impl JsonColumn {
    /// `None` for a table that is no document.
    pub(crate) fn of(nested: &Layout) -> Option<Self> {
        if !nested.is_document() {
            return None;
        }
        let mut layout = nested.clone();
        layout.fields.retain(|field| !field.nullable);
        let mut name = COLUMN.to_owned();
        while layout.position(&name).is_some() {
            name.push('_');
        }
        layout.fields.push(Field {
            column: name.clone(),
            name,
            sql_type: Some("jsonb".to_owned()),
            nullable: true,
            wire: Wire::String,
            avro: json!({"type": "string", "connect.name": "io.debezium.data.Json"}),
            hashed: false,
        });
        Some(Self {
            nested: nested.clone(),
            json: JsonType::of_layout(nested),
            layout,
        })
    }

    /// `None` if the image is malformed.
    pub(crate) fn convert<'a>(&self, image: &[u8], row: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let [mut text, mut value] = [Vec::new(), Vec::new()];
        self.json.put(&mut text, &mut self.nested.split(image).0)?;
        put_bytes(&mut value, &text);
        let cells = self.nested.cells(image).zip(&self.nested.fields);
        let key = cells.filter_map(|(cell, field)| (!field.nullable).then_some(cell));
        let document = Cell {
            value: Some(&value),
            original: None,
        };
        self.layout.write_image(row, key.chain([document]))?;
        Some(row)
    }
}
