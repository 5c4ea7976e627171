//! `apply` into MySQL, and from it into PostgreSQL.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::types::{sample_rows, sample_table};
use crate::apply::portable::{applies_and_verifies, copied};
use crate::rig::relay::Relay;
use crate::rig::{Case, Rig, series};

#[test]
fn every_type_goes_through_postgresql_and_back_and_into_tables_that_apply_creates() {
    let source = Rig::mysql(&format!("{} {}", sample_table(), sample_rows())).loaded();
    let (created, middle) = (Rig::mysql(""), Rig::new(""));
    applies_and_verifies(&source, &created, &[]);
    let dump = &created.mysql_dump("sample")[0];
    assert!(
        dump.contains("|18446744073709551615|") && dump.contains("|-838:59:58.000001|"),
        "{dump}"
    );

    source.apply(&middle, &["--schema", "{name}db=public"]);
    assert_eq!(
        middle.value("SELECT concat_ws(' ', most, shift, bits, western) FROM sample WHERE id = 1"),
        "18446744073709551615 25:00:00 0100000011 €é"
    );
    let middle = middle.loaded();
    for from in [&source, &middle] {
        let target = Rig::mysql(&sample_table());
        applies_and_verifies(from, &target, &[]);
        target.assert_equals(&source, &["sample"]);
    }
}

#[test]
fn postgresqls_own_types_are_kept_and_what_has_no_place_is_refused() {
    let source = Rig::new(
        "CREATE TABLE odd (code text PRIMARY KEY, at timestamptz, ok boolean, free numeric, tags text[], ratio float8);
         INSERT INTO odd VALUES ('a', '2100-01-01 12:00+02', true, 1e-40, '{x}', 0.1), ('A', NULL, NULL, NULL, NULL, NULL), ('a ', NULL, NULL, NULL, NULL, NULL)",
    );
    let (source, target) = (source.loaded(), Rig::mysql(""));
    source.apply(&target, &[]);
    assert_eq!(
        target.mysql_dump("odd")[2],
        format!(
            "a|2100-01-01 10:00:00.000000|1|0.{}1|{{\"x\"}}|0.1",
            "0".repeat(39)
        )
    );

    let folding =
        Rig::mysql("CREATE TABLE odd (code varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY)");
    source
        .try_apply(&folding, &[])
        .fails(1, &["Duplicate entry", "binary collation"]);
    assert_eq!(folding.value("SELECT count(*) FROM odd"), "0");
    source.cycle("UPDATE odd SET ratio = 'NaN'");
    source
        .try_apply(&target, &[])
        .fails(1, &["ratio", "offset"]);
}

#[test]
fn a_value_that_the_column_would_round_cut_or_pad_is_refused() {
    let source = Rig::mysql(
        "CREATE TABLE item (id int PRIMARY KEY, price decimal(6,3), at datetime(3), code varchar(5), kg double);
         INSERT INTO item VALUES (1, 1.005, '2024-01-01 00:00:00.600', 'ab ', 1.23456789)",
    );
    let source = source.loaded();
    for column in [
        "price decimal(5,2)",
        "at datetime",
        "code char(5)",
        "code varchar(1)",
        "kg float",
    ] {
        let target = Rig::mysql(&format!("CREATE TABLE item (id int PRIMARY KEY, {column})"));
        source
            .try_apply(&target, &[])
            .fails(1, &["refuses", column.split(' ').next().unwrap()]);
        assert_eq!(target.value("SELECT count(*) FROM item"), "0");
    }
    source
        .try_apply(
            &Rig::mysql("CREATE TABLE item (id int PRIMARY KEY) ENGINE = MyISAM"),
            &[],
        )
        .fails(1, &["InnoDB"]);
}

#[test]
fn id_zero_stays_zero_and_another_rows_unique_value_is_never_overwritten() {
    let docks = "CREATE TABLE dock (id int AUTO_INCREMENT PRIMARY KEY, code varchar(9) UNIQUE)";
    let (source, target) = copied(Case::mysql(), docks, "INSERT INTO dock VALUES (0, 'zero')");
    target.execute("INSERT INTO dock VALUES (2, 'north')");
    source.cycle("INSERT INTO dock VALUES (44, 'north')");
    source
        .try_apply(&target, &[])
        .fails(1, &["Duplicate entry", "offset 2"]);
    assert_eq!(target.dump("dock"), ["0|zero", "2|north"]);
}

