//! Reads and publishes an outbox. [`crate::capture::outbox`] says why that is exactly once.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::bad_rows::BadRows;
use super::read::Reading;
use super::transaction::Transaction;
use crate::capture::{
    self,
    outbox::{self, History, Message},
};
use crate::checkpoint::Item;
use crate::checkpoint::outbox::{OutboxState, Version};
use crate::config::Format;
use crate::delta::spool::Spool;
use crate::error::{Error, Kind, Result};
use crate::event::wire::{JsonType, exact_header, header, write_datum};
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
    /// Of all those rows, the lingering ones too.
    pub(super) ack_tokens: Vec<String>,
    /// By aggregate type.
    topics: BTreeMap<String, String>,
    cluster: String,
    /// When it was read, unless there may be more rows than were taken.
    emptied_at: Option<Stamp>,
    /// The next cycle should follow at once.
    pub(super) backlog: bool,
    pub(super) took: Duration,
}

struct OutboxRow<'a> {
    message: Message<'a>,
    version: Version,
    place: u64,
    /// What the message was cut from.
    image: &'a [u8],
}

impl OutboxRow<'_> {
    fn ack_token(&self) -> String {
        outbox::ack_token(self.message.id, self.version.writer, self.place)
    }
}

fn message<'a>(outbox: &Table, image: &'a [u8]) -> Result<Message<'a>> {
    let layout = &outbox.output.value.layout;
    Message::parse(layout, layout.split(image).0).ok_or_else(Error::changed_file)
}

