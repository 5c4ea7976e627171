//! A subscriber's position and parked rows, in a compacted topic of its own.
//!
//! They are one JSON document, cut into records that Kafka takes, and a head that counts those. A
//! record's key begins with the format's version.
//!
//! Invariant: the records change in one transaction, and only by the subscriber that has last taken
//! the name. One that has lost it stops, so two never take turns.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::destination::Destination;
use crate::apply::parked::ParkedRow;
use crate::apply::position::Position;
use crate::error::{Kind, Result};
use crate::kafka::client::KafkaSettings;
use crate::kafka::cluster::Cluster;
use crate::kafka::log::{Log, Record, Topics};
use crate::kafka::reader::{End, TopicReader};
use crate::kafka::topics::{Names, TopicSpec};

const HEAD: &str = "1 subscriber";
const PART: &str = "1 subscriber part ";
const PART_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct Head {
    /// The process that has last taken the name.
    owner: String,
    /// A hash of the URL's query.
    query: u64,
    parts: usize,
    checksum: u64,
}

/// The parked rows come first, so that their records need not be written with each new position.
#[derive(Serialize, Deserialize)]
struct Document {
    parked: Vec<ParkedRow>,
    position: Position,
}

/// The last value of each key.
type Records = BTreeMap<Vec<u8>, Vec<u8>>;

/// One process's hold on the name, through all of its connections.
pub(super) struct Claim {
    owner: String,
    is_made: Cell<bool>,
}

impl Claim {
    pub(super) fn new() -> Self {
        Self {
            owner: uuid::Uuid::new_v4().simple().to_string(),
            is_made: Cell::new(false),
        }
    }
}

pub(super) struct Store {
    cluster: Cluster,
    topic: String,
    owner: String,
    query: u64,
    part_bytes: usize,
    records: Records,
    position: Position,
    /// Where the topic ended after our last transaction.
    end: i64,
}

impl Store {
    /// Takes the name from any other subscriber.
    pub(super) fn take(destination: &Destination, claim: &Rc<Claim>) -> Result<Self> {
        let Destination { config, name, .. } = destination;
        let topic = Names::of_subscriber(&config.name, name);
        // Whoever may not go on must not disturb the subscriber that does.
        let mut stable = TopicReader::new(&settings(destination), End::Stable)?;
        let head = decode(&topic, &read(&mut stable, &topic)?)?.map(|(head, _)| head);
        check_may_take(destination, claim, head.as_ref())?;
        let mut cluster = Cluster::new(&settings(destination).for_subscriber(name))?;
        let spec = TopicSpec {
            name: topic.clone(),
            ..TopicSpec::state(config)
        };
        let limit = cluster.provide(&[spec])?.pop().unwrap_or(usize::MAX);
        cluster.fence()?;
        let records = read(&mut cluster, &topic)?;
        let (head, position) = decode(&topic, &records)?.unzip();
        check_may_take(destination, claim, head.as_ref())?;
        let mut store = Self {
            cluster,
            topic,
            owner: claim.owner.clone(),
            query: destination.query_hash(),
            part_bytes: PART_BYTES.min(limit / 2).max(1),
            records,
            position: Position::default(),
            end: 0,
        };
        store.write(&position.unwrap_or_default(), true)?;
        claim.is_made.set(true);
        Ok(store)
    }

    pub(super) fn position(&self) -> &Position {
        &self.position
    }

    /// Kafka fences our transactions, but not our requests. So this is asked before those.
    pub(super) fn check_held(&mut self) -> Result<()> {
        if self.cluster.end(&self.topic)? == self.end {
            return Ok(());
        }
        Err(Kind::Fenced.error(format!("another process has written to {}", self.topic)))
    }

    pub(super) fn save(&mut self, position: &Position) -> Result<()> {
        self.write(position, false)
    }

    fn write(&mut self, position: &Position, is_forced: bool) -> Result<()> {
        let records = encode(&self.owner, self.query, position, self.part_bytes);
        if records == self.records && !is_forced {
            return Ok(());
        }
        for (key, value) in &records {
            if key == HEAD.as_bytes() || self.records.get(key) != Some(value) {
                self.cluster
                    .send(Record::new(&self.topic, Some(key), Some(value)))?;
            }
        }
        for key in self
            .records
            .keys()
            .filter(|key| !records.contains_key(*key))
        {
            self.cluster
                .send(Record::new(&self.topic, Some(key), None))?;
        }
        self.cluster.commit()?;
        self.end = self.cluster.end(&self.topic)?;
        self.records = records;
        self.position = position.clone();
        Ok(())
    }
}

fn check_may_take(destination: &Destination, claim: &Claim, head: Option<&Head>) -> Result<()> {
    let name = &destination.name;
    if claim.is_made.get() && head.is_none_or(|head| head.owner != claim.owner) {
        return Err(Kind::Fatal.error(format!(
            "another `strandline apply` has taken over the name {name}, or its topic was deleted; \
             run one process for each target, and give each target its own --name"
        )));
    }
    if destination.has_default_name && head.is_some_and(|it| it.query != destination.query_hash()) {
        return Err(Kind::Config.error(format!(
            "this URL has been delivered to with another query; if it is the same target, give \
             --name {name} to go on from its position, and otherwise give a new --name"
        )));
    }
    Ok(())
}

