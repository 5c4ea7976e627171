//! Which tables wait with one that lags, and which values its rows still need of the others. Pure.
//!
//! Invariant: no table that goes on refers to one that lags. It works on names and the catalog alone, because a
//! table that lags may be one that cannot be planned.

use std::collections::BTreeMap;

use super::Plan;
use super::catalog::Catalog;
use super::draft::Chosen;
use crate::config::TableName;
use crate::delta::reference::Fields;
use crate::observe::lag::{Lags, Reason};

/// Fields of a table that goes on, which the published rows of a lagging one may point at.
#[derive(Debug)]
pub(crate) struct Guard {
    /// The lagging table's label.
    pub(crate) detail: String,
    pub(crate) header: Fields,
}

pub(super) struct Edge<'a> {
    detail: &'a TableName,
    header: &'a TableName,
    /// `None` is the header's key.
    to: Option<&'a [String]>,
}

pub(super) fn edges<'a>(chosen: &'a [Chosen], catalog: &'a Catalog) -> Vec<Edge<'a>> {
    let mirrored = || chosen.iter().filter(|table| !table.entry.needs.is_outbox);
    let relations = || mirrored().filter_map(|table| Some((table.relation?, &table.name)));
    let by_id = super::references::by_relation(relations);
    let declared = catalog.foreign_keys.iter().filter_map(|key| {
        Some(Edge { detail: by_id.get(&key.detail)?, header: by_id.get(&key.header)?, to: Some(&key.to) })
    });
    let configured = mirrored().flat_map(|table| {
        let references = table.entry.settings.references.iter();
        references.map(|reference| Edge { detail: &table.name, header: &reference.table, to: reference.to.as_deref() })
    });
    declared.chain(configured).collect()
}

/// Those of `lags` that are still among the tables, and all that refer to them, directly or not.
pub(super) fn spread(lags: &Lags, chosen: &[Chosen], edges: &[Edge]) -> Lags {
    let mut details = BTreeMap::<_, Vec<_>>::new();
    edges.iter().for_each(|edge| details.entry(edge.header.to_string()).or_default().push(edge.detail.to_string()));

    let labels = chosen.iter().map(|table| table.name.to_string());
    let mut lagging: Lags = labels.filter_map(|label| Some((label.clone(), lags.get(&label)?.clone()))).collect();
    let mut unvisited: Vec<_> = lagging.keys().cloned().collect();
    while let Some(header) = unvisited.pop() {
        for detail in details.remove(&header).unwrap_or_default() {
            if !lagging.contains_key(&detail) {
                lagging.extend([Reason::Waiting.for_table(&detail, format!("it refers to {header}, which lags"))]);
                unvisited.push(detail);
            }
        }
    }
    lagging
}

pub(super) fn guards(plan: &Plan, edges: &[Edge]) -> Vec<Guard> {
    let guard = |edge: &Edge| {
        let detail = Some(edge.detail.to_string()).filter(|label| plan.lagging.contains_key(label))?;
        let table = plan.position(edge.header)?;
        let layout = plan.tables[table].output.value.layout.clone();
        let positions = match edge.to {
            Some(columns) => columns.iter().map(|column| layout.position(column)).collect::<Option<_>>()?,
            None => plan.tables[table].key_fields().to_vec(),
        };
        Some(Guard { detail, header: Fields { table, layout, positions } })
    };
    edges.iter().filter_map(guard).collect()
}
