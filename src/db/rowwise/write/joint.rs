//! Statements that each take many steps, where [`super::statements`] has one for each row. Pure.
//!
//! Invariant: they leave the same rows as the steps do one by one. The server chooses the order
//! within a statement, so it may refuse what it would take row by row.

use std::collections::BTreeMap;

use super::statements::{self, Writing};
use super::{RowServer, RowStep, STATEMENT_BYTES, Values, WrittenType};
use crate::db::write::{Filling, TargetColumn, TargetTable};
use crate::source::Stamp;
use crate::target::WriteResult;

const ROWS_AN_UPDATE: usize = 1000;

/// Rows that keep their keys, and each get their own values.
pub(crate) struct JointUpdate<'a, T: WrittenType> {
    pub(crate) table: &'a TargetTable<T>,
    /// The columns in which any of the rows changes. There is at least one.
    pub(crate) changed: &'a [&'a TargetColumn<T>],
    /// Each row's key and then its values for those columns, as SQL.
    pub(crate) rows: Vec<Vec<String>>,
    /// What else is set in every row.
    pub(crate) own_assignments: Vec<String>,
}

/// The statements for all of the steps. `None` if none of them would share one. `is_gone` says of
/// a row that the steps leave no copy of it.
pub(super) fn of_steps<S: RowServer>(
    server: &S,
    table: &TargetTable<S::Type>,
    steps: &[RowStep],
    at: Stamp,
    is_gone: impl Fn(&Values) -> bool,
) -> WriteResult<Option<Vec<String>>> {
    let may_join = |step: &RowStep| match step {
        RowStep::Update { old, new } => old.identity == new.identity && !table.history,
        RowStep::End(old) => table.is_keyless && is_gone(old),
        RowStep::Insert(_) | RowStep::Delete(_) => false,
    };
    let writing = Writing::new(table, at);
    let join = |part: &[RowStep]| match part {
        [first, _, ..] if may_join(first) && table.is_keyless => ends(table, &writing, part),
        [first, _, ..] if may_join(first) => {
            let rows = Vec::from_iter(part.iter().filter_map(|it| it.old().zip(it.written())));
            let mut columns = changed_columns(table, &rows);
            columns.retain(|column| column.filling == Filling::Written);
            Ok(update(server, &writing, &columns, &rows)?.map(|statement| vec![statement]))
        }
        _ => Ok(None),
    };
    let runs = steps.chunk_by(|first, second| may_join(first) == may_join(second));
    let mut parts = Vec::new();
    for run in runs {
        let is_cut = may_join(&run[0]);
        for part in run.chunks(if is_cut {
            rows_a_statement(table, run.iter().filter_map(|it| it.written().or(it.old())))
        } else {
            run.len()
        }) {
            parts.push((part, join(part)?));
        }
    }
    if parts.iter().all(|(_, joint)| joint.is_none()) {
        return Ok(None);
    }
    let mut all = Vec::new();
    for (part, joint) in parts {
        all.extend(joint.map_or_else(|| statements::of_steps(table, part, at), Ok)?);
    }
    Ok(Some(all))
}

/// A table without a key is scanned for each statement, so there only the size is a limit.
pub(super) fn rows_a_statement<'a, T: WrittenType>(
    table: &TargetTable<T>,
    rows: impl Iterator<Item = &'a Values>,
) -> usize {
    let bytes = |row: &Values| {
        let lengths = row
            .texts
            .iter()
            .map(|it| it.as_ref().map_or(0, String::len));
        // A value that finds its row is written twice, and escaping may double it.
        let times = if table.is_keyless { 4 } else { 1 };
        lengths.map(|length| times * (length + 8)).sum::<usize>()
    };
    let fitting = STATEMENT_BYTES / rows.map(bytes).fold(1, usize::max);
    let most = if table.is_keyless {
        usize::MAX
    } else {
        ROWS_AN_UPDATE
    };
    fitting.clamp(1, most)
}

/// The columns in which any row differs from its new self.
pub(super) fn changed_columns<'a, T: WrittenType>(
    table: &'a TargetTable<T>,
    rows: &[(&Values, &Values)],
) -> Vec<&'a TargetColumn<T>> {
    let differs = |place: usize| {
        rows.iter()
            .any(|(old, new)| old.hashes[place] != new.hashes[place])
    };
    let places = (0..table.columns.len()).filter(|&place| differs(place));
    places.map(|place| &table.columns[place]).collect()
}

/// Gives these columns of each old row the new row's values.
pub(super) fn update<S: RowServer>(
    server: &S,
    writing: &Writing<S::Type>,
    columns: &[&TargetColumn<S::Type>],
    rows: &[(&Values, &Values)],
) -> WriteResult<Option<String>> {
    if columns.is_empty() {
        return Ok(None);
    }
    let table = writing.table;
    let is_set = |column: &TargetColumn<_>| columns.iter().any(|it| it.field == column.field);
    let in_sql = |(old, new): &(&Values, &Values)| {
        let mut row = old.sql(table, |column| column.identifies)?;
        row.extend(new.sql(table, is_set)?);
        Ok(row)
    };
    Ok(server.joint_update(&JointUpdate {
        table,
        changed: columns,
        rows: rows.iter().map(in_sql).collect::<WriteResult<_>>()?,
        own_assignments: writing.own_assignments(),
    }))
}

/// Ends all copies of rows without a key. No list finds a NULL, so rows go by where they have any.
fn ends<T: WrittenType>(
    table: &TargetTable<T>,
    writing: &Writing<T>,
    steps: &[RowStep],
) -> WriteResult<Option<Vec<String>>> {
    let mut by_nulls = BTreeMap::<Vec<bool>, Vec<Vec<String>>>::new();
    for row in steps.iter().filter_map(RowStep::old) {
        let mut values = row.sql(table, |column| column.identifies)?;
        let nulls = values.iter().map(|value| value == "NULL").collect();
        values.retain(|value| value != "NULL");
        by_nulls.entry(nulls).or_default().push(values);
    }
    let mut all = Vec::new();
    for (nulls, rows) in by_nulls {
        let (mut conditions, mut filled) = (Vec::new(), Vec::new());
        for (column, is_null) in statements::identifying(table).into_iter().zip(nulls) {
            if is_null {
                conditions.push(format!("{} IS NULL", T::quote(column.0)));
            } else {
                filled.push(column);
            }
        }
        if !filled.is_empty() {
            let Some(is_listed) = T::is_listed(&filled, &rows) else {
                return Ok(None);
            };
            conditions.push(is_listed);
        }
        all.extend(writing.end_all(&conditions.join(" AND ")));
    }
    Ok(Some(all))
}
