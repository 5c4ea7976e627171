//! Which rows to read, the form in which they arrive, and how they are acknowledged.
//!
//! Each value here says all that a back end needs, so that none asks which method it serves.

use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;

use crate::checkpoint::{SnapshotPosition, Stamp};
use crate::config::StampUnit;
use crate::event::row::Fault;
use crate::plan::Table;
use crate::plan::catalog::RelationId;

/// Some of a table's rows. Every back end answers for every variant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Rows {
    All,
    /// At least those whose last write this position did not see.
    UnseenAt(SnapshotPosition),
    /// These rows, and all of some partitions.
    AlsoIn {
        rows: Box<Rows>,
        partitions: Vec<RelationId>,
    },
    /// Those that are stored on these pages of the table, or of any of its partitions. A back end
    /// without pages has all rows on the last one, so that a load which goes on from any page
    /// misses none.
    OnPages(Range<u64>),
    /// A condition that the same back end has handed out.
    Described(String),
    AllOf(Vec<Rows>),
    Except(Box<Rows>),
    /// Those that meet an operator's SQL condition.
    Matching(String),
    /// Only rows surely last written after this position: none, where the back end cannot tell.
    WrittenAfter(SnapshotPosition),
    /// `zone` is that of a column without one; `None` is the database's.
    StampedSince {
        column: String,
        unit: Option<StampUnit>,
        zone: Option<String>,
        bound: Stamp,
    },
    /// At least those whose version, in this column, the position did not see.
    VersionedSince {
        column: String,
        position: SnapshotPosition,
    },
    Flagged {
        column: String,
        value: String,
    },
    /// Those whose keys are in the tracker.
    Tracked,
    /// The first rows, in the column's order.
    Oldest {
        column: String,
        count: usize,
    },
    /// An outbox's rows with these ids.
    Listed(Vec<String>),
    /// Those whose columns equal one of these sets of values, as the server compares them.
    Holding(Arc<Values>),
}

/// Values to look for in some columns. Few enough for one statement.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Values {
    pub(crate) fields: Vec<usize>,
    /// Each has a text for each field, in the back end's own spelling. None is NULL.
    pub(crate) sets: Vec<Vec<String>>,
}

impl Values {
    /// The most sets that one statement should name.
    pub(crate) const MOST_SETS: usize = 5000;
}

impl Rows {
    pub(crate) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::All, rows) | (rows, Self::All) => rows,
            (first, second) => Self::AllOf(vec![first, second]),
        }
    }

    pub(crate) fn others(self) -> Self {
        Self::Except(Box::new(self))
    }

    /// Whether this, or any condition within it, passes the test.
    pub(crate) fn has(&self, test: fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::AllOf(parts) => parts.iter().any(|part| part.has(test)),
                Self::AlsoIn { rows, .. } | Self::Except(rows) => rows.has(test),
                _ => false,
            }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Read<'a> {
    /// The published columns, and whether each row is among the `expected`.
    Images {
        rows: &'a Rows,
        expected: Option<&'a Rows>,
    },
    /// An outbox's columns, and the writer and place of each row.
    Messages(&'a Rows),
    Keys(&'a Rows),
    /// The keys that may have gone: tracked ones, or those of rows that no longer pass `where`.
    /// For [`Rows::Holding`] of the key's fields, those very keys, whether or not a row has them.
    KeysAtRisk(&'a Rows),
}

impl<'a> Read<'a> {
    pub(crate) fn images(rows: &'a Rows) -> Self {
        Self::Images {
            rows,
            expected: None,
        }
    }

    /// Whether each row says if it is among the expected ones.
    pub(crate) fn has_expected(self) -> bool {
        matches!(self, Self::Images { expected, .. } if expected.is_some())
    }

    /// The positions of the fields that are read.
    pub(crate) fn fields(self, table: &Table) -> Vec<usize> {
        match self {
            Self::Images { .. } | Self::Messages(_) => (0..table.row.columns.len()).collect(),
            Self::Keys(_) | Self::KeysAtRisk(_) => table.key_fields().to_vec(),
        }
    }
}

/// A row as [`RowBuilder`](crate::event::row::RowBuilder) has written it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Row<'a> {
    /// The sort key. A bad row's fault says whether it has one.
    pub(crate) key: &'a [u8],
    pub(crate) image: Result<&'a [u8], BadRow>,
    /// False only for a row outside the `expected` of [`Read::Images`].
    pub(crate) is_expected: bool,
    /// For [`Read::Messages`]: the transaction that wrote the row, and where the row is stored.
    pub(crate) writer: u64,
    pub(crate) place: u64,
}

impl<'a> Row<'a> {
    /// A row that no back end has read.
    pub(crate) fn of(key: &'a [u8], image: Result<&'a [u8], BadRow>) -> Self {
        Self {
            key,
            image,
            is_expected: true,
            writer: 0,
            place: 0,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct BadRow {
    pub(crate) fault: Fault,
    /// Tells one version of the row from the next. Checkpoints hold it.
    pub(crate) digest: u64,
}

/// How many of these rows there are, `among` those.
#[derive(Debug, Clone)]
pub(crate) struct Question<'a> {
    pub(crate) table: &'a Table,
    pub(crate) rows: Rows,
    pub(crate) among: Rows,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Count {
    /// The rows asked about. For a tracker, its entries.
    pub(crate) nominated: u64,
    /// All rows that they are among. Only counted for `All`, `UnseenAt` and `AlsoIn`.
    pub(crate) total: u64,
}

impl std::iter::Sum for Count {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        let add = |sum: Self, count: Self| Self {
            nominated: sum.nominated + count.nominated,
            total: sum.total + count.total,
        };
        counts.fold(Self::default(), add)
    }
}

/// How large a table is. It only guides how the table is read, so it may be a guess.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub(crate) struct Extent {
    /// Of the longest partition. 0 unless [`Rows::OnPages`] costs less than all rows do.
    pub(crate) pages: u64,
    pub(crate) bytes: u64,
    pub(crate) rows: Option<u64>,
}

/// How the database is told that rows have been published.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Acknowledgement {
    SetFlag {
        column: String,
        value: String,
    },
    DeleteTracked,
    /// An ack token is the row's writer, its place and its id, with a space between them.
    DeleteMessages,
}
