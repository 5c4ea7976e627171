//! One cycle, in five steps.
//!
//! ```text
//!            1 read       2 diff     3 order      4 publish     5 promote
//!  database ──▶ candidates ──▶ delta ──▶ events ──────▶ Kafka ──────▶ mirror
//! ```
//!
//! Invariant: the snapshot ends before Kafka is waited for, so an outage there holds no lock. And
//! only a Kafka commit lets the mirror advance.
//!
//! No two parts of this folder import each other. From the top: `driver` runs cycles; `one_way` and
//! `two_way` put one together; `leadership` gets it ready, with `planning` and `recover`; this file
//! takes it through its steps.

pub(crate) mod context;
pub(crate) mod diff;
mod document;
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
mod transaction;
mod turnover;
pub(crate) mod two_way;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::observe::Phase;
use crate::observe::audit::Audit;
use crate::plan::Plan;
use crate::source::Source;
use context::Context;
use diff::Baseline;
use leader::Leader;
use promote::acknowledge::acknowledge;
use promote::mirror::Promotion;
use publish::Appendix;
use publish::streamed::{Prepared, StreamedLoad};
use read::outcome::CycleRead;
use read::reading::{AnySnapshot, Reading};
use read::woken::Rest;
use transaction::Transaction;

/// A leader that has recovered the topics of a plan.
struct Cycle<'a> {
    context: &'a mut Context,
    leader: &'a mut Leader,
    /// The source's plan, which events go by.
    plan: Arc<Plan>,
    started: Instant,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Outcome {
    pub(crate) audit: Audit,
    /// How long the database's snapshot was held.
    read_time: Duration,
    /// A load is not yet whole, or an outbox has more rows than one cycle takes.
    pub(crate) backlog: bool,
    /// By family of tables.
    rests: BTreeMap<usize, Rest>,
    /// How long it took to read the catalog.
    planning_time: Duration,
}

impl<'a> Cycle<'a> {
    fn new(
        context: &'a mut Context,
        leader: &'a mut Leader,
        plan: Arc<Plan>,
        started: Instant,
    ) -> Self {
        Self {
            context,
            leader,
            plan,
            started,
        }
    }

    /// Steps 1 and 2. Without a `slice`, loads are read whole.
    fn read_and_diff(&self, snapshot: AnySnapshot, slice: Option<Duration>) -> Result<CycleRead> {
        let reading = Reading::new(self.baseline(), snapshot, slice).minding(&self.leader.turnover);
        reading.woken_for(self.context.woken.clone()).run(None)
    }

    /// The same, while a first load is being sent. The leader must be unsettled until step 5.
    fn read_and_stream(
        &mut self,
        snapshot: AnySnapshot,
        slice: Duration,
        load: Prepared,
    ) -> Result<CycleRead> {
        // The sink has the leader and changes its checkpoint, so the read gets copies.
        let spill = self.context.state_dir.path().to_owned();
        let baseline = Baseline {
            config: &self.context.config.clone(),
            plan: &self.plan,
            checkpoint: &self.leader.checkpoint.clone(),
            mirror: &self.leader.mirror.clone(),
            limits: &self.leader.topics.limits.clone(),
            emptied_outboxes: &self.leader.emptied_outboxes.clone(),
            spill: &spill,
            observer: &self.context.observer.clone(),
        };
        let info = snapshot.info().clone();
        let transaction = Transaction::new(self.context, self.leader);
        let mut sink = StreamedLoad::new(transaction, &self.plan, &info, load);
        let mut read = Reading::new(baseline, snapshot, Some(slice)).run(Some(&mut sink))?;
        read.sent = sink.finish();
        Ok(read)
    }

    /// Steps 3 to 5, for what was read from `source` by its own plan.
    fn order_publish_promote(
        &mut self,
        read: &CycleRead,
        (source, sources_plan): (&mut dyn Source, &Plan),
        appendix: Option<&dyn Appendix>,
    ) -> Result<Outcome> {
        let context = &mut *self.context;
        let plan = &*self.plan;

        // 3: order.
        let mut ordered = order::order(context, plan, &read.delta, &read.matching)?;

        let (audit, published) = self.leader.unsettled(|leader| {
            std::thread::scope(|scope| {
                // 4: publish, with the checkpoint. The mirror's write is built meanwhile.
                let mut transaction = Transaction::new(context, leader);
                publish::prepare(&mut transaction, plan, read)?;
                let promotion = Promotion::prepare(scope, transaction.leader, plan, read);
                publish::send(&mut transaction, plan, read, &mut ordered)?;
                if let Some(appendix) = appendix {
                    appendix.send(&mut transaction)?;
                }
                let Leader {
                    checkpoint,
                    turnover,
                    ..
                } = &mut *transaction.leader;
                read.note_losses(plan, checkpoint, turnover)?;
                let (audit, published) = publish::commit(transaction, plan, read, self.started)?;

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
            acknowledge(context, self.leader, source, sources_plan, read, published)?;
        }
        Ok(Outcome {
            audit,
            read_time: read.took,
            backlog: read.has_load_left(plan) || read.has_outbox_backlog(),
            rests: read::woken::rests(plan, read),
            planning_time: Duration::ZERO,
        })
    }

    /// Runs work during which the leader's memory is ahead of Kafka.
    fn unsettled<T>(&mut self, work: impl FnOnce(&mut Cycle) -> Result<T>) -> Result<T> {
        let plan = self.plan.clone();
        self.leader
            .unsettled(|leader| work(&mut Cycle::new(self.context, leader, plan, self.started)))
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
