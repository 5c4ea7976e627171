//! Sides whose tables differ, as those of two applications do.

use super::Pair;
use crate::rig::Rig;

on_both!(
    flat_records_do_not_name_the_peers_database,
    a_generated_column_gives_no_conflict,
    columns_and_keys_may_be_in_another_order,
    the_peer_may_have_other_names,
    patterns_and_streams_go_by_the_sources_names,
    wrong_peer_names_are_refused,
    types_that_hold_the_same_values_need_no_setting,
    a_value_that_does_not_fit_waits,
    a_running_connector_follows_a_wider_type,
    a_column_that_one_side_lacks_is_left_alone,
    the_source_fills_a_column_that_the_peer_gains,
    the_peer_fills_a_column_that_the_source_gains,
    no_edit_is_lost_to_a_rename_in_two_steps,
    a_column_in_place_of_a_dropped_one_is_new,
    an_unpublished_delivery_follows_a_rename,
    trusting_one_table_does_not_end_the_fill_of_another,
    a_column_that_one_side_drops_is_kept_on_the_other,
);

impl Pair {
    /// Runs the source's statements and the peer's, and syncs the tables of these entries.
    fn with(self, [ours, theirs]: [&str; 2], entries: &str) -> Self {
        self.source.execute(ours);
        self.peer.execute(theirs);
        self.source
            .configure(&format!("peer.conflict = 'source'\ntable = [{entries}]"));
        self
    }

    /// After one cycle the queries give these rows, the topics match both sides, and all rests.
    #[track_caller]
    fn comes_to(&self, queries: [&str; 2], rows: &[&str]) {
        self.source.run_once();
        for (side, query) in [&self.source, &self.peer].into_iter().zip(queries) {
            assert_eq!(lines(side, query), rows, "{query}");
        }
        assert_eq!(self.source.run_once().events(), 0);
        self.source.command(&["verify"]).succeeds();
    }
}

fn lines(side: &Rig, query: &str) -> Vec<String> {
    let line = |row: Vec<Option<String>>| {
        let values = row.iter().map(|value| value.as_deref().unwrap_or("-"));
        Vec::from_iter(values).join(" ")
    };
    side.rows(query).into_iter().map(line).collect()
}

fn flat_records_do_not_name_the_peers_database(pair: Pair) {
    pair.source.configure("shape = 'flat'");
    let pair = pair.loaded();
    pair.peer.execute("INSERT INTO contact (id) VALUES (5)");
    let query = "SELECT id FROM contact ORDER BY id";
    pair.comes_to([query; 2], &["1", "2", "3", "4", "5"]);
}

fn a_generated_column_gives_no_conflict(pair: Pair) {
    let table = "CREATE TABLE line (
        id int PRIMARY KEY, price int, amount int,
        total int GENERATED ALWAYS AS (price * amount) STORED)";
    let pair = pair.with([table; 2], "{ name = 'line' }");
    let Pair { source, peer } = &pair;
    source.execute("INSERT INTO line (id, price, amount) VALUES (1, 2, 3)");
    source.run_once();
    source.execute("UPDATE line SET price = 5");
    peer.execute("UPDATE line SET amount = 7");
    pair.comes_to(["SELECT * FROM line"; 2], &["1 5 7 35"]);
    assert_eq!(pair.conflict_summaries(), [""; 0]);
}

fn columns_and_keys_may_be_in_another_order(pair: Pair) {
    let tables = [
        "CREATE TABLE seat (hall int, place int, guest text, paid int, PRIMARY KEY (hall, place))",
        "CREATE TABLE seat (paid int, place int, guest text, hall int, PRIMARY KEY (place, hall))",
    ];
    let pair = pair.with(tables, "{ name = 'seat' }");
    let Pair { source, peer } = &pair;
    source.execute("INSERT INTO seat VALUES (1, 2, 'Ann', 3)");
    source.command(&["check"]).succeeds();
    source.run_once();
    source.execute("UPDATE seat SET guest = 'Bo'");
    peer.execute("UPDATE seat SET paid = 4; INSERT INTO seat VALUES (7, 6, 'Cy', 5)");
    source.command(&["diff"]).fails(3, &[]);
    let query = "SELECT hall, place, guest, paid FROM seat ORDER BY hall";
    pair.comes_to([query; 2], &["1 2 Bo 4", "5 6 Cy 7"]);
    assert_eq!(pair.conflict_summaries(), [""; 0]);
}

