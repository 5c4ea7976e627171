//! The topics under one prefix: what they received, and their removal.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{Result, expect};

pub const TIMEOUT: Duration = Duration::from_secs(60);

/// The connector's topics that hold no change events.
const BOOKKEEPING: [&str; 3] = ["state", "audit", "transaction"];

pub type Offsets = HashMap<(String, i32), i64>;

pub struct Topics {
    pub prefix: String,
    pub config: ClientConfig,
    /// Reads uncommitted, so its watermarks are the true ends of the partitions.
    observer: BaseConsumer,
    /// Its watermarks stop at the first open transaction.
    committed: BaseConsumer,
    counted: Offsets,
}

impl Topics {
    pub fn new(brokers: &str, prefix: String) -> Result<Self> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", brokers);
        let observer = config
            .clone()
            .set("isolation.level", "read_uncommitted")
            .create()?;
        Ok(Self {
            prefix,
            committed: config.create()?,
            config,
            observer,
            counted: Offsets::new(),
        })
    }

    /// Creates a topic as the connector would, and returns its full name.
    pub fn create(&self, suffix: &str) -> Result<String> {
        let name = format!("{}.{suffix}", self.prefix);
        self.create_all(std::slice::from_ref(&name))?;
        Ok(name)
    }

    /// Makes one request, and waits until each topic has a leader.
    pub fn create_all(&self, names: &[String]) -> Result {
        let topics = names
            .iter()
            .map(|name| NewTopic::new(name, 1, TopicReplication::Fixed(-1)));
        let topics = Vec::from_iter(topics);
        for result in block_on(self.admin()?.create_topics(&topics, &AdminOptions::new()))?? {
            result.map_err(|(name, code)| format!("cannot create {name}: {code}"))?;
        }
        let deadline = Instant::now() + TIMEOUT;
        let is_ours = |suffix: &str| names.contains(&format!("{}.{suffix}", self.prefix));
        while !self
            .ends(is_ours)
            .is_ok_and(|ends| ends.len() == names.len())
        {
            if Instant::now() > deadline {
                return Err("the new topics have no leaders".into());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// The end of a topic's only partition.
    pub fn end(&self, topic: &str) -> Result<i64> {
        Ok(self.observer.fetch_watermarks(topic, 0, TIMEOUT)?.1)
    }

    /// Checks that exactly `rows` events, each for a different row, arrived since the last check.
    pub fn expect_rows(&mut self, rows: u64) -> Result {
        let ends = self.ends(|suffix| !BOOKKEEPING.contains(&suffix))?;
        let mut keys = Vec::new();
        self.read(&self.counted, &ends, |record| {
            let topic = xxh3_64(record.topic().as_bytes());
            keys.push(xxh3_64_with_seed(record.key().unwrap_or_default(), topic));
        })?;
        self.counted = ends;
        expect("committed events", keys.len() as u64, rows)?;
        keys.sort_unstable();
        keys.dedup();
        expect("different keys", keys.len() as u64, rows)
    }

    /// Reads every change topic from its start, and only counts the records.
    pub fn consume_all(&self) -> Result<u64> {
        let ends = self.ends(|suffix| !BOOKKEEPING.contains(&suffix))?;
        let mut count = 0;
        self.read(&Offsets::new(), &ends, |_| count += 1)?;
        Ok(count)
    }

    /// The offsets that a topic's only partition has gained since the last check, in transactions
    /// that have ended.
    pub fn committed_since_check(&self, topic: &str) -> Result<u64> {
        let end = self.committed.fetch_watermarks(topic, 0, TIMEOUT)?.1;
        let start = self.counted.get(&(topic.to_owned(), 0)).unwrap_or(&0);
        Ok(end.saturating_sub(*start).max(0).cast_unsigned())
    }

    /// A point in time for [`Self::transactions_since`].
    pub fn bookkeeping_ends(&self) -> Result<Offsets> {
        self.ends(|suffix| BOOKKEEPING.contains(&suffix))
    }

    /// A transaction's marker takes an offset in each partition it wrote to, but is no record.
    pub fn transactions_since(&self, start: &Offsets) -> Result<i64> {
        let ends = self.bookkeeping_ends()?;
        let mut markers = ends.clone();
        for (partition, count) in &mut markers {
            *count -= start.get(partition).unwrap_or(&0);
        }
        self.read(start, &ends, |record| {
            markers
                .entry(partition_of(record))
                .and_modify(|count| *count -= 1);
        })?;
        Ok(markers.into_values().max().unwrap_or(0))
    }

    /// A `read_committed` consumer at the given offsets.
    pub fn consumer(&self, starts: &Offsets) -> Result<BaseConsumer> {
        let consumer: BaseConsumer = self
            .config
            .clone()
            .set("group.id", format!("{}.reader", self.prefix))
            .set("isolation.level", "read_committed")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("fetch.queue.backoff.ms", "5")
            .set("fetch.wait.max.ms", "20")
            .create()?;
        let mut assignment = TopicPartitionList::new();
        for ((topic, partition), start) in starts {
            assignment.add_partition_offset(topic, *partition, Offset::Offset(*start))?;
        }
        consumer.assign(&assignment)?;
        Ok(consumer)
    }

    fn read(&self, from: &Offsets, to: &Offsets, mut take: impl FnMut(&BorrowedMessage)) -> Result {
        let mut starts = to.clone();
        starts.retain(|partition, offset| {
            let end = std::mem::replace(offset, from.get(partition).copied().unwrap_or(0));
            *offset < end
        });
        if starts.is_empty() {
            return Ok(());
        }
        let consumer = self.consumer(&starts)?;
        loop {
            match consumer
                .poll(TIMEOUT)
                .ok_or("the topics cannot be read to their ends")?
            {
                Ok(record) => take(&record),
                Err(KafkaError::PartitionEOF(_)) => {
                    let mut positions = consumer.position()?.to_topic_map().into_iter();
                    if positions.all(|(partition, at)| at.to_raw() >= Some(to[&partition])) {
                        break;
                    }
                }
                Err(error) => return Err(error.into()),
            }
        }
        // Closing takes a tenth of a second, which is no part of any floor.
        std::thread::spawn(move || drop(consumer));
        Ok(())
    }

    fn ends(&self, wanted: impl Fn(&str) -> bool) -> Result<Offsets> {
        let mut request = TopicPartitionList::new();
        for (topic, partitions) in self.list()? {
            if wanted(&topic[self.prefix.len() + 1..]) {
                request.add_partition_range(&topic, 0, partitions - 1);
            }
        }
        if request.count() == 0 {
            return Ok(Offsets::new());
        }
        request.set_all_offsets(Offset::End)?;
        let ends = self
            .observer
            .offsets_for_times(request, TIMEOUT)?
            .to_topic_map();
        ends.into_iter()
            .map(|(partition, end)| match end {
                Offset::Offset(end) => Ok((partition, end)),
                _ => Err(format!("Kafka does not know where {} ends", partition.0).into()),
            })
            .collect()
    }

    /// Each topic with its number of partitions.
    fn list(&self) -> Result<Vec<(String, i32)>> {
        let prefix = format!("{}.", self.prefix);
        let metadata = self.observer.fetch_metadata(None, TIMEOUT)?;
        let ours = metadata
            .topics()
            .iter()
            .filter(|topic| topic.name().starts_with(&prefix));
        Ok(ours
            .map(|topic| (topic.name().to_owned(), topic.partitions().len() as i32))
            .collect())
    }

    fn delete(&self) -> Result {
        let topics = self.list()?;
        let names: Vec<_> = topics.iter().map(|(name, _)| name.as_str()).collect();
        if !names.is_empty() {
            let options = AdminOptions::new().operation_timeout(Some(TIMEOUT));
            for result in block_on(self.admin()?.delete_topics(&names, &options))?? {
                result.map_err(|(topic, code)| format!("{topic}: {code}"))?;
            }
        }
        Ok(())
    }

    fn admin(&self) -> Result<AdminClient<DefaultClientContext>> {
        Ok(self.config.create()?)
    }
}

impl Drop for Topics {
    fn drop(&mut self) {
        if let Err(error) = self.delete() {
            eprintln!(
                "warning: topics under {} are left behind: {error}",
                self.prefix
            );
        }
    }
}

fn partition_of(record: &BorrowedMessage) -> (String, i32) {
    (record.topic().to_owned(), record.partition())
}

fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread()
        .build()?
        .block_on(future))
}
