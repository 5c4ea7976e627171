//! The promises under `log`, in SQL that any database with a log takes.

use std::time::{Duration, Instant};

use super::{Feed, catch_up, grant, start, swept};
use crate::rig::shop::{self, Writers};
use crate::rig::{Case, Rig, matrix, series};

const SHOP: &str = "customer, orders, order_line, invoice";

/// Only the log can bring an event within the test's time.
const WOKEN_ONLY: &str = "interval = '1h'";

matrix!(the_log_wakes_the_cycle_and_other_tables_keep_their_interval: postgres);
pub fn the_log_wakes_the_cycle_and_other_tables_keep_their_interval(case: Case) {
    let rig = case.rig(
        "CREATE TABLE shelf (id int PRIMARY KEY);
         CREATE TABLE box (id int PRIMARY KEY, shelf int, FOREIGN KEY (shelf) REFERENCES shelf (id));
         CREATE TABLE note (id int PRIMARY KEY, size int);
         CREATE TABLE other (id int PRIMARY KEY)",
    );
    grant(&rig, "box, note");
    rig.configure(WOKEN_ONLY);
    rig.configure(
        "table = [{ name = 'shelf' }, { name = 'box', method = 'log' }, { name = 'other' },
                  { name = 'note', method = 'log', where = 'size < 10' }]",
    );
    let mut process = start(&rig);
    let mut feed = Feed::of(&rig);

    // The start may have left a ring for the shelf's family.
    rig.execute(
        "INSERT INTO other VALUES (1); INSERT INTO note VALUES (1, 1), (2, 2), (3, 3), (4, 40)",
    );
    let swept = feed.expect(&mut process, &["c note 1", "c note 2", "c note 3"]);
    assert!(swept.iter().all(|table| table == "shelf"), "{swept:?}");
    rig.execute(
        "BEGIN; UPDATE note SET size = 50 - size WHERE id = 1; UPDATE note SET size = 4 WHERE id = 4;
         UPDATE note SET id = 5 WHERE id = 2; UPDATE note SET size = size WHERE id = 3;
         INSERT INTO note VALUES (6, 6); DELETE FROM note WHERE id = 6; COMMIT",
    );
    let swept = feed.expect(
        &mut process,
        &["d note 1", "c note 4", "d note 2", "c note 5"],
    );
    assert!(swept.iter().all(|table| table == "shelf"), "{swept:?}");

    // A header under another method is read with its detail.
    rig.execute("BEGIN; INSERT INTO shelf VALUES (1); INSERT INTO box VALUES (1, 1); COMMIT");
    assert_eq!(
        feed.expect(&mut process, &["c shelf 1", "c box 1"]),
        ["shelf"]
    );

    process.stop();
    rig.publishes(&["c other 1"]);
    rig.verify();
}

matrix!(keys_outlast_a_cycle_that_fails_and_a_table_that_is_held: postgres);
pub fn keys_outlast_a_cycle_that_fails_and_a_table_that_is_held(case: Case) {
    let rig = case.parcels_and("");
    grant(&rig, "parcel");
    rig.configure("table = [{ name = 'parcel', method = 'log', max_deletes = 1 }]");
    let mut process = start(&rig);
    let mut feed = Feed::of(&rig);

    rig.execute("BEGIN; UPDATE parcel SET note = 'kept' WHERE id = 1; DELETE FROM parcel WHERE id > 1; COMMIT");
    process.wait_for_log("max_deletes");
    rig.execute("INSERT INTO parcel VALUES (2, 'parcel 2', '2020-01-01')");
    feed.expect_logged(&mut process, &["u parcel 1", "d parcel 3"]);

    rig.command(&["pause", "parcel"]).succeeds();
    process.wait_for_fresh_cycle();
    process.wait_for_fresh_cycle();
    rig.execute("DELETE FROM parcel WHERE id = 2");
    process.wait_for_fresh_cycle();
    rig.command(&["resume", "parcel"]).succeeds();
    feed.expect(&mut process, &["d parcel 2"]);
    process.stop();
    rig.verify();
}

