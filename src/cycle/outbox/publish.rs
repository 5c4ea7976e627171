//! Publishes what was read of an outbox.
//!
//! Invariant: whenever a transaction commits, the checkpoint lists every row that has been sent.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::read::{OutboxRead, message};
use crate::capture::outbox::Message;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::outbox::OutboxState;
use crate::config::Format;
use crate::cycle::schemas::refusals::refused;
use crate::cycle::transaction::Transaction;
use crate::delta::spool::Spool;
use crate::error::{Error, Kind, Result};
use crate::event::avro::{self, SchemaId};
use crate::event::envelope;
use crate::event::wire::{JsonType, exact_header, header, write_datum};
use crate::kafka::log::{Record, partition_of};
use crate::kafka::topics::TopicSpec;
use crate::plan::Outbox;

pub(crate) struct OutboxPublisher<'a> {
    outbox: &'a Outbox,
    read: &'a OutboxRead,
    spool: &'a Spool,
    encoder: Encoder,
    /// By topic: the ids of the key's and the value's schemas, and the number of partitions.
    destinations: BTreeMap<String, ([SchemaId; 2], usize)>,
}

impl<'a> OutboxPublisher<'a> {
    /// Gets the topics and schemas ready, and refuses too large an event before any is sent.
    pub(crate) fn prepare(
        transaction: &mut Transaction,
        outbox: &'a Outbox,
        read: &'a OutboxRead,
        spool: &'a Spool,
    ) -> Result<Self> {
        let context = &mut *transaction.context;
        let leader = &mut *transaction.leader;
        let topics: BTreeSet<_> = read.topics.values().map(String::as_str).collect();
        let partitions = context.config.kafka.partitions;
        let unknown = topics.iter().filter(|topic| !leader.topics.contains(topic));
        let spec = |topic: &&str| TopicSpec::expiring(&context.config, (*topic).into(), partitions);
        let specs: Vec<_> = unknown.map(spec).collect();
        let limits = context.log.provide(&specs)?;
        leader.topics.add(specs, limits);

        let mut encoder = Encoder::new(outbox, context.config.form.format);
        spool.each(read.images.clone(), |_, image| {
            let message = message(outbox, image)?;
            encoder.encode(&message, [0; 2])?;
            let headers = message.id.len() + exact(outbox, image).map_or(0, |exact| exact.len());
            let bytes = headers + encoder.key.len() + encoder.value.len() + envelope::OVERHEAD;
            let limit = leader.topics.limits[&read.topics[message.aggregate_type]];
            if bytes <= limit {
                return Ok(());
            }
            Err(outbox.table.entry.in_entry(Kind::Fatal.error(format!(
                "{}: the event with the id {} would take {bytes} bytes, and the limit is {limit}; \
                 raise message.max.bytes in kafka.properties and max.message.bytes on the topic, \
                 or delete the row",
                outbox.table.name, message.id
            ))))
        })?;

        let mut destinations = BTreeMap::new();
        for (topic, info) in context.log.describe(&Vec::from_iter(topics))? {
            let mut schemas = [0; 2];
            for (id, (subject, text)) in schemas.iter_mut().zip(outbox.schemas(&topic)) {
                let registered = leader.schema_ids.register(context, &subject, &text)?;
                *id = registered.ok_or_else(|| refused(&subject))?;
            }
            destinations.insert(topic, (schemas, info.ends.len()));
        }
        Ok(Self {
            outbox,
            read,
            spool,
            encoder,
            destinations,
        })
    }

