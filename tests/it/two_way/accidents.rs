//! Mass loss, and other trouble of one table: it is held alone, and `trust --table` repairs it.

use super::Pair;
use crate::rig::Rig;

on_both!(
    a_truncated_table_is_held_alone_until_it_is_repaired,
    a_reload_from_an_older_dump_reverts_no_edit,
    a_reload_is_known_without_stamps,
    users_may_take_changes_back,
    a_loss_of_half_waits_until_it_is_allowed_or_taken_back,
    the_good_sides_new_rows_do_not_hide_a_loss,
    small_losses_and_lost_conflicts_are_ordinary_traffic,
    trusting_one_table_records_each_loss_and_leaves_the_others_alone,
    a_repair_leaves_the_delete_of_a_header_standing,
    a_later_delete_of_a_header_does_not_end_a_hold,
    a_repair_outlasts_kills,
    a_missing_or_unlike_table_is_held_alone,
    a_table_that_was_paused_during_a_trust_is_made_equal_later,
    max_deletes_counts_the_rows_of_an_untrusted_side,
    max_deletes_outlasts_a_trust_that_holds_its_table,
    a_stuck_row_does_not_keep_deletes_allowed,
    a_repair_waits_for_a_paused_detail,
);

const ITEMS: &str = "SELECT concat_ws(' ', id, price) FROM item ORDER BY id";

/// Adds `item`, which has no triggers and no references. The sides agree on so many of its rows.
fn with_items(pair: Pair, count: u32) -> Pair {
    for side in [&pair.source, &pair.peer] {
        side.execute(
            "CREATE TABLE item (id int PRIMARY KEY, price int NOT NULL, changed timestamp(6) NULL)",
        );
    }
    pair.source
        .configure("table = [{ name = 'public.*', modified = 'changed' }]");
    add_items(&pair.source, 1..=count);
    pair.loaded()
}

fn add_items(side: &Rig, ids: impl Iterator<Item = u32>) {
    let rows = Vec::from_iter(ids.map(|id| format!("({id}, 1, '2020-01-01')")));
    side.execute(&format!("INSERT INTO item VALUES {}", rows.join(", ")));
}

fn count(side: &Rig, table: &str) -> String {
    side.value(&format!("SELECT count(*) FROM {table}"))
}

fn trust(pair: &Pair, side: &str, table: &str) -> String {
    let command = ["trust", side, "--table", table, "--yes"];
    pair.source.command(&command).succeeds().stdout
}

fn a_truncated_table_is_held_alone_until_it_is_repaired(pair: Pair) {
    let pair = with_items(pair, 20);
    let Pair { source, peer } = &pair;
    for (damaged, side, good, trusted, phone) in [
        (peer, "peer", source, "source", 1),
        (source, "source", peer, "peer", 2),
    ] {
        damaged.execute("TRUNCATE item");
        damaged.execute(&format!("UPDATE contact SET phone = {phone} WHERE id = 1"));
        good.execute(&format!("UPDATE contact SET phone = {phone} WHERE id = 2"));
        let facts = [
            &format!("on the {side}, "),
            "item was emptied",
            &format!("strandline trust {trusted} --table"),
            "strandline allow-deletes",
        ];
        source.run_fails(1, &facts);
        assert_eq!(count(good, "item"), "20");
        assert_eq!(pair.rows()[0], pair.rows()[1]);

        let shown = source.command(&["trust", trusted, "--table", "item"]);
        let shown = shown.succeeds().stdout;
        assert!(shown.contains("item: 20 created"), "{shown}");
        source.run_fails(1, &facts);
        assert_eq!(count(damaged, "item"), "0");

        trust(&pair, trusted, "item");
        pair.settles_in(1);
        assert_eq!(count(damaged, "item"), "20");
        assert_eq!(count(good, "item"), "20");
    }
    let events = source.records(&source.topic("public.item"));
    assert_eq!(events.len(), 20, "no loss was published");
}

