//! The keys of the checkpoint's records: the format's version, and what the record is about.

use crate::event::avro::SchemaId;

pub(super) const FORMAT: &str = "1";

/// The head comes first, since [`Fold`](super::fold::Fold) knows our transactions by it.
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
            ("table", rest) => rest
                .split_once(' ')
                .map(|(topic, label)| Self::Table(topic.to_owned(), label.to_owned()))?,
            ("outbox", label) => Self::Outbox(label.to_owned()),
            ("lag", label) => Self::Lag(label.to_owned()),
            ("request", id) => Self::Request(id.to_owned()),
            ("schema", id) => Self::Schema(id.parse().ok()?),
            _ => return None,
        })
    }
}