#[test]
fn deletes_in_batches_add_up_to_max_deletes_and_a_restart_ends_no_hold() {
    let rig = Rig::new(
        "CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item SELECT generate_series(1, 10)",
    );
    grant(&rig, "item");
    rig.configure(WOKEN_ONLY);
    rig.configure("table = [{ name = 'item', method = 'log', max_deletes = '25%' }]");
    let mut process = start(&rig);
    let mut feed = Feed::of(&rig);
    // Neither a row that comes and goes is lost, nor one that comes back. A new one hides no loss.
    for step in ["c 11", "d 11", "d 1", "c 1", "d 2", "c 12", "d 3"] {
        let (op, id) = step.split_once(' ').unwrap();
        rig.execute(&match op {
            "c" => format!("INSERT INTO item VALUES ({id})"),
            _ => format!("DELETE FROM item WHERE id = {id}"),
        });
        feed.expect(&mut process, &[&format!("{op} item {id}")]);
    }
    rig.execute("DELETE FROM item WHERE id = 4");
    process.wait_for_log("3 of its 10 rows are gone");
    process.stop();
    let mut process = rig.launch(&["run"]).spawn();
    process.wait_for_log("3 of its 10 rows are gone");
    rig.command(&["allow-deletes", "item"]).succeeds();
    feed.expect(&mut process, &["d item 4"]);
    rig.execute("DELETE FROM item WHERE id = 5");
    feed.expect(&mut process, &["d item 5"]);
}

#[test]
fn a_table_rests_after_a_scan_for_its_keys_and_between_sweeps() {
    const SLOW: Duration = Duration::from_millis(200);
    let rig = Rig::new(
        "CREATE TABLE item (id int PRIMARY KEY);
         CREATE TABLE heap (id int NOT NULL); ALTER TABLE heap REPLICA IDENTITY FULL;
         CREATE FUNCTION slow(id int) RETURNS bool STABLE LANGUAGE sql
             AS 'SELECT pg_sleep(CASE id WHEN 0 THEN 0.2 ELSE 0 END) IS NOT NULL'",
    );
    grant(&rig, "item, heap");
    rig.configure(WOKEN_ONLY);
    rig.configure(
        "table = [{ name = 'heap', method = 'log', key = ['id'], where = 'public.slow(id)' },
                  { name = 'item', method = 'log', where = 'public.slow(id)' }]",
    );
    let tables = &rig.report(&["check"], 0)["tables"];
    let reads = [0, 1].map(|it| &tables[it]["cost"]["reads"]);
    assert_eq!(reads, ["scan", "changed_rows"]);

    let mut process = start(&rig);
    let mut feed = Feed::of(&rig);
    for [slow, next, first, second] in [
        [
            "INSERT INTO heap VALUES (0)",
            "INSERT INTO heap VALUES (1)",
            "c heap 0",
            "c heap 1",
        ],
        [
            "TRUNCATE item; INSERT INTO item VALUES (0)",
            "TRUNCATE item",
            "c item 0",
            "d item 0",
        ],
    ] {
        process.pause_at("after-commit");
        rig.execute(&format!("BEGIN; {slow}; COMMIT"));
        process.wait_at("after-commit");
        rig.execute(next);
        let started = Instant::now();
        process.resume("after-commit");
        feed.expect(&mut process, &[first, second]);
        assert!(started.elapsed() >= 4 * SLOW, "no rest after {slow}");
    }
}

matrix!(many_keys_take_several_statements_and_too_many_a_sweep: postgres);
pub fn many_keys_take_several_statements_and_too_many_a_sweep(case: Case) {
    let rig = case.rig("CREATE TABLE item (id int PRIMARY KEY)");
    grant(&rig, "item");
    rig.configure("table = [{ name = 'item', method = 'log' }]");
    let mut process = start(&rig);
    let mut feed = Feed::of(&rig);
    let passing_rows = |last: u64, kept: u64| {
        rig.execute(&format!(
            "BEGIN; INSERT INTO item SELECT n FROM {} WHERE n NOT IN (SELECT id FROM item);
             DELETE FROM item WHERE id NOT IN (1, {kept}); COMMIT",
            series(1, last)
        ));
    };
    passing_rows(6000, 5999);
    feed.expect_logged(&mut process, &["c item 1", "c item 5999"]);
    passing_rows(21_000, 2);
    assert_eq!(
        feed.expect(&mut process, &["c item 2", "d item 5999"]),
        ["item"]
    );
    rig.execute("TRUNCATE TABLE item");
    feed.expect(&mut process, &["d item 1", "d item 2"]);
    process.stop();
}

matrix!(a_busy_shop_keeps_every_promise_through_kills: postgres);
pub fn a_busy_shop_keeps_every_promise_through_kills(case: Case) {
    let rig = busy_shop(case);
    let writers = Writers::start(&rig, 3, shop::seed());
    for point in ["before-commit", "after-commit", "after-read"] {
        let process = start(&rig);
        writers.wait_for_commits(15);
        process.kill_at(point);
        process.finish().crashed();
    }
    let mut process = start(&rig);
    let sweeps = swept(&rig, |_| true).len();
    writers.wait_for_commits(40);
    writers.stop();
    catch_up(&mut process);
    process.stop();
    if rig.is_postgres() {
        assert_eq!(swept(&rig, |_| true).len(), sweeps);
    }
    rig.verify();
}

