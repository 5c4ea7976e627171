//! Says what became of a table that was renamed, dropped or replaced. Pure.
//!
//! Invariant: keys that no delete will ever reach are announced in the log and the audit record,
//! and `status` shows them for as long as they stay. They are never removed unasked: a slip in the
//! configuration looks just the same.

use crate::checkpoint::{Checkpoint, Disposition, TableState};

use crate::plan::catalog::RelationId;
use crate::plan::{Plan, Table};
use crate::replay::damage::{command_argument, resync_arguments};
use crate::source::SnapshotInfo;

/// Call before the marks advance, while the checkpoint still has the last cycle's server.
pub(super) fn record(checkpoint: &mut Checkpoint, plan: &Plan, snapshot: &SnapshotInfo) {
    let is_same_cluster = checkpoint.head.server.cluster == snapshot.cluster;
    let topics = plan.topics();
    for (topic, state) in &mut checkpoint.topics {
        let carried = topics.get(topic.as_str()).map_or(&[][..], Vec::as_slice);
        for (label, table) in &mut state.tables {
            if table.retired || plan.lagging.contains_key(label) {
                continue;
            }
            if !is_same_cluster {
                table.relation = None;
            }
            let disposition = match carried.iter().find(|carried| carried.label == *label) {
                Some(present) => stayed(present, table),
                None if table.has_left() => None,
                None => Some(left(label, table, topic, carried, plan)),
            };
            if let Some(disposition) = disposition {
                let change = disposition.account.clone();
                checkpoint.head.audit(label, change, Vec::new());
                table.disposition = Some(disposition);
            }
        }
    }
}

fn relation_of(table: &Table) -> Option<RelationId> {
    table.source.relation.as_ref().map(|relation| relation.id)
}

fn stayed(table: &Table, state: &mut TableState) -> Option<Disposition> {
    let earlier = std::mem::replace(&mut state.relation, relation_of(table));
    let what = match earlier {
        _ if state.has_left() => "it is published again",
        Some(_) if earlier != state.relation => "another table has replaced it under its name",
        _ => return None,
    };
    let topic = &table.output.topic;
    Some(Disposition {
        has_left: false,
        account: format!(
            "{what}; the topic {topic} goes on with the differences between their rows"
        ),
    })
}

/// `carried` are the tables that the topic has now.
fn left(
    label: &str,
    state: &TableState,
    topic: &str,
    carried: &[&Table],
    plan: &Plan,
) -> Disposition {
    let moved = plan.tables.iter().find(|table| table.label == label);
    let is_it = |table: &&Table| state.relation.is_some() && relation_of(table) == state.relation;
    let renamed = plan.tables.iter().find(is_it);
    let what = match (moved, renamed) {
        (Some(table), _) => format!("it now goes to {}", table.output.topic),
        (None, Some(table)) => format!(
            "it was renamed to {}, which goes to {}",
            table.label, table.output.topic
        ),
        (None, None) => {
            "it was dropped or renamed, or the configuration no longer selects it".to_owned()
        }
    };
    let command = match carried {
        [] => format!("retire {}", command_argument(label)),
        [first, ..] => format!("resync {}", resync_arguments(&[first])),
    };
    let keys = match state.digest.rows {
        0 => "has no key of it".to_owned(),
        rows => format!(
            "keeps its {rows} keys, which no longer change; `strandline {command}` removes them"
        ),
    };
    Disposition {
        has_left: true,
        account: format!("{what}; the topic {topic} {keys}"),
    }
}
