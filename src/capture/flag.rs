//! Method `flag`: the rows whose flag says pending.
//!
//! Invariant: a flag is set only after Kafka has committed, and only on the very version of the row
//! that was read. A row that was written or locked since stays pending. The flag is not published,
//! so setting it is no event.

use serde_json::json;

use super::{Candidates, Method};
use crate::checkpoint::{Marks, Stamp};
use crate::config::Sweep;
use crate::plan::Table;
use crate::plan::needs::{ColumnRole, MethodColumn, Needs};
use crate::source::{Acknowledgement, Rows, SnapshotInfo};

pub(super) struct Flag<'a> {
    pub(super) column: &'a str,
    pub(super) pending: &'a str,
    pub(super) done: &'a str,
    pub(super) sweep: &'a Sweep,
}

impl Flag<'_> {
    fn pending_rows(&self) -> Rows {
        Rows::Flagged {
            column: self.column.to_owned(),
            value: self.pending.to_owned(),
        }
    }
}

impl Method for Flag<'_> {
    fn needs(&self) -> Needs {
        Needs {
            writes: true,
            column: Some(MethodColumn {
                name: self.column.to_owned(),
                setting: "flag",
                role: ColumnRole::Flag,
            }),
            settings: vec![json!(self.column), json!(self.pending), json!(self.done)],
            ..Needs::default()
        }
    }

    fn candidates(&self, _: &Table, _: Option<&Marks>, _: &SnapshotInfo) -> Candidates {
        Candidates::only(self.pending_rows())
    }

    fn sample(&self, _: Stamp) -> Rows {
        self.pending_rows()
    }

    fn acknowledgement(&self) -> Option<Acknowledgement> {
        Some(Acknowledgement::SetFlag {
            column: self.column.to_owned(),
            value: self.done.to_owned(),
        })
    }

    fn schedule(&self) -> Option<Sweep> {
        Some(*self.sweep)
    }
}
