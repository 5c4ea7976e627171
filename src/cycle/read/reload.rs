//! Knows a table that was reloaded from an older dump, without stamps and in the same storage. Pure.
//!
//! Invariant: a reload takes back every change since some turn, and writes every row. Users take
//! back a few changes, or one statement's. So rows that go back are no sign by themselves: the later
//! changes must have gone too, or the server must say that unchanged rows were written.
//!
//! What is hashed here is stored. Another hash would only forget the rows.

use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::outcome::{CycleRead, Origin, Rewritten};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::recent::{MAX_ROWS, RecentRow, RecentRows, Turn, Version};
use crate::checkpoint::side::SideTable;
use crate::config::Side;
use crate::delta::{Change, Delta};
use crate::error::Result;
use crate::event::layout::Wire;
use crate::plan::{Plan, Table};

/// Fewer rows than this go back in ordinary traffic.
pub(super) const LEAST_ROWS: u64 = 3;
/// The same where rows have only vanished or returned, and where one `UPDATE` would do it all.
const LEAST_WHOLE_ROWS: u64 = 10;
const LEAST_ALIKE: u64 = 20;
/// The version of a row that is not there.
const ABSENT: Version = 0;

/// Adds the changes that a turn publishes to the tables' recent rows.
pub(crate) fn remember(checkpoint: &mut Checkpoint, plan: &Plan, read: &CycleRead) -> Result<()> {
    for (index, table) in plan.tables.iter().enumerate() {
        let changes = read.delta.counts(index).total();
        if read.origin == Origin::Source || changes == 0 {
            continue;
        }
        let is_allowed = checkpoint.allows_deletes(table);
        let sync = checkpoint.head.sync.as_ref();
        let is_filling = sync.is_some_and(|sync| sync.is_filling(table));
        let state = checkpoint.table_mut(table);
        for side in Side::BOTH {
            // A journal's rows may have been written to either side.
            if side != read.origin.side() || read.origin == Origin::Journal {
                state.sides[side as usize].note_delivery(changes);
            }
        }
        let recent = &mut state.recent;
        if is_allowed && let Some(columns) = Fates::of(recent, table, index, &read.delta)?.habit() {
            recent.add_habit(columns);
        }
        if is_filling {
            // The filler takes back what the other side's migration has written.
            recent.rows.clear();
        } else {
            recent.add_turn(&sample(table, index, &read.delta)?);
        }
    }
    Ok(())
}

fn sample(table: &Table, index: usize, delta: &Delta) -> Result<BTreeMap<u32, [Version; 2]>> {
    let mut sample = BTreeMap::new();
    delta.each(index, |change| {
        let key = key_hash(&change);
        if sample.len() < MAX_ROWS || sample.keys().next_back() > Some(&key) {
            let versions = [change.before, change.after].map(|image| version(table, image));
            if versions[0] != versions[1] {
                sample.insert(key, versions);
            }
            if sample.len() > MAX_ROWS {
                sample.pop_last();
            }
        }
        Ok(())
    })?;
    Ok(sample)
}

fn key_hash(change: &Change) -> u32 {
    xxh3_64(change.key) as u32
}

/// NULL adds nothing, so a version outlasts the addition of a column.
fn version(table: &Table, image: Option<&[u8]>) -> Version {
    let Some(image) = image else {
        return ABSENT;
    };
    let mut hash = 0;
    for (field, cell) in table.output.value.layout.cells(image).enumerate() {
        if cell.value.is_some() && !table.row.ignored.contains(&field) {
            hash ^= value_hash(field, cell.value);
        }
    }
    hash.max(ABSENT + 1)
}

fn value_hash(field: usize, value: Option<&[u8]>) -> u32 {
    xxh3_64_with_seed(value.unwrap_or_default(), field as u64) as u32
}

/// How much it says that a row has gone back.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Weight {
    /// Users do that, even with one statement for all rows.
    Routine,
    /// It counts only where the whole table was written.
    Weak,
    Strong,
}

