//! The order of unique values in a table that is too large for the quick tests.

use crate::rig::{Case, Rig, series};

#[test]
fn a_slice_of_a_resync_takes_no_value_that_a_later_row_still_holds() {
    let rig = Rig::postgres(
        "CREATE TABLE seat (id int PRIMARY KEY, code int UNIQUE) WITH (fillfactor = 90);
         INSERT INTO seat SELECT n, n FROM generate_series(1, 260000) n",
    );
    let rig = rig.loaded();
    rig.execute(
        "UPDATE seat SET code = 0 WHERE id = 260000; UPDATE seat SET code = 260000 WHERE id = 1",
    );
    rig.configure("source.load_slice = '0s'");
    rig.command(&["resync", "seat"]).succeeds();
    let mut first_cycle = rig.run_once_until("cycle-end");
    let codes: Vec<_> = rig.events()[260_000..]
        .iter()
        .map(|event| event.after()["code"].as_i64().unwrap())
        .collect();
    let place = |code| {
        codes
            .iter()
            .position(|it| *it == code)
            .unwrap_or_else(|| panic!("{code} is not published"))
    };
    assert!(place(0) < place(260_000));
    first_cycle.resume("cycle-end");
}

#[test]
fn a_value_is_not_taken_before_the_unstamped_delete_that_frees_it() {
    takes_a_value_after_its_unstamped_delete(Case::postgres());
}

/// MySQL's default collation holds `Code` and `code` equal, so the mirror cannot find the holder.
#[test]
fn nor_is_it_under_a_collation_that_folds_case() {
    takes_a_value_after_its_unstamped_delete(Case::mysql());
}

fn takes_a_value_after_its_unstamped_delete(case: Case) {
    let rig = case.rig(&format!(
        "CREATE TABLE seat (id int PRIMARY KEY, code varchar(20) UNIQUE, stamp timestamp(6) NULL);
         INSERT INTO seat SELECT n, concat('code', n), '2020-01-01' FROM {}",
        series(1, 260_000)
    ));
    let settings = "name = 'seat', method = 'timestamp', modified = 'stamp', sweep = 'never'";
    let rig = rig.with(&format!("table = [{{ {settings} }}]")).loaded();
    rig.execute("INSERT INTO seat VALUES (300000, 'new', CURRENT_TIMESTAMP(6))");
    let audit = rig.run_once();
    assert_eq!(
        (audit.changes("seat"), &audit.table("seat")["swept"]),
        ([1, 0, 0], &false.into())
    );

    rig.execute("DELETE FROM seat WHERE id = 7; INSERT INTO seat VALUES (300001, 'code7', CURRENT_TIMESTAMP(6))");
    assert_eq!(rig.next_changes(), ["d seat 7", "c seat 300001"]);
}

#[test]
fn a_row_outside_where_does_not_hide_the_delete_that_frees_a_value() {
    let rig = Rig::mysql(&format!(
        "CREATE TABLE seat (id int PRIMARY KEY, code varchar(20) UNIQUE, stamp timestamp(6) NULL);
         INSERT INTO seat SELECT n, concat('code', n), '2020-01-01' FROM {}",
        series(1, 260_000)
    ));
    let seat = "name = 'seat', where = 'id > 1', method = 'timestamp', modified = 'stamp'";
    let rig = rig
        .with(&format!("table = [{{ {seat}, sweep = 'never' }}]"))
        .loaded();
    rig.execute(
        "DELETE FROM seat WHERE id = 7;
         INSERT INTO seat VALUES (300001, 'CODE7', CURRENT_TIMESTAMP(6))",
    );
    assert_eq!(rig.next_changes(), ["d seat 7", "c seat 300001"]);
}
