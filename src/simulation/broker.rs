//! A model of Kafka and the registry: transactions, markers, fencing, commits in doubt, and
//! compaction.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::Shared;
use super::database::Database;
use crate::checkpoint::RequestRecord;
use crate::error::{Kind, Result};
use crate::event::avro::SchemaId;
use crate::event::wire::header;
use crate::kafka::log::{EndOffsets, Log, OnRecord, Record, Registry, Span, TopicInfo, Topics};
use crate::kafka::topics::TopicSpec;

#[derive(Debug, Clone, Default)]
pub(super) struct Stored {
    pub(super) topic: String,
    pub(super) partition: i32,
    offset: usize,
    pub(super) key: Option<Vec<u8>>,
    pub(super) value: Option<Vec<u8>>,
    pub(super) header: Option<Vec<u8>>,
    /// The name and the value of a key change's header.
    pub(super) other_key: Option<(&'static str, Vec<u8>)>,
    /// Records of one Kafka transaction share this number.
    pub(super) transaction: usize,
}

#[derive(Default)]
pub(super) struct Broker {
    /// By topic and partition. `None` is an offset that consumers do not see.
    topics: BTreeMap<String, Vec<Vec<Option<Stored>>>>,
    open: Vec<Stored>,
    epoch: u32,
    pub(super) schemas: Vec<String>,
    /// Every committed record, in the order sent.
    pub(super) history: Vec<Stored>,
    /// The snapshot that was read last, against which the subscriber checks what is published.
    pub(super) last_read: Option<Database>,
}

impl Broker {
    fn partition(&mut self, topic: &str, partition: i32) -> &mut Vec<Option<Stored>> {
        &mut self.topics.get_mut(topic).expect("the topic was provided")[partition as usize]
    }

    fn written(&self) -> EndOffsets {
        let end = |it: &Stored| ((it.topic.clone(), it.partition), it.offset as i64 + 1);
        self.open.iter().map(end).collect()
    }

    fn end_transaction(&mut self, commit: bool) {
        for (topic, partition) in self.written().into_keys() {
            self.partition(&topic, partition).push(None);
        }
        let open = std::mem::take(&mut self.open);
        if commit {
            for record in &open {
                self.partition(&record.topic, record.partition)[record.offset] =
                    Some(record.clone());
            }
            self.history.extend(open);
        }
    }

    /// Leaves a request in the state topic, once there is one, and returns its key.
    pub(super) fn request(&mut self, request: RequestRecord) -> Option<Vec<u8>> {
        let RequestRecord { key, value } = request;
        let topic = "sim.state".to_owned();
        let records = &mut self.topics.get_mut(&topic)?[0];
        records.push(Some(Stored {
            topic,
            offset: records.len(),
            key: Some(key.clone().into()),
            value: Some(value),
            ..Stored::default()
        }));
        Some(key.into())
    }

    /// Keeps only each key's last record, and no tombstone. A mirror that is behind then misses
    /// deletes.
    pub(super) fn compact(&mut self) {
        for (topic, partitions) in &mut self.topics {
            if topic.starts_with("outbox") {
                continue;
            }
            for records in partitions {
                let mut later = HashSet::new();
                let keeps_tombstones = topic.ends_with(".state");
                for slot in records.iter_mut().rev() {
                    slot.take_if(|record| {
                        !later.insert(record.key.clone())
                            || (record.value.is_none() && !keeps_tombstones)
                    });
                }
            }
        }
    }
}

pub(super) struct Client {
    world: Shared,
    epoch: Option<u32>,
}

impl Client {
    pub(super) fn new(world: &Shared) -> Self {
        Self {
            world: world.clone(),
            epoch: None,
        }
    }

    fn call(&self, kind: Kind) -> Result<std::cell::RefMut<'_, Broker>> {
        let mut world = self.world.borrow_mut();
        world.call(kind)?;
        Ok(std::cell::RefMut::map(world, |world| &mut world.broker))
    }

    fn as_owner(&self) -> Result<std::cell::RefMut<'_, Broker>> {
        let broker = self.call(Kind::Kafka)?;
        if Some(broker.epoch) != self.epoch {
            return Err(Kind::Fenced.error("fenced"));
        }
        Ok(broker)
    }
}

