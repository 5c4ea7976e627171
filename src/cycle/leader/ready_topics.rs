//! The topics that have been recovered, and so may be written.
//!
//! Invariant: a topic is ready only for the tables and keys that it was recovered with.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::checkpoint::Checkpoint;
use crate::cycle::context::Context;
use crate::cycle::schemas::rekey;
use crate::error::Result;

use crate::kafka::topics::TopicSpec;
use crate::plan::{Plan, Table};
use crate::replay::damage::DamageCause;

/// A producer writes on into a re-created topic with no error, so we look at our topics this often.
const CHECK_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct ReadyTopics {
    /// By topic, the largest record that it takes.
    pub(crate) limits: BTreeMap<String, usize>,
    /// The topics that held no record at all when they were recovered, until a load has had its
    /// chance to be streamed.
    pub(crate) empty: BTreeSet<String>,
    /// The placements of the plan that was last recovered.
    placements: BTreeSet<Placement>,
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

fn placements(plan: &Plan) -> BTreeSet<Placement> {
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
            placements: BTreeSet::new(),
            checked_at: Instant::now(),
        }
    }

    pub(crate) fn add(&mut self, specs: Vec<TopicSpec>, limits: Vec<usize>) {
        let names = specs.into_iter().map(|spec| spec.name);
        self.limits.extend(names.zip(limits));
    }

    pub(crate) fn contains(&self, topic: &str) -> bool {
        self.limits.contains_key(topic)
    }

    pub(super) fn names(&self) -> Vec<&str> {
        self.limits.keys().map(String::as_str).collect()
    }

    pub(crate) fn cover(&self, plan: &Plan, checkpoint: &Checkpoint) -> bool {
        let retiring = checkpoint.retiring_topics(plan);
        let mut needed = retiring
            .iter()
            .chain(self.placements.iter().map(|it| &it.topic));
        self.placements == placements(plan) && needed.all(|topic| self.contains(topic))
    }

    /// The topics whose tables or keys differ from the last plan's are no longer ready.
    pub(crate) fn move_to(&mut self, plan: &Plan) {
        let earlier = std::mem::replace(&mut self.placements, placements(plan));
        for moved in self.placements.symmetric_difference(&earlier) {
            self.limits.remove(&moved.topic);
        }
    }

    /// A topic that has been deleted, re-created or cut short is no longer ready.
    pub(super) fn check_if_due(&mut self, context: &mut Context, saved: &Checkpoint) -> Result<()> {
        if self.checked_at.elapsed() < CHECK_EVERY {
            return Ok(());
        }
        let described = context.log.describe(&self.names())?;
        self.limits
            .retain(|topic, _| match saved.topics.get(topic) {
                Some(recorded) => DamageCause::in_offsets(recorded, described.get(topic)).is_none(),
                None => described.contains_key(topic),
            });
        self.checked_at = Instant::now();
        Ok(())
    }
}
