//! Keys and referenced values that change, copied into the source's own DDL.

use crate::fixtures::find;
use crate::rig::Rig;

/// A source with these tables and rows, and a target of the same DDL that has its first cycle.
fn same_ddl(tables: &str, rows: &str) -> (Rig, Rig) {
    let (source, target) = (
        Rig::new(&format!("{tables}; {rows}")).loaded(),
        Rig::new(tables),
    );
    source.apply(&target, &[]);
    (source, target)
}

fn by_code(actions: &str) -> (Rig, Rig) {
    same_ddl(
        &format!(
            "CREATE TABLE h (id int PRIMARY KEY, code text NOT NULL UNIQUE);
             CREATE TABLE d (id int PRIMARY KEY, code text REFERENCES h (code) {actions})"
        ),
        "INSERT INTO h VALUES (1, 'a'), (3, 'c'); INSERT INTO d VALUES (1, 'a'), (2, 'a')",
    )
}

/// Publishes the change, applies it, and gives its events in their order.
#[track_caller]
fn follows((source, target): &(Rig, Rig), change: &str) -> Vec<String> {
    source.execute(change);
    let events = source.next_changes();
    source.apply(target, &[]);
    let tables =
        source.column("SELECT oid::regclass FROM pg_class WHERE relkind = 'r' AND oid >= 16384");
    target.assert_equals(
        source,
        &tables.iter().map(String::as_str).collect::<Vec<_>>(),
    );
    events
}

#[test]
fn a_header_with_a_new_key_keeps_its_details_and_the_columns_that_only_the_target_has() {
    for actions in [
        "ON DELETE CASCADE",
        "ON DELETE SET NULL",
        "ON DELETE RESTRICT",
        "",
    ] {
        let both @ (source, target) = &by_code(actions);
        assert_eq!(
            follows(both, "UPDATE h SET id = 2 WHERE id = 1"),
            ["d h 1", "c h 2"]
        );
        target.execute("ALTER TABLE h ADD own text; UPDATE h SET own = 'kept'");
        source.cycle("UPDATE h SET id = 9 WHERE id = 2");
        source.apply(target, &[]);
        assert_eq!(target.value("SELECT own FROM h WHERE id = 9"), "kept");
    }
}

