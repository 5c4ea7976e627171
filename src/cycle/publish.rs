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
use crate::checkpoint::Item;
use crate::config::{Config, Side};
use crate::delta::Step;
use crate::delta::order::Ordered;
use crate::error::Result;
use crate::event::fixed;
use crate::kafka::log::Record;
use crate::observe::audit::{Audit, TableAudit};
use crate::observe::{self, Phase};
use crate::plan::{Plan, Table};

/// Gives each table that is about to be published the ids of its schemas.
pub(super) fn bind(context: &mut Context, leader: &mut Leader, plan: &Plan, cycle: &CycleRead) -> Result<()> {
    let changes: u64 = (0..plan.tables.len()).map(|table| cycle.counts(table).total()).sum();
    let sent_ahead =
        leader.checkpoint.head.open.iter().filter(|_| !cycle.is_continued).flat_map(|open| open.counts.values());
    let changes = changes - sent_ahead.sum::<i64>() as u64;
    let messages: usize = cycle.outboxes.iter().map(|read| read.ids.len()).sum();
    context.observer.enter(Phase::Publish, None, Some(changes + messages as u64));
    leader.is_unsettled = true;
    let tables = tables_to_bind(leader, plan, cycle);
    tables.iter().try_for_each(|table| leader.warn_of_values_left(table))?;
    leader.bind(context, &tables)?;
    leader.allow_for_interruption(plan, cycle);
    // With the first transaction, since its events take the evidence out of the mirror.
    for (table, read) in plan.tables.iter().zip(&cycle.tables) {
        let Some(read) = read else { continue };
        leader.remember_hidden(table);
        if !read.stale_columns.is_empty() {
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
        .map(|(outbox, read)| {
            transaction.prepare_outbox(outbox, read, &cycle.spool).map_err(|error| error.caused_by([&outbox.label]))
        })
        .collect::<Result<Vec<_>>>()?;

    if cycle.unsent > 0 {
        // The transaction has been open since the read.
        transaction.context.log.room()?;
    }
    for topic in transaction.leader.cleaned_topics(plan) {
        transaction.remove_unknown_keys(&topic)?;
    }
    let mut events = Events::new(&transaction, plan, &cycle.snapshot);
    let mut unsent = cycle.unsent;
    cycle.ahead.offer_from(&mut unsent, |change| events.send(&mut transaction, Step::Single(change)).map(|()| true))?;
    ordered.each(|step| events.send(&mut transaction, step))?;
    events.save(&mut transaction);
    for ((outbox, read), outlets) in outboxes().zip(&outlets) {
        transaction.send_outbox(outbox, read, &cycle.spool, outlets)?;
    }

    cycle.exchange.iter().try_for_each(|exchange| transaction.send_conflicts(exchange))?;

    // From here on, all goes in the last transaction.
    audit.cycle = transaction.end_cycle(&cycle.snapshot)?;
    let has_dead_letters = transaction.send_dead_letters(cycle)?;
    let leader = &mut *transaction.leader;
    let is_sources = cycle.side == Side::Source && !cycle.is_given;
    if is_sources {
        leader.record_dispositions(plan, cycle);
    }
    leader.advance_marks(plan, cycle);
    leader.record_headers(plan);
    let has_other_lags = is_sources && leader.record_lags(plan, cycle);
    leader.close_requests(plan, cycle);
    leader.show_life(transaction.context);
    let audit = Audit {
        tables: audit.tables,
        events: audit.events,
        cycle: audit.cycle,
        lagging: leader.checkpoint.lagging.values().cloned().collect(),
        schema_changes: std::mem::take(&mut leader.checkpoint.head.unaudited),
        ..empty_audit(&transaction.context.config, started)
    };
    let has_events = audit.events > 0 || audit.cycle.is_some();
    let is_news = has_events || has_dead_letters || has_other_lags || !audit.schema_changes.is_empty();
    if is_news {
        let record = leader.bindings.audit.encode(transaction.context.config.form.format, &audit)?;
        transaction.context.log.send(Record::new(&transaction.context.names.audit, None, Some(&record)))?;
    }
    // An acknowledgement needs a commit, if only of a checkpoint: an empty transaction commits even when fenced.
    if is_news || cycle.has_ack_tokens() || !transaction.leader.unsaved.is_empty() {
        let published = transaction.commit()?;
        audit.schema_changes.iter().for_each(|change| tracing::warn!("{}: {}", change.table, change.change));
        return Ok((audit, Some(published)));
    }
    transaction.leader.is_unsettled = false;
    Ok((audit, None))
}

/// Those with changes or a new schema, and the headers that choose their partitions.
fn tables_to_bind<'a>(leader: &Leader, plan: &'a Plan, cycle: &CycleRead) -> Vec<&'a Table> {
    let mut chosen = BTreeSet::new();
    for (index, table) in plan.tables.iter().enumerate().filter(|(index, _)| cycle.tables[*index].is_some()) {
        if cycle.counts(index).total() > 0
            || leader.checkpoint.table(table).is_none_or(|state| state.value.hash != table.output.value.hash)
        {
            chosen.insert(index);
            chosen.extend(table.output.route.as_ref().and_then(|route| plan.position(&route.header)));
        }
    }
    chosen.into_iter().map(|index| &plan.tables[index]).collect()
}

impl CycleRead {
    fn has_ack_tokens(&self) -> bool {
        self.tables.iter().flatten().any(|read| !read.ack_tokens.is_empty())
            || self.outboxes.iter().any(|read| !read.ack_tokens.is_empty())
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
            self.send(Record::new(
                &topic,
                None,
                Some(&fixed::DEAD_LETTER.encode(self.context.config.form.format, schema, dead_letter)?),
            ))?;
        }
        tracing::warn!("{} rows cannot be published, and are reported on {topic}", dead_letters.len());
        Ok(true)
    }
}

impl Leader {
    /// The topics whose strays this cycle removes.
    pub(super) fn cleaned_topics(&self, plan: &Plan) -> BTreeSet<String> {
        let resynced = plan.tables.iter().filter(|table| self.checkpoint.wants_resync(table));
        resynced.map(|table| table.output.topic.clone()).chain(self.retiring_topics(plan)).collect()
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
        let counts = cycle.counts(index);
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
