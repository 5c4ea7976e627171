//! The mirror: the last published image of every row, in an embedded store.
//!
//! Invariant: the mirror equals the fold of the committed topics, up to the offsets stored with it.
//! Rows and offsets change in one atomic write, and only after Kafka has committed. Nothing here is
//! synced for its own sake: a mirror that has lost its last writes is merely behind, and is
//! replayed.

mod directory;
mod read_ahead;
mod scratch;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Deref};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fjall::compaction::Leveled;
use fjall::config::{
    BlockSizePolicy, CompressionPolicy, FilterPolicy, PartitioningPolicy, PinningPolicy,
};
use fjall::{CompressionType, Database, Keyspace, KeyspaceCreateOptions, Slice};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::delta::diff::{MirrorRows, MirrorScan};
use crate::delta::digest::Digest;
use crate::error::{Error, Kind, Result};
use crate::event::avro::SchemaId;
use crate::event::layout::Layout;
pub(crate) use directory::StateDir;
use read_ahead::read_ahead;
pub(crate) use scratch::Scratch;

/// The version of the keys and values below. A mirror of another version is rebuilt from Kafka.
const FORMAT: u32 = 2;
/// The same, except that no image has originals. A release that knows only this version must not
/// open our mirror.
const FORMAT_WITHOUT_ORIGINALS: u32 = 1;

/// The store merges its newest files into the rest when there are this many.
const LOOSE_FILES: u8 = 8;

/// Keys, by their first byte. Rows sort first, so that one ascending write can hold them and their
/// position.
const STATE_TOPIC: u8 = b'z';
const RESYNCS: u8 = b'y';
const POSITION: u8 = b't';
const ROW: u8 = b'r';
const SCHEMA: u8 = b's';

/// How far the mirror has followed one topic.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TopicPosition {
    pub(crate) topic_id: String,
    /// For each partition, the first offset that is not folded in.
    pub(crate) next: Vec<i64>,
    /// By table. Tables without rows are left out.
    pub(crate) digests: BTreeMap<String, Digest>,
}

impl TopicPosition {
    pub(crate) fn digest(&self, table: &str) -> Digest {
        self.digests.get(table).copied().unwrap_or_default()
    }

    /// Where the topic's tables keep their rows.
    fn prefixes(&self, topic: &str) -> BTreeSet<RowPrefix> {
        let tables = self.digests.keys();
        tables.map(|table| RowPrefix::of(topic, table)).collect()
    }

    pub(crate) fn set_digest(&mut self, table: &str, digest: Digest) {
        if digest == Digest::default() {
            self.digests.remove(table);
        } else {
            self.digests.insert(table.to_owned(), digest);
        }
    }
}

/// Where one table of one topic keeps its rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowPrefix([u8; 9]);

impl RowPrefix {
    pub(crate) fn of(topic: &str, table: &str) -> Self {
        let mut prefix = [ROW; 9];
        prefix[1..].copy_from_slice(&xxh3_64(format!("{topic} {table}").as_bytes()).to_be_bytes());
        Self(prefix)
    }
}

#[derive(Clone)]
pub(crate) struct Mirror {
    keyspace: Keyspace,
    database: Database,
}

impl Mirror {
    /// Opens the store in `path`. The store counts as damaged if it follows another state topic
    /// than `state_topic_id`.
    fn open(path: &Path, state_topic_id: &str, resyncs: u64) -> Result<Self> {
        let database = Database::builder(path)
            .cache_size(16 << 20)
            .worker_threads(1)
            .max_journaling_size(64 << 20)
            .open()
            .map_err(failure)?;
        // Filters and indexes held whole would grow with the table, and most look-ups hit anyway.
        let options = || {
            KeyspaceCreateOptions::default()
                .max_memtable_size(4 << 20)
                .compaction_strategy(Arc::new(Leveled::default().with_l0_threshold(LOOSE_FILES)))
                .data_block_size_policy(BlockSizePolicy::all(16 << 10))
                .data_block_compression_policy(CompressionPolicy::all(CompressionType::None))
                .filter_policy(FilterPolicy::disabled())
                .index_block_partitioning_policy(PartitioningPolicy::all(true))
                .index_block_pinning_policy(PinningPolicy::all(false))
        };
        let keyspace = database.keyspace("mirror", options).map_err(failure)?;
        let mirror = Self { keyspace, database };
        let stamp = |format| format!("{format} {state_topic_id}");
        match mirror.get(&[STATE_TOPIC])? {
            Some(found) if found == stamp(FORMAT) => return Ok(mirror),
            Some(found) if found == stamp(FORMAT_WITHOUT_ORIGINALS) => {}
            Some(_) => {
                return Err(Kind::Damaged
                    .error("the state directory is another connector's, or of another format"));
            }
            None => mirror.insert(&[RESYNCS], &resyncs.to_be_bytes())?,
        }
        mirror.insert(&[STATE_TOPIC], stamp(FORMAT).as_bytes())?;
        Ok(mirror)
    }

