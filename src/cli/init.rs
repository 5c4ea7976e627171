//! `strandline init`.

use super::{Common, report};
use crate::config::TablePattern;
use crate::db;
use crate::error::{Kind, Result};
use crate::inspect::init::{self, WrittenUrl, WrittenUrls};

const EXAMPLES: &str = "\
Examples:
  strandline init --url postgres://reader@db/shop > strandline.toml
  strandline init --table 'sales.*' --stream shop.sales    from $DATABASE_URL, as one ordered topic
  strandline init --brokers kafka:9092 --registry http://registry:8081";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    /// The database, as the role that the connector will use; its password is not written
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    url: String,
    /// Put all tables on this one topic, in one order
    #[arg(long, value_name = "TOPIC")]
    stream: Option<String>,
    /// Only these tables; may be repeated [default: all of the URL's database]
    #[arg(long, value_name = "TABLE")]
    table: Vec<TablePattern>,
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
    let default_schema = db::default_schema(&options.url);
    let every_table = [db::every_table(&options.url).parse().map_err(|cause: String| Kind::Config.error(cause))?];
    let given = if options.table.is_empty() { &every_table[..] } else { &options.table };
    let tables: Vec<_> =
        given.iter().map(|pattern: &TablePattern| pattern.in_default_schema(default_schema.as_deref())).collect();
    let options = init::Options {
        name: options.name.as_deref(),
        brokers: options.brokers.as_deref(),
        written_urls: WrittenUrls {
            source: written_source_url(&options.url)?,
            registry: WrittenUrl::of_registry(options.registry.as_deref()),
        },
        stream: options.stream.as_deref(),
        tables: &tables,
    };
    report::print(common, &init::run(database.as_mut(), &options)?, |report| {
        vec![report.configuration.trim_end().to_owned()]
    })
}

fn written_source_url(url: &str) -> Result<WrittenUrl> {
    if std::env::var("DATABASE_URL").is_ok_and(|variable| variable == url) {
        return Ok(WrittenUrl::Variable);
    }
    Ok(WrittenUrl::new(url, db::redact(url)?))
}
