//! Which replica is active. They all join one consumer group on the state topic, which has one
//! partition: the replica that is assigned it runs, and the others stand by.
//!
//! The group only keeps replicas from fencing each other in turn. Safety never rests on the group:
//! a replica that wrongly believes itself active is stopped by the transactional id.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;

use super::client::{KafkaConsumer, KafkaSettings};
use crate::error::{Error, Result};

/// How long a replica that stops may take to leave. Else its session expires.
const PATIENCE_TO_LEAVE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(20);

/// What the member's thread knows of the partition.
#[derive(Default)]
struct Assignment {
    is_ours: AtomicBool,
    failure: OnceLock<Error>,
    is_given_up: AtomicBool,
}

impl Assignment {
    /// Polls the group once. It fails if the membership is over.
    fn follow(&self, consumer: &KafkaConsumer) -> Result<()> {
        if let Some(Err(error)) = consumer.poll(POLL) {
            let failure = consumer.failure("stay in the consumer group", &error);
            if !failure.kind.is_transient() || consumer.client().fatal_error().is_some() {
                return Err(failure);
            }
        }
        let partitions = consumer.assignment().unwrap_or_default();
        let is_ours = partitions.count() > 0 && !consumer.assignment_lost();
        let was_ours = self.is_ours.swap(is_ours, Relaxed);
        if is_ours && !was_ours {
            // The partition is a token here; its records are of no use.
            let _ = consumer.pause(&partitions);
        }
        Ok(())
    }
}

/// A replica that is alone keeps its place, since a broker delays the first join of an empty group.
fn leave_to_others(consumer: &KafkaConsumer, group: &str) {
    let members = || {
        let list = consumer.fetch_group_list(Some(group), PATIENCE_TO_LEAVE);
        list.map_or(0, |list| {
            list.groups().iter().map(|it| it.members().len()).sum()
        })
    };
    let before: usize = members();
    if before > 1 {
        // Closing the consumer would not tell the broker, because the member has an instance id.
        consumer.unsubscribe();
        let started = Instant::now();
        while members() >= before && started.elapsed() < PATIENCE_TO_LEAVE {
            consumer.poll(POLL);
        }
    }
}

pub(crate) struct Membership {
    assignment: Arc<Assignment>,
    /// Closed when the member's thread has no more to do.
    ended: mpsc::Receiver<()>,
    joined_at: Instant,
}

impl Membership {
    /// A process that comes back as the same `instance` takes its old place at once, with no wait
    /// for a session to expire.
    pub(crate) fn join(settings: &KafkaSettings, instance: &str) -> Result<Self> {
        let defaults = [
            // The shortest that brokers allow by default.
            ("session.timeout.ms", "6000"),
            ("heartbeat.interval.ms", "500"),
        ];
        let fixed = [
            ("group.id", settings.names.identity.as_str()),
            ("group.instance.id", instance),
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "latest"),
        ];
        let consumer: KafkaConsumer = settings.create(&defaults, &fixed)?;
        let subscribed = consumer.subscribe(&[&settings.names.state]);
        subscribed.map_err(|error| consumer.failure("join the consumer group", &error))?;
        let assignment = Arc::<Assignment>::default();
        let shared = assignment.clone();
        let group = settings.names.identity.clone();
        let (alive, ended) = mpsc::channel();
        // A thread of its own, so that a long cycle does not look like a dead member.
        std::thread::spawn(move || {
            let _alive = alive;
            while Arc::strong_count(&shared) > 1 {
                if shared.is_given_up.load(Relaxed) {
                    return leave_to_others(&consumer, &group);
                }
                if let Err(failure) = shared.follow(&consumer) {
                    shared.failure.get_or_init(|| failure);
                    return;
                }
            }
        });
        Ok(Self {
            assignment,
            ended,
            joined_at: Instant::now(),
        })
    }

    /// For a replica that has run its last cycle, so that a standby need not wait for its session.
    pub(crate) fn hand_over(self) {
        self.assignment.is_given_up.store(true, Relaxed);
        let _ = self.ended.recv_timeout(PATIENCE_TO_LEAVE);
    }

    pub(crate) fn joined_at(&self) -> Instant {
        self.joined_at
    }

    /// After an error the membership is over, and must be joined anew.
    pub(crate) fn is_active(&self) -> Result<bool> {
        match self.assignment.failure.get() {
            Some(failure) => Err(failure.clone()),
            None => Ok(self.assignment.is_ours.load(Relaxed)),
        }
    }
}
