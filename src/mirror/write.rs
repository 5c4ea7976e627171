//! One atomic write to the mirror: rows, and the positions that they bring it to.
//!
//! A small write is a journal entry. A large one is built as sorted files beside the store and added in
//! one step, which needs no memory and is several times faster. Either vanishes if it is not committed.

use std::collections::{BTreeMap, BTreeSet};

use fjall::Slice;

use super::{Mirror, RowPrefix, SCHEMA, TopicPosition, failure, position_key};
use crate::delta::digest::MirrorEntry;
use crate::error::{Error, Result};
use crate::stop;

/// Writes of more bytes than this go around the journal, which every start has to read.
const MAX_JOURNALLED: u64 = 128 << 10;

type Pair = (Slice, Option<Slice>);
type Sink<'a> = dyn FnMut(Pair) -> fjall::Result<()> + 'a;

pub(crate) struct Write<'a> {
    sink: &'a mut Sink<'a>,
    buffer: Vec<u8>,
}

impl Write<'_> {
    /// Sets or removes a row. Rows must come in ascending order of prefix and key.
    #[inline]
    pub(crate) fn put(&mut self, prefix: RowPrefix, key: &[u8], entry: Option<MirrorEntry>) -> Result<()> {
        let mut join = |head: &[u8], body: &[u8]| {
            head.clone_into(&mut self.buffer);
            self.buffer.extend_from_slice(body);
            Slice::from(&self.buffer[..])
        };
        let pair = (join(&prefix.0, key), entry.map(|entry| join(&entry.schema.to_be_bytes(), entry.image)));
        (self.sink)(pair).map_err(failure)
    }
}

impl Mirror {
    /// Runs `fill`, which puts about `bytes` of rows and returns the new positions by topic; then commits.
    pub(crate) fn write(
        &self,
        bytes: u64,
        fill: impl FnOnce(&mut Write) -> Result<BTreeMap<String, TopicPosition>>,
    ) -> Result<()> {
        let fill = |sink: &mut Sink| {
            let mut write = Write { sink: &mut |pair| sink(pair), buffer: Vec::new() };
            for (topic, position) in fill(&mut write)? {
                let stored = serde_json::to_vec(&position).map_err(Error::storage)?;
                (write.sink)((position_key(&topic).into(), Some(stored.into()))).map_err(failure)?;
            }
            Ok::<_, Error>(())
        };
        if bytes > MAX_JOURNALLED {
            let mut files = self.keyspace.start_ingestion().map_err(failure)?;
            fill(&mut |(key, value)| match value {
                Some(value) => files.write(key, value),
                None => files.write_tombstone(key),
            })?;
            return files.finish().map_err(failure);
        }
        let mut batch = self.database.batch();
        fill(&mut |(key, value)| {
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
        let positions = topics.iter().map(|&topic| Ok((topic.to_owned(), self.position(topic)?)));
        let positions = positions.collect::<Result<BTreeMap<_, _>>>()?;
        let prefixes = positions
            .iter()
            .flat_map(|(topic, position)| position.digests.keys().map(|table| RowPrefix::of(topic, table)));
        let prefixes: BTreeSet<_> = prefixes.collect();
        empty.write(u64::MAX, |write| {
            let prefixes = prefixes.iter().map(|prefix| &prefix.0[..]).chain([&[SCHEMA][..]]);
            for pair in prefixes.flat_map(|prefix| self.keyspace.prefix(prefix)) {
                stop::check()?;
                let (key, value) = pair.into_inner().map_err(failure)?;
                (write.sink)((key, Some(value))).map_err(failure)?;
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
        let mut prefixes: Vec<_> = position.digests.keys().map(|table| RowPrefix::of(topic, table)).collect();
        prefixes.sort();
        self.write(u64::MAX, |write| {
            for key in prefixes.iter().flat_map(|prefix| self.keyspace.prefix(prefix.0)) {
                (write.sink)((key.key().map_err(failure)?, None)).map_err(failure)?;
            }
            Ok(BTreeMap::from([(topic.to_owned(), TopicPosition::default())]))
        })
    }
}
