//! What the next cycle would publish: its first three steps, from the last committed checkpoint.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::inspector::{Inspection, Inspector, Scope};
use super::show;
use crate::capture::continuity;
use crate::config::Config;
use crate::delta::Change;
use crate::error::{Kind, Result};
use crate::observe::Observer;

use crate::observe::lag::Lag;
use crate::source::Source;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Report {
    pub(crate) events: u64,
    /// Why the next cycle would publish nothing after all.
    pub(crate) held: Option<String>,
    /// The tables that it would leave out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) lagging: Vec<Lag>,
    pub(crate) tables: Vec<TableChanges>,
    /// The first events, in publishing order.
    pub(crate) changes: Vec<Event>,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct TableChanges {
    pub(crate) table: String,
    pub(crate) method: String,
    /// False if `every` puts it off.
    pub(crate) due: bool,
    pub(crate) creates: u64,
    pub(crate) updates: u64,
    pub(crate) deletes: u64,
    pub(crate) dead_rows: usize,
}

#[derive(Debug, Serialize)]
pub(crate) struct Event {
    pub(crate) table: String,
    pub(crate) op: char,
    pub(crate) key: Value,
    pub(crate) before: Option<Value>,
    pub(crate) after: Option<Value>,
}

/// Counts every event, and lists `limit` of them.
pub(crate) fn run(
    source: Box<dyn Source>,
    config: &Arc<Config>,
    timeout: Duration,
    observer: &Arc<Observer>,
    limit: usize,
) -> Result<Report> {
    let mut inspector = Inspector::new(source, config, timeout, observer)?;
    // A connector of outboxes alone follows no topic, and still needs its checkpoint.
    inspector.replica.catch_up()?;
    let Some(inspection) = inspector.look(Scope::NextCycle)? else {
        return Ok(Report {
            held: Some("source.ready is not true, so the cycle would be skipped".to_owned()),
            ..Report::default()
        });
    };
    let Inspection { plan, cycle, .. } = &inspection;
    let replica = &inspector.replica;
    for tables in plan.topics().values() {
        for damage in replica.damage_to_events(tables)? {
            if !damage.is_being_repaired(&replica.checkpoint) {
                let message = damage.with_remedy() + " (`strandline verify` names the keys)";
                return Err(Kind::Fatal.error(message));
            }
        }
    }
    let held = continuity::check(&inspector.config, &replica.checkpoint, &cycle.snapshot)
        .and_then(|_| cycle.check_deletes(plan, &replica.checkpoint));
    let tables = count(&inspection);
    Ok(Report {
        events: tables
            .iter()
            .map(|it| it.creates + it.updates + it.deletes)
            .sum(),
        held: held.err().map(|error| error.message),
        lagging: plan.lagging.values().cloned().collect(),
        tables,
        changes: first_events(&inspection, limit)?,
    })
}

fn count(Inspection { plan, cycle, .. }: &Inspection) -> Vec<TableChanges> {
    let tables_due = cycle.tables.iter().map(Option::is_some);
    let due = tables_due.chain(cycle.outboxes.iter().map(Option::is_some));
    let mut tables = Vec::new();
    for (index, (audit, due)) in cycle.audit(plan).into_iter().zip(due).enumerate() {
        if plan
            .tables
            .get(index)
            .is_some_and(|it| it.settings().is_private())
        {
            continue;
        }
        let read = cycle.tables.get(index).and_then(Option::as_ref);
        tables.push(TableChanges {
            table: audit.table,
            method: audit.method,
            due,
            creates: audit.creates,
            updates: audit.updates,
            deletes: audit.deletes,
            dead_rows: read.map_or(0, |read| read.dead.len()),
        });
    }
    tables
}

fn first_events(Inspection { plan, cycle, .. }: &Inspection, limit: usize) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    cycle.ordered(plan)?.each(|step, _| {
        let is_public = |it: &Change| !plan.tables[it.table].settings().is_private();
        for change in step.changes().filter(is_public).take(limit - events.len()) {
            let table = &plan.tables[change.table];
            events.push(Event {
                table: table.label.clone(),
                op: char::from(change.op as u8),
                key: show::key(table, change.key),
                before: change.before.map(|image| show::row(table, image)),
                after: change.after.map(|image| show::row(table, image)),
            });
        }
        Ok(())
    })?;
    for (outbox, read) in plan.outboxes.iter().zip(&cycle.outboxes) {
        let Some(read) = read else { continue };
        for id in read.ids.iter().take(limit - events.len()) {
            events.push(Event {
                table: outbox.table.label.clone(),
                op: 'c',
                key: serde_json::json!({"id": id}),
                before: None,
                after: None,
            });
        }
    }
    Ok(events)
}
