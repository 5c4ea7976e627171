//! Follows the connector's topics into a temporary mirror.
//!
//! Invariant: after `catch_up` the mirror holds exactly the connector's events that its checkpoint
//! describes, and whatever others had written by then. So a checksum that differs means damage,
//! however busy the connector is. For that the topics' ends are taken before the checkpoint is
//! read, and then raised to the checkpoint's own.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::show;
use crate::checkpoint::Checkpoint;
use crate::config::{Config, Side};
use crate::cycle::schemas::rekey;
use crate::delta::diff::MirrorRows;
use crate::error::{Kind, Result};
use crate::event::avro;
use crate::event::json::Decoder;
use crate::kafka::client::KafkaSettings;
use crate::kafka::log::Topics;
use crate::kafka::reader::{End, TopicReader};
use crate::kafka::registry::SchemaRegistry;
use crate::kafka::survey::{KafkaSurvey, Presence};
use crate::kafka::topics::{self, Names};
use crate::mirror::{RowPrefix, Scratch};
use crate::observe::lag::Lags;
use crate::observe::{Observer, Phase};
use crate::plan::{Plan, Table};
use crate::replay::damage::Damage;
use crate::replay::{
    Ends, Follower, ForeignRecords, UNKNOWN_KEYS, ends_up_to, read_checkpoint, recorded_ends,
    schema_text,
};
use crate::retry::{Attempt, Backoff, retry};

/// A commit's markers arrive well within this. A transaction that is open longer has not committed.
const MARKERS_ARRIVE: Duration = Duration::from_secs(2);

pub(super) struct Replica {
    config: Arc<Config>,
    observer: Arc<Observer>,
    committed: TopicReader,
    /// Only asked where topics end, open transactions included.
    written: TopicReader,
    pub(super) survey: KafkaSurvey,
    registry: Option<SchemaRegistry>,
    pub(super) checkpoint: Checkpoint,
    state_topic: String,
    state_end: i64,
    /// The topics that are followed, with the largest record that each takes.
    pub(super) limits: BTreeMap<String, usize>,
    described: Ends,
    pub(super) scratch: Scratch,
    pub(super) foreign_records: ForeignRecords,
}

impl Replica {
    pub(super) fn new(
        config: &Arc<Config>,
        timeout: Duration,
        observer: &Arc<Observer>,
    ) -> Result<Self> {
        let kafka = KafkaSettings::new(config, timeout);
        Ok(Self {
            config: config.clone(),
            observer: observer.clone(),
            committed: TopicReader::new(&kafka, End::Stable)?,
            written: TopicReader::new(&kafka, End::Written)?,
            survey: KafkaSurvey::new(&kafka)?,
            registry: SchemaRegistry::of(config, timeout)?,
            checkpoint: Checkpoint::default(),
            state_topic: Names::of(&config.name).state,
            state_end: 0,
            limits: BTreeMap::new(),
            described: BTreeMap::new(),
            scratch: Scratch::new()?,
            foreign_records: ForeignRecords::default(),
        })
    }

    pub(super) fn spill(&self) -> &Path {
        self.scratch.path()
    }

    pub(super) fn follows(&self, plan: &Plan) -> bool {
        plan.tables
            .iter()
            .all(|table| self.limits.contains_key(&table.output.topic))
    }

    /// Replays the plan's topics too, now and from now on.
    pub(super) fn follow(&mut self, plan: &Plan) -> Result<()> {
        let topics: Vec<_> = plan.topics().into_keys().collect();
        for (topic, presence) in self.survey.topics(&topics)? {
            let limit = match presence {
                Presence::Present { settings, .. } => {
                    topics::record_limit(&self.config, &settings.unwrap_or_default())
                }
                Presence::Missing | Presence::Hidden => topics::max_bytes(&self.config),
            };
            self.limits.insert(topic, limit);
        }
        self.catch_up()
    }

    /// Whether anything has been committed to the state topic since the last `catch_up`.
    pub(super) fn has_news(&mut self) -> Result<bool> {
        Ok(self.committed.end(&self.state_topic)? != self.state_end)
    }

    pub(super) fn catch_up(&mut self) -> Result<()> {
        let followed: Vec<_> = self.limits.keys().cloned().collect();
        let followed: Vec<_> = followed.iter().map(String::as_str).collect();
        let visible = self.committed.describe(&followed)?;
        self.read_checkpoint()?;
        self.described = self.written.describe(&followed)?;

        for topic in followed {
            if !self.described.contains_key(topic) {
                self.scratch.mirror.forget(topic)?;
            }
        }
        let wanted = [visible, recorded_ends(&self.checkpoint)];
        let ends = ends_up_to(self.described.clone(), &wanted);
        self.observer.enter(Phase::Recover, None, None);
        let mut follower = Follower {
            log: &mut self.committed,
            registry: &mut self.registry,
            mirror: &self.scratch.mirror,
            spill: self.scratch.path(),
            observer: &self.observer,
        };
        self.foreign_records
            .extend(follower.replay(&self.checkpoint, &ends)?);
        self.observer.enter(Phase::Idle, None, None);
        Ok(())
    }

