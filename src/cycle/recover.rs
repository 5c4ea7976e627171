//! Recovery has one path: fence the last leader, read the checkpoint, replay our topics into the mirror.
//!
//! Invariant: a topic counts as recovered only when the mirror's counts and checksums equal the checkpoint's.
//! Replay cannot see what compaction, retention or a re-created topic took away, so where they differ after a
//! replay from the start we stop and name `resync`. We never guess.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::Context;
use super::bind::Bindings;
use super::departed::Departed;
use crate::checkpoint::{Checkpoint, Item, TopicState};
use crate::delta::digest::Digest;
use crate::error::{Error, Kind, Result};
use crate::kafka::log::{TopicInfo, Topics};
use crate::kafka::topics::TopicSpec;
use crate::mirror::Mirror;
use crate::observe;
use crate::plan::{Plan, Table};
use crate::replay::{Replay, STRAYS, read_checkpoint};

/// A producer writes on into a re-created topic with no error, so we look at our topics this often.
const LOOK_AT_TOPICS: Duration = Duration::from_secs(5);

/// What the holder of the transactional id knows.
pub(super) struct Leader {
    pub(super) checkpoint: Checkpoint,
    /// Items that differ from their records in Kafka, and must go with the next transaction.
    pub(super) unsaved: BTreeSet<Item>,
    pub(super) mirror: Mirror,
    pub(super) bindings: Bindings,
    /// The topics that are ready to be written, with the largest record that each takes.
    pub(super) limits: BTreeMap<String, usize>,
    /// The topic and label of each table of the plan that was last recovered.
    placed: Vec<(String, String)>,
    /// Our memory is ahead of Kafka or of the mirror.
    pub(super) publishing: bool,
    pub(super) state_topic: StateTopic,
    looked_at_topics: Instant,
}

pub(super) struct StateTopic {
    pub(super) id: String,
    read_to: i64,
    /// Where it ends if nobody else has written to it.
    pub(super) expected_end: i64,
}

impl Leader {
    pub(super) fn take_over(context: &mut Context) -> Result<Self> {
        context.log.provide(&TopicSpec::own(&context.config))?;

        context.log.fence()?;
        let TopicInfo { id, ends } = describe_state(context)?;
        let checkpoint = read_checkpoint(context.log.as_mut(), &context.names.state, 0..ends[0])?;
        Ok(Self {
            unsaved: report_foreign(context, &checkpoint),
            mirror: context.state_dir.open(&id, checkpoint.head.resyncs)?,
            checkpoint,
            placed: Vec::new(),
            bindings: Bindings::new(context)?,
            limits: BTreeMap::new(),
            publishing: false,
            state_topic: StateTopic { id, read_to: ends[0], expected_end: ends[0] },
            looked_at_topics: Instant::now(),
        })
    }

    pub(super) fn has_recovered(&self, plan: &Plan) -> bool {
        let placed = self.placed.iter().map(|(topic, label)| (topic, label));
        placed.eq(plan.tables.iter().map(|table| (&table.output.topic, &table.label)))
            && plan.tables.iter().all(|table| self.limits.contains_key(&table.output.topic))
    }

    /// Picks up operators' requests, and notices what has been done to our topics.
    pub(super) fn keep_watch(&mut self, context: &mut Context) -> Result<()> {
        let TopicInfo { id, ends } = describe_state(context)?;
        if id != self.state_topic.id {
            return Err(Kind::Kafka.error(format!("the state topic {} has been created anew", context.names.state)));
        }
        if ends[0] != self.state_topic.expected_end {
            let news = read_checkpoint(context.log.as_mut(), &context.names.state, self.state_topic.read_to..ends[0])?;
            if news.head.sequence > self.checkpoint.head.sequence {
                return Err(Kind::Fenced.error(format!(
                    "this instance was fenced: another named {} has published since our last cycle",
                    context.config.name
                )));
            }
            self.unsaved.extend(report_foreign(context, &news));
            if !news.requests.is_empty() {
                self.limits.clear();
            }
            self.checkpoint.requests.extend(news.requests);
        }
        (self.state_topic.read_to, self.state_topic.expected_end) = (ends[0], ends[0]);

        if self.looked_at_topics.elapsed() >= LOOK_AT_TOPICS {
            let found = context.log.describe(&self.limits.keys().map(String::as_str).collect::<Vec<_>>())?;
            let pins = &self.checkpoint.topics;
            self.limits.retain(|topic, _| {
                found.get(topic).is_some_and(|info| pins.get(topic).is_none_or(|pinned| loss(pinned, info).is_none()))
            });
            self.looked_at_topics = Instant::now();
        }
        Ok(())
    }

