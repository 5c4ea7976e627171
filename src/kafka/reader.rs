//! Reads topics to a known end, under `read_committed`.
//!
//! Invariant: a read that returns has seen every committed record of its spans. Markers and aborted
//! records take offsets but are never delivered, and an open transaction hides all that follows it.
//! So the end is told by the consumer's position, never by silence.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;

use super::client::{KafkaConsumer, KafkaSettings, LOOK_UP, TICK};
use super::describe::TopicOrGroup;
use super::failure::{code_of, suggests_stale_metadata};
use super::fetched::{Fetched, Message};
use super::log::{OnRecord, Record, Span, TopicInfo, Topics};
pub(crate) use super::metadata::End;
use super::metadata::{MetadataClient, TopicPartition, offset_list, open_transaction};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::stop;

/// Every fetch names each partition that is being read, so their number is bounded.
const PARTITIONS_AT_ONCE: usize = 256;
/// The most that one broker's answer may decompress to.
const FETCH_MEMORY: usize = 64 << 20;
const MAX_FETCH_BYTES: usize = 2 << 20;

pub(crate) struct TopicReader {
    pub(super) metadata: MetadataClient,
    consumer: KafkaConsumer,
}

impl TopicReader {
    /// After a read, the broker holds our last fetch for the wait, and answers nothing else meanwhile.
    pub(crate) fn new(settings: &KafkaSettings, end: End) -> Result<Self> {
        Self::with_fetch_wait(settings, end, "3")
    }

    /// For one who stays at the ends, and would ask an idle broker too often.
    pub(crate) fn for_following(settings: &KafkaSettings) -> Result<Self> {
        Self::with_fetch_wait(settings, End::Stable, "50")
    }

    fn with_fetch_wait(settings: &KafkaSettings, end: End, wait_ms: &str) -> Result<Self> {
        let fetch_bytes = fetch_bytes(settings.config()).to_string();
        let defaults = [
            ("fetch.wait.max.ms", wait_ms),
            ("fetch.queue.backoff.ms", "2"),
            ("fetch.error.backoff.ms", "50"),
            ("fetch.max.bytes", &fetch_bytes),
            ("queued.max.messages.kbytes", "8192"),
            ("queued.min.messages", "50000"),
        ];
        let fixed = [
            // `assign` needs a group, though we neither join it nor commit to it.
            ("group.id", settings.names.identity.as_str()),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            // What retention has taken is caught by the checkpoint's checksums.
            ("auto.offset.reset", "earliest"),
            // The producer's limit would force large fetches. Larger records come regardless.
            ("message.max.bytes", "1000"),
        ];
        Ok(Self {
            metadata: MetadataClient::new(settings, end)?,
            consumer: settings.create(&defaults, &fixed)?,
        })
    }

