//! Turns ordered changes into Kafka records, between the cycle's BEGIN and END.
//!
//! Invariant: whenever a transaction commits, the checkpoint's numbers, counts and checksums are
//! those of the events sent so far. They are kept here in between, so that an event costs no
//! look-up by name.

use std::collections::{HashMap, hash_map};

use super::markers;
use crate::checkpoint::Checkpoint;
use crate::config::Format;
use crate::cycle::transaction::Transaction;
use crate::delta::digest::{Digest, MirrorEntry};
use crate::delta::{Change, Step};
use crate::error::{Error, Kind, Result};
use crate::event::avro::SchemaId;
use crate::event::envelope::{CycleFacts, Numbers};
use crate::event::json::Decoder;
use crate::event::key;
use crate::event::wire::header::{self, Header};
use crate::event::wire::{EventWriter, KeyForm, Outgoing};
use crate::kafka::log::{Record, partition_of, partition_of_detail};
use crate::observe;
use crate::plan::{Plan, Table};
use crate::source::SnapshotInfo;

/// How far a full transaction goes on to close its rings. Even a slow broker takes that in time.
const MAX_OVERRUN_BYTES: usize = 256 << 10;

/// A table that has changes in this cycle.
struct TableEvents {
    writer: EventWriter,
    key: KeyForm,
    value_schema: SchemaId,
    /// The keys of the header whose row chooses the partition.
    header_key: Option<KeyForm>,
    partitions: usize,
    digest: Digest,
    /// The table's events in this cycle, also those before an interruption.
    count: i64,
}

pub(super) struct Events<'a> {
    plan: &'a Plan,
    snapshot: &'a SnapshotInfo,
    tables: Vec<Option<TableEvents>>,
    /// By table, for the headers of key changes.
    key_decoders: HashMap<usize, Decoder>,
    lsn: i64,
    total: i64,
    /// The bytes that have been sent since the transaction was full.
    overrun: usize,
    /// The last key in Avro, and as Kafka has it.
    datum: Vec<u8>,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl<'a> Events<'a> {
    pub(super) fn new(checkpoint: &Checkpoint, plan: &'a Plan, snapshot: &'a SnapshotInfo) -> Self {
        let head = &checkpoint.head;
        let total = head.open.iter().flat_map(|open| open.counts.values()).sum();
        Self {
            plan,
            snapshot,
            tables: plan.tables.iter().map(|_| None).collect(),
            key_decoders: HashMap::new(),
            lsn: head.lsn,
            total,
            overrun: 0,
            datum: Vec::new(),
            key: Vec::new(),
            value: Vec::new(),
        }
    }

    /// The halves of a key change share a transaction: a delete without its create would take the
    /// details along. So do the steps of a ring, whose rest might have to wait after a crash.
    #[inline]
    pub(super) fn send(
        &mut self,
        transaction: &mut Transaction,
        step: Step,
        is_in_ring: bool,
    ) -> Result<()> {
        if transaction.is_full() {
            self.overrun += self.last_bytes();
            if !is_in_ring || self.overrun > MAX_OVERRUN_BYTES {
                self.overrun = 0;
                self.save(&mut transaction.leader.checkpoint);
                transaction.commit_part()?;
            }
        }
        transaction.count_event();
        match step {
            Step::Single(change) => self.send_change(transaction, change, None),
            Step::KeyChange { delete, create } => {
                let old_key = self.key_as_json(transaction, delete)?;
                let new_key = self.key_as_json(transaction, create)?;
                self.send_change(transaction, delete, Some((header::NEW_KEY, &new_key)))?;
                transaction.count_event();
                self.send_change(transaction, create, Some((header::OLD_KEY, &old_key)))
            }
        }
    }

    /// The change's key, for a header. Where records are JSON, that is the Kafka key itself.
    fn key_as_json(&mut self, transaction: &Transaction, change: Change) -> Result<Vec<u8>> {
        let schema = &self.plan.tables[change.table].output.key;
        self.datum.clear();
        key::to_avro(&mut self.datum, &schema.layout, change.key)
            .ok_or_else(Error::changed_file)?;
        if transaction.context.config.form.format == Format::Json {
            let form = KeyForm::new(Format::Json, 0, &schema.text);
            form.and_then(|form| form.write(&mut self.key, &self.datum))
                .ok_or_else(Error::changed_file)?;
            return Ok(self.key.clone());
        }
        let decoder = match self.key_decoders.entry(change.table) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(unknown) => unknown.insert(
                Decoder::new(&schema.text)
                    .ok_or_else(|| Kind::Fatal.error("cannot read the schema of a key"))?,
            ),
        };
        let json = decoder.decode(&self.datum);
        Ok(json.ok_or_else(Error::changed_file)?.to_string().into())
    }

    /// The size of the key and the value that were sent last.
    pub(super) fn last_bytes(&self) -> usize {
        self.key.len() + self.value.len()
    }

    #[inline]
    pub(super) fn send_change(
        &mut self,
        transaction: &mut Transaction,
        change: Change,
        other_key: Option<Header>,
    ) -> Result<()> {
        let table = &self.plan.tables[change.table];
        let events = match &mut self.tables[change.table] {
            Some(events) => events,
            unopened => {
                let opened = TableEvents::open(transaction, self.plan, table, self.snapshot)?;
                unopened.insert(opened)
            }
        };
        self.datum.clear();
        key::to_avro(&mut self.datum, &table.output.key.layout, change.key)
            .and_then(|()| events.key.write(&mut self.key, &self.datum))
            .ok_or_else(Error::changed_file)?;
        let partition = events.partition(table, &self.key, &self.datum);

        // A bare tombstone is no event, and has no numbers.
        let mut numbers = None;
        let is_event = change.before.is_some() || change.after.is_some();
        if is_event && table.settings().is_private() {
            // Subscribers count a cycle's events, and never get this one.
            numbers = Some(Numbers {
                lsn: 0,
                total_order: 0,
                table_order: 0,
            });
        } else if is_event {
            self.lsn += 1;
            self.total += 1;
            events.count += 1;
            numbers = Some(Numbers {
                lsn: self.lsn,
                total_order: self.total,
                table_order: events.count,
            });
        }
        let event = Outgoing {
            op: change.op,
            before: change.before,
            after: change.after,
            numbers,
            other_key,
        };
        let send = |value: Option<&[u8]>, headers: &[Header]| {
            transaction.send(Record {
                topic: &table.output.topic,
                partition,
                key: Some(&self.key),
                value,
                headers,
            })
        };
        events.writer.write(event, &mut self.value, send)?;
        let schema = events.value_schema;
        let checksum = |image| MirrorEntry { schema, image }.checksum(change.key);
        events
            .digest
            .replace(change.replaces, change.after.map(checksum));
        Ok(())
    }

    /// Brings the checkpoint in memory up to date.
    pub(super) fn save(&self, checkpoint: &mut Checkpoint) {
        checkpoint.head.lsn = self.lsn;
        for (table, events) in self.plan.tables.iter().zip(&self.tables) {
            let Some(events) = events else { continue };
            checkpoint.table_mut(table).digest = events.digest;
            if let Some(open) = &mut checkpoint.head.open
                && events.count > 0
            {
                open.counts.insert(table.label.clone(), events.count);
            }
        }
    }
}

