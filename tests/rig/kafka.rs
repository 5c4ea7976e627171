//! Topics as a `read_committed` consumer and an administrator see them.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::bindings::rd_kafka_header_add;
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::message::OwnedHeaders;
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::{PATIENCE, wait_until};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct RawRecord {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: BTreeMap<String, String>,
}

pub struct Kafka {
    brokers: String,
    observer: OnceCell<BaseConsumer>,
    admin: OnceCell<AdminClient<DefaultClientContext>>,
    /// Closing a consumer takes a tenth of a second, which no test needs to wait for.
    closing: RefCell<Vec<JoinHandle<()>>>,
}

impl Kafka {
    pub fn new(brokers: &str) -> Self {
        Self {
            brokers: brokers.into(),
            observer: OnceCell::new(),
            admin: OnceCell::new(),
            closing: RefCell::default(),
        }
    }

    /// Every topic's partition count.
    pub fn topics(&self) -> BTreeMap<String, i32> {
        self.try_topics().unwrap()
    }

    /// Committed records up to the true end: an open transaction is waited for.
    pub fn read(&self, wanted: impl Fn(&str) -> bool) -> Vec<RawRecord> {
        self.read_up_to(Some(self.observer()), wanted)
    }

    /// Committed records up to the first open transaction: what a subscriber can see now.
    pub fn read_visible(&self, wanted: impl Fn(&str) -> bool) -> Vec<RawRecord> {
        self.read_up_to(None, wanted)
    }

