//! Step 4: publish a cycle's events, and with the last of them its marks.
//!
//! Invariant: a cycle with nothing to publish, acknowledge or pin makes no Kafka transaction. Its marks then
//! advance in memory alone, and are saved once a minute; starting from older ones only means reading more.

use std::collections::BTreeSet;
use std::time::Instant;

use super::Context;
use super::events::Events;
use super::read::CycleRead;
use super::recover::Leader;
use super::transaction::{Published, Transaction};
use crate::capture;
use crate::checkpoint::{Item, Marks, Request};
use crate::config::Config;
use crate::delta::order::Ordered;
use crate::error::Result;
use crate::event::fixed;
use crate::kafka::log::Record;
use crate::observe::audit::{Audit, TableAudit};
use crate::observe::{self, Phase};
use crate::plan::{Plan, Table};

const SAVE_MARKS_MICROS: i64 = 60_000_000;

/// Gives each table that is about to be published the ids of its schemas.
pub(super) fn bind(context: &mut Context, leader: &mut Leader, plan: &Plan, cycle: &CycleRead) -> Result<()> {
    let changes: u64 = (0..plan.tables.len()).map(|table| cycle.delta.counts(table).total()).sum();
    let messages: usize = cycle.outboxes.iter().map(|read| read.ids.len()).sum();
    context.observer.enter(Phase::Publish, None, Some(changes + messages as u64));
    leader.publishing = true;
    leader.bind(context, &tables_to_bind(leader, plan, cycle))?;
    // With the first transaction, since its events take the evidence out of the mirror.
    for (table, read) in plan.tables.iter().zip(&cycle.tables) {
        if let Some(read) = read.as_ref().filter(|read| !read.stale_columns.is_empty()) {
            leader.checkpoint.table_mut(table).stale_columns.extend(read.stale_columns.iter().cloned());
            leader.unsaved.insert(Item::of(table));
        }
    }
    Ok(())
}

pub(super) fn publish(
    context: &mut Context,
    leader: &mut Leader,
    plan: &Plan,
    cycle: &CycleRead,
    ordered: &mut Ordered,
    started: Instant,
) -> Result<(Audit, Option<Published>)> {
    let mut audit = audit(&context.config, plan, cycle);
    let mut transaction = Transaction::new(context, leader);
    let outboxes = || plan.outboxes.iter().zip(&cycle.outboxes);
    let outlets = outboxes()
        .map(|(outbox, read)| transaction.prepare_outbox(outbox, read, &cycle.spool))
        .collect::<Result<Vec<_>>>()?;

    for topic in transaction.leader.resynced_topics(plan) {
        transaction.remove_strays(topic)?;
    }
    let mut events = Events::new(&transaction, plan, &cycle.snapshot);
    ordered.each(|step| events.send(&mut transaction, step))?;
    events.save(&mut transaction);
    for ((outbox, read), outlets) in outboxes().zip(&outlets) {
        transaction.send_outbox(outbox, read, &cycle.spool, outlets)?;
    }

    // From here on, all goes in the last transaction.
    audit.cycle = transaction.end_cycle(&cycle.snapshot)?;
    let has_dead_letters = transaction.send_dead_letters(cycle)?;
    transaction.leader.advance_marks(plan, cycle);
    let audit = Audit {
        tables: audit.tables,
        events: audit.events,
        cycle: audit.cycle,
        ..empty_audit(&transaction.context.config, started)
    };
    let is_news = audit.events > 0 || audit.cycle.is_some() || has_dead_letters;
    if is_news {
        let record = fixed::AUDIT.encode(transaction.leader.bindings.audit, &audit)?;
        transaction.context.log.send(Record::new(&transaction.context.names.audit, None, Some(&record)))?;
    }
    // An acknowledgement needs a commit, if only of a checkpoint: an empty transaction commits even when fenced.
    if is_news || cycle.has_receipts() || !transaction.leader.unsaved.is_empty() {
        return Ok((audit, Some(transaction.commit()?)));
    }
    leader.publishing = false;
    Ok((audit, None))
}

/// Those with changes or a new schema, and the headers that choose their partitions.
fn tables_to_bind<'a>(leader: &Leader, plan: &'a Plan, cycle: &CycleRead) -> Vec<&'a Table> {
    let mut chosen = BTreeSet::new();
    for (index, table) in plan.tables.iter().enumerate().filter(|(index, _)| cycle.tables[*index].is_some()) {
        if cycle.delta.counts(index).total() > 0
            || leader.checkpoint.table(table).is_none_or(|state| state.value.hash != table.output.value.hash)
        {
            chosen.insert(index);
            chosen.extend(table.output.route.as_ref().and_then(|route| plan.position(&route.header)));
        }
    }
    chosen.into_iter().map(|index| &plan.tables[index]).collect()
}

