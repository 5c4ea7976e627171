//! A row's key in Kafka.
//!
//! Invariant: Kafka keys and rows map one to one, also where tables share a topic, since compaction
//! goes by the key's bytes. An Avro key begins with its table's schema id, and a stream's JSON key
//! ends with its table's name.

use serde_json::Value;

use super::json_type::JsonType;
use crate::config::Format;
use crate::event::avro::{self, SchemaId};
use crate::event::layout::Layout;
use crate::event::schema::TABLE_ATTRIBUTE;

/// The field with which Debezium names a key's table, where several tables share a topic.
pub(crate) const TABLE_FIELD: &str = "__dbz__physicalTableIdentifier";

#[derive(Debug, Clone)]
pub(crate) struct KeyForm {
    schema: SchemaId,
    json: Option<JsonType>,
    /// What tells the table's keys from others': the frame, or all that follows the key's columns.
    tag: Vec<u8>,
}

impl KeyForm {
    pub(crate) fn avro(schema: SchemaId) -> Self {
        let mut tag = Vec::new();
        avro::frame(&mut tag, schema);
        Self {
            schema,
            json: None,
            tag,
        }
    }

    /// `None` if the text is not a key's schema.
    pub(crate) fn new(format: Format, schema: SchemaId, text: &str) -> Option<Self> {
        if format == Format::Avro {
            return Some(Self::avro(schema));
        }
        let record: Value = serde_json::from_str(text).ok()?;
        let tag = match record.get(TABLE_ATTRIBUTE) {
            Some(table) => format!(",\"{TABLE_FIELD}\":{table}}}"),
            None => "}".to_owned(),
        };
        Some(Self {
            schema,
            json: Some(JsonType::of_layout(&Layout::of_key(text)?)),
            tag: tag.into(),
        })
    }

    pub(crate) fn tag(&self) -> &[u8] {
        &self.tag
    }

    /// The tags of the tables that a key may be of.
    #[inline]
    pub(crate) fn tags_of(format: Format, key: &[u8]) -> [Option<&[u8]>; 2] {
        match format {
            Format::Avro => [
                avro::unframe(key).map(|(_, datum)| &key[..key.len() - datum.len()]),
                None,
            ],
            Format::Json => {
                let field = key
                    .windows(TABLE_FIELD.len())
                    .rposition(|window| window == TABLE_FIELD.as_bytes());
                [
                    field.and_then(|start| key.get(start.checked_sub(",\"".len())?..)),
                    Some(b"}"),
                ]
            }
        }
    }

    /// Makes `out` the Kafka key of an Avro key.
    #[inline]
    pub(crate) fn write(&self, out: &mut Vec<u8>, datum: &[u8]) -> Option<()> {
        super::write_datum(out, self.json.as_ref(), self.schema, datum)?;
        if self.json.is_some() {
            out.pop();
            out.extend_from_slice(&self.tag);
        }
        Some(())
    }

    /// The Avro key, if [`Self::write`] gives just these bytes for it.
    #[inline]
    pub(crate) fn read<'a>(&self, key: &'a [u8], buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let Some(json) = &self.json else {
            return key.strip_prefix(&self.tag[..]);
        };
        let mut text = [key.strip_suffix(&self.tag[..])?, b"}"].concat();
        buffer.clear();
        json.take(buffer, &mut &text[..])?;
        self.write(&mut text, buffer)?;
        (text == key).then_some(buffer)
    }
}
