//! Sums up the changes that wait after a delivery, and says why each does. Pure.
//!
//! Invariant: a refused row is recorded once for each cause, however long it waits.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::terms::Terms;
use crate::checkpoint::sync::{RefusalId, WaitingRows};
use crate::cycle::two_way::change::RowChange;
use crate::target::queue::{Reason, Waiting};
use crate::target::{Refusal, RefusalKind};

const REMEDY: &str = "correct the row on either side";

/// By table and key. A later round leaves a refused row untried, together with all of its act.
pub(super) type Refusals = HashMap<(usize, Vec<u8>), Refusal>;

pub(super) struct Tally<'a> {
    terms: Terms<'a>,
    /// By table and key.
    pub(super) rows: HashSet<(usize, Vec<u8>)>,
    pub(super) by_table: BTreeMap<usize, WaitingRows>,
    pub(super) refused: BTreeSet<RefusalId>,
}

impl<'a> Tally<'a> {
    pub(super) fn new(terms: Terms<'a>) -> Self {
        Self {
            terms,
            rows: HashSet::new(),
            by_table: BTreeMap::new(),
            refused: BTreeSet::new(),
        }
    }

    /// Returns the cause, if the row is refused and that has not been recorded.
    pub(super) fn add(
        &mut self,
        waiting: &Waiting<RowChange>,
        refusals: &mut Refusals,
    ) -> Option<String> {
        let change = &waiting.item;
        let row = (change.table, change.key.clone());
        if let Some(refusal) = waiting.refusal() {
            refusals.insert(row.clone(), refusal.clone());
        }
        let refusal = refusals.get(&row);
        self.rows.insert(row);
        let table = &self.terms.plan.tables[change.table];
        let first = self.by_table.get(&change.table);
        let rows = first.map_or(0, |first| first.rows) + 1;
        if first.is_none_or(|first| refusal.is_some() && !first.is_stuck) {
            let shown = WaitingRows {
                rows,
                key: table.show_key(&change.key),
                cause: self.cause(&waiting.reason, refusal),
                is_stuck: refusal.is_some(),
            };
            self.by_table.insert(change.table, shown);
        } else if let Some(first) = self.by_table.get_mut(&change.table) {
            first.rows = rows;
        }

        // A refusal's id is made of the key as it is shown.
        let recorded = self.terms.recorded;
        if refusal.is_none() {
            if !recorded.is_empty() {
                let ids = RefusalId::all_of(&table.label, &table.show_key(&change.key));
                self.refused.extend(recorded.range(ids));
            }
            return None;
        }
        let cause = self.cause(&waiting.reason, refusal);
        let id = RefusalId::of(&table.label, &table.show_key(&change.key), &cause);
        self.refused.insert(id);
        (!recorded.contains(&id)).then_some(cause)
    }

    fn cause(&self, reason: &Reason, refusal: Option<&Refusal>) -> String {
        let side = self.terms.giver.other();
        match (refusal, reason) {
            (Some(refusal), _) => {
                let remedy = match (&refusal.remedy, refusal.kind) {
                    (None, _) => REMEDY.to_owned(),
                    (Some(remedy), RefusalKind::Permanent) => remedy.clone(),
                    (Some(remedy), _) => format!("{REMEDY} ({remedy})"),
                };
                format!("the {side} refuses it: {}; {remedy}", refusal.cause)
            }
            (None, Reason::Blocked) => {
                format!("it depends on another row that waits for the {side}; settle that one")
            }
            (None, _) => format!(
                "the {side} has it locked, or it is part of a delete that waits; end that \
                 transaction, or settle the other row"
            ),
        }
    }
}
