//! Header before detail: a subscriber with the source's foreign keys can apply events in order.
//!
//! `Rig::verify` replays every history into such a subscriber, so most tests only stage a case.

use crate::fixtures::Method;
use crate::rig::shop::{self, Writers};
use crate::rig::{Case, Database, matrix, series};

/// The names sort against the order of the references.
const CHAIN: &str = "
    CREATE TABLE z_header (id int PRIMARY KEY, code varchar(8) UNIQUE);
    CREATE TABLE m_detail (id int PRIMARY KEY, header int, FOREIGN KEY (header) REFERENCES z_header (id));
    CREATE TABLE a_part (id int PRIMARY KEY, detail int, FOREIGN KEY (detail) REFERENCES m_detail (id));
    INSERT INTO z_header VALUES (1, 'one');
    INSERT INTO m_detail VALUES (1, 1);
    INSERT INTO a_part VALUES (1, 1);";

matrix!(headers_are_created_first_and_deleted_last: postgres, mysql, sqlserver, json, flat);
fn headers_are_created_first_and_deleted_last(case: Case) {
    let rig = case.rig(CHAIN);
    assert_eq!(
        rig.next_changes(),
        ["r z_header 1", "r m_detail 1", "r a_part 1"]
    );
    rig.execute(
        "DELETE FROM a_part; DELETE FROM m_detail; DELETE FROM z_header;
         INSERT INTO z_header VALUES (2, 'one');
         INSERT INTO m_detail VALUES (2, 2);
         INSERT INTO a_part VALUES (2, 2)",
    );
    // The deletes come first, so that the unique code is free again.
    assert_eq!(
        rig.next_changes(),
        [
            "d a_part 1",
            "d m_detail 1",
            "d z_header 1",
            "c z_header 2",
            "c m_detail 2",
            "c a_part 2"
        ]
    );
    rig.verify();
}

matrix!(a_delete_waits_until_surviving_rows_point_elsewhere: postgres, sqlserver);
fn a_delete_waits_until_surviving_rows_point_elsewhere(case: Case) {
    let rig = case.rig(CHAIN).loaded();
    rig.execute(
        "INSERT INTO z_header VALUES (2, 'two');
         INSERT INTO m_detail VALUES (2, 2);
         UPDATE a_part SET detail = 2;
         DELETE FROM m_detail WHERE id = 1;
         DELETE FROM z_header WHERE id = 1",
    );
    assert_eq!(
        rig.next_changes(),
        [
            "c z_header 2",
            "c m_detail 2",
            "u a_part 1",
            "d m_detail 1",
            "d z_header 1"
        ]
    );
    rig.verify();
}

matrix!(rows_of_a_self_referring_table_go_one_by_one: flat_json, mysql, sqlserver);
fn rows_of_a_self_referring_table_go_one_by_one(case: Case) {
    let rig = case.rig(
        "CREATE TABLE node (id int PRIMARY KEY, parent int);
         INSERT INTO node VALUES (1, 3), (2, 4), (3, 2), (4, 4);
         ALTER TABLE node ADD FOREIGN KEY (parent) REFERENCES node (id)",
    );
    assert_eq!(
        rig.next_changes(),
        ["r node 4", "r node 2", "r node 3", "r node 1"]
    );

    rig.execute(
        "INSERT INTO node VALUES (6, NULL), (5, 6); UPDATE node SET parent = 5 WHERE id = 1",
    );
    rig.execute("UPDATE node SET parent = NULL WHERE id IN (2, 3, 4); DELETE FROM node WHERE id IN (2, 3, 4)");
    assert_eq!(
        rig.next_changes(),
        [
            "c node 6", "c node 5", "u node 1", "d node 3", "d node 2", "d node 4"
        ]
    );
    rig.verify();
}

/// Where all are spelt alike, the server is not asked which are equal.
#[test]
fn a_load_finds_a_parent_however_it_is_spelt() {
    let rig = Case::mysql().rig(
        "CREATE TABLE alike (id varchar(9) PRIMARY KEY, parent varchar(9),
             FOREIGN KEY (parent) REFERENCES alike (id));
         CREATE TABLE unlike (id varchar(9) PRIMARY KEY, parent varchar(9),
             FOREIGN KEY (parent) REFERENCES unlike (id));
         INSERT INTO alike VALUES ('c', NULL), ('b', 'c'), ('a', 'b');
         INSERT INTO unlike VALUES ('c', NULL), ('b', 'c'), ('a', 'B')",
    );
    let changes = rig.next_changes();
    for table in ["alike", "unlike"] {
        let prefix = format!("r {table} ");
        let keys = String::from_iter(changes.iter().filter_map(|it| it.strip_prefix(&prefix)));
        assert_eq!(keys, "cba", "{table}");
    }
}

