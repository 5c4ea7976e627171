//! The schemas of published records, by id: from the mirror, the checkpoint or the registry.

use std::collections::BTreeMap;
use std::collections::btree_map;

use crate::checkpoint::Checkpoint;
use crate::delta::digest::MirrorEntry;
use crate::error::{Error, Kind, Result};
use crate::event::avro::SchemaId;
use crate::event::layout::Layout;
use crate::event::wire::{Received, RowForm};
use crate::kafka::log::Registry;
use crate::mirror::Mirror;

pub(crate) fn fetch_schema(
    registry: &mut dyn Registry,
    checkpoint: &Checkpoint,
    id: SchemaId,
) -> Result<Option<String>> {
    match checkpoint.schemas.get(&id) {
        Some(text) => Ok(Some(text.to_string())),
        None => registry.fetch(id),
    }
}

/// The mirror keeps every schema that it meets, so that a diff never waits for the registry.
pub(crate) fn schema_text(
    registry: &mut dyn Registry,
    checkpoint: &Checkpoint,
    mirror: &Mirror,
    id: SchemaId,
) -> Result<Option<String>> {
    if let Some(text) = mirror.schema(id)? {
        return Ok(Some(text));
    }
    let text = fetch_schema(registry, checkpoint, id)?;
    if let Some(text) = &text {
        mirror.remember_schema(id, text)?;
    }
    Ok(text)
}

pub(super) struct Schemas<'a> {
    registry: &'a mut dyn Registry,
    checkpoint: &'a Checkpoint,
    mirror: &'a Mirror,
    rows: BTreeMap<SchemaId, Option<RowForm>>,
    buffer: Vec<u8>,
}

impl<'a> Schemas<'a> {
    pub(super) fn new(
        registry: &'a mut dyn Registry,
        checkpoint: &'a Checkpoint,
        mirror: &'a Mirror,
    ) -> Self {
        Self {
            registry,
            checkpoint,
            mirror,
            rows: BTreeMap::new(),
            buffer: Vec::new(),
        }
    }

    pub(super) fn key_layout(&mut self, topic: &str, id: SchemaId) -> Result<Layout> {
        let text = schema_text(self.registry, self.checkpoint, self.mirror, id)?;
        text.and_then(|text| Layout::of_key(&text))
            .ok_or_else(|| lost_key_schema(topic, id))
    }

    /// What a record leaves in the mirror: `None` for a delete.
    #[inline]
    pub(super) fn entry<'r>(&'r mut self, record: Received<'r>) -> Result<Option<MirrorEntry<'r>>> {
        let form = self.checkpoint.head.form;
        if record.value.is_none() {
            return Ok(None);
        }
        let Some((_, schema)) = record.schemas(form) else {
            return Ok(Some(MirrorEntry::FOREIGN));
        };
        let rows = match self.rows.entry(schema) {
            btree_map::Entry::Occupied(known) => known.into_mut(),
            btree_map::Entry::Vacant(unknown) => {
                let text = schema_text(self.registry, self.checkpoint, self.mirror, schema)?;
                let row = text.and_then(|text| Layout::of_row(&text));
                unknown.insert(row.map(|row| RowForm::new(form, row.into())))
            }
        };
        let buffer = &mut self.buffer;
        let after = rows.as_ref().and_then(|rows| rows.after(record, buffer));
        Ok(match after {
            Some(after) => after.map(|image| MirrorEntry { schema, image }),
            None => Some(MirrorEntry::FOREIGN),
        })
    }
}

pub(super) fn lost_key_schema(topic: &str, id: SchemaId) -> Error {
    Kind::Fatal.error(format!(
        "the schema registry, or with JSON the state topic, no longer has schema {id}, \
         in which the keys of {topic} are written; restore it, or delete the topic \
         and run `strandline resync` for its tables"
    ))
}
