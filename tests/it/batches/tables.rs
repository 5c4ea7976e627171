//! What is particular to change tables.

use super::job::Job;
use super::outlet::Outlet;
use crate::rig::{Case, Rig};

const CHANGES: &[&str] = &["--changes"];
const PAGE: &str = include_str!("../../../docs/batches.md");

#[test]
fn the_queries_of_the_docs_read_qliks_layout_beside_a_replica() {
    let source = Rig::new(include_str!("../../../examples/shop.sql")).loaded();
    let target = Rig::new("");
    source.apply(&target, &[]);
    source.cycle(include_str!("../../../examples/changes.sql"));
    source.apply(&target, CHANGES);

    let zeros = format!("'{:035}'", 0);
    let mut queries = PAGE.split("```sql\n").skip(1);
    let mut ask = |after: &str, upto: &str| {
        let (query, _) = queries.next().unwrap().split_once("```").unwrap();
        let query = query.replace("'shop'", &format!("'{}'", source.name));
        target.rows(&query.replace(":after", after).replace(":upto", upto))
    };
    let upto = format!("'{}'", ask(&zeros, "")[0][0].as_ref().unwrap());
    assert_eq!(ask(&zeros, &upto).len(), 0, "no table is replaced");
    let rows = ask(&zeros, &upto).into_iter().map(|row| {
        let shown = [1, 2, 5].map(|place| row[place].clone().unwrap());
        shown.join(" ")
    });
    // The five headers have bits 0 to 4, so `id` has bit 5 and `status` bit 7.
    let expected = [
        r"I \xe007 1",
        r"I \xe007 2",
        r"D \x2000 2",
        r"B \x0000 1",
        r"U \x8000 1",
    ];
    assert_eq!(
        Vec::from_iter(rows),
        [&expected[..], &[r"I \xe007 3"]].concat()
    );
    assert_eq!(
        ask(&zeros, &upto),
        [[Some("0".to_owned())]],
        "it is not behind"
    );

    let is_timed = "SELECT bool_and(left(header__change_seq, 16)
        = left(to_char(header__timestamp, 'YYYYMMDDHH24MISSMS'), 16)
        AND now() - header__timestamp BETWEEN '0' AND '1 hour') FROM orders__ct";
    assert_eq!(target.value(is_timed), "t");

    // The replica has its own position, and does not take us for another connector.
    source.cycle("ALTER TABLE orders DROP due; UPDATE orders SET total = 1");
    source.apply(&target, &[]);
    target.assert_equals(&source, &["orders"]);
}

