//! Method `snapshot`: a sweep in every cycle. It needs nothing but the right to read.

use super::{Candidates, Method};
use crate::checkpoint::Marks;
use crate::plan::Table;
use crate::plan::needs::Needs;
use crate::source::SnapshotInfo;

pub(super) struct SnapshotMethod;

impl Method for SnapshotMethod {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn candidates(&self, _: &Table, _: Option<&Marks>, _: &SnapshotInfo) -> Candidates {
        Candidates::SWEEP
    }
}
