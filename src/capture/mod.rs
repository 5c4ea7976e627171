//! The methods. Each only nominates candidates; the diff decides every event. Pure.
//!
//! Invariant: nominating too much is harmless, and whatever a method cannot see, a sweep can. So
//! wherever a method is in doubt it answers with a sweep, and wherever a sweep is in doubt it reads
//! in full.

pub(crate) mod continuity;
mod document;
mod flag;
pub(crate) mod key_ranges;
mod log;
pub(crate) mod open_transactions;
pub(crate) mod outbox;
pub(crate) mod quiet;
pub(crate) mod ranges;
mod snapshot;
pub(crate) mod sweep;
mod timestamp;
mod tracker;

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::checkpoint::{Marks, SnapshotPosition, Stamp};
use crate::config::{self, Sweep, TableConfig, TableName};
use crate::plan::catalog::RelationId;
use crate::plan::needs::Needs;
use crate::plan::{Table, TableEntry};
use crate::source::log::{Keys, Logged};
use crate::source::{Acknowledgement, Rows, Since, SnapshotInfo};
use quiet::Written;
use sweep::Comparison;

/// All that is particular to one method.
pub(crate) trait Method {
    fn needs(&self) -> Needs;

    /// `marks` are `None` where nothing may be assumed.
    fn candidates(
        &self,
        table: &Table,
        marks: Option<&Marks>,
        snapshot: &SnapshotInfo,
    ) -> Candidates;

    /// Rows whose statement, if the server accepts it, shows that the method's settings are right.
    fn sample(&self, _now: Stamp) -> Rows {
        Rows::All
    }

    /// The rows whose writers, if they are still open, must hold the high-water mark back.
    fn recent(&self, _marks: Option<&Marks>, _snapshot: &SnapshotInfo) -> Option<Rows> {
        None
    }

    fn acknowledgement(&self) -> Option<Acknowledgement> {
        None
    }

    /// When every row is compared. `None` for a method without that setting.
    fn schedule(&self) -> Option<Sweep> {
        None
    }

    /// Under `sweep = "auto"`.
    fn least_time_between_sweeps(&self, _table: &Table) -> Duration {
        Duration::ZERO
    }

    /// Whether it sees every row that a statement writes or deletes by itself.
    fn sees_direct_writes(&self, _table: &Table) -> bool {
        false
    }

    /// Whether its candidates take in what other servers have written since `earlier`.
    fn sees_imports(&self, _earlier: &SnapshotPosition, _snapshot: &SnapshotInfo) -> bool {
        false
    }

    /// Whether its candidates leave nothing for a sweep to find, deletes included.
    fn sees_everything(&self, _table: &Table) -> bool {
        false
    }

    /// How far the table has been read, for the audit record.
    fn show_mark(&self, marks: &Marks, snapshot: &SnapshotInfo) -> Option<String> {
        snapshot.timeline.show(&marks.swept)
    }
}

/// The one place that turns a method's settings into its behaviour.
pub(crate) fn method(settings: &TableConfig) -> Box<dyn Method + '_> {
    match &settings.method {
        config::Method::Snapshot => Box::new(snapshot::SnapshotMethod),
        config::Method::SkipQuiet { sweep } => Box::new(quiet::SkipQuiet { sweep }),
        config::Method::Timestamp {
            modified,
            unit,
            skew_margin,
            timezone,
            sweep,
        } => Box::new(timestamp::Timestamp {
            modified,
            unit,
            skew_margin,
            timezone,
            sweep,
        }),
        config::Method::Tracker { sweep } => Box::new(tracker::TrackerMethod { sweep }),
        config::Method::Log { sweep } => Box::new(log::LogMethod { sweep }),
        config::Method::Flag {
            column,
            pending,
            done,
            sweep,
        } => Box::new(flag::Flag {
            column,
            pending,
            done,
            sweep,
        }),
        config::Method::Outbox { order_by } => Box::new(outbox::OutboxMethod { order_by }),
        config::Method::Document { sweep, least_time } => {
            Box::new(document::DocumentMethod { sweep, least_time })
        }
    }
}

/// `row_of` is the configuration table, if the settings are one of its rows.
pub(crate) fn entry(settings: TableConfig, row_of: Option<TableName>) -> TableEntry {
    let needs = {
        let method = method(&settings);
        let needs = method.needs();
        // Such a method sees a write only once a column or a counter shows it.
        let goes_by_signs = needs.column.is_some() || needs.write_counts;
        Needs {
            never_sweeps: method.schedule() == Some(Sweep::Never),
            late_writes: method.schedule().filter(|_| goes_by_signs),
            ..needs
        }
    };
    TableEntry {
        settings,
        needs,
        row_of,
    }
}

/// A method's own answer.
pub(crate) struct Candidates {
    pub(crate) rows: Option<Rows>,
    written: Vec<Written>,
    /// The method cannot vouch for this cycle.
    needs_sweep: bool,
}

impl Candidates {
    const NONE: Self = Self {
        rows: None,
        written: Vec::new(),
        needs_sweep: false,
    };
    const SWEEP: Self = Self {
        rows: None,
        written: Vec::new(),
        needs_sweep: true,
    };

