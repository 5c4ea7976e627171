//! The statements that take rows from what they are to what they should be. Pure.
//!
//! Invariant: a row is found by the very bytes of its key. No statement inserts and updates at
//! once, since MySQL's would overwrite whichever row holds a unique value.

use std::mem::discriminant;

use super::{Referrer, Values, WrittenType};
use crate::db::rowwise::{joined, list};
use crate::db::write::{Filling, Marking, TargetColumn, TargetTable, VERSION_COLUMNS};
use crate::event::json::micros;
use crate::source::Stamp;
use crate::target::WriteResult;

/// Well below any server's limit.
pub(super) const STATEMENT_BYTES: usize = 512 << 10;
const KEYS_A_STATEMENT: usize = 1000;
/// MariaDB gives up the index at twice as many.
const VALUES_A_LIST: usize = 8000;

#[derive(Clone)]
pub(crate) enum RowStep {
    Insert(Values),
    Update {
        old: Values,
        new: Values,
    },
    /// Deletes the row, marks it, or closes its version.
    End(Values),
    /// Deletes the row, which a later step inserts again.
    Delete(Values),
}

impl RowStep {
    pub(super) fn old(&self) -> Option<&Values> {
        match self {
            Self::Insert(_) => None,
            Self::Update { old, .. } | Self::End(old) | Self::Delete(old) => Some(old),
        }
    }

    pub(crate) fn written(&self) -> Option<&Values> {
        match self {
            Self::Insert(new) | Self::Update { new, .. } => Some(new),
            Self::End(_) | Self::Delete(_) => None,
        }
    }
}

/// A condition: the row is neither an earlier version nor marked as deleted.
pub(super) fn is_live<T: WrittenType>(table: &TargetTable<T>) -> String {
    match &table.mark {
        Some((mark, Marking::AsTrue)) => format!("COALESCE({mark}, 0) = 0"),
        Some((mark, Marking::WithTheTime)) => format!("{mark} IS NULL"),
        None => table.is_latest().to_owned(),
    }
}

pub(super) fn identifying<T: WrittenType>(table: &TargetTable<T>) -> Vec<(&str, &T)> {
    let columns = table.identifying();
    columns.map(|it| (it.name.as_str(), &it.sql_type)).collect()
}

/// Conditions that together find these rows.
pub(crate) fn finding<'a, T: WrittenType>(
    table: &TargetTable<T>,
    rows: impl Iterator<Item = &'a Values>,
) -> WriteResult<Vec<String>> {
    let keys = rows.map(|row| row.sql(table, |column| column.identifies));
    let keys = keys.collect::<WriteResult<Vec<_>>>()?;
    let columns = identifying(table);
    // No list finds a NULL, which a row that is not ours may have in its key.
    let is_listable = |key: &Vec<String>| !table.is_keyless && key.iter().all(|it| it != "NULL");
    let (keys, others): (Vec<_>, Vec<_>) = keys.into_iter().partition(is_listable);
    let bytes = keys.iter().map(|key| key.iter().map(String::len).sum());
    let lists = keys.chunks(keys_a_list(columns.len(), bytes));
    let listed = Option::from_iter(lists.map(|keys| T::is_listed(&columns, keys)));
    let mut conditions: Vec<_> = listed.unwrap_or_else(|| {
        let parts = keys.chunks(KEYS_A_STATEMENT);
        parts.map(|keys| T::is_one_of(&columns, keys)).collect()
    });
    conditions.extend(others.iter().map(|it| T::is_exactly(&columns, it)));
    Ok(conditions)
}

/// Lists are long where keys are short. A server scans a table that deletes have nearly emptied for
/// each list, and the deleted rows are still there.
pub(crate) fn keys_a_list(columns: usize, key_bytes: impl Iterator<Item = usize>) -> usize {
    let fitting = STATEMENT_BYTES / key_bytes.fold(1, usize::max);
    (VALUES_A_LIST / columns.max(1))
        .min(fitting)
        .max(KEYS_A_STATEMENT)
}

/// A condition: the columns `to` of some table equal the columns `from` of this row.
pub(crate) fn sharing<T: WrittenType>(
    table: &TargetTable<T>,
    row: &Values,
    [from, to]: [Vec<&TargetColumn<T>>; 2],
) -> WriteResult<String> {
    let mut conditions = Vec::new();
    for (from, to) in from.into_iter().zip(to) {
        let value = row.sql(table, |column| column.field == from.field)?;
        conditions.push(format!("{} = {}", to.quoted(), value.concat()));
    }
    Ok(conditions.join(" AND "))
}

