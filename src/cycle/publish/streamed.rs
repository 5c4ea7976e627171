//! Sends a large first load to Kafka while it is still being read.
//!
//! Invariant: nothing here commits, and nothing waits for Kafka. So no consumer sees a row before
//! its read has been validated, and the snapshot is held no longer for a slow broker.
//!
//! Only tables that have published nothing are streamed, and only after all their headers. Their
//! rows then depend on no other change of the cycle. Streaming is tried once, on topics without any
//! record, so failures cannot pile up aborted ones.

use std::collections::BTreeSet;
use std::time::Duration;

use super::events::Events;
use crate::cycle::context::Context;
use crate::cycle::leader::Leader;
use crate::cycle::read::sink::{LoadSink, Streamed};
use crate::cycle::transaction::Transaction;
use crate::delta::Delta;
use crate::error::Result;
use crate::event::envelope;
use crate::plan::Plan;
use crate::source::{Snapshot, SnapshotInfo};

/// A smaller load gains less than the further snapshot costs.
const LEAST_BYTES: u64 = 8 << 20;
/// The other tables' schemas are registered while the transaction is open.
const MOST_TABLES: usize = 100;
/// Rows are sent in a burst after this many have been read.
const ROWS_A_BURST: u64 = 1024;

/// The tables that should be streamed, by position. A leader has an answer only once.
pub(crate) fn choose(
    context: &Context,
    leader: &mut Leader,
    plan: &Plan,
    snapshot: &mut dyn Snapshot,
) -> Result<BTreeSet<usize>> {
    let empty_topics = std::mem::take(&mut leader.topics.empty);
    let commits_early = context.config.kafka.max_transaction_events.is_some();
    let is_continued = leader.checkpoint.head.open.is_some();
    if empty_topics.is_empty() || plan.tables.len() > MOST_TABLES || commits_early || is_continued {
        return Ok(BTreeSet::new());
    }
    let headers = |table: usize| {
        let references = plan.references.iter();
        references.filter_map(move |it| (it.detail.table == table).then_some(it.header.table))
    };
    let mut possible = Vec::new();
    for index in plan.publishing_order() {
        let table = &plan.tables[index];
        let is_new =
            empty_topics.contains(&table.output.topic) && leader.checkpoint.table(table).is_none();
        let follows_headers = headers(index).all(|header| possible.contains(&header));
        if is_new && follows_headers && !table.key_fields().is_empty() {
            possible.push(index);
        }
    }
    let tables: Vec<_> = possible.iter().map(|&index| &plan.tables[index]).collect();
    let extents = snapshot.measure(&tables)?;
    let mut chosen = BTreeSet::new();
    for (&table, extent) in possible.iter().zip(extents).rev() {
        if extent.bytes >= LEAST_BYTES || chosen.contains(&table) {
            chosen.extend(headers(table).chain([table]));
        }
    }
    Ok(chosen)
}

pub(crate) struct Prepared {
    tables: BTreeSet<usize>,
    /// How long the transaction may go on taking records.
    time_to_send: Duration,
}

/// Does all that needs an answer from Kafka or the registry. No snapshot may be open.
pub(crate) fn prepare(
    context: &mut Context,
    leader: &mut Leader,
    plan: &Plan,
    tables: BTreeSet<usize>,
) -> Result<Prepared> {
    let transaction_topic = context.names.transaction.clone();
    let mut topics = vec![transaction_topic.as_str()];
    for table in tables.iter().map(|&index| &plan.tables[index]) {
        leader.binder(context).bind(table)?;
        topics.push(table.output.topic.as_str());
    }
    Ok(Prepared {
        time_to_send: context.log.prepare_streaming(&topics)?,
        tables,
    })
}

pub(crate) struct StreamedLoad<'a> {
    plan: &'a Plan,
    transaction: Transaction<'a>,
    events: Events<'a>,
    prepared: Prepared,
    /// The read and its sort will end in time for the transaction to be committed.
    may_send: bool,
    rows_read: u64,
    sent: Streamed,
}

impl<'a> StreamedLoad<'a> {
    pub(crate) fn new(
        transaction: Transaction<'a>,
        plan: &'a Plan,
        snapshot: &'a SnapshotInfo,
        prepared: Prepared,
    ) -> Self {
        let events = Events::new(&transaction.leader.checkpoint, plan, snapshot);
        Self {
            plan,
            transaction,
            events,
            prepared,
            may_send: false,
            rows_read: 0,
            sent: Streamed::default(),
        }
    }

    /// Brings the checkpoint in memory up to date. The Kafka transaction stays open.
    pub(crate) fn finish(self) -> Streamed {
        self.events.save(&mut self.transaction.leader.checkpoint);
        self.sent
    }
}

impl LoadSink for StreamedLoad<'_> {
    fn takes(&self, table: usize) -> bool {
        self.prepared.tables.contains(&table)
    }

    /// The transaction must also outlast the sort and the search for duplicates that follow the
    /// read, and those take about as long as all the rows took to read. So `time` is that of the
    /// whole read, not of its rest.
    fn expect_read_of(&mut self, time: Duration) {
        self.may_send |= time <= self.prepared.time_to_send;
    }

    fn follow(&mut self, loaded: &Delta) -> Result<()> {
        self.rows_read += 1;
        if !self.may_send || !(self.rows_read.is_multiple_of(ROWS_A_BURST) || self.sent.rows == 0) {
            return Ok(());
        }
        let sent = &mut self.sent;
        let mut room = self.transaction.context.log.room()?;
        if room == 0 {
            return Ok(());
        }
        loaded.offer_from(&mut sent.place, |change| {
            let form = &self.plan.tables[change.table].output.rows;
            let most_bytes = form.most_bytes(change.key, None, change.after.unwrap_or_default());
            // A third of the rows are kept back, to be sent while the mirror is being written.
            if most_bytes + envelope::OVERHEAD > room || 3 * sent.rows >= 2 * self.rows_read {
                return Ok(false);
            }
            sent.rows += 1;
            self.events
                .send_change(&mut self.transaction, change, None)?;
            room = room.saturating_sub(self.events.last_bytes() + envelope::OVERHEAD);
            Ok(true)
        })
    }
}
