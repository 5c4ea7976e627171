//! Tells an accident on one side of a two-way connector from its users' edits. Pure.
//!
//! Invariant: the verdict rests on the side's differences from the mirror, which stands still while
//! the table is held. So a hold outlasts a restart, and ends by itself if the rows come back.

use super::outcome::{CycleRead, Rewritten};
use super::reload::{Circumstances, Fates};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::side::Loss;
use crate::config::MaxDeletes;
use crate::error::Result;
use crate::plan::{Plan, Table};

/// Fewer rows than this are ordinary traffic, even if they were all that the table had.
const LEAST_ROWS: u64 = 3;
/// The same for half of a table.
const LEAST_HALF: u64 = 5;
/// A loss of fewer rows is put down to their header's, which is judged by itself.
const LEAST_CASCADE: u64 = 10;

/// What one read says of one table.
#[derive(Default)]
pub(super) struct Evidence {
    /// How many rows the sides last agreed on.
    rows: u64,
    lost: u64,
    /// With what woken cycles have passed on since the last whole one.
    in_all: Option<Loss>,
    changed: u64,
    /// The changed rows whose stamp went back, beyond those that have won a conflict.
    older: u64,
    /// The latest changes have been taken back.
    is_reloaded: bool,
    /// For an accident on this side.
    was_held: bool,
    has_lost_header: bool,
    has_new_storage: bool,
    /// A migration explains new storage.
    has_new_definition: bool,
    /// A `max_deletes` in percent takes the place of our own rules for lost rows.
    allowed_share: Option<f64>,
}

impl Evidence {
    /// Whether users' deletes of headers would explain all of it.
    pub(super) fn may_be_cascade(&self) -> bool {
        let is_odd = self.has_new_storage || self.is_reloaded || self.older > 0;
        self.has_lost_header && self.lost < self.rows && !is_odd
    }

    /// What happened to the table, if that looks like an accident.
    pub(super) fn verdict(&self) -> Option<String> {
        let Self {
            rows,
            lost,
            changed,
            older,
            ..
        } = *self;
        if self.allowed_share.is_some_and(|share| share >= 100.0) {
            return None;
        }
        let is_replaced = self.has_new_storage && !self.has_new_definition;
        let is_cascade = self.has_lost_header && !self.was_held && lost < LEAST_CASCADE;
        // A table that is being loaded again passes half of its rows on the way.
        let is_unrestored = self.was_held && lost >= LEAST_ROWS;
        let in_all = self.in_all.filter(|it| {
            let is_cascade = self.has_lost_header && !self.was_held && it.lost < LEAST_CASCADE;
            lost > 0
                && !is_cascade
                && self.allowed_share.is_none()
                && is_mass_loss(it.lost, it.rows)
        });
        let is_mass_loss = self.allowed_share.is_none()
            && !is_cascade
            && (is_mass_loss(lost, rows) || is_unrestored);
        if lost > 0 && lost == rows && (is_mass_loss || self.has_new_storage) {
            Some(format!("was emptied (rows gone: {lost})"))
        } else if is_mass_loss {
            Some(format!("has lost {lost} of its {rows} rows"))
        } else if let Some(Loss { rows, lost: all }) = in_all {
            let passed = all.saturating_sub(lost);
            Some(format!(
                "has lost {all} of its {rows} rows (already deleted on both sides: {passed})"
            ))
        } else if older >= LEAST_ROWS || (is_replaced && older > 0) {
            Some(format!(
                "has stamps that went back, as after a reload from an older dump (rows: {older})"
            ))
        } else if is_replaced && (lost > 0 || changed >= LEAST_ROWS) {
            Some(format!(
                "was replaced or rebuilt (rows gone: {lost}, changed: {changed})"
            ))
        } else if self.is_reloaded {
            Some(format!(
                "has rows that went back to earlier versions, as after a reload from an older dump \
                 (rows gone: {lost}, changed: {changed})"
            ))
        } else {
            None
        }
    }
}

pub(crate) fn is_mass_loss(lost: u64, rows: u64) -> bool {
    (lost >= rows && lost >= LEAST_ROWS) || (2 * lost >= rows && lost >= LEAST_HALF)
}

/// Whether no operator has spoken for the table.
pub(crate) fn is_judged(table: &Table, checkpoint: &Checkpoint) -> bool {
    checkpoint.trusted_for(table).is_none() && !checkpoint.allows_deletes(table)
}

pub(super) fn evidence(
    read: &CycleRead,
    plan: &Plan,
    checkpoint: &Checkpoint,
    index: usize,
) -> Result<Evidence> {
    let table = &plan.tables[index];
    let (Some(state), Some(found)) = (checkpoint.table(table), &read.tables[index]) else {
        return Ok(Evidence::default());
    };
    let side = read.origin.side();
    let known = &state.sides[side as usize];
    let counts = read.delta.counts(index);
    let mut changed = 0;
    let mut older = 0;
    if counts.updates > 0 {
        let rule = table.comparison();
        read.delta.each(index, |change| {
            if let (Some(before), Some(after)) = (change.before, change.after)
                && rule.differ(before, after)
            {
                let stamps = rule.stamp_of(before).zip(rule.stamp_of(after));
                changed += 1;
                older += u64::from(stamps.is_some_and(|(before, after)| after < before));
            }
            Ok(())
        })?;
    }
    let has_lost_header = plan.references.iter().any(|reference| {
        let header = reference.header.table;
        let mut earlier = read.tables[header].iter().flat_map(|it| it.loss);
        let has_lost = read.delta.counts(header).deletes > 0 || earlier.any(|it| it.lost > 0);
        reference.detail.table == index && header != index && has_lost
    });
    let definitions = [known.storage, found.storage].map(|it| it.map(|it| it.definition));
    // What happens while a table is held does not explain what it was held for.
    let lag = checkpoint.lagging.get(&table.label);
    let was_held = lag.is_some_and(|lag| lag.accident_on == Some(side.to_string()));
    let unchanged = state
        .digest
        .rows
        .saturating_sub(counts.updates + counts.deletes);
    let rewritten = match found.rewritten {
        // The changes themselves, and our own writes, may be all that was written.
        Rewritten::Wholly if unchanged <= known.unread_rows => Rewritten::Unknown,
        rewritten => rewritten,
    };
    let fates = Fates::of(&state.recent, table, index, &read.delta)?;
    let is_reloaded = fates.show_reload(&Circumstances {
        known,
        rewritten,
        has_lost_header,
        was_held,
    });
    Ok(Evidence {
        is_reloaded,
        was_held,
        rows: state.digest.rows,
        lost: counts.deletes,
        in_all: found.loss,
        changed,
        older: older.saturating_sub(known.conflicts_won),
        has_lost_header,
        has_new_storage: found.has_new_storage,
        has_new_definition: definitions[0] != definitions[1] && !was_held,
        allowed_share: match table.settings().max_deletes {
            Some(MaxDeletes::Percent(share)) => Some(share),
            Some(MaxDeletes::Count(_)) | None => None,
        },
    })
}
