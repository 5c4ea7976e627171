//! Step 4: publish a cycle's events, and with the last of them its marks.
//!
//! Invariant: a cycle with nothing to publish, acknowledge or pin makes no Kafka transaction. Its
//! marks then advance in memory alone, and are saved once a minute; starting from older ones only
//! means reading more.

mod disposition;
mod events;
mod lags;
mod markers;
mod progress;
mod requests;
pub(super) mod streamed;

use std::collections::BTreeSet;
use std::time::Instant;

use super::context::Context;

use super::outbox::publish::OutboxPublisher;
use super::read::outcome::{CycleRead, Origin};
use super::read::reload;
use super::schemas::hidden::hidden_today;
use super::transaction::{Published, Transaction};
use crate::checkpoint::Item;
use crate::config::{Config, Form, Side};
use crate::delta::Step;
use crate::delta::diff::MirrorRows as _;
use crate::delta::digest::Digest;
use crate::delta::order::Ordered;
use crate::error::Result;
use crate::event::fixed;
use crate::event::wire::header;
use crate::kafka::log::Record;
use crate::kafka::topics::Names;
use crate::mirror::RowPrefix;
use crate::observe::audit::{Audit, TableAudit};
use crate::observe::{self, Phase};
use crate::plan::Plan;
use crate::replay::UNKNOWN_KEYS;
use events::Events;

/// Records that follow a cycle's events in its transactions: a two-way connector's conflicts.
pub(super) trait Appendix {
    fn send(&self, transaction: &mut Transaction) -> Result<()>;
    fn report_committed(&self, context: &Context) -> Result<()>;
}

/// Binds the tables to their schemas, and records what must go with the cycle's first transaction.
pub(super) fn prepare(transaction: &mut Transaction, plan: &Plan, read: &CycleRead) -> Result<()> {
    let leader = &mut *transaction.leader;
    // A table is bound if it has changes or a new schema, and so is the header that routes it.
    let mut bound = BTreeSet::new();
    for (index, table) in plan.tables.iter().enumerate() {
        let pinned = leader.checkpoint.table(table).map(|state| state.value.hash);
        let is_new = read.tables[index].is_some() && pinned != Some(table.output.value.hash);
        if is_new || read.has_changes(index) {
            let route = table.output.route.as_ref();
            bound.extend(route.and_then(|route| plan.position(&route.header)));
            bound.insert(index);
        }
    }
    let mut topics = BTreeSet::new();
    for table in bound.into_iter().map(|index| &plan.tables[index]) {
        leader.binder(transaction.context).bind(table)?;
        topics.insert(table.output.topic.as_str());
    }
    transaction.context.log.announce(&Vec::from_iter(topics));
    progress::allow_for_interruption(&mut leader.checkpoint, plan, read);
    // The first transaction's events take the evidence for these out of the mirror.
    for (table, read) in read.read_tables(plan) {
        let state = leader.checkpoint.table_mut(table);
        state.hidden = hidden_today(table);
        state.stale_columns.extend(read.stale_columns.clone());
    }
    Ok(())
}

/// Sends the events, and then the outboxes' rows. It commits only where a transaction is full.
pub(super) fn send(
    transaction: &mut Transaction,
    plan: &Plan,
    read: &CycleRead,

    ordered: &mut Ordered,
) -> Result<()> {
    let mut sent = read.sent;
    let events: u64 = read.audit(plan).iter().map(events_of).sum();
    let observer = &transaction.context.observer;
    observer.enter(Phase::Publish, None, Some(events - sent.rows));

    let mut outboxes = Vec::new();
    for (outbox, rows) in plan.outboxes.iter().zip(&read.outboxes) {
        let Some(rows) = rows else { continue };
        let prepared = OutboxPublisher::prepare(transaction, outbox, rows, &read.spool);
        outboxes.push(prepared.map_err(|error| error.caused_by([&outbox.table.label]))?);
    }
    if sent.rows > 0 {
        // The transaction has been open since the read, and may be too old to commit safely.
        transaction.context.log.room()?;
    }
    for topic in transaction.leader.checkpoint.topics_to_clean(plan) {
        remove_unknown_keys(transaction, &topic)?;
    }
    let mut events = Events::new(&transaction.leader.checkpoint, plan, &read.snapshot);
    read.streamed.offer_from(&mut sent.place, |change| {
        events.send(transaction, Step::Single(change), false)?;
        Ok(true)
    })?;
    ordered.each(|step, is_in_ring| events.send(transaction, step, is_in_ring))?;
    events.save(&mut transaction.leader.checkpoint);
    outboxes.into_iter().try_for_each(|it| it.send(transaction))
}

