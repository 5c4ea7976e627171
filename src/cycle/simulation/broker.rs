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
use crate::kafka::log::{Log, Record, Registry, Span, TopicInfo, Topics, Visit, Written};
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

    fn written(&self) -> Written {
        self.open
            .iter()
            .map(|record| {
                (
                    (record.topic.clone(), record.partition),
                    record.offset as i64 + 1,
                )
            })
            .collect()
    }

    fn end_transaction(&mut self, commit: bool) {
        for (topic, partition) in self.written().into_keys() {
            self.partition(&topic, partition).push(None);
        }
        for record in std::mem::take(&mut self.open)
            .into_iter()
            .filter(|_| commit)
        {
            self.history.push(record.clone());
            let offset = record.offset;
            self.partition(&record.topic.clone(), record.partition)[offset] = Some(record.clone());
        }
    }

    /// Leaves a request in the state topic, once there is one, and returns its key.
    pub(super) fn request(
        &mut self,
        RequestRecord { key, value }: RequestRecord,
    ) -> Option<Vec<u8>> {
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
        for (topic, partitions) in self
            .topics
            .iter_mut()
            .filter(|(topic, _)| !topic.starts_with("outbox"))
        {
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
        if Some(broker.epoch) == self.epoch {
            Ok(broker)
        } else {
            Err(Kind::Fenced.error("fenced"))
        }
    }
}

impl Topics for Client {
    fn describe(&mut self, topics: &[&str]) -> Result<BTreeMap<String, TopicInfo>> {
        let broker = self.call(Kind::Kafka)?;
        let found = broker
            .topics
            .iter()
            .filter(|(topic, _)| topics.contains(&topic.as_str()));
        let info = |topic: &str, partitions: &[Vec<_>]| TopicInfo {
            id: topic.into(),
            ends: partitions
                .iter()
                .map(|records| records.len() as i64)
                .collect(),
        };
        Ok(found
            .map(|(topic, partitions)| (topic.clone(), info(topic, partitions)))
            .collect())
    }

    fn read(&mut self, spans: &[Span], visit: Visit) -> Result<()> {
        for Span {
            topic,
            partition,
            offsets,
        } in spans
        {
            let records = self.call(Kind::Kafka)?.partition(topic, *partition)
                [offsets.start as usize..offsets.end as usize]
                .to_vec();
            for Stored {
                key, value, offset, ..
            } in records.iter().flatten()
            {
                visit(
                    Record {
                        partition: *partition,
                        ..Record::new(topic, key.as_deref(), value.as_deref())
                    },
                    *offset as i64,
                )?;
            }
        }
        Ok(())
    }
}

impl Log for Client {
    fn provide(&mut self, specs: &[TopicSpec]) -> Result<Vec<usize>> {
        let mut broker = self.call(Kind::Kafka)?;
        specs.iter().for_each(|spec| {
            _ = broker
                .topics
                .entry(spec.name.clone())
                .or_insert(vec![Vec::new(); spec.partitions as usize])
        });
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

    fn send(
        &mut self,
        Record {
            topic,
            partition,
            key,
            value,
            headers,
        }: Record,
    ) -> Result<()> {
        let mut broker = self.as_owner()?;
        let offset = broker.partition(topic, partition).len();
        broker.partition(topic, partition).push(None);
        let header = header::find(headers, "id");
        let [key, value, header] = [key, value, header].map(|bytes| bytes.map(<[u8]>::to_vec));
        let other_key = [header::NEW_KEY, header::OLD_KEY]
            .into_iter()
            .find_map(|name| Some((name, header::find(headers, name)?.to_vec())));
        let transaction = broker.history.len();
        broker.open.push(Stored {
            topic: topic.into(),
            partition,
            offset,
            key,
            value,
            header,
            other_key,
            transaction,
        });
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

    fn flush(&mut self) -> Result<Written> {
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

impl Registry for Client {
    fn register(&mut self, _subject: &str, schema: &str) -> Result<Option<SchemaId>> {
        let schemas = &mut self.call(Kind::Registry)?.schemas;
        if !schemas.iter().any(|known| known == schema) {
            schemas.push(schema.into());
        }
        Ok(schemas
            .iter()
            .position(|known| known == schema)
            .map(|id| id as SchemaId))
    }

    fn look_up(&mut self, _subject: &str, schema: &str) -> Result<Option<SchemaId>> {
        Ok(self
            .call(Kind::Registry)?
            .schemas
            .iter()
            .position(|known| known == schema)
            .map(|id| id as SchemaId))
    }

    fn fetch(&mut self, id: SchemaId) -> Result<Option<String>> {
        Ok(self.call(Kind::Registry)?.schemas.get(id as usize).cloned())
    }

    fn enforces(&mut self, _subject: &str) -> Result<bool> {
        Ok(true)
    }
}