/// The shop under `log`, with its orders and their lines in a stream.
pub fn busy_shop(case: Case) -> Rig {
    let rig = case.rig(shop::schema(case.database));
    grant(&rig, SHOP);
    rig.with(
        "table = [{ name = 'public.*', method = 'log' }]
         stream = [{ topic = '{name}.sales', tables = ['orders', 'order_line'] }]",
    )
}

matrix!(either_side_of_a_pair_wakes_the_cycle: postgres);
pub fn either_side_of_a_pair_wakes_the_cycle(case: Case) {
    let table = "CREATE TABLE contact (id int PRIMARY KEY, phone int, address int)";
    let [source, peer] = [case.rig(table), case.rig(table)];
    grant(&source, "contact");
    grant(&peer, "contact");
    source.execute("INSERT INTO contact VALUES (1, 0, 0), (2, 0, 0)");
    source.configure(WOKEN_ONLY);
    source.configure(&format!(
        "source.url = '{}'
         peer = {{ url = '{}', conflict = 'source' }}
         table = [{{ name = 'contact', method = 'log' }}]",
        source.owner_url(),
        peer.owner_url()
    ));
    let mut process = start(&source);
    let mut feed = Feed::of(&source);
    // Each side's log starts in its own time.
    for side in [&source, &peer] {
        let is_served = |_: &_| {
            side.execute("UPDATE contact SET phone = phone + 1 WHERE id = 2");
            feed.expect(&mut process, &["u contact 2"]).is_empty()
        };
        (0..100).find(is_served).expect("the log serves");
    }

    process.pause_at("before-snapshot");
    source.execute("UPDATE contact SET phone = 1 WHERE id = 1");
    process.wait_at("before-snapshot");
    peer.execute("UPDATE contact SET address = 2 WHERE id = 1");
    process.resume("before-snapshot");
    feed.expect_logged(&mut process, &["u contact 1", "u contact 1"]);
    peer.execute("DELETE FROM contact WHERE id = 2");
    feed.expect_logged(&mut process, &["d contact 2"]);
    for side in [&source, &peer] {
        assert_eq!(
            side.column("SELECT concat(id, phone, address) FROM contact"),
            ["112"]
        );
    }

    // MySQL logs no update that changes nothing, so such a delivery must not count as made.
    if peer.is_mysql() {
        peer.execute(
            "CREATE TRIGGER cap BEFORE UPDATE ON contact FOR EACH ROW
             SET NEW.phone = IF(@strandline_two_way, OLD.phone, NEW.phone)",
        );
        peer.execute("UPDATE contact SET address = 3");
        feed.expect(&mut process, &["u contact 1"]);
        source.execute("UPDATE contact SET phone = 7");
        process.wait_for_log("new conflicts of the kind");
        let conflicts = source.command(&["conflicts"]).succeeds().stdout;
        assert!(
            conflicts.contains("add the column to `ignore`"),
            "{conflicts}"
        );
        peer.execute("DROP TRIGGER cap");
    }

    source.execute(&format!(
        "INSERT INTO contact SELECT n, 0, 0 FROM {}",
        series(11, 19)
    ));
    process.wait_until("the peer has the rows", |_| {
        peer.value("SELECT count(*) FROM contact") == "10"
    });
    process.stop();
    let mut process = start(&source);
    let mut feed = Feed::of(&source);
    // A row that the other side brings back is no loss.
    for id in 11..17 {
        peer.execute(&format!("DELETE FROM contact WHERE id = {id}"));
        feed.expect(&mut process, &[&format!("d contact {id}")]);
        source.execute(&format!("INSERT INTO contact VALUES ({id}, 0, 0)"));
        feed.expect(&mut process, &[&format!("c contact {id}")]);
    }
    peer.execute("DELETE FROM contact WHERE id > 16");
    feed.expect(
        &mut process,
        &["d contact 17", "d contact 18", "d contact 19"],
    );
    peer.execute("DELETE FROM contact WHERE id > 14");
    process.wait_for_log("on the peer, ");
    process.stop().says(&["has lost 5 of its 10 rows"]);
    assert_eq!(source.value("SELECT count(*) FROM contact"), "7");
}
