//! What a server with partitions, counts of writes and shareable snapshots offers. Today that is
//! PostgreSQL.
//!
//! Invariant: all of this only saves time. A cycle without it reads more, and publishes the same.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Count, Question, Read, Rows};
use crate::error::Result;
use crate::plan::Table;
use crate::plan::catalog::RelationId;

pub(crate) trait Extras {
    /// Asks for [`SnapshotInfo::writes`](super::SnapshotInfo::writes) of these relations, from the
    /// next snapshot on.
    fn watch(&mut self, relations: Vec<RelationId>);
    /// Partitions without rows may be left out.
    fn count_by_partition(&mut self, question: &Question) -> Result<BTreeMap<RelationId, Count>>;
    /// The rows of these partitions of one table, in a form that spares the server a scan of the
    /// others.
    fn rows_of(&mut self, partitions: &[RelationId]) -> Result<Rows>;
    /// Lets further connections share the snapshot and keep rows in `spill`. Returns how many there
    /// are in all.
    fn share(&mut self, spill: &Path) -> Result<usize>;
    /// Names the reads that will probably come next, in their order, so that those connections can
    /// fetch them early.
    fn announce(&mut self, reads: &[(&Table, Read)]) -> Result<()>;
}
