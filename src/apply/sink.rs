//! Where `apply` delivers to. A new kind of destination only has to implement [`Sink`].
//!
//! Invariant: all writes and loads stand between [`Sink::begin`] and [`Sink::advance`], and a sink
//! is thrown away after any error. A sink that cannot undo what came since `begin` gets it again,
//! from its stored position.

use std::collections::BTreeSet;
use std::time::Duration;

use super::feed::EndedCycle;
use super::mutation::Mutation;
use super::position::Position;
use super::stepwise::Outlet;
use crate::config::TableName;
use crate::error::Result;
use crate::source::Stamp;
pub(super) use crate::target::LoadVerdict;
use crate::target::queue::Answer;
use crate::target::{Contents, TableMapping, Verdict};

/// The arguments of [`Sink::begin`], for work that a sink begins by itself.
pub(crate) type Standing<'a> = (&'a Position, &'a BTreeSet<TableName>);

pub(crate) type OpenSink = Box<dyn Fn() -> Result<Box<dyn Sink>>>;

pub(crate) trait Sink {
    /// How far the sink has come.
    fn position(&mut self) -> Result<Position>;
    /// Takes the sink for work that goes on from `position`, or fails as fenced if another
    /// subscriber has moved it. `tables` are the sink's names for all of the connector's tables.
    fn begin(&mut self, position: &Position, tables: &BTreeSet<TableName>) -> Result<()>;
    /// Takes all of the mutations or none. They are of one table and kind, with distinct keys.
    fn write(&mut self, batch: &[&Mutation]) -> Result<Answer>;
    /// Gives the tables these rows, as of the time `at`. With `prunes`, it also removes all others.
    /// After a refusal the sink is thrown away, and the next may get the rows by [`Self::write`].
    fn load(&mut self, tables: &[&dyn Contents], prunes: bool, at: Stamp) -> Result<LoadVerdict>;
    /// Makes the work since `begin` last, with the position. `written` are the tables it touched.
    fn advance(&mut self, position: &Position, written: &[&TableMapping]) -> Result<Verdict>;

    /// A sink that cannot undo a write gets all of its rows through this, and none by `write` or
    /// `load`.
    fn outlet(&mut self) -> Option<&mut dyn Outlet> {
        None
    }

    /// Whether a key change must come as a delete and a create, and not as one update.
    fn splits_key_changes(&self) -> bool {
        true
    }

    /// Whether updates must come with their old rows.
    fn wants_old_rows(&self) -> bool {
        false
    }

    /// Whether a document must come as its key and one column of JSON, and not as nested rows.
    fn wants_json_columns(&self) -> bool {
        false
    }

    /// Until the next [`Self::begin`], leaves no check to [`Self::advance`].
    fn check_each_write(&mut self) -> Result<()> {
        Ok(())
    }

    /// The most mutations that one [`Self::write`] takes.
    fn max_rows(&self, _table: &TableMapping) -> usize {
        usize::MAX
    }

    /// How much is gathered for one batch.
    fn batch_bytes(&self) -> usize {
        4 << 20
    }

    /// Takes a batch of any length by a faster way. `false` if there is none for this batch.
    /// It may mark mutations as new.
    fn write_in_bulk(&mut self, _batch: &mut [Mutation]) -> Result<bool> {
        Ok(false)
    }

    /// Takes mutations of any tables and kinds that are valid only together, if the sink can.
    fn write_together(&mut self, _mutations: &[&Mutation]) -> Result<Answer> {
        Ok(Answer::Later)
    }

    /// Is told which cycle the next writes are of. Rows that have waited may be among them.
    fn begin_cycle(&mut self, _cycle: &EndedCycle) -> Result<()> {
        Ok(())
    }

    /// Is told that a cycle has no further events.
    fn end_cycle(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether to advance at the end of this cycle, though more have ended.
    fn is_due_to_advance(&self) -> bool {
        true
    }

    /// Is told of each table's columns once, since a table without rows or a column without values
    /// has no event. `is_latest` unless the sink may have had later columns already.
    /// Names the source's tables for which [`Self::drop_surplus`] has anything to drop.
    fn announce(
        &mut self,
        _: Standing,
        _tables: &[&TableMapping],
        _is_latest: bool,
    ) -> Result<BTreeSet<TableName>> {
        Ok(BTreeSet::new())
    }

    /// Drops the columns that the sink has created and that these latest mappings lack.
    fn drop_surplus(&mut self, _: Standing, _tables: &[&TableMapping]) -> Result<()> {
        Ok(())
    }

    /// May remove what it has kept for long enough. It is asked whenever it has caught up.
    fn tidy(&mut self) -> Result<()> {
        Ok(())
    }

    /// How much longer a running `apply` lets cycles gather before it brings the next.
    fn pause(&self) -> Duration {
        Duration::ZERO
    }

    /// Is told of all the tables that it follows, when it has caught up for the first time.
    fn caught_up(&mut self, _: Standing, _tables: &[&TableMapping]) -> Result<()> {
        Ok(())
    }
}
