//! The audit record. `schemas/audit-value.avsc` is its schema and says what each field means.

use serde::{Deserialize, Serialize};

use super::lag::Lag;
use super::{Observer, now};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum AuditKind {
    #[default]
    Cycle,
    Error,
    Heartbeat,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Audit {
    pub(crate) connector: String,
    pub(crate) kind: AuditKind,
    pub(crate) cycle: Option<String>,
    pub(crate) ts_ms: i64,
    pub(crate) duration_ms: u64,
    pub(crate) events: u64,
    pub(crate) error: Option<String>,
    pub(crate) phase: Option<String>,
    pub(crate) table: Option<String>,
    pub(crate) rows: u64,
    pub(crate) tables: Vec<TableAudit>,
    #[serde(default)]
    pub(crate) lagging: Vec<Lag>,
    #[serde(default)]
    pub(crate) schema_changes: Vec<SchemaChange>,
}

/// The checkpoint holds each change until it is audited, so the fields are a format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SchemaChange {
    pub(crate) table: String,
    pub(crate) change: String,
    pub(crate) columns: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableAudit {
    pub(crate) table: String,
    pub(crate) method: String,
    pub(crate) rows_read: u64,
    pub(crate) creates: u64,
    pub(crate) updates: u64,
    pub(crate) deletes: u64,
    pub(crate) bad_rows: u64,
    pub(crate) swept: bool,
    pub(crate) missed: u64,
    pub(crate) duration_ms: u64,
    pub(crate) mark: Option<String>,
}

impl Audit {
    /// An error or a heartbeat: what the connector is doing now.
    pub(crate) fn of_status(connector: &str, kind: AuditKind, observer: &Observer) -> Self {
        let status = observer.status();
        let at = match (kind, status.failed_at) {
            (AuditKind::Error, Some(failed_at)) => failed_at,
            _ => now(),
        };
        Self {
            connector: connector.to_owned(),
            kind,
            ts_ms: at / 1000,
            lagging: status.lagging(),
            error: status.failure.map(|error| error.message),
            phase: Some(status.phase.name().to_owned()),
            table: status.table,
            rows: observer.rows(),
            ..Self::default()
        }
    }
}
