//! The Kafka transactions of one cycle. Each ends with a checkpoint that describes just what was
//! sent before it.
//!
//! A delta that is too large for one goes in several. Any prefix of the order is valid for a
//! subscriber, and the marks advance only in the last, so a crash in between is continued by
//! reading again.

use serde::Serialize;

use super::context::Context;
use super::leader::Leader;

use crate::error::{Kind, Result};
use crate::event::fixed::Fixed;
use crate::kafka::log::{EndOffsets, Record};
use crate::observe;

/// Proof that Kafka has committed, and so that we were still the leader. Only a commit makes one.
/// It holds all that the cycle's transactions wrote.
pub(super) struct Published(EndOffsets);

impl Published {
    pub(super) fn written(&self) -> &EndOffsets {
        &self.0
    }
}

pub(super) struct Transaction<'a> {
    pub(super) context: &'a mut Context,
    pub(super) leader: &'a mut Leader,
    events: u64,
    written: EndOffsets,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(context: &'a mut Context, leader: &'a mut Leader) -> Self {
        Self {
            context,
            leader,
            events: 0,
            written: EndOffsets::new(),
        }
    }

    #[inline]
    pub(super) fn send(&mut self, record: Record) -> Result<()> {
        self.context.log.send(record)
    }

    /// Sends a record without a key to the audit, dead-letter or conflict topic.
    pub(super) fn report(&mut self, topic: &str, value: &[u8]) -> Result<()> {
        self.send(Record::new(topic, None, Some(value)))
    }

    /// Encodes a key or a value of one of our own topics. Its schema is registered at first use.
    pub(super) fn encode(
        &mut self,
        subject: &str,
        schema: &Fixed,
        value: &impl Serialize,
    ) -> Result<Vec<u8>> {
        let id = self
            .leader
            .schema_ids
            .of_fixed(self.context, subject, schema)?;
        schema.encode(self.context.config.form.format, id, value)
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        let limit = self.context.config.kafka.max_transaction_events;
        limit.is_some_and(|limit| self.events >= limit) || self.context.log.is_due()
    }

    /// Call before each event, where the checkpoint in memory is always up to date.
    #[inline]
    pub(super) fn make_room(&mut self) -> Result<()> {
        if self.is_full() {
            self.commit_part()?;
        }
        self.count_event();
        Ok(())
    }

    #[inline]
    pub(super) fn count_event(&mut self) {
        self.events += 1;
        self.context.observer.count_row();
    }

    pub(super) fn commit(mut self) -> Result<Published> {
        self.commit_part()?;
        Ok(Published(self.written))
    }

    /// Commits what has been sent so far, which the checkpoint in memory must describe.
    pub(super) fn commit_part(&mut self) -> Result<()> {
        let Context { log, names, .. } = &mut *self.context;
        let checkpoint = &mut self.leader.checkpoint;
        for ((topic, partition), end) in log.flush()? {
            let ends = checkpoint
                .topics
                .get_mut(&topic)
                .map(|state| &mut state.ends);
            let Some(recorded_end) = ends.and_then(|ends| ends.get_mut(partition as usize)) else {
                continue;
            };
            if end <= *recorded_end {
                return Err(Kind::Kafka.error(format!(
                    "the topic {topic} has been created anew, or has lost records"
                )));
            }
            *recorded_end = end;
            self.written.insert((topic, partition), end);
        }
        checkpoint.head.sequence += 1;
        checkpoint.head.written_at = observe::now();
        let items = checkpoint.unsaved();
        for item in &items {
            let key = item.key().into_bytes();
            let value = checkpoint.value(item);
            log.send(Record::new(&names.state, Some(&key), value.as_deref()))?;
        }
        log.commit()?;
        self.context.observer.committed();
        checkpoint.mark_saved();
        self.leader.state_topic.note_commit(items.len());
        self.events = 0;
        Ok(())
    }
}
