//! A first configuration, from the catalog.
//!
//! Invariant: what is written holds no password, and runs as it is with the role that it was made
//! with, unless it names tables that need `unsafe_reads`. The real planner checks every entry; a
//! refused table is left out with its reason.

mod document;
mod peer;
mod render;
mod selection;
mod sensitive;
mod suggest;
mod url;

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use crate::capture;
use crate::config::{Config, TableConfig, TableName, TablePattern};
use crate::error::{Kind, Result};
use crate::plan::catalog::{Catalog, Relation, RelationId};
use crate::plan::{Plan, TableEntry};
use crate::source::advice::{Database, LogAccess};
pub(crate) use peer::PeerTables;
use selection::EntryList;
pub(crate) use suggest::Suggestion;
pub(crate) use url::{WrittenUrl, WrittenUrls};

pub(crate) struct Options<'a> {
    pub(crate) name: Option<&'a str>,
    pub(crate) brokers: Option<&'a str>,
    pub(crate) written_urls: WrittenUrls,
    pub(crate) stream: Option<&'a str>,
    pub(crate) tables: &'a [TablePattern],
    pub(crate) documents: &'a [TableName],
    pub(crate) peer_tables: Option<&'a PeerTables>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pub(crate) configuration: String,
    /// In publishing order.
    pub(crate) tables: Vec<Suggestion>,
    pub(crate) left_out: Vec<SkippedTable>,
}

impl Report {
    /// Adds, as comments, what must be done in the databases before the file runs.
    pub(crate) fn add_first_steps(&mut self, problems: &[String]) {
        if !problems.is_empty() {
            tracing::warn!("the databases are not ready yet; the end of the file says what to do");
            self.configuration += &render::first_steps(problems);
        }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct SkippedTable {
    pub(crate) table: String,
    pub(crate) reason: String,
    /// A pattern would select the table, so it must be listed under `except`.
    #[serde(skip)]
    is_refused: bool,
}

pub(crate) fn run(database: &mut dyn Database, options: &Options) -> Result<Report> {
    let mut snapshot = database.begin_dry_run()?;
    let default_name = connector_name(&snapshot.info().database);
    let name = options.name.unwrap_or(&default_name);
    let head = render::head(options, name);
    // Read as any file is, so that a wrong option is refused now, and by the same rules.
    let stream = render::stream(options.stream, &["*.*".to_owned()]);
    let trial = format!("{head}[[table]]\nname = \"*.*\"\n{stream}");
    let described = Path::new("the configuration that these options give");
    let config = Config::parse(&trial, described)?;

    let bare_entry = |pattern: &TablePattern| entry(&pattern.to_string(), &Value::Null);
    let entries = options.tables.iter().map(bare_entry);
    let catalog = snapshot.catalog(name, &entries.collect::<Result<Vec<_>>>()?)?;
    for omission in snapshot.omissions() {
        tracing::warn!("{omission}");
    }
    let estimates = snapshot.estimates()?;
    let log = snapshot.log_access()?;
    snapshot.validate()?;

    let (tables, left_out) = choose(
        &config,
        &catalog,
        &estimates,
        log.as_ref(),
        options.peer_tables,
    )?;
    if tables.is_empty() {
        let line = |it: &SkippedTable| format!("\n  {}: {}", it.table, it.reason);
        let reasons: String = left_out.iter().map(line).collect();
        let remedy = if reasons.is_empty() {
            "; check the database in --url, and --table"
        } else {
            ":"
        };
        let address = database.facts().address;
        return Err(Kind::Config.error(format!(
            "{address} has no table to publish{remedy}{reasons}"
        )));
    }
    for advice in options.written_urls.advice() {
        tracing::warn!("{advice}");
    }
    if let Some(notice) = render::without_snapshots(&tables) {
        tracing::warn!("{notice}; the file has that line, as a comment");
    }
    // With a peer, a pattern would select a new table that only one side has yet.
    let patterns = if config.peer.is_some() {
        &[]
    } else {
        options.tables
    };
    let selection = EntryList::new(patterns, &tables, &left_out);
    let published = |relation: &Relation| {
        let label = relation.name().to_string();
        tables.iter().any(|it| it.table == label)
    };
    let mut documents = String::new();
    for root in options.documents {
        documents += &render::document(&document::propose(&catalog, root, &published)?);
    }
    let configuration = head
        + &render::tables(&selection, &tables)
        + &render::stream(options.stream, &selection.names())
        + &documents
        + &render::sensitive(&tables)
        + &render::left_out(&left_out);
    Ok(Report {
        configuration,
        tables,
        left_out,
    })
}

fn entry(name: &str, settings: &Value) -> Result<TableEntry> {
    let settings = TableConfig::from_row(name, settings)
        .map_err(|cause| Kind::Config.error(cause).about(name))?;
    Ok(capture::entry(settings, None))
}

fn choose(
    config: &Config,
    catalog: &Catalog,
    estimates: &BTreeMap<RelationId, u64>,
    log: Option<&LogAccess>,
    peer: Option<&PeerTables>,
) -> Result<(Vec<Suggestion>, Vec<SkippedTable>)> {
    let mut suggestions = BTreeMap::new();
    let mut entries = Vec::new();
    let mut left_out = Vec::new();
    let mut parents = Vec::from_iter(&catalog.relations);
    parents.retain(|relation| relation.members.len() > 1);
    for relation in &catalog.relations {
        let table = relation.name().to_string();
        if catalog.dialect.is_internal(&relation.name()) {
            continue;
        }
        let objection = suggest::objection(relation, &parents);
        if let Some(reason) = objection.or_else(|| peer?.objection(relation)) {
            left_out.push(SkippedTable {
                table,
                reason,
                is_refused: false,
            });
            continue;
        }
        let rows = estimates.get(&relation.id).copied();
        let mut suggestion = Suggestion::new(catalog, relation, rows);
        if let Some(access) = log {
            suggestion.consider_log(relation, rows, access);
        }
        if let Some(peer) = peer {
            suggestion.fit_for_two_way(catalog, relation, |column| {
                peer.has_column(relation, column)
            });
        }
        // A table that lacks only `unsafe_reads` stays in, so that the user has to decide about it.
        let mut settings = suggestion.settings();
        settings["unsafe_reads"] = true.into();
        entries.push(entry(&table, &settings)?);
        suggestions.insert(table, suggestion);
    }
    let plan = Plan::new(config, &entries, catalog);
    let order = plan.publishing_order();
    for (table, reason) in plan.problems.by_table {
        let table = table.to_string();
        suggestions.remove(&table);
        left_out.push(SkippedTable {
            table,
            reason,
            is_refused: true,
        });
    }
    left_out.sort_by(|a, b| a.table.cmp(&b.table));
    let take = |index: usize| suggestions.remove(&plan.tables[index].label);
    Ok((order.into_iter().filter_map(take).collect(), left_out))
}

/// The database's name, in the letters that Kafka allows.
fn connector_name(database: &str) -> String {
    let name = database.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    match name.trim_matches('_') {
        "" => "strandline".to_owned(),
        name => name.to_owned(),
    }
}