impl TableEvents {
    fn open(
        transaction: &mut Transaction,
        plan: &Plan,
        table: &Table,
        snapshot: &SnapshotInfo,
    ) -> Result<Self> {
        let open = if table.settings().is_private() {
            markers::open_in_silence(transaction).clone()
        } else {
            markers::begin(transaction, snapshot)?
        };
        let checkpoint = &transaction.leader.checkpoint;
        let topic = &checkpoint.topics[&table.output.topic];
        let state = &topic.tables[&table.label];
        let format = transaction.context.config.form.format;
        let key_of = |table: &Table| {
            let id = checkpoint.table(table)?.key.id;
            KeyForm::new(format, id, &table.output.key.text)
        };
        let output = &table.output;
        let header = (output.route.as_ref()).and_then(|route| plan.position(&route.header));
        let facts = CycleFacts {
            connector: &transaction.context.config.name,
            database_kind: snapshot.database_kind,
            database: &snapshot.database,
            cycle_number: checkpoint.head.cycle,
            cycle_id: &open.id,
            read_at: snapshot.clock,
            published_at: observe::now(),
        };
        let schemas = [state.key.id, state.value.id];
        let is_in_stream = output.stream.is_some();
        Ok(Self {
            writer: EventWriter::new(&output.rows, schemas, &table.name, is_in_stream, &facts),
            key: key_of(table).expect("the table is planned and bound"),
            value_schema: state.value.id,
            header_key: header.and_then(|header| key_of(&plan.tables[header])),
            partitions: topic.ends.len(),
            digest: state.digest,
            count: open.counts.get(&table.label).copied().unwrap_or(0),
        })
    }

    /// A detail goes where its header's own key goes.
    #[inline]
    fn partition(&self, table: &Table, key: &[u8], datum: &[u8]) -> i32 {
        let (Some(route), Some(header)) = (&table.output.route, &self.header_key) else {
            return partition_of(key, self.partitions);
        };
        let layout = &table.output.key.layout;
        partition_of_detail(datum, layout, &route.key_fields, header, self.partitions)
    }
}
