//! What a subscriber lacks: whole cycles in their order, or the topics folded into rows where
//! events are gone.
//!
//! ```text
//!  END markers ──count──▶ collector ──sort by source.lsn──▶ backlog
//! ```
//!
//! Invariant: cycles are handed on only in an unbroken run from the subscriber's position. Anything
//! else is a gap.

mod backlog;
mod collector;
mod folded;
mod mappings;
mod markers;
mod upstream;

use super::position::Position;
use crate::error::Result;
use crate::kafka::log::Topics;
pub(super) use backlog::{Backlog, FeedEvent};
use collector::Collector;
pub(super) use collector::Unapplied;
pub(crate) use folded::FoldedTable;
pub(super) use folded::{Folded, Wanted};
use markers::{EndedCycle, Markers};
pub(super) use upstream::Upstream;

pub(super) struct Feed {
    pub(super) upstream: Upstream,
    markers: Markers,
}

impl Feed {
    pub(super) fn new(upstream: Upstream) -> Self {
        let markers = Markers::new(&upstream.names.transaction, upstream.mappings.form.format);
        Self { upstream, markers }
    }

    pub(super) fn since(&mut self, position: &Position) -> Result<Unapplied> {
        let Self { upstream, markers } = self;
        let looks_around = upstream.is_checkpoint_stale();
        if looks_around {
            upstream.read_checkpoint()?;
        }
        let own_topics = upstream.describe_own_topics()?;
        let state_topic = &upstream.names.state;
        let Some(connector) = own_topics.get(state_topic).map(|state| &state.id) else {
            if looks_around {
                tracing::warn!("there is no topic {state_topic} yet, so there is nothing to apply");
            }
            return Ok(Unapplied::Nothing);
        };
        if position.lsn > 0 && position.connector != *connector {
            return Ok(Unapplied::Gap(format!(
                "the topic {state_topic} has been created anew"
            )));
        }
        let mut cycles = markers.read(&mut upstream.reader, position, connector, &own_topics)?;
        if cycles.is_empty() && !looks_around {
            return Ok(Unapplied::Nothing);
        }
        let reached =
            |cycles: &[EndedCycle]| cycles.last().map_or(position.lsn, |cycle| cycle.last_lsn);
        let transaction_topic = &upstream.names.transaction;
        if reached(&cycles) < upstream.last_ended_lsn() {
            // The END that goes with the checkpoint has been written. It is either about to show,
            // or has expired.
            let written = upstream.written()?.describe(&[transaction_topic])?;
            cycles = markers.read(&mut upstream.reader, position, connector, &written)?;
        }
        let starts = std::iter::once(position.lsn).chain(cycles.iter().map(|cycle| cycle.last_lsn));
        let is_unbroken = starts
            .zip(&cycles)
            .all(|(last, cycle)| cycle.first_lsn == last + 1);
        if !is_unbroken || reached(&cycles) < upstream.last_ended_lsn() {
            let cause =
                format!("{transaction_topic} no longer has every cycle since the last one applied");
            return Ok(Unapplied::Gap(cause));
        }
        loop {
            let unapplied =
                Collector::new(upstream, position, cycles.clone()).collect(reached(&cycles))?;
            let is_stuck =
                matches!(&unapplied, Unapplied::Cycles(backlog) if backlog.undecodable.is_some());
            if !is_stuck || !upstream.learn_schemas()? {
                return Ok(unapplied);
            }
        }
    }
}
