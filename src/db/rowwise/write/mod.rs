//! Writes a target's rows with plain statements.
//!
//! Invariant: a server rounds, pads and cuts values without a word, so every row that is written is read back.

pub(crate) mod batches;
pub(crate) mod digest;
pub(crate) mod load;
pub(crate) mod refusal;
pub(crate) mod statements;
pub(crate) mod table;
pub(crate) mod values;

use std::borrow::Cow;
use std::rc::Rc;

use super::{SqlType, Visit};
use crate::config::TableName;
use crate::db::text::TextFormat;
use crate::error::Result;
use crate::event::original::Original;
use crate::target::TableMapping;
use batches::{Change, Checks};
use refusal::Outcome;
use table::Table;

/// The type of a target's column. Pure.
pub(crate) trait TargetType: SqlType {
    const ROWS_AN_INSERT: usize;
    /// Whether an update also names the columns that keep their values.
    const SETS_EVERY_COLUMN: bool;

    fn declared(&self) -> &str;
    fn is_number(&self) -> bool;
    /// How a column of this type can mark a deleted row.
    fn marking(&self) -> Option<Marking>;
    /// An event's text, as the column's own values are written.
    fn respell(&self, format: &TextFormat, text: String) -> String;
    /// Whether the column stores this value, which the event only comes near.
    fn holds(&self, _original: Original) -> bool {
        false
    }
    /// [`Self::respell`] for an original that the column holds. `published` is the event's text.
    fn respell_original(&self, format: &TextFormat, original: Original, _published: Option<String>) -> String {
        self.respell(format, original.text.to_owned())
    }
    /// A value to give the column first, if the server would skip an update from `old` to `new` as no change.
    fn detour(&self, _name: &str, _old: &str, _new: &str) -> Option<String> {
        None
    }
    /// Whether the server stores the value only for a session that is not strict.
    fn needs_leniency(&self, _text: &str) -> bool {
        false
    }
    /// The same for every spelling of a value.
    fn normalized<'a>(&self, text: &'a str) -> Cow<'a, str>;
    /// The SQL for a date with a time in UTC.
    fn instant(text: &str) -> String;
    /// An `UPDATE` or a `DELETE` that stops after one row. `rest` follows the `verb`.
    fn on_one_row(verb: &str, rest: &str) -> String;
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Marking {
    AsTrue,
    WithTheTime,
}

/// A target within its transaction.
pub(crate) trait Writer: Sized {
    type Type: TargetType;

    /// The table, ready to be written.
    fn table(&mut self, mapping: &TableMapping) -> Result<Rc<Table<Self::Type>>>;
    /// The table as it is, if there is one.
    fn existing_table(&mut self, mapping: &TableMapping) -> Result<Option<Rc<Table<Self::Type>>>>;
    fn select(&self, query: &str, visit: Visit<Self::Type>) -> Outcome;
    /// Runs statements that write this table.
    fn run(&mut self, table: &Table<Self::Type>, script: &str) -> Outcome;
    /// For writes with a value that [`TargetType::needs_leniency`].
    fn leniently(&mut self, work: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        work(self)
    }
    /// Leaves nothing behind if the work is refused.
    fn all_or_nothing(&mut self, savepoint: &str, work: impl FnOnce(&mut Self) -> Outcome) -> Outcome;

    /// Whether a foreign key's action would change a detail for one of these steps.
    fn would_act(&mut self, changes: &[Change<Self::Type>]) -> Outcome<bool>;
    /// Carries the changes out while their foreign keys neither check nor act.
    fn carry_out_unchecked(&mut self, changes: &[Change<Self::Type>], checks: Checks) -> Outcome;
    /// The same for work on whole tables. Their foreign keys are checked at the commit.
    fn load_unchecked(&mut self, tables: &[TableName], work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()>;
}
