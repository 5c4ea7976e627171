//! A document's method: its members. [`crate::cycle`] follows their changes up to the roots, so all
//! that is left to say here is when every document is read.

use std::time::Duration;

use super::{Candidates, Method};
use crate::checkpoint::Marks;
use crate::config::Sweep;
use crate::plan::Table;
use crate::plan::needs::Needs;
use crate::source::SnapshotInfo;

pub(super) struct DocumentMethod<'a> {
    pub(super) sweep: &'a Sweep,
    pub(super) least_time: &'a Duration,
}

impl Method for DocumentMethod<'_> {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn candidates(&self, table: &Table, _: Option<&Marks>, _: &SnapshotInfo) -> Candidates {
        Candidates {
            needs_sweep: table.document.iter().any(|it| it.is_blind),
            ..Candidates::NONE
        }
    }

    fn schedule(&self) -> Option<Sweep> {
        Some(*self.sweep)
    }

    fn least_time_between_sweeps(&self, _: &Table) -> Duration {
        *self.least_time
    }
}
