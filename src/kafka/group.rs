//! Which replica is active. They all join one consumer group on the state topic, which has one partition:
//! the replica that is assigned it runs, and the others stand by.
//!
//! This only keeps replicas from fencing each other in turn. Safety never rests on it: a replica that wrongly
//! believes itself active is stopped by the transactional id.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};

use super::client::{ClientErrors, Settings, SignedIn};
use crate::error::{Error, Result};
use crate::stop;

/// What the member's thread knows of the partition.
#[derive(Default)]
struct Assignment {
    is_ours: AtomicBool,
    failure: Mutex<Option<Error>>,
}

pub(crate) struct Membership {
    assignment: Arc<Assignment>,
    joined_at: Instant,
}

impl Membership {
    /// A process that comes back as the same `instance` takes its old place at once, with no wait for a session to expire.
    pub(crate) fn join(settings: &Settings, instance: &str) -> Result<Self> {
        let defaults = [("session.timeout.ms", "10000"), ("heartbeat.interval.ms", "500")];
        let fixed = [
            ("group.id", settings.names.identity.as_str()),
            ("group.instance.id", instance),
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "latest"),
        ];
        let consumer: SignedIn<BaseConsumer<_>> = settings.create(&defaults, &fixed, ClientErrors::default())?;
        consumer
            .subscribe(&[&settings.names.state])
            .map_err(|error| settings.failure("join the consumer group", &error, consumer.context()))?;
        let assignment = Arc::<Assignment>::default();
        let shared = assignment.clone();
        let settings = settings.clone();
        // A thread of its own, so that a long cycle does not look like a dead member.
        std::thread::spawn(move || {
            while !stop::is_requested() && Arc::strong_count(&shared) > 1 {
                if let Some(Err(error)) = consumer.poll(Duration::from_millis(20)) {
                    let failure = settings.failure("stay in the consumer group", &error, consumer.context());
                    if !failure.kind.is_transient() || consumer.client().fatal_error().is_some() {
                        *shared.failure.lock().unwrap_or_else(PoisonError::into_inner) = Some(failure);
                        return;
                    }
                }
                let partitions = consumer
                    .assignment()
                    .ok()
                    .filter(|partitions| partitions.count() > 0 && !consumer.assignment_lost());
                if !shared.is_ours.swap(partitions.is_some(), Relaxed) {
                    // The partition is a token here; its records are of no use.
                    partitions.inspect(|partitions| _ = consumer.pause(partitions));
                }
            }
        });
        Ok(Self { assignment, joined_at: Instant::now() })
    }

    pub(crate) fn joined_at(&self) -> Instant {
        self.joined_at
    }

    /// After an error the membership is over, and must be joined anew.
    pub(crate) fn is_active(&self) -> Result<bool> {
        let failure = self.assignment.failure.lock().unwrap_or_else(PoisonError::into_inner).clone();
        failure.map_or_else(|| Ok(self.assignment.is_ours.load(Relaxed)), Err)
    }
}
