//! The batch that is being written, and the bookmark that it leaves. Pure.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::sequence::Sequence;
use crate::apply::position::Position;
use crate::config::TableName;
use crate::error::{Kind, Result};
use crate::source::Stamp;

/// The version of a stored [`Bookmark`].
pub(super) const FORMAT: i32 = 1;

/// How far a sink of batches has come. Sinks store it as JSON, so its fields are a format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Bookmark {
    /// The number of the last batch. They count from 1, without gaps.
    pub(super) batch: i64,
    pub(super) last_seq: Sequence,
    pub(super) position: Position,
}

impl Bookmark {
    /// The batch that follows, unless another subscriber has moved on from `position`.
    pub(super) fn next_batch(&self, position: &Position) -> Result<OpenBatch> {
        if self.position != *position {
            return Err(Kind::Fenced.error(
                "another `strandline apply` has written this target; going on from where it is",
            ));
        }
        Ok(OpenBatch {
            number: self.batch + 1,
            after_seq: self.last_seq,
            sequence: self.last_seq,
            ..OpenBatch::default()
        })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum BatchKind {
    #[default]
    Changes,
    /// All rows of its tables, of which the reader has had none that is gone.
    Load,
    /// All rows of its tables, in place of those that the reader has had.
    Replace,
}

impl BatchKind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Changes => "changes",
            Self::Load => "load",
            Self::Replace => "replace",
        }
    }
}

/// An update counts once, with or without its old row.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub(super) struct ChangeCounts {
    pub(super) inserts: i64,
    pub(super) updates: i64,
    pub(super) deletes: i64,
}

#[derive(Default)]
pub(super) struct OpenBatch {
    pub(super) number: i64,
    pub(super) kind: BatchKind,
    /// The last sequence number of the batch before, and the last one given out.
    pub(super) after_seq: Sequence,
    pub(super) sequence: Sequence,
    /// The source's clock at the last change.
    pub(super) read_at: Stamp,
    /// The ids of the first cycle and of the present one. A load has none.
    pub(super) first_cycle: Option<String>,
    pub(super) cycle: Option<String>,
    /// By the source's tables.
    pub(super) counts: BTreeMap<TableName, ChangeCounts>,
}

impl OpenBatch {
    pub(super) fn begin_cycle(&mut self, id: &str) {
        self.first_cycle.get_or_insert_with(|| id.to_owned());
        self.cycle = Some(id.to_owned());
    }

    /// A load takes a number itself, so that even one without rows moves a reader on.
    pub(super) fn begin_load(&mut self, prunes: bool, at: Stamp) {
        self.kind = if prunes {
            BatchKind::Replace
        } else {
            BatchKind::Load
        };
        self.take_number(at);
    }

    #[inline]
    pub(super) fn take_number(&mut self, at: Stamp) {
        if at != self.read_at {
            self.read_at = at;
            self.sequence.move_to(at);
        }
        self.sequence.count_on();
    }

    /// Makes the table one of the batch's, even if the counts are 0.
    pub(super) fn count(&mut self, table: &TableName, more: ChangeCounts) {
        let counts = self.counts.entry(table.clone()).or_default();
        counts.inserts += more.inserts;
        counts.updates += more.updates;
        counts.deletes += more.deletes;
    }

    /// Work that has brought no table anything moves the position, and is no batch.
    pub(super) fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    pub(super) fn bookmark(&self, position: &Position) -> Bookmark {
        let (batch, last_seq) = if self.is_empty() {
            (self.number - 1, self.after_seq)
        } else {
            (self.number, self.sequence)
        };
        Bookmark {
            batch,
            last_seq,
            position: position.clone(),
        }
    }
}
