//! The final check that every scenario shares.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use super::{Event, Record, Rig};

impl Rig {
    /// Checks the whole history of the topics against the promises, and returns it.
    ///
    /// Call it when the connector has caught up and nothing is writing.
    #[track_caller]
    pub fn verify(&self) -> Vec<Event> {
        let events = self.verify_without_references();
        self.assert_replays_with_foreign_keys(&events);
        events
    }

    /// [`Rig::verify`] for data that has no valid order.
    #[track_caller]
    pub fn verify_without_references(&self) -> Vec<Event> {
        let events = self.verify_history();
        self.assert_folds_to_source(&events);
        events
    }

    /// Those of the promises that need no look at the database.
    #[track_caller]
    pub fn verify_history(&self) -> Vec<Event> {
        let transaction = self.topic("transaction");
        let records = self
            .kafka
            .read(|topic| topic == transaction || self.is_change_topic(topic));
        let (markers, records): (Vec<_>, Vec<_>) =
            (self.decode(records).into_iter()).partition(|record| record.topic == transaction);
        let events = Event::all_in(&records);
        assert_nothing_repeats(&events, self.resync_requested.get());
        assert_partitions_are_in_order(&records);
        assert_cycles_are_whole(&events, &markers);
        events
    }
}

/// Each event must follow from the row that the events before it left.
fn assert_nothing_repeats(events: &[Event], resync_requested: bool) {
    let mut rows = BTreeMap::new();
    for event in events {
        let key = (&event.table, &event.record.topic, &event.record.raw_key);
        let previous = match event.op {
            'd' => rows.remove(&key),
            _ => rows.insert(key, event.after()),
        };
        assert_eq!(
            event.after().is_null(),
            event.op == 'd',
            "after image of {event:?}"
        );
        match (event.op, previous) {
            ('r', Some(_)) if resync_requested => {}
            ('r' | 'c', None) => assert!(event.before().is_null(), "before image of {event:?}"),
            ('u' | 'd', Some(previous)) => {
                // The schema may have changed since: a column that the row lacked reads as null.
                for (column, value) in event.before().as_object().unwrap() {
                    assert_eq!(value, &previous[column], "{column} before {event:?}");
                }
                assert_ne!(
                    event.before(),
                    event.after(),
                    "an update that changes nothing"
                );
            }
            _ => panic!("{} does not follow from {previous:?}", event.summary()),
        }
    }
}

/// Event numbers rise within a partition, and tombstones follow deletes and nothing else.
fn assert_partitions_are_in_order(records: &[Record]) {
    for partition in records.chunk_by(|a, b| (&a.topic, a.partition) == (&b.topic, b.partition)) {
        let mut last_lsn = None;
        let mut records = partition.iter();
        while let Some(record) = records.next() {
            assert!(
                !record.value.is_null(),
                "a tombstone without a delete: {record:?}"
            );
            let lsn = record.value["source"]["lsn"].as_i64();
            assert!(lsn > last_lsn, "out of order: {record:?}");
            last_lsn = lsn;
            if record.value["op"] == "d" {
                let next = records.next().map(|next| (&next.raw_key, &next.value));
                assert_eq!(
                    next,
                    Some((&record.raw_key, &Value::Null)),
                    "tombstone of {record:?}"
                );
            }
        }
    }
}

/// Cycles follow one another, count their events from 1, and have a BEGIN and a truthful END.
fn assert_cycles_are_whole(events: &[Event], markers: &[Record]) {
    assert!(
        events.is_sorted_by(|a, b| a.lsn < b.lsn),
        "two events share a source.lsn"
    );
    let mut expected = Vec::new();
    let mut seen = HashSet::new();
    for cycle in events.chunk_by(|a, b| a.cycle() == b.cycle()) {
        let id = cycle[0].cycle();
        assert!(seen.insert(id), "cycle {id} is interleaved with another");
        let mut counts = BTreeMap::<&str, i64>::new();
        for (event, position) in cycle.iter().zip(1..) {
            let count = counts.entry(&event.table).or_default();
            *count += 1;
            let block =
                json!({ "id": id, "total_order": position, "data_collection_order": count });
            assert_eq!(
                event.record.value["transaction"],
                block,
                "{}",
                event.summary()
            );
        }
        let mut counts: Vec<_> = counts.into_values().collect();
        counts.sort_unstable();
        expected.push(json!(["BEGIN", id, null, []]));
        expected.push(json!(["END", id, cycle.len(), counts]));
    }

    let outline = |marker: &Record| {
        let value = &marker.value;
        assert_eq!(marker.key["id"], value["id"]);
        let tables = value["data_collections"].as_array().into_iter().flatten();
        let mut counts: Vec<_> = tables.map(|table| table["event_count"].as_i64()).collect();
        counts.sort_unstable();
        json!([value["status"], value["id"], value["event_count"], counts])
    };
    assert_eq!(
        markers.iter().map(outline).collect::<Vec<_>>(),
        expected,
        "BEGIN and END records"
    );
}
