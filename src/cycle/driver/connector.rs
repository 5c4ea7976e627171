//! Runs one cycle to its end: again after giving way, and again without each table that is held.

use std::time::{Duration, Instant};

use super::slice_time::SliceTime;
use crate::cycle::context::Context;
use crate::cycle::leadership::Leadership;
use crate::cycle::planning::holds::Holds;
use crate::cycle::planning::planned_source::PlannedSource;
use crate::cycle::publish::empty_audit;
use crate::cycle::two_way::Peer;
use crate::cycle::{Outcome, one_way};
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::observe::Phase;
use crate::observe::lag::LagReason;
use crate::source::Source;
use crate::source::log::Bell;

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
        let leadership = &mut self.leadership;
        let source = &mut self.source;
        source.planner.is_woken = leadership.context.woken.is_some();
        self.holds.release_if_due();
        let started = Instant::now();
        let mut wasted = Duration::ZERO;
        let outcome = self.holds.retry(&source.config.clone(), |holds| {
            wasted = started.elapsed();
            let attempt = match &mut self.peer {
                Some(peer) => peer.cycle(leadership, source, holds),
                None => one_way::cycle(leadership, source, holds, self.slice_time.get()),
            };
            if let Err(error) = &attempt {
                if error.kind == Kind::GaveWay {
                    self.slice_time.shorten(started.elapsed() - wasted);
                }
                leadership.forget_after(error)?;
            }
            attempt
        })?;
        self.holds.schedule_retry(wasted);
        self.slice_time.lengthen();

        let Leadership { context, leader } = &self.leadership;
        // Without an outcome, `source.ready` has turned the cycle away.
        let mut outcome = outcome.unwrap_or_else(|| Outcome {
            audit: empty_audit(&context.config, started),
            ..Outcome::default()
        });
        let of_peer = self.peer.as_mut().map(Peer::take_planning_time);
        outcome.planning_time = self.source.planner.take_time() + of_peer.unwrap_or_default();
        let mirror_bytes = leader.as_ref().map_or(0, |it| it.mirror.bytes_on_disk());
        context.observer.succeeded(&outcome.audit, mirror_bytes);
        context.observer.enter(Phase::Idle, None, None);
        failpoint::pass("cycle-end");
        Ok(outcome)
    }

    pub(super) fn context(&self) -> &Context {
        &self.leadership.context
    }

    pub(super) fn follow_requests(&mut self) -> Result<bool> {
        self.leadership.follow_requests(&mut self.holds)
    }

    pub(super) fn allow_logs(&mut self, bell: &Bell) {
        self.source.database.allow_log(bell);
        if let Some(peer) = &mut self.peer {
            peer.database().allow_log(bell);
        }
    }

    pub(super) fn release_logs(&mut self) {
        self.source.database.release_log();
        if let Some(peer) = &mut self.peer {
            peer.database().release_log();
        }
    }

    pub(super) fn resign(&mut self) {
        self.release_logs();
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
        let erased = leader.erase_replaced_values(self.context());
        self.leadership.leader = Some(erased.inspect_err(|_| self.resign())?);
        Ok(())
    }

    /// `source.ready` can turn a cycle away between two slices.
    pub(super) fn check_no_load_is_left(&self) -> Result<()> {
        let leader = self.leadership.leader.iter();
        let mut lagging = leader.flat_map(|leader| leader.checkpoint.lagging.values());
        match lagging.find(|lag| lag.reason == LagReason::Loading) {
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
        let config = &self.source.config;
        let checkpoint = self.leadership.leader.as_ref().map(|it| &it.checkpoint);
        let is_new = checkpoint.is_some_and(|it| it.topics.is_empty() && it.outboxes.is_empty());
        if is_new && config.source.config_table.is_none() {
            let patterns: Vec<_> = config.tables.iter().map(|it| it.name.to_string()).collect();
            return Err(Kind::Config.error(format!(
                "no table matches {}; correct the `name`, or the database in source.url",
                patterns.join(" or ")
            )));
        }
        Ok(())
    }
}
