//! One event, or the two of a key change, on its way to the sink. Pure.

use std::collections::HashSet;
use std::fmt;
use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::feed::FeedEvent;
use crate::event::envelope::Op;
use crate::source::Stamp;
use crate::target::queue::{Blockers, QueueItem};
use crate::target::{EventRow, TableMapping};

pub(crate) struct Mutation {
    pub(super) mapping: Rc<TableMapping>,
    pub(super) op: Op,
    /// When a history's version begins or ends.
    pub(super) at: Stamp,
    topic: Rc<str>,
    partition: i32,
    offset: i64,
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
            topic: event.partition.topic.clone(),
            partition: event.partition.number,
            offset: event.offset,
            bytes: [event.body.key, image].concat(),
            key_length: event.body.key.len(),
            replaces: None,
        }
    }

    /// The one update that this create makes with its delete.
    pub(super) fn replacing(self, delete: Self) -> Self {
        Self {
            op: Op::Update,
            replaces: Some(Box::new(delete)),
            ..self
        }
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
    fn keys(&self) -> impl Iterator<Item = u64> {
        let hash =
            |mutation: &Self| xxh3_64_with_seed(mutation.row().key, mutation.mapping.ids.0.into());
        std::iter::once(self).chain(self.replaces()).map(hash)
    }
}

impl QueueItem for Mutation {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.bytes.len() + self.replaces().map_or(0, Self::bytes)
    }
}

/// Names the event in a message.
impl fmt::Display for Mutation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "topic {}, partition {}, ", self.topic, self.partition)?;
        let key = self.mapping.show_key(self.row().key);
        let table = &self.mapping.table;
        write!(out, "offset {}, table {table}, key {key}", self.offset)
    }
}

/// The keys that some mutations write. Mutations that share a key must keep their order.
pub(super) type KeySet = HashSet<u64>;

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
