//! Step 3: order the changes so that references and unique values hold. [`crate::delta::order`]
//! finds the order.
//!
//! Invariant: a change that may depend on one that this cycle has not read either has that table
//! swept, or waits. Both are settled while the snapshot is still open, since only the database can
//! say which values are equal.

pub(super) mod late;

use super::context::Context;
use super::diff::Baseline;
use super::planning::vanished;
use crate::delta::matching::{Inexact, Matching};
use crate::delta::order::Ordered;
use crate::delta::reference::Equality;
use crate::delta::{Delta, withhold};
use crate::error::Result;
use crate::observe::Phase;
use crate::observe::lag::Lags;
use crate::plan::Plan;
use crate::source::{ColumnOf, Snapshot};

pub(super) fn order<'a>(
    context: &mut Context,
    plan: &Plan,
    delta: &'a Delta,
    matching: &Matching,
) -> Result<Ordered<'a>> {
    context.observer.enter(Phase::Order, None, None);
    let ordered = Ordered::new(delta, plan.constraints(), matching)?;
    for table in ordered.rings.iter().map(|&table| &plan.tables[table].label) {
        if context.logged.rings.insert(table.clone()) {
            tracing::warn!(
                "{table} has changes that depend on each other in a ring, so no order of their \
                 events is valid; they are published next to each other"
            );
        }
    }
    Ok(ordered)
}

/// Asks the database which of the changes' values are equal, where their bytes do not tell.
pub(super) fn match_values(
    snapshot: &mut dyn Snapshot,
    plan: &Plan,
    delta: &Delta,
) -> Result<Matching> {
    Matching::new(delta, plan.constraints(), &mut |field, values| {
        classify(snapshot, plan, field, values)
    })
}

/// Takes out the changes that could break a reference from a table that lags or is `unfinished`.
/// Returns how many each table has lost.
pub(super) fn withhold(
    snapshot: &mut dyn Snapshot,
    Baseline {
        config,
        plan,
        checkpoint,
        ..
    }: Baseline,
    unfinished: &Lags,
    delta: &mut Delta,
) -> Result<Vec<u64>> {
    let of_lagging = plan
        .guards
        .iter()
        .map(|guard| (&guard.detail, &guard.header));
    let references = plan
        .references
        .iter()
        .map(|it| (&plan.tables[it.detail.table].label, &it.header));
    let of_unfinished = references.filter(|(detail, _)| unfinished.contains_key(*detail));
    // A table that has published no row needs nothing of its headers.
    let has_published = |label: &str| {
        checkpoint.has_rows_of(&label.parse().map_or(label.to_owned(), |name| {
            config.published_name(&name).to_string()
        }))
    };
    let of_hidden = vanished::guards(checkpoint, plan);
    let guards = of_lagging
        .chain(of_unfinished)
        .filter(|(detail, _)| has_published(detail));
    let guarded: Vec<_> = guards.map(|(_, header)| header).chain(&of_hidden).collect();
    withhold::withhold(delta, &guarded, plan.constraints(), &mut |field, values| {
        classify(snapshot, plan, field, values)
    })
}

fn classify(
    snapshot: &mut dyn Snapshot,
    plan: &Plan,
    inexact: Inexact,
    values: &[Vec<u8>],
) -> Result<Vec<u64>> {
    let column_of = |table: usize, field| ColumnOf {
        table: &plan.tables[table],
        field,
    };
    let compared_with = match inexact.equality {
        Equality::Like { table, field } => Some(column_of(table, field)),
        Equality::Bytes | Equality::Text => None,
    };
    let column = column_of(inexact.table, inexact.field);
    snapshot
        .equality_classes(column, compared_with, values)
        .map_err(|error| column.table.at_fault(error))
}