/// The peer's names sort the other way round, and two of its columns have each other's names.
const SHOPS: [&str; 2] = [
    "CREATE TABLE shop_client (
         id int PRIMARY KEY, given text, family text, credit int, seen timestamp(6) NULL);
     CREATE TABLE shop_sale (
         id int PRIMARY KEY, client int NOT NULL, seen timestamp(6) NULL,
         FOREIGN KEY (client) REFERENCES shop_client (id))",
    "CREATE TABLE kunde (
         nr int PRIMARY KEY, given text, family text, guthaben int, stand timestamp(6) NULL);
     CREATE TABLE auftrag (
         id int PRIMARY KEY, kunde int NOT NULL, seen timestamp(6) NULL,
         FOREIGN KEY (kunde) REFERENCES kunde (nr))",
];
const SHOP_ROWS: [&str; 2] = [
    "SELECT s.id, c.id, given, family, credit
     FROM shop_client c LEFT JOIN shop_sale s ON s.client = c.id ORDER BY c.id",
    "SELECT a.id, nr, family, given, guthaben
     FROM kunde k LEFT JOIN auftrag a ON a.kunde = k.nr ORDER BY nr",
];
const CLIENT_NAMES: &str = "name = 'shop_client', peer_name = 'kunde', peer_columns = { \
    id = 'nr', given = 'family', family = 'given', credit = 'guthaben', seen = 'stand' }";
const SALE_NAMES: &str =
    "name = 'shop_sale', peer_name = 'auftrag', peer_columns = { client = 'kunde' }";

fn trade_in_both_shops(pair: &Pair) {
    let Pair { source, peer } = pair;
    source.execute(
        "INSERT INTO shop_client VALUES (1, 'Ann', 'Lee', 100, NULL);
         INSERT INTO shop_sale VALUES (10, 1, NULL)",
    );
    source.command(&["check"]).succeeds();
    source.run_once();
    source.execute("UPDATE shop_client SET given = 'Anna', credit = credit - 30");
    peer.execute(
        "UPDATE kunde SET given = 'Li', guthaben = guthaben + 50; DELETE FROM auftrag;
         INSERT INTO kunde VALUES (2, 'Ng', 'Bo', 5, NULL); INSERT INTO auftrag VALUES (20, 2, NULL)",
    );
    pair.comes_to(SHOP_ROWS, &["- 1 Anna Li 120", "20 2 Bo Ng 5"]);
    assert_eq!(pair.conflict_summaries(), [""; 0]);
}

fn the_peer_may_have_other_names(pair: Pair) {
    let client = format!("{CLIENT_NAMES}, additive = ['credit'], modified = 'seen'");
    let pair = pair.with(SHOPS, &format!("{{ {client} }}, {{ {SALE_NAMES} }}"));
    trade_in_both_shops(&pair);

    let Pair { source, peer } = &pair;
    source.command(&["pause", "shop_client"]).succeeds();
    peer.execute("UPDATE kunde SET guthaben = 6 WHERE nr = 2");
    source.run_once();
    assert_eq!(lines(source, SHOP_ROWS[0])[1], "20 2 Bo Ng 5");
    source.command(&["resume", "shop_client"]).succeeds();
    pair.comes_to(SHOP_ROWS, &["- 1 Anna Li 120", "20 2 Bo Ng 6"]);
}

