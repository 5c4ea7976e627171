//! How far a sink has come. The sink stores its position as JSON, so its fields are a format. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::choice::Choice;
use super::parked::ParkedRow;
use crate::config::TableName;
use crate::kafka::log::{Span, TopicInfo};
use crate::replay::Ends;
use crate::source::Stamp;
use crate::target::TableMapping;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    /// The `source.lsn` of the last event applied.
    pub(super) lsn: i64,
    /// The id of the connector's state topic. With another, the events may be numbered anew.
    pub(super) connector: String,
    /// The source's clock at the last event.
    pub(super) read_at: Stamp,
    /// `read_at`, but strictly rising even if the clock goes back, so that versions never overlap.
    pub(super) valid_from: Stamp,
    pub(super) topics: BTreeMap<String, Offsets>,
    /// Columns that rows had in the topics and that a load left out, because they were not
    /// published at the time. If one returns unchanged, no event brings its values. Nor does
    /// any for a column that `--rename` has given another name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) left_out: ColumnsByTable,
    /// The sink's columns that stayed when it dropped others of a table. Any further column may be
    /// one of those, whose values no event brings either.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) kept: BTreeMap<TableName, BTreeSet<String>>,
    #[serde(default, skip_serializing_if = "Choice::is_default")]
    pub(super) choice: Choice,
    /// Tables that `--table` added late. Their events are skipped until they have been loaded.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) unloaded: BTreeSet<TableName>,
    /// The sink's tables that an earlier choice wrote. Their rows are ours, and may be stale.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) abandoned: BTreeSet<TableName>,
    /// The events up to `lsn` that the sink has not taken, in their order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) parked: Vec<ParkedRow>,
    /// Tables that were loaded row by row, and still have the rows that the topics lack.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) unpruned: BTreeSet<TableName>,
    /// A load as of this position, of which a sink that cannot undo has had only a part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) sending: Option<Sending>,
    /// Where the cycle began that such a sink stands amid, if a restart must read that part again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) cycle_start: Option<CycleStart>,
    /// The rows that have been written where parked ones were: a hash of each key, by one of its place.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) owners: BTreeMap<u64, u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct CycleStart {
    pub(super) lsn: i64,
    pub(super) topics: BTreeMap<String, Offsets>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Sending {
    pub(super) tables: BTreeSet<TableName>,
    /// The load begins with the deletes that the topics still show.
    pub(super) prunes: bool,
    /// A hash of the rows and of their order, without which `done` means nothing.
    pub(super) contents: u64,
    /// So many rows have been accepted or parked.
    pub(super) done: u64,
}

pub(super) type ColumnsByTable = BTreeMap<String, BTreeSet<String>>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Offsets {
    pub(super) id: String,
    /// By partition, the first offset that has not been applied.
    pub(super) next: Vec<i64>,
}

/// A partition of one incarnation of a topic.
pub(crate) struct Partition {
    pub(super) topic: Rc<str>,
    pub(super) topic_id: String,
    pub(super) number: i32,
}

impl Partition {
    pub(super) fn new(topic: &str, info: &TopicInfo, number: i32) -> Self {
        Self {
            topic: topic.into(),
            topic_id: info.id.clone(),
            number,
        }
    }
}

impl Position {
    /// Format 2 has what a reader of format 1 would pass over, and so lose.
    pub(super) fn format(&self) -> i32 {
        if self.parked.is_empty() && self.unpruned.is_empty() {
            1
        } else {
            2
        }
    }

    /// Whether the sink has had a cycle or a load, or has skipped some.
    pub(super) fn has_begun(&self) -> bool {
        self.lsn > 0 || !self.connector.is_empty()
    }

    /// Of a sink that has had events, and no longer knows which.
    pub(super) fn lost() -> Self {
        Self {
            lsn: 1,
            ..Self::default()
        }
    }

    /// Whether the table's events are written.
    pub(super) fn follows(&self, table: &TableName) -> bool {
        self.choice.takes(table) && !self.unloaded.contains(table)
    }

    pub(super) fn choose(&mut self, choice: &Choice, published: &[TableName]) {
        // A sink that has had no event has skipped none.
        let affected = if self.lsn > 0 { published } else { &[] };
        for table in affected {
            let old = self.follows(table).then(|| self.choice.destination(table));
            let new = choice.takes(table).then(|| choice.destination(table));
            if old != new {
                self.abandoned.extend(old);
                if new.is_some() {
                    self.unloaded.insert(table.clone());
                }
            } else if new.is_some() {
                for column in choice.columns_named_otherwise(&self.choice, table) {
                    self.left_out
                        .entry(table.to_string())
                        .or_default()
                        .insert(column);
                }
            }
        }
        self.unloaded.retain(|table| choice.takes(table));
        self.choice = choice.clone();
        // The others' tables are loaded if they are written again.
        let is_followed = |table: &TableName| choice.takes(table) && !self.unloaded.contains(table);
        self.parked.retain(|row| is_followed(&row.table));
        self.unpruned.retain(is_followed);
    }

    pub(super) fn is_abandoned(&self, table: &TableName) -> bool {
        self.abandoned.contains(&self.choice.destination(table))
    }

    pub(super) fn note_loaded(&mut self, tables: &BTreeSet<TableName>) {
        for table in tables {
            self.unloaded.remove(table);
            self.kept.remove(table);
            self.abandoned.remove(&self.choice.destination(table));
        }
    }

