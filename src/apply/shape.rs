//! The shapes of the events that have been met, as the registry tells them.

use std::collections::HashMap;
use std::rc::Rc;

use crate::config::TableName;
use crate::error::Result;
use crate::event::avro::{self, SchemaId};
use crate::event::envelope::Envelope;
use crate::event::layout::Layout;
use crate::kafka::log::Registry;
use crate::kafka::registry::SchemaRegistry;
use crate::target::{Shape, show_key};

pub(super) struct Shapes {
    pub(super) registry: SchemaRegistry,
    known: Vec<Rc<Shape>>,
    places: HashMap<(SchemaId, SchemaId), usize>,
    /// Events come in runs, so most have the shape of the one before.
    last: usize,
}

impl std::ops::Index<usize> for Shapes {
    type Output = Rc<Shape>;

    fn index(&self, place: usize) -> &Rc<Shape> {
        &self.known[place]
    }
}

impl Shapes {
    pub(super) fn new(registry: SchemaRegistry) -> Self {
        Self { registry, known: Vec::new(), places: HashMap::new(), last: 0 }
    }

    /// A record's shape, unframed key and envelope. `None` if it is no event.
    #[inline]
    pub(super) fn decode<'a>(
        &mut self,
        key: &'a [u8],
        value: &'a [u8],
    ) -> Result<Option<(usize, &'a [u8], Envelope<'a>)>> {
        let Some(((key_id, key), (value_id, value))) = avro::unframe(key).zip(avro::unframe(value)) else {
            return Ok(None);
        };
        let table = |row: &Layout| {
            let Envelope { schema, table, .. } = Envelope::read(row, value)?;
            let [schema, table] = [schema, table].map(|name| String::from_utf8_lossy(name).into_owned());
            Some(TableName { schema, table })
        };
        let place = self.find((key_id, value_id), table)?;
        Ok(place.and_then(|place| Some((place, key, Envelope::read(&self.known[place].row, value)?))))
    }

    /// `None` if the registry does not have these schemas, or they are not a table's.
    #[inline]
    pub(super) fn find(
        &mut self,
        ids: (SchemaId, SchemaId),
        table: impl FnOnce(&Layout) -> Option<TableName>,
    ) -> Result<Option<usize>> {
        if self.known.get(self.last).is_some_and(|shape| shape.ids == ids) {
            return Ok(Some(self.last));
        }
        if !self.places.contains_key(&ids) {
            let key_schema = self.registry.fetch(ids.0)?;
            let value_schema = self.registry.fetch(ids.1)?;
            let shape = key_schema.zip(value_schema).and_then(|(key_schema, value_schema)| {
                let key = Layout::of_key(&key_schema)?;
                let row = Layout::of_row(&value_schema)?;
                Some(Shape { ids, table: table(&row)?, key, row, key_schema })
            });
            let Some(shape) = shape else { return Ok(None) };
            self.places.insert(ids, self.known.len());
            self.known.push(Rc::new(shape));
        }
        self.last = self.places[&ids];
        Ok(Some(self.last))
    }

    /// Any record's key, for a message.
    pub(super) fn show_key(&mut self, key: &[u8]) -> String {
        let decoded = avro::unframe(key).and_then(|(id, datum)| Some(show_key(&self.registry.fetch(id).ok()??, datum)));
        decoded.unwrap_or_else(|| format!("\"{}\"", key[..key.len().min(100)].escape_ascii()))
    }
}
