//! How much of PostgreSQL's lock table a read takes. Pure.
//!
//! A read locks each table, partition and index until it ends, since all must show one instant. The
//! lock table is shared, and when it is full the application's queries fail. So a read that would
//! come near that never begins.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{Kind, Result};
use crate::plan::catalog::{Catalog, Relation, RelationKind};

/// What a catalog carries for [`check`].
#[derive(Serialize, Deserialize)]
pub(super) struct Locks {
    pub(super) table: LockTable,
    /// The locks that views and queries take on what they read.
    pub(super) indirect: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct LockTable {
    /// `max_locks_per_transaction`.
    pub(super) per_slot: u64,
    /// The server's processes and prepared transactions.
    pub(super) slots: u64,
}

impl LockTable {
    /// A quarter stays free, besides the slack that the server adds.
    pub(super) fn admit(self, locks: u64) -> Result<()> {
        let room = self.per_slot * self.slots;
        if locks * 4 <= room * 3 {
            return Ok(());
        }
        Err(Kind::Config.error(format!(
            "a read would lock {locks} tables, partitions and indexes, more than three quarters \
             of the {room} locks that PostgreSQL has for all sessions, and the application's \
             queries could fail; raise max_locks_per_transaction from {} to {} and restart \
             PostgreSQL, or publish fewer tables",
            self.per_slot,
            (2 * locks).div_ceil(self.slots.max(1))
        )))
    }
}

pub(super) fn check(catalog: &Catalog, relations: &[&Relation]) -> Result<()> {
    let Some(Locks { table, indirect }) = catalog.native.read() else {
        return Ok(());
    };
    let members = relations.iter().flat_map(|relation| &relation.members);
    let stored = members.filter(|member| member.kind != RelationKind::View);
    let by_id: BTreeMap<_, _> = stored
        .map(|member| (member.id, 1 + member.indexes))
        .collect();
    table.admit(by_id.values().sum::<u64>() + indirect)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_server_takes_2000_tables_and_not_2400_partitions_of_5_indexes() {
        let default = LockTable {
            per_slot: 64,
            slots: 122,
        };
        assert!(default.admit(2000 * 2).is_ok());
        let refusal = default.admit(2400 * 6).unwrap_err().message;
        assert!(
            refusal.contains("max_locks_per_transaction from 64 to 237"),
            "{refusal}"
        );
        let raised = LockTable {
            per_slot: 237,
            ..default
        };
        assert!(raised.admit(2400 * 6).is_ok());
    }
}
