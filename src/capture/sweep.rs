//! A comparison of all rows, by the cheapest way that is sure.
//!
//! The shortcut reads only rows written by a transaction that the last comparison may not have
//! seen. The shortcut rests on the fingerprint, which differs whenever rows can have changed
//! without being written.

use std::time::Duration;

use super::{has_passed, micros};
use crate::checkpoint::{Marks, SnapshotPosition, Stamp, Timing};
use crate::config::Sweep;
use crate::delta::Counts;
use crate::plan::Table;
use crate::source::{Since, SnapshotInfo};

/// With `sweep = "auto"`, sweeps take about a twentieth of the time.
pub(crate) const AUTO_SWEEP_FACTOR: i64 = 20;
/// A full read finds what no fingerprint shows: hourly, unless that takes over 1% of the time.
const FULL_READ_MICROS: i64 = 3_600_000_000;
const FULL_READ_FACTOR: i64 = 100;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Comparison {
    /// Nothing has committed since the last one.
    Needless,
    /// Read the rows that this position did not see, and find deletes by counting.
    Shortcut(SnapshotPosition),
    Full,
}

pub(super) fn is_due(schedule: Sweep, least_time: Duration, last: Timing, now: Stamp) -> bool {
    match schedule {
        Sweep::Auto => {
            let period = AUTO_SWEEP_FACTOR.saturating_mul(last.micros);
            has_passed(last.at, period.max(micros(least_time)), now)
        }
        Sweep::Every(period) => has_passed(last.at, micros(period), now),
        Sweep::Never => false,
    }
}

pub(crate) fn compare(table: &Table, marks: Option<&Marks>, snapshot: &SnapshotInfo) -> Comparison {
    let marks = match marks {
        Some(marks) if table.source.plain => marks,
        _ => return Comparison::Full,
    };
    let period = FULL_READ_MICROS.max(FULL_READ_FACTOR.saturating_mul(marks.full_read.micros));
    if has_passed(marks.full_read.at, period, snapshot.clock) {
        return Comparison::Full;
    }
    match snapshot.timeline.since(&marks.swept) {
        Since::Nothing if !marks.owes_sweep => Comparison::Needless,
        Since::Nothing | Since::Traceable if !table.key_fields().is_empty() => {
            Comparison::Shortcut(marks.swept.clone())
        }
        _ => Comparison::Full,
    }
}

/// The count rule: whether the table's row count proves that nothing was deleted.
///
/// A second row under an old key, or one never published, would make up for a deleted row.
pub(crate) fn count_rules_out_deletes(
    table: &Table,
    has_dead_rows: bool,
    published: u64,
    changes: Counts,
    counted: u64,
) -> bool {
    table.source.unique && !has_dead_rows && published + changes.creates == counted
}
