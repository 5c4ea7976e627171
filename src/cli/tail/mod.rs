//! `strandline tail`: events as JSON lines. The checkpoint names the topics, not the database.

mod decoders;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::key_filter::KeyFilter;
use super::{Common, output};
use crate::config::{Config, Format, Shape, TableName, TablePattern};
use crate::error::{Kind, Result};
use crate::event::avro::{self, SchemaId};
use crate::event::wire::TABLE_FIELD;
use crate::event::wire::header::Header;
use crate::kafka::client::KafkaSettings;
use crate::kafka::log::{Record, Span, Topics};
use crate::kafka::reader::{End, TopicReader};
use crate::kafka::registry::SchemaRegistry;
use crate::kafka::topics::Names;
use crate::replay::latest_checkpoint;
use crate::stop;
use decoders::Decoders;

/// How often to look for tables that have been added.
const LOOK_FOR_TABLES: Duration = Duration::from_secs(2);

/// With `--once`, lines are printed in pieces of this size. Else each is printed as it comes.
const PIECE_BYTES: usize = 64 << 10;

const EXAMPLES: &str = "\
Examples:
  strandline tail                          follow every table from now on
  strandline tail --once --table orders    print one table's events so far
  strandline tail --table orders --key 7   one row's history, and its changes from now on
  strandline tail | jq .value.after        show only the new rows";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    /// Only this table's events; may be repeated, and 'public.*' matches many
    #[arg(long, value_name = "TABLE")]
    table: Vec<TablePattern>,
    /// Only this row's events, from the oldest: 7, or id=7,line=2, or the key as JSON
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    key: Option<KeyFilter>,
    /// Begin with the oldest event instead of the next one
    #[arg(long)]
    from_start: bool,
    /// Print what the topics hold now, from their start, and exit
    #[arg(long)]
    once: bool,
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    stop::on_signals(options.once)?;
    let config = common.load_for_subscriber()?;
    let kafka = KafkaSettings::new(&config, common.timeout);
    let mut survey = TopicReader::new(&kafka, End::Stable)?;
    let mut printer = Printer {
        config: &config,
        options,
        decoders: Decoders::new(
            config.form.format,
            SchemaRegistry::of(&config, common.timeout)?,
        ),
        tables: BTreeMap::new(),
        key: Vec::new(),
        unprinted: Vec::new(),
    };
    let mut spans = printer.find_tables(&mut survey)?;
    if let Some(unknown) = options.table.iter().find(|it| !printer.may_meet(it)) {
        let name = &config.name;
        return Err(Kind::Config.error(format!(
            "{name} has not published a table {unknown}; correct --table"
        )));
    }
    if options.once {
        let read = survey.read(&spans, &mut |record, offset| printer.print(record, offset));
        return read.and(printer.flush());
    }
    if !options.from_start && options.key.is_none() {
        for span in &mut spans {
            span.offsets.start = span.offsets.end;
        }
    }
    let follower = TopicReader::for_following(&kafka)?;
    loop {
        follower.follow_also(&spans)?;
        let looked = Instant::now();
        while looked.elapsed() < LOOK_FOR_TABLES {
            stop::check()?;
            follower.visit_next(&mut |record, offset| printer.print(record, offset))?;
        }
        spans = printer.find_tables(&mut survey)?;
    }
}

struct Printer<'a> {
    config: &'a Config,
    options: &'a Options,
    decoders: Decoders,
    /// The wanted tables by topic and key schema, which also tells whose a tombstone is.
    tables: BTreeMap<String, BTreeMap<SchemaId, WantedTable>>,
    /// The last record's key, in JSON.
    key: Vec<u8>,
    /// Whole lines.
    unprinted: Vec<u8>,
}

struct WantedTable {
    name: TableName,
    /// The name, as a line has it.
    json: String,
}

