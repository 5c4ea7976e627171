//! Rows that the target refuses: `--on-refused`, and `parked`. A case names the target's database.

use serde_json::Value;

use crate::monitoring::monitored::Monitored;
use crate::rig::{Case, Database, Outcome, Rig, matrix, wait_until};

const PARK: [&str; 2] = ["--on-refused", "park"];
const ITEM: &str = "CREATE TABLE item (id int PRIMARY KEY, kg int)";
const LIGHT_ITEM: &str =
    "CREATE TABLE item (id int PRIMARY KEY, kg int, CONSTRAINT light CHECK (kg < 100))";
const LINE: &str = "CREATE TABLE line (id int PRIMARY KEY, item int,
                                       FOREIGN KEY (item) REFERENCES item (id) ON DELETE CASCADE";

fn items(rig: &Rig) -> Vec<String> {
    rig.column("SELECT CONCAT(id, ':', kg) FROM item ORDER BY id")
}

fn listed(source: &Rig, target: &Rig) -> Vec<Value> {
    let list = source.command(&["parked", "--json", "--target", &target.owner_url()]);
    let list = list.succeeds().json_lines();
    list[0]["parked"].as_array().unwrap().clone()
}

/// Applies what has ended, after which these rows must be parked, as in "create item 1".
#[track_caller]
fn parks(source: &Rig, target: &Rig, expected: &[&str]) -> Outcome {
    let outcome = source.try_apply(target, &PARK);
    let outcome = match expected {
        [] => outcome.succeeds(),
        _ => outcome.fails(1, &["parked row"]),
    };
    let summary = |row: &Value| {
        let [operation, table] = ["operation", "table"].map(|it| row[it].as_str().unwrap());
        format!(
            "{operation} {} {}",
            table.split_once('.').unwrap().1,
            row["key"]["id"]
        )
    };
    let mut rows = Vec::from_iter(listed(source, target).iter().map(summary));
    rows.sort();
    assert_eq!(rows, expected);
    outcome
}

/// A source whose item 1 is too heavy for the target, and has a line.
fn orders(case: Case, constraint: &str) -> (Rig, Rig) {
    let source = Rig::new(&format!(
        "{ITEM}; {LINE}); INSERT INTO item VALUES (1, 100), (2, 2); INSERT INTO line VALUES (1, 1), (2, 2)"
    ));
    (
        source.loaded(),
        case.rig(&format!("{LIGHT_ITEM}; {LINE} {constraint})")),
    )
}

matrix!(a_refused_row_waits_with_its_details_until_an_event_replaces_it: postgres, mysql);
fn a_refused_row_waits_with_its_details_until_an_event_replaces_it(case: Case) {
    let (source, target) = orders(case, "");
    source
        .try_apply(&target, &[])
        .fails(1, &["light", "--on-refused park"]);
    assert!(items(&target).is_empty());
    for point in ["before-commit", "after-commit"] {
        let apply = source.launch_apply(&target, &PARK);
        apply.kill_at(point).spawn().finish().crashed();
    }
    parks(&source, &target, &["create item 1", "create line 1"]);
    assert_eq!(items(&target), ["2:2"]);
    let text = source
        .command(&["parked", "--target", &target.owner_url()])
        .succeeds()
        .stdout;
    for fact in ["light", "remedy: correct the target", "2 parked rows"] {
        assert!(text.contains(fact), "{text}");
    }
    source.try_apply(&target, &[]).fails(1, &["light"]);
    let report = source
        .command(&["verify", "--target", &target.owner_url()])
        .fails(3, &[]);
    assert!(
        report.stdout.contains("`strandline parked`"),
        "{}",
        report.stdout
    );

    source.cycle("UPDATE item SET kg = kg + 1");
    parks(&source, &target, &["create item 1", "create line 1"]);
    source.cycle("UPDATE item SET kg = 5 WHERE id = 1");
    parks(&source, &target, &[]);
    assert_eq!(items(&target), ["1:5", "2:3"]);
    assert_eq!(target.column("SELECT id FROM line ORDER BY id"), ["1", "2"]);
}

