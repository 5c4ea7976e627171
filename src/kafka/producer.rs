//! librdkafka's transactional producer: hands records over, waits for their delivery, and ends
//! transactions.
//!
//! Invariant: after any error the transaction's outcome is unknown, so the producer is thrown away
//! and the checkpoint decides. Nothing is aborted after a failure: once our id has expired, an
//! abort would take the id back even from a rightful leader.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientContext, Message};

use super::batch::RecordBatch;
use super::client::{KafkaClient, KafkaSettings, LOOK_UP};
use super::describe::{DescribeRequest, Inquiry, TopicOrGroup};
use super::failure::ClientErrors;
use super::log::Record;
use super::topics;
use crate::error::{Error, Result};
use crate::retry::{Attempt, Backoff, retry};
use crate::stop;

/// librdkafka's own memory for a record.
pub(super) const RECORD_BYTES: usize = 200;
pub(super) const BATCH_BYTES: usize = 512 << 10;
/// While one batch is in flight and the next has lingered long enough, librdkafka's thread spins.
/// So batches are sent when they are full, or when we [`TransactionalProducer::hurry`].
const LINGER_MS: &str = "500";
const POLL_PAUSE: Duration = Duration::from_micros(500);
const CALL_TIMEOUT: Duration = Duration::from_secs(1);

/// Collects the open transaction's delivery reports. They are served by `poll`, on the thread that
/// publishes.
#[derive(Default)]
struct Deliveries {
    errors: ClientErrors,
    bytes: AtomicUsize,
    reports: Mutex<Reports>,
}

#[derive(Default)]
struct Reports {
    /// By the slot that each record carries: the offset after the last record delivered.
    ends: Vec<i64>,
    first_failure: Option<KafkaError>,
}

impl From<ClientErrors> for Deliveries {
    fn from(errors: ClientErrors) -> Self {
        Self {
            errors,
            ..Self::default()
        }
    }
}

impl Deliveries {
    fn reports(&self) -> MutexGuard<'_, Reports> {
        self.reports.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for Deliveries {
    fn error(&self, error: KafkaError, reason: &str) {
        self.errors.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult, slot: usize) {
        let mut reports = self.reports();
        match result {
            Ok(message) => {
                reports.ends[slot] = reports.ends[slot].max(message.offset() + 1);
                let bytes = message.key_len() + message.payload_len() + RECORD_BYTES;
                self.bytes.store(self.bytes.load(Relaxed) + bytes, Relaxed);
            }
            Err((error, _)) => _ = reports.first_failure.get_or_insert_with(|| error.clone()),
        }
    }
}

pub(super) struct TransactionalProducer {
    client: KafkaClient<BaseProducer<Deliveries>>,
    /// The newest records, which librdkafka does not have yet.
    batch: RecordBatch,
    has_failed: bool,
}

impl TransactionalProducer {
    /// Starts to connect, and takes nothing yet.
    pub(super) fn new(settings: &KafkaSettings) -> Result<Self> {
        let max_bytes = topics::max_bytes(settings.config()).to_string();
        let batch_bytes = BATCH_BYTES.to_string();
        let mut defaults = vec![
            ("linger.ms", LINGER_MS),
            ("batch.size", &batch_bytes),
            ("message.max.bytes", &max_bytes),
        ];
        // The two are names for one property.
        let properties = &settings.config().kafka.properties;
        if !properties.contains_key("compression.codec") {
            defaults.push(("compression.type", "lz4"));
        }
        let fixed = [("transactional.id", settings.transactional_id.as_str())];
        Ok(Self {
            client: settings.create(&defaults, &fixed)?,
            batch: RecordBatch::default(),
            has_failed: false,
        })
    }

    pub(super) fn fence(&mut self) -> Result<()> {
        // With no broker connected yet, librdkafka would wait half a second before it asks for the
        // coordinator. Whether this call fails does not matter: the next one has its own deadline
        // and says why.
        let state = &self.client.settings.names.state;
        let _ = self.client.client().fetch_watermarks(state, 0, LOOK_UP);
        self.call_until_answered("take the transactional id", BaseProducer::init_transactions)
    }

