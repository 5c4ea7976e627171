//! Finds many rows that lie together by a range of the primary key. The server takes ten times as
//! long for a list of their keys.
//!
//! Invariant: the range holds every row that the list would find, and at most as many again.

use crate::db::mysql::session::Session;
use crate::db::mysql::values::types::{Family, MyType};
use crate::db::rowwise::write::Values;
use crate::db::write::TargetTable;
use crate::error::Result;

/// Fewer are listed sooner than a range is counted.
const LEAST_ROWS: usize = 200;

pub(super) fn find(
    session: &Session,
    table: &TargetTable<MyType>,
    rows: &[&Values],
) -> Result<Option<String>> {
    let Some(range) = around(table, rows) else {
        return Ok(None);
    };
    let too_many = 2 * rows.len() + 1;
    let first = format!("SELECT 1 FROM {} WHERE {range} LIMIT {too_many}", table.sql);
    let count: usize = session.ask_one(&format!("SELECT COUNT(*) FROM ({first}) t"))?;
    Ok((count < too_many).then_some(range))
}

/// `None` unless the primary key begins with a whole number that is in the rows' key.
fn around(table: &TargetTable<MyType>, rows: &[&Values]) -> Option<String> {
    let leading = table.relation.leading_key_column.as_ref();
    let leading = leading.filter(|_| rows.len() >= LEAST_ROWS)?;
    let place = table.columns.iter().position(|it| it.name == *leading)?;
    let column = &table.columns[place];
    if !column.identifies || !matches!(column.sql_type.family, Family::Integer { .. }) {
        return None;
    }
    let number = |row: &&Values| row.texts[place].as_ref()?.parse().ok();
    let numbers: Vec<i128> = rows.iter().map(number).collect::<Option<_>>()?;
    let (least, most) = (numbers.first()?, numbers.last()?);
    // Rows in another order would have each part pass over those that the earlier ones deleted.
    let range = || format!("{} BETWEEN {least} AND {most}", column.quoted());
    numbers.is_sorted().then(range)
}
