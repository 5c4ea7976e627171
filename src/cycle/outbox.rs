//! Reads and publishes an outbox. [`crate::capture::outbox`] says why that is exactly once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64;

use super::bad_rows::BadRows;
use super::read::Reading;
use super::transaction::Transaction;
use crate::capture::{
    self,
    outbox::{self, History, Message},
};
use crate::checkpoint::Item;
use crate::checkpoint::outbox::{OutboxState, Version};
use crate::delta::spool::Spool;
use crate::error::{Error, Kind, Result};
use crate::event::{avro, envelope};
use crate::kafka::log::{Record, partition_of};
use crate::kafka::topics::TopicSpec;
use crate::observe::Phase;
use crate::plan::Table;
use crate::source::{Read, Rows, Stamp};

#[derive(Default)]
pub(crate) struct OutboxRead {
    /// The rows that were published before and are still there; `None` if `every` has put the outbox off.
    pub(crate) lingering: Option<BTreeMap<String, Version>>,
    /// The new rows' ids, their versions in the same order, and where their images are.
    pub(crate) ids: Vec<String>,
    versions: Vec<Version>,
    pub(super) images: Range<u64>,
    topics: BTreeSet<String>,
    cluster: String,
    /// When it was read, unless there may be more rows than were taken.
    emptied_at: Option<Stamp>,
    /// The next cycle should follow at once.
    pub(super) backlog: bool,
    pub(super) took: Duration,
}

impl OutboxRead {
    pub(super) fn receipts(&self) -> impl Iterator<Item = String> {
        let rows = self.lingering.iter().flatten().chain(self.ids.iter().zip(&self.versions));
        rows.map(|(id, version)| outbox::receipt(id, *version))
    }
}

fn message<'a>(outbox: &Table, image: &'a [u8]) -> Result<Message<'a>> {
    Message::parse(&outbox.output.value.layout, image)
        .ok_or_else(|| Error::storage("a temporary file changed while in use"))
}

fn topic(outbox: &Table, message: &Message) -> String {
    outbox.settings().topic.clone().unwrap_or_else(|| message.topic())
}

impl Reading<'_> {
    pub(super) fn read_outbox(&mut self, outbox: &Table, spool: &mut Spool) -> Result<OutboxRead> {
        let checkpoint = self.checkpoint;
        let snapshot = &self.snapshot.info().clone();
        let started = Instant::now();
        let unread = OutboxState::default();
        let state = checkpoint.outboxes.get(&outbox.label).unwrap_or(&unread);
        let is_early =
            |every| state.read_at != 0 && !capture::has_passed(state.read_at, capture::micros(every), snapshot.clock);
        if outbox.related.every.is_some_and(is_early) {
            return Ok(OutboxRead::default());
        }
        self.observer.enter(Phase::Read, Some(&outbox.label), None);
        let lingering = self.lingering(&History { outbox, state, server: &checkpoint.head.server, snapshot })?;

        let mut read = OutboxRead { images: spool.end()..spool.end(), ..OutboxRead::default() };
        let mut id_bytes = lingering.keys().map(String::len).sum::<usize>();
        let mut seen = BTreeSet::new();
        let mut is_full = false;
        let oldest = capture::nominate(outbox, None, snapshot).rows.unwrap_or(Rows::All);
        self.each_message(outbox, &oldest, |message, version, image| {
            if !seen.insert(message.id.to_owned()) {
                return Err(Kind::Fatal.error(format!("two rows have the id {}; make it the primary key", message.id)));
            }
            if !lingering.contains_key(message.id) && !is_full {
                id_bytes += message.id.len();
                read.ids.push(message.id.to_owned());
                read.versions.push(version);
                read.topics.insert(topic(outbox, message));
                is_full = id_bytes >= outbox::MAX_ID_BYTES || lingering.len() + read.ids.len() >= outbox::MAX_ROWS;
                spool.push(&[image])?;
            }
            Ok(())
        })?;
        read.images.end = spool.end();
        let has_more = is_full || seen.len() >= outbox::MAX_ROWS;
        Ok(OutboxRead {
            lingering: Some(lingering),
            cluster: snapshot.cluster.clone(),
            emptied_at: (!has_more).then_some(snapshot.clock),
            // Published rows that fill a whole read get one more try at once. They may be locked for long.
            backlog: has_more && (!read.ids.is_empty() || state.draining),
            took: started.elapsed(),
            ..read
        })
    }

    fn lingering(&mut self, history: &History) -> Result<BTreeMap<String, Version>> {
        let mut lingering = BTreeMap::new();
        if !history.state.sent.is_empty() {
            let listed = Rows::Listed(history.state.sent.keys().cloned().collect());
            self.each_message(history.outbox, &listed, |message, version, _| {
                if history.holds(message.id, version) {
                    lingering.insert(message.id.to_owned(), version);
                }
                Ok(())
            })?;
        }
        Ok(lingering)
    }

    /// `visit` also gets the image that the message was cut from.
    fn each_message(
        &mut self,
        outbox: &Table,
        rows: &Rows,
        mut visit: impl FnMut(&Message, Version, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut bad_rows = BadRows::new(self.config, outbox, None);
        self.snapshot.read(outbox, Read::Messages(rows), &mut |row| match row.image {
            Ok(image) => visit(&message(outbox, image)?, Version { writer: row.writer, digest: xxh3_64(image) }, image),
            Err(bad_row) => bad_rows.unfit(bad_row, row.key).map(drop),
        })
    }
}

