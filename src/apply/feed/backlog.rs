//! Whole cycles that wait to be applied. Kafka orders only within a partition, so their events are
//! sorted by `source.lsn`, on disk where they outgrow memory.

use std::ops::Range;

use super::cycles::EndedCycle;
use crate::apply::position::{Partition, Position};
use crate::delta::sort::{Sorted, Sorter};
use crate::error::{Error, Kind, Result};
use crate::event::avro::{put_bytes, put_long, take_bytes, take_long};
use crate::event::envelope::Op;
use crate::event::wire::ReceivedEvent;

/// An event, and where it comes from.
pub(crate) struct FeedEvent<'a> {
    pub(crate) partition: &'a Partition,
    pub(crate) offset: i64,
    /// The place of its table's mapping.
    pub(crate) mapping: usize,
    pub(crate) body: ReceivedEvent<'a>,
}

impl FeedEvent<'_> {
    /// Moves a position past the event.
    #[inline]
    pub(crate) fn pass(&self, position: &mut Position) {
        if self.body.read_at != position.read_at {
            position.begin_version(self.body.read_at);
        }
        position.move_past(self.partition, self.offset);
    }
}

pub(crate) struct Backlog {
    cycles: Vec<EndedCycle>,
    /// The numbers of the cycles' events.
    lsns: Range<i64>,
    /// The partitions that are read. A stored event names its own by its place here.
    pub(super) partitions: Vec<Partition>,
    events: Sorter,
    head: Vec<u8>,
    /// Names the first record that is no event. Its partition has been read no further.
    pub(super) undecodable: Option<Error>,
}

impl Backlog {
    pub(super) fn new(cycles: Vec<EndedCycle>) -> Self {
        let events = Sorter::new(&std::env::temp_dir());
        let start = cycles.first().map_or(0, |cycle| cycle.first_lsn);
        let end = cycles.last().map_or(0, |it| it.last_lsn.saturating_add(1));
        Self {
            lsns: start..end,
            cycles,
            partitions: Vec::new(),
            events,
            head: Vec::new(),
            undecodable: None,
        }
    }

    pub(crate) fn count(&self) -> u64 {
        self.events.count()
    }

    /// Why the backlog ends early, if it does. [`Self::in_order`] tells that only once.
    pub(crate) fn undecodable(&self) -> Option<Error> {
        self.undecodable.clone()
    }

    /// Whether every event that the END markers count has come.
    pub(super) fn is_whole(&self) -> bool {
        self.count() >= self.lsns.end.abs_diff(self.lsns.start)
    }

    /// Keeps an event of the cycles. Any other is of a cycle still open, and is read again later.
    #[inline]
    pub(super) fn push(
        &mut self,
        partition: usize,
        offset: i64,
        mapping: usize,
        event: &ReceivedEvent,
    ) -> Result<()> {
        if !self.lsns.contains(&event.lsn) {
            return Ok(());
        }
        let head = &mut self.head;
        head.clear();
        for number in [partition as i64, offset, mapping as i64, event.read_at] {
            put_long(head, number);
        }
        head.extend([event.op as u8, event.changes_key.into()]);
        put_bytes(head, event.key);
        put_bytes(head, event.replaces.unwrap_or_default());
        put_bytes(head, event.before.unwrap_or_default());
        self.events
            .push(&event.lsn.to_be_bytes(), [head, event.row])
    }

    pub(crate) fn in_order(&mut self) -> Result<(&[EndedCycle], OrderedEvents<'_>)> {
        let events = OrderedEvents {
            sorted: self.events.sorted()?,
            partitions: &self.partitions,
            undecodable: self.undecodable.take(),
            is_taken: false,
        };
        Ok((&self.cycles, events))
    }
}

pub(crate) struct OrderedEvents<'a> {
    sorted: Sorted<'a>,
    partitions: &'a [Partition],
    undecodable: Option<Error>,
    /// The event at which `sorted` stands has been handed out.
    is_taken: bool,
}

impl OrderedEvents<'_> {
    /// The next event, which must have this number.
    #[inline]
    pub(crate) fn take(&mut self, lsn: i64) -> Result<FeedEvent<'_>> {
        if std::mem::replace(&mut self.is_taken, true) {
            self.sorted.advance()?;
        }
        match self.sorted.current() {
            Some((number, stored)) if number == lsn.to_be_bytes() => {
                parse(lsn, stored, self.partitions).ok_or_else(Error::changed_file)
            }
            _ => Err(self.undecodable.take().unwrap_or_else(|| repeated(lsn - 1))),
        }
    }

    /// Fails if a record that is no event stands in the way of later cycles.
    pub(crate) fn finish(self) -> Result<()> {
        self.undecodable.map_or(Ok(()), Err)
    }
}

/// Reads the fields in the order in which [`Backlog::push`] has written them.
#[inline]
fn parse<'a>(lsn: i64, mut stored: &'a [u8], partitions: &'a [Partition]) -> Option<FeedEvent<'a>> {
    Some(FeedEvent {
        partition: partitions.get(take_long(&mut stored)? as usize)?,
        offset: take_long(&mut stored)?,
        mapping: take_long(&mut stored)? as usize,
        body: ReceivedEvent {
            lsn,
            read_at: take_long(&mut stored)?,
            op: Op::from_byte(*stored.split_off_first()?)?,
            changes_key: *stored.split_off_first()? == 1,
            key: take_bytes(&mut stored)?,
            replaces: Some(take_bytes(&mut stored)?).filter(|row| !row.is_empty()),
            before: Some(take_bytes(&mut stored)?).filter(|row| !row.is_empty()),
            row: stored,
        },
    })
}

/// The count was right, so an event is missing only if another came twice.
fn repeated(lsn: i64) -> Error {
    Kind::Fatal.error(format!(
        "the events after source.lsn {lsn} are not those that the connector wrote; \
         see `strandline verify`, then run `strandline apply --reload`"
    ))
}