/// A condition: the detail `d` refers by the columns `from` to the columns `to` of the header `h`.
pub(crate) fn refers<T: WrittenType>(from: &[String], to: &[String]) -> String {
    let is_equal = |at: usize| format!("d.{} = h.{}", T::quote(&from[at]), T::quote(&to[at]));
    joined((0..from.len()).map(is_equal), " AND ")
}

/// `FROM` clauses for the headers `h` from which these steps take a value that a detail refers to.
pub(crate) fn referred_rows<'a, T: WrittenType>(
    table: &TargetTable<T>,
    key: &Referrer,
    steps: impl Iterator<Item = &'a RowStep>,
) -> WriteResult<Vec<String>> {
    let to: Vec<_> = key.to.iter().filter_map(|it| table.column(it)).collect();
    let is_referred = |column: &TargetColumn<T>| to.iter().any(|it| it.field == column.field);
    let is_generated = to.iter().any(|column| column.is_generated());
    let taking = steps.filter(|step| match step {
        RowStep::Update { old, new } => {
            is_generated || old.differing(&new.hashes, table).any(is_referred)
        }
        RowStep::End(_) => table.mark.is_none() && !table.history,
        RowStep::Delete(_) => true,
        RowStep::Insert(_) => false,
    });
    let refers = refers::<T>(&key.from, &key.to);
    let details = format!("SELECT 1 FROM {} d WHERE {refers}", key.detail);
    let clause = |rows| format!("{} h WHERE {rows} AND EXISTS ({details})", table.sql);
    let conditions = finding(table, taking.filter_map(RowStep::old))?;
    Ok(conditions.iter().map(clause).collect())
}

/// The statements, in the order of the steps.
pub(super) fn of_steps<T: WrittenType>(
    table: &TargetTable<T>,
    steps: &[RowStep],
    at: Stamp,
) -> WriteResult<Vec<String>> {
    let writing = Writing::new(table, at);
    let mut statements = Vec::new();
    for run in steps.chunk_by(|first, second| discriminant(first) == discriminant(second)) {
        let found = || finding(table, run.iter().filter_map(RowStep::old));
        match &run[0] {
            RowStep::Insert(_) => statements.extend(writing.insert(run)?),
            RowStep::End(_) => {
                statements.extend(found()?.iter().flat_map(|rows| writing.end_one(rows)))
            }
            RowStep::Delete(_) => {
                let delete = |rows| format!("DELETE FROM {} WHERE {rows}", table.sql);
                statements.extend(found()?.into_iter().map(delete));
            }
            RowStep::Update { .. } if table.history => {
                statements.extend(found()?.iter().flat_map(|rows| writing.end_one(rows)));
                statements.extend(writing.insert(run)?);
            }
            RowStep::Update { .. } => {
                for (old, new) in run.iter().filter_map(|step| step.old().zip(step.written())) {
                    statements.extend(writing.update(old, &writing.detours(old, new))?);
                    statements.extend(writing.update(old, &writing.assignments(old, new)?)?);
                }
            }
        }
    }
    Ok(statements)
}

pub(super) struct Writing<'a, T: WrittenType> {
    pub(super) table: &'a TargetTable<T>,
    /// The instant at which versions begin and end, as SQL.
    at: String,
}

impl<'a, T: WrittenType> Writing<'a, T> {
    pub(super) fn new(table: &'a TargetTable<T>, at: Stamp) -> Self {
        let at = T::instant(&micros(at).strftime("%F %T%.6f").to_string());
        Self { table, at }
    }

    /// The mark and the columns of a version, with their values in a live row.
    fn own_columns(&self) -> Vec<(&str, &str)> {
        let mut columns = Vec::new();
        match &self.table.mark {
            Some((mark, Marking::AsTrue)) => columns.push((mark.as_str(), "0")),
            Some((mark, Marking::WithTheTime)) => columns.push((mark.as_str(), "NULL")),
            None => {}
        }
        if self.table.history {
            columns.extend(VERSION_COLUMNS.into_iter().zip([&self.at, "NULL", "1"]));
        }
        columns
    }