    /// The topic's number of partitions, or 0 if no broker says.
    pub(super) fn look_up(&self, topic: &str) -> usize {
        self.client.look_up(topic).unwrap_or(0)
    }

    /// The same for many topics in one request. Those of which no broker says are left out.
    pub(super) fn look_up_many(&self, topics: &[&str]) -> Vec<(String, usize)> {
        let request = DescribeRequest::send(self.client.client(), Inquiry::Topics, topics, LOOK_UP);
        let answers = request.poll(LOOK_UP).and_then(Result::ok);
        let counted =
            |(topic, answer): (_, Result<TopicOrGroup, _>)| Some((topic, answer.ok()?.size));
        answers.into_iter().flatten().filter_map(counted).collect()
    }

    pub(super) fn begin(&mut self) -> Result<()> {
        let begun = self.client.begin_transaction();
        begun.map_err(|error| self.fail("begin a transaction", &error))?;
        self.client.errors.clear();
        self.client.context().bytes.store(0, Relaxed);
        self.reports().ends.clear();
        Ok(())
    }

    /// A slot stands for one partition in one transaction. They are numbered from 0.
    pub(super) fn add_slot(&mut self) -> usize {
        let ends = &mut self.reports().ends;
        ends.push(0);
        ends.len() - 1
    }

    #[inline]
    pub(super) fn send(&mut self, record: Record, slot: usize) -> Result<()> {
        if !RecordBatch::suits(&record) {
            return self.send_alone(record, slot);
        }
        if self.batch.topic != record.topic {
            self.hand_over()?;
        }
        self.batch.push(record, slot);
        Ok(())
    }

    /// Gives librdkafka the batch.
    pub(super) fn hand_over(&mut self) -> Result<()> {
        while let Err(code) = self.batch.hand_over(self.client.client()) {
            if code != Code::QueueFull {
                let doing = format!("write to {}", self.batch.topic);
                return Err(self.fail(&doing, &KafkaError::MessageProduction(code)));
            }
            self.await_queue()?;
        }
        Ok(())
    }

    fn send_alone(&mut self, record: Record, slot: usize) -> Result<()> {
        self.hand_over()?;
        let mut outgoing = BaseRecord::with_opaque_to(record.topic, slot);
        outgoing.partition = Some(record.partition);
        outgoing.key = record.key;
        outgoing.payload = record.value;
        if !record.headers.is_empty() {
            let mut headers = OwnedHeaders::new_with_capacity(record.headers.len());
            for &(key, value) in record.headers {
                let value = Some(value);
                headers = headers.insert(Header { key, value });
            }
            outgoing.headers = Some(headers);
        }
        while let Err((error, returned)) = self.client.send(outgoing) {
            if error != KafkaError::MessageProduction(Code::QueueFull) {
                return Err(self.fail(&format!("write to {}", record.topic), &error));
            }
            outgoing = returned;
            self.await_queue()?;
        }
        Ok(())
    }

    fn await_queue(&mut self) -> Result<()> {
        let held = self.client.in_flight_count().max(1);
        self.wait_until(Duration::ZERO, |producer| {
            producer.client.in_flight_count() < held
        })
    }

    /// Waits until the brokers have all that was sent. Returns each slot's end offset.
    pub(super) fn flush(&mut self) -> Result<Vec<i64>> {
        self.hand_over()?;
        self.wait_until(Duration::ZERO, Self::is_drained)?;
        Ok(self.reports().ends.clone())
    }

    fn is_drained(&self) -> bool {
        self.client.in_flight_count() == 0
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        self.call_until_answered("commit", BaseProducer::commit_transaction)
    }

