//! Method `outbox`: the application's own events, passed on in order and not mirrored.
//!
//! Invariant: an event is one version of a row. That version stays in the checkpoint from the
//! transaction that publishes it until a snapshot no longer sees it, and only that version is
//! deleted. So a crash before the delete repeats nothing, an id can be used again, and there is no
//! "highest id" that a late commit could fall behind.

use serde_json::json;

use super::{Candidates, Method};
use crate::checkpoint::outbox::{OutboxState, Version};
use crate::checkpoint::{Marks, ServerState, Stamp};
use crate::event::avro;
use crate::event::layout::Layout;
use crate::plan::Table;
use crate::plan::needs::{ColumnRole, MethodColumn, Needs};
use crate::source::{Acknowledgement, Rows, SnapshotInfo};

/// What one cycle takes. Its checkpoint lists them all in one record.
pub(crate) const MAX_ROWS: usize = 10_000;

pub(super) struct OutboxMethod<'a> {
    pub(super) order_by: &'a str,
}

impl OutboxMethod<'_> {
    fn oldest(&self, count: usize) -> Rows {
        Rows::Oldest {
            column: self.order_by.to_owned(),
            count,
        }
    }
}

impl Method for OutboxMethod<'_> {
    fn needs(&self) -> Needs {
        Needs {
            writes: true,
            is_outbox: true,
            column: Some(MethodColumn {
                name: self.order_by.to_owned(),
                setting: "order_by",
                role: ColumnRole::Order,
            }),
            settings: vec![json!(self.order_by)],
            ..Needs::default()
        }
    }

    fn candidates(&self, _: &Table, _: Option<&Marks>, _: &SnapshotInfo) -> Candidates {
        Candidates::only(self.oldest(MAX_ROWS))
    }

    fn sample(&self, _: Stamp) -> Rows {
        self.oldest(1)
    }

    fn acknowledgement(&self) -> Option<Acknowledgement> {
        Some(Acknowledgement::DeleteMessages)
    }
}

/// What the checkpoint says has been published.
pub(crate) struct OutboxHistory<'a> {
    pub(crate) outbox: &'a Table,
    pub(crate) state: &'a OutboxState,
    pub(crate) server: &'a ServerState,
    pub(crate) snapshot: &'a SnapshotInfo,
}

impl OutboxHistory<'_> {
    /// Whether a row in the outbox now is the one that was published, and no other with its id.
    pub(crate) fn holds(&self, id: &str, present: Version) -> bool {
        let is_copied = || self.snapshot.timeline.altered(present.writer, self.outbox);
        match self.state.sent.get(id) {
            None => false,
            Some(None) => !self.began_since_last_cycle(present.writer) || is_copied(),
            Some(Some(sent)) if self.state.cluster != self.snapshot.cluster => {
                sent.digest == present.digest
            }
            Some(Some(sent)) => {
                sent.writer == present.writer || (sent.digest == present.digest && is_copied())
            }
        }
    }

    /// After an interrupted cycle the server's state predates the last read, and proves nothing.
    fn began_since_last_cycle(&self, writer: u64) -> bool {
        let timeline = &self.snapshot.timeline;
        self.server.cluster == self.snapshot.cluster
            && self.server.clock >= self.state.read_at
            && timeline.began_after(writer, &self.server.progress)
    }
}

/// What names a row's version in [`Acknowledgement::DeleteMessages`].
pub(crate) fn ack_token(id: &str, writer: u64, place: u64) -> String {
    let mut number = itoa::Buffer::new();
    let mut ack_token = String::with_capacity(id.len() + 32);
    for field in [writer, place] {
        ack_token.push_str(number.format(field));
        ack_token.push(' ');
    }
    ack_token + id
}

/// One row of an outbox, cut from its image.
pub(crate) struct Message<'a> {
    pub(crate) id: &'a str,
    pub(crate) aggregate_type: &'a str,
    /// Avro, without framing.
    pub(crate) key: &'a [u8],
    pub(crate) payload: &'a [u8],
}

impl<'a> Message<'a> {
    pub(crate) fn parse(layout: &Layout, mut image: &'a [u8]) -> Option<Self> {
        let mut text = || str::from_utf8(avro::take_bytes(&mut image)?).ok();
        let id = text()?;
        let aggregate_type = text()?;
        let key = layout.fields.get(2)?.wire.take(&mut image)?;
        Some(Self {
            id,
            aggregate_type,
            key,
            payload: image,
        })
    }
}
