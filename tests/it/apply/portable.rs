//! What `apply` does alike on every database. A case names the target's database.

use crate::rig::{Case, Database, Rig, matrix, shop};

/// A source that has published `rows`, and a target with the same tables that has applied them.
pub fn copied(case: Case, tables: &str, rows: &str) -> (Rig, Rig) {
    let source = case.rig(tables);
    source.cycle(rows);
    let target = case.rig(tables);
    source.apply(&target, &[]);
    (source, target)
}

#[track_caller]
pub fn applies_and_verifies(source: &Rig, target: &Rig, options: &[&str]) {
    source.apply(target, options);
    let verify = ["verify", "--target", &target.owner_url()];
    source.command(&[&verify, options].concat()).succeeds();
}

/// A source with one row in a table without a key, where a repeated event would show.
fn log() -> Rig {
    let source = Rig::postgres("CREATE TABLE log AS SELECT 1 AS n");
    source.with_tables("{ name = 'log', key = 'all' }").loaded()
}

#[track_caller]
fn assert_same_log(source: &Rig, target: &Rig) {
    let query = "SELECT n FROM log ORDER BY n";
    assert_eq!(target.column(query), source.column(query));
}

matrix!(a_crash_on_either_side_of_the_commit_neither_loses_nor_repeats_a_cycle:
    postgres, mysql, sqlserver);
fn a_crash_on_either_side_of_the_commit_neither_loses_nor_repeats_a_cycle(case: Case) {
    let (source, target) = (log(), case.rig(""));
    for (point, left) in [("before-commit", 2), ("after-commit", 0)] {
        source.cycle("INSERT INTO log VALUES (1)");
        source
            .launch_apply(&target, &["--once"])
            .kill_at(point)
            .spawn()
            .finish()
            .crashed();
        assert_eq!(source.apply(&target, &[])[0], left);
        assert_same_log(&source, &target);
    }
}

matrix!(two_subscribers_never_apply_a_cycle_twice: postgres, mysql, sqlserver);
fn two_subscribers_never_apply_a_cycle_twice(case: Case) {
    let (source, target) = (log(), case.rig(""));
    source.apply(&target, &[]);
    source.cycle("INSERT INTO log VALUES (2)");
    // Both have read the position and the cycle before either writes.
    let mut both = [(); 2].map(|()| {
        source
            .launch_apply(&target, &["--once", "--json"])
            .pause_at("after-read")
            .spawn()
    });
    both.iter_mut()
        .for_each(|process| process.wait_at("after-read"));
    let cycles = both.map(|process| {
        process.finish_from("after-read").succeeds().json_lines()[0]["cycles"].clone()
    });
    assert_eq!(cycles, [1, 0]);
    assert_same_log(&source, &target);
}

matrix!(verify_keeps_looking_while_a_subscriber_writes: postgres, mysql, sqlserver);
fn verify_keeps_looking_while_a_subscriber_writes(case: Case) {
    let (source, target) = (log(), case.rig(""));
    source.apply(&target, &[]);
    source.cycle("INSERT INTO log VALUES (2)");
    let apply = source.launch_apply(&target, &["--once"]);
    let mut apply = apply.pause_at("before-commit").spawn();
    apply.wait_at("before-commit");
    let verify = ["verify", "--target", &target.owner_url(), "--wait", "3s"];
    let report = source.command(&verify).fails(3, &[]);
    assert!(report.stdout.contains("lacks cycles"), "{}", report.stdout);
    apply.finish_from("before-commit").succeeds();
    assert_same_log(&source, &target);
}

matrix!(a_reload_removes_extra_rows_and_extra_copies: postgres, mysql, sqlserver);
fn a_reload_removes_extra_rows_and_extra_copies(case: Case) {
    let source = Rig::postgres(
        "CREATE TABLE item (id int, code text, kg int, PRIMARY KEY (id, code));
         INSERT INTO item VALUES (1, 'a', 1), (2, 'b', 2);
         CREATE TABLE log (n int); INSERT INTO log VALUES (1), (1), (2), (3)",
    );
    let source = source
        .with_tables("{ name = 'item' }, { name = 'log', key = 'all' }")
        .loaded();
    let target = case.rig("");
    source.apply(&target, &[]);
    target.execute(
        "INSERT INTO item VALUES (1, 'A', 7), (3, 'c', 3); UPDATE item SET kg = 9 WHERE id = 2;
         INSERT INTO log VALUES (1), (1), (4), (NULL); DELETE FROM log WHERE n = 3",
    );
    source.apply(&target, &["--reload"]);
    assert_eq!(
        target.column("SELECT CONCAT(id, code, kg) FROM item ORDER BY id"),
        ["1a1", "2b2"]
    );
    assert_same_log(&source, &target);
}

