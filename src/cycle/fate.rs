//! Says what became of a table that was renamed, dropped or replaced, and removes its keys on request.
//!
//! Invariant: keys that no delete will ever reach are announced in the log and the audit record, and `status` shows
//! them for as long as they stay. They are never removed unasked: a slip in the configuration looks just the same.

use std::collections::BTreeSet;

use super::Context;
use super::read::CycleRead;
use super::recover::Leader;
use crate::checkpoint::{Disposition, Item, Request, TableState};
use crate::delta::digest::Digest;
use crate::error::Result;
use crate::observe::audit::SchemaChange;
use crate::plan::catalog::RelationId;
use crate::plan::{Plan, Table};
use crate::replay::damage::{command_argument, resync_arguments};

impl Leader {
    /// Call before the marks advance, while the checkpoint still has the last cycle's server.
    pub(super) fn record_dispositions(&mut self, plan: &Plan, cycle: &CycleRead) {
        let is_same_cluster = self.checkpoint.head.server.cluster == cycle.snapshot.cluster;
        let topics = plan.topics();
        for (topic, state) in &mut self.checkpoint.topics {
            let carried = topics.get(topic.as_str()).map_or(&[][..], Vec::as_slice);
            let known = state.tables.iter_mut();
            for (label, table) in known.filter(|(label, table)| !table.retired && !plan.lagging.contains_key(*label)) {
                table.relation.take_if(|_| !is_same_cluster);
                let has_left = table.fate.as_ref().is_some_and(|fate| fate.has_left);
                let fate = match carried.iter().find(|carried| carried.label == *label) {
                    Some(present) => stayed(present, table, has_left),
                    None if has_left => None,
                    None => Some(left(label, table, topic, carried, plan)),
                };
                let Some(fate) = fate else { continue };
                let change = SchemaChange { table: label.clone(), change: fate.account.clone(), columns: Vec::new() };
                self.checkpoint.head.unaudited.push(change);
                table.fate = Some(fate);
                self.unsaved.insert(Item::Table(topic.clone(), label.clone()));
            }
        }
    }

    /// The topics that carry no table any more, and that hold keys which are to be removed.
    pub(super) fn retiring_topics(&self, plan: &Plan) -> BTreeSet<String> {
        let checkpoint = &self.checkpoint;
        if !checkpoint.pending().any(|request| matches!(request, Request::Retire(_))) {
            return BTreeSet::new();
        }
        let abandoned = checkpoint.abandoned_topics(plan);
        let retiring = abandoned.filter(|(_, state)| state.tables.keys().any(|label| checkpoint.wants_retired(label)));
        retiring.map(|(topic, _)| topic.clone()).collect()
    }

    /// Replays such a topic without the retired tables. Their keys are then strays, which the cycle removes.
    pub(super) fn prepare_retirement(&mut self, context: &mut Context, topic: &str) -> Result<()> {
        let labels = self.checkpoint.topics[topic].tables.keys();
        let labels: Vec<_> = labels.filter(|label| self.checkpoint.wants_retired(label)).cloned().collect();
        self.retire(topic, labels);
        self.mirror.forget(topic)?;
        let mut described = context.log.describe(&[topic])?;
        described.retain(|_, info| info.id == self.checkpoint.topics[topic].id);
        self.replay_into_mirror(context, &described)?;
        self.limits.insert(topic.to_owned(), usize::MAX);
        Ok(())
    }

    pub(super) fn retire(&mut self, topic: &str, labels: Vec<String>) {
        for label in labels {
            let state = self.checkpoint.topics.get_mut(topic).and_then(|state| state.tables.get_mut(&label));
            let Some(state) = state.filter(|state| !state.retired) else { continue };
            let change = format!("its {} keys are removed from {topic}", state.digest.rows);
            state.retired = true;
            state.digest = Digest::default();
            self.checkpoint.head.unaudited.push(SchemaChange { table: label.clone(), change, columns: Vec::new() });
            self.unsaved.insert(Item::Table(topic.to_owned(), label));
        }
    }
}

fn relation_of(table: &Table) -> Option<RelationId> {
    table.source.relation.as_ref().map(|relation| relation.id)
}

fn stayed(table: &Table, state: &mut TableState, had_left: bool) -> Option<Disposition> {
    let earlier = std::mem::replace(&mut state.relation, relation_of(table));
    let what = match earlier {
        _ if had_left => "it is published again",
        Some(_) if earlier != state.relation => "another table has replaced it under its name",
        _ => return None,
    };
    let topic = &table.output.topic;
    Some(Disposition {
        has_left: false,
        account: format!("{what}; the topic {topic} goes on with the differences between their rows"),
    })
}

/// `carried` are the tables that the topic has now.
fn left(label: &str, state: &TableState, topic: &str, carried: &[&Table], plan: &Plan) -> Disposition {
    let moved = plan.tables.iter().find(|table| table.label == label);
    let renamed = plan.tables.iter().find(|table| state.relation.is_some() && relation_of(table) == state.relation);
    let what = match (moved, renamed) {
        (Some(table), _) => format!("it now goes to {}", table.output.topic),
        (None, Some(table)) => format!("it was renamed to {}, which goes to {}", table.label, table.output.topic),
        (None, None) => "it was dropped or renamed, or the configuration no longer selects it".to_owned(),
    };
    let command = match carried {
        [] => format!("retire {}", command_argument(label)),
        [first, ..] => format!("resync {}", resync_arguments(&[first])),
    };
    let keys = match state.digest.rows {
        0 => "has no key of it".to_owned(),
        rows => format!("keeps its {rows} keys, which no longer change; `strandline {command}` removes them"),
    };
    Disposition { has_left: true, account: format!("{what}; the topic {topic} {keys}") }
}