#[test]
fn a_flat_update_has_no_mask_and_nothing_is_passed_over_or_mixed_up() {
    let source = Case::flat_json().rig(
        "CREATE TABLE item (id int PRIMARY KEY, qty int, \"HEADER__cycle\" text);
         INSERT INTO item VALUES (1, 1, 'x'), (2, 2, 'y')",
    );
    let (source, mut job) = (source.loaded(), Job::new(Outlet::tables(Rig::new(""))));
    let try_apply = |job: &Job, source: &Rig, options: &[&str]| {
        let options = [&["--once"], options].concat();
        job.outlet.launch(source, &options).spawn().finish()
    };
    let advice = "--rename 'public.item.\"HEADER__cycle\"=source_header__cycle'";
    try_apply(&job, &source, &[]).fails(2, &[advice]);
    let rename = ["--rename", advice.split('\'').nth(1).unwrap()];
    source.cycle("UPDATE item SET qty = 3 WHERE id = 1; DELETE FROM item WHERE id = 2");
    job.outlet.apply(&source, &rename);
    assert_eq!(job.lines()[3..], ["changes", "D item 2 id", "U item 1 ?"]);

    // A later change of a refused row must not take its place.
    let Outlet::Tables(target) = &job.outlet else {
        unreachable!()
    };
    target.execute("ALTER TABLE item__ct ADD CONSTRAINT few CHECK (qty < 10)");
    source.cycle("UPDATE item SET qty = 10; INSERT INTO item VALUES (0, 0), (5, 5)");
    source.cycle("UPDATE item SET qty = 9 WHERE id = 1");
    try_apply(&job, &source, &rename).fails(1, &["few", r#"key {"id":1}"#]);
    target.execute("ALTER TABLE item__ct DROP CONSTRAINT few");
    job.outlet.apply(&source, &rename);
    assert_eq!(
        job.lines().iter().filter(|it| *it == "U item 1 ?").count(),
        2
    );

    let other =
        Case::json().rig("CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item VALUES (1)");
    try_apply(&job, &other.loaded(), &[]).fails(2, &["item__ct", &source.name, "--schema"]);

    // The numbers outlast even the position.
    let Outlet::Tables(target) = &job.outlet else {
        unreachable!()
    };
    target.execute("DELETE FROM strandline.applied");
    job.outlet.apply(&source, &rename);
    assert_eq!(job.lines()[0], "replace");

    let Outlet::Tables(target) = &job.outlet else {
        unreachable!()
    };
    target.execute("DELETE FROM strandline.batches");
    source.cycle("UPDATE item SET qty = 1");
    try_apply(&job, &source, &rename).fails(2, &["item__ct", "another program"]);
}

#[test]
fn every_type_and_every_true_value_arrives() {
    const SAMPLES: &str = include_str!("../../interop/samples.sql");
    let source = Rig::new(SAMPLES).with("types = 'debezium'").loaded();
    let target = Rig::new(SAMPLES.split_once("CREATE TABLE").unwrap().0);
    source.apply(&target, CHANGES);
    let columns = source.value(
        "SELECT string_agg(quote_ident(attname), ',') FROM pg_attribute
         WHERE attrelid = 'sample'::regclass AND attnum > 0 AND attname <> 'padded'",
    );
    assert_eq!(
        target.dump(&format!("(SELECT {columns} FROM sample__ct)")),
        source.dump(&format!("(SELECT {columns} FROM sample)"))
    );

    // Avro allows a file's schema only one definition of a named type, which `exacts` uses again.
    let files = Outlet::files(&source, "avro");
    files.apply(&source, &[]);
    assert_eq!(files.batches("0")[0].tables["public.sample"].1.len(), 4);
}

#[test]
fn a_column_that_narrows_keeps_its_old_values() {
    let source = Case::json().rig(
        "CREATE TABLE item (id int PRIMARY KEY, price numeric(6,3)); INSERT INTO item VALUES (1, 1.005)",
    );
    source.run_once();
    source.execute("ALTER TABLE item ALTER price TYPE numeric(6,1)");
    source
        .command(&["resync", "item", "--accept-schema"])
        .succeeds();
    source.run_once();
    for target in [Rig::postgres(""), Rig::mysql("")] {
        source.apply(&target, CHANGES);
        let prices = target.column("SELECT price FROM item__ct ORDER BY header__change_seq");
        assert_eq!(prices, ["1.005", "1.0"]);
    }
}

#[test]
fn a_late_subscriber_skips_the_past_once_and_reloads_within_its_choice() {
    let source = Rig::new(
        "CREATE TABLE sale (id int PRIMARY KEY); CREATE TABLE secret (id int PRIMARY KEY);
         CREATE TABLE line (id int PRIMARY KEY, sale int REFERENCES sale);
         INSERT INTO sale VALUES (1); INSERT INTO line VALUES (1, 1); INSERT INTO secret VALUES (1)",
    );
    let (source, mut job) = (source.loaded(), Job::new(Outlet::tables(Rig::new(""))));
    let mut apply = |options: &[&str]| {
        job.outlet.apply(&source, options);
        job.lines()
    };
    let from_now = ["--except", "secret", "--from", "now"];
    assert_eq!(apply(&from_now), [""; 0]);
    source.cycle("INSERT INTO sale VALUES (2)");
    assert_eq!(apply(&from_now), ["changes", "I sale 2 id"]);
    let line = "I line 1 id,sale";
    assert_eq!(apply(&["--reload", "--table", "line"]), ["replace", line]);
    let all = ["replace", "I sale 1 id", "I sale 2 id", line];
    assert_eq!(apply(&["--reload", "--except", "secret"]), all);
}
