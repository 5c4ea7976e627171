//! One atomic write to the mirror: rows, and the positions that they bring it to.
//!
//! A small write is a journal entry. A large one is built as sorted files beside the store and
//! added in one step, which needs no memory and is several times faster. Either vanishes if it is
//! not committed.

use std::collections::{BTreeMap, BTreeSet};

use fjall::Slice;

use super::{Mirror, RowPrefix, SCHEMA, TopicPosition, failure, position_key};
use crate::delta::digest::MirrorEntry;
use crate::error::{Error, Result};
use crate::stop;

/// Writes of more bytes than this go around the journal, which every start has to read.
const MAX_JOURNALLED: u64 = 128 << 10;

/// Takes a key and its value, or `None` to remove the key.
type StoreWriter<'a> = &'a mut dyn FnMut(Slice, Option<Slice>) -> fjall::Result<()>;
/// By topic.
type Positions = BTreeMap<String, TopicPosition>;

pub(crate) struct MirrorWrite<'a> {
    destination: StoreWriter<'a>,
    buffer: Vec<u8>,
}

impl MirrorWrite<'_> {
    /// Sets or removes a row. Rows must come in ascending order of prefix and key.
    #[inline]
    pub(crate) fn put(
        &mut self,
        prefix: RowPrefix,
        key: &[u8],
        entry: Option<MirrorEntry>,
    ) -> Result<()> {
        let mut join = |head: &[u8], body: &[u8]| {
            head.clone_into(&mut self.buffer);
            self.buffer.extend_from_slice(body);
            Slice::from(&self.buffer[..])
        };
        let key = join(&prefix.0, key);
        let value = entry.map(|entry| join(&entry.schema.to_be_bytes(), entry.image));
        self.put_stored(key, value)
    }

    #[inline]
    fn put_stored(&mut self, key: Slice, value: Option<Slice>) -> Result<()> {
        (self.destination)(key, value).map_err(failure)
    }
}

impl Mirror {
    /// Runs `fill`, which puts about `bytes` of rows and returns the new positions; then commits.
    pub(crate) fn write(
        &self,
        bytes: u64,
        fill: impl FnOnce(&mut MirrorWrite) -> Result<Positions>,
    ) -> Result<()> {
        let fill = |destination: StoreWriter| -> Result<()> {
            let buffer = Vec::new();
            let mut write = MirrorWrite {
                destination,
                buffer,
            };
            for (topic, position) in fill(&mut write)? {
                let stored = serde_json::to_vec(&position).map_err(Error::storage)?;
                write.put_stored(position_key(&topic).into(), Some(stored.into()))?;
            }
            Ok(())
        };
        if bytes > MAX_JOURNALLED {
            let mut files = self.keyspace.start_ingestion().map_err(failure)?;
            fill(&mut |key, value| match value {
                Some(value) => files.write(key, value),
                None => files.write_tombstone(key),
            })?;
            return files.finish().map_err(failure);
        }
        let mut batch = self.database.batch();
        fill(&mut |key, value| {
            match value {
                Some(value) => batch.insert(&self.keyspace, key, value),
                None => batch.remove(&self.keyspace, key),
            }
            Ok(())
        })?;
        batch.commit().map_err(failure)
    }

    /// Fills an empty store with what this one holds of these topics.
    pub(super) fn copy_to(&self, empty: &Self, topics: &[&str]) -> Result<()> {
        let mut positions = Positions::new();
        let mut prefixes = BTreeSet::new();
        for &topic in topics {
            let position = self.position(topic)?;
            prefixes.extend(position.prefixes(topic));
            positions.insert(topic.to_owned(), position);
        }
        empty.write(u64::MAX, |write| {
            let rows = prefixes
                .iter()
                .flat_map(|rows| self.keyspace.prefix(rows.0));
            for pair in rows.chain(self.keyspace.prefix([SCHEMA])) {
                stop::check()?;
                let (key, value) = pair.into_inner().map_err(failure)?;
                write.put_stored(key, Some(value))?;
            }
            Ok(positions)
        })
    }

    /// Removes a topic's rows and position, so that it is replayed from its start.
    pub(crate) fn forget(&self, topic: &str) -> Result<()> {
        let position = self.position(topic)?;
        if position == TopicPosition::default() {
            return Ok(());
        }
        self.write(u64::MAX, |write| {
            for prefix in position.prefixes(topic) {
                for pair in self.keyspace.prefix(prefix.0) {
                    write.put_stored(pair.key().map_err(failure)?, None)?;
                }
            }
            Ok([(topic.to_owned(), TopicPosition::default())].into())
        })
    }
}
