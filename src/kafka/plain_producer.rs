//! Writes single records outside any transaction: requests, heartbeats, and audits of failures.
//!
//! Invariant: this producer takes no transactional id, so it is safe beside a running connector.

use std::time::Duration;

use rdkafka::error::KafkaError;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use tokio::runtime::Runtime;

use super::client::{KafkaClient, KafkaSettings};
use super::failure::ClientErrors;
use super::log::Record;
use crate::error::Result;

pub(crate) struct PlainProducer {
    producer: KafkaClient<FutureProducer<ClientErrors>>,
    runtime: Runtime,
}

impl PlainProducer {
    pub(crate) fn new(settings: &KafkaSettings) -> Result<Self> {
        let timeout = settings.timeout.as_millis().clamp(100, 3_600_000);
        let timeout = timeout.to_string();
        let fixed = [("message.timeout.ms", &*timeout), ("linger.ms", "0")];
        Ok(Self {
            producer: settings.create(&[], &fixed)?,
            runtime: crate::runtime::new()?,
        })
    }

    pub(crate) fn check_exists(&self, topic: &str) -> Result<()> {
        let timeout = self.producer.settings.timeout;
        let error = match self.producer.client().fetch_metadata(Some(topic), timeout) {
            Ok(metadata) => match metadata.topics().first().and_then(|found| found.error()) {
                Some(code) => KafkaError::MetadataFetch(code.into()),
                None => return Ok(()),
            },
            Err(error) => error,
        };
        let doing = format!("find the topic {topic}");
        Err(self.producer.failure(&doing, &error))
    }

    /// Returns when the brokers have the record.
    pub(crate) fn write(&self, record: Record) -> Result<()> {
        let mut outgoing = FutureRecord::to(record.topic).partition(record.partition);
        outgoing.key = record.key;
        outgoing.payload = record.value;
        let delivery = self.producer.send(outgoing, Duration::ZERO);
        if let Err((error, _)) = self.runtime.block_on(delivery) {
            let doing = format!("write to {}", record.topic);
            return Err(self.producer.failure(&doing, &error));
        }
        Ok(())
    }
}
