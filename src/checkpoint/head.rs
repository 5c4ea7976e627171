//! The checkpoint's first record, which every transaction writes: the connector's counters, and its
//! server.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::sync::SyncState;
use super::{Stamp, is_default};
use crate::config::Form;
use crate::observe::audit::SchemaChange;
use crate::opaque::Opaque;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Head {
    /// Counts Kafka transactions.
    pub(crate) sequence: u64,
    /// When this record was written, by the connector's clock.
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
    /// The server as a cycle saw it that has published only some of its events.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) interrupted_on: Option<ServerState>,
    /// The tables that lagged after the last whole cycle, and that the interrupted one has read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) rejoined: BTreeSet<String>,
    /// Counts the cycles that have fulfilled a resync. A mirror from before the last may hold
    /// replaced values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) resyncs: u64,
    /// The changes that the next audit record will carry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) unaudited: Vec<SchemaChange>,
    /// The last leader was a `run` that goes on until it is stopped, rather than a scheduler's `run
    /// --once`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) resident: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) form: Form,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) sync: Option<SyncState>,
    /// The tables' links have been recorded, so a table without any has no such constraint.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_links: bool,
}

impl Head {
    /// Adds a change of the table's schema or identity to the next audit record.
    pub(crate) fn audit(&mut self, table: &str, change: String, columns: Vec<String>) {
        self.unaudited.push(SchemaChange {
            table: table.to_owned(),
            change,
            columns,
        });
    }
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
