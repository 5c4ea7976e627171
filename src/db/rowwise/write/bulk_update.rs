//! Writes a large batch of updates in parts, and most parts without reading their rows first.
//!
//! Such a batch usually sets the same columns of every row. So a part is given the columns that the
//! last one changed, and is then read back as any write is.
//!
//! Invariant: a wrong guess leaves nothing behind, and no guess sets a column that a foreign key
//! refers to.

use super::proof::Proof;
use super::statements::Writing;
use super::{RowServer, RowStep, TableSteps, Values, WrittenType, joint, write_changes};
use crate::db::write::{Filling, TargetColumn, TargetTable, Write};
use crate::event::envelope::Op;
use crate::target::{EventRow, WriteResult, verdict};

/// One statement's worth, so that little is lost with a wrong guess.
const ROWS_A_PART: usize = 1000;

/// `false` if the batch is of another kind, or must be written as a whole.
pub(super) fn write<S: RowServer>(
    server: &mut S,
    (table, batch): &Write<S::Type>,
) -> WriteResult<bool> {
    let is_replica = !table.is_keyless && !table.history && !table.mapping.is_read_back;
    let keeps_keys = batch.op == Op::Update && batch.rows.iter().all(|it| it.replaces.is_none());
    if !is_replica || !keeps_keys || batch.rows.len() <= 2 * ROWS_A_PART {
        return Ok(false);
    }
    let referrers = server.referrers(&table.name)?;
    let referred = Vec::from_iter(referrers.iter().flat_map(|key| &key.to));
    let referred = Vec::from_iter(referred.into_iter().map(|name| table.column(name)));
    // Any column may be among those that a generated or an unpublished one follows.
    let may_be_referred = |column: &&TargetColumn<S::Type>| {
        let is_it = |to: &TargetColumn<_>| to.field == column.field || to.is_generated();
        referred.iter().any(|to| to.is_none_or(is_it))
    };
    let writing = Writing::new(table, batch.at);
    let written = server.all_or_nothing("all_parts", &mut |server| {
        let mut guess = Vec::new();
        let mut has_guessed_wrong = false;
        for rows in batch.rows.chunks(ROWS_A_PART) {
            if !guess.is_empty() {
                if set_only(server, &writing, &guess, rows)? {
                    continue;
                }
                has_guessed_wrong = true;
            }
            let change = TableSteps::new(table, batch.at).plan(server, batch.op, rows, false)?;
            guess = changed_columns(table, &change.steps);
            if has_guessed_wrong || guess.iter().any(may_be_referred) {
                guess.clear();
            }
            write_changes(server, vec![change])?;
        }
        Ok(())
    });
    // Rows of two parts may swap a unique value, or refer to each other.
    Ok(verdict(written)?.is_ok())
}

/// None unless every step is an update.
fn changed_columns<'a, T: WrittenType>(
    table: &'a TargetTable<T>,
    steps: &[RowStep],
) -> Vec<&'a TargetColumn<T>> {
    let pairs = Option::<Vec<_>>::from_iter(steps.iter().map(|it| it.old().zip(it.written())));
    let changed = joint::changed_columns(table, &pairs.unwrap_or_default());
    let is_plain = |it: &&TargetColumn<T>| it.filling == Filling::Written && !it.identifies;
    if changed.iter().all(is_plain) {
        changed
    } else {
        Vec::new()
    }
}

/// Whether setting just these columns has left the rows as they should be.
fn set_only<S: RowServer>(
    server: &mut S,
    writing: &Writing<S::Type>,
    columns: &[&TargetColumn<S::Type>],
    events: &[EventRow],
) -> WriteResult<bool> {
    let table = writing.table;
    let rows = events.iter().map(|row| Values::of_event(table, row.image));
    let rows: Vec<_> = rows.collect::<WriteResult<_>>()?;
    let mut statements = Vec::new();
    for rows in rows.chunks(joint::rows_a_statement(table, rows.iter())) {
        let rows = Vec::from_iter(rows.iter().map(|row| (row, row)));
        match joint::update(server, writing, columns, &rows)? {
            Some(statement) => statements.push(statement),
            None => return Ok(false),
        }
    }
    let attempt = server.all_or_nothing("guess", &mut |server| {
        statements
            .iter()
            .try_for_each(|it| server.run_on(table, it))?;
        Proof::of_updated(&rows).check(server, table)
    });
    Ok(verdict(attempt)?.is_ok())
}
