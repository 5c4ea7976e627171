//! The `outbox` method: the application's own events, in order, exactly once.

use serde_json::{Value, json};

use crate::fixtures::{OUTBOX, OUTBOX_ENTRY, PARCEL};
use crate::rig::{Rig, wait_until};

const TOPIC: &str = "outbox.event.{name}";

fn outbox() -> Rig {
    Rig::new(OUTBOX).with_tables(OUTBOX_ENTRY)
}

fn announce(number: i32) -> String {
    format!("INSERT INTO outbox (payload) VALUES ('{number}')")
}

/// The payloads in the topic, which the tests keep to numbers.
fn announced(rig: &Rig) -> Vec<i32> {
    rig.records(TOPIC)
        .iter()
        .map(|record| record.value.as_str().unwrap().parse().unwrap())
        .collect()
}

fn waiting(rig: &Rig) -> String {
    rig.value("SELECT count(*) FROM outbox")
}

#[test]
fn events_are_routed_and_shaped_as_debezium_does() {
    let rig = outbox();
    let id = rig.value(
        r#"INSERT INTO outbox (aggregateid, payload) VALUES ('42', '{"a": 1}') RETURNING id"#,
    );
    rig.execute("INSERT INTO outbox (aggregatetype, payload) VALUES ('{name}-other', NULL)");
    rig.run_once();

    let records = rig.records(TOPIC);
    let [record] = records.as_slice() else {
        panic!("{records:?}")
    };
    assert_eq!(
        (&record.key, &record.value),
        (&json!("42"), &json!(r#"{"a": 1}"#))
    );
    assert_eq!(record.headers["id"], id);
    let others = rig.records("outbox.event.{name}-other");
    assert_eq!(
        others
            .iter()
            .map(|record| &record.value)
            .collect::<Vec<_>>(),
        [&Value::Null]
    );
    assert_eq!(
        rig.kafka.topic_setting(&record.topic, "cleanup.policy"),
        "delete"
    );
    assert_eq!(waiting(&rig), "0");
}

#[test]
fn events_keep_the_order_of_order_by_across_kafka_transactions_and_crashes() {
    let rig = outbox().with("kafka.max_transaction_events = 100");
    rig.execute(
        "INSERT INTO outbox (seq, payload) SELECT n, to_jsonb(n) FROM generate_series(1, 350) n ORDER BY random()",
    );
    rig.crash_at("after-commit");
    rig.remove_state_dir();
    rig.crash_at("after-commit");
    wait_until("the outbox is empty", || {
        rig.run_once();
        waiting(&rig) == "0"
    });
    assert_eq!(announced(&rig), (1..=350).collect::<Vec<_>>());
}

#[test]
fn ids_that_commit_out_of_order_and_gaps_lose_and_stall_nothing() {
    let rig = outbox();
    let slow = rig.begin(&announce(1));
    rig.begin(&announce(2)).rollback();
    rig.execute(&announce(3));
    let cycle = rig.run_once_until("before-acknowledge");
    slow.commit();
    cycle.finish_from("before-acknowledge").succeeds();
    assert_eq!((announced(&rig), waiting(&rig)), (vec![3], "1".into()));

    rig.execute(&announce(4));
    rig.run_once();
    assert_eq!(
        (announced(&rig), waiting(&rig)),
        (vec![3, 1, 4], "0".into())
    );
}

#[test]
fn a_row_is_deleted_only_after_the_commit_and_never_sent_twice() {
    let rig = outbox();
    for (point, number) in ["before-commit", "after-commit", "before-acknowledge"]
        .into_iter()
        .zip(1..)
    {
        rig.execute(&announce(number));
        rig.crash_at(point);
        assert_eq!(waiting(&rig), "1", "{point}");
        rig.remove_state_dir();
        rig.run_once();
        assert_eq!(waiting(&rig), "0", "{point}");
    }
    assert_eq!(announced(&rig), [1, 2, 3]);
}

#[test]
fn a_delete_waits_for_the_disk_and_for_the_standbys_that_the_server_asks_for() {
    let rig = outbox();
    rig.execute(
        "CREATE TABLE seen (setting text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
             INSERT INTO public.seen VALUES (current_setting('synchronous_commit')); RETURN NULL;
         END $$;
         CREATE TRIGGER note AFTER DELETE ON outbox EXECUTE FUNCTION note()",
    );
    for (default, used) in [("off", "local"), ("remote_apply", "remote_apply")] {
        rig.execute(&format!(
            "ALTER ROLE {{name}} SET synchronous_commit = {default}"
        ));
        rig.execute(&announce(1));
        rig.run_once();
        assert_eq!(rig.value("DELETE FROM seen RETURNING setting"), used);
    }
}

#[test]
fn a_row_that_cannot_be_deleted_yet_is_not_sent_again() {
    let rig = outbox();
    rig.execute(&announce(1));
    let application = rig.begin("SELECT FROM outbox FOR UPDATE");
    rig.run_once();
    rig.execute(&announce(2));
    rig.run_once();
    application.rollback();
    rig.run_once();
    assert_eq!((announced(&rig), waiting(&rig)), (vec![1, 2], "0".into()));
}

#[test]
fn outbox_events_commit_with_the_row_changes_and_are_not_counted_in_end() {
    let rig = Rig::new(&format!("{PARCEL} {OUTBOX}"));
    let rig = rig
        .with_tables(&format!("{{ name = 'parcel' }}, {OUTBOX_ENTRY}"))
        .loaded();
    rig.execute(&format!("DELETE FROM parcel WHERE id = 1; {}", announce(1)));
    rig.crash_at("after-commit");
    assert_eq!(announced(&rig), [1]);
    assert_eq!(rig.verify().len(), 4);
}

#[test]
fn an_aggregate_type_that_is_no_topic_name_does_not_stall_the_outbox() {
    let rig = outbox();
    rig.execute("INSERT INTO outbox (aggregatetype, payload) VALUES ('{name} größe/1', '1')");
    rig.execute(&announce(2));
    rig.run_once();
    assert_eq!(
        rig.kafka
            .read(|topic| topic.starts_with(&rig.expand(TOPIC)))
            .len(),
        2
    );
}

#[test]
fn a_missing_delete_privilege_is_named_and_repeats_nothing() {
    let rig = outbox();
    rig.execute(&format!(
        "REVOKE DELETE ON outbox FROM {{name}}; {}",
        announce(1)
    ));
    rig.run_gives_up(&["public.outbox", "GRANT", "DELETE"]);
    rig.execute("GRANT DELETE ON outbox TO {name}");
    rig.run_once();
    assert_eq!(announced(&rig), [1]);
}

/// Nothing but its version tells one row with an id from the next.
const NUMBERED: &str = "
    CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text DEFAULT '{name}', aggregateid text DEFAULT 'a', payload jsonb);
    GRANT DELETE ON outbox TO {name};";

fn numbered() -> Rig {
    Rig::new(NUMBERED).with_tables("{ name = 'outbox', method = 'outbox', order_by = 'id' }")
}

fn announce_as(id: i32, number: i32) -> String {
    format!("INSERT INTO outbox (id, payload) VALUES ({id}, '{number}')")
}

#[test]
fn a_row_with_the_id_of_a_published_one_is_published() {
    let rig = numbered();
    for (before, number) in [("", 1), ("", 2), ("", 2), ("TRUNCATE outbox", 2)] {
        rig.execute(&format!("{before}; {}", announce_as(7, number)));
        rig.run_once();
    }
    assert_eq!(
        (announced(&rig), waiting(&rig)),
        (vec![1, 2, 2, 2], "0".into())
    );
}

#[test]
fn a_row_that_is_updated_or_replaced_before_its_delete_is_published_again() {
    let rig = numbered();
    rig.execute(&format!(
        "{}; {}; {}",
        announce_as(1, 10),
        announce_as(2, 20),
        announce_as(3, 30)
    ));
    let cycle = rig.run_once_until("before-acknowledge");
    rig.execute("UPDATE outbox SET payload = '11' WHERE id = 1; DELETE FROM outbox WHERE id = 2");
    rig.execute(&announce_as(2, 21));
    cycle.finish_from("before-acknowledge").succeeds();
    assert_eq!(waiting(&rig), "2");
    rig.run_once();
    assert_eq!(
        (announced(&rig), waiting(&rig)),
        (vec![10, 20, 30, 11, 21], "0".into())
    );
}

#[test]
fn an_id_that_is_used_again_survives_a_crash_on_either_side_of_the_delete() {
    let rig = numbered();
    let points = [
        "cycle-end",
        "before-commit",
        "after-commit",
        "before-acknowledge",
        "cycle-end",
    ];
    for (point, number) in points.into_iter().zip(1..) {
        rig.execute(&announce_as(7, number));
        rig.crash_at(point);
        if waiting(&rig) != "0" {
            rig.run_once();
        }
    }
    assert_eq!(
        (announced(&rig), waiting(&rig)),
        (vec![1, 2, 3, 4, 5], "0".into())
    );
}

#[test]
fn a_rewrite_of_the_table_before_the_delete_repeats_nothing() {
    let rig = numbered();
    let rewrites = [
        "VACUUM (FULL, FREEZE) outbox",
        "ALTER TABLE outbox ALTER id TYPE bigint",
        "ALTER TABLE outbox ADD seq serial",
    ];
    for (rewrite, number) in rewrites.into_iter().zip(1..) {
        rig.execute(&announce_as(number, number));
        rig.crash_at("before-acknowledge");
        rig.execute(rewrite);
        rig.run_once();
    }
    assert_eq!(
        (announced(&rig), waiting(&rig)),
        (vec![1, 2, 3], "0".into())
    );
}

#[test]
fn a_checkpoint_without_versions_repeats_nothing_and_loses_nothing() {
    let rig = numbered();
    rig.execute(&format!("{}; {}", announce_as(1, 10), announce_as(2, 20)));
    rig.crash_at("before-acknowledge");
    let record = br#"{"sent":["1","2"],"read_at":2}"#;
    rig.kafka
        .produce(&rig.topic("state"), b"1 outbox public.outbox", Some(record));
    rig.execute(&format!(
        "DELETE FROM outbox WHERE id = 2; {}",
        announce_as(2, 21)
    ));
    rig.run_once();
    assert_eq!(
        (announced(&rig), waiting(&rig)),
        (vec![10, 20, 21], "0".into())
    );
}

fn hourly(rows: i32) -> Rig {
    let rig = Rig::new(OUTBOX)
        .with_tables("{ name = 'outbox', method = 'outbox', order_by = 'seq', every = '1h' }");
    rig.execute(&format!(
        "INSERT INTO outbox (payload) SELECT to_jsonb(n) FROM generate_series(1, {rows}) n"
    ));
    rig
}

#[test]
fn every_waits_only_when_the_backlog_is_drained() {
    let rig = hourly(10_010);
    // The first read after this finds nothing but rows that were published.
    rig.crash_at("before-acknowledge");
    rig.command(&["run", "--once"]).succeeds();
    assert_eq!(waiting(&rig), "0");
    rig.execute(&announce(0));
    rig.run_once();
    assert_eq!(
        (announced(&rig), waiting(&rig)),
        ((1..=10_010).collect(), "1".into())
    );
}

#[test]
fn every_does_not_put_off_the_rest_of_an_interrupted_cycle() {
    let rig = hourly(250).with("kafka.max_transaction_events = 100");
    rig.crash_at("after-commit");
    rig.run_once();
    assert_eq!(
        (announced(&rig), waiting(&rig)),
        ((1..=250).collect(), "0".into())
    );
}

#[test]
fn a_backlog_that_cannot_be_deleted_does_not_keep_a_single_run_going() {
    let rig = hourly(10_010);
    let application = rig.begin("SELECT FROM outbox FOR UPDATE");
    rig.command(&["run", "--once"]).succeeds();
    application.rollback();
    wait_until("the outbox is empty", || {
        rig.command(&["run", "--once"]).succeeds();
        waiting(&rig) == "0"
    });
    assert_eq!(announced(&rig), (1..=10_010).collect::<Vec<_>>());
}

#[test]
fn a_cycle_takes_no_more_rows_than_its_checkpoint_has_room_for() {
    let rig = hourly(1500).with("kafka.properties = { 'message.max.bytes' = 50000 }");
    rig.command(&["run", "--once"]).succeeds();
    assert_eq!(announced(&rig), Vec::from_iter(1..=1500));
}
