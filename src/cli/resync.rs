//! `strandline resync`.
//!
//! It registers a schema that the registry would refuse, so that a person is there when a subject's
//! rule is lifted. It also evaluates `--where` itself, so that no SQL travels through Kafka and a
//! wrong condition stops no connector.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::report::counted;
use super::{Common, request};
use crate::checkpoint::{Checkpoint, Request, RequestRecord};
use crate::config::Config;
use crate::cycle::recover::ownership::foreign_change_topics;
use crate::cycle::schemas::hidden;
use crate::cycle::schemas::refusals::unbridgeable;
use crate::cycle::schemas::rekey::{earlier_layout, has_new_key};
use crate::error::{Kind, Result};
use crate::event::projection::retyped_column;
use crate::kafka::client::KafkaSettings;
use crate::kafka::log::Registry;
use crate::kafka::reader::{End, TopicReader};
use crate::kafka::registry::SchemaRegistry;
use crate::kafka::topics::Names;
use crate::observe::lag::Lag;
use crate::plan::{Output, Table};
use crate::replay::{fetch_schema, latest_checkpoint};
use crate::source::{Read, Rows, Source};
use crate::stop;

/// Requests are held in memory, and each must fit a record.
const MAX_ROWS: usize = 500_000;
const ROWS_A_RECORD: usize = 20_000;

const EXAMPLES: &str = "\
Examples:
  strandline resync orders order_lines                 publish both again, headers before details
  strandline resync 'public.*'                         publish a whole schema again
  strandline resync orders --where 'customer_id = 7'   only these rows
  strandline resync orders --accept-schema             after a change that readers of the old schema cannot follow";

#[derive(clap::Args)]
#[group(id = "resync")]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    #[command(flatten)]
    tables: request::Options,
    /// Publish again only the rows that meet this SQL condition now
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,
    /// Register today's schema even if it does not fit the last one
    #[arg(long, conflicts_with = "condition")]
    accept_schema: bool,
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    stop::on_signals(true)?;
    let config = common.load_agreed()?;
    let mut source = common.open_source(&config)?;
    let plan = super::plan(source.as_mut(), &config)?;
    let known = request::names(&plan.tables).chain(request::lagging(&plan));
    let mirrored = request::mirrored_by(&config);
    let names = options.tables.select(&config, known, &mirrored)?;
    for name in &names {
        if let Some(Lag { cause, .. }) = plan.lagging.get(&name.to_string()) {
            return Err(Kind::Fatal.error(format!("{name} cannot be published now: {cause}")));
        }
    }
    let mut tables = Vec::from_iter(&plan.tables);
    tables.retain(|table| names.contains(&table.name));
    if let Some(condition) = &options.condition {
        return repeat_rows(common, &config, source.as_mut(), &tables, condition);
    }

    let mut reader = TopicReader::new(&KafkaSettings::new(&config, common.timeout), End::Stable)?;
    let checkpoint = latest_checkpoint(&mut reader, &Names::of(&config.name).state)?;
    checkpoint.check_form(&config)?;
    let mut registry = SchemaRegistry::of(&config, common.timeout)?;
    let foreign = foreign_change_topics(&mut reader, &mut registry, &config, &checkpoint, &tables)?;
    if let Some(refusal) = foreign.into_iter().next() {
        return Err(refusal);
    }
    for table in &tables {
        hidden::check(&config, &checkpoint, table)?;
    }
    let mut requests: Vec<_> = names.iter().cloned().map(Request::Resync).collect();
    let accepts = options.accept_schema;
    for table in tables {
        if prepare_schemas(&config, &mut registry, &checkpoint, table, accepts)? {
            requests.push(Request::AcceptSchema {
                table: table.name.clone(),
                hash: table.output.value.hash,
            });
        }
    }
    // One record, so that no cycle meets half of the tables: they are published again in one order.
    request::send(common, &config, [RequestRecord::new(&requests)])?;
    request::confirm(common, "act on", &names)
}

/// Returns whether the table's schema is accepted. A new key needs no flag, since the resync is
/// what it asks for.
fn prepare_schemas(
    config: &Config,
    registry: &mut Option<SchemaRegistry>,
    checkpoint: &Checkpoint,
    table: &Table,
    accepts: bool,
) -> Result<bool> {
    let fetch = &mut |id| fetch_schema(registry, checkpoint, id);
    let is_rekeyed = has_new_key(checkpoint, table, fetch)?;
    if is_rekeyed
        && !accepts
        && let Some(mut earlier) = earlier_layout(checkpoint, table, fetch)?
    {
        // The other columns must still fit.
        let Output { key, value, .. } = &table.output;
        earlier
            .fields
            .retain(|it| key.layout.position(&it.column).is_none());
        if let Some(change) = retyped_column(&earlier, &value.layout)
            && registry.enforces(&value.subject)?
        {
            return Err(unbridgeable(config, table, &value.subject, &change));
        }
    }
    let Some(registry) = registry else {
        return Ok(is_rekeyed || accepts);
    };
    if is_rekeyed || (accepts && checkpoint.table(table).is_none()) {
        registry.register_regardless(&table.output.key.subject, &table.output.key.text)?;
    }
    if is_rekeyed || accepts {
        registry.register_regardless(&table.output.value.subject, &table.output.value.text)?;
    }
    Ok(is_rekeyed || accepts)
}

fn repeat_rows(
    common: &Common,
    config: &Arc<Config>,
    source: &mut dyn Source,
    tables: &[&Table],
    condition: &str,
) -> Result<()> {
    let images = Read::Images {
        rows: &Rows::Matching(condition.to_owned()),
        expected: None,
    };
    let mut snapshot = source.begin()?;
    let mut requests = Vec::new();
    let mut count = 0;
    for table in tables {
        let mut keys = BTreeSet::new();
        let read = snapshot.read(table.stored(), images, &mut |row| {
            if row.image.is_ok() {
                keys.insert(xxh3_64(row.key));
            }
            if count + keys.len() > MAX_ROWS {
                return Err(Kind::Config.error(format!(
                    "more than {MAX_ROWS} rows meet it; narrow it, or leave it out"
                )));
            }
            Ok(())
        });
        read.map_err(|error| error.about(format!("{}, --where", table.name)))?;
        count += keys.len();
        let request = |rows: &[u64]| Request::Repeat {
            table: table.name.clone(),
            rows: rows.to_vec(),
        };
        requests.extend(Vec::from_iter(keys).chunks(ROWS_A_RECORD).map(request));
    }
    snapshot.validate()?;
    let per_record = if count > ROWS_A_RECORD { 1 } else { usize::MAX };
    let records = requests.chunks(per_record).map(RequestRecord::new);
    request::send(common, config, records)?;
    let names: Vec<_> = tables.iter().map(|table| &table.name).collect();
    let rows = counted(count as u64, "row");
    let text = format!("the next cycle will publish {rows} again");
    common.print(&json!({"tables": names, "rows": count}), text)
}
