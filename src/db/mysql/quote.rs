//! Names and text in SQL. Every session sets its `sql_mode`, so a backslash escapes.

use mysql_async::Value;

use crate::config::TableName;
pub(super) use crate::db::rowwise::{joined, list, subquery};

pub(super) fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(super) fn qualified(name: &TableName) -> String {
    format!("{}.{}", identifier(&name.schema), identifier(&name.table))
}

pub(super) fn literal(text: &str) -> String {
    Value::from(text).as_sql(false)
}

pub(super) fn bytes_literal(bytes: &[u8]) -> String {
    format!("x'{}'", hex::encode(bytes))
}

/// `name@host`, as `CURRENT_USER()` gives it. Only the name can hold that sign.
pub(super) fn account(role: &str) -> String {
    let (name, host) = role.rsplit_once('@').unwrap_or((role, "%"));
    format!("{}@{}", identifier(name), identifier(host))
}
