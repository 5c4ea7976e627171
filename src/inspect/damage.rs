//! How a topic can differ from the checkpoint that describes it, and what repairs that. Pure.

use crate::checkpoint::Checkpoint;
use crate::cycle::departed::Departed;
use crate::cycle::recover::{labels, loss};
use crate::kafka::log::TopicInfo;
use crate::mirror::Position;
use crate::plan::Table;
use crate::replay::STRAYS;

pub(super) struct Damage<'a> {
    pub(super) topic: &'a str,
    pub(super) problem: String,
    /// Publishing these again repairs it.
    pub(super) tables: Vec<&'a Table>,
    /// Only after the topic has been deleted.
    pub(super) needs_new_topic: bool,
}

impl<'a> Damage<'a> {
    /// What a topic's id and offsets tell. `tables` are all that it carries, and `found` is later than the checkpoint.
    pub(super) fn to_topic(checkpoint: &Checkpoint, tables: &[&'a Table], found: Option<&TopicInfo>) -> Option<Self> {
        let topic = tables.first()?.output.topic.as_str();
        let pinned = checkpoint.topics.get(topic).filter(|pinned| pinned.ends.iter().any(|&end| end > 0))?;
        let problem = found.map_or(Some("has been deleted"), |found| loss(pinned, found))?;
        Some(Self {
            topic,
            problem: format!("the topic {topic} {problem}"),
            tables: tables.to_vec(),
            needs_new_topic: found.is_some_and(|found| found.id == pinned.id && found.ends.len() != pinned.ends.len()),
        })
    }

    /// A topic with events that no checkpoint describes.
    pub(super) fn orphaned(tables: &[&'a Table]) -> Self {
        let topic = tables[0].output.topic.as_str();
        let problem = format!("the topic {topic} holds events, but the state topic has no checkpoint for them");
        Self { topic, problem, tables: tables.to_vec(), needs_new_topic: false }
    }

    /// What a replay tells.
    pub(super) fn to_contents(checkpoint: &Checkpoint, tables: &[&'a Table], replayed: &Position) -> Vec<Self> {
        let (topic, strays) = (tables[0].output.topic.as_str(), replayed.digest(STRAYS).rows);
        if strays > 0 && !checkpoint.topics.contains_key(topic) {
            return vec![Self::orphaned(tables)];
        }
        let about = |table: &'a Table, problem| Self { topic, problem, tables: vec![table], needs_new_topic: false };
        let altered = tables.iter().filter(|table| {
            checkpoint.table(table).map(|state| state.digest).unwrap_or_default() != replayed.digest(&table.label)
        });
        let altered = altered
            .map(|table| about(table, format!("the topic {topic} does not hold what was published of {}", table.name)));
        // A resync of any one table removes the whole topic's strays.
        let remover = tables.iter().find(|table| checkpoint.wants_resync(table)).unwrap_or(&tables[0]);
        let strays = (strays > 0)
            .then(|| about(remover, format!("the topic {topic} holds keys that this connector did not write")));
        altered.chain(strays).collect()
    }

    /// Keys of tables that have left the topic. A resync of any one of its tables removes them.
    pub(super) fn by_departure(checkpoint: &Checkpoint, tables: &[&'a Table]) -> Option<Self> {
        let problem = Departed::find(checkpoint, tables)?.problem();
        Some(Self { topic: &tables[0].output.topic, problem, tables: vec![tables[0]], needs_new_topic: false })
    }

    /// The next cycle will repair it.
    pub(super) fn is_waived(&self, checkpoint: &Checkpoint) -> bool {
        !self.needs_new_topic && self.tables.iter().all(|table| checkpoint.wants_resync(table))
    }

    pub(super) fn with_remedy(&self) -> String {
        let first = if self.needs_new_topic { "delete the topic and " } else { "" };
        format!("{}; {first}run `strandline resync {}`", self.problem, labels(&self.tables))
    }
}
