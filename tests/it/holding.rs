//! One table's trouble stays its own: `on_table_error = "hold"`, `pause` and `resume`.

use serde_json::{Value, json};

use crate::fixtures::{Method, for_each_method};
use crate::rig::shop::{self, Writers};
use crate::rig::{Outcome, Rig};

const HOLD: &str = "on_table_error = 'hold'";
/// `item` refers to `basket`, which refers to `buyer`. `memo` stands alone.
const TABLES: &str = "
    CREATE TABLE buyer (id int PRIMARY KEY, name text);
    CREATE TABLE basket (id int PRIMARY KEY, buyer int REFERENCES buyer, total numeric(8, 2));
    CREATE TABLE item (id int PRIMARY KEY, basket int REFERENCES basket);
    CREATE TABLE memo (id int PRIMARY KEY, note text);
    INSERT INTO buyer VALUES (1, 'a'), (2, 'b'), (3, 'c');
    INSERT INTO basket VALUES (1, 1, 1), (2, 2, 2);
    INSERT INTO item VALUES (1, 1);
    INSERT INTO memo VALUES (1, 'a')";
const REVOKE: &str = "REVOKE SELECT ON basket FROM {name}";
const GRANT: &str = "GRANT SELECT ON basket TO {name}";

fn loaded() -> Rig {
    Rig::new(TABLES).with(HOLD).loaded()
}

/// One cycle that publishes exactly `expected`, and fails with `facts`.
#[track_caller]
fn publishes_the_rest(rig: &Rig, expected: &[&str], facts: &[&str]) -> Outcome {
    let known = rig.events().len();
    let outcome = rig.run_fails(1, facts);
    let mut changes = rig.history().split_off(known);
    changes.sort_unstable();
    assert_eq!(changes, expected, "{}", outcome.stderr);
    outcome
}

/// Each lagging table of a report, with the reason.
fn lags(report: &Value) -> Value {
    report["lagging"]
        .as_array()
        .unwrap()
        .iter()
        .map(|lag| json!([lag["table"], lag["reason"]]))
        .collect()
}

#[test]
fn by_default_one_table_stops_all() {
    let rig = Rig::new(TABLES).loaded();
    rig.execute(&format!("{REVOKE}; UPDATE memo SET note = 'b'"));
    publishes_the_rest(&rig, &[], &["public.basket", "GRANT"]);
}

#[test]
fn a_table_that_cannot_be_planned_read_or_registered_is_held_and_picked_up() {
    let rig = loaded();
    let troubles = [
        (REVOKE, "GRANT", GRANT),
        (
            "UPDATE basket SET total = 'NaN' WHERE id = 1",
            "total",
            "UPDATE basket SET total = 1 WHERE id = 1",
        ),
        (
            "ALTER TABLE basket ALTER total TYPE numeric(8, 3)",
            "--accept-schema",
            "ALTER TABLE basket ALTER total TYPE numeric(8, 2)",
        ),
    ];
    for (trouble, fact, repair) in troubles {
        rig.execute(&format!(
            "{trouble}; UPDATE memo SET note = note || '.'; UPDATE basket SET total = total + 1 WHERE id = 2"
        ));
        publishes_the_rest(&rig, &["u memo 1"], &["public.basket", "held", fact]);
        rig.execute(repair);
        rig.publishes(&["u basket 2"]);
    }
    rig.settles();
}

#[test]
fn its_details_wait_and_so_do_the_deletes_of_its_headers() {
    let rig = loaded();
    rig.execute(&format!(
        "{REVOKE};
         INSERT INTO basket VALUES (3, 1, 3); INSERT INTO item VALUES (3, 3);
         DELETE FROM basket WHERE id = 2; DELETE FROM buyer WHERE id IN (2, 3); INSERT INTO buyer VALUES (4, 'd')"
    ));
    let outcome = publishes_the_rest(&rig, &["c buyer 4"], &["public.basket"]);
    let expected = json!([
        ["public.basket", "held"],
        ["public.buyer", "waiting"],
        ["public.item", "waiting"]
    ]);
    assert_eq!(lags(&outcome.json_lines()[0]), expected);
    assert_eq!(lags(&rig.report(&["status", "--check"], 1)), expected);

    rig.remove_state_dir();
    rig.execute(GRANT);
    rig.publishes(&[
        "c basket 3",
        "c item 3",
        "d basket 2",
        "d buyer 2",
        "d buyer 3",
    ]);
    assert_eq!(lags(&rig.report(&["status", "--check"], 0)), json!([]));
    rig.settles();
}

#[test]
fn a_table_that_is_in_trouble_from_the_first_day_is_loaded_later() {
    let rig = Rig::new(&format!("{TABLES}; {REVOKE}")).with(HOLD);
    publishes_the_rest(
        &rig,
        &["r buyer 1", "r buyer 2", "r buyer 3", "r memo 1"],
        &["public.basket"],
    );
    rig.execute(GRANT);
    rig.publishes(&["r basket 1", "r basket 2", "r item 1"]);
    rig.settles();
}