    /// Every followed table has been loaded, without these columns of its topic.
    pub(super) fn note_all_loaded(&mut self, left_out: ColumnsByTable) {
        self.left_out = left_out;
        self.kept.clear();
    }

    /// The sink is about to drop the columns that the mapping lacks.
    pub(super) fn note_drop(&mut self, table: &TableMapping) {
        let columns = table.row.fields.iter().map(|field| field.column.clone());
        self.kept.insert(table.source.clone(), columns.collect());
    }

    /// A column of the mapping that the sink may have dropped.
    pub(super) fn maybe_dropped<'a>(&self, table: &'a TableMapping) -> Option<&'a String> {
        let kept = self.kept.get(&table.source)?;
        let mut columns = table.row.fields.iter().map(|field| &field.column);
        columns.find(|column| !kept.contains(*column))
    }

    pub(super) fn begin_version(&mut self, read_at: Stamp) {
        self.read_at = read_at;
        self.valid_from = read_at.max(self.valid_from.saturating_add(1));
    }

    #[inline]
    pub(super) fn move_past(&mut self, partition: &Partition, offset: i64) {
        let number = partition.number as usize;
        match self.topics.get_mut(&*partition.topic) {
            Some(Offsets { id, next }) if *id == partition.topic_id => {
                next.resize(next.len().max(number + 1), 0);
                next[number] = offset + 1;
            }
            _ => {
                let start = Offsets {
                    id: partition.topic_id.clone(),
                    next: Vec::new(),
                };
                self.topics.insert(partition.topic.to_string(), start);
                self.move_past(partition, offset);
            }
        }
    }

    /// What has not been applied of a topic.
    pub(super) fn unread(&self, topic: &str, info: &TopicInfo) -> Vec<Span> {
        match self.topics.get(topic) {
            Some(applied) if applied.id == info.id => info.spans_from(topic, &applied.next),
            _ => info.spans(topic),
        }
    }

    /// Where the applied part of each topic ends.
    pub(super) fn ends(&self) -> Ends {
        let topics = self.topics.clone().into_iter();
        topics
            .map(|(topic, Offsets { id, next })| (topic, TopicInfo { id, ends: next }))
            .collect()
    }
}

/// The offsets of a sink that has applied the topics to these ends.
pub(super) fn offsets_at(ends: Ends) -> BTreeMap<String, Offsets> {
    ends.into_iter()
        .map(|(topic, TopicInfo { id, ends })| (topic, Offsets { id, next: ends }))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_reads_and_writes_back(stored: &str) {
        let position: Position = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&position).unwrap(), stored);
    }

    /// Users' targets hold positions like this one. They must be read by every later release.
    #[test]
    fn format_1_reads_and_writes_back() {
        let start = r#""lsn":7,"connector":"c","read_at":1,"valid_from":2"#;
        let topics = r#"{"shop.sales":{"id":"t","next":[4,0]}}"#;
        assert_reads_and_writes_back(&format!(r#"{{{start},"topics":{topics}}}"#));
    }

    #[test]
    fn format_1_keeps_a_choice() {
        let choice = r#"{"tables":["public.o*"],"schemas":{"public":"copy"},"soft_delete":"gone"}"#;
        let start = r#""lsn":7,"connector":"c","read_at":1,"valid_from":2,"topics":{}"#;
        let tables = r#""unloaded":["public.orders"],"abandoned":["copy.a"]"#;
        assert_reads_and_writes_back(&format!(r#"{{{start},"choice":{choice},{tables}}}"#));
    }

    #[test]
    fn format_1_keeps_what_stayed_after_a_drop() {
        let start = r#""lsn":7,"connector":"c","read_at":1,"valid_from":2,"topics":{}"#;
        assert_reads_and_writes_back(&format!(r#"{{{start},"kept":{{"public.a":["id"]}}}}"#));
    }

    #[test]
    fn format_2_keeps_parked_rows() {
        let start = r#""lsn":7,"connector":"c","read_at":1,"valid_from":2,"topics":{}"#;
        let event = r#""schemas":[1,2],"op":"c","at":2,"lsn":7,"origin":["t",0,4],"bytes":"AgI=""#;
        let event = format!(r#"{{{event},"key_length":1,"is_new":true,"is_outdated":false}}"#);
        let row = format!(r#"{{"table":"public.a","key":"1","cause":"no","event":{event}}}"#);
        assert_reads_and_writes_back(&format!(r#"{{{start},"parked":[{row}]}}"#));
        assert_reads_and_writes_back(&format!(r#"{{{start},"unpruned":["public.a"]}}"#));
    }

    #[test]
    fn a_subscribers_topic_keeps_who_has_which_place() {
        let start = r#""lsn":7,"connector":"c","read_at":1,"valid_from":2,"topics":{}"#;
        let places = r#""cycle_start":{"lsn":4,"topics":{}},"owners":{"8":9}"#;
        assert_reads_and_writes_back(&format!("{{{start},{places}}}"));
    }

    #[test]
    fn versions_move_on_when_the_clock_goes_back() {
        let mut position = Position::default();
        let stamps = [100, 100, 40, 41, 200].map(|clock| {
            position.begin_version(clock);
            position.valid_from
        });
        assert_eq!(stamps, [100, 101, 102, 103, 200]);
    }
}
