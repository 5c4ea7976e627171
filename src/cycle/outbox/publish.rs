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
    /// By topic.
    destinations: BTreeMap<String, Destination>,
}

struct Destination {
    /// The ids of the key's schema and of the value's.
    schemas: [SchemaId; 2],
    partitions: usize,
}

impl<'a> OutboxPublisher<'a> {
    /// Gets the topics and schemas ready, and refuses an event that is too large, before anything
    /// is sent.
    pub(crate) fn prepare(
        Transaction {
            context, leader, ..
        }: &mut Transaction,
        outbox: &'a Outbox,
        read: &'a OutboxRead,
        spool: &'a Spool,
    ) -> Result<Self> {
        let topics = Vec::from_iter(
            read.topics
                .values()
                .map(String::as_str)
                .collect::<BTreeSet<_>>(),
        );
        let spec = |topic: &&str| {
            TopicSpec::expiring(
                &context.config,
                (*topic).to_owned(),
                context.config.kafka.partitions,
            )
        };
        let specs: Vec<_> = topics
            .iter()
            .filter(|topic| !leader.topics.contains(topic))
            .map(spec)
            .collect();
        let limits = context.log.provide(&specs)?;
        leader
            .topics
            .limits
            .extend(specs.into_iter().map(|spec| spec.name).zip(limits));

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
        for (topic, info) in context.log.describe(&topics)? {
            let [key, value] = outbox.schemas(&topic);
            let key = leader.schema_ids.require(context, &key.0, &key.1)?;
            let value = leader.schema_ids.require(context, &value.0, &value.1)?;
            destinations.insert(
                topic,
                Destination {
                    schemas: [key, value],
                    partitions: info.ends.len(),
                },
            );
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
        let Self {
            outbox,
            read,
            spool,
            ..
        } = self;
        let checkpoint = &mut transaction.leader.checkpoint;
        checkpoint.edit_without_saving(|checkpoint| {
            self.state(checkpoint).cluster.clone_from(&read.cluster)
        });
        let state = self.state(checkpoint);
        // A row leaves the checkpoint once a snapshot no longer sees it.
        state.sent = read
            .lingering
            .iter()
            .map(|(id, version)| (id.clone(), Some(*version)))
            .collect();
        state.draining = read.emptied_at.is_none() && !read.ids.is_empty();

        // The rows that have been sent, and that the checkpoint does not list yet.
        let mut unlisted = 0..0;
        spool.each(read.images.clone(), |_, image| {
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
        match outbox.every() {
            Some(_) => note_time(checkpoint),
            None => checkpoint.edit_without_saving(note_time),
        }
        Ok(())
    }

    fn send_row(&mut self, transaction: &mut Transaction, image: &[u8]) -> Result<()> {
        let message = message(self.outbox, image)?;
        let topic = &self.read.topics[message.aggregate_type];
        let Some(destination) = self.destinations.get(topic) else {
            return Err(Kind::Kafka.error(format!("the topic {topic} has been deleted")));
        };
        let has_value = self.encoder.encode(&message, destination.schemas)?;
        let exact = exact(self.outbox, image);
        let headers = [
            ("id", message.id.as_bytes()),
            (header::EXACT, exact.as_deref().unwrap_or_default()),
        ];
        transaction.send(Record {
            topic,
            partition: partition_of(&self.encoder.key, destination.partitions),
            key: Some(&self.encoder.key),
            value: has_value.then_some(&self.encoder.value),
            headers: if exact.is_some() {
                &headers
            } else {
                &headers[..1]
            },
        })
    }

    fn list(&self, checkpoint: &mut Checkpoint, rows: Range<usize>) {
        let mut sent = rows
            .map(|row| (self.read.ids[row].clone(), Some(self.read.versions[row])))
            .collect();
        self.state(checkpoint).sent.append(&mut sent);
    }

    fn state<'c>(&self, checkpoint: &'c mut Checkpoint) -> &'c mut OutboxState {
        checkpoint
            .outboxes
            .entry(self.outbox.table.label.clone())
            .or_default()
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

    /// Returns whether the record has a value: JSON has no other way to tell SQL's NULL from its
    /// own.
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
