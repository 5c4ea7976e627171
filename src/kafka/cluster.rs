//! The real [`Log`]: the clients that the active connector needs, behind one interface.
//!
//! Invariant: `commit` returns only when the transaction is committed and visible.

use std::collections::BTreeMap;
use std::time::Duration;

use super::admin::Admin;
use super::client::KafkaSettings;
use super::log::{EndOffsets, Log, OnRecord, Record, Span, TopicInfo, Topics};
use super::metadata::{End, MetadataClient};
use super::publisher::Publisher;
use super::reader::TopicReader;
use super::topics::{TopicSpec, max_bytes};
use crate::error::{Kind, Result};

pub(crate) struct Cluster {
    settings: KafkaSettings,
    reader: TopicReader,
    admin: Admin,
    /// Sees the topics as `read_committed` consumers do.
    stable: MetadataClient,
    publisher: Option<Publisher>,
    /// The first publisher, made early so that it connects while the database is being read.
    unused: Option<Publisher>,
    /// The largest record that the most restrictive topic takes, if that is less than we send.
    smallest_limit: usize,
}

impl Cluster {
    /// Takes nothing until [`Log::fence`] is called.
    pub(crate) fn new(settings: &KafkaSettings) -> Result<Self> {
        Ok(Self {
            settings: settings.clone(),
            reader: TopicReader::new(settings, End::Written)?,
            admin: Admin::new(settings)?,
            stable: MetadataClient::new(settings, End::Stable)?,
            publisher: None,
            unused: Some(Publisher::new(settings)?),
            smallest_limit: usize::MAX,
        })
    }

    pub(crate) fn remove_topics(&self, topics: &[&str]) -> Result<()> {
        self.admin.remove_topics(&self.reader.metadata, topics)
    }

    pub(crate) fn remove_group(self) -> Result<()> {
        self.admin.remove_group()
    }
}

fn owned(publisher: &mut Option<Publisher>) -> Result<&mut Publisher> {
    let not_taken = || Kind::Kafka.error("the transactional id has not been taken");
    publisher.as_mut().ok_or_else(not_taken)
}

impl Topics for Cluster {
    fn describe(&mut self, topics: &[&str]) -> Result<BTreeMap<String, TopicInfo>> {
        self.reader.describe(topics)
    }

    fn read(&mut self, spans: &[Span], visit: OnRecord) -> Result<()> {
        self.reader.read(spans, visit)
    }
}

impl Log for Cluster {
    fn provide(&mut self, specs: &[TopicSpec]) -> Result<Vec<usize>> {
        let limits = self.admin.provide(&self.reader.metadata, specs)?;
        // librdkafka keeps its batches within its own limit, but knows of no topic's.
        let own_limit = max_bytes(self.settings.config());
        let lower = limits.iter().copied().filter(|limit| *limit < own_limit);
        self.smallest_limit = lower.fold(self.smallest_limit, usize::min);
        Ok(limits)
    }

    fn is_created_by_others(&self, topic: &str) -> bool {
        self.admin.created_by_others.contains(topic)
    }

    fn fence(&mut self) -> Result<()> {
        self.release();
        let unused = self.unused.take();
        let unused = unused.map_or_else(|| Publisher::new(&self.settings), Ok)?;
        self.publisher.insert(unused).fence()
    }

    fn announce(&mut self, topics: &[&str]) {
        if let Some(publisher) = &mut self.publisher {
            publisher.announce(topics);
        }
    }

    fn send(&mut self, record: Record) -> Result<()> {
        owned(&mut self.publisher)?.send(record, self.smallest_limit)
    }

    fn prepare_streaming(&mut self, topics: &[&str]) -> Result<Duration> {
        let publisher = owned(&mut self.publisher)?;
        for topic in topics {
            publisher.look_up(topic);
        }
        Ok(publisher.budget)
    }

    fn room(&mut self) -> Result<usize> {
        owned(&mut self.publisher)?.room(self.smallest_limit)
    }

    fn is_due(&self) -> bool {
        self.publisher.as_ref().is_some_and(Publisher::is_due)
    }

    fn flush(&mut self) -> Result<EndOffsets> {
        owned(&mut self.publisher)?.flush()
    }

    fn commit(&mut self) -> Result<()> {
        let written = owned(&mut self.publisher)?.commit()?;
        self.stable.await_ends(&written)
    }

    fn release(&mut self) {
        if let Some(publisher) = self.publisher.take() {
            publisher.release();
        }
    }
}
