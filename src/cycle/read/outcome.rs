//! What a read has found. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use super::sink::Streamed;
use crate::capture;
use crate::capture::sweep::Comparison;
use crate::checkpoint::load::Load;
use crate::checkpoint::side::{Loss, StorageId};
use crate::checkpoint::sync::WaitingRows;
use crate::checkpoint::{Checkpoint, Marks, ServerState, Stamp};
use crate::config::Side;
use crate::cycle::diff::bad_rows::DeadLetter;
use crate::cycle::outbox::read::OutboxRead;
use crate::delta::matching::Matching;
use crate::delta::order::Ordered;
use crate::delta::spool::Spool;
use crate::delta::{Change, Delta};
use crate::error::Result;
use crate::observe::audit::TableAudit;
use crate::observe::lag::{LagReason, Lags};
use crate::plan::{Plan, Table};
use crate::source::SnapshotInfo;
use crate::source::log::Logged;

/// Where a cycle's changes came from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    /// A one-way connector's database.
    Source,
    /// One side of a two-way connector.
    Side(Side),
    /// The peer, in an extra turn before the source's. It meets no request.
    PeerAhead,
    /// The side that is being made equal to the trusted one. Its turn fulfils that request.
    Untrusted(Side),
    /// The side of which some tables are being made equal to the other's. Its turn undoes their
    /// changes, and leaves the others' for later.
    Repair(Side, Undo),
    /// The journal of an interrupted cycle's delivery. No row was read, so no request is met.
    Journal,
}

/// Which of an untrusted table's changes a turn undoes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Undo {
    /// As far as the side takes the rows back.
    Deletes,
    /// This fulfils the request.
    All,
}

impl Origin {
    pub(crate) fn is_undone(self) -> bool {
        matches!(self, Self::Untrusted(_) | Self::Repair(..))
    }

    pub(crate) fn side(self) -> Side {
        match self {
            Self::Source | Self::Journal => Side::Source,
            Self::PeerAhead => Side::Peer,
            Self::Side(side) | Self::Untrusted(side) | Self::Repair(side, _) => side,
        }
    }
}

/// All that a cycle has read. Only a validated snapshot gives one, and a commit needs it.
pub(crate) struct CycleRead {
    pub(crate) origin: Origin,
    pub(crate) snapshot: SnapshotInfo,
    pub(crate) server: ServerState,
    /// How long the snapshot was held.
    pub(crate) took: Duration,
    /// The cycle continues one that was interrupted.
    pub(crate) is_continued: bool,
    /// A log has woken the cycle, which reads only some tables.
    pub(crate) is_woken: bool,
    /// The families that such a cycle has left for a later sweep.
    pub(crate) put_off: BTreeSet<usize>,
    pub(crate) delta: Delta,
    pub(crate) matching: Matching,
    /// The first loads that went to a sink, and how much it has sent. They precede `delta`.
    pub(crate) streamed: Delta,
    pub(crate) sent: Streamed,
    /// In the plan's order; `None` for a table that `every` has put off, or that waits for a load.
    pub(crate) tables: Vec<Option<TableRead>>,
    /// In the plan's order; `None` for an outbox that `every` has put off.
    pub(crate) outboxes: Vec<Option<OutboxRead>>,
    /// By position in the plan, for the tables whose load was due.
    pub(crate) loads: BTreeMap<usize, LoadStep>,
    /// The tables that are still loading, and those that wait for them or for a member.
    pub(crate) unfinished: Lags,
    /// The tables' ack tokens, and the outboxes' rows.
    pub(crate) spool: Spool,
}

#[derive(Default)]
pub(crate) struct TableRead {
    pub(crate) rows_read: u64,
    pub(crate) took: Duration,
    /// How every row was compared, if it was.
    pub(crate) sweep: Option<Comparison>,
    pub(crate) marks: Marks,
    /// What the log has said, under that method.
    pub(crate) logged: Option<Logged>,
    pub(crate) dead: BTreeMap<u64, u64>,
    pub(crate) dead_letters: Vec<DeadLetter>,
    pub(crate) stale_columns: BTreeSet<String>,
    pub(crate) ack_tokens: Range<u64>,
    pub(crate) left_out: Option<LeftOut>,
    /// Its changes that the other side has not taken.
    pub(crate) waiting: Option<WaitingRows>,
    /// Only a two-way connector asks for it.
    pub(crate) storage: Option<StorageId>,
    /// The table has other storage than at its last read, and no row is known to have come along.
    pub(crate) has_new_storage: bool,
    pub(crate) rewritten: Rewritten,
    /// How many rows the mirror had before.
    pub(crate) published_rows: u64,
    /// With this read's deletes, where woken cycles have changed the table since a whole one.
    pub(crate) loss: Option<Loss>,
}

/// How much of a two-way table has been written since its last read, with a change or without.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Rewritten {
    #[default]
    Unknown,
    InPart,
    Wholly,
}

/// What the checkpoint says of a load while a cycle is being published, and after that.
pub(crate) struct LoadStep {
    pub(crate) during: Option<Load>,
    pub(crate) after: Option<Load>,
}

