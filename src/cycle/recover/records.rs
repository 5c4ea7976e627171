//! Brings the checkpoint in line with a topic and its tables, before the topic is replayed.
//!
//! In each function, `tables` are all that one topic carries.

use std::collections::BTreeMap;

use crate::checkpoint::{Checkpoint, TopicState};
use crate::cycle::schemas::rekey;
use crate::delta::digest::Digest;
use crate::error::Result;
use crate::kafka::log::{Log, NO_TOPIC_ID, TopicInfo};
use crate::observe;

use crate::plan::{Plan, Table};
use crate::replay::damage::{Damage, DamageCause};
use crate::replay::removed_tables::RemovedTables;

/// Checks that the topic is the one in the checkpoint, or enters it there.
pub(super) fn enter_topic(
    log: &mut dyn Log,
    checkpoint: &mut Checkpoint,
    plan: &Plan,
    tables: &[&Table],
    info: &TopicInfo,
) -> Result<()> {
    let topic = &tables[0].output.topic;
    match Damage::before_replay(log, checkpoint, tables, Some(info), Some(info))? {
        Some(damage) if !damage.is_being_repaired(checkpoint) => {
            return Err(damage.into_error(tables));
        }
        // The events' numbers must go on rising, and no connector has yet published one in every
        // microsecond.
        Some(_) if checkpoint.head.sequence == 0 => {
            checkpoint.head.lsn = checkpoint.head.lsn.max(observe::now())
        }
        Some(Damage {
            cause: DamageCause::Repartitioned { from, to },
            ..
        }) => {
            rekey::check_none_lags(checkpoint, plan, tables[0])?;
            for table in tables {
                rekey::check_can_move(checkpoint, plan, table)?;
                let cause = format!("its topic has {to} partitions instead of {from}");
                rekey::note_move(checkpoint, table, &cause);
            }
        }
        Some(_) => {
            rekey::check_none_lags(checkpoint, plan, tables[0])?;
            // With no id to tell it that the topic is new, `apply` needs a gap in the numbers.
            if info.id == NO_TOPIC_ID {
                checkpoint.head.lsn += 1;
            }
        }
        None => {
            if let Some(recorded) = checkpoint.topics.get_mut(topic)
                && DamageCause::in_offsets(recorded, Some(info)).is_none()
            {
                // The brokers may have been upgraded to give ids.
                recorded.id.clone_from(&info.id);
                return Ok(());
            }
        }
    }
    let adopted = match checkpoint.topics.get(topic) {
        Some(recorded) if recorded.id == info.id => recorded.adopted,
        _ => log.is_created_by_others(topic),
    };
    let unwritten = TopicState {
        id: info.id.clone(),
        ends: vec![0; info.ends.len()],
        adopted,
        tables: BTreeMap::new(),
    };
    checkpoint.topics.insert(topic.clone(), unwritten);
    Ok(())
}

/// A table that comes back to a topic from which its keys were removed is loaded anew.
pub(super) fn reload_retired(checkpoint: &mut Checkpoint, tables: &[&Table]) {
    let Some(topic) = checkpoint.topics.get_mut(&tables[0].output.topic) else {
        return;
    };
    for table in tables {
        if topic.tables.get(&table.label).is_some_and(|it| it.retired) {
            topic.tables.remove(&table.label);
            // Rows that were deleted meanwhile have no event, so a gap makes `apply` reload.
            checkpoint.head.lsn += 1;
        }
    }
}

/// A resync retires the tables that have left a topic. Their keys are then replayed as unknown
/// keys, which it removes.
pub(super) fn retire_removed_tables(
    checkpoint: &mut Checkpoint,
    plan: &Plan,
    tables: &[&Table],
) -> Result<()> {
    let Some(removed) = RemovedTables::find(checkpoint, tables, &plan.lagging) else {
        return Ok(());
    };
    if removed.is_being_repaired(checkpoint) {
        retire(checkpoint, &tables[0].output.topic, removed.labels);
    } else {
        removed.check(checkpoint, plan)?;
        tracing::warn!("{}", removed.with_remedy());
    }
    Ok(())
}

pub(super) fn retire(checkpoint: &mut Checkpoint, topic: &str, labels: Vec<String>) {
    for label in labels {
        let tables = checkpoint.topics.get_mut(topic).map(|it| &mut it.tables);
        let state = tables.and_then(|tables| tables.get_mut(&label));
        let Some(state) = state.filter(|state| !state.retired) else {
            continue;
        };
        let change = format!("its {} keys are removed from {topic}", state.digest.rows);
        state.retired = true;
        state.digest = Digest::default();
        checkpoint.head.audit(&label, change, Vec::new());
    }
}
