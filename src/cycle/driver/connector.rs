//! Runs one cycle to its end: again after giving way, and again without each table that is held.

use std::time::{Duration, Instant};

use super::slice_time::SliceTime;
use crate::cycle::context::Context;
use crate::cycle::leadership::Leadership;
use crate::cycle::planning::holds::Holds;
use crate::cycle::planning::planned_source::PlannedSource;
use crate::cycle::two_way::Peer;
use crate::cycle::{Outcome, one_way};
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::observe::Phase;
use crate::observe::lag::Reason;
use crate::source::Source;

pub(crate) struct Connector {
    pub(super) source: PlannedSource,
    /// Only a two-way connector has one.
    peer: Option<Peer>,
    pub(super) leadership: Leadership,
    pub(crate) holds: Holds,
    slice_time: SliceTime,
}

impl Connector {
    pub(crate) fn new(source: Box<dyn Source>, peer: Option<Peer>, context: Context) -> Self {
        Self {
            source: PlannedSource::new(source, context.config.clone()),
            peer,
            holds: Holds::default(),
            slice_time: SliceTime::new(context.config.source.load_slice),
            leadership: Leadership {
                context,
                leader: None,
            },
        }
    }

    pub(crate) fn cycle(&mut self) -> Result<Outcome> {
        let Self {
            source,
            peer,
            leadership,
            holds,
            slice_time,
        } = self;
        holds.release_if_due();
        let started = Instant::now();
        let mut wasted = Duration::ZERO;
        let outcome = holds.retry(&source.config.clone(), |holds| {
            wasted = started.elapsed();
            let attempt = match peer {
                Some(peer) => peer.cycle(leadership, source, holds),
                None => one_way::cycle(leadership, source, holds, slice_time.get()),
            };
            if let Err(error) = &attempt {
                if error.kind == Kind::GaveWay {
                    slice_time.shorten(started.elapsed() - wasted);
                }
                leadership.forget_after(error)?;
            }
            attempt
        })?;
        holds.schedule_retry(wasted);
        slice_time.lengthen();

        let mirror_bytes = leadership
            .leader
            .as_ref()
            .map_or(0, |leader| leader.mirror.bytes_on_disk());
        leadership
            .context
            .observer
            .succeeded(&outcome.audit, mirror_bytes);
        leadership.context.observer.enter(Phase::Idle, None, None);
        failpoint::pass("cycle-end");
        Ok(outcome)
    }

    pub(super) fn resign(&mut self) {
        self.leadership.resign();
        if let Some(peer) = &mut self.peer {
            peer.disconnect();
        }
    }

    /// Call after a cycle that has recovered its topics.
    pub(super) fn erase_replaced_values(&mut self) -> Result<()> {
        let Some(leader) = self.leadership.leader.take() else {
            return Ok(());
        };
        let leader = leader
            .erase_replaced_values(&self.leadership.context)
            .inspect_err(|_| self.resign())?;
        self.leadership.leader = Some(leader);
        Ok(())
    }

    /// `source.ready` can turn a cycle away between two slices.
    pub(super) fn check_no_load_is_left(&self) -> Result<()> {
        let mut lagging = self
            .leadership
            .leader
            .iter()
            .flat_map(|leader| leader.checkpoint.lagging.values());
        match lagging.find(|lag| lag.reason == Reason::Loading) {
            Some(lag) if self.source.planner.is_turned_away => Err(Kind::Held.error(format!(
                "{} is loaded in part, and source.ready is no longer true; run again when it is",
                lag.table
            ))),
            _ => Ok(()),
        }
    }

    /// A connector that runs for ever can wait for its tables to appear. For a scheduler, none at
    /// all is a mistake.
    pub(super) fn check_any_tables(&self) -> Result<()> {
        let Leadership {
            context: Context { config, .. },
            leader: Some(leader),
        } = &self.leadership
        else {
            return Ok(());
        };
        let is_new = leader.checkpoint.topics.is_empty() && leader.checkpoint.outboxes.is_empty();
        if is_new && config.source.config_table.is_none() {
            let patterns: Vec<_> = config
                .tables
                .iter()
                .map(|table| table.name.to_string())
                .collect();
            return Err(Kind::Config.error(format!(
                "no table matches {}; correct the `name`, or the database in source.url",
                patterns.join(" or ")
            )));
        }
        Ok(())
    }
}
