//! What `diff` and `check` say of a two-way connector's sides. It writes to neither.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::inspector::{Inspection, Inspector, Scope};
use crate::checkpoint::sync::SyncState;
use crate::config::{Config, ConflictRule, Side};
use crate::cycle::two_way::change::{self, RowChange};
use crate::cycle::two_way::delivery::{Decision, Judge, Merger, is_two_way, two_way_references};
use crate::cycle::two_way::ledger::{OpenPartner, on, open_both};
use crate::delta::cascade::{Acts, Fate, RowId};
use crate::delta::merge::Merged;
use crate::error::{Error, Kind, Result};
use crate::observe::Observer;
use crate::plan::two_way::{self, must_be_alike};
use crate::plan::{Plan, Table};
use crate::source::Source;
use crate::target::Partner;
use crate::target::partner::Sides;

const ROWS_A_LOOK: usize = 1000;

/// What the next cycle would write to one side.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Writes {
    pub(crate) side: Side,
    pub(crate) creates: u64,
    pub(crate) updates: u64,
    pub(crate) deletes: u64,
    /// The rows on which the sides disagree.
    pub(crate) conflicts: u64,
    /// Why it would write nothing after all.
    pub(crate) held: Option<String>,
    /// The first rows.
    pub(crate) rows: Vec<RowWrite>,
}

#[derive(Debug, Serialize)]
pub(crate) struct RowWrite {
    pub(crate) table: String,
    pub(crate) key: String,
    /// `None` where the side's own row stays.
    pub(crate) op: Option<char>,
    /// The columns in conflict, and who wins them.
    pub(crate) conflict: Option<(Vec<String>, String)>,
}

/// Each array has the source's and then the peer's.
pub(crate) fn preview(
    [source, peer]: [Box<dyn Source>; 2],
    configs: [&Arc<Config>; 2],
    partners: &[OpenPartner; 2],
    timeout: Duration,
    observer: &Arc<Observer>,
    limit: usize,
) -> Result<[Writes; 2]> {
    let look = |source, side: Side| {
        let mut inspector = Inspector::new(source, configs[side as usize], timeout, observer)?;
        inspector.replica.catch_up()?;
        let inspection = inspector.look(Scope::NextCycle);
        let Some(inspection) = inspection.map_err(|error| on(side, error))? else {
            return Err(Kind::Held.error("source.ready is not true, so the cycle would be skipped"));
        };
        Ok((inspector, inspection))
    };
    let sides = [look(source, Side::Source)?, look(peer, Side::Peer)?];
    two_way::check_alike(&sides[0].1.plan, &sides[1].1.plan)?;
    let state = sides[0].0.replica.checkpoint.head.sync.clone();
    let state = state.unwrap_or_default();
    let writes_to = |receiver: Side| {
        let (inspector, given) = &sides[receiver.other() as usize];
        let checked = given
            .cycle
            .check_deletes(&given.plan, &inspector.replica.checkpoint);
        let mut writes = Writes {
            side: receiver,
            held: checked.err().map(|error| error.message),
            ..Writes::default()
        };
        let mut partner = partners[receiver as usize]()?;
        partner.begin_reading(&BTreeSet::new())?;
        let mut rehearsal = Rehearsal {
            partner,
            plan: &sides[receiver as usize].1.plan,
            given,
            giver: receiver.other(),
            conflict: inspector.config.peer.as_ref().map(|peer| peer.conflict),
            state: &state,
        };
        let acts = rehearsal.lost_deletes()?;
        let mut staying = 0;
        rehearsal.each_decision(Some(&acts), |change, decision| {
            staying += u64::from(decision.lets_stay(change));
            writes.add(&given.plan.tables[change.table], change, decision, limit);
            Ok(())
        })?;
        Ok::<_, Error>((writes, staying))
    };
    let (mut to_source, stay_in_source) = writes_to(Side::Source)?;
    let (mut to_peer, stay_in_peer) = writes_to(Side::Peer)?;
    // A row that stays goes back to the side that deleted it.
    to_source.creates += stay_in_peer;
    to_peer.creates += stay_in_source;
    Ok([to_source, to_peer])
}