    /// Spares consumers the wait for the broker's timeout.
    pub(super) fn abort_if_sound(&mut self) {
        if self.has_failed {
            return;
        }
        let started = Instant::now();
        while !self.is_drained() && started.elapsed() < CALL_TIMEOUT {
            self.hurry();
            self.poll();
        }
        if self.delivery_failure().is_none() {
            let _ = self.client.abort_transaction(CALL_TIMEOUT);
        }
    }

    /// Serves the delivery reports that have come.
    pub(super) fn poll(&self) {
        // One call serves one batch, and each partition has its own.
        loop {
            let delivered = self.delivered_bytes();
            self.client.poll(Duration::ZERO);
            if self.delivered_bytes() == delivered {
                return;
            }
        }
    }

    /// Fails if any record could not be delivered.
    pub(super) fn check_deliveries(&mut self) -> Result<()> {
        match self.delivery_failure() {
            Some(error) => Err(self.fail("deliver records", &error)),
            None => Ok(()),
        }
    }

    /// Serves delivery reports until `is_done`, and hurries once none has come for `hurry_after`.
    /// Each delivery renews the deadline.
    pub(super) fn wait_until(
        &mut self,
        hurry_after: Duration,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<()> {
        let mut idle_since = None;
        loop {
            self.check_deliveries()?;
            if is_done(self) {
                return Ok(());
            }
            stop::check()?;
            let waited = idle_since.get_or_insert_with(Instant::now).elapsed();
            if waited >= self.client.settings.timeout {
                let timed_out = KafkaError::MessageProduction(Code::MessageTimedOut);
                return Err(self.fail("deliver records", &timed_out));
            }
            let delivered = self.delivered_bytes();
            self.poll();
            if self.delivered_bytes() == delivered {
                if waited >= hurry_after {
                    self.hurry();
                } else {
                    std::thread::sleep(POLL_PAUSE);
                }
            }
            if self.delivered_bytes() != delivered {
                idle_since = None;
            }
        }
    }

    /// Of the open transaction, with [`RECORD_BYTES`] for each record.
    pub(super) fn delivered_bytes(&self) -> usize {
        self.client.context().bytes.load(Relaxed)
    }

    fn reports(&self) -> MutexGuard<'_, Reports> {
        self.client.context().reports()
    }

    fn delivery_failure(&self) -> Option<KafkaError> {
        self.reports().first_failure.clone()
    }

    /// For a millisecond, batches are sent as they are. The wrapper's flush sleeps for a hundred.
    pub(super) fn hurry(&self) {
        // SAFETY: the handle lives as long as the producer, and the call only waits. Its time-out
        // is no error.
        #[allow(unsafe_code)]
        unsafe {
            rdkafka::bindings::rd_kafka_flush(self.client.client().native_ptr(), 1)
        };
    }

    /// A call that timed out may still succeed, so only the same call may follow it.
    fn call_until_answered(
        &mut self,
        doing: &str,
        call: fn(&BaseProducer<Deliveries>, Duration) -> KafkaResult<()>,
    ) -> Result<()> {
        let timeout = self.client.settings.timeout;
        let outcome = retry(Backoff::Fixed(Duration::ZERO), |retries| {
            match call(&self.client, CALL_TIMEOUT) {
                Ok(()) => Ok(Attempt::Done(())),
                Err(KafkaError::Transaction(error))
                    if error.is_retriable() && retries.elapsed() < timeout =>
                {
                    Ok(Attempt::Again)
                }
                Err(error) => Err(self.fail(doing, &error)),
            }
        });
        // A stop between two calls also leaves the transaction in doubt.
        self.has_failed |= outcome.is_err();
        outcome
    }

    fn fail(&mut self, doing: &str, error: &KafkaError) -> Error {
        self.has_failed = true;
        self.client.poll(Duration::from_millis(5));
        // After a failure `send` says only "wrong state"; the client or a report knows why.
        let cause = match self.client.client().fatal_error() {
            Some((code, _)) => Some(KafkaError::MessageProduction(code)),
            None => self.delivery_failure(),
        };
        self.client.failure(doing, cause.as_ref().unwrap_or(error))
    }
}