/// Where one topic's events go.
pub(super) struct Outlet {
    key_schema: avro::SchemaId,
    value_schema: avro::SchemaId,
    partitions: usize,
}

impl Transaction<'_> {
    /// Gets the topics and schemas ready, and refuses an event that is too large, before anything is sent.
    pub(super) fn prepare_outbox(
        &mut self,
        outbox: &Table,
        read: &OutboxRead,
        spool: &Spool,
    ) -> Result<BTreeMap<String, Outlet>> {
        let Self { context, leader, .. } = self;
        let unknown = read.topics.iter().filter(|topic| !leader.limits.contains_key(*topic));
        let specs: Vec<_> = unknown
            .map(|topic| TopicSpec::expiring(&context.config, topic.clone(), context.config.kafka.partitions))
            .collect();
        let limits = context.log.provide(&specs)?;
        leader.limits.extend(specs.into_iter().map(|spec| spec.name).zip(limits));
        spool.each(read.images.clone(), |_, image| {
            let message = message(outbox, image)?;
            let bytes = image.len() + envelope::OVERHEAD;
            let limit = leader.limits[&topic(outbox, &message)];
            (bytes <= limit).then_some(()).ok_or_else(|| {
                outbox.entry.in_entry(Kind::Fatal.error(format!(
                    "{}: the event with the id {} would take {bytes} bytes, and the limit is {limit}; \
                     raise message.max.bytes in kafka.properties and max.message.bytes on the topic, or delete the row",
                    outbox.name, message.id
                )))
            })
        })?;
        let outlets =
            context.log.describe(&read.topics.iter().map(String::as_str).collect::<Vec<_>>())?.into_iter().map(
                |(topic, info)| {
                    let ids = leader.bindings.require(context, &outbox.outbox_schemas(&topic))?;
                    Ok((topic, Outlet { key_schema: ids[0], value_schema: ids[1], partitions: info.ends.len() }))
                },
            );
        outlets.collect()
    }

    pub(super) fn send_outbox(
        &mut self,
        outbox: &Table,
        read: &OutboxRead,
        spool: &Spool,
        outlets: &BTreeMap<String, Outlet>,
    ) -> Result<()> {
        let Some(lingering) = &read.lingering else { return Ok(()) };
        // A row leaves the checkpoint once a snapshot no longer sees it.
        let sent = lingering.iter().map(|(id, version)| (id.clone(), Some(*version))).collect();
        let draining = read.emptied_at.is_none() && !read.ids.is_empty();
        let state = self.outbox_state(outbox);
        let is_changed = state.sent != sent || state.draining != draining;
        *state = OutboxState { sent, draining, cluster: read.cluster.clone(), read_at: state.read_at };
        if is_changed {
            self.leader.unsaved.insert(Item::Outbox(outbox.label.clone()));
        }
        let mut key = Vec::new();
        let mut value = Vec::new();
        let mut versions = read.versions.iter().copied();
        spool.each(read.images.clone(), |_, image| {
            let message = message(outbox, image)?;
            let topic = topic(outbox, &message);
            let outlet =
                outlets.get(&topic).ok_or_else(|| Kind::Kafka.error(format!("the topic {topic} has been deleted")))?;
            avro::frame(&mut key, outlet.key_schema);
            key.extend_from_slice(message.key);
            avro::frame(&mut value, outlet.value_schema);
            value.extend_from_slice(message.payload);
            self.make_room()?;
            let header = Some(("id", message.id.as_bytes()));
            self.send(Record {
                topic: &topic,
                partition: partition_of(&key, outlet.partitions),
                key: Some(&key),
                value: Some(&value),
                header,
                other_key: None,
            })?;
            self.outbox_state(outbox).sent.insert(message.id.to_owned(), versions.next());
            self.leader.unsaved.insert(Item::Outbox(outbox.label.clone()));
            Ok(())
        })?;
        // Last, so that `every` does not put off the rest of an interrupted cycle.
        if let Some(emptied_at) = read.emptied_at {
            self.outbox_state(outbox).read_at = emptied_at;
            self.leader.unsaved.extend(outbox.related.every.map(|_| Item::Outbox(outbox.label.clone())));
        }
        Ok(())
    }

    fn outbox_state(&mut self, outbox: &Table) -> &mut OutboxState {
        self.leader.checkpoint.outboxes.entry(outbox.label.clone()).or_default()
    }
}
