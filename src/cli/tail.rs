//! `strandline tail`: events as JSON lines. The checkpoint names the topics, not the database.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::key_filter::KeyFilter;
use super::{Common, output};
use crate::config::{Config, Format, Shape, TableName, TablePattern};
use crate::error::{Kind, Result};
use crate::event::avro::{self, SchemaId};
use crate::event::json::Decoder;
use crate::event::schema::record_name;
use crate::event::wire::TABLE_FIELD;
use crate::event::wire::header::Header;
use crate::kafka::client::KafkaSettings;
use crate::kafka::log::{Record, Registry, Span, Topics};
use crate::kafka::reader::{End, TopicReader};
use crate::kafka::registry::SchemaRegistry;
use crate::kafka::topics::Names;
use crate::replay::latest_checkpoint;
use crate::stop;

/// How often to look for tables that have been added.
const LOOK_FOR_TABLES: Duration = Duration::from_secs(2);

/// With `--once`, lines are printed in pieces of this size. Else each is printed as it comes.
const PIECE_BYTES: usize = 64 << 10;

/// Of an event, from Avro to JSON.
const USUAL_GROWTH: usize = 6;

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
        registry: SchemaRegistry::of(&config, common.timeout)?,
        config: &config,
        options,
        decoders: HashMap::new(),
        record_names: HashMap::new(),
        tables: BTreeMap::new(),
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
    let follower = TopicReader::new(&kafka, End::Stable)?;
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
    registry: Option<SchemaRegistry>,
    config: &'a Config,
    options: &'a Options,
    decoders: HashMap<SchemaId, Option<Decoder>>,
    record_names: HashMap<SchemaId, Option<String>>,
    /// The wanted tables by topic and key schema, which also tells whose a tombstone is.
    tables: BTreeMap<String, BTreeMap<SchemaId, TableName>>,
    /// Whole lines.
    unprinted: Vec<u8>,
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
        published.any(|name| pattern.matches(name)) || (may_come && !self.options.once)
    }

    /// Returns the spans of the topics that were not known before.
    fn find_tables(&mut self, reader: &mut TopicReader) -> Result<Vec<Span>> {
        let checkpoint = latest_checkpoint(reader, &Names::of(&self.config.name).state)?;
        checkpoint.check_form(self.config)?;
        for (id, text) in &checkpoint.schemas {
            self.record_names
                .entry(*id)
                .or_insert_with(|| record_name(text));
        }
        let patterns = &self.options.table;
        let mut new_topics = Vec::new();
        for (topic, state) in checkpoint.topics.iter().filter(|(_, it)| it.is_public()) {
            let mut wanted = BTreeMap::new();
            for (label, table) in &state.tables {
                let Ok(name) = label.parse() else { continue };
                if patterns.is_empty() || patterns.iter().any(|it| it.matches(&name)) {
                    self.decoder(table.key.id)?;
                    wanted.insert(table.key.id, name);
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
        let key = self.decode(record.key)?;
        if let Some(wanted) = &self.options.key
            && !wanted.matches(&columns_of(&key))
        {
            return Ok(());
        }
        let schema = match form.format {
            Format::Avro => record.key.and_then(avro::unframe).map(|(id, _)| id),
            Format::Json => record.received().schemas(form).map(|(key, _)| key),
        };
        let table = schema.and_then(|schema| self.table_of(record.topic, schema));
        if table.is_none() && !self.options.table.is_empty() {
            return Ok(());
        }
        let value = self.decode(record.value)?;
        let out = &mut self.unprinted;
        let place = Place {
            topic: record.topic,
            partition: record.partition,
            offset,
            table,
        };
        serde_json::to_writer(&mut *out, &place).map_err(|cause| Kind::Fatal.error(cause))?;
        out.pop();
        for part in [&br#","key":"#[..], &key, br#","value":"#, &value] {
            out.extend_from_slice(part);
        }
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

    /// A key's schema names its table. Earlier keys of a table had other ids, and the same name.
    fn table_of(&self, topic: &str, schema: SchemaId) -> Option<TableName> {
        let tables = self.tables.get(topic)?;
        if let Some(table) = tables.get(&schema) {
            return Some(table.clone());
        }
        let name_of = |id: &SchemaId| self.record_names.get(id)?.as_ref();
        let name = name_of(&schema)?;
        let (_, table) = tables.iter().find(|(id, _)| name_of(id) == Some(name))?;
        Some(table.clone())
    }

    fn decoder(&mut self, id: SchemaId) -> Result<Option<&Decoder>> {
        if let Entry::Vacant(unknown) = self.decoders.entry(id) {
            let text = self.registry.fetch(id)?;
            if let Some(text) = &text {
                self.record_names.insert(id, record_name(text));
            }
            unknown.insert(text.and_then(|text| Decoder::new(&text)));
        }
        Ok(self.decoders[&id].as_ref())
    }

    /// What is not of the connector's format is shown as it is, in hex.
    fn decode(&mut self, bytes: Option<&[u8]>) -> Result<Vec<u8>> {
        let Some(bytes) = bytes else {
            return Ok(b"null".into());
        };
        let decoded = match (self.config.form.format, avro::unframe(bytes)) {
            (Format::Avro, Some((id, datum))) => self.decoder(id)?.and_then(|decoder| {
                let mut json = Vec::with_capacity(USUAL_GROWTH * datum.len());
                decoder.put(&mut json, datum).map(|()| json)
            }),
            (Format::Avro, None) => None,
            (Format::Json, _) => on_one_line(bytes),
        };
        let in_hex = || format!(r#"{{"undecodable":"{}"}}"#, hex::encode(bytes)).into();
        Ok(decoded.unwrap_or_else(in_hex))
    }
}

/// The first members of a line.
#[derive(Serialize)]
struct Place<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    table: Option<TableName>,
}

/// Unparsed, so that no digit is lost. In valid JSON a line break is white space.
fn on_one_line(json: &[u8]) -> Option<Vec<u8>> {
    serde_json::from_str::<IgnoredAny>(str::from_utf8(json).ok()?).ok()?;
    let unbroken = |byte: &u8| if b"\r\n".contains(byte) { b' ' } else { *byte };
    Some(json.trim_ascii().iter().map(unbroken).collect())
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