#[test]
fn a_running_connector_goes_on_past_a_lock_and_past_max_deletes() {
    let rig = loaded().with_tables("{ name = 'public.*' }, { name = 'memo', max_deletes = 0 }");
    let mut connector = rig.start();
    connector.wait_for_fresh_cycle();
    let has = |change: &str| rig.history().iter().any(|found| found == change);

    let migration = rig.begin("LOCK item; INSERT INTO item VALUES (2, 2)");
    rig.execute("UPDATE buyer SET name = 'x' WHERE id = 1");
    connector.wait_until("the others go on", |process| {
        has("u buyer 1") && process.log().contains("item is held")
    });
    migration.commit();
    connector.wait_until("it is picked up", |_| has("c item 2"));

    rig.execute("DELETE FROM memo; UPDATE buyer SET name = 'x' WHERE id = 2");
    connector.wait_until("the others go on", |_| has("u buyer 2"));
    assert!(!has("d memo 1"));
    rig.command(&["allow-deletes", "memo"]).succeeds();
    connector.wait_until("it is picked up", |_| has("d memo 1"));
    connector.stop();
    rig.settles();
}

for_each_method!(a_pause_keeps_a_backfill_out_until_resume);
fn a_pause_keeps_a_backfill_out_until_resume(method: Method) {
    let rig = Rig::parcels_under(method, "never");
    rig.execute("CREATE TABLE memo (id int PRIMARY KEY)");
    rig.set_tables(&format!(
        "{{ name = 'memo' }}, {}",
        method.entry("parcel", "never")
    ));
    rig.command(&["pause", "parcel"]).succeeds();
    rig.execute("UPDATE parcel SET note = 'half' WHERE id < 3; INSERT INTO memo VALUES (1)");
    assert_eq!(
        lags(&rig.publishes(&["r memo 1"]).record),
        json!([["public.parcel", "paused"]])
    );
    rig.remove_state_dir();
    rig.execute("UPDATE parcel SET note = 'whole' WHERE id = 2");
    rig.publishes(&[]);
    rig.report(&["status", "--check"], 1);

    rig.command(&["resume", "parcel"]).succeeds();
    rig.publishes(&["u parcel 1", "u parcel 2"]);
    rig.settles();
}

/// Tables that refer to each other, and transactions that are full after one event.
fn depots_and_clerks() -> Rig {
    let rig = Rig::new(
        "CREATE TABLE depot (id int PRIMARY KEY, boss int, note text);
         CREATE TABLE clerk (id int PRIMARY KEY, depot int REFERENCES depot, note text);
         ALTER TABLE depot ADD FOREIGN KEY (boss) REFERENCES clerk DEFERRABLE INITIALLY DEFERRED;
         INSERT INTO depot VALUES (0, NULL)",
    );
    rig.with("kafka.max_transaction_events = 1").loaded()
}

#[test]
fn a_full_transaction_finishes_its_ring_and_takes_nothing_after_it() {
    let rig = depots_and_clerks();
    rig.execute("INSERT INTO depot VALUES (1, 1), (2, 2); INSERT INTO clerk VALUES (1, 1), (2, 2)");
    rig.crash_at("after-commit");
    assert_eq!(rig.events().len(), 3, "one of the two rings is published");
    assert_eq!(rig.run_once().events(), 2);
}

#[test]
fn a_second_pause_waits_for_the_cycle_that_a_crash_left_inside_a_large_ring() {
    let rig = depots_and_clerks();
    rig.command(&["pause", "clerk"]).succeeds();
    rig.execute(
        "INSERT INTO depot VALUES (1, 1, repeat('d', 300000));
         INSERT INTO clerk VALUES (1, 1, repeat('c', 300000))",
    );
    rig.publishes(&[]);
    rig.command(&["resume", "clerk"]).succeeds();
    rig.crash_at("after-commit");
    assert_eq!(rig.events().len(), 2, "half of the ring is published");

    rig.command(&["pause", "clerk"]).succeeds();
    rig.run_once();
    assert_eq!(rig.events().len(), 3);
    rig.execute("INSERT INTO clerk VALUES (2, 1)");
    rig.publishes(&[]);
}

#[test]
fn no_reference_dangles_while_each_table_of_a_busy_shop_is_paused_in_turn() {
    let rig = Rig::mixed_shop("1s").loaded();
    let (mut connector, writers) = (rig.start(), Writers::start(&rig, 2, shop::seed()));
    for table in ["order_line", "orders", "invoice", "customer"] {
        for command in ["pause", "resume"] {
            rig.command(&[command, table]).succeeds();
            writers.wait_for_commits(40);
            connector.wait_for_fresh_cycle();
        }
    }
    writers.stop();
    assert!(connector.stop().stderr.contains("is paused"));
    rig.capture(&crate::fixtures::MIXED_SHOP, "1ms");
    rig.run_once();
    rig.settles();
}
