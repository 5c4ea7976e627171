//! Asks about topics, groups and offsets.
//!
//! Invariant: this client never fetches records, as a waiting fetch holds up its connection.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::client::{KafkaConsumer, KafkaSettings, TICK};
use super::describe::{DescribeRequest, Descriptions, Inquiry, TopicOrGroup};
use super::failure::{UNANSWERED, code_of, suggests_stale_metadata};
use super::log::EndOffsets;
use crate::error::{Error, Kind, Result};
use crate::retry::{Attempt, Backoff, Retries, retry};
use crate::stop;

const FIRST_PATIENCE: Duration = Duration::from_secs(2);
/// A new partition has no leader for a moment, and a broker that creates thousands needs its time.
const OFFSETS_BACKOFF: Backoff = Backoff::Proportional {
    shortest: Duration::from_millis(10),
    longest: Duration::from_secs(1),
};
const MARKERS_BACKOFF: Backoff = Backoff::Proportional {
    shortest: Duration::from_micros(500),
    longest: Duration::from_millis(100),
};

/// A topic, and the number of one of its partitions.
pub(super) type TopicPartition<'a> = (&'a str, i32);

/// Where a topic counts as ending.
#[derive(Debug, Clone, Copy)]
pub(crate) enum End {
    /// After all that was written. For the leader, whose fencing has ended every open transaction.
    Written,
    /// Before the first open transaction. For everybody else.
    Stable,
}

pub(super) struct MetadataClient {
    client: KafkaConsumer,
    pub(super) timeout: Duration,
}

impl MetadataClient {
    pub(super) fn new(settings: &KafkaSettings, end: End) -> Result<Self> {
        let isolation = match end {
            End::Written => "read_uncommitted",
            End::Stable => "read_committed",
        };
        Ok(Self {
            client: settings.create(&[], &[("isolation.level", isolation)])?,
            timeout: settings.timeout,
        })
    }

    /// Only a poll serves the error callback, which is where a refused password is told.
    fn serve_callbacks(&self) {
        while self.client.poll(Duration::ZERO).is_some() {}
    }

    /// Fails if a broker has refused us, or a signal has come.
    fn check_may_wait(&self, doing: &str) -> Result<()> {
        self.serve_callbacks();
        match self.client.errors.refusal() {
            Some(_) => Err(self.failure(doing, Code::BrokerTransportFailure)),
            None => stop::check(),
        }
    }

    pub(super) fn failure(&self, doing: &str, code: Code) -> Error {
        self.client.failure(doing, &KafkaError::MetadataFetch(code))
    }

    /// A request waits for the broker that it was meant for, even if that broker has left and
    /// another could answer. So the first attempts are short.
    fn patience(&self, retries: &Retries) -> Duration {
        let time_left = self.timeout.saturating_sub(retries.elapsed());
        let patience = FIRST_PATIENCE.max(2 * retries.elapsed());
        patience.min(time_left).max(TICK)
    }

    /// One request's own outcome, unless we are refused or stopped before it has one.
    pub(super) fn describe(
        &self,
        what: Inquiry,
        names: &[&str],
        timeout: Duration,
    ) -> Result<Descriptions> {
        let request = DescribeRequest::send(self.client.client(), what, names, timeout);
        loop {
            if let Some(answers) = request.poll(TICK) {
                self.serve_callbacks();
                return Ok(answers);
            }
            self.check_may_wait("connect")?;
        }
    }

    /// Topics that do not exist are left out.
    pub(super) fn find(&self, topics: &[&str]) -> Result<BTreeMap<String, TopicOrGroup>> {
        let mut found = BTreeMap::new();
        if topics.is_empty() {
            return Ok(found);
        }
        let answers = retry(Backoff::Fixed(TICK), |retries| {
            match self.describe(Inquiry::Topics, topics, self.patience(retries))? {
                Ok(answers) => Ok(Attempt::Done(answers)),
                Err(code) if UNANSWERED.contains(&code) && retries.elapsed() < self.timeout => {
                    self.check_may_wait("connect")?;
                    self.client.choose_broker_again();
                    Ok(Attempt::Again)
                }
                Err(code) => Err(self.failure("look topics up", code)),
            }
        })?;
        self.client.errors.clear();
        for (topic, answer) in answers {
            match answer {
                Ok(described) => _ = found.insert(topic, described),
                Err(Code::UnknownTopicOrPartition) => {}
                Err(code) => return Err(self.failure(&format!("look up the topic {topic}"), code)),
            }
        }
        Ok(found)
    }