matrix!(a_service_retries_without_events_and_no_row_goes_back: postgres, mysql);
fn a_service_retries_without_events_and_no_row_goes_back(case: Case) {
    let source = Rig::new(&format!(
        "{ITEM}; INSERT INTO item SELECT n, n FROM generate_series(1, 5) n"
    ));
    let (source, target) = (source.loaded(), case.rig(LIGHT_ITEM));
    source.apply(&target, &[]);
    source.cycle("UPDATE item SET kg = 100; INSERT INTO item VALUES (6, 100)");
    source
        .try_apply(&target, &PARK)
        .fails(1, &["6 parked rows"]);
    source.cycle(
        "UPDATE item SET kg = 7 WHERE id = 1; DELETE FROM item WHERE id IN (2, 6);
         UPDATE item SET id = 13 WHERE id = 3; UPDATE item SET kg = 200 WHERE id = 4",
    );
    source.cycle("UPDATE item SET kg = 8 WHERE id = 13; ALTER TABLE item ADD note text, ALTER kg TYPE bigint");
    parks(&source, &target, &["update item 4", "update item 5"]);
    assert_eq!(items(&target), ["1:7", "4:4", "5:5", "13:8"]);

    let options = [&PARK[..], &["--listen", "127.0.0.1:0"]].concat();
    let apply = Monitored::start(&source, source.launch_apply(&target, &options));
    apply.wait_for_status("it has tried them", |status| status["ready"] == true);
    let parked = || apply.metric("apply_parked_rows", "");
    assert_eq!(parked(), 2.0);
    target.execute("ALTER TABLE item DROP CONSTRAINT light");
    wait_until("nothing is parked", || parked() == 0.0);
    assert_eq!(items(&target), items(&source));
    source
        .command(&["verify", "--target", &target.owner_url()])
        .succeeds();
}

#[test]
fn a_deferred_foreign_key_parks_the_detail_and_not_the_cycle() {
    let (source, target) = orders(Case::postgres(), "DEFERRABLE INITIALLY DEFERRED");
    parks(&source, &target, &["create item 1", "create line 1"]);
    source.cycle("INSERT INTO line VALUES (3, 1), (4, 2)");
    parks(
        &source,
        &target,
        &["create item 1", "create line 1", "create line 3"],
    );
    source.cycle("UPDATE item SET kg = 1");
    parks(&source, &target, &[]);
    target.assert_equals(&source, &["item", "line"]);
}

matrix!(a_delete_waits_while_it_would_cascade_to_a_parked_detail: postgres, mysql);
fn a_delete_waits_while_it_would_cascade_to_a_parked_detail(case: Case) {
    let (source, target) = orders(case, "");
    parks(&source, &target, &["create item 1", "create line 1"]);
    source.cycle(
        "UPDATE line SET item = 1; DELETE FROM item WHERE id = 2; INSERT INTO item VALUES (3, 3)",
    );
    let parked = [
        "create item 1",
        "create line 1",
        "delete item 2",
        "update line 2",
    ];
    parks(&source, &target, &parked);
    assert_eq!(items(&target), ["2:2", "3:3"]);
    assert_eq!(target.column("SELECT item FROM line"), ["2"]);
    target.execute("ALTER TABLE item DROP CONSTRAINT light");
    source.apply(&target, &[]);
    assert_eq!(items(&target), ["1:100", "3:3"]);
    assert_eq!(target.column("SELECT item FROM line"), ["1", "1"]);
}

matrix!(a_ring_behind_a_parked_row_goes_in: postgres, mysql);
fn a_ring_behind_a_parked_row_goes_in(case: Case) {
    let node =
        "CREATE TABLE node (id int PRIMARY KEY, next int, FOREIGN KEY (next) REFERENCES node (id)";
    let source = Rig::new(&format!("{node})"));
    let target = case.rig(&format!("{node}, CHECK (id <> 1))"));
    source.cycle("INSERT INTO node VALUES (1, NULL), (2, 1), (3, 4), (4, 3), (5, 2)");
    parks(
        &source,
        &target,
        &["create node 1", "create node 2", "create node 5"],
    );
    assert_eq!(target.column("SELECT id FROM node ORDER BY id"), ["3", "4"]);
}

matrix!(a_reload_or_leaving_the_table_out_leaves_nothing_parked: postgres, mysql);
fn a_reload_or_leaving_the_table_out_leaves_nothing_parked(case: Case) {
    let (source, target) = orders(case, "");
    parks(&source, &target, &["create item 1", "create line 1"]);
    let without_lines = [&PARK[..], &["--except", "line"]].concat();
    source
        .try_apply(&target, &without_lines)
        .fails(1, &["1 parked row;"]);
    source.cycle("UPDATE item SET kg = 1");
    target.execute("ALTER TABLE item DROP CONSTRAINT light");
    source.apply(&target, &["--reload"]);
    parks(&source, &target, &[]);
    assert_eq!(items(&target), ["1:1", "2:1"]);
}

