//! Refuses a read that has lost more rows than anyone has allowed. Pure.

use super::accidents::Accidents;
use super::outcome::{CycleRead, Origin, Undo};
use crate::checkpoint::Checkpoint;
use crate::config::MaxDeletes;
use crate::error::{Kind, Result};
use crate::plan::Plan;

impl CycleRead {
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
            let is_exceeded = match limit {
                MaxDeletes::Count(count) => lost > count,
                MaxDeletes::Percent(share) => lost as f64 * 100.0 > rows as f64 * share,
            };
            let is_allowed =
                checkpoint.allows_deletes(table) || checkpoint.has_previewed_repair(table);
            if !is_exceeded || is_allowed {
                continue;
            }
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
