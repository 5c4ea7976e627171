//! The tables that one read holds for accidents, and the advice that goes with them. Pure.
//!
//! Invariant: the advice never names a side to trust that may be the damaged one.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::{evidence, is_judged};
use super::outcome::CycleRead;
use crate::checkpoint::Checkpoint;
use crate::config::Side;
use crate::error::{Error, Kind, Result};
use crate::plan::{Plan, Table};
use crate::replay::damage::command_argument;

const MAX_CAUSES_SHOWN: usize = 3;

/// Tables go by their positions in the plan.
pub(crate) struct Accidents {
    side: Side,
    causes: BTreeMap<usize, String>,
    /// They wait for their headers, and go on with them.
    followers: BTreeSet<usize>,
    /// Their rows may just have gone with their headers.
    cascades: BTreeSet<usize>,
}

impl Accidents {
    /// Leaves out the tables for which an operator has spoken.
    pub(crate) fn find(read: &CycleRead, plan: &Plan, checkpoint: &Checkpoint) -> Result<Self> {
        let side = read.origin.side();
        let is_judged = |table: &Table| is_judged(table, checkpoint);
        let mut causes = BTreeMap::new();
        let mut cascades = BTreeSet::new();
        let mut restored = Vec::new();
        for (index, table) in plan.tables.iter().enumerate() {
            if checkpoint.repairs_from(table) == Some(side.other()) {
                restored.push(index);
            } else if is_judged(table) {
                let evidence = evidence(read, plan, checkpoint, index)?;
                if let Some(cause) = evidence.verdict() {
                    causes.insert(index, cause);
                    cascades.extend(evidence.may_be_cascade().then_some(index));
                    restored.push(index);
                }
            }
        }
        for guard in &plan.guards {
            let (detail, header) = (&guard.detail, &guard.header);
            let is_repaired =
                checkpoint.repairs_from(&plan.tables[header.table]) == Some(side.other());
            if is_repaired && checkpoint.has_rows_of(detail) && header.is_lost(&read.delta)? {
                causes.insert(
                    header.table,
                    format!("cannot be restored while its detail {detail} lags"),
                );
            }
        }
        // Once a header is back, its cascade would pass for edits. So they are restored together.
        let mut followers = BTreeSet::new();
        while let Some(header) = restored.pop() {
            for reference in plan
                .references
                .iter()
                .filter(|it| it.header.table == header)
            {
                let detail = reference.detail.table;
                if !is_judged(&plan.tables[detail]) || !reference.has_cascaded(&read.delta)? {
                    continue;
                }
                let waits = || "cannot be restored without its details".to_owned();
                causes.entry(header).or_insert_with(waits);
                causes.entry(detail).or_insert_with(|| {
                    restored.push(detail);
                    followers.insert(detail);
                    let header = &plan.tables[header].label;
                    format!("has lost rows or references with {header}")
                });
            }
        }
        Ok(Self {
            side,
            causes,
            followers,
            cascades,
        })
    }

    pub(crate) fn has(&self, table: usize) -> bool {
        self.causes.contains_key(&table)
    }

    pub(super) fn refuse(&self, plan: &Plan) -> Result<()> {
        if self.causes.is_empty() {
            return Ok(());
        }
        Err(report(self.side, &self.labelled(plan)).caused_by(self.held(plan)))
    }

    /// Fails if a table looks damaged on both sides.
    pub(crate) fn refuse_with(&self, other: &Self, plan: &Plan) -> Result<()> {
        let shared = BTreeSet::from_iter(self.causes.keys().copied().filter(|&it| other.has(it)));
        if shared.is_empty() {
            return Ok(());
        }
        match [self, other].map(|it| shared.is_subset(&it.cascades)) {
            [false, true] => return self.refuse(plan),
            [true, false] => return other.refuse(plan),
            _ => {}
        }
        let [ours, theirs] = [self, other].map(|it| it.labelled(plan));
        let labels = BTreeSet::from_iter(ours.iter().chain(&theirs).map(|(label, _)| *label));
        let error = Kind::Accident.error(format!(
            "{}; and {}. Either may be an accident, so neither reaches the other side. To restore \
             one side's rows from the side that is right, {}",
            describe(self.side, &ours),
            describe(other.side, &theirs),
            remedies("SIDE", labels)
        ));
        Err(error.caused_by(self.held(plan).chain(other.held(plan))))
    }

    fn labelled<'a>(&'a self, plan: &'a Plan) -> Vec<(&'a str, &'a str)> {
        let causes = self.causes.iter();
        causes
            .map(|(&it, cause)| (plan.tables[it].label.as_str(), cause.as_str()))
            .collect()
    }

    fn held<'a>(&'a self, plan: &'a Plan) -> impl Iterator<Item = &'a str> {
        let held = self.causes.keys().filter(|it| !self.followers.contains(it));
        held.map(|&it| plan.tables[it].label.as_str())
    }
}

/// `accidents` has each table's label, and what happened to it.
pub(crate) fn report(side: Side, accidents: &[(&str, &str)]) -> Error {
    let other = side.other();
    let error = Kind::Accident.error(format!(
        "{}. That is taken for an accident, and does not reach the {other}. To restore the \
         {side}'s rows, {}",
        describe(side, accidents),
        remedies(other, accidents.iter().map(|(label, _)| *label))
    ));
    Error {
        accident_on: Some(side.to_string()),
        ..error
    }
}

fn describe(side: Side, accidents: &[(&str, &str)]) -> String {
    let shown = accidents.iter().take(MAX_CAUSES_SHOWN);
    let mut causes = Vec::from_iter(shown.map(|(label, cause)| format!("{label} {cause}")));
    if accidents.len() > causes.len() {
        causes.push(format!("likewise {} more", accidents.len() - causes.len()));
    }
    format!("on the {side}, {}", causes.join(", and "))
}

fn remedies<'a>(
    trusted: impl std::fmt::Display,
    labels: impl IntoIterator<Item = &'a str>,
) -> String {
    let arguments = Vec::from_iter(labels.into_iter().map(command_argument));
    format!(
        "run `strandline trust {trusted} --table {}`, which shows what it would write and asks for \
         --yes; if the changes were meant, run `strandline allow-deletes {}`",
        arguments.join(" --table "),
        arguments.join(" ")
    )
}
