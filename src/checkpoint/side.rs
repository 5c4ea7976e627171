//! What a connector remembers of a table on one side, to tell accidents from edits. Pure.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::is_default;
use crate::plan::Table;
use crate::plan::catalog::RelationId;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SideTable {
    /// As it was at the side's last read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) storage: Option<StorageId>,
    /// Since that read. Each may have left the side with an older stamp than the mirror has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) conflicts_won: u64,
    /// How many rows we may have written to the side since its marks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) unread_rows: u64,
    /// The table's latest changes are among those. It is not stored, as stored marks may be older
    /// than the last read.
    #[serde(skip)]
    pub(crate) has_unread_turn: bool,
    /// What woken cycles have published since the last whole one. It is stored so that a restart
    /// ends no hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) loss: Option<Loss>,
}

/// Of the `rows` that a table had after the last whole cycle, so many are gone.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Loss {
    pub(crate) rows: u64,
    pub(crate) lost: u64,
}

impl SideTable {
    pub(crate) fn note_delivery(&mut self, rows: u64) {
        self.unread_rows += rows;
        self.has_unread_turn = true;
    }

    pub(crate) fn note_read(&mut self) {
        self.unread_rows = 0;
        self.has_unread_turn = false;
    }
}

/// Where a table's rows are kept. What is hashed here is a format.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct StorageId {
    cluster: u64,
    pub(crate) relation: RelationId,
    /// Differs after a truncation or a rewrite.
    files: u64,
    /// The columns, indexes and partitions.
    pub(crate) definition: u64,
}

impl StorageId {
    /// `None` for a query.
    pub(crate) fn of(table: &Table, cluster: &str) -> Option<Self> {
        let relation = table.source.relation.as_ref()?;
        let hash = |facts: Value| xxh3_64(facts.to_string().as_bytes());
        let members = || relation.members.iter();
        let columns = relation.attributes.iter();
        let columns = columns.map(|it| json!([it.name, it.type_id, it.not_null, it.indexed]));
        let partitions = members().map(|it| json!([it.quoted_name, it.indexes]));
        Some(Self {
            cluster: xxh3_64(cluster.as_bytes()),
            relation: relation.id,
            files: hash(members().map(|it| json!([it.id, it.version])).collect()),
            definition: hash(columns.chain(partitions).collect()),
        })
    }

    /// Files of different servers cannot be compared.
    pub(crate) fn replaces(&self, earlier: &Self) -> bool {
        self.cluster == earlier.cluster && self.files != earlier.files
    }
}