impl Topics for Client {
    fn describe(&mut self, topics: &[&str]) -> Result<BTreeMap<String, TopicInfo>> {
        let broker = self.call(Kind::Kafka)?;
        let mut found = BTreeMap::new();
        for (id, partitions) in &broker.topics {
            if topics.contains(&id.as_str()) {
                let ends = partitions.iter().map(|it| it.len() as i64).collect();
                found.insert(
                    id.clone(),
                    TopicInfo {
                        id: id.clone(),
                        ends,
                    },
                );
            }
        }
        Ok(found)
    }

    fn read(&mut self, spans: &[Span], visit: OnRecord) -> Result<()> {
        for span in spans {
            let offsets = span.offsets.start as usize..span.offsets.end as usize;
            let mut broker = self.call(Kind::Kafka)?;
            let records = broker.partition(&span.topic, span.partition)[offsets].to_vec();
            drop(broker);
            for it in records.iter().flatten() {
                let mut record = Record::new(&span.topic, it.key.as_deref(), it.value.as_deref());
                record.partition = span.partition;
                visit(record, it.offset as i64)?;
            }
        }
        Ok(())
    }
}

impl Log for Client {
    fn provide(&mut self, specs: &[TopicSpec]) -> Result<Vec<usize>> {
        let mut broker = self.call(Kind::Kafka)?;
        for spec in specs {
            let partitions = vec![Vec::new(); spec.partitions as usize];
            broker.topics.entry(spec.name.clone()).or_insert(partitions);
        }
        Ok(vec![1 << 20; specs.len()])
    }

    fn fence(&mut self) -> Result<()> {
        let mut broker = self.call(Kind::Kafka)?;
        broker.end_transaction(false);
        broker.epoch += 1;
        let epoch = broker.epoch;
        drop(broker);
        self.epoch = Some(epoch);
        Ok(())
    }

    fn send(&mut self, record: Record) -> Result<()> {
        let mut broker = self.as_owner()?;
        let partition = broker.partition(record.topic, record.partition);
        partition.push(None);
        let header = |name| Some(header::find(record.headers, name)?.to_vec());
        let named = |name| Some((name, header(name)?));
        let stored = Stored {
            topic: record.topic.into(),
            partition: record.partition,
            offset: partition.len() - 1,
            key: record.key.map(<[u8]>::to_vec),
            value: record.value.map(<[u8]>::to_vec),
            header: header("id"),
            other_key: named(header::NEW_KEY).or(named(header::OLD_KEY)),
            transaction: broker.history.len(),
        };
        broker.open.push(stored);
        Ok(())
    }

    fn prepare_streaming(&mut self, _: &[&str]) -> Result<Duration> {
        self.call(Kind::Kafka).map(|_| Duration::MAX)
    }

    fn room(&mut self) -> Result<usize> {
        Ok(self.world.borrow_mut().random.usize(..10_000))
    }

    fn is_due(&self) -> bool {
        false
    }

    fn flush(&mut self) -> Result<EndOffsets> {
        Ok(self.as_owner()?.written())
    }

    fn commit(&mut self) -> Result<()> {
        self.as_owner()?.end_transaction(true);
        // The answer can be lost after the commit has happened.
        self.call(Kind::Kafka).map(drop)
    }

    fn release(&mut self) {
        self.epoch = None;
    }
}

fn id_of(schemas: &[String], schema: &str) -> Option<SchemaId> {
    Some(schemas.iter().position(|known| known == schema)? as SchemaId)
}

impl Registry for Client {
    fn register(&mut self, _subject: &str, schema: &str) -> Result<Option<SchemaId>> {
        let schemas = &mut self.call(Kind::Registry)?.schemas;
        if !schemas.iter().any(|known| known == schema) {
            schemas.push(schema.into());
        }
        Ok(id_of(schemas, schema))
    }

    fn look_up(&mut self, _subject: &str, schema: &str) -> Result<Option<SchemaId>> {
        Ok(id_of(&self.call(Kind::Registry)?.schemas, schema))
    }

    fn fetch(&mut self, id: SchemaId) -> Result<Option<String>> {
        Ok(self.call(Kind::Registry)?.schemas.get(id as usize).cloned())
    }

    fn enforces(&mut self, _subject: &str) -> Result<bool> {
        Ok(true)
    }
}
