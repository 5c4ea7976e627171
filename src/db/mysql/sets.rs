//! Statements that find or write many rows at once. Pure.
//!
//! Invariant: only types whose literals mean the same in a list of rows as they do alone take part.
//! In such a list the server converts no character set, and gives all of a column's values one type.

use crate::db::mysql::quote::{identifier, joined, list};
use crate::db::mysql::values::original::stored_bytes;
use crate::db::mysql::values::types::{Family, MyType};
use crate::db::rowwise::SqlType;
use crate::db::rowwise::write::JointUpdate;
use crate::db::write::Filling;

fn is_comparable(column: &MyType) -> bool {
    use Family::*;
    match column.family {
        Integer { .. } | Decimal | Date | DateTime | Timestamp | Binary => true,
        Text => column.character_set() == Some("utf8mb4") && !column.is_numbered(),
        Float | Double | Bit | Year | Time | Json | Geometry | Other => false,
    }
}

fn is_assignable(column: &MyType) -> bool {
    let is_special = matches!(column.family, Family::Bit | Family::Json | Family::Geometry);
    !is_special && !column.is_numbered() && column.lossy_character_set().is_none()
}

/// The server searches a list by halves, but tries each term of an `OR` on each row.
pub(super) fn is_listed(columns: &[(&str, &MyType)], keys: &[Vec<String>]) -> Option<String> {
    if !columns.iter().all(|(_, column)| is_comparable(column)) {
        return None;
    }
    let is_equal = MyType::equals_one_of(columns, keys);
    if columns.iter().all(|(_, it)| it.family != Family::Text) {
        return Some(is_equal);
    }
    let exact = |(value, (_, column)): (&String, &(&str, &MyType))| match column.family {
        Family::Text => stored_bytes(value),
        _ => value.clone(),
    };
    let row = |values: &Vec<String>| format!("({})", list(values.iter().zip(columns).map(exact)));
    let names = row(&Vec::from_iter(columns.iter().map(|it| identifier(it.0))));
    let keys = list(keys.iter().map(row));
    Some(format!("{is_equal} AND {names} IN ({keys})"))
}

pub(super) fn update(update: &JointUpdate<MyType>, is_mariadb: bool) -> Option<String> {
    let JointUpdate { table, changed, .. } = update;
    let key = Vec::from_iter(table.identifying().map(|it| (&*it.name, &it.sql_type)));
    if !changed.iter().all(|it| is_assignable(&it.sql_type)) {
        return None;
    }
    let spelling = if is_mariadb { as_values } else { as_selects };
    let rows = joined_with(&table.sql, "", &key, &update.rows, spelling)?;
    let mut assignments = update.own_assignments.clone();
    for column in &table.columns {
        let name = column.quoted();
        if let Some(place) = changed.iter().position(|it| it.field == column.field) {
            assignments.push(format!("{name} = {}", value_name(key.len() + place)));
        } else if column.filling == Filling::Written && column.sql_type.has_date() {
            // An `ON UPDATE CURRENT_TIMESTAMP` column would otherwise move.
            assignments.push(format!("{name} = {name}"));
        }
    }
    Some(format!("UPDATE {rows} SET {}", list(assignments)))
}

/// A `FROM` clause for the rows with these primary keys, of which there is at least one. The server
/// reads no other row, where for a list it would scan a small table.
pub(super) fn by_primary_key(
    table: &str,
    key: &[(&str, &MyType)],
    keys: &[Vec<String>],
) -> Option<String> {
    joined_with(table, "FORCE INDEX (PRIMARY)", key, keys, as_selects)
}

/// Joins rows of literals to the table. Each begins with the key that it is for.
fn joined_with(
    table: &str,
    hint: &str,
    key: &[(&str, &MyType)],
    rows: &[Vec<String>],
    spelling: fn(&[Vec<String>]) -> String,
) -> Option<String> {
    if !key.iter().all(|(_, column)| is_comparable(column)) {
        return None;
    }
    let names = Vec::from_iter((0..rows.first()?.len()).map(value_name));
    // A first query without rows gives the names, and the key's collations.
    let firsts = key.iter().map(|it| identifier(it.0));
    let firsts = firsts.chain(std::iter::repeat("NULL".to_owned()));
    let heading = list(firsts.zip(&names).map(|(it, name)| format!("{it} {name}")));
    let rows = spelling(rows);
    Some(format!(
        "(SELECT {heading} FROM {table} WHERE false{rows}) `strandline values`
         STRAIGHT_JOIN {table} {hint} ON {}",
        MyType::is_exactly(key, &names[..key.len()]),
    ))
}

fn as_selects(rows: &[Vec<String>]) -> String {
    let select = |row: &Vec<String>| [" UNION ALL SELECT ", &row.join(",")].concat();
    joined(rows.iter().map(select), "")
}

/// MariaDB parses this a quarter faster.
fn as_values(rows: &[Vec<String>]) -> String {
    let rows = joined(rows.iter().map(|row| row.join(",")), "),(");
    format!(" UNION ALL VALUES ({rows})")
}

/// It is unlike any column's name, which it would make ambiguous.
fn value_name(place: usize) -> String {
    format!("`strandline value {place}`")
}
