//! Refuses a read that has lost more rows than anyone has allowed. Pure.

use super::accidents::Accidents;
use super::evidence::is_judged;
use super::outcome::{CycleRead, LeftOut, Origin, Undo};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::side::Loss;
use crate::config::{MaxDeletes, Side};
use crate::cycle::turnover::Turnover;
use crate::error::{Kind, Result};
use crate::plan::Plan;

impl CycleRead {
    /// Adds what a woken cycle publishes to its tables' losses. A whole cycle begins them anew.
    pub(crate) fn note_losses(
        &self,
        plan: &Plan,
        checkpoint: &mut Checkpoint,
        turnover: &mut Turnover,
    ) -> Result<()> {
        let side = self.origin.side();
        let is_whole = !self.is_woken && matches!(self.origin, Origin::Source | Origin::Side(_));
        for (index, (table, read)) in plan.tables.iter().zip(&self.tables).enumerate() {
            let is_guarded =
                self.origin != Origin::Source || table.settings().max_deletes.is_some();
            let Some(state) = checkpoint.table(table) else {
                continue;
            };
            let stored = state.sides[side as usize].loss;
            let counts = self.delta.counts(index);
            let is_withheld = read.iter().any(|it| it.left_out == Some(LeftOut::Withheld));
            let is_excused = !is_judged(table, checkpoint) || self.loads.contains_key(&index);
            if !is_guarded || is_excused || (is_whole && !is_withheld) {
                // The peer's turn is still to be judged.
                if is_excused || self.origin != Origin::Side(Side::Source) {
                    turnover.forget(table);
                }
                if stored.is_some() {
                    checkpoint.table_mut(table).sides[side as usize].loss = None;
                }
            } else if self.is_woken && counts.creates + counts.deletes > 0 {
                let rows = read.as_ref().map_or(0, |it| it.published_rows);
                turnover.add(checkpoint, table, side, (rows, (&self.delta, index)))?;
            }
        }
        Ok(())
    }

    /// The guards against mass loss: a two-way connector's own, and `max_deletes`.
    pub(crate) fn check_deletes(&self, plan: &Plan, checkpoint: &Checkpoint) -> Result<()> {
        if self.origin != Origin::Source {
            Accidents::find(self, plan, checkpoint)?.refuse(plan)?;
        }
        for (index, table) in plan.tables.iter().enumerate() {
            let Some(limit) = table.settings().max_deletes else {
                continue;
            };
            let counts = self.delta.counts(index);
            let published = checkpoint.table(table).map_or(0, |state| state.digest.rows);
            let side = self.origin.side();
            let is_untrusted = checkpoint.trusted_for(table) == Some(side.other());
            let is_undone = match self.origin {
                Origin::Untrusted(_) => true,
                Origin::Repair(_, Undo::All) => is_untrusted,
                Origin::Source | Origin::Journal => false,
                // Such a turn passes none of these changes on, and removes no row.
                _ if is_untrusted => continue,
                _ => false,
            };
            let (lost, rows) = if is_undone {
                // The rows that only an untrusted side has are about to be deleted from it.
                (
                    counts.creates,
                    (published + counts.creates).saturating_sub(counts.deletes),
                )
            } else {
                (counts.deletes, published)
            };
            let exceeds = |Loss { rows, lost }: &Loss| match limit {
                MaxDeletes::Count(count) => *lost > count,
                MaxDeletes::Percent(share) => *lost as f64 * 100.0 > *rows as f64 * share,
            };
            let is_allowed =
                checkpoint.allows_deletes(table) || checkpoint.has_previewed_repair(table);
            let read = self.tables[index]
                .as_ref()
                .filter(|_| !is_undone && lost > 0);
            let losses = [Some(Loss { rows, lost }), read.and_then(|it| it.loss)];
            let excess = losses.into_iter().flatten().find(exceeds);
            let Some(Loss { rows, lost }) = excess.filter(|_| !is_allowed) else {
                continue;
            };
            let gone = format!("{lost} of its {rows} rows are gone");
            let (loss, remedy) = match self.origin {
                _ if is_undone => (
                    format!(
                        "to trust the {} would delete {lost} of the {side}'s {rows} rows",
                        side.other()
                    ),
                    "copy the rows to the trusted side",
                ),
                Origin::Source | Origin::Journal => (gone, "bring the rows back"),
                _ => (format!("on the {side}, {gone}"), "bring the rows back"),
            };
            let label = &table.label;
            let error = Kind::Held.error(format!(
                "{label}: {loss}, more than max_deletes = {limit} allows, so nothing is published; \
                 {remedy}, or run `strandline allow-deletes {label}`"
            ));
            return Err(error.caused_by([label]));
        }
        Ok(())
    }
}
