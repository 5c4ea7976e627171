//! One event, or the two of a key change, on its way to the sink. Pure.

use std::fmt;
use std::rc::Rc;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::feed::FeedEvent;
use super::parked::StoredEvent;
use crate::error::{Error, Kind};
use crate::event::envelope::Op;
use crate::event::projection::Projection;
use crate::prehashed::PrehashedSet;
use crate::source::Stamp;
use crate::target::queue::{Blockers, QueueItem};
use crate::target::{EventRow, TableMapping};

/// The offset of a row of a load, which no one event has brought.
const LOADED: i64 = -1;

#[derive(Clone)]
pub(crate) struct Mutation {
    pub(super) mapping: Rc<TableMapping>,
    pub(super) op: Op,
    /// When a history's version begins or ends.
    pub(super) at: Stamp,
    /// The event's `source.lsn`, or 0 for a row of a load.
    pub(super) lsn: i64,
    /// An update's old row, for a sink that wants it.
    pub(super) before: Option<Box<[u8]>>,
    /// A hash of the table and the published key, which outlasts a change of their schemas.
    pub(super) identity: u64,
    /// No earlier event has given the sink this row.
    pub(super) is_new: bool,
    /// The row has values that its table's present columns cannot take, so it must not be written.
    pub(super) is_outdated: bool,
    /// How often a sink that remembers its answers has been asked again.
    pub(super) retries: u32,
    topic: Rc<str>,
    partition: i32,
    pub(super) offset: i64,
    /// The key, and then the image.
    bytes: Vec<u8>,
    key_length: usize,
    /// In a key change, the delete.
    replaces: Option<Box<Mutation>>,
}

impl Mutation {
    /// `op` and `image` are the event's own, unless the event is taken apart.
    #[inline]
    pub(super) fn new(
        event: &FeedEvent,
        op: Op,
        image: &[u8],
        mapping: &Rc<TableMapping>,
        at: Stamp,
    ) -> Self {
        Self {
            mapping: mapping.clone(),
            op,
            at,
            lsn: event.body.lsn,
            before: event
                .body
                .before
                .filter(|_| op == Op::Update)
                .map(Box::from),
            identity: identity(mapping, event.body.key),
            is_new: op == Op::Create,
            is_outdated: false,
            retries: 0,
            topic: event.partition.topic.clone(),
            partition: event.partition.number,
            offset: event.offset,
            bytes: [event.body.key, image].concat(),
            key_length: event.body.key.len(),
            replaces: None,
        }
    }

    pub(super) fn loaded(
        topic: &Rc<str>,
        mapping: &Rc<TableMapping>,
        row: EventRow,
        at: Stamp,
    ) -> Self {
        Self {
            mapping: mapping.clone(),
            op: Op::Read,
            at,
            lsn: 0,
            before: None,
            identity: identity(mapping, row.key),
            is_new: false,
            is_outdated: false,
            retries: 0,
            topic: topic.clone(),
            partition: 0,
            offset: LOADED,
            bytes: [row.key, row.image].concat(),
            key_length: row.key.len(),
            replaces: None,
        }
    }

    /// The one update that this create makes with its delete.
    pub(super) fn replacing(self, delete: Self) -> Self {
        Self {
            op: Op::Update,
            is_new: false,
            replaces: Some(Box::new(delete)),
            ..self
        }
    }

    /// The create of this row, for a sink that has had it under no key.
    pub(super) fn into_new(self) -> Self {
        Self {
            op: Op::Create,
            is_new: true,
            before: None,
            replaces: None,
            ..self
        }
    }

    /// The same change under other schemas of its table. `None` if that would lose a value.
    pub(super) fn under(&self, mapping: &Rc<TableMapping>) -> Option<Self> {
        let mut moved = Self {
            mapping: mapping.clone(),
            is_outdated: false,
            ..self.clone()
        };
        if mapping.ids == self.mapping.ids {
            return Some(moved);
        }
        let EventRow { key, image, .. } = self.row();
        let [mut key_buffer, mut buffer] = [Vec::new(), Vec::new()];
        let new_key =
            Projection::new(&self.mapping.key, &mapping.key).apply(key, &mut key_buffer)?;
        let projection = Projection::new(&self.mapping.row, &mapping.row);
        let image = projection.apply(image, &mut buffer)?;
        if new_key.row != key || image.lossy {
            return None;
        }
        moved.bytes = [key, image.row].concat();
        let before = self.before.as_deref();
        moved.before = before.and_then(|row| Some(projection.apply(row, &mut buffer)?.row.into()));
        if let Some(delete) = self.replaces() {
            moved.replaces = Some(Box::new(delete.under(mapping)?));
        }
        Some(moved)
    }

