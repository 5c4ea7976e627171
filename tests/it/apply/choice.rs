//! `--table`, `--schema`, `--soft-delete` and `--sync-sequences`, and what a subscriber need not
//! know.

use std::fs;

use crate::fixtures::PARCEL;
use crate::rig::{Outcome, Rig};

const ORDERS: &str = "
    CREATE TABLE head (id int PRIMARY KEY, note text);
    CREATE TABLE line (id int PRIMARY KEY, head_id int REFERENCES head ON DELETE CASCADE);";
const ROWS: &str =
    "INSERT INTO head VALUES (1, 'a'), (2, 'b'); INSERT INTO line VALUES (1, 1), (2, 2);";

fn orders() -> Rig {
    Rig::new(&format!("{ORDERS} {ROWS}")).loaded()
}

fn verify(source: &Rig, target: &Rig, options: &[&str]) -> Outcome {
    source.command(
        &[
            &["verify", "--wait", "0s", "--target", &target.owner_url()],
            options,
        ]
        .concat(),
    )
}

#[test]
fn subscribers_need_neither_the_sources_variables_nor_its_section() {
    let (source, target) = (Rig::parcels(), Rig::new(""));
    source.configure(
        "source.url = '${NO_URL}'\nmask_key = '${NO_KEY}'\ntable = [{ name = 'parcel', where = \
         '${NO_SQL}' }]",
    );
    source.run_fails(2, &["is not set"]);
    for _ in ["the connector's file", "a file of their own"] {
        source.apply(&target, &[]);
        verify(&source, &target, &[]).succeeds();
        assert_eq!(
            source
                .command(&["tail", "--once"])
                .succeeds()
                .json_lines()
                .len(),
            3
        );
        ["source", "table", "mask_key"]
            .into_iter()
            .for_each(|key| source.unconfigure(key));
    }
    fs::write(
        source.config_path(),
        "name = 'x'\nkafka.brokers = '${NO_BROKERS}'",
    )
    .unwrap();
    source
        .command(&["tail"])
        .fails(2, &["NO_BROKERS is not set"]);
}

#[test]
fn a_table_that_is_chosen_later_is_loaded_and_one_that_returns_loses_its_deleted_rows() {
    let source = orders();
    let target = Rig::new(
        "CREATE TABLE head (id int PRIMARY KEY, note text); INSERT INTO head VALUES (9, 'ours')",
    );
    source
        .try_apply(&target, &["--table", "lines"])
        .fails(2, &["public.lines is not among the published tables"]);
    source
        .try_apply(&target, &["--table", "l*"])
        .succeeds()
        .says(&["public.line refers to public.head", "leaves out"]);
    assert_eq!(target.dump("head"), ["(9,ours)"]);
    verify(&source, &target, &[]).succeeds();
    verify(&source, &target, &["--table", "head"]).fails(3, &[]);

    source.cycle("UPDATE head SET note = 'c' WHERE id = 1");
    source
        .launch_apply(&target, &["--once", "--table", "head"])
        .kill_at("after-commit")
        .spawn()
        .finish()
        .crashed();
    source.apply(&target, &["--table", "head"]);
    assert_eq!(target.dump("head"), ["(1,c)", "(2,b)", "(9,ours)"]);

    source.cycle("DELETE FROM head WHERE id IN (2, 9); INSERT INTO line VALUES (3, 1)");
    source.apply(&target, &["--table", "head"]);
    assert_eq!(target.dump("line"), ["(1,1)", "(2,2)"]);
    target.execute("DELETE FROM head WHERE id = 9");
    source.apply(&target, &[]);
    target.assert_equals(&source, &["head", "line"]);
    assert_eq!(source.apply(&target, &[]), [0, 0]);
}

#[test]
fn schema_writes_the_tables_elsewhere() {
    let (source, target) = (orders(), Rig::new(""));
    source.apply(&target, &["--schema", "Public=\"Raw = 1\""]);
    source.cycle("DELETE FROM line WHERE id = 1");
    source.apply(&target, &["--schema", "public=\"Raw = 1\""]);
    assert_eq!(target.dump("\"Raw = 1\".line"), ["(2,2)"]);
    assert!(
        verify(&source, &target, &["--table", "line"])
            .succeeds()
            .stdout
            .contains("public.line: 1 row")
    );
    verify(&source, &target, &["--schema", "public=other"]).fails(3, &[]);

    source.apply(&target, &[]);
    target.assert_equals(&source, &["head", "line"]);

    source.set_tables("{ name = '*.*' }");
    source.cycle(
        "CREATE SCHEMA b; CREATE TABLE b.head AS SELECT 1 AS id; ALTER TABLE b.head ADD PRIMARY KEY (id);
                  GRANT USAGE ON SCHEMA b TO {name}; GRANT SELECT ON b.head TO {name}",
    );
    source
        .try_apply(&target, &["--schema", "b=public"])
        .fails(2, &["would both be written to public.head"]);
    source
        .try_apply(&target, &["--schema", "c=d"])
        .fails(2, &["no published table is in c"]);
    source
        .try_apply(&target, &["--schema", "b"])
        .fails(2, &["public=replica"]);
    target.assert_equals(&source, &["head"]);
}

