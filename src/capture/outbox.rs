//! Method `outbox`: the application's own events, passed on in order and not mirrored.
//!
//! Invariant: an id stays in the checkpoint from the transaction that publishes its event until a snapshot no
//! longer sees its row. So a crash before the delete repeats nothing, and there is no "highest id" that a late
//! commit could fall behind.

use crate::event::avro;
use crate::event::layout::Layout;
use crate::postgres::source::Rows;

/// Bounds the checkpoint's record, which lists the ids.
pub(crate) const MAX_ROWS: usize = 5000;
/// The same bound in bytes, for long ids.
pub(crate) const MAX_ID_BYTES: usize = 400_000;

pub(crate) fn nominate() -> Rows {
    Rows::Oldest(MAX_ROWS)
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
