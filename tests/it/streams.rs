//! Related tables on one topic, and where keys go among partitions.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use crate::fixtures::find;
use crate::rig::shop::{self, Writers};
use crate::rig::{Event, Rig};

const SALES: &str =
    "stream = [{ topic = '{name}.sales', tables = ['orders', 'order_line'], partitions = 6 }]";

/// Kafka's Java client: murmur2 with its seed, made non-negative.
fn java_partition(key: &[u8], partitions: u32) -> i32 {
    const M: u32 = 0x5bd1_e995;
    let (words, rest) = key.as_chunks::<4>();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(M);
        hash = hash.wrapping_mul(M) ^ (word ^ word >> 24).wrapping_mul(M);
    }
    if !rest.is_empty() {
        hash ^= rest
            .iter()
            .rfold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = hash.wrapping_mul(M);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(M);
    (((hash ^ hash >> 15) & 0x7fff_ffff) % partitions) as i32
}

#[track_caller]
fn assert_placed_as_java_does<'a>(events: impl Iterator<Item = &'a Event>, partitions: u32) {
    let mut used = HashSet::new();
    for Event { record, .. } in events {
        assert_eq!(
            record.partition,
            java_partition(&record.raw_key, partitions),
            "{record:?}"
        );
        used.insert(record.partition);
    }
    assert!(used.len() > 1, "all keys are in one partition");
}

#[test]
fn a_tables_keys_are_partitioned_as_java_clients_do() {
    let rig = Rig::new(shop::SCHEMA)
        .with("kafka.partitions = 5")
        .with_tables("{ name = 'order_line' }")
        .loaded();
    rig.execute(
        "DELETE FROM order_line WHERE id % 3 = 0; UPDATE order_line SET amount = 0 WHERE id < 9",
    );
    rig.run_once();
    assert_eq!(rig.kafka.topics()[&rig.topic("public.order_line")], 5);
    assert_placed_as_java_does(rig.verify().iter(), 5);
    rig.remove_state_dir();
    rig.publishes(&[]);
}

#[test]
fn a_stream_of_one_partition_is_in_total_order() {
    let rig = Rig::new(shop::SCHEMA)
        .with("stream = [{ topic = '{name}.shop', tables = ['customer', 'orders', 'order_line', 'invoice'] }]")
        .loaded();
    rig.execute("DELETE FROM customer WHERE id = 2; UPDATE orders SET id = 99 WHERE id = 5");
    rig.run_once();
    rig.remove_state_dir();
    let events = rig.settles();

    // Compaction goes by a key's bytes, so rows of two tables must never share them.
    let mut tables_by_key = HashMap::new();
    for event in &events {
        assert_eq!(
            (&event.record.topic, event.record.partition),
            (&rig.topic("shop"), 0)
        );
        assert_eq!(event.record.headers["table"], event.table);
        assert_eq!(
            *tables_by_key
                .entry(&event.record.raw_key)
                .or_insert(&event.table),
            &event.table
        );
    }
    for record in [
        "customer.Key",
        "customer.Envelope",
        "order_line.Key",
        "order_line.Envelope",
    ] {
        assert!(
            rig.registry
                .has(&rig.expand(&format!("{{name}}.shop-{{name}}.public.{record}"))),
            "{record}"
        );
    }
}

#[test]
fn a_detail_goes_to_its_headers_partition() {
    let rig = Rig::new(shop::SCHEMA).with(SALES).loaded();
    let writers = Writers::start(&rig, 2, shop::seed());
    for _ in 0..3 {
        writers.wait_for_commits(30);
        rig.run_once();
    }
    writers.stop();
    rig.run_once();
    rig.remove_state_dir();
    let events = rig.settles();

    let headers = events.iter().filter(|event| event.table == "public.orders");
    assert_placed_as_java_does(headers.clone(), 6);
    let partitions: HashMap<_, _> = headers
        .map(|event| (&event.record.key["id"], event.record.partition))
        .collect();
    for detail in events
        .iter()
        .filter(|event| event.table == "public.order_line")
    {
        assert_eq!(detail.record.topic, rig.topic("sales"));
        assert_eq!(
            detail.record.partition, partitions[&detail.record.key["order_id"]],
            "{detail:?}"
        );
    }
}

#[test]
fn a_detail_that_moves_to_another_header_is_a_delete_and_a_create() {
    let rig = Rig::new(shop::SCHEMA).with(SALES).loaded();
    rig.execute("UPDATE order_line SET order_id = 7 WHERE id = 1");
    assert_eq!(rig.run_once().changes("order_line"), [1, 0, 1]);

    let events = rig.verify();
    let [deleted, created] = events.last_chunk().unwrap();
    assert_eq!(
        (deleted.op, &deleted.record.key),
        ('d', &json!({ "id": 1, "order_id": 2 }))
    );
    assert_eq!(
        (created.op, &created.record.key),
        ('c', &json!({ "id": 1, "order_id": 7 }))
    );
    assert_eq!(
        created.record.partition,
        find(&events, "r orders 7").record.partition
    );
}

#[test]
fn several_partitions_need_a_not_null_reference_to_the_header() {
    let rig = Rig::new(shop::SCHEMA).with(SALES);
    rig.execute("ALTER TABLE order_line ALTER order_id DROP NOT NULL");
    rig.run_fails(2, &["order_line", "NOT NULL"]);
    rig.execute("ALTER TABLE order_line DROP order_id CASCADE");
    rig.run_fails(2, &["order_line", "orders", "reference"]);
    assert!(rig.events().is_empty());
}
