//! Tells the connector's topics from those that another program has filled, by their records.
//!
//! Invariant: a topic that no checkpoint vouches for is written to, or removed, only if its first
//! record is ours. A `resync` would otherwise answer each of the other program's keys with a
//! tombstone.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::checkpoint::Checkpoint;
use crate::config::{Config, Format};
use crate::error::{Error, Kind, Result};
use crate::event::fixed::{self, Fixed};
use crate::event::json::Decoder;
use crate::event::wire::header;
use crate::event::{avro, schema};
use crate::kafka::log::{Record, Registry, TopicInfo, Topics};
use crate::kafka::topics::Names;
use crate::plan::Table;

/// One error for each of these tables' topics that holds another program's records.
pub(crate) fn foreign_change_topics(
    log: &mut dyn Topics,
    registry: &mut dyn Registry,
    config: &Config,
    checkpoint: &Checkpoint,
    tables: &[&Table],
) -> Result<Vec<Error>> {
    let topics: BTreeSet<_> = tables.iter().map(|it| it.output.topic.as_str()).collect();
    let mut refusals = Vec::new();
    for (topic, info) in log.describe(&Vec::from_iter(topics))? {
        let known = checkpoint.topics.get(&topic);
        let is_vouched_for = known.is_some_and(|known| known.has_events() && known.id == info.id);
        if !is_vouched_for && begins_with_foreign_event(log, registry, config, &topic, &info)? {
            let carried = tables.iter().filter(|table| table.output.topic == topic);
            let remedy = "choose another `topic` or `name`";
            refusals.push(refusal(&topic, remedy).caused_by(carried.map(|table| &table.label)));
        }
    }
    Ok(refusals)
}

pub(crate) fn begins_with_foreign_event(
    log: &mut dyn Topics,
    registry: &mut dyn Registry,
    config: &Config,
    topic: &str,
    info: &TopicInfo,
) -> Result<bool> {
    let is_ours = find(log, topic, info, |record| {
        Some(is_our_event(registry, config, record, record.value?))
    })?;
    Ok(is_ours.transpose()? == Some(false))
}

/// The same for those of the connector's own topics that are among `used`. Once it has a
/// checkpoint, all are its own.
pub(crate) fn foreign_own_topics(
    log: &mut dyn Topics,
    names: &Names,
    checkpoint: &Checkpoint,
    used: &[&str],
) -> Result<Vec<Error>> {
    if checkpoint.head.sequence > 0 {
        return Ok(Vec::new());
    }
    let described = log.describe(used)?;
    let mut foreign = Vec::new();
    for (topic, info) in &described {
        let mut begins_otherwise = |schemas: &[&Fixed], field: &str| {
            let is_ours = |value: &[u8]| {
                decode(schemas, value)
                    .is_some_and(|it| it[field].is_string() && it["ts_ms"].is_i64())
            };
            find(log, topic, info, |record| record.value.map(is_ours))
                .map(|is_ours| is_ours == Some(false))
        };
        let is_foreign = if *topic == names.state {
            checkpoint.foreign.warning(topic).is_some()
                && checkpoint.foreign.items().next().is_none()
        } else if *topic == names.audit {
            begins_otherwise(&AUDIT_SCHEMAS, "connector")?
        } else if *topic == names.transaction {
            // Debezium's markers look just like ours, but it writes no audit record beside them.
            let has_markers = find(log, topic, info, |_| Some(()))?.is_some();
            has_markers && !has_audited_cycle(log, &names.audit, described.get(&names.audit))?
        } else {
            begins_otherwise(&[&fixed::DEAD_LETTER, &fixed::CONFLICT], "table")?
        };
        if is_foreign {
            foreign.push(refusal(topic, "give the connector another `name`"));
        }
    }
    Ok(foreign)
}

static AUDIT_SCHEMAS: [&Fixed; 2] = [&fixed::AUDIT, &fixed::AUDIT_1];

fn has_audited_cycle(log: &mut dyn Topics, topic: &str, info: Option<&TopicInfo>) -> Result<bool> {
    let Some(info) = info else { return Ok(false) };
    let cycle = find(log, topic, info, |record| {
        decode(&AUDIT_SCHEMAS, record.value?).filter(|it| it["kind"] == "cycle")
    })?;
    Ok(cycle.is_some())
}

fn refusal(topic: &str, remedy: &str) -> Error {
    let message = format!(
        "the topic {topic} holds another program's records, so it is left as it is; {remedy}"
    );
    Kind::Fatal.error(message).of_topic(topic)
}

/// Our events have a private header, or a schema with our attributes. An envelope also names its
/// connector.
fn is_our_event(
    registry: &mut dyn Registry,
    config: &Config,
    record: Record,
    value: &[u8],
) -> Result<bool> {
    let has_header = header::find(record.headers, header::SCHEMAS).is_some();
    let is_flat = has_header && header::find(record.headers, "__op").is_some();
    let envelope = match avro::unframe(value) {
        _ if is_flat => return Ok(true),
        Some((id, datum)) => {
            let is_ours = |text: &String| {
                text.contains(schema::TYPE_ATTRIBUTE) || text.contains(schema::HASHED_ATTRIBUTE)
            };
            let schema = registry.fetch(id)?.filter(is_ours);
            schema.and_then(|text| Decoder::new(&text)?.decode(datum))
        }
        None if has_header => serde_json::from_slice::<Value>(value).ok(),
        None => None,
    };
    Ok(envelope.is_some_and(|envelope| envelope["source"]["name"] == *config.name))
}

fn decode(schemas: &[&Fixed], value: &[u8]) -> Option<Value> {
    let format = avro::unframe(value).map_or(Format::Json, |_| Format::Avro);
    schemas.iter().find_map(|it| it.decode(format, value))
}

/// The first answer that `ask` has about a committed record.
fn find<T>(
    log: &mut dyn Topics,
    topic: &str,
    info: &TopicInfo,
    mut ask: impl FnMut(Record) -> Option<T>,
) -> Result<Option<T>> {
    let mut answer = None;
    let read = log.read(&info.spans(topic), &mut |record, _| {
        answer = ask(record);
        match answer {
            Some(_) => Err(Kind::Stopped.error("one is enough")),
            None => Ok(()),
        }
    });
    if answer.is_none() {
        read?;
    }
    Ok(answer)
}
