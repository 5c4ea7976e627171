//! Method `timestamp`: rows stamped at or after the high-water mark, less the skew margin.
//!
//! Invariant: every transaction that began before the mark had ended when the mark was set. The
//! mark is the database's clock, never a row's stamp, so a row from the future cannot drag it away;
//! and it is held back to before any open transaction began, so one that outlasts the margin loses
//! nothing. A column of versions needs neither clock nor margin: the last snapshot's position is
//! its mark.

use std::time::Duration;

use serde_json::json;

use super::{Candidates, Method, micros};
use crate::checkpoint::{Marks, SnapshotPosition, Stamp};
use crate::config::{StampUnit, Sweep};
use crate::event::json;
use crate::plan::Table;
use crate::plan::column::StampKind;
use crate::plan::needs::{ColumnRole, MethodColumn, Needs};
use crate::source::{Rows, Since, SnapshotInfo};

/// How far back a table without a mark is searched for uncommitted rows.
const LOOK_BACK: Duration = Duration::from_secs(3600);

pub(super) struct Timestamp<'a> {
    pub(super) modified: &'a str,
    pub(super) unit: &'a Option<StampUnit>,
    pub(super) skew_margin: &'a Duration,
    pub(super) timezone: &'a Option<String>,
    pub(super) sweep: &'a Sweep,
}

impl Timestamp<'_> {
    fn since_mark(&self, mark: Stamp, snapshot: &SnapshotInfo) -> Rows {
        let margin = micros(*self.skew_margin);
        self.stamped_since(mark.min(snapshot.clock).saturating_sub(margin))
    }

    fn stamped_since(&self, bound: Stamp) -> Rows {
        Rows::StampedSince {
            column: self.modified.to_owned(),
            unit: *self.unit,
            zone: self.timezone.clone(),
            bound,
        }
    }
}

impl Method for Timestamp<'_> {
    fn needs(&self) -> Needs {
        let role = ColumnRole::Stamp {
            has_unit: self.unit.is_some(),
            zone: self.timezone.clone(),
        };
        let unit = self.unit.map(|unit| match unit {
            StampUnit::Seconds => "s",
            StampUnit::Millis => "ms",
        });
        let margin = self.skew_margin.as_micros().to_string();
        Needs {
            column: Some(MethodColumn {
                name: self.modified.to_owned(),
                setting: "modified",
                role,
            }),
            settings: vec![
                json!(self.modified),
                json!(unit),
                json!(margin),
                json!(self.timezone),
            ],
            ..Needs::default()
        }
    }

    fn candidates(
        &self,
        table: &Table,
        marks: Option<&Marks>,
        snapshot: &SnapshotInfo,
    ) -> Candidates {
        let Some(marks) = marks else {
            return Candidates::SWEEP;
        };
        // An open transaction holds the mark still, but what the last cycle saw is not refetched.
        let unseen = match snapshot.timeline.since(&marks.seen) {
            Since::Nothing if table.source.plain => return Candidates::NONE,
            Since::Traceable if table.source.plain => Rows::UnseenAt(marks.seen.clone()),
            _ => Rows::All,
        };
        let Some(mark) = marks.high_water else {
            return Candidates::SWEEP;
        };
        let data_type = table.source.method_type.as_ref();
        if data_type.is_some_and(|column| column.stamp == Some(StampKind::Version)) {
            return Candidates::only(Rows::VersionedSince {
                column: self.modified.to_owned(),
                position: marks.seen.clone(),
            });
        }
        Candidates::only(self.since_mark(mark, snapshot).and(unseen))
    }

    fn recent(&self, marks: Option<&Marks>, snapshot: &SnapshotInfo) -> Option<Rows> {
        let mark = marks
            .and_then(|marks| marks.high_water)
            .unwrap_or(snapshot.clock - micros(LOOK_BACK));
        snapshot.current_to.map(|_| self.since_mark(mark, snapshot))
    }

    /// Only a sweep finds a transaction that was long open on the other server, so one must come.
    fn sees_imports(&self, earlier: &SnapshotPosition, snapshot: &SnapshotInfo) -> bool {
        *self.sweep != Sweep::Never && snapshot.timeline.dates_imports_since(earlier)
    }

    fn sample(&self, now: Stamp) -> Rows {
        self.stamped_since(now)
    }

    fn schedule(&self) -> Option<Sweep> {
        Some(*self.sweep)
    }

    fn show_mark(&self, marks: &Marks, _: &SnapshotInfo) -> Option<String> {
        marks
            .high_water
            .map(|mark| format!("{}Z", json::micros(mark)))
    }
}
