//! The [`Executor`] that writes by rows, with plain statements.
//!
//! Invariant: a server rounds, pads and cuts values without a word, so every row that is written is
//! read back.

pub(crate) mod batches;
pub(crate) mod change;
mod load;
pub(crate) mod statements;
pub(crate) mod values;

use std::borrow::Cow;

use super::{SqlType, Visit};
use crate::config::TableName;
use crate::db::text::TextFormat;
use crate::db::write::server::{Executor, Load, Matched, TargetServer, VisitDigest, Write};
use crate::db::write::table::{TargetTable, TargetType};
use crate::error::Result;
use crate::event::original::Original;
use crate::source::Stamp;
use crate::target::{Batch, Row, RowDigest, TableMapping, WriteResult};
use batches::Checks;
use change::Change;
use values::Values;

/// A row takes several times its size as text, and is held twice while it is read back.
const ROWS_A_PART: usize = 5000;

/// How a column's values are written as literals, and compared once they are read back. Pure.
pub(crate) trait WrittenType: SqlType + TargetType {
    const ROWS_AN_INSERT: usize;
    /// Whether an update also names the columns that keep their values.
    const SETS_EVERY_COLUMN: bool;

    fn is_number(&self) -> bool;
    /// An event's text, spelled as the column's own values are.
    fn respell(&self, format: &TextFormat, text: String) -> String;
    /// Whether the column stores this value, which the event only comes near.
    fn holds(&self, original: Original) -> bool;
    /// [`Self::respell`] for an original that the column holds. `published` is the event's text.
    fn respell_original(
        &self,
        format: &TextFormat,
        original: Original,
        published: Option<String>,
    ) -> String;
    /// A value to give the column first, if the server would skip an update from `old` to `new` as
    /// no change.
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

/// What a server supplies to be written by rows.
pub(crate) trait RowServer: TargetServer<Type: WrittenType> {
    fn select(&self, query: &str, visit: Visit<Self::Type>) -> WriteResult;
    /// Runs statements that write this table.
    fn run_on(&mut self, table: &TargetTable<Self::Type>, script: &str) -> WriteResult;
    /// For writes with a value that [`WrittenType::needs_leniency`].
    fn leniently(&mut self, work: impl FnOnce(&mut Self) -> WriteResult) -> WriteResult {
        work(self)
    }
    /// Leaves nothing behind if the work is refused.
    fn all_or_nothing(
        &mut self,
        savepoint: &str,
        work: impl FnOnce(&mut Self) -> WriteResult,
    ) -> WriteResult;

    /// The foreign keys in force that refer to this table.
    fn referrers(&mut self, header: &TableName) -> Result<Vec<Referrer>>;
    /// Carries the changes out while their foreign keys neither check nor act.
    fn carry_out_unchecked(
        &mut self,
        changes: &[Change<Self::Type>],
        checks: Checks,
    ) -> WriteResult;
    /// Does work on whole tables while their foreign keys neither check nor act. The keys are
    /// checked at the commit.
    fn load_unchecked(
        &mut self,
        tables: &[TableName],
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()>;
}

impl<S: RowServer> Executor for S {
    fn bulk_insert(
        &mut self,
        table: &Matched<Self>,
        batch: &Batch,
        are_new: bool,
    ) -> WriteResult<bool> {
        let rows_a_part = if table.is_keyless {
            usize::MAX
        } else {
            ROWS_A_PART
        };
        self.all_or_nothing("all_parts", |server| {
            for rows in batch.rows.chunks(rows_a_part) {
                let part = Batch {
                    rows: rows.to_vec(),
                    ..*batch
                };
                let change = Change::plan(server, table, &part, are_new)?;
                batches::write(server, vec![change])?;
            }
            Ok(())
        })?;
        Ok(true)
    }

    fn write(&mut self, writes: &[Write<S::Type>]) -> WriteResult {
        let changes = writes
            .iter()
            .map(|(table, batch)| Change::plan(self, table, batch, false));
        let changes = changes.collect::<WriteResult<_>>()?;
        batches::write(self, changes)
    }

    /// Rows come in no useful order, so foreign keys are checked only at the commit.
    fn load(&mut self, loads: &[Load<S::Type>], prunes: bool, at: Stamp) -> Result<()> {
        let names: Vec<_> = loads.iter().map(|(table, _)| table.name.clone()).collect();
        self.load_unchecked(&names, |server| {
            for (table, contents) in loads {
                let load = load::TableLoad {
                    table,
                    contents: *contents,
                    at,
                };
                load.run(server, prunes)
                    .map_err(|error| error.into_error(contents.about()))?;
            }
            Ok(())
        })
    }

    fn digest_stored(&self, table: &TargetTable<S::Type>, visit: VisitDigest) -> WriteResult {
        let is_live = statements::is_live(table);
        change::each_stored(self, table, &is_live, &mut |values, _| {
            visit(values.into_digest(table))
        })
    }

    fn digest_published(
        &self,
        table: &TargetTable<S::Type>,
        mapping: &TableMapping,
        rows: &[Row],
    ) -> WriteResult<Vec<RowDigest>> {
        let digest =
            |row: &Row| Ok(Values::of_event(table, mapping, row.image)?.into_digest(table));
        rows.iter().map(digest).collect()
    }
}