    /// Starts to fetch the spans, besides what is being fetched. The spans' ends are ignored.
    pub(crate) fn follow_also<'a>(&self, spans: impl IntoIterator<Item = &'a Span>) -> Result<()> {
        let spans: Vec<_> = spans.into_iter().collect();
        let place_of = |span: &'a Span| (span.topic.as_str(), span.partition);
        let at = |offset: fn(&Span) -> Offset| {
            offset_list(spans.iter().map(|span| (place_of(span), offset(span))))
        };
        // This looks the topics up at once; left to itself, librdkafka would do so within a second.
        let consumer = &self.consumer;
        if let Err(error) = consumer.offsets_for_times(at(|_| Offset::End), LOOK_UP)
            && suggests_stale_metadata(code_of(&error))
        {
            consumer.look_up_all(spans.iter().map(|span| span.topic.as_str()));
        }
        let starts = at(|span| Offset::Offset(span.offsets.start));
        let assigned = consumer.incremental_assign(&starts);
        assigned.map_err(|error| self.failure(&error))
    }

    /// Visits the next record of what is being followed, if one comes soon.
    pub(crate) fn visit_next(&self, visit: OnRecord) -> Result<()> {
        match self.poll(TICK)? {
            Polled::Record(message) => self.show([Message::of(&message)], visit).map(drop),
            Polled::PartitionEnd | Polled::Nothing => Ok(()),
        }
    }

    fn poll(&self, wait: Duration) -> Result<Polled<'_>> {
        match self.consumer.poll(wait) {
            Some(Ok(message)) => Ok(Polled::Record(message)),
            Some(Err(KafkaError::PartitionEOF(_))) => Ok(Polled::PartitionEnd),
            Some(Err(error)) => self.unless_transient(&error).map(|()| Polled::Nothing),
            None => Ok(Polled::Nothing),
        }
    }

    /// The client reconnects by itself, and our callers have deadlines.
    fn unless_transient(&self, error: &KafkaError) -> Result<()> {
        match self.failure(error) {
            failure if failure.kind.is_transient() => Ok(()),
            failure => Err(failure),
        }
    }

    /// Visits the records among the messages. Returns whether a partition's end was among them too.
    fn show<'m>(
        &self,
        messages: impl IntoIterator<Item = Message<'m>>,
        mut visit: impl FnMut(Record, i64) -> Result<()>,
    ) -> Result<bool> {
        let mut headers = Vec::new();
        let mut has_met_an_end = false;
        for message in messages {
            match message.record(&mut headers) {
                Ok(record) => visit(record, message.offset())?,
                Err(Code::PartitionEOF) => has_met_an_end = true,
                Err(code) => self.unless_transient(&KafkaError::MessageConsumption(code))?,
            }
        }
        Ok(has_met_an_end)
    }

    fn read_followed(&self, mut unread: Unread, visit: OnRecord) -> Result<()> {
        // A partition's end is a cue to look at the positions. One look serves a burst of ends.
        let mut cued_at = None::<Instant>;
        let mut idle_since = None;
        while !unread.0.is_empty() {
            stop::check()?;
            let wait = cued_at.map_or(TICK, |_| Duration::ZERO);
            let polled = self.poll(wait)?;
            let has_met_an_end = match &polled {
                Polled::Record(first) => {
                    let more = Fetched::take(self.consumer.client());
                    let messages = std::iter::once(Message::of(first)).chain(more.messages());
                    self.show(messages, |record, offset| {
                        let end = unread.reach((record.topic, record.partition), offset + 1);
                        if end.is_none_or(|end| offset >= end) {
                            return Ok(());
                        }
                        idle_since = None;
                        visit(record, offset)
                    })?
                }
                Polled::PartitionEnd => true,
                Polled::Nothing => false,
            };
            if has_met_an_end {
                cued_at.get_or_insert_with(Instant::now);
            }
            if !matches!(polled, Polled::Nothing) && cued_at.is_none_or(|at| at.elapsed() < TICK) {
                continue;
            }
            cued_at = None;
            let partitions = unread.count();
            self.pass_fetched(&mut unread)?;
            if unread.count() < partitions {
                idle_since = None;
            }
            let idle = idle_since.get_or_insert_with(Instant::now).elapsed();
            if idle >= TICK {
                self.pass_expired(&mut unread)?;
            }
            if idle >= self.metadata.timeout
                && let Some((partition, end)) = unread.ends().next()
            {
                return Err(self.why_stuck(partition, end));
            }
        }
        Ok(())
    }

    /// The consumer's position also passes markers and aborted records.
    fn pass_fetched(&self, unread: &mut Unread) -> Result<()> {
        let positions = self.consumer.position();
        for element in positions.map_err(|error| self.failure(&error))?.elements() {
            if let Offset::Offset(position) = element.offset() {
                unread.reach((element.topic(), element.partition()), position);
            }
        }
        Ok(())
    }

    /// Where retention has left nothing to fetch, the position never moves.
    fn pass_expired(&self, unread: &mut Unread) -> Result<()> {
        let partitions: Vec<_> = unread.ends().map(|(partition, _)| partition).collect();
        let starts = self.metadata.offsets(&partitions, Offset::Beginning)?;
        for (partition, start) in partitions.into_iter().zip(starts) {
            unread.reach(partition, start);
        }
        Ok(())
    }

    fn why_stuck(&self, (topic, partition): TopicPartition, end: i64) -> Error {
        let timeout = self.metadata.timeout;
        match self.consumer.fetch_watermarks(topic, partition, timeout) {
            Ok((_, stable)) if stable < end => open_transaction((topic, partition), stable),
            Ok(_) => self.failure(&KafkaError::MessageConsumption(Code::OperationTimedOut)),
            Err(error) => self.failure(&error),
        }
    }

    fn failure(&self, error: &KafkaError) -> Error {
        self.consumer.failure("read topics", error)
    }
}

