//! The statements that take rows from what they are to what they should be. Pure.
//!
//! Invariant: a row is found by the very bytes of its key. `REPLACE` and `ON DUPLICATE KEY` are never used, since they
//! would overwrite whichever row holds a unique value.

use super::table::{Column, Mark, Table};
use super::values::Values;
use crate::db::mysql::quote::{identifier, list};
use crate::db::mysql::values::spelling::{is_exactly, is_one_of};
use crate::event::json::micros;
use crate::source::Stamp;
use crate::target::{Refusal, VERSION_COLUMNS};

/// Well below any server's `max_allowed_packet`.
pub(super) const STATEMENT_BYTES: usize = 512 << 10;
const KEYS_A_STATEMENT: usize = 1000;

#[derive(Clone)]
pub(super) enum Step {
    Insert(Values),
    Update {
        old: Values,
        new: Values,
    },
    /// Removes the row, marks it, or closes its version.
    End(Values),
    /// Removes it, only to put it back.
    Lift(Values),
}

impl Step {
    pub(super) fn old(&self) -> Option<&Values> {
        match self {
            Self::Insert(_) => None,
            Self::Update { old, .. } | Self::End(old) | Self::Lift(old) => Some(old),
        }
    }

    pub(super) fn written(&self) -> Option<&Values> {
        match self {
            Self::Insert(new) | Self::Update { new, .. } => Some(new),
            Self::End(_) | Self::Lift(_) => None,
        }
    }
}

/// Conditions that together find these rows.
pub(super) fn finding<'a>(table: &Table, rows: impl Iterator<Item = &'a Values>) -> Result<Vec<String>, Refusal> {
    let keys = rows.map(|row| row.key(table)).collect::<Result<Vec<_>, _>>()?;
    let columns = table.identifying();
    if table.is_keyless {
        return Ok(keys.iter().map(|key| is_exactly(&columns, key)).collect());
    }
    Ok(keys.chunks(KEYS_A_STATEMENT).map(|keys| is_one_of(&columns, keys)).collect())
}

/// In the order of the steps.
pub(super) fn of_steps(table: &Table, steps: &[Step], at: Stamp) -> Result<Vec<String>, Refusal> {
    let writing = Writing { table, at: format!("'{}'", micros(at).strftime("%F %T%.6f")) };
    let mut statements = Vec::new();
    for run in steps.chunk_by(|first, second| std::mem::discriminant(first) == std::mem::discriminant(second)) {
        let found = || finding(table, run.iter().filter_map(Step::old));
        match &run[0] {
            Step::Insert(_) => statements.extend(writing.insert(run)?),
            Step::End(_) => statements.extend(found()?.iter().flat_map(|rows| writing.end(rows))),
            Step::Lift(_) => {
                statements.extend(found()?.iter().map(|rows| format!("DELETE FROM {} WHERE {rows}", table.sql)))
            }
            Step::Update { .. } if table.history => {
                statements.extend(found()?.iter().flat_map(|rows| writing.end(rows)));
                statements.extend(writing.insert(run)?);
            }
            Step::Update { .. } => {
                for (old, new) in run.iter().filter_map(|step| step.old().zip(step.written())) {
                    statements.push(writing.update(old, new)?);
                }
            }
        }
    }
    Ok(statements)
}

fn is_written(column: &Column) -> bool {
    !column.is_generated
}

struct Writing<'a> {
    table: &'a Table,
    at: String,
}

impl Writing<'_> {
    fn names(&self) -> Vec<String> {
        let table = self.table;
        let mut names: Vec<_> =
            table.columns.iter().filter(|it| is_written(it)).map(|it| identifier(&it.name)).collect();
        names.extend(table.mark.as_ref().map(|mark| mark.sql.clone()));
        names.extend(VERSION_COLUMNS.into_iter().filter(|_| table.history).map(str::to_owned));
        names
    }

    /// For those columns.
    fn values(&self, row: &Values) -> Result<Vec<String>, Refusal> {
        let table = self.table;
        let mut values = row.sql(table, is_written)?;
        values.extend(table.mark.as_ref().map(|mark| if mark.is_boolean { "false" } else { "NULL" }.to_owned()));
        values.extend([&self.at, "NULL", "true"].into_iter().filter(|_| table.history).map(str::to_owned));
        Ok(values)
    }

    fn insert(&self, steps: &[Step]) -> Result<Vec<String>, Refusal> {
        let mut statements = Vec::<String>::new();
        for row in steps.iter().filter_map(Step::written) {
            let values = format!("({})", list(self.values(row)?));
            match statements.last_mut().filter(|last| last.len() + values.len() < STATEMENT_BYTES) {
                Some(last) => last.extend([",", &values]),
                None => {
                    statements.push(format!("INSERT INTO {} ({}) VALUES {values}", self.table.sql, list(self.names())))
                }
            }
        }
        Ok(statements)
    }

    fn update(&self, old: &Values, new: &Values) -> Result<String, Refusal> {
        let assignments =
            list(self.names().iter().zip(self.values(new)?).map(|(name, value)| format!("{name} = {value}")));
        let row = is_exactly(&self.table.identifying(), &old.key(self.table)?);
        Ok(format!("UPDATE {} SET {assignments} WHERE {row}", self.table.sql))
    }

    fn end(&self, rows: &str) -> Vec<String> {
        let Self { table, at } = self;
        let name = &table.sql;
        let live = format!("WHERE {rows} AND {}{}", table.is_live(), if table.is_keyless { " LIMIT 1" } else { "" });
        match &table.mark {
            Some(Mark { sql, is_boolean }) => {
                vec![format!("UPDATE {name} SET {sql} = {} {live}", if *is_boolean { "true" } else { at })]
            }
            None if table.history => {
                // A version that would end as it began never was.
                let unborn = (!table.is_keyless).then(|| format!("DELETE FROM {name} {live} AND valid_from = {at}"));
                unborn
                    .into_iter()
                    .chain([format!("UPDATE {name} SET valid_to = {at}, is_current = false {live}")])
                    .collect()
            }
            None => vec![format!("DELETE FROM {name} {live}")],
        }
    }
}