fn patterns_and_streams_go_by_the_sources_names(pair: Pair) {
    let pattern = "name = 'shop_*', additive = ['credit'], modified = 'seen', conflict = 'latest'";
    let entries = format!("{{ {pattern} }}, {{ {CLIENT_NAMES} }}, {{ {SALE_NAMES} }}");
    let pair = pair.with(SHOPS, &entries);
    let Pair { source, peer } = &pair;
    peer.execute("CREATE TABLE shop_client (unrelated int PRIMARY KEY)");
    source.configure(&format!(
        "stream = [{{ topic = '{}', tables = ['shop_client', 'shop_s*'], partitions = 1 }}]",
        source.topic("shop")
    ));
    trade_in_both_shops(&pair);
}

fn wrong_peer_names_are_refused(pair: Pair) {
    for (entry, status, cause) in [
        ("name = 'c*', peer_name = 'visit'", 2, "is for one table"),
        (
            "name = 'contact', peer_name = 'visit' }, { name = 'visit'",
            2,
            "would be one table on the peer",
        ),
        (
            "name = 'contact', peer_columns = { phone = 'note', address = 'note' }",
            2,
            "gives note to both address and phone",
        ),
        (
            "name = 'contact', peer_columns = { phon = 'note' }",
            2,
            "no column phon, which `peer_columns` needs",
        ),
        (
            "name = 'contact', peer_columns = { phone = 'tel' }",
            1,
            "no column tel, which `peer_columns` needs",
        ),
        (
            "name = 'contact', conflict = 'latest'",
            2,
            "is required by conflict",
        ),
    ] {
        let settings = format!("peer.conflict = 'source'\ntable = [{{ {entry} }}]");
        pair.source.configure(&settings);
        pair.source.run_fails(status, &[cause]);
    }
}

const STOCKS: [&str; 2] = [
    "CREATE TABLE item (
         id int PRIMARY KEY, amount bigint, name varchar(5), remark text, price decimal(6, 2),
         weight decimal(12, 1), lot int, shelf int NOT NULL DEFAULT 0)",
    "CREATE TABLE item (
         id bigint PRIMARY KEY, amount smallint, name text, remark varchar(5), price decimal(9, 2),
         weight decimal(6, 3), lot decimal(12, 0), shelf int)",
];

fn types_that_hold_the_same_values_need_no_setting(pair: Pair) {
    let pair = pair.with(STOCKS, "{ name = 'item', additive = ['weight'] }");
    let Pair { source, peer } = &pair;
    source.execute("INSERT INTO item VALUES (1, -2, 'a', 'b', 3.25, 4.5, 6, 7)");
    peer.execute("INSERT INTO item VALUES (2, 3, 'c', 'd', -4.75, 5.5, -7, 8)");
    source.command(&["check"]).succeeds();
    source.run_once();
    source.execute("UPDATE item SET weight = weight + 1 WHERE id = 1");
    peer.execute("UPDATE item SET weight = weight + 0.2, lot = 9 WHERE id = 1");
    let query = "SELECT id, amount, name, remark, price, CAST(weight AS decimal(15, 3)), lot, shelf
                 FROM item ORDER BY id";
    pair.comes_to(
        [query; 2],
        &["1 -2 a b 3.25 5.700 9 7", "2 3 c d -4.75 5.500 -7 8"],
    );
    assert_eq!(pair.conflict_summaries(), [""; 0]);
}

fn a_value_that_does_not_fit_waits(pair: Pair) {
    let pair = pair.with(STOCKS, "{ name = 'item' }");
    let Pair { source, peer } = &pair;
    let too_much = [
        (source, "amount = 40000"),
        (source, "remark = 'sixsix'"),
        (source, "remark = 'five.  '"),
        (source, "weight = 1000"),
        (peer, "name = 'sixsix'"),
        (peer, "price = 10000"),
        (peer, "weight = 0.25"),
        (peer, "lot = 3000000000"),
        (peer, "shelf = NULL"),
    ];
    for id in 0..too_much.len() {
        source.execute(&format!("INSERT INTO item (id) VALUES ({id})"));
    }
    source.run_once();
    for (id, (side, value)) in too_much.iter().enumerate() {
        side.execute(&format!("UPDATE item SET {value} WHERE id = {id}"));
    }
    peer.execute("INSERT INTO item (id, shelf) VALUES (3000000000, 1)");
    let rows =
        || [source, peer].map(|side| lines(side, "SELECT * FROM item WHERE id <> 99 ORDER BY id"));
    let before = rows();
    peer.execute("INSERT INTO item (id, shelf) VALUES (99, 1)");
    source.launch_once().spawn().finish();
    assert_eq!(rows(), before);
    assert_eq!(source.value("SELECT shelf FROM item WHERE id = 99"), "1");
    let conflicts = pair.conflicts();
    assert_eq!(conflicts.len(), too_much.len() + 1, "{conflicts:?}");
    assert!(conflicts.iter().all(|it| it["kind"] == "refused"));
}