    fn only(rows: Rows) -> Self {
        Self {
            rows: Some(rows),
            ..Self::NONE
        }
    }
}

/// What to read of one table in one cycle.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Nomination {
    /// The rows that the table's own method names. They are acknowledged, if the method does that.
    pub(crate) rows: Option<Rows>,
    /// The keys that the log names.
    pub(crate) keys: Option<Keys>,
    /// The partitions that it names.
    pub(crate) written: Vec<Written>,
    /// A comparison of every row. It reads all that those two would, and more.
    pub(crate) sweep: Option<Comparison>,
}

impl Nomination {
    /// Whether `rows` stands for a list of keys, among which are those of deleted rows.
    pub(crate) fn lists_keys(&self) -> bool {
        self.rows == Some(Rows::Tracked)
    }

    /// The method's rows, unless they are stamped ones, whose number is of no use to a sweep.
    pub(crate) fn rows_to_count(&self) -> Option<&Rows> {
        let rows = self.rows.as_ref()?;
        let is_stamped = rows.has(|rows| matches!(rows, Rows::StampedSince { .. }));
        (self.sweep.is_none() || !is_stamped).then_some(rows)
    }
}

/// `marks` are `None` where nothing may be assumed: as in an initial load or a resync.
pub(crate) fn nominate(
    table: &Table,
    marks: Option<&Marks>,
    snapshot: &SnapshotInfo,
    logged: Option<&Logged>,
) -> Nomination {
    let marks = marks.filter(|marks| added_since(marks, table, snapshot).is_some());
    let method = method(table.settings());
    // A partition can bring rows along that the log never had.
    let is_unchanged = || marks.is_some_and(|marks| still_hold(marks, table, snapshot));
    let (candidates, keys) = match logged {
        Some(Logged::Keys(_, keys)) if is_unchanged() => (Candidates::NONE, Some(keys.clone())),
        _ => (method.candidates(table, marks, snapshot), None),
    };
    let schedule = method.schedule().unwrap_or(Sweep::Never);
    let least_time = method.least_time_between_sweeps(table);
    let is_due = marks.is_none_or(|marks| {
        let sees_imports = keys.is_some() || method.sees_imports(&marks.seen, snapshot);
        marks.owes_sweep
            || (snapshot.timeline.since(&marks.seen) == Since::Imported && !sees_imports)
            || sweep::is_due(schedule, least_time, marks.sweep, snapshot.clock)
    });
    let sweeps = candidates.needs_sweep || is_due;
    Nomination {
        rows: candidates.rows,
        keys,
        written: candidates.written,
        sweep: sweeps.then(|| sweep::compare(table, marks, snapshot)),
    }
}

pub(crate) fn fingerprint(table: &Table, snapshot: &SnapshotInfo) -> u64 {
    on_server(table.source.fingerprints[0].hash, snapshot)
}

fn on_server(fingerprint: u64, snapshot: &SnapshotInfo) -> u64 {
    let server = format!("{} {}", snapshot.cluster, snapshot.incarnation);
    xxh3_64_with_seed(server.as_bytes(), fingerprint)
}

/// The partitions that the table has gained since the marks were set. `None` if the marks mean
/// nothing: they are of another table or server, or of one that has gone back in time.
pub(crate) fn added_since(
    marks: &Marks,
    table: &Table,
    snapshot: &SnapshotInfo,
) -> Option<Vec<RelationId>> {
    let mut fingerprints = table.source.fingerprints.iter();
    let then = fingerprints
        .find(|fingerprint| on_server(fingerprint.hash, snapshot) == marks.fingerprint)?;
    (snapshot.timeline.since(&marks.seen) != Since::WentBack).then(|| then.without.clone())
}

/// Whether the marks are of the table just as it is.
pub(crate) fn still_hold(marks: &Marks, table: &Table, snapshot: &SnapshotInfo) -> bool {
    added_since(marks, table, snapshot).is_some_and(|added| added.is_empty())
}

/// A clock that was set back must not put anything off.
pub(crate) fn has_passed(since: Stamp, micros: i64, now: Stamp) -> bool {
    now < since || now - since >= micros
}

pub(crate) fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_each_method_adds_to_the_fingerprint_is_frozen() {
        let stamp = json!({
            "method": "timestamp", "modified": "at", "modified_unit": "s", "skew_margin": "2s",
        });
        let flag =
            json!({"method": "flag", "flag": {"column": "sent", "pending": "N", "done": "Y"}});
        let cases = [
            (json!({"method": "snapshot"}), json!([])),
            (json!({"method": "tracker", "sweep": "1h"}), json!([])),
            (stamp, json!(["at", "s", "2000000", null])),
            (flag, json!(["sent", "N", "Y"])),
            (
                json!({"method": "outbox", "order_by": "seq"}),
                json!(["seq"]),
            ),
        ];
        for (settings, frozen) in cases {
            let settings = TableConfig::from_row("parcel", &settings).unwrap();
            assert_eq!(json!(method(&settings).needs().settings), frozen);
        }
    }
}
