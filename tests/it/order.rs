//! Header before detail: a subscriber with the source's foreign keys can apply events in order.
//!
//! `Rig::verify` replays every history into such a subscriber, so most tests only stage a case.

use crate::fixtures::{Method, for_each_method};
use crate::rig::Rig;
use crate::rig::shop::{self, Writers};

/// The names sort against the order of the references.
const CHAIN: &str = "
    CREATE TABLE z_header (id int PRIMARY KEY, code text UNIQUE);
    CREATE TABLE m_detail (id int PRIMARY KEY, header int REFERENCES z_header);
    CREATE TABLE a_part (id int PRIMARY KEY, detail int REFERENCES m_detail);
    INSERT INTO z_header VALUES (1, 'one');
    INSERT INTO m_detail VALUES (1, 1);
    INSERT INTO a_part VALUES (1, 1);";

#[test]
fn headers_are_created_first_and_deleted_last() {
    let rig = Rig::new(CHAIN);
    assert_eq!(rig.next_changes(), ["r z_header 1", "r m_detail 1", "r a_part 1"]);
    rig.execute(
        "DELETE FROM a_part; DELETE FROM m_detail; DELETE FROM z_header;
         INSERT INTO z_header VALUES (2, 'one');
         INSERT INTO m_detail VALUES (2, 2);
         INSERT INTO a_part VALUES (2, 2)",
    );
    // The deletes come first, so that the unique code is free again.
    assert_eq!(
        rig.next_changes(),
        ["d a_part 1", "d m_detail 1", "d z_header 1", "c z_header 2", "c m_detail 2", "c a_part 2"]
    );
    rig.verify();
}

#[test]
fn a_delete_waits_until_surviving_rows_point_elsewhere() {
    let rig = Rig::new(CHAIN).loaded();
    rig.execute(
        "INSERT INTO z_header VALUES (2, 'two');
         INSERT INTO m_detail VALUES (2, 2);
         UPDATE a_part SET detail = 2;
         DELETE FROM m_detail WHERE id = 1;
         DELETE FROM z_header WHERE id = 1",
    );
    assert_eq!(rig.next_changes(), ["c z_header 2", "c m_detail 2", "u a_part 1", "d m_detail 1", "d z_header 1"]);
    rig.verify();
}

#[test]
fn rows_of_a_self_referring_table_go_one_by_one() {
    let rig = Rig::new(
        "CREATE TABLE node (id int PRIMARY KEY, parent int REFERENCES node);
         INSERT INTO node VALUES (1, 3), (2, 4), (3, 2), (4, 4)",
    );
    assert_eq!(rig.next_changes(), ["r node 4", "r node 2", "r node 3", "r node 1"]);

    rig.execute("INSERT INTO node VALUES (5, 6), (6, NULL); UPDATE node SET parent = 5 WHERE id = 1");
    rig.execute("DELETE FROM node WHERE id IN (2, 3, 4)");
    assert_eq!(rig.next_changes(), ["c node 6", "c node 5", "u node 1", "d node 3", "d node 2", "d node 4"]);
    rig.verify();
}

#[test]
fn a_long_chain_of_self_references() {
    let rig = Rig::new(
        "CREATE TABLE node (id int PRIMARY KEY, parent int REFERENCES node);
         CREATE INDEX ON node (parent);
         INSERT INTO node (id, parent) SELECT n, nullif(n + 1, 2001) FROM generate_series(1, 2000) n",
    )
    .loaded();
    rig.execute("DELETE FROM node WHERE id < 2000");
    assert_eq!(rig.run_once().changes("node"), [0, 0, 1999]);
    rig.verify();
}

#[test]
fn tables_that_refer_to_each_other_go_row_by_row() {
    let rig = Rig::new(
        "CREATE TABLE team (id int PRIMARY KEY, lead int);
         CREATE TABLE member (id int PRIMARY KEY, team int REFERENCES team);
         INSERT INTO team VALUES (2, NULL), (1, 2);
         INSERT INTO member VALUES (2, 2), (1, 1);
         ALTER TABLE team ADD FOREIGN KEY (lead) REFERENCES member",
    );
    assert_eq!(rig.next_changes(), ["r team 2", "r member 2", "r team 1", "r member 1"]);
    rig.execute("TRUNCATE team, member");
    assert_eq!(rig.next_changes(), ["d member 1", "d team 1", "d member 2", "d team 2"]);
    rig.verify();
}