/// Ends the cycle in its last transaction. Without a [`Published`], there was nothing to commit.
pub(super) fn commit(
    mut transaction: Transaction,
    plan: &Plan,
    read: &CycleRead,
    started: Instant,
) -> Result<(Audit, Option<Published>)> {
    let cycle = markers::end(&mut transaction, &read.snapshot)?;
    let has_dead_letters = send_dead_letters(&mut transaction, read)?;

    let context = &mut *transaction.context;
    let checkpoint = &mut transaction.leader.checkpoint;
    reload::remember(checkpoint, plan, read)?;
    let mut has_other_lags = false;
    if read.origin != Origin::Journal {
        if read.origin.side() == Side::Source {
            disposition::record(checkpoint, plan, &read.snapshot);
        }
        has_other_lags = lags::record(checkpoint, plan, read, &mut context.logged);
    }
    progress::advance(checkpoint, plan, read);
    requests::close(checkpoint, plan, read);
    // `status` takes a checkpoint that is later than the last error for a sign of health, and asks
    // if a process should be there.
    checkpoint.head.resident = context.is_resident;
    if context.state_dir.has_noted_failure() {
        checkpoint.force([Item::Head]);
    }

    let tables = read.audit(plan);
    let audits = plan.all_tables().zip(&tables);
    let public = audits.filter(|(table, _)| !table.settings().is_private());
    let audit = Audit {
        events: public.map(|(_, audit)| events_of(audit)).sum(),
        tables,
        cycle,
        lagging: checkpoint.lagging.values().cloned().collect(),
        schema_changes: std::mem::take(&mut checkpoint.head.unaudited),
        ..empty_audit(&context.config, started)
    };
    let has_events = audit.events > 0 || audit.cycle.is_some();
    if has_events || has_dead_letters || has_other_lags || !audit.schema_changes.is_empty() {
        let names = Names::of(&context.config.name);
        let record = transaction.encode(&names.audit_subject(), &fixed::AUDIT, &audit)?;
        transaction.report(&names.audit, &record)?;
    } else if !read.has_ack_tokens() && checkpoint.unsaved().is_empty() {
        // An acknowledgement would need a commit, if only of a checkpoint: an empty transaction
        // commits even when fenced.
        return Ok((audit, None));
    }
    let published = transaction.commit()?;
    for change in &audit.schema_changes {
        tracing::warn!("{}: {}", change.table, change.change);
    }
    Ok((audit, Some(published)))
}

fn events_of(table: &TableAudit) -> u64 {
    table.creates + table.updates + table.deletes
}

pub(super) fn empty_audit(config: &Config, started: Instant) -> Audit {
    Audit {
        connector: config.name.clone(),
        ts_ms: observe::now() / 1000,
        duration_ms: started.elapsed().as_millis() as u64,
        ..Audit::default()
    }
}

/// Tombstones the keys in a topic that are not ours. A resync does that first, as one of them may
/// equal a row's.
fn remove_unknown_keys(transaction: &mut Transaction, topic: &str) -> Result<()> {
    let prefix = RowPrefix::of(topic, UNKNOWN_KEYS);
    let unknown_keys = transaction
        .leader
        .mirror
        .rows(prefix, Digest::default())
        .scan();
    let ours =
        (transaction.context.config.form != Form::default()).then_some((header::SCHEMAS, &[][..]));
    for unknown in unknown_keys {
        if let Some((partition, key)) = unknown?.0.split_first_chunk() {
            transaction.make_room()?;
            transaction.send(Record {
                partition: i32::from_be_bytes(*partition),
                headers: ours.as_slice(),
                ..Record::new(topic, Some(key), None)
            })?;
        }
    }
    Ok(())
}

/// Returns whether there were any.
fn send_dead_letters(transaction: &mut Transaction, read: &CycleRead) -> Result<bool> {
    let topic = transaction.context.names.dead_letter.clone();
    let subject = format!("{topic}-value");
    let mut count = 0;
    for dead_letter in read.tables.iter().flatten().flat_map(|it| &it.dead_letters) {
        let value = transaction.encode(&subject, &fixed::DEAD_LETTER, dead_letter)?;
        transaction.report(&topic, &value)?;
        count += 1;
    }
    if count > 0 {
        tracing::warn!("{count} rows cannot be published, and are reported on {topic}");
    }
    Ok(count > 0)
}