    fn insert(&self, steps: &[RowStep]) -> WriteResult<Vec<String>> {
        let table = self.table;
        let mut names = list(table.written().map(TargetColumn::quoted));
        let mut own_values = String::new();
        for (name, value) in self.own_columns() {
            names.extend([", ", name]);
            own_values.extend([", ", value]);
        }
        let insert = format!("INSERT INTO {} ({names}) VALUES", table.sql);
        let mut statements = Vec::<String>::new();
        for (place, row) in steps.iter().filter_map(RowStep::written).enumerate() {
            let values = list(row.sql(table, |column| !column.is_generated())?);
            let values = ["(", &values, &own_values, ")"].concat();
            let has_room = |last: &str| last.len() + values.len() < STATEMENT_BYTES;
            let continues = place % T::ROWS_AN_INSERT > 0;
            match statements.last_mut() {
                Some(last) if continues && has_room(last) => last.extend([",", &values]),
                _ => statements.push(format!("{insert} {values}")),
            }
        }
        Ok(statements)
    }

    /// `None` if there is nothing to set.
    fn update(&self, old: &Values, assignments: &[String]) -> WriteResult<Option<String>> {
        if assignments.is_empty() {
            return Ok(None);
        }
        let key = old.sql(self.table, |column| column.identifies)?;
        let row = T::is_exactly(&identifying(self.table), &key);
        let (table, assignments) = (&self.table.sql, assignments.join(", "));
        Ok(Some(format!(
            "UPDATE {table} SET {assignments} WHERE {row}"
        )))
    }

    fn assignments(&self, old: &Values, new: &Values) -> WriteResult<Vec<String>> {
        let table = self.table;
        let changed: Vec<_> = old
            .differing(&new.hashes, table)
            .map(|it| it.field)
            .collect();
        let is_set = |column: &TargetColumn<T>| {
            column.filling == Filling::Written
                && (T::SETS_EVERY_COLUMN || changed.binary_search(&column.field).is_ok())
        };
        let mut assignments = Vec::new();
        let columns = table.columns.iter().filter(|column| is_set(column));
        for (column, value) in columns.zip(new.sql(table, is_set)?) {
            assignments.push(format!("{} = {value}", column.quoted()));
        }
        assignments.extend(self.own_assignments());
        Ok(assignments)
    }

    pub(super) fn own_assignments(&self) -> Vec<String> {
        let assignment = |(name, value)| format!("{name} = {value}");
        self.own_columns().into_iter().map(assignment).collect()
    }

    /// The assignments to make first. There are none if the server sees the change of some column.
    fn detours(&self, old: &Values, new: &Values) -> Vec<String> {
        let columns = &self.table.columns;
        let assignment = |place: usize| {
            let name = columns[place].quoted();
            let (old, new) = old.texts[place].as_ref().zip(new.texts[place].as_ref())?;
            let value = columns[place].sql_type.detour(&name, old, new)?;
            Some(format!("{name} = {value}"))
        };
        let changed = (0..columns.len()).filter(|&place| old.hashes[place] != new.hashes[place]);
        Option::from_iter(changed.map(assignment)).unwrap_or_default()
    }

    /// Ends one copy of each row that meets the condition.
    fn end_one(&self, rows: &str) -> Vec<String> {
        self.end(rows, self.table.is_keyless)
    }

    pub(super) fn end_all(&self, rows: &str) -> Vec<String> {
        self.end(rows, false)
    }

    fn end(&self, rows: &str, stops_after_one: bool) -> Vec<String> {
        let Self { table, at } = self;
        let name = &table.sql;
        let on_live_rows = |verb: &str, rest: String| {
            let rest = format!("{rest} WHERE {rows} AND {}", is_live(table));
            if stops_after_one {
                T::on_one_row(verb, &rest)
            } else {
                format!("{verb} {rest}")
            }
        };
        let update = |assignments| on_live_rows("UPDATE", format!("{name} SET {assignments}"));
        let delete = on_live_rows("DELETE", format!("FROM {name}"));
        let close = || update(format!("valid_to = {at}, is_current = 0"));
        match &table.mark {
            Some((mark, Marking::AsTrue)) => vec![update(format!("{mark} = 1"))],
            Some((mark, Marking::WithTheTime)) => vec![update(format!("{mark} = {at}"))],
            None if table.history && table.is_keyless => vec![close()],
            // A version that would end as it began never was.
            None if table.history => vec![format!("{delete} AND valid_from = {at}"), close()],
            None => vec![delete],
        }
    }
}
