//! Brings a mirror up to date with the topics, for the leader, a standby, inspection and `apply`.
//!
//! Invariant: a topic is called damaged only after a replay from its start, since a mirror that was
//! kept from an earlier time may itself be what is wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::damage::{self, Damage, DamageCause};
use super::ends::{Ends, ends_up_to, recorded_ends};
use super::fold::{ForeignRecords, TopicFold};
use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::kafka::log::{Registry, TopicInfo, Topics};
use crate::mirror::{Mirror, TopicPosition};
use crate::observe::Observer;
use crate::plan::Table;

pub(crate) struct Follower<'a> {
    pub(crate) log: &'a mut dyn Topics,
    pub(crate) registry: &'a mut dyn Registry,
    pub(crate) mirror: &'a Mirror,
    pub(crate) spill: &'a Path,
    pub(crate) observer: &'a Observer,
}

impl Follower<'_> {
    /// Brings the mirror to these ends. A topic that it has not followed is replayed whole.
    pub(crate) fn replay(
        &mut self,
        checkpoint: &Checkpoint,
        ends: &Ends,
    ) -> Result<ForeignRecords> {
        let mut positions = BTreeMap::new();
        let mut spans = Vec::new();
        for (topic, info) in ends {
            let mut position = self.mirror.position(topic)?;
            let is_same_topic =
                position.topic_id == info.id && position.next.len() == info.ends.len();
            if !is_same_topic || !info.reaches(&position.next) {
                self.mirror.forget(topic)?;
                position = TopicPosition::default();
            } else if position.next == info.ends {
                continue;
            }
            spans.extend(info.spans_from(topic, &position.next));
            position.topic_id = info.id.clone();
            position.next = info.ends.clone();
            positions.insert(topic.clone(), position);
        }
        if positions.is_empty() {
            return Ok(ForeignRecords::default());
        }
        let topics = positions.keys().filter_map(|it| ends.get_key_value(it));
        let mut fold = TopicFold::new(topics, checkpoint, self.registry, self.mirror, self.spill)?;
        self.log.read(&spans, &mut |record, offset| {
            self.observer.count_row();
            fold.push(record, offset)
        })?;
        fold.write(positions)
    }

    /// For the leader. Fails at the first topic with damage that no requested resync will repair.
    pub(crate) fn recover(
        &mut self,
        checkpoint: &Checkpoint,
        topics: &BTreeMap<&str, Vec<&Table>>,
        ends: Ends,
    ) -> Result<()> {
        let foreign_records = self.replay_twice_if(checkpoint, ends, |topic, replayed| {
            let tables = topics.get(topic);
            let Some(damage) = tables.and_then(|it| Damage::unrepaired(checkpoint, it, replayed))
            else {
                return false;
            };
            let problem = damage.problem_with_counts();
            tracing::warn!("{problem}; replaying the topic from its start");
            true
        })?;
        for (topic, tables) in topics {
            let replayed = self.mirror.position(topic)?;
            if let Some(damage) = Damage::unrepaired(checkpoint, tables, &replayed) {
                let mut error = damage.into_error(tables);
                error.message += &foreign_records.note(topic);
                return Err(error);
            }
        }
        Ok(())
    }

    /// For a standby. Returns whether every topic could be read as far as the checkpoint says.
    /// `rebuilt` has the topics that were replayed anew already, which would not help again before
    /// a resync.
    pub(crate) fn keep_current(
        &mut self,
        checkpoint: &Checkpoint,
        topics: &[&str],
        rebuilt: &mut BTreeSet<String>,
    ) -> Result<bool> {
        let mut actual = self.log.describe(topics)?;
        actual.retain(|topic, info| {
            DamageCause::in_offsets(&checkpoint.topics[topic], Some(info)).is_none()
        });
        let is_current = actual.len() == topics.len();
        // A former leader's mirror may stand beyond the last record, after a transaction's marker.
        let mut reached = Ends::new();
        for topic in actual.keys() {
            let position = self.mirror.position(topic)?;
            let info = TopicInfo::ending_at(&position.topic_id, &position.next);
            reached.insert(topic.clone(), info);
        }
        let ends = ends_up_to(actual, &[recorded_ends(checkpoint), reached]);
        self.replay_twice_if(checkpoint, ends, |topic, replayed| {
            damage::differs(&checkpoint.topics[topic], replayed) && rebuilt.insert(topic.to_owned())
        })?;
        Ok(is_current)
    }

    /// Replays from where the mirror stands, and then the doubtful topics from their start.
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
