//! Keeps both sides planned under one [`Agreement`].
//!
//! Invariant: no side is read under an agreement that does not know its tables as they are.

use std::sync::Arc;

use super::unlike;
use crate::cycle::leadership::Leadership;
use crate::cycle::planning::holds::Holds;
use crate::cycle::planning::planned_source::PlannedSource;
use crate::error::Result;
use crate::plan::Plan;
use crate::plan::agreement::Agreement;

/// Compares the source and the peer as they are now. Returns false if `source.ready` says no.
pub(super) fn agree(
    leadership: &Leadership,
    [source, peer]: [&mut PlannedSource; 2],
    holds: &Holds,
) -> Result<bool> {
    let plan_now = |side: &mut PlannedSource| -> Result<Option<Arc<Plan>>> {
        let lags = match &leadership.leader {
            Some(leader) => holds.with_paused(&leader.checkpoint, &side.config),
            None => holds.tables(),
        };
        let planned = side.begin(lags)?;
        let validated = planned.map(|(snapshot, plan)| snapshot.validate().map(|()| plan));
        validated.transpose()
    };
    let Some(sources) = plan_now(source)? else {
        return Ok(false);
    };
    let Some(peers) = plan_now(peer).map_err(unlike)? else {
        return Ok(false);
    };
    let agreement = Arc::new(Agreement::between([&sources, &peers]));
    source.adopt(&agreement);
    peer.adopt(&agreement);
    Ok(true)
}
