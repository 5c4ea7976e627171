//! Decoded records and change events.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Audit, RawRecord, Rig, mysql};

/// The connector's topics that hold no change events.
const SERVICE_TOPICS: [&str; 5] = ["state", "audit", "transaction", "dead-letter", "conflict"];

/// A record of any topic. A tombstone's value is null.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub headers: BTreeMap<String, String>,
    pub raw_key: Vec<u8>,
    pub key: Value,
    pub value: Value,
}

/// A record that holds an envelope.
#[derive(Clone, Debug)]
pub struct Event {
    /// `schema.table`, unquoted.
    pub table: String,
    pub op: char,
    pub lsn: i64,
    pub record: Record,
}

impl Event {
    pub fn before(&self) -> &Value {
        &self.record.value["before"]
    }

    pub fn after(&self) -> &Value {
        &self.record.value["after"]
    }

    pub fn cycle(&self) -> &str {
        self.record.value["transaction"]["id"].as_str().unwrap()
    }

    /// Such as `u parcel 7`: the operation, the table without `public.`, and the key's values.
    pub fn summary(&self) -> String {
        let table = self.table.strip_prefix("public.").unwrap_or(&self.table);
        let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
        let key: Vec<_> = self
            .record
            .key
            .as_object()
            .unwrap()
            .values()
            .map(text)
            .collect();
        format!("{} {table} {}", self.op, key.join(","))
    }

    /// The events among `records`, in the connector's order.
    pub fn all_in(records: &[Record]) -> Vec<Self> {
        let event = |record: &Record| {
            let source = &record.value["source"];
            let text = |field: &str| source[field].as_str().unwrap();
            Self {
                table: format!("{}.{}", mysql::in_public(text("schema")), text("table")),
                op: record.value["op"].as_str().unwrap().parse().unwrap(),
                lsn: source["lsn"].as_i64().unwrap(),
                record: record.clone(),
            }
        };
        let envelopes = records.iter().filter(|record| !record.value.is_null());
        let mut events: Vec<_> = envelopes.map(event).collect();
        events.sort_by_key(|event| event.lsn);
        events
    }
}

impl Rig {
    /// Every committed record of one topic; none if it does not exist.
    pub fn records(&self, topic: &str) -> Vec<Record> {
        let wanted = self.expand(topic);
        self.decode(self.kafka.read(|topic| topic == wanted))
    }

    /// The records of all change topics, tombstones included, partition by partition.
    pub fn change_records(&self) -> Vec<Record> {
        self.decode(self.kafka.read(|topic| self.is_change_topic(topic)))
    }

    /// All committed change events, in order.
    pub fn events(&self) -> Vec<Event> {
        Event::all_in(&self.change_records())
    }

    /// [`Rig::events`], without waiting for an open Kafka transaction to end.
    pub fn visible_events(&self) -> Vec<Event> {
        let records = self.kafka.read_visible(|topic| self.is_change_topic(topic));
        Event::all_in(&self.decode(records))
    }

    /// The [`Event::summary`] of every event.
    pub fn history(&self) -> Vec<String> {
        self.events().iter().map(Event::summary).collect()
    }

    /// Runs one cycle and gives the [`Event::summary`] of each of its events.
    #[track_caller]
    pub fn next_changes(&self) -> Vec<String> {
        self.changes_of(&self.run_once())
    }

    /// Runs one cycle, which must publish exactly `expected`, in any order.
    #[track_caller]
    pub fn publishes(&self, expected: &[&str]) -> Audit {
        let audit = self.run_once();
        let (mut changes, mut expected) = (self.changes_of(&audit), expected.to_vec());
        changes.sort_unstable();
        expected.sort_unstable();
        assert_eq!(changes, expected, "{}", audit.log);
        audit
    }

    /// The [`Event::summary`] of each event of one cycle.
    pub fn changes_of(&self, audit: &Audit) -> Vec<String> {
        if audit.events() == 0 {
            return Vec::new();
        }
        let events = self.events();
        let of_cycle = events
            .iter()
            .filter(|event| Some(event.cycle()) == audit.cycle());
        of_cycle.map(Event::summary).collect()
    }

    pub(super) fn is_change_topic(&self, topic: &str) -> bool {
        let suffix = topic.strip_prefix(&self.topic(""));
        suffix.is_some_and(|suffix| !SERVICE_TOPICS.contains(&suffix))
    }

    pub(super) fn decode(&self, records: Vec<RawRecord>) -> Vec<Record> {
        let json =
            |bytes: Option<&[u8]>| bytes.map_or(Value::Null, |bytes| self.decode_datum(bytes));
        let decode = |raw: RawRecord| Record {
            key: json(raw.key.as_deref()),
            value: json(raw.value.as_deref()),
            raw_key: raw.key.unwrap_or_default(),
            topic: raw.topic,
            partition: raw.partition,
            offset: raw.offset,
            headers: raw.headers,
        };
        self.unflatten(records.into_iter().map(decode).collect())
    }
}