matrix!(a_load_parks_what_is_refused_and_removes_other_rows_when_it_can: postgres, mysql);
fn a_load_parks_what_is_refused_and_removes_other_rows_when_it_can(case: Case) {
    let source = Rig::new(&format!(
        "{ITEM}; {LINE}); CREATE TABLE tag (id int PRIMARY KEY);
         INSERT INTO item VALUES (1, 100), (2, 2), (3, 300); INSERT INTO line VALUES (1, 1), (2, 2), (3, 3)"
    ));
    let source = source.loaded();
    let target = case.rig(&format!(
        "{LIGHT_ITEM}; {LINE}); CREATE TABLE tag (id int PRIMARY KEY); ALTER TABLE item ADD UNIQUE (kg);
         INSERT INTO item VALUES (3, 3), (9, 9); INSERT INTO tag VALUES (9)"
    ));
    let parked = ["create line 1", "update item 1", "update item 3"];
    source.apply(&target, &["--table", "tag"]);
    parks(&source, &target, &parked);
    assert_eq!(items(&target), ["2:2", "3:3", "9:9"]);

    let reload = [&PARK[..], &["--reload"]].concat();
    source
        .try_apply(&target, &reload)
        .fails(1, &["3 parked rows", "rows that the topics lack stay in"]);
    assert_eq!(items(&target), ["2:2", "3:3", "9:9"]);
    assert_eq!(target.column("SELECT id FROM line ORDER BY id"), ["2", "3"]);
    assert!(target.column("SELECT id FROM tag").is_empty());

    // Item 1 now needs the value of the row that is to be removed.
    source.cycle("UPDATE item SET kg = 9 WHERE id = 1; UPDATE item SET kg = 4 WHERE id = 3");
    parks(&source, &target, &[]);
    assert_eq!(items(&target), ["1:9", "2:2", "3:4"]);
    assert_eq!(target.column("SELECT count(*) FROM line"), ["3"]);
}

/// A target with columns of `apply`'s own, which refuses heavy items.
fn priced_items(case: Case) -> (Rig, Rig) {
    let source = Rig::new(
        "CREATE TABLE item (id int PRIMARY KEY, kg int, price numeric(10,2));
         INSERT INTO item VALUES (1, 1, 1), (2, 2, 2)",
    );
    let (source, target) = (source.loaded(), case.rig(""));
    source.apply(&target, &[]);
    target.execute("ALTER TABLE item ADD CONSTRAINT light CHECK (kg < 100)");
    (source, target)
}

/// Publishes a finer price, and a change of item 2.
fn widen_price(source: &Rig, change: &str) {
    source.execute(&format!(
        "ALTER TABLE item ALTER price TYPE numeric(12,4); UPDATE item SET {change} WHERE id = 2"
    ));
    source
        .command(&["resync", "item", "--accept-schema"])
        .succeeds();
    source.run_once();
}

matrix!(a_row_from_before_a_column_widened_does_not_narrow_it_again: postgres, mysql);
fn a_row_from_before_a_column_widened_does_not_narrow_it_again(case: Case) {
    let (source, target) = priced_items(case);
    source.cycle("UPDATE item SET kg = 100 WHERE id = 1");
    parks(&source, &target, &["update item 1"]);
    widen_price(&source, "price = 2.3456");
    target.execute("ALTER TABLE item DROP CONSTRAINT light");
    source.apply(&target, &[]);
    let prices = target.column("SELECT price FROM item ORDER BY id");
    assert_eq!(prices, ["1.0000", "2.3456"]);
    assert_eq!(items(&target), ["1:100", "2:2"]);
}

#[test]
fn a_row_that_waits_for_a_later_cycle_does_not_narrow_a_column_again() {
    let (source, target) = priced_items(Case::postgres());
    target.execute("ALTER TABLE item ADD UNIQUE (kg)");
    source.cycle("UPDATE item SET kg = 2 WHERE id = 1");
    widen_price(&source, "kg = 3, price = 2.3456");
    source.apply(&target, &[]);
    assert_eq!(target.dump("item"), ["(1,2,1.0000)", "(2,3,2.3456)"]);
}

const RENAME: [&str; 2] = ["--rename", "item.price=cost"];

matrix!(a_column_is_not_renamed_while_rows_are_parked: postgres, mysql);
fn a_column_is_not_renamed_while_rows_are_parked(case: Case) {
    let (source, target) = priced_items(case);
    source.cycle("UPDATE item SET kg = 100 WHERE id = 1");
    parks(&source, &target, &["update item 1"]);
    let options = [&PARK[..], &RENAME].concat();
    let reload = [&RENAME[..], &["--reload"]].concat();
    source.try_apply(&target, &reload).fails(1, &["light"]);
    source
        .try_apply(&target, &options)
        .fails(2, &["while rows are parked", "--reload"]);
    let prices = target.column("SELECT price FROM item ORDER BY id");
    assert_eq!(prices, ["1.00", "2.00"]);
    source.cycle("UPDATE item SET kg = 1 WHERE id = 1");
    source.apply(&target, &reload);
    let costs = target.column("SELECT cost FROM item ORDER BY id");
    assert_eq!(costs, prices);
}

