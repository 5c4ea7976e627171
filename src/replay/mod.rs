//! Folds our own topics into the mirror, from the offsets stored with it.
//!
//! Invariant: the mirror gets what the topics really hold, also where that is not what we wrote. A record
//! under a key that is not ours is kept as a stray, and a value that is not an event as a foreign entry.
//! Either makes the checksums differ from the checkpoint's, and a resync removes both.

pub(crate) mod damage;
pub(crate) mod departed;
mod state_topic;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use crate::checkpoint::{Checkpoint, TopicState};
use crate::delta::diff::Published;
use crate::delta::digest::Entry;
use crate::delta::sort::Sorter;
use crate::error::{Kind, Result};
use crate::event::avro::{self, SchemaId};
use crate::event::layout::Layout;
use crate::event::{envelope, key};
use crate::kafka::log::{Record, Registry, Span, TopicInfo, Topics, partition_of, partition_of_detail};
use crate::mirror::{Mirror, Position, RowPrefix};
use crate::observe::Observer;
pub(crate) use state_topic::{latest_checkpoint, read_checkpoint};

/// The label under which a topic's strays are kept. Their keys are the partition and the Kafka key.
pub(crate) const STRAYS: &str = "";

/// A table, or a topic's strays.
struct Place<'a> {
    prefix: RowPrefix,
    topic: &'a str,
    label: &'a str,
}

/// How to tell whose record a topic's record is: each table's key has a schema id of its own.
struct Keys<'a> {
    partitions: usize,
    /// The key schema of the table whose keys choose the partitions of the others.
    header: Option<SchemaId>,
    strays: u32,
    tables: BTreeMap<SchemaId, (u32, &'a [usize], Option<Layout>)>,
}

pub(crate) struct Replay<'a> {
    pub(crate) log: &'a mut dyn Topics,
    pub(crate) registry: &'a mut dyn Registry,
    pub(crate) mirror: &'a Mirror,
    pub(crate) spill: &'a Path,
    pub(crate) observer: &'a Observer,
}

impl Replay<'_> {
    /// Brings the mirror to these ends. A topic that is not the one it has followed is replayed from its start.
    pub(crate) fn run(&mut self, checkpoint: &Checkpoint, targets: &BTreeMap<String, TopicInfo>) -> Result<()> {
        let mut positions = BTreeMap::new();
        let mut spans = Vec::new();
        for (topic, TopicInfo { id, ends }) in targets {
            let mut position = self.mirror.position(topic)?;
            if position.topic_id != *id
                || position.next.len() != ends.len()
                || position.next.iter().zip(ends).any(|(next, end)| next > end)
            {
                self.mirror.forget(topic)?;
                position = Position { topic_id: id.clone(), next: vec![0; ends.len()], digests: BTreeMap::new() };
            } else if position.next == *ends {
                continue;
            }
            spans.extend(position.next.iter().zip(ends).zip(0..).map(|((&next, &end), partition)| Span {
                topic: topic.clone(),
                partition,
                offsets: next..end,
            }));
            positions.insert(topic.clone(), Position { next: ends.clone(), ..position });
        }
        if positions.is_empty() {
            return Ok(());
        }
        let topics: Vec<_> =
            targets.keys().map(String::as_str).filter(|topic| positions.contains_key(*topic)).collect();
        let places = places(checkpoint, &topics);
        let (mut latest, bytes) = self.read(checkpoint, &places, targets, &spans)?;
        self.mirror.write(bytes, |write| {
            let mut digests: Vec<_> = places.iter().map(|place| positions[place.topic].digest(place.label)).collect();
            let had_rows: Vec<_> = digests.iter().map(|digest| digest.rows > 0).collect();
            let mut sorted = latest.sorted()?;
            let mut placed_key = Vec::new();
            let mut stored = Vec::new();
            while let Some((key, value)) = sorted.current() {
                key.clone_into(&mut placed_key);
                value.clone_into(&mut stored);
                sorted.advance()?;
                let Some((place, key)) = placed_key
                    .split_first_chunk()
                    .filter(|_| sorted.current().is_none_or(|(next, _)| *next != placed_key))
                else {
                    continue;
                };
                let place = u32::from_be_bytes(*place) as usize;
                let old = if had_rows[place] {
                    self.mirror.rows(places[place].prefix, digests[place]).get(key)?
                } else {
                    None
                };
                let new = (!stored.is_empty()).then(|| Entry::parse(&stored));
                if old.is_some() || new.is_some() {
                    digests[place]
                        .replace(old.map(|old| Entry::parse(&old).checksum(key)), new.map(|new| new.checksum(key)));
                    write.put(places[place].prefix, key, new)?;
                }
            }
            for (place, digest) in places.iter().zip(digests) {
                positions.entry(place.topic.to_owned()).or_default().set_digest(place.label, digest);
            }
            Ok(positions)
        })
    }

    /// Sorts the records by place and key. A value is a mirror's entry, or empty for a removal.
    fn read(
        &mut self,
        checkpoint: &Checkpoint,
        places: &[Place],
        targets: &BTreeMap<String, TopicInfo>,
        spans: &[Span],
    ) -> Result<(Sorter, u64)> {
        let mut keys = BTreeMap::new();
        for (place, index) in places.iter().zip(0..) {
            let recorded = checkpoint.topics.get(place.topic);
            let topic = keys.entry(place.topic).or_insert_with(|| Keys::new(recorded, &targets[place.topic]));
            match recorded.and_then(|state| state.tables.get(place.label)) {
                Some(table) => _ = topic.tables.insert(table.key.id, (index, &table.route[..], None)),
                None => topic.strays = index,
            }
        }
        let mut sorter = Sorter::new(self.spill);
        let mut bytes = 0;
        let mut placed_key = Vec::new();
        let mut schemas = Schemas { registry: self.registry, mirror: self.mirror, rows: HashMap::new(), last: None };
        self.log.read(spans, &mut |record, _| {
            let Some(keys) = keys.get_mut(record.topic) else { return Ok(()) };
            let entry = match keys.place(&record, &mut schemas, &mut placed_key)? {
                true => record.value.map_or(Ok(None), |value| schemas.entry(value))?,
                false => record.value.map(|_| Entry::FOREIGN),
            };
            let id = entry.map(|entry| entry.schema.to_be_bytes());
            let value = [id.as_ref().map_or(&[][..], |id| id), entry.map_or(&[], |entry| entry.image)];
            bytes += (placed_key.len() + value[1].len()) as u64;
            self.observer.count_row();
            sorter.push(&placed_key, value)
        })?;
        Ok((sorter, bytes))
    }
}

