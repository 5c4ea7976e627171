//! An entry adds to the patterns that select its table.

use serde_json::{Value, json};

use super::published;
use crate::rig::Rig;

/// Such as `email# id password`: the columns of each table's first row, with `#` after a hashed one.
fn shapes(rig: &Rig) -> Value {
    let shape = |row: &Value| {
        let column = |(name, value): (&String, &Value)| match value.as_str() {
            Some(text) if text.len() == 64 => format!("{name}#"),
            _ => name.clone(),
        };
        row.as_object()
            .unwrap()
            .iter()
            .map(column)
            .collect::<Vec<_>>()
            .join(" ")
    };
    published(rig)
        .into_iter()
        .map(|(table, rows)| (table, json!(shape(&rows[0]))))
        .collect()
}

#[test]
fn what_any_entry_hides_is_published_only_where_another_names_it() {
    let tables = [
        "plain", "own", "excepted", "early", "by_row", "listed", "rehashed", "revealed", "parent",
        "narrowed",
    ];
    let create = |table| {
        format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, password text, email text, note text);
             INSERT INTO {table} VALUES (1, 'secret', 'a@example.com', 'note');"
        )
    };
    let rig = Rig::postgres(&format!(
        r#"{}
           CREATE VIEW seen AS TABLE plain;
           CREATE TABLE capitals AS SELECT 1 AS id, 'secret' AS "Password"; ALTER TABLE capitals ADD PRIMARY KEY (id);
           CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent); INSERT INTO child VALUES (2, 'secret', 'b', 'note');
           CREATE SCHEMA cdc; CREATE TABLE cdc.tables AS SELECT 'by_row' AS name, true AS enabled, '{{"ignore": ["note"]}}'::jsonb AS settings"#,
        tables.map(create).concat()
    ));
    rig.configure("mask_key = 'key'\nformat = 'json'\nsource.config_table = 'cdc.tables'");
    rig.set_tables(
        "{ name = 'e*ly' },
         { name = '*', exclude = ['password'], hash = ['email'], except = ['excepted'] },
         { name = 'own', as_text = ['password', 'email', 'id'] },
         { name = 'excepted' },
         { name = 'seen', key = ['id'] },
         { name = 'asked', query = 'TABLE plain', key = ['id'] },
         { name = 'listed', columns = ['password', 'email'] },
         { name = 'rehashed', hash = ['password'] },
         { name = 'parent', exclude = ['note'] },
         { name = 'narrow*', columns = ['email', 'note'] }, { name = '*owed', columns = ['note'] }, { name = 'narrowed' }",
    );
    assert!(
        rig.run_once()
            .log
            .contains("public.own: its entry names password, which stays out")
    );
    let hidden = "id email# note";
    let expected = json!({
        "plain": hidden, "own": hidden, "excepted": hidden, "early": hidden, "by_row": hidden, "seen": hidden,
        "asked": hidden, "revealed": hidden, "capitals": "id", "parent": "id email#", "child": "id email#",
        "narrowed": "id note", "listed": "id password email#", "rehashed": "id password# email# note",
    });
    assert_eq!(shapes(&rig), expected);

    rig.execute(
        r#"INSERT INTO cdc.tables VALUES ('revealed', true, '{"reveal": ["password", "email"]}')"#,
    );
    rig.publishes(&["u revealed 1"]);
    let revealed = json!({"id": 1, "password": "secret", "email": "a@example.com", "note": "note"});
    assert_eq!(published(&rig)["revealed"][1], revealed);

    rig.execute(
        r#"UPDATE cdc.tables SET settings = '{"exclude": ["note"]}' WHERE name = 'by_row'"#,
    );
    rig.publishes(&[]);
    rig.execute("UPDATE cdc.tables SET enabled = false WHERE name = 'by_row'");
    rig.run_fails(
        2,
        &["public.by_row", "may have been disabled", "list note under"],
    );
}

#[test]
fn an_entry_has_the_keys_of_its_pattern_that_apply_to_it() {
    let create = |table| {
        format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, tenant int, changed timestamptz);
             INSERT INTO {table} VALUES (1, 7), (2, 7), (3, 8);"
        )
    };
    let rig = Rig::postgres(&format!(
        "{} ALTER TABLE unstamped DROP changed; CREATE VIEW seen AS SELECT id FROM adds",
        ["adds", "compared", "unstamped", "whole", "excepted"]
            .map(create)
            .concat()
    ));
    rig.configure("format = 'json'");
    rig.set_tables(
        "{ name = '*', method = 'timestamp', modified = 'changed', sweep = '0s', where = 'tenant = 7 -- ours', max_deletes = 0, except = ['excepted'] },
         { name = 'adds', where = 'id > 1 OR tenant = 8' },
         { name = 'compared', method = 'snapshot' },
         { name = 'unstamped' },
         { name = 'whole', key = 'all' },
         { name = 'excepted' },
         { name = 'seen', key = ['id'] }",
    );
    let audit = rig.run_once();
    let outcome = |table: &str| {
        format!(
            "{table}: {} by {}",
            audit.changes(table)[0],
            audit.table(table)["method"]
        )
    };
    assert_eq!(
        ["adds", "compared", "unstamped", "whole", "excepted", "seen"].map(outcome),
        [
            r#"adds: 1 by "timestamp""#,
            r#"compared: 2 by "snapshot""#,
            r#"unstamped: 2 by "snapshot""#,
            r#"whole: 2 by "snapshot""#,
            r#"excepted: 3 by "snapshot""#,
            r#"seen: 3 by "snapshot""#,
        ]
    );
    rig.execute("DELETE FROM compared");
    rig.run_fails(1, &["public.compared", "max_deletes = 0"]);
}

#[test]
fn check_lists_every_problem_of_a_table_and_advises_no_leak() {
    let rig = Rig::postgres(
        "CREATE TABLE person (at timestamp, since timestamp, pin text, salt text, note text, PRIMARY KEY (at, since));
         REVOKE SELECT ON person FROM {name}; GRANT SELECT (at, since, note) ON person TO {name}",
    );
    rig.configure("time_precision = 'millis'");
    rig.set_tables(
        "{ name = 'person', method = 'timestamp', modified = 'note', ignore = ['nope', 'nor'], as_text = ['none'] }",
    );
    let report = rig.report(&["check"], 2);
    let problems: Vec<_> = report["problems"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it.as_str().unwrap())
        .collect();
    let facts = [
        "no column nope",
        "no column nor",
        "no column none",
        "column note is of type text",
        "column pin; list it under `exclude`",
        "column salt; list it under `exclude`",
        "column at is in the key",
        "column since is in the key",
    ];
    assert_eq!(problems.len(), facts.len(), "{problems:#?}");
    assert!(
        facts
            .iter()
            .all(|fact| problems.iter().any(|problem| problem.contains(fact))),
        "{problems:#?}"
    );
}
