//! The checkpoint: all that the connector must remember, kept in its compacted state topic. Pure.
//!
//! Invariant: the checkpoint describes exactly the events that a `read_committed` consumer can see,
//! because both are written in one Kafka transaction. A file would not do: dying between the commit
//! and the write would repeat the events.
//!
//! It is several records, so that a cycle writes only what it changed. A record's key is the
//! format's version and an [`Item`]; its value is JSON. Marks may be older than the events: that
//! only costs reading.

pub(crate) mod fold;
mod head;
mod item;
pub(crate) mod links;
pub(crate) mod load;
pub(crate) mod outbox;
pub(crate) mod recent;
mod request;
pub(crate) mod side;
pub(crate) mod sync;
mod table;
mod tracked;

use std::collections::BTreeMap;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::config::{Config, Side};
use crate::error::{Kind, Result};
use crate::event::avro::SchemaId;
use crate::observe::lag::Lags;
use crate::opaque::Opaque;
use crate::plan::Table;
use fold::Foreign;
pub(crate) use head::{Head, OpenCycle, Progress, ServerState};
pub(crate) use item::Item;
use outbox::OutboxState;
pub(crate) use request::{Request, RequestRecord};
pub(crate) use table::{
    Disposition, Hidden, LogMark, Marks, PeerTable, Pin, Scan, TableState, Timing, TopicState,
};
pub(crate) use tracked::TrackedCheckpoint;

/// Microseconds since 1970, by the database's clock.
pub(crate) type Stamp = i64;

/// Which commits a snapshot sees. Only its back end can read it.
pub(crate) type SnapshotPosition = Opaque;

/// A registry's ids are Java's positive integers, and ours keep to the same range.
const MAX_SCHEMA_ID: SchemaId = i32::MAX as SchemaId;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Checkpoint {
    pub(crate) head: Head,
    pub(crate) topics: BTreeMap<String, TopicState>,
    pub(crate) outboxes: BTreeMap<String, OutboxState>,
    pub(crate) lagging: Lags,
    pub(crate) requests: BTreeMap<String, Vec<Request>>,
    /// The Avro schemas that JSON records are made from, where there is no registry to hold them.
    pub(crate) schemas: BTreeMap<SchemaId, Arc<str>>,
    pub(crate) foreign: Foreign,
}

