//! `strandline init`.

use super::Common;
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
    let mut tables = options.table.clone();
    if tables.is_empty() {
        let every_table = db::every_table(&options.url).parse();
        tables.push(every_table.map_err(|cause| Kind::Config.error(cause))?);
    }
    let default_schema = db::default_schema(&options.url);
    for pattern in &mut tables {
        *pattern = pattern.in_default_schema(default_schema.as_deref());
    }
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
    let report = init::run(database.as_mut(), &options)?;
    common.print(&report, report.configuration.trim_end())
}

fn written_source_url(url: &str) -> Result<WrittenUrl> {
    if std::env::var("DATABASE_URL").is_ok_and(|variable| variable == url) {
        return Ok(WrittenUrl::Variable);
    }
    Ok(WrittenUrl::new(url, db::redact(url)?))
}
