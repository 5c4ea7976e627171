//! How far a target has come. It is stored in the target as JSON, so its fields are a format. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::backlog::{Cycle, Event};
use super::choice::Choice;
use crate::config::TableName;
use crate::error::{Kind, Result};
use crate::kafka::log::{Span, TopicInfo};
use crate::source::Stamp;
use crate::target::StoredPosition;

const FORMAT: i32 = 1;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    /// The `source.lsn` of the last event applied.
    pub(super) lsn: i64,
    /// The id of the connector's state topic. With another, the events' numbers may have begun anew.
    pub(super) connector: String,
    /// The source's clock at the last event.
    pub(super) read_at: Stamp,
    /// The same, but strictly rising even if that clock goes back, so that versions never overlap.
    pub(super) valid_from: Stamp,
    pub(super) topics: BTreeMap<String, Offsets>,
    /// Columns that rows had in the topics and that a load left out, because they were not published at the time.
    /// If one returns unchanged, no event brings its values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) left_out: ColumnsByTable,
    #[serde(default, skip_serializing_if = "Choice::is_default")]
    pub(super) choice: Choice,
    /// Tables that were chosen after some of their events had been stepped over. More are, until they have been loaded.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) unloaded: BTreeSet<TableName>,
    /// The target's tables that an earlier choice wrote. Their rows are ours, and may have been deleted since.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) abandoned: BTreeSet<TableName>,
}

pub(super) type ColumnsByTable = BTreeMap<String, BTreeSet<String>>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Offsets {
    pub(super) id: String,
    /// By partition, the first offset that has not been applied.
    pub(super) next: Vec<i64>,
}

/// A record's place in Kafka.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Partition {
    pub(super) topic: String,
    pub(super) topic_id: String,
    pub(super) number: i32,
}

impl Position {
    /// A target that has none stands at the very start.
    pub(super) fn read(stored: Option<StoredPosition>, connector: &str) -> Result<Self> {
        let Some(StoredPosition { format, position }) = stored else { return Ok(Self::default()) };
        serde_json::from_value(position).ok().filter(|_| format == FORMAT).ok_or_else(|| {
            Kind::Fatal.error(format!(
                "the row of {connector} in strandline.applied is not of format {FORMAT}; run the release that wrote it, \
                 or delete the row and run `strandline apply --reload`"
            ))
        })
    }

    /// Whether the table's events are written.
    pub(super) fn follows(&self, table: &TableName) -> bool {
        self.choice.takes(table) && !self.unloaded.contains(table)
    }

    pub(super) fn choose(&mut self, choice: &Choice, published: &[TableName]) {
        for table in published.iter().filter(|_| self.lsn > 0) {
            let old = self.follows(table).then(|| self.choice.destination(table));
            let new = choice.takes(table).then(|| choice.destination(table));
            if old != new {
                self.abandoned.extend(old);
                self.unloaded.extend(new.map(|_| table.clone()));
            }
        }
        self.unloaded.retain(|table| choice.takes(table));
        self.choice = choice.clone();
    }

    pub(super) fn is_abandoned(&self, table: &TableName) -> bool {
        self.abandoned.contains(&self.choice.destination(table))
    }

    pub(super) fn note_loaded(&mut self, tables: &BTreeSet<TableName>) {
        for table in tables {
            self.unloaded.remove(table);
            self.abandoned.remove(&self.choice.destination(table));
        }
    }

    pub(super) fn stored(&self) -> StoredPosition {
        StoredPosition { format: FORMAT, position: serde_json::json!(self) }
    }

    #[inline]
    pub(super) fn pass(&mut self, event: &Event) {
        if event.read_at != self.read_at {
            self.begin_version(event.read_at);
        }
        self.move_past(event.partition, event.offset);
    }

    pub(super) fn finish(&mut self, cycle: &Cycle) {
        self.lsn = cycle.last_lsn;
        self.connector = cycle.markers.connector.clone();
        self.move_past(&cycle.markers.partition, cycle.end_offset);
    }

    pub(super) fn begin_version(&mut self, read_at: Stamp) {
        self.read_at = read_at;
        self.valid_from = read_at.max(self.valid_from.saturating_add(1));
    }

    #[inline]
    fn move_past(&mut self, partition: &Partition, offset: i64) {
        let number = partition.number as usize;
        match self.topics.get_mut(&partition.topic).filter(|offsets| offsets.id == partition.topic_id) {
            Some(Offsets { next, .. }) => {
                next.resize(next.len().max(number + 1), 0);
                next[number] = offset + 1;
            }
            None => {
                self.topics.insert(partition.topic.clone(), Offsets { id: partition.topic_id.clone(), next: vec![] });
                self.move_past(partition, offset);
            }
        }
    }

    /// What has not been applied of a topic.
    pub(super) fn unread(&self, topic: &str, info: &TopicInfo) -> Vec<Span> {
        let mut spans = info.spans(topic);
        let offsets = self.topics.get(topic).filter(|offsets| offsets.id == info.id);
        for (span, next) in spans.iter_mut().zip(offsets.iter().flat_map(|offsets| &offsets.next)) {
            span.offsets.start = *next;
        }
        spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' targets hold positions like this one. They must be read by every later release.
    #[test]
    fn format_1_reads_and_writes_back() {
        let stored =
            r#"{"lsn":7,"connector":"c","read_at":1,"valid_from":2,"topics":{"shop.sales":{"id":"t","next":[4,0]}}}"#;
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Position>(stored).unwrap()).unwrap(), stored);
    }

    #[test]
    fn format_1_keeps_a_choice() {
        let choice = r#"{"tables":["public.o*"],"schemas":{"public":"copy"},"soft_delete":"gone"}"#;
        let stored = format!(
            r#"{{"lsn":7,"connector":"c","read_at":1,"valid_from":2,"topics":{{}},"choice":{choice},"unloaded":["public.orders"],"abandoned":["copy.a"]}}"#
        );
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Position>(&stored).unwrap()).unwrap(), stored);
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
