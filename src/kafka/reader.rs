//! Reads topics to a known end, under `read_committed`.
//!
//! Invariant: a read that returns has seen every committed record of its spans. Markers and aborted records
//! take offsets but are never delivered, and an open transaction hides all that follows it. So the end is
//! told by the consumer's position, never by silence.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedHeaders, BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::client::{ClientErrors, Settings, SignedIn};
use super::describe::{Description, Request};
use super::log::{Record, Span, TopicInfo, Topics, Visit};
use crate::config::Config;
use crate::error::{Error, Kind, Result};
use crate::event::wire::header::Header;
use crate::retry::{Attempt, Backoff, Retries, retry};
use crate::stop;

const TICK: Duration = Duration::from_millis(100);
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
/// For a look-up that only saves time.
const LOOK_UP: Duration = Duration::from_secs(1);
/// A new partition has no leader for a moment, and a broker that creates thousands needs its time.
const OFFSETS_BACKOFF: Backoff =
    Backoff::Proportional { shortest: Duration::from_millis(10), longest: Duration::from_secs(1) };
/// Every fetch names each partition that is being read, so their number is bounded.
const PARTITIONS_AT_ONCE: usize = 256;
/// The most that one broker's answer may decompress to.
const FETCH_MEMORY: usize = 64 << 20;
const MAX_FETCH_BYTES: usize = 2 << 20;

/// Where a topic counts as ending.
#[derive(Debug, Clone, Copy)]
pub(crate) enum End {
    /// After all that was written. For the leader, whose fencing has ended every open transaction.
    Written,
    /// Before the first open transaction. For everybody else.
    Stable,
}

/// Asks about topics and offsets. It never fetches, because a waiting fetch would hold up its connection.
pub(super) struct MetadataClient {
    settings: Settings,
    client: SignedIn<BaseConsumer<ClientErrors>>,
}

impl MetadataClient {
    pub(super) fn new(settings: &Settings, end: End) -> Result<Self> {
        let isolation = match end {
            End::Written => "read_uncommitted",
            End::Stable => "read_committed",
        };
        Ok(Self {
            settings: settings.clone(),
            client: settings.create(&[], &[("isolation.level", isolation)], ClientErrors::default())?,
        })
    }

    /// Serves the client's error callback, and gives up if a broker has refused us.
    fn listen(&self, doing: &str) -> Result<()> {
        while self.client.poll(Duration::ZERO).is_some() {}
        if self.client.context().is_refused() {
            Err(self.failure(doing, Code::BrokerTransportFailure))
        } else {
            stop::check()
        }
    }

    fn failure(&self, doing: &str, code: Code) -> Error {
        self.settings.failure(doing, &KafkaError::MetadataFetch(code), self.client.context())
    }

    /// A request waits for the broker that it was meant for, even if that has left and another could answer.
    /// So the first attempts are short.
    fn patience(&self, retries: &Retries) -> Duration {
        let time_left = self.settings.timeout.saturating_sub(retries.elapsed());
        FIRST_PATIENCE.max(2 * retries.elapsed()).min(time_left).max(TICK)
    }

    /// Topics that do not exist are left out.
    pub(super) fn find(&self, topics: &[&str]) -> Result<BTreeMap<String, Description>> {
        if topics.is_empty() {
            return Ok(BTreeMap::new());
        }
        let answer = retry(Backoff::Fixed(TICK), |retries| {
            let request = Request::send(self.client.client(), topics, self.patience(retries));
            loop {
                match request.poll(TICK) {
                    Some(Ok(answer)) => return Ok(Attempt::Done(answer)),
                    // The last is a broker that left with the request in hand.
                    Some(Err(Code::OperationTimedOut | Code::TimedOutQueue | Code::BrokerTransportFailure))
                        if retries.elapsed() < self.settings.timeout =>
                    {
                        self.listen("connect")?;
                        self.settings.choose_broker_again(self.client.client());
                        return Ok(Attempt::Again);
                    }
                    Some(Err(code)) => return Err(self.failure("look topics up", code)),
                    None => self.listen("connect")?,
                }
            }
        })?;
        while self.client.poll(Duration::ZERO).is_some() {}
        self.client.context().clear();
        let found = answer.into_iter().filter_map(|(topic, description)| match description {
            Ok(description) => Some(Ok((topic, description))),
            Err(Code::UnknownTopicOrPartition) => None,
            Err(code) => Some(Err(self.failure(&format!("look up the topic {topic}"), code))),
        });
        found.collect()
    }