fn a_reload_from_an_older_dump_reverts_no_edit(pair: Pair) {
    let pair = with_items(pair, 300);
    let Pair { source, peer } = &pair;
    peer.execute("CREATE TABLE dump AS SELECT * FROM item");
    source.configure(
        "table = [{ name = 'item', modified = 'changed' }, \
         { name = 'contact', modified = 'changed' }, { name = 'visit', modified = 'changed' }]",
    );
    source.execute("UPDATE item SET price = 2, changed = '2021-01-01' WHERE id <= 100");
    source.run_once();
    let edited = source.column(ITEMS);

    peer.execute("DELETE FROM item; INSERT INTO item SELECT * FROM dump");
    source.run_fails(1, &["on the peer", "item has stamps that went back"]);
    assert_eq!(source.column(ITEMS), edited);
    let shown = trust(&pair, "source", "item");
    assert!(shown.contains("item: 100 updated"), "{shown}");
    pair.settles_in(1);
    assert_eq!(peer.column(ITEMS), edited);
    assert_eq!(pair.conflicts().len(), 100);
}

/// The sides agree on so many rows of `item`, which has no stamp.
fn with_unstamped_items(pair: Pair, count: u32) -> Pair {
    for side in [&pair.source, &pair.peer] {
        side.execute(
            "CREATE TABLE item (
                 id int PRIMARY KEY, price int, state varchar(9) DEFAULT 'idle', sold bool DEFAULT false)",
        );
    }
    let rows = Vec::from_iter((1..=count).map(|id| format!("({id}, {id})"))).join(", ");
    let source = &pair.source;
    source.configure("peer.conflict = 'source'\ntable = [{ name = 'item' }]");
    source.execute(&format!("INSERT INTO item (id, price) VALUES {rows}"));
    source.run_once();
    pair
}

fn a_reload_is_known_without_stamps(pair: Pair) {
    let pair = with_unstamped_items(pair, 500);
    let Pair { source, peer } = &pair;
    let reload = "DELETE FROM item; INSERT INTO item SELECT * FROM dump";
    for side in [source, peer] {
        side.execute("CREATE TABLE dump AS SELECT * FROM item");
    }
    source.execute("UPDATE item SET price = price + 100 WHERE id <= 2");
    source.run_once();
    peer.execute("INSERT INTO item (id) VALUES (501); DELETE FROM item WHERE id = 60");
    source.run_once();

    // The good side's next edits are delivered before the reload is seen.
    peer.execute(reload);
    source.execute("UPDATE item SET price = 0 WHERE id BETWEEN 100 AND 144");
    let wanted = source.column(ITEMS);
    let cause = "item has rows that went back to earlier versions";
    source.run_fails(1, &["on the peer", cause]);
    peer.execute("UPDATE item SET price = 0 WHERE id > 1");
    source.run_fails(1, &["on the peer", cause]);
    trust(&pair, "source", "item");
    source.run_once();
    assert_eq!([source.column(ITEMS), peer.column(ITEMS)], [&wanted[..]; 2]);

    // More changes than are remembered.
    peer.execute("UPDATE item SET price = -id WHERE id BETWEEN 5 AND 55");
    source.run_once();
    let wanted = peer.column(ITEMS);
    source.execute(reload);
    source.run_fails(1, &["on the source", cause]);
    assert_eq!(peer.column(ITEMS), wanted);
}

fn users_may_take_changes_back(pair: Pair) {
    let pair = with_unstamped_items(pair, 60);
    let Pair { source, peer } = &pair;
    for (side, statement) in [
        (source, "UPDATE item SET sold = true WHERE id <= 30"),
        (peer, "UPDATE item SET sold = false"),
        (source, "UPDATE item SET state = 'busy' WHERE id > 50"),
        (source, "UPDATE item SET state = 'idle' WHERE id > 50"),
        (
            source,
            "UPDATE item SET price = -id WHERE id BETWEEN 31 AND 38",
        ),
        (
            peer,
            "UPDATE item SET price = id WHERE id BETWEEN 31 AND 34",
        ),
        (peer, "INSERT INTO item (id) VALUES (61), (62), (63), (64)"),
        (source, "DELETE FROM item WHERE id > 60"),
    ] {
        side.execute(statement);
        source.run_once();
    }

    // Deletes that lose bring their rows back.
    source.execute("DELETE FROM item WHERE id <= 12");
    peer.execute("UPDATE item SET price = 0 WHERE id <= 12");
    source.run_once();
    let all = "SELECT * FROM item ORDER BY id";
    assert_eq!(source.rows(all), peer.rows(all));
    assert_eq!(count(source, "item"), "60");
}