impl Writes {
    pub(crate) fn total(&self) -> u64 {
        self.creates + self.updates + self.deletes
    }

    fn add(&mut self, table: &Table, change: &RowChange, decision: Decision, limit: usize) {
        let (op, count) = match decision.write {
            Merged::Nothing => (None, &mut 0),
            // The other direction counts a deleted row that comes back.
            Merged::Create(_) if change.before.is_some() && is_two_way(table) => {
                (Some('c'), &mut 0)
            }
            Merged::Create(_) => (Some('c'), &mut self.creates),
            Merged::Update(_) => (Some('u'), &mut self.updates),
            Merged::Delete => (Some('d'), &mut self.deletes),
        };
        *count += 1;
        let conflict = decision.conflict;
        let conflict = conflict.map(|it| (it.columns, it.winner.unwrap_or_default()));
        self.conflicts += u64::from(conflict.is_some());
        if self.rows.len() < limit && (op.is_some() || conflict.is_some()) {
            self.rows.push(RowWrite {
                table: table.label.clone(),
                key: table.show_key(&change.key),
                op,
                conflict,
            });
        }
    }
}

/// One side's changes, judged against the other's rows as they are now.
struct Rehearsal<'a> {
    /// The receiver, and its plan.
    partner: Box<dyn Partner>,
    plan: &'a Plan,
    given: &'a Inspection,
    giver: Side,
    conflict: Option<ConflictRule>,
    state: &'a SyncState,
}

impl<'a> Rehearsal<'a> {
    /// The deletes that lose to an edit, each with its cascade.
    fn lost_deletes(&mut self) -> Result<Acts<'a>> {
        let delta = &self.given.cycle.delta;
        let mut acts = Acts::find(
            delta,
            &self.given.cycle.matching,
            two_way_references(self.plan).collect(),
        )?;
        if (0..self.plan.tables.len()).any(|table| delta.counts(table).deletes > 0) {
            self.each_decision(None, |change, decision| {
                if decision.lets_stay(change) {
                    acts.spread(RowId::of(change.table, &change.key), Fate::Stays)?;
                }
                Ok(())
            })?;
        }
        Ok(acts)
    }

    /// Leaves out the changes that would wait.
    fn each_decision(
        &mut self,
        acts: Option<&Acts>,
        mut visit: impl FnMut(&RowChange, Decision) -> Result<()>,
    ) -> Result<()> {
        let judge = Judge::new(self.plan, self.giver, self.conflict, self.state);
        let mut merger = Merger::new(self.partner.as_mut(), judge, acts);
        let mut look = |changes: Vec<RowChange>| {
            for (change, decision) in changes.iter().zip(merger.preview(&changes)?) {
                decision.map_or(Ok(()), |decision| visit(change, decision))?;
            }
            Ok::<_, Error>(())
        };
        let mut changes = Vec::new();
        change::each(&mut self.given.cycle.ordered(&self.given.plan)?, |change| {
            changes.push(change);
            if changes.len() == ROWS_A_LOOK {
                look(std::mem::take(&mut changes))?;
            }
            Ok(())
        })?;
        look(changes)
    }
}

/// The problems that only both sides together show.
pub(super) fn compare(plans: [&Plan; 2], openers: &[OpenPartner; 2]) -> Result<Vec<Error>> {
    let differences = two_way::differences(plans[0], plans[1]);
    let mut problems: Vec<_> = differences.iter().map(|it| must_be_alike(it)).collect();
    let partners = &mut open_both(openers)?;
    for side in Side::BOTH {
        let grants = partners[side as usize].missing_grants(&plans[side as usize].tables);
        let denied = |grant| {
            Kind::Fatal.error(format!(
                "permission denied: a two-way connector writes to the {side}; run {grant}"
            ))
        };
        problems.extend(grants.map_err(|error| on(side, error))?.iter().map(denied));
    }
    match (Sides { plans, partners }).missing() {
        Ok(missing) => problems.extend(missing.iter().map(|it| Kind::Config.error(it.to_string()))),
        Err(error) => problems.push(error),
    }
    Ok(problems)
}
