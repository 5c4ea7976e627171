//! Keeps a standby's mirror current from the topics, so that a takeover has little to replay.
//!
//! Invariant: this only saves time. It writes nothing to Kafka, never waits for the leader's open transaction, and
//! recovery checks the mirror as it would any other.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::Context;
use crate::checkpoint::{Checkpoint, TopicState};
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::kafka::client::Settings;
use crate::kafka::log::{TopicInfo, Topics};
use crate::kafka::reader::{End, Reader};
use crate::mirror::{Mirror, TopicPosition};
use crate::replay::damage::Cause;
use crate::replay::{Replay, UNKNOWN_KEYS, read_checkpoint};

const PAUSE: Duration = Duration::from_secs(1);

/// It has the mirror open, so it must be dropped before this replica leads.
pub(super) struct Standby {
    reader: Reader,
    mirror: Option<Mirror>,
    /// The state topic, as of the last time that all its topics were followed.
    followed: Option<TopicInfo>,
    /// Topics that were replayed anew for differing from the checkpoint. Until a resync, once more would not help.
    rebuilt: BTreeSet<String>,
    next_at: Instant,
    is_failing: bool,
}

impl Standby {
    pub(super) fn new(kafka: &Settings) -> Result<Self> {
        Ok(Self {
            reader: Reader::new(kafka, End::Stable)?,
            mirror: None,
            followed: None,
            rebuilt: BTreeSet::new(),
            next_at: Instant::now(),
            is_failing: false,
        })
    }

    /// A replica that cannot follow may still take over, so a failure is only a warning.
    pub(super) fn follow_if_due(&mut self, context: &mut Context) -> Result<()> {
        if Instant::now() < self.next_at {
            return Ok(());
        }
        let outcome = self.follow(context);
        self.next_at = Instant::now() + PAUSE;
        let was_failing = std::mem::replace(&mut self.is_failing, outcome.is_err());
        match outcome {
            Err(error) if error.kind == Kind::Stopped => Err(error),
            Err(error) if error.kind == Kind::Damaged => context.state_dir.discard_mirror(),
            Err(error) if !was_failing => {
                tracing::warn!("this standby cannot keep its mirror current, so a takeover will take longer: {error}");
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn follow(&mut self, context: &mut Context) -> Result<()> {
        let Some(state) = self.reader.describe(&[&context.names.state])?.into_values().next() else { return Ok(()) };
        if self.followed.as_ref() == Some(&state) {
            failpoint::pass("standby-current");
            return Ok(());
        }
        let checkpoint = read_checkpoint(&mut self.reader, &context.names.state, 0..state.ends[0])?;
        let resyncs = checkpoint.head.resyncs;
        let is_same_history = self.followed.as_ref().is_some_and(|followed| followed.id == state.id);
        let mut mirror = match self.mirror.take().filter(|_| is_same_history) {
            Some(mirror) => mirror,
            None => context.state_dir.open(&state.id, resyncs)?,
        };
        let has_resynced = mirror.resyncs()? != resyncs;
        if has_resynced {
            self.rebuilt.clear();
        }
        let topics: Vec<_> =
            checkpoint.topics.iter().filter(|(_, topic)| is_in_use(topic)).map(|(name, _)| name.as_str()).collect();
        let is_current = self.replay(context, &mirror, &checkpoint, &topics)?;
        if is_current && has_resynced {
            // As on the leader, a resync erases the values that it has replaced.
            mirror = context.state_dir.rewrite(mirror, &topics, &state.id, resyncs)?;
        }
        self.followed = Some(TopicInfo { ends: if is_current { state.ends } else { Vec::new() }, id: state.id });
        self.mirror = Some(mirror);
        Ok(())
    }

    /// Returns whether every topic could be read as far as the checkpoint says.
    fn replay(
        &mut self,
        context: &mut Context,
        mirror: &Mirror,
        checkpoint: &Checkpoint,
        topics: &[&str],
    ) -> Result<bool> {
        let described = self.reader.describe(topics)?;
        let mut targets = BTreeMap::new();
        for &topic in topics {
            let recorded = &checkpoint.topics[topic];
            if Cause::in_offsets(recorded, described.get(topic)).is_none() {
                targets.insert(topic.to_owned(), target(recorded, &mirror.position(topic)?));
            }
        }
        let Context { registry, state_dir, observer, .. } = context;
        let spill = state_dir.path();
        let mut replay = Replay { log: &mut self.reader, registry: registry.as_mut(), mirror, spill, observer };
        replay.run(checkpoint, &targets)?;
        for topic in targets.keys() {
            // Its keys may have moved since the mirror last followed it.
            if !matches(&checkpoint.topics[topic], &mirror.position(topic)?) && self.rebuilt.insert(topic.clone()) {
                mirror.forget(topic)?;
            }
        }
        replay.run(checkpoint, &targets)?;
        Ok(targets.len() == topics.len())
    }
}

fn is_in_use(topic: &TopicState) -> bool {
    topic.tables.values().any(|table| !table.retired && table.fate.as_ref().is_none_or(|fate| !fate.has_left))
}

/// A mirror that has been a leader's may stand beyond the last record, after a transaction's marker.
fn target(recorded: &TopicState, position: &TopicPosition) -> TopicInfo {
    let is_same_topic = position.topic_id == recorded.id && position.next.len() == recorded.ends.len();
    let ends = match is_same_topic {
        true => recorded.ends.iter().zip(&position.next).map(|(end, next)| *end.max(next)).collect(),
        false => recorded.ends.clone(),
    };
    TopicInfo { id: recorded.id.clone(), ends }
}

fn matches(recorded: &TopicState, position: &TopicPosition) -> bool {
    position.digest(UNKNOWN_KEYS).rows == 0
        && recorded.tables.iter().all(|(label, table)| position.digest(label) == table.digest)
}
