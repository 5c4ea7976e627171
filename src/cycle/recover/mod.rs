//! Recovery has one path: fence the last leader, read the checkpoint, replay the topics.
//!
//! Invariant: a topic counts as recovered only when the mirror's counts and checksums equal the
//! checkpoint's. Replay cannot see what compaction, retention or a re-created topic took away, so
//! where they differ after a replay from the start we stop and name `resync`. We never guess.

pub(crate) mod ownership;
mod records;
pub(super) mod standby;

use std::collections::BTreeMap;

use super::context::Context;
use super::leader::Leader;
use super::leader::state_topic::{StateTopic, warn_of_foreign_records};
use super::schemas::rekey;
use crate::checkpoint::TrackedCheckpoint;
use crate::error::{Error, Kind, Result};
use crate::kafka::topics::TopicSpec;
use crate::plan::{Plan, Table};
use crate::replay::schema_text;

use ownership::{foreign_change_topics, foreign_own_topics};

/// Takes the transactional id, and reads the checkpoint. No topic of a table is ready yet.
pub(super) fn take_over(context: &mut Context) -> Result<Leader> {
    let own_topics = TopicSpec::own(&context.config);
    context.log.provide(&own_topics)?;
    context.log.fence()?;
    let (state_topic, checkpoint) = StateTopic::read_whole(context)?;
    let own_topics: Vec<_> = own_topics.iter().map(|spec| spec.name.as_str()).collect();
    let Context { log, names, .. } = context;
    let foreign = foreign_own_topics(log.as_mut(), names, &checkpoint, &own_topics)?;
    refuse_any(foreign)?;
    checkpoint.check_form(&context.config)?;
    warn_of_foreign_records(context, &checkpoint);

    let mut checkpoint = TrackedCheckpoint::new(checkpoint);
    checkpoint.head.form = context.config.form;
    if context.config.peer.is_none() {
        // If the connector had a peer, that falls behind from now on.
        checkpoint.head.sync = None;
        checkpoint.tables_mut().for_each(|table| table.peer = None);
    }
    context.logged.lags = false;
    Leader::new(context, state_topic, checkpoint)
}

/// Makes the plan's topics ready to be written.
pub(super) fn recover(context: &mut Context, leader: &mut Leader, plan: &Plan) -> Result<()> {
    leader.unsettled(|leader| {
        leader.topics.move_to(plan);
        let mut topics = plan.topics();
        topics.retain(|topic, _| !leader.topics.contains(topic));
        Recovery {
            context,
            leader,
            plan,
        }
        .run(&topics)
    })
}

/// By topic, all the tables that it carries.
type TablesByTopic<'a> = BTreeMap<&'a str, Vec<&'a Table>>;

struct Recovery<'a> {
    context: &'a mut Context,
    leader: &'a mut Leader,
    plan: &'a Plan,
}

impl Recovery<'_> {
    fn run(&mut self, topics: &TablesByTopic) -> Result<()> {
        let tables: Vec<_> = topics.values().flatten().copied().collect();
        let log = self.context.log.as_mut();
        let registry = self.context.registry.as_mut();
        let config = &self.context.config;
        let checkpoint = &mut self.leader.checkpoint;
        let foreign = foreign_change_topics(log, registry, config, checkpoint, &tables)?;
        refuse_any(foreign)?;

        let spec = |tables: &Vec<&Table>| {
            TopicSpec::changes(config, &tables[0].output.topic, tables[0].output.stream)
        };
        let specs: Vec<_> = topics.values().map(spec).collect();
        let limits = log.provide(&specs).map_err(|error| {
            // An error of a topic is one of all its tables.
            let at_fault = tables
                .iter()
                .filter(|it| error.topic.as_ref() == Some(&it.output.topic));
            let labels: Vec<_> = at_fault.map(|table| &table.label).collect();
            error.caused_by(labels)
        })?;
        let described = log.describe(&topics.keys().copied().collect::<Vec<_>>())?;
        for (&topic, tables) in topics {
            let Some(info) = described.get(topic) else {
                return Err(
                    Kind::Kafka.error(format!("the topic {topic} vanished as we looked at it"))
                );
            };
            if info.ends.iter().all(|end| *end == 0) {
                self.leader.topics.empty.insert(topic.to_owned());
            }
            records::reload_retired(checkpoint, tables);
            records::enter_topic(log, checkpoint, self.plan, tables, info)?;
        }
        self.adopt_new_keys(&tables)?;
        for (topic, tables) in topics {
            self.prepare_resync(topic, tables)?;
            records::retire_removed_tables(&mut self.leader.checkpoint, self.plan, tables)?;
        }
        let checkpoint = &mut self.leader.checkpoint;
        let mirror = &self.leader.mirror;
        let mut follower = self.context.follower(mirror);
        follower.recover(checkpoint, topics, described)?;
        for table in tables {
            // For a table that is to be resynced, the topic is right.
            if checkpoint.wants_resync(table) {
                checkpoint.table_mut(table).digest =
                    mirror.position(&table.output.topic)?.digest(&table.label);
            }
        }
        self.leader.topics.add(specs, limits);
        for topic in self.leader.checkpoint.retiring_topics(self.plan) {
            self.prepare_retirement(topic)?;
        }
        Ok(())
    }

    fn adopt_new_keys(&mut self, tables: &[&Table]) -> Result<()> {
        let checkpoint = &self.leader.checkpoint;
        let mirror = &self.leader.mirror;
        let fetch = &mut |id| schema_text(self.context.registry.as_mut(), checkpoint, mirror, id);
        let moved = rekey::moved_tables(checkpoint, tables, fetch)?;
        rekey::check_resynced(checkpoint, &moved)?;
        for table in moved {
            if table.output.stream > Some(1) {
                rekey::check_none_lags(&self.leader.checkpoint, self.plan, table)?;
            }
            rekey::check_can_move(&self.leader.checkpoint, self.plan, table)?;
            self.leader.binder(self.context).adopt_key(table)?;
        }
        Ok(())
    }

    /// A resync starts from what the topic really holds, so it also removes what is foreign.
    fn prepare_resync(&mut self, topic: &str, tables: &[&Table]) -> Result<()> {
        for table in tables {
            if self.leader.checkpoint.wants_resync(table) {
                self.leader.binder(self.context).bind(table)?;
                self.leader.mirror.forget(topic)?;
            }
        }
        Ok(())
    }

    /// Replays an abandoned topic without its retired tables. Their keys are then unknown, and the
    /// cycle removes them.
    fn prepare_retirement(&mut self, topic: String) -> Result<()> {
        let checkpoint = &mut self.leader.checkpoint;
        let mut labels: Vec<_> = checkpoint.topics[&topic].tables.keys().cloned().collect();
        labels.retain(|label| checkpoint.wants_retired(label));
        records::retire(checkpoint, &topic, labels);
        self.leader.mirror.forget(&topic)?;
        let mut described = self.context.log.describe(&[&topic])?;
        described.retain(|_, info| info.id == checkpoint.topics[&topic].id);
        let mut follower = self.context.follower(&self.leader.mirror);
        follower.replay(checkpoint, &described)?;
        self.leader.topics.limits.insert(topic, usize::MAX);
        Ok(())
    }
}

fn refuse_any(refusals: Vec<Error>) -> Result<()> {
    refusals.into_iter().next().map_or(Ok(()), Err)
}