impl CycleRead {
    fn has_receipts(&self) -> bool {
        self.tables.iter().flatten().any(|read| !read.receipts.is_empty())
            || self.outboxes.iter().any(|read| read.receipts().next().is_some())
    }
}

impl Transaction<'_> {
    fn send_dead_letters(&mut self, cycle: &CycleRead) -> Result<bool> {
        let dead_letters: Vec<_> = cycle.tables.iter().flatten().flat_map(|read| &read.dead_letters).collect();
        if dead_letters.is_empty() {
            return Ok(false);
        }
        let topic = self.context.names.dead_letter.clone();
        let schema =
            self.leader.bindings.require(self.context, &[(format!("{topic}-value"), fixed::DEAD_LETTER.text())])?[0];
        for dead_letter in &dead_letters {
            self.send(Record::new(&topic, None, Some(&fixed::DEAD_LETTER.encode(schema, dead_letter)?)))?;
        }
        tracing::warn!("{} rows cannot be published, and are reported on {topic}", dead_letters.len());
        Ok(true)
    }
}

impl Leader {
    pub(super) fn resynced_topics<'a>(&self, plan: &'a Plan) -> BTreeSet<&'a str> {
        let resynced = plan.tables.iter().filter(|table| self.checkpoint.wants_resync(table));
        resynced.map(|table| table.output.topic.as_str()).collect()
    }

    fn advance_marks(&mut self, plan: &Plan, cycle: &CycleRead) {
        let saves_all = capture::has_passed(self.checkpoint.head.marks_saved_at, SAVE_MARKS_MICROS, observe::now());
        if saves_all {
            self.checkpoint.head.marks_saved_at = observe::now();
            self.unsaved.insert(Item::Head);
        }
        self.checkpoint.head.server = cycle.server.clone();
        for (table, read) in plan.tables.iter().zip(&cycle.tables) {
            let Some(read) = read else { continue };
            let state = self.checkpoint.table_mut(table);
            // Saved at once, so that the next process does not repeat a full read, a dead letter or a read that is not due.
            let is_stale = |marks: &Marks| !capture::still_hold(marks, table, &cycle.snapshot);
            let must_save =
                state.marks.as_ref().is_none_or(is_stale) || state.dead != read.dead || table.related.every.is_some();
            state.marks = Some(read.marks.clone());
            state.dead = read.dead.clone();
            // A column's return changes the fingerprint, so every row has been compared, and this is saved.
            state.stale_columns.retain(|column| table.output.value.layout.position(column).is_none());
            if saves_all || must_save {
                self.unsaved.insert(Item::of(table));
            }
        }
        self.checkpoint.head.resyncs += u64::from(!self.resynced_topics(plan).is_empty());
        // A request makes its table due, so this cycle has met them all.
        for (id, requests) in std::mem::take(&mut self.checkpoint.requests) {
            let names = requests.iter().map(|(Request::Resync(name) | Request::AllowDeletes(name))| name);
            for name in names.filter(|name| plan.position(name).is_none()) {
                tracing::warn!("dropping a request about {name}, which is not among the tables");
            }
            self.unsaved.insert(Item::Request(id));
        }
    }
}

pub(super) fn empty_audit(config: &Config, started: Instant) -> Audit {
    Audit {
        connector: config.name.clone(),
        ts_ms: observe::now() / 1000,
        duration_ms: started.elapsed().as_millis() as u64,
        ..Audit::default()
    }
}

fn audit(config: &Config, plan: &Plan, cycle: &CycleRead) -> Audit {
    let blank = |table: &Table| TableAudit {
        table: table.label.clone(),
        method: table.settings().method.name().to_owned(),
        ..TableAudit::default()
    };
    let tables = plan.tables.iter().zip(&cycle.tables).enumerate().map(|(index, (table, read))| {
        let Some(read) = read else { return blank(table) };
        let counts = cycle.delta.counts(index);
        TableAudit {
            rows_read: read.rows_read,
            creates: counts.creates + counts.resent,
            updates: counts.updates - counts.resent,
            deletes: counts.deletes,
            bad_rows: read.dead_letters.len() as u64,
            swept: read.sweep.is_some(),
            missed: counts.missed,
            duration_ms: read.took.as_millis() as u64,
            mark: capture::method(table.settings()).show_mark(&read.marks, &cycle.snapshot),
            ..blank(table)
        }
    });
    let outboxes = plan.outboxes.iter().zip(&cycle.outboxes).map(|(outbox, read)| {
        let rows = read.ids.len() as u64;
        TableAudit { rows_read: rows, creates: rows, duration_ms: read.took.as_millis() as u64, ..blank(outbox) }
    });
    let tables: Vec<_> = tables.chain(outboxes).collect();
    Audit {
        events: tables.iter().map(|table| table.creates + table.updates + table.deletes).sum(),
        tables,
        ..empty_audit(config, Instant::now())
    }
}
