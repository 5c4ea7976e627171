//! Recovery has one path: fence the last leader, read the checkpoint, replay our topics into the mirror.
//!
//! Invariant: a topic counts as recovered only when the mirror's counts and checksums equal the checkpoint's.
//! Replay cannot see what compaction, retention or a re-created topic took away, so where they differ after a
//! replay from the start we stop and name `resync`. We never guess.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::bind::Bindings;
use super::{Context, ownership, rekey};
use crate::checkpoint::{Checkpoint, Item, TopicState};
use crate::error::{Error, Kind, Result};
use crate::kafka::log::{NO_TOPIC_ID, TopicInfo};
use crate::kafka::topics::TopicSpec;
use crate::mirror::Mirror;
use crate::observe;
use crate::plan::{Plan, Table};
use crate::replay::damage::{Cause, Damage};
use crate::replay::removed_tables::RemovedTables;
use crate::replay::{ForeignRecords, Replay, read_checkpoint};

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
    /// Those that held no record at all when they were recovered, until a load has had its chance to go ahead.
    pub(super) empty_topics: BTreeSet<String>,
    /// The outboxes from which we have deleted every row that the checkpoint lists.
    pub(super) emptied: BTreeSet<String>,
    /// Of the plan that was last recovered.
    placements: Vec<Placement>,
    /// Our memory is ahead of Kafka or of the mirror, so after an error it must be forgotten.
    pub(super) is_unsettled: bool,
    pub(super) has_logged_lags: bool,
    pub(super) state_topic: StateTopic,
    looked_at_topics: Instant,
}

/// The topic that a table is published to, and what decides its keys there.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Placement {
    topic: String,
    label: String,
    key_hash: u64,
    route: Vec<usize>,
}

impl Placement {
    fn of(table: &Table) -> Self {
        Self {
            topic: table.output.topic.clone(),
            label: table.label.clone(),
            key_hash: table.output.key.hash,
            route: rekey::route(table),
        }
    }
}

pub(super) struct StateTopic {
    pub(super) id: String,
    read_to: i64,
    /// Where it ends if nobody else has written to it.
    pub(super) expected_end: i64,
}

impl Leader {
    pub(super) fn take_over(context: &mut Context) -> Result<Self> {
        let own_topics = TopicSpec::own(&context.config);
        context.log.provide(&own_topics)?;

        context.log.fence()?;
        let TopicInfo { id, ends } = describe_state(context)?;
        let mut checkpoint = read_checkpoint(context.log.as_mut(), &context.names.state, 0..ends[0])?;
        let own_topics: Vec<_> = own_topics.iter().map(|spec| spec.name.as_str()).collect();
        refuse_any(ownership::foreign_own_topics(context.log.as_mut(), &context.names, &checkpoint, &own_topics)?)?;
        checkpoint.check_form(&context.config)?;
        checkpoint.head.form = context.config.form;
        let mut leader = Self {
            unsaved: report_foreign(context, &checkpoint),
            mirror: context.state_dir.open(&id, checkpoint.head.resyncs)?,
            checkpoint,
            placements: Vec::new(),
            bindings: Bindings::new(context)?,
            limits: BTreeMap::new(),
            empty_topics: BTreeSet::new(),
            emptied: BTreeSet::new(),
            is_unsettled: false,
            has_logged_lags: false,
            state_topic: StateTopic { id, read_to: ends[0], expected_end: ends[0] },
            looked_at_topics: Instant::now(),
        };
        if context.config.peer.is_none() {
            leader.forget_peer();
        }
        Ok(leader)
    }

    pub(super) fn has_recovered(&self, plan: &Plan) -> bool {
        self.placements == plan.tables.iter().map(Placement::of).collect::<Vec<_>>()
            && self.retiring_topics(plan).iter().all(|topic| self.limits.contains_key(topic))
            && plan.tables.iter().all(|table| self.limits.contains_key(&table.output.topic))
    }

    /// Picks up operators' requests, and notices what has been done to our topics.
    pub(super) fn follow_state_topic(&mut self, context: &mut Context) -> Result<()> {
        let TopicInfo { id, ends } = describe_state(context)?;
        if id != self.state_topic.id {
            return Err(Kind::Kafka.error(format!("the state topic {} has been created anew", context.names.state)));
        }
        if ends[0] != self.state_topic.expected_end {
            let changes =
                read_checkpoint(context.log.as_mut(), &context.names.state, self.state_topic.read_to..ends[0])?;
            if changes.head.sequence > self.checkpoint.head.sequence {
                return Err(Kind::Fenced.error(format!(
                    "this instance was fenced: another named {} has published since our last cycle",
                    context.config.name
                )));
            }
            self.unsaved.extend(report_foreign(context, &changes));
            if !changes.requests.is_empty() {
                self.limits.clear();
            }
            self.checkpoint.requests.extend(changes.requests);
        }
        self.state_topic.read_to = ends[0];
        self.state_topic.expected_end = ends[0];

        if self.looked_at_topics.elapsed() >= LOOK_AT_TOPICS {
            let described = context.log.describe(&self.limits.keys().map(String::as_str).collect::<Vec<_>>())?;
            self.limits.retain(|topic, _| match self.checkpoint.topics.get(topic) {
                Some(recorded) => Cause::in_offsets(recorded, described.get(topic)).is_none(),
                None => described.contains_key(topic),
            });
            self.looked_at_topics = Instant::now();
        }
        Ok(())
    }

