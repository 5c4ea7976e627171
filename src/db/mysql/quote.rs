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
    // The driver's escaping goes letter by letter, and most texts need none.
    let is_plain = |byte: u8| (byte >= b' ') & !matches!(byte, b'\\' | b'\'' | b'"');
    if text.bytes().fold(true, |all, byte| all & is_plain(byte)) {
        return ["'", text, "'"].concat();
    }
    Value::from(text).as_sql(false)
}

pub(super) fn bytes_literal(bytes: &[u8]) -> String {
    hex_after("x'", bytes) + "'"
}

/// In one allocation, since a value can be large.
pub(super) fn hex_after(prefix: &str, bytes: &[u8]) -> String {
    let length = prefix.len() + 2 * bytes.len();
    let mut text = Vec::with_capacity(length + 1);
    text.extend_from_slice(prefix.as_bytes());
    text.resize(length, 0);
    let encoded = hex::encode_to_slice(bytes, &mut text[prefix.len()..]).ok();
    encoded
        .and_then(|()| String::from_utf8(text).ok())
        .unwrap_or_default()
}

/// `name@host`, as `CURRENT_USER()` gives it. Only the name can hold that sign.
pub(super) fn account(role: &str) -> String {
    let (name, host) = role.rsplit_once('@').unwrap_or((role, "%"));
    format!("{}@{}", identifier(name), identifier(host))
}
