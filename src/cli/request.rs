//! `strandline resync` and `strandline allow-deletes`: requests left in the state topic, where a running connector finds them too.

use serde_json::json;

use super::{Common, output};
use crate::checkpoint::Request;
use crate::config::{TableName, TablePattern};
use crate::error::{Kind, Result};
use crate::kafka::client::Settings;
use crate::kafka::cluster::Cluster;
use crate::kafka::log::{Log, Record};
use crate::kafka::plain_producer::PlainProducer;
use crate::kafka::topics::TopicSpec;

pub(super) const RESYNC_EXAMPLES: &str = "\
Examples:
  strandline resync orders order_lines    publish both again, headers before details
  strandline resync 'public.*'            publish a whole schema again";

pub(super) const ALLOW_DELETES_EXAMPLES: &str = "\
Examples:
  strandline diff                    see what the held cycle would delete
  strandline allow-deletes orders    let it go ahead";

#[derive(clap::Args)]
pub(super) struct Options {
    /// Tables, named as in the configuration; 'public.*' matches many
    #[arg(required = true, value_name = "TABLE")]
    tables: Vec<TablePattern>,
}

pub(super) fn run(common: &Common, options: &Options, request: fn(TableName) -> Request) -> Result<()> {
    let config = common.load()?;
    let plan = super::plan(common.open_source(&config)?.as_mut(), &config)?;
    if let Some(unknown) =
        options.tables.iter().find(|pattern| !plan.tables.iter().any(|table| pattern.matches(&table.name)))
    {
        return Err(Kind::Config.error(format!(
            "{unknown} is not among the tables that {} mirrors; name one from the configuration",
            config.name
        )));
    }
    let tables: Vec<_> = plan
        .tables
        .iter()
        .map(|table| &table.name)
        .filter(|name| options.tables.iter().any(|pattern| pattern.matches(name)))
        .collect();
    let kafka = Settings::new(&config, common.timeout);
    let state = TopicSpec::state(&config);
    Cluster::new(&kafka)?.provide(std::slice::from_ref(&state))?;
    // One record, so that no cycle meets half of the tables: they are published again in one order.
    let (key, value) = Request::record(tables.iter().map(|&name| request(name.clone())).collect());
    PlainProducer::new(&kafka)?.write(Record::new(&state.name, Some(key.as_bytes()), value.as_deref()))?;
    if common.json {
        return output::json(&json!({"tables": tables}));
    }
    output::line(format!(
        "the next cycle will act on {}",
        tables.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    ))
}