    pub fn create_topic(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(1));
        new.config = settings.to_vec();
        let results = block_on(self.admin().create_topics([&new], &AdminOptions::new()));
        results.unwrap().remove(0).unwrap();
        self.wait_for_partitions(topic, Some(partitions));
    }

    pub fn delete_topic(&self, topic: &str) {
        let results = block_on(self.admin().delete_topics(&[topic], &AdminOptions::new()));
        results.unwrap().remove(0).unwrap();
        self.wait_for_partitions(topic, None);
    }

    pub fn set_partitions(&self, topic: &str, partitions: i32) {
        let new = NewPartitions::new(topic, partitions as usize);
        let results = block_on(self.admin().create_partitions([&new], &AdminOptions::new()));
        results.unwrap().remove(0).unwrap();
        self.wait_for_partitions(topic, Some(partitions));
    }

    pub fn topic_setting(&self, topic: &str, setting: &str) -> String {
        let topic = ResourceSpecifier::Topic(topic);
        let results = block_on(
            self.admin()
                .describe_configs([&topic], &AdminOptions::new()),
        );
        let settings = results.unwrap().remove(0).unwrap();
        settings.get(setting).unwrap().value.clone().unwrap()
    }

    /// Settings that are left out go back to the broker's defaults.
    pub fn set_topic_settings(&self, topic: &str, settings: &[(&str, &str)]) {
        let mut change = AlterConfig::new(ResourceSpecifier::Topic(topic));
        change.entries = settings.iter().copied().collect();
        let results = block_on(self.admin().alter_configs([&change], &AdminOptions::new()));
        results.unwrap().remove(0).unwrap();
        wait_until(&format!("{topic} has its new settings"), || {
            settings
                .iter()
                .all(|(name, value)| self.topic_setting(topic, name) == *value)
        });
    }

    /// Drops the start of partition 0, as retention would under a wrong policy.
    pub fn delete_records_before(&self, topic: &str, offset: i64) {
        self.set_topic_settings(topic, &[("cleanup.policy", "delete")]);
        let mut start = TopicPartitionList::new();
        start
            .add_partition_offset(topic, 0, Offset::Offset(offset))
            .unwrap();
        wait_until(&format!("{topic} starts at {offset}"), || {
            block_on(self.admin().delete_records(&start, &AdminOptions::new())).unwrap();
            watermarks(self.observer(), topic, 0).0 == offset
        });
        self.set_topic_settings(topic, &[("cleanup.policy", "compact")]);
    }

    /// Writes a record to partition 0, as some other program might.
    pub fn produce(&self, topic: &str, key: &[u8], value: Option<&[u8]>) {
        let producer: BaseProducer = self.config().create().unwrap();
        let mut record = BaseRecord::to(topic).partition(0).key(key);
        record.payload = value;
        producer.send(record).unwrap();
        producer.flush(PATIENCE).unwrap();
    }

    /// The same with a header, whose name may be any bytes.
    pub fn produce_with_header(&self, topic: &str, key: &[u8], name: &[u8]) {
        let headers = OwnedHeaders::new();
        let list = std::ptr::from_ref(headers.as_borrowed()).cast_mut().cast();
        let (start, length) = (name.as_ptr(), name.len() as isize);
        // SAFETY: the list is alive, and librdkafka copies the name.
        unsafe { rd_kafka_header_add(list, start.cast(), length, std::ptr::null(), 0) };
        let producer: BaseProducer = self.config().create().unwrap();
        let record = BaseRecord::to(topic).partition(0).key(key).payload(key);
        producer.send(record.headers(headers)).unwrap();
        producer.flush(PATIENCE).unwrap();
    }

    /// Of partition 0, with what is aborted or not yet committed.
    pub fn end(&self, topic: &str) -> i64 {
        watermarks(self.observer(), topic, 0).1
    }

    pub fn admin(&self) -> &AdminClient<DefaultClientContext> {
        self.admin.get_or_init(|| self.config().create().unwrap())
    }

    pub(super) fn delete_topics_containing(&self, name: &str) -> KafkaResult<()> {
        let topics = self.try_topics()?;
        let ours = topics
            .keys()
            .map(String::as_str)
            .filter(|topic| topic.contains(name));
        let ours: Vec<_> = ours.collect();
        if !ours.is_empty() {
            block_on(self.admin().delete_topics(&ours, &AdminOptions::new()))?;
        }
        Ok(())
    }

    /// Reads each partition to the end that `ends_from` reports; by default, the reader itself.
    fn read_up_to(
        &self,
        ends_from: Option<&BaseConsumer>,
        wanted: impl Fn(&str) -> bool,
    ) -> Vec<RawRecord> {
        let reader: BaseConsumer = (self.config())
            .set("group.id", "strandline-tests")
            .set("isolation.level", "read_committed")
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "10")
            .set("fetch.queue.backoff.ms", "10")
            .create()
            .unwrap();
        let mut ends = BTreeMap::new();
        let mut assignment = TopicPartitionList::new();
        for (topic, partitions) in self.topics().into_iter().filter(|(topic, _)| wanted(topic)) {
            for partition in 0..partitions {
                let (start, end) = watermarks(ends_from.unwrap_or(&reader), &topic, partition);
                if start < end {
                    let start = Offset::Offset(start);
                    assignment
                        .add_partition_offset(&topic, partition, start)
                        .unwrap();
                    ends.insert((topic.clone(), partition), end);
                }
            }
        }
        // Knowing the leaders beforehand saves the reader a pause of up to a second.
        for (topic, _) in ends.keys() {
            reader.fetch_metadata(Some(topic), REQUEST_TIMEOUT).unwrap();
        }
        reader.assign(&assignment).unwrap();

        let mut records = Vec::new();
        let mut deadline = Instant::now() + PATIENCE;
        while !ends.is_empty() {
            while let Some(Ok(message)) = reader.poll(Duration::from_millis(2)) {
                records.push(RawRecord::from(&message));
                deadline = Instant::now() + PATIENCE;
            }
            for at in reader.position().unwrap().elements() {
                let partition = (at.topic().to_string(), at.partition());
                if at.offset().to_raw() >= ends.get(&partition).copied() {
                    ends.remove(&partition);
                }
            }
            assert!(Instant::now() < deadline, "cannot read up to {ends:?}");
        }
        self.closing
            .borrow_mut()
            .push(thread::spawn(move || drop(reader)));
        records.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        records
    }

    fn try_topics(&self) -> KafkaResult<BTreeMap<String, i32>> {
        let metadata = self.observer().fetch_metadata(None, REQUEST_TIMEOUT)?;
        let topics = metadata.topics().iter();
        Ok(topics
            .map(|topic| (topic.name().into(), topic.partitions().len() as i32))
            .collect())
    }

    fn wait_for_partitions(&self, topic: &str, partitions: Option<i32>) {
        wait_until(&format!("{topic} has {partitions:?} partitions"), || {
            self.topics().get(topic).copied() == partitions
        });
    }

    /// A client whose end offsets include open transactions.
    fn observer(&self) -> &BaseConsumer {
        let create = || {
            self.config()
                .set("isolation.level", "read_uncommitted")
                .create()
        };
        self.observer.get_or_init(|| create().unwrap())
    }

    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers);
        config.set("allow.auto.create.topics", "false");
        config.set("enable.metrics.push", "false");
        // Half of the second is the least time between two of a client's first connections.
        config
            .set("retry.backoff.ms", "10")
            .set("reconnect.backoff.ms", "20");
        config
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        for thread in self.closing.take() {
            thread.join().unwrap();
        }
    }
}

impl From<&BorrowedMessage<'_>> for RawRecord {
    fn from(message: &BorrowedMessage<'_>) -> Self {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        let text = |value: Option<&[u8]>| String::from_utf8_lossy(value.unwrap_or_default()).into();
        Self {
            topic: message.topic().into(),
            partition: message.partition(),
            offset: message.offset(),
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: headers
                .map(|header| (header.key.into(), text(header.value)))
                .collect(),
        }
    }
}

/// A new partition has no leader for a moment, so this asks until it has one.
fn watermarks(client: &BaseConsumer, topic: &str, partition: i32) -> (i64, i64) {
    let mut answer = None;
    wait_until(&format!("{topic} reports its offsets"), || {
        answer = client
            .fetch_watermarks(topic, partition, REQUEST_TIMEOUT)
            .ok();
        answer.is_some()
    });
    answer.unwrap()
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.unwrap().block_on(future)
}