#[test]
fn the_halves_of_a_key_change_name_each_other_and_share_a_transaction() {
    let (source, _target) = by_code("");
    source.configure("kafka.max_transaction_events = 1");
    source.execute("UPDATE h SET id = id + 10");
    source.crash_at("after-commit");
    let records = source.records("{name}.public.h");
    let headers: Vec<Vec<_>> = records[2..]
        .iter()
        .map(|record| {
            record
                .headers
                .iter()
                .map(|(name, key)| format!("{name} {key}"))
                .collect()
        })
        .collect();
    let (new_key, old_key) = (
        [r#"__debezium.newkey {"id":11}"#],
        [r#"__debezium.oldkey {"id":1}"#],
    );
    assert_eq!(headers, [new_key, new_key, old_key]);
    assert_eq!(source.run_once().events(), 2);
}

#[test]
fn a_key_that_changes_only_its_spelling_is_one_row() {
    for (kind, old, new) in [
        ("citext", "'Bob'", "'bob'"),
        ("numeric", "1.0", "1.00"),
        ("interval", "'1 day'", "'24 h'"),
    ] {
        let both = same_ddl(
            &format!(
                "CREATE EXTENSION citext; CREATE TABLE h (id {kind} PRIMARY KEY);
                 CREATE TABLE d (id int PRIMARY KEY, h {kind} REFERENCES h ON DELETE CASCADE)"
            ),
            &format!("INSERT INTO h VALUES ({old}); INSERT INTO d VALUES (1, {old})"),
        );
        assert_eq!(
            follows(&both, &format!("UPDATE h SET id = {new}")).len(),
            2,
            "{kind}"
        );
    }
}

#[test]
fn details_leave_a_value_before_their_header_gives_it_up() {
    let both = by_code("");
    let events = follows(
        &both,
        "UPDATE d SET code = 'c'; UPDATE h SET code = 'b' WHERE id = 1",
    );
    assert_eq!(events, ["u d 1", "u d 2", "u h 1"]);
    both.0.verify();
}

#[test]
fn a_unique_value_is_given_up_before_it_is_taken() {
    let both = by_code("");
    let change = "DELETE FROM d; UPDATE h SET code = 'z' WHERE id = 3; UPDATE h SET code = 'c' WHERE id = \
         1; INSERT INTO h VALUES (0, 'a')";
    assert_eq!(
        follows(&both, change),
        ["d d 1", "d d 2", "u h 3", "u h 1", "c h 0"]
    );
}

#[test]
fn details_follow_their_header_s_new_key() {
    let both = same_ddl(
        "CREATE TABLE h (id int PRIMARY KEY, code text NOT NULL UNIQUE);
         CREATE TABLE d (id int PRIMARY KEY, h int REFERENCES h ON UPDATE CASCADE ON DELETE CASCADE);
         CREATE TABLE line (h int REFERENCES h ON UPDATE CASCADE, n int, sku text UNIQUE, PRIMARY KEY (h, n))",
        "INSERT INTO h VALUES (1, 'a'), (2, 'b'); INSERT INTO d VALUES (1, 1), (2, 2); INSERT \
         INTO line VALUES (1, 1, 'x')",
    );
    assert_eq!(
        follows(&both, "UPDATE h SET id = id + 10"),
        [
            "d line 1,1",
            "d h 1",
            "c h 11",
            "d h 2",
            "c h 12",
            "u d 1",
            "u d 2",
            "c line 11,1"
        ]
    );
}

#[test]
fn a_cascade_may_reach_more_details_than_can_wait() {
    let both = same_ddl(
        "CREATE TABLE h (id int PRIMARY KEY, code text UNIQUE);
         CREATE TABLE d (id int PRIMARY KEY, code text REFERENCES h (code) ON UPDATE CASCADE)",
        "INSERT INTO h VALUES (1, 'a'); INSERT INTO d SELECT generate_series(1, 41000), 'a'",
    );
    let (source, target) = &both;
    source.cycle("UPDATE h SET code = 'b'");
    assert_eq!(source.apply(target, &[]), [1, 41001]);
    assert_eq!(
        target.value("SELECT count(*) FROM d WHERE code = 'b'"),
        "41000"
    );
}

#[test]
fn a_tree_s_parent_comes_first_however_its_child_spells_it() {
    let folding = "CREATE COLLATION folding (provider = icu, locale = 'und-u-ks-level2', deterministic = \
         false)";
    let has_icu =
        Rig::new("").value("SELECT count(*) > 0 FROM pg_collation WHERE collprovider = 'i'") == "t";
    let mut cases = vec![
        ("CREATE EXTENSION citext", "citext", "citext", "'z'", "'Z'"),
        (
            "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; REVOKE ALL ON SCHEMA ext FROM \
             {name}",
            "ext.citext",
            "ext.citext",
            "'z'",
            "'Z'",
        ),
        ("", "char(3)", "varchar", "'z'", "'z '"),
        ("", "numeric", "int", "9.0", "9"),
    ];
    cases.extend(has_icu.then_some((
        folding,
        "text COLLATE folding",
        "text COLLATE folding",
        "'z'",
        "'Z'",
    )));
    for (prepare, key_type, parent_type, parent, as_child_has_it) in cases {
        let rig = Rig::new(&format!(
            "{prepare}; CREATE TABLE node (id {key_type} PRIMARY KEY, parent {parent_type} REFERENCES node);
             INSERT INTO node VALUES ({parent}, NULL), ('1', {as_child_has_it})"
        ));
        assert_eq!(rig.next_changes()[1], "r node 1", "{key_type}");
        rig.execute("DELETE FROM node");
        assert_eq!(rig.next_changes()[0], "d node 1", "{key_type}");
    }
}

#[test]
fn a_key_whose_operators_are_off_the_search_path_is_found() {
    let both = same_ddl(
        "CREATE SCHEMA ext; CREATE EXTENSION ltree SCHEMA ext; CREATE DOMAIN trail AS ext.ltree;
         CREATE TABLE node (id ext.ltree PRIMARY KEY, n int); CREATE TABLE leaf (id trail PRIMARY KEY, n int)",
        "INSERT INTO node VALUES ('a.b', 1), ('a.c', 1); INSERT INTO leaf TABLE node",
    );
    follows(
        &both,
        "UPDATE node SET n = 2; UPDATE leaf SET n = 3; DELETE FROM node WHERE id::text = 'a.c'",
    );
}

#[test]
fn rings_across_tables_need_no_deferrable_constraint() {
    let both = same_ddl(
        "CREATE TABLE team (id int PRIMARY KEY, lead int);
         CREATE TABLE member (id int PRIMARY KEY, team int NOT NULL REFERENCES team);
         ALTER TABLE team ADD FOREIGN KEY (lead) REFERENCES member",
        "INSERT INTO team SELECT generate_series(1, 3); INSERT INTO member SELECT id, id FROM \
         team; UPDATE team SET lead = id",
    );
    follows(
        &both,
        "UPDATE team SET lead = NULL WHERE id < 3; DELETE FROM member WHERE id < 3; DELETE FROM \
         team WHERE id < 3",
    );
}

#[test]
fn a_swap_stops_and_names_the_constraint_that_lets_it_pass() {
    let (source, target) = same_ddl(
        "CREATE TABLE seat (id int PRIMARY KEY, place int UNIQUE)",
        "INSERT INTO seat VALUES (1, 1), (2, 2)",
    );
    source.cycle("UPDATE seat SET place = -place; UPDATE seat SET place = 3 + place");
    source.try_apply(&target, &[]).fails(
        1,
        &["make the constraint seat_place_key of public.seat DEFERRABLE"],
    );
    target
        .execute("ALTER TABLE seat DROP CONSTRAINT seat_place_key, ADD UNIQUE (place) DEFERRABLE");
    source.apply(&target, &[]);
    target.assert_equals(&source, &["seat"]);
}

#[test]
fn a_value_that_passes_between_headers_while_details_keep_it() {
    let hand_over = "DELETE FROM d; DELETE FROM h WHERE id = 1; UPDATE h SET code = 'a'; INSERT INTO d VALUES \
         (1, 'a'), (2, 'a')";
    follows(&by_code(""), hand_over);

    let (source, target) = by_code("ON DELETE CASCADE");
    source.cycle(hand_over);
    source.try_apply(&target, &[]).fails(
        1,
        &["make the constraint d_code_fkey of public.d DEFERRABLE and NO ACTION"],
    );
    source.apply(&target, &["--as-replica"]);
    target.assert_equals(&source, &["h", "d"]);
}

#[test]
fn an_identity_key_changes_by_a_delete_and_an_insert() {
    let both = same_ddl(
        "CREATE TABLE h (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, code text UNIQUE);
         CREATE TABLE d (id int PRIMARY KEY, code text REFERENCES h (code))",
        "INSERT INTO h (code) VALUES ('a'); INSERT INTO d VALUES (1, 'a')",
    );
    follows(&both, "UPDATE h SET id = DEFAULT");
}

#[test]
fn a_method_that_sees_no_deletes_still_finds_the_old_half_of_a_key_change() {
    let tables =
        "CREATE TABLE h (id int PRIMARY KEY, code text UNIQUE, changed timestamptz DEFAULT now())";
    let source = Rig::new(&format!("{tables}; INSERT INTO h VALUES (1, 'a')"));
    let source = source
        .with_tables("{ name = 'h', method = 'timestamp', modified = 'changed', sweep = 'never' }")
        .loaded();
    // A mark exists only once every transaction that was open at the first look has ended.
    crate::rig::wait_until("the table has a mark", || {
        source.run_once().table("h")["swept"] == false
    });
    source.execute("INSERT INTO h VALUES (5, 'new')");
    assert_eq!(
        source.run_once().table("h")["swept"],
        false,
        "a value that nobody holds needs no sweep"
    );
    let both = (source, Rig::new(tables));
    assert_eq!(
        follows(&both, "UPDATE h SET id = 2, changed = now() WHERE id = 1"),
        ["d h 1", "c h 2"]
    );
}

#[test]
fn a_create_waits_for_the_later_cycle_that_frees_its_unique_value() {
    let source =
        Rig::new("CREATE TABLE h (id int PRIMARY KEY, code text); INSERT INTO h VALUES (1, 'a')")
            .loaded();
    let target = Rig::new("CREATE TABLE h (id int PRIMARY KEY, code text UNIQUE)");
    source.cycle("INSERT INTO h VALUES (2, 'a')");
    source.try_apply(&target, &[]).fails(1, &["h_code_key"]);
    source.cycle("DELETE FROM h WHERE id = 1");
    assert_eq!(source.apply(&target, &[]), [2, 2]);
    target.assert_equals(&source, &["h"]);
}

#[test]
fn a_reload_and_a_history_take_key_changes_too() {
    for actions in ["ON DELETE CASCADE", ""] {
        let (source, target) = by_code(actions);
        source.cycle("UPDATE h SET id = id + 1");
        source.apply(&target, &["--reload"]);
        target.assert_equals(&source, &["h", "d"]);
        assert!(
            find(&source.events(), "c h 2")
                .record
                .headers
                .contains_key("__debezium.oldkey")
        );

        source.apply(&target, &["--history"]);
        assert_eq!(
            target.column("SELECT id FROM h_history WHERE is_current ORDER BY 1"),
            ["2", "4"]
        );
        assert_eq!(
            target.column("SELECT id FROM h_history WHERE NOT is_current ORDER BY 1"),
            ["1", "3"]
        );
    }
}

#[test]
fn a_new_row_may_take_a_key_that_equals_the_one_that_another_row_leaves() {
    let both = same_ddl(
        "CREATE EXTENSION citext; CREATE TABLE h (id citext PRIMARY KEY, code int UNIQUE, note text);
         CREATE TABLE d (id int PRIMARY KEY, code int REFERENCES h (code))",
        "INSERT INTO h VALUES ('a', 1, 'old'); INSERT INTO d VALUES (1, 1)",
    );
    follows(
        &both,
        "UPDATE h SET id = 'b'; INSERT INTO h VALUES ('A', 2, 'new')",
    );
}

#[test]
fn a_cascade_may_respell_a_detail_s_key_while_another_sets_one_of_its_columns() {
    for (kind, old, new) in [("citext", "'b'", "'B'"), ("numeric", "1.0", "1.00")] {
        let both = same_ddl(
            &format!(
                "CREATE EXTENSION citext; CREATE TABLE h (id int PRIMARY KEY, name {kind} UNIQUE, code int UNIQUE);
                 CREATE TABLE d (name {kind} PRIMARY KEY REFERENCES h (name) ON UPDATE CASCADE,
                                 code int REFERENCES h (code) ON UPDATE CASCADE)"
            ),
            &format!("INSERT INTO h VALUES (1, {old}, 1); INSERT INTO d VALUES ({old}, 1)"),
        );
        follows(&both, &format!("UPDATE h SET name = {new}, code = 2"));
    }
}

#[test]
fn a_reload_hands_a_unique_value_from_row_to_row() {
    let (source, target) = same_ddl(
        "CREATE TABLE h (id int PRIMARY KEY, place int UNIQUE);
         CREATE TABLE d (id int PRIMARY KEY, h int REFERENCES h ON DELETE RESTRICT)",
        "INSERT INTO h SELECT n, n FROM generate_series(1, 9) n; INSERT INTO d SELECT id, id FROM \
         h",
    );
    source.cycle("UPDATE h SET place = -place; UPDATE h SET place = 1 - place");
    source.apply(&target, &["--reload"]);
    target.assert_equals(&source, &["h", "d"]);
}

#[test]
fn a_detail_changes_its_key_after_a_cascade_has_respelled_it() {
    let both = same_ddl(
        "CREATE EXTENSION citext; CREATE TABLE h (id citext PRIMARY KEY, code int UNIQUE);
         CREATE TABLE d (h citext PRIMARY KEY REFERENCES h ON UPDATE CASCADE, code int UNIQUE)",
        "INSERT INTO h VALUES ('a', 1); INSERT INTO d VALUES ('a', 1)",
    );
    follows(
        &both,
        "UPDATE h SET id = 'b'; INSERT INTO h VALUES ('A', 2)",
    );
}
