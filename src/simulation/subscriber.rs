//! A subscriber with the source's constraints, which reads events with `apache-avro` and knows
//! nothing of the mirror.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use serde_json::Value as Json;

use super::World;
use super::broker::Stored;
use super::database::{Database, Row};
use super::order::{self, Change, Order};
use super::schema::{Cells, Definition, Schema, Value, exact};
use crate::cycle::Outcome;
use crate::event::avro::{self, SchemaId};
use crate::event::json::{Decoder, micros};

const NEW_KEY: &str = "__debezium.newkey";
const OLD_KEY: &str = "__debezium.oldkey";

#[derive(Debug, Clone, PartialEq)]
struct Image {
    cells: Cells,
    stamp: String,
}

impl Image {
    fn of(row: &Row) -> Self {
        Self {
            cells: row.cells,
            stamp: format!("{}Z", micros(row.stamp)),
        }
    }

    fn parse(definition: &Definition, row: &Json) -> Option<Self> {
        let mut cells = Cells::default();
        for (cell, column) in cells.iter_mut().zip(&definition.columns) {
            let json = &row[&column.name];
            *cell = match json.as_str().map(|text| text.as_bytes()[0]) {
                Some(letter) => Some(Value {
                    number: letter.to_ascii_lowercase() - b'a',
                    is_upper: letter < b'a',
                }),
                None => json.as_u64().map(|number| Value::plain(number as u8)),
            };
        }
        Some(Self {
            cells,
            stamp: row["stamp"].as_str()?.to_owned(),
        })
    }
}

/// What the subscribers of a run have met.
#[derive(Debug, Default)]
pub(super) struct Seen {
    pub(super) events: usize,
    pub(super) pairs: usize,
    /// Rows that a resync sent again.
    pub(super) repeated: usize,
    /// Rows that left a `where`.
    pub(super) filtered: usize,
    /// Details that went to their header's partition.
    pub(super) routed: usize,
    /// Tables that a cycle left out, and those of which it left out some changes.
    pub(super) lagging: usize,
    pub(super) waiting: usize,
    /// Cycles that left a load in slices unfinished.
    pub(super) sliced: usize,
    pub(super) order: order::Seen,
}

/// The delete of a key change whose create has not come yet.
struct FirstHalf {
    key: Json,
    new_key: Json,
    transaction: usize,
}

/// What was published of one read.
#[derive(Default)]
struct Attempt {
    changes: Vec<Change>,
    /// The changes' events, to show in a failure.
    shown: Vec<String>,
    /// The tables of the resyncs that it has finished.
    resynced: Vec<usize>,
    /// A delete whose tombstone has not come yet.
    unburied: Option<Stored>,
    first_half: Option<FirstHalf>,
}

#[derive(Default)]
pub(super) struct Subscriber {
    schema: Rc<Schema>,
    /// By the bytes of their events' keys.
    tables: Vec<BTreeMap<u64, Image>>,
    outbox: BTreeSet<u64>,
    /// The open cycle's id, and its events so far.
    cycle: Option<(Json, u64)>,
    attempt: Attempt,
    /// The tables of each unfinished resync, by the key of its request.
    resyncs: BTreeMap<Vec<u8>, Vec<usize>>,
    /// The tables whose load goes on in slices, each with whether it is a resync.
    loads: BTreeMap<usize, bool>,
    /// By table, the keys that have come as `r` events since its last request for a resync.
    repeated: Vec<BTreeSet<u64>>,
    /// The tables that the checkpoint says are older than the cycle.
    lagging: BTreeSet<usize>,
    /// In the stream of several partitions, by the header's key.
    partitions: BTreeMap<u64, i32>,
    lsn: u64,
    read: usize,
    decoders: HashMap<SchemaId, Decoder>,
    pub(super) seen: Seen,
}

impl Subscriber {
    /// It adds to what others have `seen`.
    pub(super) fn new(schema: Rc<Schema>, seen: Seen) -> Self {
        Self {
            tables: vec![BTreeMap::new(); schema.tables.len()],
            repeated: vec![BTreeSet::new(); schema.tables.len()],
            schema,
            seen,
            ..Self::default()
        }
    }

    pub(super) fn is_inside_a_cycle(&self) -> bool {
        self.cycle.is_some()
    }

    pub(super) fn expect_resync(&mut self, request: Vec<u8>, tables: &[usize]) {
        self.resyncs.insert(request, tables.to_vec());
        tables
            .iter()
            .for_each(|&table| self.repeated[table].clear());
    }

