//! The back end of servers that take and give rows one by one, in plain SQL, and do not say who
//! wrote a row. Those are MySQL and SQL Server.
//!
//! Invariant: nothing here names a driver or knows which server it serves. A server supplies its
//! [`Connection`], its [`Syntax`](syntax::Syntax), its [`SqlType`]s, and as a
//! [`Server`] its catalog and its way with locks.

mod ack_tokens;
mod connection;
pub(super) mod decoder;
pub(super) mod failure;
mod key_order;
pub(super) mod login;
mod pipeline;
mod server;
mod snapshot;
mod source;
pub(super) mod syntax;
pub(super) mod tracker;
mod unseen;
pub(super) mod write;

use std::borrow::Cow;

pub(super) use super::sql::{joined, list, subquery};
use crate::event::original::Spelling;
use crate::event::unfit::Unfit;
use crate::plan::column::{Conversion, DataType};
pub(super) use ack_tokens::Pending;
pub(super) use connection::Connection;
pub(super) use key_order::{Division, ROWS_A_SHORT_STATEMENT};
pub(super) use server::{CatalogRequest, Server, ServerSnapshot};
pub(super) use source::SqlSource;

/// A column's type on one kind of server. Pure.
pub(crate) trait SqlType: Clone {
    /// As the driver gives it.
    type Value;
    type Codec: Send;

    fn of(data_type: &DataType) -> Self;
    fn identifier(column: &str) -> String;
    fn selection(&self, column: &str, budget: Option<usize>) -> Selection;
    /// The SQL for the number of a value's bytes, if it can be large.
    fn size(&self, _column: &str) -> Option<String> {
        None
    }
    /// The SQL for a selected value where the condition holds, and else NULL.
    fn only_if(&self, condition: &str, value: &str) -> String {
        format!("CASE WHEN {condition} THEN {value} END")
    }

    fn codec(&self, conversion: &Conversion) -> Self::Codec;
    /// Appends the value in Avro.
    fn put(codec: &Self::Codec, out: &mut Vec<u8>, value: &Self::Value) -> Result<(), Unfit>;
    /// `None` for a value that is published exactly, or not at all.
    fn inexact(_codec: &Self::Codec, _value: &Self::Value) -> Option<Inexact<Self::Value>> {
        None
    }
    fn is_null(value: &Self::Value) -> bool;
    fn integer(value: &Self::Value) -> Option<i64>;
    /// Tells one version of a row from the next. Checkpoints hold it, so it is a format.
    fn digest(values: &[Self::Value]) -> u64;

    /// A text that names the value exactly.
    fn text<'a>(&self, value: &'a Self::Value) -> Result<Cow<'a, str>, Unfit>;
    /// The inverse of [`Self::text`], for the keys that a server's log names.
    fn value(&self, _text: &str) -> Option<Self::Value> {
        None
    }
    /// A value's text as SQL. `None` if it is no value of the type.
    fn sql(&self, text: &str) -> Option<String>;
    /// Whether `true` and `false` are stored as 1 and 0.
    fn takes_truth_as_digit(&self) -> bool;
    /// Whether an index orders its values as `<` does, and so finds a range of them.
    fn has_ranges(&self) -> bool;
    /// [`Self::sql`], for a comparison that the column's index can serve.
    fn bound(&self, text: &str) -> Option<String> {
        self.sql(text)
    }
    /// A condition that no collation widens: the columns hold just these values, given as SQL.
    fn is_exactly(columns: &[(&str, &Self)], values: &[String]) -> String;
    /// The same for any of several keys, of which none has a NULL.
    fn is_one_of(columns: &[(&str, &Self)], keys: &[Vec<String>]) -> String;
    /// Like [`Self::is_one_of`], but as the columns' collations compare. There is at least one set.
    fn equals_one_of(columns: &[(&str, &Self)], sets: &[Vec<String>]) -> String;
}

/// What a `SELECT` asks for to read one column.
pub(crate) struct Selection {
    /// NULL in place of a value that has more bytes than the budget.
    pub(crate) value: String,
    /// If there can be such a value: NULL for any other, and else a number that stands for it.
    pub(crate) checksum: Option<String>,
}

/// A value that an event can only come near.
pub(crate) struct Inexact<V> {
    /// How `text`, the value's original, is spelt.
    pub(crate) spelling: Spelling,
    pub(crate) text: String,
    /// What is published in its place, unless the codec itself comes near it.
    pub(crate) stand_in: Option<V>,
    /// The value is published as NULL, except in a key.
    pub(crate) is_null: bool,
}

impl<V> Inexact<V> {
    /// For a value that its codec itself comes near.
    pub(crate) fn new(spelling: Spelling, text: String) -> Self {
        Self {
            spelling,
            text,
            stand_in: None,
            is_null: false,
        }
    }
}

/// Takes each of a query's rows.
pub(crate) type Visit<'a, T> =
    &'a mut dyn FnMut(&[<T as SqlType>::Value]) -> crate::error::Result<()>;

/// The names of columns have no letter case.
pub(super) fn is_same_name(first: &str, second: &str) -> bool {
    first.to_lowercase() == second.to_lowercase()
}
