//! Writes single records outside any transaction: requests, heartbeats, and the audit of a failed cycle.
//! It takes no transactional id, so it is safe beside a running connector.

use std::time::Duration;

use rdkafka::error::KafkaError;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use tokio::runtime::Runtime;

use super::client::{ClientErrors, Settings, SignedIn};
use super::log::Record;
use crate::error::Result;

pub(crate) struct PlainProducer {
    settings: Settings,
    producer: SignedIn<FutureProducer<ClientErrors>>,
    errors: ClientErrors,
    runtime: Runtime,
}

impl PlainProducer {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let errors = ClientErrors::default();
        let timeout = settings.timeout.as_millis().clamp(100, 3_600_000).to_string();
        let producer = settings.create(&[], &[("message.timeout.ms", &timeout), ("linger.ms", "0")], errors.clone())?;
        Ok(Self { settings: settings.clone(), producer, errors, runtime: crate::runtime::new()? })
    }

    pub(crate) fn check_exists(&self, topic: &str) -> Result<()> {
        let metadata = self.producer.client().fetch_metadata(Some(topic), self.settings.timeout);
        let refusal = metadata
            .map_or_else(Some, |metadata| Some(KafkaError::MetadataFetch(metadata.topics().first()?.error()?.into())));
        refusal.map_or(Ok(()), |error| {
            Err(self.settings.failure(&format!("find the topic {topic}"), &error, &self.errors))
        })
    }

    /// Returns when the brokers have the record.
    pub(crate) fn write(&self, record: Record) -> Result<()> {
        let mut outgoing = FutureRecord::<[u8], [u8]>::to(record.topic).partition(record.partition);
        outgoing.key = record.key;
        outgoing.payload = record.value;
        let delivered = self.runtime.block_on(self.producer.send(outgoing, Duration::ZERO));
        delivered
            .map(drop)
            .map_err(|(error, _)| self.settings.failure(&format!("write to {}", record.topic), &error, &self.errors))
    }
}