fn a_running_connector_follows_a_wider_type(pair: Pair) {
    let pair = pair.loaded();
    let Pair { source, peer } = &pair;
    let mut connector = source.start();
    connector.wait_for_fresh_cycle();
    let widen = if peer.is_postgres() {
        "ALTER TABLE contact ALTER note TYPE bigint"
    } else {
        "ALTER TABLE contact MODIFY note bigint"
    };
    peer.execute(widen);
    peer.execute("UPDATE contact SET note = 5 WHERE id = 1");
    source.wait_for("SELECT count(*) = 1 FROM contact WHERE note = 5");
    source.execute(widen);
    source.execute("UPDATE contact SET note = 3000000000 WHERE id = 2");
    peer.wait_for("SELECT count(*) = 1 FROM contact WHERE note = 3000000000");
    connector.stop().succeeds();
    pair.settles_in(1);
    assert_eq!(pair.conflict_summaries(), [""; 0]);
}

fn a_column_that_one_side_lacks_is_left_alone(pair: Pair) {
    let tables = [
        "CREATE TABLE firm (id int PRIMARY KEY, rating int DEFAULT 1, name text)",
        "CREATE TABLE firm (id int PRIMARY KEY, name text, vat int NOT NULL DEFAULT 2)",
    ];
    let pair = pair.with(tables, "{ name = 'firm' }");
    let Pair { source, peer } = &pair;
    source.execute("INSERT INTO firm VALUES (1, 10, 'a')");
    peer.execute("INSERT INTO firm VALUES (2, 'b', 20)");
    let report = source.command(&["check"]).succeeds().stdout;
    assert!(
        report.contains("the source's rating, the peer's vat"),
        "{report}"
    );
    source.run_once();
    source.execute("UPDATE firm SET name = 'c' WHERE id = 2");
    peer.execute("UPDATE firm SET name = 'd' WHERE id = 1");
    pair.comes_to(
        ["SELECT id, name FROM firm ORDER BY id"; 2],
        &["1 d", "2 c"],
    );
    let all = "SELECT * FROM firm ORDER BY id";
    assert_eq!(lines(source, all), ["1 10 d", "2 1 c"]);
    assert_eq!(lines(peer, all), ["1 d 2", "2 c 20"]);
    assert_eq!(pair.conflict_summaries(), [""; 0]);
}

fn the_source_fills_a_column_that_the_peer_gains(pair: Pair) {
    fill(pair, "peer", |pair| [&pair.source, &pair.peer]);
}

fn the_peer_fills_a_column_that_the_source_gains(pair: Pair) {
    fill(pair, "source", |pair| [&pair.peer, &pair.source]);
}