    pub(super) fn to_stored(&self) -> StoredEvent {
        StoredEvent {
            schemas: self.mapping.ids,
            op: char::from(self.op as u8),
            at: self.at,
            lsn: self.lsn,
            origin: (self.topic.to_string(), self.partition, self.offset),
            bytes: self.bytes.clone(),
            key_length: self.key_length,
            is_new: self.is_new,
            is_outdated: self.is_outdated,
            before: self.before.as_deref().unwrap_or_default().to_vec(),
            retries: self.retries,
            replaces: self.replaces().map(|delete| Box::new(delete.to_stored())),
        }
    }

    /// `None` if the stored event is damaged.
    pub(super) fn from_stored(stored: &StoredEvent, mapping: &Rc<TableMapping>) -> Option<Self> {
        let (topic, partition, offset) = &stored.origin;
        let replaces = match &stored.replaces {
            Some(delete) => Some(Box::new(Self::from_stored(delete, mapping)?)),
            None => None,
        };
        Some(Self {
            mapping: mapping.clone(),
            op: Op::from_byte(stored.op.try_into().ok()?)?,
            at: stored.at,
            lsn: stored.lsn,
            before: (!stored.before.is_empty()).then(|| stored.before[..].into()),
            identity: identity(mapping, stored.bytes.get(..stored.key_length)?),
            is_new: stored.is_new,
            is_outdated: stored.is_outdated,
            retries: stored.retries,
            topic: topic.as_str().into(),
            partition: *partition,
            offset: *offset,
            bytes: stored.bytes.clone(),
            key_length: stored.key_length,
            replaces,
        })
    }

    /// Whether no one event has brought the row.
    pub(super) fn is_loaded(&self) -> bool {
        self.offset == LOADED
    }

    /// The error for a row that its own layout cannot cut into values.
    pub(super) fn undecodable(&self) -> Error {
        Kind::Fatal.error(format!(
            "{self}: the row cannot be decoded; run `strandline resync` for the table, and then \
             `strandline apply --reload`"
        ))
    }

    pub(super) fn has_key_of(&self, other: &Self) -> bool {
        self.mapping.source == other.mapping.source && self.row().key == other.row().key
    }

    /// A key change's delete.
    pub(super) fn replaces(&self) -> Option<&Self> {
        self.replaces.as_deref()
    }

    #[inline]
    pub(super) fn row(&self) -> EventRow<'_> {
        let (key, image) = self.bytes.split_at(self.key_length);
        EventRow {
            key,
            image,
            replaces: self.replaces().map(|delete| delete.row().image),
        }
    }

    /// Whether one batch can have both.
    #[inline]
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let is_upsert = |mutation: &Self| matches!(mutation.op, Op::Create | Op::Update);
        Rc::ptr_eq(&self.mapping, &other.mapping)
            && self.at == other.at
            && (self.op == other.op || (is_upsert(self) && is_upsert(other)))
            && (self.replaces.is_some() == other.replaces.is_some() || !self.mapping.is_keyless())
    }

    /// A hash of each published key that the mutation writes.
    #[inline]
    pub(super) fn keys(&self) -> impl Iterator<Item = u64> {
        std::iter::once(self)
            .chain(self.replaces())
            .map(|it| it.identity)
    }
}

#[inline]
pub(super) fn identity(mapping: &TableMapping, key: &[u8]) -> u64 {
    let schema = xxh3_64(mapping.source.schema.as_bytes());
    xxh3_64_with_seed(
        key,
        xxh3_64_with_seed(mapping.source.table.as_bytes(), schema),
    )
}

impl QueueItem for Mutation {
    fn bytes(&self) -> usize {
        let before = self.before.as_ref().map_or(0, |row| row.len());
        size_of::<Self>() + self.bytes.len() + before + self.replaces().map_or(0, Self::bytes)
    }
}

/// Names the event in a message.
impl fmt::Display for Mutation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "topic {}, ", self.topic)?;
        if self.offset != LOADED {
            write!(
                out,
                "partition {}, offset {}, ",
                self.partition, self.offset
            )?;
        }
        let key = self.mapping.show_key(self.row().key);
        let table = &self.mapping.table;
        write!(out, "table {table}, key {key}")
    }
}

/// The keys that some mutations write. Mutations that share a key must keep their order.
pub(super) type KeySet = PrehashedSet<u64>;

impl Blockers<Mutation> for KeySet {
    #[inline]
    fn add(&mut self, earlier: &Mutation) {
        self.extend(earlier.keys());
    }

    #[inline]
    fn blocks(&self, mutation: &Mutation) -> bool {
        !self.is_empty() && mutation.keys().any(|key| self.contains(&key))
    }
}