    /// Makes the plan's topics ready to be written.
    pub(super) fn recover(&mut self, context: &mut Context, plan: &Plan) -> Result<()> {
        self.is_unsettled = true;
        let placements: Vec<_> = plan.tables.iter().map(Placement::of).collect();
        for moved in BTreeSet::from_iter(&placements).symmetric_difference(&BTreeSet::from_iter(&self.placements)) {
            self.limits.remove(&moved.topic);
        }
        let mut topics = plan.topics();
        topics.retain(|topic, _| !self.limits.contains_key(*topic));
        let tables: Vec<_> = topics.values().flatten().copied().collect();
        let Context { log, registry, config, .. } = context;
        refuse_any(ownership::foreign_change_topics(
            log.as_mut(),
            registry.as_mut(),
            config,
            &self.checkpoint,
            &tables,
        )?)?;
        let specs: Vec<_> = topics
            .iter()
            .map(|(topic, tables)| TopicSpec::changes(&context.config, topic, tables[0].output.stream))
            .collect();
        let limits = context.log.provide(&specs).map_err(|error| with_tables_at_fault(error, &topics))?;
        let described = context.log.describe(&topics.keys().copied().collect::<Vec<_>>())?;
        for (topic, tables) in &topics {
            let info = described
                .get(*topic)
                .ok_or_else(|| Kind::Kafka.error(format!("the topic {topic} vanished as we looked at it")))?;
            self.empty_topics.extend(info.ends.iter().all(|end| *end == 0).then(|| (*topic).to_owned()));
            self.reload_retired(tables);
            self.register_topic(context, plan, tables, info)?;
        }
        let moved = self.moved_tables(context, &tables)?;
        rekey::check_resynced(&self.checkpoint, &moved)?;
        for table in moved {
            if table.output.stream > Some(1) {
                self.check_none_lags(plan, table)?;
            }
            self.adopt_key(context, plan, table)?;
        }
        for (topic, tables) in &topics {
            self.prepare_resync(context, topic, tables)?;
            self.retire_removed_tables(plan, tables)?;
        }
        self.replay(context, &topics, described)?;
        self.limits.extend(specs.into_iter().map(|spec| spec.name).zip(limits));
        self.retiring_topics(plan).iter().try_for_each(|topic| self.prepare_retirement(context, topic))?;
        self.placements = placements;
        self.is_unsettled = false;
        Ok(())
    }

