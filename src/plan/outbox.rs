//! An outbox: a table of the application's own events, which are passed on and deleted.
//!
//! Invariant: an outbox is never among the plan's tables, so it has no mirror, no diff and no place
//! in their order. The back ends still read it as a [`Table`], whose columns are
//! [`Outbox::COLUMNS`] in that order.

use std::time::Duration;

use serde_json::{Value, json};

use super::Table;

#[derive(Debug)]
pub(crate) struct Outbox {
    /// What the back ends read and acknowledge. Its `output` names no topic that is used.
    pub(crate) table: Table,
}

impl Outbox {
    /// Debezium's columns.
    pub(crate) const COLUMNS: [&str; 4] = ["id", "aggregatetype", "aggregateid", "payload"];
    /// The columns that may not be NULL. They are the table's key for that reason alone.
    pub(super) const REQUIRED: [&str; 3] = ["id", "aggregatetype", "aggregateid"];
    /// The columns that become a header and a topic's name.
    pub(super) const AS_TEXT: [&str; 2] = ["id", "aggregatetype"];
    /// An outbox without a `topic` writes to this and the aggregate type.
    pub(crate) const TOPIC_PREFIX: &str = "outbox.event.";

    pub(crate) fn every(&self) -> Option<Duration> {
        self.table.settings().every
    }

    /// The topic of all its events, if the configuration names one.
    pub(crate) fn fixed_topic(&self) -> Option<&str> {
        self.table.settings().topic.as_deref()
    }

    /// Debezium's routing, and its way with characters that Kafka forbids.
    pub(crate) fn topic(&self, aggregate_type: &str) -> String {
        if let Some(topic) = self.fixed_topic() {
            return topic.to_owned();
        }
        let forbidden = |c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c);
        let topic = Self::TOPIC_PREFIX.to_owned() + &aggregate_type.replace(forbidden, "_");
        topic.chars().take(249).collect()
    }

    /// The Avro types of `aggregateid` and `payload`, which are a record's key and value.
    pub(crate) fn types(&self) -> [&Value; 2] {
        [2, 3].map(|field| &self.table.row.columns[field].published.schema)
    }

    /// The subject and the schema of a topic's key, and those of its value.
    pub(crate) fn schemas(&self, topic: &str) -> [(String, String); 2] {
        let [key, payload] = self.types();
        let parts = [("key", key), ("value", &json!(["null", payload]))];
        parts.map(|(part, schema)| (format!("{topic}-{part}"), schema.to_string()))
    }
}
