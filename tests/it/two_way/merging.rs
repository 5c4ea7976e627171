//! What becomes of edits on both sides.

use super::Pair;
use crate::monitoring::monitored::Monitored;
use crate::rig::series;

on_both!(
    columns_merge_and_the_rule_decides_the_rest,
    a_deleted_row_stays_for_an_edit_or_a_new_detail,
    the_first_cycle_copies_what_is_lacking_and_a_direction_overwrites,
    a_large_first_cycle_finds_the_few_rows_that_differ,
    equal_sides_need_no_journal_to_finish_an_interrupted_first_cycle,
    equal_sides_with_totals_have_a_journal,
    a_row_edited_or_locked_after_the_read_loses_nothing,
    trackers_stamps_and_flags_find_the_changes_of_both,
);

fn columns_merge_and_the_rule_decides_the_rest(pair: Pair) {
    let pair = pair.loaded();
    let Pair { source, peer } = &pair;
    source.execute("UPDATE contact SET phone = 1, stock = stock + 2.25, note = 10 WHERE id = 1");
    peer.execute("UPDATE contact SET address = 2, stock = stock + 2.25, note = 20 WHERE id < 3");
    source.execute("UPDATE contact SET note = 30 WHERE id = 2");
    pair.settles_in(1);
    assert_eq!(
        source.column(
            "SELECT concat_ws(' ', phone, address, stock, note) \
             FROM contact WHERE id < 3 ORDER BY id"
        ),
        ["1 2 4.50 20", "0 2 2.25 30"]
    );
    assert_eq!(
        pair.conflict_summaries(),
        [
            r#"update {"id":1} note peer"#,
            r#"update {"id":2} note source"#
        ]
    );
    let note = |version: &str| {
        serde_json::from_str::<serde_json::Value>(pair.conflicts()[0][version].as_str().unwrap())
            .unwrap()["note"]
            .clone()
    };
    assert_eq!(["base", "source", "peer"].map(note), [-1, 10, 20]);

    source.configure("peer.conflict = 'source'");
    pair.set_tables("additive = ['stock'], conflict = 'peer'", "every = '0s'");
    peer.execute("UPDATE contact SET note = 40 WHERE id = 3");
    source.execute("UPDATE contact SET note = 50 WHERE id = 3");
    let label = if source.is_postgres() {
        "public.contact".into()
    } else {
        source.expand("{name}db.contact")
    };
    let mut connector = Monitored::ready(source, &[]);
    connector.process.wait_for_fresh_cycle();
    assert_eq!(
        connector.metric(
            "conflicts_total",
            &format!(r#"table="{label}",kind="update""#)
        ),
        1.0
    );
    assert_eq!(
        connector.metric(
            "conflicts_total",
            &format!(r#"table="{label}",kind="refused""#)
        ),
        0.0
    );
    assert_eq!(source.value("SELECT note FROM contact WHERE id = 3"), "40");
}

fn a_deleted_row_stays_for_an_edit_or_a_new_detail(pair: Pair) {
    let pair = pair.loaded();
    let Pair { source, peer } = &pair;
    source.execute("DELETE FROM contact WHERE id < 4; UPDATE contact SET phone = 1");
    peer.execute(
        "UPDATE contact SET address = 1 WHERE id = 1; INSERT INTO visit VALUES (7, 2, NULL); \
         DELETE FROM contact WHERE id = 4",
    );
    pair.settles_in(1);
    assert_eq!(
        source.column("SELECT id FROM contact ORDER BY id"),
        ["1", "2", "4"]
    );
    assert_eq!(source.column("SELECT contact FROM visit"), ["2"]);
    let mut conflicts = pair.conflict_summaries();
    conflicts.sort();
    assert_eq!(
        conflicts,
        [
            r#"delete {"id":1} address peer"#,
            r#"delete {"id":2} peer"#,
            r#"delete {"id":4} phone source"#
        ]
    );
}

fn the_first_cycle_copies_what_is_lacking_and_a_direction_overwrites(pair: Pair) {
    let Pair { source, peer } = &pair;
    pair.set_tables("direction = 'both'", "direction = 'from-peer'");
    source.execute("INSERT INTO contact (id, note) VALUES (1, 1), (2, 2), (3, 3)");
    peer.execute(
        "INSERT INTO contact (id, note) VALUES (2, 2), (3, 33), (4, 4); \
         INSERT INTO visit VALUES (7, 4, NULL)",
    );
    let before = pair.rows();
    let preview = source.command(&["diff"]).fails(3, &[]).stdout;
    assert!(
        preview.contains("to the source: 2 created, 1 updated, 1 in conflict"),
        "{preview}"
    );
    assert!(
        preview.contains("to the peer: 1 created, 1 in conflict"),
        "{preview}"
    );
    assert_eq!(pair.rows(), before);
    pair.settles_in(1);
    assert_eq!(
        source.column("SELECT note FROM contact ORDER BY id"),
        ["1", "2", "33", "4"]
    );
    assert_eq!(pair.conflict_summaries(), [r#"create {"id":3} note peer"#]);

    source.execute("UPDATE visit SET contact = 1");
    assert_eq!(source.run_once().events(), 0);
    let report = source.command(&["verify"]).fails(3, &[]).stdout;
    assert!(
        report.contains("differ from the source") && report.contains("match the peer"),
        "{report}"
    );
    peer.execute("UPDATE visit SET contact = 2");
    pair.settles_in(1);
    assert_eq!(
        pair.conflict_summaries()[1..],
        [r#"update {"id":7} contact peer"#]
    );
}

fn a_large_first_cycle_finds_the_few_rows_that_differ(pair: Pair) {
    let Pair { source, peer } = &pair;
    let numbers = series(1, 1500);
    for side in [source, peer] {
        side.execute(&format!(
            "CREATE TABLE item (id int PRIMARY KEY, price int); INSERT INTO item SELECT n, n FROM {numbers}"
        ));
    }
    source.configure("peer.conflict = 'source'\ntable = [{ name = 'item' }]");
    peer.execute(
        "UPDATE item SET price = 3 - id WHERE id < 3; DELETE FROM item WHERE id = 1200;
         INSERT INTO item VALUES (1501, 1501)",
    );
    // The peer's rows have been compared by then.
    let process = source.run_once_until("before-delivery");
    peer.execute("UPDATE item SET price = 0 WHERE id = 1400");
    process.finish_from("before-delivery").succeeds();
    let odd = "SELECT concat(id, ' ', price) FROM item WHERE price <> id";
    for side in [source, peer] {
        assert_eq!(side.column(odd), ["1400 0"]);
        assert_eq!(side.value("SELECT count(*) FROM item"), "1501");
    }
    let conflicts = [1, 2].map(|id| format!(r#"create {{"id":{id}}} price source"#));
    assert_eq!(pair.conflict_summaries(), conflicts);
    source.command(&["verify"]).succeeds();
}

/// Gives both sides the same shelves and items, and crashes the first cycle once it has published a
/// part of them. Returns whether the peer has a journal.
fn interrupt_first_cycle_of_equal_sides(Pair { source, peer }: &Pair, shelf: &str) -> bool {
    for side in [source, peer] {
        side.execute(&format!(
            "CREATE TABLE shelf (id int PRIMARY KEY, worth int); INSERT INTO shelf VALUES (1, 0);
             CREATE TABLE item (id int PRIMARY KEY, shelf int, price int,
                                FOREIGN KEY (shelf) REFERENCES shelf (id));
             INSERT INTO item SELECT n, 1, n FROM {}",
            series(1, 1500)
        ));
    }
    source.configure(&format!(
        "peer.conflict = 'source'\nkafka.max_transaction_events = 500
         table = [{{ name = 'shelf'{shelf} }}, {{ name = 'item' }}]"
    ));
    let process = source.run_once_until("after-delivery");
    process.kill_at("after-commit");
    process.finish_from("after-delivery").crashed();
    let separator = if peer.is_postgres() { '.' } else { '_' };
    peer.value(&format!(
        "SELECT count(*) FROM strandline{separator}journal"
    )) != "0"
}

fn equal_sides_need_no_journal_to_finish_an_interrupted_first_cycle(pair: Pair) {
    assert!(!interrupt_first_cycle_of_equal_sides(&pair, ""));
    let Pair { source, peer } = &pair;
    peer.execute("UPDATE item SET price = 0 WHERE id = 1; DELETE FROM item WHERE id = 2");
    source.execute("UPDATE item SET price = 0 WHERE id = 3; DELETE FROM item WHERE id = 4");
    source.run_once();
    let odd = "SELECT id FROM item WHERE price <> id ORDER BY id";
    for side in [source, peer] {
        assert_eq!(side.column(odd), ["1", "3"]);
        assert_eq!(side.value("SELECT count(*) FROM item"), "1498");
    }
    assert_eq!(pair.conflict_summaries(), [""; 0]);
    assert_eq!(source.run_once().events(), 0);
    source.command(&["verify"]).succeeds();
    source.verify_history();
}

fn equal_sides_with_totals_have_a_journal(pair: Pair) {
    let totals = ", additive = ['worth']";
    assert!(interrupt_first_cycle_of_equal_sides(&pair, totals));
}

fn a_row_edited_or_locked_after_the_read_loses_nothing(pair: Pair) {
    let pair = pair.loaded();
    let Pair { source, peer } = &pair;
    source.execute("UPDATE contact SET phone = 1, stock = 5");
    let process = source.run_once_until("after-read");
    source.execute("UPDATE contact SET phone = 0 WHERE id = 1");
    peer.execute("UPDATE contact SET address = 1 WHERE id = 2");
    let editor = peer.begin("UPDATE contact SET stock = stock + 1 WHERE id = 3");
    process.finish_from("after-read").succeeds();
    assert_eq!(
        peer.column("SELECT phone FROM contact ORDER BY id"),
        ["1", "1", "0", "1"]
    );
    editor.commit();
    pair.settles_in(1);
    let rows =
        source.column("SELECT concat_ws(' ', phone, address, stock) FROM contact ORDER BY id");
    assert_eq!(rows, ["0 0 5.00", "1 1 5.00", "1 0 6.00", "1 0 5.00"]);
    assert_eq!(pair.conflicts().len(), 0);
}

fn trackers_stamps_and_flags_find_the_changes_of_both(pair: Pair) {
    pair.set_tables(
        "method = 'tracker', sweep = 'never'",
        "method = 'timestamp', sweep = 'never'",
    );
    pair.source.command(&["tracker", "install"]).succeeds();
    pair.source
        .command(&["tracker", "install", "--peer"])
        .succeeds();
    let pair = pair.loaded();
    let Pair { source, peer } = &pair;
    source.execute(
        "UPDATE contact SET phone = 1 WHERE id = 1; INSERT INTO visit VALUES (7, 2, NULL)",
    );
    peer.execute(
        "UPDATE contact SET address = 1 WHERE id = 1; DELETE FROM contact WHERE id = 3; \
         INSERT INTO visit VALUES (8, 2, NULL)",
    );
    pair.settles_in(1);
    assert_eq!(
        source.column("SELECT phone + address FROM contact ORDER BY id"),
        ["2", "0", "0"]
    );
    assert_eq!(
        source.column("SELECT id FROM visit ORDER BY id"),
        ["7", "8"]
    );

    [source, peer]
        .iter()
        .for_each(|side| side.execute("ALTER TABLE visit ADD sent char(1) DEFAULT 'N'"));
    let flag =
        "method = 'flag', sweep = 'never', flag = { column = 'sent', pending = 'N', done = 'Y' }";
    pair.set_tables("method = 'tracker'", flag);
    source.run_once();
    source.execute("UPDATE visit SET contact = 1, sent = 'N' WHERE id = 7");
    peer.execute("UPDATE visit SET contact = 4, sent = 'N' WHERE id = 8");
    source.run_once();
    for side in [source, peer] {
        assert_eq!(
            side.column("SELECT concat(contact, sent) FROM visit ORDER BY id"),
            ["1Y", "4Y"]
        );
    }
}

#[test]
fn rows_at_the_same_place_of_two_partitions_are_told_apart() {
    let tables = "
        CREATE TABLE bin (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, a int, b int, total int GENERATED ALWAYS AS (a + b) STORED)
            PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF bin FOR VALUES FROM (1) TO (2);
        CREATE TABLE high PARTITION OF bin DEFAULT";
    let [source, peer] = [tables; 2].map(crate::rig::Rig::postgres);
    source.configure(&format!("source.url = '{}'", source.owner_url()));
    source.configure(&format!(
        "peer = {{ url = '{}', conflict = 'source' }}",
        peer.owner_url()
    ));
    source.configure("table = [{ name = 'bin', ignore = ['total'] }]");
    source.execute("ALTER TABLE bin ALTER id SET MAXVALUE 999");
    peer.execute("ALTER TABLE bin ALTER id RESTART WITH 1000");
    source.execute("INSERT INTO bin (a, b) VALUES (1, 1), (2, 2)");
    source.run_once();
    source.execute("UPDATE bin SET a = 10 WHERE id = 1");
    peer.execute("UPDATE bin SET b = 20");
    source.run_once();
    assert_eq!(peer.dump("bin"), ["(1,10,20,30)", "(2,2,20,22)"]);
    peer.assert_equals(&source, &["bin"]);
    assert_eq!(source.run_once().events(), 0);
    assert_eq!(source.records(&source.topic("conflict")).len(), 0);
}
