//! What is asked of a driver.
//!
//! Invariant: every call has a deadline, and a statement that is no longer waited for is cancelled.

use std::borrow::Cow;
use std::time::Duration;

use super::failure::Answered;
use super::write::WrittenType;
use super::{SqlType, Visit};
use crate::db::kept::Kept;
use crate::error::{Error, Result};

/// A row of numbers, texts and NULLs.
pub(crate) type PlainRow = Vec<Option<Vec<u8>>>;

/// A blocking connection.
pub(crate) trait Connection: Send + Sized {
    type Address;
    type Type: WrittenType;
    /// Has the connection read without waiting for commits.
    const READ_UNCOMMITTED: &str;

    fn open(address: &Self::Address, timeout: Duration) -> Result<Self>;
    fn open_another(&self) -> Result<Self>;
    /// Keeps the second connection. Both close together, since a new one may reach another server.
    fn second(&self) -> &Kept<Box<Self>>;
    /// Asked before a connection that has been idle is used again.
    fn is_open(&self) -> bool {
        true
    }
    /// Runs our own statements, several at a time. Never for users' SQL, which `;` would end.
    fn run(&self, sql: &str) -> Answered;
    /// After an error of `visit` the connection must be dropped.
    fn stream(&self, query: &str, visit: Visit<Self::Type>) -> Answered;
    /// The bytes of a text, or the digits of an integer. `None` for NULL.
    fn plain(value: &<Self::Type as SqlType>::Value) -> Option<Cow<'_, [u8]>>;
    /// The error for an answer of the wrong form.
    fn unexpected(&self) -> Error;

    /// The second connection is in no transaction, sees uncommitted rows, and publishes none.
    fn with_second<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let open = || {
            let second = self.open_another()?;
            second.run(Self::READ_UNCOMMITTED)?;
            Ok(Box::new(second))
        };
        self.second().close_unless(|second| second.is_open());
        self.second().with(open, |second| work(second))
    }

    fn plain_rows(&self, query: &str) -> Result<Vec<PlainRow>> {
        let mut rows = Vec::new();
        self.stream(query, &mut |row| {
            let owned = |value| Self::plain(value).map(Cow::into_owned);
            rows.push(row.iter().map(owned).collect());
            Ok(())
        })?;
        Ok(rows)
    }

    /// The one value of a query.
    fn scalar<T: std::str::FromStr>(&self, query: &str) -> Result<T> {
        let bytes = self.plain_rows(query)?.pop().and_then(|mut row| row.pop()?);
        bytes
            .and_then(|bytes| str::from_utf8(&bytes).ok()?.parse().ok())
            .ok_or_else(|| self.unexpected())
    }
}