    pub(super) fn knows_of_a_load(&self) -> bool {
        !self.loads.is_empty()
    }

    fn is_resynced(&self, table: usize) -> bool {
        self.resyncs.values().any(|tables| tables.contains(&table))
            || self.loads.get(&table) == Some(&true)
    }

    fn note_load(&mut self, record: &Stored) {
        let key = str::from_utf8(record.key.as_ref().unwrap()).unwrap();
        let place = key.strip_prefix("1 table ").unwrap_or_default();
        let Some((_, table)) = place.split_once(" public.t") else {
            return;
        };
        let table = table.parse().unwrap();
        let state: Json = serde_json::from_slice(record.value.as_ref().unwrap()).unwrap();
        match state["load"]["repeats"].as_bool() {
            Some(repeats) => _ = self.loads.insert(table, repeats),
            None if self.loads.remove(&table) == Some(true) => self.attempt.resynced.push(table),
            None => {}
        }
    }

    /// Applies what one call of `cycle` has committed. `outcome` is that of a cycle that succeeded.
    pub(super) fn check(&mut self, world: &World, outcome: Option<&Outcome>) {
        let records = &world.broker.history[self.read..];
        self.read = world.broker.history.len();
        if !records.is_empty() {
            let snapshot = world.broker.last_read.as_ref();
            let snapshot = snapshot.expect("nothing is published without a read");
            // The checkpoint comes after the END that it goes with.
            for record in records.iter().filter(|record| record.topic == "sim.state") {
                self.note_lag(record);
            }
            for record in records {
                self.take(record, world, snapshot);
            }
            self.end_attempt(snapshot);
        }
        let acknowledged = &world.database.ever_in_outbox - &world.database.outbox;
        assert!(
            acknowledged.is_subset(&self.outbox),
            "an outbox row was deleted unpublished"
        );

        if let Some(outcome) = outcome {
            let snapshot = world.broker.last_read.as_ref().unwrap();
            assert!(
                snapshot.outbox.is_subset(&self.outbox),
                "promise 1: an outbox event is missing"
            );
            assert_eq!(self.cycle, None, "a cycle that succeeded has its END");
            let audited = |table: usize| {
                let label = format!("public.t{table}");
                outcome.audit.tables.iter().find(|it| it.table == label)
            };
            let mut unmet = self.resyncs.values().flatten();
            assert!(
                unmet.all(|&table| audited(table).is_none()),
                "a cycle has met every request about its tables"
            );
            self.compare(snapshot, |table| {
                audited(table).is_some_and(|audit| audit.swept)
            });
            self.seen.sliced += usize::from(self.knows_of_a_load());
            let waiting = self.lagging.iter().filter_map(|&it| audited(it)).count();
            self.seen.waiting += waiting;
            self.seen.lagging += self.lagging.len() - waiting;
        }
    }

    fn take(&mut self, record: &Stored, world: &World, snapshot: &Database) {
        if let Some(delete) = self.attempt.unburied.take() {
            let place = |it: &Stored| {
                (
                    it.key.clone(),
                    it.other_key.clone(),
                    it.partition,
                    it.transaction,
                )
            };
            assert_eq!(
                (place(record), &record.value),
                (place(&delete), &None),
                "a delete is followed by its tombstone"
            );
        } else if record.topic.starts_with("outbox") {
            let id = serde_json::from_slice(record.header.as_ref().unwrap()).unwrap();
            assert!(
                self.outbox.insert(id),
                "promise 2: outbox event {id} came twice"
            );
        } else if record.topic == "sim.state" {
            self.note_load(record);
            let left = String::from_utf8_lossy(record.value.as_deref().unwrap_or_default());
            if let Some(tables) = self.resyncs.get_mut(record.key.as_ref().unwrap()) {
                let finished =
                    tables.extract_if(.., |table| !left.contains(&format!("public.t{table}\"")));
                self.attempt.resynced.extend(finished);
            }
        } else if record.topic != "sim.audit" {
            let value = record.value.as_ref();
            let value = self.decode(value.expect("only a delete has a tombstone"), world);
            if record.topic == "sim.transaction" {
                return self.mark(&value, snapshot);
            }
            let change = self.apply(&value, record, snapshot);
            let key = self.decode(record.key.as_ref().unwrap(), world);
            self.pair(change, key, record, &value);
            self.attempt.unburied = (value["op"] == "d").then(|| record.clone());
        }
    }

