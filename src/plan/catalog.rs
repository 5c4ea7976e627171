//! What the database says about the configured tables, as plain data that fits any database.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::column::DataType;
use super::dialect::Dialect;
use crate::config::TableName;
use crate::opaque::Opaque;

pub(crate) type RelationId = u32;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Catalog {
    pub(crate) dialect: &'static dyn Dialect,
    pub(crate) role: String,
    /// The time zone of the database's sessions.
    pub(crate) zone: String,
    pub(crate) relations: Vec<Relation>,
    /// The columns of each `query`.
    pub(crate) queries: BTreeMap<TableName, Vec<Attribute>>,
    pub(crate) foreign_keys: Vec<ForeignKey>,
    /// By [`Attribute::type_id`].
    pub(crate) types: BTreeMap<String, Arc<DataType>>,
    /// The tracker table exists, and we may read and empty it.
    pub(crate) tracker_usable: bool,
    /// What else the dialect needs for its answers.
    pub(crate) native: Opaque,
}

impl Catalog {
    pub(crate) fn data_type(&self, attribute: &Attribute) -> Arc<DataType> {
        let known = self.types.get(&attribute.type_id);
        known.cloned().unwrap_or_default()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RelationKind {
    #[default]
    Table,
    Partitioned,
    MaterializedView,
    View,
    Foreign,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub(crate) struct Relation {
    pub(crate) id: RelationId,
    pub(crate) schema: String,
    pub(crate) table: String,
    pub(crate) kind: RelationKind,
    pub(crate) attributes: Vec<Attribute>,
    /// The primary key first, then other unique indexes, smallest first.
    pub(crate) unique: Vec<Vec<String>>,
    /// The relation itself, and all its partitions and children.
    pub(crate) members: Vec<Member>,
    pub(crate) schema_usable: bool,
    pub(crate) selectable: bool,
    pub(crate) deletable: bool,
    /// Row-level security would hide rows from us.
    pub(crate) row_security: bool,
    pub(crate) storage: Storage,
    /// Its schema has a sequence that fills no column, so an application calls that itself.
    #[serde(default)]
    pub(crate) is_beside_free_sequence: bool,
}

/// How a table's rows are kept, where that takes something away from what a read can promise.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Storage {
    /// The rows are on other servers, which share no snapshot with this one.
    pub(crate) is_distributed: bool,
    /// The rows are in chunks that can read as empty while they are compressed or decompressed.
    pub(crate) is_compressed: bool,
    /// A row does not say which transaction wrote it.
    pub(crate) hides_writers: bool,
    /// The rows are not on this standby, because they are not replicated.
    pub(crate) is_absent: bool,
    /// The table's engine, if that has no snapshots.
    pub(crate) engine_without_snapshots: Option<String>,
}

impl Relation {
    pub(crate) fn name(&self) -> TableName {
        TableName::new(&self.schema, &self.table)
    }

    pub(crate) fn is_table(&self) -> bool {
        matches!(self.kind, RelationKind::Table | RelationKind::Partitioned)
    }

    /// Children by plain inheritance share neither the parent's unique indexes nor its triggers.
    pub(crate) fn has_children(&self) -> bool {
        self.kind != RelationKind::Partitioned && self.members.len() > 1
    }

    pub(crate) fn has_partition(&self, id: RelationId) -> bool {
        self.kind == RelationKind::Partitioned && self.has_descendant(id)
    }

    pub(super) fn has_descendant(&self, id: RelationId) -> bool {
        id != self.id && self.members.iter().any(|member| member.id == id)
    }

    /// Whether an index lets no two rows have the same `key`.
    pub(super) fn keeps_unique(&self, key: &[String]) -> bool {
        let is_within_key = |index: &Vec<String>| index.iter().all(|it| key.contains(it));
        !self.has_children() && self.unique.iter().any(is_within_key)
    }

    /// Whether it is a table that is stored here, and so can be written to.
    pub(super) fn is_ordinary(&self) -> bool {
        self.is_table() && self.is_stored()
    }

    /// All its rows are stored here, and none is computed or fetched from elsewhere.
    pub(crate) fn is_stored(&self) -> bool {
        let is_elsewhere =
            |it: &Member| matches!(it.kind, RelationKind::View | RelationKind::Foreign);
        !self.storage.is_distributed && !self.members.iter().any(is_elsewhere)
    }

    /// The server can tell which of its rows were written since a position.
    pub(crate) fn is_traceable(&self) -> bool {
        let storage = &self.storage;
        let names_writers = !storage.hides_writers && storage.engine_without_snapshots.is_none();
        self.is_stored() && self.selectable && names_writers && !storage.is_compressed
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub(crate) struct Member {
    pub(crate) id: RelationId,
    pub(crate) quoted_name: String,
    pub(crate) kind: RelationKind,
    /// Differs after a truncation, rewrite or attachment, or a change to a view or our triggers.
    pub(crate) version: String,
    /// 1 for the members that joined last, 2 for those before them, and so on.
    pub(crate) seniority: u32,
    pub(crate) indexes: u64,
    /// The tracker functions that fire for each of its rows, in every session.
    pub(crate) trackers: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub(crate) struct Attribute {
    pub(crate) name: String,
    pub(crate) type_id: String,
    pub(crate) not_null: bool,
    pub(crate) selectable: bool,
    pub(crate) updatable: bool,
    /// The column is the first of some index.
    pub(crate) indexed: bool,
    /// Its collation is nondeterministic, so it can hold unequal texts equal.
    pub(crate) nondeterministic: bool,
    /// The database computes its values. Only two-way sync asks for this and the next three.
    #[serde(default)]
    pub(crate) generated: bool,
    /// A sequence, an identity or `AUTO_INCREMENT` fills it.
    #[serde(default)]
    pub(crate) is_numbered: bool,
    /// What the rows got that are older than the column, as SQL. `DEFAULT` if that is not known.
    #[serde(default)]
    pub(crate) default: Option<String>,
    /// It stands where it would if it had been added after its predecessor was dropped.
    #[serde(default)]
    pub(crate) may_be_replacement: bool,
    /// Differs after any change to the column's definition.
    pub(crate) version: String,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct ForeignKey {
    pub(crate) detail: RelationId,
    pub(crate) from: Vec<String>,
    pub(crate) header: RelationId,
    pub(crate) header_name: String,
    pub(crate) to: Vec<String>,
    /// `ON UPDATE` is `CASCADE`, `SET NULL` or `SET DEFAULT`.
    pub(crate) acts_on_update: bool,
    /// `ON DELETE` is `SET NULL` or `SET DEFAULT`.
    pub(crate) clears_on_delete: bool,
    /// Its last column is a period, which lies within its headers' rather than being equal to one.
    pub(crate) is_temporal: bool,
}
