//! Step 5: promote the delta into the mirror, and then acknowledge to the source. Both need a [`Published`].
//!
//! The mirror's write is built on a thread of its own while Kafka is being written. It cannot commit without
//! its positions in the topics, and those come only from Kafka's commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{Scope, ScopedJoinHandle};

use super::Context;
use super::read::CycleRead;
use super::recover::Leader;
use super::transaction::{Published, Transaction};
use crate::capture;
use crate::checkpoint::Item;
use crate::delta::diff::Published as _;
use crate::delta::digest::{Digest, MirrorEntry};
use crate::error::{Error, Kind, Result};
use crate::mirror::{RowPrefix, TopicPosition};
use crate::observe::Phase;
use crate::plan::{Plan, Table};
use crate::replay::UNKNOWN_KEYS;
use crate::source::Source;

/// Short transactions, so that the application never waits long for a row that we hold.
const ACK_TOKENS_PER_TRANSACTION: usize = 5000;

/// A write to the mirror that waits for Kafka's commit. Dropped, it leaves the mirror as it was.
pub(super) struct Promotion<'scope> {
    positions: Sender<BTreeMap<String, TopicPosition>>,
    writer: ScopedJoinHandle<'scope, Result<()>>,
    /// The topics whose strays this cycle removes.
    cleaned: BTreeSet<String>,
    /// The writer gives up as soon as this is dropped.
    _wanted: Arc<()>,
}

impl<'scope> Promotion<'scope> {
    /// The tables that have changes must be bound to their schemas.
    pub(super) fn prepare(
        scope: &'scope Scope<'scope, '_>,
        leader: &Leader,
        plan: &'scope Plan,
        cycle: &'scope CycleRead,
    ) -> Self {
        let cleaned = leader.cleaned_topics(plan);
        // A table by its index and schema, or `None` for a topic's strays.
        let mut prefixes: BTreeMap<_, _> =
            cleaned.iter().map(|topic| (RowPrefix::of(topic, UNKNOWN_KEYS), None)).collect();
        for (index, table) in plan.tables.iter().enumerate().filter(|(index, _)| cycle.counts(*index).total() > 0) {
            let state = leader.checkpoint.table(table).expect("the table is bound");
            prefixes.insert(RowPrefix::of(&table.output.topic, &table.label), Some((index, state.value.id)));
        }
        let mirror = leader.mirror.clone();
        let (positions, committed) = mpsc::channel();
        let wanted = Arc::new(());
        let still_wanted = Arc::downgrade(&wanted);
        let abandoned = || Error::storage("the cycle was not published");
        let writer = scope.spawn(move || {
            mirror.write(cycle.delta.bytes() + cycle.ahead.bytes(), |write| {
                for (prefix, table) in prefixes {
                    let mut put = |key: &[u8], entry: Option<MirrorEntry>| match still_wanted.strong_count() {
                        0 => Err(abandoned()),
                        _ => write.put(prefix, key, entry),
                    };
                    match table {
                        Some((index, schema)) => cycle.delta_of(index).each(index, |change| {
                            put(change.key, change.after.map(|image| MirrorEntry { schema, image }))
                        })?,
                        None => {
                            mirror.rows(prefix, Digest::default()).scan().try_for_each(|stray| put(&stray?.0, None))?
                        }
                    }
                }
                committed.recv().map_err(|_| abandoned())
            })
        });
        Self { positions, writer, cleaned, _wanted: wanted }
    }

    pub(super) fn commit(
        self,
        context: &Context,
        leader: &mut Leader,
        plan: &Plan,
        published: &Published,
    ) -> Result<()> {
        context.observer.enter(Phase::Promote, None, None);
        let mut positions = BTreeMap::new();
        for ((topic, partition), end) in &published.written {
            if !positions.contains_key(topic) {
                positions.insert(topic.clone(), leader.mirror.position(topic)?);
            }
            // The commit's marker follows our last record.
            positions.entry(topic.clone()).or_default().next[*partition as usize] = end + 1;
        }
        for table in &plan.tables {
            if let Some((position, state)) = positions.get_mut(&table.output.topic).zip(leader.checkpoint.table(table))
            {
                position.set_digest(&table.label, state.digest);
            }
        }
        for (_, position) in positions.iter_mut().filter(|(topic, _)| self.cleaned.contains(*topic)) {
            position.digests.remove(UNKNOWN_KEYS);
        }
        // A writer that has gone has failed, and says why below.
        let _ = self.positions.send(positions);
        self.writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        leader.is_unsettled = false;
        Ok(())
    }
}

/// Returns the outboxes from which every row that was published has been deleted.
pub(super) fn acknowledge(
    context: &Context,
    source: &mut dyn Source,
    plan: &Plan,
    cycle: &CycleRead,
    _proof: &Published,
) -> Result<BTreeSet<String>> {
    context.observer.enter(Phase::Acknowledge, None, None);
    let mut send = |table: &Table, ack_tokens: &[String]| {
        let Some(how) = capture::method(table.settings()).acknowledgement() else { return Ok(0) };
        match source.acknowledge(table, &how, ack_tokens) {
            // The rows are nominated again, and the diff or the checkpoint keeps them from being published twice.
            Err(error) if error.kind == Kind::Conflict => {
                tracing::debug!("{}: not acknowledged in this cycle: {error}", table.name);
                Ok(0)
            }
            outcome => outcome.map_err(|error| table.at_fault(error.about("published, but not acknowledged"))),
        }
    };
    for (table, read) in plan.tables.iter().zip(&cycle.tables) {
        let Some(read) = read else { continue };
        let mut ack_tokens = cycle.spool.reader(read.ack_tokens.clone());
        let mut batch = Vec::new();
        loop {
            let more = ack_tokens.advance()?;
            batch.extend(more.then(|| String::from_utf8_lossy(ack_tokens.record()).into_owned()));
            if batch.len() == ACK_TOKENS_PER_TRANSACTION || (!more && !batch.is_empty()) {
                send(table, &std::mem::take(&mut batch))?;
            }
            if !more {
                break;
            }
        }
    }
    let mut emptied = BTreeSet::new();
    for (outbox, read) in plan.outboxes.iter().zip(&cycle.outboxes).filter(|(_, read)| read.lingering.is_some()) {
        let deleted =
            read.ack_tokens.chunks(ACK_TOKENS_PER_TRANSACTION).map(|batch| send(outbox, batch)).sum::<Result<u64>>()?;
        emptied.extend((deleted == read.ack_tokens.len() as u64).then(|| outbox.label.clone()));
    }
    Ok(emptied)
}

/// For a source that knows a row only by its values. Once the published rows of an outbox are gone, one with the same
/// values is a new event. Their digests stay, for a failover that brings them back.
pub(super) fn note_deleted(context: &mut Context, leader: &mut Leader, cycle: &CycleRead) -> Result<()> {
    const NO_WRITER: u64 = 0;
    let mut has_deleted = false;
    for label in &leader.emptied {
        let Some(state) = leader.checkpoint.outboxes.get_mut(label).filter(|it| !it.sent.is_empty()) else { continue };
        state.sent.values_mut().flatten().for_each(|version| version.writer = NO_WRITER);
        leader.unsaved.insert(Item::Outbox(label.clone()));
        has_deleted = true;
    }
    // A cycle that follows at once saves it.
    if has_deleted && !cycle.outboxes.iter().any(|outbox| outbox.backlog) {
        leader.is_unsettled = true;
        Transaction::new(context, leader).commit()?;
        leader.is_unsettled = false;
    }
    Ok(())
}