#[test]
fn two_subscribers_with_different_choices_do_not_take_turns() {
    let (source, target) = (orders(), Rig::new(""));
    let mut first = source.launch_apply(&target, &["--table", "head"]).spawn();
    first.wait_for_log("lsn=4");
    source.apply(&target, &["--table", "line"]);
    source.cycle("DELETE FROM line");
    first.finish().fails(1, &["another --table"]);
}

#[test]
fn soft_delete_marks_rows_and_brings_them_back() {
    const SOFT: [&str; 2] = ["--soft-delete", "gone"];
    let source = Rig::new(&format!(
        "{ORDERS} {ROWS} CREATE TABLE tally (n int); INSERT INTO tally VALUES (1), (1)"
    ));
    let source = source
        .with_tables("{ name = '*' }, { name = 'tally', key = 'all' }")
        .loaded();
    let target = Rig::new(&format!(
        "{ORDERS} ALTER TABLE head ADD gone boolean NOT NULL"
    ));
    let marked = |table: &str| {
        target.column(&format!(
            "SELECT id FROM {table} WHERE gone::text <> 'false' ORDER BY 1"
        ))
    };
    source.apply(&target, &SOFT);

    source.cycle("DELETE FROM head WHERE id = 1; DELETE FROM tally WHERE ctid = '(0,1)'");
    source.apply(&target, &SOFT);
    assert_eq!(target.dump("head"), ["(1,a,t)", "(2,b,f)"]);
    assert_eq!(marked("line"), ["1"]);
    assert_eq!(
        target.column("SELECT gone IS NULL FROM tally ORDER BY 1"),
        ["f", "t"]
    );
    verify(&source, &target, &[]).succeeds();

    source.cycle("INSERT INTO head VALUES (1, 'again'); UPDATE line SET id = 3");
    source.apply(&target, &SOFT);
    assert_eq!(target.dump("head"), ["(1,again,f)", "(2,b,f)"]);
    assert_eq!(marked("line"), ["1", "2"]);

    target.execute(
        "UPDATE head SET gone = true WHERE id = 2; INSERT INTO head VALUES (7, 'extra', false)",
    );
    verify(&source, &target, &[]).fails(3, &[]);
    source.apply(&target, &[SOFT[0], SOFT[1], "--reload"]);
    assert_eq!(
        target.dump("head"),
        ["(1,again,f)", "(2,b,f)", "(7,extra,t)"]
    );
    verify(&source, &target, &[]).succeeds();

    source
        .try_apply(&target, &[])
        .fails(2, &["only marked, in gone", "--reload"]);
    source.apply(&target, &["--reload"]);
    assert_eq!(target.column("SELECT id FROM line"), ["3"]);
    source
        .try_apply(&Rig::new(""), &["--soft-delete", "note"])
        .fails(2, &["publishes a column note"]);
    let odd = Rig::new(&format!("{ORDERS} ALTER TABLE head ADD gone int"));
    source
        .try_apply(&odd, &SOFT)
        .fails(1, &["needs a boolean or a timestamp"]);
}

#[test]
fn sync_sequences_lets_the_target_take_over() {
    const FALLING: &str = "
        CREATE SEQUENCE down INCREMENT -1;
        CREATE TABLE debt (id int PRIMARY KEY DEFAULT nextval('down'), n int GENERATED ALWAYS AS IDENTITY);";
    let source = Rig::new(&format!(
        "{PARCEL} {FALLING} INSERT INTO debt DEFAULT VALUES"
    ))
    .loaded();
    let target = Rig::new(&format!(
        "CREATE TABLE parcel (id bigserial PRIMARY KEY); {FALLING}"
    ));
    source.apply(&target, &[]);
    source.apply(&target, &["--sync-sequences"]);
    assert_eq!(target.value("SELECT nextval('parcel_id_seq')"), "4");

    let mut apply = source.launch_apply(&target, &["--sync-sequences"]).spawn();
    source.cycle("INSERT INTO parcel (id) VALUES (50)");
    apply.wait_for_log("lsn=5");
    source.cycle("DELETE FROM parcel WHERE id > 1; INSERT INTO debt DEFAULT VALUES");
    apply.wait_for_log("lsn=9");
    apply.stop();
    assert_eq!(
        target.value("INSERT INTO parcel DEFAULT VALUES RETURNING id"),
        "51"
    );
    assert_eq!(
        target.value("INSERT INTO debt DEFAULT VALUES RETURNING (id, n)"),
        "(-3,3)"
    );
}
