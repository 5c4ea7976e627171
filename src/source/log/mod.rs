//! What a database's log says: which keys to read, and when.
//!
//! Invariant: the log only says where to look. Values come from the snapshot, and wherever the log
//! is in doubt the answer is a sweep.

mod bell;
mod keys;

use std::time::Duration;

use crate::checkpoint::LogMark;
use crate::plan::Table;
pub(crate) use bell::{Bell, Waking};
pub(crate) use keys::{KeyList, Keys};

/// A table that is [`Logged::Starting`] for longer is `Unavailable`, so that `status` says why.
pub(crate) const LONGEST_START: Duration = Duration::from_secs(5);

/// A table whose method is `log`.
#[derive(Clone, Copy)]
pub(crate) struct Followed<'a> {
    pub(crate) table: &'a Table,
    /// The last snapshot whose changes to the table have all been published.
    pub(crate) published: Option<LogMark>,
}

/// What has been written to a table between [`Followed::published`] and this snapshot.
#[derive(Debug, Clone)]
pub(crate) enum Logged {
    /// The log cannot be had for it. The text gives the cause, and any remedy.
    Unavailable(String),
    /// The log will serve shortly, and rings the bell then.
    Starting,
    /// Any row may have been written. From this snapshot on, the log has every write.
    Gap(LogMark),
    /// No rows but those with these keys.
    Keys(LogMark, Keys),
}

impl Logged {
    pub(crate) fn obstacle(&self) -> Option<String> {
        match self {
            Self::Unavailable(cause) => Some(cause.clone()),
            Self::Starting | Self::Gap(_) | Self::Keys(..) => None,
        }
    }

    /// What the table's marks hold once this snapshot has been published.
    pub(crate) fn mark(&self) -> Option<LogMark> {
        match self {
            Self::Unavailable(_) | Self::Starting => None,
            Self::Gap(mark) | Self::Keys(mark, _) => Some(*mark),
        }
    }
}