impl Checkpoint {
    pub(super) fn set(&mut self, item: Item, value: &[u8]) -> serde_json::Result<()> {
        match item {
            Item::Head => self.head = serde_json::from_slice(value)?,
            Item::Topic(topic) => {
                let parsed = serde_json::from_slice(value)?;
                let state = self.topics.entry(topic).or_default();
                *state = TopicState {
                    tables: std::mem::take(&mut state.tables),
                    ..parsed
                };
            }
            Item::Table(topic, label) => {
                let parsed = serde_json::from_slice(value)?;
                let topic = self.topics.entry(topic).or_default();
                topic.tables.insert(label, parsed);
            }
            Item::Outbox(label) => _ = self.outboxes.insert(label, serde_json::from_slice(value)?),
            Item::Lag(label) => _ = self.lagging.insert(label, serde_json::from_slice(value)?),
            Item::Request(id) => _ = self.requests.insert(id, serde_json::from_slice(value)?),
            Item::Schema(id) => _ = self.schemas.insert(id, serde_json::from_slice(value)?),
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, item: &Item) {
        match item {
            Item::Head => self.head = Head::default(),
            Item::Topic(topic) => _ = self.topics.remove(topic),
            Item::Table(topic, label) => {
                if let Some(topic) = self.topics.get_mut(topic) {
                    topic.tables.remove(label);
                }
            }
            Item::Outbox(label) => _ = self.outboxes.remove(label),
            Item::Lag(label) => _ = self.lagging.remove(label),
            Item::Request(id) => _ = self.requests.remove(id),
            Item::Schema(id) => _ = self.schemas.remove(id),
        }
    }

    /// The value of an item's record; `None`, a tombstone, if the item is gone.
    pub(crate) fn value(&self, item: &Item) -> Option<Vec<u8>> {
        let value = match item {
            Item::Head => serde_json::to_vec(&self.head),
            Item::Topic(topic) => serde_json::to_vec(self.topics.get(topic)?),
            Item::Table(topic, label) => {
                serde_json::to_vec(self.topics.get(topic)?.tables.get(label)?)
            }
            Item::Outbox(label) => serde_json::to_vec(self.outboxes.get(label)?),
            Item::Lag(label) => serde_json::to_vec(self.lagging.get(label)?),
            Item::Request(id) => serde_json::to_vec(self.requests.get(id)?),
            Item::Schema(id) => serde_json::to_vec(self.schemas.get(id)?),
        };
        Some(value.expect("a checkpoint is plain data"))
    }

    pub(crate) fn table(&self, table: &Table) -> Option<&TableState> {
        let topic = self.topics.get(&table.output.topic)?;
        topic.tables.get(&table.label)
    }

    pub(crate) fn marks(&self, table: &Table) -> Option<&Marks> {
        self.table(table)?.marks.as_ref()
    }

    /// The tables of all topics, with their labels.
    pub(crate) fn tables(&self) -> impl Iterator<Item = (&String, &TableState)> {
        self.topics.values().flat_map(|topic| &topic.tables)
    }

    pub(crate) fn tables_mut(&mut self) -> impl Iterator<Item = &mut TableState> {
        self.topics
            .values_mut()
            .flat_map(|topic| topic.tables.values_mut())
    }

    /// The labels of the tables whose load or resync goes on in slices.
    pub(crate) fn loading(&self) -> impl Iterator<Item = &String> {
        self.tables()
            .filter(|(_, table)| table.load.is_some() && !table.has_left())
            .map(|(label, _)| label)
    }

    /// Whether subscribers hold rows of the table with this label, on any topic.
    pub(crate) fn has_rows_of(&self, label: &str) -> bool {
        let mut tables = self.topics.values().filter_map(|it| it.tables.get(label));
        tables.any(|table| table.digest.rows > 0)
    }

    pub(crate) fn table_mut(&mut self, table: &Table) -> &mut TableState {
        let topic = self.topics.entry(table.output.topic.clone()).or_default();
        topic.tables.entry(table.label.clone()).or_default()
    }

    /// A connector's topics hold one form. A reader could not tell two apart, and compaction would
    /// keep both.
    pub(crate) fn check_form(&self, config: &Config) -> Result<()> {
        let has_published = !self.outboxes.is_empty() || self.tables().next().is_some();
        if !has_published || self.head.form == config.form {
            return Ok(());
        }
        Err(Kind::Config.error(format!(
            "the topics of {} have {}, and the configuration asks for {}; set those keys as the \
             topics have them. To change over, run a second connector under a new `name` and move \
             the subscribers to its topics, or remove these with `strandline teardown` and load \
             again",
            config.name, self.head.form, config.form
        )))
    }

    /// The id that this schema has, or would be given. It is a hash, so that one which was given in
    /// an aborted transaction, or before the state topic was lost, means the same when it is given
    /// again.
    pub(crate) fn schema_id(&self, text: &str) -> SchemaId {
        let mut id = xxh3_64(text.as_bytes()) as SchemaId & MAX_SCHEMA_ID;
        while self.schemas.get(&id).is_some_and(|taken| **taken != *text) {
            id = (id + 1) & MAX_SCHEMA_ID;
        }
        id
    }

    /// With the peer's marks in the place of the source's, for reading the peer.
    pub(crate) fn for_peer(&self) -> Self {
        let mut swapped = self.clone();
        swapped.head.server = self.head.sync.clone().unwrap_or_default().peer_server;
        swapped.head.interrupted_on = None;
        for table in swapped.tables_mut() {
            let PeerTable { marks, dead } = table.peer.take().unwrap_or_default();
            table.marks = Some(marks);
            table.dead = dead;
        }
        swapped
    }

    /// The mirror takes the giver's row even where the receiver's wins, which may be the older one.
    pub(crate) fn note_conflict_won(&mut self, label: &str, receiver: Side) {
        let topics = self.topics.values_mut();
        for table in topics.filter_map(|topic| topic.tables.get_mut(label)) {
            table.sides[receiver as usize].conflicts_won += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::load::Load;
    use super::*;
    use crate::config::Form;

    /// Users' state topics hold records like these. They must be read by every later release.
    #[test]
    fn format_1_reads_and_writes_back() {
        let snapshot = r#"{"xmin":7,"xmax":9,"running":1}"#;
        let timing = r#"{"at":1,"micros":2}"#;
        let marks = format!(
            r#"{{"fingerprint":5,"read_at":6,"seen":{snapshot},"high_water":null,"swept":{snapshot},"sweep":{timing},"full_read":{timing}}}"#
        );
        let table = format!(
            r#"{{"key":{{"id":1,"hash":2}},"value":{{"id":3,"hash":4}},"route":[1],"digest":{{"rows":2,"sum":18446744073709551615}},"marks":{marks},"dead":{{"8":9}}}}"#
        );
        let server = r#"{"cluster":"1","incarnation":"2","xmax":9,"log_position":3,"clock":4,"open":{"3/4":null}}"#;
        let head = format!(
            r#"{{"sequence":1,"written_at":2,"marks_saved_at":2,"lsn":3,"cycle":4,"open":{{"id":"4:1","counts":{{"public.a":3}}}},"watch":{server}}}"#
        );
        let records = [
            ("1 head", head.as_str()),
            ("1 table shop.sales public.\"a b\"", &table),
            ("1 topic shop.sales", r#"{"id":"ab","ends":[4,0]}"#),
            ("1 schema 7", r#""{\"type\":\"record\"}""#),
            ("1 outbox public.outbox", r#"{"sent":["1"],"read_at":2}"#),
            (
                "1 request 42",
                r#"[{"allow-deletes":"public.a"},{"resync":"public.b"}]"#,
            ),
        ];
        let mut checkpoint = Checkpoint::default();
        for (key, value) in records {
            let item = Item::parse(key).unwrap();
            checkpoint.set(item, value.as_bytes()).unwrap();
        }
        for (key, value) in records {
            let item = Item::parse(key).unwrap();
            assert_eq!(item.key(), key);
            assert_eq!(checkpoint.value(&item).unwrap(), value.as_bytes());
        }
        assert_eq!(Item::parse("2 head"), None);
    }

    #[test]
    fn format_1_keeps_a_load_in_slices_and_the_scans_of_quiet_partitions() {
        let snapshot = r#"{"xmin":7,"xmax":9,"running":1}"#;
        let timing = r#"{"at":1,"micros":2}"#;
        let scans = format!(
            r#"{{"11":{{"writes":4,"rows":2}},"12":{{"writes":5,"rows":0,"seen":{snapshot}}}}}"#
        );
        let marks = format!(
            r#"{{"fingerprint":5,"read_at":6,"seen":{snapshot},"high_water":null,"swept":{snapshot},"sweep":{timing},"full_read":{timing},"owes_sweep":true,"scans":{scans}}}"#
        );
        let load = format!(
            r#"{{"repeats":true,"marks":{marks},"next_page":8,"attempted_to":16,"is_mixed":true,"has_gaps":true,"is_closing":true,"began_at":3,"rows":9,"micros":7}}"#
        );
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<Load>(&load).unwrap()).unwrap(),
            load
        );
    }

    #[test]
    fn format_1_keeps_the_rejoined_tables_and_the_read_after_a_change() {
        let server =
            r#"{"cluster":"1","incarnation":"2","xmax":9,"log_position":3,"clock":4,"open":{}}"#;
        let head = format!(
            r#"{{"sequence":1,"written_at":2,"marks_saved_at":2,"lsn":3,"cycle":4,"open":null,"watch":{server},"rejoined":["public.a"]}}"#
        );
        let read: Head = serde_json::from_str(&head).unwrap();
        assert_eq!(serde_json::to_string(&read).unwrap(), head);

        let snapshot = r#"{"xmin":7,"xmax":9,"running":1}"#;
        let timing = r#"{"at":1,"micros":2}"#;
        let marks = format!(
            r#"{{"fingerprint":5,"read_at":6,"seen":{snapshot},"high_water":null,"swept":{snapshot},"sweep":{timing},"full_read":{timing},"after_change":{snapshot}}}"#
        );
        let read: Marks = serde_json::from_str(&marks).unwrap();
        assert_eq!(serde_json::to_string(&read).unwrap(), marks);
    }

    #[test]
    fn two_schemas_never_share_an_id() {
        let mut checkpoint = Checkpoint::default();
        let id = checkpoint.schema_id("one");
        checkpoint.schemas.insert(id, "other".into());
        assert_eq!(checkpoint.schema_id("one"), id + 1);
    }

    #[test]
    fn the_stored_form_is_frozen() {
        let stored = r#"{"format":"json","shape":"flat"}"#;
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<Form>(stored).unwrap()).unwrap(),
            stored
        );
    }
}