/// A row's return to an earlier version.
struct Return {
    /// The turn that replaced that version.
    undoes: Turn,
    weight: Weight,
    /// `None` if the row has vanished, or is there again.
    edit: Option<Edit>,
}

/// Hashes of what an edit has changed. They are the same for its reverse.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Edit {
    columns: u32,
    values: u32,
}

enum Fate {
    Stands,
    Changed,
    Returned(Return),
}

/// What a side's changes do to a table's recent rows.
pub(super) struct Fates<'a> {
    /// The latest first.
    rows: Vec<(&'a RecentRow, Fate)>,
    /// All the table's changes.
    changes: u64,
}

/// What else is known of the table on that side.
pub(super) struct Circumstances<'a> {
    pub(super) known: &'a SideTable,
    pub(super) rewritten: Rewritten,
    pub(super) has_lost_header: bool,
    pub(super) was_held: bool,
}

impl<'a> Fates<'a> {
    pub(super) fn of(
        recent: &'a RecentRows,
        table: &Table,
        index: usize,
        delta: &Delta,
    ) -> Result<Self> {
        let mut rows = Vec::from_iter(recent.rows.iter().map(|row| (row, Fate::Stands)));
        let places = BTreeMap::from_iter(recent.rows.iter().map(|row| row.key).zip(0_usize..));
        let changes = delta.counts(index).total();
        if !rows.is_empty() {
            delta.each(index, |change| {
                if let Some(&place) = places.get(&key_hash(&change)) {
                    rows[place].1 = fate(table, rows[place].0, &change, &recent.habits);
                }
                Ok(())
            })?;
        }
        Ok(Self { rows, changes })
    }

    pub(super) fn show_reload(&self, circumstances: &Circumstances) -> bool {
        if circumstances.rewritten == Rewritten::InPart {
            return false;
        }
        if circumstances.was_held {
            // Users' edits during a hold wear the signs away.
            let signs = returns(&self.rows).filter(|it| it.weight > Weight::Routine);
            let weigh = |it: &Return| it.edit.map_or(1, |_| LEAST_ROWS);
            return signs.map(weigh).sum::<u64>() >= LEAST_ROWS;
        }
        let mut turns = Vec::from_iter(self.rows.iter().map(|(row, _)| row.changed_in()));
        let latest = turns.first().copied().unwrap_or_default();
        turns.extend(returns(&self.rows).map(|it| it.undoes));
        // The latest turn may have been delivered after the reload.
        let ends = [latest, latest.saturating_sub(1)];
        let ends = &ends[..=usize::from(circumstances.known.has_unread_turn)];
        BTreeSet::from_iter(turns).into_iter().any(|first| {
            let mut windows = ends.iter().map(|&last| self.window(first, last));
            windows.any(|window| window.shows_reload(circumstances))
        })
    }

    /// The columns that have gone back, if they are the same in all rows.
    fn habit(&self) -> Option<u32> {
        let edits = Vec::from_iter(returns(&self.rows).filter_map(|it| it.edit));
        let columns = edits.first()?.columns;
        let is_habit = edits.iter().all(|edit| edit.columns == columns);
        (is_habit && edits.len() as u64 >= LEAST_ROWS).then_some(columns)
    }

    /// Of the rows that last changed in these turns.
    fn window(&self, first: Turn, last: Turn) -> Window<'_> {
        let mut window = Window::default();
        let mut explained = 0;
        for (row, fate) in &self.rows {
            let is_within = (first..=last).contains(&row.changed_in());
            match fate {
                Fate::Stands if is_within && row.left(row.now) < Some(first) => {
                    window.standing += 1;
                }
                Fate::Stands => continue,
                Fate::Returned(it) if is_within && it.undoes >= first => window.undone.push(it),
                _ if is_within => window.changed += 1,
                _ => {}
            }
            let is_older = row.changed_in() < first && matches!(fate, Fate::Changed);
            explained += u64::from(!is_older && !matches!(fate, Fate::Stands));
        }
        // A reload from before the oldest row takes back changes that are not remembered.
        let oldest = self.rows.get(MAX_ROWS - 1).map(|(row, _)| row.changed_in());
        if !returns(&self.rows).any(|it| Some(it.undoes) <= oldest) {
            window.others = self.changes.saturating_sub(explained);
        }
        window
    }
}

