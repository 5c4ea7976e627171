//! The Kafka transactions of one cycle. Each ends with a checkpoint that describes just what was sent before it.
//!
//! A delta that is too large for one goes in several. Any prefix of the order is valid for a subscriber,
//! and the marks advance only in the last, so a crash in between is continued by reading again.

use super::Context;
use super::recover::Leader;
use crate::checkpoint::Item;
use crate::error::{Kind, Result};
use crate::kafka::log::{Record, Written};
use crate::observe;

/// Proof that Kafka has committed, and so that we were still the leader. Only a commit makes one.
pub(super) struct Published {
    /// All that the cycle's transactions wrote.
    pub(super) written: Written,
}

pub(super) struct Transaction<'a> {
    pub(super) context: &'a mut Context,
    pub(super) leader: &'a mut Leader,
    events: u64,
    written: Written,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(context: &'a mut Context, leader: &'a mut Leader) -> Self {
        Self { context, leader, events: 0, written: Written::new() }
    }

    #[inline]
    pub(super) fn send(&mut self, record: Record) -> Result<()> {
        self.context.log.send(record)
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.context.config.kafka.max_transaction_events.is_some_and(|limit| self.events >= limit)
            || self.context.log.is_due()
    }

    /// Call before each event, with the checkpoint in memory up to date if [`Self::is_full`].
    #[inline]
    pub(super) fn make_room(&mut self) -> Result<()> {
        if self.is_full() {
            self.commit_part()?;
        }
        self.count_event();
        Ok(())
    }

    /// For an event that must share a transaction with the one before it.
    #[inline]
    pub(super) fn count_event(&mut self) {
        self.events += 1;
        self.context.observer.count_row();
    }

    pub(super) fn commit(mut self) -> Result<Published> {
        self.commit_part()?;
        Ok(Published { written: self.written })
    }

    fn commit_part(&mut self) -> Result<()> {
        let Leader { checkpoint, unsaved, state_topic, .. } = &mut *self.leader;
        for ((topic, partition), end) in self.context.log.flush()? {
            if let Some(pinned) =
                checkpoint.topics.get_mut(&topic).and_then(|state| state.ends.get_mut(partition as usize))
            {
                if end <= *pinned {
                    return Err(
                        Kind::Kafka.error(format!("the topic {topic} has been created anew, or has lost records"))
                    );
                }
                *pinned = end;
                unsaved.insert(Item::Topic(topic.clone()));
                self.written.insert((topic, partition), end);
            }
        }
        checkpoint.head.sequence += 1;
        checkpoint.head.written_at = observe::now();
        unsaved.insert(Item::Head);
        for item in unsaved.iter() {
            self.context.log.send(Record::new(
                &self.context.names.state,
                Some(item.key().as_bytes()),
                checkpoint.value(item).as_deref(),
            ))?;
        }
        self.context.log.commit()?;
        self.context.observer.committed();
        // The commit's marker takes an offset too.
        state_topic.expected_end += std::mem::take(unsaved).len() as i64 + 1;
        self.events = 0;
        Ok(())
    }
}