    pub(crate) fn send(mut self, transaction: &mut Transaction) -> Result<()> {
        let read = self.read;
        let checkpoint = &mut transaction.leader.checkpoint;
        checkpoint.edit_without_saving(|both| self.state(both).cluster.clone_from(&read.cluster));
        let state = self.state(checkpoint);
        // A row leaves the checkpoint once a snapshot no longer sees it.
        state.sent.clone_from(&read.lingering);
        state.draining = read.emptied_at.is_none() && !read.ids.is_empty();

        // The rows that have been sent, and that the checkpoint does not list yet.
        let mut unlisted = 0..0;
        self.spool.each(read.images.clone(), |_, image| {
            if transaction.is_full() {
                self.list(&mut transaction.leader.checkpoint, unlisted.clone());
                unlisted.start = unlisted.end;
                transaction.commit_part()?;
            }
            transaction.count_event();
            unlisted.end += 1;
            self.send_row(transaction, image)
        })?;
        let checkpoint = &mut transaction.leader.checkpoint;
        self.list(checkpoint, unlisted);
        // The time comes last, so that `every` does not put off the rest of an interrupted cycle.
        let Some(emptied_at) = read.emptied_at else {
            return Ok(());
        };
        let note_time = |checkpoint: &mut Checkpoint| self.state(checkpoint).read_at = emptied_at;
        match self.outbox.every() {
            Some(_) => note_time(checkpoint),
            None => checkpoint.edit_without_saving(note_time),
        }
        Ok(())
    }

    fn send_row(&mut self, transaction: &mut Transaction, image: &[u8]) -> Result<()> {
        let message = message(self.outbox, image)?;
        let topic = &self.read.topics[message.aggregate_type];
        let Some(&(schemas, partitions)) = self.destinations.get(topic) else {
            return Err(Kind::Kafka.error(format!("the topic {topic} has been deleted")));
        };
        let has_value = self.encoder.encode(&message, schemas)?;
        let exact = exact(self.outbox, image);
        let headers = [
            ("id", message.id.as_bytes()),
            (header::EXACT, exact.as_deref().unwrap_or_default()),
        ];
        transaction.send(Record {
            topic,
            partition: partition_of(&self.encoder.key, partitions),
            key: Some(&self.encoder.key),
            value: has_value.then_some(&self.encoder.value),
            headers: &headers[..if exact.is_some() { 2 } else { 1 }],
        })
    }

    fn list(&self, checkpoint: &mut Checkpoint, rows: Range<usize>) {
        let sent = rows.map(|row| (self.read.ids[row].clone(), Some(self.read.versions[row])));
        self.state(checkpoint).sent.append(&mut sent.collect());
    }

    fn state<'c>(&self, checkpoint: &'c mut Checkpoint) -> &'c mut OutboxState {
        let label = self.outbox.table.label.clone();
        checkpoint.outboxes.entry(label).or_default()
    }
}

/// The value of [`header::EXACT`], if the key or the payload is not published exactly.
fn exact(outbox: &Outbox, image: &[u8]) -> Option<Vec<u8>> {
    let layout = &outbox.table.output.value.layout;
    exact_header(layout, layout.split(image).1)
}

struct Encoder {
    /// With JSON, the types of the key and of the payload.
    json_types: Option<[JsonType; 2]>,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Encoder {
    fn new(outbox: &Outbox, format: Format) -> Self {
        let json_types = (format == Format::Json).then(|| outbox.types().map(JsonType::of));
        Self {
            json_types,
            key: Vec::new(),
            value: Vec::new(),
        }
    }

    /// Returns whether there is a value: JSON has no other way to tell SQL's NULL from its own.
    fn encode(&mut self, message: &Message, schemas: [SchemaId; 2]) -> Result<bool> {
        let [key_type, payload_type] =
            [0, 1].map(|place| self.json_types.as_ref().map(|types| &types[place]));
        write_datum(&mut self.key, key_type, schemas[0], message.key)
            .ok_or_else(Error::changed_file)?;
        let mut payload = message.payload;
        if payload_type.is_some() && avro::take_presence(&mut payload) != Some(true) {
            self.value.clear();
            return Ok(false);
        }
        write_datum(&mut self.value, payload_type, schemas[1], payload)
            .ok_or_else(Error::changed_file)?;
        Ok(true)
    }
}
