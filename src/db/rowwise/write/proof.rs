//! Reads rows back after a write, and refuses it unless the table has just what it should.

use super::stored::each_found;
use super::{RowServer, Values, WrittenType, hash_stored};
use crate::db::rowwise::list;
use crate::db::write::{Culprit, TargetColumn, TargetTable, judge};
use crate::prehashed::PrehashedMap;
use crate::target::{Refusal, WriteResult};

/// What a table must have after a write.
pub(super) struct Proof<'a> {
    pub(super) written: Vec<&'a Values>,
    /// The rows that have been changed or ended, as they were.
    pub(super) old: Vec<&'a Values>,
    /// How many live rows each of their keys has.
    pub(super) copies: PrehashedMap<u128, i64>,
}

impl<'a> Proof<'a> {
    /// For rows that keep their keys.
    pub(super) fn of_updated(rows: &'a [Values]) -> Self {
        Self {
            written: rows.iter().collect(),
            old: Vec::new(),
            copies: rows.iter().map(|row| (row.identity, 1)).collect(),
        }
    }

    pub(super) fn check<S: RowServer>(
        self,
        server: &S,
        table: &TargetTable<S::Type>,
    ) -> WriteResult {
        let mut unmet = self.copies;
        if unmet.is_empty() {
            return Ok(());
        }
        let mut unread = PrehashedMap::from_iter(self.written.iter().map(|it| (it.identity, *it)));
        let mut judged = Ok(());
        let named = [self.old, self.written].concat();
        each_found(server, table, named, &mut |row, is_live| {
            let stored = hash_stored(table, row);
            if let Some(copies) = unmet.get_mut(&stored.identity) {
                *copies -= i64::from(is_live);
            }
            if let Some(new) = unread.remove(&stored.identity)
                && judged.is_ok()
            {
                let mut differing = new.differing(&stored.fields, table);
                judged = differing.try_for_each(|it| judge(table, it, Culprit::Unknown).map(drop));
            }
            Ok(())
        })?;
        judged?;
        if unmet.values().any(|copies| *copies != 0) {
            return Err(not_just_once(table).into());
        }
        Ok(())
    }
}

fn not_just_once<T: WrittenType>(table: &TargetTable<T>) -> Refusal {
    let typed = |it: &TargetColumn<T>| format!("{} {}", it.quoted(), it.sql_type.declared());
    Refusal::because(format!(
        "{} does not hold the row just once after the write, \
         as when one of ({}) rounds or pads a value",
        table.name,
        list(table.identifying().map(typed))
    ))
}
