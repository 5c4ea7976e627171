//! Compares the rows whose keys the log has named.
//!
//! Invariant: a listed key without a row is a delete only where the log has said that its row may
//! be gone, or where the row may have left `where`.

use std::collections::HashSet;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use super::candidates::TableReader;
use super::task::Task;
use crate::delta::diff::candidate;
use crate::delta::sort::Sorter;
use crate::error::Result;
use crate::event::layout::Wire;
use crate::observe::Phase;
use crate::plan::Table;
use crate::source::log::Keys;
use crate::source::{Read, Rows};

/// Reading a row by its key costs about as much as sweeping this many.
const ROWS_A_KEY: u64 = 4;
/// So few keys are read whatever the table's size.
const FEW_KEYS: u64 = 20_000;

pub(super) fn are_too_many(task: &Task, keys: u64) -> bool {
    keys > FEW_KEYS.max(task.published_rows() / ROWS_A_KEY)
}

/// `None` if a sweep costs less.
pub(super) fn candidates(reader: &mut TableReader, keys: &Keys) -> Result<Option<Sorter>> {
    let table = reader.task.table;
    let keys = keys.distinct();
    if are_too_many(reader.task, keys.count()) {
        return Ok(None);
    }
    reader.task.diff.enter(Phase::Read, Some(keys.count()));
    let mut candidates = reader.new_sorter();
    // Texts that the server holds equal, such as `a` and `A`, find one row in two statements.
    let mut found_earlier = HashSet::new();
    let may_repeat = !has_one_spelling(table);
    for batch in keys.batches(table.key_fields()) {
        let rows = Rows::Holding(Arc::new(batch.all));
        let mut found = Vec::new();
        reader.each_row(&rows, |_, key, row| {
            if may_repeat {
                let hash = xxh3_128(key);
                if found_earlier.contains(&hash) {
                    return Ok(());
                }
                found.push(hash);
            }
            match row {
                Some(row) => candidates.push(key, [&[row.kind], row.image]),
                None => candidates.push(key, [&[candidate::BAD], &[]]),
            }
        })?;
        found_earlier.extend(found);
        let at_risk = match table.settings().filter {
            Some(_) => rows,
            None if batch.perhaps_gone.sets.is_empty() => continue,
            None => Rows::Holding(Arc::new(batch.perhaps_gone)),
        };
        reader.push_keys(
            &[Read::KeysAtRisk(&at_risk)],
            candidate::GONE,
            &mut candidates,
        )?;
    }
    Ok(Some(candidates))
}

fn has_one_spelling(table: &Table) -> bool {
    let fields = &table.output.value.layout.fields;
    let is_integer = |&field: &usize| matches!(fields[field].wire, Wire::Int | Wire::Long);
    table.key_fields().iter().all(is_integer)
}
