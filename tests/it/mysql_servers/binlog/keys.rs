//! Keys of every type, and the writes that the log leaves out.

use super::{Running, logged};
use crate::rig::mysql;

/// A type, and two values of it.
const TYPES: &[[&str; 3]] = &[
    ["tinyint", "-128", "127"],
    ["mediumint", "-8388608", "-1"],
    ["int unsigned", "4294967295", "0"],
    [
        "bigint unsigned",
        "18446744073709551615",
        "18446744073709551614",
    ],
    ["decimal(30,11)", "-1234567890123456789.00000000012", "0.5"],
    ["decimal(5,0) zerofill", "0", "42"],
    ["float", "1.1", "-3e38"],
    ["double", "0.1", "-1e-300"],
    ["bit(10)", "b'1000000001'", "b'0'"],
    ["bit(64)", "18446744073709551615", "1"],
    ["year", "0", "2155"],
    ["date", "'0000-00-00'", "'9999-12-31'"],
    ["time(1)", "'-838:59:58.9'", "'-00:00:00.1'"],
    ["time(6)", "'-00:00:01.000001'", "'25:01:02.5'"],
    [
        "datetime(3)",
        "'1000-01-01 00:00:00.001'",
        "'2024-02-29 23:59:59'",
    ],
    [
        "timestamp(6)",
        "'1970-01-01 00:00:01.000001'",
        "'2038-01-19 03:14:07'",
    ],
    ["char(100)", "'it''s \\\\ 😀 '", "''"],
    ["varchar(20) CHARSET latin1", "'é€ '", "'Ÿ'"],
    ["char(5) CHARSET utf16", "'é😀'", "'a'"],
    ["varchar(5) CHARSET cp1251", "'abc'", "'1-2'"],
    ["binary(4)", "x'0100'", "x'20ff2020'"],
    ["varbinary(300)", "x'00'", "x''"],
    ["enum('2', '1', 'it''s')", "'1'", "'it''s'"],
    ["set('a', 'b', 'c')", "'a,c'", "''"],
];
const OF_MARIADB: &[[&str; 3]] = &[
    [
        "uuid",
        "'11223344-5566-1788-99aa-bbccddeeff00'",
        "'00223344-5566-7788-09aa-bbccddee0000'",
    ],
    ["inet4", "'10.0.0.0'", "'192.168.1.2'"],
];

/// The types share a few tables, since each table costs a topic. Every column is in a key once, and
/// stands before a key in the next table, where it must be stepped over.
#[test]
fn the_log_names_a_key_of_every_type() {
    let own = if mysql::is_mariadb() { OF_MARIADB } else { &[] };
    let types = [TYPES, own].concat();
    let groups = Vec::from_iter(types.chunks(5));
    let [mut create, mut insert, mut update, mut rekey, mut delete] = [(); 5].map(|()| Vec::new());
    for (table, key) in groups.iter().enumerate() {
        let columns = [groups[(table + 1) % groups.len()], key].concat();
        let list = |from: usize, item: &dyn Fn(usize, &[&str; 3]) -> String| {
            let items = columns.iter().enumerate().skip(from);
            Vec::from_iter(items.map(|(place, it)| item(place, it))).join(", ")
        };
        let first_of_key = columns.len() - key.len();
        let declared = list(0, &|place, it| format!("c{place} {}", it[0]));
        let key = list(first_of_key, &|place, _| format!("c{place}"));
        let [first, second] = [1, 2].map(|row| list(0, &|_, it| it[row].to_owned()));
        create.push(format!(
            "CREATE TABLE t{table} (hidden int INVISIBLE, note json, body text, shape point, \
             {declared}, n int, v int, PRIMARY KEY ({key}, n))"
        ));
        insert.push(format!(
            "INSERT INTO t{table} VALUES ('[1]', 'text', POINT(1, 2), {first}, 1, 0), \
             (NULL, NULL, NULL, {second}, 1, 0)"
        ));
        update.push(format!("UPDATE t{table} SET v = 1"));
        rekey.push(format!("UPDATE t{table} SET n = 2"));
        delete.push(format!("DELETE FROM t{table}"));
    }
    let rig = logged(&create.join(";"), "public.*");
    let mut running = Running::start(&rig);
    for (statements, counts) in [
        (insert, "2/0/0"),
        (update, "0/2/0"),
        (rekey, "2/0/2"),
        (delete, "0/0/2"),
    ] {
        let found = Vec::from_iter((0..groups.len()).map(|it| format!("t{it} {counts} keys")));
        let found = Vec::from_iter(found.iter().map(String::as_str));
        running.finds(&statements.join(";"), &found);
    }
    running.process.stop();
}

