//! Finds a table whose read may have missed a change that the order of the events depends on.

use crate::cycle::diff::Baseline;
use crate::delta::Delta;
use crate::delta::diff::MirrorRows;
use crate::error::Result;

/// Where unequal texts can be equal, the mirror cannot tell whether a new value has another holder.
/// A larger table is then counted, which costs the server far less than a sweep.
const MAX_ROWS_SWEPT_ON_SUSPICION: u64 = 250_000;

/// What a table's read may have missed, so that the mirror still has the row as it was.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Missed {
    /// Nothing that a sweep in this snapshot would put right.
    Nothing,
    /// Writes that fire no trigger, such as a cascade's.
    IndirectWrites,
    /// Deletes, and any write that leaves no stamp or flag.
    AnyWrite,
    /// A slice agrees with earlier slices, but perhaps not with what the mirror held before.
    RowsOfOtherSlices,
}

/// Returns a table that must be swept in this snapshot after all. `missed` is in the plan's order,
/// and `has_lost_rows` counts a table to tell whether any row was deleted that the delta does not
/// have.
pub(crate) fn late_table(
    baseline: Baseline,
    missed: &[Missed],
    delta: &Delta,
    mut has_lost_rows: impl FnMut(usize) -> Result<bool>,
) -> Result<Option<usize>> {
    let plan = baseline.plan;
    let published = |table: usize| baseline.published(&plan.tables[table]);
    for (index, table) in plan.tables.iter().enumerate() {
        // A row that has moved to another header must be deleted under its old key before it is
        // created under the new.
        let may_have_moved = table.output.movable && delta.counts(index).creates > 0;
        if may_have_moved && missed[index] != Missed::Nothing {
            return Ok(Some(index));
        }
    }
    let misses_writes =
        |table: usize| matches!(missed[table], Missed::IndirectWrites | Missed::AnyWrite);
    for reference in plan.references.iter().filter(|it| it.uncovered.is_none()) {
        let header = reference.header.table;
        if misses_writes(header) && reference.lacks_header(delta, &published(header))? {
            return Ok(Some(header));
        }
        let detail = reference.detail.table;
        if misses_writes(detail) && reference.loses_header(delta)? {
            return Ok(Some(detail));
        }
        // Two-way sync must see a cascade together with the delete that set it off.
        let details = delta.counts(detail);
        let may_be_cascade = baseline.config.peer.is_some()
            && (details.deletes > 0 || (reference.clears_on_delete && details.updates > 0));
        if may_be_cascade && missed[header] == Missed::AnyWrite && has_lost_rows(header)? {
            return Ok(Some(header));
        }
    }
    for unique in &plan.unique {
        let table = unique.fields.table;
        let rows = published(table);
        let is_dear_to_sweep =
            !unique.is_referenced && rows.digest().rows > MAX_ROWS_SWEPT_ON_SUSPICION;
        let may_have_missed_holder = match missed[table] {
            Missed::Nothing => false,
            // A tracker sees a holder give its value up, unless a cascade deletes it, which the
            // references have covered.
            Missed::IndirectWrites => unique.is_exact() && !is_dear_to_sweep,
            Missed::AnyWrite | Missed::RowsOfOtherSlices => true,
        };
        // The mirror has no index on values, so this scans it whenever the cycle takes a new value.
        if !may_have_missed_holder || !unique.takes_held_value(delta, &rows)? {
            continue;
        }
        // An update that frees a value is stamped or flagged, so a holder that the method misses is
        // a deleted row.
        let is_counted =
            missed[table] == Missed::AnyWrite && !unique.is_exact() && is_dear_to_sweep;
        if !is_counted || has_lost_rows(table)? {
            return Ok(Some(table));
        }
    }
    Ok(None)
}
