//! The stamps that our own writes have left on rows with an edit that is still to be passed on.
//!
//! Invariant: under `conflict = "latest"`, such a row counts with the stamp that users gave it. The
//! list commits with the rows, in their side's ledger. An old entry does no harm, since a user's
//! next edit gives the row another stamp.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::plan::Table;

/// The ledger is read and written whole.
const MAX_ROWS: usize = 10_000;
/// An edit is passed on in its side's next turn, unless the other side has the row locked.
const SERIALS_KEPT: u64 = 200;

/// NULL is before all times.
pub(super) type Stamp = Option<i64>;

/// By a hash of the table and the key.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Restamps(BTreeMap<u64, Restamp>);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Restamp {
    ours: Stamp,
    users: Stamp,
    /// The side's serial at the time.
    serial: u64,
}

fn row(table: &Table, key: &[u8]) -> u64 {
    xxh3_64_with_seed(key, xxh3_64(table.label.as_bytes()))
}

impl Restamps {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The stamp of the last edit by a user, for a row that shows `stamp`.
    pub(super) fn of_users(&self, table: &Table, key: &[u8], stamp: Stamp) -> Stamp {
        match self.0.get(&row(table, key)) {
            Some(restamp) if restamp.ours == stamp => restamp.users,
            _ => stamp,
        }
    }

    pub(super) fn note(&mut self, table: &Table, key: &[u8], ours: Stamp, users: Stamp) {
        if ours != users && self.0.len() < MAX_ROWS {
            let serial = 0;
            self.0.insert(
                row(table, key),
                Restamp {
                    ours,
                    users,
                    serial,
                },
            );
        }
    }

    /// Takes in those of a delivery, and lets the oldest go.
    pub(crate) fn renew(&mut self, delivered: Self, serial: u64) {
        self.0.retain(|_, it| it.serial + SERIALS_KEPT > serial);
        if self.0.len() + delivered.0.len() > MAX_ROWS {
            self.0.clear();
        }
        let dated = |(row, restamp)| (row, Restamp { serial, ..restamp });
        self.0.extend(delivered.0.into_iter().map(dated));
    }
}
