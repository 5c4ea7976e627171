//! Recovery has one path: fence the last leader, read the checkpoint, replay our topics into the
//! mirror.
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

/// Takes the transactional id, and reads the checkpoint. No topic of a table is ready yet.
pub(super) fn take_over(context: &mut Context) -> Result<Leader> {
    let own_topics = TopicSpec::own(&context.config);
    context.log.provide(&own_topics)?;
    context.log.fence()?;
    let (state_topic, checkpoint) = StateTopic::read_whole(context)?;
    let own_topics: Vec<_> = own_topics.iter().map(|spec| spec.name.as_str()).collect();
    refuse_any(ownership::foreign_own_topics(
        context.log.as_mut(),
        &context.names,
        &checkpoint,
        &own_topics,
    )?)?;
    checkpoint.check_form(&context.config)?;
    warn_of_foreign_records(context, &checkpoint);

    let mut checkpoint = TrackedCheckpoint::new(checkpoint);
    checkpoint.head.form = context.config.form;
    if context.config.peer.is_none() {
        // If the connector had a peer, that falls behind from now on.
        checkpoint.head.sync = None;
        checkpoint.tables_mut().for_each(|table| table.peer = None);
    }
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
        let Context {
            log,
            registry,
            config,
            ..
        } = &mut *self.context;
        let checkpoint = &mut self.leader.checkpoint;
        refuse_any(ownership::foreign_change_topics(
            log.as_mut(),
            registry.as_mut(),
            config,
            checkpoint,
            &tables,
        )?)?;

        let specs: Vec<_> = topics
            .iter()
            .map(|(topic, tables)| TopicSpec::changes(config, topic, tables[0].output.stream))
            .collect();
        let limits = log
            .provide(&specs)
            .map_err(|error| with_tables_at_fault(error, topics))?;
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
            records::enter_topic(log.as_mut(), checkpoint, self.plan, tables, info)?;
        }
        self.adopt_new_keys(&tables)?;
        for (topic, tables) in topics {
            self.prepare_resync(topic, tables)?;
            records::retire_removed_tables(&mut self.leader.checkpoint, self.plan, tables)?;
        }
        let Leader {
            checkpoint, mirror, ..
        } = &mut *self.leader;
        self.context
            .follower(mirror)
            .recover(checkpoint, topics, described)?;
        for table in tables {
            // For a table that is to be resynced, the topic is right.
            if checkpoint.wants_resync(table) {
                checkpoint.table_mut(table).digest =
                    mirror.position(&table.output.topic)?.digest(&table.label);
            }
        }
        self.leader
            .topics
            .limits
            .extend(specs.into_iter().map(|spec| spec.name).zip(limits));
        for topic in self.leader.checkpoint.retiring_topics(self.plan) {
            self.prepare_retirement(topic)?;
        }
        Ok(())
    }

    fn adopt_new_keys(&mut self, tables: &[&Table]) -> Result<()> {
        let Leader {
            checkpoint, mirror, ..
        } = &*self.leader;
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

    /// A resync starts from what the topic really holds, so that it also removes what should not be
    /// there.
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
        let labels = checkpoint.topics[&topic]
            .tables
            .keys()
            .filter(|label| checkpoint.wants_retired(label));
        let labels = labels.cloned().collect();
        records::retire(checkpoint, &topic, labels);
        self.leader.mirror.forget(&topic)?;
        let mut described = self.context.log.describe(&[&topic])?;
        described.retain(|_, info| info.id == checkpoint.topics[&topic].id);
        self.context
            .follower(&self.leader.mirror)
            .replay(checkpoint, &described)?;
        self.leader.topics.limits.insert(topic, usize::MAX);
        Ok(())
    }
}

fn refuse_any(refusals: Vec<Error>) -> Result<()> {
    refusals.into_iter().next().map_or(Ok(()), Err)
}

/// An error of a topic is one of all its tables.
fn with_tables_at_fault(error: Error, topics: &TablesByTopic) -> Error {
    let tables = error
        .topic
        .as_deref()
        .and_then(|topic| topics.get(topic))
        .into_iter()
        .flatten();
    error.caused_by(tables.map(|table| &table.label))
}
