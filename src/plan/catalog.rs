//! What the database says about the configured tables, as plain data. `postgres/catalog.sql` fills it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::locks::LockTable;
use crate::config::TableName;
use crate::event::types::PgType;

pub(crate) type Oid = u32;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub(crate) struct Catalog {
    pub(crate) role: String,
    /// The database's, by PostgreSQL's name for it.
    pub(crate) encoding: String,
    pub(crate) relations: Vec<Relation>,
    pub(crate) foreign_keys: Vec<ForeignKey>,
    pub(crate) types: BTreeMap<Oid, Type>,
    /// Whether we may read and empty the tracker table; `None` if there is none.
    pub(crate) tracker_usable: Option<bool>,
    #[serde(skip)]
    pub(crate) lock_table: Option<LockTable>,
    /// The locks that reading the views and queries takes.
    #[serde(skip)]
    pub(crate) indirect_locks: u64,
    /// The columns of each `query`.
    #[serde(skip)]
    pub(crate) queries: BTreeMap<TableName, Vec<Attribute>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum RelationKind {
    #[default]
    #[serde(rename = "r")]
    Table,
    #[serde(rename = "p")]
    Partitioned,
    #[serde(rename = "m")]
    MaterializedView,
    #[serde(rename = "v")]
    View,
    #[serde(rename = "f")]
    Foreign,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub(crate) struct Relation {
    pub(crate) oid: Oid,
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
}

impl Relation {
    pub(crate) fn name(&self) -> TableName {
        TableName { schema: self.schema.clone(), table: self.table.clone() }
    }

    pub(crate) fn is_table(&self) -> bool {
        matches!(self.kind, RelationKind::Table | RelationKind::Partitioned)
    }

    /// Children by plain inheritance share neither the parent's unique indexes nor its triggers.
    pub(crate) fn has_children(&self) -> bool {
        self.kind != RelationKind::Partitioned && self.members.len() > 1
    }

    pub(crate) fn has_partition(&self, oid: Oid) -> bool {
        self.kind == RelationKind::Partitioned && oid != self.oid && self.members.iter().any(|member| member.oid == oid)
    }

    /// All its rows are stored here, so that each has an `xmin`.
    pub(crate) fn is_stored(&self) -> bool {
        self.members.iter().all(|member| !matches!(member.kind, RelationKind::View | RelationKind::Foreign))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub(crate) struct Member {
    pub(crate) oid: Oid,
    /// Quoted for SQL.
    pub(crate) sql: String,
    pub(crate) kind: RelationKind,
    /// Differs after a truncation, a rewrite, an attachment, a new view definition or a change to our triggers.
    pub(crate) version: String,
    pub(crate) indexes: u64,
    /// The tracker functions that fire for each of its rows, in every session.
    pub(crate) trackers: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub(crate) struct Attribute {
    pub(crate) name: String,
    pub(crate) type_oid: Oid,
    pub(crate) modifier: i32,
    pub(crate) not_null: bool,
    pub(crate) selectable: bool,
    pub(crate) updatable: bool,
    /// It is the first column of some index.
    pub(crate) indexed: bool,
    /// Its collation is nondeterministic, so it can hold unequal texts equal.
    pub(crate) nondeterministic: bool,
    /// Differs after any change to the column's definition.
    pub(crate) version: String,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct ForeignKey {
    pub(crate) detail: Oid,
    pub(crate) from: Vec<String>,
    pub(crate) header: Oid,
    pub(crate) header_name: String,
    pub(crate) to: Vec<String>,
    /// `ON UPDATE` is `CASCADE`, `SET NULL` or `SET DEFAULT`.
    pub(crate) acts_on_update: bool,
    /// `ON DELETE` is `SET NULL` or `SET DEFAULT`.
    pub(crate) clears_on_delete: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub(crate) struct Type {
    pub(crate) name: String,
    pub(crate) built_in: bool,
    /// As SQL writes it, without a modifier.
    pub(crate) sql: String,
    /// As SQL writes it.
    pub(crate) schema: String,
    /// Its `typdelim` is not a comma.
    pub(crate) own_delimiter: bool,
    /// An extension type's `=`, with its schema.
    pub(crate) equality: Option<String>,
    /// A domain's base type and its modifier.
    pub(crate) base: Option<(Oid, i32)>,
    /// An array's item type.
    pub(crate) item: Option<Oid>,
    pub(crate) labels: Option<Vec<String>>,
    /// The types of a composite's attributes, or a range's subtype.
    pub(crate) parts: Vec<Oid>,
}

impl Catalog {
    pub(crate) fn pg_type(&self, attribute: &Attribute) -> PgType {
        let (mut found, mut modifier, mut array) = (self.types.get(&attribute.type_oid), attribute.modifier, false);
        let mut domain = false;
        while let Some(outer) = found {
            domain |= outer.base.is_some();
            match (outer.base, outer.item) {
                (Some((base, base_modifier)), _) => {
                    (found, modifier) = (self.types.get(&base), modifier.max(base_modifier))
                }
                // An array of a domain over an array keeps the inner array as its item, in text form.
                (None, Some(item)) if !array => (found, array) = (self.types.get(&item), true),
                _ => break,
            }
        }
        let Type { name, built_in, sql, labels, schema, equality, own_delimiter, .. } =
            found.cloned().unwrap_or_default();
        PgType { name, built_in, modifier, labels, array, sql, schema, equality, own_delimiter, domain }
    }

    /// Everything that decides the text form of a type's values. It can change with no row being written.
    pub(crate) fn signature(&self, oid: Oid) -> String {
        let Some(found) = self.types.get(&oid).filter(|found| !found.built_in) else { return oid.to_string() };
        let inner = found.base.map(|(base, _)| base).into_iter().chain(found.item).chain(found.parts.iter().copied());
        let labels = serde_json::json!(found.labels);
        format!("{oid} {labels}({})", inner.map(|oid| self.signature(oid)).collect::<Vec<_>>().join(","))
    }
}
