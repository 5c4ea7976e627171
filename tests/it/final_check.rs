//! The check that all other tests lean on must itself be able to fail.

use serde_json::{Value, json};

use crate::rig::{Event, Record, Rig};

const FAMILY: &str = "
    CREATE TABLE person (id int PRIMARY KEY, parent int REFERENCES person, tags text[]);
    INSERT INTO person VALUES (1, NULL, '{a,NULL}'), (2, 1, NULL)";

fn creates(rows: &[Value]) -> Vec<Event> {
    let event = |row: &Value| Event {
        table: "public.person".into(),
        op: 'c',
        lsn: 0,
        record: Record {
            key: json!({ "id": row["id"] }),
            value: json!({ "after": row }),
            ..Record::default()
        },
    };
    rows.iter().map(event).collect()
}

fn parent() -> Value {
    json!({ "id": 1, "tags": ["a", null] })
}

fn child() -> Value {
    json!({ "id": 2, "parent": 1 })
}

#[test]
fn right_events_pass() {
    let (rig, events) = (Rig::new(FAMILY), creates(&[parent(), child()]));
    rig.assert_folds_to_source(&events);
    rig.assert_replays_with_foreign_keys(&events);
}

#[test]
#[should_panic(expected = "only in the source: {2,1,NULL}")]
fn a_missing_row_fails() {
    Rig::new(FAMILY).assert_folds_to_source(&creates(&[parent()]));
}

#[test]
#[should_panic(expected = "violates foreign key constraint")]
fn a_detail_before_its_header_fails() {
    Rig::new(FAMILY).assert_replays_with_foreign_keys(&creates(&[child(), parent()]));
}
