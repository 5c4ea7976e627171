//! The parked rows, while a subscriber works on its sink. Pure.
//!
//! Invariant: no row here shares a key with one on its way to the sink, since an event first takes
//! out all that it must follow. So a row never goes back to an older version. What is taken out has
//! its table's latest columns, or the sink would alter the table back to the old ones.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::mutation::Mutation;
use super::parked::ParkedRow;
use crate::config::TableName;
use crate::error::{Error, Kind};
use crate::target::queue::{QueueItem, Reason, Waiting};
use crate::target::{Refusal, RefusalKind, TableMapping};

/// Every commit stores all of the rows, and holds several copies of them meanwhile.
pub(super) const MAX_ROWS: usize = 5000;
const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Lot {
    /// By the order in which they were parked.
    rows: BTreeMap<u64, Waiting<Mutation>>,
    next_number: u64,
    numbers_by_key: HashMap<u64, Vec<u64>>,
    latest: HashMap<TableName, Rc<TableMapping>>,
}

impl Lot {
    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// A row that has not been tried since it was stored counts as one.
    pub(super) fn has_hopeless_row(&self) -> bool {
        let mut refusals = self.rows.values().filter_map(Waiting::refusal);
        refusals.any(|refusal| refusal.kind == RefusalKind::Permanent)
    }

    /// Is told of the mappings in the order in which the sink gets them.
    pub(super) fn follow(&mut self, mapping: &Rc<TableMapping>) {
        self.latest.insert(mapping.source.clone(), mapping.clone());
    }

    pub(super) fn park(&mut self, row: Waiting<Mutation>) {
        for key in row.item.keys() {
            self.numbers_by_key
                .entry(key)
                .or_default()
                .push(self.next_number);
        }
        self.rows.insert(self.next_number, row);
        self.next_number += 1;
    }

    pub(super) fn park_again(&mut self, item: Mutation, stored: &ParkedRow) {
        let refusal = |cause| Refusal {
            remedy: stored.remedy.clone(),
            ..Refusal::because(cause)
        };
        let reason = stored
            .cause
            .clone()
            .map(refusal)
            .map_or(Reason::Blocked, Reason::Refused);
        self.park(Waiting { item, reason });
    }

    /// Takes out the rows that share a key with the mutation, or with one another, in their order.
    pub(super) fn take_linked(&mut self, mutation: &Mutation) -> Vec<Mutation> {
        let mut keys = Vec::from_iter(mutation.keys());
        let mut numbers = BTreeSet::new();
        while let Some(key) = keys.pop() {
            for number in self.numbers_by_key.remove(&key).unwrap_or_default() {
                if numbers.insert(number) {
                    keys.extend(self.rows[&number].item.keys());
                }
            }
        }
        let rows = numbers.iter().filter_map(|number| self.rows.remove(number));
        rows.map(|row| up_to_date(&self.latest, row.item)).collect()
    }

    pub(super) fn take_all(&mut self) -> Vec<Mutation> {
        self.numbers_by_key.clear();
        let rows = std::mem::take(&mut self.rows).into_values();
        rows.map(|row| up_to_date(&self.latest, row.item)).collect()
    }

    pub(super) fn into_rows(self) -> impl Iterator<Item = Waiting<Mutation>> {
        self.rows.into_values()
    }

    /// The mutation in its table's latest columns.
    pub(super) fn up_to_date(&self, mutation: Mutation) -> Mutation {
        up_to_date(&self.latest, mutation)
    }

    pub(super) fn is_overfull(&self) -> bool {
        // A mutation's own size stands in for the names of the stored fields.
        let size = |row: &Waiting<Mutation>| {
            let texts = |it: &Refusal| it.cause.len() + it.remedy.as_ref().map_or(0, String::len);
            (row.item.bytes() + row.item.row().key.len()) * 3 / 2 + row.refusal().map_or(0, texts)
        };
        self.rows.len() > MAX_ROWS || self.rows.values().map(size).sum::<usize>() > MAX_BYTES
    }

    /// The table and the cause of the row that was parked last.
    pub(super) fn overflow(&self) -> Error {
        let mut rows = self.rows.values().rev();
        overflow(rows.find_map(|row| Some((&row.item, row.refusal()?))))
    }

    pub(super) fn to_stored(&self) -> Vec<ParkedRow> {
        // A `jsonb` holds no zero byte.
        let printable = |text: &String| text.replace('\0', "\\0");
        let stored = |row: &Waiting<Mutation>| {
            let mutation = up_to_date(&self.latest, row.item.clone());
            ParkedRow {
                table: mutation.mapping.source.clone(),
                key: mutation.mapping.show_key(mutation.row().key),
                cause: row.refusal().map(|it| printable(&it.cause)),
                remedy: row
                    .refusal()
                    .and_then(|it| it.remedy.as_ref())
                    .map(printable),
                event: mutation.to_stored(),
            }
        };
        self.rows.values().map(stored).collect()
    }
}

fn up_to_date(latest: &HashMap<TableName, Rc<TableMapping>>, mut mutation: Mutation) -> Mutation {
    let Some(mapping) = latest.get(&mutation.mapping.source) else {
        return mutation;
    };
    mutation.is_outdated = true;
    mutation.under(mapping).unwrap_or(mutation)
}

/// The error when too much is refused, with one of the refusals.
pub(super) fn overflow(example: Option<(&Mutation, &Refusal)>) -> Error {
    let example = example.map(|(row, refusal)| format!(", such as {row}: {}", refusal.cause));
    Kind::Fatal.error(format!(
        "the target refuses more than can be parked, which is {MAX_ROWS} rows or {} MiB{}. \
         Correct the target, or leave the table out with --except, \
         or correct the source and give --reload",
        MAX_BYTES >> 20,
        example.unwrap_or_default()
    ))
}