/// Every row that came after the bystander began may, by its id alone, be unread.
#[test]
fn another_transaction_does_not_make_deletes_pass_for_a_reload() {
    let pair = Pair::new(Rig::postgres);
    let bystander = pair.source.begin("SELECT pg_current_xact_id()");
    let pair = pair.loaded();
    bystander.commit();
    pair.source.execute("DELETE FROM contact WHERE id < 4");
    pair.settles_in(1);
    assert_eq!(count(&pair.peer, "contact"), "1");
}

/// No snapshot lists a subtransaction, and this one is open across a read.
#[test]
fn a_reload_under_a_savepoint_is_known() {
    let pair = with_unstamped_items(Pair::new(Rig::postgres), 60);
    let source = &pair.source;
    source
        .execute("CREATE TABLE dump AS TABLE item; INSERT INTO item (id) VALUES (61), (62), (63)");
    source.run_once();
    let reload = source.begin("SAVEPOINT s; DELETE FROM item; INSERT INTO item TABLE dump");
    source.execute("INSERT INTO contact (id) VALUES (9)");
    source.run_once();
    reload.commit();
    source.run_fails(1, &["item has rows that went back to earlier versions"]);
    assert_eq!(count(&pair.peer, "item"), "63");
}

/// MySQL cannot tell this from a reload.
#[test]
fn columns_whose_going_back_was_allowed_are_not_held_again() {
    let pair = with_unstamped_items(Pair::new(Rig::mysql), 60);
    let source = &pair.source;
    for first in [1, 11] {
        let rows = format!("WHERE id BETWEEN {first} AND {first} + 4");
        source.execute(&format!("UPDATE item SET state = id {rows}"));
        source.run_once();
        source.execute(&format!("UPDATE item SET state = 'idle' {rows}"));
        if first == 1 {
            source.run_fails(1, &["went back to earlier versions"]);
            source.command(&["allow-deletes", "item"]).succeeds();
        }
        source.run_once();
    }
    assert_eq!(
        pair.peer.column("SELECT DISTINCT state FROM item"),
        ["idle"]
    );
}

fn a_loss_of_half_waits_until_it_is_allowed_or_taken_back(pair: Pair) {
    let pair = with_items(pair, 20);
    let Pair { source, peer } = &pair;
    source.execute("DELETE FROM item WHERE id > 10");
    source.run_fails(1, &["item has lost 10 of its 20 rows"]);
    add_items(source, 11..=16);
    source.run_fails(1, &["item has lost 4 of its 20 rows"]);
    add_items(source, 17..=20);
    assert_eq!(source.run_once().events(), 0);

    peer.execute("DELETE FROM item WHERE id > 5");
    source.run_fails(1, &["on the peer", "item has lost 15 of its 20 rows"]);
    source.command(&["allow-deletes", "item"]).succeeds();
    pair.settles_in(1);
    assert_eq!(count(source, "item"), "5");
}

fn the_good_sides_new_rows_do_not_hide_a_loss(pair: Pair) {
    let pair = with_items(pair, 10);
    let Pair { source, peer } = &pair;
    peer.execute("DELETE FROM item");
    for first in [100, 200] {
        add_items(source, first..first + 50);
        source.run_fails(1, &["on the peer", "item was emptied"]);
    }
    trust(&pair, "source", "item");
    pair.settles_in(1);
    assert_eq!([count(source, "item"), count(peer, "item")], ["110"; 2]);
}

