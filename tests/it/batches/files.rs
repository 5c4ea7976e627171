//! What is particular to files.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde_json::json;

use super::job::{Job, cell};
use super::outlet::{Outlet, folders, manifest};
use crate::rig::{Case, Rig};

fn directory_of(outlet: &Outlet) -> PathBuf {
    let Outlet::Files { directory, .. } = outlet else {
        unreachable!()
    };
    directory.clone()
}

#[test]
fn any_name_and_any_value_has_a_place() {
    let long = "é".repeat(31);
    let names = ["odd", "Odd", "../odd", "odd.2", "o/d d", &long];
    let create = |name| {
        format!(
            "CREATE TABLE \"{name}\" AS SELECT 1 AS id; ALTER TABLE \"{name}\" ADD PRIMARY KEY (id);"
        )
    };
    let source = Case::json().rig(&String::from_iter(names.map(create)));
    source.configure("stream = [{ topic = '{name}.all', tables = ['*'] }]");
    source.cycle(
        "ALTER TABLE odd ADD due date, ADD \"my doc\" json;
         UPDATE odd SET due = 'infinity', \"my doc\" = E'{\"a\":\\r\\n\"\\\\n\"}'",
    );
    // The two dates are published alike.
    source.cycle("UPDATE odd SET due = '9999-12-31'");
    for format in ["avro", "jsonl"] {
        let outlet = Outlet::files(&source, format);
        outlet.apply(&source, &[]);
        let [batch] = &outlet.batches("0")[..] else {
            panic!("--once makes one batch")
        };
        assert_eq!(batch.tables.len(), names.len());
        let folder = &folders(&directory_of(&outlet))[0];
        let files = fs::read_dir(folder)
            .unwrap()
            .map(|it| it.unwrap().file_name());
        let files = BTreeSet::from_iter(files.map(|it| it.to_str().unwrap().to_lowercase()));
        assert_eq!(files.len(), names.len() + 1);
        assert!(files.contains(&format!("public.odd.{format}")), "{files:?}");
        assert_eq!(
            manifest(folder)["tables"][0]["files"][0]["key"],
            json!(["id"])
        );

        let rows = &batch.tables["public.odd"].1;
        let infinity = Some(r#"{"due":{"postgresql":"infinity"}}"#);
        let exact = rows.iter().map(|row| cell(row, "header__exact"));
        assert_eq!(Vec::from_iter(exact), [infinity, infinity, None]);
        assert_eq!(cell(&rows[2], "header__change_mask"), Some("40"));
        if format == "jsonl" {
            assert_eq!(cell(&rows[0], "my doc"), Some(r#"{"a":"\n"}"#));
        }
    }
}

#[test]
fn a_directory_takes_one_writer_at_a_time_and_batches_at_a_bounded_rate() {
    let source = Case::json().parcels();
    let mut job = Job::new(Outlet::files(&source, "avro"));
    let directory = directory_of(&job.outlet);

    // Both have read the position and the cycle before either writes.
    let [mut first, mut second] = [(); 2].map(|()| {
        let launch = job.outlet.launch(&source, &["--once"]);
        launch.pause_at("after-read").spawn()
    });
    first.wait_at("after-read");
    second.wait_at("after-read");
    first.advance("after-read", "after-manifest");
    second.resume("after-read");
    second.wait_for_log("waiting for it");
    assert_eq!(folders(&directory).len(), 0);
    first.finish_from("after-manifest").succeeds();
    second
        .finish()
        .succeeds()
        .says(&["has written this target"]);
    assert_eq!(job.lines().len(), 1 + 3);

    source.cycle("DELETE FROM parcel WHERE id = 1");
    let mut resident = job.outlet.launch(&source, &["--batch-every", "1h"]).spawn();
    resident.wait_for_log("applied");
    source.cycle("DELETE FROM parcel WHERE id = 2");
    source.cycle("DELETE FROM parcel WHERE id = 3");
    resident.stop();
    assert_eq!(job.lines(), ["changes", "D parcel 1 id"]);

    let try_apply =
        |job: &Job, source: &Rig| job.outlet.launch(source, &["--once"]).spawn().finish();
    try_apply(&job, &Case::json().rig("")).fails(2, &[&source.name, "of its own"]);
    let position = directory.join(".strandline/position.json");
    fs::remove_file(&position).unwrap();
    try_apply(&job, &source).fails(1, &["no position", "manifest.json"]);
    fs::copy(folders(&directory)[1].join("manifest.json"), &position).unwrap();
    try_apply(&job, &source).succeeds();
    try_apply(&job, &source).succeeds();
    assert_eq!(job.lines(), ["changes", "D parcel 2 id", "D parcel 3 id"]);
}

#[test]
fn an_option_that_would_do_nothing_is_refused() {
    let rig = Rig::new("");
    let (files, database) = (
        format!("file://{}", rig.path("out").display()),
        rig.owner_url(),
    );
    for (target, options, fact) in [
        ("file://out", &[][..], "file:///"),
        ("file:out", &[], "file:///"),
        (&files, &["--history"], "--history needs a database"),
        (&files, &["--soft-delete", "gone"], "--soft-delete"),
        (&database, &["--keep", "1d"], "--keep needs --changes"),
        (&database, &["--file-format", "jsonl"], "file:///DIR"),
        (&database, &["--changes", "--history"], "--history"),
        (
            &database,
            &["--changes", "--on-refused", "park"],
            "--on-refused",
        ),
    ] {
        let command = [&["apply", "--once", "--target", target], options].concat();
        rig.command(&command).fails(2, &[fact]);
    }
}

/// Each table's rows fill more than one block, and all blocks together pass the memory for them.
#[test]
fn many_large_tables_are_written_whole() {
    const TABLES: usize = 36;
    let create = |number| {
        format!(
            "CREATE TABLE t{number} (id int PRIMARY KEY, body text);
             INSERT INTO t{number} SELECT n, repeat('x', 250000) FROM generate_series(1, 3) n;"
        )
    };
    let source = Case::flat_json().rig(&String::from_iter((0..TABLES).map(create)));
    source.configure("stream = [{ topic = '{name}.all', tables = ['*'] }]");
    source.run_once();
    let mut job = Job::new(Outlet::files(&source, "avro"));
    job.outlet.apply(&source, &[]);
    let (_, changes) = job.catch_up().remove(0);
    let lengths = changes.iter().map(|change| change.cells["body"].len());
    assert_eq!(Vec::from_iter(lengths), [250_000; 3 * TABLES]);
}
