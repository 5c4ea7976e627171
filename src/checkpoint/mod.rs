//! The checkpoint: all that the connector must remember, kept in its compacted state topic. Pure.
//!
//! Invariant: the checkpoint describes exactly the events that a `read_committed` consumer can see, because
//! both are written in one Kafka transaction. A file would not do: dying between the commit and the write
//! would repeat the events.
//!
//! It is several records, so that a cycle writes only what it changed. A record's key is the format's
//! version and an [`Item`]; its value is JSON. Marks may be older than the events: that only costs reading.

pub(crate) mod fold;
mod form;
pub(crate) mod load;
pub(crate) mod outbox;
mod request;
pub(crate) mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::checkpoint::fold::Foreign;
use crate::checkpoint::load::Load;
use crate::checkpoint::outbox::OutboxState;
use crate::checkpoint::sync::{PeerTable, SyncState};
use crate::config::Form;
use crate::delta::digest::Digest;
use crate::event::avro::SchemaId;
use crate::observe::audit::SchemaChange;
use crate::observe::lag::Lags;
use crate::opaque::Opaque;
use crate::plan::Table;
use crate::plan::catalog::RelationId;
pub(crate) use request::{Request, RequestRecord};

pub(super) const FORMAT: &str = "1";

/// Microseconds since 1970, by the database's clock.
pub(crate) type Stamp = i64;

/// Which commits a snapshot sees. Only its back end can read it.
pub(crate) type SnapshotPosition = Opaque;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Head {
    /// Counts Kafka transactions.
    pub(crate) sequence: u64,
    /// When it was written, by the connector's clock.
    pub(crate) written_at: Stamp,
    /// When every table's marks were last written.
    pub(crate) marks_saved_at: Stamp,
    /// The numbers of the last event and of the last cycle that had events.
    pub(crate) lsn: i64,
    pub(crate) cycle: i64,
    /// The cycle that has a BEGIN and no END yet.
    pub(crate) open: Option<OpenCycle>,
    #[serde(rename = "watch")]
    pub(crate) server: ServerState,
    /// What a cycle saw of it that has published only some of its events.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) interrupted_on: Option<ServerState>,
    /// Counts the cycles that have fulfilled a resync. A mirror from before the last may hold replaced values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) resyncs: u64,
    /// Those that the next audit record will carry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) unaudited: Vec<SchemaChange>,
    /// The last leader was a `run` that goes on until it is stopped, rather than a scheduler's `run --once`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) resident: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) form: Form,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) sync: Option<SyncState>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenCycle {
    pub(crate) id: String,
    /// Events so far, by table.
    pub(crate) counts: BTreeMap<String, i64>,
}

/// What the last cycle saw of the server.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ServerState {
    pub(crate) cluster: String,
    pub(crate) incarnation: String,
    #[serde(flatten)]
    pub(crate) progress: Progress,
    pub(crate) clock: Stamp,
    /// The open transactions, each with a time no later than its start, if one is known.
    pub(crate) open: BTreeMap<String, Option<Stamp>>,
}

/// By this a back end tells that a server is behind, or has been restored. Only it compares them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    #[serde(rename = "xmax")]
    pub(crate) transactions: u64,
    pub(crate) log_position: u64,
    /// Whatever two counters cannot say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) history: Opaque,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TopicState {
    pub(crate) id: String,
    /// For each partition, the offset after our last record.
    pub(crate) ends: Vec<i64>,
    /// Somebody else created it, so `teardown` leaves it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) adopted: bool,
    /// By label. They are records of their own.
    #[serde(skip)]
    pub(crate) tables: BTreeMap<String, TableState>,
}

impl TopicState {
    /// Whether the connector has committed anything to the topic.
    pub(crate) fn has_events(&self) -> bool {
        self.ends.iter().any(|&end| end > 0)
    }
}

