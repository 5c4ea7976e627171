//! The cycle of a connector without a peer. A large first load is streamed from a second snapshot.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::leadership::Leadership;
use super::planning::holds::Holds;
use super::planning::planned_source::PlannedSource;
use super::publish::streamed::{choose, prepare};
use super::read::outcome::CycleRead;
use super::{Cycle, Outcome};
use crate::error::Result;
use crate::failpoint;

/// What the cycle's first snapshot was used for.
enum Begun {
    Read(Box<CycleRead>),
    /// These tables are to be streamed, which must be prepared without a snapshot.
    ToStream(BTreeSet<usize>),
}

/// `None` if the source says that it is not ready.
pub(super) fn cycle(
    leadership: &mut Leadership,
    source: &mut PlannedSource,
    holds: &mut Holds,
    slice_time: Duration,
) -> Result<Option<Outcome>> {
    loop {
        let begun = leadership.begin(source, holds, |cycle, mut snapshot| {
            let tables = choose(cycle.context, cycle.leader, &cycle.plan, snapshot.as_mut())?;
            if !tables.is_empty() {
                return snapshot.validate().map(|()| Begun::ToStream(tables));
            }
            failpoint::pass("after-snapshot");
            let read = cycle.read_and_diff(snapshot, Some(slice_time))?;
            Ok(Begun::Read(read.into()))
        })?;
        let outcome = match begun {
            None => return Ok(None),
            Some((mut cycle, Begun::Read(read))) => Some(publish(&mut cycle, source, &read)?),
            Some((mut cycle, Begun::ToStream(tables))) => {
                cycle.unsettled(|cycle| stream(cycle, source, holds, slice_time, tables))?
            }
        };
        if outcome.is_some() {
            return Ok(outcome);
        }
        // Schemas are pinned in our memory alone that are perhaps no longer today's.
        leadership.resign();
    }
}

/// `None` if the second snapshot has another plan than the first.
fn stream(
    cycle: &mut Cycle,
    source: &mut PlannedSource,
    holds: &Holds,
    slice_time: Duration,
    tables: BTreeSet<usize>,
) -> Result<Option<Outcome>> {
    let prepared = prepare(cycle.context, cycle.leader, &cycle.plan, tables)?;
    let lags = holds.with_paused(&cycle.leader.checkpoint, &cycle.context.config);
    let read = match source.begin(lags)? {
        Some((snapshot, plan)) if Arc::ptr_eq(&plan, &cycle.plan) => {
            failpoint::pass("after-snapshot");
            cycle.read_and_stream(snapshot, slice_time, prepared)
        }
        _ => return Ok(None),
    };
    let read = read.map_err(|error| source.explain(error))?;
    publish(cycle, source, &read).map(Some)
}

fn publish(cycle: &mut Cycle, source: &mut PlannedSource, read: &CycleRead) -> Result<Outcome> {
    failpoint::pass("after-read");
    let plan = cycle.plan.clone();
    read.check_deletes(&plan, &cycle.leader.checkpoint)?;
    cycle.order_publish_promote(read, (source.database.as_mut(), &plan), None)
}
