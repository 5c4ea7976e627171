//! Tells whose row a record of one topic is about.
//!
//! Invariant: only the record's key and partition count, since compaction goes by nothing else.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::schemas::{Schemas, lost_key_schema};
use crate::checkpoint::{Checkpoint, TableState};
use crate::config::Format;
use crate::error::Result;
use crate::event::key;
use crate::event::layout::Layout;
use crate::event::wire::KeyForm;
use crate::kafka::log::{Record, TopicInfo, partition_of, partition_of_detail};

pub(super) struct Keys<'a> {
    checkpoint: &'a Checkpoint,
    topic: &'a str,
    partitions: usize,
    /// The keys of the table that choose the partitions of the others.
    header: Option<KeyForm>,
    /// The place of the topic's unknown keys.
    unknown_keys: u32,
    /// By [`KeyForm::tag`]. Several share one only where a table has taken over another's topic.
    tables: BTreeMap<Vec<u8>, Vec<KeyedTable<'a>>>,
    buffer: Vec<u8>,
}

struct KeyedTable<'a> {
    place: u32,
    state: &'a TableState,
    form: KeyForm,
    /// The registry is asked only for a table that has records.
    layout: Option<Layout>,
}

impl<'a> Keys<'a> {
    pub(super) fn new(checkpoint: &'a Checkpoint, topic: &'a str, actual: &TopicInfo) -> Self {
        let recorded = checkpoint.topics.get(topic);
        // Partitions that were added count only from the resync that moves keys to them.
        let same_topic = recorded.filter(|recorded| recorded.id == actual.id);
        let ends = same_topic.map_or(&actual.ends, |recorded| &recorded.ends);
        let tables = recorded.into_iter().flat_map(|topic| topic.tables.values());
        let mut unrouted = tables.filter(|table| table.route.is_empty() && !table.retired);
        let header = match (unrouted.next(), unrouted.next()) {
            (Some(only), None) => form_of(checkpoint, only),
            _ => None,
        };
        Self {
            checkpoint,
            topic,
            partitions: ends.len(),
            header,
            unknown_keys: 0,
            tables: BTreeMap::new(),
            buffer: Vec::new(),
        }
    }

    /// Gives a table, or the unknown keys, its place.
    pub(super) fn add(&mut self, label: &str, place: u32) -> Result<()> {
        let recorded = self.checkpoint.topics.get(self.topic);
        let Some(state) = recorded.and_then(|topic| topic.tables.get(label)) else {
            self.unknown_keys = place;
            return Ok(());
        };
        let form = form_of(self.checkpoint, state)
            .ok_or_else(|| lost_key_schema(self.topic, state.key.id))?;
        let alike = self.tables.entry(form.tag().to_vec()).or_default();
        alike.push(KeyedTable {
            place,
            state,
            form,
            layout: None,
        });
        // The successor comes first.
        let read_at =
            |state: &TableState| state.marks.as_ref().map_or(i64::MAX, |marks| marks.read_at);
        alike.sort_by_key(|table| Reverse((table.state.digest.rows, read_at(table.state))));
        Ok(())
    }

    /// Writes the record's place and sort key. Returns `false` for a key that is no table's.
    pub(super) fn place(
        &mut self,
        record: &Record,
        schemas: &mut Schemas,
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        let kafka_key = record.key.unwrap_or_default();
        let tags = KeyForm::tags_of(self.checkpoint.head.form.format, kafka_key);
        for tag in tags.into_iter().flatten() {
            for table in self.tables.get_mut(tag).into_iter().flatten() {
                let state = table.state;
                let Some(datum) = table.form.read(kafka_key, &mut self.buffer) else {
                    continue;
                };
                let layout = match &mut table.layout {
                    Some(layout) => layout,
                    unknown => unknown.insert(schemas.key_layout(self.topic, state.key.id)?),
                };
                let partition = match &self.header {
                    _ if state.route.is_empty() => partition_of(kafka_key, self.partitions),
                    Some(header) => {
                        partition_of_detail(datum, layout, &state.route, header, self.partitions)
                    }
                    None => record.partition,
                };
                table.place.to_be_bytes()[..].clone_into(out);
                let is_in_place = partition == record.partition;
                if is_in_place
                    && key::from_avro(out, layout, datum).is_some()
                    && out.len() <= 2 * key::MAX_BYTES
                {
                    return Ok(true);
                }
            }
        }
        let shortened = &kafka_key[..kafka_key.len().min(2 * key::MAX_BYTES)];
        let place = self.unknown_keys.to_be_bytes();
        *out = [&place, &record.partition.to_be_bytes(), shortened].concat();
        Ok(false)
    }
}

fn form_of(checkpoint: &Checkpoint, table: &TableState) -> Option<KeyForm> {
    let id = table.key.id;
    match checkpoint.head.form.format {
        Format::Avro => Some(KeyForm::avro(id)),
        Format::Json => KeyForm::new(Format::Json, id, checkpoint.schemas.get(&id)?),
    }
}
