//! Tables, columns, indexes and foreign keys, as the catalog views have them.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::quote::identifier;
use super::session::Session;
use super::values::types::MsType;
use crate::config::TableName;
use crate::db::rowwise::list;
use crate::error::Result;

pub(super) type ObjectId = i32;

/// A table or a view.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Object {
    pub(super) id: ObjectId,
    pub(super) is_view: bool,
    pub(super) sort: Sort,
    /// When its definition, or one of its indexes, last changed.
    pub(super) modified: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub(super) enum Sort {
    Ordinary,
    /// The server keeps it for the past of a temporal table or a ledger.
    History,
    /// Its rows are stored elsewhere.
    External,
    MemoryOptimized,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Column {
    pub(super) id: i32,
    pub(super) name: String,
    pub(super) ms_type: MsType,
    pub(super) is_required: bool,
    pub(super) is_identity: bool,
    /// The server fills it, and takes no value for it.
    pub(super) is_generated: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Index {
    pub(super) is_primary: bool,
    /// The table's rows are stored in its order.
    pub(super) is_clustered: bool,
    /// The index is unique, and has no filter.
    pub(super) is_unique: bool,
    pub(super) columns: Vec<i32>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct ForeignKey {
    pub(super) name: String,
    pub(super) detail: TableName,
    pub(super) from: Vec<String>,
    pub(super) header: TableName,
    pub(super) to: Vec<String>,
    pub(super) on_delete: Action,
    pub(super) on_update: Action,
    pub(super) is_disabled: bool,
    /// The server has checked every detail, and not only those written since `WITH NOCHECK`.
    pub(super) is_trusted: bool,
}

/// As the catalog numbers them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub(super) struct Action(u8);

impl Action {
    pub(super) fn acts(self) -> bool {
        self.0 > 0
    }

    pub(super) fn clears(self) -> bool {
        self.0 > 1
    }

    pub(super) fn sql(self) -> &'static str {
        ["NO ACTION", "CASCADE", "SET NULL", "SET DEFAULT"][usize::from(self.0.min(3))]
    }
}

/// A condition on `column`.
pub(super) fn is_among(column: &str, ids: &[ObjectId]) -> String {
    if ids.is_empty() {
        "1 = 0".to_owned()
    } else {
        format!("{column} IN ({})", list(ids.iter().map(i32::to_string)))
    }
}

/// All tables and views that the user has some permission on.
pub(super) fn all(session: &Session) -> Result<BTreeMap<TableName, Object>> {
    matching(session, "o.is_ms_shipped = 0")
}

pub(super) fn among(session: &Session, ids: &[ObjectId]) -> Result<BTreeMap<TableName, Object>> {
    matching(session, &is_among("o.object_id", ids))
}

/// The query takes no locks, or any uncommitted `CREATE TABLE` would hold it up.
fn matching(session: &Session, condition: &str) -> Result<BTreeMap<TableName, Object>> {
    const SORT_OF_A_TABLE: &str = "
        CASE WHEN temporal_type = 1 OR ledger_type = 1 OR is_dropped_ledger_table = 1 \
        THEN 'History'
             WHEN is_external = 1 THEN 'External' WHEN is_memory_optimized = 1 \
             THEN 'MemoryOptimized' ELSE 'Ordinary' END";
    let query = |kind: &str, is_view: u8, sort: &str| {
        format!(
            "SELECT o.object_id, s.name AS owner, o.name, {is_view} AS is_view, {sort} AS sort, \
             o.modify_date
             FROM sys.{kind} o WITH (NOLOCK) JOIN sys.schemas s WITH (NOLOCK) \
             ON s.schema_id = o.schema_id
             WHERE {condition}"
        )
    };
    // Before 2022 `sys.tables` lacks the ledger's columns, which the outer query then supplies.
    let rows: Vec<(ObjectId, String, String, u8, Sort, Option<String>)> =
        session.rows(&format!(
            "SELECT t.* FROM (SELECT 0 AS ledger_type, 0 AS is_dropped_ledger_table) older CROSS \
         APPLY ({}) t; {}",
            query("tables", 0, SORT_OF_A_TABLE),
            query("views", 1, "'Ordinary'")
        ))?;
    let mut objects = BTreeMap::new();
    for (id, schema, table, is_view, sort, modified) in rows {
        let object = Object {
            id,
            is_view: is_view == 1,
            sort,
            modified: modified.unwrap_or_default(),
        };
        objects.insert(TableName { schema, table }, object);
    }
    Ok(objects)
}

/// By object, in their order. Of hidden ones only periods can be selected.
pub(super) fn columns(
    session: &Session,
    objects: &[ObjectId],
) -> Result<BTreeMap<ObjectId, Vec<Column>>> {
    #[derive(Deserialize)]
    struct Row {
        object: ObjectId,
        id: i32,
        name: String,
        type_name: Option<String>,
        base_name: Option<String>,
        bytes: i32,
        precision: u8,
        scale: u8,
        collation: Option<String>,
        is_nullable: bool,
        is_identity: bool,
        is_computed: bool,
        generated_always: Option<u8>,
    }
    let rows: Vec<Row> = session.rows(&format!(
        "SELECT object_id, column_id, name, TYPE_NAME(user_type_id), TYPE_NAME(system_type_id), \
         max_length, [precision], scale,
                collation_name, is_nullable, is_identity, is_computed, generated_always_type
         FROM sys.columns WHERE {} AND (is_hidden = 0 OR generated_always_type > 0) \
         ORDER BY column_id",
        is_among("object_id", objects)
    ))?;
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        // These share their base with other types. An alias is named only to those who may use it.
        let is_own = |name: &String| {
            ["hierarchyid", "geometry", "geography", "vector"].contains(&name.as_str())
        };
        let type_name = row.type_name.filter(is_own).or(row.base_name);
        let type_name = type_name.unwrap_or_default();
        tables.entry(row.object).or_default().push(Column {
            id: row.id,
            name: row.name,
            is_required: !row.is_nullable,
            is_identity: row.is_identity,
            is_generated: row.is_computed
                || row.generated_always > Some(0)
                || type_name == "timestamp",
            ms_type: MsType::new(
                &type_name,
                row.bytes,
                row.precision,
                row.scale,
                row.collation,
            ),
        });
    }
    Ok(tables)
}

/// By object.
pub(super) fn indexes(
    session: &Session,
    objects: &[ObjectId],
) -> Result<BTreeMap<ObjectId, Vec<Index>>> {
    let rows: Vec<(ObjectId, i32, bool, bool, bool, i32)> = session.rows(&format!(
        "SELECT i.object_id, i.index_id, i.is_primary_key, i.is_unique, i.has_filter, c.column_id
         FROM sys.indexes i JOIN sys.index_columns c ON c.object_id = i.object_id \
         AND c.index_id = i.index_id
         WHERE {} AND {} AND c.key_ordinal > 0 AND i.is_disabled = 0 AND i.is_hypothetical = 0 \
         ORDER BY c.key_ordinal",
        is_among("i.object_id", objects),
        is_among("c.object_id", objects),
    ))?;
    let mut numbered = BTreeMap::new();
    for (object, index, is_primary, is_unique, has_filter, column) in rows {
        let new = Index {
            is_primary,
            is_clustered: index == 1,
            is_unique: is_unique && !has_filter,
            columns: Vec::new(),
        };
        let index = numbered.entry((object, index)).or_insert(new);
        index.columns.push(column);
    }
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    numbered
        .into_iter()
        .for_each(|((object, _), index)| tables.entry(object).or_default().push(index));
    Ok(tables)
}

/// The foreign keys of these details. `objects` are all that the user sees.
pub(super) fn foreign_keys(
    session: &Session,
    objects: &BTreeMap<TableName, Object>,
    details: &[ObjectId],
) -> Result<Vec<ForeignKey>> {
    #[derive(Deserialize)]
    struct Row {
        id: ObjectId,
        name: String,
        detail: ObjectId,
        from: Option<String>,
        header: ObjectId,
        to: Option<String>,
        on_delete: Action,
        on_update: Action,
        is_disabled: bool,
        is_not_trusted: bool,
    }
    let rows: Vec<Row> = session.rows(&format!(
        "SELECT k.object_id, k.name, c.parent_object_id, COL_NAME(c.parent_object_id, \
         c.parent_column_id),
                c.referenced_object_id, COL_NAME(c.referenced_object_id, c.referenced_column_id),
                k.delete_referential_action, k.update_referential_action, k.is_disabled, \
                k.is_not_trusted
         FROM sys.foreign_keys k JOIN sys.foreign_key_columns c \
         ON c.constraint_object_id = k.object_id
         WHERE {} ORDER BY c.constraint_column_id",
        is_among("k.parent_object_id", details)
    ))?;
    let names = BTreeMap::from_iter(objects.iter().map(|(name, object)| (object.id, name)));
    let mut keys = BTreeMap::new();
    for row in rows {
        let (Some(&detail), Some(&header)) = (names.get(&row.detail), names.get(&row.header))
        else {
            continue;
        };
        let key = keys.entry(row.id).or_insert_with(|| ForeignKey {
            name: row.name,
            detail: detail.clone(),
            from: Vec::new(),
            header: header.clone(),
            to: Vec::new(),
            on_delete: row.on_delete,
            on_update: row.on_update,
            is_disabled: row.is_disabled,
            is_trusted: !row.is_not_trusted,
        });
        key.from.extend(row.from);
        key.to.extend(row.to);
    }
    Ok(keys.into_values().collect())
}

pub(super) fn column_list(names: &[String]) -> String {
    list(names.iter().map(|name| identifier(name)))
}