/// A schema's id in the registry, and a hash of its text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub(crate) id: SchemaId,
    pub(crate) hash: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableState {
    pub(crate) key: Pin,
    pub(crate) value: Pin,
    /// Which fields of the key choose the partition, if not all.
    pub(crate) route: Vec<usize>,
    pub(crate) digest: Digest,
    /// `None` until the initial load has ended.
    pub(crate) marks: Option<Marks>,
    /// Dead-lettered rows: a hash of the key, and one of the row.
    pub(crate) dead: BTreeMap<u64, u64>,
    /// Columns that had gone when a row with a value in them was replaced. A subscriber may still hold that value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) stale_columns: BTreeSet<String>,
    /// The table has left the topic, and a resync has removed its keys.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) retired: bool,
    /// What was last read under this name. It tells a renamed or replaced table from a new one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) relation: Option<RelationId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) fate: Option<Disposition>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) load: Option<Load>,
    /// The labels of the other tables that it refers to, for subscribers that choose among them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) headers: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) peer: Option<PeerTable>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) hidden: Option<Hidden>,
}

/// The columns of a table that hides some, by which a hidden one is recognised under another name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hidden {
    /// All of them, in the table's order.
    pub(crate) columns: Vec<String>,
    pub(crate) excluded_or_hashed: BTreeSet<String>,
}

/// What became of a table that was renamed, dropped or replaced, and of its keys.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Disposition {
    /// The table is no longer published to this topic.
    pub(crate) has_left: bool,
    pub(crate) account: String,
}

/// How far a table has been read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Marks {
    /// Of the table and the server.
    pub(crate) fingerprint: u64,
    pub(crate) read_at: Stamp,
    pub(crate) seen: SnapshotPosition,
    /// Every transaction that began before this has been seen, or has aborted. `None` if that is not known of any time.
    pub(crate) high_water: Option<Stamp>,
    /// The last comparison of every row, and the last of those that took no shortcut.
    pub(crate) swept: SnapshotPosition,
    pub(crate) sweep: Timing,
    pub(crate) full_read: Timing,
    /// The mirror may differ from the table in rows that the method does not name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) owes_sweep: bool,
    /// Under `skip_quiet`: the table itself, or each of its partitions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) scans: BTreeMap<RelationId, Scan>,
}

/// A relation as it was last scanned.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Scan {
    /// The server's count of its writes.
    pub(crate) writes: u64,
    pub(crate) rows: u64,
    /// `None` if that was the table's last sweep.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) seen: Option<SnapshotPosition>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timing {
    pub(crate) at: Stamp,
    pub(crate) micros: i64,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Item {
    Head,
    Topic(String),
    /// By topic and label.
    Table(String, String),
    Outbox(String),
    Lag(String),
    Request(String),
    Schema(SchemaId),
}

impl Item {
    pub(crate) fn of(table: &Table) -> Self {
        Self::Table(table.output.topic.clone(), table.label.clone())
    }

    pub(crate) fn key(&self) -> String {
        match self {
            Self::Head => format!("{FORMAT} head"),
            Self::Topic(topic) => format!("{FORMAT} topic {topic}"),
            Self::Table(topic, label) => format!("{FORMAT} table {topic} {label}"),
            Self::Outbox(label) => format!("{FORMAT} outbox {label}"),
            Self::Lag(label) => format!("{FORMAT} lag {label}"),
            Self::Request(id) => format!("{FORMAT} request {id}"),
            Self::Schema(id) => format!("{FORMAT} schema {id}"),
        }
    }