/// Every place in these topics, in the order in which the mirror must be written.
fn places<'a>(checkpoint: &'a Checkpoint, topics: &[&'a str]) -> Vec<Place<'a>> {
    let of_topic = |&topic: &&'a str| {
        let tables = checkpoint.topics.get(topic).into_iter().flat_map(|state| &state.tables);
        tables
            .filter(|(_, table)| !table.retired)
            .map(|(label, _)| label.as_str())
            .chain([STRAYS])
            .map(move |label| Place { prefix: RowPrefix::of(topic, label), topic, label })
    };
    let mut places: Vec<_> = topics.iter().flat_map(of_topic).collect();
    places.sort_by_key(|place| place.prefix);
    places
}

impl Keys<'_> {
    fn new(recorded: Option<&TopicState>, actual: &TopicInfo) -> Self {
        // Partitions that were added count only from the resync that moves keys to them.
        let ends = recorded.filter(|recorded| recorded.id == actual.id).map_or(&actual.ends, |recorded| &recorded.ends);
        let tables = recorded.into_iter().flat_map(|topic| topic.tables.values());
        let mut unrouted = tables.filter(|table| table.route.is_empty() && !table.retired);
        let header = unrouted.next().filter(|_| unrouted.next().is_none()).map(|header| header.key.id);
        Self { partitions: ends.len(), header, strays: 0, tables: BTreeMap::new() }
    }

    /// Writes the record's place and sort key. Returns whether it is a table's, rather than a stray.
    fn place(&mut self, record: &Record, schemas: &mut Schemas, out: &mut Vec<u8>) -> Result<bool> {
        let kafka_key = record.key.unwrap_or_default();
        if let Some((id, datum)) = avro::unframe(kafka_key)
            && let Some((place, route, layout)) = self.tables.get_mut(&id)
        {
            let layout = match layout {
                Some(layout) => layout,
                None => layout.insert(schemas.key_layout(record.topic, id)?),
            };
            let partition = match self.header {
                _ if route.is_empty() => partition_of(kafka_key, self.partitions),
                Some(header) => partition_of_detail(datum, layout, route, header, self.partitions),
                None => record.partition,
            };
            place.to_be_bytes()[..].clone_into(out);
            if partition == record.partition
                && key::from_avro(out, layout, datum).is_some()
                && out.len() <= 2 * key::MAX_BYTES
            {
                return Ok(true);
            }
        }
        *out = [
            &self.strays.to_be_bytes(),
            &record.partition.to_be_bytes(),
            &kafka_key[..kafka_key.len().min(2 * key::MAX_BYTES)],
        ]
        .concat();
        Ok(false)
    }
}

/// Schemas by id, from the mirror or else from the registry.
struct Schemas<'a> {
    registry: &'a mut dyn Registry,
    mirror: &'a Mirror,
    rows: HashMap<SchemaId, Option<std::rc::Rc<Layout>>>,
    last: Option<(SchemaId, Option<std::rc::Rc<Layout>>)>,
}

impl Schemas<'_> {
    fn key_layout(&mut self, topic: &str, id: SchemaId) -> Result<Layout> {
        schema_text(self.registry, self.mirror, id)?.and_then(|text| Layout::of_key(&text)).ok_or_else(|| {
            Kind::Fatal.error(format!(
                "the schema registry no longer has schema {id}, in which the keys of {topic} are written; \
                 restore the registry, or delete the topic and run `strandline resync` for its tables"
            ))
        })
    }

    /// What a record's value leaves in the mirror: `None` for a delete.
    #[inline]
    fn entry<'v>(&mut self, value: &'v [u8]) -> Result<Option<Entry<'v>>> {
        let Some((schema, mut datum)) = avro::unframe(value) else { return Ok(Some(Entry::FOREIGN)) };
        if self.last.as_ref().is_none_or(|(id, _)| *id != schema) {
            if !self.rows.contains_key(&schema) {
                let layout = schema_text(self.registry, self.mirror, schema)?.and_then(|text| Layout::of_row(&text));
                self.rows.insert(schema, layout.map(Into::into));
            }
            self.last = Some((schema, self.rows[&schema].clone()));
        }
        let images = self.last.as_ref().and_then(|(_, layout)| envelope::take_images(layout.as_ref()?, &mut datum));
        Ok(images.map_or(Some(Entry::FOREIGN), |[_, after]| after.map(|image| Entry { schema, image })))
    }
}

/// The mirror keeps every schema that it meets, so that a diff never waits for the registry.
pub(crate) fn schema_text(registry: &mut dyn Registry, mirror: &Mirror, id: SchemaId) -> Result<Option<String>> {
    if let Some(text) = mirror.schema(id)? {
        return Ok(Some(text));
    }
    registry.fetch(id)?.map(|text| mirror.remember_schema(id, &text).map(|()| text)).transpose()
}