    /// All topics that we may see, in order.
    pub(super) fn topic_names(&self) -> Result<Vec<String>> {
        let metadata = self.client.fetch_metadata(None, self.timeout);
        self.serve_callbacks();
        let metadata = metadata.map_err(|error| self.client.failure("list the topics", &error))?;
        let topics = metadata.topics().iter();
        let mut names: Vec<_> = topics.map(|topic| topic.name().to_owned()).collect();
        names.sort_unstable();
        Ok(names)
    }

    /// The first or the end offsets of these partitions, in the same order.
    pub(super) fn offsets(&self, partitions: &[TopicPartition], which: Offset) -> Result<Vec<i64>> {
        let Some((first, _)) = partitions.first() else {
            return Ok(Vec::new());
        };
        retry(OFFSETS_BACKOFF, |retries| {
            let code = match self.ask(partitions, which, self.patience(retries)) {
                Ok(offsets) => return Ok(Attempt::Done(offsets)),
                Err(code) => code,
            };
            if code == Code::TopicAuthorizationFailed || retries.elapsed() >= self.timeout {
                return Err(self.failure(&format!("read the offsets of {first}"), code));
            }
            if suggests_stale_metadata(code) {
                self.client
                    .look_up_all(partitions.iter().map(|(topic, _)| *topic));
            }
            self.check_may_wait("read offsets")?;
            Ok(Attempt::Again)
        })
    }

    fn ask(
        &self,
        partitions: &[TopicPartition],
        which: Offset,
        timeout: Duration,
    ) -> Result<Vec<i64>, Code> {
        let question = offset_list(partitions.iter().map(|&partition| (partition, which)));
        let answer = self.client.offsets_for_times(question, timeout);
        let answer = answer.map_err(|error| code_of(&error))?;
        let elements = answer.elements();
        let mut offsets = HashMap::new();
        for element in &elements {
            element.error().map_err(|error| code_of(&error))?;
            if let Offset::Offset(offset) = element.offset() {
                offsets.insert((element.topic(), element.partition()), offset);
            }
        }
        let found = |partition| offsets.get(partition).copied();
        let found: Option<_> = partitions.iter().map(found).collect();
        found.ok_or(Code::LeaderNotAvailable)
    }

    /// Waits until every partition ends at or after what was written to it. A commit's markers are
    /// written after the commit is acknowledged, and a broker that is killed can lose them.
    pub(super) fn await_ends(&self, written: &EndOffsets) -> Result<()> {
        let mut hidden = BTreeMap::new();
        for ((topic, partition), end) in written {
            hidden.insert((topic.as_str(), *partition), *end);
        }
        retry(MARKERS_BACKOFF, |retries| {
            let partitions: Vec<_> = hidden.keys().copied().collect();
            let ends = self.offsets(&partitions, Offset::End)?;
            for (partition, end) in partitions.into_iter().zip(ends) {
                if end >= hidden[&partition] {
                    hidden.remove(&partition);
                } else if retries.elapsed() >= self.timeout {
                    return Err(open_transaction(partition, end));
                }
            }
            if hidden.is_empty() {
                return Ok(Attempt::Done(()));
            }
            Ok(Attempt::Again)
        })
    }
}

pub(super) fn offset_list<'a>(
    offsets: impl Iterator<Item = (TopicPartition<'a>, Offset)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for ((topic, partition), offset) in offsets {
        // Only a negative offset is refused, and we give none.
        let _ = list.add_partition(topic, partition).set_offset(offset);
    }
    list
}

/// We cannot tell whose transaction it is, and aborting one that has committed would lose events.
/// So we only advise.
pub(super) fn open_transaction((topic, partition): TopicPartition, stable: i64) -> Error {
    Kind::Kafka.error(format!(
        "partition {partition} of {topic} has a transaction that has not ended, \
         so consumers stop at offset {stable}; it may be another producer's, \
         which ends by that one's timeout. If it stays, ask the cluster's administrator \
         to run `kafka-transactions find-hanging --topic {topic} --partition {partition}`"
    ))
}
