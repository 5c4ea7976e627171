//! One event, or the two of a key change, on its way to the target. Pure.

use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::backlog::Event;
use crate::error::Error;
use crate::event::envelope::Op;
use crate::source::Stamp;
use crate::target::{Batch, Refusal, Row, TableMapping};

pub(super) struct Write {
    pub(super) mapping: Rc<TableMapping>,
    pub(super) op: Op,
    pub(super) at: Stamp,
    topic: Rc<str>,
    partition: i32,
    offset: i64,
    /// The key, and then the image.
    bytes: Vec<u8>,
    key_length: usize,
    /// In a key change, the delete.
    replaces: Option<Box<Write>>,
}

impl Write {
    #[inline]
    pub(super) fn new(event: &Event, mapping: Rc<TableMapping>, topic: Rc<str>, at: Stamp) -> Self {
        Self {
            mapping,
            op: event.op,
            at,
            topic,
            partition: event.partition.number,
            offset: event.offset,
            bytes: [event.key, event.row].concat(),
            key_length: event.key.len(),
            replaces: None,
        }
    }

    /// The one update that this create makes with its delete.
    pub(super) fn replacing(self, delete: Self) -> Self {
        Self { op: Op::Update, replaces: Some(Box::new(delete)), ..self }
    }

    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + self.bytes.len() + self.replaces.as_ref().map_or(0, |delete| delete.bytes())
    }

    /// A hash of each published key that it writes. Writes that share one must keep their order.
    #[inline]
    pub(super) fn keys(&self) -> impl Iterator<Item = u64> {
        let hash = |write: &Self| xxh3_64_with_seed(write.row().key, write.mapping.ids.0.into());
        let old = self.replaces().filter(|delete| delete.row().key != self.row().key);
        std::iter::once(self).chain(old).map(hash)
    }

    /// Whether one statement can do both.
    #[inline]
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let is_upsert = |write: &Self| matches!(write.op, Op::Create | Op::Update);
        let finds_alike = || self.replaces.is_some() == other.replaces.is_some() || !self.mapping.is_keyless();
        Rc::ptr_eq(&self.mapping, &other.mapping)
            && self.at == other.at
            && (self.op == other.op || (is_upsert(self) && is_upsert(other)))
            && finds_alike()
    }

    /// A key change's delete.
    pub(super) fn replaces(&self) -> Option<&Self> {
        self.replaces.as_deref()
    }

    #[inline]
    fn row(&self) -> Row<'_> {
        let (key, image) = self.bytes.split_at(self.key_length);
        Row { key, image, replaces: self.replaces.as_ref().map(|delete| delete.row().image) }
    }

    /// Its new row alone, for a key that the target does not have.
    pub(super) fn as_insert(&self) -> Batch<'_> {
        Batch { mapping: &self.mapping, op: Op::Create, at: self.at, rows: vec![Row { replaces: None, ..self.row() }] }
    }

    pub(super) fn refused(&self, refusal: Refusal) -> Error {
        let Self { topic, partition, offset, mapping, .. } = self;
        let key = mapping.show_key(self.row().key);
        refusal.into_error(format!(
            "topic {topic}, partition {partition}, offset {offset}, table {}, key {key}",
            mapping.table
        ))
    }
}

/// There is at least one write, and all are alike. A create replaces a row that the target has under its key.
pub(super) fn batch<'a>(writes: impl IntoIterator<Item = &'a Write>) -> Batch<'a> {
    let mut writes = writes.into_iter().peekable();
    let first = *writes.peek().expect("a batch has a write");
    let op = if first.op == Op::Create { Op::Update } else { first.op };
    Batch { mapping: &first.mapping, op, at: first.at, rows: writes.map(Write::row).collect() }
}