#[test]
fn a_cascade_sweeps_only_the_details_that_it_can_reach() {
    let versioned = if mysql::is_mariadb() {
        "WITH SYSTEM VERSIONING"
    } else {
        ""
    };
    let rig = logged(
        &format!(
            "CREATE TABLE region (id int PRIMARY KEY, name text);
             CREATE TABLE store (id int PRIMARY KEY, region int,
                 FOREIGN KEY (region) REFERENCES region (id) ON DELETE CASCADE ON UPDATE CASCADE);
             CREATE TABLE p_order (id int PRIMARY KEY, store int, v int,
                 FOREIGN KEY (store) REFERENCES store (id) ON DELETE CASCADE ON UPDATE CASCADE);
             CREATE TABLE p_line (id int PRIMARY KEY, of_order int,
                 FOREIGN KEY (of_order) REFERENCES p_order (id) ON DELETE SET NULL);
             CREATE TABLE p_code (id varchar(9) CHARSET cp1251 PRIMARY KEY) {versioned};
             INSERT INTO region VALUES (1, ''); INSERT INTO store VALUES (1, 1);
             INSERT INTO p_order VALUES (1, 1, 0); INSERT INTO p_line VALUES (1, 1)"
        ),
        "public.p_*",
    );
    let mut running = Running::start(&rig);
    running.finds(
        "UPDATE region SET name = 'north', id = 2; UPDATE p_order SET v = 1;
         INSERT INTO p_line VALUES (2, NULL); INSERT INTO p_code VALUES ('a'), ('b')",
        &[
            "p_code 2/0/0 keys",
            "p_line 1/0/0 keys",
            "p_order 0/1/0 keys",
        ],
    );
    running.finds(
        "UPDATE store SET id = 2; DELETE FROM p_line WHERE id = 2;
         UPDATE p_code SET id = 'A' WHERE id = 'a'; DELETE FROM p_code WHERE id = 'b'",
        &[
            "p_code 1/0/2 keys",
            "p_line 0/0/1 keys",
            "p_order 0/1/0 sweep",
        ],
    );
    running.finds(
        "DELETE FROM region; INSERT INTO p_code VALUES ('я')",
        &[
            "p_code 1/0/0 sweep",
            "p_line 0/1/0 sweep",
            "p_order 0/0/1 sweep",
        ],
    );
    running.process.stop();
    rig.verify_history();
    let warnings = mysql::in_public(&rig.report(&["check"], 0)["warnings"].to_string());
    let sweep = "p_order: cascades are not logged, so a delete or a new key in public.region or public.store";
    assert!(warnings.contains(sweep), "{warnings}");

    rig.execute("REVOKE SELECT ON {name}db.* FROM {name}; GRANT SELECT ON p_order TO {name}");
    let rig = rig.with_tables("{ name = 'p_order', method = 'log' }");
    let report = rig.report(&["check"], 0);
    let warnings = report["warnings"].to_string();
    assert!(
        warnings.contains(&rig.expand("GRANT SELECT ON `{name}db`.`store`")),
        "{warnings}"
    );
    assert_eq!(report["tables"][0]["cost"]["reads"], "all_rows");
}
