//! Method `snapshot`, and every other method's sweep: compare all rows, by the cheapest way that is sure.
//!
//! The `xmin` shortcut reads only rows written by a transaction that the last comparison may not have seen.
//! It rests on the fingerprint, which differs whenever rows can have changed without being written.

use super::has_passed;
use crate::checkpoint::Marks;
use crate::delta::Counts;
use crate::plan::Table;
use crate::source::SnapshotInfo;

/// Row ids compare modulo 2^32, so a range is unambiguous up to 2^31. We stay well clear of that.
const MAX_XID_GAP: u64 = 1 << 30;
/// Against what no fingerprint shows, read in full every hour; less often if that would take over 1% of the time.
const FULL_READ_MICROS: i64 = 3_600_000_000;
const FULL_READ_FACTOR: i64 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Comparison {
    /// Nothing has committed since the last one.
    Needless,
    /// Read the rows written by this transaction or a later one, and find deletes by counting.
    Since(u64),
    Full,
}

pub(crate) fn compare(table: &Table, marks: Option<&Marks>, moment: &SnapshotInfo) -> Comparison {
    let Some(Marks { swept, full_read, .. }) = marks.filter(|_| table.source.plain) else { return Comparison::Full };
    let period = FULL_READ_MICROS.max(FULL_READ_FACTOR.saturating_mul(full_read.micros));
    if has_passed(full_read.at, period, moment.clock) {
        Comparison::Full
    } else if moment.snapshot.is_same_as(swept) {
        Comparison::Needless
    } else if table.key_fields().is_empty() || moment.snapshot.xmax.saturating_sub(swept.xmin) > MAX_XID_GAP {
        Comparison::Full
    } else {
        Comparison::Since(swept.xmin)
    }
}

/// The count rule: whether the table's row count proves that nothing was deleted.
///
/// A second row under an old key, or a row that was never published, would make up for a deleted one.
pub(crate) fn count_rules_out_deletes(
    table: &Table,
    has_dead_rows: bool,
    published: u64,
    found: Counts,
    counted: u64,
) -> bool {
    table.source.unique && !has_dead_rows && published + found.creates == counted
}