fn returns<'f>(rows: &'f [(&RecentRow, Fate)]) -> impl Iterator<Item = &'f Return> {
    rows.iter().filter_map(|(_, fate)| match fate {
        Fate::Returned(it) => Some(it),
        Fate::Stands | Fate::Changed => None,
    })
}

fn fate(table: &Table, row: &RecentRow, change: &Change, habits: &[u32]) -> Fate {
    let version = version(table, change.after);
    let undoes = match row.left(version) {
        _ if version == row.now => return Fate::Stands,
        Some(turn) => turn,
        None => return Fate::Changed,
    };
    let (Some(before), Some(after)) = (change.before, change.after) else {
        return Fate::Returned(Return {
            undoes,
            weight: Weight::Strong,
            edit: None,
        });
    };
    let rule = table.comparison();
    let mut edit = Edit::default();
    let (mut are_flags, mut are_counts) = (true, true);
    let cells = rule.layout.cells(before).zip(rule.layout.cells(after));
    for (field, (old, new)) in cells.enumerate() {
        if old != new && !rule.ignored.contains(&field) {
            edit.columns ^= value_hash(field, None);
            edit.values ^= value_hash(field, old.value) ^ value_hash(field, new.value);
            are_flags &= is_flag(table, field);
            are_counts &= rule.additive.contains(&field);
        }
    }
    let has_returned_before = row.left(row.now).is_some();
    let weight = if are_flags || habits.contains(&edit.columns) {
        Weight::Routine
    } else if are_counts || has_returned_before || rule.stamp_of(after) > rule.stamp_of(before) {
        Weight::Weak
    } else {
        Weight::Strong
    };
    Fate::Returned(Return {
        undoes,
        weight,
        edit: Some(edit),
    })
}

/// A column with so few values that rows come back to them all the time.
fn is_flag(table: &Table, field: usize) -> bool {
    let name = &table.row.columns[field].data_type.name;
    table.output.value.layout.fields[field].wire == Wire::Boolean
        || ["tinyint", "enum"].contains(&name.as_str())
}

/// What has become of the changes since some turn.
#[derive(Default)]
struct Window<'a> {
    undone: Vec<&'a Return>,
    /// To a version that is not known. A row that changes often has too many to remember.
    changed: u64,
    standing: u64,
    /// The table's changes that no reload explains.
    others: u64,
}

impl Window<'_> {
    fn shows_reload(&self, circumstances: &Circumstances) -> bool {
        // The winner of a conflict takes back the loser's change.
        let corrections = circumstances.known.conflicts_won;
        let undone = (self.undone.len() as u64).saturating_sub(corrections);
        if circumstances.rewritten == Rewritten::Wholly {
            return undone >= LEAST_ROWS
                && self.undone.iter().any(|it| it.weight > Weight::Routine)
                && self.standing + self.changed <= 3 * undone;
        }
        let is_sign = |it: &&&Return| {
            it.weight == Weight::Strong && (it.edit.is_some() || !circumstances.has_lost_header)
        };
        let signs = Vec::from_iter(self.undone.iter().filter(is_sign).map(|it| it.edit));
        let least = match Vec::from_iter(BTreeSet::from_iter(&signs))[..] {
            [None] => LEAST_WHOLE_ROWS,
            [Some(_)] => LEAST_ALIKE,
            _ => LEAST_ROWS,
        };
        signs.len() as u64 >= least + corrections
            && 5 * self.standing <= undone
            && self.changed <= undone
            && self.others <= 2 * undone
    }
}
