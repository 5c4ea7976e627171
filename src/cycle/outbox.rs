//! Reads and publishes an outbox. [`crate::capture::outbox`] says why that is exactly once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::bad_rows::BadRows;
use super::read::Reading;
use super::transaction::Transaction;
use crate::capture::{
    self,
    outbox::{self, Message},
};
use crate::delta::spool::Spool;
use crate::error::{Error, Kind, Result};
use crate::event::{avro, envelope};
use crate::kafka::checkpoint::Item;
use crate::kafka::log::{Record, partition_of};
use crate::kafka::topics::TopicSpec;
use crate::observe::Phase;
use crate::plan::Table;
use crate::postgres::source::{Read, Rows};

#[derive(Default)]
pub(crate) struct OutboxRead {
    /// The ids that were published before and are still there; `None` if `every` has put the outbox off.
    pub(crate) lingering: Option<BTreeSet<String>>,
    /// The ids of the new rows, and where their images are.
    pub(crate) ids: Vec<String>,
    pub(super) images: Range<u64>,
    topics: BTreeSet<String>,
    pub(super) backlog: bool,
    pub(super) took: Duration,
}

fn message<'a>(outbox: &Table, image: &'a [u8]) -> Result<Message<'a>> {
    Message::parse(&outbox.value.layout, image).ok_or_else(|| Error::storage("a temporary file changed while in use"))
}

fn topic(outbox: &Table, message: &Message) -> String {
    outbox.settings().topic.clone().unwrap_or_else(|| message.topic())
}

impl Reading<'_> {
    pub(super) fn read_outbox(&mut self, outbox: &Table, spool: &mut Spool) -> Result<OutboxRead> {
        let (started, state) = (Instant::now(), self.checkpoint.outboxes.get(&outbox.label));
        if outbox.every.zip(state).is_some_and(|(every, state)| {
            !capture::has_passed(state.read_at, capture::micros(every), self.moment.clock)
        }) {
            return Ok(OutboxRead::default());
        }
        self.observer.enter(Phase::Read, Some(&outbox.label), None);
        let mut lingering = BTreeSet::new();
        if let Some(state) = state.filter(|state| !state.sent.is_empty()) {
            self.source.copy(
                outbox,
                Read::Receipts(&Rows::Listed(state.sent.iter().cloned().collect())),
                &mut |row| {
                    lingering.insert(String::from_utf8_lossy(row.get(4..).unwrap_or_default()).into_owned());
                    Ok(())
                },
            )?;
        }
        let mut read = OutboxRead { images: spool.end()..spool.end(), ..OutboxRead::default() };
        let (mut encoder, mut bad_rows) =
            (outbox.encoder(0..outbox.columns.len()), BadRows::new(self.config, outbox, None));
        let (mut id_bytes, mut ids) = (lingering.iter().map(String::len).sum::<usize>(), BTreeSet::new());
        self.source.copy(outbox, Read::Images { rows: &outbox::nominate(), expected: None }, &mut |row| {
            if let Err(fault) = encoder.encode(&mut &row[..]) {
                return bad_rows.unfit(fault, &encoder.key, row).map(drop);
            }
            let message = message(outbox, &encoder.image)?;
            if !ids.insert(message.id.to_owned()) {
                return Err(Kind::Fatal.error(format!("two rows have the id {}; make it the primary key", message.id)));
            }
            if !lingering.contains(message.id) && !read.backlog {
                id_bytes += message.id.len();
                read.ids.push(message.id.to_owned());
                read.topics.insert(topic(outbox, &message));
                read.backlog = id_bytes >= outbox::MAX_ID_BYTES || lingering.len() + read.ids.len() >= outbox::MAX_ROWS;
                spool.push(&[&encoder.image])?;
            }
            Ok(())
        })?;
        read.images.end = spool.end();
        Ok(OutboxRead { lingering: Some(lingering), took: started.elapsed(), ..read })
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
        let Self { context, owner, .. } = self;
        let unknown = read.topics.iter().filter(|topic| !owner.limits.contains_key(*topic));
        let specs: Vec<_> = unknown
            .map(|topic| TopicSpec::expiring(&context.config, topic.clone(), context.config.kafka.partitions))
            .collect();
        let limits = context.log.provide(&specs)?;
        owner.limits.extend(specs.into_iter().map(|spec| spec.name).zip(limits));
        spool.each(read.images.clone(), |_, image| {
            let message = message(outbox, image)?;
            let (bytes, limit) = (image.len() + envelope::OVERHEAD, owner.limits[&topic(outbox, &message)]);
            (bytes <= limit).then_some(()).ok_or_else(|| {
                outbox.entry.blame(Kind::Fatal.error(format!(
                    "{}: the event with the id {} would take {bytes} bytes, and the limit is {limit}; \
                     raise message.max.bytes in kafka.properties and max.message.bytes on the topic, or delete the row",
                    outbox.name, message.id
                )))
            })
        })?;
        let outlets =
            context.log.describe(&read.topics.iter().map(String::as_str).collect::<Vec<_>>())?.into_iter().map(
                |(topic, info)| {
                    let ids = owner.bindings.require(context, &outbox.outbox_schemas(&topic))?;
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
        let (mut key, mut value) = (Vec::new(), Vec::new());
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
            self.owner.checkpoint.outboxes.entry(outbox.label.clone()).or_default().sent.insert(message.id.to_owned());
            self.owner.unsaved.insert(Item::Outbox(outbox.label.clone()));
            Ok(())
        })
    }
}
