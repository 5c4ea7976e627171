//! Closes the operators' requests that a cycle has met.
//!
//! Invariant: a request makes its table due, so a cycle meets all but those about tables that lag.

use crate::checkpoint::load::Load;
use crate::checkpoint::{Checkpoint, Request};
use crate::config::Side;
use crate::cycle::read::outcome::{CycleRead, LeftOut, Origin, Undo};
use crate::plan::Plan;

/// Call once the checkpoint has the cycle's lags.
pub(super) fn close(checkpoint: &mut Checkpoint, plan: &Plan, cycle: &CycleRead) {
    let repeats = |load: &Option<Load>| load.as_ref().is_some_and(|load| load.repeats);
    let has_resynced = !checkpoint.topics_to_clean(plan).is_empty()
        || cycle.loads.values().any(|step| repeats(&step.during));
    let is_extra = matches!(cycle.origin, Origin::Repair(..) | Origin::PeerAhead);
    if has_resynced && !is_extra && !cycle.loads.values().any(|step| repeats(&step.after)) {
        checkpoint.head.resyncs += 1;
    }
    let mut requests = checkpoint.requests.clone();
    requests.retain(|_, requests| {
        let was_empty = requests.is_empty();
        for met in requests.extract_if(.., |request| is_met(request, checkpoint, plan, cycle)) {
            let unknown = met.table().filter(|table| plan.position(table).is_none());
            if let Some(table) = unknown
                && !matches!(met, Request::Retire(_))
            {
                tracing::warn!("dropping a request about {table}, which is not among the tables");
            }
        }
        was_empty || !requests.is_empty()
    });
    let trusted = checkpoint.trusted();
    checkpoint.requests = requests;
    if let Origin::Untrusted(_) = cycle.origin
        && let Some(side) = trusted
    {
        // A table that lags has not been made equal yet.
        for table in plan.lagging.keys().flat_map(|label| label.parse()) {
            let id = Request::trust_id(&table);
            let request = Request::TrustTable {
                side,
                table,
                is_inherited: true,
            };
            checkpoint.requests.insert(id, vec![request]);
        }
    }
}

fn is_met(request: &Request, checkpoint: &Checkpoint, plan: &Plan, cycle: &CycleRead) -> bool {
    let label = request.table().map(ToString::to_string).unwrap_or_default();
    let position = request.table().and_then(|name| plan.position(name));
    // Of a two-way cycle's turns, the last that needs a request closes it.
    let direction = position.map(|table| plan.tables[table].settings().sync.direction);
    let needs_peer = direction.is_some_and(|direction| !direction.reads(Side::Source));
    let needs_both = matches!(
        request,
        Request::AllowDeletes(_) | Request::AcceptSchema { .. }
    );
    let has_a_later_turn = match cycle.origin {
        Origin::Journal | Origin::PeerAhead => return false,
        Origin::Repair(untrusted, undo) => {
            let is_its = matches!(request, Request::TrustTable { side, .. } if *side != untrusted);
            return is_its && undo == Undo::All && position.is_some();
        }
        Origin::Source | Origin::Untrusted(_) => false,
        Origin::Side(side) => side == Side::Source || checkpoint.is_trusting(plan),
    };
    let is_loaded_in_part = |table: usize| {
        let step = cycle.loads.get(&table);
        cycle.leaves_unfinished(&plan.tables[table]) || step.is_some_and(|it| it.during.is_some())
    };
    // The peer's changes wait without making their table lag.
    let read = position.and_then(|table| cycle.tables[table].as_ref());
    let is_withheld = read.is_some_and(|read| read.left_out == Some(LeftOut::Withheld));
    match request {
        _ if has_a_later_turn && (needs_peer || needs_both) => false,
        Request::Trust(_) => !has_a_later_turn,
        Request::TrustTable { .. } if position.is_some() => {
            matches!(cycle.origin, Origin::Untrusted(_) | Origin::Source)
        }
        Request::Pause(_) => false,
        Request::AllowDeletes(_) => !checkpoint.keeps_back(&label) && !is_withheld,
        // A load in slices remembers a resync by itself, but repeats no single rows.
        Request::Repeat { .. } if position.is_some_and(is_loaded_in_part) => false,
        _ => !plan.lagging.contains_key(&label),
    }
}
