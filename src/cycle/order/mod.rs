//! Step 3: order the changes so that references and unique values hold. [`crate::delta::order`]
//! finds the order.
//!
//! Invariant: a change that may depend on one that this cycle has not read either has that table
//! swept, or waits. Both are settled while the snapshot is still open, since only the database can
//! say which values are equal.

pub(super) mod late;
pub(super) mod totals;

use super::context::Context;
use super::diff::Baseline;
use super::planning::vanished;
use crate::delta::matching::{InexactField, Matching};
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
    baseline: Baseline,
    delta: &Delta,
) -> Result<Matching> {
    let plan = baseline.plan;
    // Only a delivery must know what a delete has cascaded to.
    let acting = match baseline.config.peer {
        Some(_) => &plan.references[..],
        None => &[],
    };
    Matching::new(delta, plan.constraints(), acting, &mut |field, values| {
        classify(snapshot, plan, field, values)
    })
}

/// Takes out the changes that could break a reference from a table that lags or is `unfinished`.
/// Returns how many each table has lost.
pub(super) fn withhold(
    snapshot: &mut dyn Snapshot,
    baseline: Baseline,
    unfinished: &Lags,
    delta: &mut Delta,
) -> Result<Vec<u64>> {
    let plan = baseline.plan;
    // A table that has published no row needs nothing of its headers.
    let has_published = |label: &str| {
        let published = label
            .parse()
            .map(|name| baseline.config.published_name(&name));
        let label = published.map_or(label.to_owned(), |name| name.to_string());
        baseline.checkpoint.has_rows_of(&label)
    };
    let of_hidden = vanished::guards(baseline.checkpoint, plan);
    let of_lagging = plan.guards.iter().filter(|it| has_published(&it.detail));
    let mut guarded: Vec<_> = of_lagging.map(|guard| &guard.header).collect();
    for reference in &plan.references {
        let detail = &plan.tables[reference.detail.table].label;
        if unfinished.contains_key(detail) && has_published(detail) {
            guarded.push(&reference.header);
        }
    }
    guarded.extend(&of_hidden);
    // An untrusted side's changes are undone and never published, so they break no reference.
    let other = Some(baseline.config.side.other());
    guarded.retain(|header| baseline.checkpoint.trusted_for(&plan.tables[header.table]) != other);
    // A total goes to the other side only with the details that it counts, which may yet be lost.
    let headers = guarded.iter().map(|header| header.table).collect();
    let totals_from = |tables| {
        let mut totals = totals::totals_from(plan, tables);
        totals.retain(|it| {
            baseline
                .checkpoint
                .trusted_for(&plan.tables[it.table])
                .is_none()
        });
        totals
    };
    let all_totals;
    let (details, totals) = match baseline.config.peer {
        Some(_) => {
            all_totals = totals_from((0..plan.tables.len()).collect());
            let totals = &all_totals;
            (withhold::Details::Wait { totals }, totals_from(headers))
        }
        None => (withhold::Details::GoAhead, Vec::new()),
    };
    withhold::withhold(
        delta,
        &guarded,
        &totals,
        plan.constraints(),
        details,
        &mut |field, values| classify(snapshot, plan, field, values),
    )
}

fn classify(
    snapshot: &mut dyn Snapshot,
    plan: &Plan,
    inexact: InexactField,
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
    let classes = snapshot.equality_classes(column, compared_with, values);
    classes.map_err(|error| column.table.at_fault(error))
}