    #[inline]
    fn get(&self, key: &[u8]) -> Result<Option<Slice>> {
        self.keyspace.get(key).map_err(failure)
    }

    fn insert(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.keyspace.insert(key, value).map_err(failure)
    }

    /// How many resyncs there had been when the store was created. Its files hold nothing that
    /// those resyncs replaced.
    pub(crate) fn resyncs(&self) -> Result<u64> {
        let stored = self.get(&[RESYNCS])?;
        let count = stored.and_then(|count| count.first_chunk().copied());
        Ok(count.map_or(0, u64::from_be_bytes))
    }

    pub(crate) fn position(&self, topic: &str) -> Result<TopicPosition> {
        let Some(stored) = self.get(&position_key(topic))? else {
            return Ok(TopicPosition::default());
        };
        serde_json::from_slice(&stored).map_err(|cause| {
            Kind::Damaged.error(format!(
                "the mirror's position in {topic} is unreadable: {cause}"
            ))
        })
    }

    /// The text of a schema that some image in the mirror was published with.
    pub(crate) fn schema(&self, id: SchemaId) -> Result<Option<String>> {
        let stored = self.get(&schema_key(id))?;
        Ok(stored.map(|text| String::from_utf8_lossy(&text).into_owned()))
    }

    pub(crate) fn remember_schema(&self, id: SchemaId, text: &str) -> Result<()> {
        self.insert(&schema_key(id), text.as_bytes())
    }

    /// One table's rows, which add up to `digest`.
    pub(crate) fn rows(&self, prefix: RowPrefix, digest: Digest) -> TableRows<'_> {
        TableRows {
            mirror: self,
            prefix,
            digest,
        }
    }

    /// Lets a compaction finish. A process that always exits at once would otherwise begin the same
    /// one for ever.
    pub(crate) fn finish_compaction(&self) {
        while self.keyspace.l0_table_count() >= LOOSE_FILES.into() {
            std::thread::sleep(Duration::from_millis(5));
            if self.database.active_compactions() == 0 {
                break;
            }
        }
    }

    /// The journal's file is sparse, so it counts by what has been written to it.
    pub(crate) fn bytes_on_disk(&self) -> u64 {
        self.keyspace.disk_space() + self.database.write_buffer_size()
    }
}

fn position_key(topic: &str) -> Vec<u8> {
    [&[POSITION], topic.as_bytes()].concat()
}

fn schema_key(id: SchemaId) -> Vec<u8> {
    [&[SCHEMA][..], &id.to_be_bytes()].concat()
}

/// A disk that refuses us is waited for; anything else is cured by building the mirror again.
fn failure(cause: fjall::Error) -> Error {
    use std::io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    match &cause {
        fjall::Error::Io(io) | fjall::Error::Storage(fjall::LsmError::Io(io))
            if matches!(
                io.kind(),
                PermissionDenied | QuotaExceeded | ReadOnlyFilesystem | StorageFull
            ) =>
        {
            Error::storage(io)
        }
        fjall::Error::Poisoned | fjall::Error::Locked => {
            Error::storage("the store could not finish a write")
        }
        _ => Kind::Damaged.error(format!("the mirror is damaged: {cause}")),
    }
}

pub(crate) struct TableRows<'a> {
    mirror: &'a Mirror,
    prefix: RowPrefix,
    digest: Digest,
}

/// Stored bytes, less a prefix of this length.
pub(crate) struct StoredBytes(Slice, usize);

impl Deref for StoredBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0[self.1..]
    }
}

impl MirrorRows for TableRows<'_> {
    type Bytes = StoredBytes;

    fn digest(&self) -> Digest {
        self.digest
    }

    fn get(&self, key: &[u8]) -> Result<Option<StoredBytes>> {
        let entry = self.mirror.get(&[&self.prefix.0, key].concat())?;
        Ok(entry.map(|entry| StoredBytes(entry, 0)))
    }

    fn scan_from(&self, key: &[u8]) -> MirrorScan<StoredBytes> {
        let (_, end) = fjall::util::prefix_to_range(&self.prefix.0);
        let start = Bound::Included(Slice::from([&self.prefix.0, key].concat()));
        let pairs = self.mirror.keyspace.range((start, end));
        let pairs = read_ahead(pairs.map(fjall::Guard::into_inner), |pair| {
            pair.as_ref()
                .map_or(0, |(key, entry)| key.len() + entry.len())
        });
        Box::new(pairs.map(|pair| {
            let (key, entry) = pair.map_err(failure)?;
            let key = StoredBytes(key, size_of::<RowPrefix>());
            Ok((key, StoredBytes(entry, 0)))
        }))
    }

    fn layout(&self, schema: SchemaId) -> Result<Option<Layout>> {
        let text = self.mirror.schema(schema)?;
        Ok(text.and_then(|text| Layout::of_row(&text)))
    }
}