matrix!(a_long_chain_of_self_references: json, sqlserver);
fn a_long_chain_of_self_references(case: Case) {
    let rig = case.rig(&format!(
        "CREATE TABLE node (id int PRIMARY KEY, parent int REFERENCES node);
         CREATE INDEX children ON node (parent);
         INSERT INTO node (id, parent) SELECT n, nullif(n + 1, 2001) FROM {}",
        series(1, 2000)
    ));
    let rig = rig.loaded();
    rig.execute("DELETE FROM node WHERE id < 2000");
    assert_eq!(rig.run_once().changes("node"), [0, 0, 1999]);
    rig.verify();
}

matrix!(tables_that_refer_to_each_other_go_row_by_row: postgres, mysql, sqlserver);
fn tables_that_refer_to_each_other_go_row_by_row(case: Case) {
    const REFERENCES: &str = "
        ALTER TABLE player ADD CONSTRAINT plays_for FOREIGN KEY (team) REFERENCES team (id);
        ALTER TABLE team ADD CONSTRAINT is_led_by FOREIGN KEY (captain) REFERENCES player (id)";
    let rig = case.rig(&format!(
        "CREATE TABLE team (id int PRIMARY KEY, captain int);
         CREATE TABLE player (id int PRIMARY KEY, team int);
         INSERT INTO team VALUES (2, NULL), (1, 2);
         INSERT INTO player VALUES (2, 2), (1, 1);
         {REFERENCES}"
    ));
    assert_eq!(
        rig.next_changes(),
        ["r team 2", "r player 2", "r team 1", "r player 1"]
    );
    // Only PostgreSQL truncates a table while it is referred to.
    rig.execute(&format!(
        "ALTER TABLE player DROP CONSTRAINT plays_for; ALTER TABLE team DROP CONSTRAINT is_led_by;
         TRUNCATE TABLE team; TRUNCATE TABLE player; {REFERENCES}"
    ));
    assert_eq!(
        rig.next_changes(),
        ["d player 1", "d team 1", "d player 2", "d team 2"]
    );
    rig.verify();
}

matrix!(a_ring_is_published_together_with_a_warning: postgres, sqlserver);
fn a_ring_is_published_together_with_a_warning(case: Case) {
    let rig = case.rig(
        "CREATE TABLE node (id int PRIMARY KEY, successor int REFERENCES node);
         INSERT INTO node VALUES (1, 4), (2, 1), (3, NULL), (4, 1)",
    );
    let audit = rig.run_once();
    assert!(
        audit.log.contains("ring") && audit.log.contains(".node"),
        "{}",
        audit.log
    );
    let changes = rig.changes_of(&audit);
    let at = |summary: &str| changes.iter().position(|change| change == summary).unwrap();
    assert_eq!(at("r node 1").abs_diff(at("r node 4")), 1, "{changes:?}");
    assert!(
        at("r node 2") > at("r node 1").max(at("r node 4")),
        "{changes:?}"
    );
    rig.verify_without_references();
}

matrix!(references_may_be_composite_and_to_a_unique_column: postgres, mysql, sqlserver);
fn references_may_be_composite_and_to_a_unique_column(case: Case) {
    // Only PostgreSQL lets the columns of a foreign key have other types, and another order, than the unique ones.
    let (text, number, columns) = match case.database {
        Database::Postgres => (
            "text",
            "smallint",
            "(parent_region, parent_number) REFERENCES node (region, number)",
        ),
        Database::MySql | Database::SqlServer => (
            "varchar(8)",
            "bigint",
            "(parent_number, parent_region) REFERENCES node (number, region)",
        ),
    };
    let rig = case.rig(&format!(
        "CREATE TABLE node (
             id int PRIMARY KEY, region varchar(8), number bigint, UNIQUE (number, region),
             parent_region {text}, parent_number {number});
         INSERT INTO node VALUES (1, 'north', 1, 'south', 1), (2, 'south', 1, 'north', 2), (3, 'north', 2, 'south', NULL);
         ALTER TABLE node ADD FOREIGN KEY {columns}"
    ));
    assert_eq!(rig.next_changes(), ["r node 3", "r node 2", "r node 1"]);
    rig.execute("UPDATE node SET parent_number = NULL; DELETE FROM node");
    assert_eq!(rig.next_changes(), ["d node 1", "d node 2", "d node 3"]);
    rig.verify();
}

