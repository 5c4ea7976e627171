//! Random schemas under random writes, delivered through kills to applications that are slow, fail
//! and refuse rows.
//!
//! Invariant: each application ends equal to the source. No row goes back to an older version, and a
//! detail comes before its header only in a ring, or where the connector's own order has it so.
//!
//! `STRANDLINE_HTTP_SCHEMAS=0..400 cargo test --test it http::random` runs it for longer.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::Value;

use super::application::{Application, RowName, State, answer, text};
use crate::random_schemas::rows::{Dump, Row};
use crate::random_schemas::schema::{Schema, Table};
use crate::random_schemas::values::TYPES;
use crate::random_schemas::writes::{self, Writer};
use crate::rig::Rig;

const SEEDS_A_BATCH: usize = 8;
const CYCLES: usize = 4;
const KILLS: usize = 4;

#[test]
fn applications_end_equal_to_the_source_and_never_see_a_detail_early_or_a_row_go_back() {
    let seeds = Vec::from_iter(crate::rig::seeds(
        "STRANDLINE_HTTP_SCHEMAS",
        SEEDS_A_BATCH as u64,
    ));
    for seeds in seeds.chunks(SEEDS_A_BATCH) {
        println!("seeds {seeds:?}");
        deliver_batch(seeds);
    }
}

fn deliver_batch(seeds: &[u64]) {
    let mut random = Rng::with_seed(seeds[0]);
    let schemas = Vec::from_iter(
        seeds
            .iter()
            .map(|&it| Schema::random(it, &mut Rng::with_seed(it))),
    );
    let (rig, dumps) = publish(&schemas, &mut random);
    let tables = Vec::from_iter(schemas.iter().flat_map(|schema| &schema.tables));
    let start = |whims: Option<Rng>| {
        let application = application_for(&schemas);
        application.state().whims = whims;
        application
    };
    let kill_often =
        |application: &Application, url: &str, options: &[&str], most: usize, random: &mut Rng| {
            let kills = (0..KILLS)
                .filter(|_| rig.deliver_until(application, url, options, random.usize(1..most)));
            kills.count()
        };

    // An undisturbed webhook gets the connector's own order.
    let (model, in_batches) = (start(None), ["--batch-events", "5"]);
    rig.deliver(&model.hook(), &in_batches).succeeds();
    let calls = model.take_calls();
    let numbers = calls
        .iter()
        .flat_map(|call| call.events())
        .map(|it| it["source"]["lsn"].as_i64());
    let numbers = Vec::from_iter(numbers.flatten());
    assert_eq!(numbers, Vec::from_iter(1..=numbers.len() as i64));
    let model = model.state();
    assert_equals_source(&model, &schemas, &dumps);
    let in_order = Model {
        rows: &model.rows,
        versions: &model.versions,
        early: &model.early,
    };

    let hook = start(Some(random.fork()));
    assert!(
        kill_often(
            &hook,
            &hook.hook(),
            &in_batches,
            calls.len() / 3,
            &mut random
        ) > 0
    );
    rig.deliver(&hook.hook(), &in_batches).succeeds();
    let mut ids = BTreeSet::new();
    let firsts = hook
        .take_calls()
        .into_iter()
        .filter(|it| ids.insert(it.header("webhook-id").to_owned()));
    assert!(
        firsts
            .map(|it| it.body)
            .eq(calls.into_iter().map(|it| it.body))
    );
    assert_follows(&hook, &in_order);

    rig.configure(&format!(
        "route = [{}]",
        Vec::from_iter(tables.iter().map(|it| route(it))).join(", ")
    ));
    let (api, park) = (start(Some(random.fork())), ["--on-refused", "park"]);
    let modulus = random.usize(9..30);
    api.rule(move |call| {
        let sum = call
            .path
            .bytes()
            .chain(call.body.bytes())
            .map(usize::from)
            .sum::<usize>();
        (sum % modulus == 0).then(|| answer(422, ""))
    });
    assert!(kill_often(&api, &api.url, &park, numbers.len() / 4, &mut random) > 0);
    api.rule(|_| None);
    kill_often(&api, &api.url, &park, numbers.len() / 8, &mut random);
    rig.deliver(&api.url, &park).succeeds();
    assert_follows(&api, &in_order);

    let late = start(Some(random.fork()));
    rig.expire_cycles();
    assert!(rig.deliver_until(&late, &late.url, &[], random.usize(1..model.rows.len())));
    rig.deliver(&late.url, &[]).succeeds();
    let last = model
        .rows
        .iter()
        .map(|(name, row)| (name.clone(), vec![row.clone()]));
    assert_follows(
        &late,
        &Model {
            versions: &last.collect(),
            early: &[],
            ..in_order
        },
    );
}