impl Printer<'_> {
    /// Whether a matching table has been published, or may be while we follow the topics.
    fn may_meet(&self, pattern: &TablePattern) -> bool {
        let mut published = self.tables.values().flat_map(BTreeMap::values);
        let is_configured = |name| {
            self.config.tables.iter().any(|it| it.name.matches(name))
                || self.config.documents.iter().any(|it| it.name == *name)
        };
        let may_come = !self.config.has_source || pattern.exact().is_none_or(is_configured);
        published.any(|it| pattern.matches(&it.name)) || (may_come && !self.options.once)
    }

    /// Returns the spans of the topics that were not known before.
    fn find_tables(&mut self, reader: &mut TopicReader) -> Result<Vec<Span>> {
        let checkpoint = latest_checkpoint(reader, &Names::of(&self.config.name).state)?;
        checkpoint.check_form(self.config)?;
        for (id, text) in &checkpoint.schemas {
            self.decoders.note_name(*id, text);
        }
        let patterns = &self.options.table;
        let mut new_topics = Vec::new();
        for (topic, state) in checkpoint.topics.iter().filter(|(_, it)| it.is_public()) {
            let mut wanted = BTreeMap::new();
            for (label, table) in &state.tables {
                let Ok(name) = label.parse::<TableName>() else {
                    continue;
                };
                if patterns.is_empty() || patterns.iter().any(|it| it.matches(&name)) {
                    self.decoders.get(table.key.id)?;
                    let json = Value::from(name.to_string()).to_string();
                    wanted.insert(table.key.id, WantedTable { name, json });
                }
            }
            if !wanted.is_empty() && self.tables.insert(topic.clone(), wanted).is_none() {
                new_topics.push(topic.as_str());
            }
        }
        let found = reader.describe(&new_topics)?;
        let spans = found.iter().flat_map(|(topic, info)| info.spans(topic));
        Ok(spans.collect())
    }

    fn print(&mut self, record: Record, offset: i64) -> Result<()> {
        let form = self.config.form;
        self.key.clear();
        self.decoders.put(&mut self.key, record.key)?;
        if let Some(wanted) = &self.options.key
            && !wanted.matches(&columns_of(&self.key))
        {
            return Ok(());
        }
        let schema = match form.format {
            Format::Avro => record.key.and_then(avro::unframe).map(|(id, _)| id),
            Format::Json => record.received().schemas(form).map(|(key, _)| key),
        };
        let tables = self.tables.get(record.topic);
        let table = tables
            .zip(schema)
            .and_then(|(all, id)| self.decoders.table_of(all, id));
        if table.is_none() && !self.options.table.is_empty() {
            return Ok(());
        }
        let [mut partition, mut place] = [itoa::Buffer::new(); 2];
        // Kafka allows no letter in a topic's name that JSON would escape.
        let members = [
            (r#"{"topic":""#, record.topic.as_bytes()),
            (
                r#"","partition":"#,
                partition.format(record.partition).as_bytes(),
            ),
            (r#","offset":"#, place.format(offset).as_bytes()),
            (
                r#","table":"#,
                table.map_or("null", |it| &it.json).as_bytes(),
            ),
            (r#","key":"#, &self.key),
            (r#","value":"#, &[]),
        ];
        let out = &mut self.unprinted;
        let line_start = out.len();
        for (label, value) in members {
            out.extend_from_slice(label.as_bytes());
            out.extend_from_slice(value);
        }
        let decoded = self.decoders.put(out, record.value);
        decoded.inspect_err(|_| out.truncate(line_start))?;
        // A flat record's value does not say what happened.
        if form.shape == Shape::Flat {
            out.extend(format!(r#","headers":{}"#, public_headers(record.headers)).bytes());
        }
        out.extend_from_slice(b"}\n");
        if self.options.once && out.len() < PIECE_BYTES {
            return Ok(());
        }
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        let printed = output::lines(&self.unprinted);
        self.unprinted.clear();
        printed
    }
}

fn public_headers(headers: &[Header]) -> Value {
    let is_public = |(name, _): &&Header| !name.starts_with("__strandline.");
    let public = headers.iter().filter(is_public);
    Value::from_iter(public.map(|(name, value)| (*name, String::from_utf8_lossy(value))))
}

fn columns_of(key: &[u8]) -> Value {
    let mut key: Value = serde_json::from_slice(key).unwrap_or_default();
    if let Value::Object(columns) = &mut key {
        columns.shift_remove(TABLE_FIELD);
    }
    key
}
