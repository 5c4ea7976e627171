//! The topics that have been recovered, and so may be written.
//!
//! Invariant: a topic is ready only for the tables and keys that it was recovered with.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::checkpoint::Checkpoint;
use crate::cycle::schemas::rekey;
use crate::error::Result;
use crate::kafka::log::Topics;
use crate::plan::{Plan, Table};
use crate::replay::damage::Cause;

/// A producer writes on into a re-created topic with no error, so we look at our topics this often.
const CHECK_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct ReadyTopics {
    /// By topic, the largest record that it takes.
    pub(crate) limits: BTreeMap<String, usize>,
    /// The topics that held no record at all when they were recovered, until a load has had its
    /// chance to be streamed.
    pub(crate) empty: BTreeSet<String>,
    /// The placements of the plan that was last recovered.
    placements: Vec<Placement>,
    checked_at: Instant,
}

/// The topic that a table is published to, and what decides its keys there.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Placement {
    topic: String,
    label: String,
    key_hash: u64,
    route: Vec<usize>,
}

fn placements(plan: &Plan) -> Vec<Placement> {
    let place = |table: &Table| Placement {
        topic: table.output.topic.clone(),
        label: table.label.clone(),
        key_hash: table.output.key.hash,
        route: rekey::route(table),
    };
    plan.tables.iter().map(place).collect()
}

impl ReadyTopics {
    pub(super) fn new() -> Self {
        Self {
            limits: BTreeMap::new(),
            empty: BTreeSet::new(),
            placements: Vec::new(),
            checked_at: Instant::now(),
        }
    }

    pub(crate) fn contains(&self, topic: &str) -> bool {
        self.limits.contains_key(topic)
    }

    pub(super) fn names(&self) -> Vec<&str> {
        self.limits.keys().map(String::as_str).collect()
    }

    pub(crate) fn cover(&self, plan: &Plan, checkpoint: &Checkpoint) -> bool {
        self.placements == placements(plan)
            && checkpoint
                .retiring_topics(plan)
                .iter()
                .all(|topic| self.contains(topic))
            && plan
                .tables
                .iter()
                .all(|table| self.contains(&table.output.topic))
    }

    /// The topics whose tables or keys differ from the last plan's are no longer ready.
    pub(crate) fn move_to(&mut self, plan: &Plan) {
        let earlier =
            BTreeSet::from_iter(std::mem::replace(&mut self.placements, placements(plan)));
        for moved in BTreeSet::from_iter(placements(plan)).symmetric_difference(&earlier) {
            self.limits.remove(&moved.topic);
        }
    }

    /// A topic that has been deleted, re-created or cut short is no longer ready.
    pub(super) fn check_if_due(
        &mut self,
        log: &mut dyn Topics,
        checkpoint: &Checkpoint,
    ) -> Result<()> {
        if self.checked_at.elapsed() < CHECK_EVERY {
            return Ok(());
        }
        let described = log.describe(&self.names())?;
        self.limits
            .retain(|topic, _| match checkpoint.topics.get(topic) {
                Some(recorded) => Cause::in_offsets(recorded, described.get(topic)).is_none(),
                None => described.contains_key(topic),
            });
        self.checked_at = Instant::now();
        Ok(())
    }
}