    /// Makes the plan's topics ready to be written.
    pub(super) fn recover(&mut self, context: &mut Context, plan: &Plan) -> Result<()> {
        let placed: Vec<_> =
            plan.tables.iter().map(|table| (table.output.topic.clone(), table.label.clone())).collect();
        for (topic, _) in BTreeSet::from_iter(&placed).symmetric_difference(&BTreeSet::from_iter(&self.placed)) {
            self.limits.remove(topic);
        }
        let mut topics = plan.topics();
        topics.retain(|topic, _| !self.limits.contains_key(*topic));
        let specs: Vec<_> = topics
            .iter()
            .map(|(topic, tables)| TopicSpec::changes(&context.config, topic, tables[0].output.stream))
            .collect();
        let limits = context.log.provide(&specs)?;
        let mut found = context.log.describe(&topics.keys().copied().collect::<Vec<_>>())?;
        for (topic, tables) in &topics {
            let info = found
                .get(*topic)
                .ok_or_else(|| Kind::Kafka.error(format!("the topic {topic} vanished as we looked at it")))?;
            self.readmit(tables);
            self.pin(context, topic, tables, info)?;
            self.settle_departed(plan, tables)?;
        }
        for from_the_start in [false, true] {
            Replay {
                log: context.log.as_mut(),
                registry: context.registry.as_mut(),
                mirror: &self.mirror,
                spill: context.state_dir.path(),
                observer: &context.observer,
            }
            .run(&self.checkpoint, &found)?;
            for (topic, tables) in topics.iter().filter(|(topic, _)| found.contains_key(**topic)).collect::<Vec<_>>() {
                match self.compare(topic, tables)? {
                    None => _ = found.remove(*topic),
                    Some(difference) if from_the_start => return Err(needs_resync(&difference, tables)),
                    Some(difference) => {
                        tracing::warn!("{difference}; replaying the topic from its start");
                        self.mirror.forget(topic)?;
                    }
                }
            }
        }
        self.limits.extend(specs.into_iter().map(|spec| spec.name).zip(limits));
        self.placed = placed;
        Ok(())
    }

    /// A table that comes back to a topic from which its keys were removed is loaded anew.
    fn readmit(&mut self, tables: &[&Table]) {
        for table in tables {
            let Some(topic) = self.checkpoint.topics.get_mut(&table.output.topic) else { return };
            if topic.tables.get(&table.label).is_some_and(|state| state.retired) {
                topic.tables.remove(&table.label);
                self.unsaved.insert(Item::of(table));
                // Rows that were deleted meanwhile have no event. A gap in the numbers makes `apply` reload.
                self.checkpoint.head.lsn += i64::from(self.checkpoint.head.open.is_none());
            }
        }
    }

    /// A resync retires the tables that have left a topic. Their keys are then replayed as strays, which it removes.
    fn settle_departed(&mut self, plan: &Plan, tables: &[&Table]) -> Result<()> {
        let Some(departed) = Departed::find(&self.checkpoint, tables) else { return Ok(()) };
        if !departed.is_waived(&self.checkpoint) {
            departed.check(&self.checkpoint, plan)?;
            tracing::warn!("{}", departed.with_remedy());
            return Ok(());
        }
        let topic = &tables[0].output.topic;
        for label in departed.labels {
            let state = self.checkpoint.topics.get_mut(topic).and_then(|state| state.tables.get_mut(&label));
            state.into_iter().for_each(|state| (state.retired, state.digest) = (true, Digest::default()));
            self.unsaved.insert(Item::Table(topic.clone(), label));
        }
        Ok(())
    }

