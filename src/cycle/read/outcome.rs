//! What a read has found. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use super::loading::LoadStep;
use crate::capture;
use crate::capture::sweep::Comparison;
use crate::checkpoint::{Checkpoint, Marks, ServerState, Stamp};
use crate::config::{MaxDeletes, Side};
use crate::cycle::diff::bad_rows::DeadLetter;
use crate::cycle::outbox::read::OutboxRead;
use crate::delta::matching::Matching;
use crate::delta::spool::Spool;
use crate::delta::{Change, Counts, Delta};
use crate::error::{Kind, Result};
use crate::observe::audit::TableAudit;
use crate::observe::lag::Lags;
use crate::plan::{Plan, Table};
use crate::source::SnapshotInfo;

/// Where a cycle's changes came from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    /// A one-way connector's database.
    Source,
    /// One side of a two-way connector.
    Side(Side),
    /// The side that is being made equal to the trusted one. Its turn fulfils that request.
    Untrusted(Side),
    /// The journal of a delivery whose cycle was interrupted. No row was read, so no request is
    /// met.
    Journal,
}

impl Origin {
    pub(crate) fn side(self) -> Side {
        match self {
            Self::Source | Self::Journal => Side::Source,
            Self::Side(side) | Self::Untrusted(side) => side,
        }
    }
}

/// All that a cycle has read. Only a validated snapshot gives one, and nothing is committed without
/// it.
pub(crate) struct CycleRead {
    pub(crate) origin: Origin,
    pub(crate) snapshot: SnapshotInfo,
    pub(crate) server: ServerState,
    /// How long the snapshot was held.
    pub(crate) took: Duration,
    /// The cycle continues one that was interrupted.
    pub(crate) is_continued: bool,
    pub(crate) delta: Delta,
    pub(crate) matching: Matching,
    /// The first loads that went to a [`LoadSink`](super::sink::LoadSink). They come before all
    /// other changes.
    pub(crate) streamed: Delta,
    /// In the plan's order; `None` for a table that `every` has put off, or that waits for a load.
    pub(crate) tables: Vec<Option<TableRead>>,
    /// In the plan's order; `None` for an outbox that `every` has put off.
    pub(crate) outboxes: Vec<Option<OutboxRead>>,
    /// By position in the plan, for the tables whose load was due.
    pub(crate) loads: BTreeMap<usize, LoadStep>,
    /// The tables that are still loading, and those that wait for them.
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
    pub(crate) dead: BTreeMap<u64, u64>,
    pub(crate) dead_letters: Vec<DeadLetter>,
    pub(crate) stale_columns: BTreeSet<String>,
    pub(crate) ack_tokens: Range<u64>,
    pub(crate) left_out: Option<LeftOut>,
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

    pub(crate) fn has_changes(&self, table: usize) -> bool {
        self.delta_of(table).counts(table).total() > 0
    }

    /// Whether the table is still loading after this cycle, or waits for one that is.
    pub(crate) fn leaves_unfinished(&self, table: &Table) -> bool {
        self.unfinished.contains_key(&table.label)
    }

    pub(crate) fn has_outbox_backlog(&self) -> bool {
        self.outboxes.iter().flatten().any(|outbox| outbox.backlog)
    }

    pub(crate) fn has_ack_tokens(&self) -> bool {
        self.tables
            .iter()
            .flatten()
            .any(|read| !read.ack_tokens.is_empty())
            || self
                .outboxes
                .iter()
                .flatten()
                .any(|read| !read.ack_tokens.is_empty())
    }

    /// The counts of each table, and then those of each outbox.
    pub(crate) fn audit(&self, plan: &Plan) -> Vec<TableAudit> {
        let unread = |table: &Table| TableAudit {
            table: table.label.clone(),
            method: table.settings().method.name().to_owned(),
            ..TableAudit::default()
        };
        let tables =
            plan.tables
                .iter()
                .zip(&self.tables)
                .enumerate()
                .map(|(index, (table, read))| {
                    let Some(read) = read else {
                        return unread(table);
                    };
                    let counts = self.delta_of(index).counts(index);
                    TableAudit {
                        rows_read: read.rows_read,
                        creates: counts.creates + counts.resent,
                        updates: counts.updates - counts.resent,
                        deletes: counts.deletes,
                        bad_rows: read.dead_letters.len() as u64,
                        swept: read.sweep.is_some(),
                        missed: counts.missed,
                        duration_ms: read.took.as_millis() as u64,
                        mark: capture::method(table.settings())
                            .show_mark(&read.marks, &self.snapshot),
                        ..unread(table)
                    }
                });
        let outboxes = plan
            .outboxes
            .iter()
            .zip(&self.outboxes)
            .map(|(outbox, read)| {
                let Some(read) = read else {
                    return unread(&outbox.table);
                };
                let rows = read.ids.len() as u64;
                TableAudit {
                    rows_read: rows,
                    creates: rows,
                    duration_ms: read.took.as_millis() as u64,
                    ..unread(&outbox.table)
                }
            });
        tables.chain(outboxes).collect()
    }

    /// Takes out the changes that the other side has not taken. Their tables' marks stay as they
    /// were.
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
                let last = checkpoint
                    .table(table)
                    .and_then(|state| state.marks_of(self.origin.side()));
                read.repeat_later(LeftOut::Undelivered, last, self.snapshot.clock);
            }
        }
        self.delta = delivered;
        Ok(())
    }

    /// The `max_deletes` guard.
    pub(crate) fn check_deletes(&self, plan: &Plan, checkpoint: &Checkpoint) -> Result<()> {
        for (index, table) in plan.tables.iter().enumerate() {
            let Some(limit) = table.settings().max_deletes else {
                continue;
            };
            let Counts {
                creates, deletes, ..
            } = self.delta.counts(index);
            // The rows that only an untrusted side has are about to be deleted from it.
            let lost = if matches!(self.origin, Origin::Untrusted(_)) {
                creates
            } else {
                deletes
            };
            let rows = checkpoint.table(table).map_or(0, |state| state.digest.rows);
            let is_exceeded = match limit {
                MaxDeletes::Count(count) => lost > count,
                MaxDeletes::Percent(share) => lost as f64 * 100.0 > rows as f64 * share,
            };
            if is_exceeded && !checkpoint.allows_deletes(table) {
                let label = &table.label;
                let error = Kind::Held.error(format!(
                    "{label}: {lost} of its {rows} rows are gone, more than max_deletes = {limit} \
                     allows, so nothing is published; bring the rows back, or run `strandline \
                     allow-deletes {label}`"
                ));
                return Err(error.caused_by([label]));
            }
        }
        Ok(())
    }
}
