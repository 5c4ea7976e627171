//! The reference subscriber: from the source, through the topics, to another database.

mod bad_input;
mod choice;
mod history;
mod late_start;
mod parking;
mod partner;
pub mod portable;
mod proof;
mod references;
mod renames;
mod types;
mod unlike_target;
mod verify;

use std::time::Duration;

use crate::fixtures::PARCEL;
use crate::rig::shop::{self, Writers};
use crate::rig::{Rig, wait_until};

const SHOP: [&str; 4] = ["customer", "orders", "order_line", "invoice"];

/// The shop's tables with their foreign keys, without rows or triggers.
fn empty_shop() -> Rig {
    Rig::new(&format!(
        "{} TRUNCATE customer CASCADE; DROP FUNCTION touch CASCADE",
        shop::SCHEMA
    ))
}

const SHOP_CHANGES: &str = "
    INSERT INTO customer VALUES (12, 'referrer', NULL), (11, 'referred', 12);
    UPDATE orders SET customer_id = 11 WHERE customer_id = 2;
    DELETE FROM customer WHERE id IN (2, 3);
    UPDATE orders SET id = 99 WHERE id = 5";

fn replicates_the_shop(settings: &str) {
    let source = Rig::new(shop::SCHEMA).with(settings).loaded();
    let targets = [Rig::new(""), empty_shop()];
    for target in &targets {
        assert_eq!(source.apply(target, &[]), [1, shop::ROWS]);
        target.assert_equals(&source, &SHOP);
    }
    source.cycle(SHOP_CHANGES);
    source.cycle("DELETE FROM orders WHERE id < 9");
    for target in &targets {
        assert_eq!(source.apply(target, &[])[0], 2);
        target.assert_equals(&source, &SHOP);
        assert_eq!(source.apply(target, &[]), [0, 0]);
    }
}

#[test]
fn tables_on_topics_of_their_own_reach_an_empty_target_and_one_with_foreign_keys() {
    replicates_the_shop("kafka.partitions = 3");
}

#[test]
fn so_does_a_stream_of_several_partitions() {
    replicates_the_shop(
        "stream = [{ topic = '{name}.sales', tables = ['orders', 'order_line'], partitions = 4 }]",
    );
}

#[test]
fn with_both_processes_killed_at_random_every_commit_keeps_an_invariant_across_tables() {
    // An order's total always equals its lines. The target checks that as each of its transactions
    // commits.
    let totals = "ALTER TABLE orders ADD total numeric NOT NULL DEFAULT 0;";
    let source = Rig::new(&format!(
        "{} {totals}
         CREATE FUNCTION add_up() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             PERFORM FROM orders WHERE id IN (OLD.order_id, NEW.order_id) FOR NO KEY UPDATE;
             UPDATE orders SET total = (SELECT coalesce(sum(amount), 0) FROM order_line WHERE order_id = orders.id)
             WHERE id IN (OLD.order_id, NEW.order_id);
             RETURN NULL;
         END $$;
         CREATE TRIGGER add_up AFTER INSERT OR UPDATE OR DELETE ON order_line FOR EACH ROW EXECUTE FUNCTION add_up();
         UPDATE order_line SET amount = amount",
        shop::SCHEMA
    ))
    .with("kafka = { partitions = 2, max_transaction_events = 7 }")
    .loaded();
    let target = empty_shop();
    target.execute(&format!(
        "{totals}
         CREATE TABLE checked (id int);
         CREATE FUNCTION check_totals() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             ASSERT NOT EXISTS (SELECT FROM orders WHERE total <> (SELECT coalesce(sum(amount), 0) FROM order_line WHERE order_id = orders.id));
             INSERT INTO checked DEFAULT VALUES;
             RETURN NULL;
         END $$"
    ));
    source.apply(&target, &[]);
    target.execute(
        "CREATE CONSTRAINT TRIGGER totals AFTER UPDATE ON strandline.applied INITIALLY DEFERRED
         FOR EACH ROW EXECUTE FUNCTION check_totals()",
    );

    let seed = shop::seed();
    let (mut random, writers) = (
        fastrand::Rng::with_seed(seed),
        Writers::start(&source, 2, seed),
    );
    let commits = || {
        target
            .value("SELECT count(*) FROM checked")
            .parse::<i64>()
            .unwrap()
    };
    let start = |which| {
        if which == 0 {
            source.start()
        } else {
            source.launch_apply(&target, &[]).spawn()
        }
    };
    let mut processes = vec![start(0), start(1)];
    for round in 0..10 {
        let before = commits();
        processes[1].wait_until("another cycle is applied", |_| commits() > before);
        std::thread::sleep(Duration::from_millis(random.u64(..120)));
        processes.remove(round % 2).kill();
        processes.insert(round % 2, start(round % 2));
    }
    writers.stop();
    drop(processes);
    source.run_once();
    source.apply(&target, &[]);
    target.assert_equals(&source, &SHOP);
}