/// The side that is migrated `later` wins every conflict, so no rule can do the filling.
fn fill(pair: Pair, later: &str, in_order: fn(&Pair) -> [&Rig; 2]) {
    let table = "CREATE TABLE firm (id int PRIMARY KEY)";
    let entry = format!("{{ name = 'firm', conflict = '{later}' }}");
    let pair = pair.with([table; 2], &entry);
    let [first, second] = in_order(&pair);
    let migration = "ALTER TABLE firm ADD plain int, ADD size decimal(5, 2) DEFAULT 1.5,
        ADD state varchar(9) DEFAULT 'it''s new', ADD code int DEFAULT 3";
    first.execute("INSERT INTO firm VALUES (1), (2), (3), (4), (5)");
    pair.source.run_once();
    first.execute(migration);
    first.execute(
        "UPDATE firm SET plain = 7, size = 7, state = 'old' WHERE id IN (1, 5);
         UPDATE firm SET size = NULL, state = NULL WHERE id = 2;
         UPDATE firm SET code = 8 WHERE id = 1",
    );
    pair.source.run_once();
    assert_eq!(lines(second, "SELECT * FROM firm WHERE id = 1"), ["1"]);

    second.execute(migration);
    second.execute("UPDATE firm SET code = 4 WHERE id = 1");
    second
        .execute("UPDATE firm SET plain = 9, size = 9 WHERE id = 3; DELETE FROM firm WHERE id = 5");
    first.execute("DELETE FROM firm WHERE id = 4");
    pair.source.run_once();
    let all = ["SELECT * FROM firm ORDER BY id"; 2];
    let rows = ["1 7 7.00 old 8", "2 - - - 3", "3 9 9.00 it's new 3"];
    pair.comes_to(all, &rows);
    // A value that is not the default may be an edit, so it is recorded as it gives way.
    let conflicts = pair.conflicts();
    assert_eq!(conflicts.len(), 1, "{conflicts:?}");
    assert_eq!(conflicts[0]["columns"], serde_json::json!(["code"]));

    second.execute("UPDATE firm SET size = 1.5 WHERE id = 2");
    pair.comes_to(all, &[rows[0], "2 - 1.50 - 3", rows[2]]);
}

fn no_edit_is_lost_to_a_rename_in_two_steps(pair: Pair) {
    let table = "CREATE TABLE firm (
        id int PRIMARY KEY, fax int, name text, telex int, phone int DEFAULT 0)";
    let pair = pair.with([table; 2], "{ name = 'firm' }");
    let Pair { source, peer } = &pair;
    source.execute("INSERT INTO firm (id, phone) VALUES (1, 1), (2, 2), (3, 3), (4, 4), (5, 5)");
    source.run_once();
    source.execute("UPDATE firm SET fax = id");
    source.run_once();
    // The catalog would look the same if `tel` had been added in place of `phone`.
    for side in [source, peer] {
        side.execute("ALTER TABLE firm DROP telex");
    }
    source.run_once();
    let rename = "ALTER TABLE firm RENAME COLUMN phone TO tel;
        ALTER TABLE firm RENAME COLUMN fax TO telefax";
    source.execute(rename);
    source.execute("UPDATE firm SET telefax = NULL WHERE id = 5");
    source.execute("UPDATE firm SET tel = 10 WHERE id = 1; UPDATE firm SET tel = 0 WHERE id = 2");
    peer.execute(
        "UPDATE firm SET phone = 30 WHERE id = 3; UPDATE firm SET phone = NULL WHERE id = 4",
    );
    source.run_fails(1, &["was exchanged", "renamed on the peer too"]);
    peer.execute(rename);
    pair.comes_to(
        ["SELECT id, tel, telefax FROM firm ORDER BY id"; 2],
        &["1 10 1", "2 0 2", "3 30 3", "4 - 4", "5 5 -"],
    );
    assert_eq!(pair.conflict_summaries(), [""; 0]);
}

fn a_column_in_place_of_a_dropped_one_is_new(pair: Pair) {
    let table = "CREATE TABLE firm (id int PRIMARY KEY, fax int)";
    let pair = pair.with([table; 2], "{ name = 'firm' }");
    let Pair { source, peer } = &pair;
    let all = ["SELECT * FROM firm ORDER BY id"; 2];
    source.execute("INSERT INTO firm VALUES (1, 1), (2, 2), (3, 3)");
    source.run_once();
    for (side, id) in [(source, 1), (peer, 2)] {
        side.execute("ALTER TABLE firm DROP fax, ADD size int");
        side.execute(&format!("UPDATE firm SET size = {id}0 WHERE id = {id}"));
    }
    let rows = ["1 10", "2 20", "3 -"];
    pair.comes_to(all, &rows);

    source.execute("ALTER TABLE firm DROP size, ADD staff int");
    peer.execute("ALTER TABLE firm RENAME COLUMN size TO staff");
    source.run_fails(1, &["on the source", "has lost the values of column staff"]);
    source
        .command(&["trust", "peer", "--table", "firm", "--yes"])
        .succeeds();
    pair.comes_to(all, &rows);
}

