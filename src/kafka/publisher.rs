//! The transactional producer.
//!
//! Invariant: `commit` returns only when the transaction is committed and visible. After any error its fate
//! is unknown, so the publisher is thrown away and the checkpoint decides. It is never aborted after a
//! failure: once our id has expired, an abort would take the id back even from a rightful leader.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientContext, Message};

use super::batch::Batch;
use super::client::{ClientErrors, Settings, SignedIn};
use super::log::{Record, Written};
use super::reader::{MetadataClient, open_transaction};
use super::topics;
use crate::error::{Error, Kind, Result};
use crate::retry::{Attempt, Backoff, retry};
use crate::{failpoint, stop};

/// What we let the client hold, in bytes. It starts small and grows by what has been delivered, so that
/// emptying it never takes much longer than the transaction has lasted, however slow the broker is.
const FIRST_WINDOW: usize = 256 << 10;
const MAX_WINDOW: usize = 16 << 20;
/// From here on, the window has room for full batches.
const ROOMY_WINDOW: usize = 4 * BATCH_BYTES;
/// The window and the clock are looked at once for this many.
const STEP_BYTES: usize = 64 << 10;
/// librdkafka's own memory for a record.
const RECORD_BYTES: usize = 200;
const BATCH_BYTES: usize = 512 << 10;
/// While one batch is in flight and the next has lingered long enough, librdkafka's thread spins. So batches are sent
/// when they are full, or when we [`Publisher::hurry`].
const LINGER_MS: &str = "500";
/// A wait for room hurries after this long without a delivery. Until then, full batches are probably on their way.
const HURRY_AFTER: Duration = Duration::from_millis(20);
const POLL_PAUSE: Duration = Duration::from_micros(500);
const MARKERS_BACKOFF: Backoff = Backoff::Proportional { shortest: POLL_PAUSE, longest: Duration::from_millis(100) };
const ABORT_TIMEOUT: Duration = Duration::from_secs(1);

/// Collects delivery reports. They are served by `poll`, on the thread that publishes.
#[derive(Default)]
struct Deliveries {
    errors: ClientErrors,
    bytes: AtomicUsize,
    /// By the slot that each record carries: the offset after the last one delivered. And the first failure.
    outcome: Mutex<(Vec<i64>, Option<KafkaError>)>,
}

impl Deliveries {
    fn outcome(&self) -> std::sync::MutexGuard<'_, (Vec<i64>, Option<KafkaError>)> {
        self.outcome.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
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
        let (ends, failure) = &mut *self.outcome();
        match result {
            Ok(message) => {
                ends[slot] = ends[slot].max(message.offset() + 1);
                self.bytes.store(
                    self.bytes.load(Relaxed) + message.key_len() + message.payload_len() + RECORD_BYTES,
                    Relaxed,
                );
            }
            Err((error, _)) => _ = failure.get_or_insert_with(|| error.clone()),
        }
    }
}

struct Transaction {
    began: Instant,
    /// The partitions written, in the order of their slots.
    partitions: Vec<(String, i32)>,
    slots: BTreeMap<String, Vec<Option<usize>>>,
    sent_bytes: usize,
    /// `sent_bytes` when [`Publisher::room`] was last asked.
    hurried_bytes: usize,
    due: bool,
}

pub(super) struct Publisher {
    settings: Settings,
    producer: SignedIn<BaseProducer<Deliveries>>,
    open: Option<Transaction>,
    /// The newest records, which the producer does not have yet.
    batch: Batch,
    /// A quarter of the broker's timeout: one to send, one to drain, and the rest to spare.
    pub(super) budget: Duration,
    failed: bool,
    /// By topic, as the producer knows them.
    partition_counts: HashMap<String, usize>,
}

