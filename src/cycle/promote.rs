//! Step 5: promote the delta into the mirror, and then acknowledge to the source. Both need a [`Published`].

use std::collections::BTreeMap;

use super::Context;
use super::read::Found;
use super::recover::Owner;
use super::transaction::Published;
use crate::delta::Delta;
use crate::delta::diff::Published as _;
use crate::delta::digest::{Digest, Entry};
use crate::error::{Kind, Result};
use crate::kafka::replay::STRAYS;
use crate::mirror::Shelf;
use crate::observe::Phase;
use crate::plan::{Plan, Table};
use crate::postgres::source::Source;

/// Short transactions, so that the application never waits long for a row that we hold.
const RECEIPTS_A_TRANSACTION: usize = 5000;

pub(super) fn promote(
    context: &Context,
    owner: &mut Owner,
    plan: &Plan,
    delta: &Delta,
    published: &Published,
) -> Result<()> {
    context.observer.enter(Phase::Promote, None, None);
    let Owner { mirror, checkpoint, .. } = &*owner;
    let mut positions = BTreeMap::new();
    for ((topic, partition), end) in &published.written {
        if !positions.contains_key(topic) {
            positions.insert(topic.clone(), mirror.position(topic)?);
        }
        // The commit's marker follows our last record.
        positions.entry(topic.clone()).or_default().next[*partition as usize] = end + 1;
    }
    // A table by its index, or a topic's strays, which only a resync can have met and has removed.
    let mut shelves = BTreeMap::new();
    for (index, table) in plan.tables.iter().enumerate() {
        if let Some((position, state)) = positions.get_mut(&table.topic).zip(checkpoint.table(table)) {
            shelves.insert(Shelf::of(&table.topic, &table.label), Some((index, state.value.id)));
            position.set_digest(&table.label, state.digest);
            if position.digests.remove(STRAYS).is_some() {
                shelves.insert(Shelf::of(&table.topic, STRAYS), None);
            }
        }
    }
    mirror.write(delta.bytes(), |write| {
        for (shelf, table) in shelves {
            match table {
                Some((index, schema)) => delta.each(index, |change| {
                    write.put(shelf, change.key, change.after.map(|image| Entry { schema, image }))
                })?,
                None => mirror
                    .rows(shelf, Digest::default())
                    .scan()
                    .try_for_each(|stray| write.put(shelf, &stray?.0, None))?,
            }
        }
        Ok(positions)
    })?;
    owner.publishing = false;
    Ok(())
}

pub(super) fn acknowledge(
    context: &Context,
    source: &mut dyn Source,
    plan: &Plan,
    found: &Found,
    _proof: &Published,
) -> Result<()> {
    context.observer.enter(Phase::Acknowledge, None, None);
    let mut send = |table: &Table, receipts: &[String]| match source.acknowledge(table, receipts) {
        // The rows are nominated again, and the diff or the checkpoint keeps them from being published twice.
        Err(error) if error.kind == Kind::Conflict => {
            source.abandon();
            tracing::debug!("{}: not acknowledged in this cycle: {error}", table.name);
            Ok(())
        }
        outcome => outcome.map_err(|error| {
            table.entry.blame(error.about(format!("{}: published, but not acknowledged", table.name)))
        }),
    };
    for (table, read) in plan.tables.iter().zip(&found.tables) {
        let Some(read) = read else { continue };
        let (mut receipts, mut batch) = (found.spool.reader(read.receipts.clone()), Vec::new());
        loop {
            let more = receipts.advance()?;
            batch.extend(more.then(|| String::from_utf8_lossy(receipts.record()).into_owned()));
            if batch.len() == RECEIPTS_A_TRANSACTION || (!more && !batch.is_empty()) {
                send(table, &std::mem::take(&mut batch))?;
            }
            if !more {
                break;
            }
        }
    }
    for (outbox, read) in plan.outboxes.iter().zip(&found.outboxes) {
        let ids: Vec<_> = read.lingering.iter().flatten().chain(&read.ids).cloned().collect();
        ids.chunks(RECEIPTS_A_TRANSACTION).try_for_each(|ids| send(outbox, ids))?;
    }
    Ok(())
}
