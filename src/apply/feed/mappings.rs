//! The table mapping of each pair of schemas met so far. Events name theirs by its place here.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use serde_json::Value;

use crate::apply::choice::Choice;
use crate::apply::published::table_names;
use crate::checkpoint::{Checkpoint, TableState};
use crate::config::{Form, Format, TableName};
use crate::error::{Error, Kind, Result};
use crate::event::avro::{self, SchemaId};
use crate::event::envelope::Envelope;
use crate::event::json_column::JsonColumn;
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
    /// Updates come with their old rows.
    pub(crate) with_old_rows: bool,
    /// A document comes as its key and one column of JSON. Set before any mapping is made.
    pub(crate) with_json_columns: bool,
    /// The tables of which no two have one destination.
    checked: BTreeSet<TableName>,
    known: Vec<Known>,
    places: HashMap<(SchemaId, SchemaId), usize>,
    /// Events come in runs, so most have the mapping of the one before.
    last: usize,
}

struct Known {
    mapping: Rc<TableMapping>,
    /// The row with the source's names for its columns.
    published: Rc<Layout>,
    reader: EventReader,
    json_column: Option<JsonColumn>,
    /// For the images that `json_column` makes of one event.
    rows: [Vec<u8>; 3],
}

impl Known {
    #[inline]
    fn read<'a>(
        &'a mut self,
        record: Received<'a>,
        with_old_row: bool,
    ) -> Option<ReceivedEvent<'a>> {
        let mut event = self.reader.read(record, with_old_row)?;
        if let Some(json_column) = &self.json_column {
            let images = [
                Some(&mut event.row),
                event.replaces.as_mut(),
                event.before.as_mut(),
            ];
            for (image, row) in images.into_iter().zip(&mut self.rows) {
                if let Some(image) = image {
                    *image = json_column.convert(image, row)?;
                }
            }
        }
        Some(event)
    }
}

impl std::ops::Index<usize> for Mappings {
    type Output = Rc<TableMapping>;

    fn index(&self, place: usize) -> &Rc<TableMapping> {
        &self.known[place].mapping
    }
}

impl Mappings {
    pub(crate) fn new(registry: Option<SchemaRegistry>, form: Form) -> Self {
        Self {
            registry,
            form,
            choice: Choice::default(),
            with_old_rows: false,
            with_json_columns: false,
            checked: BTreeSet::new(),
            known: Vec::new(),
            places: HashMap::new(),
            last: 0,
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &TableMapping> {
        self.known.iter().map(|known| &*known.mapping)
    }

    /// A mapping's row, with the source's names for its columns.
    pub(crate) fn published(&self, place: usize) -> &Rc<Layout> {
        &self.known[place].published
    }

    /// The source's names for a table's present columns. It makes no mapping.
    pub(super) fn columns(
        &mut self,
        checkpoint: &Checkpoint,
        state: &TableState,
    ) -> Result<Vec<String>> {
        let schema = fetch_schema(&mut self.registry, checkpoint, state.value.id)?;
        let row = schema.and_then(|schema| Layout::of_row(&schema));
        let row = row.unwrap_or_default();
        Ok(column_names(
            &self.json_column(&row).map_or(row, |it| it.layout),
        ))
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
        Ok(place
            .and_then(|place| Some((place, self.known[place].read(record, self.with_old_rows)?))))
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

    /// The mapping that a table had under these schemas.
    pub(crate) fn of_schemas(
        &mut self,
        checkpoint: &Checkpoint,
        ids: (SchemaId, SchemaId),
        table: &TableName,
    ) -> Result<Option<usize>> {
        self.find(checkpoint, ids, |_| Some(table.clone()))
    }

    /// `None` if these schemas are unknown, or not a table's. `table` is asked unless they name it.
    #[inline]
    fn find(
        &mut self,
        checkpoint: &Checkpoint,
        ids: (SchemaId, SchemaId),
        table: impl FnOnce(&Layout) -> Option<TableName>,
    ) -> Result<Option<usize>> {
        if matches!(self.known.get(self.last), Some(last) if last.mapping.ids == ids) {
            return Ok(Some(self.last));
        }
        if !self.places.contains_key(&ids) {
            let key_schema = fetch_schema(&mut self.registry, checkpoint, ids.0)?;
            let value_schema = fetch_schema(&mut self.registry, checkpoint, ids.1)?;
            let found = key_schema
                .zip(value_schema)
                .and_then(|(key, value)| self.describe(ids, key, &value, table));
            let Some(known) = found else {
                return Ok(None);
            };
            self.check_apart(checkpoint, &known)?;
            self.places.insert(ids, self.known.len());
            self.known.push(known);
        }
        self.last = self.places[&ids];
        Ok(Some(self.last))
    }

    /// A table or a column that is published later may be in the way of a new name.
    fn check_apart(&mut self, checkpoint: &Checkpoint, known: &Known) -> Result<()> {
        let table = &known.mapping.source;
        if !self.checked.contains(table) {
            let mut tables = BTreeSet::from_iter(table_names(checkpoint));
            tables.insert(table.clone());
            self.choice.check_tables_apart(&tables)?;
            self.checked = tables;
        }
        self.choice
            .check_columns_apart(table, &column_names(&known.published))
    }

    fn describe(
        &self,
        ids: (SchemaId, SchemaId),
        key_schema: String,
        value_schema: &str,
        table: impl FnOnce(&Layout) -> Option<TableName>,
    ) -> Option<Known> {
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
        let json_column = self.json_column(&row);
        let row = json_column.as_ref().map_or(row, |it| it.layout.clone());
        let mapping = TableMapping {
            ids,
            table: self.choice.destination(&source),
            soft_delete: self.choice.soft_delete.clone(),
            restamped: Vec::new(),
            is_read_back: false,
            is_append_only: false,
            key: self.choice.renamed(&source, &key),
            row: self.choice.renamed(&source, &row),
            key_schema,
            source,
        };
        Some(Known {
            mapping: Rc::new(mapping),
            published: Rc::new(row),
            reader,
            json_column,
            rows: Default::default(),
        })
    }

    fn json_column(&self, row: &Layout) -> Option<JsonColumn> {
        JsonColumn::of(row).filter(|_| self.with_json_columns)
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

fn column_names(row: &Layout) -> Vec<String> {
    row.fields
        .iter()
        .map(|field| field.column.clone())
        .collect()
}
