//! A row that the sink has refused, as positions store it: its fields are a format. Pure.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::config::TableName;
use crate::event::avro::SchemaId;
use crate::source::Stamp;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ParkedRow {
    /// The source's table.
    pub(crate) table: TableName,
    /// The key as JSON, for people.
    pub(crate) key: String,
    /// `None` for a row that has not been tried, because it must follow another.
    pub(crate) cause: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) remedy: Option<String>,
    pub(super) event: StoredEvent,
}

/// The fields of a [`super::mutation::Mutation`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredEvent {
    pub(super) schemas: (SchemaId, SchemaId),
    pub(super) op: char,
    pub(super) at: Stamp,
    pub(super) lsn: i64,
    /// The topic, partition and offset.
    pub(super) origin: (String, i32, i64),
    /// The key, and then the image.
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub(super) bytes: Vec<u8>,
    pub(super) key_length: usize,
    pub(super) is_new: bool,
    pub(super) is_outdated: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub(super) before: Vec<u8>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) retries: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) replaces: Option<Box<StoredEvent>>,
}

impl ParkedRow {
    pub(crate) fn operation(&self) -> &'static str {
        match self.event.op {
            'd' => "delete",
            _ if self.event.is_new => "create",
            _ => "update",
        }
    }

    /// The source's clock when the row was read.
    pub(crate) fn read_at(&self) -> Stamp {
        self.event.at
    }

    pub(crate) fn cause(&self) -> &str {
        let untried =
            "it must follow an earlier event for its key or a related row, which is parked";
        self.cause.as_deref().unwrap_or(untried)
    }

    pub(crate) fn remedy(&self) -> String {
        let otherwise = "correct the target, or the row in the source";
        match (&self.cause, &self.remedy) {
            (None, _) => "clear the way for that event".to_owned(),
            (Some(_), None) => otherwise.to_owned(),
            (Some(_), Some(remedy)) => format!("{otherwise} ({remedy})"),
        }
    }
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    let text = String::deserialize(deserializer)?;
    STANDARD.decode(text).map_err(serde::de::Error::custom)
}