    /// Replays from where the mirror stands. The mirror may be what is wrong, so a topic that differs gets a second replay.
    fn replay(
        &mut self,
        context: &mut Context,
        topics: &BTreeMap<&str, Vec<&Table>>,
        mut unconfirmed: BTreeMap<String, TopicInfo>,
    ) -> Result<()> {
        for from_the_start in [false, true] {
            let foreign_records = self.replay_into_mirror(context, &unconfirmed)?;
            for (&topic, tables) in topics {
                if !unconfirmed.contains_key(topic) {
                    continue;
                }
                match self.compare(topic, tables)? {
                    None => _ = unconfirmed.remove(topic),
                    Some(damage) if from_the_start => {
                        let mut error = damage.into_error(tables);
                        error.message += &foreign_records.note(topic);
                        return Err(error);
                    }
                    Some(damage) => {
                        tracing::warn!("{}; replaying the topic from its start", damage.problem_with_counts());
                        self.mirror.forget(topic)?;
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn replay_into_mirror(
        &self,
        context: &mut Context,
        topics: &BTreeMap<String, TopicInfo>,
    ) -> Result<ForeignRecords> {
        let Context { log, registry, state_dir, observer, .. } = context;
        let spill = state_dir.path();
        Replay { log: log.as_mut(), registry: registry.as_mut(), mirror: &self.mirror, spill, observer }
            .run(&self.checkpoint, topics)
    }

    /// A table that comes back to a topic from which its keys were removed is loaded anew.
    fn reload_retired(&mut self, tables: &[&Table]) {
        for table in tables {
            let Some(topic) = self.checkpoint.topics.get_mut(&table.output.topic) else { return };
            if topic.tables.get(&table.label).is_some_and(|state| state.retired) {
                topic.tables.remove(&table.label);
                self.unsaved.insert(Item::of(table));
                // Rows that were deleted meanwhile have no event. A gap in the numbers makes `apply` reload.
                self.checkpoint.head.lsn += 1;
            }
        }
    }

    /// A resync retires the tables that have left a topic. Their keys are then replayed as strays, which it removes.
    fn retire_removed_tables(&mut self, plan: &Plan, tables: &[&Table]) -> Result<()> {
        let Some(removed_tables) = RemovedTables::find(&self.checkpoint, tables, &plan.lagging) else { return Ok(()) };
        if !removed_tables.is_being_repaired(&self.checkpoint) {
            removed_tables.check(&self.checkpoint, plan)?;
            tracing::warn!("{}", removed_tables.with_remedy());
            return Ok(());
        }
        self.retire(&tables[0].output.topic, removed_tables.labels);
        Ok(())
    }

    /// Checks that the topic is the one in the checkpoint, or enters it there.
    fn register_topic(
        &mut self,
        context: &mut Context,
        plan: &Plan,
        tables: &[&Table],
        info: &TopicInfo,
    ) -> Result<()> {
        let topic = tables[0].output.topic.as_str();
        match Damage::before_replay(context.log.as_mut(), &self.checkpoint, tables, Some(info), Some(info))? {
            Some(damage) if !damage.is_being_repaired(&self.checkpoint) => return Err(damage.into_error(tables)),
            // The events' numbers must go on rising, and no connector has yet published one in every microsecond.
            Some(_) if self.checkpoint.head.sequence == 0 => {
                self.checkpoint.head.lsn = self.checkpoint.head.lsn.max(observe::now());
            }
            Some(Damage { cause: Cause::Repartitioned { from, to }, .. }) => {
                self.check_none_lags(plan, tables[0])?;
                for table in tables {
                    self.check_can_move(plan, table)?;
                    self.note_move(table, &format!("its topic has {to} partitions instead of {from}"));
                }
            }
            Some(_) => {
                self.check_none_lags(plan, tables[0])?;
                // With no id to tell it that the topic is new, `apply` needs a gap in the numbers.
                self.checkpoint.head.lsn += i64::from(info.id == NO_TOPIC_ID);
            }
            None => {
                let recorded = self.checkpoint.topics.get_mut(topic);
                if let Some(recorded) = recorded.filter(|recorded| Cause::in_offsets(recorded, Some(info)).is_none()) {
                    // The brokers may have been upgraded to give ids.
                    if std::mem::replace(&mut recorded.id, info.id.clone()) != info.id {
                        self.unsaved.insert(Item::Topic(topic.to_owned()));
                    }
                    return Ok(());
                }
            }
        }
        let recorded = self.checkpoint.topics.get(topic).filter(|recorded| recorded.id == info.id);
        let adopted = recorded.map_or_else(|| context.log.is_created_by_others(topic), |recorded| recorded.adopted);
        let initial_rows =
            TopicState { id: info.id.clone(), ends: vec![0; info.ends.len()], adopted, tables: BTreeMap::new() };
        let forgotten = self.checkpoint.topics.insert(topic.to_owned(), initial_rows).unwrap_or_default().tables;
        self.unsaved.extend(forgotten.into_keys().map(|label| Item::Table(topic.to_owned(), label)));
        self.unsaved.insert(Item::Topic(topic.to_owned()));
        Ok(())
    }

    /// A repair of the table's whole topic would take away the keys of another table there that lags.
    fn check_none_lags(&self, plan: &Plan, table: &Table) -> Result<()> {
        let mut known =
            self.checkpoint.topics.get(&table.output.topic).into_iter().flat_map(|topic| topic.tables.keys());
        known
            .find(|label| plan.lagging.contains_key(*label))
            .map_or(Ok(()), |label| Err(rekey::waits_for(table, label)))
    }

    /// A resync starts from what the topic really holds, so that it also removes what should not be there.
    fn prepare_resync(&mut self, context: &mut Context, topic: &str, tables: &[&Table]) -> Result<()> {
        let resynced = self.resynced(tables);
        if resynced.is_empty() {
            return Ok(());
        }
        self.bind(context, &resynced)?;
        self.mirror.forget(topic)
    }

    /// How the replayed topic differs from the checkpoint. For a table that is to be resynced, the topic is right.
    fn compare<'a>(&mut self, topic: &str, tables: &[&'a Table]) -> Result<Option<Damage<'a>>> {
        let replayed = self.mirror.position(topic)?;
        for table in self.resynced(tables) {
            self.checkpoint.table_mut(table).digest = replayed.digest(&table.label);
            self.unsaved.insert(Item::of(table));
        }
        let damage = Damage::after_replay(&self.checkpoint, tables, &replayed);
        let unrepaired = damage.into_iter().filter(|damage| !damage.is_being_repaired(&self.checkpoint));
        // Strays are told first: they show that another program writes to the topic.
        Ok(unrepaired.min_by_key(|damage| !matches!(damage.cause, Cause::UnknownKeys { .. })))
    }

    fn resynced<'a>(&self, tables: &[&'a Table]) -> Vec<&'a Table> {
        tables.iter().copied().filter(|table| self.checkpoint.wants_resync(table)).collect()
    }
}

fn refuse_any(refusals: Vec<Error>) -> Result<()> {
    refusals.into_iter().next().map_or(Ok(()), Err)
}

/// An error of a topic is one of all its tables.
fn with_tables_at_fault(error: Error, topics: &BTreeMap<&str, Vec<&Table>>) -> Error {
    let tables = error.topic.as_deref().and_then(|topic| topics.get(topic)).into_iter().flatten();
    error.caused_by(tables.map(|table| &table.label))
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
