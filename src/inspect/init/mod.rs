//! A first configuration, from the catalog.
//!
//! Invariant: what is written runs as it is, with the role that it was made with. The real planner checks every
//! entry, and a table that it refuses is left out with its reason. No password is ever written.

mod render;
mod selection;
mod sensitive;
mod suggest;
mod url;

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use crate::capture;
use crate::config::{Config, TableConfig, TablePattern};
use crate::delta::order;
use crate::error::{Kind, Result};
use crate::plan::catalog::{Catalog, RelationId};
use crate::plan::{Plan, TableEntry};
use crate::source::advice::Database;
use selection::Selection;
pub(crate) use suggest::Suggestion;
pub(crate) use url::{WrittenUrl, WrittenUrls};

pub(crate) struct Options<'a> {
    pub(crate) name: Option<&'a str>,
    pub(crate) brokers: Option<&'a str>,
    pub(crate) written_urls: WrittenUrls,
    pub(crate) stream: Option<&'a str>,
    pub(crate) tables: &'a [TablePattern],
}

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pub(crate) configuration: String,
    /// In publishing order.
    pub(crate) tables: Vec<Suggestion>,
    pub(crate) left_out: Vec<LeftOut>,
}

#[derive(Debug, Serialize)]
pub(crate) struct LeftOut {
    pub(crate) table: String,
    pub(crate) reason: String,
    /// A pattern would select it, so it must be listed under `except`.
    #[serde(skip)]
    is_refused: bool,
}

pub(crate) fn run(database: &mut dyn Database, options: &Options) -> Result<Report> {
    let mut snapshot = database.begin_dry_run()?;
    let name = options.name.map_or_else(|| connector_name(&snapshot.info().database), str::to_owned);
    let head = render::head(options, &name);
    // Read as any file is, so that a wrong option is refused now, and by the same rules.
    let trial = format!("{head}[[table]]\nname = \"*.*\"\n{}", render::stream(options.stream, &["*.*".to_owned()]));
    let config = Config::parse(&trial, Path::new("the configuration that these options give"))?;

    let entries = options.tables.iter().map(|pattern| entry(&pattern.to_string(), &serde_json::Value::Null));
    let catalog = snapshot.catalog(&name, &entries.collect::<Result<Vec<_>>>()?)?;
    snapshot.omissions().iter().for_each(|omission| tracing::warn!("{omission}"));
    let estimates = snapshot.estimates()?;
    snapshot.validate()?;

    let (tables, left_out) = choose(&config, &catalog, &estimates)?;
    if tables.is_empty() {
        let reasons: String =
            left_out.iter().map(|LeftOut { table, reason, .. }| format!("\n  {table}: {reason}")).collect();
        let remedy = if reasons.is_empty() { "; check the database in --url, and --table" } else { ":" };
        return Err(Kind::Config.error(format!("{} has no table to publish{remedy}{reasons}", database.address())));
    }
    options.written_urls.advice().for_each(|advice| tracing::warn!("{advice}"));
    if let Some(notice) = render::without_snapshots(&tables) {
        tracing::warn!("{notice}; the file has that line, as a comment");
    }
    let selection = Selection::new(options.tables, &tables, &left_out);
    let configuration = head
        + &render::tables(&selection, &tables)
        + &render::stream(options.stream, &selection.names())
        + &render::sensitive(&tables)
        + &render::left_out(&left_out);
    Ok(Report { configuration, tables, left_out })
}

fn entry(name: &str, settings: &serde_json::Value) -> Result<TableEntry> {
    let settings = TableConfig::from_row(name, settings).map_err(|cause| Kind::Config.error(cause).about(name))?;
    Ok(capture::entry(settings, None))
}

fn choose(
    config: &Config,
    catalog: &Catalog,
    estimates: &BTreeMap<RelationId, u64>,
) -> Result<(Vec<Suggestion>, Vec<LeftOut>)> {
    let mut suggestions = BTreeMap::new();
    let mut left_out = Vec::new();
    let parents: Vec<_> = catalog.relations.iter().filter(|relation| relation.members.len() > 1).collect();
    for relation in catalog.relations.iter().filter(|relation| !catalog.dialect.is_internal(&relation.name())) {
        let table = relation.name().to_string();
        let parent = parents.iter().find(|parent| parent.has_partition(relation.id));
        match parent
            .map(|parent| format!("it is a partition, and its rows are published with {}", parent.name()))
            .or(suggest::objection(relation))
        {
            Some(reason) => left_out.push(LeftOut { table, reason, is_refused: false }),
            None => {
                _ = suggestions.insert(table, Suggestion::new(catalog, relation, estimates.get(&relation.id).copied()))
            }
        }
    }
    // A table that lacks only `unsafe_reads` stays in, so that the user has to decide about it.
    let entries = suggestions.values().map(|suggestion| {
        let mut settings = suggestion.settings();
        settings["unsafe_reads"] = true.into();
        entry(&suggestion.table, &settings)
    });
    let plan = Plan::new(config, &entries.collect::<Result<Vec<_>>>()?, catalog);
    for (table, reason) in &plan.refused {
        let table = table.to_string();
        suggestions.remove(&table);
        left_out.push(LeftOut { table, reason: reason.clone(), is_refused: true });
    }
    left_out.sort_by(|a, b| a.table.cmp(&b.table));
    let ordered = order::groups(plan.tables.len(), &plan.references).into_iter().flatten();
    Ok((ordered.filter_map(|index| suggestions.remove(&plan.tables[index].label)).collect(), left_out))
}

/// The database's name, in the letters that Kafka allows.
fn connector_name(database: &str) -> String {
    let name = database.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    Some(name.trim_matches('_')).filter(|name| !name.is_empty()).unwrap_or("strandline").to_owned()
}