fn small_losses_and_lost_conflicts_are_ordinary_traffic(pair: Pair) {
    let pair = with_items(pair, 3);
    let Pair { source, peer } = &pair;
    source.configure("peer.conflict = 'peer'");
    peer.execute("UPDATE item SET price = 2, changed = '2021-01-01'");
    source.execute("UPDATE item SET price = 3, changed = '2022-01-01'");
    source.run_once();
    assert_eq!(source.column(ITEMS), ["1 2", "2 2", "3 2"]);

    peer.execute("UPDATE item SET price = 4, changed = '2019-01-01' WHERE id = 1");
    source.run_once();
    for deleted in ["id > 1", "id = 1"] {
        peer.execute(&format!("DELETE FROM item WHERE {deleted}"));
        source.run_once();
    }
    assert_eq!(count(source, "item"), "0");

    source.execute("INSERT INTO visit (id, contact) VALUES (1, 1), (2, 1), (3, 1), (4, 1)");
    source.run_once();
    peer.execute("DELETE FROM contact WHERE id = 1");
    pair.settles_in(1);
    assert_eq!(count(source, "visit"), "0");
}

fn trusting_one_table_records_each_loss_and_leaves_the_others_alone(pair: Pair) {
    let pair = with_items(pair, 4);
    let Pair { source, peer } = &pair;
    source.execute(
        "UPDATE item SET price = 5 WHERE id = 1; INSERT INTO item VALUES (5, 5, NULL); \
         UPDATE contact SET phone = 1 WHERE id = 1",
    );
    peer.execute(
        "DELETE FROM item WHERE id = 2; INSERT INTO item VALUES (6, 6, NULL); \
         UPDATE contact SET address = 2 WHERE id = 1",
    );
    let wanted = peer.column(ITEMS);
    let shown = trust(&pair, "peer", "item");
    assert!(
        shown.contains("item: 1 created, 1 updated, 2 deleted"),
        "{shown}"
    );
    pair.settles_in(1);
    for side in [source, peer] {
        assert_eq!(side.column(ITEMS), wanted);
        assert_eq!(
            side.value("SELECT phone + address FROM contact WHERE id = 1"),
            "3"
        );
    }
    let conflicts = pair.conflicts();
    let mut lost = Vec::from_iter(conflicts.iter().filter_map(|it| it["key"].as_str()));
    lost.sort();
    assert_eq!(lost, [r#"{"id":1}"#, r#"{"id":2}"#, r#"{"id":5}"#]);
}

fn a_repair_leaves_the_delete_of_a_header_standing(pair: Pair) {
    let pair = pair.loaded();
    let Pair { source, peer } = &pair;
    let visits = Vec::from_iter((1..=12).map(|id| format!("({id}, {})", id % 4 + 1)));
    let visits = visits.join(", ");
    source.execute(&format!("INSERT INTO visit (id, contact) VALUES {visits}"));
    source.run_once();
    peer.execute("TRUNCATE visit");
    peer.execute("DELETE FROM contact WHERE id = 4");
    source.execute("INSERT INTO contact (id) VALUES (5); INSERT INTO visit VALUES (13, 5, NULL)");
    source.run_fails(1, &["visit was emptied"]);
    trust(&pair, "source", "visit");
    pair.settles_in(1);
    assert_eq!(
        source.column("SELECT id FROM contact ORDER BY id"),
        ["1", "2", "3", "5"]
    );
    assert_eq!(count(peer, "visit"), "10");
}

fn a_later_delete_of_a_header_does_not_end_a_hold(pair: Pair) {
    let pair = pair.loaded();
    let Pair { source, peer } = &pair;
    source.execute("INSERT INTO visit (id, contact) VALUES (1, 1), (2, 2), (3, 3)");
    source.run_once();
    for delete in ["DELETE FROM visit", "DELETE FROM contact WHERE id = 4"] {
        peer.execute(delete);
        source.run_fails(1, &["visit was emptied"]);
        assert_eq!(count(source, "visit"), "3");
    }
}

fn a_repair_outlasts_kills(pair: Pair) {
    let pair = with_items(pair, 20);
    let Pair { source, peer } = &pair;
    peer.execute("TRUNCATE item");
    peer.execute("INSERT INTO item VALUES (99, 9, NULL)");
    source.execute("UPDATE item SET price = 2 WHERE id = 1");
    let wanted = source.column(ITEMS);
    trust(&pair, "source", "item");
    source.crash_at("before-delivery");
    // Once for each of the repair's turns.
    (0..3).for_each(|_| source.crash_at("after-delivery"));
    pair.settles_in(1);
    assert_eq!([source.column(ITEMS), peer.column(ITEMS)], [&wanted[..]; 2]);
}

fn a_missing_or_unlike_table_is_held_alone(pair: Pair) {
    let pair = with_items(pair, 3);
    let Pair { source, peer } = &pair;
    source.configure("on_table_error = 'hold'");
    let by_name = "table = [{ name = 'item', modified = 'changed' }, \
         { name = 'contact', modified = 'changed' }, { name = 'visit', modified = 'changed' }]";
    let by_pattern = "table = [{ name = '*i*', modified = 'changed' }, \
         { name = 'contact', modified = 'changed' }]";
    let gone = [
        "ALTER TABLE item RENAME TO away",
        "ALTER TABLE away RENAME TO item",
    ];
    let unlike = [
        "ALTER TABLE item RENAME COLUMN id TO code",
        "ALTER TABLE item RENAME COLUMN code TO id",
    ];
    let mut edit = 1;
    for (tables, [damage, mend]) in [(by_name, gone), (by_pattern, gone), (by_name, unlike)] {
        source.configure(tables);
        for (damaged, good) in [(source, peer), (peer, source)] {
            edit += 1;
            damaged.execute(damage);
            good.execute(&format!("UPDATE item SET price = {edit} WHERE id = 1"));
            damaged.execute(&format!("UPDATE contact SET phone = {edit} WHERE id = 1"));
            good.execute(&format!("UPDATE contact SET phone = {edit} WHERE id = 2"));
            source.run_fails(1, &["item is held"]);
            assert_eq!(pair.rows()[0], pair.rows()[1]);
            damaged.execute(mend);
            source.run_once();
            assert_eq!(damaged.column(ITEMS)[0], format!("1 {edit}"));
        }
    }
    pair.settles_in(0);
}

fn a_table_that_was_paused_during_a_trust_is_made_equal_later(pair: Pair) {
    let pair = with_items(pair, 3);
    let Pair { source, peer } = &pair;
    source.command(&["pause", "item"]).succeeds();
    peer.execute("DELETE FROM item WHERE id = 1");
    source.command(&["trust", "source"]).succeeds();
    source.run_once();
    source.command(&["resume", "item"]).succeeds();
    pair.settles_in(1);
    assert_eq!([count(source, "item"), count(peer, "item")], ["3"; 2]);
}

fn max_deletes_counts_the_rows_of_an_untrusted_side(pair: Pair) {
    let Pair { source, peer } = &pair;
    pair.set_tables("max_deletes = 0", "max_deletes = 0");
    peer.execute("INSERT INTO contact (id) VALUES (1)");
    source.command(&["trust", "source"]).succeeds();
    source.run_fails(1, &["would delete 1 of the peer's 1 rows"]);
}

fn max_deletes_outlasts_a_trust_that_holds_its_table(pair: Pair) {
    let pair = with_items(pair, 3);
    let Pair { source, peer } = &pair;
    source.configure("on_table_error = 'hold'");
    source.configure(
        "table = [{ name = 'item', modified = 'changed', max_deletes = 1 }, \
         { name = 'contact', modified = 'changed' }, { name = 'visit', modified = 'changed' }]",
    );
    add_items(peer, 4..=6);
    source.command(&["trust", "source"]).succeeds();
    for _ in 0..2 {
        source.run_fails(1, &["would delete 3 of the peer's 6 rows"]);
        assert_eq!([count(source, "item"), count(peer, "item")], ["3", "6"]);
    }
    source.command(&["allow-deletes", "item"]).succeeds();
    pair.settles_in(1);
    assert_eq!([count(source, "item"), count(peer, "item")], ["3"; 2]);
}

fn a_stuck_row_does_not_keep_deletes_allowed(pair: Pair) {
    let pair = with_items(pair, 20);
    let Pair { source, peer } = &pair;
    peer.execute("ALTER TABLE item ADD CHECK (price < 100)");
    source.execute("UPDATE item SET price = 100 WHERE id = 1; DELETE FROM item WHERE id > 10");
    source.command(&["allow-deletes", "item"]).succeeds();
    source.run_fails(1, &["item is stuck"]);
    assert_eq!(count(peer, "item"), "10");

    source.execute("TRUNCATE item");
    source.run_fails(1, &["item was emptied"]);
    assert_eq!(count(peer, "item"), "10");
}

fn a_repair_waits_for_a_paused_detail(pair: Pair) {
    let pair = pair.loaded();
    let Pair { source, peer } = &pair;
    source.execute("INSERT INTO visit (id, contact) VALUES (1, 1), (2, 2)");
    source.run_once();
    peer.execute("DELETE FROM contact WHERE id = 1");
    trust(&pair, "source", "contact");
    source.command(&["pause", "visit"]).succeeds();
    source.run_fails(1, &["contact cannot be restored while its detail"]);
    source.command(&["resume", "visit"]).succeeds();
    source.run_fails(1, &["contact cannot be restored without its details"]);
    trust(&pair, "source", "visit");
    pair.settles_in(1);
    assert_eq!([count(peer, "contact"), count(peer, "visit")], ["4", "2"]);
}

#[test]
fn a_small_table_is_held_after_a_truncate_or_a_swap_and_not_after_a_vacuum() {
    let pair = with_items(Pair::new(Rig::postgres), 3);
    let Pair { source, peer } = &pair;
    peer.execute("DELETE FROM item WHERE id = 3");
    peer.execute("VACUUM FULL item");
    source.run_once();
    assert_eq!(count(source, "item"), "2");

    for (accident, cause) in [
        ("TRUNCATE item", "item was emptied"),
        (
            "CREATE TABLE copy (LIKE item INCLUDING ALL); \
             INSERT INTO copy SELECT * FROM item WHERE id = 1; \
             DROP TABLE item; ALTER TABLE copy RENAME TO item",
            "item was replaced",
        ),
    ] {
        peer.execute(accident);
        source.run_fails(1, &[cause]);
        peer.execute("CREATE INDEX ON item (price)");
        source.run_fails(1, &[cause]);
        trust(&pair, "source", "item");
        pair.settles_in(1);
        assert_eq!([count(source, "item"), count(peer, "item")], ["2"; 2]);
    }
}

#[test]
fn a_running_connector_holds_a_header_with_its_details_and_repairs_both() {
    let pair = with_items(Pair::new(Rig::postgres), 3);
    let Pair { source, peer } = &pair;
    source.execute("INSERT INTO visit (id, contact) VALUES (1, 1), (2, 2)");
    source.run_once();
    let mut connector = source.start();
    peer.execute("TRUNCATE contact CASCADE");
    connector.wait_for_log("trust source --table public.contact --table public.visit");
    source.execute("INSERT INTO visit (id, contact) VALUES (3, 3); UPDATE item SET price = 2");
    connector.wait_until("the items go on", |_| peer.column(ITEMS)[0] == "1 2");
    let both = ["--table", "contact", "--table", "visit", "--yes"];
    let command = [&["trust", "source"][..], &both].concat();
    source.command(&command).succeeds();
    connector.wait_until("the repair", |_| count(peer, "visit") == "3");
    connector.stop();
    pair.settles_in(1);
    assert_eq!(count(source, "contact"), "4");
    assert_eq!(pair.conflict_summaries(), [""; 0]);
}

#[test]
fn the_advice_never_names_a_damaged_side() {
    let pair = Pair::new(Rig::postgres);
    let Pair { source, peer } = &pair;
    source.execute(
        "INSERT INTO contact (id) VALUES (1), (2), (3);
         INSERT INTO visit (id, contact) SELECT n, least(n, 3) FROM generate_series(1, 14) n",
    );
    source.run_once();
    source.execute("TRUNCATE visit");
    peer.execute("DELETE FROM visit WHERE contact = 3");
    let both = ["visit was emptied", "has lost 12 of its 14", "trust SIDE"];
    source.run_fails(1, &both);
    peer.execute("DELETE FROM contact WHERE id = 3");
    source.run_fails(1, &["trust peer --table public.visit"]);
}
