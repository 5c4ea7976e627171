//! `--except` and `--rename`. A case names the database of both the source and the target.

use crate::rig::{Case, Outcome, Rig, matrix};

const TABLES: &str = "
    CREATE TABLE item (id int PRIMARY KEY, nm varchar(9), kg int);
    CREATE TABLE secret (id int PRIMARY KEY);";
const ROWS: &str =
    "INSERT INTO item VALUES (1, 'a', 1), (2, 'b', 2); INSERT INTO secret VALUES (1)";

fn items(case: Case) -> Rig {
    case.rig(&format!("{TABLES} {ROWS}")).loaded()
}

fn verify(source: &Rig, target: &Rig) -> Outcome {
    source.command(&["verify", "--wait", "0s", "--target", &target.owner_url()])
}

fn renames<'a>(pairs: &[&'a str]) -> Vec<&'a str> {
    pairs.iter().flat_map(|pair| ["--rename", pair]).collect()
}

matrix!(a_table_that_is_left_out_is_neither_written_nor_compared: postgres, mysql);
fn a_table_that_is_left_out_is_neither_written_nor_compared(case: Case) {
    let (source, target) = (items(case), case.rig(TABLES));
    source
        .try_apply(&target, &["--except", "secrets"])
        .fails(2, &["secrets is not among", "correct --except"]);
    source.apply(&target, &["--except", "secret", "--except", "tmp_*"]);
    target.assert_equals(&source, &["item"]);
    assert!(target.dump("secret").is_empty());
    verify(&source, &target).succeeds();
    source.apply(&target, &[]);
    target.assert_equals(&source, &["item", "secret"]);
}

matrix!(a_table_is_copied_within_its_database_by_an_update_flag: postgres, mysql);
fn a_table_is_copied_within_its_database_by_an_update_flag(case: Case) {
    let rig = case.rig(
        "CREATE TABLE tbl_source (id int PRIMARY KEY, nm varchar(9), changed char(1) DEFAULT 'Y');
         CREATE TABLE tbl_target (ident int PRIMARY KEY, name varchar(9));
         INSERT INTO tbl_source (id, nm) VALUES (1, 'a'), (2, 'b')",
    );
    if rig.is_postgres() {
        rig.execute("GRANT UPDATE (changed) ON tbl_source TO {name}");
    } else {
        rig.configure(&format!("source.url = '{}'", rig.owner_url()));
    }
    let rig = rig.with_tables(
        "{ name = 'tbl_source', method = 'flag', sweep = '0s', \
           flag = { column = 'changed', pending = 'Y', done = 'N' } }",
    );
    let options = renames(&[
        "TBL_SOURCE=TBL_TARGET",
        "tbl_source.id=ident",
        "tbl_source.nm=name",
    ]);
    let copy = "SELECT CONCAT(ident, name) FROM tbl_target ORDER BY ident";
    rig.run_once();
    rig.apply(&rig, &options);
    assert_eq!(rig.column(copy), ["1a", "2b"]);
    rig.cycle(
        "UPDATE tbl_source SET nm = 'c', changed = 'Y' WHERE id = 1;
         DELETE FROM tbl_source WHERE id = 2; INSERT INTO tbl_source (id, nm) VALUES (3, 'd')",
    );
    rig.apply(&rig, &options);
    assert_eq!(rig.column(copy), ["1c", "3d"]);
    assert_eq!(rig.column("SELECT changed FROM tbl_source"), ["N", "N"]);
    verify(&rig, &rig).succeeds();

    rig.execute("UPDATE tbl_target SET name = 'by hand'");
    verify(&rig, &rig).fails(3, &[]);
    rig.apply(&rig, &[&options[..], &["--reload"]].concat());
    assert_eq!(rig.column(copy), ["1c", "3d"]);
}

matrix!(what_is_renamed_later_is_loaded_under_its_new_name: postgres, mysql);
fn what_is_renamed_later_is_loaded_under_its_new_name(case: Case) {
    let (source, target) = (items(case), case.rig(""));
    source.apply(&target, &[]);
    target.execute("INSERT INTO item (id) VALUES (9)");
    let options = renames(&["item.kg=weight", "secret=known"]);
    source.apply(&target, &options);
    let weights = "SELECT COALESCE(weight, 0) FROM item ORDER BY id";
    assert_eq!(target.column(weights), ["1", "2", "0"]);
    assert_eq!(target.column("SELECT id FROM known"), ["1"]);

    source.cycle("ALTER TABLE item DROP COLUMN kg; UPDATE item SET nm = 'z'");
    source.apply(&target, &options);
    assert_eq!(
        target.column("SELECT nm FROM item WHERE id < 9"),
        ["z", "z"]
    );
}

