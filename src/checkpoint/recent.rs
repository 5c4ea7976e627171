//! The versions that a two-way table's last changed rows have had, by which a reload is known. Pure.
//!
//! Invariant: the rows are the ones that changed last. Of a turn with more changes than fit, they
//! are those with the lowest hashes, which is a fair sample.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::is_default;

/// Of one turn, and after a small turn in all. They are written with each change of their table, so
/// they must be few.
pub(crate) const MAX_ROWS: usize = 40;
const MAX_VERSIONS: usize = 3;
const MAX_HABITS: usize = 8;

/// A hash of a row's values.
pub(crate) type Version = u32;
/// Counts the turns in which the table has changed.
pub(crate) type Turn = u64;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RecentRows {
    /// The latest first.
    pub(crate) rows: Vec<RecentRow>,
    /// Hashes of the sets of columns whose going back an operator has allowed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) habits: Vec<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RecentRow {
    /// A hash of its key.
    #[serde(rename = "k")]
    pub(crate) key: u32,
    #[serde(rename = "n")]
    pub(crate) now: Version,
    /// The oldest first, each with the turn that replaced it.
    #[serde(rename = "e")]
    earlier: Vec<(Turn, Version)>,
}

impl RecentRow {
    pub(crate) fn changed_in(&self) -> Turn {
        self.earlier.last().map_or(0, |(turn, _)| *turn)
    }

    /// The last turn that replaced this version, if one is known to have.
    pub(crate) fn left(&self, version: Version) -> Option<Turn> {
        let found = self.earlier.iter().rfind(|(_, it)| *it == version);
        found.map(|(turn, _)| *turn)
    }
}

impl RecentRows {
    /// Takes the version before and the one after, by the hash of the key.
    pub(crate) fn add_turn(&mut self, changes: &BTreeMap<u32, [Version; 2]>) {
        let turn = self.rows.first().map_or(0, RecentRow::changed_in) + 1;
        for (&key, &[before, now]) in changes.iter().rev() {
            let place = self.rows.iter().position(|row| row.key == key);
            let mut earlier = place.map_or(Vec::new(), |it| self.rows.remove(it).earlier);
            earlier.push((turn, before));
            if earlier.len() > MAX_VERSIONS {
                // The oldest stays, as the one that a dump is likeliest to have.
                earlier.remove(1);
            }
            self.rows.insert(0, RecentRow { key, now, earlier });
        }
        // The other side has yet to be judged by the rows before this turn's.
        self.rows
            .truncate(MAX_ROWS.max(changes.len() + MAX_ROWS / 2));
    }

    pub(crate) fn add_habit(&mut self, columns: u32) {
        self.habits.retain(|habit| *habit != columns);
        self.habits.insert(0, columns);
        self.habits.truncate(MAX_HABITS);
    }
}
