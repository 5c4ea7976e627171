//! Asks the receiver's own triggers what the versions of a disputed row are worth, by writing each.
//!
//! Invariant: all that a trial writes is rolled back, with all that the triggers have done.

use std::collections::HashSet;

use num_bigint::BigInt;

use super::dispute::Dispute;
use super::merge::{Locking, Merger};
use super::rows::{self, OrWait, Row, Triggers};
use crate::cycle::order::totals::totals_of;
use crate::cycle::two_way::change::RowChange;
use crate::delta::merge::headers::ChangedHeaders;
use crate::error::Result;
use crate::event::envelope::Op;
use crate::target::partner::Ending;
use crate::target::queue::Answer;

/// For each header, a number for each of its totals.
type Amounts = Vec<Vec<BigInt>>;

/// What the totals of these headers lack.
pub(super) fn run(
    merger: &mut Merger,
    changed: &mut ChangedHeaders,
    (change, dispute): (&RowChange, &Dispute),
    headers: &[Row],
) -> Result<OrWait<Amounts>> {
    merger.partner.begin_nested()?;
    let mut trial = Trial {
        merger,
        changed,
        visited: HashSet::from([(change.table, change.key.clone())]),
    };
    let amounts = trial.weigh(change, dispute, headers)?;
    merger.partner.end_nested(Ending::Undo)?;
    Ok(amounts)
}

struct Trial<'t, 'm, 'c> {
    merger: &'t mut Merger<'m>,
    changed: &'t mut ChangedHeaders<'c>,
    /// By table and key, since rows may refer to each other.
    visited: HashSet<(usize, Vec<u8>)>,
}

/// Returns from the function with an answer to wait, as `?` does with an error.
macro_rules! or_wait {
    ($outcome:expr) => {
        match $outcome? {
            Ok(value) => value,
            Err(answer) => return Ok(Err(answer)),
        }
    };
}
pub(super) use or_wait;

impl Trial<'_, '_, '_> {
    fn weigh(
        &mut self,
        change: &RowChange,
        dispute: &Dispute,
        headers: &[Row],
    ) -> Result<OrWait<Amounts>> {
        let row = |image: &Vec<u8>| Row {
            table: change.table,
            key: change.key.clone(),
            image: image.clone(),
        };
        let mut stored = dispute.held.as_ref().map(row);
        for (version, _) in &dispute.terms {
            match (version, &stored) {
                (Some(image), _) => or_wait!(self.provide_headers(&row(image))),
                (None, Some(held)) => or_wait!(self.remove_details(held)),
                (None, None) => {}
            }
        }

        // A trigger that recomputes a sum also takes in all else that this delivery has changed.
        // The first round lets it, so only the second is measured.
        let mut amounts = vec![Vec::new(); headers.len()];
        for is_measured in [false, true] {
            for (version, factor) in &dispute.terms {
                let next = version.as_ref().map(row);
                let step = match (&stored, &next) {
                    (None, None) => None,
                    (None, Some(new)) => Some((Op::Create, new)),
                    (Some(_), Some(new)) => Some((Op::Update, new)),
                    (Some(old), None) => Some((Op::Delete, old)),
                };
                if let Some((op, row)) = step {
                    or_wait!(self.write(op, row, Triggers::On));
                }
                stored = next;
                if is_measured {
                    self.add_totals(headers, *factor, &mut amounts)?;
                }
            }
        }
        Ok(Ok(amounts))
    }

    fn add_totals(&mut self, headers: &[Row], factor: i32, amounts: &mut Amounts) -> Result<()> {
        for (header, amounts) in headers.iter().zip(amounts) {
            let image = rows::reread(self.merger, header)?.map(|row| row.image);
            let totals = totals_of(self.merger.judge.plan, header.table);
            let totals = totals.map(|it| it.of(image.as_deref())).unwrap_or_default();
            amounts.resize(totals.len(), BigInt::ZERO);
            for (amount, total) in amounts.iter_mut().zip(totals) {
                *amount += total * factor;
            }
        }
        Ok(())
    }

    /// Brings back the headers that the receiver has deleted, as the giver's changes have them.
    fn provide_headers(&mut self, row: &Row) -> Result<OrWait<()>> {
        let references = self.merger.judge.plan.references.iter();
        for reference in references.filter(|it| it.detail.table == row.table) {
            let Some(value) = reference.detail.value(Some(&row.image)) else {
                continue;
            };
            let change = self.changed.find(&reference.header, &value)?;
            let header = change.and_then(|change| {
                Some(Row {
                    table: change.table,
                    key: change.key.to_vec(),
                    image: change.before.or(change.after)?.to_vec(),
                })
            });
            if let Some(header) = header
                && rows::reread(self.merger, &header)?.is_none()
                && self.visited.insert((header.table, header.key.clone()))
            {
                or_wait!(self.provide_headers(&header));
                or_wait!(self.write(Op::Create, &header, Triggers::Off));
            }
        }
        Ok(Ok(()))
    }

    /// With the triggers off, since each detail that is in dispute has a trial of its own.
    fn remove_details(&mut self, row: &Row) -> Result<OrWait<()>> {
        let mut found = vec![row.clone()];
        let mut searched = 0;
        while let Some(header) = found.get(searched).cloned() {
            searched += 1;
            let references = self.merger.judge.plan.references.iter();
            for reference in references.filter(|it| it.header.table == header.table) {
                let ends = [&reference.header, &reference.detail];
                let details = rows::linked(self.merger, ends, &header.image, Locking::UntilCommit);
                let is_new = |it: &Row| self.visited.insert((it.table, it.key.clone()));
                found.extend(or_wait!(details).into_iter().filter(is_new));
            }
        }
        let order = self.merger.judge.plan.publishing_order();
        let order = Vec::from_iter(order);
        found[1..].sort_by_key(|row| order.iter().position(|&table| table == row.table));
        for detail in found[1..].iter().rev() {
            or_wait!(self.write(Op::Delete, detail, Triggers::Off));
        }
        Ok(Ok(()))
    }

    fn write(&mut self, op: Op, row: &Row, triggers: Triggers) -> Result<OrWait<()>> {
        Ok(rows::write(self.merger, op, row, triggers)?.map_err(Answer::Refused))
    }
}