matrix!(a_column_that_finds_rows_is_renamed_only_with_a_reload: postgres, mysql);
fn a_column_that_finds_rows_is_renamed_only_with_a_reload(case: Case) {
    for tables in ["{ name = 'item' }", "{ name = 'item', key = 'all' }"] {
        let source = case.rig(&format!("{TABLES} {ROWS}")).with_tables(tables);
        let (source, target) = (source.loaded(), case.rig(""));
        source.apply(&target, &[]);
        source.cycle("UPDATE item SET kg = 5 WHERE id = 2");
        let options = renames(&["item.id=ident"]);
        source
            .try_apply(&target, &options)
            .fails(2, &["column id of", "--reload"]);
        assert_eq!(target.column("SELECT id FROM item ORDER BY 1"), ["1", "2"]);
        target.execute("ALTER TABLE item RENAME COLUMN id TO ident");
        source.apply(&target, &[&options[..], &["--reload"]].concat());
        let rows = target.column("SELECT CONCAT(ident, nm, kg) FROM item ORDER BY 1");
        assert_eq!(rows, ["1a1", "2b5"]);
    }
}

matrix!(a_rename_that_matches_nothing_or_makes_two_things_one_is_refused: postgres, mysql);
fn a_rename_that_matches_nothing_or_makes_two_things_one_is_refused(case: Case) {
    let (source, target) = (items(case), case.rig(TABLES));
    for (pairs, fact) in [
        (&["items=x"][..], "no published table or column"),
        (&["item.name=x"], "no published table or column"),
        (&["item=secret"], "would both be written to"),
        (&["item=x", "secret=\"X\""], "would both be written to"),
        (&["item.nm=kg"], "the columns nm and kg"),
        (&["item=x", "item=y"], "renamed twice"),
        (&["item.nm=item.name"], "without its table"),
        (&["item"], "orders=sales"),
    ] {
        // A service refuses them too.
        let apply = source.launch_apply(&target, &renames(pairs));
        apply.spawn().finish().fails(2, &[fact]);
    }
    assert!(target.dump("item").is_empty());

    let options = renames(&["item.nm=name"]);
    source.apply(&target, &options);
    source.cycle("ALTER TABLE item ADD name int; UPDATE item SET name = 7");
    source
        .try_apply(&target, &options)
        .fails(2, &["the columns nm and name"]);
}

#[test]
fn a_name_that_misses_only_by_its_case_is_spelt_out() {
    let source = Rig::new(
        r#"CREATE TABLE "TBL_SOURCE" (id int PRIMARY KEY, "NM" text);
           INSERT INTO "TBL_SOURCE" VALUES (1, 'a')"#,
    );
    let (source, target) = (source.loaded(), Rig::new(""));
    for (options, spelling) in [
        (["--rename", "TBL_SOURCE=x"], r#"public."TBL_SOURCE" is"#),
        (
            ["--rename", r#""TBL_SOURCE".NM=x"#],
            r#"public."TBL_SOURCE"."NM" is"#,
        ),
        (["--except", "TBL_*"], r#"public."TBL_SOURCE" is"#),
        (["--table", "TBL_SOURCE"], r#"public."TBL_SOURCE" is"#),
        (["--schema", r#""Public"=x"#], "a schema public"),
    ] {
        let apply = source.launch_apply(&target, &[&options[..], &["--once"]].concat());
        apply.spawn().finish().fails(2, &[spelling]);
    }
    source.apply(&target, &renames(&[r#""TBL_SOURCE"=raw."a=b.c""#]));
    assert_eq!(target.dump(r#"raw."a=b.c""#), ["(1,a)"]);
}

#[test]
fn a_service_that_starts_before_the_connector_waits_to_look_its_names_up() {
    let (source, target) = (Rig::new(&format!("{TABLES} {ROWS}")), Rig::new(TABLES));
    let mut apply = source
        .launch_apply(&target, &["--except", "secrets"])
        .spawn();
    apply.wait_for_log("no table is published yet");
    source.run_once();
    apply.finish().fails(2, &["correct --except"]);
    assert!(target.dump("secret").is_empty());
}
