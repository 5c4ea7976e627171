//! Random schemas under random writes, with `apply` killed at each of its steps.
//!
//! Invariant: a job that reads batches whenever it likes, and removes the files that it has read,
//! sees each event once and in order, and ends equal to the source.
//!
//! `STRANDLINE_BATCHES=0..600 cargo test --test it batches::random` runs it for longer.

use std::fs;

use fastrand::Rng;

use super::job::{Cells, Change, Job};
use super::outlet::{Outlet, folders};
use crate::random_schemas::cache::Cache;
use crate::random_schemas::oracle;
use crate::random_schemas::rows::{Dump, Row};
use crate::random_schemas::schema::{Schema, Table};
use crate::random_schemas::values::TYPES;
use crate::random_schemas::writes::{self, Writer};
use crate::rig::{Event, Rig, Servers};

const SEEDS_A_RUN: usize = 4;
/// One for each cycle. A database has only the first two.
const KILL_POINTS: [&str; 5] = [
    "before-commit",
    "after-commit",
    "after-block",
    "after-manifest",
    "before-batch-shows",
];

#[test]
fn a_job_sees_each_event_once_through_any_kill() {
    let seeds = Vec::from_iter(crate::rig::seeds("STRANDLINE_BATCHES", SEEDS_A_RUN as u64));
    for seeds in seeds.chunks(SEEDS_A_RUN) {
        println!("seeds {seeds:?}");
        run(seeds);
    }
}

fn run(seeds: &[u64]) {
    let random_schema = |&seed: &u64| Schema::random(seed, &mut Rng::with_seed(seed));
    let schemas = Vec::from_iter(seeds.iter().map(random_schema));
    let tables = Vec::from_iter(schemas.iter().flat_map(|schema| &schema.tables));
    let mut random = Rng::with_seed(seeds[0]);
    let servers = Servers::from_env();
    let cache = Cache::of(&servers.registry);
    let registry = cache.url();
    let source = source(
        Servers {
            registry,
            ..servers
        },
        &schemas,
        &tables,
    );
    let mut jobs = [
        Outlet::tables(Rig::postgres(TYPES)),
        Outlet::files(&source, "avro"),
        Outlet::files(&source, "jsonl"),
    ]
    .map(|outlet| (job(outlet, &tables), Vec::new()));

    (0..4).for_each(|_| write(&source, &schemas, &mut random, |it| it.fill()));
    for cycle in 0..KILL_POINTS.len() {
        (0..2).for_each(|_| write(&source, &schemas, &mut random, |it| it.change()));
        let has_events = source.run_once().events() > 0;
        for (place, (job, seen)) in jobs.iter_mut().enumerate() {
            let points = if place == 0 { 2 } else { KILL_POINTS.len() };
            if has_events {
                let launch = job.outlet.launch(&source, &["--once"]);
                let point = KILL_POINTS[(cycle + place) % points];
                launch.kill_at(point).spawn().finish().crashed();
                seen.extend(consume(job));
            }
            // Otherwise the next run finds both what the kill has left and a further cycle.
            if cycle + 1 == KILL_POINTS.len() || random.bool() {
                job.outlet.apply(&source, &[]);
                seen.extend(consume(job));
            }
        }
    }

    let events = source.events();
    assert!("rcud".chars().all(|op| events.iter().any(|it| it.op == op)));
    let dumps = Dump::read(&mut source.connect(), &Vec::from_iter(&schemas));
    for (job, seen) in &jobs {
        assert_eq!(seen.len(), events.len());
        for (change, event) in seen.iter().zip(&events) {
            let table = tables.iter().find(|it| it.name == event.table).unwrap();
            assert_is_of(change, event, table);
        }
        for (schema, dump) in schemas.iter().zip(&dumps) {
            for table in &schema.tables {
                let columns = Vec::from_iter(table.columns.iter().map(|it| it.name.as_str()));
                let mut rows = dump.rows(table);
                // `char(n)` is published without its padding.
                for value in rows.iter_mut().flatten().flatten() {
                    value.truncate(value.trim_end().len());
                }
                rows.sort();
                assert_eq!(job.rows(&table.name, &columns), rows, "{}", table.name);
            }
        }
    }
}

/// Topics are slow to make, so the tables share one.
fn source(servers: Servers, schemas: &[Schema], tables: &[&Table]) -> Rig {
    let source = Rig::on(servers, &format!("{TYPES} {}", writes::ATTEMPT));
    schemas.iter().for_each(|it| source.execute(&it.ddl()));
    let names = Vec::from_iter(tables.iter().map(|table| &table.name));
    let patterns = schemas
        .iter()
        .map(|it| format!("{{ name = '{}.*' }}", it.name));
    source.with(&format!(
        "table = [{}]\nstream = [{{ topic = '{{name}}.shared', tables = {names:?} }}]",
        Vec::from_iter(patterns).join(", ")
    ))
}

fn job(outlet: Outlet, tables: &[&Table]) -> Job {
    let mut job = Job::new(outlet);
    for table in tables {
        let key = table.key().iter().map(|&it| table.columns[it].name.clone());
        job.keys.insert(table.name.clone(), key.collect());
    }
    job
}

fn write(
    source: &Rig,
    schemas: &[Schema],
    random: &mut Rng,
    choose: fn(&mut Writer) -> Vec<String>,
) {
    let mut session = source.connect();
    let dumps = Dump::read(&mut session, &Vec::from_iter(schemas));
    for (schema, dump) in schemas.iter().zip(&dumps) {
        let chosen = choose(&mut Writer::new(schema, dump, random));
        session.execute(&writes::attempt(schema, &chosen));
    }
}

fn consume(job: &mut Job) -> Vec<Change> {
    let batches = job.catch_up();
    if let Outlet::Files { directory, .. } = &job.outlet {
        for folder in folders(directory) {
            fs::remove_dir_all(folder).unwrap();
        }
    }
    batches.into_iter().flat_map(|(_, it)| it).collect()
}

fn assert_is_of(change: &Change, event: &Event, table: &Table) {
    let row = |cells: &Cells| -> Row {
        let columns = table.columns.iter();
        columns.map(|it| cells.get(&it.name).cloned()).collect()
    };
    let (operation, image, before) = match event.op {
        'u' => ("U", event.after(), Some(event.before())),
        'd' => ("D", event.before(), None),
        _ => ("I", event.after(), None),
    };
    assert_eq!(change.table, event.table);
    assert_eq!(change.operation, operation);
    assert_eq!(change.cycle.as_deref(), Some(event.cycle()));
    assert_eq!(row(&change.cells), oracle::row(table, image));
    let before = before.map(|image| oracle::row(table, image));
    assert_eq!(change.before.as_ref().map(row), before);
}