#[test]
fn an_interrupted_cycle_is_applied_only_when_it_has_ended() {
    let (source, target) = (
        Rig::parcels().with("kafka.max_transaction_events = 2"),
        Rig::new(""),
    );
    let loaded = source.dump("parcel");
    source.execute("UPDATE parcel SET note = 'first'; INSERT INTO parcel (note) VALUES ('new')");
    source.crash_at("after-commit");
    assert_eq!(source.apply(&target, &[]), [1, 3]);
    assert_eq!(target.dump("parcel"), loaded);

    // Parcels 1 and 2 are in the cycle twice.
    source.cycle("UPDATE parcel SET note = 'second' WHERE id = 1; DELETE FROM parcel WHERE id = 2");
    assert_eq!(source.apply(&target, &[]), [1, 6]);
    target.assert_equals(&source, &["parcel"]);
}

#[test]
fn a_resync_repairs_the_target_and_leaves_equal_rows_alone() {
    let source = Rig::new(&format!(
        "{PARCEL} CREATE TABLE log AS SELECT n / 2 AS n, '{{}}'::json FROM generate_series(0, 4) n"
    ));
    let (source, target) = (
        source
            .with_tables("{ name = 'parcel' }, { name = 'log', key = 'all' }")
            .loaded(),
        Rig::new(""),
    );
    source.apply(&target, &[]);
    target.execute(
        "UPDATE parcel SET note = 'wrong' WHERE id = 1; DELETE FROM parcel WHERE id = 2;
         DELETE FROM log WHERE ctid = (SELECT min(ctid) FROM log)",
    );
    let untouched = target.value("SELECT xmin FROM parcel WHERE id = 3");
    source.command(&["resync", "parcel", "log"]).succeeds();
    source.run_once();
    source.apply(&target, &[]);
    target.assert_equals(&source, &["parcel", "log"]);
    assert_eq!(
        target.value("SELECT xmin FROM parcel WHERE id = 3"),
        untouched
    );

    source.cycle(
        "DELETE FROM log WHERE ctid = (SELECT min(ctid) FROM log); UPDATE log SET n = 7 WHERE n = \
         2",
    );
    source.apply(&target, &[]);
    target.assert_equals(&source, &["log"]);
}

#[test]
fn tables_and_columns_are_added_even_while_they_are_empty() {
    let (source, target) = (Rig::parcels().with_tables("{ name = '*.*' }"), Rig::new(""));
    let subscriber = source.launch_apply(&target, &[]).spawn();
    source.cycle(
        r#"ALTER TABLE parcel ADD weight numeric(5, 1); UPDATE parcel SET weight = 1.5 WHERE id = 2;
           CREATE SCHEMA "Odd ""schema"; CREATE TABLE "Odd ""schema"."a.b" ("order" int PRIMARY KEY, "net kg" int, copy text);
           INSERT INTO "Odd ""schema"."a.b" VALUES (1, 2, '$1')"#,
    );
    let odd = r#""Odd ""schema"."a.b""#;
    wait_until("the new table is there", || {
        target.value(&format!("SELECT to_regclass('{odd}') IS NOT NULL")) == "t"
    });
    subscriber.stop();
    target.assert_equals(&source, &["parcel", odd]);

    source.cycle("ALTER TABLE parcel ADD spare int; CREATE TABLE empty (id int PRIMARY KEY)");
    assert_eq!(source.apply(&target, &[]), [0, 0]);
    target.assert_equals(&source, &["parcel", "empty"]);
}

#[test]
fn a_copy_of_the_source_with_its_identities_generated_columns_and_unique_values_works() {
    let schema = "
        CREATE TABLE seat (
            id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, place int UNIQUE,
            label text GENERATED ALWAYS AS ('seat ' || place) STORED,
            partner int REFERENCES seat DEFERRABLE);";
    let source = Rig::new(&format!(
        "{schema} INSERT INTO seat (place) SELECT generate_series(1, 20)"
    ))
    .loaded();
    let target = Rig::new(&format!(
        "{schema} INSERT INTO seat (place) VALUES (1), (99)"
    ));
    // Each row takes the next one's place, and two rows refer to each other.
    source.cycle(
        "UPDATE seat SET place = -place; UPDATE seat SET place = 1 - place;
         INSERT INTO seat (id, place, partner) OVERRIDING SYSTEM VALUE VALUES (30, 30, 31), (31, 31, 30)",
    );
    source.apply(&target, &[]);
    target.assert_equals(&source, &["seat"]);
}

#[test]
fn a_cycle_of_many_batches_goes_by_copy() {
    let rows =
        "INSERT INTO parcel SELECT n, repeat(md5(n::text), 60) FROM generate_series(10, 10000) n";
    let source = Rig::new(&format!("{PARCEL} {rows}"))
        .with("kafka.partitions = 2")
        .loaded();
    let target = Rig::new(&format!(
        "{PARCEL} TRUNCATE parcel; CREATE TABLE statements (text text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO statements VALUES (left(current_query(), 4)); RETURN NULL; END';
         CREATE TRIGGER note AFTER INSERT ON parcel EXECUTE FUNCTION note()"
    ));
    source.apply(&target, &[]);
    target.assert_equals(&source, &["parcel"]);
    assert_eq!(target.column("SELECT text FROM statements"), ["COPY"; 5]);
}
