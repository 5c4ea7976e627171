//! A target whose names, keys or columns are not quite the source's.

use super::portable::applies_and_verifies;
use crate::rig::{Case, Outcome, Rig, matrix, mysql};

/// A table's columns in their order, with commas.
fn columns(rig: &Rig, table: &str) -> String {
    let schema = if rig.is_mysql() { "{name}db" } else { "public" };
    let names = rig.column(&format!(
        "SELECT column_name FROM information_schema.columns
         WHERE table_schema = '{schema}' AND table_name = '{table}' ORDER BY ordinal_position"
    ));
    names.join(",")
}

fn verify(source: &Rig, target: &Rig) -> Outcome {
    source.command(&["verify", "--target", &target.owner_url()])
}

const TO_PUBLIC: [&str; 2] = ["--schema", "{name}db=public"];

#[test]
fn names_that_differ_by_case_fill_what_postgresql_has() {
    let table = "CREATE TABLE Coach (ID int PRIMARY KEY, PLATE_NO varchar(10))";
    let source = Rig::mysql(&format!(
        "{table}; INSERT INTO Coach VALUES (1, 'a'), (2, 'b')"
    ))
    .loaded();
    let target = Rig::postgres(&table.replace("int", "serial"));
    source.apply(&target, &TO_PUBLIC);
    source.cycle("UPDATE Coach SET PLATE_NO = 'c' WHERE ID = 1; ALTER TABLE Coach ADD Seats int");
    source.apply(&target, &[&TO_PUBLIC[..], &["--sync-sequences"]].concat());
    assert_eq!(target.dump("coach"), ["(1,c,)", "(2,b,)"]);
    assert_eq!(columns(&target, "coach"), "id,plate_no,Seats");
    assert_eq!(columns(&target, "Coach"), "");
    assert_eq!(target.value("SELECT nextval('coach_id_seq')"), "3");
    verify(&source, &target).succeeds();

    target.execute("UPDATE coach SET plate_no = NULL");
    verify(&source, &target).fails(3, &[]);
    source.apply(&target, &[&TO_PUBLIC[..], &["--reload"]].concat());
    verify(&source, &target).succeeds();
}

#[test]
fn names_that_differ_by_case_fill_what_mysql_has() {
    let table = "CREATE TABLE Coach (ID int PRIMARY KEY, PLATE_NO varchar(10))";
    let source = Rig::postgres(&format!("{table}; INSERT INTO Coach VALUES (1, 'a')")).loaded();
    let target = Rig::mysql(table);
    applies_and_verifies(&source, &target, &[]);
    assert_eq!(target.dump("Coach"), ["1|a"]);
}