fn settings(destination: &Destination) -> KafkaSettings {
    KafkaSettings::new(&destination.config, destination.pace.timeout)
}

fn read(log: &mut dyn Topics, topic: &str) -> Result<Records> {
    let mut records = Records::new();
    let Some(info) = log.describe(&[topic])?.remove(topic) else {
        return Ok(records);
    };
    log.read(&info.spans(topic), &mut |record, _| {
        let key = record.key.unwrap_or_default().to_vec();
        match record.value {
            Some(value) => records.insert(key, value.to_vec()),
            None => records.remove(&key),
        };
        Ok(())
    })?;
    Ok(records)
}

fn part_key(number: usize) -> Vec<u8> {
    format!("{PART}{number}").into()
}

fn encode(owner: &str, query: u64, position: &Position, part_bytes: usize) -> Records {
    let mut position = position.clone();
    let parked = std::mem::take(&mut position.parked);
    let document = serde_json::to_vec(&Document { parked, position });
    let document = document.expect("a position is plain data");
    let parts = document.chunks(part_bytes).enumerate();
    let mut records = Records::from_iter(parts.map(|(number, it)| (part_key(number), it.to_vec())));
    let head = Head {
        owner: owner.to_owned(),
        query,
        parts: records.len(),
        checksum: xxh3_64(&document),
    };
    records.insert(HEAD.into(), serde_json::json!(head).to_string().into());
    records
}

/// `None` if there are no records.
fn decode(topic: &str, records: &Records) -> Result<Option<(Head, Position)>> {
    if records.is_empty() {
        return Ok(None);
    }
    let decoded = || {
        let head: Head = serde_json::from_slice(records.get(HEAD.as_bytes())?).ok()?;
        let mut document = Vec::new();
        for number in 0..head.parts {
            document.extend_from_slice(records.get(&part_key(number))?);
        }
        let is_sound = xxh3_64(&document) == head.checksum && records.len() == head.parts + 1;
        let Document { parked, position } = serde_json::from_slice(&document).ok()?;
        is_sound.then_some((head, Position { parked, ..position }))
    };
    decoded().map(Some).ok_or_else(|| {
        Kind::Fatal.error(format!(
            "the topic {topic} does not hold a subscriber's position of format 1; run the release \
             that wrote it, or give a new --name and --reload"
        ))
    })
}

/// `None` if nothing has been delivered under the name. It disturbs no subscriber.
pub(super) fn stored_position(destination: &Destination) -> Result<Option<Position>> {
    let topic = Names::of_subscriber(&destination.config.name, &destination.name);
    let mut reader = TopicReader::new(&settings(destination), End::Stable)?;
    Ok(decode(&topic, &read(&mut reader, &topic)?)?.map(|(_, position)| position))
}

pub(crate) fn parked_rows(destination: &Destination) -> Result<Vec<ParkedRow>> {
    let unknown = || {
        Kind::Config.error(format!(
            "nothing has been delivered under the name {}; give the --target and --name that \
             `strandline apply` has",
            destination.name
        ))
    };
    Ok(stored_position(destination)?.ok_or_else(unknown)?.parked)
}

/// Whether the topic is named as a subscriber's, and holds nothing but a position.
pub(crate) fn is_subscribers_topic(
    log: &mut dyn Topics,
    connector: &str,
    topic: &str,
) -> Result<bool> {
    let name = topic.strip_prefix(&Names::of_subscriber(connector, ""));
    if name.is_none_or(|name| name.contains('.')) {
        return Ok(false);
    }
    // Another program's topic may be too large to read.
    let Some(info) = log.describe(&[topic])?.remove(topic) else {
        return Ok(false);
    };
    let (mut has_records, mut is_foreign) = (false, false);
    let read = log.read(&info.spans(topic), &mut |record, _| {
        has_records = true;
        is_foreign = !record
            .key
            .is_some_and(|key| key.starts_with(HEAD.as_bytes()));
        if is_foreign {
            Err(Kind::Stopped.error("a foreign record"))
        } else {
            Ok(())
        }
    });
    if is_foreign {
        return Ok(false);
    }
    read.map(|()| has_records)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' topics hold records like these. They must be read by every later release.
    #[test]
    fn format_1_reads_and_writes_back() {
        let fixture = include_str!("../../../tests/released/subscriber-1.json");
        let stored: BTreeMap<String, String> = serde_json::from_str(fixture).unwrap();
        let mut records = Records::from_iter(stored.into_iter().map(|(k, v)| (k.into(), v.into())));
        let (head, position) = decode("t", &records).unwrap().unwrap();
        assert_eq!((position.lsn, position.parked.len(), head.parts), (7, 1, 2));
        assert_eq!(position.sending.as_ref().unwrap().done, 3);
        assert_eq!(encode(&head.owner, head.query, &position, 256), records);
        records.remove(&part_key(1));
        assert!(decode("t", &records).is_err());
    }
}