    fn note_lag(&mut self, record: &Stored) {
        let key = str::from_utf8(record.key.as_ref().unwrap()).unwrap();
        if let Some(table) = key.strip_prefix("1 lag public.t") {
            let table = table.parse().unwrap();
            match record.value {
                Some(_) => self.lagging.insert(table),
                None => self.lagging.remove(&table),
            };
        }
    }

    fn decode(&mut self, framed: &[u8], world: &World) -> Json {
        let (id, datum) = avro::unframe(framed).unwrap();
        let new = || Decoder::new(&world.broker.schemas[id as usize]).unwrap();
        let decoder = self.decoders.entry(id).or_insert_with(new);
        decoder.decode(datum).unwrap()
    }

    /// The rows of the snapshot that pass `where`, by the bytes of their events' keys.
    fn published<'b>(&self, snapshot: &'b Database, table: usize) -> BTreeMap<u64, &'b Row> {
        let definition = &self.schema.tables[table];
        let rows = snapshot.tables[table].rows.values();
        let key = definition.published_key();
        rows.filter(|row| definition.publishes(&row.cells))
            .map(|row| (exact(&row.cells, &key).unwrap(), row))
            .collect()
    }

    /// Promises 1 and 5: every table that does not lag is as in the snapshot, but for what a late
    /// method cannot see.
    fn compare(&self, snapshot: &Database, is_swept: impl Fn(usize) -> bool) {
        for (index, (ours, definition)) in self.tables.iter().zip(&self.schema.tables).enumerate() {
            if self.lagging.contains(&index) {
                continue;
            }
            let is_whole = is_swept(index) || !definition.is_late();
            let key = definition.published_key();
            let rows = snapshot.tables[index].rows.values();
            for row in rows.filter(|row| is_whole || !row.silent) {
                let expected = definition.publishes(&row.cells).then(|| Image::of(row));
                let found = ours.get(&exact(&row.cells, &key).unwrap());
                let method = definition.method;
                assert_eq!(found, expected.as_ref(), "promise 1: t{index}, by {method}");
            }
            let rows = self.published(snapshot, index).len();
            assert!(
                !is_whole || ours.len() == rows,
                "promise 1: t{index} still has a deleted row"
            );
        }
    }

    fn mark(&mut self, marker: &Json, snapshot: &Database) {
        let id = marker["id"].clone();
        if marker["status"] == "BEGIN" {
            assert_eq!(self.cycle.replace((id, 0)), None, "cycles do not overlap");
        } else {
            let count = marker["event_count"].as_u64().unwrap();
            assert_eq!(self.cycle.take(), Some((id, count)));
            self.compare(snapshot, |_| false);
        }
    }

    fn apply(&mut self, event: &Json, record: &Stored, snapshot: &Database) -> Change {
        let (cycle, count) = self.cycle.as_mut().expect("an event comes after its BEGIN");
        *count += 1;
        self.lsn += 1;
        self.seen.events += 1;
        assert_eq!(event["transaction"]["id"], *cycle);
        assert_eq!(event["transaction"]["total_order"], *count);
        assert_eq!(event["source"]["lsn"], self.lsn);

        let name = event["source"]["table"].as_str().unwrap();
        let table: usize = name[1..].parse().unwrap();
        let definition = &self.schema.tables[table];
        let [before, after] =
            ["before", "after"].map(|side| Image::parse(definition, &event[side]));
        let cells = after.as_ref().or(before.as_ref()).unwrap().cells;
        let key = exact(&cells, &definition.published_key()).unwrap();
        let shown = self.published(snapshot, table).remove(&key).map(Image::of);
        assert_eq!(after, shown, "promise 3: an event shows the snapshot");
        let ours = match after.clone() {
            Some(after) => self.tables[table].insert(key, after),
            None => self.tables[table].remove(&key),
        };
        let is_repeated = event["op"] == "r" && self.is_resynced(table);
        if is_repeated {
            self.repeated[table].insert(key);
        } else {
            assert_eq!(
                before, ours,
                "promise 2: `before` is the row as we have it, in {event}"
            );
            assert_ne!(before, after, "promise 3: an event changes something");
        }
        if let Some(route) = &definition.route {
            let header = exact(&cells, route).unwrap();
            let partition = *self.partitions.entry(header).or_insert(record.partition);
            assert_eq!(
                record.partition, partition,
                "a header and its details share a partition, unlike {event}"
            );
            self.seen.routed += usize::from(table > 0);
        }
        let primary_key = exact(&cells, definition.key()).unwrap();
        let is_stored = snapshot.tables[table].rows.contains_key(&primary_key);
        self.seen.filtered += usize::from(definition.is_filtered && after.is_none() && is_stored);
        self.seen.repeated += usize::from(is_repeated && ours.is_some());
        Change {
            table,
            before: ours.map(|image| image.cells),
            after: after.map(|image| image.cells),
            is_repeated,
        }
    }

    /// Notes a change. The two halves of a key change become one.
    fn pair(&mut self, change: Change, key: Json, record: &Stored, event: &Json) {
        let (changes, shown) = (&mut self.attempt.changes, &mut self.attempt.shown);
        let first_half = &mut self.attempt.first_half;
        let header = |wanted: &str| {
            let (_, key) = record.other_key.as_ref().filter(|it| it.0 == wanted)?;
            Some(serde_json::from_slice::<Json>(key).unwrap())
        };
        let text = format!("{} {}", event["op"], show(&self.schema, &change));
        let Some(first) = first_half.take() else {
            assert_eq!(
                header(OLD_KEY),
                None,
                "the create of a key change follows its delete"
            );
            *first_half = header(NEW_KEY).map(|new_key| FirstHalf {
                key,
                new_key,
                transaction: record.transaction,
            });
            shown.push(format!("{}: {text}", changes.len()));
            return changes.push(change);
        };
        assert_eq!(
            (header(OLD_KEY), key),
            (Some(first.key), first.new_key),
            "the halves of a key change name each other"
        );
        assert_eq!(
            record.transaction, first.transaction,
            "the halves of a key change share a transaction"
        );
        let delete = changes.last_mut().unwrap();
        assert!(
            !order::handed_over(&self.schema, delete, &change).is_empty(),
            "a key change hands over a value: {event}"
        );
        *delete = Change {
            before: delete.before,
            ..change
        };
        shown.push(format!("   with {text}"));
        self.seen.pairs += 1;
    }

    /// Promise 4, and that a resync has repeated every row.
    fn end_attempt(&mut self, snapshot: &Database) {
        let attempt = std::mem::take(&mut self.attempt);
        let mut changes = attempt.changes;
        let mut shown = attempt.shown;
        assert!(
            attempt.unburied.is_none(),
            "a delete and its tombstone share a transaction"
        );
        assert!(
            attempt.first_half.is_none(),
            "the halves of a key change share a transaction"
        );
        // Some of the changes of a table that lags in part wait, also in a resync.
        for table in attempt.resynced {
            if self.lagging.contains(&table) || self.is_resynced(table) {
                continue;
            }
            let mut rows = self.published(snapshot, table).into_keys();
            assert!(
                rows.all(|key| self.repeated[table].contains(&key)),
                "a resync repeats each row of t{table}"
            );
        }
        let published = changes.len();
        if self.is_inside_a_cycle() {
            for change in (0..self.tables.len()).flat_map(|table| self.kept_back(snapshot, table)) {
                let is_it =
                    |sent: &Change| sent.table == change.table && sent.after == change.after;
                if change.before == change.after && changes.iter().any(is_it) {
                    // A resync has repeated this row already.
                    continue;
                }
                let text = show(&self.schema, &change);
                shown.push(format!("{}: kept back {text}", changes.len()));
                changes.push(change);
            }
        }
        let rows = |table: usize| self.tables[table].values().map(|image| &image.cells);
        let mut fault = Order::new(&self.schema, &changes, published)
            .check(&mut self.seen.order)
            .err();
        if self.cycle.is_none()
            && let Some(violation) = self.schema.violation(rows, |it| self.schema.covers(it))
        {
            fault = Some(format!("at END, {violation}"));
        }
        if let Some(fault) = fault {
            panic!("promise 4: {fault}\n{}{}", self.schema, shown.join("\n"));
        }
    }

    /// The changes that an interrupted cycle may still have had to publish.
    fn kept_back(&self, snapshot: &Database, table: usize) -> Vec<Change> {
        let ours = &self.tables[table];
        let theirs = self.published(snapshot, table);
        let is_repeated = self.is_resynced(table);
        let keys: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
        let changes = keys.into_iter().map(|key| Change {
            table,
            before: ours.get(key).map(|image| image.cells),
            after: theirs.get(key).map(|row| row.cells),
            is_repeated,
        });
        changes
            .filter(|change| is_repeated || change.before != change.after)
            .collect()
    }
}

fn show(schema: &Schema, change: &Change) -> String {
    let table = change.table;
    let show = |cells: Option<Cells>| cells.map_or("-".into(), |it| schema.tables[table].show(&it));
    format!("t{table} {} -> {}", show(change.before), show(change.after))
}