enum Polled<'a> {
    Record(BorrowedMessage<'a>),
    PartitionEnd,
    Nothing,
}

/// A fetch is limited in compressed bytes, and librdkafka decompresses all of it at once.
fn fetch_bytes(config: &Config) -> usize {
    let property = |name| config.kafka.properties.get(name);
    let codec = property("compression.type").or(property("compression.codec"));
    let highest_ratio = match codec.map(|codec| codec.expose()) {
        Some("none" | "snappy") => 32,
        Some("gzip") => 1024,
        // Bounded by a batch's own fields rather than by the codec.
        Some("zstd") => 4096,
        _ => 256,
    };
    MAX_FETCH_BYTES.min(FETCH_MEMORY / highest_ratio)
}

/// The ends of the spans that have not been read to their ends, by topic and partition.
struct Unread<'a>(BTreeMap<&'a str, BTreeMap<i32, i64>>);

impl<'a> Unread<'a> {
    fn count(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }

    fn ends(&self) -> impl Iterator<Item = (TopicPartition<'a>, i64)> {
        self.0.iter().flat_map(|(&topic, ends)| {
            ends.iter()
                .map(move |(&number, &end)| ((topic, number), end))
        })
    }

    /// Notes that a partition has been read up to `position`. Returns its span's end, if the span
    /// was still unread.
    fn reach(&mut self, (topic, partition): TopicPartition, position: i64) -> Option<i64> {
        let ends = self.0.get_mut(topic)?;
        let end = *ends.get(&partition)?;
        if position >= end {
            ends.remove(&partition);
            if ends.is_empty() {
                self.0.remove(topic);
            }
        }
        Some(end)
    }
}

impl Topics for TopicReader {
    fn describe(&mut self, topics: &[&str]) -> Result<BTreeMap<String, TopicInfo>> {
        let found = self.metadata.find(topics)?;
        let mut partitions = Vec::new();
        for (topic, described) in &found {
            partitions.extend((0..described.size as i32).map(|number| (topic.as_str(), number)));
        }
        let mut all_ends = self.metadata.offsets(&partitions, Offset::End)?.into_iter();
        let mut topics = BTreeMap::new();
        for (topic, TopicOrGroup { id, size, .. }) in found {
            let ends = all_ends.by_ref().take(size).collect();
            topics.insert(topic, TopicInfo { id, ends });
        }
        Ok(topics)
    }

    fn read(&mut self, spans: &[Span], visit: OnRecord) -> Result<()> {
        let wanted = Vec::from_iter(spans.iter().filter(|span| !span.offsets.is_empty()));
        for spans in wanted.chunks(PARTITIONS_AT_ONCE) {
            let mut unread = Unread(BTreeMap::new());
            for span in spans {
                let ends = unread.0.entry(&span.topic).or_default();
                ends.insert(span.partition, span.offsets.end);
            }
            self.follow_also(spans.iter().copied())?;
            let read = self.read_followed(unread, visit);
            let unassigned = self.consumer.unassign();
            read?;
            unassigned.map_err(|error| self.failure(&error))?;
        }
        Ok(())
    }
}