#[test]
fn rings_and_swaps_within_one_table_go_in_and_are_checked() {
    let nodes = "CREATE TABLE node (id int PRIMARY KEY, next int, place int UNIQUE, FOREIGN KEY (next) \
         REFERENCES node (id))";
    let (source, target) = copied(
        Case::mysql(),
        nodes,
        "SET foreign_key_checks = 0; INSERT INTO node VALUES (1, 2, 1), (2, 1, 2), (3, 3, 3)",
    );
    target.assert_equals(&source, &["node"]);
    source.cycle("UPDATE node SET place = -place; UPDATE node SET place = 1 + -place % 3");
    source.apply(&target, &[]);
    target.assert_equals(&source, &["node"]);

    source.cycle(
        "UPDATE node SET place = -place; UPDATE node SET place = 1 + -place % 3; DELETE FROM \
             node WHERE id = 3",
    );
    source.apply(&target, &["--reload"]);
    target.assert_equals(&source, &["node"]);
    source.cycle("INSERT INTO node VALUES (4, 5, 4), (5, 99, 5)");
    for options in [&[][..], &["--reload"]] {
        source
            .try_apply(&target, options)
            .fails(1, &["foreign key"]);
        assert_eq!(target.value("SELECT count(*) FROM node"), "2");
    }
}

#[test]
fn rows_that_share_a_statement_are_found_exactly_and_keep_what_does_not_change() {
    let tables = "CREATE TABLE line (code varchar(9) COLLATE utf8mb4_general_ci, day date,
             at datetime(3), seen timestamp(6) DEFAULT '2020-01-01', tag varbinary(4),
             price decimal(30,2), n bigint unsigned, note text, kg double, place int UNIQUE,
             stamp timestamp(6) NULL ON UPDATE now(6), KEY (code));
         CREATE TABLE log (n int, note varchar(9) COLLATE utf8mb4_general_ci)";
    let key = "['code', 'day', 'at', 'seen', 'tag', 'price', 'n']";
    let source = Rig::mysql(tables).with_tables(&format!(
        "{{ name = 'line', key = {key} }}, {{ name = 'log', key = 'all' }}"
    ));
    let target = Rig::mysql(&format!(
        "{tables}; ALTER TABLE line ADD CHECK (kg < 100); CREATE TABLE gone (place int);
         CREATE TRIGGER note_delete AFTER DELETE ON line FOR EACH ROW
             INSERT INTO gone VALUES (OLD.place)"
    ));
    let follows = |change: &str| {
        source.cycle(change);
        applies_and_verifies(&source, &target, &[]);
    };
    follows(&format!(
        "INSERT INTO line SELECT ELT(1 + n % 3, 'é', 'a', 'B '), '2020-01-01' + INTERVAL n % 2 DAY,
             '2020-01-01' + INTERVAL n % 5 * 100000 MICROSECOND, '2021-01-01' + INTERVAL n % 7 DAY,
             UNHEX(HEX(250 + n % 4)), 1234567890123456789012345.5 + n % 2, 18446744073709551615 - n,
             NULL, 0, n, '2020-01-01' FROM {};
         INSERT INTO log VALUES (1, 'a'), (1, 'a'), (1, 'A'), (1, 'a '), (2, NULL), (3, NULL),
             (NULL, NULL), (4, 'b'), (4, 'b'), (5, 'c'), (6, 'c')",
        series(1, 300)
    ));
    follows(
        "UPDATE line SET note = IF(place % 2, REPEAT('ü', place), NULL), kg = 1e0 / place, stamp = stamp;
         DELETE FROM log WHERE BINARY note = 'a' OR note IS NULL AND NOT n <=> 3 OR n = 5",
    );
    follows(
        "UPDATE line SET place = place + 1 ORDER BY place DESC; DELETE FROM log WHERE n = 4 LIMIT 1",
    );
    assert_eq!(target.value("SELECT count(*) FROM gone"), "0");
    follows("DELETE FROM line WHERE place % 4 = 0");

    target.execute("INSERT INTO log VALUES (1, 'a'), (1, 'a'), (4, 'b'), (NULL, NULL), (6, 'C')");
    source.apply(&target, &["--reload"]);
    target.assert_equals(&source, &["line", "log"]);
    source.cycle("UPDATE line SET kg = IF(place = 77, 100, 1)");
    source.try_apply(&target, &[]).fails(1, &["refuses"]);
}

#[test]
fn rows_behind_a_ring_and_updates_take_few_statements() {
    let tables = "CREATE TABLE shop (id int PRIMARY KEY, boss int);
         CREATE TABLE clerk (id int PRIMARY KEY, shop int, FOREIGN KEY (shop) REFERENCES shop (id));
         ALTER TABLE shop ADD FOREIGN KEY (boss) REFERENCES clerk (id);
         CREATE TABLE sale (id int, code varchar(9), clerk int, n int, PRIMARY KEY (id, code),
             FOREIGN KEY (clerk) REFERENCES clerk (id))";
    let (source, target) = (Rig::mysql(tables), Rig::mysql(tables));
    source.cycle(&format!(
        "SET foreign_key_checks = 0; INSERT INTO shop VALUES (1, 1); INSERT INTO clerk VALUES (1, 1);
         INSERT INTO sale SELECT n, 'a', 1, 0 FROM {}",
        series(1, 2000)
    ));
    source.cycle("UPDATE sale SET n = id");

    let (relay, url) = relayed(&target);
    let url = format!("{url}?ssl-mode=DISABLED");
    let writes = Arc::new(AtomicUsize::new(0));
    let counter = writes.clone();
    relay.edit_answers(move |_, answer| {
        let text = String::from_utf8_lossy(answer);
        let answers = ["Rows matched", "constraint fails"].map(|it| text.matches(it).count());
        counter.fetch_add(answers.iter().sum(), Relaxed);
    });
    source
        .command(&["apply", "--once", "--target", &url])
        .succeeds();
    target.assert_equals(&source, &["shop", "clerk", "sale"]);
    let writes = writes.load(Relaxed);
    assert!((1..50).contains(&writes), "{writes} updates and refusals");
}

