//! Places in the log, and which of its transactions a snapshot surely sees. Pure.
//!
//! Invariant: a horizon is read before its snapshot, and errs towards "not seen". Both servers send
//! a transaction before it shows, so that it has been received proves nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub(super) file: u64,
    pub(super) offset: u64,
}

/// A position, with the name of its file.
#[derive(Debug, Clone)]
pub(in crate::db::mysql) struct Bookmark {
    pub(super) name: String,
    pub(super) position: Position,
}

impl Bookmark {
    /// `name` is as in `binlog.000007`.
    pub(in crate::db::mysql) fn new(name: &str, offset: u64) -> Option<Self> {
        let file = name.rsplit_once('.')?.1.parse().ok()?;
        Some(Self {
            name: name.to_owned(),
            position: Position { file, offset },
        })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Transaction {
    /// Counted from 1 in each stream. 0 stands for all that came before the stream.
    pub(super) number: u64,
    /// The end of its first event.
    pub(super) position: Position,
    /// The id of the XA transaction that it commits.
    pub(super) commits: Option<Arc<str>>,
}

pub(super) enum Horizon {
    /// MariaDB says up to where its log is visible. Only `XA COMMIT` can show later than that, and
    /// its transaction is listed as prepared until it does. `None` if we have not asked for those.
    Visible {
        through: Position,
        prepared: Option<BTreeSet<String>>,
    },
    /// MySQL only says how many transactions are committing. It commits them in the order of its
    /// log, so at worst they are the last of those that we had received before we asked.
    Counted { received: u64, committing: u64 },
}

impl Horizon {
    pub(super) fn sees(&self, transaction: &Transaction) -> bool {
        match self {
            Self::Visible { through, prepared } => {
                let has_ended = |id: &str| prepared.as_ref().is_some_and(|it| !it.contains(id));
                transaction.position <= *through
                    && transaction.commits.as_deref().is_none_or(has_ended)
            }
            Self::Counted {
                received,
                committing,
            } => transaction.number + committing <= *received,
        }
    }
}
