//! The DDL that lets the key of a table that `apply` has created follow the source's. Pure.
//!
//! Invariant: only a load follows it, which brings back the rows that the new key cannot tell
//! apart.

use std::collections::BTreeSet;

use postgres_protocol::escape::escape_identifier as identifier;

use super::table::{PgColumn, PgTable};
use crate::config::TableName;
use crate::db::postgres::names::Quoted;
use crate::db::postgres::sql::list;
use crate::db::write::OUR_TABLE;
use crate::error::{Kind, Result};
use crate::event::json::micros;
use crate::source::Stamp;

/// The statement that keeps a history from having two current versions of a row.
pub(super) fn one_current_version(table: &TableName, key: &str) -> String {
    let table = table.sql();
    format!("CREATE UNIQUE INDEX ON {table} ({key}) WHERE is_current;")
}

/// The script that gives the table its mapping's key. `None` if it has that key, or is not ours.
pub(super) fn change(table: &PgTable, at: Stamp) -> Result<Option<String>> {
    let (name, relation) = (&table.name, &table.relation);
    let primary = relation.unique.iter().find(|it| it.primary_key.is_some());
    let partial = relation.unique.iter().find(|it| it.predicate.is_some());
    let index = if table.history { partial } else { primary };
    let present: BTreeSet<_> = index.iter().flat_map(|index| &index.columns).collect();
    let wanted: BTreeSet<_> = table.key().map(|column| &column.name).collect();
    if relation.comment.as_deref() != Some(OUR_TABLE) || present == wanted {
        return Ok(None);
    }
    if !relation.actions.is_empty() {
        return Err(Kind::Fatal.error(format!(
            "{name}: its key has changed, and foreign keys that act on other tables refer to it; \
             change its primary key as in the source, and run `strandline apply` again"
        )));
    }

    let sql = name.sql();
    let mut script = String::new();
    if let Some(primary) = primary.and_then(|it| it.primary_key.as_ref()) {
        script += &format!("ALTER TABLE {sql} DROP CONSTRAINT {};", identifier(primary));
    }
    if table.history
        && let Some(index) = index
    {
        script += &format!("DROP INDEX {};", index.quoted_name);
    }
    for column in present.into_iter().map(|column| identifier(column)) {
        script += &format!("ALTER TABLE {sql} ALTER {column} DROP NOT NULL;");
    }
    if wanted.is_empty() {
        return Ok(Some(script));
    }

    let in_order = table.mapping.key.fields.iter().filter_map(|part| {
        let fields = &table.mapping.row.fields;
        table.key().find(|it| fields[it.field].name == part.name)
    });
    let key = list(in_order.map(PgColumn::quoted));
    let is_latest = table.is_latest();
    let repeated =
        format!("SELECT {key} FROM {sql} WHERE {is_latest} GROUP BY {key} HAVING count(*) > 1");
    let is_ambiguous = format!("num_nulls({key}) > 0 OR ({key}) IN ({repeated})");
    script += &if table.history {
        // Old versions may lack a part of a key that has grown, so they get no primary key.
        format!(
            "UPDATE {sql} SET valid_to = '{}Z', is_current = false
             WHERE is_current AND ({is_ambiguous});
             CREATE INDEX ON {sql} ({key}, valid_from); {}",
            micros(at),
            one_current_version(name, &key)
        )
    } else {
        format!("DELETE FROM {sql} WHERE {is_ambiguous}; ALTER TABLE {sql} ADD PRIMARY KEY ({key})")
    };
    Ok(Some(script))
}