matrix!(the_configuration_can_add_a_reference: postgres, mysql, sqlserver);
fn the_configuration_can_add_a_reference(case: Case) {
    let rig = case
        .rig(
            "CREATE TABLE a_detail (id int PRIMARY KEY, code varchar(8));
         CREATE TABLE z_header (id int PRIMARY KEY, code varchar(8));
         INSERT INTO a_detail VALUES (1, 'x'); INSERT INTO z_header VALUES (7, 'x')",
        )
        .with_tables(
            "{ name = 'a_detail', references = [{ columns = ['code'], table = 'z_header', to = ['code'] }] },
         { name = 'z_header' }",
        );
    assert_eq!(rig.next_changes(), ["r z_header 7", "r a_detail 1"]);
    rig.execute("TRUNCATE TABLE a_detail; TRUNCATE TABLE z_header");
    assert_eq!(rig.next_changes(), ["d a_detail 1", "d z_header 7"]);
}

matrix!(a_header_that_its_method_missed_is_swept_up_before_its_detail: postgres(timestamp, flag), mysql(timestamp), sqlserver(timestamp, flag));
fn a_header_that_its_method_missed_is_swept_up_before_its_detail(case: Case, method: Method) {
    let rig = case.shop();
    rig.capture(
        &[
            ("customer", method),
            ("orders", method),
            ("order_line", Method::Snapshot),
        ],
        "never",
    );
    let rig = rig.loaded();
    rig.execute(
        "INSERT INTO customer (id, name) VALUES (11, 'unseen');
         UPDATE customer SET changed = '2020-01-01', synced = '1' WHERE id = 11;
         INSERT INTO orders (id, customer_id, status) VALUES (21, 11, 'unseen');
         UPDATE orders SET changed = '2020-01-01', synced = '1' WHERE id = 21;
         INSERT INTO order_line (id, order_id) VALUES (61, 21)",
    );
    assert_eq!(
        rig.next_changes(),
        ["c customer 11", "c orders 21", "c order_line 61"]
    );
    rig.verify();
}

matrix!(a_deleted_header_has_its_details_swept: postgres(timestamp, flag), mysql(flag), sqlserver(timestamp, flag));
fn a_deleted_header_has_its_details_swept(case: Case, method: Method) {
    let rig = case.shop();
    rig.capture(
        &[
            ("customer", Method::Snapshot),
            ("orders", method),
            ("order_line", method),
        ],
        "never",
    );
    let rig = rig.loaded();
    rig.execute("DELETE FROM customer WHERE id = 1");
    let audit = rig.run_once();
    assert_eq!(
        [audit.changes("orders"), audit.changes("order_line")],
        [[0, 0, 2], [0, 0, 6]]
    );
    rig.verify();
}

matrix!(order_holds_across_methods_that_never_sweep_by_themselves: postgres, mysql, sqlserver);
fn order_holds_across_methods_that_never_sweep_by_themselves(case: Case) {
    let rig = case.mixed_shop("never");
    let writers = Writers::start(&rig, 3, shop::seed());
    let mut connector = rig.start();
    for _ in 0..8 {
        writers.wait_for_commits(15);
        connector.wait_for_fresh_cycle();
    }
    writers.stop();
    connector.stop();

    rig.capture(&crate::fixtures::MIXED_SHOP, "0s");
    rig.run_once();
    rig.verify();
}

matrix!(all_tables_are_read_in_one_snapshot: postgres, mysql, sqlserver, json, flat);
fn all_tables_are_read_in_one_snapshot(case: Case) {
    let rig = case.rig(CHAIN);
    let reading = rig.run_once_until("mid-read");
    rig.execute(
        "INSERT INTO z_header VALUES (2, 'two'); INSERT INTO m_detail VALUES (2, 2); INSERT INTO a_part VALUES (2, 2)",
    );
    assert_eq!(reading.finish_from("mid-read").audit().events(), 3);
    rig.publishes(&["c z_header 2", "c m_detail 2", "c a_part 2"]);
    rig.verify();
}