    /// The end offsets of these partitions, in the same order.
    pub(super) fn ends(&self, partitions: &[(&str, i32)]) -> Result<Vec<i64>> {
        self.offsets(partitions, Offset::End)
    }

    fn offsets(&self, partitions: &[(&str, i32)], which: Offset) -> Result<Vec<i64>> {
        retry(OFFSETS_BACKOFF, |retries| match self.ask(partitions, which, self.patience(retries)) {
            Ok(offsets) => Ok(Attempt::Done(offsets)),
            Err(code) if code == Code::TopicAuthorizationFailed || retries.elapsed() >= self.settings.timeout => {
                Err(self.failure(&format!("read the offsets of {}", partitions[0].0), code))
            }
            Err(code) => {
                look_up_again(&self.client, code, partitions.iter().map(|(topic, _)| *topic));
                self.listen("read offsets").map(|()| Attempt::Again)
            }
        })
    }

    fn ask(&self, partitions: &[(&str, i32)], which: Offset, timeout: Duration) -> Result<Vec<i64>, Code> {
        let code = |error: KafkaError| error.rdkafka_error_code().unwrap_or(Code::Unknown);
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let answer = self
            .client
            .offsets_for_times(list(partitions.iter().map(|&(topic, partition)| (topic, partition, which))), timeout)
            .map_err(code)?;
        let mut ends = HashMap::new();
        for element in answer.elements() {
            element.error().map_err(code)?;
            if let Offset::Offset(end) = element.offset() {
                ends.insert((element.topic().to_owned(), element.partition()), end);
            }
        }
        partitions
            .iter()
            .map(|&(topic, partition)| {
                ends.get(&(topic.to_owned(), partition)).copied().ok_or(Code::LeaderNotAvailable)
            })
            .collect()
    }
}

/// A client would go on for five minutes with the partitions that it first saw, and with a leader that has left.
fn look_up_again<'a>(client: &BaseConsumer<ClientErrors>, code: Code, topics: impl Iterator<Item = &'a str>) {
    let is_unanswered = matches!(code, Code::OperationTimedOut | Code::TimedOutQueue | Code::BrokerTransportFailure);
    if is_unanswered || code == Code::UnknownPartition {
        let _ = topics
            .collect::<BTreeSet<_>>()
            .into_iter()
            .try_for_each(|topic| client.fetch_metadata(Some(topic), LOOK_UP).map(drop));
    }
}

fn list<'a>(offsets: impl Iterator<Item = (&'a str, i32, Offset)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (topic, partition, offset) in offsets {
        // Only a negative offset is refused, and we give none.
        let _ = list.add_partition(topic, partition).set_offset(offset);
    }
    list
}

pub(crate) struct Reader {
    settings: Settings,
    pub(super) metadata: MetadataClient,
    consumer: SignedIn<BaseConsumer<ClientErrors>>,
}

impl Reader {
    pub(crate) fn new(settings: &Settings, end: End) -> Result<Self> {
        let fetch_bytes = fetch_bytes(settings.config()).to_string();
        let defaults = [
            ("fetch.wait.max.ms", "20"),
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
            // The producer's limit would force large fetches. A broker sends a larger record regardless.
            ("message.max.bytes", "1000"),
        ];
        Ok(Self {
            settings: settings.clone(),
            metadata: MetadataClient::new(settings, end)?,
            consumer: settings.create(&defaults, &fixed, ClientErrors::default())?,
        })
    }