/// A source whose cycles have all been published, and its rows at their end.
fn publish(schemas: &[Schema], random: &mut Rng) -> (Rig, Vec<Dump>) {
    let rig = Rig::new(&format!("{TYPES} {}", writes::ATTEMPT));
    let patterns = Vec::from_iter(schemas.iter().map(|it| format!("'{}.*'", it.name)));
    let entries = Vec::from_iter(patterns.iter().map(|it| format!("{{ name = {it} }}")));
    let shape = ["envelope", "flat"][usize::from(random.u8(..4) == 0)];
    rig.configure(&format!(
        "format = 'json'\nshape = '{shape}'\ntable = [{}]\nstream = [{{ topic = '{{name}}.all', tables = [{}] }}]",
        entries.join(", "),
        patterns.join(", ")
    ));
    let mut session = rig.connect();
    schemas
        .iter()
        .for_each(|schema| session.execute(&schema.ddl()));
    let mut dumps = vec![Dump::default(); schemas.len()];
    for round in 0..4 + 2 * CYCLES {
        let attempts = std::iter::zip(schemas, &dumps).map(|(schema, dump)| {
            let mut writer = Writer::new(schema, dump, random);
            writes::attempt(
                schema,
                &if round < 4 {
                    writer.fill()
                } else {
                    writer.change()
                },
            )
        });
        session.execute(&String::from_iter(attempts));
        dumps = Dump::read(&mut session, &Vec::from_iter(schemas));
        if round >= 4 && round % 2 == 1 {
            rig.run_once();
        }
    }
    (rig, dumps)
}

fn application_for(schemas: &[Schema]) -> Application {
    let application = Application::start();
    application.state().is_lenient = true;
    for Schema { tables, .. } in schemas {
        for detail in tables {
            for reference in &detail.references {
                let header = &tables[reference.header];
                let [from, to] = [detail.names(&reference.from), header.names(&reference.to)];
                let [from, to] = [&from, &to].map(|names| Vec::from_iter(names.split(", ")));
                application.refers(&detail.name, &from, &header.name, &to);
            }
        }
    }
    application
}

fn route(table: &Table) -> String {
    let (name, key) = (&table.name, table.names(table.key()).replace(", ", "}/{"));
    let path = format!("/{name}/{{{key}}}");
    format!("{{ table = '{name}', upsert = 'PUT {path}', delete = 'DELETE {path}' }}")
}

#[track_caller]
fn assert_equals_source(application: &State, schemas: &[Schema], dumps: &[Dump]) {
    for (schema, dump) in std::iter::zip(schemas, dumps) {
        for table in &schema.tables {
            let cell = |value: &Value| (!value.is_null()).then(|| text(value));
            // Padding is not published.
            let unpadded = |row: Row| {
                Vec::from_iter(
                    row.iter()
                        .map(|it| Some(it.as_ref()?.trim_end().to_owned())),
                )
            };
            let rows = application
                .rows
                .iter()
                .filter(|(name, _)| name.0 == table.name);
            let rows = rows.map(|(_, row)| {
                Vec::from_iter(table.columns.iter().map(|it| cell(&row[&it.name])))
            });
            assert_eq!(
                BTreeSet::from_iter(rows),
                BTreeSet::from_iter(dump.rows(table).into_iter().map(unpadded)),
                "{}",
                table.name
            );
        }
    }
}

#[track_caller]
fn assert_follows(application: &Application, model: &Model) {
    let versions = model.versions;
    application.assert_no_fault();
    let state = application.state();
    assert_eq!(&state.rows, model.rows);
    for (name, had) in &state.versions {
        let mut all = versions[name].iter();
        assert!(
            had.iter().all(|row| all.any(|it| it == row)),
            "{name:?} went back: {had:?}"
        );
    }
    for name in state
        .early
        .iter()
        .filter(|name| !model.early.contains(name))
    {
        assert!(
            is_in_ring(&state, versions, name),
            "{name:?} came before its header: {:?}",
            versions[name]
        );
    }
}

struct Model<'a> {
    /// What an application must end with.
    rows: &'a BTreeMap<RowName, Value>,
    /// What it may have had, in this order.
    versions: &'a BTreeMap<RowName, Vec<Value>>,
    /// The details that the connector itself publishes before their headers.
    early: &'a [RowName],
}

/// Whether references lead from some version of the row back to it.
fn is_in_ring(state: &State, versions: &BTreeMap<RowName, Vec<Value>>, start: &RowName) -> bool {
    let (mut unvisited, mut seen) = (vec![start], BTreeSet::new());
    while let Some(name) = unvisited.pop() {
        for reference in state.references.iter().filter(|it| it.detail == name.0) {
            for (header, rows) in versions
                .iter()
                .filter(|(it, _)| it.0 == reference.header && *it != name)
            {
                let joins = |detail| rows.iter().any(|row| reference.joins(detail, row));
                if versions[name].iter().any(joins) && seen.insert(header) {
                    unvisited.push(header);
                }
            }
        }
    }
    seen.contains(start)
}
