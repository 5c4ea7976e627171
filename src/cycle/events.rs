//! Turns ordered changes into Kafka records, between the cycle's BEGIN and END.
//!
//! Invariant: whenever a transaction commits, the checkpoint's numbers, counts and checksums are those of the
//! events sent so far. They are kept here in between, so that an event costs no look-up by name.

use std::collections::{HashMap, hash_map};

use serde_json::json;

use super::transaction::Transaction;
use crate::checkpoint::{Item, OpenCycle};
use crate::config::{Form, Format};
use crate::delta::diff::Published;
use crate::delta::digest::{Digest, MirrorEntry};
use crate::delta::{Change, Step};
use crate::error::{Error, Kind, Result};
use crate::event::avro::SchemaId;
use crate::event::envelope::{CycleFacts, Numbers};
use crate::event::json::Decoder;
use crate::event::wire::header::{self, Header};
use crate::event::wire::{EventWriter, KeyForm, Outgoing};
use crate::event::{fixed, key};
use crate::kafka::log::{Record, partition_of, partition_of_detail};
use crate::mirror::RowPrefix;
use crate::observe;
use crate::plan::{Plan, Table};
use crate::replay::UNKNOWN_KEYS;
use crate::source::SnapshotInfo;

/// A table that has changes in this cycle.
struct Outlet {
    writer: EventWriter,
    key: KeyForm,
    value_schema: SchemaId,
    /// The keys of the header whose row chooses the partition.
    header_key: Option<KeyForm>,
    partitions: usize,
    digest: Digest,
    /// Its events in this cycle, also those before an interruption.
    count: i64,
    unsaved: bool,
}

pub(super) struct Events<'a> {
    plan: &'a Plan,
    snapshot: &'a SnapshotInfo,
    outlets: Vec<Option<Outlet>>,
    /// By table, for the headers of key changes.
    key_decoders: HashMap<usize, Decoder>,
    lsn: i64,
    total: i64,
    /// The last key in Avro, and as Kafka has it.
    datum: Vec<u8>,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl<'a> Events<'a> {
    pub(super) fn new(transaction: &Transaction, plan: &'a Plan, snapshot: &'a SnapshotInfo) -> Self {
        let head = &transaction.leader.checkpoint.head;
        let total = head.open.iter().flat_map(|open| open.counts.values()).sum();
        Self {
            plan,
            snapshot,
            outlets: plan.tables.iter().map(|_| None).collect(),
            key_decoders: HashMap::new(),
            lsn: head.lsn,
            total,
            datum: Vec::new(),
            key: Vec::new(),
            value: Vec::new(),
        }
    }

    /// The halves of a key change share a transaction: a delete without its create would take the details along.
    #[inline]
    pub(super) fn send(&mut self, transaction: &mut Transaction, step: Step) -> Result<()> {
        if transaction.is_full() {
            self.save(transaction);
        }
        transaction.make_room()?;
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

    /// With JSON, that is the Kafka key itself.
    fn key_as_json(&mut self, transaction: &Transaction, change: Change) -> Result<Vec<u8>> {
        let schema = &self.plan.tables[change.table].output.key;
        self.datum.clear();
        key::to_avro(&mut self.datum, &schema.layout, change.key).ok_or_else(Error::changed_file)?;
        if transaction.context.config.form.format == Format::Json {
            let form = KeyForm::new(Format::Json, 0, &schema.text);
            form.and_then(|form| form.write(&mut self.key, &self.datum)).ok_or_else(Error::changed_file)?;
            return Ok(self.key.clone());
        }
        let decoder = match self.key_decoders.entry(change.table) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(unknown) => {
                unknown.insert(Decoder::new(&schema.text).map_err(|cause| Kind::Fatal.error(cause))?)
            }
        };
        decoder.decode(&self.datum).map(|json| json.to_string().into()).map_err(|_| Error::changed_file())
    }

    /// Of the key and the value that were sent last.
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
        let outlet = match &mut self.outlets[change.table] {
            Some(outlet) => outlet,
            unopened => unopened.insert(Outlet::open(transaction, self.plan, table, self.snapshot)?),
        };
        self.datum.clear();
        key::to_avro(&mut self.datum, &table.output.key.layout, change.key)
            .and_then(|()| outlet.key.write(&mut self.key, &self.datum))
            .ok_or_else(Error::changed_file)?;
        let partition = outlet.partition(table, &self.key, &self.datum);
        let Change { op, before, after, .. } = change;
        let numbers = (before.is_some() || after.is_some()).then(|| {
            self.lsn += 1;
            self.total += 1;
            outlet.count += 1;
            Numbers { lsn: self.lsn, total_order: self.total, table_order: outlet.count }
        });
        outlet.writer.write(
            Outgoing { op, before, after, numbers, other_key },
            &mut self.value,
            |value, headers| {
                transaction.send(Record { topic: &table.output.topic, partition, key: Some(&self.key), value, headers })
            },
        )?;
        outlet.digest.replace(
            change.replaces,
            change.after.map(|image| MirrorEntry { schema: outlet.value_schema, image }.checksum(change.key)),
        );
        outlet.unsaved = true;
        Ok(())
    }

    /// Brings the checkpoint in memory up to date.
    pub(super) fn save(&mut self, transaction: &mut Transaction) {
        let leader = &mut *transaction.leader;
        leader.checkpoint.head.lsn = self.lsn;
        for (table, outlet) in self.plan.tables.iter().zip(&mut self.outlets) {
            let Some(outlet) = outlet.as_mut().filter(|outlet| outlet.unsaved) else { continue };
            outlet.unsaved = false;
            leader.checkpoint.table_mut(table).digest = outlet.digest;
            leader.unsaved.insert(Item::of(table));
            if let Some(open) = leader.checkpoint.head.open.as_mut().filter(|_| outlet.count > 0) {
                open.counts.insert(table.label.clone(), outlet.count);
            }
        }
    }
}