    /// Starts to fetch the spans, besides what is being fetched already. Their ends are not looked at.
    pub(crate) fn follow_also<'a>(&self, spans: impl IntoIterator<Item = &'a Span>) -> Result<()> {
        let spans: Vec<_> = spans.into_iter().collect();
        let at = |offset: fn(&Span) -> Offset| {
            list(spans.iter().map(|span| (span.topic.as_str(), span.partition, offset(span))))
        };
        // This looks the topics up at once; left to itself, librdkafka would do so within a second.
        let answer = self.consumer.offsets_for_times(at(|_| Offset::End), LOOK_UP);
        if let Some(code) = answer.err().and_then(|error| error.rdkafka_error_code()) {
            look_up_again(&self.consumer, code, spans.iter().map(|span| span.topic.as_str()));
        }
        self.consumer
            .incremental_assign(&at(|span| Offset::Offset(span.offsets.start)))
            .map_err(|error| self.failure(&error))
    }

    /// Visits the next record of what is being followed, if one comes soon.
    pub(crate) fn visit_next(&self, visit: Visit) -> Result<()> {
        match self.poll(TICK)? {
            Polled::Record(message) => self.show(&message, visit),
            Polled::PartitionEnd | Polled::Nothing => Ok(()),
        }
    }

    fn poll(&self, wait: Duration) -> Result<Polled<'_>> {
        match self.consumer.poll(wait) {
            Some(Ok(message)) => Ok(Polled::Record(message)),
            Some(Err(KafkaError::PartitionEOF(_))) => Ok(Polled::PartitionEnd),
            None => Ok(Polled::Nothing),
            // The client reconnects by itself, and our callers have deadlines.
            Some(Err(error)) => match self.failure(&error) {
                failure if failure.kind.is_transient() => Ok(Polled::Nothing),
                failure => Err(failure),
            },
        }
    }

    #[inline]
    fn show(&self, message: &BorrowedMessage, visit: Visit) -> Result<()> {
        let headers = message.headers().map(all_headers).unwrap_or_default();
        let record = Record::new(message.topic(), message.key(), message.payload());
        visit(Record { partition: message.partition(), headers: &headers, ..record }, message.offset())
    }

    fn read_followed(&self, mut unread: Unread, visit: Visit) -> Result<()> {
        // A partition's end is a cue to look at the positions. Ends come in bursts, and one look serves a burst.
        let mut cued_at = None::<Instant>;
        let mut idle_since = None;
        while !unread.0.is_empty() {
            stop::check()?;
            let polled = self.poll(if cued_at.is_some() { Duration::ZERO } else { TICK })?;
            match &polled {
                Polled::Record(message) => {
                    let topic = message.topic();
                    let partition = message.partition();
                    let offset = message.offset();
                    if unread.reach(topic, partition, offset + 1).is_some_and(|end| offset < end) {
                        self.show(message, visit)?;
                        idle_since = None;
                    }
                }
                Polled::PartitionEnd => _ = cued_at.get_or_insert_with(Instant::now),
                Polled::Nothing => {}
            }
            if !matches!(polled, Polled::Nothing) && cued_at.is_none_or(|at| at.elapsed() < TICK) {
                continue;
            }
            cued_at = None;
            let partitions = unread.count();
            for element in self.consumer.position().map_err(|error| self.failure(&error))?.elements() {
                if let Offset::Offset(position) = element.offset() {
                    unread.reach(element.topic(), element.partition(), position);
                }
            }
            idle_since.take_if(|_| unread.count() < partitions);
            let idle = idle_since.get_or_insert_with(Instant::now).elapsed();
            if idle >= TICK {
                self.pass_expired(&mut unread)?;
            }
            if let Some(stuck) = unread.spans().next().filter(|_| idle >= self.settings.timeout) {
                return Err(self.why_stuck(stuck));
            }
        }
        Ok(())
    }

    /// Where retention has left nothing to fetch, the position never moves.
    fn pass_expired(&self, unread: &mut Unread) -> Result<()> {
        let partitions: Vec<_> = unread.spans().map(|(topic, partition, _)| (topic, partition)).collect();
        let starts = self.metadata.offsets(&partitions, Offset::Beginning)?;
        for ((topic, partition), start) in partitions.into_iter().zip(starts) {
            unread.reach(topic, partition, start);
        }
        Ok(())
    }

    fn why_stuck(&self, (topic, partition, end): (&str, i32, i64)) -> Error {
        match self.consumer.fetch_watermarks(topic, partition, self.settings.timeout) {
            Ok((_, stable)) if stable < end => open_transaction(topic, partition, stable),
            Ok(_) => self.failure(&KafkaError::MessageConsumption(Code::OperationTimedOut)),
            Err(error) => self.failure(&error),
        }
    }

    fn failure(&self, error: &KafkaError) -> Error {
        self.settings.failure("read topics", error, self.consumer.context())
    }
}