    /// A transaction shows partition by partition, so the checkpoint of seen events is waited for.
    fn read_checkpoint(&mut self) -> Result<()> {
        let written = self.written.end(&self.state_topic)?;
        self.state_end = retry(Backoff::Fixed(Duration::from_millis(10)), |retries| {
            let visible = self.committed.end(&self.state_topic)?;
            let is_final = visible >= written || retries.elapsed() >= MARKERS_ARRIVE;
            Ok(if is_final {
                Attempt::Done(visible)
            } else {
                Attempt::Again
            })
        })?;
        self.checkpoint =
            read_checkpoint(&mut self.committed, &self.state_topic, 0..self.state_end)?;
        if self.config.side == Side::Peer {
            self.checkpoint = self.checkpoint.for_peer();
        }
        self.checkpoint.check_form(&self.config)
    }

    /// `tables` are all that one topic carries.
    pub(super) fn damage_to_events<'a>(&self, tables: &[&'a Table]) -> Result<Vec<Damage<'a>>> {
        let topic = &tables[0].output.topic;
        let actual = self.described.get(topic);
        if let Some(damage) = Damage::in_offsets(&self.checkpoint, tables, actual) {
            return Ok(vec![damage]);
        }
        let replayed = self.scratch.mirror.position(topic)?;
        Ok(Damage::after_replay(&self.checkpoint, tables, &replayed))
    }

    /// The damage to events, and the keys that no table accounts for any more.
    pub(super) fn damage<'a>(
        &self,
        tables: &[&'a Table],
        lagging: &Lags,
    ) -> Result<Vec<Damage<'a>>> {
        let mut damage = self.damage_to_events(tables)?;
        damage.extend(Damage::by_removed_tables(&self.checkpoint, tables, lagging));
        Ok(damage)
    }

    /// Rows under different keys cannot be compared, even if a resync is about to move them.
    pub(super) fn check_keys(&mut self, checkpoint: &Checkpoint, plan: &Plan) -> Result<()> {
        let mirror = &self.scratch.mirror;
        let fetch = &mut |id| schema_text(&mut self.registry, &self.checkpoint, mirror, id);
        let moved = rekey::moved_tables(checkpoint, &Vec::from_iter(&plan.tables), fetch)?;
        rekey::check_resynced(checkpoint, &moved)?;
        let Some(table) = moved.first() else {
            return Ok(());
        };
        Err(table.at_fault(Kind::Held.error(
            "its key has changed, and the resync that moves it waits for the next cycle; \
             try again after that",
        )))
    }

    /// The checkpoint with the counts and checksums of what the topics really hold, for a diff.
    pub(super) fn checkpoint_as_replayed(&self) -> Result<Checkpoint> {
        let mut checkpoint = self.checkpoint.clone();
        for (topic, state) in &mut checkpoint.topics {
            let position = self.scratch.mirror.position(topic)?;
            for (label, table) in &mut state.tables {
                table.digest = position.digest(label);
            }
            // A topic that has gone no longer binds its tables to their keys.
            if position.digests.is_empty() && position.topic_id != state.id {
                state.tables.clear();
            }
            state.tables.retain(|_, table| !table.retired);
        }
        Ok(checkpoint)
    }

    /// How many of a topic's keys are no table's, and the first of them.
    pub(super) fn unknown_keys(&mut self, topic: &str, limit: usize) -> Result<(u64, Vec<Value>)> {
        let mirror = &self.scratch.mirror;
        let digest = mirror.position(topic)?.digest(UNKNOWN_KEYS);
        let mut keys = Vec::new();
        let rows = mirror.rows(RowPrefix::of(topic, UNKNOWN_KEYS), digest);
        for pair in rows.scan().take(limit) {
            let (placed, _) = pair?;
            let key = placed.get(size_of::<i32>()..).unwrap_or_default();
            let decoded = match avro::unframe(key) {
                Some((id, datum)) => schema_text(&mut self.registry, &self.checkpoint, mirror, id)?
                    .and_then(|schema| Decoder::new(&schema)?.decode(datum)),
                None => serde_json::from_slice(key).ok().filter(Value::is_object),
            };
            keys.push(decoded.unwrap_or_else(|| show::bytes(key)));
        }
        Ok((digest.rows, keys))
    }
}
