//! Statements that find or update many rows at once. Pure.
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

pub(super) fn update(update: &JointUpdate<MyType>) -> Option<String> {
    let JointUpdate { table, changed, .. } = update;
    let key = Vec::from_iter(table.identifying().map(|it| (&*it.name, &it.sql_type)));
    if !key.iter().all(|(_, column)| is_comparable(column))
        || !changed.iter().all(|it| is_assignable(&it.sql_type))
    {
        return None;
    }
    // The names are unlike any column's, which they would make ambiguous.
    let places = 0..key.len() + changed.len();
    let names = Vec::from_iter(places.map(|place| format!("`strandline value {place}`")));
    // A first query without rows gives the names, and the key's collations.
    let firsts = key.iter().map(|it| identifier(it.0));
    let firsts = firsts.chain(changed.iter().map(|_| "NULL".to_owned()));
    let heading = list(firsts.zip(&names).map(|(it, name)| format!("{it} {name}")));
    let select = |row: &Vec<String>| format!(" UNION ALL SELECT {}", row.join(","));
    let rows = joined(update.rows.iter().map(select), "");

    let (key_names, value_names) = names.split_at(key.len());
    let mut assignments = update.own_assignments.clone();
    for column in &table.columns {
        let name = column.quoted();
        if let Some(place) = changed.iter().position(|it| it.field == column.field) {
            assignments.push(format!("{name} = {}", value_names[place]));
        } else if column.filling == Filling::Written && column.sql_type.has_date() {
            // An `ON UPDATE CURRENT_TIMESTAMP` column would otherwise move.
            assignments.push(format!("{name} = {name}"));
        }
    }
    Some(format!(
        "UPDATE (SELECT {heading} FROM {table} WHERE false{rows}) `strandline values`
         STRAIGHT_JOIN {table} ON {} SET {}",
        MyType::is_exactly(&key, key_names),
        list(assignments),
        table = table.sql
    ))
}