matrix!(a_renamed_column_stays_until_the_new_one_is_loaded: postgres, mysql);
fn a_renamed_column_stays_until_the_new_one_is_loaded(case: Case) {
    let (source, target) = priced_items(case);
    source.cycle("UPDATE item SET kg = 100 WHERE id = 1");
    let options = [&PARK[..], &RENAME].concat();
    source
        .try_apply(&target, &options)
        .fails(1, &["1 parked row"]);
    let prices = target.column("SELECT price FROM item ORDER BY id");
    assert_eq!(prices, ["1.00", "2.00"]);
    target.execute("ALTER TABLE item DROP CONSTRAINT light");
    source
        .try_apply(&target, &options)
        .succeeds()
        .says(&["dropped price"]);
    let costs = target.column("SELECT cost FROM item ORDER BY id");
    assert_eq!(costs, prices);
}

matrix!(a_delete_cancels_the_refused_read_of_a_row_without_a_key: postgres, mysql);
fn a_delete_cancels_the_refused_read_of_a_row_without_a_key(case: Case) {
    let source = Rig::new("CREATE TABLE log (kg int); INSERT INTO log VALUES (1), (100)")
        .with_tables("{ name = 'log', key = 'all' }")
        .loaded();
    let log = "CREATE TABLE log (kg int, CONSTRAINT light CHECK (kg < 100));
               INSERT INTO log VALUES (7)";
    let (target, parking) = (case.rig(log), case.rig(log));
    source.try_apply(&target, &[]).fails(1, &["light"]);
    source
        .try_apply(&parking, &PARK)
        .fails(1, &["1 parked row"]);
    source.cycle("UPDATE log SET kg = 2 WHERE kg = 100");
    for (target, options) in [(&target, &[][..]), (&parking, &PARK)] {
        source.apply(target, options);
        let weights = target.column("SELECT kg FROM log ORDER BY kg");
        assert_eq!(weights, ["1", "2", "7"]);
    }
}

#[test]
fn a_zero_byte_that_is_corrected_in_the_source_stops_apply_no_longer() {
    let source = Rig::of(
        Database::MySql,
        "CREATE TABLE note (id int PRIMARY KEY, body text); CREATE TABLE log (body text);
         INSERT INTO note VALUES (1, CONCAT('a', CHAR(0))), (2, 'b');
         INSERT INTO log SELECT body FROM note",
    );
    let source = source
        .with_tables("{ name = 'note' }, { name = 'log', key = 'all' }")
        .loaded();
    let (target, parking) = (Rig::new(""), Rig::new(""));
    let database = source.expand("{name}db");
    let bodies = |rig: &Rig, table: &str| {
        rig.column(&format!("SELECT body FROM {database}.{table} ORDER BY 1"))
    };
    source.try_apply(&target, &[]).fails(1, &["in the source"]);
    source
        .try_apply(&parking, &PARK)
        .fails(1, &["2 parked rows"]);
    source.cycle("INSERT INTO note VALUES (3, CHAR(0)); UPDATE note SET body = 'c' WHERE id = 2");
    source.try_apply(&target, &[]).fails(1, &["in the source"]);
    source.cycle(
        "UPDATE note SET body = 'a' WHERE id = 1; DELETE FROM note WHERE id = 3;
         UPDATE log SET body = REPLACE(body, CHAR(0), '')",
    );
    for (target, options) in [(&target, &[][..]), (&parking, &PARK)] {
        source.apply(target, options);
        assert_eq!(bodies(target, "note"), ["a", "c"]);
        assert_eq!(bodies(target, "log"), ["a", "b"]);
    }
}

#[test]
fn parking_stops_at_its_limit_and_stays_within_its_memory() {
    let item = "CREATE TABLE item (id int PRIMARY KEY, kg int, body text)";
    let heavy = |first: u32, last: u32| {
        format!(
            "INSERT INTO item SELECT n, 100, repeat('x', 20000) FROM generate_series({first}, {last}) n"
        )
    };
    let source = Rig::new(&format!("{item}; {}", heavy(1, 130))).loaded();
    let target = Rig::new(&format!(
        "{item}; ALTER TABLE item ADD CONSTRAINT light CHECK (kg < 100)"
    ));
    let once = [&PARK[..], &["--once"]].concat();
    let (outcome, peak) = source
        .launch_apply(&target, &once)
        .spawn()
        .finish_with_peak_mib();
    outcome.fails(1, &["130 parked rows"]);
    assert!(peak < 128, "{peak} MiB");
    source.cycle(&heavy(131, 300));
    source
        .try_apply(&target, &PARK)
        .fails(1, &["5000 rows or 4 MiB", "light"]);
    target.execute("ALTER TABLE item DROP CONSTRAINT light");
    source.apply(&target, &PARK);
    assert_eq!(items(&target).len(), 300);
}
