//! The table mapping of each pair of schemas met so far. Events name theirs by its place here.

use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value;

use crate::apply::choice::Choice;
use crate::checkpoint::{Checkpoint, TableState};
use crate::config::{Form, Format, TableName};
use crate::error::{Error, Kind, Result};
use crate::event::avro::{self, SchemaId};
use crate::event::envelope::Envelope;
use crate::event::layout::Layout;
use crate::event::schema::TABLE_ATTRIBUTE;
use crate::event::wire::{EventReader, KeyForm, Received, ReceivedEvent, RowForm};
use crate::kafka::log::{Record, Registry};
use crate::kafka::registry::SchemaRegistry;
use crate::replay::fetch_schema;
use crate::target::{TableMapping, show_key};

pub(crate) struct Mappings {
    pub(super) registry: Option<SchemaRegistry>,
    pub(super) form: Form,
    /// The choice must not change once a mapping has been made.
    pub(crate) choice: Choice,
    known: Vec<(Rc<TableMapping>, EventReader)>,
    places: HashMap<(SchemaId, SchemaId), usize>,
    /// Events come in runs, so most have the mapping of the one before.
    last: usize,
}

impl std::ops::Index<usize> for Mappings {
    type Output = Rc<TableMapping>;

    fn index(&self, place: usize) -> &Rc<TableMapping> {
        &self.known[place].0
    }
}

impl Mappings {
    pub(crate) fn new(registry: Option<SchemaRegistry>, form: Form, choice: Choice) -> Self {
        Self {
            registry,
            form,
            choice,
            known: Vec::new(),
            places: HashMap::new(),
            last: 0,
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &TableMapping> {
        self.known.iter().map(|(mapping, _)| &**mapping)
    }

    pub(crate) fn at<'p>(&self, places: impl IntoIterator<Item = &'p usize>) -> Vec<&TableMapping> {
        places.into_iter().map(|&place| &*self[place]).collect()
    }

    /// A record's mapping and event. `None` if it is no event.
    #[inline]
    pub(crate) fn decode<'a>(
        &'a mut self,
        checkpoint: &Checkpoint,
        record: Received<'a>,
    ) -> Result<Option<(usize, ReceivedEvent<'a>)>> {
        let Some(ids) = record.schemas(self.form) else {
            return Ok(None);
        };
        let table_in_envelope = |row: &Layout| {
            let Envelope { schema, table, .. } =
                Envelope::read(row, avro::unframe(record.value?)?.1)?;
            let [schema, table] =
                [schema, table].map(|name| String::from_utf8_lossy(name).into_owned());
            Some(TableName { schema, table })
        };
        let place = self.find(checkpoint, ids, table_in_envelope)?;
        Ok(place.and_then(|place| Some((place, self.known[place].1.read(record)?))))
    }

    /// The mapping that the checkpoint has for a table.
    pub(crate) fn of_table(
        &mut self,
        checkpoint: &Checkpoint,
        label: &str,
        state: &TableState,
    ) -> Result<Option<usize>> {
        self.find(checkpoint, (state.key.id, state.value.id), |_| {
            label.parse().ok()
        })
    }

    /// `None` if these schemas are unknown, or not a table's. `table` is asked unless they name it.
    #[inline]
    fn find(
        &mut self,
        checkpoint: &Checkpoint,
        ids: (SchemaId, SchemaId),
        table: impl FnOnce(&Layout) -> Option<TableName>,
    ) -> Result<Option<usize>> {
        if matches!(self.known.get(self.last), Some((last, _)) if last.ids == ids) {
            return Ok(Some(self.last));
        }
        if !self.places.contains_key(&ids) {
            let key_schema = fetch_schema(&mut self.registry, checkpoint, ids.0)?;
            let value_schema = fetch_schema(&mut self.registry, checkpoint, ids.1)?;
            let found = key_schema
                .zip(value_schema)
                .and_then(|(key, value)| self.describe(ids, key, &value, table));
            let Some((mapping, reader)) = found else {
                return Ok(None);
            };
            self.choice.check_alone(&mapping.source, checkpoint)?;
            self.places.insert(ids, self.known.len());
            self.known.push((Rc::new(mapping), reader));
        }
        self.last = self.places[&ids];
        Ok(Some(self.last))
    }

    fn describe(
        &self,
        ids: (SchemaId, SchemaId),
        key_schema: String,
        value_schema: &str,
        table: impl FnOnce(&Layout) -> Option<TableName>,
    ) -> Option<(TableMapping, EventReader)> {
        let key = Layout::of_key(&key_schema)?;
        let row = Layout::of_row(value_schema)?;
        let value_schema: Value = serde_json::from_str(value_schema).ok()?;
        let source = match value_schema[TABLE_ATTRIBUTE].as_str() {
            Some(label) => label.parse().ok()?,
            None => table(&row)?,
        };
        let key_form = KeyForm::new(self.form.format, ids.0, &key_schema)?;
        let row_form = RowForm::new(self.form, row.clone().into());
        let reader = EventReader::new(key_form, key.clone(), row_form);
        let table = self.choice.destination(&source);
        let mapping = TableMapping {
            ids,
            source,
            table,
            soft_delete: self.choice.soft_delete.clone(),
            restamped: Vec::new(),
            is_read_back: false,
            key,
            row,
            key_schema,
        };
        Some((mapping, reader))
    }

    pub(super) fn undecodable(
        &mut self,
        checkpoint: &Checkpoint,
        record: Record,
        offset: i64,
    ) -> Error {
        let topic = record.topic;
        let partition = record.partition;
        let key = record.key.unwrap_or_default();
        let key_schema = avro::unframe(key).map(|(id, _)| id);
        let recorded = checkpoint.topics.get(topic);
        let tables = recorded.into_iter().flat_map(|state| &state.tables);
        let likeliest = tables.min_by_key(|(_, table)| key_schema != Some(table.key.id));
        let table = likeliest.and_then(|(label, _)| label.parse::<TableName>().ok());
        let table = table.map_or("unknown".to_owned(), |table| table.to_string());
        let key = self.show_key(key);
        Kind::Fatal.error(format!(
            "topic {topic}, partition {partition}, offset {offset}, table {table}, key {key}: \
             the record cannot be decoded as an event, so another program wrote it or its schema \
             is lost; run `strandline resync` for the table, and then `strandline apply --reload`"
        ))
    }

    /// Any record's key, for a message.
    fn show_key(&mut self, key: &[u8]) -> String {
        let decoded = match self.form.format {
            Format::Avro => avro::unframe(key)
                .and_then(|(id, datum)| Some(show_key(&self.registry.fetch(id).ok()??, datum))),
            Format::Json => serde_json::from_slice::<Value>(key)
                .ok()
                .map(|key| format!("{:.200}", key.to_string())),
        };
        decoded.unwrap_or_else(|| format!("\"{}\"", key[..key.len().min(100)].escape_ascii()))
    }
}
