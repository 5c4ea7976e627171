//! One cycle, in five steps.
//!
//! ```text
//!  database ──1 read──▶ candidates ──2 diff──▶ delta ──3 order──▶ events ──4 publish──▶ Kafka ──5 promote──▶ mirror
//! ```
//!
//! Invariant: the snapshot ends before Kafka is waited for, so an outage there holds no lock. And
//! only a Kafka commit lets the mirror advance.
//!
//! No two parts of this folder import each other. From the top: `driver` runs cycles; `one_way` and
//! `two_way` put one together; `leadership` gets it ready, with `planning` and `recover`; this file
//! takes it through its steps.

mod context;
pub(crate) mod diff;
pub(crate) mod driver;
mod leader;
mod leadership;
mod one_way;
mod order;
mod outbox;
pub(crate) mod planning;
mod promote;
mod publish;
pub(crate) mod read;
pub(crate) mod recover;
pub(crate) mod schemas;
#[cfg(test)]
mod simulation;
#[allow(dead_code)]
pub(crate) mod survey;
mod transaction;
pub(crate) mod two_way;

pub(crate) use recover::ownership;
pub(crate) use schemas::{hidden, refusals as bind, rekey};
pub(crate) mod planner {
    pub(crate) use super::planning::{description::*, entries::*};
}
pub(crate) use planning::holds as hold;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::observe::Phase;
use crate::observe::audit::Audit;
use crate::plan::Plan;
use crate::source::{Snapshot, Source};
use context::Context;
use diff::Baseline;
use leader::Leader;
use promote::acknowledge::acknowledge;
use promote::mirror::Promotion;
use publish::Appendix;
use publish::streamed::{Prepared, Sent, StreamedLoad};
use read::outcome::CycleRead;
use read::reading::{Directions, Reading};
use transaction::Transaction;

/// A leader that has recovered the topics of a plan.
struct Cycle<'a> {
    context: &'a mut Context,
    leader: &'a mut Leader,
    /// The source's plan, which events go by.
    plan: Arc<Plan>,
    started: Instant,
    streamed: Sent,
}

#[derive(Debug, Clone, Default)]
struct Outcome {
    audit: Audit,
    /// How long the database's snapshot was held.
    read_time: Duration,
    /// A load is not yet whole, or an outbox has more rows than one cycle takes.
    backlog: bool,
}

impl Cycle<'_> {
    /// Steps 1 and 2. Without a `slice_time`, loads are read whole.
    fn read_and_diff(
        &self,
        snapshot: Box<dyn Snapshot + '_>,
        slice_time: Option<Duration>,
    ) -> Result<CycleRead> {
        Reading::new(self.baseline(), snapshot)
            .in_slices_of(slice_time)
            .run(Directions::Outgoing)
    }

    /// The same, while a first load is being sent. The leader must be unsettled until step 5.
    fn read_and_stream(
        &mut self,
        snapshot: Box<dyn Snapshot + '_>,
        slice_time: Duration,
        load: Prepared,
    ) -> Result<CycleRead> {
        // The sink has the leader and changes its checkpoint, so the read gets copies.
        let config = self.context.config.clone();
        let observer = self.context.observer.clone();
        let baseline = Baseline {
            config: &config,
            plan: &self.plan,
            checkpoint: &self.leader.checkpoint.clone(),
            mirror: &self.leader.mirror.clone(),
            limits: &self.leader.topics.limits.clone(),
            emptied_outboxes: &self.leader.emptied_outboxes.clone(),
            spill: &self.context.state_dir.path().to_owned(),
            observer: &observer,
        };
        let info = snapshot.info().clone();
        let mut sink = StreamedLoad::new(
            Transaction::new(self.context, self.leader),
            &self.plan,
            &info,
            load,
        );
        let reading = Reading::new(baseline, snapshot).in_slices_of(Some(slice_time));
        let read = reading.streaming_to(&mut sink).run(Directions::Outgoing)?;
        self.streamed = sink.finish();
        Ok(read)
    }

    /// Steps 3 to 5, for what was read from `source` by its own plan.
    fn order_publish_promote(
        &mut self,
        read: &CycleRead,
        (source, sources_plan): (&mut dyn Source, &Plan),
        appendix: Option<&dyn Appendix>,
    ) -> Result<Outcome> {
        let Self {
            context,
            leader,
            plan,
            started,
            streamed,
        } = self;

        // 3: order.
        let mut ordered = order::order(context, plan, &read.delta, &read.matching)?;

        let (audit, published) = leader.unsettled(|leader| {
            std::thread::scope(|scope| {
                // 4: publish, with the checkpoint. The mirror's write is built meanwhile.
                publish::prepare(context, leader, plan, read)?;
                let promotion = Promotion::prepare(scope, leader, plan, read);
                let mut transaction = Transaction::new(context, leader);
                publish::send(&mut transaction, plan, read, *streamed, &mut ordered)?;
                if let Some(appendix) = appendix {
                    appendix.send(&mut transaction)?;
                }
                let (audit, published) = publish::commit(transaction, plan, read, *started)?;

                // 5: promote, and then acknowledge.
                if let Some(published) = &published {
                    context.observer.enter(Phase::Promote, None, None);
                    promotion.commit(leader, plan, published)?;
                }
                Ok((audit, published))
            })
        })?;
        if let Some(published) = &published {
            if let Some(appendix) = appendix {
                appendix.report_committed(context)?;
            }
            acknowledge(context, leader, source, sources_plan, read, published)?;
        }
        Ok(Outcome {
            audit,
            read_time: read.took,
            backlog: !read.unfinished.is_empty() || read.has_outbox_backlog(),
        })
    }

    /// Runs work during which the leader's memory is ahead of Kafka.
    fn unsettled<T>(&mut self, work: impl FnOnce(&mut Cycle) -> Result<T>) -> Result<T> {
        let Self {
            context,
            leader,
            plan,
            started,
            streamed,
        } = self;
        leader.unsettled(|leader| {
            work(&mut Cycle {
                context,
                leader,
                plan: plan.clone(),
                started: *started,
                streamed: *streamed,
            })
        })
    }

    fn baseline(&self) -> Baseline<'_> {
        Baseline {
            config: &self.context.config,
            plan: &self.plan,
            checkpoint: &self.leader.checkpoint,
            mirror: &self.leader.mirror,
            limits: &self.leader.topics.limits,
            emptied_outboxes: &self.leader.emptied_outboxes,
            spill: self.context.state_dir.path(),
            observer: &self.context.observer,
        }
    }
}
