//! What a server with partitions, counts of writes and shared snapshots offers: PostgreSQL, today.
//!
//! Invariant: all of this only saves time. A cycle without it reads more, and publishes the same.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Count, Question, Read, Rows};
use crate::error::Result;
use crate::plan::Table;
use crate::plan::catalog::RelationId;

pub(crate) trait Extras {
    /// Asks for the counts of these relations' writes, from the next snapshot on.
    fn watch(&mut self, relations: Vec<RelationId>);
    /// Partitions without rows may be left out.
    fn count_by_partition(&mut self, question: &Question) -> Result<BTreeMap<RelationId, Count>>;
    /// The rows of these partitions of one table, in a form that spares a scan of the others.
    fn rows_of(&mut self, partitions: &[RelationId]) -> Result<Rows>;
    /// Lets more connections share the snapshot and keep rows in `spill`. Returns their total.
    fn share(&mut self, spill: &Path) -> Result<usize>;
    /// Names the likely next reads, in order, so that those connections can fetch them early.
    fn announce(&mut self, reads: &[(&Table, Read)]) -> Result<()>;
}
