//! The tables that the entries select, with their columns, keys and storage.
//!
//! Invariant: no snapshot covers the server's catalog. So a listing is taken before all else, and a
//! table's rows count only if it is still as listed after they were read. A swap, a switched
//! partition or a changed column shows in that. The table's `modify_date` is only a hint, since the
//! upkeep of any index moves it.

use std::collections::{BTreeMap, BTreeSet};

use super::dialect::DIALECT;
use super::objects::{self, Column, Index, Object, ObjectId, Sort, is_among};
use super::session::Session;
use crate::config::TableName;
use crate::db::rowwise::ROWS_A_SHORT_STATEMENT;
use crate::error::{Error, Kind, Result};
use crate::plan::TableEntry;
use crate::plan::dialect::Dialect;

#[derive(Debug, Clone)]
pub(super) struct Listed {
    pub(super) object: Object,
    pub(super) definition: Definition,
    pub(super) storage: Partitions,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Definition {
    pub(super) columns: Vec<Column>,
    pub(super) indexes: Vec<Index>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Partitions {
    partitions: Vec<i64>,
    /// The server's running count, which includes what is not committed.
    pub(super) rows: u64,
}

pub(super) type Listing = BTreeMap<TableName, Listed>;

/// `visible` has all objects.
pub(super) fn take(
    session: &Session,
    visible: &BTreeMap<TableName, Object>,
    entries: &[TableEntry],
) -> Result<Listing> {
    let mut selected = Vec::from_iter(visible);
    selected.retain(|(name, object)| is_selected(entries, name, object));
    let ids: Vec<_> = selected.iter().map(|(_, object)| object.id).collect();
    let mut storage = storage(session, &ids)?;
    let mut definitions = definitions(session, &ids)?;
    let mut listing = Listing::new();
    for (name, object) in selected {
        let listed = Listed {
            object: object.clone(),
            definition: definitions.remove(&object.id).unwrap_or_default(),
            storage: storage.remove(&object.id).unwrap_or_default(),
        };
        listing.insert(name.clone(), listed);
    }
    Ok(listing)
}

pub(super) fn ids(listing: &Listing) -> Vec<ObjectId> {
    listing.values().map(|listed| listed.object.id).collect()
}

/// Fails unless these tables are as they were listed. `session` is in no snapshot.
pub(super) fn confirm(
    session: &Session,
    listing: &Listing,
    names: &BTreeSet<TableName>,
) -> Result<()> {
    let tables = Vec::from_iter(names.iter().filter_map(|name| listing.get_key_value(name)));
    if tables.is_empty() {
        return Ok(());
    }
    let ids: Vec<_> = tables.iter().map(|(_, listed)| listed.object.id).collect();
    let mut objects = objects::among(session, &ids)?;
    let mut storage = storage(session, &ids)?;
    for (name, then) in tables {
        let object = objects.remove(name).ok_or_else(|| changed(name))?;
        let definition = if object.modified == then.object.modified {
            then.definition.clone()
        } else {
            let mut definitions = definitions(session, &[object.id])?;
            definitions.remove(&object.id).unwrap_or_default()
        };
        let storage = storage.remove(&object.id).unwrap_or_default();
        let now = Listed {
            object,
            definition,
            storage,
        };
        if !then.reads_like(&now) {
            return Err(changed(name));
        }
    }
    Ok(())
}

fn changed(name: &TableName) -> Error {
    Kind::Conflict.error(format!(
        "{name} changed while it was being read, and the read is tried again"
    ))
}

impl Listed {
    /// Differs when rows may have changed without being written. Columns have their own versions.
    pub(super) fn version(&self) -> String {
        if self.object.is_view {
            self.object.modified.clone()
        } else {
            format!("{:?}", self.storage.partitions)
        }
    }

    /// Along any index but the clustered one, the server may scan the table for each range.
    pub(super) fn is_worth_dividing(&self) -> bool {
        let indexes = self.definition.unique_indexes();
        let is_clustered = indexes.first().is_some_and(|index| index.is_clustered);
        is_clustered && self.storage.rows > ROWS_A_SHORT_STATEMENT
    }

    fn reads_like(&self, other: &Self) -> bool {
        self.object.id == other.object.id
            && self.version() == other.version()
            && self.definition.columns == other.definition.columns
            && self.definition.unique() == other.definition.unique()
    }
}

impl Definition {
    /// The primary key first, and then the smallest.
    fn unique_indexes(&self) -> Vec<&Index> {
        let mut indexes = Vec::from_iter(self.indexes.iter().filter(|index| index.is_unique));
        indexes.sort_by_key(|index| (!index.is_primary, index.columns.len()));
        indexes
    }

    pub(super) fn unique(&self) -> Vec<Vec<String>> {
        let column = |id: &i32| self.columns.iter().find(|column| column.id == *id);
        let name = |id: &i32| Some(column(id)?.name.clone());
        let names = |index: &Index| index.columns.iter().map(name).collect();
        let indexes = self.unique_indexes();
        indexes.into_iter().filter_map(names).collect()
    }
}

fn is_selected(entries: &[TableEntry], name: &TableName, object: &Object) -> bool {
    let is_for_patterns = object.sort == Sort::Ordinary && !DIALECT.is_internal(name);
    entries.iter().any(|TableEntry { settings, .. }| {
        let is_excepted = || settings.except.iter().any(|except| except.matches(name));
        settings.query.is_none()
            && settings.name.matches(name)
            && (settings.name.exact().is_some() || (is_for_patterns && !is_excepted()))
    })
}

/// The tables with rows of their own that a pattern matches, and that cannot be read.
pub(super) fn passed_over<'v>(
    visible: &'v BTreeMap<TableName, Object>,
    entries: &[TableEntry],
) -> Vec<&'v TableName> {
    let is_passed_over = |(name, object): &(&TableName, &Object)| {
        let ordinary = || Object {
            sort: Sort::Ordinary,
            ..(*object).clone()
        };
        object.sort == Sort::MemoryOptimized
            && !is_selected(entries, name, object)
            && is_selected(entries, name, &ordinary())
    };
    let passed_over = visible.iter().filter(is_passed_over);
    passed_over.map(|(name, _)| name).collect()
}

