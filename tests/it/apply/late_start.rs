//! A subscriber that starts, or comes back, beyond `keep_whole`.

use super::{SHOP, SHOP_CHANGES, empty_shop};
use crate::fixtures::PARCEL_TOPIC;
use crate::rig::{Rig, shop, wait_until};

/// Drops the first `count` records of the transaction topic, or all, as retention does.
fn expire_markers(source: &Rig, count: Option<usize>) {
    let topic = source.topic("transaction");
    let markers = source.records(&topic);
    source.kafka.delete_records_before(
        &topic,
        markers[count.unwrap_or(markers.len()) - 1].offset + 1,
    );
    source
        .kafka
        .set_topic_settings(&topic, &[("cleanup.policy", "delete")]);
}

#[test]
fn a_late_start_loads_headers_first_and_goes_on_cycle_by_cycle() {
    for expired in [Some(2), None] {
        let (source, target) = (Rig::new(shop::SCHEMA).loaded(), empty_shop());
        source.cycle(SHOP_CHANGES);
        // A header's last event now comes after its details', under a newer schema than its
        // neighbours'.
        source.cycle(
            "ALTER TABLE customer ADD note text; UPDATE customer SET note = 'late' WHERE id = 10",
        );
        expire_markers(&source, expired);
        source
            .try_apply(&target, &[])
            .succeeds()
            .says(&["as one cycle"]);
        target.assert_equals(&source, &SHOP);

        source.cycle("DELETE FROM invoice WHERE id = 7");
        assert_eq!(source.apply(&target, &[]), [1, 1]);
        target.assert_equals(&source, &SHOP);
    }
}

#[test]
fn a_subscriber_that_was_away_loses_the_rows_whose_deletes_compaction_took() {
    let source = Rig::new(shop::SCHEMA).loaded();
    let (replica, history) = (empty_shop(), Rig::new(""));
    source.apply(&replica, &[]);
    source.apply(&history, &["--history"]);
    source.cycle(SHOP_CHANGES);

    let topic = source.topic("public.customer");
    let eager = [
        ("segment.ms", "50"),
        ("min.cleanable.dirty.ratio", "0.0"),
        ("delete.retention.ms", "0"),
    ];
    source.kafka.set_topic_settings(
        &topic,
        &[&[("cleanup.policy", "compact")], &eager[..]].concat(),
    );
    wait_until("compaction has taken customer 2", || {
        // Only an append closes a segment.
        source.cycle("UPDATE customer SET name = random()::text WHERE id = 7");
        source
            .records(&topic)
            .iter()
            .all(|record| record.key["id"] != 2)
    });

    source
        .try_apply(&replica, &[])
        .succeeds()
        .says(&["compaction"]);
    replica.assert_equals(&source, &SHOP);
    source.apply(&history, &["--history"]);
    assert_eq!(
        history.dump("(SELECT id, name FROM customer_history WHERE is_current)"),
        source.dump("(SELECT id, name FROM customer)")
    );
}

#[test]
fn a_topic_that_was_created_anew_removes_nothing_until_it_is_resynced() {
    let (source, target) = (Rig::parcels(), Rig::new(""));
    source.apply(&target, &[]);
    let topic = source.expand(PARCEL_TOPIC);
    source.kafka.delete_topic(&topic);
    source
        .kafka
        .create_topic(&topic, 1, &[("cleanup.policy", "compact")]);
    source
        .try_apply(&target, &["--timeout", "1s"])
        .fails(1, &[&topic, "resync"]);
    target.assert_equals(&source, &["parcel"]);

    // This delete never gets an event.
    source.command(&["resync", "parcel"]).succeeds();
    source.cycle("DELETE FROM parcel WHERE id = 2");
    source.apply(&target, &[]);
    target.assert_equals(&source, &["parcel"]);
}

#[test]
fn a_table_that_moves_to_another_topic_is_followed() {
    let (source, target) = (Rig::parcels(), Rig::new(""));
    source.apply(&target, &[]);
    source.set_tables("{ name = 'parcel', topic = '{name}.moved' }");
    source.cycle("DELETE FROM parcel WHERE id = 2");
    source.apply(&target, &[]);
    target.assert_equals(&source, &["parcel"]);
    source.cycle("DELETE FROM parcel WHERE id = 3");
    assert_eq!(source.apply(&target, &[]), [1, 1]);
}

#[test]
fn a_reload_counts_the_copies_of_rows_without_a_key() {
    let source = Rig::new("CREATE TABLE log AS SELECT n / 2 AS n FROM generate_series(0, 4) n");
    let source = source.with_tables("{ name = 'log', key = 'all' }").loaded();
    let target = Rig::new("CREATE TABLE log AS SELECT unnest('{0,0,0,1,9}'::int[]) AS n");
    source.apply(&target, &["--reload"]);
    target.assert_equals(&source, &["log"]);
}

#[test]
fn a_late_start_waits_for_a_cycle_that_is_published_in_part() {
    let (source, target) = (
        Rig::parcels().with("kafka.max_transaction_events = 1"),
        Rig::new(""),
    );
    expire_markers(&source, None);
    source.execute("UPDATE parcel SET note = 'new'");
    source.crash_at("after-commit");
    for options in [&["--timeout", "1s"][..], &["--timeout", "1s", "--reload"]] {
        source
            .try_apply(&target, options)
            .fails(1, &["published in part", "strandline run"]);
    }

    let mut subscriber = source.launch_apply(&target, &["--once"]).spawn();
    subscriber.wait_for_log("waiting for the connector");
    source.run_once();
    subscriber.finish().succeeds();
    target.assert_equals(&source, &["parcel"]);
}

#[test]
fn a_late_start_outlasts_its_timeout_between_two_lost_connections() {
    let source = Rig::parcels();
    expire_markers(&source, None);
    // The first two attempts lose their connection, the second after more work than the timeout
    // allows for silence.
    let target = Rig::new(
        "CREATE TABLE parcel (id bigint PRIMARY KEY, note text, changed timestamptz);
         CREATE SEQUENCE attempt;
         CREATE FUNCTION falter() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF NEW.id = 1 AND nextval('attempt') < 3 THEN
                 PERFORM pg_sleep(3 * (currval('attempt') - 1)), pg_terminate_backend(pg_backend_pid());
             END IF;
             RETURN NEW;
         END $$;
         CREATE TRIGGER falter BEFORE INSERT ON parcel FOR EACH ROW EXECUTE FUNCTION falter()",
    );
    source.apply(&target, &["--timeout", "3s"]);
    target.assert_equals(&source, &["parcel"]);
}
