//! Folds our own topics into the mirror, from the offsets stored with it.
//!
//! Invariant: the mirror gets what the topics really hold, also where that is not what we wrote. A record
//! under a key that is not ours is kept as a stray, and a value that is not an event as a foreign entry.
//! Either makes the checksums differ from the checkpoint's, and a resync removes both.

pub(crate) mod damage;
mod keys;
pub(crate) mod removed_tables;
mod schemas;
mod state_topic;

use std::collections::BTreeMap;
use std::path::Path;

use crate::checkpoint::Checkpoint;
use crate::delta::diff::Published;
use crate::delta::digest::MirrorEntry;
use crate::delta::sort::Sorter;
use crate::error::Result;
use crate::kafka::log::{Registry, Span, TopicInfo, Topics};
use crate::mirror::{Mirror, RowPrefix, TopicPosition};
use crate::observe::Observer;
use keys::Keys;
use schemas::Schemas;
pub(crate) use schemas::{fetch_schema, schema_text};
pub(crate) use state_topic::{latest_checkpoint, read_checkpoint};

/// The label under which a topic's strays are kept. Their keys are the partition and the Kafka key.
pub(crate) const UNKNOWN_KEYS: &str = "";

/// A table, or a topic's strays.
struct Place<'a> {
    prefix: RowPrefix,
    topic: &'a str,
    label: &'a str,
}

/// By topic, the partition and offset of the last record that a replay has met and that is none of our events.
#[derive(Default)]
pub(crate) struct ForeignRecords(BTreeMap<String, (i32, i64)>);

impl ForeignRecords {
    pub(crate) fn extend(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    /// For the end of a message about damage to this topic.
    pub(crate) fn note(&self, topic: &str) -> String {
        self.0.get(topic).map_or(String::new(), |(partition, offset)| {
            format!(
                " (topic {topic}, partition {partition}, offset {offset} holds a record that is none of its events)"
            )
        })
    }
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
    pub(crate) fn run(
        &mut self,
        checkpoint: &Checkpoint,
        targets: &BTreeMap<String, TopicInfo>,
    ) -> Result<ForeignRecords> {
        let mut foreign_records = ForeignRecords::default();
        let mut positions = BTreeMap::new();
        let mut spans = Vec::new();
        for (topic, TopicInfo { id, ends }) in targets {
            let mut position = self.mirror.position(topic)?;
            if position.topic_id != *id
                || position.next.len() != ends.len()
                || position.next.iter().zip(ends).any(|(next, end)| next > end)
            {
                self.mirror.forget(topic)?;
                position = TopicPosition { topic_id: id.clone(), next: vec![0; ends.len()], digests: BTreeMap::new() };
            } else if position.next == *ends {
                continue;
            }
            spans.extend(position.next.iter().zip(ends).zip(0..).map(|((&next, &end), partition)| Span {
                topic: topic.clone(),
                partition,
                offsets: next..end,
            }));
            positions.insert(topic.clone(), TopicPosition { next: ends.clone(), ..position });
        }
        if positions.is_empty() {
            return Ok(foreign_records);
        }
        let topics: Vec<_> =
            targets.keys().map(String::as_str).filter(|topic| positions.contains_key(*topic)).collect();
        let places = places(checkpoint, &topics);
        let (mut latest, bytes) = self.read(checkpoint, &places, targets, &spans, &mut foreign_records)?;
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
                let new = (!stored.is_empty()).then(|| MirrorEntry::parse(&stored));
                if old.is_some() || new.is_some() {
                    digests[place].replace(
                        old.map(|old| MirrorEntry::parse(&old).checksum(key)),
                        new.map(|new| new.checksum(key)),
                    );
                    write.put(places[place].prefix, key, new)?;
                }
            }
            for (place, digest) in places.iter().zip(digests) {
                positions.entry(place.topic.to_owned()).or_default().set_digest(place.label, digest);
            }
            Ok(positions)
        })?;
        Ok(foreign_records)
    }

    /// Sorts the records by place and key. A value is a mirror's entry, or empty for a removal.
    fn read(
        &mut self,
        checkpoint: &Checkpoint,
        places: &[Place],
        targets: &BTreeMap<String, TopicInfo>,
        spans: &[Span],
        foreign_records: &mut ForeignRecords,
    ) -> Result<(Sorter, u64)> {
        let mut keys = BTreeMap::new();
        for (place, index) in places.iter().zip(0..) {
            let topic =
                keys.entry(place.topic).or_insert_with(|| Keys::new(checkpoint, place.topic, &targets[place.topic]));
            topic.add(place.label, index)?;
        }
        let mut sorter = Sorter::new(self.spill);
        let mut bytes = 0;
        let mut placed_key = Vec::new();
        let mut schemas = Schemas::new(self.registry, checkpoint, self.mirror);
        self.log.read(spans, &mut |record, offset| {
            let Some(keys) = keys.get_mut(record.topic) else { return Ok(()) };
            let entry = match keys.place(&record, &mut schemas, &mut placed_key)? {
                true => schemas.entry(record.received())?,
                false => record.value.map(|_| MirrorEntry::FOREIGN),
            };
            if entry == Some(MirrorEntry::FOREIGN) {
                foreign_records.0.insert(record.topic.to_owned(), (record.partition, offset));
            }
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
            .chain([UNKNOWN_KEYS])
            .map(move |label| Place { prefix: RowPrefix::of(topic, label), topic, label })
    };
    let mut places: Vec<_> = topics.iter().flat_map(of_topic).collect();
    places.sort_by_key(|place| place.prefix);
    places
}
