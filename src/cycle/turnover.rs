//! Adds up the rows that a table loses from one whole cycle to the next. Pure.
//!
//! Invariant: the sum is at least what one read at the end would find gone, however many cycles a
//! log has woken in between. A row that came and went, or went and came back, is no loss, as far as
//! its key is remembered.

use std::collections::{BTreeMap, HashMap, HashSet};

use xxhash_rust::xxh3::xxh3_64;

use crate::checkpoint::Checkpoint;
use crate::checkpoint::side::Loss;
use crate::config::Side;
use crate::delta::Delta;
use crate::error::Result;
use crate::plan::Table;

/// For all tables.
const MOST_KEYS: usize = 400_000;

/// A delta, and a table's position in it.
type Changes<'a> = (&'a Delta, usize);

/// By label, the tables that have gained or lost rows since the last whole cycle.
#[derive(Default)]
pub(crate) struct Turnover(BTreeMap<String, Moved>);

#[derive(Default)]
struct Moved {
    /// How many rows the table had then.
    rows: u64,
    /// The hashes of the keys that it has lost since, by which side, and of those that it has gained.
    gone: HashMap<u64, Side>,
    new: HashSet<u64>,
}

impl Turnover {
    /// The side's loss once these changes are published. `None` if they are the first.
    pub(super) fn loss(
        &self,
        checkpoint: &Checkpoint,
        table: &Table,
        side: Side,
        changes: Changes,
    ) -> Result<Option<Loss>> {
        let state = checkpoint.table(table);
        let stored = state.and_then(|it| it.sides[side as usize].loss);
        let Some(moved) = self.0.get(&table.label) else {
            // Any of them may be of an old row, and to doubt that would end a hold.
            let deletes = changes.0.counts(changes.1).deletes;
            return Ok(stored.map(|Loss { rows, lost }| Loss {
                rows,
                lost: lost + deletes,
            }));
        };
        let Loss { rows, mut lost } = stored.unwrap_or(Loss {
            rows: moved.rows,
            lost: 0,
        });
        let mut back = 0;
        each_move(changes, |key, is_delete| match is_delete {
            true => lost += u64::from(!moved.new.contains(&key)),
            false => back += u64::from(moved.gone.get(&key) == Some(&side)),
        })?;
        let lost = lost.saturating_sub(back);
        Ok(Some(Loss { rows, lost }))
    }

    /// Takes in a woken cycle's changes, and notes both sides' losses with them.
    pub(super) fn add(
        &mut self,
        checkpoint: &mut Checkpoint,
        table: &Table,
        side: Side,
        (published, changes): (u64, Changes),
    ) -> Result<()> {
        let kept: usize = self.0.values().map(|it| it.gone.len() + it.new.len()).sum();
        let mut room = MOST_KEYS.saturating_sub(kept);
        self.0.entry(table.label.clone()).or_insert_with(|| Moved {
            rows: published,
            ..Moved::default()
        });
        let loss = self.loss(checkpoint, table, side, changes)?;
        let Some(Moved { rows, gone, new }) = self.0.get_mut(&table.label) else {
            return Ok(());
        };
        let (mut forgotten, mut given_back) = (0, 0);
        each_move(changes, |key, is_delete| {
            let is_undone = match is_delete {
                true => new.remove(&key),
                false => {
                    let loser = gone.remove(&key);
                    given_back += u64::from(loser == Some(side.other()));
                    loser.is_some()
                }
            };
            if is_undone {
                room += 1;
            } else if room == 0 {
                forgotten += u64::from(!is_delete);
            } else if is_delete {
                room -= usize::from(gone.insert(key, side).is_none());
            } else {
                room -= usize::from(new.insert(key));
            }
        })?;
        // A new row that is not remembered counts as one that the table had.
        *rows += forgotten;
        let sides = &mut checkpoint.table_mut(table).sides;
        let others = sides[side.other() as usize].loss;
        for (side, loss, back) in [(side, loss, 0), (side.other(), others, given_back)] {
            let loss = loss.map(|Loss { rows, lost }| Loss {
                rows: rows + forgotten,
                lost: lost.saturating_sub(back),
            });
            sides[side as usize].loss = loss.filter(|loss| loss.lost > 0);
        }
        Ok(())
    }

    pub(super) fn forget(&mut self, table: &Table) {
        self.0.remove(&table.label);
    }
}

/// Gives the hash of each key that is created or deleted, and whether it is deleted.
fn each_move((delta, index): Changes, mut visit: impl FnMut(u64, bool)) -> Result<()> {
    let counts = delta.counts(index);
    if counts.creates + counts.deletes == 0 {
        return Ok(());
    }
    delta.each(index, |change| {
        if change.after.is_none() || change.replaces.is_none() {
            visit(xxh3_64(change.key), change.after.is_none());
        }
        Ok(())
    })
}
