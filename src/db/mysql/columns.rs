//! The columns and indexes of a database's tables, as `information_schema` has them.

use std::collections::BTreeMap;

use super::quote::literal;
use super::session::Session;
use super::values::types::MyType;
use crate::error::Result;

#[derive(Debug, Clone)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) my_type: MyType,
    pub(super) is_required: bool,
    pub(super) may_select: bool,
    pub(super) may_update: bool,
    /// `ON UPDATE CURRENT_TIMESTAMP`.
    pub(super) stamps_updates: bool,
    /// What a generated column is made of.
    pub(super) expression: Option<String>,
    pub(super) comment: String,
}

pub(super) struct Index {
    pub(super) is_primary: bool,
    pub(super) is_unique: bool,
    /// `None` for an expression.
    pub(super) columns: Vec<Option<String>>,
}

/// By table, in the order of the columns. `table` narrows it to one.
pub(super) fn columns(session: &Session, database: &str, table: Option<&str>) -> Result<BTreeMap<String, Vec<Column>>> {
    type Row = (String, String, String, Option<String>, String, String, String, Option<String>, String);
    let rows: Vec<Row> = session.rows(&format!(
        "SELECT TABLE_NAME, COLUMN_NAME, COLUMN_TYPE, COLLATION_NAME, IS_NULLABLE, PRIVILEGES, EXTRA, GENERATION_EXPRESSION,
                COLUMN_COMMENT
         FROM information_schema.COLUMNS WHERE {} ORDER BY ORDINAL_POSITION",
        scope(database, table)
    ))?;
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    for (table, name, declared, collation, nullable, privileges, extra, expression, comment) in rows {
        tables.entry(table).or_default().push(Column {
            name,
            my_type: MyType::parse(&declared, collation.as_deref()),
            is_required: nullable == "NO",
            may_select: privileges.contains("select"),
            may_update: privileges.contains("update"),
            stamps_updates: extra.to_lowercase().contains("on update"),
            expression: expression.filter(|expression| !expression.is_empty()),
            comment,
        });
    }
    Ok(tables)
}

/// By table.
pub(super) fn indexes(session: &Session, database: &str) -> Result<BTreeMap<String, Vec<Index>>> {
    let rows: Vec<(String, String, bool, Option<String>)> = session.rows(&format!(
        "SELECT TABLE_NAME, INDEX_NAME, NON_UNIQUE = 0, COLUMN_NAME
         FROM information_schema.STATISTICS WHERE {} ORDER BY SEQ_IN_INDEX",
        scope(database, None)
    ))?;
    let mut named = BTreeMap::new();
    for (table, name, is_unique, column) in rows {
        let new = Index { is_primary: name == "PRIMARY", is_unique, columns: Vec::new() };
        named.entry((table, name)).or_insert(new).columns.push(column);
    }
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    named.into_iter().for_each(|((table, _), index)| tables.entry(table).or_default().push(index));
    Ok(tables)
}

pub(super) fn scope(database: &str, table: Option<&str>) -> String {
    let table = table.map(|table| format!(" AND TABLE_NAME = {}", literal(table))).unwrap_or_default();
    format!("TABLE_SCHEMA = {}{table}", literal(database))
}
