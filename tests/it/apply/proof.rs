//! A target that would do something else than it is told stops `apply`, with nothing committed.

use crate::rig::{Outcome, Rig};

const ITEM: &str = "CREATE TABLE item (id int PRIMARY KEY, note text)";

/// Items 1 and 2 in a source, and in a target that `then` has been done to.
fn items(then: &str) -> (Rig, Rig) {
    let source = Rig::new(&format!(
        "{ITEM}; INSERT INTO item VALUES (1, 'one'), (2, 'two')"
    ))
    .loaded();
    let target = Rig::new(ITEM);
    source.apply(&target, &[]);
    target.execute(then);
    (source, target)
}

#[track_caller]
fn stops(source: &Rig, target: &Rig, options: &[&str], facts: &[&str]) {
    let position = || target.column("SELECT position FROM strandline.applied");
    let before = position();
    source.try_apply(target, options).fails(1, facts);
    assert_eq!(position(), before);
}

#[test]
fn a_value_is_stored_as_it_came_or_its_column_is_named() {
    // The source's type, the target's, a value that fits, and one that does not.
    let pairs = [
        ("numeric", "numeric(10,2)", "1.5", "1.005"),
        ("numeric[]", "numeric(10,2)[]", "{1.5}", "{1.005}"),
        ("bigint", "double precision", "7", "9007199254740993"),
        ("int", "numeric(3,0)", "7", "1000"),
        ("numeric", "money", "1.5", "1.005"),
        (
            "timestamptz",
            "timestamptz(0)",
            "2020-01-01 10:00:01",
            "2020-01-01 10:00:00.5",
        ),
        ("timetz", "time", "10:00+00", "10:00+02"),
        ("interval", "interval day", "2 days", "2 days 1 hour"),
        ("text", "varchar(2)", "ab", "ab  "),
        ("text", "char(4)", "ab", "ab "),
        (
            "text",
            "name",
            "ab",
            "a-name-of-more-than-sixty-three-bytes-is-cut-short-without-a-word-said",
        ),
        ("text", "int", "7", "007"),
        ("text", "cents", "1.50", "1.505"),
        ("json", "jsonb", r#"{"b":1,"a":2}"#, r#"{"a":1,"a":2}"#),
    ];
    let columns = |types: Vec<&str>| {
        types
            .iter()
            .zip(0..)
            .map(|(kind, n)| format!(", c{n} {kind}"))
            .collect::<String>()
    };
    let source = Rig::new(&format!(
        "CREATE TABLE item (id int PRIMARY KEY {})",
        columns(pairs.map(|pair| pair.0).into())
    ));
    let fitting: String = pairs.iter().map(|pair| format!(", '{}'", pair.2)).collect();
    source.cycle(&format!("INSERT INTO item VALUES (1 {fitting})"));
    let table = format!(
        "CREATE TABLE item (id int PRIMARY KEY {})",
        columns(pairs.map(|pair| pair.1).into())
    );
    let target = Rig::new(&format!("CREATE DOMAIN cents AS numeric(5,2); {table}"));
    source.apply(&target, &[]);

    for ((source_type, _, _, unfit), n) in pairs.iter().zip(0..) {
        // By turns an insert and an update, and each also as a whole load.
        source.cycle(&format!(
            "INSERT INTO item (id, c{n}) VALUES ({}, '{unfit}') ON CONFLICT (id) DO UPDATE SET \
             c{n} = excluded.c{n}",
            1 + n % 2 * n
        ));
        let column = format!("column c{n} of public.item");
        stops(&source, &target, &[], &[&column, "key {"]);
        stops(&source, &target, &["--reload"], &[&column]);
        target.execute(&format!(
            "ALTER TABLE item ALTER c{n} TYPE {source_type} USING c{n}::text::{}",
            if n == 4 { "money" } else { source_type }
        ));
        source.apply(&target, &[]);
    }
}

#[test]
fn money_keeps_its_amount_under_the_target_s_lc_monetary() {
    let table = "CREATE TABLE item (id int PRIMARY KEY, price money, prices money[])";
    let source = Rig::new(&format!("{table}; INSERT INTO item VALUES (1, 12.50)"))
        .with("types = 'debezium'")
        .loaded();
    let target = Rig::new(&format!(
        "{table}; ALTER DATABASE {{name}} SET lc_monetary = 'de_DE.UTF-8'"
    ));
    source.apply(&target, &[]);
    assert_eq!(target.value("SELECT price::numeric FROM item"), "12.50");
    source.cycle("UPDATE item SET price = 1234.5");
    source.apply(&target, &[]);
    assert_eq!(target.value("SELECT price::numeric FROM item"), "1234.50");
}

#[test]
fn a_row_that_row_level_security_hides_stops_it() {
    let policy = "GRANT ALL ON item, strandline.applied TO {name}; ALTER TABLE item ENABLE ROW LEVEL SECURITY;
                  CREATE POLICY some_rows ON item USING (id <> 2) WITH CHECK (true)";
    for change in [
        "UPDATE item SET note = 'new' WHERE id = 2",
        "DELETE FROM item WHERE id = 2",
    ] {
        let (source, target) = items(policy);
        let apply = || -> Outcome {
            source.command(&["apply", "--once", "--target", &target.reader_url()])
        };
        source.cycle("INSERT INTO item VALUES (3); DELETE FROM item WHERE id = 1");
        apply().succeeds();
        source.cycle(change);
        apply().fails(1, &["public.item", r#"{"id":2}"#, "row-level security"]);
        target.execute("ALTER ROLE {name} BYPASSRLS");
        apply().succeeds();
        target.assert_equals(&source, &["item"]);
    }
}

#[test]
fn a_write_that_a_trigger_swallows_stops_it_until_triggers_are_off() {
    let swallow = "CREATE FUNCTION swallow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
                   CREATE TRIGGER swallow BEFORE INSERT OR UPDATE OR DELETE ON item FOR EACH ROW EXECUTE FUNCTION swallow()";
    let (source, target) = items(swallow);
    for change in [
        "INSERT INTO item VALUES (3)",
        "UPDATE item SET note = 'new' WHERE id = 1",
        "DELETE FROM item WHERE id = 2",
    ] {
        source.cycle(change);
        stops(
            &source,
            &target,
            &[],
            &[
                "public.item",
                "key {",
                "does not take effect",
                "--as-replica",
            ],
        );
        stops(
            &source,
            &target,
            &["--reload"],
            &["public.item", "does not take effect"],
        );
        source.apply(&target, &["--as-replica"]);
        target.assert_equals(&source, &["item"]);
    }
}

#[test]
fn so_does_one_to_a_table_without_a_key() {
    let source = Rig::new("CREATE TABLE log AS SELECT 1 AS n")
        .with_tables("{ name = 'log', key = 'all' }")
        .loaded();
    let target = Rig::new("");
    source.apply(&target, &[]);
    target.execute(
        "CREATE FUNCTION swallow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
         CREATE TRIGGER swallow BEFORE INSERT OR DELETE ON log FOR EACH ROW EXECUTE FUNCTION swallow()",
    );
    for change in [
        "INSERT INTO log VALUES (1)",
        "DELETE FROM log WHERE ctid = (SELECT min(ctid) FROM log)",
    ] {
        source.cycle(change);
        stops(
            &source,
            &target,
            &[],
            &["public.log", "does not take effect"],
        );
        source.apply(&target, &["--as-replica"]);
    }
    target.assert_equals(&source, &["log"]);
}

#[test]
fn a_trigger_that_changes_a_value_is_warned_of_once() {
    let (source, target) = items(
        "CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.note := upper(NEW.note); RETURN NEW; END';
         CREATE TRIGGER shout BEFORE INSERT OR UPDATE ON item FOR EACH ROW EXECUTE FUNCTION shout()",
    );
    source.cycle("INSERT INTO item VALUES (3, 'three')");
    source.cycle("UPDATE item SET note = 'new' WHERE id = 1");
    let log = source
        .try_apply(&target, &[])
        .succeeds()
        .says(&["column note", "--as-replica"])
        .stderr;
    assert_eq!(log.matches("a trigger of public.item").count(), 1, "{log}");
    assert_eq!(
        target.column("SELECT note FROM item ORDER BY id"),
        ["NEW", "two", "THREE"]
    );
}

#[test]
fn a_cascade_to_a_row_that_has_no_event_stops_it() {
    let cases = [
        (
            "int REFERENCES item ON DELETE CASCADE",
            "1",
            "DELETE FROM item WHERE id = 1",
        ),
        (
            "int REFERENCES item ON DELETE SET NULL",
            "1",
            "DELETE FROM item WHERE id = 1",
        ),
        (
            "text REFERENCES item (note) ON UPDATE CASCADE",
            "'one'",
            "UPDATE item SET note = 'new' WHERE id = 1",
        ),
    ];
    for (reference, value, change) in cases {
        let (source, target) = items(&format!(
            "ALTER TABLE item ADD UNIQUE (note); CREATE TABLE own (id int PRIMARY KEY, item {reference});
             INSERT INTO own VALUES (7, {value})"
        ));
        let own = target.dump("own");
        source.cycle(change);
        for options in [&[][..], &["--reload"]] {
            stops(
                &source,
                &target,
                options,
                &[
                    "public.own",
                    r#"{\"id\":7}"#,
                    "column item",
                    "own_item_fkey",
                ],
            );
        }
        assert_eq!(target.dump("own"), own);
        target.execute("DELETE FROM own");
        source.apply(&target, &[]);
    }
}

#[test]
fn a_change_to_the_target_is_noticed_while_it_runs() {
    let (source, target) = items("");
    let mut subscriber = source.launch_apply(&target, &[]).spawn();
    source.cycle("UPDATE item SET note = 'ab'");
    subscriber.wait_until("the cycle is applied", |_| {
        target.value("SELECT min(note) FROM item") == "ab"
    });
    target.execute("ALTER TABLE item ALTER note TYPE varchar(2)");
    source.cycle("UPDATE item SET note = 'cd  '");
    subscriber.finish().fails(1, &["column note"]);
}

#[test]
fn rows_are_replaced_not_doubled_where_the_key_has_no_unique_index() {
    let source = Rig::new(&format!("{ITEM}; INSERT INTO item VALUES (1, 'one')")).loaded();
    let target = Rig::new(
        "CREATE TABLE item (id int, note text); INSERT INTO item VALUES (1, 'old'), (2, 'old'), \
         (3, 'old')",
    );
    source.cycle("INSERT INTO item VALUES (2, 'two')");
    source.apply(&target, &[]);
    assert_eq!(target.dump("item"), ["(1,one)", "(2,two)", "(3,old)"]);

    target.execute("INSERT INTO item VALUES (3, 'again')");
    source.cycle("INSERT INTO item VALUES (3, 'three')");
    stops(
        &source,
        &target,
        &[],
        &["public.item has 2 rows with that key"],
    );
}

#[test]
fn an_identity_column_that_cannot_follow_is_named() {
    let table =
        "CREATE TABLE item (code text PRIMARY KEY, number int GENERATED ALWAYS AS IDENTITY)";
    let (source, target) = (
        Rig::new(&format!("{table}; INSERT INTO item VALUES ('a')")).loaded(),
        Rig::new(table),
    );
    source.apply(&target, &[]);
    source.cycle("UPDATE item SET number = DEFAULT");
    stops(
        &source,
        &target,
        &[],
        &["column number", "SET GENERATED BY DEFAULT"],
    );
}
