//! The judge: a subscriber with the source's foreign keys, which reads events with `apache-avro` and knows
//! nothing of the mirror.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use super::World;
use super::database::{Database, Row};
use crate::cycle::Outcome;
use crate::event::avro::{self, SchemaId};
use crate::event::json::{Decoder, micros};

/// The value, the references and the stamp.
type Image = (i64, Vec<Option<i64>>, String);

pub(super) struct Subscriber {
    headers: Vec<Vec<usize>>,
    tables: Vec<BTreeMap<i64, Image>>,
    outbox: BTreeSet<u64>,
    /// The open cycle's id, and its events so far.
    cycle: Option<(Value, u64)>,
    /// The key of a delete whose tombstone has not come yet.
    unburied: Option<Vec<u8>>,
    pub(super) events: u64,
    read: usize,
    decoders: HashMap<SchemaId, Decoder>,
}

fn image(row: &Row) -> Image {
    // The model's stamps count from 2000, as PostgreSQL's do.
    (
        row.value.into(),
        row.parents.iter().map(|id| id.map(i64::from)).collect(),
        format!("{}Z", micros(row.stamp + 946_684_800_000_000)),
    )
}

impl Subscriber {
    pub(super) fn new(database: &Database) -> Self {
        Self {
            headers: database.tables.iter().map(|table| table.headers.clone()).collect(),
            tables: vec![BTreeMap::new(); database.tables.len()],
            outbox: BTreeSet::new(),
            cycle: None,
            unburied: None,
            events: 0,
            read: 0,
            decoders: HashMap::new(),
        }
    }

    pub(super) fn is_inside_a_cycle(&self) -> bool {
        self.cycle.is_some()
    }

    /// Applies what has been committed since the last check. `outcome` is that of a cycle that succeeded.
    pub(super) fn check(&mut self, world: &World, outcome: Option<&Outcome>) {
        for record in &world.broker.history[self.read..] {
            let snapshot = world.broker.last_read.as_ref().expect("nothing is published without a read");
            if let Some(key) = self.unburied.take() {
                assert_eq!(
                    (record.key.as_ref(), &record.value),
                    (Some(&key), &None),
                    "a delete is followed by its tombstone"
                );
            } else if record.topic.starts_with("outbox") {
                let id = str::from_utf8(record.header.as_ref().unwrap()).unwrap().parse().unwrap();
                assert!(self.outbox.insert(id), "promise 2: outbox event {id} came twice");
            } else if !["sim.state", "sim.audit"].contains(&record.topic.as_str()) {
                let (id, datum) = avro::unframe(record.value.as_ref().expect("only a delete has a tombstone")).unwrap();
                let decoder = self
                    .decoders
                    .entry(id)
                    .or_insert_with(|| Decoder::new(&world.broker.schemas[id as usize]).unwrap());
                let value = decoder.decode(datum).unwrap();
                if record.topic == "sim.transaction" {
                    self.mark(&value, snapshot)
                } else {
                    self.apply(&value, snapshot)
                }
                self.unburied = record.key.clone().filter(|_| value["op"] == "d");
            }
        }
        self.read = world.broker.history.len();
        assert_eq!(self.unburied, None, "a delete and its tombstone share a transaction");
        let acknowledged = world.database.ever_in_outbox.difference(&world.database.outbox);
        assert!(acknowledged.into_iter().all(|id| self.outbox.contains(id)), "an outbox row was deleted unpublished");

        if let Some(outcome) = outcome {
            let snapshot = world.broker.last_read.as_ref().unwrap();
            assert!(snapshot.outbox.is_subset(&self.outbox), "promise 1: an outbox event is missing");
            assert_eq!(self.cycle, None, "a cycle that succeeded has its END");
            self.compare(snapshot, |table| outcome.audit.tables[table].swept);
        }
    }

    /// Promises 1 and 5: every table is as in the snapshot, but for what a late method cannot see.
    fn compare(&self, snapshot: &Database, is_swept: impl Fn(usize) -> bool) {
        for (index, (ours, theirs)) in self.tables.iter().zip(&snapshot.tables).enumerate() {
            let is_whole = is_swept(index) || ["snapshot", "tracker"].contains(&theirs.method);
            for (&id, row) in theirs.rows.iter().filter(|(_, row)| is_whole || !row.silent) {
                assert_eq!(
                    ours.get(&id.into()),
                    Some(&image(row)),
                    "promise 1: row {id} of t{index}, by {}",
                    theirs.method
                );
            }
            assert!(!is_whole || ours.len() == theirs.rows.len(), "promise 1: t{index} still has a deleted row");
        }
    }

    fn mark(&mut self, marker: &Value, snapshot: &Database) {
        if marker["status"] == "BEGIN" {
            assert_eq!(self.cycle.replace((marker["id"].clone(), 0)), None, "cycles do not overlap");
        } else {
            assert_eq!(self.cycle.take(), Some((marker["id"].clone(), marker["event_count"].as_u64().unwrap())));
            self.compare(snapshot, |_| false);
        }
    }

    fn apply(&mut self, event: &Value, snapshot: &Database) {
        let (cycle, count) = self.cycle.as_mut().expect("an event comes after its BEGIN");
        (*count, self.events) = (*count + 1, self.events + 1);
        assert_eq!(
            (&event["transaction"]["id"], &event["transaction"]["total_order"]),
            (&*cycle, &Value::from(*count))
        );
        assert_eq!(event["source"]["lsn"], self.events);

        let table: usize = event["source"]["table"].as_str().unwrap()[1..].parse().unwrap();
        let [before, after] = ["before", "after"].map(|side| {
            let parents =
                (0..self.headers[table].len()).map(|reference| event[side][format!("parent{reference}")].as_i64());
            Some((
                event[side]["value"].as_i64()?,
                parents.collect::<Vec<_>>(),
                event[side]["stamp"].as_str()?.to_owned(),
            ))
        });
        let id = event["after"]["id"].as_i64().or(event["before"]["id"].as_i64()).unwrap();
        assert_eq!(
            before.as_ref(),
            self.tables[table].get(&id),
            "promise 2: `before` is the row as we have it, in {event}"
        );
        assert_ne!(before, after, "promise 3: an event changes something");
        assert_eq!(
            after,
            snapshot.tables[table].rows.get(&(id as i32)).map(image),
            "promise 3: an event shows the snapshot"
        );
        match after {
            Some(after) => self.tables[table].insert(id, after),
            None => self.tables[table].remove(&id),
        };
        for (rows, headers) in self.tables.iter().zip(&self.headers) {
            for (parent, &header) in rows.values().flat_map(|(_, parents, _)| parents.iter().zip(headers)) {
                assert!(
                    parent.is_none_or(|id| self.tables[header].contains_key(&id)),
                    "promise 4: a reference dangles after {event}"
                );
            }
        }
    }
}
