//! What the holder of the transactional id knows.
//!
//! Invariant: a leader either agrees with Kafka's checkpoint and the mirror, or says that it is
//! unsettled. After an error an unsettled leader is dropped, so that the next cycle recovers from
//! Kafka. Nothing is repaired in place.

pub(super) mod ready_topics;
pub(super) mod state_topic;

use std::collections::BTreeSet;

use super::context::Context;
use super::schemas::bind::Binder;
use super::schemas::ids::SchemaIds;
use super::turnover::Turnover;
use crate::checkpoint::TrackedCheckpoint;
use crate::error::Result;
use crate::mirror::Mirror;
use ready_topics::ReadyTopics;
use state_topic::StateTopic;

pub(super) struct Leader {
    pub(super) checkpoint: TrackedCheckpoint,
    pub(super) mirror: Mirror,
    pub(super) state_topic: StateTopic,
    pub(super) topics: ReadyTopics,
    pub(super) schema_ids: SchemaIds,

    /// The outboxes from which we have deleted every row that the checkpoint lists.
    pub(super) emptied_outboxes: BTreeSet<String>,
    pub(super) turnover: Turnover,
    is_settled: bool,
}

impl Leader {
    pub(super) fn new(
        context: &mut Context,
        state_topic: StateTopic,
        checkpoint: TrackedCheckpoint,
    ) -> Result<Self> {
        let resyncs = checkpoint.head.resyncs;
        Ok(Self {
            mirror: context.state_dir.open(&state_topic.id, resyncs)?,
            schema_ids: SchemaIds::new(context)?,
            checkpoint,
            state_topic,
            topics: ReadyTopics::new(),
            emptied_outboxes: BTreeSet::new(),
            turnover: Turnover::default(),
            is_settled: true,
        })
    }

    pub(super) fn is_settled(&self) -> bool {
        self.is_settled
    }

    /// Runs work that takes our memory ahead of Kafka or of the mirror. If it fails, the leader
    /// stays unsettled.
    pub(super) fn unsettled<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let was_settled = std::mem::replace(&mut self.is_settled, false);
        let value = work(self)?;
        self.is_settled = was_settled;
        Ok(value)
    }

    pub(super) fn binder<'a>(&'a mut self, context: &'a mut Context) -> Binder<'a> {
        Binder {
            context,
            checkpoint: &mut self.checkpoint,
            mirror: &self.mirror,
            ids: &mut self.schema_ids,
        }
    }

    /// Picks up operators' requests, and notices what has been done to our topics.
    pub(super) fn follow_topics(&mut self, context: &mut Context) -> Result<()> {
        let checkpoint = &mut self.checkpoint;
        if self.state_topic.read_requests(context, checkpoint)? {
            // Recovery is what prepares a resync.
            self.topics.limits.clear();
        }
        self.topics.check_if_due(context, checkpoint)
    }

    /// Rewrites a mirror that is older than the last resync, whichever process fulfilled that.
    pub(super) fn erase_replaced_values(self, context: &Context) -> Result<Self> {
        let resyncs = self.checkpoint.head.resyncs;
        if self.mirror.resyncs().ok() == Some(resyncs) {
            return Ok(self);
        }
        let topics = self.topics.names();
        let id = &self.state_topic.id;
        let mirror = context
            .state_dir
            .rewrite(self.mirror, &topics, id, resyncs)?;
        Ok(Self { mirror, ..self })
    }
}
