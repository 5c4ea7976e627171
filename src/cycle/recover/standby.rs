//! Keeps a standby's mirror current from the topics, so that a takeover has little to replay.
//!
//! Invariant: this only saves time. It writes nothing to Kafka, never waits for the leader's open
//! transaction, and recovery checks the mirror as it would any other.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::checkpoint::TableState;
use crate::cycle::context::Context;
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::kafka::client::KafkaSettings;
use crate::kafka::log::{TopicInfo, Topics};
use crate::kafka::reader::{End, TopicReader};
use crate::mirror::Mirror;
use crate::replay::{Follower, read_checkpoint};

const PAUSE: Duration = Duration::from_secs(1);

/// A standby has the mirror open, so it must be dropped before this replica leads.
pub(crate) struct Standby {
    reader: TopicReader,
    mirror: Option<Mirror>,
    /// The state topic, as of the last time that all its topics were followed.
    followed: Option<TopicInfo>,
    /// Topics that were replayed anew for differing from the checkpoint. Until a resync, once more
    /// would not help.
    rebuilt: BTreeSet<String>,
    next_at: Instant,
    is_failing: bool,
}

impl Standby {
    pub(crate) fn new(kafka: &KafkaSettings) -> Result<Self> {
        Ok(Self {
            reader: TopicReader::new(kafka, End::Stable)?,
            mirror: None,
            followed: None,
            rebuilt: BTreeSet::new(),
            next_at: Instant::now(),
            is_failing: false,
        })
    }

    /// A replica that cannot follow may still take over, so a failure is only a warning.
    pub(crate) fn follow_if_due(&mut self, context: &mut Context) -> Result<()> {
        if Instant::now() < self.next_at {
            return Ok(());
        }
        let outcome = self.follow(context);
        self.next_at = Instant::now() + PAUSE;
        let was_failing = std::mem::replace(&mut self.is_failing, outcome.is_err());
        match outcome {
            Err(error) if error.kind == Kind::Stopped => Err(error),
            Err(error) if error.kind == Kind::Damaged => context.state_dir.discard_mirror(),
            Err(error) if !was_failing => {
                tracing::warn!(
                    "this standby cannot keep its mirror current, so a takeover will take longer: \
                     {error}"
                );
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn follow(&mut self, context: &mut Context) -> Result<()> {
        let described = self.reader.describe(&[&context.names.state])?;
        let Some(state) = described.into_values().next() else {
            return Ok(());
        };
        if self.followed.as_ref() == Some(&state) {
            failpoint::pass("standby-current");
            return Ok(());
        }
        let checkpoint = read_checkpoint(&mut self.reader, &context.names.state, 0..state.ends[0])?;
        let resyncs = checkpoint.head.resyncs;
        if self.followed.as_ref().is_none_or(|it| it.id != state.id) {
            self.mirror = None;
        }
        let mut mirror = match self.mirror.take() {
            Some(mirror) => mirror,
            None => context.state_dir.open(&state.id, resyncs)?,
        };
        let has_resynced = mirror.resyncs()? != resyncs;
        if has_resynced {
            self.rebuilt.clear();
        }
        let topics = checkpoint.topics.iter();
        let in_use = topics.filter(|(_, topic)| !topic.tables.values().all(TableState::has_left));
        let topics: Vec<_> = in_use.map(|(name, _)| name.as_str()).collect();
        let mut follower = Follower {
            log: &mut self.reader,
            ..context.follower(&mirror)
        };
        let is_current = follower.keep_current(&checkpoint, &topics, &mut self.rebuilt)?;
        if is_current && has_resynced {
            // As on the leader, a resync erases the values that it has replaced.
            mirror = context
                .state_dir
                .rewrite(mirror, &topics, &state.id, resyncs)?;
        }
        self.followed = Some(TopicInfo {
            ends: if is_current { state.ends } else { Vec::new() },
            id: state.id,
        });
        self.mirror = Some(mirror);
        Ok(())
    }
}
