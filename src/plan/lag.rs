//! Which tables wait with one that lags, and which values its rows still need of the others. Pure.
//!
//! Invariant: no table that goes on refers to one that lags. This module works on names and the
//! catalog alone, because a table that lags may be one that cannot be planned.

use std::collections::{BTreeMap, BTreeSet};

use super::Plan;
use super::catalog::Catalog;
use super::choice::Chosen;
use super::references::by_relation;
use crate::config::{Config, TableName};
use crate::delta::reference::Fields;
use crate::observe::lag::{LagReason, Lags};

/// Fields of a table that goes on, which the published rows of a lagging one may point at.
#[derive(Debug)]
pub(crate) struct Guard {
    /// The lagging table's label.
    pub(crate) detail: String,
    pub(crate) header: Fields,
}

/// A reference between two chosen tables.
pub(super) struct Referral<'a> {
    detail: &'a TableName,
    header: &'a TableName,
    /// `None` is the header's key.
    to: Option<&'a [String]>,
}

pub(super) fn referrals<'a>(chosen: &'a [Chosen], catalog: &'a Catalog) -> Vec<Referral<'a>> {
    let mirrored = chosen.iter().filter(|it| !it.entry.needs.is_outbox);
    let by_id = by_relation(mirrored.clone().map(|it| (it.relation, &it.name)));
    let mut all = Vec::new();
    let mut add = |detail, header, to| all.push(Referral { detail, header, to });
    for key in &catalog.foreign_keys {
        if let (Some(&detail), Some(&header)) = (by_id.get(&key.detail), by_id.get(&key.header)) {
            add(detail, header, Some(&key.to[..]));
        }
    }
    for table in mirrored {
        for reference in &table.entry.settings.references {
            add(&table.name, &reference.table, reference.to.as_deref());
        }
    }
    all
}

/// Those of `lags` that are still among the tables, and all that refer to them, directly or not.
/// A table that only the peer has stays held too.
pub(super) fn spread(
    config: &Config,
    lags: &Lags,
    chosen: &[Chosen],
    referrals: &[Referral],
) -> Lags {
    let mut details = BTreeMap::<_, Vec<_>>::new();
    for Referral { detail, header, .. } in referrals {
        let of_header = details.entry(header.to_string()).or_default();
        of_header.push(detail.to_string());
    }
    let labels: BTreeSet<_> = chosen.iter().map(|it| it.name.to_string()).collect();
    let mut lagging = lags.clone();
    lagging.retain(|label, lag| {
        labels.contains(label) || (config.peer.is_some() && lag.reason == LagReason::Held)
    });
    let mut unvisited: Vec<_> = lagging.keys().cloned().collect();
    while let Some(header) = unvisited.pop() {
        for detail in details.remove(&header).unwrap_or_default() {
            if !lagging.contains_key(&detail) {
                let cause = format!("it refers to {header}, which lags");
                lagging.extend([LagReason::Waiting.for_table(&detail, cause)]);
                unvisited.push(detail);
            }
        }
    }
    lagging
}

pub(super) fn guards(plan: &Plan, referrals: &[Referral]) -> Vec<Guard> {
    let guard = |referral: &Referral| {
        let detail = referral.detail.to_string();
        if !plan.lagging.contains_key(&detail) {
            return None;
        }
        let index = plan.position(referral.header)?;
        let table = &plan.tables[index];
        let positions = match referral.to {
            Some(columns) => table.positions(columns)?,
            None => table.key_fields().to_vec(),
        };
        let header = table.fields(index, positions);
        Some(Guard { detail, header })
    };
    referrals.iter().filter_map(guard).collect()
}
