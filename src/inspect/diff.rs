//! What the next cycle would publish: its first three steps, from the last committed checkpoint.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::inspector::{Inspection, Inspector, Scope};
use super::show;
use crate::capture::continuity;
use crate::config::Config;
use crate::delta::order::Ordered;
use crate::error::{Kind, Result};
use crate::observe::Observer;
use crate::observe::audit::TableAudit;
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
        if let Some(damage) = replica
            .damage_to_events(tables)?
            .iter()
            .find(|damage| !damage.is_being_repaired(&replica.checkpoint))
        {
            return Err(
                Kind::Fatal.error(damage.with_remedy() + " (`strandline verify` names the keys)")
            );
        }
    }
    let held = continuity::check(&inspector.config, &replica.checkpoint, &cycle.snapshot)
        .and_then(|_| cycle.check_deletes(plan, &replica.checkpoint));
    let tables = count(&inspection);
    Ok(Report {
        events: tables
            .iter()
            .map(|table| table.creates + table.updates + table.deletes)
            .sum(),
        held: held.err().map(|error| error.message),
        lagging: plan.lagging.values().cloned().collect(),
        tables,
        changes: first_events(&inspection, limit)?,
    })
}

fn count(Inspection { plan, cycle, .. }: &Inspection) -> Vec<TableChanges> {
    // `None` for what is not due.
    let of_tables = cycle
        .tables
        .iter()
        .map(|read| read.as_ref().map(|read| read.dead.len()));
    let dead_rows = of_tables.chain(cycle.outboxes.iter().map(|read| read.as_ref().map(|_| 0)));
    let changes = |(
        TableAudit {
            table,
            method,
            creates,
            updates,
            deletes,
            ..
        },
        dead_rows,
    ): (_, Option<usize>)| TableChanges {
        table,
        method,
        due: dead_rows.is_some(),
        creates,
        updates,
        deletes,
        dead_rows: dead_rows.unwrap_or(0),
    };
    cycle
        .audit(plan)
        .into_iter()
        .zip(dead_rows)
        .map(changes)
        .collect()
}

fn first_events(Inspection { plan, cycle, .. }: &Inspection, limit: usize) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    Ordered::new(&cycle.delta, plan.constraints(), &cycle.matching)?.each(|step| {
        for change in step.changes().take(limit - events.len()) {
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
        for id in read
            .iter()
            .flat_map(|read| &read.ids)
            .take(limit - events.len())
        {
            let key = serde_json::json!({"id": id});
            events.push(Event {
                table: outbox.table.label.clone(),
                op: 'c',
                key,
                before: None,
                after: None,
            });
        }
    }
    Ok(events)
}