#[test]
fn two_candidates_for_a_name_are_refused() {
    let source = Rig::postgres(r#"CREATE TABLE "Coach" (id int PRIMARY KEY, "Plate" text); INSERT INTO "Coach" VALUES (1, 'a')"#).loaded();
    for (tables, candidates) in [
        (
            r#"CREATE TABLE coach (id int, plate text, "PLATE" text)"#,
            "go to plate or to",
        ),
        (
            r#"CREATE TABLE coach (id int); CREATE TABLE "COACH" (id int)"#,
            "or to public.coach",
        ),
    ] {
        let target = Rig::postgres(tables);
        source.try_apply(&target, &[]).fails(2, &[candidates]);
        assert_eq!(target.value("SELECT count(*) FROM coach"), "0");
    }
}

#[test]
fn two_names_of_the_source_never_share_one_of_the_target() {
    let source = Rig::postgres(
        r#"CREATE TABLE item (id int PRIMARY KEY, kg int, "KG" int); INSERT INTO item VALUES (1, 2, 3);
           CREATE TABLE "Item" (id int PRIMARY KEY); INSERT INTO "Item" VALUES (7);
           CREATE TABLE "ITEM" (id int PRIMARY KEY, other int)"#,
    )
    .loaded();
    let target = Rig::postgres("CREATE TABLE item (id int PRIMARY KEY, kg int)");
    applies_and_verifies(&source, &target, &[]);
    target.assert_equals(&source, &["item", r#""Item""#, r#""ITEM""#]);

    let target = Rig::postgres(r#"CREATE TABLE "iTem" (id int PRIMARY KEY)"#);
    source
        .try_apply(&target, &[])
        .fails(2, &["would both go to", "iTem"]);
    let target = Rig::mysql("CREATE TABLE item (id int PRIMARY KEY, kg int)");
    source
        .try_apply(&target, &["--table", "item"])
        .fails(2, &["columns kg and", "would both go to"]);
}

#[test]
fn a_name_that_postgresql_cannot_have_gets_one_that_fits() {
    let long = "é".repeat(40);
    let source = Rig::mysql(&format!(
        "CREATE TABLE box (xmin int PRIMARY KEY, {long}a int, {long}b int); INSERT INTO box VALUES (1, 2, 3);
         CREATE TABLE {long} (id int PRIMARY KEY); INSERT INTO {long} VALUES (4)"
    ))
    .loaded();
    let target = Rig::postgres("");
    let outcome = source.try_apply(&target, &TO_PUBLIC).succeeds();
    let names = columns(&target, "box");
    assert!(
        names.starts_with(&format!("source_xmin,{}_", "é".repeat(27))),
        "{names}"
    );
    let table = target.value("SELECT tablename FROM pg_tables WHERE tablename LIKE 'é%'");
    outcome.says(&Vec::from_iter(names.split(',').chain([table.as_str()])));

    source.cycle(&format!("UPDATE box SET {long}b = 5"));
    applies_and_verifies(&source, &target, &TO_PUBLIC);
    assert_eq!(target.dump("box"), ["(1,2,5)"]);
    assert_eq!(target.dump(&table), ["(4)"]);
    applies_and_verifies(&source, &target, &[&TO_PUBLIC[..], &["--history"]].concat());
}

#[test]
fn a_column_whose_name_postgresql_has_cut_is_filled() {
    let table = format!(
        "CREATE TABLE box (id int PRIMARY KEY, {} int)",
        "n".repeat(64)
    );
    let source = Rig::mysql(&format!("{table}; INSERT INTO box VALUES (1, 2)")).loaded();
    let target = Rig::postgres(&table);
    applies_and_verifies(&source, &target, &TO_PUBLIC);
    assert_eq!(target.dump("box"), ["(1,2)"]);
}

#[test]
fn a_name_that_mysql_cannot_have_gets_one_that_fits() {
    let long = "t".repeat(63);
    let source = Rig::postgres(&format!(
        r#"CREATE TABLE {long} (id int PRIMARY KEY, "kg " int, "📦" int, db_row_id int, "VALID_TO" int);
           INSERT INTO {long} VALUES (1, 2, 3, 4, 5)"#
    ))
    .loaded();
    let target = Rig::mysql("");
    applies_and_verifies(&source, &target, &[]);
    assert_eq!(target.dump(&long), ["1|2|3|4|5"]);
    applies_and_verifies(&source, &target, &["--history"]);
}

/// The second key comes with the first, in a later cycle, and in a load.
fn never_merges(rig: fn(&str) -> Rig, prepare: &str, key_type: &str, [first, second]: [&str; 2]) {
    let source = Rig::postgres(&format!(
        "CREATE TABLE person (name text PRIMARY KEY, n int); INSERT INTO person VALUES ('{first}', 1)"
    ))
    .loaded();
    let table = format!("{prepare} CREATE TABLE person (name {key_type} PRIMARY KEY, n int)");
    let (target, empty) = (rig(&table), rig(&table));
    source.apply(&target, &[]);
    source.cycle(&format!("INSERT INTO person VALUES ('{second}', 2)"));
    for options in [&[][..], &["--reload"]] {
        source.try_apply(&target, options).fails(1, &["person"]);
        assert_eq!(target.column("SELECT n FROM person"), ["1"], "{key_type}");
    }
    source
        .try_apply(&empty, &["--reload"])
        .fails(1, &["person"]);
    assert_eq!(
        empty.value("SELECT count(*) FROM person"),
        "0",
        "{key_type}"
    );
}

#[test]
fn keys_that_postgresql_holds_equal_are_refused() {
    never_merges(
        Rig::postgres,
        "CREATE EXTENSION citext;",
        "citext",
        ["Bob", "bob"],
    );
    never_merges(Rig::postgres, "", "numeric", ["1.0", "1.00"]);
    never_merges(Rig::postgres, "", "char(5)", ["a", "a "]);
    let folding = "CREATE COLLATION folding (provider = icu, locale = 'und-u-ks-level2', deterministic = false);";
    if Rig::postgres("").value("SELECT count(*) > 0 FROM pg_collation WHERE collprovider = 'i'")
        == "t"
    {
        never_merges(
            Rig::postgres,
            folding,
            "text COLLATE folding",
            ["Bob", "bob"],
        );
    }
}

#[test]
fn keys_that_mysql_holds_equal_are_refused() {
    never_merges(
        Rig::mysql,
        "",
        "varchar(5) COLLATE utf8mb4_general_ci",
        ["Bob", "bob"],
    );
    never_merges(
        Rig::mysql,
        "",
        "varchar(5) COLLATE utf8mb4_bin",
        ["a", "a "],
    );
    never_merges(Rig::mysql, "", "int", ["1", "01"]);
    never_merges(
        Rig::mysql,
        "",
        "date",
        ["2024-01-10", "2024-01-10 00:00:00"],
    );
}

#[test]
fn a_loose_key_takes_rows_that_it_can_keep_apart() {
    let source = Rig::postgres(
        "CREATE TABLE person (name text PRIMARY KEY, n int); INSERT INTO person VALUES ('Bob', 1)",
    )
    .loaded();
    let rig = |key| {
        Rig::postgres(&format!(
            "CREATE EXTENSION citext; CREATE TABLE person (name citext {key}, n int)"
        ))
    };
    let (unique, marking, plain) = (rig("PRIMARY KEY"), rig("PRIMARY KEY"), rig(""));
    for change in ["", "UPDATE person SET name = 'BOB'"] {
        source.cycle(change);
        applies_and_verifies(&source, &unique, &[]);
        applies_and_verifies(&source, &marking, &["--soft-delete", "gone"]);
    }
    source.cycle("INSERT INTO person VALUES ('bob', 2)");
    source.cycle("UPDATE person SET n = 3 WHERE name = 'bob'");
    source
        .try_apply(&unique, &[])
        .fails(1, &["citext", "the source's type"]);
    source.apply(&plain, &[]);
    plain.assert_equals(&source, &["person"]);
}

fn accounts() -> Rig {
    Rig::postgres(
        "CREATE TABLE account (id int PRIMARY KEY, password text, nick text, age int);
         INSERT INTO account VALUES (1, 'secret', 'bo', 30)",
    )
    .loaded()
}

const EXCLUDED: &str = "{ name = 'account', exclude = ['password'] }";

matrix!(a_column_that_apply_created_goes_and_returns_with_the_sources: postgres, mysql);
fn a_column_that_apply_created_goes_and_returns_with_the_sources(case: Case) {
    let (source, target) = (accounts(), case.rig(""));
    source.apply(&target, &[]);
    source.apply(&target, &["--history"]);
    source.set_tables(EXCLUDED);
    source.run_once();
    source
        .try_apply(&target, &[])
        .succeeds()
        .says(&["dropped password"]);
    assert_eq!(columns(&target, "account"), "id,nick,age");

    source.cycle("ALTER TABLE account DROP age; ALTER TABLE account RENAME nick TO alias");
    let late = case.rig("");
    for copy in [&target, &late] {
        applies_and_verifies(&source, copy, &[]);
        assert_eq!(columns(copy, "account"), "id,alias");
    }
    source.apply(&target, &["--history"]);
    let past = "SELECT password FROM account_history WHERE age = 30 AND nick = 'bo'";
    assert_eq!(target.column(past), ["secret"]);

    source.set_tables("{ name = 'account' }");
    source.run_once();
    applies_and_verifies(&source, &target, &[]);
    assert_eq!(target.column("SELECT password FROM account"), ["secret"]);
}

matrix!(a_dropped_column_is_filled_again_though_no_row_has_an_event: postgres, mysql);
fn a_dropped_column_is_filled_again_though_no_row_has_an_event(case: Case) {
    let (source, target) = (accounts(), case.rig(""));
    let publish = |exclude: &str| {
        source.set_tables(&format!("{{ name = 'account', exclude = [{exclude}] }}"));
        source.run_once();
    };
    source.apply(&target, &[]);
    publish("'password'");
    let apply = source.launch_apply(&target, &["--once"]);
    apply.kill_at("before-commit").spawn().finish().crashed();
    assert_eq!(columns(&target, "account"), "id,password,nick,age");
    source.apply(&target, &[]);
    publish("'password', 'nick'");
    source.apply(&target, &[]);
    assert_eq!(columns(&target, "account"), "id,age");
    for (exclude, column, value) in [("'nick'", "password", "secret"), ("", "nick", "bo")] {
        publish(exclude);
        applies_and_verifies(&source, &target, &[]);
        let values = target.column(&format!("SELECT {column} FROM account"));
        assert_eq!(values, [value]);
    }
}

#[test]
fn a_column_that_rename_moves_away_and_back_keeps_its_values() {
    let (source, target) = (accounts(), Rig::postgres(""));
    for (options, name) in [
        (&[][..], "nick"),
        (&["--rename", "account.nick=alias"], "alias"),
        (&[], "nick"),
    ] {
        source.apply(&target, options);
        assert_eq!(columns(&target, "account").split(',').count(), 4);
        assert_eq!(target.value(&format!("SELECT {name} FROM account")), "bo");
    }
}

matrix!(two_way_sync_does_not_bring_back_a_column_that_a_side_drops: postgres, mysql);
fn two_way_sync_does_not_bring_back_a_column_that_a_side_drops(case: Case) {
    let [source, peer] =
        [(); 2].map(|()| case.rig("CREATE TABLE item (id int PRIMARY KEY, kg int)"));
    source.configure(&format!(
        "source.url = '{}'\npeer = {{ url = '{}', conflict = 'source' }}",
        source.owner_url(),
        peer.owner_url()
    ));
    source.cycle("INSERT INTO item VALUES (1, 1)");
    source.execute("INSERT INTO item VALUES (2, 2)");
    let connector = source.run_once_until("after-read");
    peer.execute("ALTER TABLE item DROP kg");
    connector.finish_from("after-read");
    assert_eq!(columns(&peer, "item"), "id");
}

matrix!(a_users_own_column_stays_and_is_said_to_be_unfilled: postgres, mysql);
fn a_users_own_column_stays_and_is_said_to_be_unfilled(case: Case) {
    let source = accounts();
    let target = case.rig("CREATE TABLE account (id int PRIMARY KEY, password text)");
    source.apply(&target, &[]);
    assert!(
        !verify(&source, &target)
            .succeeds()
            .stdout
            .contains("nothing fills")
    );
    source.set_tables(EXCLUDED);
    source.run_once();
    let note = "nothing fills column password";
    source.try_apply(&target, &[]).succeeds().says(&[note]);
    assert!(verify(&source, &target).succeeds().stdout.contains(note));
    assert_eq!(target.value("SELECT password FROM account"), "secret");
}

#[test]
fn a_column_that_another_connector_may_fill_stays() {
    let (source, other, target) = (accounts(), accounts(), Rig::postgres(""));
    other.cycle("UPDATE account SET id = 2");
    other.apply(&target, &[]);
    source.apply(&target, &[]);
    source.cycle("ALTER TABLE account DROP age");
    source
        .try_apply(&target, &[])
        .succeeds()
        .says(&["nothing fills column age"]);
    assert_eq!(target.value("SELECT age FROM account WHERE id = 2"), "30");
}

#[test]
fn a_column_that_a_view_needs_stops_apply_until_it_is_taken_over() {
    let (source, target) = (accounts(), Rig::postgres(""));
    source.apply(&target, &[]);
    target.execute("CREATE VIEW ages AS SELECT age FROM account");
    source.cycle("ALTER TABLE account DROP age");
    source
        .try_apply(&target, &[])
        .fails(1, &["must lose age", "remove its comment"]);
    target.execute("COMMENT ON COLUMN account.age IS NULL");
    source.apply(&target, &[]);
}

#[test]
fn a_negative_zero_keeps_its_sign_wherever_mysql_has_one() {
    let source = Rig::postgres(
        "CREATE TABLE zero (id int PRIMARY KEY, n float8); INSERT INTO zero VALUES (1, '-0')",
    )
    .loaded();
    let rig = |kind| Rig::mysql(&format!("CREATE TABLE zero (id int PRIMARY KEY, n {kind})"));
    // MariaDB's own writes lose the sign, too.
    let as_double = if mysql::is_mariadb() { "0" } else { "-0" };
    for (kind, stored) in [("double", as_double), ("text", "-0")] {
        let target = rig(kind);
        applies_and_verifies(&source, &target, &[]);
        target.execute("INSERT INTO zero VALUES (2, '-0')");
        assert_eq!(target.column("SELECT n FROM zero"), [stored; 2]);
    }
}

#[test]
fn what_only_postgresql_can_spell_is_exact_in_mysql_or_refused() {
    let source = Rig::postgres(
        "CREATE TABLE lease (id int PRIMARY KEY, until timestamptz, since date, slots int[]);
         INSERT INTO lease VALUES (1, 'infinity', '-infinity', '[0:1]={6,7}')",
    )
    .loaded();
    let rig = |columns| {
        Rig::mysql(&format!(
            "CREATE TABLE lease (id int PRIMARY KEY, {columns})"
        ))
    };
    let target = rig("until text, since text");
    applies_and_verifies(&source, &target, &[]);
    assert_eq!(
        target.dump("lease"),
        [r#"1|infinity|-infinity|[0:1]={"6","7"}"#]
    );
    for (text, refused) in [("since text", "until"), ("until text", "since")] {
        source
            .try_apply(&rig(text), &[])
            .fails(1, &["column", refused]);
    }
}

#[test]
fn what_only_mysql_can_hold_is_refused_where_it_would_lose_its_meaning() {
    let source = Rig::mysql(
        "SET sql_mode = 'ALLOW_INVALID_DATES';
         CREATE TABLE day (id int PRIMARY KEY, due date); INSERT INTO day VALUES (1, '2025-02-30');
         CREATE TABLE junk (id int PRIMARY KEY, note text CHARACTER SET cp1250); INSERT INTO junk VALUES (1, x'418141');
         CREATE TABLE firm (id int PRIMARY KEY, name text CHARACTER SET cp932, due date);
         INSERT INTO firm VALUES (1, x'fa583f', '0000-00-00')",
    )
    .loaded();
    let apply = |target: &Rig, table: &str| {
        let only = format!("*.{table}");
        source.try_apply(target, &[&TO_PUBLIC[..], &["--table", &only]].concat())
    };
    for (table, column) in [("day", "column due"), ("junk", "column note")] {
        let outcome = apply(&Rig::postgres(""), table);
        outcome.fails(1, &[column, "cannot hold the value exactly"]);
    }
    let target = Rig::postgres("");
    apply(&target, "firm").succeeds();
    assert_eq!(target.dump("firm"), ["(1,㈱?,)"]);

    source.set_tables("{ name = 'junk', as_text = ['note'] }, { name = 'day' }, { name = 'firm' }");
    source.run_once();
    apply(&target, "junk").succeeds();
    assert!(target.value("SELECT note FROM junk").ends_with("x'418141'"));
}