/// Why some of a table's changes are not in the cycle. The next one reads them again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LeftOut {
    /// They must wait for a table that lags.
    Withheld,
    /// The other side has not taken them.
    Undelivered,
}

impl TableRead {
    /// Keeps the table's rows nominated: by its `last` marks, and by not acknowledging them.
    pub(super) fn repeat_later(&mut self, why: LeftOut, last: Option<&Marks>, clock: Stamp) {
        self.marks = match last {
            Some(last) if self.sweep != Some(Comparison::Full) => Marks {
                owes_sweep: last.owes_sweep || self.sweep.is_some(),
                ..last.clone()
            },
            // Marks without a fingerprint stand for a full read.
            _ => Marks {
                read_at: clock,
                ..Marks::default()
            },
        };
        self.ack_tokens = 0..0;
        self.left_out.get_or_insert(why);
    }
}

impl CycleRead {
    /// The delta that has the table's changes.
    pub(crate) fn delta_of(&self, table: usize) -> &Delta {
        if self.streamed.counts(table).total() > 0 {
            &self.streamed
        } else {
            &self.delta
        }
    }

    pub(crate) fn ordered(&self, plan: &Plan) -> Result<Ordered<'_>> {
        Ordered::new(&self.delta, plan.constraints(), &self.matching)
    }

    pub(crate) fn has_changes(&self, table: usize) -> bool {
        self.delta_of(table).counts(table).total() > 0
    }

    /// Whether the table is still loading after this cycle, or waits for one that is.
    pub(crate) fn leaves_unfinished(&self, table: &Table) -> bool {
        self.unfinished.contains_key(&table.label)
    }

    /// A table may have waited for a load that a late sweep has then finished. A document may also
    /// wait for a table that is held, which no further cycle would help.
    pub(crate) fn has_load_left(&self, plan: &Plan) -> bool {
        let mut lags = self.unfinished.values();
        let mut tables = plan.tables.iter().filter(|table| table.document.is_none());
        lags.any(|lag| lag.reason == LagReason::Loading)
            || tables.any(|table| self.leaves_unfinished(table))
    }

    pub(crate) fn has_outbox_backlog(&self) -> bool {
        self.outboxes.iter().flatten().any(|outbox| outbox.backlog)
    }

    pub(crate) fn has_ack_tokens(&self) -> bool {
        let mut tables = self.tables.iter().flatten();
        let mut outboxes = self.outboxes.iter().flatten();
        tables.any(|it| !it.ack_tokens.is_empty()) || outboxes.any(|it| !it.ack_tokens.is_empty())
    }

    /// The tables that were read, each with what was found.
    pub(crate) fn read_tables<'a>(&'a self, plan: &'a Plan) -> Vec<(&'a Table, &'a TableRead)> {
        let tables = plan.tables.iter().zip(&self.tables);
        tables
            .filter_map(|(table, read)| Some((table, read.as_ref()?)))
            .collect()
    }

    /// The counts of each table, and then those of each outbox.
    pub(crate) fn audit(&self, plan: &Plan) -> Vec<TableAudit> {
        let unread = |table: &Table| TableAudit {
            table: table.label.clone(),
            method: table.settings().method.name().to_owned(),
            ..TableAudit::default()
        };
        let mut audits: Vec<_> = plan.all_tables().map(unread).collect();
        for (index, (audit, read)) in audits.iter_mut().zip(&self.tables).enumerate() {
            let Some(read) = read else { continue };
            let counts = self.delta_of(index).counts(index);
            let method = capture::method(plan.tables[index].settings());
            audit.rows_read = read.rows_read;
            audit.creates = counts.creates + counts.resent;
            audit.updates = counts.updates - counts.resent;
            audit.deletes = counts.deletes;
            audit.bad_rows = read.dead_letters.len() as u64;
            audit.swept = read.sweep.is_some();
            audit.missed = counts.missed;
            audit.duration_ms = read.took.as_millis() as u64;
            audit.mark = method.show_mark(&read.marks, &self.snapshot);
        }
        for (audit, read) in audits[plan.tables.len()..].iter_mut().zip(&self.outboxes) {
            let Some(read) = read else { continue };
            audit.rows_read = read.ids.len() as u64;
            audit.creates = audit.rows_read;
            audit.duration_ms = read.took.as_millis() as u64;
        }
        audits
    }

    /// Takes out the changes that the other side has not taken. Their tables' marks stay.
    pub(crate) fn leave_out(
        &mut self,
        plan: &Plan,
        checkpoint: &Checkpoint,
        is_undelivered: impl Fn(&Change) -> bool,
    ) -> Result<()> {
        let delivered = self.delta.filtered(|change| !is_undelivered(change))?;
        for (index, (table, read)) in plan.tables.iter().zip(&mut self.tables).enumerate() {
            if let Some(read) = read
                && delivered.counts(index).total() < self.delta.counts(index).total()
            {
                let state = checkpoint.table(table);
                let last = state.and_then(|state| state.marks_of(self.origin.side()));
                read.repeat_later(LeftOut::Undelivered, last, self.snapshot.clock);
            }
        }
        self.delta = delivered;
        Ok(())
    }
}