fn all_headers(headers: &BorrowedHeaders) -> Vec<Header<'_>> {
    headers.iter().map(|header| (header.key, header.value.unwrap_or_default())).collect()
}

enum Polled<'a> {
    Record(BorrowedMessage<'a>),
    PartitionEnd,
    Nothing,
}

/// A fetch is limited in compressed bytes, and librdkafka decompresses all of it at once.
fn fetch_bytes(config: &Config) -> usize {
    let codec = ["compression.type", "compression.codec"].iter().find_map(|name| config.kafka.properties.get(*name));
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

    /// Topic, partition and end.
    fn spans(&self) -> impl Iterator<Item = (&'a str, i32, i64)> {
        self.0.iter().flat_map(|(topic, ends)| ends.iter().map(|(partition, end)| (*topic, *partition, *end)))
    }

    /// Notes that a partition has been read up to `position`. Returns its span's end, if it was still unread.
    fn reach(&mut self, topic: &str, partition: i32, position: i64) -> Option<i64> {
        let partitions = self.0.get_mut(topic)?;
        let end = *partitions.get(&partition)?;
        if position >= end && partitions.remove(&partition).is_some() && partitions.is_empty() {
            self.0.remove(topic);
        }
        Some(end)
    }
}

/// We cannot tell whose it is, and aborting one that has committed would lose events. So we wait, and advise a look.
pub(super) fn open_transaction(topic: &str, partition: i32, stable: i64) -> Error {
    Kind::Kafka.error(format!(
        "partition {partition} of {topic} has a transaction that has not ended, so consumers stop at offset {stable}; \
         it may be another producer's, which ends by that one's timeout. If it stays, ask the cluster's administrator \
         to run `kafka-transactions find-hanging --topic {topic} --partition {partition}`"
    ))
}

impl Topics for Reader {
    fn describe(&mut self, topics: &[&str]) -> Result<BTreeMap<String, TopicInfo>> {
        let found = self.metadata.find(topics)?;
        let partitions = found.iter().flat_map(|(topic, description)| {
            (0..description.partitions as i32).map(move |partition| (topic.as_str(), partition))
        });
        let mut ends = self.metadata.ends(&partitions.collect::<Vec<_>>())?.into_iter();
        Ok(found
            .into_iter()
            .map(|(topic, Description { id, partitions })| {
                (topic, TopicInfo { id, ends: ends.by_ref().take(partitions).collect() })
            })
            .collect())
    }

    fn read(&mut self, spans: &[Span], visit: Visit) -> Result<()> {
        let wanted: Vec<_> = spans.iter().filter(|span| !span.offsets.is_empty()).collect();
        wanted.chunks(PARTITIONS_AT_ONCE).try_for_each(|spans| {
            let mut unread = Unread(BTreeMap::new());
            for span in spans {
                unread.0.entry(&span.topic).or_default().insert(span.partition, span.offsets.end);
            }
            self.follow_also(spans.iter().copied())?;
            self.read_followed(unread, visit).and(self.consumer.unassign().map_err(|error| self.failure(&error)))
        })
    }
}
