//! One replay's records, sorted so that each key's last is written to the mirror in one pass.
//!
//! Invariant: the rows, their checksums and the offsets that they stand for are written together.

use std::collections::BTreeMap;
use std::path::Path;

use super::UNKNOWN_KEYS;
use super::keys::Keys;
use super::schemas::Schemas;
use crate::checkpoint::Checkpoint;
use crate::delta::diff::MirrorRows;
use crate::delta::digest::MirrorEntry;
use crate::delta::sort::Sorter;
use crate::error::{Error, Result};
use crate::kafka::log::{Record, Registry, TopicInfo};
use crate::mirror::{Mirror, RowPrefix, TopicPosition};

/// By topic, the partition and offset of the last replayed record that is none of our events.
#[derive(Default)]
pub(crate) struct ForeignRecords(BTreeMap<String, (i32, i64)>);

impl ForeignRecords {
    pub(crate) fn extend(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    /// For the end of a message about damage to this topic.
    pub(crate) fn note(&self, topic: &str) -> String {
        let Some((partition, offset)) = self.0.get(topic) else {
            return String::new();
        };
        format!(
            " (topic {topic}, partition {partition}, offset {offset} holds a record \
             that is none of its events)"
        )
    }
}

/// A part of the mirror: a table, or a topic's unknown keys.
struct MirrorPlace<'a> {
    prefix: RowPrefix,
    topic: &'a str,
    label: &'a str,
}

pub(super) struct TopicFold<'a> {
    mirror: &'a Mirror,
    /// In the order in which the mirror must be written.
    places: Vec<MirrorPlace<'a>>,
    /// By topic.
    keys: BTreeMap<&'a str, Keys<'a>>,
    schemas: Schemas<'a>,
    /// By place and key, a mirror's entry, or nothing for a removal.
    records: Sorter,
    bytes: u64,
    placed_key: Vec<u8>,
    foreign_records: ForeignRecords,
}

impl<'a> TopicFold<'a> {
    pub(super) fn new(
        topics: impl Iterator<Item = (&'a String, &'a TopicInfo)>,
        checkpoint: &'a Checkpoint,
        registry: &'a mut dyn Registry,
        mirror: &'a Mirror,
        spill: &Path,
    ) -> Result<Self> {
        let mut places = Vec::new();
        let mut keys = BTreeMap::new();
        for (topic, info) in topics {
            let recorded = checkpoint.topics.get(topic);
            let tables = recorded.into_iter().flat_map(|state| &state.tables);
            let in_use = tables.filter(|(_, table)| !table.retired);
            let labels = in_use.map(|(label, _)| label.as_str());
            for label in labels.chain([UNKNOWN_KEYS]) {
                places.push(MirrorPlace {
                    prefix: RowPrefix::of(topic, label),
                    topic,
                    label,
                });
            }
            keys.insert(topic.as_str(), Keys::new(checkpoint, topic, info));
        }
        places.sort_by_key(|place| place.prefix);
        for (place, number) in places.iter().zip(0..) {
            if let Some(keys) = keys.get_mut(place.topic) {
                keys.add(place.label, number)?;
            }
        }
        Ok(Self {
            mirror,
            places,
            keys,
            schemas: Schemas::new(registry, checkpoint, mirror),
            records: Sorter::new(spill),
            bytes: 0,
            placed_key: Vec::new(),
            foreign_records: ForeignRecords::default(),
        })
    }

    #[inline]
    pub(super) fn push(&mut self, record: Record, offset: i64) -> Result<()> {
        let Some(keys) = self.keys.get_mut(record.topic) else {
            return Ok(());
        };
        let entry = if keys.place(&record, &mut self.schemas, &mut self.placed_key)? {
            self.schemas.entry(record.received())?
        } else {
            record.value.map(|_| MirrorEntry::FOREIGN)
        };
        self.bytes += self.placed_key.len() as u64;
        let Some(entry) = entry else {
            return self.records.push(&self.placed_key, [&[], &[]]);
        };
        if entry == MirrorEntry::FOREIGN {
            self.foreign_records
                .0
                .insert(record.topic.to_owned(), (record.partition, offset));
        }
        self.bytes += entry.image.len() as u64;
        self.records
            .push(&self.placed_key, [&entry.schema.to_be_bytes(), entry.image])
    }

    /// `positions` have the new offsets, and still the old checksums.
    pub(super) fn write(
        mut self,
        mut positions: BTreeMap<String, TopicPosition>,
    ) -> Result<ForeignRecords> {
        let mirror = self.mirror;
        let places = &self.places;
        mirror.write(self.bytes, |write| {
            let old_digest = |place: &MirrorPlace| positions[place.topic].digest(place.label);
            let mut digests: Vec<_> = places.iter().map(old_digest).collect();
            let had_rows: Vec<_> = digests.iter().map(|digest| digest.rows > 0).collect();
            let mut sorted = self.records.sorted()?;
            let mut placed_key = Vec::new();
            let mut stored = Vec::new();
            while let Some((key, value)) = sorted.current() {
                key.clone_into(&mut placed_key);
                value.clone_into(&mut stored);
                sorted.advance()?;
                // Only the last record of a key counts.
                if matches!(sorted.current(), Some((next, _)) if next == placed_key) {
                    continue;
                }
                let (place, key) = placed_key
                    .split_first_chunk()
                    .ok_or_else(Error::changed_file)?;
                let place = u32::from_be_bytes(*place) as usize;
                let prefix = places[place].prefix;
                let old = if had_rows[place] {
                    mirror.rows(prefix, digests[place]).get(key)?
                } else {
                    None
                };
                let new = (!stored.is_empty()).then(|| MirrorEntry::parse(&stored));
                if old.is_some() || new.is_some() {
                    let old_checksum = old.map(|old| MirrorEntry::parse(&old).checksum(key));
                    digests[place].replace(old_checksum, new.map(|new| new.checksum(key)));
                    write.put(prefix, key, new)?;
                }
            }
            for (place, digest) in places.iter().zip(digests) {
                let position = positions.entry(place.topic.to_owned()).or_default();
                position.set_digest(place.label, digest);
            }
            Ok(positions)
        })?;
        Ok(self.foreign_records)
    }
}
