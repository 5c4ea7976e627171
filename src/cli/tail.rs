//! `strandline tail`: decoded events as JSON lines. It finds the topics in the checkpoint, so it needs no database.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Common, output};
use crate::config::{TableName, TablePattern};
use crate::error::{Kind, Result};
use crate::event::avro::{self, SchemaId};
use crate::event::json::Decoder;
use crate::kafka::client::Settings;
use crate::kafka::log::{Record, Registry, Span, Topics};
use crate::kafka::reader::{End, Reader};
use crate::kafka::registry::SchemaRegistry;
use crate::kafka::topics::Names;
use crate::replay::latest_checkpoint;
use crate::stop;

/// How often to look for tables that have been added.
const LOOK_FOR_TABLES: Duration = Duration::from_secs(2);

const EXAMPLES: &str = "\
Examples:
  strandline tail                          follow every table from now on
  strandline tail --once --table orders    print one table's events so far
  strandline tail | jq .value.after        show only the new rows";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    /// Only this table's events; may be repeated, and 'public.*' matches many
    #[arg(long, value_name = "TABLE")]
    table: Vec<TablePattern>,
    /// Begin with the oldest event instead of the next one
    #[arg(long)]
    from_start: bool,
    /// Print what the topics hold now, from their start, and exit
    #[arg(long)]
    once: bool,
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    stop::on_signals(options.once)?;
    let config = common.load()?;
    let kafka = Settings::new(&config, common.timeout);
    let state = Names::of(&config.name).state;
    let mut survey = Reader::new(&kafka, End::Stable)?;
    let mut printer = Printer {
        registry: SchemaRegistry::new(&config.registry, common.timeout)?,
        decoders: HashMap::new(),
        tables: BTreeMap::new(),
        filtered: !options.table.is_empty(),
    };
    let mut spans = printer.find_tables(&mut survey, &state, options)?;
    let is_known = |pattern: &&TablePattern| {
        let is_configured = |name| config.tables.iter().any(|table| table.name.matches(name));
        printer.tables.values().flat_map(BTreeMap::values).any(|name| pattern.matches(name))
            || (!options.once && pattern.exact().is_none_or(is_configured))
    };
    if let Some(unknown) = options.table.iter().find(|pattern| !is_known(pattern)) {
        return Err(Kind::Config.error(format!("{} has not published a table {unknown}; correct --table", config.name)));
    }
    if options.once {
        return survey.read(&spans, &mut |record, offset| printer.print(record, offset));
    }
    spans.iter_mut().filter(|_| !options.from_start).for_each(|span| span.offsets.start = span.offsets.end);
    let follower = Reader::new(&kafka, End::Stable)?;
    loop {
        follower.follow_also(&spans)?;
        let looked = Instant::now();
        while looked.elapsed() < LOOK_FOR_TABLES {
            stop::check()?;
            follower.visit_next(&mut |record, offset| printer.print(record, offset))?;
        }
        spans = printer.find_tables(&mut survey, &state, options)?;
    }
}

struct Printer {
    registry: SchemaRegistry,
    decoders: HashMap<SchemaId, Option<Decoder>>,
    /// The wanted tables by topic and key schema, which also tells whose a tombstone is.
    tables: BTreeMap<String, BTreeMap<SchemaId, TableName>>,
    filtered: bool,
}

impl Printer {
    /// Returns the spans of the topics that were not known before.
    fn find_tables(&mut self, reader: &mut Reader, state: &str, options: &Options) -> Result<Vec<Span>> {
        let mut new_topics = Vec::new();
        for (topic, state) in latest_checkpoint(reader, state)?.topics {
            let tables = state.tables.iter().filter_map(|(label, table)| Some((table.key.id, label.parse().ok()?)));
            let wanted: BTreeMap<_, _> = tables
                .filter(|(_, name)| {
                    options.table.is_empty() || options.table.iter().any(|pattern| pattern.matches(name))
                })
                .collect();
            if !wanted.is_empty() && self.tables.insert(topic.clone(), wanted).is_none() {
                new_topics.push(topic);
            }
        }
        let found = reader.describe(&new_topics.iter().map(String::as_str).collect::<Vec<_>>())?;
        Ok(found.iter().flat_map(|(topic, info)| info.spans(topic)).collect())
    }

    fn print(&mut self, record: Record, offset: i64) -> Result<()> {
        let schema = record.key.and_then(avro::unframe).map(|(id, _)| id);
        let table = self.tables.get(record.topic).zip(schema).and_then(|(tables, schema)| tables.get(&schema)).cloned();
        if table.is_none() && self.filtered {
            return Ok(());
        }
        let key = self.decode(record.key)?;
        let value = self.decode(record.value)?;
        output::line(
            json!({"topic": record.topic, "partition": record.partition, "offset": offset, "table": table, "key": key, "value": value}),
        )
    }

    /// What is not Avro in Confluent's framing is shown as it is, in hex.
    fn decode(&mut self, bytes: Option<&[u8]>) -> Result<Value> {
        let Some(bytes) = bytes else { return Ok(Value::Null) };
        let undecodable = || json!({"undecodable": hex::encode(bytes)});
        let Some((id, datum)) = avro::unframe(bytes) else { return Ok(undecodable()) };
        let decoder = match self.decoders.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                unknown.insert(self.registry.fetch(id)?.and_then(|text| Decoder::new(&text).ok()))
            }
        };
        Ok(decoder.as_ref().and_then(|decoder| decoder.decode(datum).ok()).unwrap_or_else(undecodable))
    }
}