    /// Checks that the topic is the one in the checkpoint, or enters it there.
    fn pin(&mut self, context: &mut Context, topic: &str, tables: &[&Table], info: &TopicInfo) -> Result<()> {
        let resynced: Vec<_> = tables.iter().copied().filter(|table| self.checkpoint.wants_resync(table)).collect();
        let pinned = self.checkpoint.topics.get(topic);
        let problem = match pinned {
            Some(pinned) if pinned.ends.iter().any(|&end| end > 0) => match loss(pinned, info) {
                None => return self.prepare_resync(context, &resynced),
                Some(_) if pinned.id == info.id && pinned.ends.len() != info.ends.len() => {
                    return Err(Kind::Fatal.error(format!(
                        "the topic {topic} had {} partitions and now has {}, which moves keys and breaks their order; \
                         give its tables a new `topic`, or delete the topic and run `strandline resync {}`",
                        pinned.ends.len(),
                        info.ends.len(),
                        labels(tables)
                    )));
                }
                lost => lost,
            },
            _ => has_events(context.log.as_mut(), topic, info)?
                .then_some("holds events, but the state topic has no checkpoint for them"),
        };
        if let Some(problem) = problem {
            if resynced.len() < tables.len() {
                return Err(needs_resync(&format!("the topic {topic} {problem}"), tables));
            }
            // The events' numbers must go on rising, and no connector has yet published one in every microsecond.
            if self.checkpoint.head.sequence == 0 {
                self.checkpoint.head.lsn = self.checkpoint.head.lsn.max(observe::now());
            }
        } else if pinned.is_some_and(|pinned| loss(pinned, info).is_none()) {
            return self.prepare_resync(context, &resynced);
        }
        let fresh = TopicState { id: info.id.clone(), ends: vec![0; info.ends.len()], tables: BTreeMap::new() };
        let forgotten = self.checkpoint.topics.insert(topic.to_owned(), fresh).unwrap_or_default().tables;
        self.unsaved.extend(forgotten.into_keys().map(|label| Item::Table(topic.to_owned(), label)));
        self.unsaved.insert(Item::Topic(topic.to_owned()));
        self.prepare_resync(context, &resynced)
    }

    /// A resync starts from what the topic really holds, so that it also removes what should not be there.
    fn prepare_resync(&mut self, context: &mut Context, tables: &[&Table]) -> Result<()> {
        self.bind(context, tables)?;
        tables.first().map_or(Ok(()), |table| self.mirror.forget(&table.output.topic))
    }

    /// How the replayed topic differs from the checkpoint. A table that is to be resynced takes the topic's word.
    fn compare(&mut self, topic: &str, tables: &[&Table]) -> Result<Option<String>> {
        let position = self.mirror.position(topic)?;
        let resynced: Vec<_> = tables.iter().filter(|table| self.checkpoint.wants_resync(table)).collect();
        for table in &resynced {
            self.checkpoint.table_mut(table).digest = position.digest(&table.label);
            self.unsaved.insert(Item::of(table));
        }
        let strays = position.digest(STRAYS).rows;
        if strays > 0 && resynced.is_empty() {
            return Ok(Some(format!("the topic {topic} holds {strays} keys that this connector did not write")));
        }
        Ok(tables.iter().find_map(|table| {
            let (expected, found) = (self.checkpoint.table(table).map(|state| state.digest).unwrap_or_default(), position.digest(&table.label));
            (expected != found).then(|| {
                format!(
                    "the topic {topic} does not hold what was published of {}: {} rows where the checkpoint has {}, and another checksum",
                    table.name, found.rows, expected.rows
                )
            })
        }))
    }
}

/// Returns the items that another program has written over.
fn report_foreign(context: &Context, checkpoint: &Checkpoint) -> BTreeSet<Item> {
    if let Some(warning) = checkpoint.foreign.warning(&context.names.state) {
        tracing::warn!("{warning}");
    }
    checkpoint.foreign.items().collect()
}

fn describe_state(context: &mut Context) -> Result<TopicInfo> {
    let topic = &context.names.state;
    context
        .log
        .describe(&[topic])?
        .remove(topic)
        .ok_or_else(|| Kind::Kafka.error(format!("the state topic {topic} has been deleted")))
}

/// What has happened to a topic since it was pinned.
pub(crate) fn loss(pinned: &TopicState, info: &TopicInfo) -> Option<&'static str> {
    if pinned.id != info.id {
        Some("was deleted and created anew")
    } else if pinned.ends.len() != info.ends.len() {
        Some("has another number of partitions")
    } else {
        pinned.ends.iter().zip(&info.ends).any(|(pinned, end)| end < pinned).then_some("has lost its last records")
    }
}

/// Offsets alone do not tell: a first transaction that was aborted has taken some.
pub(crate) fn has_events(log: &mut dyn Topics, topic: &str, info: &TopicInfo) -> Result<bool> {
    let mut found = false;
    let read = log.read(&info.spans(topic), &mut |_, _| {
        found = true;
        Err(Kind::Stopped.error("one is enough"))
    });
    if found { Ok(true) } else { read.map(|()| false) }
}

pub(crate) fn labels(tables: &[&Table]) -> String {
    let quoted = |label: &String| {
        if label.contains('"') { format!("'{}'", label.replace('\'', r"'\''")) } else { label.clone() }
    };
    tables.iter().map(|table| quoted(&table.label)).collect::<Vec<_>>().join(" ")
}

pub(crate) fn needs_resync(problem: &str, tables: &[&Table]) -> Error {
    Kind::Fatal.error(format!(
        "{problem}. Subscribers may lack rows; to publish them all again, run `strandline resync {}`",
        labels(tables)
    ))
}