impl Outlet {
    fn open(transaction: &mut Transaction, plan: &Plan, table: &Table, snapshot: &SnapshotInfo) -> Result<Self> {
        let open = transaction.begin_cycle(snapshot)?;
        let checkpoint = &transaction.leader.checkpoint;
        let topic = &checkpoint.topics[&table.output.topic];
        let state = &checkpoint.topics[&table.output.topic].tables[&table.label];
        let format = transaction.context.config.form.format;
        let key_of = |table: &Table| KeyForm::new(format, checkpoint.table(table)?.key.id, &table.output.key.text);
        let header = table.output.route.as_ref().and_then(|route| plan.position(&route.header));
        let origin = CycleFacts {
            connector: &transaction.context.config.name,
            database_kind: snapshot.database_kind,
            database: &snapshot.database,
            cycle_number: checkpoint.head.cycle,
            cycle_id: &open.id,
            read_at: snapshot.clock,
            published_at: observe::now(),
        };
        let schemas = [state.key.id, state.value.id];
        Ok(Self {
            writer: EventWriter::new(&table.output.rows, schemas, &table.name, table.output.stream.is_some(), &origin),
            key: key_of(table).expect("the table is planned and bound"),
            value_schema: state.value.id,
            header_key: header.and_then(|header| key_of(&plan.tables[header])),
            partitions: topic.ends.len(),
            digest: state.digest,
            count: open.counts.get(&table.label).copied().unwrap_or(0),
            unsaved: false,
        })
    }

    /// A detail goes where its header's own key goes.
    #[inline]
    fn partition(&self, table: &Table, key: &[u8], datum: &[u8]) -> i32 {
        let Some((route, header)) = table.output.route.as_ref().zip(self.header_key.as_ref()) else {
            return partition_of(key, self.partitions);
        };
        partition_of_detail(datum, &table.output.key.layout, &route.key_fields, header, self.partitions)
    }
}

impl Transaction<'_> {
    /// Sends BEGIN, unless this cycle, or the interrupted one that it continues, already has.
    fn begin_cycle(&mut self, snapshot: &SnapshotInfo) -> Result<OpenCycle> {
        let head = &mut self.leader.checkpoint.head;
        if let Some(open) = &head.open {
            return Ok(open.clone());
        }
        head.cycle += 1;
        let open = head
            .open
            .insert(OpenCycle { id: format!("{}:{}", head.cycle, head.lsn + 1), ..OpenCycle::default() })
            .clone();
        self.send_marker(&open.id, json!({"status": "BEGIN", "id": open.id, "ts_ms": snapshot.clock / 1000}))?;
        Ok(open)
    }

    /// Sends END, if the cycle has had events, and returns its id.
    pub(super) fn end_cycle(&mut self, snapshot: &SnapshotInfo) -> Result<Option<String>> {
        let Some(OpenCycle { id, counts }) = self.leader.checkpoint.head.open.take() else { return Ok(None) };
        let tables: Vec<_> =
            counts.iter().map(|(table, count)| json!({"data_collection": table, "event_count": count})).collect();
        let total: i64 = counts.values().sum();
        self.send_marker(&id, json!({"status": "END", "id": id, "event_count": total, "data_collections": tables, "ts_ms": snapshot.clock / 1000}))?;
        Ok(Some(id))
    }

    fn send_marker(&mut self, id: &str, marker: serde_json::Value) -> Result<()> {
        let format = self.context.config.form.format;
        let key = fixed::TRANSACTION_KEY.encode(format, self.leader.bindings.transaction_key, &json!({"id": id}))?;
        let value = fixed::TRANSACTION_VALUE.encode(format, self.leader.bindings.transaction_value, &marker)?;
        self.context.log.send(Record::new(&self.context.names.transaction, Some(&key), Some(&value)))
    }

    /// Tombstones the keys in a topic that are not ours. A resync does that first, as one of them may equal a row's.
    pub(super) fn remove_unknown_keys(&mut self, topic: &str) -> Result<()> {
        let unknown_keys = self.leader.mirror.rows(RowPrefix::of(topic, UNKNOWN_KEYS), Digest::default()).scan();
        let mark = (self.context.config.form != Form::default()).then_some((header::SCHEMAS, &[][..]));
        for stray in unknown_keys {
            if let Some((partition, key)) = stray?.0.split_first_chunk() {
                self.make_room()?;
                self.send(Record {
                    partition: i32::from_be_bytes(*partition),
                    headers: mark.as_slice(),
                    ..Record::new(topic, Some(key), None)
                })?;
            }
        }
        Ok(())
    }
}
