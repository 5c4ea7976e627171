//! Puts right the totals that triggers keep, after both sides have changed one of their details.
//!
//! Invariant: a correction commits with the disputed row, and is not in the journal's rows. So the
//! receiver's next turn takes it for that side's own change, and passes it on once.

use std::collections::{BTreeMap, HashSet};

use num_bigint::BigInt;

use super::dispute::Dispute;
use super::merge::{Locking, Merger};
use super::rows::{self, OrWait, Row, Triggers};
use super::trial::{self, or_wait};
use crate::cycle::order::totals::{totals_from, totals_of};
use crate::cycle::two_way::change::RowChange;
use crate::delta::merge::headers::ChangedHeaders;
use crate::error::Result;
use crate::event::envelope::Op;
use crate::target::Refusal;
use crate::target::queue::Answer;

/// By table and key: a header, and what each of its totals must gain.
#[derive(Default)]
pub(super) struct Corrections(BTreeMap<(usize, Vec<u8>), (Row, Vec<BigInt>)>);

/// A header before its correction, and its image after that.
pub(super) type Corrected = (Row, Option<Vec<u8>>);

impl Corrections {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Locks the headers, and writes nothing that stays.
    pub(super) fn add(
        &mut self,
        merger: &mut Merger,
        changed: &mut ChangedHeaders,
        disputed: (&RowChange, &Dispute),
    ) -> Result<OrWait<()>> {
        let table = &merger.judge.plan.tables[disputed.0.table];
        if !merger.partner.has_acting_triggers(table)? {
            return Ok(Ok(()));
        }
        let headers = or_wait!(summed_headers(merger, changed, disputed));
        if headers.is_empty() {
            return Ok(Ok(()));
        }
        let amounts = trial::run(merger, changed, disputed, &headers);
        let amounts = or_wait!(amounts.map(|it| it.map_err(explain)));
        for (header, amounts) in headers.into_iter().zip(amounts) {
            if amounts.iter().all(|amount| *amount == BigInt::ZERO) {
                continue;
            }
            let entry = self.0.entry((header.table, header.key.clone()));
            let (_, sums) = entry.or_insert((header, vec![BigInt::ZERO; amounts.len()]));
            for (sum, amount) in sums.iter_mut().zip(amounts) {
                *sum += amount;
            }
        }
        Ok(Ok(()))
    }

    /// After a refusal, some may have been written.
    pub(super) fn write(self, merger: &mut Merger) -> Result<Result<Vec<Corrected>, Refusal>> {
        let plan = merger.judge.plan;
        let mut corrected = Vec::new();
        for (header, amounts) in self.0.into_values() {
            let current = rows::reread(merger, &header)?;
            let Some((old, totals)) = current.zip(totals_of(plan, header.table)) else {
                continue;
            };
            let label = &plan.tables[old.table].label;
            let refuse = |cause: &str| {
                let cause = format!("its total in {label} cannot be corrected: {cause}");
                Ok(Err(Refusal::because(cause)))
            };
            let Some(image) = totals.add(&old.image, &amounts) else {
                return refuse("the sum is out of range");
            };
            let new = Row { image, ..header };
            if let Err(refusal) = rows::write(merger, Op::Update, &new, Triggers::Off)? {
                return refuse(&refusal.cause);
            }
            corrected.push((old, rows::reread(merger, &new)?.map(|row| row.image)));
        }
        Ok(Ok(corrected))
    }
}

/// The receiver's rows above any version of the disputed one, in whose totals the sides' changes
/// are added.
fn summed_headers(
    merger: &mut Merger,
    changed: &mut ChangedHeaders,
    (change, dispute): (&RowChange, &Dispute),
) -> Result<OrWait<Vec<Row>>> {
    let plan = merger.judge.plan;
    let images = dispute.terms.iter().filter_map(|(it, _)| it.clone());
    let mut details = Vec::from_iter(images.map(|image| (change.table, image)));
    let mut visited = HashSet::from([(change.table, change.key.clone())]);
    let mut headers = Vec::new();
    let mut has_moved = false;
    while let Some((table, image)) = details.pop() {
        for reference in plan.references.iter().filter(|it| it.detail.table == table) {
            if totals_from(plan, [reference.header.table].into()).is_empty() {
                continue;
            }
            let Some(value) = reference.detail.value(Some(&image)) else {
                continue;
            };
            let totals = totals_of(plan, reference.header.table);
            if let Some(given) = changed.find(&reference.header, &value)? {
                // A header that has lost its delete, or that both sides have created, is one
                // side's whole row. So is a total that the giver has made NULL, or from NULL.
                let is_new_twice = given.before.is_none() && change.before.is_none();
                let has_null = totals.as_ref().is_some_and(|it| it.meets_null(&given));
                if given.after.is_none() || is_new_twice || has_null {
                    continue;
                }
                has_moved |= totals.as_ref().is_some_and(|it| it.are_moved_by(&given));
            }
            let ends = [&reference.detail, &reference.header];
            for header in or_wait!(rows::linked(merger, ends, &image, Locking::UntilCommit)) {
                if visited.insert((header.table, header.key.clone())) {
                    details.push((header.table, header.image.clone()));
                    headers.extend(totals.is_some().then_some(header));
                }
            }
        }
    }
    headers.retain(|header| merger.judge.rule(header.table).conflict.is_some());
    if dispute.is_alike_on_both && !has_moved {
        headers.clear();
    }
    Ok(Ok(headers))
}

/// No other change of the cycle makes a trial pass, and its refusal is no sign of a new detail.
fn explain(answer: Answer) -> Answer {
    let Answer::Refused(Refusal { cause, .. }) = answer else {
        return answer;
    };
    let refusal = Refusal::because(format!(
        "both sides have changed it, and the trial of what that does to its totals fails: {cause}"
    ));
    Answer::Refused(refusal.with_remedy(
        "let the connector's role write the row with its triggers on, or undo the change on one side",
    ))
}