    pub(super) fn parse(key: &str) -> Option<Self> {
        let item = key.strip_prefix(FORMAT)?.strip_prefix(' ')?;
        Some(match item.split_once(' ').unwrap_or((item, "")) {
            ("head", "") => Self::Head,
            ("topic", topic) => Self::Topic(topic.to_owned()),
            ("table", rest) => {
                rest.split_once(' ').map(|(topic, label)| Self::Table(topic.to_owned(), label.to_owned()))?
            }
            ("outbox", label) => Self::Outbox(label.to_owned()),
            ("lag", label) => Self::Lag(label.to_owned()),
            ("request", id) => Self::Request(id.to_owned()),
            ("schema", id) => Self::Schema(id.parse().ok()?),
            _ => return None,
        })
    }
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
                *state = TopicState { tables: std::mem::take(&mut state.tables), ..parsed };
            }
            Item::Table(topic, label) => {
                let parsed = serde_json::from_slice(value)?;
                self.topics.entry(topic).or_default().tables.insert(label, parsed);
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
            Item::Table(topic, label) => _ = self.topics.get_mut(topic).map(|state| state.tables.remove(label)),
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
            Item::Table(topic, label) => serde_json::to_vec(self.topics.get(topic)?.tables.get(label)?),
            Item::Outbox(label) => serde_json::to_vec(self.outboxes.get(label)?),
            Item::Lag(label) => serde_json::to_vec(self.lagging.get(label)?),
            Item::Request(id) => serde_json::to_vec(self.requests.get(id)?),
            Item::Schema(id) => serde_json::to_vec(self.schemas.get(id)?),
        };
        Some(value.expect("a checkpoint is plain data"))
    }

    pub(crate) fn table(&self, table: &Table) -> Option<&TableState> {
        self.topics.get(&table.output.topic)?.tables.get(&table.label)
    }

    /// The labels of the tables whose load or resync goes on in slices.
    pub(crate) fn loading(&self) -> impl Iterator<Item = &String> {
        let tables = self.topics.values().flat_map(|topic| &topic.tables);
        let has_left = |table: &TableState| table.retired || table.fate.as_ref().is_some_and(|fate| fate.has_left);
        tables.filter(move |(_, table)| table.load.is_some() && !has_left(table)).map(|(label, _)| label)
    }

    /// Whether subscribers hold rows of the table with this label, on any topic.
    pub(crate) fn has_rows_of(&self, label: &str) -> bool {
        self.topics.values().filter_map(|topic| topic.tables.get(label)).any(|table| table.digest.rows > 0)
    }

    pub(crate) fn table_mut(&mut self, table: &Table) -> &mut TableState {
        self.topics.entry(table.output.topic.clone()).or_default().tables.entry(table.label.clone()).or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            ("1 request 42", r#"[{"allow-deletes":"public.a"},{"resync":"public.b"}]"#),
        ];
        let mut checkpoint = Checkpoint::default();
        records.iter().for_each(|(key, value)| checkpoint.set(Item::parse(key).unwrap(), value.as_bytes()).unwrap());
        for (key, value) in records {
            let item = Item::parse(key).unwrap();
            assert_eq!((item.key().as_str(), checkpoint.value(&item).as_deref()), (key, Some(value.as_bytes())));
        }
        assert_eq!(Item::parse("2 head"), None);
    }

    #[test]
    fn format_1_keeps_a_load_in_slices_and_the_scans_of_quiet_partitions() {
        let snapshot = r#"{"xmin":7,"xmax":9,"running":1}"#;
        let timing = r#"{"at":1,"micros":2}"#;
        let scans = format!(r#"{{"11":{{"writes":4,"rows":2}},"12":{{"writes":5,"rows":0,"seen":{snapshot}}}}}"#);
        let marks = format!(
            r#"{{"fingerprint":5,"read_at":6,"seen":{snapshot},"high_water":null,"swept":{snapshot},"sweep":{timing},"full_read":{timing},"owes_sweep":true,"scans":{scans}}}"#
        );
        let load = format!(
            r#"{{"repeats":true,"marks":{marks},"next_page":8,"attempted_to":16,"is_mixed":true,"has_gaps":true,"is_closing":true,"began_at":3,"rows":9,"micros":7}}"#
        );
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Load>(&load).unwrap()).unwrap(), load);
    }
}