fn an_unpublished_delivery_follows_a_rename(pair: Pair) {
    let table = "CREATE TABLE firm (id int PRIMARY KEY, credit int, name text)";
    let pair = pair.with([table; 2], "{ name = 'firm' }");
    let Pair { source, peer } = &pair;
    source.execute("INSERT INTO firm (id, credit) VALUES (1, 1)");
    source.run_once();
    source.execute("UPDATE firm SET credit = 2");
    source.crash_at("after-delivery");
    for side in [source, peer] {
        side.execute("ALTER TABLE firm RENAME COLUMN credit TO due");
    }
    peer.execute("UPDATE firm SET due = 3");
    pair.comes_to(["SELECT due FROM firm"; 2], &["3"]);
    assert_eq!(pair.conflict_summaries(), [""; 0]);
}

fn trusting_one_table_does_not_end_the_fill_of_another(pair: Pair) {
    let tables = [
        "CREATE TABLE firm (id int PRIMARY KEY, fax int); CREATE TABLE tag (id int PRIMARY KEY)",
        "CREATE TABLE firm (id int PRIMARY KEY); CREATE TABLE tag (id int PRIMARY KEY)",
    ];
    let pair = pair.with(tables, "{ name = 'firm' }, { name = 'tag' }");
    let Pair { source, peer } = &pair;
    source.execute("INSERT INTO firm VALUES (1, 5), (2, NULL)");
    source.run_once();
    let trust = ["trust", "peer", "--table", "tag", "--yes"];
    source.command(&trust).succeeds();
    peer.execute("ALTER TABLE firm ADD fax int DEFAULT 7");
    let faxes = "SELECT id, fax FROM firm ORDER BY id";
    pair.comes_to([faxes; 2], &["1 5", "2 -"]);
}

fn a_column_that_one_side_drops_is_kept_on_the_other(pair: Pair) {
    let table = "CREATE TABLE firm (id int PRIMARY KEY, name text, fax int)";
    let pair = pair.with([table; 2], "{ name = 'firm' }");
    let Pair { source, peer } = &pair;
    source.execute("INSERT INTO firm VALUES (1, 'a', 5)");
    source.run_once();
    source.execute("ALTER TABLE firm DROP fax; UPDATE firm SET name = 'b'");
    source.run_fails(1, &["column fax", "list the other columns in `columns`"]);
    source.configure("table = [{ name = 'firm', columns = ['name'] }]");
    pair.comes_to(["SELECT name FROM firm"; 2], &["b"]);
    assert_eq!(peer.value("SELECT fax FROM firm"), "5");
}

#[test]
fn a_computed_default_gives_way_to_the_side_that_had_the_column() {
    let tables = [
        "CREATE TABLE firm (id int PRIMARY KEY)",
        "CREATE TABLE firm (id int PRIMARY KEY, founded date, listed bool)",
    ];
    let pair = Pair::new(Rig::postgres).with(tables, "{ name = 'firm' }");
    let Pair { source, peer } = &pair;
    peer.execute("INSERT INTO firm VALUES (1, '1999-01-01', false), (2, NULL, NULL)");
    source.run_once();
    source.execute("ALTER TABLE firm ADD founded date DEFAULT now(), ADD listed bool DEFAULT true");
    source.run_once();
    let query = "SELECT id, founded::text, listed::text FROM firm ORDER BY id";
    pair.comes_to([query; 2], &["1 1999-01-01 false", "2 - -"]);
    assert_eq!(
        pair.conflict_summaries(),
        [1, 2].map(|id| format!(r#"update {{"id":{id}}} founded peer"#))
    );
}