matrix!(a_mark_must_be_a_column_of_its_own_that_can_mark: postgres, mysql, sqlserver);
fn a_mark_must_be_a_column_of_its_own_that_can_mark(case: Case) {
    let (source, target) = (log(), case.rig("CREATE TABLE log (n int, gone varchar(9))"));
    source
        .try_apply(&target, &["--soft-delete", "gone"])
        .fails(1, &["needs a boolean or a timestamp"]);
    assert_eq!(target.value("SELECT count(*) FROM log"), "0");
    source
        .command(&[
            "verify",
            "--target",
            &target.owner_url(),
            "--soft-delete",
            "gone",
        ])
        .fails(1, &["needs a boolean or a timestamp"]);
    source
        .try_apply(&case.rig(""), &["--soft-delete", "n"])
        .fails(2, &["publishes a column n"]);
}

matrix!(rings_and_swaps_go_in_and_are_checked: postgres, mysql, sqlserver);
fn rings_and_swaps_go_in_and_are_checked(case: Case) {
    let deferrable = if case.database == Database::Postgres {
        "DEFERRABLE"
    } else {
        ""
    };
    let tables = format!(
        "CREATE TABLE team (id int PRIMARY KEY, boss int, place int NOT NULL UNIQUE {deferrable});
         CREATE TABLE member (id int PRIMARY KEY, team int,
                              FOREIGN KEY (team) REFERENCES team (id) ON DELETE CASCADE);
         ALTER TABLE team ADD CONSTRAINT led FOREIGN KEY (boss) REFERENCES member (id)"
    );
    let ring = |id: u8| {
        format!(
            "INSERT INTO team VALUES ({id}, NULL, {id}); INSERT INTO member VALUES ({id}, {id});
             UPDATE team SET boss = id"
        )
    };
    let (source, target) = copied(case, &tables, &ring(1));
    let keys = match case.database {
        Database::Postgres => {
            "SELECT pg_get_constraintdef(oid) FROM pg_constraint
             WHERE contype = 'f' ORDER BY 1"
        }
        Database::MySql => {
            "SELECT CONCAT(CONSTRAINT_NAME, DELETE_RULE)
             FROM information_schema.REFERENTIAL_CONSTRAINTS
             WHERE CONSTRAINT_SCHEMA = DATABASE() ORDER BY 1"
        }
        Database::SqlServer => {
            "SELECT CONCAT(name, delete_referential_action)
             FROM sys.foreign_keys ORDER BY name"
        }
    };
    let before = target.column(keys);
    assert_eq!(before.len(), 2);
    source.cycle(&ring(2));
    source.cycle("UPDATE team SET place = -place; UPDATE team SET place = 3 + place");
    for options in [&[][..], &["--reload"]] {
        source.apply(&target, options);
        target.assert_equals(&source, &["team", "member"]);
    }
    source.cycle("ALTER TABLE team DROP CONSTRAINT led; INSERT INTO team VALUES (3, 99, 3)");
    for options in [&[][..], &["--reload"]] {
        source.try_apply(&target, options).fails(1, &["led"]);
        assert_eq!(target.value("SELECT count(*) FROM team"), "2");
    }
    assert_eq!(target.column(keys), before);
}

matrix!(no_action_of_the_targets_changes_a_row_without_an_event: postgres, mysql, sqlserver);
fn no_action_of_the_targets_changes_a_row_without_an_event(case: Case) {
    let pallets = "CREATE TABLE pallet (id int PRIMARY KEY)";
    let (source, target) = copied(case, pallets, "INSERT INTO pallet VALUES (1), (2)");
    target.execute(
        "CREATE TABLE note (pallet int,
                            FOREIGN KEY (pallet) REFERENCES pallet (id) ON DELETE CASCADE);
         INSERT INTO note VALUES (1)",
    );
    source.cycle("DELETE FROM pallet");
    let facts: &[&str] = match case.database {
        Database::Postgres => &["public.note", "(column pallet)"],
        Database::MySql => &["public.note", "refers to (1)"],
        Database::SqlServer => &[],
    };
    source
        .try_apply(&target, &[])
        .fails(1, &[facts, &["foreign key"]].concat());
    assert_eq!(
        [target.dump("pallet").len(), target.dump("note").len()],
        [2, 1]
    );
}

