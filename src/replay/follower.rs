//! Brings a mirror up to date with the topics, for the leader, a standby, the inspecting commands and `apply`.
//!
//! Invariant: a topic is called damaged only after a replay from its start, since a mirror that was kept from an
//! earlier time may itself be what is wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::damage::{self, Cause, Damage};
use super::fold::{Fold, ForeignRecords};
use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::kafka::log::{Registry, TopicInfo, Topics};
use crate::mirror::{Mirror, TopicPosition};
use crate::observe::Observer;
use crate::plan::Table;

/// By topic, its id and the offset at which each partition ends.
pub(crate) type Ends = BTreeMap<String, TopicInfo>;

pub(crate) struct Follower<'a> {
    pub(crate) log: &'a mut dyn Topics,
    pub(crate) registry: &'a mut dyn Registry,
    pub(crate) mirror: &'a Mirror,
    pub(crate) spill: &'a Path,
    pub(crate) observer: &'a Observer,
}

impl Follower<'_> {
    pub(crate) fn run(&mut self, checkpoint: &Checkpoint, ends: &Ends) -> Result<ForeignRecords> {
        self.replay(checkpoint, ends)
    }

    /// Brings the mirror to these ends. A topic that is not the one it has followed is replayed from its start.
    pub(crate) fn replay(&mut self, checkpoint: &Checkpoint, ends: &Ends) -> Result<ForeignRecords> {
        let mut positions = BTreeMap::new();
        let mut spans = Vec::new();
        for (topic, info) in ends {
            let mut position = self.mirror.position(topic)?;
            if !leads_to(&position, info) {
                self.mirror.forget(topic)?;
                position = TopicPosition { topic_id: info.id.clone(), ..TopicPosition::default() };
            } else if position.next == info.ends {
                continue;
            }
            for mut span in info.spans(topic) {
                span.offsets.start = position.next.get(span.partition as usize).copied().unwrap_or(0);
                spans.push(span);
            }
            position.next = info.ends.clone();
            positions.insert(topic.clone(), position);
        }
        if positions.is_empty() {
            return Ok(ForeignRecords::default());
        }
        let topics = ends.iter().filter(|(topic, _)| positions.contains_key(*topic));
        let mut fold = Fold::new(topics, checkpoint, self.registry, self.mirror, self.spill)?;
        self.log.read(&spans, &mut |record, offset| {
            self.observer.count_row();
            fold.push(record, offset)
        })?;
        fold.write(positions)
    }

    /// For the leader. Fails at the first topic with damage that no requested resync will repair.
    #[allow(dead_code)]
    pub(crate) fn recover(
        &mut self,
        checkpoint: &Checkpoint,
        topics: &BTreeMap<&str, Vec<&Table>>,
        ends: Ends,
    ) -> Result<()> {
        let foreign_records = self.replay_twice_if(checkpoint, ends, |topic, replayed| {
            let damage = topics.get(topic).and_then(|tables| Damage::unrepaired(checkpoint, tables, replayed));
            if let Some(damage) = &damage {
                tracing::warn!("{}; replaying the topic from its start", damage.problem_with_counts());
            }
            damage.is_some()
        })?;
        for (topic, tables) in topics {
            if let Some(damage) = Damage::unrepaired(checkpoint, tables, &self.mirror.position(topic)?) {
                let mut error = damage.into_error(tables);
                error.message += &foreign_records.note(topic);
                return Err(error);
            }
        }
        Ok(())
    }

    /// For a standby. Returns whether every topic could be read as far as the checkpoint says.
    /// `rebuilt` has the topics that were replayed anew already, which would not help again before a resync.
    #[allow(dead_code)]
    pub(crate) fn keep_current(
        &mut self,
        checkpoint: &Checkpoint,
        topics: &[&str],
        rebuilt: &mut BTreeSet<String>,
    ) -> Result<bool> {
        let mut actual = self.log.describe(topics)?;
        actual.retain(|topic, info| Cause::in_offsets(&checkpoint.topics[topic], Some(info)).is_none());
        let is_current = actual.len() == topics.len();
        // A mirror that has been a leader's may stand beyond the last record, after a transaction's marker.
        let mut reached = Ends::new();
        for topic in actual.keys() {
            let position = self.mirror.position(topic)?;
            reached.insert(topic.clone(), TopicInfo { id: position.topic_id, ends: position.next });
        }
        let ends = ends_up_to(actual, &[recorded_ends(checkpoint), reached]);
        self.replay_twice_if(checkpoint, ends, |topic, replayed| {
            damage::differs(&checkpoint.topics[topic], replayed) && rebuilt.insert(topic.to_owned())
        })?;
        Ok(is_current)
    }

    /// Replays from where the mirror stands, and then from their start the topics that are in doubt.
    fn replay_twice_if(
        &mut self,
        checkpoint: &Checkpoint,
        ends: Ends,
        mut is_in_doubt: impl FnMut(&str, &TopicPosition) -> bool,
    ) -> Result<ForeignRecords> {
        self.replay(checkpoint, &ends)?;
        let mut in_doubt = Ends::new();
        for (topic, info) in ends {
            if is_in_doubt(&topic, &self.mirror.position(&topic)?) {
                self.mirror.forget(&topic)?;
                in_doubt.insert(topic, info);
            }
        }
        self.replay(checkpoint, &in_doubt)
    }
}

/// Whether reading on from a mirror's position can reach these ends.
fn leads_to(position: &TopicPosition, info: &TopicInfo) -> bool {
    position.topic_id == info.id
        && position.next.len() == info.ends.len()
        && position.next.iter().zip(&info.ends).all(|(next, end)| next <= end)
}

/// Where the connector's own records end.
pub(crate) fn recorded_ends(checkpoint: &Checkpoint) -> Ends {
    let topics = checkpoint.topics.iter();
    topics.map(|(topic, state)| (topic.clone(), TopicInfo { id: state.id.clone(), ends: state.ends.clone() })).collect()
}

/// Cuts each partition of `actual` back to the furthest of the `wanted` ends. Those of an earlier topic of the same
/// name do not count.
pub(crate) fn ends_up_to(mut actual: Ends, wanted: &[Ends]) -> Ends {
    for (topic, TopicInfo { id, ends }) in &mut actual {
        let wanted = wanted.iter().filter_map(|ends| ends.get(topic)).filter(|info| info.id == *id);
        for (partition, end) in ends.iter_mut().enumerate() {
            let furthest = wanted.clone().filter_map(|info| info.ends.get(partition).copied()).max();
            *end = furthest.unwrap_or(0).min(*end);
        }
    }
    actual
}
