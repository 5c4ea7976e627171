//! Foreign keys. With only `SELECT`, MariaDB tells their actions only in `SHOW CREATE TABLE`.

use std::collections::BTreeMap;

use super::quote::{identifier, literal, qualified};
use super::session::Session;
use crate::config::TableName;
use crate::error::Result;

#[derive(Debug, Clone)]
pub(super) struct ForeignKey {
    pub(super) name: String,
    pub(super) detail: TableName,
    pub(super) from: Vec<String>,
    pub(super) header: TableName,
    pub(super) to: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Actions {
    pub(super) on_update: bool,
    pub(super) on_delete: bool,
    pub(super) clears_on_delete: bool,
}

/// The foreign keys of one database's tables, or of all that we can see.
pub(super) fn read(session: &Session, database: Option<&str>) -> Result<Vec<ForeignKey>> {
    let scope = database.map_or_else(
        || "NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')".to_owned(),
        |database| format!("= {}", literal(database)),
    );
    let rows: Vec<(String, String, String, _, _, _, _)> = session.rows(&format!(
        "SELECT TABLE_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, COLUMN_NAME,
                    REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME
             FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA {scope} \
             AND REFERENCED_COLUMN_NAME IS NOT NULL
             ORDER BY ORDINAL_POSITION"
    ))?;
    let mut keys = BTreeMap::new();
    for (schema, table, name, from, header_schema, header_table, to) in rows {
        let detail = TableName { schema, table };
        let header = TableName {
            schema: header_schema,
            table: header_table,
        };
        let key = keys.entry((detail.clone(), name.clone()));
        let key = key.or_insert(ForeignKey {
            name,
            detail,
            from: Vec::new(),
            header,
            to: Vec::new(),
        });
        key.from.push(from);
        key.to.push(to);
    }
    Ok(keys.into_values().collect())
}

/// Where names have no letter case, a key may spell its header otherwise than `tables` do.
pub(super) fn respell<'a>(keys: &mut [ForeignKey], tables: impl Iterator<Item = &'a TableName>) {
    let folded = |name: &TableName| (name.schema.to_lowercase(), name.table.to_lowercase());
    let spellings: BTreeMap<_, _> = tables.map(|name| (folded(name), name)).collect();
    for name in keys
        .iter_mut()
        .flat_map(|key| [&mut key.detail, &mut key.header])
    {
        if let Some(&listed) = spellings.get(&folded(name)) {
            name.clone_from(listed);
        }
    }
}

/// The table's definition. It is empty for a user who may see only some columns.
pub(super) fn definition(session: &Session, table: &TableName) -> Result<String> {
    match session.row::<(String, Vec<u8>)>(&format!("SHOW CREATE TABLE {}", qualified(table))) {
        Err(failure) if failure.is_denied_or_missing() => Ok(String::new()),
        shown => Ok(String::from_utf8_lossy(&shown?.1).into_owned()),
    }
}

impl ForeignKey {
    /// Where the definition does not tell, it is taken to cascade.
    pub(super) fn actions(&self, definition: &str) -> Actions {
        let start = format!("  CONSTRAINT {} FOREIGN KEY ", identifier(&self.name));
        let line = definition.lines().find(|line| line.starts_with(&start));
        let clauses = line
            .and_then(|line| line.rsplit(')').next())
            .unwrap_or("ON DELETE CASCADE ON UPDATE CASCADE");
        let has = |event: &str, action: &str| clauses.contains(&format!("ON {event} {action}"));
        Actions {
            on_update: has("UPDATE", "CASCADE") || has("UPDATE", "SET"),
            on_delete: has("DELETE", "CASCADE") || has("DELETE", "SET"),
            clears_on_delete: has("DELETE", "SET"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_that_is_named_in_lower_case_is_found() {
        let name = |schema: &str, table: &str| TableName {
            schema: schema.into(),
            table: table.into(),
        };
        let listed = [name("Shop", "Orders"), name("Shop", "Lines")];
        let key = |header| ForeignKey {
            name: "k".into(),
            detail: listed[1].clone(),
            from: vec![],
            header,
            to: vec![],
        };
        let mut keys = [key(name("shop", "orders")), key(name("shop", "other"))];
        respell(&mut keys, listed.iter());
        assert_eq!(
            keys.map(|key| key.header),
            [listed[0].clone(), name("shop", "other")]
        );
    }
}