matrix!(a_busy_shop_is_copied_once_through_kills_with_its_foreign_keys_on:
    postgres, mysql, sqlserver);
fn a_busy_shop_is_copied_once_through_kills_with_its_foreign_keys_on(case: Case) {
    let source = Rig::shop(case.database)
        .with("kafka.max_transaction_events = 30")
        .loaded();
    let target = Rig::empty_shop(case.database);
    let writers = shop::Writers::start(&source, 2, shop::seed());
    for point in ["before-commit", "after-commit"].repeat(3) {
        writers.wait_for_commits(20);
        source.run_once();
        source
            .launch_apply(&target, &["--once"])
            .kill_at(point)
            .spawn()
            .finish()
            .crashed();
    }
    writers.stop();
    source.run_once();
    source.apply(&target, &[]);
    target.assert_equals(&source, &["customer", "orders", "order_line", "invoice"]);
    assert_eq!(source.apply(&target, &[]), [0, 0]);
    target.execute("UPDATE orders SET status = 'by hand'");
    assert!(
        source
            .command(&["verify", "--target", &target.owner_url()])
            .fails(3, &[])
            .stdout
            .contains("status")
    );
}

matrix!(history_soft_deletes_whole_rows_and_new_columns: postgres, mysql, sqlserver);
fn history_soft_deletes_whole_rows_and_new_columns(case: Case) {
    let (database, widen) = match case.database {
        Database::MySql => (Database::MySql, "MODIFY kg bigint"),
        Database::Postgres | Database::SqlServer => (Database::Postgres, "ALTER kg TYPE bigint"),
    };
    let source = Rig::of(
        database,
        "CREATE TABLE item (id int PRIMARY KEY, kg int); INSERT INTO item VALUES (1, 1), (2, 2);
         CREATE TABLE tally (mark text);
         INSERT INTO tally VALUES ('x'), ('x'), ('x '), ('X'), (NULL), (NULL)",
    );
    let source = source
        .with_tables("{ name = 'item' }, { name = 'tally', key = 'all' }")
        .loaded();
    let (replica, marked) = (case.rig(""), case.rig(""));
    let apply = || {
        applies_and_verifies(&source, &replica, &[]);
        applies_and_verifies(&source, &replica, &["--history"]);
        applies_and_verifies(&source, &marked, &["--soft-delete", "gone"]);
    };
    apply();
    source.cycle(
        "UPDATE item SET kg = 5 WHERE id = 1; DELETE FROM item WHERE id = 2;
         DELETE FROM tally; INSERT INTO tally VALUES ('x'), ('x '), ('X'), (NULL)",
    );
    apply();
    assert_eq!(
        marked.column("SELECT id FROM item WHERE gone IS NULL"),
        ["1"]
    );
    assert_eq!(
        marked.column("SELECT id FROM item WHERE gone IS NOT NULL"),
        ["2"]
    );
    source.cycle(&format!(
        "ALTER TABLE item ADD note text, {widen};
         INSERT INTO item VALUES (2, 9000000000, 'back')"
    ));
    apply();
    let items = "SELECT * FROM item ORDER BY id";
    assert_eq!(replica.rows(items), source.rows(items));
    let mut marks = replica.rows("SELECT * FROM tally").concat();
    marks.sort();
    assert_eq!(
        marks,
        [None, Some("X"), Some("x"), Some("x ")].map(|mark| mark.map(String::from))
    );
    let versions = replica.column(
        "SELECT CONCAT(id, ' ', kg, CASE WHEN is_current = '1' THEN ' current' ELSE '' END,
                       CASE WHEN valid_to IS NULL THEN '' ELSE ' ended' END)
         FROM item_history ORDER BY id, valid_from",
    );
    assert_eq!(
        versions,
        [
            "1 1 ended",
            "1 5 current",
            "2 2 ended",
            "2 9000000000 current"
        ]
    );
}
