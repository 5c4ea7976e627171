//! Whole cycles that wait to be applied. Kafka orders only within a partition, so their events are sorted by
//! `source.lsn`, on disk where they outgrow memory.

use std::rc::Rc;

use super::position::Partition;
use crate::delta::sort::{Sorted, Sorter};
use crate::error::{Error, Kind, Result};
use crate::event::avro::{put_bytes, put_long, take_bytes, take_long};
use crate::event::envelope::Op;
use crate::source::Stamp;

/// What an END marker says. A cycle's events have consecutive numbers.
#[derive(Debug, Clone)]
pub(super) struct Cycle {
    pub(super) first_lsn: i64,
    pub(super) last_lsn: i64,
    pub(super) markers: Rc<Markers>,
    pub(super) end_offset: i64,
}

/// The transaction topic, and the id of the state topic that goes with it.
#[derive(Debug)]
pub(super) struct Markers {
    pub(super) partition: Partition,
    pub(super) connector: String,
}

impl Cycle {
    pub(super) fn events(&self) -> u64 {
        (self.last_lsn - self.first_lsn + 1).unsigned_abs()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Event<'a> {
    pub(super) partition: &'a Partition,
    pub(super) offset: i64,
    /// Its place among the [`super::mapping::Shapes`].
    pub(super) mapping: usize,
    pub(super) op: Op,
    /// It is a delete or a create that is half of a key change.
    pub(super) changes_key: bool,
    pub(super) read_at: Stamp,
    /// In Avro.
    pub(super) key: &'a [u8],
    /// The new row; of a delete, the old one.
    pub(super) row: &'a [u8],
    /// The old row, on an update between two keys that are published as one.
    pub(super) replaces: Option<&'a [u8]>,
}

pub(super) struct Backlog {
    cycles: Vec<Cycle>,
    /// The partitions that are read. A stored event names its own by its place here.
    pub(super) partitions: Vec<Partition>,
    events: Sorter,
    head: Vec<u8>,
    /// The first record that is no event. Nothing behind it in its partition has been read.
    pub(super) kind: Option<Error>,
}

impl Backlog {
    pub(super) fn new(cycles: Vec<Cycle>) -> Self {
        let events = Sorter::new(&std::env::temp_dir());
        Self { cycles, partitions: Vec::new(), events, head: Vec::new(), kind: None }
    }

    pub(super) fn count(&self) -> u64 {
        self.events.count()
    }

    /// Whether every event that the END markers count has come.
    pub(super) fn is_whole(&self) -> bool {
        self.count() >= self.cycles.iter().map(Cycle::events).sum()
    }

    /// Keeps an event of one of the cycles. Any other is of a cycle that has not ended, and is read again later.
    #[inline]
    pub(super) fn push(&mut self, lsn: i64, partition: usize, event: &Event) -> Result<()> {
        let Some((first, last)) = self.cycles.first().zip(self.cycles.last()) else { return Ok(()) };
        if !(first.first_lsn..=last.last_lsn).contains(&lsn) {
            return Ok(());
        }
        self.head.clear();
        for number in [partition as i64, event.offset, event.mapping as i64, event.op as i64, event.read_at] {
            put_long(&mut self.head, number);
        }
        self.head.push(event.changes_key.into());
        put_bytes(&mut self.head, event.key);
        put_bytes(&mut self.head, event.replaces.unwrap_or_default());
        self.events.push(&lsn.to_be_bytes(), [&self.head, event.row])
    }

    pub(super) fn in_order(&mut self) -> Result<(&[Cycle], Events<'_>)> {
        let Self { cycles, partitions, events, kind, .. } = self;
        Ok((cycles, Events { sorted: events.sorted()?, partitions, kind: kind.take(), is_taken: false }))
    }
}

pub(super) struct Events<'a> {
    sorted: Sorted<'a>,
    partitions: &'a [Partition],
    kind: Option<Error>,
    is_taken: bool,
}

impl Events<'_> {
    /// The next event, which must have this number.
    #[inline]
    pub(super) fn take(&mut self, lsn: i64) -> Result<Event<'_>> {
        if std::mem::replace(&mut self.is_taken, true) {
            self.sorted.advance()?;
        }
        let Some((_, mut stored)) = self.sorted.current().filter(|(number, _)| *number == lsn.to_be_bytes()) else {
            return Err(self.kind.take().unwrap_or_else(|| repeated(lsn - 1)));
        };
        let mut read = || {
            let [partition, offset, mapping, op, read_at] = [(); 5].map(|()| take_long(&mut stored));
            let partition = self.partitions.get(partition? as usize)?;
            let op = Op::from_byte(op? as u8)?;
            let changes_key = *stored.split_off_first()? == 1;
            let key = take_bytes(&mut stored)?;
            let replaces = Some(take_bytes(&mut stored)?).filter(|row| !row.is_empty());
            Some(Event {
                partition,
                offset: offset?,
                mapping: mapping? as usize,
                op,
                changes_key,
                read_at: read_at?,
                key,
                row: stored,
                replaces,
            })
        };
        read().ok_or_else(Error::changed_file)
    }

    /// Fails if a record that is no event stands in the way of later cycles.
    pub(super) fn finish(self) -> Result<()> {
        self.kind.map_or(Ok(()), Err)
    }
}

/// The count was right, so an event is missing only if another came twice.
fn repeated(lsn: i64) -> Error {
    Kind::Fatal.error(format!(
        "the events after source.lsn {lsn} are not those that the connector wrote; \
         see `strandline verify`, then run `strandline apply --reload`"
    ))
}
