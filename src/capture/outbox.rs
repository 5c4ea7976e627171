//! Method `outbox`: the application's own events, passed on in order and not mirrored.
//!
//! Invariant: an event is one version of a row. That version stays in the checkpoint from the transaction that
//! publishes it until a snapshot no longer sees it, and only that version is deleted. So a crash before the delete
//! repeats nothing, an id can be used again, and there is no "highest id" that a late commit could fall behind.

use crate::checkpoint::ServerState;
use crate::checkpoint::outbox::{OutboxState, Version};
use crate::event::avro;
use crate::event::layout::Layout;
use crate::plan::Table;
use crate::source::{Rows, SnapshotInfo};

/// Bounds the checkpoint's record, which lists the ids.
pub(crate) const MAX_ROWS: usize = 5000;
/// The same bound in bytes, for long ids.
pub(crate) const MAX_ID_BYTES: usize = 400_000;

pub(crate) fn nominate() -> Rows {
    Rows::Oldest(MAX_ROWS)
}

/// What the checkpoint says has been published.
pub(crate) struct History<'a> {
    pub(crate) outbox: &'a Table,
    pub(crate) state: &'a OutboxState,
    pub(crate) watch: &'a ServerState,
    pub(crate) moment: &'a SnapshotInfo,
}

impl History<'_> {
    /// Whether a row that is in the outbox now is one that was published, and not another with its id.
    pub(crate) fn holds(&self, id: &str, found: Version) -> bool {
        match self.state.sent.get(id) {
            None => false,
            Some(None) => !self.is_written_since_last_cycle(found.xmin) || self.is_rewritten(found.xmin),
            Some(Some(sent)) if self.state.cluster != self.moment.cluster => sent.digest == found.digest,
            Some(Some(sent)) => {
                sent.xmin == found.xmin || (sent.digest == found.digest && self.is_rewritten(found.xmin))
            }
        }
    }

    /// An `ALTER TABLE` that rewrites the rows gives them its own id, as it does the columns that it changes.
    fn is_rewritten(&self, xmin: u32) -> bool {
        let mut attributes = self.outbox.source.relation.iter().flat_map(|relation| &relation.attributes);
        attributes.any(|attribute| attribute.version.parse() == Ok(xmin))
    }

    /// The watch is older than the outbox's last read if that cycle was interrupted, and then proves nothing.
    fn is_written_since_last_cycle(&self, xmin: u32) -> bool {
        let Self { watch, moment, .. } = self;
        let begun_since = moment.snapshot.xmax.saturating_sub(watch.xmax);
        watch.cluster == moment.cluster
            && watch.clock >= self.state.read_at
            && u64::from(xmin.wrapping_sub(watch.xmax as u32)) < begun_since
    }
}

/// What names a row's version to [`crate::source::Source::acknowledge`].
pub(crate) fn receipt(id: &str, version: Version) -> String {
    format!("{} {id}", version.xmin)
}

/// One row of an outbox, cut from its image.
pub(crate) struct Message<'a> {
    pub(crate) id: &'a str,
    aggregate_type: &'a str,
    /// Avro, without framing.
    pub(crate) key: &'a [u8],
    pub(crate) payload: &'a [u8],
}

impl<'a> Message<'a> {
    pub(crate) fn parse(layout: &Layout, mut image: &'a [u8]) -> Option<Self> {
        let mut text = || str::from_utf8(avro::take_bytes(&mut image)?).ok();
        let (id, aggregate_type) = (text()?, text()?);
        let key = layout.fields.get(2)?.wire.take(&mut image)?;
        Some(Self { id, aggregate_type, key, payload: image })
    }

    /// Debezium's routing, and its way with characters that Kafka forbids.
    pub(crate) fn topic(&self) -> String {
        let forbidden = |letter: char| !letter.is_ascii_alphanumeric() && !"._-".contains(letter);
        format!("outbox.event.{}", self.aggregate_type.replace(forbidden, "_")).chars().take(249).collect()
    }
}
