//! Keys and values as JSON, whichever schema each has.
//!
//! Invariant: what is not of the connector's format is shown as it is, in hex.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::de::IgnoredAny;

use crate::config::Format;
use crate::error::Result;
use crate::event::avro::{self, SchemaId};
use crate::event::json::Decoder;
use crate::event::schema::record_name;
use crate::kafka::log::Registry;
use crate::kafka::registry::SchemaRegistry;

pub(super) struct Decoders {
    format: Format,
    registry: Option<SchemaRegistry>,
    known: BTreeMap<SchemaId, Option<Decoder>>,
    record_names: BTreeMap<SchemaId, Option<String>>,
}

impl Decoders {
    pub(super) fn new(format: Format, registry: Option<SchemaRegistry>) -> Self {
        Self {
            format,
            registry,
            known: BTreeMap::new(),
            record_names: BTreeMap::new(),
        }
    }

    /// For a schema that no registry has.
    pub(super) fn note_name(&mut self, id: SchemaId, schema: &str) {
        let name = self.record_names.entry(id);
        name.or_insert_with(|| record_name(schema));
    }

    pub(super) fn get(&mut self, id: SchemaId) -> Result<Option<&Decoder>> {
        let decoder = match self.known.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let text = self.registry.fetch(id)?;
                if let Some(text) = &text {
                    self.record_names.insert(id, record_name(text));
                }
                unknown.insert(text.and_then(|text| Decoder::new(&text)))
            }
        };
        Ok(decoder.as_ref())
    }

    /// A key's schema names its table. Earlier keys of a table had other ids, and the same name.
    pub(super) fn table_of<'t, T>(
        &self,
        tables: &'t BTreeMap<SchemaId, T>,
        schema: SchemaId,
    ) -> Option<&'t T> {
        tables.get(&schema).or_else(|| {
            let name_of = |id: &SchemaId| self.record_names.get(id)?.as_ref();
            let name = name_of(&schema)?;
            let (_, table) = tables.iter().find(|(id, _)| name_of(id) == Some(name))?;
            Some(table)
        })
    }

    pub(super) fn put(&mut self, out: &mut Vec<u8>, bytes: Option<&[u8]>) -> Result<()> {
        let Some(bytes) = bytes else {
            out.extend_from_slice(b"null");
            return Ok(());
        };
        let start = out.len();
        let decoded = match (self.format, avro::unframe(bytes)) {
            (Format::Avro, Some((id, datum))) => self.get(id)?.and_then(|it| it.put(out, datum)),
            (Format::Avro, None) => None,
            (Format::Json, _) => put_on_one_line(out, bytes),
        };
        if decoded.is_none() {
            out.truncate(start);
            out.extend(format!(r#"{{"undecodable":"{}"}}"#, hex::encode(bytes)).bytes());
        }
        Ok(())
    }
}

/// Unparsed, so that no digit is lost. In valid JSON a line break is white space.
fn put_on_one_line(out: &mut Vec<u8>, json: &[u8]) -> Option<()> {
    serde_json::from_str::<IgnoredAny>(str::from_utf8(json).ok()?).ok()?;
    let unbroken = |&byte: &u8| {
        if matches!(byte, b'\r' | b'\n') {
            b' '
        } else {
            byte
        }
    };
    out.extend(json.trim_ascii().iter().map(unbroken));
    Some(())
}
