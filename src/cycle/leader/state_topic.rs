//! The leader's place in its state topic, where operators' requests arrive.
//!
//! Invariant: the topic is only read if it is longer than our own transactions have made it.

use std::ops::Range;

use crate::checkpoint::{Checkpoint, TrackedCheckpoint};
use crate::cycle::context::Context;
use crate::error::{Kind, Result};
use crate::kafka::log::TopicInfo;
use crate::replay::read_checkpoint;

pub(crate) struct StateTopic {
    pub(crate) id: String,
    read_to: i64,
    /// Where the topic ends if nobody else has written to it.
    expected_end: i64,
}

impl StateTopic {
    pub(crate) fn read_whole(context: &mut Context) -> Result<(Self, Checkpoint)> {
        let TopicInfo { id, ends } = describe(context)?;
        let topic = Self {
            id,
            read_to: ends[0],
            expected_end: ends[0],
        };
        Ok((topic, read(context, 0..ends[0])?))
    }

    /// Returns whether there are new requests.
    pub(super) fn read_requests(
        &mut self,
        context: &mut Context,
        checkpoint: &mut TrackedCheckpoint,
    ) -> Result<bool> {
        let TopicInfo { id, ends } = describe(context)?;
        if id != self.id {
            let topic = &context.names.state;
            return Err(Kind::Kafka.error(format!("the state topic {topic} has been created anew")));
        }
        let end = ends[0];
        if end == self.expected_end {
            self.read_to = end;
            return Ok(false);
        }
        let news = read(context, self.read_to..end)?;
        if news.head.sequence > checkpoint.head.sequence {
            return Err(Kind::Fenced.error(format!(
                "this instance was fenced: another named {} has published since our last cycle",
                context.config.name
            )));
        }
        warn_of_foreign_records(context, &news);
        checkpoint.force(news.foreign.items());
        checkpoint.edit_without_saving(|both| both.requests.extend(news.requests.clone()));
        self.read_to = end;
        self.expected_end = end;
        Ok(!news.requests.is_empty())
    }

    pub(crate) fn note_commit(&mut self, records: usize) {
        // The commit's marker takes an offset too.
        self.expected_end += records as i64 + 1;
    }
}

pub(crate) fn warn_of_foreign_records(context: &Context, checkpoint: &Checkpoint) {
    if let Some(warning) = checkpoint.foreign.warning(&context.names.state) {
        tracing::warn!("{warning}");
    }
}

fn read(context: &mut Context, offsets: Range<i64>) -> Result<Checkpoint> {
    read_checkpoint(context.log.as_mut(), &context.names.state, offsets)
}

fn describe(context: &mut Context) -> Result<TopicInfo> {
    let topic = &context.names.state;
    let info = context.log.describe(&[topic])?.remove(topic);
    info.ok_or_else(|| Kind::Kafka.error(format!("the state topic {topic} has been deleted")))
}
