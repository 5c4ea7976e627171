//! Reads and writes single rows of the receiver, beside the changes that it is given.

use super::merge::{Locking, Merger};
use crate::delta::reference::Fields;
use crate::error::Result;
use crate::event::envelope::Op;
use crate::event::key;
use crate::source;
use crate::target::partner::Link;
use crate::target::queue::Answer;
use crate::target::{Batch, EventRow, Refusal, Verdict};

/// `Err` has the answer with which the change at hand must wait.
pub(super) type OrWait<T> = Result<T, Answer>;

#[derive(Clone)]
pub(super) struct Row {
    pub(super) table: usize,
    pub(super) key: Vec<u8>,
    pub(super) image: Vec<u8>,
}

#[derive(Clone, Copy)]
pub(super) enum Triggers {
    Off,
    On,
}

/// The rows whose fields `to` have the values that the image has in its fields `from`.
pub(super) fn linked(
    merger: &mut Merger,
    [from, to]: [&Fields; 2],
    image: &[u8],
    locking: Locking,
) -> Result<OrWait<Vec<Row>>> {
    if from.value(Some(image)).is_none() {
        return Ok(Ok(Vec::new()));
    }
    let link = Link {
        mapping: &merger.mappings[from.table],
        image,
        from: &from.positions,
        to: &to.positions,
    };
    let table = &merger.judge.plan.tables[to.table];
    let mapping = &merger.mappings[to.table];
    let locks = locking == Locking::UntilCommit;
    let mut rows = Vec::new();
    let mut note = |row: source::Row| {
        rows.push(owned(to.table, row));
        Ok(())
    };
    let partner = &mut merger.partner;
    if !partner.linked(table, mapping, &link, locks, &mut note)? {
        return Ok(Err(Answer::Later));
    }
    Ok(rows.into_iter().collect())
}

/// The row as it is by now.
pub(super) fn reread(merger: &mut Merger, row: &Row) -> Result<Option<Row>> {
    let table = &merger.judge.plan.tables[row.table];
    let mapping = &merger.mappings[row.table];
    let mut found = None;
    let mut note = |current: source::Row| {
        if current.key == row.key {
            found = owned(row.table, current).ok();
        }
        Ok(())
    };
    let partner = &mut merger.partner;
    partner.current(table, mapping, &[&row.image], false, &mut note)?;
    Ok(found)
}

pub(super) fn write(merger: &mut Merger, op: Op, row: &Row, triggers: Triggers) -> Result<Verdict> {
    let mapping = &merger.mappings[row.table];
    let mut key = Vec::new();
    key::to_avro(&mut key, &mapping.key, &row.key);
    let batch = Batch {
        mapping,
        op,
        at: 0,
        rows: vec![EventRow {
            key: &key,
            image: &row.image,
            replaces: None,
        }],
    };
    let synced = &merger.judge.plan.tables;
    match triggers {
        Triggers::Off => merger.partner.write_changes(synced, &[batch]),
        Triggers::On => merger.partner.write_with_triggers(&batch),
    }
}

fn owned(table: usize, row: source::Row) -> OrWait<Row> {
    let cause = "a related row has a value that cannot be published";
    let image = row.image;
    let image = image.map_err(|_| Answer::Refused(Refusal::because(cause)))?;
    Ok(Row {
        table,
        key: row.key.to_vec(),
        image: image.to_vec(),
    })
}
