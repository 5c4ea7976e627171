//! The peer's tables, for a first two-way configuration.
//!
//! Invariant: only a table that both sides have, with a key, is written into the file.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::config::{TableName, TablePattern};
use crate::error::Result;
use crate::plan::catalog::Relation;
use crate::source::advice::Database;

pub(crate) struct PeerTables {
    columns: BTreeMap<TableName, BTreeSet<String>>,
    /// The database that stands for the source's, where a table's name includes that.
    default_schema: Option<String>,
}

impl PeerTables {
    pub(crate) fn read(
        database: &mut dyn Database,
        patterns: &[TablePattern],
        default_schema: Option<String>,
    ) -> Result<Self> {
        let entry = |pattern: &TablePattern| super::entry(&pattern.to_string(), &Value::Null);
        let entries = patterns.iter().map(entry).collect::<Result<Vec<_>>>()?;
        let mut snapshot = database.begin_dry_run()?;
        let catalog = snapshot.catalog("strandline", &entries)?;
        snapshot.validate()?;
        let columns = catalog.relations.iter().map(|relation| {
            let names = relation.attributes.iter().map(|it| it.name.clone());
            (relation.name(), names.collect())
        });
        Ok(Self {
            columns: columns.collect(),
            default_schema,
        })
    }

    fn columns(&self, sources: &Relation) -> Option<&BTreeSet<String>> {
        let TableName { schema, table } = sources.name();
        let schema = self.default_schema.clone().unwrap_or(schema);
        self.columns.get(&TableName { schema, table })
    }

    pub(super) fn has_column(&self, sources: &Relation, column: &str) -> bool {
        self.columns(sources).is_some_and(|it| it.contains(column))
    }

    /// Why a table of the source is left out.
    pub(super) fn objection(&self, sources: &Relation) -> Option<String> {
        if self.columns(sources).is_none() {
            return Some("the peer has no table of this name".to_owned());
        }
        let cause = "two-way sync needs a primary key or a unique index";
        sources.unique.is_empty().then(|| cause.to_owned())
    }
}
