//! The methods. Each only nominates candidates; the diff decides every event. Pure.
//!
//! Invariant: nominating too much is harmless, and whatever a method cannot see, a sweep can. So wherever
//! a method is in doubt it answers with a sweep, and wherever a sweep is in doubt it reads in full.

mod flag;
pub(crate) mod outbox;
pub(crate) mod snapshot;
pub(crate) mod timestamp;
mod tracker;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::checkpoint::{Marks, Timing};
use crate::config::{Method, Sweep};
use crate::plan::Table;
use crate::source::{Rows, SnapshotInfo, Stamp};
use snapshot::Comparison;

/// With `sweep = "auto"`, sweeps take about a twentieth of the time.
pub(crate) const AUTO_SWEEP_FACTOR: i64 = 20;

/// What to read of one table in one cycle.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Nomination {
    /// The rows that the table's own method names. They are acknowledged, if the method does that.
    pub(crate) rows: Option<Rows>,
    /// A comparison of every row. It reads all that `rows` would, and more.
    pub(crate) sweep: Option<Comparison>,
}

/// `marks` are `None` where nothing may be assumed: in an initial load, a resync or an interrupted cycle.
pub(crate) fn nominate(table: &Table, marks: Option<&Marks>, moment: &SnapshotInfo) -> Nomination {
    let marks = marks.filter(|marks| still_hold(marks, table, moment));
    let (own, schedule) = match &table.settings().method {
        Method::Timestamp { skew_margin, sweep, .. } => {
            (timestamp::nominate(table, marks, moment, *skew_margin), *sweep)
        }
        Method::Tracker { sweep } => (tracker::nominate(table), *sweep),
        Method::Flag { sweep, .. } => (flag::nominate(), *sweep),
        Method::Snapshot | Method::Outbox { .. } => (Own::Blind(None), Sweep::Never),
    };
    let (rows, blind) = match own {
        Own::Sees(rows) => (rows, false),
        Own::Blind(rows) => (rows, true),
    };
    let sweeps = blind || marks.is_none_or(|marks| is_due(schedule, marks.sweep, moment.clock));
    Nomination { rows, sweep: sweeps.then(|| snapshot::compare(table, marks, moment)) }
}

/// A method's own answer.
enum Own {
    /// These rows, if any, are all that the method is meant to find.
    Sees(Option<Rows>),
    /// The method cannot vouch for this cycle, so the table must be swept.
    Blind(Option<Rows>),
}

/// Whether the method leaves nothing for a sweep to find, deletes included.
pub(crate) fn sees_everything(table: &Table) -> bool {
    matches!(tracker::nominate(table), Own::Sees(_))
}

pub(crate) fn fingerprint(table: &Table, moment: &SnapshotInfo) -> u64 {
    xxh3_64_with_seed(format!("{} {}", moment.cluster, moment.incarnation).as_bytes(), table.source.fingerprint)
}

/// Marks mean nothing for another table or server, or for one whose transaction counter went back.
pub(crate) fn still_hold(marks: &Marks, table: &Table, moment: &SnapshotInfo) -> bool {
    marks.fingerprint == fingerprint(table, moment) && moment.snapshot.xmax >= marks.seen.xmax
}

fn is_due(schedule: Sweep, last: Timing, now: Stamp) -> bool {
    match schedule {
        Sweep::Auto => has_passed(last.at, AUTO_SWEEP_FACTOR.saturating_mul(last.micros), now),
        Sweep::Every(period) => has_passed(last.at, micros(period), now),
        Sweep::Never => false,
    }
}

/// A clock that was set back must not put anything off.
pub(crate) fn has_passed(since: Stamp, micros: i64, now: Stamp) -> bool {
    now < since || now - since >= micros
}

pub(crate) fn micros(duration: std::time::Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}
