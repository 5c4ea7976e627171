//! Paces Kafka transactions: waits for the [`Window`], and says when it is time to commit.
//!
//! Invariant: a transaction is due after a quarter of its time, which leaves enough to drain it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::client::KafkaSettings;
use super::log::{EndOffsets, Record};
use super::producer::{BATCH_BYTES, RECORD_BYTES, TransactionalProducer};
use super::window::{FIRST_WINDOW, Window};
use crate::error::{Kind, Result};
use crate::failpoint;

/// The window and the clock are looked at once for this many bytes.
const STEP_BYTES: usize = 64 << 10;
/// So many are looked up one by one as fast as together.
const FEW_TOPICS: usize = 10;
/// librdkafka's `transaction.timeout.ms`.
const DEFAULT_TIMEOUT_MS: u64 = 60_000;

struct KafkaTransaction {
    began: Instant,
    /// By topic and partition, the producer's slot for each partition that has been written.
    slots: BTreeMap<String, Vec<Option<usize>>>,
    window: Window,
    is_due: bool,
}

impl KafkaTransaction {
    #[inline]
    fn slot(&self, record: &Record) -> Option<usize> {
        *self
            .slots
            .get(record.topic)?
            .get(record.partition as usize)?
    }
}

pub(super) struct Publisher {
    producer: TransactionalProducer,
    open: Option<KafkaTransaction>,
    /// A quarter of the broker's timeout: one to send, one to drain, and the rest to spare.
    pub(super) budget: Duration,
    /// The user has limited the producer's queue, which may then be shorter than the window.
    has_own_queue: bool,
    /// By topic, as the producer knows them.
    partition_counts: HashMap<String, usize>,
}

impl Publisher {
    /// Starts to connect, and takes nothing yet.
    pub(super) fn new(settings: &KafkaSettings) -> Result<Self> {
        let properties = &settings.config().kafka.properties;
        let timeout = properties.get("transaction.timeout.ms");
        let timeout = timeout.and_then(|limit| limit.expose().parse().ok());
        let limits_queue =
            |name: &String| name.starts_with("queue.buffering.max.") && !name.ends_with(".ms");
        Ok(Self {
            producer: TransactionalProducer::new(settings)?,
            open: None,
            budget: Duration::from_millis(timeout.unwrap_or(DEFAULT_TIMEOUT_MS)) / 4,
            has_own_queue: properties.keys().any(limits_queue),
            partition_counts: HashMap::new(),
        })
    }

    pub(super) fn fence(&mut self) -> Result<()> {
        self.producer.fence()
    }

    /// `smallest_limit` is as for [`Window::admits`].
    #[inline]
    pub(super) fn send(&mut self, record: Record, smallest_limit: usize) -> Result<()> {
        let open = self.open.as_ref();
        let slot = match open.and_then(|open| open.slot(&record)) {
            Some(slot) => slot,
            None => self.add_slot(record.topic, record.partition as usize)?,
        };
        let open = self.open.as_mut().expect("a slot belongs to a transaction");
        let bytes = open.window.add_record(record.bytes() + RECORD_BYTES);
        if bytes.start / STEP_BYTES != bytes.end / STEP_BYTES || smallest_limit < BATCH_BYTES {
            open.is_due |= open.began.elapsed() >= self.budget;
            self.await_window(bytes, smallest_limit)?;
        }
        self.producer.send(record, slot)
    }

    /// Waits until the next record, which takes these of the transaction's bytes, fits.
    fn await_window(&mut self, record: Range<usize>, smallest_limit: usize) -> Result<()> {
        self.producer.hand_over()?;
        self.producer.poll();
        let Some(KafkaTransaction { window, .. }) = &mut self.open else {
            return Ok(());
        };
        let delivered = self.producer.delivered_bytes();
        if window.hurries_ahead(delivered) {
            self.producer.hurry();
        }
        let patience = window.patience(smallest_limit, delivered);
        self.producer.wait_until(patience, |producer| {
            window.admits(&record, smallest_limit, producer.delivered_bytes())
        })
    }

    /// Begins a transaction if need be.
    fn add_slot(&mut self, topic: &str, partition: usize) -> Result<usize> {
        if self.open.is_none() {
            self.producer.begin()?;
        }
        let began = Instant::now();
        let known = self.partition_counts.get(topic);
        if known.is_none_or(|count| partition >= *count) {
            self.look_up(topic);
        }
        let open = self.open.get_or_insert(KafkaTransaction {
            began,
            slots: BTreeMap::new(),
            window: Window::default(),
            is_due: false,
        });
        open.window.add_partition();
        let slots = open.slots.entry(topic.to_owned()).or_default();
        slots.resize(slots.len().max(partition + 1), None);
        Ok(*slots[partition].insert(self.producer.add_slot()))
    }

    /// Left to itself, librdkafka finds a new topic in a second, and a new partition in minutes.
    pub(super) fn look_up(&mut self, topic: &str) {
        let count = self.producer.look_up(topic);
        self.partition_counts.insert(topic.to_owned(), count);
    }

    /// Spares each of these topics its own look-up, unless they are few.
    pub(super) fn announce(&mut self, topics: &[&str]) {
        let mut unknown = topics.to_vec();
        unknown.retain(|topic| !self.partition_counts.contains_key(*topic));
        if unknown.len() > FEW_TOPICS {
            let counts = self.producer.look_up_many(&unknown);
            self.partition_counts.extend(counts);
        }
    }

    /// The bytes that [`Self::send`] takes without waiting. 0 where small batches or a short queue
    /// make it wait often.
    pub(super) fn room(&mut self, smallest_limit: usize) -> Result<usize> {
        let Some(open) = &mut self.open else {
            let waits_often = smallest_limit < BATCH_BYTES || self.has_own_queue;
            return Ok(if waits_often { 0 } else { FIRST_WINDOW });
        };
        if open.began.elapsed() >= 3 * self.budget {
            return Err(Kind::Conflict.error(
                "a load that was sent while it was read has outlasted its Kafka transaction; \
                 it is read again, and sent afterwards",
            ));
        }
        open.is_due |= open.began.elapsed() >= self.budget;
        self.producer.hand_over()?;
        if open
            .window
            .hurries_its_start(self.producer.delivered_bytes())
        {
            self.producer.hurry();
        }
        self.producer.poll();
        self.producer.check_deliveries()?;
        Ok(open.window.room(self.producer.delivered_bytes()))
    }

    pub(super) fn is_due(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.is_due)
    }

    pub(super) fn flush(&mut self) -> Result<EndOffsets> {
        let ends = self.producer.flush()?;
        let mut written = EndOffsets::new();
        for (topic, slots) in self.open.iter().flat_map(|open| &open.slots) {
            for (slot, partition) in slots.iter().zip(0..) {
                if let Some(slot) = slot {
                    written.insert((topic.clone(), partition), ends[*slot]);
                }
            }
        }
        Ok(written)
    }

    /// Returns what was committed. Consumers may not see it yet.
    pub(super) fn commit(&mut self) -> Result<EndOffsets> {
        let written = self.flush()?;
        failpoint::pass("before-commit");
        self.producer.commit()?;
        self.open = None;
        failpoint::pass("after-commit");
        Ok(written)
    }

    pub(super) fn release(mut self) {
        if self.open.is_some() {
            self.producer.abort_if_sound();
        }
    }
}
