//! Tells an accident on one side of a two-way connector from its users' edits. Pure.
//!
//! Invariant: the verdict rests on the side's differences from the mirror, which stands still while
//! the table is held. So a hold outlasts a restart, and ends by itself if the rows come back.

use num_bigint::BigInt;

use super::outcome::CycleRead;
use crate::checkpoint::Checkpoint;
use crate::config::{MaxDeletes, Side};
use crate::error::{Error, Kind, Result};
use crate::event::avro;
use crate::event::layout::{Layout, Wire};
use crate::plan::{Plan, Table};
use crate::replay::damage::command_argument;

/// Fewer rows than this are ordinary traffic, even if they were all that the table had.
const LEAST_ROWS: u64 = 3;
/// The same for half of a table.
const LEAST_HALF: u64 = 5;
/// A loss of fewer rows is put down to their header's, which is judged by itself.
const LEAST_CASCADE: u64 = 10;
const MAX_CAUSES_SHOWN: usize = 3;
/// Tells our holds from others among the checkpoint's lags.
const VERDICT: &str = "That is taken for an accident";

/// What one read says of one table.
#[derive(Default)]
struct Evidence {
    /// How many rows the sides last agreed on.
    rows: u64,
    lost: u64,
    changed: u64,
    /// The changed rows whose stamp went back, beyond those that have won a conflict.
    older: u64,
    has_lost_header: bool,
    has_new_storage: bool,
    /// A migration explains new storage.
    has_new_definition: bool,
    /// A `max_deletes` in percent takes the place of our own rules for lost rows.
    allowed_share: Option<f64>,
}

impl Evidence {
    /// What happened to the table, if that looks like an accident.
    fn verdict(&self) -> Option<String> {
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
        let is_cascade = self.has_lost_header && lost < LEAST_CASCADE;
        let is_mass_loss = self.allowed_share.is_none() && !is_cascade && is_mass_loss(lost, rows);
        if lost > 0 && lost == rows && (is_mass_loss || self.has_new_storage) {
            Some(format!("was emptied (rows gone: {lost})"))
        } else if is_mass_loss {
            Some(format!("has lost {lost} of its {rows} rows"))
        } else if older >= LEAST_ROWS || (is_replaced && older > 0) {
            Some(format!(
                "has stamps that went back, as after a reload from an older dump (rows: {older})"
            ))
        } else if is_replaced && (lost > 0 || changed >= LEAST_ROWS) {
            Some(format!(
                "was replaced or rebuilt (rows gone: {lost}, changed: {changed})"
            ))
        } else {
            None
        }
    }
}

pub(crate) fn is_mass_loss(lost: u64, rows: u64) -> bool {
    (lost >= rows && lost >= LEAST_ROWS) || (2 * lost >= rows && lost >= LEAST_HALF)
}

/// Fails with all the tables that have had an accident, unless an operator has spoken for them.
pub(super) fn check(read: &CycleRead, plan: &Plan, checkpoint: &Checkpoint) -> Result<()> {
    let mut accidents = Vec::new();
    for (index, table) in plan.tables.iter().enumerate() {
        if checkpoint.trusted_for(table).is_none()
            && !checkpoint.allows_deletes(table)
            && let Some(cause) = evidence(read, plan, checkpoint, index)?.verdict()
        {
            accidents.push((table.label.as_str(), cause));
        }
    }
    if accidents.is_empty() {
        return Ok(());
    }
    Err(report(read.origin.side(), &accidents))
}

fn evidence(
    read: &CycleRead,
    plan: &Plan,
    checkpoint: &Checkpoint,
    index: usize,
) -> Result<Evidence> {
    let table = &plan.tables[index];
    let (Some(state), Some(found)) = (checkpoint.table(table), &read.tables[index]) else {
        return Ok(Evidence::default());
    };
    let known = &state.sides[read.origin.side() as usize];
    let counts = read.delta.counts(index);
    let mut changed = 0;
    let mut older = 0;
    if counts.updates >= LEAST_ROWS || found.has_new_storage {
        let layout = &table.output.value.layout;
        let modified = table.settings().modified();
        let modified = modified.and_then(|column| table.field(column));
        read.delta.each(index, |change| {
            if let (Some(before), Some(after)) = (change.before, change.after)
                && differ(table, before, after)
            {
                let stamp = |image| stamp(layout, modified?, image);
                changed += 1;
                older += u64::from(stamp(after) < stamp(before));
            }
            Ok(())
        })?;
    }
    let has_lost_header = plan.references.iter().any(|reference| {
        let header = reference.header.table;
        reference.detail.table == index && header != index && read.delta.counts(header).deletes > 0
    });
    let definitions = [known.storage, found.storage].map(|it| it.map(|it| it.definition));
    // What happens while a table is held does not explain what it was held for.
    let lag = checkpoint.lagging.get(&table.label);
    let was_held = lag.is_some_and(|lag| lag.cause.contains(VERDICT));
    Ok(Evidence {
        rows: state.digest.rows,
        lost: counts.deletes,
        changed,
        older: older.saturating_sub(known.conflicts_won),
        has_lost_header: has_lost_header && !was_held,
        has_new_storage: found.has_new_storage,
        has_new_definition: definitions[0] != definitions[1] && !was_held,
        allowed_share: match table.settings().max_deletes {
            Some(MaxDeletes::Percent(share)) => Some(share),
            Some(MaxDeletes::Count(_)) | None => None,
        },
    })
}

/// Whether two versions of a row differ in a column that is not ignored.
pub(crate) fn differ(table: &Table, first: &[u8], second: &[u8]) -> bool {
    let layout = &table.output.value.layout;
    let mut pairs = layout.cells(first).zip(layout.cells(second)).enumerate();
    pairs.any(|(field, (first, second))| first != second && !table.row.ignored.contains(&field))
}

/// NULL is before all times.
fn stamp(layout: &Layout, field: usize, image: &[u8]) -> Option<BigInt> {
    let mut value = layout.cells(image).nth(field)?.value?;
    match layout.fields[field].wire {
        Wire::Bytes => avro::take_bytes(&mut value).map(BigInt::from_signed_bytes_be),
        _ => avro::take_long(&mut value).map(BigInt::from),
    }
}

/// `accidents` has each table's label, and what happened to it.
fn report(side: Side, accidents: &[(&str, String)]) -> Error {
    let shown = accidents.iter().take(MAX_CAUSES_SHOWN);
    let mut causes = Vec::from_iter(shown.map(|(label, cause)| format!("{label} {cause}")));
    if accidents.len() > causes.len() {
        causes.push(format!("likewise {} more", accidents.len() - causes.len()));
    }
    let labels = || accidents.iter().map(|(label, _)| *label);
    let arguments = Vec::from_iter(labels().map(command_argument));
    let other = side.other();
    let error = Kind::Accident.error(format!(
        "on the {side}, {}. {VERDICT}, and does not reach the {other}. To \
         restore the {side}'s rows, run `strandline trust {other} --table {}`, which shows what it \
         would write and asks for --yes; if the changes were meant, run `strandline allow-deletes \
         {}`",
        causes.join(", and "),
        arguments.join(" --table "),
        arguments.join(" ")
    ));
    error.caused_by(labels())
}
