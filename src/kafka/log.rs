//! What a cycle asks of Kafka and the registry. Real or simulated clients answer.

use std::collections::BTreeMap;
use std::time::Duration;

use super::topics::TopicSpec;
use crate::error::Result;
use crate::event::avro::SchemaId;
use crate::event::layout::Layout;
use crate::event::wire::header::Header;
use crate::event::wire::{KeyForm, Received};

/// The id of every topic on a broker that gives no ids.
pub(crate) const NO_TOPIC_ID: &str = "00000000000000000000000000000000";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TopicInfo {
    /// Differs when a topic has been deleted and created again.
    pub(crate) id: String,
    /// For each partition, the offset after its last record.
    pub(crate) ends: Vec<i64>,
}

impl TopicInfo {
    /// The whole topic.
    pub(crate) fn spans(&self, topic: &str) -> Vec<Span> {
        let span = |(&end, partition)| Span {
            topic: topic.to_owned(),
            partition,
            offsets: 0..end,
        };
        self.ends.iter().zip(0..).map(span).collect()
    }
}

/// A range of offsets in one partition.
#[derive(Debug, Clone)]
pub(crate) struct Span {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    pub(crate) offsets: std::ops::Range<i64>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) topic: &'a str,
    pub(crate) partition: i32,
    pub(crate) key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: &'a [Header<'a>],
}

impl<'a> Record<'a> {
    /// A record for a topic of one partition.
    pub(crate) fn new(topic: &'a str, key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Self {
        Self {
            topic,
            partition: 0,
            key,
            value,
            headers: &[],
        }
    }

    #[inline]
    pub(crate) fn received(&self) -> Received<'a> {
        Received {
            key: self.key.unwrap_or_default(),
            value: self.value,
            headers: self.headers,
        }
    }

    /// The bytes of the record's key and value.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len)
    }
}

/// Takes a committed record and its offset.
pub(crate) type OnRecord<'a> = &'a mut dyn FnMut(Record, i64) -> Result<()>;

/// By topic and partition, the offset after the last record that a transaction has written.
pub(crate) type EndOffsets = BTreeMap<(String, i32), i64>;

pub(crate) trait Topics {
    /// Topics that do not exist are left out.
    fn describe(&mut self, topics: &[&str]) -> Result<BTreeMap<String, TopicInfo>>;
    /// Reads every span to its end, or fails.
    fn read(&mut self, spans: &[Span], visit: OnRecord) -> Result<()>;

    /// Where a topic of one partition ends; 0 if it does not exist.
    fn end(&mut self, topic: &str) -> Result<i64> {
        let described = self.describe(&[topic])?;
        let end = described.get(topic).and_then(|info| info.ends.first());
        Ok(end.copied().unwrap_or(0))
    }
}

pub(crate) trait Log: Topics {
    /// Creates missing topics and checks the others. Returns each one's largest record, in bytes.
    fn provide(&mut self, specs: &[TopicSpec]) -> Result<Vec<usize>>;
    /// Whether the topic was there when it was last provided, with settings that are not ours.
    fn is_created_by_others(&self, _topic: &str) -> bool {
        false
    }
    /// Takes the transactional id. That ends the last leader's transaction, and bars any other.
    fn fence(&mut self) -> Result<()>;
    /// Says which topics, all different, are about to be written. It only saves time.
    fn announce(&mut self, _topics: &[&str]) {}
    /// Adds a record to the open transaction, beginning one if need be.
    fn send(&mut self, record: Record) -> Result<()>;
    /// For a streamed load: looks the topics up now, so that no `send` waits for that.
    /// Returns how long a transaction may go on taking records.
    fn prepare_streaming(&mut self, topics: &[&str]) -> Result<Duration>;
    /// For a streamed load: how many bytes can be sent now without waiting.
    /// Fails if the transaction is too old to be committed safely.
    fn room(&mut self) -> Result<usize>;
    /// Whether the transaction must be committed soon, to stay clear of the broker's timeout.
    fn is_due(&self) -> bool;
    /// Waits until the brokers have all that was sent.
    fn flush(&mut self) -> Result<EndOffsets>;
    /// Commits, and waits until `read_committed` consumers can see the records.
    fn commit(&mut self) -> Result<()>;
    /// Gives the transactional id up. An open transaction is aborted if that is quick and safe.
    fn release(&mut self);
}

pub(crate) trait Registry {
    /// The schema's id; `None` if the registry refuses it as incompatible.
    fn register(&mut self, subject: &str, schema: &str) -> Result<Option<SchemaId>>;
    /// The schema's id, if the subject has it. It registers nothing.
    fn look_up(&mut self, subject: &str, schema: &str) -> Result<Option<SchemaId>>;
    fn fetch(&mut self, id: SchemaId) -> Result<Option<String>>;
    /// Whether the subject's compatibility level is anything but `NONE`.
    fn enforces(&mut self, subject: &str) -> Result<bool>;
}

/// JSON has no registry. Its fixed schemas need no ids, and the checkpoint holds all others.
impl<R: Registry> Registry for Option<R> {
    fn register(&mut self, subject: &str, schema: &str) -> Result<Option<SchemaId>> {
        self.as_mut()
            .map_or(Ok(Some(0)), |registry| registry.register(subject, schema))
    }

    fn look_up(&mut self, subject: &str, schema: &str) -> Result<Option<SchemaId>> {
        self.as_mut()
            .map_or(Ok(None), |registry| registry.look_up(subject, schema))
    }

    fn fetch(&mut self, id: SchemaId) -> Result<Option<String>> {
        self.as_mut()
            .map_or(Ok(None), |registry| registry.fetch(id))
    }

    fn enforces(&mut self, subject: &str) -> Result<bool> {
        self.as_mut()
            .map_or(Ok(true), |registry| registry.enforces(subject))
    }
}

/// Where Java clients put a key.
#[inline]
pub(crate) fn partition_of(key: &[u8], partitions: usize) -> i32 {
    if partitions <= 1 {
        0
    } else {
        ((murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % partitions) as i32
    }
}

/// Where a detail goes: where its header's own key does. `fields` are the fields of the detail's
/// key that hold the header's key.
pub(crate) fn partition_of_detail(
    datum: &[u8],
    layout: &Layout,
    fields: &[usize],
    header: &KeyForm,
    partitions: usize,
) -> i32 {
    let value = |&field: &usize| layout.values(datum).nth(field)?;
    let values: Vec<_> = fields.iter().filter_map(value).collect();
    let mut header_key = Vec::new();
    // Where the two tables' types differ, this writes a part of the key, which is as good a choice.
    header.write(&mut header_key, &values.concat());
    partition_of(&header_key, partitions)
}