impl Publisher {
    /// Starts to connect, and takes nothing yet.
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let max_bytes = topics::max_bytes(settings.config()).to_string();
        let batch_bytes = BATCH_BYTES.to_string();
        let defaults = [
            ("compression.type", "lz4"),
            ("linger.ms", LINGER_MS),
            ("batch.size", &batch_bytes),
            ("message.max.bytes", &max_bytes),
        ];
        let overridden = |name: &str| {
            name == "compression.type" && settings.config().kafka.properties.contains_key("compression.codec")
        };
        let defaults: Vec<_> = defaults.into_iter().filter(|(name, _)| !overridden(name)).collect();
        let producer =
            settings.create(&defaults, &[("transactional.id", &settings.names.identity)], Deliveries::default())?;
        let timeout = settings
            .config()
            .kafka
            .properties
            .get("transaction.timeout.ms")
            .and_then(|limit| limit.expose().parse().ok());
        Ok(Self {
            partition_counts: HashMap::new(),
            settings: settings.clone(),
            producer,
            open: None,
            batch: Batch::default(),
            budget: Duration::from_millis(timeout.unwrap_or(60_000)) / 4,
            failed: false,
        })
    }

    pub(super) fn fence(&mut self) -> Result<()> {
        // With no broker connected yet, librdkafka would wait half a second before it asks for the coordinator.
        // Whether this call fails does not matter: the next one has its own deadline and says why.
        let _ = self.producer.client().fetch_watermarks(&self.settings.names.state, 0, Duration::from_secs(1));
        self.call_until_answered("take the transactional id", BaseProducer::init_transactions)
    }

    /// `smallest_limit` is that of the most restrictive topic, which applies to a whole batch.
    #[inline]
    pub(super) fn send(&mut self, record: Record, smallest_limit: usize) -> Result<()> {
        let slot = match self.open.as_ref().and_then(|open| open.slot(record.topic, record.partition)) {
            Some(slot) => slot,
            None => self.add_slot(&record)?,
        };
        let open = self.open.as_mut().expect("a slot belongs to a transaction");
        let earlier_bytes = open.sent_bytes;
        open.sent_bytes += record.bytes() + RECORD_BYTES;
        let sent_bytes = open.sent_bytes;
        if earlier_bytes / STEP_BYTES != sent_bytes / STEP_BYTES || smallest_limit < BATCH_BYTES {
            open.due |= open.began.elapsed() >= self.budget;
            self.await_window(earlier_bytes..sent_bytes, smallest_limit)?;
        }
        if !Batch::suits(&record) {
            return self.send_alone(record, slot);
        }
        if self.batch.topic != record.topic {
            self.hand_over()?;
        }
        self.batch.push(record, slot);
        Ok(())
    }

    /// Waits until the next record, which takes these of the transaction's bytes, fits.
    fn await_window(&mut self, record: Range<usize>, smallest_limit: usize) -> Result<()> {
        self.hand_over()?;
        self.producer.poll(Duration::ZERO);
        let has_full_batches = smallest_limit >= BATCH_BYTES && self.delivered_bytes() >= ROOMY_WINDOW;
        self.wait_until(if has_full_batches { HURRY_AFTER } else { Duration::ZERO }, |producer| {
            let delivered = producer.context().bytes.load(Relaxed);
            let window = if smallest_limit < BATCH_BYTES { smallest_limit } else { window(delivered) };
            delivered >= record.start || record.end - delivered <= window
        })
    }

    fn hand_over(&mut self) -> Result<()> {
        loop {
            match self.batch.hand_over(self.producer.client()) {
                Ok(()) => return Ok(()),
                Err(Code::QueueFull) => self.await_queue()?,
                Err(code) => {
                    return Err(
                        self.fail(&format!("write to {}", self.batch.topic), &KafkaError::MessageProduction(code))
                    );
                }
            }
        }
    }

    fn send_alone(&mut self, record: Record, slot: usize) -> Result<()> {
        self.hand_over()?;
        let mut outgoing = BaseRecord::<[u8], [u8], _>::with_opaque_to(record.topic, slot).partition(record.partition);
        outgoing.key = record.key;
        outgoing.payload = record.value;
        for &(key, value) in record.headers {
            let headers = outgoing.headers.unwrap_or_else(|| OwnedHeaders::new_with_capacity(record.headers.len()));
            outgoing.headers = Some(headers.insert(Header { key, value: Some(value) }));
        }
        loop {
            match self.producer.send(outgoing) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), returned)) => outgoing = returned,
                Err((error, _)) => return Err(self.fail(&format!("write to {}", record.topic), &error)),
            }
            self.await_queue()?;
        }
    }

    fn await_queue(&mut self) -> Result<()> {
        let held = self.producer.in_flight_count();
        self.wait_until(Duration::ZERO, |producer| producer.in_flight_count() < held.max(1))
    }

    fn begin(&mut self) -> Result<Transaction> {
        self.producer.begin_transaction().map_err(|error| self.fail("begin a transaction", &error))?;
        let deliveries = self.producer.context();
        deliveries.errors.clear();
        deliveries.bytes.store(0, Relaxed);
        deliveries.outcome().0.clear();
        Ok(Transaction {
            began: Instant::now(),
            partitions: Vec::new(),
            slots: Default::default(),
            sent_bytes: 0,
            hurried_bytes: 0,
            due: false,
        })
    }

    /// Begins a transaction if need be.
    fn add_slot(&mut self, &Record { topic, partition, .. }: &Record) -> Result<usize> {
        let open = self.open.take().map_or_else(|| self.begin(), Ok)?;
        if self.partition_counts.get(topic).is_none_or(|count| partition as usize >= *count) {
            self.look_up(topic);
        }
        let open = self.open.insert(open);
        let slots = open.slots.entry(topic.to_owned()).or_default();
        slots.resize(slots.len().max(partition as usize + 1), None);
        open.partitions.push((topic.to_owned(), partition));
        self.producer.context().outcome().0.push(0);
        Ok(*slots[partition as usize].insert(open.partitions.len() - 1))
    }

    /// Left to itself, librdkafka looks a new topic up within a second, and a new partition within minutes.
    pub(super) fn look_up(&mut self, topic: &str) {
        let metadata = self.producer.client().fetch_metadata(Some(topic), Duration::from_secs(1));
        let count = metadata.iter().flat_map(|metadata| metadata.topics()).map(|topic| topic.partitions().len()).sum();
        self.partition_counts.insert(topic.to_owned(), count);
    }

    /// What [`Self::send`] takes without waiting. None where small batches or a short queue make it wait often.
    pub(super) fn room(&mut self, smallest_limit: usize) -> Result<usize> {
        let Some(open) = &mut self.open else {
            let properties = &self.settings.config().kafka.properties;
            let has_own_queue =
                properties.keys().any(|name| name.starts_with("queue.buffering.max.") && !name.ends_with(".ms"));
            return Ok(if smallest_limit < BATCH_BYTES || has_own_queue { 0 } else { FIRST_WINDOW });
        };
        if open.began.elapsed() >= 3 * self.budget {
            return Err(Kind::Conflict.error(
                "a load that was sent while it was read has outlasted its Kafka transaction; it is read again, and sent afterwards",
            ));
        }
        open.due |= open.began.elapsed() >= self.budget;
        let sent_bytes = open.sent_bytes;
        let has_sent_more = std::mem::replace(&mut open.hurried_bytes, sent_bytes) < sent_bytes;
        self.hand_over()?;
        if has_sent_more && self.delivered_bytes() < ROOMY_WINDOW {
            self.hurry();
        }
        self.producer.poll(Duration::ZERO);
        self.wait_until(Duration::ZERO, |_| true)?;
        let delivered = self.delivered_bytes();
        Ok((delivered + window(delivered)).saturating_sub(sent_bytes))
    }

    pub(super) fn is_due(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.due)
    }

    pub(super) fn flush(&mut self) -> Result<Written> {
        self.hand_over()?;
        self.wait_until(Duration::ZERO, |producer| producer.in_flight_count() == 0)?;
        let partitions = self.open.iter().flat_map(|open| open.partitions.iter().cloned());
        Ok(partitions.zip(self.producer.context().outcome().0.iter().copied()).collect())
    }

    pub(super) fn commit(&mut self, stable: &MetadataClient) -> Result<()> {
        let written = self.flush()?;
        failpoint::pass("before-commit");
        self.call_until_answered("commit", BaseProducer::commit_transaction)?;
        self.open = None;
        failpoint::pass("after-commit");
        self.await_markers(stable, &written)
    }

    /// Markers are written after the commit is acknowledged, and a broker that is killed can lose them.
    fn await_markers(&self, stable: &MetadataClient, written: &Written) -> Result<()> {
        let mut hidden: BTreeMap<_, _> =
            written.iter().map(|((topic, partition), end)| ((topic.as_str(), *partition), *end)).collect();
        retry(MARKERS_BACKOFF, |retries| {
            let partitions: Vec<_> = hidden.keys().copied().collect();
            let stable_ends = stable.ends(&partitions)?;
            for ((topic, partition), stable_end) in partitions.into_iter().zip(stable_ends) {
                if stable_end >= hidden[&(topic, partition)] {
                    hidden.remove(&(topic, partition));
                } else if retries.elapsed() >= self.settings.timeout {
                    return Err(open_transaction(topic, partition, stable_end));
                }
            }
            Ok(if hidden.is_empty() { Attempt::Done(()) } else { Attempt::Again })
        })
    }

    /// Spares consumers the wait for the broker's timeout.
    pub(super) fn abort_if_sound(&mut self) {
        if self.open.is_some() && !self.failed {
            let started = Instant::now();
            while self.producer.in_flight_count() > 0 && started.elapsed() < ABORT_TIMEOUT {
                self.hurry();
                self.producer.poll(Duration::ZERO);
            }
            if self.producer.context().outcome().1.is_none() {
                let _ = self.producer.abort_transaction(ABORT_TIMEOUT);
            }
        }
    }

    /// Serves delivery reports until `done`. Each delivery renews the deadline.
    fn wait_until(&mut self, hurry_after: Duration, done: impl Fn(&BaseProducer<Deliveries>) -> bool) -> Result<()> {
        let mut progress = None;
        loop {
            let failure = self.producer.context().outcome().1.clone();
            if let Some(error) = failure {
                return Err(self.fail("deliver records", &error));
            }
            if done(&self.producer) {
                return Ok(());
            }
            stop::check()?;
            let delivered = self.delivered_bytes();
            progress.take_if(|(bytes, _)| *bytes != delivered);
            let waited = progress.get_or_insert_with(|| (delivered, Instant::now())).1.elapsed();
            if waited >= self.settings.timeout {
                return Err(self.fail("deliver records", &KafkaError::MessageProduction(Code::MessageTimedOut)));
            }
            self.producer.poll(Duration::ZERO);
            match self.delivered_bytes() == delivered {
                true if waited >= hurry_after => self.hurry(),
                true => std::thread::sleep(POLL_PAUSE),
                false => {}
            }
        }
    }

    fn delivered_bytes(&self) -> usize {
        self.producer.context().bytes.load(Relaxed)
    }

    /// For a millisecond, batches are sent as they are. The wrapper's own flush would sleep for a hundred.
    fn hurry(&self) {
        // SAFETY: the handle lives as long as the producer, and the call only waits. Its time-out is no error.
        #[allow(unsafe_code)]
        unsafe {
            rdkafka::bindings::rd_kafka_flush(self.producer.client().native_ptr(), 1)
        };
    }

    /// A call that timed out may still succeed, so only the same call may follow it.
    fn call_until_answered(
        &mut self,
        doing: &str,
        call: fn(&BaseProducer<Deliveries>, Duration) -> KafkaResult<()>,
    ) -> Result<()> {
        let outcome =
            retry(Backoff::Fixed(Duration::ZERO), |retries| match call(&self.producer, Duration::from_secs(1)) {
                Ok(()) => Ok(Attempt::Done(())),
                Err(KafkaError::Transaction(error))
                    if error.is_retriable() && retries.elapsed() < self.settings.timeout =>
                {
                    Ok(Attempt::Again)
                }
                Err(error) => Err(self.fail(doing, &error)),
            });
        // A stop between two calls also leaves the transaction in doubt.
        self.failed |= outcome.is_err();
        outcome
    }

    fn fail(&mut self, doing: &str, error: &KafkaError) -> Error {
        self.failed = true;
        self.producer.poll(Duration::from_millis(5));
        // After a failure `send` says only "wrong state"; the client or a delivery report knows why.
        let fatal = self.producer.client().fatal_error().map(|(code, _)| KafkaError::MessageProduction(code));
        let cause = fatal.or_else(|| self.producer.context().outcome().1.clone());
        self.settings.failure(doing, cause.as_ref().unwrap_or(error), &self.producer.context().errors)
    }
}

fn window(delivered_bytes: usize) -> usize {
    delivered_bytes.clamp(FIRST_WINDOW, MAX_WINDOW)
}

impl Transaction {
    #[inline]
    fn slot(&self, topic: &str, partition: i32) -> Option<usize> {
        *self.slots.get(topic)?.get(partition as usize)?
    }
}
