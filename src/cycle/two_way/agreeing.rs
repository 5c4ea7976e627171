//! Keeps both sides planned under one [`Agreement`].
//!
//! Invariant: no side is read under an agreement that does not know its tables as they are.

use std::sync::Arc;

use super::peers_names::{in_sources_names, peers_lags, unlike};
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
    let plan_now = |side: &mut PlannedSource, lags| -> Result<Option<Arc<Plan>>> {
        let planned = side.begin(lags)?;
        let validated = planned.map(|(snapshot, plan)| snapshot.validate().map(|()| plan));
        validated.transpose()
    };
    let lags = match &leadership.leader {
        Some(leader) => holds.with_paused(&leader.checkpoint, &source.config),
        None => holds.tables(),
    };
    let Some(sources) = plan_now(source, lags)? else {
        return Ok(false);
    };
    let lags = peers_lags(&peer.config, &sources);
    let peers = plan_now(peer, lags);
    let Some(peers) = peers.map_err(|error| unlike(in_sources_names(&peer.config, error)))? else {
        return Ok(false);
    };
    let agreement = Arc::new(Agreement::between([&sources, &peers]));
    source.adopt(&agreement);
    peer.adopt(&agreement);
    Ok(true)
}