/// With the URL that leads through it.
fn relayed(target: &Rig) -> (Relay, String) {
    let (host, port) = target.host_and_port();
    let server = format!("{host}:{port}");
    let relay = Relay::to(&server);
    let url = target
        .owner_url()
        .replace(&server, &relay.address.to_string());
    (relay, url)
}

#[test]
fn tables_of_one_name_in_two_schemas_are_never_merged() {
    let source = Rig::new(
        "CREATE SCHEMA old; CREATE TABLE item (id int PRIMARY KEY); CREATE TABLE old.item (LIKE \
         item INCLUDING ALL); INSERT INTO item VALUES (1)",
    );
    let source = source.with_tables("{ name = '*.item' }").loaded();
    source
        .try_apply(&Rig::mysql(""), &[])
        .fails(2, &["could both go", "--schema"]);
}

#[test]
fn a_reload_scans_its_table_once_however_many_rows_are_stale() {
    const KEPT_BYTES: usize = 3_000_000;
    let rows = format!(
        "INSERT INTO item SELECT n, REPEAT('x', {KEPT_BYTES} / 30) FROM {}",
        series(1, 30)
    );
    let items = "CREATE TABLE item (id int PRIMARY KEY, note mediumtext)";
    let (source, target) = copied(Case::mysql(), items, &rows);
    target.execute(&format!(
        "INSERT INTO item (id) SELECT n FROM {}",
        series(100, 50_200)
    ));

    let (relay, url) = relayed(&target);
    let received = Arc::new(AtomicUsize::new(0));
    let counter = received.clone();
    relay.edit_answers(move |_, answer| _ = counter.fetch_add(answer.len(), Relaxed));
    source
        .command(&["apply", "--once", "--reload", "--target", &url])
        .succeeds();

    assert_eq!(target.value("SELECT count(*) FROM item"), "30");
    // The rows that stay come in each scan, and once more when they are compared with the topic's.
    assert_eq!(received.load(Relaxed) / KEPT_BYTES, 2);
}

#[test]
fn a_reload_removes_a_stray_row_whose_key_has_a_null() {
    let tables = |key: &str, null: &str| {
        format!(
            "CREATE TABLE one (a int {null}, {key} (a));
             CREATE TABLE two (a int {null}, b int {null}, {key} (a, b));"
        )
    };
    let rows = "INSERT INTO one VALUES (1); INSERT INTO two VALUES (1, 1)";
    let source = Rig::mysql(&(tables("PRIMARY KEY", "NOT NULL") + rows)).loaded();
    let strays = "INSERT INTO one VALUES (NULL), (2); INSERT INTO two VALUES (1, NULL), (1, 2)";
    let target = Rig::mysql(&(tables("UNIQUE", "NULL") + strays));

    source.apply(&target, &["--reload"]);

    target.assert_equals(&source, &["one", "two"]);
}

#[test]
fn a_large_update_mends_the_rows_that_are_unlike_its_first_and_fires_no_action() {
    let items = "CREATE TABLE item (code varchar(20) COLLATE utf8mb4_unicode_ci PRIMARY KEY,
                     n int, note varchar(300), tag int UNIQUE)";
    let rows = series(1000, 4999);
    let rows = format!("INSERT INTO item SELECT CONCAT('é', n), n, NULL, n FROM {rows}");
    let (source, target) = copied(Case::mysql(), items, &rows);
    for (drift, change) in [
        ("DO 0", "note = REPEAT('\\'', n % 300)"),
        ("DELETE FROM item WHERE tag = 3500", "n = n + 1"),
        ("UPDATE item SET note = 'x' WHERE tag = 4500", "n = n + 1"),
        ("DO 0", "n = n + 1, note = IF(tag = 2500, 'late', note)"),
    ] {
        target.execute(drift);
        source.cycle(&format!("UPDATE item SET {change}"));
        source.apply(&target, &[]);
        target.assert_equals(&source, &["item"]);
    }

    target.execute(
        "CREATE TABLE own (tag int, FOREIGN KEY (tag) REFERENCES item (tag) ON UPDATE CASCADE);
         INSERT INTO own VALUES (4500)",
    );
    source.cycle("UPDATE item SET tag = -tag");
    source.try_apply(&target, &[]).fails(1, &["own"]);
    assert_eq!(target.value("SELECT tag FROM own"), "4500");
}