#[test]
fn a_ring_is_published_together_with_a_warning() {
    let rig = Rig::new(
        "CREATE TABLE node (id int PRIMARY KEY, next int REFERENCES node);
         INSERT INTO node VALUES (1, 4), (2, 1), (3, NULL), (4, 1)",
    );
    let audit = rig.run_once();
    assert!(audit.log.contains("ring") && audit.log.contains(".node"), "{}", audit.log);
    let changes = rig.changes_of(&audit);
    let at = |summary: &str| changes.iter().position(|change| change == summary).unwrap();
    assert_eq!(at("r node 1").abs_diff(at("r node 4")), 1, "{changes:?}");
    assert!(at("r node 2") > at("r node 1").max(at("r node 4")), "{changes:?}");
    rig.verify_without_references();
}

#[test]
fn references_may_be_composite_of_other_types_and_to_a_unique_column() {
    let rig = Rig::new(
        "CREATE TABLE node (
             id int PRIMARY KEY, region varchar(8), number bigint, UNIQUE (number, region),
             parent_region text, parent_number smallint,
             FOREIGN KEY (parent_region, parent_number) REFERENCES node (region, number));
         INSERT INTO node VALUES (1, 'north', 1, 'south', 1), (2, 'south', 1, 'north', 2), (3, 'north', 2, 'south', NULL)",
    );
    assert_eq!(rig.next_changes(), ["r node 3", "r node 2", "r node 1"]);
    rig.execute("DELETE FROM node");
    assert_eq!(rig.next_changes(), ["d node 1", "d node 2", "d node 3"]);
    rig.verify();
}

#[test]
fn the_configuration_can_add_a_reference() {
    let rig = Rig::new(
        "CREATE TABLE a_detail (id int PRIMARY KEY, code text);
         CREATE TABLE z_header (id int PRIMARY KEY, code text);
         INSERT INTO a_detail VALUES (1, 'x'); INSERT INTO z_header VALUES (7, 'x')",
    )
    .with_tables(
        "{ name = 'a_detail', references = [{ columns = ['code'], table = 'z_header', to = ['code'] }] },
         { name = 'z_header' }",
    );
    assert_eq!(rig.next_changes(), ["r z_header 7", "r a_detail 1"]);
    rig.execute("TRUNCATE a_detail, z_header");
    assert_eq!(rig.next_changes(), ["d a_detail 1", "d z_header 7"]);
}

for_each_method!(a_header_that_its_method_missed_is_swept_up_before_its_detail: timestamp Timestamp, flag Flag);
fn a_header_that_its_method_missed_is_swept_up_before_its_detail(method: Method) {
    let rig = Rig::new(shop::SCHEMA);
    rig.capture(&[("customer", method), ("orders", method), ("order_line", Method::Snapshot)], "never");
    let rig = rig.loaded();
    rig.execute(
        "SET LOCAL session_replication_role = replica;
         INSERT INTO customer VALUES (11, 'unseen', NULL, '2020-01-01', true);
         INSERT INTO orders VALUES (21, 11, 'unseen', '2020-01-01', true);
         INSERT INTO order_line VALUES (61, 21)",
    );
    assert_eq!(rig.next_changes(), ["c customer 11", "c orders 21", "c order_line 61"]);
    rig.verify();
}

for_each_method!(a_deleted_header_has_its_details_swept: timestamp Timestamp, flag Flag);
fn a_deleted_header_has_its_details_swept(method: Method) {
    let rig = Rig::new(shop::SCHEMA);
    rig.capture(&[("customer", Method::Snapshot), ("orders", method), ("order_line", method)], "never");
    let rig = rig.loaded();
    rig.execute("DELETE FROM customer WHERE id = 1");
    let audit = rig.run_once();
    assert_eq!([audit.changes("orders"), audit.changes("order_line")], [[0, 0, 2], [0, 0, 6]]);
    rig.verify();
}

#[test]
fn order_holds_across_methods_that_never_sweep_by_themselves() {
    let rig = Rig::mixed_shop("never");
    let writers = Writers::start(&rig, 3, shop::seed());
    let mut connector = rig.start();
    for _ in 0..15 {
        writers.wait_for_commits(15);
        connector.wait_for_fresh_cycle();
    }
    writers.stop();
    connector.stop();

    rig.capture(&crate::fixtures::MIXED_SHOP, "0s");
    rig.run_once();
    rig.verify();
}

#[test]
fn all_tables_are_read_in_one_snapshot() {
    let rig = Rig::new(CHAIN);
    let reading = rig.run_once_until("mid-read");
    rig.execute(
        "INSERT INTO z_header VALUES (2); INSERT INTO m_detail VALUES (2, 2); INSERT INTO a_part VALUES (2, 2)",
    );
    assert_eq!(reading.finish_from("mid-read").audit().events(), 3);
    rig.publishes(&["c z_header 2", "c m_detail 2", "c a_part 2"]);
    rig.verify();
}
