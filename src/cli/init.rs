//! `strandline init`.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::Common;
use crate::config::{Config, TableName, TablePattern};
use crate::db;
use crate::error::{Kind, Result};
use crate::inspect::check;
use crate::inspect::init::{self, PeerTables, WrittenUrl, WrittenUrls};

const EXAMPLES: &str = "\
Examples:
  strandline init --url postgres://reader@db/shop > strandline.toml
  strandline init --table 'sales.*' --stream shop.sales    from $DATABASE_URL, as one ordered topic
  strandline init --document orders                        also each order with its lines, as one message
  strandline init --peer postgres://sync@finance/shop      two-way sync of the tables that both have
  strandline init --brokers kafka:9092 --registry http://registry:8081";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    /// The database, as the role that the connector will use; its password is not written
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    url: String,
    /// A second database, to keep in step both ways; the statements that either needs are written
    /// as comments
    #[arg(long, value_name = "URL")]
    peer: Option<String>,
    /// Put all tables on this one topic, in one order
    #[arg(long, value_name = "TOPIC")]
    stream: Option<String>,
    /// Only these tables; may be repeated [default: all of the URL's database]
    #[arg(long, value_name = "TABLE")]
    table: Vec<TablePattern>,
    /// Also publish each row of this table with its details and its headers, as one message; may
    /// be repeated
    #[arg(long, value_name = "ROOT", conflicts_with = "peer")]
    document: Vec<TableName>,
    /// The connector's name [default: the database's]
    #[arg(long)]
    name: Option<String>,
    /// Kafka's brokers [default: $KAFKA_BROKERS when the file is read, else localhost:9092]
    #[arg(long, value_name = "HOST:PORT")]
    brokers: Option<String>,
    /// The schema registry, for Avro [default: $REGISTRY_URL; without either, events are JSON]
    #[arg(long, value_name = "URL")]
    registry: Option<String>,
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    let mut database = common.open_url(&options.url)?;
    let tables = patterns(&options.url, &options.table)?;
    let peer = options.peer.as_deref();
    let written_peer = peer.map(|url| written_url(url, "PEER_URL")).transpose();
    let written_peer = written_peer.map_err(|error| error.about("--peer"))?;
    let peer_tables = peer.map(|url| peer_tables(common, url)).transpose()?;
    let default_schema = db::default_schema(&options.url);
    let place = |root: &TableName| root.clone().in_default_schema(default_schema.as_deref());
    let documents = Vec::from_iter(BTreeSet::from_iter(options.document.iter().map(place)));
    let wanted = init::Options {
        name: options.name.as_deref(),
        brokers: options.brokers.as_deref(),
        written_urls: WrittenUrls {
            source: written_url(&options.url, "DATABASE_URL")?,
            peer: written_peer,
            registry: WrittenUrl::of_registry(options.registry.as_deref()),
        },
        stream: options.stream.as_deref(),
        tables: &tables,
        documents: &documents,
        peer_tables: peer_tables.as_ref(),
    };
    let mut report = init::run(database.as_mut(), &wanted)?;
    if let Some(peer) = peer {
        let problems = problems_of_both(common, &report.configuration, [&options.url, peer])?;
        report.add_first_steps(&problems);
    }
    common.print(&report, report.configuration.trim_end())
}

/// The given patterns, or else one for all tables of the database.
fn patterns(url: &str, given: &[TablePattern]) -> Result<Vec<TablePattern>> {
    let mut patterns = given.to_vec();
    if patterns.is_empty() {
        let every_table = db::every_table(url).parse();
        patterns.push(every_table.map_err(|cause| Kind::Config.error(cause))?);
    }
    let default_schema = db::default_schema(url);
    let place = |pattern: &TablePattern| pattern.in_default_schema(default_schema.as_deref());
    Ok(patterns.iter().map(place).collect())
}

fn peer_tables(common: &Common, url: &str) -> Result<PeerTables> {
    let read = || {
        let mut database = common.open_url(url)?;
        PeerTables::read(
            database.as_mut(),
            &patterns(url, &[])?,
            db::default_schema(url),
        )
    };
    read().map_err(|error| error.about("--peer"))
}

/// What `check` would find in the databases. The URLs are given, since the file has no passwords.
fn problems_of_both(common: &Common, file: &str, [source, peer]: [&str; 2]) -> Result<Vec<String>> {
    let mut config = Config::parse(file, Path::new("the new configuration"))?;
    config.source.url = source.to_owned().into();
    if let Some(settings) = &mut config.peer {
        settings.url = peer.to_owned().into();
    }
    if let Some(schema) = db::default_schema(source) {
        let placed = config.in_default_schema(schema);
        config = placed.map_err(|problem| Kind::Config.error(problem))?;
    }
    let config = Arc::new(config);
    // A side that cannot be asked is among the problems.
    let config = common.agreed(config.clone()).unwrap_or(config);
    let Some(peer) = super::check::peer_access(common, &config)? else {
        return Ok(Vec::new());
    };
    Ok(check::problems_of_both(
        common.open_source(&config),
        peer,
        &config,
    ))
}

fn written_url(url: &str, variable: &str) -> Result<WrittenUrl> {
    if std::env::var(variable).is_ok_and(|value| value == url) {
        return Ok(WrittenUrl::Variable);
    }
    Ok(WrittenUrl::new(url, db::redact(url)?))
}
