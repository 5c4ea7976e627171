//! The [`Executor`] that writes by rows, with plain statements.
//!
//! Invariant: every written row is read back, since a server rounds, pads and cuts in silence.

mod batches;
mod bulk_update;
mod change;
mod joint;
mod load;
mod proof;
mod statements;
mod stored;
mod values;

use std::borrow::Cow;

use super::{SqlType, Visit};
use crate::config::TableName;
use crate::db::text::TextFormat;
use crate::db::write::{
    Executor, Matched, TableLoad, TargetServer, TargetTable, TargetType, VisitDigest, Write,
};
use crate::error::Result;
use crate::event::original::Original;
use crate::source::Stamp;
use crate::target::{EventRow, RowDigest, WriteResult};
use stored::each_stored;
pub(crate) use {batches::*, change::*, joint::JointUpdate, statements::*, values::*};

/// A row takes several times its size as text, and is held twice while it is read back.
const ROWS_A_PART: usize = 5000;
/// Each value takes some 60 bytes, however short it is.
const VALUES_A_PART: usize = 200_000;

/// How many rows are planned, written and read back at once.
fn rows_a_part(table: &TargetTable<impl TargetType>) -> usize {
    let rows = (VALUES_A_PART / table.columns.len().max(1)).max(1);
    // A table without a key is scanned for each part.
    if table.is_keyless {
        rows
    } else {
        rows.min(ROWS_A_PART)
    }
}

/// How a column's values are written as literals, and compared once they are read back. Pure.
pub(crate) trait WrittenType: SqlType + TargetType {
    const ROWS_AN_INSERT: usize;
    /// Whether an update also names the columns that keep their values.
    const SETS_EVERY_COLUMN: bool;

    /// An event's text, spelled as the column's own values are.
    fn respell(&self, format: &TextFormat, text: String) -> String;
    /// Whether the column stores this value, which the event only comes near.
    fn holds(&self, original: Original) -> bool;
    /// [`Self::respell`] for an original that the column holds. `text` is the event's, or empty.
    fn respell_original(&self, format: &TextFormat, original: Original, text: String) -> String;
    /// A value to set first, if the server would take an update from `old` to `new` for no change.
    fn detour(&self, _name: &str, _old: &str, _new: &str) -> Option<String> {
        None
    }
    /// Whether the server stores the value only for a session that is not strict.
    fn needs_leniency(&self, _text: &str) -> bool {
        false
    }
    /// A text that is the same for every spelling of a value.
    fn normalized<'a>(&self, text: &'a str) -> Cow<'a, str>;
    /// The SQL for a date with a time in UTC.
    fn instant(text: &str) -> String;
    /// An `UPDATE` or a `DELETE` that stops after one row. `rest` follows the `verb`.
    fn on_one_row(verb: &str, rest: &str) -> String;
    /// [`SqlType::is_one_of`] for at least one key, in a form that stays cheap however many there
    /// are. `None` if the server has none for these columns.
    fn is_listed(_columns: &[(&str, &Self)], _keys: &[Vec<String>]) -> Option<String> {
        None
    }
}

/// A foreign key, as its header's table sees it.
pub(crate) struct Referrer {
    /// The details' table, as SQL.
    pub(crate) detail: String,
    pub(crate) from: Vec<String>,
    pub(crate) to: Vec<String>,
    pub(crate) acts_on_update: bool,
    pub(crate) acts_on_delete: bool,
}

pub(crate) type Work<'a, S> = &'a mut dyn FnMut(&mut S) -> WriteResult;

/// What a server supplies to be written by rows.
pub(crate) trait RowServer: TargetServer<Type: WrittenType> {
    fn select(&self, query: &str, visit: Visit<Self::Type>) -> WriteResult;
    /// Runs statements that write this table.
    fn run_on(&mut self, table: &TargetTable<Self::Type>, script: &str) -> WriteResult;
    /// A condition that finds these rows and few others, if that is cheaper than to list their keys.
    fn dense_range(
        &self,
        _table: &TargetTable<Self::Type>,
        _rows: &[&Values],
    ) -> Result<Option<String>> {
        Ok(None)
    }
    /// One statement for all of the rows, if the server has one for their columns.
    fn joint_update(&self, _update: &JointUpdate<Self::Type>) -> Option<String> {
        None
    }
    /// For writes with a value that [`WrittenType::needs_leniency`].
    fn leniently(&mut self, work: Work<Self>) -> WriteResult {
        work(self)
    }
    /// Leaves nothing behind if the work is refused.
    fn all_or_nothing(&mut self, savepoint: &str, work: Work<Self>) -> WriteResult;

    /// The foreign keys in force that refer to this table.
    fn referrers(&mut self, header: &TableName) -> Result<Vec<Referrer>>;
    /// Carries the changes out while their foreign keys neither check nor act.
    fn write_unchecked(
        &mut self,
        changes: &[TableSteps<Self::Type>],
        checks: Checks,
    ) -> WriteResult;
    /// The same for work on whole tables, whose foreign keys are checked at the commit.
    fn load_unchecked(&mut self, tables: &[&TableName], work: Work<Self>) -> WriteResult;
}

impl<S: RowServer> Executor for S {
    fn bulk_insert(&mut self, (table, batch): &Write<S::Type>, are_new: bool) -> WriteResult<bool> {
        self.all_or_nothing("all_parts", &mut |server| {
            for rows in batch.rows.chunks(rows_a_part(table)) {
                let change =
                    TableSteps::new(table, batch.at).plan(server, batch.op, rows, are_new)?;
                write_changes(server, vec![change])?;
            }
            Ok(())
        })?;
        Ok(true)
    }

    fn write(&mut self, writes: &[Write<S::Type>]) -> WriteResult {
        if let [only] = writes
            && bulk_update::write(self, only)?
        {
            return Ok(());
        }
        let mut changes = Vec::new();
        for (table, batch) in writes {
            changes.push(TableSteps::new(table, batch.at).plan(
                self,
                batch.op,
                &batch.rows,
                false,
            )?);
        }
        write_changes(self, changes)
    }

    /// Rows come in no useful order, so foreign keys are checked only at the commit.
    fn load(&mut self, loads: &[TableLoad<S::Type>], prunes: bool, at: Stamp) -> Result<()> {
        let names: Vec<_> = loads.iter().map(|(table, _)| &table.name).collect();
        let loaded = self.load_unchecked(&names, &mut |server| {
            for load in loads {
                let loaded = load::run(server, load, prunes, at);
                loaded.map_err(|error| error.into_error(load.1.about()))?;
            }
            Ok(())
        });
        loaded.map_err(|error| error.into_error("the load"))
    }

    fn digest_stored(&self, table: &Matched<S>, visit: VisitDigest) -> WriteResult {
        let mut visit = |row: &[_], _| visit(Values::of_stored(table, row).into_digest(table));
        each_stored(self, table, &is_live(table), &mut visit)
    }

    fn digest_published(
        &self,
        table: &Matched<S>,
        rows: &[EventRow],
    ) -> WriteResult<Vec<RowDigest>> {
        let digest = |row: &EventRow| Ok(Values::of_event(table, row.image)?.into_digest(table));
        rows.iter().map(digest).collect()
    }
}