/// The value of [`header::EXACT`], if the key or the payload is not published exactly.
fn exact(outbox: &Table, image: &[u8]) -> Option<Vec<u8>> {
    let layout = &outbox.output.value.layout;
    exact_header(layout, layout.split(image).1)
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
        let history = History { outbox, state, server: &checkpoint.head.server, snapshot };
        let mut read = OutboxRead { images: spool.end()..spool.end(), ..OutboxRead::default() };
        let mut lingering = BTreeMap::new();
        if !state.sent.is_empty() && !self.has_deleted_all(outbox) {
            let listed = Rows::Listed(state.sent.keys().cloned().collect());
            self.each_message(outbox, &listed, |row| {
                if history.holds(row.message.id, row.version) {
                    lingering.insert(row.message.id.to_owned(), row.version);
                    read.ack_tokens.push(row.ack_token());
                }
                Ok(())
            })?;
        }

        let mut id_bytes = lingering.keys().map(String::len).sum::<usize>();
        let mut seen = HashSet::new();
        let mut is_full = false;
        let oldest = capture::nominate(outbox, None, snapshot).rows.unwrap_or(Rows::All);
        self.each_message(outbox, &oldest, |row| {
            let OutboxRow { message: message @ Message { id, aggregate_type, .. }, version, image, .. } = &row;
            if !seen.insert(xxh3_128(id.as_bytes())) {
                return Err(Kind::Fatal.error(format!("two rows have the id {id}; make it the primary key")));
            }
            let is_published = history.holds(id, *version);
            if lingering.contains_key(*id) || (is_full && !is_published) {
                return Ok(());
            }
            id_bytes += id.len();
            read.ack_tokens.push(row.ack_token());
            is_full = id_bytes >= outbox::MAX_ID_BYTES || read.ack_tokens.len() >= outbox::MAX_ROWS;
            if is_published {
                lingering.insert((*id).to_owned(), *version);
                return Ok(());
            }
            read.ids.push((*id).to_owned());
            read.versions.push(*version);
            if !read.topics.contains_key(*aggregate_type) {
                read.topics.insert((*aggregate_type).to_owned(), topic(outbox, message));
            }
            spool.push(&[image])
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

    /// Then the rows in the checkpoint need not be looked for, unless the server may have undone that.
    fn has_deleted_all(&self, outbox: &Table) -> bool {
        let (last, now) = (&self.checkpoint.head.server, self.snapshot.info());
        self.emptied.contains(&outbox.label) && last.cluster == now.cluster && last.incarnation == now.incarnation
    }

    fn each_message(
        &mut self,
        outbox: &Table,
        rows: &Rows,
        mut visit: impl FnMut(OutboxRow) -> Result<()>,
    ) -> Result<()> {
        let mut bad_rows = BadRows::new(self.config, outbox, None);
        self.snapshot.read(outbox, Read::Messages(rows), &mut |row| match row.image {
            Ok(image) => {
                let (published, _) = outbox.output.value.layout.split(image);
                let version = Version { writer: row.writer, digest: xxh3_64(published) };
                visit(OutboxRow { message: message(outbox, image)?, version, place: row.place, image })
            }
            Err(bad_row) => bad_rows.unfit(bad_row, row.key).map(drop),
        })
    }
}

/// Where one topic's events go.
pub(super) struct Outlet {
    /// The key's and the value's.
    schemas: [avro::SchemaId; 2],
    partitions: usize,
}

/// With JSON, the types of an outbox's key and payload.
struct JsonTypes(Option<[JsonType; 2]>);

impl JsonTypes {
    fn of(outbox: &Table, format: Format) -> Self {
        let type_of = |field: usize| JsonType::of(&outbox.row.columns[field].published.schema);
        Self((format == Format::Json).then(|| [2, 3].map(type_of)))
    }

    /// Returns whether the record has a value: JSON has no other way to tell SQL's NULL from its own.
    fn write(&self, message: &Message, schemas: [avro::SchemaId; 2], [key, value]: [&mut Vec<u8>; 2]) -> Result<bool> {
        let [key_type, payload_type] = [0, 1].map(|place| self.0.as_ref().map(|types| &types[place]));
        let mut payload = message.payload;
        value.clear();
        let has_value = payload_type.is_none() || avro::take_presence(&mut payload) == Some(true);
        let written = write_datum(key, key_type, schemas[0], message.key)
            .and_then(|()| if has_value { write_datum(value, payload_type, schemas[1], payload) } else { Some(()) });
        written.map(|()| has_value).ok_or_else(Error::changed_file)
    }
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
        let topics: BTreeSet<_> = read.topics.values().map(String::as_str).collect();
        let unknown = topics.iter().filter(|topic| !leader.limits.contains_key(**topic));
        let specs: Vec<_> = unknown
            .map(|topic| TopicSpec::expiring(&context.config, (*topic).to_owned(), context.config.kafka.partitions))
            .collect();
        let limits = context.log.provide(&specs)?;
        leader.limits.extend(specs.into_iter().map(|spec| spec.name).zip(limits));
        let types = JsonTypes::of(outbox, context.config.form.format);
        let [mut key, mut value] = Default::default();
        spool.each(read.images.clone(), |_, image| {
            let message = message(outbox, image)?;
            types.write(&message, [0; 2], [&mut key, &mut value])?;
            let headers = message.id.len() + exact(outbox, image).map_or(0, |exact| exact.len());
            let bytes = headers + key.len() + value.len() + envelope::OVERHEAD;
            let limit = leader.limits[&read.topics[message.aggregate_type]];
            (bytes <= limit).then_some(()).ok_or_else(|| {
                outbox.entry.in_entry(Kind::Fatal.error(format!(
                    "{}: the event with the id {} would take {bytes} bytes, and the limit is {limit}; \
                     raise message.max.bytes in kafka.properties and max.message.bytes on the topic, or delete the row",
                    outbox.name, message.id
                )))
            })
        })?;
        let outlets = context.log.describe(&Vec::from_iter(topics))?.into_iter().map(|(topic, info)| {
            let ids = leader.bindings.require(context, &outbox.outbox_schemas(&topic))?;
            Ok((topic, Outlet { schemas: [ids[0], ids[1]], partitions: info.ends.len() }))
        });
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
        let types = JsonTypes::of(outbox, self.context.config.form.format);
        let [mut key, mut value] = Default::default();
        // The rows that have been sent, and those of them that the checkpoint has.
        let mut count = 0;
        let mut saved = 0;
        spool.each(read.images.clone(), |_, image| {
            let message = message(outbox, image)?;
            let topic = &read.topics[message.aggregate_type];
            let outlet =
                outlets.get(topic).ok_or_else(|| Kind::Kafka.error(format!("the topic {topic} has been deleted")))?;
            let has_value = types.write(&message, outlet.schemas, [&mut key, &mut value])?;
            if self.is_full() {
                self.note_sent(outbox, read, std::mem::replace(&mut saved, count)..count);
            }
            self.make_room()?;
            let exact = exact(outbox, image);
            let headers = [("id", message.id.as_bytes()), (header::EXACT, exact.as_deref().unwrap_or_default())];
            self.send(Record {
                topic,
                partition: partition_of(&key, outlet.partitions),
                key: Some(&key),
                value: has_value.then_some(&value),
                headers: if exact.is_some() { &headers } else { &headers[..1] },
            })?;
            count += 1;
            Ok(())
        })?;
        self.note_sent(outbox, read, saved..count);
        // Last, so that `every` does not put off the rest of an interrupted cycle.
        if let Some(emptied_at) = read.emptied_at {
            self.outbox_state(outbox).read_at = emptied_at;
            self.leader.unsaved.extend(outbox.related.every.map(|_| Item::Outbox(outbox.label.clone())));
        }
        Ok(())
    }

    fn note_sent(&mut self, outbox: &Table, read: &OutboxRead, rows: Range<usize>) {
        self.leader.unsaved.extend((!rows.is_empty()).then(|| Item::Outbox(outbox.label.clone())));
        let mut sent = rows.map(|row| (read.ids[row].clone(), Some(read.versions[row]))).collect();
        self.outbox_state(outbox).sent.append(&mut sent);
    }

    fn outbox_state(&mut self, outbox: &Table) -> &mut OutboxState {
        self.leader.checkpoint.outboxes.entry(outbox.label.clone()).or_default()
    }
}