fn storage(session: &Session, ids: &[ObjectId]) -> Result<BTreeMap<ObjectId, Partitions>> {
    let partitions: Vec<(ObjectId, i64, Option<i64>)> = session.rows(&format!(
        "SELECT object_id, hobt_id, [rows] FROM sys.partitions WHERE {} AND index_id <= 1 \
         ORDER BY partition_number",
        is_among("object_id", ids)
    ))?;
    let mut tables = BTreeMap::<_, Partitions>::new();
    for (object, partition, rows) in partitions {
        let storage = tables.entry(object).or_default();
        storage.partitions.push(partition);
        storage.rows += rows.unwrap_or(0).max(0).cast_unsigned();
    }
    Ok(tables)
}

fn definitions(session: &Session, ids: &[ObjectId]) -> Result<BTreeMap<ObjectId, Definition>> {
    let columns = objects::columns(session, ids)?;
    let mut indexes = objects::indexes(session, ids)?;
    let definition = |(id, columns)| {
        let indexes = indexes.remove(&id).unwrap_or_default();
        (id, Definition { columns, indexes })
    };
    Ok(columns.into_iter().map(definition).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::TableConfig;
    use crate::db::sqlserver::values::types::MsType;
    use crate::plan::needs::Needs;

    fn table() -> Listed {
        let column = Column {
            id: 1,
            name: "id".into(),
            ms_type: MsType::new("int", 4, 10, 0, None),
            is_required: true,
            is_identity: false,
            is_generated: false,
        };
        let key = Index {
            is_primary: true,
            is_clustered: true,
            is_unique: true,
            columns: vec![1],
        };
        Listed {
            object: Object {
                id: 7,
                is_view: false,
                sort: Sort::Ordinary,
                modified: "noon".into(),
            },
            definition: Definition {
                columns: vec![column],
                indexes: vec![key],
            },
            storage: Partitions {
                partitions: vec![10],
                rows: 3,
            },
        }
    }

    fn after(change: fn(&mut Listed)) -> Listed {
        let mut changed = table();
        changed.object.modified = "night".into();
        change(&mut changed);
        changed
    }

    #[test]
    fn the_upkeep_of_an_index_changes_neither_a_read_nor_a_version() {
        let kept_up = after(|it| {
            it.definition.indexes.push(Index {
                is_primary: false,
                is_clustered: false,
                is_unique: false,
                columns: vec![1],
            });
            it.storage.rows += 1;
        });
        assert!(table().reads_like(&kept_up));
        assert_eq!(table().version(), kept_up.version());
    }

    #[test]
    fn another_object_partition_column_key_or_view_voids_a_read() {
        let changes: [fn(&mut Listed); 5] = [
            |it| it.object.id += 1,
            |it| it.storage.partitions[0] += 1,
            |it| it.definition.columns[0].id += 1,
            |it| it.definition.columns[0].ms_type = MsType::new("bigint", 8, 19, 0, None),
            |it| it.definition.indexes.clear(),
        ];
        assert_eq!(
            changes.map(|change| table().reads_like(&after(change))),
            [false; 5]
        );

        let mut view = table();
        view.object.is_view = true;
        assert!(!view.reads_like(&after(|it| it.object.is_view = true)));
    }

    #[test]
    fn only_its_own_name_selects_a_table_that_is_not_ordinary() {
        let name = TableName {
            schema: "dbo".into(),
            table: "past".into(),
        };
        let selects = |entry: &str, sort| {
            let settings = TableConfig::from_row(entry, &json!({})).unwrap();
            let entries = [TableEntry {
                settings,
                needs: Needs::default(),
                row_of: None,
            }];
            is_selected(
                &entries,
                &name,
                &Object {
                    sort,
                    ..table().object
                },
            )
        };
        assert!(selects("dbo.*", Sort::Ordinary));
        for sort in [Sort::History, Sort::External, Sort::MemoryOptimized] {
            assert_eq!(
                [selects("dbo.*", sort), selects("dbo.past", sort)],
                [false, true],
                "{sort:?}"
            );
        }
    }
}
