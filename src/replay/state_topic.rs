//! Reads the checkpoint from the state topic.

use std::ops::Range;

use crate::checkpoint::Checkpoint;
use crate::checkpoint::fold::Fold;
use crate::error::Result;
use crate::kafka::log::{Span, Topics};

/// The last committed checkpoint, which is empty if the connector has never run.
pub(crate) fn latest_checkpoint(log: &mut dyn Topics, topic: &str) -> Result<Checkpoint> {
    let end = log.end(topic)?;
    read_checkpoint(log, topic, 0..end)
}

/// Folds the state topic. All of it gives the checkpoint; a later part gives what has changed.
pub(crate) fn read_checkpoint(
    log: &mut dyn Topics,
    topic: &str,
    offsets: Range<i64>,
) -> Result<Checkpoint> {
    let mut fold = Fold::new(offsets.start == 0);
    log.read(
        &[Span {
            topic: topic.to_owned(),
            partition: 0,
            offsets,
        }],
        &mut |record, offset| {
            fold.push(record.key.unwrap_or_default(), record.value, offset);
            Ok(())
        },
    )?;
    fold.finish(topic)
}
